"""Runs the checks within a budget. Whatever one of them does, the next starts on an idle GPU."""

from __future__ import annotations

import argparse
import fnmatch
import importlib.util
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import plan
from outcomes import Ended, Outcome
from report import Report
from session import Session

# With the time to clean up, this is under ten minutes.
BUDGET_SECONDS = 560
MOST_SECONDS = 86400
INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def seconds(text: str) -> float:
    value = float(text.removesuffix("s"))
    if not 0.01 <= value <= MOST_SECONDS:
        raise argparse.ArgumentTypeError(f"write 0.01 to {MOST_SECONDS} seconds")
    return value


def matching(patterns: str, names: list[str]) -> list[str]:
    found = []
    for pattern in patterns.split(","):
        if not fnmatch.filter(names, pattern):
            raise argparse.ArgumentTypeError(f"no check matches {pattern!r}; the checks are {', '.join(names)}")
        found += fnmatch.filter(names, pattern)
    return found


def chosen(patterns: str) -> list[str]:
    return matching(patterns, [check.name for check in plan.CHECKS])


def limits(text: str) -> list[tuple[str, float]]:
    patterns, _, limit = text.rpartition("=")
    names = [check.name for check in plan.with_preparation(plan.CHECKS)]
    return [(name, seconds(limit)) for name in matching(patterns or "*", names)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/gpu-check",
        description="Checks a built gpuwfq on the first visible GPU. Exits 1 if a check fails or misses its target.",
        epilog="The checks, in order: " + ", ".join(check.name for check in plan.CHECKS),
    )
    add = parser.add_argument
    add("binary", type=Path)
    add("seconds", type=seconds, nargs="?", default=10, help="of each timed run (default: 10)")
    add("--only", type=chosen, action="extend", metavar="CHECK,...", help="names, or globs such as 'llm-*'")
    add("--skip", type=chosen, action="extend", default=[], metavar="CHECK,...")
    add("--budget", type=seconds, default=BUDGET_SECONDS, metavar="SECONDS", help="for all (default: %(default)s)")
    add("--limit", type=limits, action="extend", default=[], metavar="[CHECK=]SECONDS", help="for one check")
    add("--out", type=Path, default=os.environ.get("OUT") or None, metavar="FOLDER", help="default: $OUT, or a new one")
    add("--worker", choices=["torch", "driver"], help="default: torch, if python3 has it and the GPU is real")
    arguments = parser.parse_args()
    if not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"{arguments.binary} is not a program; give the path of a built gpuwfq")
    try:
        arguments.out = (arguments.out or Path(tempfile.mkdtemp(prefix="gpu-check-"))).resolve()
        arguments.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder for the results: {error}; choose another with --out")
    return arguments


def is_fake() -> bool:
    """A real driver has a device file, which under WSL is the second of these."""
    return "FAKE_CUDA" in os.environ or not any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"]))


def run_check(session: Session, check: plan.Check, deadline: float) -> Outcome | None:
    """Returns how it ended, if that was early."""
    session.supervisor.deadline = deadline
    outcome = None
    try:
        check.body(session)
    except Ended as ended:
        outcome = ended.outcome
        session.report.add(outcome, str(ended))
    except Exception as error:  # noqa: BLE001, as a fault of our own must not cost the other checks.
        outcome = Outcome.FAILED
        session.report.add(outcome, f"the check itself broke: {error!r}", traceback=traceback.format_exc())
    report_survivors(session, session.end_check(broke=outcome is not None))
    return outcome


def report_survivors(session: Session, survivors: list[int]) -> None:
    if survivors:
        session.report.add(Outcome.FAILED, f"processes {survivors} outlive SIGKILL, and may disturb later figures")


def run_checks(session: Session, checks: list[plan.Check], budget: float, given_limits: dict[str, float]) -> None:
    end = time.monotonic() + budget
    while checks:
        check = checks.pop(0)
        session.report.check = check.name
        now = time.monotonic()
        if now + check.runs * session.seconds + 1 > end:
            session.report.add(Outcome.SKIPPED, "too little of the budget is left")
            continue
        limit = given_limits.get(check.name, check.limit(session.seconds))
        outcome = run_check(session, check, min(now + limit, end))
        if outcome is Outcome.TIMEOUT and check.mode:
            # What hung once may hang again, so the other modes get the budget first.
            checks = sorted(checks, key=lambda later: later.mode == check.mode)


def main() -> int:
    arguments = parse_arguments()
    names = set(arguments.only or chosen("*")) - set(arguments.skip)
    checks = plan.with_preparation([check for check in plan.CHECKS if check.name in names])
    report = Report(arguments.out, is_fake())
    report.say(f"The results are in {arguments.out}")
    has_torch = not report.fake and importlib.util.find_spec("torch")
    backend = arguments.worker or ("torch" if has_torch else "driver")

    for interruption in INTERRUPTIONS:
        signal.signal(interruption, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gpuwfq-") as scratch:
        binary = str(arguments.binary.resolve())
        session = Session(binary, arguments.seconds, backend, Path(scratch), arguments.out, report)
        try:
            run_checks(session, checks, arguments.budget, dict(arguments.limit))
        except KeyboardInterrupt:
            report.add(Outcome.FAILED, "interrupted")
        finally:
            for interruption in INTERRUPTIONS:
                signal.signal(interruption, signal.SIG_IGN)
            report_survivors(session, session.end())
    report.summarise()
    return 0 if report.passed() else 1


if __name__ == "__main__":
    sys.exit(main())
