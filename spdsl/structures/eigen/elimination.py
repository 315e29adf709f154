"""El Ghaoui's elimination: solve on the variables of largest variance, and bound what the others could add.

With a penalty, a variable adds at most its variance less the penalty. With a budget, split x into its kept and its
dropped part. If those alone give at most a and t, and the entries between them have a norm of at most c, then x gives
at most the larger eigenvalue of `[a, c; c, t]`. Here t is a trace, and c a Frobenius norm.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, ROUNDING, Array, largest
from spdsl.base.clock import NEVER, Deadline, check_time
from spdsl.conic.duality import Bound
from spdsl.structures.eigen.covariance import SCANNED_ENTRIES, Covariance, SparseEigen
from spdsl.structures.eigen.match import Sphere

KEPT = 2000  # variables of a model; the search starts on so many in a tenth of a second


def most_variables(groups: Array, budget: int) -> int:
    return int(_sum_of_largest(np.bincount(groups), budget))


def _sum_of_largest(values: Array, count: int) -> float:
    return float(values[largest(values, count)].clip(min=0).sum())


class Elimination:
    def __init__(self, problem: SparseEigen, most: int, groups: Array | None = None, needed: Array = NO_INDEX) -> None:
        """Keeps about `most` variables, and those `needed`. With `groups`, the budget and the penalty count these."""
        self.problem, covariance = problem, problem.covariance
        self.groups = np.arange(covariance.size) if groups is None else groups
        variances = covariance.diagonal - covariance.floor
        gains = np.bincount(self.groups, variances) - problem.penalty
        order = np.argsort(-gains, kind="stable")
        useful = (np.cumsum(np.bincount(self.groups)[order]) <= most) & (gains[order] > 0)
        self._dropped = np.setdiff1d(order[max(1, int(useful.sum())) :], self.groups[needed])
        self.kept = np.flatnonzero(np.isin(self.groups, self._dropped, invert=True))
        self._gains = gains[self._dropped]
        self.alone = _sum_of_largest(self._gains, problem.budget)  # t
        self._by_row, self._scanned = variances[self.kept] * self.alone, 0

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance(self.problem.covariance.block(self.kept))

    def coupling(self, deadline: Deadline = NEVER) -> float:
        """c, squared, from the largest entries of the largest rows. With no time to scan a row, its variance serves."""
        covariance, count = self.problem.covariance, most_variables(self.groups, self.problem.budget)
        step = max(1, SCANNED_ENTRIES // covariance.size)
        while self._scanned < len(self.kept) and self.alone and not deadline.passed:
            check_time()
            part = slice(self._scanned, self._scanned + step)
            squares = np.square(covariance.rows(self.kept[part]))
            squares[:, self.kept] = 0.0
            squares.partition(-count, axis=1)
            self._by_row[part], self._scanned = squares[:, -count:].sum(axis=1), part.stop
        return _sum_of_largest(self._by_row, count)

    def whole_bound(self, on_kept: float, deadline: Deadline = NEVER) -> float:
        """From a bound on the objective among the kept variables. With a penalty, the matrix must be semidefinite."""
        if self.problem.penalty:
            bound = self.alone + max(on_kept, min(0.0, self._gains.max(initial=-np.inf)))
        else:
            on_kept = max(on_kept, 0.0)
            bound = (on_kept + self.alone) / 2 + np.hypot((on_kept - self.alone) / 2, np.sqrt(self.coupling(deadline)))
        return float(bound + ROUNDING * abs(bound) + self.problem.covariance.rounding)


@dataclass(frozen=True, eq=False, kw_only=True)
class KeptSphere(Sphere):
    """A sphere with a budget and no penalty, on its kept variables. Its bounds are for them all."""

    elimination: Elimination

    @staticmethod
    def of(sphere: Sphere) -> "KeptSphere":
        if sphere.problem.penalty:
            raise ValueError("with a penalty, the search itself leaves variables out")
        elimination = Elimination(sphere.problem, KEPT)
        problem = replace(sphere.problem, covariance=elimination.covariance, equations=None)
        kept = replace(
            sphere, index=sphere.index[elimination.kept], scale=sphere.scale[elimination.kept], problem=problem
        )
        return KeptSphere(**vars(kept), elimination=elimination)

    @property
    def exact(self) -> bool:
        return False

    def to_form(self, value: float, certified: bool = True) -> Bound:
        return super().to_form(self.elimination.whole_bound(value), certified)

    def from_form(self, value: float) -> float:
        whole = super().from_form(value) - 2 * self.elimination.problem.covariance.rounding
        lead = whole - self.elimination.alone
        return max(0.0, whole - self.elimination.coupling() / lead) if lead > 0 else 0.0
