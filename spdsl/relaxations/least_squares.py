"""The structure of best subset: a sum of squares, with a budget or a penalty on the unknowns' count."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, dense
from spdsl.base.clock import Deadline
from spdsl.engines import best_first, subset_search
from spdsl.engines.perspective import RidgeBounder
from spdsl.engines.regression import Fit, Regression, stepwise
from spdsl.engines.steps import Allowance, Search
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import complete_square
from spdsl.relaxations.sparsity import not_zero, side_constraints, sparsity, strongest

MOST_DENSIFIED = 2e7  # entries
MISFIT = 1e-6  # the share of ||b||^2 that a system's residual must leave to count as one more nonzero


@dataclass(eq=False)
class LeastSquares:
    """The form's objective is at least `constant + unit * (problem's objective at z[index])`."""

    form: NormalForm
    index: Array
    problem: Regression
    unit: float
    constant: float
    exact: bool
    dropped: list[str]
    fill: Callable[[Array], None] | None = None  # sets the unknowns that were projected out
    best: Fit | None = None

    def to_form(self, value: float) -> float:
        return self.constant + self.unit * value

    def fit(self, deadline: Deadline) -> Fit:
        self.best = self.best or stepwise(self.problem, deadline=deadline)
        return self.best

    def point(self, x: Array) -> Array:
        point = self.form.point_with(self.index, x)
        if self.fill:
            self.fill(point)
        return point

    def candidates(self, x: Array) -> list[Array]:
        return [self.point(x)]

    def first_vector(self, deadline: Deadline, afresh: bool = False) -> Array:
        return (stepwise(self.problem, deadline=deadline) if afresh else self.fit(deadline)).vector(len(self.index))

    def rounded_vector(self, values: Array, deadline: Deadline, warm: bool = False) -> Array:
        support = strongest(np.abs(values) * np.sqrt(self.problem.lengths), self.problem.budget)
        found = stepwise(self.problem, support, deadline)
        self.best = found if self.best is None or found.beats(self.best) else self.best
        return self.best.vector(len(self.index))

    def searches(self, allowance: Allowance, deadline: Deadline) -> tuple[list[Search], list[Search]]:
        problem, found = self.problem, []
        start = self.best or problem.fit(NO_INDEX)
        if ridge := bool((problem.ridge > 0).all()):
            found.append(best_first.search(RidgeBounder(problem, deadline), start, allowance))
        if problem.size <= (subset_search.LARGEST_WITH_RIDGE if ridge else subset_search.LARGEST):
            found.append(subset_search.SubsetSearch(problem, start, allowance, deadline).prove())
        return found, []


def match_least_squares(form: NormalForm) -> LeastSquares | None:
    function, linked = form.objective, form.mask(form.links.variable)
    variables = function.index
    sparse = linked[variables] & not_zero(form, variables)
    if not sparse.any() or function.is_diagonal:
        return None
    ridge, rest = function.diagonal, function.linear
    if function.factor is not None and function.matrix is None and form.is_indicator[rest.cols].all():
        if (ridge < 0).any() or (function.weights < 0).any() or _too_sparse(function.factor):
            return None
        unit = float(function.weights.max())
        roots = np.sqrt(function.weights / unit)
        matrix, target = dense(function.factor), -function.offset * roots
        matrix = matrix if (roots == 1).all() else matrix * roots[:, None]
    else:
        if function.squares is None or len(function.squares[0]) * len(variables) > MOST_DENSIFIED:
            return None
        residuals, rest = function.squares
        residuals, rest = complete_square(residuals.dense(variables), variables, residuals.const, rest)
        if not form.is_indicator[rest.cols].all() or len(residuals) == 0:
            return None
        matrix, target, ridge, unit = residuals.dense(variables), -residuals.const, np.zeros(len(variables)), 1.0
    counts = sparsity(form, variables[sparse])
    dropped = side_constraints(form, counts, np.zeros(len(form.equalities), dtype=bool))
    free = ~linked[variables] & not_zero(form, variables)
    columns, fill = matrix if sparse.all() else matrix[:, sparse], None
    if free.any():
        columns, target, fill = _projected(
            columns, target, matrix[:, free], ridge[free] / unit, variables[sparse], variables[free]
        )
    problem = _regression(columns, target, ridge[sparse] / unit, counts.penalty / unit, counts.budget)
    return LeastSquares(
        form, variables[sparse], problem, unit, float(rest.const[0]), counts.exact and not dropped, dropped, fill
    )


def is_count_under_equations(form: NormalForm) -> bool:
    function = form.objective
    return bool(function.is_linear and form.is_indicator[function.linear.cols].all() and form.equalities.const.any())


def match_equations(form: NormalForm) -> LeastSquares | None:
    """The sparsest solution of linear equations, bounded by least squares with a small penalty.

    A solution's value there is its count times the penalty, so no count can be below the optimum over the penalty.
    """
    if not is_count_under_equations(form):
        return None
    function, linked = form.objective, form.mask(form.links.variable[form.links.variable < form.own])
    rows = form.equalities[np.flatnonzero(form.equalities.within(linked))]
    index = rows.variables
    if not rows.const.any() or len(rows) * len(index) > MOST_DENSIFIED:
        return None
    index = index[not_zero(form, index)]
    counts = sparsity(form, index)
    if counts.penalty == 0:
        return None
    matrix = rows.without(~form.mask(index)).dense(index)
    # Whitening the rows changes no solution, and makes the residual of a near miss mean the same in any units.
    balanced = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    lengths = np.maximum(np.linalg.norm(balanced, axis=1), 1e-150)
    balanced /= lengths[:, None]
    gram = balanced @ balanced.T
    whiten = np.linalg.inv(np.linalg.cholesky(gram + 1e-6 * np.eye(len(gram)))) / lengths
    target = whiten @ -rows.const
    if (penalty := MISFIT * float(target @ target)) == 0:
        return None
    problem = _regression(whiten @ matrix, target, np.zeros(len(index)), penalty, counts.budget)
    # A hundredth of a count covers the search's rounding, which the small penalty magnifies.
    return LeastSquares(
        form, index, problem, counts.penalty / penalty, function.constant - 0.01 * counts.penalty, False, []
    )


def _too_sparse(factor: Array) -> bool:
    return not isinstance(factor, np.ndarray) and factor.shape[0] * factor.shape[1] > MOST_DENSIFIED


def _regression(matrix: Array, target: Array, ridge: Array, penalty: float, budget: int) -> Regression:
    return Regression(matrix, target, ridge, penalty, budget, np.einsum("ij,ij->j", matrix, matrix))


def _projected(
    columns: Array, target: Array, others: Array, ridge: Array, index: Array, free: Array
) -> tuple[Array, Array, Callable[[Array], None]]:
    """Take out the columns that no card counts, such as an intercept."""
    others = np.vstack([others, np.diag(np.sqrt(ridge))[ridge > 0]])
    extra = len(others) - len(columns)
    columns, target = np.pad(columns, ((0, extra), (0, 0))), np.pad(target, (0, extra))
    unit = np.maximum(np.linalg.norm(others, axis=0), 1e-300)
    left, values, right = np.linalg.svd(others / unit, full_matrices=False)
    kept = values > 1e-11
    basis, inverse = left[:, kept], right[kept].T / values[kept] / unit[:, None]
    along = basis.T @ columns

    def fill(point: Array) -> None:
        point[free] = inverse @ (basis.T @ target - along @ point[index])

    rest = columns - basis @ along
    rest[:, np.linalg.norm(rest, axis=0) <= 1e-13 * np.linalg.norm(columns, axis=0)] = 0.0
    return rest, target - basis @ (basis.T @ target), fill
