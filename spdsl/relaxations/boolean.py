"""boolean: El Ghaoui's semidefinite form, in the indicators alone.

Some y in the unit ball has `A D(u) y = c` exactly when `[sum u_i a_i a_i', c; c', 1]` is semidefinite. For ridge
least squares the same Schur complement gives the optimum on each support. Letting u lie in [0, 1] relaxes both.
"""

import numpy as np

from spdsl.base.arrays import Array, dense, safe_norms, triangular_factor
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.passes import convex
from spdsl.passes.sparsity import Ball
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.search.contract import NodeBound, Request
from spdsl.structures.contract import Decline
from spdsl.structures.least_squares.match import Squares
from spdsl.structures.least_squares.plugin import LeastSquares

CONDITION = 1e6  # of the free columns; they are projected out in floating point, which must not cost the bound


def boolean(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if not len(form.links):
        return Decline("the model has no card")
    if isinstance(structure := found.matches.of(LeastSquares), LeastSquares) and _has_ridge(structure.squares):
        return _ridge(structure.squares)
    linked = form.mask(form.links.variable)
    for ball in found.balls if form.objective.convex else ():
        inside = form.mask(ball.index)
        parts = [
            rows[np.flatnonzero(rows.within(inside) & (rows.row_counts() > 0))]
            for rows in (form.equalities, form.inequalities)
        ]
        away_from_zero = ball.index[(form.lower[ball.index] > 0) | (form.upper[ball.index] < 0)]
        if linked[ball.index].any() and (any(map(len, parts)) or len(away_from_zero)):
            return _in_ball(context, ball, *parts)
    return Decline("needs A x == b or A x <= b in a ball, or least squares with a ridge")


def _bordered(
    out: Builder, columns: Array, weights: Affine, base: Array, border: Affine, corner: Affine, maths: str
) -> None:
    """`[base + sum weights_i a_i a_i', border; border', corner] >> 0`."""
    side = len(columns) + 1
    i, j = np.triu_indices(side - 1)
    doubled = np.where(i == j, 1.0, 2.0)  # the builder takes the symmetric part
    block = weights.then(
        Affine.from_matrix(columns[i] * columns[j] * doubled[:, None], np.arange(len(weights)), base[i, j] * doubled)
    )
    places = np.concatenate([i * side + j, np.arange(side) * side + side - 1])
    out.semidefinite(Affine.stack([block, border * 2.0, corner]).scatter(places, side * side), side, maths)


def _in_ball(context: Context, ball: Ball, equations: Affine, inequalities: Affine) -> Relaxation:
    form, found, index = context.form, context.survey, ball.index
    limited = index[(form.lower[index] > -1 / ball.scale) | (form.upper[index] < 1 / ball.scale)]
    height = min(len(equations) + len(inequalities) + len(limited), len(index))
    maths = "[sum(u_i * a_i * a_i'), c; c', sigma^2] >> 0"

    def build() -> ConeProgram:
        out = convex.start(form, context.box)
        convex.add_constraints(out, form)
        # The rows are replaced by an orthonormal basis of their span, and c by that basis times x.
        rows = (
            np.vstack([dense(part.matrix(index)) for part in (equations, inequalities, Affine.of(limited))])
            / ball.scale
        )
        rows /= np.linalg.norm(rows, axis=1)[:, None]
        _, values, right = np.linalg.svd(rows, full_matrices=False)
        basis = right[values > 1e-10]
        weights = form.cover(index)
        border = Affine.from_matrix(basis * ball.scale, index)
        _bordered(out, basis, weights, np.zeros((len(basis), len(basis))), border, Affine.constant(1.0), maths)
        return out.build(convex.add_objective(out, form.objective))

    dropped = context.not_convex() + context.unranked()
    lines = ["card(x) becomes sum(u), with 0 <= u <= 1", f"{maths}, with c == b or c <= b"]
    return Relaxation(
        lines,
        build,
        found.entries + height**2 * len(index) / 2,
        [*found.sides, height + 1],
        dropped,
    )


def _has_ridge(squares: Squares) -> bool:
    if squares.limit is not None:
        return False
    if not (squares.ridge[squares.counted] > 0).all() or not squares.form.is_indicator[squares.rest.cols].all():
        return False
    free = squares.weighted(squares.free)[:, :-1]
    return not len(squares.free) or bool(np.linalg.cond(free / safe_norms(free, axis=0)) < CONDITION)


def _ridge(structure: Squares) -> Relaxation:
    problem = structure.regression
    height = min(len(problem.target), problem.size + 1)
    maths = "[I + sum(u_i * a_i * a_i') / ridge, b; b', t] >> 0"

    def build() -> ConeProgram:
        joined = np.column_stack([problem.matrix / np.sqrt(problem.ridge), problem.target])
        joined = triangular_factor(joined) if len(joined) > height else joined
        # A congruence that turns the matrix at u = 1 into the identity keeps a small ridge well scaled.
        values, vectors = np.linalg.eigh(joined[:, :-1] @ joined[:, :-1].T)
        shrink = 1 / np.sqrt(1 + np.maximum(values, 0.0))
        joined, total = (vectors * shrink).T @ joined, float(problem.target @ problem.target) or 1.0
        out = Builder()
        chosen, share = (
            Affine.of(out.variables(problem.size, "u", 0.0, 1.0)),
            Affine.of(out.variables(1, "t", box=(0.0, 1.0))),
        )
        out.nonneg(problem.budget - chosen.sum(), "sum(u) <= k")
        _bordered(
            out,
            joined[:, :-1],
            chosen,
            np.diag(shrink**2),
            Affine.constant(joined[:, -1] / np.sqrt(total)),
            share,
            maths,
        )
        return out.build((share * total + chosen.sum() * problem.penalty) * structure.unit + structure.rest.const)

    def read(point: Array, request: Request) -> NodeBound:
        return NodeBound(effort=0.0, suggestions=[structure.point(structure.counted, point[: problem.size])])

    lines = ["minimize t + rho * sum(u), with 0 <= u <= 1 and sum(u) <= k", maths]
    return Relaxation(
        lines,
        build,
        height**2 * problem.size / 2,
        [height + 1],
        structure.dropped,
        read=read,
        has_form=False,
    )
