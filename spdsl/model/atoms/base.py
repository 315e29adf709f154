"""What an atom is."""

from dataclasses import dataclass, fields
from typing import ClassVar

import numpy as np

from spdsl.base.arrays import TINY, Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import Builder


@dataclass(frozen=True, eq=False)
class Atom:
    groups: Array  # each entry's group
    count: int
    shape: tuple[int, int] = (1, 1)  # of each group, for an atom of a matrix

    # What an argument that is not affine may be: "rising" takes any convex one, "falling" any concave one, "by sign"
    # one that is convex and nonnegative or concave and nonpositive, "nonneg" only the first of those, "affine" none.
    accepts: ClassVar[str] = "by sign"
    # Where it is defined: "everywhere", or where the argument is "nonneg", "positive" or "definite". Outside the last
    # two it is inf. A solver's point may just miss "nonneg", so there a negative entry is evaluated as 0.
    domain: ClassVar[str] = "everywhere"
    maths: ClassVar[str]

    def is_like(self, other: "Atom") -> bool:
        return type(self) is type(other) and all(
            np.array_equal(getattr(self, each.name), getattr(other, each.name)) for each in fields(self)
        )

    def evaluate(self, entries: Array) -> Array:
        raise NotImplementedError

    def size(self, entries: Array, sizes: Array) -> Array:
        """The size of the terms that the value came from. Tolerances are shares of it."""
        return self.evaluate(sizes)

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        """Rounding moves the value by a share of this. Near a pole it is far more than `size`."""
        return self.size(entries, sizes)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        nearest, farthest = np.maximum(np.maximum(lower, -upper), 0.0), np.maximum(-lower, upper)
        return self.evaluate(nearest), self.evaluate(farthest)

    def lower(self, out: Builder, value: Affine, argument: Affine, maths: str) -> None:
        """Constrain `value` to be at least the atom. This may add unknowns to `out`."""
        raise NotImplementedError


class Smooth(Atom):
    """A function of each entry that may be as steep as it likes."""

    def slopes(self, entries: Array) -> Array:
        raise NotImplementedError

    def rounding_size(self, entries: Array, sizes: Array) -> Array:
        return np.abs(self.evaluate(entries)) + np.where(sizes > 0, np.abs(self.slopes(entries)) * sizes, 0.0)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """For one that only rises or only falls."""
        with np.errstate(all="ignore"):
            ends = self.evaluate(lower), self.evaluate(upper)
        return np.minimum(*ends), np.maximum(*ends) + TINY  # what underflows is not zero


def ones(count: int) -> Affine:
    return Affine.constant(np.ones(count))
