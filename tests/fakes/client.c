// An ordinary CUDA program, built against NVIDIA's cuda.h, that knows nothing of gpuwfq.
// usage: client linked|dlopen|resolver|per-thread TASK [MICROSECONDS [COUNT]]
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1 << 20)
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
#ifdef LINKED
#define TRY(name, ...) name(__VA_ARGS__)
#else
#define TRY(name, ...) \
    ({ static __typeof__(&name) found; if (!found) found = find(#name, EXPANDED(name)); found(__VA_ARGS__); })
#endif
#define MUST(...) must(TRY(__VA_ARGS__), __LINE__)
#define TASK(name) (strcmp(task, name) == 0)

static const char *how, *task;
static const char code[] = ".version 8.0\n.entry burn(.param .u32 ns) { ret; }\n.entry ncclburn(.param .u32 ns) { ret; }\n"
                           ".entry meet(.param .u32 count) { ret; }\n";
static CUmodule module;
static CUfunction burn;
static CUstream stream;
static unsigned nanoseconds;
static void *arguments[] = {&nanoseconds};

static void must(CUresult result, int line) {
    if (result) exit(fprintf(stderr, "CUDA error %d at line %d\n", result, line) > 0);
}

// As cudart does, it asks the resolver for the resolver.
__attribute__((unused)) static void *find(const char *name, const char *export) {
    void *library = dlopen(strcmp(how, "dlopen") ? "libcuda.so.1" : "libcuda.so", RTLD_NOW), *found;
    if (strcmp(how, "dlopen") == 0) return dlsym(library, export);
    __typeof__(&cuGetProcAddress) resolve = dlsym(library, "cuGetProcAddress_v2");
    resolve("cuGetProcAddress", (void **)&resolve, CUDA_VERSION, 0, NULL);
    resolve(name, &found, CUDA_VERSION, strcmp(how, "per-thread") ? 0 : CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
    return found;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void start(int device) {
    CUcontext context;
    MUST(cuInit, 0);
    MUST(cuDevicePrimaryCtxRetain, &context, device);
    MUST(cuCtxSetCurrent, context);
    MUST(cuModuleLoadDataEx, &module, code, 0, NULL, NULL);
    MUST(cuModuleGetFunction, &burn, module, TASK("nccl") ? "ncclburn" : "burn");
    MUST(cuStreamCreateWithPriority, &stream, CU_STREAM_NON_BLOCKING, 0);
}

static void launch(CUstream on) { MUST(cuLaunchKernel, burn, 1, 1, 1, 32, 1, 1, 0, on, arguments, NULL); }

// Keeps the GPU busy in the task's style, and prints the seconds that took.
static void load(long count) {
    CUgraph graph;
    CUgraphExec ready = NULL;
    CUlaunchConfig config = {1, 1, 1, 32, 1, 1, 0, stream, NULL, 0};
    CUstream used = TASK("sync") ? NULL : stream;
    if (TASK("graph") || TASK("capture")) {
        // Still in flight during the capture.
        if (TASK("capture")) launch(NULL);
        MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
        for (int kernel = 0; kernel < 4; kernel++) launch(stream), usleep(TASK("capture") ? 10000 : 0);
        MUST(cuStreamEndCapture, stream, &graph);
        MUST(cuGraphInstantiateWithFlags, &ready, graph, 0);
    }
    double began = now();
    for (long done = 1; done <= count; done++) {
        if (ready) MUST(cuGraphLaunch, ready, stream);
        else if (TASK("ex")) MUST(cuLaunchKernelEx, &config, burn, arguments, NULL);
        else if (TASK("cooperative")) MUST(cuLaunchCooperativeKernel, burn, 1, 1, 1, 32, 1, 1, 0, stream, arguments);
        else launch(used);
        if (TASK("sync") || done % 200 == 0 || done == count) MUST(cuStreamSynchronize, used);
    }
    printf("%f\n", now() - began);
}

// The first launch opens the shim's files. A getppid on each side marks the rest for a tracer.
static void burst(long count) {
    launch(stream);
    getppid();
    while (count--) launch(stream);
    getppid();
    MUST(cuStreamSynchronize, stream);
}

// One request or step of a made-up model. Its kernels are of 40 kinds, told apart by their grids,
// with lengths from 2 us to `nanoseconds` on a log scale, and the host thinks before each.
static void model(int kernels, double longest_gap) {
    unsigned short seed[3] = {1, 2, kernels};
    while (kernels--) {
        unsigned kind = nrand48(seed) % 40, length = 2e3 * pow(nanoseconds / 2e3, kind / 39.0);
        for (double until = now() + erand48(seed) * longest_gap; now() < until;) {}
        MUST(cuLaunchKernel, burn, kind + 1, 1, 1, 32, 1, 1, 0, stream, (void *[]){&length}, NULL);
    }
    MUST(cuStreamSynchronize, stream);
}

// Prints the time at which each step ends.
static void train(long count) {
    while (count--) {
        model(800, 40e-6);
        printf("%f\n", now());
        fflush(stdout);
    }
}

// Poisson arrivals at 30 a second. Prints each one's latency in milliseconds.
static void serve(long count) {
    srand48(1);
    for (double arrival = now(); count--;) {
        arrival -= log(1 - drand48()) / 30;
        if (arrival > now()) usleep((arrival - now()) * 1e6 + 1);
        model(150, 10e-6);
        printf("%f\n", (now() - arrival) * 1e3);
    }
}

// Answers of 64 tokens, each a pause on the host and one long launch, with a rest between answers.
// Prints the milliseconds that each token took.
static void decode(long count) {
    for (long token = 0; token < count; token++) {
        if (token % 64 == 0) usleep(600000);
        double began = now();
        while (now() < began + 1e-3) {}
        launch(stream);
        MUST(cuStreamSynchronize, stream);
        printf("%f\n", (now() - began) * 1e3);
    }
}

// Launches without waiting when it reads a line, says so, and then waits for them.
static void enqueue(long count) {
    for (int warm = 0; warm < 8; warm++) launch(stream), MUST(cuStreamSynchronize, stream);
    puts("warm"), fflush(stdout), getchar();
    while (count--) launch(stream);
    puts("queued"), fflush(stdout);
    MUST(cuStreamSynchronize, stream);
    puts("done");
}

static void show(const char *step, CUresult result) {
    size_t free, total;
    MUST(cuMemGetInfo, &free, &total);
    printf("%s: %d %zu/%zu\n", step, result, free / MIB, total / MIB);
}

static void memory(void) {
    CUdeviceptr plain, pooled, spare;
    CUmemGenericAllocationHandle handle;
    CUmemAllocationProp on_device = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    show("alloc", TRY(cuMemAlloc, &plain, 60 * MIB));
    show("too much", TRY(cuMemAlloc, &spare, 60 * MIB));
    show("too much to create", TRY(cuMemCreate, &handle, 60 * MIB, &on_device, 0));
    show("too much to pool", TRY(cuMemAllocAsync, &pooled, 60 * MIB, stream));
    show("free", TRY(cuMemFree, plain));
    show("create", TRY(cuMemCreate, &handle, 30 * MIB, &on_device, 0));
    MUST(cuMemMap, 1 << 30, 30 * MIB, 0, handle, 0);
    show("release", TRY(cuMemRelease, handle));
    show("unmap", TRY(cuMemUnmap, 1 << 30, 30 * MIB));
    show("pool", TRY(cuMemAllocAsync, &pooled, 70 * MIB, stream));
    show("back to the pool", TRY(cuMemFreeAsync, pooled, stream));
    show("from the pool", TRY(cuMemAllocAsync, &pooled, 70 * MIB, stream));
    MUST(cuMemAlloc, &plain, 10 * MIB);
    launch(stream);
    MUST(cuDevicePrimaryCtxReset, 0);
    start(0);
    show("reset", 0);
}

// Takes the same memory from a pool and then directly, with a kernel in flight on another stream.
static void pools(long count) {
    CUdeviceptr plain, pooled;
    CUmemoryPool pool;
    CUmemPoolProps on_device = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    launch(NULL);
    while (count--) {
        if (TASK("trim")) MUST(cuDeviceGetMemPool, &pool, 0);
        else MUST(cuMemPoolCreate, &pool, &on_device);
        MUST(cuMemAllocFromPoolAsync, &pooled, 70 * MIB, pool, stream);
        usleep(3000);
        show("pooled", TRY(cuMemAlloc, &plain, 70 * MIB));
        MUST(cuMemFreeAsync, pooled, stream);
        MUST(cuStreamSynchronize, stream);
        if (TASK("trim")) MUST(cuMemPoolTrimTo, pool, 0);
        else MUST(cuMemPoolDestroy, pool);
        show("given back", TRY(cuMemAlloc, &plain, 70 * MIB));
        MUST(cuMemFree, plain);
        usleep(3000);
    }
}

static void note_fault(int signal) { puts("fault"), fflush(stdout); }

int main(int count, char **words) {
    long repeats = count > 4 ? atol(words[4]) : 1L << 40;
    int status = 0;
    how = words[1], task = words[2], nanoseconds = count > 3 ? atof(words[3]) * 1000 : 0;
    sigset_t all;
    sigfillset(&all);
    if (TASK("deaf")) sigprocmask(SIG_BLOCK, &all, NULL);
    if (TASK("fault")) sigaction(SIGBUS, &(struct sigaction){.sa_handler = note_fault, .sa_flags = SA_RESETHAND}, NULL);
    start(TASK("second-device"));
    if (TASK("fault")) return *(volatile char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    if (TASK("deaf")) {
        // The launch touches the queue before the shim's own thread can.
        if (truncate(getenv("QUEUE"), 0)) return 1;
        launch(stream);
        return 0;
    }
    if (TASK("serve")) serve(repeats);
    else if (TASK("train")) train(repeats);
    else if (TASK("decode")) decode(repeats);
    else if (TASK("enqueue")) enqueue(repeats);
    else if (TASK("total")) {
        size_t total;
        MUST(cuDeviceTotalMem, &total, 0);
        printf("%zu\n", total / MIB);
    }
    else if (TASK("burst")) burst(repeats);
    else if (TASK("memory")) memory();
    else if (TASK("trim") || TASK("destroy")) pools(repeats);
    else if (TASK("hoard")) {
        CUdeviceptr address;
        show("hoard", TRY(cuMemAlloc, &address, 60 * MIB));
        fflush(stdout);
        getchar();
    } else if (TASK("meet")) {
        // The first kernel cannot end until the last is launched.
        MUST(cuModuleGetFunction, &burn, module, "meet");
        nanoseconds = repeats;
        for (long kernel = 1; kernel < repeats / 2; kernel++) launch(NULL);
        launch(stream);
        MUST(cuStreamSynchronize, NULL);
    } else if (TASK("family")) {
        launch(stream);
        if (fork() == 0) exit(0);
        if (wait(&status), status || fork() == 0) execl("/proc/self/exe", "client", how, "async", words[3], words[4], NULL);
        wait(&status);
    } else load(repeats);
    return status != 0;
}
