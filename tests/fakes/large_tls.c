// A library with more static TLS than glibc keeps spare, as jemalloc and rustc have.
// One built with OWNER only defines the variable, and one with USER only reaches it there.
#ifndef ALIGNMENT
#define ALIGNMENT 16
#endif
#define STATIC __attribute__((tls_model("initial-exec")))

#if defined(OWNER)
__thread char arena[SIZE];
#elif defined(USER)
extern __thread STATIC volatile char arena[SIZE];
#else
static __thread STATIC __attribute__((aligned(ALIGNMENT))) volatile char arena[SIZE];
#endif

#ifndef OWNER
__attribute__((constructor)) static void touch(void) { arena[SIZE - 1] = 1; }
#endif
