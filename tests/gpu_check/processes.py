"""Child processes that cannot outlast their check's deadline, or this program.

Every wait goes through the `Supervisor`, which knows the deadline. It is a subreaper, so a process
whose parent has died becomes its child, however it detached itself. Only its own descendants are
ever signalled.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from outcomes import TimedOut

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
POLL_SECONDS = 0.005
# A process that is stuck in the driver may not die at once, even on SIGKILL.
DYING_SECONDS = 5.0

Process = subprocess.Popen
_libc = ctypes.CDLL(None)


class Finished(NamedTuple):
    code: int
    output: str
    errors: str


class Supervisor:
    def __init__(self) -> None:
        self.deadline = 0.0
        _libc.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))

    def time_left(self, waiting_for: str) -> float:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise TimedOut(f"time ran out while waiting for {waiting_for}")
        return left

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        while not condition():
            time.sleep(min(POLL_SECONDS, self.time_left(what)))

    def sleep(self, seconds: float) -> None:
        time.sleep(min(seconds, self.time_left("a measurement")))
        self.time_left("a measurement")

    def start(
        self, command: Sequence[str], environment: dict[str, str], output: int | IO[bytes], errors: int | IO[bytes]
    ) -> Process[bytes]:
        return subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=errors,
            bufsize=0,
            start_new_session=True,
            preexec_fn=_die_with_parent,  # noqa: PLW1509, as this program has one thread.
        )

    def run(self, command: Sequence[str], environment: dict[str, str], text: str = "") -> Finished:
        name = "`" + " ".join([Path(command[0]).name, *command[1:2]]) + "`"
        seconds = self.time_left(name)
        process = self.start(command, environment, subprocess.PIPE, subprocess.PIPE)
        try:
            output, errors = process.communicate(text.encode(), seconds)
        except subprocess.TimeoutExpired:
            raise TimedOut(f"time ran out while waiting for {name}") from None
        finally:
            kill(process)
        return Finished(process.returncode, output.decode(errors="replace"), errors.decode(errors="replace"))

    def sweep(self, keep: set[int]) -> list[int]:
        """Kills every child but those to keep, and what they leave behind. Returns the survivors."""
        deadline = time.monotonic() + DYING_SECONDS
        while (strays := sorted(_children() - keep)) and time.monotonic() < deadline:
            for pid in strays:
                # It is our child until we reap it, so the number cannot have passed to another.
                with contextlib.suppress(ProcessLookupError, ChildProcessError):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, os.WNOHANG)
            time.sleep(POLL_SECONDS)
        return strays


def kill(process: Process[bytes], grace: float = 0) -> None:
    """Lets the process end by itself for `grace` seconds. `Supervisor.sweep` finds its children."""
    try:
        process.wait(grace)
    except subprocess.TimeoutExpired:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(DYING_SECONDS)


def _die_with_parent() -> None:
    _libc.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _children() -> set[int]:
    children = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as stat:
            parent = stat.read().rsplit(b") ", 1)[1].split()[1]
            if int(parent) == os.getpid():
                children.add(int(pid))
    return children
