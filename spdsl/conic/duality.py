"""Bounds from dual points. Nothing here trusts a solver, or needs one.

For y in the dual cone and any feasible z, `y @ rows(z) >= 0`. So with `r = cost - A'y`,

    cost @ z  >=  r @ z - y @ b,

and the least `r @ z` over a box that holds z turns any y into a bound. An unknown with no box needs a residual of
zero. One that is zero to rounding is exactly zero for coefficients that differ by rounding: such a bound is given, but
is not certified.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, Array
from spdsl.base.precise import Precise
from spdsl.conic.intervals import implied_box
from spdsl.conic.program import ConeProgram

MARGIN = ROUNDING / 2  # of the terms' size, taken off every bound
CANCELLED = 8 * EPS  # of its own terms: a residual this small is zero
LONG_SUM = 500  # terms; in fewer, rounding stays under that
WORTH_THE_DOUBT = 1e-7  # how much higher, relatively, a bound must be to displace a certified one


@dataclass(frozen=True, slots=True)
class Bound:
    """A lower bound on a minimum: infinite if nothing is feasible.

    Unless certified, it is exact for a model whose coefficients differ from the user's by rounding.
    """

    value: float
    certified: bool

    def __or__(self, other: "Bound") -> "Bound":
        """A bound on the union of two parts."""
        return Bound(min(self.value, other.value), self.certified and other.certified)

    def __and__(self, other: "Bound") -> "Bound":
        """The better of two bounds on one part."""
        sure, unsure = (self, other) if self.certified else (other, self)
        if sure.certified == unsure.certified:
            return self if self.value >= other.value else other
        slack = WORTH_THE_DOUBT * abs(sure.value) if np.isfinite(sure.value) else 0.0
        return unsure if unsure.value > sure.value + slack else sure


NO_BOUND = Bound(-np.inf, certified=True)
INFEASIBLE = Bound(np.inf, certified=True)


def total(bounds: Sequence[Bound]) -> Bound:
    """A bound on a sum, from those on its terms."""
    values, certified = [each.value for each in bounds], all(each.certified for each in bounds)
    if not np.isfinite(values).all():
        return Bound(np.inf, certified) if np.inf in values else NO_BOUND
    return Bound(sum(values) - MARGIN * float(np.abs(values).sum()), certified)


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """`constant + residual @ z`, which lies below the objective at every feasible z."""

    constant: float
    residual: Array
    constant_size: float
    residual_sizes: Array

    @property
    def cancelled(self) -> Array:
        return np.abs(self.residual) <= CANCELLED * self.residual_sizes


def lagrangian(program: ConeProgram, dual: Array) -> Lagrangian:
    dual, rows = program.cones.into_dual(dual), program.rows
    function = _in_plain_arithmetic(program, dual)
    if len(rows) < LONG_SUM:
        return function
    # The rounding of a long sum would hide whether its residual has been cancelled.
    close = np.abs(function.residual) < len(rows) * EPS * function.residual_sizes
    doubtful = close & (np.bincount(rows.cols, minlength=program.size) >= LONG_SUM)
    if not doubtful.any():
        return function
    own = rows.without(~doubtful)
    sums = Precise.of(own.vals * dual[own.rows]).group_sums(own.cols, program.size).high
    return replace(function, residual=np.where(doubtful, program.cost - sums, function.residual))


def _in_plain_arithmetic(program: ConeProgram, dual: Array) -> Lagrangian:
    rows = program.rows
    sizes = program.cones.entry_sizes(dual)
    return Lagrangian(
        program.offset - float(dual @ rows.const),
        program.cost - rows.transposed_times(dual, program.size),
        abs(program.offset) + float(np.abs(dual) @ np.abs(rows.const)),
        np.abs(program.cost) + rows.transposed_times(sizes, program.size, absolute=True),
    )


def least(program: ConeProgram, function: Lagrangian, box: tuple[Array, Array]) -> Bound:
    """The function's least value over a box and the program's trace limits, less rounding."""
    if (box[0] > box[1]).any():
        return INFEASIBLE
    residual, doubt = function.residual, MARGIN * function.residual_sizes
    with np.errstate(over="ignore", invalid="ignore"):
        terms = np.fmin(*(residual * end - doubt * np.abs(end) for end in box))
    falls = ((box[0] == -np.inf) & (residual > -doubt)) | ((box[1] == np.inf) & (residual < doubt))
    terms = np.where(function.residual_sizes == 0, 0.0, np.where(falls | np.isnan(terms), -np.inf, terms))
    constant = function.constant - MARGIN * function.constant_size
    sure = Bound(constant + _with_traces(program, function, terms), certified=True)
    forgiven = np.where(function.cancelled, 0.0, terms)
    return sure & Bound(constant + _with_traces(program, function, forgiven), certified=False)


def _with_traces(program: ConeProgram, function: Lagrangian, terms: Array) -> float:
    """The sum of the terms, or more where a limit on a trace says more than the box."""
    residual, terms = function.residual, terms.copy()
    for index, limit in program.traces:
        own = index if index.ndim == 1 else index[np.triu_indices(len(index))]
        values = (
            residual[index] if index.ndim == 1 else np.linalg.eigvalsh(residual[index] * (1 + np.eye(len(index))) / 2)
        )
        by_trace = limit * (values.min(initial=0.0) - MARGIN * function.residual_sizes[own].max(initial=0.0))
        if len(own) and by_trace > terms[own].sum():
            terms[own] = by_trace / len(own)
    return float(terms.sum())


def aimless(program: ConeProgram) -> ConeProgram:
    """The program with no objective. Any bound above zero on it shows that nothing is feasible."""
    return replace(program, cost=np.zeros(program.size), offset=0.0)


@dataclass(frozen=True, eq=False)
class DualPoint:
    """A certificate: it gives a valid bound, whatever it holds."""

    dual: Array
    ceiling: float = np.inf  # points above this objective need no other bound, and the rest lie in a smaller box
    infeasible: bool = False  # the dual is a ray
    _last: list[tuple[ConeProgram, Lagrangian]] = field(default_factory=list, init=False, repr=False)

    def function(self, program: ConeProgram) -> Lagrangian:
        """It is kept, since a node wants it for its bound and again for its reduced costs."""
        if not (self._last and self._last[0][0] is program):
            self._last[:] = [(program, lagrangian(aimless(program) if self.infeasible else program, self.dual))]
        return self._last[0][1]

    def bound(self, program: ConeProgram) -> Bound:
        if self.infeasible:
            return self._infeasibility(program)
        box = implied_box(program, self.ceiling) if np.isfinite(self.ceiling) else program.box
        found = least(program, self.function(program), box)
        return replace(found, value=min(self.ceiling, found.value))

    def _infeasibility(self, program: ConeProgram) -> Bound:
        function = self.function(program)
        found = least(program, function, program.box)
        if not (found.value > 0 and found.certified):
            found &= least(program, function, implied_box(program))
        return Bound(np.inf, found.certified) if found.value > 0 else NO_BOUND
