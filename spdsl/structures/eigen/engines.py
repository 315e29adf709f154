"""The engines for the dspca and eigen relaxations, as relaxators at the root; and their certificates' checks."""

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.eigen import dspca, points, psi
from spdsl.structures.eigen.covariance import Covariance
from spdsl.structures.eigen.dspca_admm import leading_vector
from spdsl.structures.eigen.dspca_dual import MOST_COUPLED, DspcaDual, DspcaProblem
from spdsl.structures.eigen.match import Sphere
from spdsl.structures.eigen.points import SparseVector

USUAL_ACCURACY = 1e-4  # where more does not come cheaply
CHEAP_EFFORT = 0.17  # within this an engine goes on to full accuracy unasked
FIRST_LOOK, LONGER = 0.1, 4  # in a search: the effort of a first try, and how much longer each next one is
DRAWS = 32  # of Gaussian rounding; all are scored in one product
PSI_UNIT_SECONDS = 6e-8  # of effort, which counts the entries of A and X at each step
ROUGHEST_ACCURACY = 1e-3  # however wide the gap that is asked for
LAST_LOOK = 1e3  # times the first; an engine that has not converged by then is not asked again
IN_USE = 1e-4  # of the largest entry on X's diagonal: a smaller one is the solver's noise
RANK_SAMPLE = 128  # variables; their eigenvalues take a millisecond
RANK_ONE = 1e-5  # how far the top eigenvalue of such an X may fall short of its trace


class _Engine(Relaxator):
    branches = False
    finest_accuracy: float
    unit_seconds: float

    def __init__(self, sphere: Sphere) -> None:
        self.sphere, self.given = sphere, sphere.problem

    def describe(self) -> tuple[str, str]:
        return "sdp", f"{len(self.sphere.index):,} variables, never formed as cones"

    def known(self, request: Request) -> SparseVector:
        """The best component so far."""
        if self.sphere.infeasible:
            return points.NOTHING
        y = (
            request.best.point[self.sphere.index] * self.sphere.scale
            if request.best and self.sphere.exact
            else np.zeros(0)
        )
        return (
            points.fit(self.given, np.flatnonzero(y))
            if y.any()
            else points.find_component(self.given, request.deadline)
        )

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        if request.final:
            accuracy, effort = request.accuracy or self.finest_accuracy, np.inf
            settle = None if request.accuracy else (USUAL_ACCURACY, CHEAP_EFFORT / self.unit_seconds)
        else:  # as a means, it need be no more accurate than the gap
            allowed = 1 - request.cutoff / request.best.value if request.best and request.best.value else 1.0
            accuracy, effort = (
                request.accuracy or float(np.clip(abs(allowed) / 2, self.finest_accuracy, ROUGHEST_ACCURACY)),
                warm or FIRST_LOOK,
            )
            settle = np.inf, effort / self.unit_seconds
        solved, error = self._solve(request, accuracy, settle)
        solved.converged = error <= 1.01 * (accuracy if request.accuracy or not request.final else USUAL_ACCURACY)
        if not (solved.converged or request.final or request.deadline.passed):
            solved.effort, solved.unfinished, solved.warm = effort, effort < LAST_LOOK * FIRST_LOOK, LONGER * effort
        return solved

    def _solve(self, request: Request, accuracy: float, settle: tuple[float, float] | None) -> tuple[NodeBound, float]:
        raise NotImplementedError

    def rounded(self, supports: list[Array], relaxed: Array, known: SparseVector, request: Request) -> NodeBound:
        fresh = [support for support in supports if not np.array_equal(np.sort(support), known.support)]
        found = points.best_of(
            self.given, fresh, request.deadline, polished=2 * (len(known.support) <= points.LONG_SUPPORT)
        )
        best = points.swaps(self.given, found, request.deadline) if found.beats(known) else known
        return NodeBound(
            effort=self.setup_effort,
            suggestions=() if self.sphere.exact else self.sphere.candidates(relaxed)[:2],
            candidates=self.sphere.candidates(best.vector(len(relaxed))),
        )


