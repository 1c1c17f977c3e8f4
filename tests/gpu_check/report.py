"""Writes each result as it comes, so that a run that is cut off loses nothing that it had found."""

from __future__ import annotations

import collections
import json
import time
from pathlib import Path

from outcomes import Json, Outcome


class Report:
    def __init__(self, folder: Path, fake: bool) -> None:
        self.fake = fake
        # Every line names the card, since lines get copied elsewhere one by one.
        self.card: Json = {"card": None, "driver": None}
        self.check = ""
        self._began = time.monotonic()
        self._lines = (folder / "results.jsonl").open("w", buffering=1, encoding="utf-8")
        self._text = (folder / "results.txt").open("w", buffering=1, encoding="utf-8")
        self._counts: collections.Counter[Outcome] = collections.Counter()
        self._rows: list[tuple[str, ...]] = []

    def say(self, text: str) -> None:
        print(text, file=self._text)
        print(text, flush=True)

    def add(self, outcome: Outcome, message: str, **figures: object) -> None:
        self._counts[outcome] += 1
        line = {
            "schema": 1,
            "check": self.check,
            "outcome": outcome.value,
            "message": message,
            "figures": figures,
            "elapsed_seconds": round(time.monotonic() - self._began, 1),
            "fake": self.fake,
            **self.card,
        }
        print(json.dumps(line), file=self._lines)
        one_line = " ".join(message.split())
        self.say(f"{outcome.value}: {one_line} [{self.check}{', on a fake' if self.fake else ''}]")

    def require(self, holds: bool, message: str, **figures: object) -> None:
        """For what must be true at any speed."""
        self.add(Outcome.OK if holds else Outcome.FAILED, message, **figures)

    def target(self, met: bool, message: str, **figures: object) -> None:
        self.add(Outcome.OK if met else Outcome.MISSED, message, **figures)

    def add_row(self, model: str, mode: str, p50: float, p99: float, training: float) -> None:
        self._rows.append((model, mode, f"{p50:.2f}", f"{p99:.2f}", f"{training:.0%}"))

    def summarise(self) -> None:
        if self._rows:
            self.say("")
            heading = ("Server", "Mode", "p50 / alone", "p99 / alone", "Training's part of the time left")
            for row in [heading, *sorted(self._rows, key=lambda row: row[0])]:
                self.say("".join(cell.ljust(13) for cell in row).rstrip())
        counts = ", ".join(f"{self._counts[outcome]} {outcome.value}" for outcome in Outcome if self._counts[outcome])
        self.say(f"\n{counts}, on {self.card['card']} with driver {self.card['driver']}")
        if self.fake:
            self.say("The driver is a fake. These timings say nothing about a GPU, so a missed target is no failure.")

    def passed(self) -> bool:
        broken = self._counts[Outcome.FAILED] or self._counts[Outcome.TIMEOUT]
        slow = self._counts[Outcome.MISSED] and not self.fake
        return not broken and not slow
