"""From a normal form to a sum of squares. Equations join it as heavy rows, which are zero at every feasible point."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, dense, peak, safe_norms
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box, NormalForm, QuadraticRow
from spdsl.passes.quadratic import complete_square
from spdsl.passes.sparsity import not_zero, side_constraints, sparsity
from spdsl.search.domains import discrete_rows
from spdsl.structures.contract import Decline
from spdsl.structures.least_squares.regression import Regression

MOST_DENSIFIED = 2e7  # entries
MOST_FREE = 500  # columns under no indicator of their own; every node projects them out
MOST_SIDE_ROWS = 500  # every step of the search reads them; the rest are left to the model
STIFFNESS = 1e5  # of an equation beside the squares; more would cost the Gram matrix its digits
MISFIT = 1e-6  # with no squares: the share of ||b||^2 that a residual must leave to count as one more nonzero


@dataclass(frozen=True, slots=True, kw_only=True)
class Goal:
    """To close a node, show that `squares + penalty * count >= level` however up to `remaining` columns are added."""

    remaining: int
    level: float
    penalty: float
    offset: float  # the least of the objective's other terms
    beyond: float | None = None  # if the squares have a limit: the least objective with more columns than that

    def bound(self, least: float, certified: bool) -> Bound:
        """On the objective, from one on the squares and their penalty."""
        if self.beyond is None:
            return Bound(least + self.offset, certified)
        return Bound(self.beyond, certified) if least >= self.level else Bound(self.offset, certified=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class Squares:
    """For `y = z[index]`, the objective is at least `weights @ (matrix @ y - target)^2 + ridge @ y^2 + rest(z)`.

    With a `limit`, the objective is `rest(z)` alone, and a constraint keeps the squares below that limit.
    """

    form: NormalForm
    index: Array
    matrix: Array
    target: Array
    weights: Array
    ridge: Array
    rest: Affine
    limit: float | None
    indicators: Array  # each column's own; -1 for a free column
    budget: int  # on those indicators
    equations: int  # how many of the rows are equations
    certified: bool
    exact: bool  # it is the whole model
    dropped: list[str]

    @cached_property
    def counted(self) -> Array:
        return np.flatnonzero(self.indicators >= 0)

    @cached_property
    def free(self) -> Array:
        return np.flatnonzero(self.indicators < 0)

    @cached_property
    def charges(self) -> Array:
        """For each of the form's unknowns. A cost that has been moved into the squares is not charged again."""
        return np.maximum(self.rest.dense(np.arange(self.form.size))[0], 0.0)

    @cached_property
    def side_rows(self) -> Affine:
        """Rows `<= 0` on the columns' indicators alone, but for the budget."""
        rows, own = discrete_rows(self.form), self.indicators[self.counted]
        budgets = (rows.row_counts() == len(own)) & (
            rows.interval(self.form.lower, self.form.upper)[1] == len(own) - self.budget
        )
        wanted = rows.within(self.form.mask(own) | (self.form.lower == self.form.upper)) & ~budgets
        return rows[np.flatnonzero(wanted)[:MOST_SIDE_ROWS]]

    def at_node(self, box: Box) -> tuple[Array, Array, float]:
        """The columns that are in, free ones first; those that may still join; and the least of `rest`."""
        counted, usable = self.counted, (box[0][self.index] != 0) | (box[1][self.index] != 0)
        is_on = box[0][self.indicators[counted]] > 0
        chosen = np.concatenate([self.free[usable[self.free]], counted[is_on & usable[counted]]])
        terms = self.rest.vals * np.where(self.rest.vals > 0, box[0][self.rest.cols], box[1][self.rest.cols])
        least = (
            self.rest.const[0] + terms.sum() - ROUNDING * (np.abs(terms).sum() + abs(self.rest.const[0]) * terms.any())
        )
        return chosen, counted[~is_on & usable[counted] & (box[1][self.indicators[counted]] > 0)], float(least)

    def goal(self, box: Box, candidates: Array, offset: float, target: float) -> Goal:
        """There is room for columns in the budget; and if they have a penalty, below the target."""
        most = max(0, min(len(candidates), self.budget - int((box[0][self.indicators[self.counted]] > 0).sum())))
        penalty, room = float(self.charges[self.indicators[candidates]].min(initial=1e300)), max(target - offset, 0.0)
        is_priced_out = most > 0 and room < penalty * most
        if self.limit is None:
            remaining = max(1, int(room / penalty)) if is_priced_out else most
            return Goal(remaining=remaining, level=target - offset, penalty=penalty, offset=offset)
        remaining = int(room / penalty) if is_priced_out else most
        beyond = offset + (remaining + 1) * penalty * (1 - ROUNDING) if is_priced_out else np.inf
        return Goal(remaining=remaining, level=self.limit, penalty=0.0, offset=offset, beyond=beyond)

    def weighted(self, columns: Array) -> Array:
        """These columns and then the target, with the weights and a row for each ridge in them."""
        joined = np.column_stack([self.matrix[:, columns], self.target]) * np.sqrt(self.weights)[:, None]
        ridges = np.sqrt(np.append(self.ridge[columns], 0.0))
        return np.vstack([joined, np.diag(ridges)[ridges > 0]]) if ridges.any() else joined

    def point(self, columns: Array, values: Array) -> Array:
        return self.form.point_with(self.index[columns], values)

    @cached_property
    def unit(self) -> float:
        return float(self.weights.max())

    @cached_property
    def regression(self) -> Regression:
        """The counted columns, with the free ones projected out. Its objective is in units of `unit`."""
        roots, counted = np.sqrt(self.weights / self.unit), self.counted
        columns, target = self.matrix[:, counted] if len(self.free) else self.matrix, self.target * roots
        columns = columns if (roots == 1).all() else columns * roots[:, None]
        if len(self.free):
            others = self.weighted(self.free)[:, :-1]
            left, values, _ = np.linalg.svd(others / safe_norms(others, axis=0), full_matrices=False)
            basis, extra = left[:, values > ROUNDING], len(others) - len(columns)
            whole, target = np.pad(columns, ((0, extra), (0, 0))), np.pad(target, (0, extra))
            columns, target = whole - basis @ (basis.T @ whole), target - basis @ (target @ basis)
            columns[:, np.linalg.norm(columns, axis=0) <= ROUNDING * np.linalg.norm(whole, axis=0)] = 0.0
        penalty = float(self.charges[self.indicators[counted]].min()) / self.unit
        lengths = np.einsum("ij,ij->j", columns, columns)
        problem = Regression(columns, target, self.ridge[counted] / self.unit, penalty, max(self.budget, 0), lengths)
        return problem if self.limit is None else replace(problem, penalty=0.0, limit=self.limit / self.unit)


