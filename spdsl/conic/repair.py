"""Move a solver's dual point until its residual vanishes on the unknowns that have no box.

A step is `M A v`, with M the cone's metric at y. It changes each part of y in proportion to its size, so y stays in the
cone to second order, and Newton's method converges. Nothing here is trusted: `duality` judges the outcome.
"""

import numpy as np

from spdsl.base.arrays import Array, Matrix, dense, peak
from spdsl.base.clock import Deadline
from spdsl.conic.duality import lagrangian
from spdsl.conic.program import ConeProgram

ROUNDS = 8  # at most; each takes in the unknowns that the last one upset
LARGEST_DENSE = 1500  # unknowns; beyond this, conjugate gradients
LONG_ROW = 0.1  # of the unknowns
VANISHED = 1e-8  # of its former size: a multiplier that a step leaves this small was meant to be zero
DAMPING = 1e-15  # of the diagonal, for dependent columns
MOST_GROWTH = 1e3  # a step that makes the multipliers this much larger has failed
CG_ACCURACY, CG_STEPS = 1e-8, 300  # the next round mends what is left


def repaired(program: ConeProgram, dual: Array, box: tuple[Array, Array], deadline: Deadline) -> Array:
    """For a scaled program. `box` may be infinite; the dual returned is the last one reached."""
    cones, wanted = program.cones, np.isinf(box[0]) & np.isinf(box[1])
    dual = cones.into_dual(dual)
    for _ in range(ROUNDS):
        function = lagrangian(program, dual)
        residual = function.residual
        falls = ((residual > 0) & (box[0] == -np.inf)) | ((residual < 0) & (box[1] == np.inf))
        if not (falls & ~function.cancelled).any() or deadline.passed:
            break
        wanted |= falls
        columns = program.matrix[:, np.flatnonzero(wanted)].tocsr()
        steps = cones.metric_times(dual, columns)
        moved = dual + steps @ _solved(columns, steps, residual[wanted])
        if not peak(moved) < MOST_GROWTH * (peak(dual) + 1):
            break
        moved[np.abs(moved) < VANISHED * np.abs(dual)] = 0.0
        dual = cones.into_dual(moved)
    return dual


def _product(left: Matrix, right: Matrix) -> Matrix:
    """`left' right`, with the long rows through BLAS."""
    left, right = left.tocsr(), right.tocsr()
    long = np.diff(left.indptr) > LONG_ROW * left.shape[1]
    if not long.any():
        return left.T @ right
    return left[long].toarray().T @ right[long].toarray() + (left[~long].T @ right[~long]).toarray()


def _solved(columns: Matrix, steps: Matrix, right: Array) -> Array:
    """With the matrix `columns' steps`. A large one is never formed, since one long row would fill it."""
    from scipy.sparse.linalg import LinearOperator, cg

    matrix = dense(_product(columns, steps)) if (size := len(right)) <= LARGEST_DENSE else None
    diagonal = np.asarray(columns.multiply(steps).sum(axis=0)).ravel() if matrix is None else matrix.diagonal()
    scale = np.divide(1.0, np.sqrt(np.abs(diagonal)), out=np.zeros(size), where=diagonal > 0)
    if matrix is None:
        turned = columns.T
        operator = LinearOperator((size, size), lambda each: scale * (turned @ (steps @ (scale * each))), dtype=float)
        return scale * cg(operator, scale * right, rtol=CG_ACCURACY, maxiter=CG_STEPS)[0]
    try:
        return scale * np.linalg.solve(scale[:, None] * matrix * scale + DAMPING * size * np.eye(size), scale * right)
    except np.linalg.LinAlgError:
        return np.zeros(size)
