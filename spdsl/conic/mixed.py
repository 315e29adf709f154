"""A conic form with whole numbers, and with quadratic terms for the solvers and formats that take them as they are."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, peak
from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram
from spdsl.conic.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Products:
    """The sum of `vals * z[left] * z[right]`. Each pair stands once."""

    left: Array = field(default_factory=lambda: NO_INDEX)
    right: Array = field(default_factory=lambda: NO_INDEX)
    vals: Array = field(default_factory=lambda: np.zeros(0))

    def __len__(self) -> int:
        return len(self.vals)

    def in_units(self, columns: Array, unit: float = 1.0) -> "Products":
        return replace(self, vals=self.vals * columns[self.left] * columns[self.right] / unit)


@dataclass(frozen=True, eq=False)
class ProductRow:
    """`products + linear <= 0`, or `== 0`."""

    products: Products
    linear: Affine
    equality: bool = False

    def in_units(self, columns: Array) -> "ProductRow":
        """With a constant of size 1; if it has none, a largest coefficient of 1."""
        linear = Affine(
            self.linear.rows, self.linear.cols, self.linear.vals * columns[self.linear.cols], self.linear.const
        )
        unit = abs(float(linear.const[0])) or peak(np.append(self.products.in_units(columns).vals, linear.vals)) or 1.0
        return ProductRow(self.products.in_units(columns, unit), linear * (1 / unit), self.equality)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedProgram(ConeProgram):
    integer: Array = field(default_factory=lambda: NO_INDEX)  # these unknowns are whole numbers
    quadratic_cost: Products = field(default_factory=Products)  # always as it is to be minimised
    quadratics: tuple[ProductRow, ...] = ()

    @staticmethod
    def of(program: ConeProgram) -> "MixedProgram":
        return MixedProgram(**{each.name: getattr(program, each.name) for each in fields(program)})

    @property
    def is_integer(self) -> Array:
        return np.isin(np.arange(self.size), self.integer)

    def describe_size(self) -> str:
        counts = {"whole-number variables": len(self.integer), "quadratic rows": len(self.quadratics)}
        parts = [f"{count} {what.removesuffix('s' * (count == 1))}" for what, count in counts.items() if count]
        return ", ".join([super().describe_size(), *parts, *["a quadratic objective"] * bool(self.quadratic_cost)])

    def scaled(self, scaling: Scaling) -> "MixedProgram":
        """Its whole numbers must keep a unit of 1."""
        return replace(
            MixedProgram.of(scaling.apply(self)),
            offset=self.offset / scaling.objective,
            quadratic_cost=self.quadratic_cost.in_units(scaling.columns, scaling.objective),
            quadratics=tuple(row.in_units(scaling.columns) for row in self.quadratics),
        )

    def without_second_order(self) -> "MixedProgram":
        """Each row of a second-order cone gets an unknown, and the cone is a quadratic row in those."""
        cones, at = self.cones, np.arange(len(self.rows))
        if not len(cones.heads):
            return self
        inside = at[cones.round_rows]
        new, lower, quadratics = self.size + np.arange(len(inside)), np.full(len(inside), -np.inf), []
        for number, (head, size) in enumerate(zip(cones.heads - inside[0], cones.round_sizes, strict=True)):
            heads = 1 + (number >= len(cones.second_order))  # t^2 is above the squares; if rotated, 2 u v is
            lower[head : head + heads], tail = 0.0, new[head + heads : head + size]
            left, right = np.append(new[head], tail), np.append(new[head + heads - 1], tail)
            quadratics.append(
                ProductRow(Products(left, right, np.append(-heads, np.ones(len(tail)))), Affine.constant(0.0))
            )
        lower, upper = np.append(self.lower, lower), np.append(self.upper, np.full(len(new), np.inf))
        return replace(
            self,
            cost=np.pad(self.cost, (0, len(new))),
            rows=Affine.stack([self.rows[inside] - Affine.of(new), self.rows[np.delete(at, inside)]]).merged(),
            cones=replace(cones, zero=cones.zero + len(new), second_order=NO_INDEX, rotated=NO_INDEX),
            lower=lower,
            upper=upper,
            box=(lower, upper),
            blocks=(),
            quadratics=(*self.quadratics, *quadratics),
        )
