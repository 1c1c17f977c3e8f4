"""An ordinary GPU program, which knows nothing of gpuwfq. usage: torch|driver PROGRESS-FILE

It reads one JSON request a line, and answers each with one line. An answer has `error` if the
request failed, and `unsupported` if the driver lacks a call. It exits when its input ends.

    load {model, rounds_per_us}     builds a model and warms it up
    run {model, seconds?, rate?}    serves `rate` Poisson requests a second, or works without rest
    stop                            ends a run that has no `seconds`, and shares its answer

Any other request is a method of `probes.Probes`. The progress file holds the count of finished
steps, so that a stop can be seen from outside. Times are on the monotonic clock, which processes
share.
"""

from __future__ import annotations

import functools
import json
import mmap
import os
import random
import select
import sys
import time
import traceback
from collections.abc import Iterator
from typing import Any

import driver_models
import libcuda
import probes
from outcomes import Json
from workload import Model

# Later results are not kept, since a run's length varies anyway.
RESULTS_COMPARED = 200
WARMING_STEPS = 3


class Worker:
    def __init__(self, backend: str, progress_file: str) -> None:
        self._backend = backend
        self._models: dict[str, Model] = {}
        self._steps = 0
        with open(progress_file, "r+b") as file:
            self._progress = memoryview(mmap.mmap(file.fileno(), 8)).cast("Q")

    @functools.cached_property
    def _device(self) -> libcuda.Device:
        return libcuda.Device()

    @functools.cached_property
    def _probes(self) -> probes.Probes:
        return probes.Probes(self._device)

    def answer(self, request: str, **arguments: Any) -> Json:
        if request == "load":
            return self._load(**arguments)
        if request == "run":
            return self._run(self._models[arguments.pop("model")], **arguments)
        reply: Json = getattr(self._probes, request)(**arguments)
        return reply

    def _load(self, model: str, rounds_per_us: float) -> Json:
        if self._backend == "torch":
            import torch_models

            built = torch_models.build(model)
        else:
            self._device.rounds_per_us = rounds_per_us
            built = driver_models.build(self._device, model)
        for _ in range(WARMING_STEPS):
            built.issue()
            built.result()
        self._models[model] = built
        return {"device": built.device}

    def _run(self, model: Model, seconds: float | None = None, rate: float | None = None) -> Json:
        model.reset()
        run: Json = {"requests": 0, "busy_seconds": 0, "issuing_seconds": 0, "ends": [], "latencies": [], "results": []}
        cpu_before = time.process_time()
        began = time.monotonic()
        for arrival in arrivals(began, seconds, rate):
            time.sleep(max(0, arrival - time.monotonic()))
            run["requests"] += 1
            for _ in range(model.steps_in_a_request):
                self._step(model, arrival, run)
        cores = (time.process_time() - cpu_before) / (time.monotonic() - began)
        return {**run, "began": began, "cores": cores}

    def _step(self, model: Model, arrival: float, run: Json) -> None:
        started = time.monotonic()
        model.issue()
        issued = time.monotonic()
        result = model.result()
        ended = time.monotonic()

        run["issuing_seconds"] += issued - started
        run["busy_seconds"] += ended - started
        run["ends"].append(ended)
        run["latencies"].append(ended - (started if model.steps_in_a_request > 1 else arrival))
        if len(run["results"]) < RESULTS_COMPARED:
            run["results"].append(result)
        self._steps += 1
        self._progress[0] = self._steps


def arrivals(began: float, seconds: float | None, rate: float | None) -> Iterator[float]:
    """The first comes at once, so that no run is empty."""
    seeded = random.Random(1)
    arrival = began
    while True:
        yield arrival
        now = time.monotonic()
        arrival = arrival + seeded.expovariate(rate) if rate else now
        if seconds is None:
            if select.select([0], [], [], 0)[0]:
                read_request()
                return
        # A server that cannot keep up gets half as long again for its queue.
        elif arrival >= began + seconds or now >= began + 1.5 * seconds:
            return


def read_request() -> Json | None:
    """Byte by byte, so that a request that follows is still there for `select` to see."""
    line = b""
    while not line.endswith(b"\n"):
        byte = os.read(0, 1)
        if not byte:
            return None
        line += byte
    request: Json = json.loads(line)
    return request


def main() -> None:
    # Libraries print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    worker = Worker(*sys.argv[1:])
    while request := read_request():
        try:
            reply = worker.answer(**request)
        except libcuda.Unsupported as error:
            reply = {"unsupported": str(error)}
        except Exception as error:  # noqa: BLE001, as the caller decides what an error costs.
            traceback.print_exc()
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=answers)


if __name__ == "__main__":
    main()
