"""Points for any model: rounding, basis pursuit and reweighted l1, greedy selection, and swaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, group_maxima, peak
from spdsl.conic.affine import Affine
from spdsl.conic.scaling import by_coefficients
from spdsl.engines.steps import Search, Step
from spdsl.passes import convex
from spdsl.solve.low_rank import from_start
from spdsl.solve.refit import Refit, Refitter

REWEIGHTINGS = 3
TRIED_IN, TRIED_OUT = 6, 8


class Heuristics:
    """A choice is a mask over `form.choices`: which of them are at their upper value."""

    def __init__(self, refitter: Refitter) -> None:
        self.refit, self.form, self.tracker = refitter, refitter.form, refitter.tracker
        form = self.form
        self.counting = form.is_indicator[form.choices]
        self.costly = self.counting & (form.cost[form.choices] > 0)
        rows = form.inequalities[np.flatnonzero(form.inequalities.within(form.is_indicator))]
        open_choice = form.mask(form.choices)
        self.budgets = rows.without(~open_choice).with_const(
            rows.at(np.where(open_choice, 0.0, np.nan_to_num(form.lower, neginf=0.0)))
        )
        self.best: tuple[Array, Refit] | None = None
        self._reported = refitter.effort

    def _step(self) -> Step:
        spent, self._reported = self.refit.effort - self._reported, self.refit.effort
        return Step(effort=max(spent, 1e-5))

    def _try(self, high: Array, start: Array | None = None) -> Refit:
        found = self.refit(high, start)
        if found.value < (self.best[1].value - 1e-9 * abs(self.best[1].value) if self.best else np.inf):
            self.best = high, found
        return found

    def fits(self, high: Array) -> bool:
        point = np.zeros(self.form.size)
        point[self.form.choices] = high
        return bool((self.budgets.at(point) <= 1e-9).all())

    def strengths(self, values: Array) -> Array:
        """For each choice, the largest of these values over the entries that it lets be nonzero."""
        links = self.form.links
        return group_maxima(links.indicator, values[links.variable], self.form.size, 0.0)[self.form.choices]

    def _in_turn(self, scores: Array) -> Array:
        """The indicators by falling score, without those that would break a budget."""
        order = np.flatnonzero(self.counting)[np.argsort(-scores[self.counting], kind="stable")]
        if not len(self.budgets):
            return order
        columns, room, kept = self.budgets.sparse(self.form.choices).tocsc(), -self.budgets.const + 1e-9, []
        for at in order:
            entries = slice(columns.indptr[at], columns.indptr[at + 1])
            if (columns.data[entries] <= room[columns.indices[entries]]).all():
                room[columns.indices[entries]] -= columns.data[entries]
                kept.append(at)
        return np.array(kept, dtype=np.intp)

    def round(self, relaxed: Array) -> Search:
        """Keep the largest entries: as many as the budgets allow, and where each costs, as many as pay."""
        form, choices = self.form, self.form.choices
        if form.ranks and not len(choices):
            from_start(self.tracker, relaxed, (form.lower, form.upper), self.refit.units, self.refit.deadline)
        scores = self.strengths(np.abs(relaxed) / self.refit.units)
        order = self._in_turn((scores / (peak(scores) or 1.0)).round(7))
        base = ~self.counting & (2 * relaxed[choices] > form.lower[choices] + form.upper[choices])
        base[order[~self.costly[order]]] = True
        order = order[self.costly[order]]

        def value(count: int) -> float:
            high = base.copy()
            high[order[:count]] = True
            return self._try(high, relaxed).value

        low, count = 0, int((scores[order] > 1e-5 * peak(scores)).sum())
        while (reached := value(count)) == np.inf and count < len(order):
            yield self._step()
            low, count = count + 1, min(len(order), 2 * count + 1)
        while low < count and reached < np.inf:
            yield self._step()
            middle = (low + count) // 2
            if (found := value(middle)) <= reached:
                count, reached = middle, found
            else:
                low = middle + 1
        yield self._step()
        if len(choices) == form.size:  # with nothing to refit, flips are cheap enough for every start
            yield from self._descend(base, self._try(base))

    def pursue(self) -> Search:
        """Basis pursuit, then reweighted l1. With an objective of its own, the model is first solved with no card."""
        form, size = self.form, self.form.size
        if not len(form.links):
            return
        out = convex.start(form)
        convex.add_constraints(out, form)
        entries = np.unique(form.links.variable)
        sizes = out.variables(len(entries))
        out.nonneg(Affine.stack([Affine.of(sizes) - Affine.of(entries), Affine.of(sizes) + Affine.of(entries)]), "")
        program = out.build(
            convex.add_objective(out, form.objective) if form.objective.convex else Affine.constant(0.0)
        )
        program = program.restricted(np.full(size, -np.inf), np.where(form.is_indicator, form.lower, np.inf))
        usual = by_coefficients(program).columns
        charges = group_maxima(form.links.variable, form.cost[form.links.indicator], size, 0.0)[entries]
        rest = peak(np.where(program.lower < program.upper, program.cost, 0.0) * usual)
        charges = np.where(charges > 0, charges, 1e-3 * (rest or 1.0) / len(entries))
        weights = 1 / usual[entries]
        for _ in range(REWEIGHTINGS + 1):
            cost = program.cost.copy()
            cost[sizes] = charges * weights
            weighted = replace(program, cost=cost)
            found = driver.solve(weighted, deadline=self.refit.deadline, accuracy=1e-4, persistent=False).point
            self.refit.effort += 2e-3 + 1e-6 * program.rows.count
            if found is None:
                return
            yield from self.round(found[:size])
            scaled = np.abs(found[entries]) / usual[entries]
            weights = 1 / (scaled + 0.1 * (peak(scaled) or 1.0)) / usual[entries]

    def _attractions(self, found: Refit) -> Array:
        """For each choice, how strongly an entry that it holds at zero pulls in a direction that its bounds allow."""
        if found.pull is None:
            return np.zeros(len(self.counting))
        pull = found.pull * self.refit.units
        return self.strengths(np.maximum(pull * (self.form.lower < 0), -pull * (self.form.upper > 0)))

    def greedy(self) -> Search:
        """Matching pursuit on the dual: from nothing, add whichever entry pulls hardest, and refit."""
        high, previous = np.zeros(len(self.counting), dtype=bool), np.inf
        while True:
            found = self._try(high)
            yield self._step()
            if found.value > previous or found.pull is None:
                return
            order = self._in_turn(np.where(high, np.inf, self._attractions(found)))
            if not len(order := order[~high[order]]):
                return
            previous, high = found.value, high.copy()
            high[order[0]] = True

    def improve(self) -> Search:
        """Flip, drop, add or swap one choice while that gains."""
        form = self.form
        if best := self.tracker.best:
            used = self.strengths(np.abs(best.point)) > 0
            self._try(np.where(self.counting, used, best.point[form.choices] > form.lower[form.choices]), best.point)
        if self.best:
            yield from self._descend(*self.best)

    def _descend(self, high: Array, found: Refit) -> Search:
        moves = self._moves(high, found)
        while (move := next(moves, None)) is not None:
            moved = high.copy()
            moved[move] ^= True
            if self.fits(moved):
                tried = self._try(moved, found.point)
                yield self._step()
                if tried.value < found.value - 1e-9 * abs(found.value):
                    high, found, moves = moved, tried, self._moves(moved, tried)

    def _moves(self, high: Array, found: Refit) -> Iterator[list[np.intp]]:
        if found.point is None:
            return
        form, others = self.form, np.flatnonzero(~self.counting)
        on, off = np.flatnonzero(self.counting & high), np.flatnonzero(self.counting & ~high)
        on = on[np.argsort(self.strengths(np.abs(found.point) / self.refit.units)[on], kind="stable")]
        off = off[np.argsort(-self._attractions(found)[off], kind="stable")][:TRIED_IN]
        index = form.choices[others]
        change = np.where(high[others], -1.0, 1.0) * (form.upper - form.lower)[index]
        bends = np.zeros(form.size)
        bends[form.objective.index] = form.objective.curvature
        others = others[
            np.argsort(change * form.objective.gradient(found.point)[index] + change**2 * bends[index], kind="stable")
        ]
        yield from ([at] for at in (*on[self.costly[on]][: 2 * TRIED_OUT], *off, *others[: 4 * TRIED_OUT]))
        yield from ([out, new] for new in off for out in on[:TRIED_OUT])
        if len(form.equalities) or len(form.inequalities):
            yield from (
                [one, other] for one in others[high[others]][:TRIED_IN] for other in others[~high[others]][:TRIED_IN]
            )
