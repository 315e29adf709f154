"""What an atom is."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder


@dataclass(frozen=True, eq=False)
class Atom:
    groups: Array  # each entry's group
    count: int
    shape: tuple[int, int] = (1, 1)  # of each group, for an atom of a matrix

    # What an argument that is not affine may be: "rising" takes any convex one, "by sign" one that is convex and
    # nonnegative or concave and nonpositive, and "affine" none.
    accepts: ClassVar[str] = "by sign"
    maths: ClassVar[str]

    def is_like(self, other: "Atom") -> bool:
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, each.name), getattr(other, each.name)) for each in fields(self)
        )

    def evaluate(self, entries: Array) -> Array:
        raise NotImplementedError

    def size(self, entries: Array, sizes: Array) -> Array:
        """The size of the terms that the value came from."""
        return self.evaluate(sizes)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        nearest, farthest = np.maximum(np.maximum(lower, -upper), 0.0), np.maximum(-lower, upper)
        return self.evaluate(nearest), self.evaluate(farthest)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        """Constrain `value` to be at least the atom. This may add unknowns to `out`."""
        raise NotImplementedError
