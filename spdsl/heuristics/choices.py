"""Assignments of the choices: rounding a relaxed point to one, and local search among them."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, group_maxima, peak
from spdsl.heuristics.refit import BETTER, Refits
from spdsl.search.contract import Refit, Step
from spdsl.search.domains import Domains
from spdsl.search.node import Change

TRIED_IN, TRIED_OUT = 6, 8  # of the most attractive entries, and of the weakest, in one round of swaps
USED = 1e-5  # of the largest: a relaxed entry below this is taken for zero
PROPAGATING = 8e-5  # effort


@dataclass(frozen=True, eq=False)
class Assignment:
    values: Array  # of `form.choices`
    refit: Refit

    def beats(self, other: "Assignment | None") -> bool:
        return self.refit.value < (other.refit.value - BETTER * abs(self.refit.value) if other else np.inf)


Moves = Generator[Step, None, Assignment]


class Choices:
    def __init__(self, refits: Refits, domains: Domains) -> None:
        self.refits, self.domains, self.form = refits, domains, refits.form
        form, choices = self.form, self.form.choices
        self.lower, self.upper = form.lower[choices], form.upper[choices]
        self.switches = form.is_indicator[choices]
        thresholds = form.inequalities[np.flatnonzero(~form.inequalities.within(form.discrete))]
        # Nothing is lost by turning one of these on.
        self.gratis = (form.is_count & (form.cost == 0) & ~form.mask(thresholds.variables))[choices]

    def strengths(self, values: Array) -> Array:
        """For each choice, the largest of these values over the entries that it lets be nonzero."""
        links = self.form.links
        return group_maxima(links.indicator, values[links.variable], self.form.size, 0.0)[self.form.choices]

    def sizes(self, point: Array) -> Array:
        return self.strengths(np.abs(self.form.with_least_slacks(point)) / self.refits.units)

    def attractions(self, refit: Refit) -> Array:
        """For each choice, how strongly an entry that it holds at zero pulls in a direction that its bounds allow."""
        if refit.slopes is None:
            return np.zeros(len(self.switches))
        slopes = refit.slopes * self.refits.units
        return self.strengths(np.maximum(slopes * (self.form.lower < 0), -slopes * (self.form.upper > 0)))

    def values_at(self, point: Array) -> Array:
        values = np.clip(self.form.completed(point)[self.form.choices], self.lower, self.upper)
        two = self.form.two_valued[self.form.choices]
        middle = self.lower + (0.5 + USED) * self.form.steps  # a tie must not hang on a solver's last digits
        return np.where(two, np.where(values > middle, self.upper, self.lower), values.round())

    def tried(self, values: Array, start: Array | None = None, limit: float = np.inf) -> Moves:
        box = self.domains.propagated(
            Change(self.form.choices, values, values).applied((self.form.lower, self.form.upper))
        )
        refit = Refit(PROPAGATING) if box is None else self.refits.solve(box, start, limit=limit)
        yield refit.step
        return Assignment(values, refit)

    def filled(self, wanted: Array, order: Array) -> Array:
        """As near the wanted values as the rows on choices allow; those early in the order have first say."""
        form, whole = self.form, (self.form.lower, self.form.upper)
        box = self.domains.propagated(whole)
        for count, at in enumerate(order if self.domains.has_rows else ()):
            if box is None:
                return wanted
            lower, upper = box[0][form.choices], box[1][form.choices]
            if lower[at] == upper[at]:
                continue
            nearest = np.clip(wanted, lower, upper)
            if (count == 0 or nearest[at] == lower[at]) and self.domains.propagated(
                Change(form.choices, nearest, nearest).applied(box)
            ):
                return nearest
            for value in (nearest[at], upper[at] if nearest[at] == lower[at] else lower[at]):
                if narrowed := np.isfinite(value) and self.domains.propagated(
                    Change.of(form.choices[at], value, value).applied(box)
                ):
                    box = narrowed
                    break
            if not (box[0] < box[1])[form.choices].any():
                break
        return wanted if box is None else np.clip(wanted, box[0][form.choices], box[1][form.choices])

    def rounded(self, relaxed: Array) -> Moves:
        """Keep the largest entries: as many as the budgets allow, and where each costs, as many as pay."""
        sizes, base = self.sizes(relaxed), self.values_at(relaxed)
        sizes = (sizes / (peak(sizes) or 1.0)).round(7)
        ranked = np.flatnonzero(self.switches)[np.argsort(-sizes[self.switches], kind="stable")]
        charged = ranked[~self.gratis[ranked]]

        def keeping(count: int) -> Moves:
            wanted = np.where(self.switches, self.gratis, base)
            wanted[charged[:count]] = 1.0
            # What is to be on goes first, largest first; what is to be off then goes smallest first.
            order = np.concatenate(
                [ranked[wanted[ranked] > 0], ranked[wanted[ranked] == 0][::-1], np.flatnonzero(~self.switches)]
            )
            return self.tried(self.filled(wanted, order), relaxed)

        low, count = 0, int((sizes[charged] > USED).sum())
        while (best := (yield from keeping(count))).refit.value == np.inf and count < len(charged):
            low, count = count + 1, min(len(charged), 2 * count + 1)
        count = min(count, int(best.values[charged].sum()))
        while low < count and best.refit.value < np.inf:
            found = yield from keeping(middle := (low + count) // 2)
            if found.refit.value <= best.refit.value:
                count, best = middle, found
            else:
                low = middle + 1
        return best

    def grown(self, current: Assignment, random: "np.random.Generator | None" = None) -> Moves:
        """Matching pursuit on the dual: add whichever entry pulls hardest, or with `random` one that nearly does."""
        while current.refit.slopes is not None:
            attractions = np.where(self.switches & (current.values == 0), self.attractions(current.refit), 0.0)
            attractions *= 1.0 if random is None else random.uniform(0.5, 1.0, len(attractions))
            if not attractions.any():
                break
            moved = current.values.copy()
            moved[np.argmax(attractions)] = 1.0
            found = yield from self.tried(moved, current.refit.point)
            if found.refit.slopes is None or found.refit.value > current.refit.value:
                break
            current = found
        return current

    def descended(self, current: Assignment) -> Moves:
        """Move one choice, or swap two, while that gains."""
        moves = self._moves(current)
        while (moved := next(moves, None)) is not None:
            found = yield from self.tried(moved, current.refit.point, current.refit.value)
            if found.refit.point is not None and found.beats(current):
                current, moves = found, self._moves(found)
        return current

    def _moves(self, current: Assignment) -> Iterator[Array]:
        form, values, point = self.form, current.values, current.refit.point
        if point is None:
            return
        on, off = (np.flatnonzero(self.switches & (values == each)) for each in (1, 0))
        on = on[np.argsort(self.sizes(point)[on], kind="stable")]
        off = off[np.argsort(-self.attractions(current.refit)[off], kind="stable")][:TRIED_IN]
        curvature = np.zeros(form.size)
        curvature[form.objective.index] = form.objective.curvature
        slopes = (form.objective.gradient(point) if current.refit.slopes is None else current.refit.slopes)[
            form.choices
        ]
        by_gain = []
        for sign, end in ((1, self.upper), (-1, self.lower)):
            movable = np.flatnonzero(~self.switches & (values != end))
            change = (sign * slopes * form.steps + curvature[form.choices] * form.steps**2)[movable]
            by_gain.append(movable[np.argsort(change, kind="stable")])
        rising, falling = by_gain

        def moved(up: list[Any], down: list[Any]) -> Array:
            result = values.copy()
            result[up] = np.minimum(values[up] + form.steps[up], self.upper[up])
            result[down] = np.maximum(values[down] - form.steps[down], self.lower[down])
            two = form.two_valued[form.choices]
            return np.where(two, np.where(2 * result > self.lower + self.upper, self.upper, self.lower), result)

        yield from (moved([], [at]) for at in (*on[~self.gratis[on]][: 2 * TRIED_OUT], *falling[: 2 * TRIED_OUT]))
        yield from (moved([at], []) for at in (*off, *rising[: 2 * TRIED_OUT]))
        yield from (moved([new], [out]) for new in off for out in on[:TRIED_OUT])
        if len(form.equalities) or len(form.inequalities):
            yield from (moved([up], [down]) for up in rising[:TRIED_IN] for down in falling[:TRIED_IN] if up != down)
