"""The best few supports. The search is the same; what a point must beat is the last of them, not the first.

A support counts only if it does better than each smaller one within it, leaving aside what its extra entries are
charged. So a node is done with if its bound reaches the last of the list, or a listed point that fits all its supports.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.base.clock import NEVER, Deadline
from spdsl.conic.duality import INFEASIBLE, NO_BOUND, Bound
from spdsl.model.evaluation import ZERO_TOLERANCE
from spdsl.passes.form import Box, NormalForm
from spdsl.search import settings
from spdsl.search.state import TIE, Incumbent, Judge, State


def telling_choices(form: NormalForm) -> Array:
    """What tells points apart: the counts of entries; or else the model's discrete unknowns; or else failing rows."""
    choices, links = form.choices, form.links
    counts = choices[form.is_count[choices]]
    of_rows = form.mask(links.indicator[form.mask(form.slacks[form.slacks >= form.own])[links.variable]])
    return next(
        (each for each in (counts[~of_rows[counts]], choices[choices < form.own], counts) if len(each)), NO_INDEX
    )


def new_state(judge: Judge, gap: float, top: int, deadline: Deadline = NEVER, effort_limit: float = np.inf) -> State:
    if judge.form.ranked and top > 1 and len(telling_choices(judge.form)):
        return Ranking(judge, gap, top, deadline, effort_limit)
    return State(judge, gap, deadline, effort_limit)


@dataclass(frozen=True, eq=False)
class _Entry:
    found: Incumbent
    key: bytes  # its point
    values: Array  # of the telling choices
    matched: float  # a larger support that is no lower than this adds nothing to it
    proven: float  # a bound that reaches this is within the gap of it


class Ranking(State):
    def __init__(self, judge: Judge, gap: float, top: int, deadline: Deadline, effort_limit: float) -> None:
        super().__init__(judge, gap, deadline, effort_limit)
        form, self.top = self.form, top
        self.unlisted = NO_BOUND  # on every support that counts, but for those listed
        self.listing_gap = settings.SAFE_SHARE * gap  # within which a listed point stands for a node
        self._telling = telling_choices(form)
        self._nested = bool(form.is_count[self._telling].all())  # a point then fits every larger support
        counts_alone = form.objective.is_linear and form.is_count[form.objective.linear.cols].all()
        self._charges = form.cost[self._telling] * (self._nested and not counts_alone)
        self._entries: list[_Entry] = []  # best first, with those that have dropped off the list
        self._values = np.zeros((0, len(self._telling)))  # of those on it
        self._judged: dict[bytes, Incumbent] = {}  # the entries, by their points

    @property
    def kept(self) -> list[Incumbent]:
        return [each.found for each in self._entries[: self.top]]

    def _known(self, point: Array) -> Incumbent | None:
        return self._judged.get(point.tobytes())

    def _values_of(self, found: Incumbent) -> Array:
        """From the model's own variables, so that a checker finds the same."""
        form, point = self.form, self.form.point_of(found.variables)
        if not self._nested:
            ends = form.lower[self._telling], form.upper[self._telling]
            nearer = np.where(point[self._telling] > (ends[0] + ends[1]) / 2, ends[1], ends[0])
            return np.where(form.two_valued[self._telling], nearer, point[self._telling].round())
        noise = ZERO_TOLERANCE * form.links.entries.term_sizes(point)
        return 1.0 * form.mask(form.links.indicator[np.abs(point[form.links.variable]) > noise])[self._telling]

    def _stands_for(self, first: _Entry, second: _Entry) -> bool:
        """Whether the second has no place beside the first."""
        if (first.values == second.values).all():
            return first.found.value - TIE * abs(first.found.value) <= second.found.value
        within = self._nested and (first.values <= second.values).all()
        return bool(within and second.found.value - self._charges @ (second.values - first.values) >= first.matched)

    def keep(self, found: Incumbent | None) -> None:
        if found is None or self._known(found.point) is found or found.value >= self.value - TIE * abs(found.value):
            return
        new = _Entry(
            found=found,
            key=found.point.tobytes(),
            values=self._values_of(found),
            matched=self.below(found, settings.SAME_FIT),
            proven=self.below(found, self.listing_gap),
        )
        if any(self._stands_for(each, new) for each in self._entries):
            return
        entries = [each for each in self._entries if not self._stands_for(new, each)]
        self._entries = sorted([*entries, new], key=lambda each: each.found.value)[: 2 * self.top]
        self._judged = {each.key: each.found for each in self._entries}
        self._values = np.array([each.values for each in self._entries[: self.top]])
        self.best, earlier = self._entries[0].found, self.cutoff
        self.rival = self._entries[self.top - 1].found if len(self._entries) >= self.top else None
        self.cutoff = self.below(self.rival, settings.SAFE_SHARE * self.allowed_gap) if self.rival else np.inf
        self.overpruned |= self.cutoff > earlier

    def _standing_for(self, box: Box) -> Array:
        """The places of the listed points that fit every support of a node, at a known charge."""
        lower, upper = box[0][self._telling], box[1][self._telling]
        if not self._nested:
            return np.flatnonzero((self._values == lower).all(axis=1) & (lower == upper).all())
        return np.flatnonzero((self._values <= lower).all(axis=1) & (not self._charges[lower < upper].any()))

    def lists(self, box: Box, bound: float) -> bool:
        lower = box[0][self._telling]
        return any(
            bound >= self._entries[at].proven + self._charges @ (lower - self._values[at])
            for at in self._standing_for(box)
        )

    def to_isolate(self, box: Box) -> Array | None:
        lower, upper = box[0][self._telling], box[1][self._telling]
        inside = np.flatnonzero(((self._values <= upper) & ((lower <= self._values) | self._nested)).all(axis=1))
        if not len(inside):
            return None
        return self._telling[(lower < upper) & ((self._values[inside[0]] > 0) | (not self._nested))]

    def raise_bound(self, bound: Bound, listed: Bound = INFEASIBLE) -> bool:
        """The two bounds come from one tree, since one proof is kept."""
        rounded, whole = self._rounded(bound), self._rounded(bound | listed)
        if self._is_refuted(whole):
            return False
        earlier = NO_BOUND if self._is_refuted(self.bound) else self.unlisted
        if (earlier & rounded) is not rounded or rounded == earlier:
            return False
        self.unlisted, self.bound = rounded, whole
        return True

    def is_complete(self, gap: float) -> bool:
        """Whether the list is proven, to within this gap."""
        return self.listing_gap <= gap and self.unlisted.value >= (
            self.below(self.rival, gap) if self.rival else np.inf
        )

    @property
    def status(self) -> str:
        status = super().status
        return "feasible" if status == "optimal" and not self.is_complete(self.allowed_gap) else status
