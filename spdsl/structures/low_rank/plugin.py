"""Completing one matrix under its rank, its nuclear norm or semidefiniteness."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from spdsl.passes.form import NormalForm
from spdsl.search.contract import Checked, Checker, Heuristic, Relaxator
from spdsl.search.node import Certificate
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.low_rank.blocks import SubmatrixRelaxator
from spdsl.structures.low_rank.checker import block_bounds, dual_bound
from spdsl.structures.low_rank.match import MatchedCompletion, match
from spdsl.structures.low_rank.points import FactorHeuristic
from spdsl.structures.low_rank.relaxator import RECIPE, DualRelaxator

SMALL = 24  # rows plus columns; up to here a conic solver is quick, and gives more digits


@dataclass(frozen=True, eq=False)
class LowRank(Structure):
    name = "low_rank"
    matched: MatchedCompletion

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        return found if isinstance(found := match(form), Decline) else cls(found)

    @property
    def _is_small(self) -> bool:
        return sum(self.matched.problem.shape) <= SMALL

    @property
    def suffices(self) -> bool:
        matched, problem = self.matched, self.matched.problem
        if matched.form.partial:
            return True
        if not matched.exact or matched.form.convex_apart_from_choices:
            return False
        is_plain = not (problem.convex or problem.bounded or any(problem.limits) or problem.largest < np.inf)
        return is_plain or not self._is_small

    def relaxators(self) -> list[Relaxator]:
        problem, cost = self.matched.problem, self.matched.problem.objective
        if problem.convex:
            return [] if self._is_small and not self.matched.form.partial else [DualRelaxator(self.matched, None)]
        blocks = SubmatrixRelaxator(self.matched)
        if not (
            cost.on_size or problem.size_limit or problem.largest < np.inf or (problem.semidefinite and cost.on_entries)
        ):
            return [blocks]  # nothing holds the singular values back, so the dual says nothing
        has_ridge = cost.ridge or (problem.size_limit and problem.size_limit.ridge)
        is_recipe = self.matched.exact and has_ridge and problem.largest == np.inf
        return [DualRelaxator(self.matched, RECIPE if is_recipe else None), blocks]

    def heuristics(self, seed: int) -> list[Heuristic]:
        matched = self.matched
        return [] if matched.problem.convex else [FactorHeuristic(matched, seed, matched.exact or not self._is_small)]

    def checker(self, method: str, header: Certificate) -> Checker:
        matched = self.matched
        if method == "blocks":
            return lambda box, saved: Checked(matched.to_form(block_bounds(matched.problem, saved).min()))
        return lambda box, saved: Checked(matched.to_form(dual_bound(matched.problem, saved)))
