"""Sparse ratios, as the search and the checker see them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.base.clock import TimeIsUp
from spdsl.model.assess import is_plainly_feasible
from spdsl.passes.form import NormalForm
from spdsl.passes.recession import is_ray
from spdsl.search.contract import Checker, Heuristic, Relaxator, Step
from spdsl.search.node import Certificate
from spdsl.search.state import Ray, State
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.eigen import ratio_points
from spdsl.structures.eigen.checker import check_pivots
from spdsl.structures.eigen.exact import EigenvalueBound, searches
from spdsl.structures.eigen.pivots import can_search
from spdsl.structures.eigen.points import NOTHING, SparseVector
from spdsl.structures.eigen.ratio_match import Ellipsoids, match_ratio
from spdsl.structures.eigen.shared import SharedSearch
from spdsl.structures.eigen.shared_checker import check_shared, is_shared_pca

BESIDE_SEARCH = 0.05  # the share of the general tree, where the search for shared components is exact
# The effort of one start: for each variable in its support, and for each of those times the problem's entries.
START_EFFORT, ENTRY_EFFORT = 6e-4, 1e-8


@dataclass(frozen=True, eq=False)
class Ratio(Structure):
    name = "ratio"
    keeps_runners_up = True
    sphere: Ellipsoids

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        return found if isinstance(found := match_ratio(form), Decline) else cls(found)

    @cached_property
    def _positive(self) -> Ellipsoids | None:
        sphere, problem = self.sphere, self.sphere.problem
        suits = problem.metric is None and problem.components == 1 and not (sphere.infeasible or sphere.counts.grouped)
        return sphere.with_positive_part() if suits else None

    def relaxators(self) -> list[Relaxator]:
        sphere = self.sphere
        if not can_search(len(sphere.index), sphere.problem.budget):
            return []
        if sphere.problem.components > 1 or sphere.counts.grouped:
            general = EigenvalueBound(sphere, "ratio/eigenvalues")
            if not is_shared_pca(sphere):
                return [general]
            general.share = BESIDE_SEARCH if sphere.exact else 1.0
            return [general, SharedSearch(sphere)]
        return searches(sphere, self._positive, self.name)

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [Restarts(sphere, seed) for sphere in (self.sphere, self._positive) if sphere and not sphere.infeasible]

    def checker(self, method: str, header: Certificate) -> Checker:
        if (sphere := self._positive if method.startswith("positive") else self.sphere) is None:
            raise ValueError("the unknowns are not all of one sign")
        return partial(check_shared if method == "shared" else check_pivots, sphere)


class Restarts(Heuristic):
    """Local searches: from the strongest variables, and then in turn from random ones and from part of the best."""

    share = 0.5

    def __init__(self, sphere: Ellipsoids, seed: int) -> None:
        self.sphere, self.problem, self.seed = sphere, sphere.problem, seed
        self._best = NOTHING

    def first_points(self, state: State) -> Iterator[Step]:
        problem, covariance = self.problem, self.problem.covariance
        for point in list(state.suggestions):
            sizes = np.abs(point[self.sphere.columns] * self.sphere.scale).sum(axis=0)
            yield self._search(state, ratio_points.filled(problem, NO_INDEX, sizes, int((sizes > 0).sum())))
        strength = covariance.diagonal if covariance.diagonal.any() else covariance.neighbours_above(0.0)
        for by_power in (True, False):
            yield self._search(state, ratio_points.seeded(problem, NO_INDEX, strength), by_power)

    def improve(self, state: State) -> Iterator[Step]:
        random, size = np.random.default_rng(self.seed), len(self.sphere.index)
        while True:
            for by_power in (True, False):
                yield self._search(state, ratio_points.seeded(self.problem, NO_INDEX, random.random(size)), by_power)
            best = self._best.support
            part = best[random.random(len(best)) < random.random()]
            shaken = ratio_points.filled(self.problem, part, random.random(size), 1)
            yield self._search(state, ratio_points.seeded(self.problem, shaken, random.random(size)))

    def _search(self, state: State, start: Array, by_power: bool = False) -> Step:
        problem, deadline, size = self.problem, state.deadline, len(self.sphere.index)
        found = first = ratio_points.fit(problem, start)
        ray = None
        with suppress(TimeIsUp):  # what was found so far is handed in
            if by_power:
                found = ratio_points.power_steps(problem, found, deadline)
            found = ratio_points.grown(problem, found, deadline)
            ray = self._ray(state, first, found.support)
            found = ratio_points.swaps(problem, found, deadline)
        length = max(1, len(found.support))
        effort = length * (START_EFFORT + ENTRY_EFFORT * length * (size + length**2))
        is_best = found.beats(self._best)
        self._best = found if is_best else self._best
        worth_judging = is_best or (np.isfinite(found.value) and not self.sphere.exact)
        return Step(effort, self.sphere.candidates(found.vector(size)) if worth_judging else (), ray=ray)

    def _ray(self, state: State, feasible: SparseVector, support: Array) -> Ray | None:
        """A proof that the model is unbounded, where W is singular on the support."""
        if self.problem.power < 0 or not np.isfinite(feasible.value):
            return None
        if (flat := self.problem.flat_direction(support)) is None:
            return None
        form, step = state.form, np.zeros(state.form.size)
        step[self.sphere.index[support]] = flat / self.sphere.scale[support]
        base = self.sphere.point(feasible.vector(len(self.sphere.index)))
        for direction in (step, -step):
            point = form.completed(base + direction)
            start = state.accepted(point) if is_ray(form, point, direction) else None
            if start and is_plainly_feasible(state.judge.model, start.assessment):
                return Ray(start, direction)
        return None
