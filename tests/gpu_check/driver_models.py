"""Stand-ins for the models, made of driver calls, for where PyTorch cannot run.

Like real models, each has many kernels of a few microseconds, a few long ones, and uneven gaps on
the host. They are seeded, so every process builds the same.
"""

from __future__ import annotations

import random
import time
from ctypes import byref, c_uint64, c_void_p
from typing import NamedTuple

from libcuda import Device, Launch
from workload import TOKENS_IN_AN_ANSWER, Model


class Recipe(NamedTuple):
    kernels: int
    median_us: float
    # Of the logarithm of a kernel's length.
    spread: float
    mean_gap_us: float


RECIPES = {
    "cnn": Recipe(kernels=120, median_us=12, spread=1.0, mean_gap_us=5),
    "encoder": Recipe(kernels=150, median_us=5, spread=1.0, mean_gap_us=12),
    "llm": Recipe(kernels=60, median_us=8, spread=1.0, mean_gap_us=0),
    "trainer": Recipe(kernels=200, median_us=25, spread=1.3, mean_gap_us=8),
    # Not a model: it keeps the GPU busy for the probes.
    "flood": Recipe(kernels=40, median_us=500, spread=0, mean_gap_us=0),
}


class Kernels:
    steps_in_a_request = 1

    def __init__(self, gpu: Device, name: str) -> None:
        self.device = gpu.name()
        self._gpu = gpu
        self._calls: list[tuple[float, Launch]] = []
        recipe = RECIPES[name]
        seeded = random.Random(name)
        for index in range(recipe.kernels):
            gap = recipe.mean_gap_us * seeded.expovariate(1) / 1e6
            self._calls.append((gap, gpu.burn(recipe.median_us * seeded.lognormvariate(0, recipe.spread), index)))
            if index % 20 == 0:
                self._calls.append((0, gpu.mix(index + 1)))

    def reset(self) -> None:
        self._gpu.clear_state()

    def issue(self) -> None:
        for gap, launch in self._calls:
            # A sleep this short would overshoot many times over.
            until = time.perf_counter() + gap
            while time.perf_counter() < until:
                pass
            self._gpu.launch(launch)

    def result(self) -> float:
        return self._gpu.read_state()


class Decoder(Kernels):
    """Each token is one graph, as in a serving engine."""

    steps_in_a_request = TOKENS_IN_AN_ANSWER

    def __init__(self, gpu: Device, name: str) -> None:
        super().__init__(gpu, name)
        graph = c_void_p()
        gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
        super().issue()
        gpu.call("cuStreamEndCapture", gpu.stream, byref(graph))
        self._graph = gpu.get(c_void_p(), "cuGraphInstantiateWithFlags", graph, c_uint64(0))

    def issue(self) -> None:
        self._gpu.call("cuGraphLaunch", self._graph, self._gpu.stream)


def build(gpu: Device, name: str) -> Model:
    return Decoder(gpu, name) if name == "llm" else Kernels(gpu, name)
