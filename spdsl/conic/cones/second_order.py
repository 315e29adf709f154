"""Second-order cones `(t, w)`, with `t >= ||w||`, and then rotated ones `(u, v, w)`, with `2uv >= ||w||^2` and
`u, v >= 0`. Both are their own duals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix, group_sums, runs
from spdsl.conic.affine import Affine
from spdsl.conic.cones.base import Box, Cone, Face, Freedoms, pinched

ROOT2 = float(np.sqrt(2.0))


@dataclass(frozen=True, eq=False)
class SecondOrder(Cone):
    plain: Array  # each cone's row count
    rotated: Array

    name, kind = "second-order", "socp"

    @cached_property
    def sizes(self) -> Array:
        return np.concatenate([self.plain, self.rotated])

    @cached_property
    def rows(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def heads(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def rotated_heads(self) -> Array:
        return self.heads[len(self.plain) :]

    @cached_property
    def owners(self) -> Array:
        """The cone that each row belongs to."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def turned(self, vector: Array) -> Array:
        """Rotated cones to plain ones, or back: the map is its own inverse."""
        result, u, v = vector.copy(), vector[self.rotated_heads], vector[self.rotated_heads + 1]
        result[self.rotated_heads], result[self.rotated_heads + 1] = (u + v) / ROOT2, (u - v) / ROOT2
        return result

    def tail_norms(self, vector: Array) -> Array:
        """`||w||` for each cone."""
        squares = np.square(vector)
        squares[self.heads] = squares[self.rotated_heads + 1] = 0.0
        return np.sqrt(group_sums(self.owners, squares, len(self.heads)))

    @cached_property
    def _all_plain(self) -> "SecondOrder":
        return SecondOrder(self.sizes, NO_INDEX)

    def outside(self, vector: Array) -> float:
        turned = self.turned(vector)
        return float((self._all_plain.tail_norms(turned) - turned[self.heads]).max())

    def separating(self, vector: Array) -> Array:
        turned = self.turned(vector)
        dual, norms = -turned, self._all_plain.tail_norms(turned)
        dual[self.heads] = norms + (norms == 0)
        return self.turned(dual * (turned[self.heads] < norms)[self.owners])

    def into_dual(self, vector: Array) -> Array:
        dual, norms = vector.copy(), self.tail_norms(vector)
        plain, turned = self.heads[: len(self.plain)], self.rotated_heads
        dual[plain] = np.maximum(dual[plain], norms[: len(plain)])
        u, v = np.maximum(dual[turned], 0.0), np.maximum(dual[turned + 1], 0.0)
        room, used = np.sqrt(2 * u * v), norms[len(plain) :]
        shrink = np.divide(room, used, out=np.ones(len(used)), where=used > room)
        dual *= np.concatenate([np.ones(len(plain)), shrink])[self.owners]
        dual[turned], dual[turned + 1] = u, v
        return dual

    def entry_sizes(self, dual: Array) -> Array:
        """In the tail, the most that the heads allow."""
        heads, turned = np.abs(dual[self.heads]), self.rotated_heads
        u, v = np.abs(dual[turned]), np.abs(dual[turned + 1])
        heads[len(self.plain) :] = np.sqrt(2 * u * v)
        sizes = heads[self.owners]
        sizes[turned], sizes[turned + 1] = u, v
        return sizes

    def metric(self, dual: Array) -> Matrix:
        """The Jordan product with the dual point."""
        from scipy.sparse import coo_array, diags_array

        members, first, rotated = np.arange(self.rows), self.heads[self.owners], self.owners >= len(self.plain)
        second, tail = first + rotated, members > first + rotated
        diagonal = np.where(rotated, np.where(tail, dual[first] + dual[second], 2 * dual) / ROOT2, dual[first])
        # A rotated cone has two heads, which share the coupling; a plain one has one, listed twice.
        coupling = np.tile((dual * np.where(rotated, 1 / ROOT2, 0.5))[tail], 2)
        places = np.tile(members[tail], 2), np.append(first[tail], second[tail])
        arms = coo_array((coupling, places), shape=(self.rows, self.rows))
        return diags_array(diagonal) + arms + arms.T

    def freedoms(self) -> Freedoms:
        """One factor for a plain cone; for a rotated one, one for each head."""
        first = 2 * self.owners
        second = first + (self.owners >= len(self.plain))
        second[self.rotated_heads] -= 1
        first[self.rotated_heads + 1] += 1
        return Freedoms(first, second, np.full(self.rows, 0.5), 2 * len(self.heads))

    def implied(self, rows: Affine) -> Affine:
        """`t >= |w_i|`; for a rotated cone `u, v >= 0` and `u + v >= sqrt(2) |w_i|`."""
        members, heads, rotated = np.arange(self.rows), self.heads[self.owners], self.owners >= len(self.plain)
        tail = members > heads + rotated
        heads, rotated = heads[tail], rotated[tail]
        limits = rows[heads] * np.where(rotated, 1 / ROOT2, 1.0) + rows[heads + rotated] * (rotated / ROOT2)
        entries = rows[members[tail]]
        return Affine.stack([rows[members[~tail]], limits - entries, limits + entries])

    def tangents(self, rows: Affine, box: Box) -> Affine:
        """`k u + v / k >= sqrt(2) |w_i|`, with the k at which limits on u and v give their mean as a limit on w."""
        heads = self.rotated_heads
        with np.errstate(all="ignore"):
            ratio = np.sqrt(rows[heads + 1].interval(*box)[1] / rows[heads].interval(*box)[1])
        usable = (ratio > 0) & (ratio < np.inf)
        lengths = np.where(usable, self.rotated - 2, 0)
        owners = np.repeat(np.arange(len(heads)), lengths)
        limits = rows[heads[owners]] * ratio[owners] + rows[heads[owners] + 1] * (1 / ratio[owners])
        entries = rows[runs(heads + 2, lengths)] * ROOT2
        return Affine.stack([limits - entries, limits + entries])

    def face(self, rows: Affine, box: Box) -> Face:
        """In a rotated cone with one entry, as under a square root, a head of zero makes the entry zero."""
        heads = self.rotated_heads[self.rotated == 3]
        heads = heads[pinched(rows, box, (heads, heads + 1), heads + 2)]
        return Face(heads + 2, np.append(heads, heads + 1), NO_INDEX)
