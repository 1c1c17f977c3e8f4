"""What the checks share: gpuwfq's folders, the workers, and the figures of each model alone.

A *mode* is one way to share the GPU. PyTorch takes long to start, and `run` must be there from the
start, so each mode has one server and one trainer, which later checks use again. Each mode under
`run` has its own folders and so its own queue: an idle worker is in no other mode's way.
"""

from __future__ import annotations

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import mps
import processes
from client import Worker
from outcomes import Failed, Json
from report import Report

REPOSITORY = Path(__file__).resolve().parents[2]
WEIGHTS = (REPOSITORY / "tests/rig/policies/weights.toml").read_text()
# A worker's role is also its class.
SERVER = "inference"
TRAINER = "training"
CLOSING_SECONDS = 5.0


@dataclass(frozen=True)
class Mode:
    name: str
    # None if its programs are not under `run`.
    gate: str | None = None
    mps: bool = False


TIME_SLICE = Mode("time-slice")
HOST = Mode("host", gate="host")
DEVICE = Mode("device", gate="device")
MPS = Mode("mps", mps=True)
MPS_RUN = Mode("mps-run", gate="host", mps=True)
# It never has a server, so that its trainer is the only program in its queue.
LONE = Mode("lone", gate="host")


class Session:
    def __init__(self, binary: str, seconds: float, backend: str, scratch: Path, out: Path, report: Report) -> None:
        self.binary = binary
        self.seconds = seconds
        self.backend = backend
        self.report = report
        self.supervisor = processes.Supervisor()
        self.alone: dict[str, Json] = {}
        # What `card` learnt, which the driver's workloads are scaled by.
        self.rounds_per_us = 1000.0
        self._scratch = scratch
        self._logs = out / "logs"
        self._logs.mkdir(exist_ok=True)
        self._applied: set[Mode] = set()
        self._workers: dict[str, Worker] = {}
        self._in_use: set[str] = set()
        self.environment = {
            **os.environ,
            "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
            # No daemon is there. Without this, a daemon of the machine's own would serve every mode.
            mps.PIPE_VARIABLE: str(scratch / "no-mps"),
        }
        self.mps = mps.Daemon(self.supervisor, self.environment, scratch / "pipes", self._logs / "mps")

    def try_gpuwfq(self, mode: Mode, *arguments: str, policy: str = "") -> tuple[int, Json]:
        finished = self.supervisor.run([self.binary, *arguments, "--json"], self._environment_of(mode), policy)
        with (self._logs / "gpuwfq.log").open("a", encoding="utf-8") as log:
            print(f"{mode.name}$ gpuwfq", *arguments, file=log)
            print(finished.errors + finished.output, file=log)
        try:
            return finished.code, json.loads(finished.output)
        except ValueError:
            cause = f"ended with {finished.code} and no JSON: {finished.errors.strip()[-300:]}"
            raise Failed(f"gpuwfq {arguments[0]} {cause}") from None

    def gpuwfq(self, mode: Mode, *arguments: str, policy: str = "") -> Json:
        code, document = self.try_gpuwfq(mode, *arguments, policy=policy)
        if code != 0:
            raise Failed(f"gpuwfq {arguments[0]}: {document['error']['message']}")
        return document

    def _environment_of(self, mode: Mode) -> dict[str, str]:
        """Also makes what the environment points to: the daemon, and the applied policy."""
        environment = {
            **(self.mps.client_environment() if mode.mps else self.environment),
            "GPUWFQ_STATE_DIR": str(self._scratch / f"{mode.name}-state"),
            "GPUWFQ_RUN_DIR": str(self._scratch / f"{mode.name}-run"),
        }
        if mode.gate and mode not in self._applied:
            # With no link and no [[gpu]], this writes only to our own folders.
            gate = "" if mode.gate == "host" else f"gpu_gate = '{mode.gate}'\n"
            applied = self.supervisor.run([self.binary, "apply", "-"], environment, gate + WEIGHTS)
            if applied.code != 0:
                raise Failed(f"gpuwfq apply: {applied.errors.strip()}")
            self._applied.add(mode)
        return environment

    def worker(self, mode: Mode, role: str, backend: str | None = None) -> Worker:
        """Starts it if it is not running, and does not wait for it."""
        name = f"{mode.name}-{role}"
        if name not in self._workers:
            prefix = [self.binary, "run", "--strict", "--class", role, "--"] if mode.gate else []
            self._workers[name] = Worker(
                name,
                self.supervisor,
                prefix,
                backend or self.backend,
                self._environment_of(mode),
                self._scratch / f"{name}.progress",
                self._logs / f"{name}.log",
            )
        self._in_use.add(name)
        return self._workers[name]

    def probe(self, role: str) -> Worker:
        """A bare worker that calls the driver itself."""
        return self.worker(TIME_SLICE, role, backend="driver")

    def load(self, model: str, *workers: Worker) -> None:
        """All at once, since that is where the time goes."""
        lacking = [worker for worker in workers if model not in worker.loaded]
        for worker in lacking:
            worker.send("load", model=model, rounds_per_us=self.rounds_per_us)
        for worker in lacking:
            worker.receive()
            worker.loaded.add(model)

    def spare(self, worker: Worker) -> None:
        """Keeps an idle worker even if the rest of this check breaks."""
        self._in_use.discard(worker.name)

    def close(self, *workers: Worker, grace: float = CLOSING_SECONDS) -> None:
        for worker in workers:
            worker.hang_up()
        deadline = time.monotonic() + grace
        for worker in workers:
            processes.kill(worker.process, max(0, deadline - time.monotonic()))
            del self._workers[worker.name]

    def end_check(self, broke: bool) -> list[int]:
        """Leaves only idle workers behind. Returns the processes that would not die."""
        self.supervisor.deadline = time.monotonic() + CLOSING_SECONDS
        if broke:
            self.close(*(self._workers[name] for name in self._in_use & set(self._workers)), grace=0.2)
        self._in_use.clear()
        keep = {worker.process.pid for worker in self._workers.values()}
        if self.mps.process:
            keep.add(self.mps.process.pid)
        return self.supervisor.sweep(keep)

    def end(self) -> list[int]:
        """Returns the processes that would not die."""
        self.close(*self._workers.values())
        self.supervisor.deadline = time.monotonic() + CLOSING_SECONDS
        self.mps.stop()
        return self.supervisor.sweep(set())
