"""Exponential cones `(a, b, c)`: `b exp(a / b) <= c` with b > 0, and the limits of those, `a <= 0 = b <= c`.

The function `b log(c / b)` is concave, so it lies under its tangents: for any r, `a <= (r - 1) b + exp(-r) c`. The
dual cone is made of the multiples of those rows, with any amount more of b: `(-m, v, w)` with `m, w >= 0` and
`v >= m log(m / w) - m`.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import EPS, TINY, Array, Matrix
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Box, Face, Freedoms
from spdsl.conic.cones.triples import Triples, along

STEEPEST = 100.0  # a / b; beyond this a tangent stands in for the curve, so that nothing overflows


@dataclass(frozen=True, eq=False)
class Exponential(Triples):
    count: int

    name, kind = "exponential", "exp"

    @property
    def rows(self) -> int:
        return 3 * self.count

    def outside(self, vector: Array) -> float:
        """The least change that brings a cone inside: to c alone, to a alone, or to the flat side."""
        a, b, c = vector.reshape(-1, 3).T
        with np.errstate(all="ignore"):
            by_c = np.where(b > 0, b * np.exp(a / b) - c, np.inf)
            by_a = np.where((b > 0) & (c > 0), a - b * np.log(c / b), np.inf)
        return float(np.minimum.reduce([by_c, by_a, np.maximum.reduce([a, np.abs(b), -c])]).max())

    def normals(self, vector: Array) -> Array:
        """f is `c - b exp(a / b)`."""
        ratio = _ratio(vector)
        return np.column_stack([-np.exp(ratio), (ratio - 1) * np.exp(ratio), np.ones(self.count)])

    def bends(self, vector: Array) -> Array:
        ratio = _ratio(vector)
        size = np.exp(ratio / 2) / np.sqrt(np.maximum(vector[1::3], TINY))
        return np.column_stack([size, -ratio * size, np.zeros(self.count)])

    def separating(self, vector: Array) -> Array:
        (a, b, c), tangents = vector.reshape(-1, 3).T, self.cutting_normals(vector)
        return (tangents + np.column_stack([0 * a, b < 0, c < 0])).ravel()

    def into_dual(self, vector: Array) -> Array:
        u, v, w = vector.reshape(-1, 3).T
        w = np.maximum(w, 0.0)
        logs = _log_ratio(-u, w)
        weight = np.where((u < 0) & np.isfinite(logs), -u, 0.0)
        logs[weight == 0] = 0.0
        # The logarithm's rounding must not leave the point outside.
        least = weight * (logs - 1 + 2 * EPS * (np.abs(logs) + 1))
        return np.column_stack([-weight, np.maximum(v, least), w]).ravel()

    def entry_sizes(self, dual: Array) -> Array:
        """The middle entry is a difference of terms as large as the first."""
        sizes = np.abs(dual)
        sizes[1::3] += sizes[::3]
        return sizes

    def metric(self, dual: Array) -> Matrix:
        """A change of m, or of w, with the change of v that keeps the room left; and a change of that room."""
        u, v, w = dual.reshape(-1, 3).T
        logs, none, ones = np.where(u < 0, _log_ratio(-u, w), 0.0), np.zeros(self.count), np.ones(self.count)
        directions = [(-ones, logs, none), (none, u, w), (none, ones, none)]
        return along(directions, [-u, w, np.maximum(v + u * (logs - 1), 0)])

    def freedoms(self) -> Freedoms:
        """One factor for a and b, and one for c. Where they differ, a must be sheared."""
        first = (2 * np.arange(self.count)[:, None] + [0, 0, 1]).ravel()
        return Freedoms(first, first, np.full(self.rows, 0.5), 2 * self.count)

    def shear(self, scales: Array) -> Array:
        """With the rows times `scales`, each cone is kept by adding this multiple of its b to its a."""
        return np.log(scales[2::3] / scales[1::3])

    def implied(self, rows: Affine) -> Affine:
        """`b, c >= 0`, and `c >= a + b`."""
        a, b, c = self.entries(rows)
        return Affine.stack([b, c, c - a - b])

    def tangents(self, rows: Affine, box: Box) -> Affine:
        """Where b and c are largest, so that a limit on c gives its logarithm as a limit on a."""
        a, b, c = self.entries(rows)
        with np.errstate(all="ignore"):
            ratio = b.interval(*box)[1] / c.interval(*box)[1]
        usable = np.flatnonzero((ratio > TINY) & (ratio < np.inf))
        return c[usable] * ratio[usable] - b[usable] * (np.log(ratio[usable]) + 1) - a[usable]

    def face(self, rows: Affine, box: Box) -> Face:
        """If b or c cannot be positive, then `a <= 0 = b <= c`."""
        starts = 3 * np.arange(self.count)
        starts = starts[np.minimum(*(rows[starts + at].interval(*box)[1] for at in (1, 2))) <= 0]
        return Face(starts + 1, starts + 2, starts)


def _ratio(vector: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.nan_to_num(vector[::3] / np.maximum(vector[1::3], 0.0)).clip(-STEEPEST, STEEPEST)


def _log_ratio(weight: Array, w: Array) -> Array:
    """`log(weight / w)`, never below the truth by more than rounding."""
    with np.errstate(all="ignore"):
        return np.log(np.maximum(weight / w, TINY))
