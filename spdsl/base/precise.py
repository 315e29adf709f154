"""Double-double arithmetic on arrays: about 30 digits, for the few sums whose terms cancel."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, Matrix, group_sums

HALF_MANTISSA = 2.0**27 + 1  # Dekker's constant, which splits a double into two halves whose products are exact


@dataclass(frozen=True, eq=False)
class Precise:
    """The unevaluated sum `high + low`. `high` alone is that sum, correctly rounded."""

    high: Array
    low: Array

    @staticmethod
    def of(values: Array) -> "Precise":
        return Precise(values, np.zeros(np.shape(values)))

    def __add__(self, other: "Precise") -> "Precise":
        leading = _exact_sum(self.high, other.high)
        return _exact_sum(leading.high, leading.low + self.low + other.low)

    def __neg__(self) -> "Precise":
        return Precise(-self.high, -self.low)

    def __mul__(self, other: "Precise") -> "Precise":
        product = self.high * other.high
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        error = ((a * c - product) + a * d + b * c) + b * d
        return _exact_sum(product, _finite(error + self.high * other.low + self.low * other.high))

    def __matmul__(self, other: "Precise") -> "Precise":
        return product(self.high, other.high) + Precise.of(self.high @ other.low + self.low @ other.high)

    def group_sums(self, groups: Array, count: int) -> "Precise":
        """Parts that are whole multiples of one power of two add up with no error, so they are taken off twice."""
        rest, total = self.high.ravel(), Precise.of(np.zeros(count))
        for _ in range(2):
            part = _leading_bits(rest, 4 * group_sums(groups, np.abs(rest), count)[groups])
            rest, total = rest - part, total + Precise.of(group_sums(groups, part, count))
        return total + Precise.of(group_sums(groups, rest + self.low.ravel(), count))


def product(left: Matrix, right: Array) -> Precise:
    """`left @ right`, for a sparse matrix or a batch of dense ones, by Ozaki's scheme.

    Each factor is cut into slices so short that BLAS multiplies them with no error.
    """
    if not isinstance(left, np.ndarray):
        return _sparse_product(left.tocoo(), right)
    balance = _power_of_two(np.abs(right).max(axis=-1, keepdims=True, initial=0.0))
    left, right = left * balance.swapaxes(-1, -2), right / balance
    headroom = 2.0 ** np.ceil((55 + np.log2(max(1, left.shape[-1]))) / 2)
    (a, b, c), (d, e, f) = _slices(left, -1, headroom), _slices(right, -2, headroom)
    return Precise.of(a @ d) + Precise.of(a @ e) + Precise.of(b @ d) + Precise.of(a @ f + b @ (e + f) + c @ right)


def _sparse_product(entries: Matrix, right: Array) -> Precise:
    height, flat = entries.shape[0], np.moveaxis(right, -2, -1).reshape(-1, right.shape[-2])
    terms = Precise.of(entries.data) * Precise.of(flat[:, entries.col])
    sums = terms.group_sums((entries.row + height * np.arange(len(flat))[:, None]).ravel(), height * len(flat))
    shape = (*right.shape[:-2], right.shape[-1], height)
    return Precise(*(np.moveaxis(part.reshape(shape), -1, -2) for part in (sums.high, sums.low)))


def _slices(matrix: Array, axis: int, headroom: float) -> tuple[Array, Array, Array]:
    first = _leading_bits(matrix, headroom * np.abs(matrix).max(axis=axis, keepdims=True, initial=0.0))
    rest = matrix - first
    second = _leading_bits(rest, headroom * np.abs(rest).max(axis=axis, keepdims=True, initial=0.0))
    return first, second, rest - second


def _leading_bits(values: Array, ceiling: Array) -> Array:
    """The values, rounded to the last bit of a number as large as `ceiling`."""
    anchor = _power_of_two(ceiling)
    return (values + anchor) - anchor


def _power_of_two(sizes: Array) -> Array:
    return np.ldexp(1.0, np.minimum(np.frexp(sizes)[1], 1022))


def _exact_sum(first: Array, second: Array) -> Precise:
    total = first + second
    taken = total - first
    return Precise(total, _finite((first - (total - taken)) + (second - taken)))


def _halves(values: Array) -> tuple[Array, Array]:
    spread = HALF_MANTISSA * values
    upper = spread - (spread - values)
    return upper, values - upper


def _finite(errors: Array) -> Array:
    """Near overflow the error terms are lost, and plain arithmetic stands."""
    return np.where(np.isfinite(errors), errors, 0.0)
