"""nuclear: `||E||_* <= M rank(E)`, for a derived bound M on the spectral norm of E.

Valid because the nuclear norm is a sum of rank(E) singular values, each at most M.
"""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder, ConeProgram
from spdsl.model.atoms import Spectral
from spdsl.model.atoms.matrices import semidefinite_blocks
from spdsl.passes import convex
from spdsl.passes.form import Epigraph
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline


def nuclear(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if not form.ranks:
        return Decline("the model has no rank")
    if not form.objective.convex:
        return Decline("the objective is not convex")
    notes = []

    def build() -> ConeProgram:
        out = context.bounded_start()
        for rank in form.ranks:
            limits = _spectral_limits(context, rank)
            for output, entries, limit in zip(rank.output, matrices(rank), limits, strict=True):
                if np.isfinite(limit):
                    first, second = enclose(out, entries, rank.atom.shape, (limit, limit))
                    norm = Affine.of(np.append(np.diag(first), np.diag(second))).sum() * 0.5
                    out.nonneg(Affine.of([output]) * limit - norm, f"||E||_* <= M * {rank.label}")
                else:
                    notes.append(
                        f"no finite bound follows for the matrix in {rank.label}, so its nuclear norm only "
                        "finds points; a limit on its norm would give one"
                    )
        return out.build(convex.add_objective(out, form.objective))

    sides = [sum(rank.atom.shape) for rank in form.ranks]
    maths = ["[W1, E; E', W2] >> 0", "(trace(W1) + trace(W2)) / 2 <= M * rank(E), for a derived bound M on ||E||_2"]
    entries = found.entries + sum(side**2 for side in sides)
    return Relaxation(maths, build, entries, found.sides + sides, context.not_convex(), notes, needs_bounds=True)


def matrices(rank: Epigraph) -> list[Affine]:
    return [rank.argument[rows] for rows in np.arange(len(rank.argument)).reshape(rank.atom.count, -1)]


def enclose(
    out: Builder,
    entries: Affine,
    shape: tuple[int, int],
    limits: tuple[float, float] = (np.inf, np.inf),
    maths: str = "[W1, E; E', W2] >> 0",
) -> tuple[Array, Array]:
    """W1 and W2 with `[W1, E; E', W2] >> 0`. The least mean of their traces is the nuclear norm of E."""
    first, second = (out.symmetric(size, box=(-limit, limit)) for size, limit in zip(shape, limits, strict=True))
    semidefinite_blocks(out, Affine.of(first), entries, Affine.of(second), shape, maths)
    return first, second


def _spectral_limits(context: Context, rank: Epigraph) -> Array:
    form, rows = context.form, rank.argument.merged()
    lower, upper = rows.interval(*context.box)
    limits = rank.atom.size(lower, np.maximum(-lower, upper))
    for each in form.epigraphs:
        if isinstance(each.atom, Spectral) and each.atom.shape == rank.atom.shape and each.argument.same_as(rows):
            limits = np.minimum(limits, context.box[1][each.output])
    for ball in context.survey.balls:
        if rows.within(form.mask(ball.index)).all() and (rows.row_counts() <= 1).all() and not rows.const.any():
            stretch = np.bincount(rows.cols, rows.vals**2, form.size)[ball.index] / ball.scale**2
            limits = np.minimum(limits, np.sqrt(stretch.max()))
    return limits
