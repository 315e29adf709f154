"""Rounding by stages, for a first point where rounding all at once leaves none.

The smallest entries that the rows have no room for are held at zero, the rest make up for them, and so on.
"""

from collections.abc import Generator

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.heuristics.choices import USED, Choices, Search
from spdsl.passes.form import Box
from spdsl.search.contract import Relaxator, Request, Step
from spdsl.search.node import Change

SHARES = 1 / 2, 1 / 4, 1 / 8, 0  # of the entries with no room: each is tried in turn, and is at least one entry
MOST_RESTARTS = 5

Stage = tuple[Box, Array]  # what has been decided, and a relaxed point within that


def rounded_by_stages(choices: Choices, relaxed: Array, relaxator: Relaxator) -> Search:
    def holding(box: Box, at: Array, value: float) -> Generator[Step, None, Stage | None]:
        ends = np.full(len(at), value)
        if (narrowed := choices.domains.propagated(Change(at, ends, ends).applied(box))) is None:
            return None
        solved = relaxator.bound(narrowed, None, Request(deadline=choices.refits.state.deadline, point_only=True))
        yield Step(solved.effort)
        return None if solved.point is None else (narrowed, solved.point)

    first: Stage | None = (choices.form.lower, choices.form.upper), relaxed
    stage, restarts = first, 0
    while first and stage and restarts <= MOST_RESTARTS:
        (box, point), (values, leaving) = stage, _without_room(choices, *stage)
        if not len(leaving):
            return (yield from choices.tried(values, point))
        for count in sorted({max(1, int(share * len(leaving))) for share in SHARES}, reverse=True):
            if stage := (yield from holding(box, leaving[:count], 0.0)):
                break
        stage = stage or (yield from holding(box, leaving[:1], 1.0))
        if stage is None:  # earlier stages have left that entry no way, so it goes before them
            stage = first = yield from holding(first[0], leaving[:1], 0.0)
            restarts += 1
    return None


def _without_room(choices: Choices, box: Box, point: Array) -> tuple[Array, Array]:
    """The point's choices, as far as the rows allow; and the indicators of the entries left out, smallest first."""
    unknowns, sizes = choices.form.choices, choices.sizes(point)
    is_open = (box[0] < box[1])[unknowns] & choices.switches
    used = np.flatnonzero(is_open & (sizes > USED * peak(sizes)))
    used = used[np.argsort(-sizes[used], kind="stable")]
    wanted = np.where(choices.switches, box[0][unknowns], choices.values_at(point))
    wanted[used] = 1.0
    values = choices.filled(wanted, np.append(np.flatnonzero(choices.switches & ~is_open), used))
    return values, unknowns[used[values[used] == 0][::-1]]
