"""The few calls of the CUDA driver that the workers make, through ctypes.

ctypes passes a Python integer as a C int, so handles, addresses and sizes must be wrapped.
"""

from __future__ import annotations

import ctypes
from ctypes import byref, c_float, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

NOT_READY = 600
NOT_SUPPORTED = 801
MULTIPROCESSOR_COUNT = 16
THREADS_IN_A_MULTIPROCESSOR = 39
STREAM_NON_BLOCKING = 1
EVENT_DISABLE_TIMING = 2
BLOCK = 1024

BURN = (Path(__file__).resolve().parents[2] / "src/experiment/burn.ptx").read_text()
# Its result depends on the order of its launches, so it shows one that is lost or overtaken.
MIX = """
.visible .entry mix(.param .u64 state, .param .u32 term)
{
    .reg .b32 %value, %term;
    .reg .b64 %at;
    ld.param.u64 %at, [state];
    ld.param.u32 %term, [term];
    cvta.to.global.u64 %at, %at;
    ld.global.u32 %value, [%at];
    mad.lo.u32 %value, %value, 31, %term;
    st.global.u32 [%at], %value;
    ret;
}
"""


class Unsupported(Exception):
    pass


class Launch:
    """A launch's arguments, built once so that making it costs little Python."""

    def __init__(self, function: c_void_p, grid: int, block: int, stream: c_void_p, *values: Any) -> None:
        self._values = values
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        self.arguments = (function, grid, 1, 1, block, 1, 1, 0, stream, pointers, None)


class Device:
    """The first visible GPU, with one stream."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.rounds_per_us = 1000.0
        self.call("cuInit", 0)
        self.ordinal = self.get(c_int(), "cuDeviceGet", 0).value
        self.call("cuCtxSetCurrent", self.get(c_void_p(), "cuDevicePrimaryCtxRetain", self.ordinal))
        self.stream = self.get(c_void_p(), "cuStreamCreateWithPriority", STREAM_NON_BLOCKING, 0)
        module = self.get(c_void_p(), "cuModuleLoadDataEx", (BURN + MIX).encode(), 0, None, None)
        self._burn = self.get(c_void_p(), "cuModuleGetFunction", module, b"burn")
        self._mix = self.get(c_void_p(), "cuModuleGetFunction", module, b"mix")
        self._sink = self.get(c_uint64(), "cuMemAlloc_v2", c_uint64(4))
        self._state = self.get(c_uint64(), "cuMemAlloc_v2", c_uint64(4))
        blocks_each = max(self._attribute(THREADS_IN_A_MULTIPROCESSOR) // BLOCK, 1)
        self._full_grid = self._attribute(MULTIPROCESSOR_COUNT) * blocks_each

    def function(self, name: str) -> Any:
        try:
            return getattr(self.library, name)
        except AttributeError:
            raise Unsupported(f"the driver has no {name}") from None

    def call(self, name: str, *arguments: object) -> None:
        code = self.function(name)(*arguments)
        if code == NOT_SUPPORTED:
            raise Unsupported(f"the driver does not support {name} here")
        if code != 0:
            raise RuntimeError(f"{name} returned CUDA error {code}")

    def get(self, result: Any, name: str, *arguments: object) -> Any:
        """For the calls whose first parameter is their result."""
        self.call(name, byref(result), *arguments)
        return result

    def _attribute(self, which: int) -> int:
        return int(self.get(c_int(), "cuDeviceGetAttribute", which, self.ordinal).value)

    def name(self) -> str:
        buffer = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", buffer, len(buffer), self.ordinal)
        return buffer.value.decode()

    def burn(self, microseconds: float, shape: int = 0) -> Launch:
        """A kernel that fills the GPU, less `shape` blocks, which lets a gate tell kernels apart."""
        rounds = c_uint32(max(round(microseconds * self.rounds_per_us), 1))
        grid = self._full_grid - shape % max(self._full_grid // 2, 1)
        return Launch(self._burn, grid, BLOCK, self.stream, self._sink, c_uint32(0), rounds)

    def empty(self) -> Launch:
        return Launch(self._burn, 1, 1, self.stream, self._sink, c_uint32(0), c_uint32(1))

    def mix(self, term: int) -> Launch:
        return Launch(self._mix, 1, 1, self.stream, self._state, c_uint32(term))

    def launch(self, launch: Launch) -> None:
        self.call("cuLaunchKernel", *launch.arguments)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def clear_state(self) -> None:
        self.call("cuMemsetD8Async", self._state, 0, c_uint64(4), self.stream)

    def read_state(self) -> int:
        value = self.get(c_uint32(), "cuMemcpyDtoHAsync_v2", self._state, c_uint64(4), self.stream)
        self.synchronize()
        return int(value.value)

    def event(self, flags: int = 0) -> c_void_p:
        event = c_void_p()
        self.get(event, "cuEventCreate", flags)
        return event

    def record(self, event: c_void_p) -> None:
        self.call("cuEventRecord", event, self.stream)

    def is_pending(self, event: c_void_p) -> bool:
        return bool(self.function("cuEventQuery")(event) == NOT_READY)

    def microseconds(self, start: c_void_p, end: c_void_p) -> float:
        return float(1e3 * self.get(c_float(), "cuEventElapsedTime", start, end).value)
