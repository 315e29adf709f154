"""Vectors of polynomials of degree at most two, with their products kept as products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine

MOST_GROUPS = 8  # beyond this they are joined, or a long sum would handle each at every term


@dataclass(frozen=True, eq=False)
class MixedProducts:
    """`mix` applied to the entrywise product of `left` and `right`; with no `right`, to the squares of `left`."""

    mix: Affine
    left: Affine
    right: Affine | None


@dataclass(frozen=True, eq=False)
class Polynomial:
    linear: Affine
    products: tuple[MixedProducts, ...] = ()

    @staticmethod
    def product(left: Affine, right: Affine) -> "Polynomial":
        each = Affine.of(np.arange(len(left)))
        return Polynomial(
            Affine.constant(np.zeros(len(left))), (MixedProducts(each, left, None if left.same_as(right) else right),)
        )

    @staticmethod
    def total(parts: Sequence["Polynomial"]) -> "Polynomial":
        return Polynomial(
            Affine.total([part.linear for part in parts]), _few([group for part in parts for group in part.products])
        )

    @staticmethod
    def stack(parts: Sequence["Polynomial"]) -> "Polynomial":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0] + [len(part) for part in parts])
        zeros = np.zeros(starts[-1])
        groups = [
            MixedProducts(
                Affine(group.mix.rows + start, group.mix.cols, group.mix.vals, zeros), group.left, group.right
            )
            for part, start in zip(parts, starts, strict=False)
            for group in part.products
        ]
        return Polynomial(Affine.stack([part.linear for part in parts]), _few(groups))

    def __len__(self) -> int:
        return len(self.linear)

    def mapped(self, operation: Callable[[Affine], Affine]) -> "Polynomial":
        """The result of a linear operation on the rows."""
        groups = tuple(MixedProducts(operation(group.mix), group.left, group.right) for group in self.products)
        return Polynomial(operation(self.linear), groups)

    def __getitem__(self, rows: Array) -> "Polynomial":
        return self.mapped(lambda part: part[rows])

    def __mul__(self, factor: Array | float) -> "Polynomial":
        return self if isinstance(factor, float) and factor == 1 else self.mapped(lambda part: part * factor)

    def merged(self) -> "Polynomial":
        return self.mapped(lambda part: part.merged())

    def quadratic_rows(self) -> Array:
        """Which rows hold a product."""
        return sum((group.mix.row_counts() for group in self.products), np.zeros(len(self))) > 0


def _few(groups: Sequence[MixedProducts]) -> tuple[MixedProducts, ...]:
    """Join the many groups of a written-out sum. A few stay apart, so that a dense one stays dense."""
    alike: dict[tuple[int, int], list[MixedProducts]] = {}
    for group in groups:
        alike.setdefault((id(group.left), id(group.right)), []).append(group)
    groups = [
        same[0] if len(same) == 1 else replace(same[0], mix=Affine.total([g.mix for g in same]).merged())
        for same in alike.values()
    ]
    if len(groups) <= MOST_GROUPS:
        return tuple(groups)
    joined = []
    for kind in ([g for g in groups if g.right is None], [g for g in groups if g.right is not None]):
        if kind:
            starts = np.cumsum([0] + [len(group.left) for group in kind])
            rows, vals = np.concatenate([g.mix.rows for g in kind]), np.concatenate([g.mix.vals for g in kind])
            cols = np.concatenate([g.mix.cols + start for g, start in zip(kind, starts, strict=False)])
            rights = [g.right for g in kind if g.right is not None]
            mix = Affine(rows, cols, vals, kind[0].mix.const)
            joined.append(
                MixedProducts(mix, Affine.stack([g.left for g in kind]), Affine.stack(rights) if rights else None)
            )
    return tuple(joined)