class DspcaEngine(_Engine):
    name, recipe = "eigen/dspca", "dspca"
    finest_accuracy, unit_seconds = 1e-8, dspca.UNIT_SECONDS

    def __init__(self, sphere: Sphere) -> None:
        super().__init__(sphere)
        given, side = self.given, len(sphere.index)
        self.problem = DspcaProblem(
            given.covariance, min(given.budget, sphere.l1_limit), given.penalty, given.orthogonal
        )
        self.applies = sphere.l1_limit >= 1 and (
            given.orthogonal is None or given.orthogonal.any(axis=1).sum() <= MOST_COUPLED
        )
        # Effort: the steps on a working set, which stops growing, and passes over the whole matrix.
        self.setup_effort = 2e-3 + min(1.0, 2e-8 * side**2) + 1e-9 * side**2

    def _to_form(self, value: float, dual: DspcaDual) -> Bound:
        if self.sphere.solid and self.sphere.l1_limit < self.given.budget:  # a limit on ||x||_1 does not shrink with x
            value = max(value, self.problem.budget * (dual.top_level(self.problem) - self.problem.penalty))
        return self.sphere.to_form(value)

    def _solve(self, request: Request, accuracy: float, settle: tuple[float, float] | None) -> tuple[NodeBound, float]:
        size, known = len(self.sphere.index), self.known(request)
        if self.sphere.infeasible:
            return NodeBound(
                effort=0.0, bound=self.recheck({}), certificate={}, candidates=self.sphere.candidates(np.zeros(size))
            ), 0.0
        start = known.vector(size) if len(known.support) else np.eye(1, size)[0]
        found = dspca.solve(self.problem, start, accuracy, request.deadline, settle)
        solved = self.points_from(found.working, found.lifted, known, request)
        solved.bound, solved.certificate = self._to_form(found.bound, found.certificate), asdict(found.certificate)
        return solved, found.error

    def points_from(self, index: Array, lifted: Array, known: SparseVector, request: Request) -> NodeBound:
        """Supports from X's diagonal and its leading eigenvector, improved by swaps."""
        leading, weights = leading_vector(lifted), np.maximum(np.diag(lifted), 0.0)
        used = max(1, int((weights > IN_USE * weights.max()).sum())) if self.given.penalty else self.given.budget
        supports = [
            index[largest(scores.round(8), min(self.given.budget, used))] for scores in (np.abs(leading), weights)
        ]
        relaxed = np.zeros(len(self.sphere.index))
        relaxed[index] = leading
        return self.rounded(supports, relaxed, known, request)

    def recheck(self, saved: Certificate) -> Bound:
        if self.sphere.infeasible:
            return self.sphere.to_form(-np.inf)
        working = np.array(saved["working"], dtype=np.intp)
        if not self.applies or len(np.unique(working % self.given.covariance.size)) < len(working):
            raise ValueError("the working set repeats a variable")
        block = np.array(saved["block"], float).reshape(len(working), len(working))
        dual = DspcaDual(working, block, float(saved["level"]), np.array(saved["vector"], float))
        return self._to_form(dual.bound(self.problem), dual)


