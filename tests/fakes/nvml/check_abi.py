"""Drives the fake through NVIDIA's own binding, so that its ABI is proved by code that we did not write.

Expects an idle H100 with MIG off at index 0, and a busy A100 with MIG off at index 1. The argument is the id
of the process that keeps it busy.
"""

import ctypes
import sys
import time

import pynvml as n


def refused(code, call, *arguments):
    try:
        call(*arguments)
    except n.NVMLError as error:
        assert error.value == code, (call.__name__, error.value)
    else:
        raise AssertionError(f"{call.__name__} succeeded")


def listed(call, owner, profile, kind):
    items, count = (kind * 16)(), ctypes.c_uint()
    call(owner, profile, items, ctypes.byref(count))
    return items[: count.value]


n.nvmlInit()
assert n.nvmlDeviceGetCount() == 2
hopper, ampere = (n.nvmlDeviceGetHandleByIndex(index) for index in range(2))
assert n.nvmlDeviceGetName(hopper) == "NVIDIA H100 80GB HBM3"
assert n.nvmlDeviceGetArchitecture(hopper) == n.NVML_DEVICE_ARCH_HOPPER
assert n.nvmlDeviceGetVirtualizationMode(hopper) == n.NVML_GPU_VIRTUALIZATION_MODE_NONE
assert n.nvmlDeviceGetComputeMode(hopper) == n.NVML_COMPUTEMODE_DEFAULT
pci = n.nvmlDeviceGetPciInfo(hopper)
assert (pci.pciDeviceId, pci.busId) == (0x233010DE, "00000000:10:00.0")
assert n.nvmlDeviceGetName(n.nvmlDeviceGetHandleByUUID(n.nvmlDeviceGetUUID(ampere))).endswith("40GB")

[process] = n.nvmlDeviceGetComputeRunningProcesses(ampere)
assert (process.pid, process.usedGpuMemory, process.gpuInstanceId) == (1, 1 << 30, 0xFFFFFFFF)
assert n.nvmlDeviceGetGraphicsRunningProcesses(ampere) == n.nvmlDeviceGetMPSComputeRunningProcesses(ampere) == []
memory = n.nvmlDeviceGetMemoryInfo(ampere, n.nvmlMemory_v2)
assert (memory.total, memory.used) == (40192 << 20, 1 << 30)
rates = n.nvmlDeviceGetUtilizationRates(ampere)
assert (rates.gpu, rates.memory) == (87, 31)
refused(n.NVML_ERROR_NOT_FOUND, n.nvmlDeviceGetProcessUtilization, hopper, 0)
for _ in range(3600):
    try:
        [sample] = n.nvmlDeviceGetProcessUtilization(ampere, int((time.time() - 0.2) * 1e6))
    except n.NVMLError_NotFound:
        sample = None
    if sample and sample.smUtil > 90:
        break
    time.sleep(0.05)
assert sample and (sample.pid, sample.memUtil, sample.decUtil) == (int(sys.argv[1]), 0, 0)
assert 90 < sample.smUtil <= 100 and abs(sample.timeStamp / 1e6 - time.time()) < 3600
assert n.nvmlDeviceGetPcieThroughput(ampere, n.NVML_PCIE_UTIL_RX_BYTES) == 2000
fields = [n.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, n.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX]
sent, received = n.nvmlDeviceGetFieldValues(ampere, [(field, 0xFFFFFFFF) for field in fields])
assert (sent.nvmlReturn, sent.valueType) == (0, n.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG)
assert received.value.ullVal == 2 * sent.value.ullVal > 0
assert n.nvmlDeviceSetMigMode(ampere, n.NVML_DEVICE_MIG_ENABLE) == n.NVML_ERROR_IN_USE
assert n.nvmlDeviceGetMigMode(ampere) == [0, 1]

