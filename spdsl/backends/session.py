"""One conic form, solved again and again as the bounds on its unknowns change."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.backends import driver
from spdsl.backends.highs_backend import Simplex
from spdsl.base.clock import Deadline
from spdsl.conic.duality import DualPoint
from spdsl.conic.program import ConeProgram
from spdsl.conic.scaling import Scaling, by_coefficients

SIMPLEX = "highs"
PAST_CUTOFF = 1e-8  # of the objective's size: the simplex method stops this far beyond, so that rounding leaves enough
AGREEMENT = 1e-7  # of that size: a checked bound further below the simplex method's value is solved for another way


class Session:
    """A linear program keeps its basis; any other keeps its scaling."""

    def __init__(self, program: ConeProgram, solver: str | None = None) -> None:
        self.program, self.solver = program, solver
        self.is_linear = program.cones.kind == "lp" and solver in (None, SIMPLEX) and program.rows.count > 0

    @cached_property
    def scaling(self) -> Scaling:
        return by_coefficients(self.program)

    @cached_property
    def _simplex(self) -> Simplex:
        return Simplex(self.scaling.apply(self.program))

    def set_cost(self, cost: Any) -> None:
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
        if self.is_linear and (found := self._by_simplex(restricted, deadline, enough, warm)):
            return found
        return driver.solve(restricted, self.solver, deadline, accuracy, enough, persistent, self.scaling)

    def _by_simplex(self, program: ConeProgram, deadline: Deadline, enough: float, warm: Any) -> driver.Solution | None:
        """None if its answer does not stand up."""
        scaling, simplex = self.scaling, self._simplex
        stop = (enough - program.offset) / scaling.objective
        lower, upper = program.lower / scaling.columns, program.upper / scaling.columns
        raw = simplex.solve(lower, upper, deadline.remaining, warm, stop + PAST_CUTOFF * max(1.0, abs(stop)))
        if raw.dual is None:
            return None
        certificate = DualPoint(raw.dual * scaling.rows * scaling.objective, infeasible=raw.claim == "infeasible")
        found = driver.Solution(SIMPLEX, certificate.bound(program), certificate, warm=simplex.basis)
        found.effort = 2e-4 + 4e-9 * program.rows.count + simplex.pivots * (4e-6 + 1e-9 * program.rows.count)
        found.units, found.unit = scaling.columns, scaling.objective
        if raw.point is not None:
            found.point, found.error = raw.point * scaling.columns, 0.0
            found.value = float(program.cost @ found.point) + program.offset
        close = found.value - found.bound.value <= AGREEMENT * max(abs(found.value), found.unit) < np.inf
        return found if close or found.bound.value >= enough or deadline.passed else None
