"""A server beside a trainer, in each mode, against the same two alone.

Every run of a model gets the same arrivals. A *step* is a request, a token or a training step. An
LLM's latency is the time between its tokens. The others' counts from the request's arrival.
"""

from __future__ import annotations

import bisect
import time
from dataclasses import dataclass

from client import Worker
from control import confirm_governed
from outcomes import Ended, Json, Outcome, TimedOut
from session import DEVICE, HOST, LONE, SERVER, TIME_SLICE, TRAINER, Mode, Session

MODELS = ("llm", "cnn", "encoder")
# The part of its time that a server alone spends serving.
LOAD = 0.4


@dataclass(frozen=True)
class Targets:
    latency: float
    # Each for a trainer that the GPU limits, and for one that its host thread does.
    part_of_time_left: tuple[float, float]
    beside_idle_server: tuple[float, float]


TARGETS = {
    HOST: Targets(latency=1.10, part_of_time_left=(0.88, 0.70), beside_idle_server=(0.90, 0.72)),
    DEVICE: Targets(latency=1.07, part_of_time_left=(0.95, 0.93), beside_idle_server=(0.98, 0.98)),
}


def start(session: Session, needs: list[tuple[Mode, str, str]]) -> None:
    """Starts the workers and loads their models all at once, so that no measurement has that beside it."""
    began = time.monotonic()
    models: dict[Worker, list[str]] = {}
    for mode, role, model in needs:
        try:
            worker = session.worker(mode, role)
        except TimedOut:
            raise
        except Ended:
            # Each check of this mode meets the same obstacle, and reports it.
            continue
        worker.send("load", model=model, rounds_per_us=session.rounds_per_us)
        models.setdefault(worker, []).append(model)

    devices = set()
    for worker, its_models in models.items():
        try:
            for model in its_models:
                devices.add(worker.receive()["device"])
                worker.loaded.add(model)
            session.spare(worker)
        except TimedOut:
            raise
        except Ended as ended:
            session.report.add(ended.outcome, str(ended))
            session.close(worker, grace=0)
    if devices:
        message = f"{session.backend} workers run on {', '.join(sorted(devices))}"
        session.report.require("cpu" not in devices, message, seconds=time.monotonic() - began)
    if session.backend != "torch":
        session.report.add(Outcome.SKIPPED, "PyTorch's models; seeded kernels of the same kinds stand in for them")


