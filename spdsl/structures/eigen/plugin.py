"""Sparse PCA, as the search and the checker see it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from spdsl.base.arrays import Array
from spdsl.passes.form import NormalForm
from spdsl.passes.sparsity import strongest
from spdsl.search.contract import Checked, Checker, Heuristic, Relaxator, Step
from spdsl.search.node import Certificate
from spdsl.search.state import State
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.eigen import points
from spdsl.structures.eigen.checker import check_pivots
from spdsl.structures.eigen.elimination import KEPT, KeptSphere
from spdsl.structures.eigen.engines import DspcaEngine, PsiEngine
from spdsl.structures.eigen.exact import EigenvalueBound, PivotRelaxator, Proven, SteppedBound, searches
from spdsl.structures.eigen.match import Sphere, match
from spdsl.structures.eigen.pivots import can_search
from spdsl.structures.eigen.subproblem import worthwhile

SHARES = {"dspca": 0.6, "eigen": 0.1}  # most goes to the relaxation that suits the model
SHARES_WITH_PENALTY = {"eigen": 2.5, "dspca": 0.1}  # under a small penalty `eigen` is nearly always tight
RANDOM_STARTS = 8  # in a round; they step together in one product


@dataclass(frozen=True, eq=False)
class Eigen(Structure):
    name = "eigen"
    keeps_runners_up = True
    sphere: Sphere
    known: tuple[Proven, ...]
    learnt: list[Proven]

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        if isinstance(sphere := match(form), Decline):
            return sphere
        earlier, facts = memory.get(cls.name, (None, []))
        if earlier and earlier.equals(sphere.problem.covariance):  # then all that is known of it carries over
            sphere = replace(sphere, problem=replace(sphere.problem, covariance=earlier))
        else:
            facts = []
        memory[cls.name] = sphere.problem.covariance, facts
        return cls(sphere, tuple(facts), facts)

    @cached_property
    def _positive(self) -> Sphere | None:
        return None if self.sphere.exact or self.sphere.infeasible else self.sphere.with_positive_part()

    @cached_property
    def _kept(self) -> Sphere:
        return KeptSphere.of(self.sphere)

    def relaxators(self) -> list[Relaxator]:
        sphere, problem = self.sphere, self.sphere.problem
        side = 0 if sphere.infeasible else len(worthwhile(problem, np.arange(len(sphere.index))))
        found: list[Relaxator] = []
        if can_search(side, problem.budget):
            found = searches(sphere, self._positive, self.name, self.known, self.learnt)
        elif not sphere.infeasible:
            found = [EigenvalueBound(sphere, "eigen/variances")]
            if not problem.penalty and 2 * problem.budget <= KEPT:
                found += [PivotRelaxator(self._kept, "eigen/kept_pivots"), SteppedBound(self._kept, "eigen/kept_steps")]
            for each in found:
                each.branches, each.setup_effort = False, 0.0
        for recipe, share in (SHARES_WITH_PENALTY if problem.penalty else SHARES).items():
            if engine := self.engine(recipe):
                engine.share = share
                found.append(engine)
        return found

    def engine(self, recipe: str) -> DspcaEngine | PsiEngine | None:
        engine = (
            DspcaEngine(self.sphere) if recipe == "dspca" else PsiEngine(self.sphere) if recipe == "eigen" else None
        )
        return engine if engine and engine.applies else None

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [
            PowerSteps(sphere, seed) for sphere in (self.sphere, self._positive) if sphere and not sphere.infeasible
        ]

    def notes(self) -> list[str]:
        problem = self.sphere.problem
        if (
            not self.sphere.exact
            or self.sphere.infeasible
            or not problem.penalty >= problem.covariance.diagonal.max() > 0
        ):
            return []
        largest = self.sphere.unit * problem.covariance.diagonal.max() * abs(self.sphere.form.report.scale)
        return [f"no variable earns its penalty, so the answer is trivial; the largest variance is {largest:.4g}"]

    def checker(self, method: str, header: Certificate) -> Checker:
        if engine := self.engine(method):
            return lambda box, saved: Checked(engine.recheck(saved))
        if method.startswith("kept"):
            return partial(check_pivots, self._kept)
        if (sphere := self._positive if method.startswith("positive") else self.sphere) is None:
            raise ValueError("the unknowns are not all of one sign")
        return partial(check_pivots, sphere)


class PowerSteps(Heuristic):
    """Truncated power steps and swaps: from the most promising columns, from suggestions, and then from random ones."""

    def __init__(self, sphere: Sphere, seed: int) -> None:
        self.sphere, self.seed = sphere, seed
        self._best, self._warm = points.NOTHING, False

    def _step(self, found: points.SparseVector) -> Step:
        size = len(self.sphere.index)
        effort = 1e-3 + 2e-6 * size + 3e-8 * size * len(found.support)
        if self.sphere.exact and not found.beats(self._best) and np.isfinite(self._best.value):
            return Step(effort)
        self._best = found
        return Step(effort, self.sphere.candidates(found.vector(size)))

    def _from(self, vectors: Array, state: State, polished: int) -> Step:
        problem = self.sphere.problem
        supports = [np.flatnonzero(each) for each in points.truncated_power(problem, vectors, state.deadline)]
        supports.append(strongest(np.abs(vectors[0]), problem.budget))
        return self._step(points.best_of(problem, supports, state.deadline, polished))

    def first_points(self, state: State) -> Iterator[Step]:
        # A neighbouring model's point gets only power steps, since the search follows.
        for point in list(state.suggestions) if self.sphere.exact else ():
            self._warm = True
            yield self._from(point[None, self.sphere.index] * self.sphere.scale, state, polished=0)
        if not (self._warm and state.best):
            self._warm = False
            yield self._step(points.find_component(self.sphere.problem, state.deadline))

    def improve(self, state: State) -> Iterator[Step]:
        if self._warm:
            yield self._step(points.find_component(self.sphere.problem, state.deadline))
        random, size = np.random.default_rng(self.seed), len(self.sphere.index)
        while True:
            starts = np.zeros((RANDOM_STARTS, size))
            starts[np.arange(RANDOM_STARTS)[:, None], random.integers(size, size=(RANDOM_STARTS, 2))] = 0.5**0.5
            yield self._from(starts, state, polished=1)
