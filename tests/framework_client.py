"""Takes GPU memory through a framework that knows nothing of gpuwfq, and keeps it until its input ends.

It asks twice for 60 MiB, and prints what became of each. usage: tinygrad|cuda-bindings|numba
"""

import sys

SIZE = 60 << 20


def with_tinygrad():
    from tinygrad import Device, dtypes
    from tinygrad.device import Buffer

    Device["CUDA"]
    return lambda: Buffer("CUDA", SIZE, dtypes.uint8).allocate()


def with_cuda_bindings():
    from cuda.bindings import driver

    def check(answer):
        if answer[0] != driver.CUresult.CUDA_SUCCESS:
            raise MemoryError(answer[0].name)
        return answer[-1]

    check(driver.cuInit(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(check(driver.cuDeviceGet(0))))))
    return lambda: check(driver.cuMemAlloc(SIZE))


def with_numba():
    from numba import cuda

    return lambda: cuda.device_array(SIZE, dtype="uint8")


def main():
    allocate = {"tinygrad": with_tinygrad, "cuda-bindings": with_cuda_bindings, "numba": with_numba}[sys.argv[1]]()
    kept, outcomes = [], []
    for _ in range(2):
        try:
            kept.append(allocate())
            outcomes.append("allocated")
        except Exception as error:
            if "OUT_OF_MEMORY" not in f"{error} {error.__cause__}":
                raise
            outcomes.append("refused")
    print(*outcomes, flush=True)
    sys.stdin.read()


main()
