"""matrix_perspective: `||E||_F^2` becomes `trace(T)`, with `[P, E; E', T] >> 0`, `P << I` and `trace(P) <= rank(E)`.

Valid with P the projection on E's columns and T = E' E. It is due to Bertsimas, Cory-Wright and Pauphilet.
"""

from dataclasses import replace

import numpy as np

from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.passes import convex
from spdsl.passes.form import Epigraph
from spdsl.passes.quadratic import Quadratic
from spdsl.relaxations.context import Context, link_by_bounds
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.nuclear import enclose, matrices
from spdsl.structures.contract import Decline


def matrix_perspective(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if not form.ranks:
        return Decline("the model has no rank")
    if not form.objective.convex:
        return Decline("the objective is not convex")
    rows = [row for row in form.quadratics if row.convex]
    functions = [form.objective, *(row.function for row in rows)]
    ranked = [
        (rank, output, entries)
        for rank in form.ranks
        for output, entries in zip(rank.output, matrices(rank), strict=True)
        if any(_ridge(function, entries) for function in functions)
    ]
    if not ranked:
        return Decline("needs ||E||_F^2 in the objective or in a limit, for the E in rank(E)")

    def build() -> ConeProgram:
        out, relaxed = convex.start(form, context.box), functions
        link_by_bounds(out, form, context.box)
        for rank, output, entries in ranked:
            above = _above_squares(out, rank, output, entries)
            relaxed = [_replaced(function, entries, above) for function in relaxed]
        for row, function in zip(rows, relaxed[1:], strict=True):
            convex.at_most_zero(out, function, row.label)
        return out.build(convex.add_objective(out, relaxed[0]))

    sides = [side for rank, _, _ in ranked for side in (sum(rank.atom.shape), rank.atom.shape[0])]
    maths = ["[P, E; E', T] >> 0, P << I, trace(P) <= rank(E)", "trace(T) in place of ||E||_F^2"]
    size = found.entries + sum(side**2 for side in sides)
    return Relaxation(maths, build, size, found.sides + sides, context.not_convex())


def _ridge(function: Quadratic, entries: Affine) -> float:
    """The largest multiple of the entries' sum of squares that the function's diagonal holds."""
    entries = entries.merged()
    if not (entries.count and function.plainly_convex and np.isin(entries.variables, function.index).all()):
        return 0.0
    if entries.row_counts().max() > 1:
        return 0.0
    stretch = np.bincount(entries.cols, entries.vals**2)[entries.variables]
    return float((function.diagonal[np.searchsorted(function.index, entries.variables)] / stretch).min())


def _replaced(function: Quadratic, entries: Affine, above: Affine) -> Quadratic:
    if not (ridge := _ridge(function, entries)):
        return function
    entries, const = entries.merged(), entries.const
    stretch = np.bincount(entries.cols, entries.vals**2, function.index[-1] + 1)[function.index]
    lower_terms = (entries * (2 * const)).sum() - const @ const
    diagonal = np.maximum(function.diagonal - ridge * stretch, 0.0)
    return replace(function, diagonal=diagonal).plus((above - lower_terms) * ridge)


def _above_squares(out: Builder, rank: Epigraph, output: int, entries: Affine) -> Affine:
    side = rank.atom.shape[0]
    projection, squares = enclose(out, entries, rank.atom.shape, (1.0, np.inf), "[P, E; E', T] >> 0")
    out.semidefinite(np.eye(side).ravel() - Affine.of(projection), side, "P << I")
    out.nonneg(Affine.of([output]) - Affine.of(np.diag(projection)).sum(), f"trace(P) <= {rank.label}")
    return Affine.of(np.diag(squares)).sum()
