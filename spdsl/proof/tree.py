"""Rechecks a saved tree: its children must cover each node, and its bound is the least among its leaves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import or_

import numpy as np

from spdsl.conic.duality import INFEASIBLE, NO_BOUND, Bound, total
from spdsl.conic.intervals import tighten
from spdsl.passes import slack
from spdsl.passes.blocks import independent_blocks
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.lattice import objective_lattice
from spdsl.passes.tidy import within
from spdsl.relaxations.context import Survey
from spdsl.relaxations.covering import CoveringChecker, CoveringRelaxator
from spdsl.relaxations.intervals import IntervalRelaxator, interval_bound
from spdsl.relaxations.relaxator import SOURCE, ConicChecker
from spdsl.search.contract import Checked, Checker
from spdsl.search.domains import discrete_rows
from spdsl.search.node import Certificate, Change
from spdsl.structures.contract import Decline
from spdsl.structures.table import Matches

AGREEMENT = 1e-7  # relative; another machine's arithmetic differs by less


class TreeChecker:
    def __init__(
        self, form: NormalForm, proof: Certificate, lists: Callable[[Box, float], bool] = lambda box, bound: False
    ) -> None:
        """A leaf that a listed point stands for, as `lists` tells, counts in `listed` and not in the bound."""
        self._lists, self.listed = lists, INFEASIBLE
        aside = [(str(kind), int(at)) for kind, at in proof["aside"]]
        if aside and not set(aside) <= set(slack.limits(form)):
            raise ValueError("a constraint that was set aside is not the model's")
        self.form, self.proof = slack.without(form, aside), proof
        self.survey, self.rows = Survey(Matches(self.form)), -discrete_rows(self.form)
        self.root_bound = NO_BOUND  # from the root's own certificate
        self.solved_again = 0
        self._checkers: dict[str, Checker] = {}

    def bound(self, wanted_certified: float = np.inf) -> Bound:
        """A certified bound that reaches what is wanted is preferred to a higher one that is not certified."""
        found = reduce(or_, (rest for _, _, rest in self.walk()), INFEASIBLE)
        if found.certified and self.listed.certified:
            return found
        first_walk, listed, self.listed = (self.root_bound, self.solved_again), self.listed, INFEASIBLE
        sure = reduce(or_, (rest for _, _, rest in self.walk(certified_only=True)), INFEASIBLE)
        self.root_bound, self.solved_again = first_walk
        pairs = (map(self.rounded, pair) for pair in ((sure, found), (sure | self.listed, found | listed)))
        suffices = listed.value == np.inf and sure.value >= wanted_certified
        if suffices or all(certified & other is certified for certified, other in pairs):
            return sure
        self.listed = listed
        return found

    def rounded(self, bound: Bound) -> Bound:
        """Up to the next value that the objective can take, as the search's bounds are."""
        lattice = objective_lattice(self.form)
        return Bound(lattice.round_up(bound.value), bound.certified) if lattice else bound

    def walk(self, certified_only: bool = False) -> Iterator[tuple[int, Bound, Bound]]:
        """For each record: its place, the bound on its node, and that on whatever of it no child covers."""
        waiting: list[tuple[Box | None, Bound]] = [((self.form.lower, self.form.upper), NO_BOUND)]
        for place, record in enumerate(self.proof["nodes"]):
            if not waiting:
                raise ValueError("the tree has nodes that belong nowhere")
            box, bound = waiting.pop()
            changes = self._changes(record)
            if box is None or (box := self._implied(box)) is None:
                waiting += [(None, INFEASIBLE)] * len(changes)
                yield place, INFEASIBLE, INFEASIBLE
                continue
            checked = self._checked(box, record)
            if certified_only and not (checked.bound.certified and checked.rest.certified):
                checked = Checked(NO_BOUND, parts=checked.parts)
            bound, self.root_bound = bound & checked.bound, self.root_bound if place else checked.bound
            if "parts" in record:
                _require_covered(box, checked.parts, changes)
                rest = checked.rest & bound
            elif changes:
                box, rest = self._without_fixed(box, record, checked, bound)
            elif self._lists(box, bound.value):
                rest, self.listed = INFEASIBLE, self.listed | bound
            else:
                rest = bound
            waiting += [(change.applied(box), bound) for change in changes[::-1]]
            yield place, bound, rest
        if waiting:
            raise ValueError("the tree lacks a leaf")

    def _changes(self, record: Certificate) -> list[Change]:
        if "parts" in record:
            return [_change(part) for part in record["parts"]]
        if "branch" not in record:
            return [_change([[], [], []])] if "fixed" in record else []
        unknown, value = int(record["branch"][0]), float(record["branch"][1])
        if self.form.two_valued[unknown] and value == self.form.lower[unknown]:
            return [Change.of(unknown, upper=value), Change.of(unknown, lower=self.form.upper[unknown])]
        if not (self.form.integer[unknown] and value.is_integer()):
            raise ValueError("a branch leaves out some values")
        return [Change.of(unknown, upper=value), Change.of(unknown, lower=value + 1)]

    def _implied(self, box: Box) -> Box | None:
        """The box within the rows on discrete unknowns; None if it is empty."""
        form, earlier = self.form, None
        for _ in range(2 * len(form.choices) + 2 if len(self.rows) else 0):
            if (box[0] > box[1]).any() or (earlier is not None and np.array_equal(earlier, box)):
                break
            earlier, (lower, upper) = np.array(box), tighten(self.rows, *box)
            narrowed = within(replace(form, lower=box[0], upper=box[1]), lower, upper)
            box = tuple(
                np.where(form.discrete | (lower > upper), new, old) for new, old in zip(narrowed, box, strict=True)
            )  # type: ignore[assignment]
            box = box if (box[0] > box[1]).any() else form.with_choices(*box)
        box = box if (box[0] > box[1]).any() else form.with_choices(*box)
        return None if (box[0] > box[1]).any() else box

    def _checked(self, box: Box, record: Certificate) -> Checked:
        if "by" not in record:
            return Checked(NO_BOUND)
        checker, claimed = self._checker(record["by"]), float(record["bound"])
        checked = checker(box, record["certificate"])
        if isinstance(checker, ConicChecker) and not checked.bound.value >= claimed - AGREEMENT * min(
            abs(claimed), 1e300
        ):
            checked, self.solved_again = checker.solved_again(box), self.solved_again + 1
        if np.isnan(checked.bound.value) or np.isnan(checked.rest.value):
            raise ValueError("a certificate holds a value that is not a number")
        return checked

    def _checker(self, name: str) -> Checker:
        if name not in self._checkers:
            kind, header = name.partition("#")[0], self.proof["headers"][name]  # a tag marks another run's relaxator
            source, method = kind.split("/")
            if kind == IntervalRelaxator.name:
                self._checkers[name] = lambda box, _: Checked(interval_bound(self.form, box))
            elif kind == CoveringRelaxator.name:
                self._checkers[name] = CoveringChecker(self.form, header)
            elif source == "blocks":
                self._checkers[name] = lambda box, certificate: Checked(self._of_blocks(certificate["blocks"]))
            elif source == SOURCE:
                self._checkers[name] = ConicChecker(method, self.survey, header)
            elif isinstance(structure := self.survey.matches.named(source), Decline):
                raise ValueError(f"{source} does not apply: {structure.reason}")
            else:
                self._checkers[name] = structure.checker(method, header)
        return self._checkers[name]

    def _of_blocks(self, proofs: Sequence[Certificate]) -> Bound:
        bounds = []
        for block, proof in zip(independent_blocks(self.form), proofs, strict=True):
            checker = TreeChecker(block.form, proof)
            bounds.append(checker.rounded(checker.bound()))
        return total(bounds) if bounds else NO_BOUND

    def _without_fixed(self, box: Box, record: Certificate, checked: Checked, bound: Bound) -> tuple[Box, Bound]:
        """The box once some choices are held at an end, and a bound on what that leaves out."""
        if not len(record.get("fixed", [[]])[0]):
            return box, INFEASIBLE
        fixed, values = np.asarray(record["fixed"][0], np.intp), np.asarray(record["fixed"][1], float)
        places = np.searchsorted(self.form.choices, fixed)
        low, high = values == box[0][fixed], values == box[1][fixed]
        if not (np.array_equal(self.form.choices[places], fixed) and (low | high).all()):
            raise ValueError("a choice is fixed at neither of its ends")
        if checked.if_raised is None or checked.if_lowered is None:
            return box, bound
        left_out = np.where(low & high, np.inf, np.where(low, checked.if_raised[places], checked.if_lowered[places]))
        return Change(fixed, values, values).applied(box), bound & Bound(
            float(np.nan_to_num(left_out, nan=-np.inf, posinf=np.inf).min()), checked.bound.certified
        )


def _change(saved: Sequence[Sequence[float]]) -> Change:
    change = Change(np.asarray(saved[0], np.intp), np.asarray(saved[1], float), np.asarray(saved[2], float))
    if np.isnan(change.lower).any() or np.isnan(change.upper).any():
        raise ValueError("a bound is not a number")
    return change


def _require_covered(box: Box, uncovered: Sequence[Change], parts: Sequence[Change]) -> None:
    """Each piece that a subtree solver's record does not close must lie within a part that it handed back."""
    by_raised: dict[bytes, list[Change]] = {}
    for part in parts:
        by_raised.setdefault(np.sort(part.index[part.lower > box[0][part.index]]).tobytes(), []).append(part)
    for piece in uncovered:
        lower, upper = piece.applied(box)
        alike = by_raised.get(np.flatnonzero(lower > box[0]).tobytes(), [])
        if not any(
            (each.lower <= lower[each.index]).all() and (upper[each.index] <= each.upper).all()
            for each in chain(alike, parts)
        ):
            raise ValueError("the tree lacks a part that a search left open")
