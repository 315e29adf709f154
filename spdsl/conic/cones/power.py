"""Power cones `(x, y, z)`: `x^p y^(1 - p) >= |z|` with `x, y >= 0`, for an exponent 0 < p < 1.

The dual cone is `(u / p)^p (v / (1 - p))^(1 - p) >= |w|`, by the inequality of the weighted means.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import EPS, NO_INDEX, Array, Matrix
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Box, Face, Freedoms, pinched
from spdsl.conic.cones.triples import Triples, along


@dataclass(frozen=True, eq=False)
class Power(Triples):
    exponents: Array

    name, kind = "power", "pow"

    @property
    def rows(self) -> int:
        return 3 * len(self.exponents)

    def _mean(self, x: Array, y: Array) -> Array:
        """Not `y^(1 - p)`: the rounding of that exponent would be multiplied by log(y)."""
        x, y = np.maximum(x, 0.0), np.maximum(y, 0.0)
        return x**self.exponents * np.divide(y, y**self.exponents, out=np.zeros(len(y)), where=y > 0)

    def _room(self, u: Array, v: Array) -> Array:
        """The largest |w| of a dual point, less rounding."""
        return self._mean(u / self.exponents, v / (1 - self.exponents)) * (1 - 4 * EPS)

    def outside(self, vector: Array) -> float:
        """The least change to one entry that brings a cone inside."""
        (x, y, z), p = vector.reshape(-1, 3).T, self.exponents
        size = np.abs(z)
        with np.errstate(all="ignore"):
            by_x = size * (size / np.maximum(y, 0.0)) ** ((1 - p) / p) - x
            by_y = size * (size / np.maximum(x, 0.0)) ** (p / (1 - p)) - y
        return float(np.maximum.reduce([np.fmin.reduce([size - self._mean(x, y), by_x, by_y]), -x, -y]).max())

    def normals(self, vector: Array) -> Array:
        """f is `x^p y^(1 - p) - |z|`."""
        (x, y), p = _positive_factors(vector), self.exponents
        mean = self._mean(x, y)
        return np.column_stack([p * mean / x, (1 - p) * mean / y, np.where(vector[2::3] < 0, 1.0, -1.0)])

    def bends(self, vector: Array) -> Array:
        (x, y), p = _positive_factors(vector), self.exponents
        size = np.sqrt(p * (1 - p) * self._mean(x, y))
        return np.column_stack([size / x, -size / y, 0 * size])

    def separating(self, vector: Array) -> Array:
        (x, y, z), tangents = vector.reshape(-1, 3).T, self.cutting_normals(vector)
        return (tangents + np.column_stack([x < 0, y < 0, 0 * z])).ravel()

    def into_dual(self, vector: Array) -> Array:
        u, v, w = vector.reshape(-1, 3).T
        room = self._room(u, v)
        return np.column_stack([np.maximum(u, 0.0), np.maximum(v, 0.0), np.clip(w, -room, room)]).ravel()

    def entry_sizes(self, dual: Array) -> Array:
        """For w, the most that u and v allow."""
        sizes = np.abs(dual)
        sizes[2::3] = self._room(sizes[::3], sizes[1::3])
        return sizes

    def metric(self, dual: Array) -> Matrix:
        """A change of u, or of v, that takes w along in proportion; and a change of the room left."""
        (u, v, w), p = dual.reshape(-1, 3).T, self.exponents
        directions = [(u, 0 * u, p * w), (0 * u, v, (1 - p) * w), (0 * u, 0 * u, np.ones(len(p)))]
        # A small u or v beside a large w would otherwise hardly let w move.
        weights = [np.hypot(u, p * w), np.hypot(v, (1 - p) * w), np.maximum(self._room(u, v) - np.abs(w), 0.0)]
        return along(directions, weights)

    def freedoms(self) -> Freedoms:
        """One factor for x and one for y."""
        starts = 2 * np.arange(len(self.exponents))[:, None]
        first, second = (starts + np.array([0, 1, 0])).ravel(), (starts + np.array([0, 1, 1])).ravel()
        return Freedoms(first, second, np.repeat(self.exponents, 3), 2 * len(self.exponents))

    def implied(self, rows: Affine) -> Affine:
        """`x, y >= 0`, and `p x + (1 - p) y >= |z|`."""
        x, y, z = self.entries(rows)
        mean = x * self.exponents + y * (1 - self.exponents)
        return Affine.stack([x, y, mean - z, mean + z])

    def tangents(self, rows: Affine, box: Box) -> Affine:
        """Where x and y are largest, so that limits on both give their mean as a limit on z."""
        (x, y, z), p = self.entries(rows), self.exponents
        most_x, most_y = x.interval(*box)[1], y.interval(*box)[1]
        with np.errstate(all="ignore"):
            most = self._mean(most_x, most_y)
            of_x, of_y = p * most / most_x, (1 - p) * most / most_y
        usable = np.flatnonzero((of_x > 0) & (of_y > 0) & np.isfinite(of_x + of_y))
        mean = x[usable] * of_x[usable] + y[usable] * of_y[usable]
        return Affine.stack([mean - z[usable], mean + z[usable]])

    def face(self, rows: Affine, box: Box) -> Face:
        """If x or y cannot be positive, z is zero."""
        starts = np.arange(0, self.rows, 3)
        starts = starts[pinched(rows, box, (starts, starts + 1), starts + 2)]
        return Face(starts + 2, np.append(starts, starts + 1), NO_INDEX)


def _positive_factors(vector: Array) -> Array:
    """x and y, moved off the sides where the slope is infinite."""
    entries = vector.reshape(-1, 3)
    sizes = np.abs(entries).max(axis=1)
    return np.maximum(entries[:, :2].T, np.where(sizes > 0, EPS * sizes, 1.0))
