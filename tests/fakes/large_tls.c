// A library with more static TLS than glibc keeps spare, as jemalloc and rustc have.
static __thread __attribute__((tls_model("initial-exec"))) volatile char arena[SIZE];

__attribute__((constructor)) static void touch(void) { arena[SIZE - 1] = 1; }
