"""The checks that need no model: the card, NVML, the launcher, and `bench`."""

from __future__ import annotations

import shutil

from outcomes import Outcome
from session import LONE, REPOSITORY, WEIGHTS, Session


def card(session: Session) -> None:
    probe = session.probe("probe")
    found = probe.ask("describe")
    session.close(probe)
    session.rounds_per_us = found["rounds_per_us"]
    session.report.card = {"card": found["name"], "driver": found["driver"]}
    version = session.supervisor.run([session.binary, "--version"], session.environment).output.strip()
    message = f"{version} on {found['name']}, driver {found['driver']}, CUDA {found['cuda']}"
    session.report.add(Outcome.MEASURED, message, **found)


def nvml(session: Session) -> None:
    gpus = session.gpuwfq(LONE, "status")["gpus"]
    agrees = bool(gpus) and all(gpu["memory_total_bytes"] or gpu["instances"] for gpu in gpus)
    if shutil.which("nvidia-smi"):
        listing = session.supervisor.run(["nvidia-smi", "-L"], session.environment).output
        agrees = agrees and all(f"{gpu['name']} (UUID: {gpu['uuid']})" in listing for gpu in gpus)
    else:
        session.report.add(Outcome.SKIPPED, "comparing with nvidia-smi, which is not installed")
    session.report.require(agrees, "NVML reads", gpus=gpus)


def examples(session: Session) -> None:
    files = sorted(str(path) for path in (REPOSITORY / "policies/jobs").glob("*.toml"))
    jobs = session.gpuwfq(LONE, "launch", *files)["jobs"]
    checked = len(jobs) == len(files) and all(job["checked"] for job in jobs)
    session.report.require(checked, f"example outputs, on {jobs[0]['device']}")


def bench(session: Session) -> None:
    results = session.gpuwfq(LONE, "bench", "-", "--duration", _duration(session), policy=WEIGHTS)["results"]
    session.report.add(Outcome.MEASURED, f"bench ran {', '.join(results)}", **results)
    alone = results["alone"]
    wfq = results["wfq"]
    if not (wfq["inference"].get("p99_ms") and alone["inference"].get("p99_ms") and alone["training"]["per_second"]):
        session.report.add(Outcome.SKIPPED, "bench's targets, since the runs were too short to compare")
        return
    ratio = wfq["inference"]["p99_ms"] / alone["inference"]["p99_ms"]
    session.report.target(ratio <= 1.1, f"wfq p99 is {ratio:.2f} times alone; at most 1.10", p99_ratio=ratio)
    left = max(1 - wfq["inference"]["gpu_share"], 0.01)
    part = wfq["training"]["per_second"] / alone["training"]["per_second"] / left
    session.report.target(part >= 0.9, f"training gets {part:.1%} of the time left; at least 90%", training_part=part)


def shares(session: Session) -> None:
    for weights in [(10, 1), (3, 1), (5, 3, 2)]:
        policy = "version = 1\ndefault_class = 'c0'\n"
        policy += "".join(f"class.c{index}.weight = {weight}\n" for index, weight in enumerate(weights))
        document = session.gpuwfq(LONE, "bench", "-", "--duration", _duration(session), "--only", "wfq", policy=policy)
        got = [figures["gpu_share"] for figures in document["results"]["wfq"].values()]
        error = max(abs(share - weight / sum(weights)) for share, weight in zip(got, weights))
        message = f"weights {weights} get {', '.join(f'{share:.1%}' for share in got)}; within 3 points"
        session.report.target(error <= 0.03, message, weights=weights, shares=got)


def _duration(session: Session) -> str:
    return f"{round(session.seconds * 1000)}ms"
