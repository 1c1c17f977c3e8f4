"""Measures what the model of the driver only assumes. None of this involves gpuwfq."""

from __future__ import annotations

from outcomes import Outcome
from session import Session

# A context that kept its time slices would leave its neighbour about a half.
GIVES_UP = 0.9


def wait_value(session: Session) -> None:
    """The device gate is of use only if a context that waits on a word gives up the GPU."""
    waiter = session.probe("waiter")
    neighbour = session.probe("neighbour")
    waiter.ask("map_word")
    session.load("flood", waiter, neighbour)

    def throughput() -> float:
        run = neighbour.ask("run", model="flood", seconds=session.seconds / 5)
        return float(len(run["ends"]) / (run["ends"][-1] - run["began"]))

    alone = throughput()
    waiter.ask("wait_on_word")
    kept = throughput() / alone
    released = waiter.ask("release_word")
    session.close(waiter, neighbour)

    session.report.require(released["held"], "cuStreamWaitValue32 on a host word holds a stream until it is written")
    answer = "gives up" if kept >= GIVES_UP else "does NOT give up"
    message = f"a context in cuStreamWaitValue32 {answer} the GPU: its neighbour keeps {kept:.1%} of its throughput"
    session.report.target(kept >= GIVES_UP, message, neighbour_keeps=kept)
    message = f"a waiting stream's kernel is done {released['wake_us']:.0f} us after the host writes the word"
    session.report.add(Outcome.MEASURED, message, wake_us=released["wake_us"])


def costs(session: Session) -> None:
    probe = session.probe("probe")
    neighbour = session.probe("neighbour")
    session.load("flood", probe, neighbour)
    calls = probe.ask("call_costs")
    message = (
        f"on the host a launch takes {calls['launch_us']:.1f} us, an event record {calls['record_us']:.1f} us and "
        f"a query {calls['query_us']:.1f} us; on the GPU an empty kernel takes {calls['gpu_kernel_us']:.1f} us, "
        f"an event {calls['gpu_event_us']:.1f} us and a timed event {calls['gpu_timed_event_us']:.1f} us"
    )
    session.report.add(Outcome.MEASURED, message, **calls)

    usual = probe.ask("kernel_intervals", seconds=0)["intervals_us"]
    neighbour.begin("flood")
    shared = probe.ask("kernel_intervals", seconds=session.seconds / 5)["intervals_us"]
    neighbour.stop()
    session.close(probe, neighbour)
    _report_switches(session, sorted(usual)[len(usual) // 2], shared)


def _report_switches(session: Session, usual: float, intervals: list[float]) -> None:
    """Beside a busy neighbour, each pause is its slice and two switches. Its slices are as long as ours."""
    pauses = [interval - usual for interval in intervals if interval > 3 * usual]
    if not pauses:
        session.report.add(Outcome.MEASURED, "no context switch was seen beside a busy neighbour", switches=0)
        return
    time_slice = (sum(intervals) - sum(pauses)) / len(pauses)
    switch = (sum(pauses) / len(pauses) - time_slice) / 2
    message = f"a time slice lasts {time_slice:.0f} us, and a context switch {switch:.0f} us"
    session.report.add(Outcome.MEASURED, message, slice_us=time_slice, switch_us=switch, switches=2 * len(pauses))