def percentile(run: Json, percent: int) -> float:
    latencies: list[float] = sorted(run["latencies"])
    return latencies[len(latencies) * percent // 100]


def steps_per_second(run: Json, began: float, ended: float) -> float:
    """A step that straddles either time counts in part."""
    times: list[float] = [run["began"], *run["ends"]]

    def done_by(moment: float) -> float:
        index = min(max(bisect.bisect(times, moment), 1), len(times) - 1)
        return index - 1 + (moment - times[index - 1]) / (times[index] - times[index - 1])

    return (done_by(ended) - done_by(began)) / (ended - began)


def train(session: Session, trainer: Worker) -> Json:
    """The trainer's run, with nothing else at work."""
    session.load("trainer", trainer)
    trainer.begin("trainer")
    began = time.monotonic()
    session.supervisor.sleep(session.seconds)
    ended = time.monotonic()
    run = trainer.stop()
    return {**run, "per_second": steps_per_second(run, began, ended)}


def trainer_alone(session: Session) -> Json:
    if "trainer" not in session.alone:
        trainer = session.worker(TIME_SLICE, TRAINER)
        run = train(session, trainer)
        # A step's host time is how long it takes to issue, before it waits for the result.
        run["host_bound"] = run["issuing_seconds"] > 0.9 * run["busy_seconds"]
        session.alone["trainer"] = run
        session.spare(trainer)
        message = f"alone, the trainer makes {run['per_second']:.1f} steps a second"
        message += ", and its host thread limits it" if run["host_bound"] else ""
        session.report.add(Outcome.MEASURED, message, per_second=run["per_second"], host_bound=run["host_bound"])
    return session.alone["trainer"]


def server_alone(session: Session, model: str) -> Json:
    if model not in session.alone:
        server = session.worker(TIME_SLICE, SERVER)
        session.load(model, server)
        rested = server.ask("run", model=model, seconds=session.seconds / 20)
        rate = LOAD * rested["requests"] / rested["busy_seconds"]
        run = server.ask("run", model=model, seconds=session.seconds, rate=rate)
        session.alone[model] = {**run, "rate": rate, "step_seconds": run["busy_seconds"] / len(run["ends"])}
        session.spare(server)
        p50_ms = 1e3 * percentile(run, 50)
        p99_ms = 1e3 * percentile(run, 99)
        message = f"alone, the {model} has p50 {p50_ms:.2f} ms and p99 {p99_ms:.2f} ms at {rate:.1f} requests a second"
        session.report.add(Outcome.MEASURED, message, p50_ms=p50_ms, p99_ms=p99_ms, rate=rate, samples=len(run["ends"]))
    return session.alone[model]


def side_by_side(session: Session, mode: Mode, model: str, rested: bool) -> Json:
    """Returns the figures against alone. Unless `rested`, one request follows another at once."""
    server = session.worker(mode, SERVER)
    trainer = session.worker(mode, TRAINER)
    session.load("trainer", trainer)
    session.load(model, server)
    served_alone = server_alone(session, model)
    trained_alone = trainer_alone(session)

    trainer.begin("trainer")
    served = server.ask("run", model=model, seconds=session.seconds, rate=served_alone["rate"] if rested else None)
    trained = trainer.stop()
    if mode.mps:
        session.mps.require_clients(2)
    if mode.gate:
        confirm_governed(session, mode, SERVER, model)
        confirm_governed(session, mode, TRAINER, "trainer")
    same = _same_results(served, served_alone) and _same_results(trained, trained_alone)
    session.report.require(same, "the results are identical to those alone")

    ended = served["ends"][-1]
    training = steps_per_second(trained, served["began"], ended) / trained_alone["per_second"]
    serving = len(served["ends"]) * served_alone["step_seconds"] / (ended - served["began"])
    return {
        "p50_ms": 1e3 * percentile(served, 50),
        "p99_ms": 1e3 * percentile(served, 99),
        "p50_ratio": percentile(served, 50) / percentile(served_alone, 50),
        "p99_ratio": percentile(served, 99) / percentile(served_alone, 99),
        "samples": len(served["ends"]),
        "training": training,
        "training_part": training / max(1 - serving, 0.01),
        "trainer_cores": trained["cores"],
    }


def _same_results(run: Json, other: Json) -> bool:
    return all(ours == theirs for ours, theirs in zip(run["results"], other["results"]))


def pair(session: Session, mode: Mode, model: str) -> None:
    figures = side_by_side(session, mode, model, rested=True)
    p50 = figures["p50_ratio"]
    p99 = figures["p99_ratio"]
    part = figures["training_part"]
    session.report.add_row(model, mode.name, p50, p99, part)
    latency = f"p50 is {p50:.2f} and p99 {p99:.2f} times alone"
    training = f"training gets {part:.1%} of the time left"
    if mode not in TARGETS:
        session.report.add(Outcome.MEASURED, f"{latency}, and {training}", **figures)
        return
    most = TARGETS[mode].latency
    least = TARGETS[mode].part_of_time_left[trainer_alone(session)["host_bound"]]
    session.report.target(max(p50, p99) <= most, f"{latency}; at most {most:.2f}", **figures)
    session.report.target(part >= least, f"{training}; at least {least:.0%}", training_part=part)


def saturated(session: Session, mode: Mode) -> None:
    figures = side_by_side(session, mode, "llm", rested=False)
    p99 = figures["p99_ratio"]
    training = figures["training"]
    session.report.target(
        p99 <= 1.25, f"an LLM that never rests has p99 {p99:.2f} times alone; at most 1.25", **figures
    )
    message = f"beside it training keeps {training:.1%} of its throughput; 7 to 11%"
    session.report.target(0.07 <= training <= 0.11, message, training=training)


def idle(session: Session, mode: Mode) -> None:
    server = session.worker(mode, SERVER)
    session.load("llm", server)
    server.ask("run", model="llm", seconds=0)
    least = TARGETS[mode].beside_idle_server[trainer_alone(session)["host_bound"]]
    _keeps_throughput(session, mode, "beside an idle server", least)


def lone(session: Session) -> None:
    _keeps_throughput(session, LONE, "alone under `run`", 0.98)


def _keeps_throughput(session: Session, mode: Mode, where: str, least: float) -> None:
    alone = trainer_alone(session)
    run = train(session, session.worker(mode, TRAINER))
    confirm_governed(session, mode, TRAINER, "trainer")
    session.report.require(_same_results(run, alone), "the results are identical to those alone")
    kept = run["per_second"] / alone["per_second"]
    message = f"{where}, training keeps {kept:.1%} of its throughput; at least {least:.0%}"
    session.report.target(kept >= least, message, kept=kept, cores=run["cores"], cores_alone=alone["cores"])


def killed(session: Session, mode: Mode) -> None:
    """A server that dies in the middle of an answer must not leave the gate shut."""
    server = session.worker(mode, SERVER)
    trainer = session.worker(mode, TRAINER)
    session.load("llm", server)
    session.load("trainer", trainer)
    step = 1 / trainer_alone(session)["per_second"]
    trainer.begin("trainer")
    server.begin("llm")
    died = time.monotonic()
    server.process.kill()
    trainer.wait_for_steps(3)
    session.close(server)
    # The step in progress may have been nearly done, so this times the one after it too.
    second_end = [end for end in trainer.stop()["ends"] if end > died][1]
    lost_ms = 1e3 * max(0, second_end - died - 2 * step)
    message = f"after its neighbour's SIGKILL, the trainer loses {lost_ms:.0f} ms; at most 50"
    session.report.target(lost_ms <= 50, message, lost_ms=lost_ms)