three = n.NVML_GPU_INSTANCE_PROFILE_3_SLICE
refused(n.NVML_ERROR_NOT_SUPPORTED, n.nvmlDeviceGetGpuInstanceProfileInfo, hopper, three)
assert n.nvmlDeviceSetMigMode(hopper, n.NVML_DEVICE_MIG_ENABLE) == n.NVML_SUCCESS
profile = n.nvmlDeviceGetGpuInstanceProfileInfo(hopper, three)
assert (profile.id, profile.sliceCount, profile.instanceCount, profile.multiprocessorCount) == (9, 3, 2, 60)
assert (profile.memorySizeMB, profile.name) == (40448, "MIG 3g.40gb")
places = listed(n.nvmlDeviceGetGpuInstancePossiblePlacements, hopper, profile.id, n.c_nvmlGpuInstancePlacement_t)
assert [(place.start, place.size) for place in places] == [(0, 4), (4, 4)]
create = (n.nvmlDeviceCreateGpuInstanceWithPlacement, hopper, profile.id, ctypes.byref(places[1]))
create[0](*create[1:])
refused(n.NVML_ERROR_INSUFFICIENT_RESOURCES, *create)
[instance] = listed(n.nvmlDeviceGetGpuInstances, hopper, profile.id, n.c_nvmlGpuInstance_t)
info = n.nvmlGpuInstanceGetInfo(instance)
assert (info.profileId, info.placement.start, info.placement.size) == (9, 4, 4)
refused(n.NVML_ERROR_NOT_FOUND, n.nvmlDeviceGetMigDeviceHandleByIndex, hopper, 0)

shared = n.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED
one = n.nvmlGpuInstanceGetComputeInstanceProfileInfo(instance, n.NVML_COMPUTE_INSTANCE_PROFILE_1_SLICE, shared)
assert (one.sliceCount, one.instanceCount, one.multiprocessorCount, one.name) == (1, 3, 20, "MIG 1c.3g.40gb")
placements = n.nvmlGpuInstanceGetComputeInstancePossiblePlacements
last = listed(placements, instance, one.id, n.c_nvmlComputeInstancePlacement_t)[-1]
n.nvmlGpuInstanceCreateComputeInstance(instance, one.id)
n.nvmlGpuInstanceCreateComputeInstanceWithPlacement(instance, one.id, ctypes.byref(last))
parts = listed(n.nvmlGpuInstanceGetComputeInstances, instance, one.id, n.c_nvmlComputeInstance_t)
infos = [n.nvmlComputeInstanceGetInfo(part) for part in parts]
assert [(part.id, part.placement.start, part.placement.size) for part in infos] == [(0, 0, 1), (1, 2, 1)]
assert n.nvmlDeviceGetMaxMigDeviceCount(hopper) == 7
device = n.nvmlDeviceGetMigDeviceHandleByIndex(hopper, 1)
assert (n.nvmlDeviceGetGpuInstanceId(device), n.nvmlDeviceGetComputeInstanceId(device)) == (info.id, 1)
assert n.nvmlDeviceGetUUID(device).startswith("MIG-")

assert n.nvmlGpmQueryDeviceSupport(hopper).isSupportedDevice and not n.nvmlGpmQueryDeviceSupport(ampere).isSupportedDevice
request = n.c_nvmlGpmMetricsGet_t(version=n.NVML_GPM_METRICS_GET_VERSION, numMetrics=2)
request.sample1 = n.nvmlGpmMigSampleGet(hopper, info.id, n.nvmlGpmSampleAlloc())
time.sleep(0.15)
request.sample2 = n.nvmlGpmMigSampleGet(hopper, info.id, n.nvmlGpmSampleAlloc())
request.metrics[0].metricId, request.metrics[1].metricId = n.NVML_GPM_METRIC_SM_UTIL, n.NVML_GPM_METRIC_FP64_UTIL
n.nvmlGpmMetricsGet(request)
assert [metric.nvmlReturn for metric in request.metrics[:2]] == [n.NVML_SUCCESS, n.NVML_ERROR_NOT_SUPPORTED]
n.nvmlGpmSampleFree(request.sample1)

refused(n.NVML_ERROR_IN_USE, n.nvmlGpuInstanceDestroy, instance)
for part in parts:
    n.nvmlComputeInstanceDestroy(part)
n.nvmlGpuInstanceDestroy(instance)
refused(n.NVML_ERROR_INVALID_ARGUMENT, n.nvmlGpuInstanceGetInfo, instance)
n.nvmlShutdown()
print("the ABI holds")
