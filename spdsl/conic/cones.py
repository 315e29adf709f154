"""The closed set of cones, their row layout, and projection on their duals."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix, group_sums, peak

ROOT2 = float(np.sqrt(2.0))
CONE_ORDER = ("lp", "socp", "sdp")


@dataclass(frozen=True, eq=False)
class Cones:
    """Rows come in the order of these fields. Every cone but the first is its own dual.

    A second-order cone is `(t, w)` with `t >= ||w||`; a rotated one is `(u, v, w)` with `2uv >= ||w||^2` and
    `u, v >= 0`. A semidefinite block lists its upper triangle by columns, with off-diagonal entries times sqrt(2).
    """

    zero: int = 0
    nonneg: int = 0
    second_order: Array = field(default_factory=lambda: NO_INDEX)  # each cone's row count
    rotated: Array = field(default_factory=lambda: NO_INDEX)
    semidefinite: Array = field(default_factory=lambda: NO_INDEX)  # each block's side

    @property
    def kind(self) -> str:
        return "sdp" if len(self.semidefinite) else "socp" if len(self.round_sizes) else "lp"

    @property
    def linear(self) -> int:
        return self.zero + self.nonneg

    @cached_property
    def round_sizes(self) -> Array:
        return np.concatenate([self.second_order, self.rotated])

    @cached_property
    def heads(self) -> Array:
        """The first row of each second-order cone, then of each rotated one."""
        return self.linear + np.cumsum(self.round_sizes) - self.round_sizes

    @property
    def rotated_heads(self) -> Array:
        return self.heads[len(self.second_order) :]

    @cached_property
    def round_rows(self) -> slice:
        return slice(self.linear, self.linear + int(self.round_sizes.sum()))

    @cached_property
    def owners(self) -> Array:
        """The cone that each of `round_rows` belongs to."""
        return np.repeat(np.arange(len(self.round_sizes)), self.round_sizes)

    @property
    def rows(self) -> int:
        return self.round_rows.stop + int(triangle_size(self.semidefinite).sum())

    def blocks(self) -> Iterator[tuple[int, slice]]:
        """Each semidefinite block's side and rows."""
        start = self.round_rows.stop
        for side in self.semidefinite.tolist():
            yield side, slice(start, start := start + side * (side + 1) // 2)

    def turned(self, vector: Array) -> Array:
        """Rotated cones to second-order ones, or back: the map is its own inverse."""
        result, u, v = vector.copy(), vector[self.rotated_heads], vector[self.rotated_heads + 1]
        result[self.rotated_heads], result[self.rotated_heads + 1] = (u + v) / ROOT2, (u - v) / ROOT2
        return result

    def tail_norms(self, vector: Array) -> Array:
        """`||w||` for each second-order and rotated cone."""
        squares = np.square(vector)
        squares[self.heads] = squares[self.rotated_heads + 1] = 0.0
        return np.sqrt(group_sums(self.owners, squares[self.round_rows], len(self.heads)))

    def outside(self, vector: Array) -> float:
        """How far a vector lies outside the cone, at worst."""
        worst = [np.abs(vector[: self.zero]).max(initial=0.0), -vector[self.zero : self.linear].min(initial=0.0)]
        if len(self.heads):
            turned = self.turned(vector)
            worst.append(
                (Cones(self.zero, self.nonneg, self.round_sizes).tail_norms(turned) - turned[self.heads]).max()
            )
        worst += [-np.linalg.eigvalsh(unpack(vector[rows], side))[0] for side, rows in self.blocks()]
        return float(max(worst))

    def separating(self, vector: Array) -> Array:
        """A dual point whose product with a vector outside the cone is negative. No cone may be rotated."""
        dual, norms = -vector, self.tail_norms(vector)
        dual[self.heads] = norms + (norms == 0)
        dual[self.round_rows] *= (vector[self.heads] < norms)[self.owners]
        return self.into_dual(dual)

    def entry_sizes(self, dual: Array) -> Array:
        """For each entry of a dual point, the size that its rounding goes by: in a cone, that of its diagonal."""
        sizes = np.abs(dual)
        if len(self.heads):
            heads, turned = sizes[self.heads], self.rotated_heads
            heads[len(self.second_order) :] = np.sqrt(2 * sizes[turned] * sizes[turned + 1])
            sizes[self.round_rows] = heads[self.owners]
            sizes[turned], sizes[turned + 1] = np.abs(dual[turned]), np.abs(dual[turned + 1])
        for side, rows in self.blocks():
            roots = np.sqrt(np.diag(unpack(sizes[rows], side)))
            sizes[rows] = pack(np.outer(roots, roots))
        return sizes

    def multiplication_by(self, dual: Array) -> Matrix:
        """The sparse matrix of the Jordan product with a dual point. Equations' multipliers may move freely."""
        from scipy.sparse import block_diag, coo_array, diags_array, eye_array, kron

        parts = [diags_array(np.append(np.full(self.zero, peak(dual) or 1.0), dual[self.zero : self.linear]))]
        if len(self.heads):
            own, members = dual[self.round_rows], np.arange(len(self.owners))
            first = (self.heads - self.linear)[self.owners]
            rotated = self.owners >= len(self.second_order)
            second, tail = first + rotated, members > first + rotated
            diagonal = np.where(rotated, np.where(tail, own[first] + own[second], 2 * own) / ROOT2, own[first])
            # A rotated cone has two heads, which share the coupling; a plain one has one, listed twice.
            coupling = np.tile((own * np.where(rotated, 1 / ROOT2, 0.5))[tail], 2)
            places = np.tile(members[tail], 2), np.append(first[tail], second[tail])
            arms = coo_array((coupling, places), shape=(len(own), len(own)))
            parts.append(diags_array(diagonal) + arms + arms.T)
        for side, rows in self.blocks():
            positions = packed_positions(side).ravel()
            unpacking = coo_array((1 / triangle(side)[2][positions], (np.arange(side * side), positions)))
            parts.append(unpacking.T @ kron(eye_array(side), unpack(dual[rows], side), format="csr") @ unpacking)
        return block_diag(parts, format="csr")

    def into_dual(self, vector: Array) -> Array:
        """A nearby point of the dual cone. Each repair is relative, so badly scaled blocks lose no accuracy."""
        dual = vector.copy()
        dual[self.zero : self.linear] = np.maximum(dual[self.zero : self.linear], 0.0)
        if len(self.heads):
            plain, turned = self.heads[: len(self.second_order)], self.rotated_heads
            norms = self.tail_norms(dual)
            dual[plain] = np.maximum(dual[plain], norms[: len(plain)])
            u, v = np.maximum(dual[turned], 0.0), np.maximum(dual[turned + 1], 0.0)
            room, used = np.sqrt(2 * u * v), norms[len(plain) :]
            shrink = np.divide(room, used, out=np.ones(len(used)), where=used > room)
            dual[self.round_rows] *= np.concatenate([np.ones(len(plain)), shrink])[self.owners]
            dual[turned], dual[turned + 1] = u, v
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
