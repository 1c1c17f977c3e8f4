"""How a check can end. A check raises one of the exceptions to end early."""

from __future__ import annotations

import enum
from typing import Any

Json = dict[str, Any]


class Outcome(enum.Enum):
    OK = "ok"
    # A figure that has no target.
    MEASURED = "measured"
    # It worked, but too slowly.
    MISSED = "missed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    # Something that it needs is not here.
    SKIPPED = "skipped"
    # gpuwfq declined, and said why.
    REFUSED = "refused"


class Ended(Exception):
    outcome: Outcome


class Failed(Ended):
    outcome = Outcome.FAILED


class TimedOut(Ended):
    outcome = Outcome.TIMEOUT


class Skipped(Ended):
    outcome = Outcome.SKIPPED
