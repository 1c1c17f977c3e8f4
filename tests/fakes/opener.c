// Opens each library that it is given, and prints the MiB of device 0 as that library reports them.
// "maps" stands for the first libcuda in /proc/self/maps, as vLLM finds it, and "maps-last" for the last.
// "close" closes the last library, and a first word "fexecve" starts the program again in that way.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *mapped(int first) {
    static char found[4096];
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (!strstr(line, "/libcuda.so")) continue;
        sscanf(strchr(line, '/'), "%s", found);
        if (first) break;
    }
    fclose(maps);
    return found;
}

int main(int count, char **words) {
    void *library = NULL;
    if (count > 1 && strcmp(words[1], "fexecve") == 0) fexecve(open(words[0], O_RDONLY | O_CLOEXEC), words + 1, environ);
    for (int index = 1; index < count; index++) {
        char *name = strncmp(words[index], "maps", 4) ? words[index] : mapped(!words[index][4]);
        if (strcmp(name, "close") == 0) {
            dlclose(library);
            continue;
        }
        library = dlopen(name, RTLD_NOW);
        if (!library) return puts(dlerror()), 1;
        int (*init)(unsigned) = dlsym(library, "cuInit");
        int (*total)(size_t *, int) = dlsym(library, "cuDeviceTotalMem_v2");
        size_t bytes = 0;
        init(0), total(&bytes, 0);
        printf("%zu\n", bytes >> 20);
    }
    return 0;
}
