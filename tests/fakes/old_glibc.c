// Preloaded, it makes glibc say that it is too old for the loader.
const char *gnu_get_libc_version(void) { return "2.34"; }
