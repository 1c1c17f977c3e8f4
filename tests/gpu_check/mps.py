"""A private MPS daemon. Only programs that are given its pipe folder become its clients."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

import processes
from outcomes import Ended, Failed, Skipped

CONTROL = "nvidia-cuda-mps-control"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"


class Daemon:
    def __init__(self, supervisor: processes.Supervisor, environment: dict[str, str], pipes: Path, logs: Path) -> None:
        self.process: processes.Process[bytes] | None = None
        self._supervisor = supervisor
        self._pipes = pipes
        self._logs = logs
        self._environment = {**environment, PIPE_VARIABLE: str(pipes), "CUDA_MPS_LOG_DIRECTORY": str(logs)}

    def client_environment(self) -> dict[str, str]:
        """Starts the daemon if it is not running."""
        if self.process is None or self.process.poll() is not None:
            self._start()
        # A client sees the daemon's devices, numbered afresh.
        return {name: value for name, value in self._environment.items() if name != "CUDA_VISIBLE_DEVICES"}

    def _start(self) -> None:
        if not shutil.which(CONTROL):
            raise Skipped(f"{CONTROL} is not installed")
        self._pipes.mkdir(exist_ok=True)
        self._logs.mkdir(exist_ok=True)
        with (self._logs / "daemon.log").open("ab") as log:
            # In the foreground, so that it stays our child.
            process = self._supervisor.start([CONTROL, "-f"], self._environment, log, log)

        def answers() -> bool:
            if process.poll() is not None:
                raise Skipped(f"the MPS daemon does not start here; see {self._logs}")
            return self._command("get_server_list").code == 0

        self._supervisor.wait_until("the MPS daemon", answers)
        self.process = process

    def require_clients(self, count: int) -> None:
        """A program that cannot reach the daemon runs without MPS, and does not say so."""
        servers = self._pids("get_server_list")
        found = sum(len(self._pids(f"get_client_list {server}")) for server in servers)
        if found < count:
            raise Failed(f"the MPS daemon has {found} clients where {count} are due, so this did not run under MPS")

    def stop(self) -> None:
        if self.process is not None:
            with contextlib.suppress(Ended):
                self._command("quit")
            processes.kill(self.process, grace=2)
            self.process = None

    def _pids(self, command: str) -> list[str]:
        return [line.strip() for line in self._command(command).output.splitlines() if line.strip().isdigit()]

    def _command(self, command: str) -> processes.Finished:
        return self._supervisor.run([CONTROL], self._environment, command + "\n")
