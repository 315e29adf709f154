"""The one lifting: X stands for x x', over the unknowns x that are in any quadratic.

Every row added here holds when X is x x' and u is the true pattern of nonzeros, so any choice of them is valid.
"""

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, runs
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import product_interval, square_interval
from spdsl.conic.program import ConeProgram
from spdsl.passes import convex
from spdsl.passes.box import least_objective
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.sparsity import Ball, not_zero, sparsity
from spdsl.relaxations.context import Context, link_by_bounds
from spdsl.search.contract import NodeBound, Request
from spdsl.structures.binary_quadratic.triangles import MOST_IN_TRIANGLES

MOST_PRODUCT_ENTRIES = 2e5  # for products of general inequalities; products of bounds are always taken
DRAWS = 8  # of Gaussian rounding; each may cost a refit
TIED = 0.999  # of the largest eigenvalue: with the next one this near, there is no leading direction


def lifted_unknowns(form: NormalForm) -> Array:
    index = np.unique(
        np.concatenate([NO_INDEX, form.objective.index, *(row.function.index for row in form.quadratics)])
    )
    if form.convex_apart_from_choices:
        return index
    # A compound entry under card joins them, so that holding it at zero tells on X too.
    return np.union1d(index, form.links.variable[form.links.entries.within(form.mask(index))])


def in_triangles(form: NormalForm) -> Array:
    """The lifted unknowns that get triangle inequalities."""
    index = lifted_unknowns(form)
    index = index[(form.two_valued & (form.lower < form.upper))[index]]
    return index if len(index) <= MOST_IN_TRIANGLES else NO_INDEX


def product_factors(context: Context, index: Array) -> Affine:
    """The nonnegative rows that are multiplied in pairs: linear bounds, and linear inequalities while there are few."""
    form, (lower, upper) = context.form, context.linear_box
    low, high = (index[np.isfinite(end[index]) & not_zero(form, index)] for end in (lower, upper))
    factors = [Affine.of(low) - lower[low], upper[high] - Affine.of(high)]
    rows = -form.inequalities[np.flatnonzero(form.inequalities.within(form.mask(index)))]
    if rows.count * (rows.count / 2 + len(low) + len(high)) <= MOST_PRODUCT_ENTRIES:
        factors.append(rows)
    return Affine.stack(factors)


