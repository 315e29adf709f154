"""Tabu search by flips. A broken row is charged for, at a price that rises until it is mended.

So under a cardinality row the flips pair up into swaps, and the same walk serves any linear rows.
"""

from collections.abc import Iterator

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import compiled
from spdsl.conic.affine import Affine
from spdsl.search.contract import Heuristic, Step
from spdsl.search.state import State
from spdsl.structures.binary_quadratic.checker import MOST_LISTED, listed
from spdsl.structures.binary_quadratic.spins import Spins

FLIPS_PER_SPIN = 30  # in one walk
FIRST_WALKS = 12  # enough for the optimum of nearly any graph that is small enough to prove
MOST_WALK_EFFORT = 0.05  # so that the clock is looked at between walks
LOOK_EFFORT = 2e-9  # at one spin, or one coefficient of a row, for one flip
JUDGING = 3e-4  # effort
PRICE_STEP = 1.1  # for each flip; slower would leave the walk stranded among broken rows
FRESH_STARTS = 0.3  # of the walks start anywhere, and the rest near the best point
MOST_TURNED = 0.3  # of the best point's spins, for a start near it
LEAST_PRICE, MOST_PRICE = 1e-6, 1e6  # times the usual price, so that it can soon come back
LEAST_GAIN = 1e-9  # of the usual price; a smaller one is rounding, and lifts no bar


class Tabu(Heuristic):
    def __init__(self, spins: Spins, seed: int) -> None:
        self.spins, self.random = spins, np.random.default_rng(seed)
        self._best, self._least = np.zeros(0), np.inf
        # An equation is two inequalities.
        self._rows = Affine.stack([spins.rows, -spins.rows[np.arange(spins.equations)]])
        self._slack = np.append(spins.slack, spins.slack[: spins.equations])
        self._flip_effort = LOOK_EFFORT * (spins.count + self._rows.count)

    def first_points(self, state: State) -> Iterator[Step]:
        spins = self.spins
        if spins.count <= MOST_LISTED:
            yield Step(JUDGING, [spins.point(listed(spins.within((spins.form.lower, spins.form.upper)))[1])])
            return
        for point in list(state.suggestions):
            yield self._walk(spins.of(point))
        for _ in range(FIRST_WALKS):
            yield self._walk(self._start())

    def improve(self, state: State) -> Iterator[Step]:
        seen = None
        while self.spins.count > MOST_LISTED:
            yield self._walk(self._start())
            if state.suggestions and state.suggestions[-1] is not seen:
                yield self._walk(self.spins.of(seen := state.suggestions[-1]))

    def _start(self) -> Array:
        fresh = self._least == np.inf or self.random.random() < FRESH_STARTS
        turned = self.random.random(self.spins.count) < (0.5 if fresh else self.random.uniform(0.0, MOST_TURNED))
        turned[0] = False
        return np.where(turned, -1.0, 1.0) * (1.0 if fresh else self._best)

    def _walk(self, start: Array) -> Step:
        spins, rows, count = self.spins, self._rows, self.spins.count
        flips = int(min(FLIPS_PER_SPIN * count, max(2 * count, MOST_WALK_EFFORT / self._flip_effort)))
        longest = 2 * (count / 8) ** self.random.random()  # no one memory suits all problems, so each walk has its own
        tenures = self.random.integers(1, longest + 2, flips)
        entries = rows.rows.copy(), rows.cols.copy(), rows.vals.copy()
        found = compiled(_walk)(spins.matrix, entries, rows.at(start) + self._slack, start, tenures)
        effort, value = 1e-4 + flips * self._flip_effort, float(found @ spins.matrix @ found)
        # Where the model may turn a point down, a poorer one is still worth a look.
        if not spins.allows(found) or (value >= self._least and spins.whole):
            return Step(effort)
        if value < self._least:
            self._best, self._least = found, value
        return Step(effort + JUDGING, [spins.point(found)])


def _walk(matrix: Array, entries: tuple[Array, Array, Array], room: Array, spins: Array, tenures: Array) -> Array:
    """The best spins that keep every row's `room` nonnegative; the last ones if none did. A flip is then barred for its
    tenure, unless it gives a new best.
    """
    rows, cols, vals = entries
    count, best, least, value = len(spins), spins.copy(), np.inf, 0.0
    field, damage, free_at = np.zeros(count), np.zeros(count), np.zeros(count, dtype=np.intp)
    for spin in range(count):
        field += spins[spin] * matrix[spin]
    price = usual_price = np.abs(field).mean() + 1e-100
    for flip in range(len(tenures)):
        broken = 0.0
        for row in range(len(room)):
            broken -= min(room[row], 0.0)
        if broken == 0 and value < least:
            best[:], least = spins, value
        price = (
            min(price * PRICE_STEP, MOST_PRICE * usual_price)
            if broken > 0
            else max(price / PRICE_STEP, LEAST_PRICE * usual_price)
        )
        damage[:] = 0.0
        for at in range(len(vals)):
            now = room[rows[at]]
            damage[cols[at]] += min(now, 0.0) - min(now - 2 * vals[at] * spins[cols[at]], 0.0)
        chosen, lowest, spin = 1, np.inf, 1 + flip % (count - 1)
        for _ in range(1, count):  # from a moving start, so that ties do not always fall the same way
            spin = spin + 1 if spin + 1 < count else 1
            rise = -4 * spins[spin] * field[spin]
            if rise + price * damage[spin] < lowest and (
                free_at[spin] <= flip
                or (value + rise < least - LEAST_GAIN * usual_price and broken + damage[spin] <= 0)
            ):
                chosen, lowest = spin, rise + price * damage[spin]
        value -= 4 * spins[chosen] * field[chosen]
        spins[chosen], free_at[chosen] = -spins[chosen], flip + 1 + tenures[flip]
        for spin in range(count):
            field[spin] += 2 * spins[chosen] * matrix[chosen, spin]
        for at in range(len(vals)):
            if cols[at] == chosen:
                room[rows[at]] += 2 * vals[at] * spins[chosen]
    return best if least < np.inf else spins
