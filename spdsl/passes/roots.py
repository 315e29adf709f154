"""Which quadratics under a square root make it a norm."""

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.conic.affine import Affine
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.unknowns import Unknowns


def as_norms(polynomial: Polynomial, unknowns: Unknowns) -> dict[int, Affine]:
    """For each row that is convex and nowhere negative, rows whose squares add up to it."""
    found = {}
    for row in np.flatnonzero(polynomial.quadratic_rows()).tolist():
        if (rows := _squared_rows(polynomial[np.array([row])], unknowns.size)) is not None:
            found[row] = rows
    return found


def _squared_rows(row: Polynomial, size: int) -> Affine | None:
    function = Quadratic.of(row)
    if not function.is_finite():
        return None
    if function.plainly_convex and function.linear.count:  # as x^2 - 2 * x + 1, whose square is still to be completed
        function = Quadratic(function.expanded, function.index, 0 * function.diagonal, matrix=function.hessian)
    if function.squares is None or function.squares[1].count:
        return None
    residuals, least = function.squares[0], float(function.squares[1].const[0])
    if not function.plainly_convex and residuals.const.any():
        # Completing the square left a margin in the constant. At the centre, the products as written need none.
        centre, root = np.zeros(size), residuals.dense(function.index)
        unit = np.maximum(np.linalg.norm(root, axis=0), 1e-100)
        centre[function.index] = -np.linalg.lstsq(root / unit, residuals.const)[0] / unit
        value, noise = _with_noise(row, centre)
        least = value if value < -noise else max(value - noise, 0.0)
    if least < 0:
        return None
    return Affine.stack([residuals, Affine.constant([np.sqrt(least)] if least or not len(residuals) else [])])


def _with_noise(row: Polynomial, point: Array) -> tuple[float, float]:
    """The value, and the most that rounding may have done to it."""
    value, size = row.linear.at(point), row.linear.term_sizes(point)
    for group in row.products:
        factors = group.left, group.left if group.right is None else group.right
        (left, right), (left_size, right_size) = (
            [each.at(point) for each in factors],
            [each.term_sizes(point) for each in factors],
        )
        value = value + group.mix.at(left * right)
        size = size + group.mix.term_sizes(
            np.abs(left) * right_size + np.abs(right) * left_size + ROUNDING * left_size * right_size
        )
    return float(value[0]), ROUNDING * float(size[0])
