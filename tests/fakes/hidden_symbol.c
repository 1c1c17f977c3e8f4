// Preloaded, it makes dlsym miss the symbol that HIDDEN_SYMBOL names, as in another version of a library.
// With SYMBOL_LOG, it adds each name that is looked up to that file.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *dlsym(void *library, const char *name) {
    // Its version in today's glibc, and in older ones for x86-64 and AArch64.
    const char *versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    void *(*real)(void *, const char *) = NULL;
    for (int index = 0; !real && index < 3; index++) real = dlvsym(RTLD_NEXT, "dlsym", versions[index]);

    const char *path = getenv("SYMBOL_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (log) {
        fprintf(log, "%s\n", name);
        fclose(log);
    }
    const char *hidden = getenv("HIDDEN_SYMBOL");
    return real(library, hidden && strcmp(name, hidden) == 0 ? "no library has this" : name);
}
