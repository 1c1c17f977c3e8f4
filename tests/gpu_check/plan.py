"""Every check, the most valuable first, since the budget may not reach the last."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import assumptions
import basics
import control
import sharing
from session import DEVICE, HOST, LONE, MPS, MPS_RUN, SERVER, TIME_SLICE, TRAINER, Mode, Session

# What a check may take beside its runs. It is enough to start a worker again.
ALLOWANCE_SECONDS = 45
STARTING_SECONDS = 150


@dataclass(frozen=True)
class Check:
    name: str
    body: Callable[[Session], None]
    # How many timed runs it makes, not counting those alone, which it may be the first to need.
    runs: float = 0
    mode: Mode | None = None
    # The server's model, if it has a server.
    model: str | None = None
    allowance: float = ALLOWANCE_SECONDS

    def limit(self, seconds: float) -> float:
        runs_alone = 2 if self.mode else 0
        return self.allowance + 1.2 * seconds * (self.runs + runs_alone)

    def needs(self) -> list[tuple[Mode, str, str]]:
        """The mode, role and model of each worker."""
        if not self.mode:
            return []
        needs = [(mode, TRAINER, "trainer") for mode in (TIME_SLICE, self.mode)]
        if self.model:
            needs += [(mode, SERVER, self.model) for mode in (TIME_SLICE, self.mode)]
        return needs


def _pairs(*modes: Mode) -> list[Check]:
    return [
        Check(f"{model}-{mode.name}", partial(sharing.pair, mode=mode, model=model), 1, mode, model)
        for model in sharing.MODELS
        for mode in modes
    ]


def _for_each_gate(name: str, body: Callable[..., None], runs: float, model: str | None) -> list[Check]:
    return [Check(f"{name}-{mode.name}", partial(body, mode=mode), runs, mode, model) for mode in (HOST, DEVICE)]


CHECKS = [
    Check("nvml", basics.nvml),
    Check("examples", basics.examples),
    Check("wait-value", assumptions.wait_value, runs=0.4),
    Check("costs", assumptions.costs, runs=0.2),
    *_pairs(HOST, DEVICE, TIME_SLICE),
    *_for_each_gate("hold", control.hold, 0.2, None),
    Check("lone", sharing.lone, 1, LONE),
    *_for_each_gate("idle", sharing.idle, 1, "llm"),
    *_for_each_gate("saturated", sharing.saturated, 1, "llm"),
    *_for_each_gate("killed", sharing.killed, 0, "llm"),
    Check("evict", control.evict, 0.2, LONE),
    *_pairs(MPS, MPS_RUN),
    Check("bench", basics.bench, runs=6),
    Check("shares", basics.shares, runs=3),
]


def with_preparation(chosen: list[Check]) -> list[Check]:
    """Adds `card` at the head, and `start` before the first check that needs a model."""
    checks = [Check("card", basics.card), *chosen]
    needs = list(dict.fromkeys(need for check in chosen for need in check.needs()))
    if needs:
        first = next(index for index, check in enumerate(checks) if check.mode)
        checks.insert(first, Check("start", partial(sharing.start, needs=needs), allowance=STARTING_SECONDS))
    return checks
