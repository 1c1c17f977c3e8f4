"""Our end of a worker. `worker.py` describes the protocol."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
from pathlib import Path

import processes
from outcomes import Failed, Json, Skipped


class Worker:
    def __init__(
        self,
        name: str,
        supervisor: processes.Supervisor,
        prefix: list[str],
        backend: str,
        environment: dict[str, str],
        progress: Path,
        log: Path,
    ) -> None:
        self.name = name
        # Whether `status` has been seen to govern it.
        self.confirmed = False
        self.loaded: set[str] = set()
        self._supervisor = supervisor
        self._progress = progress
        self._log = log
        self._received = b""
        progress.write_bytes(bytes(8))
        command = [*prefix, sys.executable, "-B", str(Path(__file__).with_name("worker.py")), backend, str(progress)]
        with log.open("ab") as errors:
            self.process = supervisor.start(command, environment, subprocess.PIPE, errors)

    def send(self, request: str, **arguments: object) -> None:
        assert self.process.stdin
        # If it has died, `receive` says how.
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps({"request": request, **arguments}).encode() + b"\n")

    def receive(self) -> Json:
        assert self.process.stdout
        while b"\n" not in self._received:
            if not select.select([self.process.stdout], [], [], self._supervisor.time_left(self.name))[0]:
                continue
            chunk = os.read(self.process.stdout.fileno(), 1 << 16)
            if not chunk:
                raise self._death()
            self._received += chunk
        line, self._received = self._received.split(b"\n", 1)
        reply: Json = json.loads(line)
        if "unsupported" in reply:
            raise Skipped(reply["unsupported"])
        if "error" in reply:
            raise Failed(f"{self.name}: {reply['error']}")
        return reply

    def ask(self, request: str, **arguments: object) -> Json:
        self.send(request, **arguments)
        return self.receive()

    def steps(self) -> int:
        """How many it has finished since it started."""
        return int.from_bytes(self._progress.read_bytes(), "little")

    def wait_for_steps(self, count: int) -> None:
        answers = self.process.stdout
        assert answers
        goal = self.steps() + count

        def reached() -> bool:
            # A loop answers only when told to stop, so anything sooner is an error or its death.
            if select.select([answers], [], [], 0)[0]:
                self.receive()
                raise Failed(f"{self.name} stopped by itself")
            return self.steps() >= goal

        self._supervisor.wait_until(f"a step of {self.name}", reached)

    def begin(self, model: str) -> None:
        """Has it work without rest until `stop`, and returns once it is under way."""
        self.send("run", model=model)
        self.wait_for_steps(2)

    def stop(self) -> Json:
        return self.ask("stop")

    def hang_up(self) -> None:
        """Asks it to exit."""
        assert self.process.stdin
        self.process.stdin.close()

    def _death(self) -> Failed:
        processes.kill(self.process, grace=1)
        code = self.process.returncode
        how = f"signal {-code}" if code and code < 0 else f"exit code {code}"
        last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
        return Failed(": ".join([f"{self.name} ended with {how}", *last_words]))
