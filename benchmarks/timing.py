"""Timing one side of a comparison in a process of its own, so that it can be stopped and its memory read."""

import multiprocessing
import resource
import statistics
from dataclasses import dataclass, field
from time import perf_counter

REPEAT_SECONDS = 1.0


@dataclass
class Timed:
    name: str
    seconds: float
    value: object = None
    megabytes: float = 0.0
    finished: bool = True


@dataclass
class Clocked:
    """From a peer in another program, which times its own work."""

    seconds: float
    value: object


def _child(work, pipe):
    start, best, spent = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, float("inf"), 0.0
    for repeat in range(7):
        began = perf_counter()
        value = work()
        own = value if isinstance(value, Clocked) else Clocked(perf_counter() - began, value)
        best, spent, value = min(best, own.seconds), spent + perf_counter() - began, own.value
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start
        pipe.send((best, value, max(grown, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024))
        if spent > REPEAT_SECONDS * (2 if repeat else 8):
            return


def timed(name, work, limit):
    """The best of up to seven runs. One that passes the limit, or returns None, is unfinished."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_child, args=(work, sender))
    process.start()
    sender.close()
    found = Timed(name, limit, finished=False)
    try:
        while receiver.poll(limit):
            seconds, value, megabytes = receiver.recv()
            found = Timed(name, seconds if value is not None else limit, value, megabytes, value is not None)
    except EOFError:
        if process.join() or process.exitcode:
            raise RuntimeError(f"{name} crashed") from None
    process.kill()
    return found


@dataclass
class Row:
    case: str
    ours: Timed
    peer: Timed
    agreement: str

    @property
    def ratio(self):
        return self.peer.seconds / self.ours.seconds


def same(tolerance):
    def check(ours, theirs):
        return "same" if abs(ours - theirs) <= tolerance * abs(theirs) else f"**{ours:.6g} against {theirs:.6g}**"

    return check


def race(case, ours, peers, limit=60.0, agree=None):
    """Us against the quickest peer. A later peer is stopped once it is slower than an earlier one."""
    own, best = timed("spdsl", ours, max(limit, 60.0)), None
    for name, work in peers.items():
        found = timed(name, work, limit if best is None or not best.finished else max(1.5 * best.seconds, 1.0))
        if best is None or (found.finished and (found.seconds < best.seconds or not best.finished)):
            best = found
    if not best.finished:
        best.name = " and ".join(peers)
    both = own.finished and best.finished
    agreement = (
        (agree or same(1e-3))(own.value, best.value)
        if both
        else "peer unfinished"
        if own.finished
        else "**spdsl unfinished**"
    )
    row = Row(case, own, best, agreement)
    print(f"{case}: {own.seconds:.3g} s, {best.name} {best.seconds:.3g} s, {row.ratio:.3g}x, {agreement}", flush=True)
    return row


@dataclass
class Group:
    title: str
    goal: str
    rows: list = field(default_factory=list)

    @property
    def mean(self):
        return statistics.geometric_mean(row.ratio for row in self.rows)
