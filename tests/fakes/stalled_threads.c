// Preloaded, it keeps every new thread from running, as a busy machine does for a while.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

static void *stall(void *unused) {
    for (;;) pause();
    return unused;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*work)(void *), void *argument) {
    __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
    (void)work;
    return create(thread, attributes, stall, argument);
}
