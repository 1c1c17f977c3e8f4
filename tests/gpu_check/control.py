"""Whether gpuwfq really has a program in hand: `status` sees it, and `preempt` stops it.

A shim that failed to load leaves a program running at full speed, which would pass for success.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from client import Worker
from outcomes import Ended, Failed, Json, Outcome
from session import LONE, TRAINER, Mode, Session

STATUS_READINGS = 8
# A program that makes this many steps over this long was not held, however slow the machine is.
UNHELD_STEPS = 50
UNHELD_SECONDS = 2.0
RELEASING_SECONDS = 10.0


def confirm_governed(session: Session, mode: Mode, role: str, model: str) -> None:
    """Once for each worker, and after its first measurement, which must include a newcomer's cost."""
    worker = session.worker(mode, role)
    if worker.confirmed:
        return
    worker.begin(model)
    for _ in range(STATUS_READINGS):
        if evidence := _evidence(session.gpuwfq(mode, "status"), role, worker.process.pid):
            break
        worker.wait_for_steps(2)
    else:
        raise Failed(f"status does not show {worker.name} as governed, so its figures would mean nothing")
    worker.stop()
    worker.confirmed = True
    session.report.add(Outcome.OK, f"{worker.name} is governed: status shows {evidence}")


def _evidence(status: Json, role: str, pid: int) -> str | None:
    if any(process["pid"] == pid and process["governed"] for gpu in status["gpus"] for process in gpu["processes"]):
        return "its process in the queue"
    # In a container NVML's process ids are not ours. No other program is in this class and queue.
    for device in status["gpu_shares"]:
        share = device["classes"].get(role, {})
        if share.get("measured") or share.get("longest_ms"):
            return "GPU time charged to its class"
    return None


def hold(session: Session, mode: Mode) -> None:
    trainer = session.worker(mode, TRAINER)
    session.load("trainer", trainer)
    confirm_governed(session, mode, TRAINER, "trainer")
    trainer.begin("trainer")
    with _released_afterwards(session, mode):
        session.gpuwfq(mode, "preempt", TRAINER, "--for", "1h")
        stopped_ms = 1e3 * _wait_until_still(session, trainer)
    trainer.wait_for_steps(2)
    trainer.stop()
    message = f"preempt stops the trainer, whose last step ends {stopped_ms:.0f} ms later, and it goes on once released"
    session.report.add(Outcome.OK, message, stopped_ms=stopped_ms)


def evict(session: Session) -> None:
    trainer = session.worker(LONE, TRAINER)
    session.load("trainer", trainer)
    confirm_governed(session, LONE, TRAINER, "trainer")
    trainer.begin("trainer")
    before = _memory_used(session)
    with _released_afterwards(session, LONE):
        began = time.monotonic()
        code, document = session.try_gpuwfq(LONE, "preempt", TRAINER, "--for", "1h", "--evict")
        evict_seconds = time.monotonic() - began
        if code == 0:
            _wait_until_still(session, trainer)
            freed = before - _memory_used(session)
        began = time.monotonic()
    trainer.wait_for_steps(2)
    restore_seconds = time.monotonic() - began
    trainer.stop()

    if code != 0:
        # These two codes promise that nothing was changed.
        outcome = Outcome.REFUSED if code in (1, 2) else Outcome.FAILED
        session.report.add(outcome, f"preempt --evict: {document['error']['message']}", exit_code=code)
        return
    message = f"the trainer is evicted in {evict_seconds:.1f} s, and goes on {restore_seconds:.1f} s after release"
    session.report.add(Outcome.OK, message, evict_seconds=evict_seconds, restore_seconds=restore_seconds)
    session.report.target(freed > 0, f"eviction frees {freed >> 20} MiB", freed_bytes=freed, preempt=document)


def _memory_used(session: Session) -> int:
    gpus = session.gpuwfq(LONE, "status")["gpus"]
    return sum(place.get("memory_used_bytes") or 0 for gpu in gpus for place in gpu["instances"] or [gpu])


@contextlib.contextmanager
def _released_afterwards(session: Session, mode: Mode) -> Iterator[None]:
    try:
        yield
    except Ended:
        # The hold would stop this mode's later checks, so it gets time of its own.
        session.supervisor.deadline = time.monotonic() + RELEASING_SECONDS
        with contextlib.suppress(Ended):
            session.gpuwfq(mode, "preempt", TRAINER, "--release")
        raise
    session.gpuwfq(mode, "preempt", TRAINER, "--release")


def _wait_until_still(session: Session, worker: Worker) -> float:
    """Returns how long it went on making steps."""
    quiet = max(session.seconds / 5, 0.2)
    began = time.monotonic()
    first_step = worker.steps()
    last_step = first_step
    moved = began
    while time.monotonic() - moved < quiet:
        session.supervisor.sleep(0.01)
        if worker.steps() != last_step:
            last_step = worker.steps()
            moved = time.monotonic()
        if last_step - first_step > UNHELD_STEPS and moved - began > UNHELD_SECONDS:
            raise Failed(f"preempt did not stop {worker.name}")
    return moved - began
