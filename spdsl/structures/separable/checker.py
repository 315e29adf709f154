"""Rechecks the dual bound of `problem` in plain NumPy."""

import numpy as np

from spdsl.base.arrays import Array, group_sums
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.separable import losses
from spdsl.structures.separable.extraction import leaves_semidefinite
from spdsl.structures.separable.match import Matched
from spdsl.structures.separable.pricing import CANCELLED, MARGIN
from spdsl.structures.separable.problem import OFF, ON, OPEN, Columns
from spdsl.structures.separable.splits import with_ceiling, with_extracted


class SeparableChecker:
    def __init__(self, matched: Matched, header: Certificate) -> None:
        self.matched = matched
        self.rows, self._columns, self.groups, self.constant = matched.arrays
        self.splits = [self._split(each) for each in header["splits"]]

    def _split(self, saved: Certificate) -> tuple[Array, Columns, float]:
        columns, ceiling = self._columns, float(saved["ceiling"])
        allowed, taken = np.zeros(len(columns.cost), dtype=bool), np.asarray(saved["taken"], float)
        allowed[saved["allowed"]] = True
        whole = columns.gram[np.ix_(allowed, allowed)] if taken.any() and self.matched.is_tall else None
        if taken.any() and (whole is None or not leaves_semidefinite(whole, taken[allowed])):
            raise ValueError("a diagonal is too large to leave the rest convex")
        columns = with_ceiling(self.matched, ceiling) if ceiling < np.inf else columns
        return allowed, with_extracted(columns, taken * allowed), ceiling

    def __call__(self, box: Box, certificate: Certificate) -> Checked:
        matched, rows = self.matched, self.rows
        allowed, columns, ceiling = self.splits[certificate["split"]]
        columns, groups = matched.at_node(box, columns, self.groups)
        live, x = groups.states[matched.group_of] != OFF, np.zeros(len(allowed))
        x[certificate["index"]] = certificate["x"]
        if (~allowed & (live | (x != 0))).any():
            raise ValueError("a diagonal is used for columns that it does not cover")
        used = np.flatnonzero(x)
        v = self._multipliers(x[used] @ columns.entries[used] + rows.offsets, certificate["v"])
        terms = np.append(
            v * rows.offsets, -np.vectorize(losses.conjugate, otypes=[float])(rows.kinds, rows.weights, v)
        )
        slope, sizes, value, reach = np.zeros(len(x)), np.abs(columns.cost), terms.sum(), 0.0
        if matched.gram:
            matched.gram.require(used)
            slope = 2 * (x[used] @ columns.gram[columns.slots[used]] - columns.extracted * x)
            value, reach = value - slope @ x / 2, float(np.abs(x) @ columns.roots)
            sizes = sizes + 2 * reach * columns.roots
        slope[live] += columns.entries[live] @ v + columns.cost[live]
        best, certified = self._best_gains(columns, slope, sizes + columns.lengths * np.linalg.norm(v), x, v, live)
        switched = groups.switching @ v[rows.folded :]
        gains = group_sums(matched.group_of, best + MARGIN / 2 * np.abs(best), len(switched)) - groups.prices - switched
        gains += MARGIN / 2 * (np.abs(groups.prices) + np.abs(switched))

        is_open, is_on, counted = groups.states == OPEN, groups.states == ON, groups.counted == 1
        room = int(-rows.offsets[rows.budget_row] - (is_on & counted).sum()) if rows.budget_row >= 0 else 0
        falling = np.append(np.sort(np.maximum(gains[is_open & counted], 0.0))[::-1], np.zeros(max(room, 0) + 1))
        taken = gains[is_on].sum() + np.maximum(gains[is_open & ~counted], 0.0).sum() + falling[: max(room, 0)].sum()
        value += self.constant - taken - MARGIN / 2 * (reach**2 + np.abs(terms).sum() + abs(taken))
        if not np.isfinite(value) or not (certified or matched.trusts(columns, groups)):
            return Checked(Bound(-np.inf, certified=True))
        last, following = (
            np.where(counted, falling[room - 1] if room > 0 else np.inf, 0.0),
            counted * falling[max(room, 0)],
        )
        raised, lowered = (
            matched.for_choices(np.minimum(value + is_open * np.maximum(rise, 0.0), ceiling), -np.inf)
            for rise in (np.where(is_open, last - gains, 0.0), gains - following)
        )
        return Checked(Bound(min(value, ceiling), certified), raised, lowered)

    def _multipliers(self, values: Array, saved: Array) -> Array:
        """A smooth loss's is its slope at the point; the others are held to the slopes that their losses have."""
        rows, v = self.rows, np.zeros(len(values))
        kinked = rows.kinds == losses.KINKED
        v[kinked] = np.clip(saved, rows.least[kinked], rows.most[kinked])
        if not kinked.all():
            smooth = (each[~kinked] for each in (rows.kinds, rows.weights, rows.least, rows.most, values))
            v[~kinked] = np.vectorize(losses.evaluate, otypes=[float] * 3)(*smooth)[1]
        if rows.budget_row >= 0:
            v[rows.budget_row] = 0.0
        return v

    def _best_gains(
        self, columns: Columns, slope: Array, sizes: Array, x: Array, v: Array, live: Array
    ) -> tuple[Array, bool]:
        """For each column, the most that it takes off the bound within its box; and whether that is certified."""
        best = np.full(len(x), -np.inf)
        for descent in (-slope - MARGIN / 2 * sizes, -slope + MARGIN / 2 * sizes):
            top = np.clip(np.where(descent == 0, 0.0, descent / (2 * columns.diagonal)), columns.lower, columns.upper)
            best = np.maximum(best, np.where(np.isinf(top), np.inf, top * (descent - columns.diagonal * top)))
        endless = np.flatnonzero(live & (best == np.inf))
        terms = np.abs(columns.cost[endless]) + np.abs(columns.entries[endless]) @ np.abs(v)
        if len(columns.gram):
            terms += 2 * np.abs(x[x != 0]) @ np.abs(columns.gram[np.ix_(columns.slots[x != 0], endless)])
        best[endless[np.abs(slope[endless]) <= 2 * CANCELLED * terms]] = 0.0
        return np.where(live, best, 0.0), not len(endless)