class Lifting:
    def __init__(self, context: Context) -> None:
        self.context, self.form = context, context.form
        self.index = index = lifted_unknowns(self.form)
        self.inside, self.side = self.form.mask(index), len(index)
        self.out = out = convex.start(self.form, context.box)
        lower, upper = context.box[0][index], context.box[1][index]
        self.box = product_interval((lower[:, None], upper[:, None]), (lower[None], upper[None]))
        for end, on_diagonal in zip(self.box, square_interval(lower, upper), strict=True):
            np.fill_diagonal(end, on_diagonal)
        self.matrix = out.symmetric(self.side, "X", self.box)
        i, j = np.triu_indices(self.side)
        out.products = self.matrix[i, j], index[i], index[j]
        self.diagonal = Affine.of(np.diag(self.matrix))
        self.objective = self.linearised(self.form.objective)
        self._add_model()

    def times(self, left: Affine, right: Affine) -> Affine:
        """The product of two affine functions of x, row by row, as an affine function of x and X."""
        left, right = left.merged(), right.merged()
        counts = right.row_counts()
        repeats = counts[left.rows]
        own, other = np.repeat(np.arange(left.count), repeats), runs((np.cumsum(counts) - counts)[left.rows], repeats)
        places = self.matrix[
            np.searchsorted(self.index, left.cols)[own], np.searchsorted(self.index, right.cols)[other]
        ]
        quadratic = Affine(left.rows[own], places, left.vals[own] * right.vals[other], -left.const * right.const)
        return Affine.total([quadratic, left * right.const, right * left.const])

    def linearised(self, function: Quadratic) -> Affine:
        places = np.searchsorted(self.index, function.index)
        if function.is_diagonal:
            return (self.diagonal[places] * function.diagonal).sum() + function.linear
        return (Affine.of(self.matrix[np.ix_(places, places)]) * function.hessian.ravel()).sum() + function.expanded

    def _add_model(self) -> None:
        form, out, index = self.form, self.out, self.index
        for row in form.quadratics:
            (out.zero if row.equality else out.nonneg)(-self.linearised(row.function), f"{row.label}, linear in X")
        equations = form.equalities[np.flatnonzero(form.equalities.within(self.inside))]
        each, every = np.divmod(np.arange(len(equations) * self.side), self.side)
        out.zero(self.times(equations[each], Affine.of(index[every])), "each linear equation times x")
        lower, upper = self.context.linear_box
        exact = (form.two_valued | (form.lower == form.upper))[index]
        for chosen, (low, high), add, maths in (
            (index[exact], (form.lower, form.upper), out.zero, "(x_i - a)(b - x_i) == 0 for x_i in {a, b}"),
            (
                index[~exact & np.isfinite(upper - lower)[index]],
                (lower, upper),
                out.nonneg,
                "(x_i - L_i)(M_i - x_i) >= 0",
            ),
        ):
            add(self.times(Affine.of(chosen) - low[chosen], high[chosen] - Affine.of(chosen)), maths)
        link_by_bounds(out, form, (lower, upper))
        for ball in self.context.survey.balls:
            places = np.searchsorted(index, ball.index)
            out.traces.append((self.matrix[np.ix_(places, places)], float(ball.scale.min()) ** -2))

    def keep_convex_quadratics(self) -> None:
        """Each holds as it is, beside its lifted self. If only that one binds, the multipliers on X vanish, and a bound
        needs no limit on X.
        """
        form, out = self.form, self.out
        for row in form.quadratics:
            if not row.function.is_diagonal and row.function.convex:
                convex.at_most_zero(out, row.function, row.label)
        if not form.objective.is_diagonal and form.objective.convex:
            above = Affine.of(out.variables(1, box=(least_objective(form, (form.lower, form.upper)), np.inf)))
            out.nonneg(above - self.objective, "t >= the objective, linear in X")
            convex.at_most_zero(out, form.objective, "t >= the objective", above)
            self.objective = above

    def add_perspectives(self) -> None:
        links = self.form.links.only(self.form.links.entries.within(self.inside))
        squares = self.times(links.entries, links.entries)
        self.out.squares(
            squares, Affine.of(links.indicator), links.entries, np.arange(len(links)), "x_i^2 <= X_ii * u_i"
        )

    def bordered(self) -> Affine:
        """`[1, x'; x, X]`, row by row."""
        side = self.side + 1
        places = np.zeros((side, side), dtype=np.intp)
        places[1:, 1:], places[0, 1:], places[1:, 0] = self.matrix, self.index, self.index
        return Affine.stack([Affine.constant(1.0), Affine.of(places.ravel()[1:])])

    def add_semidefinite(self, lazy: bool = False) -> None:
        self.out.semidefinite(self.bordered(), self.side + 1, "[1, x'; x, X] >> 0", lazy)

    @property
    def in_sparse_balls(self) -> bool:
        """Whether the ball rows reach all of X. They then hold most of it at zero, with no help from other cones."""
        in_balls = np.concatenate([NO_INDEX, *(ball.index for ball in self.context.survey.balls)])
        return bool((self.form.mask(in_balls) & self.form.mask(self.form.links.variable))[self.index].all())

    def add_products(self, lazy: bool = False) -> None:
        joined = product_factors(self.context, self.index)
        i, j = np.triu_indices(len(joined), 1)
        self.out.nonneg(self.times(joined[i], joined[j]), "products of pairs of linear bounds", lazy)

    def add_triangles(self) -> None:
        """With each two-valued unknown scaled to a sign s, `(s_i + s_j + s_k)^2 >= 1`; and so with any one negated."""
        index = in_triangles(self.form)
        lower, upper, count = self.form.lower[index], self.form.upper[index], len(index)
        signs = (Affine.of(index) - (lower + upper) / 2) * (2 / (upper - lower))
        first, second = np.divmod(np.arange(count**2), max(count, 1))
        products, before = self.times(signs[first], signs[second]).merged(), (first < second).reshape(count, count)
        i, j, k = np.nonzero(before[:, :, None] & before[None])
        a, b, c = products[i * count + j], products[i * count + k], products[j * count + k]
        rows = Affine.stack([a + b + c, a - b - c, b - a - c, c - a - b]) + 1.0
        self.out.nonneg(rows, "triangle inequalities", lazy=True)

    def add_ball_rows(self, linear_only: bool = False) -> None:
        for ball in self.context.survey.balls:
            if self.form.mask(self.form.links.variable)[ball.index].any():
                self._ball_rows(ball, linear_only)

    def _ball_rows(self, ball: Ball, linear_only: bool) -> None:
        form, out, count = self.form, self.out, len(ball.index)
        places = np.searchsorted(self.index, ball.index)
        entries = Affine.of(self.matrix[np.ix_(places, places)]) * np.outer(ball.scale, ball.scale).ravel()
        own = np.arange(count)
        diagonal, (i, j) = entries[own * (count + 1)], np.triu_indices(count, 1)
        sizes, off_diagonal = Affine.of(out.variables(len(i), box=(0.0, 0.5))), entries[i * count + j]
        out.nonneg(Affine.stack([sizes - off_diagonal, sizes + off_diagonal]), "T_ij >= |X_ij|")
        row_norms = diagonal + sizes.scatter(i, count) + sizes.scatter(j, count)
        out.nonneg(form.cover(ball.index).sum() - row_norms.sum(), "||X||_1 <= sum(u)")
        links = form.links.only(form.mask(ball.index)[form.links.variable])
        rows, flags = np.searchsorted(ball.index, links.variable), Affine.of(links.indicator)
        budget = sparsity(form, ball.index).budget
        out.traces.append((sizes.cols, max(0, budget - 1) / 2))
        if linear_only:
            out.nonneg(flags - diagonal[rows], "X_ii <= u_i")
            return
        groups = np.repeat(np.arange(len(rows)), count)
        out.squares(diagonal[rows], flags, entries[rows[:, None] * count + own], groups, "sum_j X_ij^2 <= X_ii * u_i")
        if budget < count:
            out.squares(
                diagonal[rows] * float(budget),
                flags,
                row_norms[rows],
                np.arange(len(rows)),
                "(sum_j |X_ij|)^2 <= k * X_ii * u_i",
            )

    def finish(self) -> ConeProgram:
        program = self.out.build(self.objective)
        zero = ~not_zero(self.form, np.arange(self.form.size))
        return program.restricted(np.where(zero, 0.0, -np.inf), np.where(zero, 0.0, np.inf))


def hints(form: NormalForm, point: Array, matrix: Array, request: Request) -> NodeBound:
    """x itself; X's leading direction, as a symmetric problem leaves x at 0; and draws with mean x and moments X."""
    index, base = lifted_unknowns(form), point[: form.size]
    x = base[index]
    values, vectors = np.linalg.eigh(point[matrix] - np.outer(x, x))
    spread = vectors * np.sqrt(np.maximum(values, 0.0))
    shifts = [0 * x]
    if values[-1] > 1e-6 * (x @ x):
        # The symmetric root, unlike the eigenvectors, does not hang on rounding where eigenvalues tie.
        draws = np.random.default_rng(request.seed).standard_normal((DRAWS, len(x))) @ vectors @ spread.T
        leads = len(x) == 1 or values[-2] < TIED * values[-1]
        shifts = [*((spread[:, -1], -spread[:, -1]) if leads else ()), *shifts, *draws]
    found = np.tile(base, (len(shifts), 1))
    found[:, index] += shifts
    return NodeBound(effort=0.0, suggestions=list(found))