def match(form: NormalForm) -> Squares | Decline:
    function, own = form.objective, form.own_indicator
    if not len(form.links) or (form.cost[form.is_indicator] < 0).any() or not function.convex:
        return Decline("needs a sum of squares, and card")
    rest, certified, ball = function.linear, True, _residual_ball(form)
    function = function if ball is None else replace(ball.function, linear=rest)
    index = function.index
    rows = _equations(form)
    wider = np.union1d(index, rows.variables)
    wider = wider[not_zero(form, wider)]
    height = len(index) if function.factor is None else function.factor.shape[0]
    densified = len(rows) or not isinstance(function.factor, np.ndarray)
    if (own[wider] < 0).sum() > MOST_FREE or (densified and (height + len(rows)) * len(wider) > MOST_DENSIFIED):
        return Decline("too large for dense columns")
    if not (own[wider] >= 0).any() or (function.is_diagonal and not rows.const.any() and not rest.count):
        return Decline("no entry under card stands in a square or an equation")
    matrix, target, weights, ridge = np.zeros((0, len(index))), np.zeros(0), np.zeros(0), function.diagonal
    # The objective's terms may join its own squares, but not those of a constraint.
    if ball is None and (not function.plainly_convex or form.mask(index)[rest.cols].any()):
        assert function.squares is not None
        residuals, rest = function.squares
        residuals, rest = complete_square(residuals.dense(index), index, residuals.const, rest)
        matrix, target, weights, ridge = residuals.dense(index), -residuals.const, np.ones(len(residuals)), 0 * ridge
        certified = not function.plainly_convex or np.linalg.matrix_rank(matrix) == len(index)
    elif function.factor is not None:
        matrix, target, weights = dense(function.factor), -function.offset, function.weights
    if not np.array_equal(wider, index):
        kept, places = np.isin(index, wider), np.searchsorted(wider, np.intersect1d(index, wider))
        narrow, matrix, diagonal, ridge = matrix, np.zeros((len(matrix), len(wider))), ridge, np.zeros(len(wider))
        matrix[:, places], ridge[places] = narrow[:, kept], diagonal[kept]
    rest, indicators = rest.merged(), own[wider]
    penalty = float(form.cost[indicators[indicators >= 0]].min())
    if len(rows):
        heavy = rows.without(~form.mask(wider)).dense(wider)
        stiffness = _stiffness(heavy, -rows.const, weights @ matrix**2 + ridge, penalty)
        matrix, target, weights = (
            np.vstack([matrix, heavy]),
            np.append(target, -rows.const),
            np.append(weights, stiffness),
        )
    if not (weights * target).any() or not np.isfinite(rest.interval(form.lower, form.upper)[0]).all():
        return Decline("the squares are least at zero, or the objective has other terms")
    counts = sparsity(form, wider[indicators >= 0])
    others = replace(form, quadratics=tuple(row for row in form.quadratics if row is not ball))
    dropped = side_constraints(others, counts, np.zeros(len(form.equalities), dtype=bool))
    plain = counts.exact and form.is_indicator[rest.cols].all() and form.is_count[indicators[indicators >= 0]].all()
    return Squares(
        form=form,
        index=wider,
        matrix=matrix,
        target=target,
        weights=weights,
        ridge=ridge,
        rest=rest,
        limit=None if ball is None else -ball.function.linear.const[0] * (1 + ROUNDING),
        indicators=indicators,
        budget=_budget(form, indicators[indicators >= 0]),
        equations=len(rows),
        certified=bool(certified),
        exact=bool(plain and not dropped),
        dropped=dropped,
    )


