"""The dual of a standard form, with its equations solved away.

The dual has one unknown for each row, and one equation for each of the program's unknowns. Where every unknown has a
row of its own to pivot on, only `rows - unknowns` are left: for max-cut's relaxation, n in place of n^2 / 2.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Matrix
from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram

ROUNDS = 3  # of choosing pivots; each adds a term to their inverse
WORTHWHILE = 0.7  # of the unknowns
SMALL_PIVOT = 1e-2
MOST_UNTURNED = 1000  # unknowns; up to here, the program itself is quick enough where its dual may be less accurate


def pivots(program: ConeProgram) -> Array | None:
    """A row for each unknown, such that together they are triangular; None unless the dual is then much smaller."""
    rows, size = program.rows, program.size
    if not 0 < len(rows) - size < WORTHWHILE * size:
        return None
    rows, chosen = rows.merged(), np.full(size, -1)
    for _ in range(ROUNDS):
        waiting = chosen[rows.cols] < 0
        alone = (
            waiting
            & (np.bincount(rows.rows[waiting], minlength=len(rows))[rows.rows] == 1)
            & (np.abs(rows.vals) > SMALL_PIVOT * (size <= MOST_UNTURNED))
        )
        chosen[rows.cols[alone]] = rows.rows[alone]
    return chosen if (chosen >= 0).all() else None


@dataclass(frozen=True, eq=False)
class Dualised:
    """`program` is the dual, in unknowns w. The source's dual point is `spread @ w + base`."""

    program: ConeProgram
    source: ConeProgram
    spread: Matrix
    base: Array
    pivots: Array
    inverse: Any

    def dual(self, values: Array, ray: bool) -> Array:
        return self.spread @ values + self.base * (not ray)

    def point(self, multipliers: Array, ray: bool) -> Array:
        """The dual's own multipliers are the source's rows, but for its equations, which are 0."""
        rows = np.append(np.zeros(self.source.cones.zero), multipliers) - self.source.rows.const * (not ray)
        return self.inverse @ rows[self.pivots]


def dualise(program: ConeProgram) -> Dualised | None:
    from scipy.sparse import diags_array, eye_array, vstack

    if (chosen := pivots(program)) is None:
        return None
    matrix, others = program.matrix.tocsr(), np.setdiff1d(np.arange(len(program.rows)), chosen)
    # The pivot rows are (I - N) D, where N is nilpotent, so their inverse is a short sum.
    reciprocal = diags_array(1 / matrix[chosen].diagonal())
    nilpotent, inverse = eye_array(program.size) - matrix[chosen] @ reciprocal, eye_array(program.size)
    for _ in range(ROUNDS - 1):
        inverse = eye_array(program.size) + nilpotent @ inverse
    inverse = (reciprocal @ inverse).tocsr()
    order = np.argsort(np.append(chosen, others))
    spread = vstack([-(matrix[others] @ inverse).T, eye_array(len(others))]).tocsr()[order]
    base, zero = np.append(program.cost @ inverse, np.zeros(len(others)))[order], program.cones.zero
    endless = np.full(len(others), np.inf)
    rows = Affine.from_matrix(spread[zero:], np.arange(len(others)), base[zero:]).merged()
    dual = ConeProgram(
        program.rows.const @ spread, 0.0, rows, replace(program.cones, zero=0), -endless, endless, (-endless, endless)
    )
    return Dualised(dual, program, spread, base, chosen, inverse)
