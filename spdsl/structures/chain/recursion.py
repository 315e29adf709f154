"""Dynamic programming over the start of the last segment, with functional pruning.

A new start costs the same at any level. An older one is dropped once, at every level at which it is cheaper than that,
the start before it is cheaper still. All of them gain the same squares from then on, so it could never come back.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper, kernel
from spdsl.base.limits import require_memory
from spdsl.conic.duality import Bound
from spdsl.search.node import Certificate
from spdsl.structures.chain.series import FLOOR, MASS, START, Breaks, Series, observe

CLEARLY = 1 - 1e-9  # one ellipsoid must be inside another by more than rounding could feign
UPDATE_EFFORT = 1.3e-9  # for one field of a parabola, at one time
LAYER_EFFORT = 3e-5  # of a layer, whatever its length
SWEEP_UPDATES = 5_000_000  # between looks at the clock
PLAIN_TIMES = 1500  # summed over layers and series; plain Python takes as long over these as loading Numba does
MANY_LAYERS = 30  # from here a search for the budget's multiplier, at one layer a try, is likely to be quicker
MOST_TRIES = 40  # a guard against a stall in that search


@dataclass(frozen=True, eq=False)
class RecursionProgress:
    effort: float = 0.0
    starts: Array | None = None  # of segments that are within the budget
    proof: tuple[Bound, Certificate] | None = None


class Recursion:
    def __init__(self, series: Series) -> None:
        self.series, self._times = series, 0

    def solve(self, breaks: Breaks) -> Iterator[RecursionProgress]:
        """The last starts that it gives are the best, and the last proof shows that."""
        is_slack = breaks.budget == np.isfinite(breaks.price).sum()
        if (is_slack or breaks.budget > MANY_LAYERS) and (yield from self._by_multiplier(breaks)):
            return
        yield from self._by_layers(breaks)

    def _by_layers(self, breaks: Breaks) -> Iterator[RecursionProgress]:
        """Layer j holds the least cost of the series up to each time, with at most j changes."""
        length, layers = len(breaks.price), breaks.budget + 1
        require_memory(8.0 * layers * length, "the table of change points")
        self._times += layers * self.series.weights.size
        costs, (last_start, lifetimes) = np.full(length + 1, np.inf), np.zeros((2, layers, length), dtype=np.int32)
        for layer in range(layers):
            before, costs = costs, np.zeros(length + 1)
            yield from self._layer(breaks.forced, breaks.price, before, costs, last_start[layer], lifetimes[layer])
            yield RecursionProgress(starts=_traced(last_start[: layer + 1], breaks.forced))
        yield RecursionProgress(
            proof=(self.series.bound(costs[-1], breaks, 0.0), {"lifetimes": lifetimes, "multiplier": None})
        )

    def _by_multiplier(self, breaks: Breaks) -> Generator[RecursionProgress, None, bool]:
        """Charge for changes in place of counting them. Returns whether some charge spends just the budget."""
        multiplier, over, under = 0.0, (0, 0.0), None  # the count of changes, and the cost, on each side of the budget
        for _ in range(MOST_TRIES):
            self._times += self.series.weights.size
            costs, (last_start, lifetimes) = np.zeros(len(breaks.price) + 1), np.zeros((2, 1, len(breaks.price)), "i4")
            yield from self._layer(breaks.forced, breaks.price + multiplier, costs, costs, last_start[0], lifetimes[0])
            starts = _traced(last_start, breaks.forced)
            count = len(starts) - int(breaks.forced.sum())
            proof = self.series.bound(costs[-1], breaks, multiplier), {"lifetimes": lifetimes, "multiplier": multiplier}
            yield RecursionProgress(starts=starts if count <= breaks.budget else None, proof=proof)
            if count == breaks.budget or (count < breaks.budget and multiplier == 0):
                return True
            if under and not under[0] < count < over[0]:
                break
            if count > breaks.budget:
                over = count, costs[-1] - multiplier * count
            else:
                under = count, costs[-1] - multiplier * count
            if under is None:
                unbroken, scratch = np.zeros(len(costs)), np.zeros((2, len(breaks.price)), dtype=np.int32)
                yield from self._layer(breaks.forced, breaks.price + np.inf, unbroken, unbroken, *scratch)
                under = 0, unbroken[-1]
            multiplier = max(float(under[1] - over[1]) / (over[0] - under[0]), 0.0)
        return False

    def _layer(
        self, forced: Array, price: Array, before: Array, costs: Array, last_start: Array, lifetimes: Array
    ) -> Iterator[RecursionProgress]:
        series, time, count = self.series, 0, 0
        sweep, parabolas = kernel(_sweep, self._times > PLAIN_TIMES), series.no_parabolas()
        while time < len(price):
            time, count, updates = sweep(
                series.weights,
                series.targets,
                forced,
                price,
                before,
                costs,
                last_start,
                lifetimes,
                parabolas,
                time,
                count,
            )
            yield RecursionProgress(LAYER_EFFORT + UPDATE_EFFORT * updates)


def _traced(last_start: Array, forced: Array) -> Array:
    """Back from the end of the last layer. A change that is not forced leads to the layer below, if there is one."""
    starts, layer, end = [], len(last_start) - 1, len(forced)
    while end > 0:
        starts.append(end := int(last_start[layer, end - 1]))
        layer = layer if forced[end] else max(layer - 1, 0)
    return np.array(starts[::-1])


def _sweep(
    weights: Array,
    targets: Array,
    forced: Array,
    price: Array,
    before: Array,
    costs: Array,
    last_start: Array,
    lifetimes: Array,
    parabolas: Array,
    time: int,
    count: int,
) -> tuple[int, int, int]:
    """Fill in some more of one layer. Returns the time and the count of parabolas to go on from, and the work done."""
    updates = 0
    while time < len(price) and updates < SWEEP_UPDATES:
        entry = costs[time] if forced[time] else before[time] + price[time]
        if entry < np.inf:
            kept = 0
            for place in range(count):
                if parabolas[place, FLOOR] >= entry or (kept > 0 and _is_inside(parabolas, place, kept - 1, entry)):
                    lifetimes[int(parabolas[place, START])] = time - int(parabolas[place, START])
                    continue
                for field in range(parabolas.shape[1] if kept < place else 0):
                    parabolas[kept, field] = parabolas[place, field]
                kept += 1
            parabolas[kept] = 0.0
            parabolas[kept, START], parabolas[kept, FLOOR], count = time, entry, kept + 1
        lowest = observe(parabolas, count, weights, targets, time)
        costs[time + 1], last_start[time] = parabolas[lowest, FLOOR], int(parabolas[lowest, START])
        time, updates = time + 1, updates + count * parabolas.shape[1]
    return time, count, updates


@helper
def _is_inside(parabolas: Array, newer: int, older: int, height: float) -> bool:
    """Whether the older parabola is below the height wherever the newer is. Being steeper, it is then lower there."""
    apart, steeper = 0.0, 1.0
    for mass in range(MASS, parabolas.shape[1], 2):
        if parabolas[older, mass] > 0:
            apart += parabolas[older, mass] * (parabolas[older, mass + 1] - parabolas[newer, mass + 1]) ** 2
            steeper = max(steeper, parabolas[older, mass] / parabolas[newer, mass])
    reach, room = steeper * (height - parabolas[newer, FLOOR]), CLEARLY * (height - parabolas[older, FLOOR])
    return bool(apart + reach + 2 * np.sqrt(apart) * np.sqrt(reach) < room)
