"""What each kind of cone provides. One object stands for all of a program's cones of its kind, and sees their rows."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix
from spdsl.conic.affine import Affine

Box = tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class Freedoms:
    """Row i may be scaled by `p[first[i]]^share[i] * p[second[i]]^(1 - share[i])`, for any `count` positive p."""

    first: Array
    second: Array
    share: Array
    count: int


@dataclass(frozen=True, eq=False)
class Face:
    """The rows of cones that a vanishing entry has made linear: each is now zero, nonnegative or nonpositive."""

    zero: Array
    nonneg: Array
    nonpos: Array


NO_FACE = Face(NO_INDEX, NO_INDEX, NO_INDEX)


class Cone:
    name: ClassVar[str]  # as backends declare it
    kind: ClassVar[str]  # the class of the programs that need it

    @property
    def rows(self) -> int:
        raise NotImplementedError

    def outside(self, vector: Array) -> float:
        """How far a vector lies outside, at worst."""
        raise NotImplementedError

    def separating(self, vector: Array) -> Array:
        """A point whose nearby dual point has a negative product with a vector that lies outside."""
        return -vector

    def into_dual(self, vector: Array) -> Array:
        """A nearby point of the dual cone. Each repair is relative, so badly scaled cones lose no accuracy."""
        raise NotImplementedError

    def entry_sizes(self, dual: Array) -> Array:
        """For each entry of a dual point, the size that its rounding goes by."""
        raise NotImplementedError

    def metric(self, dual: Array) -> Matrix:
        """A sparse semidefinite M, in proportion to y, such that `y + M g` stays in the dual cone to second order."""
        raise NotImplementedError

    def complementarity(self, vector: Array, dual: Array) -> tuple[Array, Matrix, Matrix]:
        """Equations that hold where the two are in their cones and at right angles; and the derivatives by each.

        For a cone that is its own dual, the metric is a product, which vanishes there.
        """
        by_vector = self.metric(dual)
        return by_vector @ vector, by_vector, self.metric(vector)

    def freedoms(self) -> Freedoms:
        raise NotImplementedError

    def implied(self, rows: Affine) -> Affine:
        """Rows that are nonnegative wherever `rows` are in the cone."""
        raise NotImplementedError

    def tangents(self, rows: Affine, box: Box) -> Affine:
        """More such rows: those that say most within this box."""
        return Affine.constant([])

    def face(self, rows: Affine, box: Box) -> Face:
        """Such a cone has no interior, and its best multiplier is infinite, so neither solver nor bound can use it."""
        return NO_FACE


def pinched(rows: Affine, box: Box, factors: tuple[Array, Array], entries: Array) -> Array:
    """Of cones that hold an entry under a product of two factors, those in which a factor cannot be positive.

    An entry in several unknowns does not count: a box could not stand in for its multiplier.
    """
    if not len(entries):
        return NO_INDEX
    found = np.flatnonzero((rows[np.concatenate(factors)].interval(*box)[1] <= 0).reshape(2, -1).any(axis=0))
    return found[rows[entries[found]].without(box[0] == box[1]).row_counts() <= 1] if len(found) else found
