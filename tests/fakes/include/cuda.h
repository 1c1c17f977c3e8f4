// The few declarations of the CUDA driver API that client.c uses, so that it builds with no
// download. A test checks that they give the same machine code as NVIDIA's own header.
#include <stddef.h>
#include <stdint.h>

#define CUDA_VERSION 12090

#define cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2
#define cuDeviceTotalMem cuDeviceTotalMem_v2
#define cuGetProcAddress cuGetProcAddress_v2
#define cuMemAlloc cuMemAlloc_v2
#define cuMemFree cuMemFree_v2
#define cuMemGetInfo cuMemGetInfo_v2
#define cuStreamBeginCapture cuStreamBeginCapture_v2

enum {
    CU_STREAM_NON_BLOCKING = 1,
    CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
    CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
    CU_MEM_ALLOCATION_TYPE_PINNED = 1,
    CU_MEM_LOCATION_TYPE_DEVICE = 1,
};

typedef unsigned CUresult;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef struct context *CUcontext;
typedef struct module *CUmodule;
typedef struct function *CUfunction;
typedef struct stream *CUstream;
typedef struct graph *CUgraph;
typedef struct ready_graph *CUgraphExec;
typedef struct pool *CUmemoryPool;

typedef struct {
    unsigned type;
    int id;
} CUmemLocation;

typedef struct {
    unsigned type, handle_types;
    CUmemLocation location;
    void *unused[2];
} CUmemAllocationProp;

typedef struct {
    unsigned allocType, handle_types;
    CUmemLocation location;
    void *unused[9];
} CUmemPoolProps;

typedef struct {
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
    CUstream stream;
    void *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

CUresult cuInit(unsigned);
CUresult cuGetProcAddress(const char *, void **, int, uint64_t, unsigned *);
CUresult cuDeviceTotalMem(size_t *, int);
CUresult cuDevicePrimaryCtxRetain(CUcontext *, int);
CUresult cuDevicePrimaryCtxReset(int);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuModuleLoadDataEx(CUmodule *, const void *, unsigned, unsigned *, void **);
CUresult cuModuleGetFunction(CUfunction *, CUmodule, const char *);

CUresult cuStreamCreateWithPriority(CUstream *, unsigned, int);
CUresult cuStreamSynchronize(CUstream);
CUresult cuStreamBeginCapture(CUstream, unsigned);
CUresult cuStreamEndCapture(CUstream, CUgraph *);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *, CUgraph, unsigned long long);
CUresult cuGraphLaunch(CUgraphExec, CUstream);

// The grid, the block and the bytes of shared memory.
#define SHAPE unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned
CUresult cuLaunchKernel(CUfunction, SHAPE, CUstream, void **, void **);
CUresult cuLaunchCooperativeKernel(CUfunction, SHAPE, CUstream, void **);
CUresult cuLaunchKernelEx(const CUlaunchConfig *, CUfunction, void **, void **);
#undef SHAPE

CUresult cuMemGetInfo(size_t *, size_t *);
CUresult cuMemAlloc(CUdeviceptr *, size_t);
CUresult cuMemFree(CUdeviceptr);
CUresult cuMemCreate(CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,
                     unsigned long long);
CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long);
CUresult cuMemUnmap(CUdeviceptr, size_t);
CUresult cuMemRelease(CUmemGenericAllocationHandle);

CUresult cuDeviceGetMemPool(CUmemoryPool *, int);
CUresult cuMemPoolCreate(CUmemoryPool *, const CUmemPoolProps *);
CUresult cuMemPoolTrimTo(CUmemoryPool, size_t);
CUresult cuMemPoolDestroy(CUmemoryPool);
CUresult cuMemAllocAsync(CUdeviceptr *, size_t, CUstream);
CUresult cuMemAllocFromPoolAsync(CUdeviceptr *, size_t, CUmemoryPool, CUstream);
CUresult cuMemFreeAsync(CUdeviceptr, CUstream);