class PsiEngine(_Engine):
    name, recipe = "eigen/eigen", "eigen"
    finest_accuracy, unit_seconds = 1e-7, PSI_UNIT_SECONDS

    def __init__(self, sphere: Sphere) -> None:
        super().__init__(sphere)
        covariance, self.applies = self.given.covariance, not sphere.counts.grouped
        count = covariance.size
        self.rank = count if covariance.factor is None else len(covariance.factor)  # at most
        rank = _likely_rank(covariance) if self.given.penalty and covariance.factor is None else self.rank
        self.setup_effort = 2e-3 + (2e-6 if self.given.budget < count else 2e-7) * rank * count + 2e-8 * rank**3

    @cached_property
    def reduced(self) -> tuple[psi.PsiProblem, Array, float]:
        """The problem without the variables whose variance is at most rho; which are left; and the shift."""
        if self.sphere.infeasible:
            return psi.PsiProblem(np.zeros((0, 0)), 0.0, None), np.zeros(0, dtype=np.intp), -np.inf
        root, shift = self.given.covariance.root
        variances = np.einsum("ij,ij->j", root, root)
        kept = np.flatnonzero(variances > self.given.penalty)
        if self.sphere.solid:  # over a ball a negative shift would have to scale with x, so it is left out
            shift = max(shift, 0.0) * bool((variances + shift > self.given.penalty).any())
        budget = self.given.budget if self.given.budget < len(kept) else None
        return psi.PsiProblem(root[:, kept], self.given.penalty, budget), kept, shift

    def _solve(self, request: Request, accuracy: float, settle: tuple[float, float] | None) -> tuple[NodeBound, float]:
        (problem, kept, shift), known = self.reduced, self.known(request)
        if len(kept) == 0:
            solved = self.points_from(np.zeros((0, 0)), 0.0, known, request)
            solved.bound, solved.certificate = self.recheck({}), {}
            return solved, 0.0
        start = self.given.covariance.root[0] @ known.vector(self.given.covariance.size)
        found = psi.solve(problem, start, accuracy, request.deadline, settle)
        attained = known.value >= (found.bound + shift) * (1 - accuracy)
        solved = self.points_from(found.certificate.lifted, found.certificate.level, known, request, attained)
        solved.bound, solved.certificate = self.sphere.to_form(found.bound + shift), asdict(found.certificate)
        return solved, found.error

    def recheck(self, saved: Certificate) -> Bound:
        problem, kept, shift = self.reduced
        if not self.applies:
            raise ValueError("card is over groups")
        value = (
            psi.PsiDual(np.array(saved["lifted"], float), float(saved["level"])).bound(problem) if len(kept) else 0.0
        )
        return self.sphere.to_form(value + shift)

    def points_from(
        self, lifted: Array, level: float, known: SparseVector, request: Request, attained: bool = False
    ) -> NodeBound:
        if len(lifted) == 0:
            return self.rounded([], np.zeros(len(self.sphere.index)), known, request)
        (_, kept, shift), root = self.reduced, self.given.covariance.root[0]
        values, vectors = np.linalg.eigh(lifted)
        spread, supports = vectors * np.sqrt(np.maximum(values, 0.0)), []
        for part, draws in () if attained else ((spread[:, -1:], 1), (spread, DRAWS)):
            supports += points.gaussian_supports(self.given, root, part, level, request.seed, draws)
        scores = vectors[:, -1] @ root
        solved = self.rounded(supports, scores / (np.linalg.norm(scores) or 1.0), known, request)
        if self.sphere.exact and self.given.orthogonal is None and self.given.penalty > 0 and shift >= 0:
            solved.notes += self._findings(kept, values[-1])
        return solved

    def _findings(self, kept: Array, top_eigenvalue: float) -> list[str]:
        """El Ghaoui's results, each only where its conditions hold."""
        variances, penalty = self.given.covariance.diagonal, self.given.penalty
        notes = []
        if len(kept) < len(variances):
            notes.append(
                f"{len(variances) - len(kept)} of the {len(variances)} variables have variance at most rho, "
                "and were dropped beforehand"
            )
        if self.given.budget < len(kept):
            return notes
        if top_eigenvalue > 1 - RANK_ONE:
            notes.append("X has rank one, so the bound is tight")
        # His corollary is his theorem, applied to the variables that are left.
        if penalty < variances.max() / (len(kept) + 1) or (
            len(variances) > 1 and penalty < np.sort(variances)[-2] and _falls_fast(variances)
        ):
            notes.append("El Ghaoui's condition on rho holds, so psi / pi <= optimum <= psi")
        return notes


def _likely_rank(covariance: Covariance) -> int:
    """A covariance of few samples shows its rank in any block that is larger than that."""
    if covariance.size <= RANK_SAMPLE:
        return covariance.size
    block = covariance.block(np.linspace(0, covariance.size - 1, RANK_SAMPLE).astype(np.intp))
    rank = int((np.linalg.eigvalsh(block) > covariance.rounding).sum())
    return rank if rank < RANK_SAMPLE else covariance.size


def _falls_fast(variances: Array) -> bool:
    falling = np.sort(variances)[::-1]
    return bool((falling[1:] < falling[0] / np.arange(2, len(falling) + 1)).all())
