"""Assignments of the choices: rounding a relaxed point to one, and local search among them."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums, peak
from spdsl.heuristics.geometry import Geometry
from spdsl.heuristics.refit import BETTER, Refits
from spdsl.search.contract import Refit, Step
from spdsl.search.domains import Domains
from spdsl.search.node import Change

TRIED_IN, TRIED_OUT = 3, 16  # of the most attractive entries, and of the weakest, in one round of swaps
PAIRED = 5  # of the likeliest choices to rise, and to fall, are tried in pairs
USED = 1e-5  # of the largest: a relaxed entry below this is taken for zero
GREED = 0.6  # the chance that a random pursuit takes the best entry, or failing that the next, and so on
IN_REACH = 0.25  # above the best value: a point that is worse than this is seldom worth its swaps
PROPAGATING = 8e-5  # effort


@dataclass(frozen=True, eq=False)
class Assignment:
    values: Array  # of `form.choices`
    refit: Refit

    def beats(self, other: "Assignment | None") -> bool:
        return self.refit.value < (other.refit.value - BETTER * abs(self.refit.value) if other else np.inf)


Moves = Generator[Step, None, Assignment]
Search = Generator[Step, None, Assignment | None]


class Choices:
    def __init__(self, refits: Refits, domains: Domains) -> None:
        self.refits, self.domains, self.form = refits, domains, refits.form
        form, choices = self.form, self.form.choices
        self.lower, self.upper = form.lower[choices], form.upper[choices]
        self.switches = form.is_indicator[choices]
        thresholds = form.inequalities[np.flatnonzero(~form.inequalities.within(form.discrete))]
        self._forcing = (~form.is_count | form.mask(thresholds.variables))[choices]  # on, it may force an entry up
        self.gratis = ~self._forcing & (form.cost[choices] == 0)  # nothing is lost by turning one on
        rows = domains.rows
        self._follow = bool((~rows.within(form.is_indicator) & ~rows.within(~form.is_indicator)).any())
        self.only_counts = form.objective.is_linear and bool(form.discrete[form.objective.linear.cols].all())

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.form, self.refits.units)

    def strengths(self, values: Array) -> Array:
        """For each choice, the largest of these values over the entries that it lets be nonzero."""
        links = self.form.links
        return group_maxima(links.indicator, values[links.variable], self.form.size, 0.0)[self.form.choices]

    def sizes(self, point: Array) -> Array:
        ample = np.where(self.form.mask(self.form.slacks), np.inf, point)  # an engine may have left them out
        return self.strengths(np.abs(self.form.with_least_slacks(ample)) / self.refits.units)

    def ranked(self, current: Assignment, needed: float = 0.0) -> Generator[Step, None, tuple[Array, Array]]:
        """The switches that are on, weakest first; and those that are off and could gain what is needed, best first."""
        form, refit = self.form, current.refit
        point = np.zeros(form.size) if refit.point is None else refit.point
        curvatures, effort = self.geometry.curvatures(point)
        yield Step(effort)
        slopes = np.zeros(form.size) if refit.slopes is None else refit.slopes
        descents = np.maximum(slopes * (form.lower < 0), -slopes * (form.upper > 0))
        losses, gains = (self._totals(each) for each in (point**2 * curvatures, descents**2 / curvatures))
        on, off = (np.flatnonzero(self.switches & (current.values == each)) for each in (1, 0))
        off = off[gains[off] > max(0.0, needed / self.geometry.gain_unit)] if refit.slopes is not None else off
        return on[np.argsort(losses[on], kind="stable")], off[np.argsort(-gains[off], kind="stable")]

    def _totals(self, values: Array) -> Array:
        links = self.form.links
        return group_sums(links.indicator, values[links.variable], self.form.size)[self.form.choices]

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
        sizes, (base, others) = self.sizes(relaxed), self._rounded_others(relaxed)
        sizes = (sizes / (peak(sizes) or 1.0)).round(7)
        ranked = np.flatnonzero(self.switches)[np.argsort(-sizes[self.switches], kind="stable")]
        charged = ranked[~self.gratis[ranked]]

        def keeping(count: int) -> Moves:
            wanted = np.where(self.switches, self.gratis, base)
            wanted[charged[:count]] = 1.0
            # What is to be on goes first, largest first; what is to be off then goes smallest first.
            order = np.concatenate([ranked[wanted[ranked] > 0], ranked[wanted[ranked] == 0][::-1], others])
            return self.tried(self.filled(wanted, order), relaxed)

        if self._forcing[charged].any():
            total = round(relaxed[self.form.choices[charged]].sum())
            for count in (total, total - 1, total + 1, total - 2) if total > 0 else ():
                if (best := (yield from keeping(max(count, 0)))).refit.point is not None:
                    return best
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

    def _rounded_others(self, relaxed: Array) -> tuple[Array, Array]:
        """The choices that switch nothing, rounded so that their total is kept; and their order, surest first."""
        values, others = self.values_at(relaxed), np.flatnonzero(~self.switches)
        exact, steps = np.clip(relaxed[self.form.choices], self.lower, self.upper)[others], self.form.steps[others]
        floors = np.where(values[others] > exact + USED * steps, values[others] - steps, values[others])
        shares = ((exact - floors) / steps).round(5)
        if self.domains.has_rows or len(self.form.equalities):
            raised = np.argsort(-shares, kind="stable")[: round(shares.sum())]
            values[others] = floors
            values[others[raised]] = np.minimum(floors[raised] + steps[raised], self.upper[others[raised]])
        return values, others[np.argsort(-np.abs(shares - 0.5), kind="stable")]

    def followed(self, values: Array) -> Array:
        """The switches made to suit the other choices: those that cost nothing are on, if the rows allow it."""
        if not self._follow:
            return values
        form, others = self.form, ~self.switches
        change = Change(form.choices[others], values[others], values[others])
        if (box := self.domains.propagated(change.applied((form.lower, form.upper)))) is None:
            return values
        kept = np.clip(values, box[0][form.choices], box[1][form.choices])
        opened = np.where(self.gratis & self.switches, box[1][form.choices], kept)
        return opened if self.domains.propagated(Change(form.choices, opened, opened).applied(box)) else kept

    def moved(self, values: Array, up: Sequence[Any] = (), down: Sequence[Any] = ()) -> Array:
        """With these choices one step higher, and those one step lower."""
        result, two = values.copy(), self.form.two_valued[self.form.choices]
        for at in up:
            result[at] = self.upper[at] if two[at] else min(values[at] + 1, self.upper[at])
        for at in down:
            result[at] = self.lower[at] if two[at] else max(values[at] - 1, self.lower[at])
        return result

    def grown(self, current: Assignment, random: "np.random.Generator | None" = None) -> Moves:
        """Matching pursuit on the dual: add the most attractive entry, or with `random` often one of the next."""
        while current.refit.slopes is not None:
            if not len(off := self._with_room(current.values, (yield from self.ranked(current))[1])):
                break
            joining = off[min(random.geometric(GREED) - 1, len(off) - 1) if random else 0]
            found = yield from self.tried(self.moved(current.values, up=[joining]), current.refit.point)
            if found.refit.slopes is None or (
                found.refit.value > current.refit.value and current.refit.point is not None
            ):
                break
            current = found
        return current

    def _with_room(self, values: Array, off: Array) -> Array:
        """Those that the rows let join. Where there are several budgets, the most attractive may be in a full one."""
        if not (self.domains.has_rows and len(off)):
            return off
        form = self.form
        held = Change(form.choices, values, np.where(self.switches, self.upper, values))
        box = self.domains.propagated(held.applied((form.lower, form.upper)))
        return off[:0] if box is None else off[box[1][form.choices[off]] > 0]

    def descended(self, current: Assignment) -> Moves:
        """Move one choice, or swap two, while that gains."""
        state = self.refits.state
        while current.refit.point is not None and current.refit.value <= state.value + IN_REACH * abs(state.value):
            turns = [self._improved_switches(current), self._first_better(current, self._steps(current))]
            first, second = turns[::-1] if self._follow else turns
            found = (yield from first) or (yield from second)
            if found is None:
                break
            current = found
        return current

    def _first_better(self, current: Assignment, moves: Iterable[Array]) -> Search:
        for values in moves:
            found = yield from self.tried(values, current.refit.point, current.refit.value)
            if found.refit.point is not None and found.beats(current):
                return found
        return None

    def _improved_switches(self, current: Assignment) -> Search:
        """Each swap is ranked from the solution without its leaving entry, which shows what that one stood in for."""
        if not self.switches.any():
            return None
        values, (on, off) = current.values, (yield from self.ranked(current))
        moves = [self.moved(values, down=[at]) for at in on[~self.gratis[on]][:TRIED_OUT]]
        moves += [self.moved(values, up=[at]) for at in self._with_room(values, off)[:TRIED_IN] if not self.only_counts]
        if (found := (yield from self._first_better(current, moves))) or self.only_counts:
            return found
        for leaving in on[:TRIED_OUT]:
            fewer = yield from self.tried(self.moved(values, down=[leaving]), current.refit.point)
            needed = fewer.refit.value - current.refit.value if fewer.refit.point is not None else 0.0
            joining = off if fewer.refit.slopes is None else (yield from self.ranked(fewer, needed))[1]
            joining = self._with_room(fewer.values, joining[joining != leaving])
            moves = [self.moved(fewer.values, up=[at]) for at in joining[:TRIED_IN]]
            if found := (yield from self._first_better(current, moves)):
                return found
        return None

    def _steps(self, current: Assignment) -> Iterator[Array]:
        """Moves of the choices that switch nothing, likeliest first."""
        form, values, refit = self.form, current.values, current.refit
        if self.switches.all() or refit.point is None:
            return
        curvature = np.zeros(form.size)
        curvature[form.objective.index] = form.objective.curvature
        slopes = (form.objective.gradient(refit.point) if refit.slopes is None else refit.slopes)[form.choices]
        by_gain = []
        for sign, end in ((1, self.upper), (-1, self.lower)):
            movable = np.flatnonzero(~self.switches & (values != end))
            change = (sign * slopes * form.steps + curvature[form.choices] * form.steps**2)[movable]
            by_gain.append(movable[np.argsort(change, kind="stable")])
        rising, falling = by_gain
        moves: list[tuple[list[int], list[int]]] = [([at], []) for at in rising[:TRIED_OUT]]
        moves += [([], [at]) for at in falling[:TRIED_OUT]]
        if len(form.equalities) or len(form.inequalities):
            moves += [([up], [down]) for down in falling[: 2 * PAIRED] for up in rising[:PAIRED] if up != down]
        rates = slopes * form.steps
        for up, down in moves:  # a convex function lies above its tangent
            blind = refit.slopes is None or self._follow or not form.convex_apart_from_choices
            if blind or rates[up].sum() < rates[down].sum():
                yield self.followed(self.moved(values, up, down))
