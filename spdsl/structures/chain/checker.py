"""Rechecks a table of change points. The certificate says for how long each start of a segment stays in play.

The recursion is replayed over those starts alone. One may leave only if its parabola lies above a mixture of two that
stay: the one before it, and the constant that a new start costs.
"""

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.base.jit import helper, kernel
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.chain.series import FLOOR, MASS, START, Series, observe

PLAIN_TIMES = 3000  # summed over layers and series; beyond this, loading Numba pays


class TableChecker:
    def __init__(self, series: Series) -> None:
        self.series, self._times = series, 0

    def __call__(self, box: Box, saved: Certificate) -> Checked:
        series, breaks = self.series, self.series.breaks(box)
        lifetimes, is_charged = np.array(saved["lifetimes"], dtype=np.int32), saved["multiplier"] is not None
        multiplier, length = float(saved["multiplier"] or 0.0), len(breaks.price)
        if lifetimes.shape != (1 if is_charged else breaks.budget + 1, length) or not 0 <= multiplier < np.inf:
            raise ValueError("a table of change points does not fit its budget")
        self._times += len(lifetimes) * series.weights.size
        replay, costs = kernel(_replay, self._times > PLAIN_TIMES), np.full(length + 1, np.inf)
        for layer in lifetimes:
            earlier, costs = costs, np.zeros(length + 1)
            entries = breaks.forced, breaks.price + multiplier, costs if is_charged else earlier
            if not replay(series.weights, series.targets, entries, layer, costs, series.no_parabolas()):
                raise ValueError("a change point was dropped that could still be the best")
        return Checked(series.bound(costs[-1], breaks, multiplier))


def _replay(
    weights: Array, targets: Array, entries: tuple[Array, ...], lifetimes: Array, costs: Array, parabolas: Array
) -> bool:
    forced, price, before = entries
    count = 0
    for time in range(len(price)):
        entry = costs[time] if forced[time] else before[time] + price[time]
        if entry < np.inf:
            kept = 0
            for place in range(count):
                start = int(parabolas[place, START])
                if start + lifetimes[start] != time:
                    for field in range(parabolas.shape[1]):
                        parabolas[kept, field] = parabolas[place, field]
                    kept += 1
                elif not _is_above_mixture(parabolas, place, kept - 1, entry):
                    return False
            parabolas[kept] = 0.0
            parabolas[kept, START], parabolas[kept, FLOOR], count = time, entry, kept + 1
        costs[time + 1] = parabolas[observe(parabolas, count, weights, targets, time), FLOOR]
    return True


@helper
def _is_above_mixture(parabolas: Array, own: int, other: int, entry: float) -> bool:
    """Whether `own >= share * other + (1 - share) * entry` at all levels, for a well-chosen share in [0, 1)."""
    if parabolas[own, FLOOR] * (1 + ROUNDING) >= entry:
        return True
    if other < 0 or not parabolas[other, FLOOR] < entry:
        return False
    largest, apart, room = (
        1.0,
        0.0,
        entry - parabolas[other, FLOOR],
    )  # a larger share would bend the difference downwards
    for mass in range(MASS, parabolas.shape[1], 2):
        if parabolas[other, mass] > 0:
            largest = min(largest, parabolas[own, mass] / parabolas[other, mass])
            apart += parabolas[other, mass] * (parabolas[other, mass + 1] - parabolas[own, mass + 1]) ** 2
    slack = np.sqrt(apart / room)  # the share is `largest * (1 - slack)`, and the difference dips by `apart / slack`
    share = largest * (1 - slack)
    return bool(share > 0 and share * (room - slack * room) * (1 - ROUNDING) >= entry - parabolas[own, FLOOR])
