"""A worker's measurements of the driver itself. `assumptions.py` asks for them and reads them."""

from __future__ import annotations

import ctypes
import itertools
import statistics
import time
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from typing import Any

from libcuda import EVENT_DISABLE_TIMING, Device
from outcomes import Json

# Few enough that a stream's queue never fills, which would block the host.
BATCH = 200
REPEATS = 7
HOST_ALLOC_DEVICE_MAP = 2
WAIT_UNTIL_AT_LEAST = 0


class Probes:
    def __init__(self, gpu: Device) -> None:
        self._gpu = gpu
        self._start = gpu.event()
        self._end = gpu.event()
        self._word = c_uint32()
        self._word_on_gpu = c_uint64()

    def describe(self) -> Json:
        """Also finds how many rounds of the `burn` kernel take a microsecond on this card."""
        gpu = self._gpu
        for _ in range(REPEATS):
            gpu.record(self._start)
            gpu.launch(gpu.burn(5000))
            gpu.record(self._end)
            gpu.synchronize()
            gpu.rounds_per_us *= 5000 / gpu.microseconds(self._start, self._end)
        cuda = gpu.get(c_int(), "cuDriverGetVersion").value
        return {
            "name": gpu.name(),
            "driver": _driver_version(),
            "cuda": f"{cuda // 1000}.{cuda % 1000 // 10}",
            "rounds_per_us": gpu.rounds_per_us,
        }

    def call_costs(self) -> Json:
        gpu = self._gpu
        empty = gpu.empty()
        untimed = gpu.event(EVENT_DISABLE_TIMING)
        kernel_us = self._gpu_cost(None)
        return {
            "launch_us": self._host_cost("cuLaunchKernel", *empty.arguments),
            "record_us": self._host_cost("cuEventRecord", untimed, gpu.stream),
            "timed_record_us": self._host_cost("cuEventRecord", self._start, gpu.stream),
            "query_us": self._host_cost("cuEventQuery", self._end),
            "gpu_kernel_us": kernel_us,
            "gpu_event_us": self._gpu_cost(untimed) - kernel_us,
            "gpu_timed_event_us": self._gpu_cost(gpu.event()) - kernel_us,
        }

    def _keep_busy(self) -> None:
        """So that a batch is all queued before any of it runs."""
        self._gpu.launch(self._gpu.burn(5000))

    def _host_cost(self, name: str, *arguments: object) -> float:
        def batch(function: Any) -> float:
            self._keep_busy()
            self._gpu.record(self._end)
            began = time.perf_counter()
            for _ in range(BATCH):
                function(*arguments)
            seconds = time.perf_counter() - began
            self._gpu.synchronize()
            return 1e6 * seconds / BATCH

        # A function that does nothing, given the same arguments, shows what ctypes itself costs.
        overhead = batch(ctypes.CDLL(None).labs)
        return statistics.median(batch(self._gpu.function(name)) for _ in range(REPEATS)) - overhead

    def _gpu_cost(self, event: c_void_p | None) -> float:
        """Of an empty kernel, and of the event after it."""
        gpu = self._gpu
        empty = gpu.empty()
        samples = []
        for _ in range(REPEATS):
            self._keep_busy()
            gpu.record(self._start)
            for _ in range(BATCH):
                gpu.launch(empty)
                if event:
                    gpu.record(event)
            gpu.record(self._end)
            gpu.synchronize()
            samples.append(gpu.microseconds(self._start, self._end) / BATCH)
        return statistics.median(samples)

    def kernel_intervals(self, seconds: float) -> Json:
        """From the end of one short kernel to the end of the next, with the queue never empty."""
        gpu = self._gpu
        kernel = gpu.burn(100)
        events = [gpu.event() for _ in range(2 * BATCH)]
        intervals: list[float] = []
        until = time.monotonic() + seconds
        while not intervals or time.monotonic() < until:
            for event in events:
                gpu.launch(kernel)
                gpu.record(event)
            gpu.synchronize()
            batch = [gpu.microseconds(start, end) for start, end in itertools.pairwise(events)]
            intervals += _whole_turns(batch)
        return {"intervals_us": intervals}

    def map_word(self) -> Json:
        gpu = self._gpu
        gpu.function("cuStreamWaitValue32_v2")
        address = gpu.get(c_void_p(), "cuMemHostAlloc", c_uint64(4096), HOST_ALLOC_DEVICE_MAP)
        gpu.get(self._word_on_gpu, "cuMemHostGetDevicePointer_v2", address, 0)
        self._word = c_uint32.from_address(address.value)
        self._word.value = 0
        return {}

    def wait_on_word(self) -> Json:
        """Leaves the stream waiting with a kernel behind it, as the device gate does."""
        gpu = self._gpu
        gpu.call("cuStreamWaitValue32_v2", gpu.stream, self._word_on_gpu, 1, WAIT_UNTIL_AT_LEAST)
        gpu.launch(gpu.empty())
        gpu.record(self._end)
        # The driver may hold work back until someone asks after it.
        gpu.is_pending(self._end)
        return {}

    def release_word(self) -> Json:
        held = self._gpu.is_pending(self._end)
        began = time.perf_counter()
        self._word.value = 1
        while self._gpu.is_pending(self._end):
            pass
        wake_us = 1e6 * (time.perf_counter() - began)
        self._gpu.synchronize()
        return {"held": held, "wake_us": wake_us}


def _whole_turns(intervals: list[float]) -> list[float]:
    """From just after the first pause to the last, so that there are as many slices as pauses."""
    usual = statistics.median(intervals)
    pauses = [index for index, interval in enumerate(intervals) if interval > 3 * usual]
    return intervals[pauses[0] + 1 : pauses[-1] + 1] if len(pauses) > 1 else intervals


def _driver_version() -> str:
    version = ctypes.create_string_buffer(b"unknown", 96)
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() == 0:
            nvml.nvmlSystemGetDriverVersion(version, len(version))
    except (OSError, AttributeError):
        pass
    return version.value.decode()
