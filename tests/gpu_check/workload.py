"""What a worker needs of a model, whether PyTorch or bare driver calls are behind it."""

from __future__ import annotations

from typing import Protocol

TOKENS_IN_AN_ANSWER = 64


class Model(Protocol):
    # More than 1 for an LLM, whose steps are tokens.
    steps_in_a_request: int
    device: str

    def reset(self) -> None:
        """Makes the steps that follow give the same results as after any other reset."""

    def issue(self) -> None:
        """Launches one step."""

    def result(self) -> float:
        """Waits for the step, and returns a number that depends on all of its work."""
