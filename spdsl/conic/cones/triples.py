"""What the cones of three rows share. Each is `f >= 0` for a concave f that is linear in its last entry."""

import numpy as np

from spdsl.base.arrays import TINY, Array, Matrix
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Cone


class Triples(Cone):
    def normals(self, vector: Array) -> Array:
        """For each cone, the gradient of f: a dual point that ends in 1 or -1, and times the vector gives f."""
        raise NotImplementedError

    def bends(self, vector: Array) -> Array:
        """For each cone, the d for which the Hessian of f is `-d d'`."""
        raise NotImplementedError

    def entries(self, rows: Affine) -> list[Affine]:
        return [rows[np.arange(at, self.rows, 3)] for at in range(3)]

    def cutting_normals(self, vector: Array) -> Array:
        normals = self.normals(vector)
        return normals * ((normals * vector.reshape(-1, 3)).sum(axis=1) < 0)[:, None]

    def complementarity(self, vector: Array, dual: Array) -> tuple[Array, Matrix, Matrix]:
        """The dual point is a multiple m of the normal, and `m f = 0`."""
        normals, bends, dual = self.normals(vector), self.bends(vector), dual.reshape(-1, 3)
        signs, margins = normals[:, 2], (normals * vector.reshape(-1, 3)).sum(axis=1)
        multiples = (dual[:, 2] * signs)[:, None]
        values, by_vector = dual - multiples * normals, multiples[:, None] * bends[:, :, None] * bends[:, None, :]
        by_dual = np.tile(np.eye(3), (len(dual), 1, 1))
        by_dual[:, :, 2] = -normals * signs[:, None]
        values[:, 2], by_vector[:, 2], by_dual[:, 2, 2] = (
            multiples[:, 0] * margins,
            multiples * normals,
            signs * margins,
        )
        return values.ravel(), _block_diagonal(by_vector), _block_diagonal(by_dual)


def along(directions: list[tuple[Array, Array, Array]], weights: list[Array]) -> Matrix:
    """For each cone, the sum over the directions d, each made a unit vector, of `weight * d d'`."""
    blocks = np.zeros((len(weights[0]), 3, 3))
    for direction, weight in zip(map(np.column_stack, directions), weights, strict=True):
        unit = direction / np.maximum(np.abs(direction).max(axis=1, keepdims=True), TINY)
        unit /= np.maximum(np.linalg.norm(unit, axis=1, keepdims=True), 1.0)
        blocks += weight[:, None, None] * unit[:, :, None] * unit[:, None, :]
    return _block_diagonal(blocks)


def _block_diagonal(blocks: Array) -> Matrix:
    from scipy.sparse import bsr_array

    count = len(blocks)
    return bsr_array((blocks, np.arange(count), np.arange(count + 1)), shape=(3 * count, 3 * count))
