"""The problem that a chain comes to, and the step of the recursion that its search and its checker both take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.base.jit import helper
from spdsl.conic.affine import Affine
from spdsl.conic.duality import NO_BOUND, Bound
from spdsl.passes.form import Box, NormalForm
from spdsl.structures.chain.paths import NONE, Paths

# Each start of a segment that is still in play has a row of `parabolas`: its time, and its cost so far as a function of
# the segment's levels, `floor + sum(mass * (level - mean)^2)`. There is a mass and a mean for each series. A mean is
# measured from the latest target, so offsets cost no digits.
START, FLOOR, MASS, MEAN = range(4)


@dataclass(frozen=True, eq=False)
class Breaks:
    """Where a node lets a new segment start."""

    forced: Array  # these are paid for already
    price: Array  # for each of the others; infinite where it is ruled out
    budget: int  # for the others
    paid: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Series:
    """Minimise `sum(weights * (levels - targets)^2)`, plus the penalty of each time at which some level changes."""

    form: NormalForm
    weights: Array  # a row for each time, and a column for each series; infinite where a path's start is held
    targets: Array  # where there is no weight, the one before
    indicator: Array  # of a change just before each time; NONE where that is free
    penalty: Array
    budget: int
    scatter: float  # squares that no choice of levels removes
    constant: float
    blur: float  # the most that rounding in the targets can add to the root of the squares
    paths: Paths
    cells: tuple[Array, Array]  # the time and the column of each of their levels
    values: Affine  # all the unknowns, from those on the paths

    @cached_property
    def counted(self) -> Array:
        return np.flatnonzero(self.indicator != NONE)

    @property
    def reach(self) -> int:
        """How much of the model it covers: the observations that a change could cut off from those before."""
        return int(np.count_nonzero(self.weights[self.counted]))

    def breaks(self, box: Box) -> Breaks:
        free = self.indicator == NONE
        on, off = ~free & (box[0][self.indicator] > 0), ~free & (box[1][self.indicator] < 1)
        price = np.where(free | on | off, np.inf, self.penalty)
        budget = min(self.budget - int(on.sum()), int(np.isfinite(price).sum()))
        return Breaks(free | on, price, max(budget, 0), float(self.penalty @ on))

    def no_parabolas(self) -> Array:
        return np.empty((len(self.weights), MASS + 2 * self.weights.shape[1]))

    def bound(self, least: float, breaks: Breaks, multiplier: float) -> Bound:
        """From the least cost when each change that is not forced is charged `multiplier` as well."""
        share = ROUNDING * (2 * len(self.weights) + self.weights.shape[1])  # each step rounds its own values alone
        total = (least + self.scatter + breaks.paid) * (1 - share)
        value = max(total - 2 * self.blur * np.sqrt(total), 0.0) - multiplier * breaks.budget + self.constant
        return Bound(float(value), certified=not self.paths.to_rounding) if np.isfinite(total + value) else NO_BOUND

    def point(self, starts: Array) -> Array:
        """The best one whose segments start at these times."""
        form, paths, lengths = self.form, self.paths, np.diff(starts, append=len(self.weights))
        weights = np.where(np.isinf(self.weights), 0.0, self.weights)
        masses, last = np.add.reduceat(self.weights, starts), self.targets[starts + lengths - 1]
        anchors = np.where(np.isinf(masses), self.targets[starts], last)
        residual_sums = np.add.reduceat(weights * (self.targets - np.repeat(anchors, lengths, axis=0)), starts)
        levels = np.repeat(anchors + residual_sums / np.where(masses > 0, masses, 1.0), lengths, axis=0)[self.cells]
        point, named, jumps = np.clip(0.0, form.lower, form.upper), paths.unknown != NONE, paths.jump != NONE
        point[paths.unknown[named]] = (levels + paths.drift)[named]
        point[paths.jump[jumps]] = np.diff(levels, prepend=0.0)[jumps] / paths.gain[jumps]
        point[self.indicator[np.intersect1d(starts, self.counted)]] = 1.0
        return form.completed(self.values.at(point))


@helper
def observe(parabolas: Array, count: int, weights: Array, targets: Array, time: int) -> int:
    """Add one time's squares to each parabola. Returns the place of the lowest."""
    for column in range(weights.shape[1]):
        weight, step = weights[time, column], targets[time, column] - targets[max(time - 1, 0), column]
        mass, mean = MASS + 2 * column, MEAN + 2 * column
        for place in range(count if weight > 0 else 0):
            if parabolas[place, mass] > 0:
                distance, kept = parabolas[place, mean] - step, 1 / (1 + weight / parabolas[place, mass])
                parabolas[place, FLOOR] += weight * kept * distance * distance
                parabolas[place, mean] = kept * distance
            parabolas[place, mass] += weight
    lowest, least = 0, np.inf
    for place in range(count):
        if parabolas[place, FLOOR] < least:
            lowest, least = place, parabolas[place, FLOOR]
    return lowest
