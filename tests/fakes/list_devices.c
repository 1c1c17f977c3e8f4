// Prints the host's index of each GPU that CUDA gives it, which the fakes put in the UUID.
// Like many real programs, it fails unless CUDA_VISIBLE_DEVICES is a list of numbers.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGetUuid_v2(unsigned char uuid[16], int device);

static int count_listed(void) {
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    int listed = 0;
    assert(list);
    list = strdup(list);
    for (char *name; (name = strsep(&list, ",")); listed++) {
        assert(*name && strspn(name, "0123456789") == strlen(name));
    }
    return listed;
}

int main(void) {
    int count;
    assert(cuInit(0) == 0);
    assert(cuDeviceGetCount(&count) == 0);
    assert(count == count_listed());
    for (int device = 0; device < count; device++) {
        unsigned char uuid[16];
        assert(cuDeviceGetUuid_v2(uuid, device) == 0);
        // A MIG device's UUID lacks this byte.
        assert(uuid[4] == 0xaa);
        printf("%d ", uuid[3]);
    }
}
