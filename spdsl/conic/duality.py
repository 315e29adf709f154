"""Bounds from dual points. Nothing here trusts a solver, or needs one.

For y in the dual cone and any feasible z, `y @ rows(z) >= 0`. So with `r = cost - A'y`,

    cost @ z  >=  r @ z - y @ b,

and the least `r @ z` over a box that holds z turns any y into a bound.
"""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import EPS, Array, group_sums
from spdsl.conic.intervals import implied_box
from spdsl.conic.program import ConeProgram

CANCELLED = 1e-9
ROUNDING = 32 * EPS  # of the terms' size, taken off every bound


@dataclass(frozen=True, slots=True)
class Bound:
    """A lower bound on a minimum: infinite if nothing is feasible. Uncertified, it rests on small residuals."""

    value: float
    certified: bool = True


NO_BOUND = Bound(-np.inf)


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """`constant + residual @ z`, which lies below the objective at every feasible z."""

    constant: float
    residual: Array
    constant_size: float
    residual_sizes: Array


def lagrangian(program: ConeProgram, dual: Array) -> Lagrangian:
    dual, rows = program.cones.into_dual(dual), program.rows
    terms = rows.vals * dual[rows.rows]
    return Lagrangian(
        program.offset - float(dual @ rows.const),
        program.cost - group_sums(rows.cols, terms, program.size),
        abs(program.offset) + float(np.abs(dual) @ np.abs(rows.const)),
        np.abs(program.cost) + group_sums(rows.cols, np.abs(terms), program.size),
    )


def least(program: ConeProgram, function: Lagrangian, box: tuple[Array, Array]) -> float:
    """The function's least value over a box and the program's trace limits, less rounding."""
    if (box[0] > box[1]).any():
        return np.inf
    residual = function.residual
    ends = np.where(residual > 0, box[0], np.where(residual < 0, box[1], 0.0))
    with np.errstate(over="ignore"):
        terms = residual * ends - ROUNDING * function.residual_sizes * np.abs(ends)
    for index, limit in program.traces:
        own = index if index.ndim == 1 else index[np.triu_indices(len(index))]
        values = (
            residual[index] if index.ndim == 1 else np.linalg.eigvalsh(residual[index] * (1 + np.eye(len(index))) / 2)
        )
        by_trace = limit * (values.min(initial=0.0) - ROUNDING * function.residual_sizes[own].max(initial=0.0))
        if len(own) and by_trace > terms[own].sum():
            terms[own] = by_trace / len(own)
    return function.constant + float(terms.sum()) - ROUNDING * function.constant_size


@dataclass(frozen=True, eq=False)
class Certificate:
    """A dual point, and how to make a bound of it. Without `reach`, the bound holds whatever the point is."""

    dual: Array
    ceiling: float = np.inf  # points above this objective need no other bound, and the rest lie in a smaller box
    reach: Array | None = None  # assume that no unknown of an optimal point is larger than this
    infeasible: bool = False  # the dual is a ray

    def bound(self, program: ConeProgram) -> Bound:
        if self.infeasible:
            return self._infeasibility(program)
        function = lagrangian(program, self.dual)
        if self.reach is not None:
            reached = np.clip(-self.reach, *program.box), np.clip(self.reach, *program.box)
            return Bound(least(program, function, reached), certified=False)
        box = implied_box(program, self.ceiling) if np.isfinite(self.ceiling) else program.box
        return Bound(min(self.ceiling, least(program, function, box)))

    def _infeasibility(self, program: ConeProgram) -> Bound:
        function = lagrangian(replace(program, cost=np.zeros(program.size), offset=0.0), self.dual)
        margin = 1e-10 * function.constant_size
        if (
            least(program, function, program.box) > margin
            or least(program, function, box := implied_box(program)) > margin
        ):
            return Bound(np.inf)
        # A free unknown needs a residual of exactly 0. One this small beside its own terms is 0 in data that close.
        cancelled = np.abs(function.residual) <= CANCELLED * function.residual_sizes
        nearly = replace(function, residual=np.where(cancelled, 0.0, function.residual))
        return Bound(np.inf, certified=False) if least(program, nearly, box) > 1e3 * margin else NO_BOUND