def _residual_ball(form: NormalForm) -> QuadraticRow | None:
    """Where the objective is a count, the first constraint such as `||A * x - b||_2 <= e` that keeps x from 0."""
    objective = form.objective
    if not (objective.is_linear and objective.linear.count and form.is_indicator[objective.linear.cols].all()):
        return None
    for row in form.quadratics:
        function = row.function
        is_ball = not row.equality and function.plainly_convex and not function.linear.count
        if is_ball and 0 < -function.linear.const[0] < function.weights @ function.offset**2:
            return row
    return None


def _equations(form: NormalForm) -> Affine:
    """Those in continuous unknowns. With a linear objective, only a cost on the count makes them tell."""
    if form.objective.is_linear and not form.cost[form.is_indicator].any():
        return Affine.constant([])
    return form.equalities[np.flatnonzero(form.equalities.within(~form.two_valued))]


def _stiffness(rows: Array, target: Array, curvature: Array, penalty: float) -> Array:
    """A weight for each equation, which is the same in any units."""
    curved = curvature > 0
    unit = np.sqrt(np.where(curved, curvature, np.inf)) if curved.any() else safe_norms(rows, axis=0)
    lengths = np.linalg.norm(rows / unit, axis=1)
    weights = np.divide(1.0, lengths**2, out=np.zeros(len(rows)), where=lengths > 1e-150)
    return weights * (STIFFNESS if curved.any() else penalty / (MISFIT * (weights @ target**2 or 1.0)))


def _budget(form: NormalForm, indicators: Array) -> int:
    """The most of these indicators that can be 1, by the rows that charge for each indicator in them."""
    rows, is_own = form.inequalities, form.mask(indicators)
    charging = np.flatnonzero(
        rows.within(form.is_indicator) & (rows.interval(0 * form.cost, 1.0 * form.is_indicator)[0] >= rows.const)
    )
    most, uncovered, in_turn = len(indicators), is_own.copy(), 0
    for at in charging[:MOST_SIDE_ROWS]:
        row = rows[[at]].merged().without(~is_own)
        room = -row.const[0] + ROUNDING * 100 * (abs(row.const[0]) + peak(row.vals))
        fitting = int(np.searchsorted(np.cumsum(np.sort(row.vals)), room, side="right"))
        most = min(most, fitting + len(indicators) - row.count)
        if fitting < uncovered[row.cols].sum():
            uncovered[row.cols], in_turn = False, in_turn + fitting
    return min(most, in_turn + int(uncovered.sum()))
