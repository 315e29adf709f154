"""One conic form, solved again and again as the bounds on its unknowns change."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.backends import driver
from spdsl.backends.highs_backend import Simplex
from spdsl.backends.working_set import LazyRows
from spdsl.base.arrays import Array, group_maxima
from spdsl.base.clock import Deadline
from spdsl.conic.duality import DualPoint, aimless
from spdsl.conic.program import ConeProgram
from spdsl.conic.repair import repaired
from spdsl.conic.scaling import Scaling, by_coefficients

SIMPLEX = "highs"
PAST_CUTOFF = 1e-8  # of the objective's size: the simplex method stops this far beyond, so that rounding leaves enough
AGREEMENT = 1e-7  # of that size: a checked bound further below the simplex method's value is solved for another way


class Session:
    """A linear program keeps its basis; any other keeps its scaling, and the lazy inequalities that it has needed."""

    def __init__(self, program: ConeProgram, solver: str | None = None) -> None:
        self.program, self.solver = program, solver
        self.is_linear = program.cones.kind == "lp" and solver in (None, SIMPLEX) and program.rows.count > 0

    @cached_property
    def scaling(self) -> Scaling:
        found = by_coefficients(self.program)
        if not self.is_linear:
            return found
        rows = self.program.rows  # without their constants, so that a row and its negative stay opposite
        peaks = group_maxima(rows.rows, np.abs(rows.vals) * found.columns[rows.cols], len(rows), 0.0)
        return replace(found, rows=1 / np.where(peaks > 0, peaks, 1.0))

    @cached_property
    def _cuts(self) -> LazyRows:
        return LazyRows(self.program)

    @cached_property
    def _simplex(self) -> Simplex:
        return Simplex(self.scaling.apply(self.program))

    def set_cost(self, cost: Array) -> None:
        self.program = replace(self.program, cost=cost)
        self.scaling = replace(self.scaling, objective=float(np.abs(cost * self.scaling.columns).max()) or 1.0)
        if self.is_linear:
            self._simplex.set_cost(cost * self.scaling.columns / self.scaling.objective)

    def solve(
        self,
        restricted: ConeProgram,
        deadline: Deadline,
        accuracy: float,
        enough: float = np.inf,
        warm: Any = None,
        persistent: bool = False,
    ) -> driver.Solution:
        """`restricted` is the program within a node's bounds, and `warm` comes from an earlier solution."""
        found = self._by_simplex(restricted, deadline, enough, warm) if self.is_linear else None
        if found and self._stands(found, restricted, deadline, enough):
            return found
        part = self._cuts.awake_part(restricted)
        found = driver.solve(part, self.solver, deadline, accuracy, enough, persistent, self.scaling)
        self._cuts.revise(restricted, found, accuracy)
        return found

    def roughly(self, restricted: ConeProgram, deadline: Deadline, accuracy: float) -> driver.Solution:
        """A point and a dual, whether or not they give a bound."""
        if self.is_linear and (found := self._by_simplex(restricted, deadline, np.inf, None)):
            return found
        return driver.solve(restricted, self.solver, deadline, accuracy, -np.inf, False, self.scaling)

    def _stands(self, found: driver.Solution, program: ConeProgram, deadline: Deadline, enough: float) -> bool:
        """Whether the simplex method's dual gives its bound, if need be once it is repaired."""
        assert found.certificate is not None
        scaling, wanted = self.scaling, min(enough, found.value - AGREEMENT * max(abs(found.value), found.unit))
        wanted = enough if np.isnan(wanted) else wanted
        if found.bound.value < wanted and np.isinf(program.box).any():
            scaled, unit = scaling.apply(program), scaling.rows * scaling.objective
            target = aimless(scaled) if found.certificate.infeasible else scaled
            dual = repaired(target, found.certificate.dual / unit, scaled.box, deadline) * unit
            found.certificate = replace(found.certificate, dual=dual)
            found.bound, found.effort = found.certificate.bound(program), found.effort + driver.REPAIRING
        return found.bound.value >= wanted or deadline.passed

    def _by_simplex(self, program: ConeProgram, deadline: Deadline, enough: float, warm: Any) -> driver.Solution | None:
        scaling, simplex = self.scaling, self._simplex
        stop = (enough - program.offset) / scaling.objective
        lower, upper = (end / scaling.columns for end in program.box)  # with both ends, any basis is dual feasible
        raw = simplex.solve(lower, upper, deadline.remaining, warm, stop + PAST_CUTOFF * max(1.0, abs(stop)))
        if raw.dual is None:
            return None
        certificate = DualPoint(raw.dual * scaling.rows * scaling.objective, infeasible=raw.claim == "infeasible")
        found = driver.Solution(SIMPLEX, certificate.bound(program), certificate, warm=simplex.basis)
        found.effort = 4e-4 + 1e-8 * program.rows.count + simplex.pivots * (6e-6 + 1e-9 * program.rows.count)
        found.units, found.unit = scaling.columns, scaling.objective
        if raw.point is not None:
            found.point, found.error, found.violation = raw.point * scaling.columns, 0.0, 0.0
            found.value = float(program.cost @ found.point) + program.offset
        return found
