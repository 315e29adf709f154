"""Bounds on a subproblem that need no solver: from any dual point, by one eigenvalue; and for a tiny one, by a list.

At a point s, `(b's)^2 >= 1` for any whole b of odd sum, since b's is odd. With three entries of 1 or -1 that is a
triangle inequality, and with five a pentagonal one. Also `(a's)(w's) >= 0` for a row a, if it is an equation or
`w[0] >= sum(|w[1:]|)`. Taking these off the objective, and then `shifts @ (s^2 - 1)`, leaves a form that is at least
its least eigenvalue times the count of spins.
"""

from functools import cache

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, group_sums
from spdsl.conic.duality import INFEASIBLE, NO_BOUND, Bound
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.binary_quadratic.spins import Spins, Subproblem

MOST_LISTED = 13  # spins; listing their signs takes less than one round of the relaxation


def check(spins: Spins, box: Box, saved: Certificate) -> Checked:
    if saved["kind"] == "mirror":
        half = spins.mirror(box, int(saved["spin"]))
        return Checked(NO_BOUND, parts=[half], rest=INFEASIBLE) if half else Checked(NO_BOUND)
    problem = spins.within(box)
    if saved["kind"] == "listed":
        return Checked(listed(problem)[0] if len(problem.kept) <= MOST_LISTED else NO_BOUND)
    return Checked(dual_bound(problem, saved))


def dual_bound(problem: Subproblem, saved: Certificate) -> Bound:
    """The dual point is in terms of all the spins, so it holds for any node."""
    side, rows, members = len(problem.kept), problem.rows, np.asarray(saved["members"], np.intp)
    signs = np.asarray(saved["signs"], np.int8) * problem.sign[members]
    shifts, multipliers, factors = (
        float(saved["unit"]) * np.asarray(saved[name], float) for name in ("shifts", "multipliers", "factors")
    )
    multipliers = np.maximum(multipliers, 0.0) * (signs.sum(axis=1) % 2)
    places, (first, second) = problem.place[members], np.triu_indices(members.shape[1], 1)
    pairs = signs[:, first] * signs[:, second] * multipliers[:, None]
    cuts = group_sums((places[:, first] * side + places[:, second]).ravel(), pairs.ravel(), side**2).reshape(side, side)
    cut_terms = multipliers * ((signs**2).sum(axis=1) - 1)
    shifts = group_sums(problem.place, shifts, side)
    matrix = problem.matrix - cuts - cuts.T - np.diag(shifts)

    factors = factors.reshape(len(rows), len(problem.place))[:, problem.kept]
    factors[:, 0] = np.maximum(factors[:, 0], np.abs(factors[:, 1:]).sum(axis=1))
    if not np.isfinite(matrix).all() or not np.isfinite(factors).all():
        return NO_BOUND
    if problem.is_equation.any():  # their best factors leave only the part of the form that lies in their null space
        factors[problem.is_equation], equations = 0.0, rows[problem.is_equation]
        inverse, form = np.linalg.pinv(equations, rcond=1e-6), matrix - _symmetric(rows.T @ factors)
        factors[problem.is_equation] = inverse.T @ form @ (2 * np.eye(side) - inverse @ equations)
    matrix -= _symmetric(rows.T @ factors)

    sizes = [np.abs(problem.matrix).sum(), 2 * np.abs(pairs).sum(), cut_terms.sum(), np.abs(shifts).sum()]
    margin = side * ROUNDING * (sum(sizes) + np.abs(rows).sum(axis=1) @ np.abs(factors).sum(axis=1))
    margin += problem.slack @ np.abs(factors).sum(axis=1)
    if not np.isfinite(margin):
        return NO_BOUND
    least = shifts.sum() - cut_terms.sum() + side * np.linalg.eigvalsh(matrix)[0]
    return Bound(float(problem.constant + least - margin), certified=True)


def _symmetric(matrix: Array) -> Array:
    return (matrix + matrix.T) / 2


def listed(problem: Subproblem) -> tuple[Bound, Array]:
    """The least value, and the spins that give it."""
    spins = _all_signs(len(problem.kept))
    rows = spins @ problem.rows.T
    allowed = (np.where(problem.is_equation, np.abs(rows), -rows) <= problem.slack).all(axis=1)
    values = np.where(allowed, np.einsum("ij,ij->i", spins @ problem.matrix, spins), np.inf)
    return Bound(problem.constant + float(values.min()), certified=True), spins[values.argmin()]


@cache
def _all_signs(count: int) -> Array:
    return 1.0 - 2 * ((2 * np.arange(2 ** (count - 1))[:, None] >> np.arange(count)) & 1)
