"""Newton's method on the conditions of optimality, from a solver's answer.

Solvers stop at about nine digits of the objective's terms. Logarithms often cancel to an optimum at or near zero, as a
divergence does, and then all sixteen are needed. Nothing here is trusted: the outcome is judged like any other answer.
"""

import numpy as np

from spdsl.base.arrays import EPS, Array, Matrix, peak
from spdsl.base.clock import Deadline
from spdsl.conic.program import ConeProgram

ROUNDS = 6  # Newton's method needs no more from a solver's answer
DAMPING = 1e-12  # so that a step exists where the optimum is not unique
STRAY = 1e-12  # a result that lies further outside its cones than this has met the equations in the wrong place
MOST_SECONDS = 1.0  # for one factorisation, which cannot be stopped


def refined(program: ConeProgram, point: Array, dual: Array, deadline: Deadline) -> tuple[Array, Array]:
    """For a scaled standard form. The answer comes back unchanged unless the method converges."""
    from scipy.sparse.linalg import splu

    if not (np.isfinite(point).all() and np.isfinite(dual).all()) or _seconds(program) > min(
        MOST_SECONDS, deadline.remaining / 4
    ):
        return point, dual
    both, best, least = np.append(point, dual), np.append(point, dual), np.inf
    for _ in range(ROUNDS):
        values, slopes = _conditions(program, *np.split(both, [program.size]))
        if not peak(values) < least or not np.isfinite(slopes.data).all():
            break
        best, least = both, peak(values)
        if least < 4 * EPS or deadline.passed:
            break
        try:
            both = both - splu(slopes, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=1e-3).solve(values)
        except RuntimeError:  # singular
            break
    new_point, new_dual = np.split(best, [program.size])
    stray = max(program.cones.outside(program.rows.at(new_point)), peak(program.cones.into_dual(new_dual) - new_dual))
    return (new_point, new_dual) if max(stray, least) < STRAY * max(1.0, peak(best)) else (point, dual)


def _seconds(program: ConeProgram) -> float:
    """Ordering a row or a column takes the square of its length, and each semidefinite block fills in."""
    lengths = np.append(program.rows.row_counts(), np.bincount(program.rows.cols)).astype(float)
    return float(3e-9 * lengths @ lengths + 4e-11 * np.sum(program.cones.semidefinite.astype(float) ** 6))


def _conditions(program: ConeProgram, point: Array, dual: Array) -> tuple[Array, Matrix]:
    """The dual's equations and then each cone's complementarity, with their derivatives by the point and the dual."""
    from scipy.sparse import block_array, block_diag, eye_array

    matrix, rows = program.matrix, program.rows.at(point)
    values, by_rows, by_dual = zip(
        *(cone.complementarity(rows[own], dual[own]) for cone, own in program.cones.parts), strict=True
    )
    slopes = block_array([[None, -matrix.T], [block_diag(by_rows, format="csr") @ matrix, block_diag(by_dual)]])
    damped = slopes + DAMPING * eye_array(slopes.shape[0])
    return np.concatenate([program.cost - dual @ matrix, *values]), damped.tocsc()
