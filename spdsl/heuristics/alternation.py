"""Points for `rank(X)` under any convex loss and constraints, such as a 1-norm, offsets or a fixed total.

With one factor of X = U V' held, the model is convex in the other and in its other unknowns. The two take turns.
"""

from contextlib import suppress

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array
from spdsl.base.clock import TimeIsUp
from spdsl.conic.affine import Affine
from spdsl.passes import convex
from spdsl.passes.form import Box, NormalForm
from spdsl.search.state import Incumbent, State

SMALL = 40  # rows plus columns; up to here reweighted nuclear norms are quick, and stall less
MOST_TURNS = 60  # each costs solves, and alternation can crawl for ever
LEAST_GAIN = 1e-5  # relative
ACCURACY = 1e-8  # finer than the feasibility that a point is judged by


def alternated(state: State, form: NormalForm, box: Box) -> Incumbent | None:
    """None unless the only rank is that of a large matrix of distinct unknowns. A rank with a price rises from 1."""
    rank = form.ranks[0]
    index, shape = rank.argument.as_variables(), rank.atom.shape
    if len(form.ranks) * rank.atom.count > 1 or sum(shape) <= SMALL or not form.objective.convex:
        return None
    if index is None or len(np.unique(index)) < len(index):
        return None
    start = driver.solve(convex.convex_part(form).restricted(*box), deadline=state.deadline, enough=-np.inf).point
    most, best = int(min(box[1][rank.output[0]], *shape)), None
    if start is None or most < 1:
        return None
    directions = np.linalg.svd(start[index].reshape(shape), full_matrices=False)[2].T
    for width in range(1 if form.cost[rank.output[0]] else most, most + 1):
        found = _descended(state, form, box, index.reshape(shape), directions[:, :width])
        if found is None or (best and found.value >= best.value):
            break
        best = found
    return best


def _descended(state: State, form: NormalForm, box: Box, index: Array, held: Array) -> Incumbent | None:
    best = None
    with suppress(TimeIsUp):  # which must not lose the points found so far
        for _ in range(MOST_TURNS):
            point, free = _refitted(state, form, box, index, held)
            found, earlier = state.accepted(point), best
            best = found if found and not (best and best.value <= found.value) else best
            if found is None or (earlier and earlier.value - found.value <= LEAST_GAIN * abs(found.value)):
                break
            index, held = index.T, np.linalg.qr(free)[0]
    return best


def _refitted(state: State, form: NormalForm, box: Box, index: Array, held: Array) -> tuple[Array, Array]:
    """The best point with `z[index] == free @ held.T`, and that factor. Both are NaN if the solver found none."""
    out, (rows, columns), width = convex.start(form), index.shape, held.shape[1]
    convex.add_constraints(out, form)
    free = out.variables(rows * width).reshape(rows, width)
    terms = Affine.of(np.repeat(free, columns, axis=0)) * np.tile(held.ravel(), rows)
    out.zero(terms.scatter(np.repeat(np.arange(index.size), width), index.size) - Affine.of(index), "X == U V'")
    out.zero(Affine.of(form.ranks[0].output) - width, "the rank is the factors' width")
    program = out.build(convex.add_objective(out, form.objective)).restricted(*box)
    found = driver.solve(program, deadline=state.deadline, accuracy=ACCURACY, enough=-np.inf, persistent=False).point
    point = np.full(program.size, np.nan) if found is None else found
    point[index] = point[free] @ held.T
    return point[: form.size], point[free]
