"""Semidefinite matrices, which are their own duals.

A block lists its upper triangle by columns, with off-diagonal entries times sqrt(2).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from spdsl.base.arrays import Array, Matrix
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Cone, Freedoms
from spdsl.conic.cones.second_order import ROOT2


@dataclass(frozen=True, eq=False)
class Semidefinite(Cone):
    sides: Array

    name, kind = "semidefinite", "sdp"

    @cached_property
    def rows(self) -> int:
        return int(triangle_size(self.sides).sum())

    def blocks(self, start: int = 0) -> Iterator[tuple[int, slice]]:
        """Each block's side and rows."""
        for side in self.sides.tolist():
            yield side, slice(start, start := start + side * (side + 1) // 2)

    def outside(self, vector: Array) -> float:
        return max(-float(np.linalg.eigvalsh(unpack(vector[rows], side))[0]) for side, rows in self.blocks())

    def into_dual(self, vector: Array) -> Array:
        dual = vector.copy()
        for side, rows in self.blocks():
            matrix = unpack(dual[rows], side)
            scale = np.sqrt(np.maximum(np.diag(matrix), 0.0))
            scale = np.maximum(scale, 1e-12 * scale.max() or 1.0)
            values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
            if values[0] < 0:
                plain_values, plain_vectors = np.linalg.eigh(matrix)
                factors = (
                    scale[:, None] * vectors * np.sqrt(np.maximum(values, 0.0)),
                    plain_vectors * np.sqrt(np.maximum(plain_values, 0.0)),
                )
                # A diagonal that spans many orders means bad scaling, unless balancing it shows noise.
                factor = factors[0] if values[0] > -1e-7 else factors[1]
                dual[rows] = pack(factor @ factor.T)
        return dual

    def entry_sizes(self, dual: Array) -> Array:
        """The most that the diagonal allows."""
        roots = (np.sqrt(np.abs(np.diag(unpack(dual[rows], side)))) for side, rows in self.blocks())
        return np.concatenate([pack(np.outer(each, each)) for each in roots])

    def metric(self, dual: Array) -> Matrix:
        """The Jordan product with the dual point."""
        from scipy.sparse import csr_array

        # Entry (i, j) of the product with X is half the sum over k of `Y_ik X_kj + Y_jk X_ki`.
        columns, values = [], []
        for side, rows in self.blocks():
            (i, j, weights), positions, matrix = triangle(side), packed_positions(side), unpack(dual[rows], side)
            own = np.hstack([positions[j], positions[i]])
            columns.append(rows.start + own.ravel())
            values.append((np.hstack([matrix[i], matrix[j]]) * (weights / 2)[:, None] / weights[own]).ravel())
        ends = np.cumsum(np.repeat(2 * self.sides, triangle_size(self.sides)))
        return csr_array((np.concatenate(values), np.concatenate(columns), np.append(0, ends)), (self.rows, self.rows))

    def freedoms(self) -> Freedoms:
        """One factor for each row and column of a block."""
        starts = np.cumsum(self.sides) - self.sides
        first, second = (
            np.concatenate(
                [start + triangle(side)[axis] for start, side in zip(starts, self.sides.tolist(), strict=True)]
            )
            for axis in (0, 1)
        )
        return Freedoms(first, second, np.full(self.rows, 0.5), int(self.sides.sum()))

    def implied(self, rows: Affine) -> Affine:
        """`X_ii >= 0` and `X_ii + X_jj >= 2 |X_ij|`."""
        parts = []
        for side, block in self.blocks():
            i, j, _ = triangle(side)
            diagonal, off = block.start + np.diag(packed_positions(side)), np.flatnonzero(i != j)
            limits = rows[diagonal[i[off]]] + rows[diagonal[j[off]]]
            entries = rows[block.start + off] * ROOT2
            parts += [rows[diagonal], limits - entries, limits + entries]
        return Affine.stack(parts)


def triangle_size(side: Array) -> Array:
    return side * (side + 1) // 2


@cache
def triangle(side: int) -> tuple[Array, Array, Array]:
    """For each packed entry of a symmetric matrix: its row, its column and its weight."""
    columns, rows = np.tril_indices(side)
    return rows, columns, np.where(rows == columns, 1.0, ROOT2)


def packed_positions(side: int) -> Array:
    """Where each entry of a symmetric matrix is in its packed triangle."""
    rows, columns, _ = triangle(side)
    positions = np.empty((side, side), dtype=np.intp)
    positions[rows, columns] = positions[columns, rows] = np.arange(len(rows))
    return positions


def pack(matrix: Array) -> Array:
    rows, columns, weights = triangle(len(matrix))
    return matrix[rows, columns] * weights


def unpack(vector: Array, side: int) -> Array:
    return (vector / triangle(side)[2])[packed_positions(side)]
