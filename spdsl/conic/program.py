"""The solver-neutral conic form, and the builder that recipes write it with."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix
from spdsl.base.clock import check_time
from spdsl.base.limits import require_memory
from spdsl.conic.affine import BYTES_PER_ENTRY, Affine
from spdsl.conic.cones import ROOT2, Cones, packed_positions, triangle

KINDS = ("zero", "nonneg", "second_order", "rotated", "semidefinite", "exponential", "power")


@dataclass(frozen=True, slots=True)
class Block:
    """A run of rows, with the readable maths that they stand for."""

    maths: str
    kind: str
    rows: int
    lazy: bool = False  # at the solution, most of its inequalities should be slack, or its off-diagonal rows zero


@dataclass(frozen=True, eq=False)
class ConeProgram:
    """Minimise `cost @ z + offset` with `rows(z)` in `cones` and `lower <= z <= upper`.

    `box` and `traces` are not constraints. They hold at every point that stands for a feasible point of the model,
    and they let an inexact dual point prove a bound.
    """

    cost: Array
    offset: float
    rows: Affine
    cones: Cones
    lower: Array
    upper: Array
    box: tuple[Array, Array]
    traces: tuple[tuple[Array, float], ...] = ()  # a semidefinite matrix, or a nonnegative vector, and its total
    products: tuple[Array, Array, Array] = (NO_INDEX, NO_INDEX, NO_INDEX)  # z[k] stands for z[i] * z[j]
    names: dict[str, Array] = field(default_factory=dict)
    blocks: tuple[Block, ...] = ()

    @property
    def size(self) -> int:
        return len(self.cost)

    @cached_property
    def matrix(self) -> Matrix:
        """The rows' coefficients, as a SciPy CSC array."""
        return self.rows.sparse(np.arange(self.size)).tocsc()

    @property
    def lazy_rows(self) -> Array:
        if not any(block.lazy for block in self.blocks):
            return np.zeros(len(self.rows), dtype=bool)
        return np.repeat([block.lazy for block in self.blocks], [block.rows for block in self.blocks])

    @property
    def block_names(self) -> list[tuple[str, int]]:
        """Each block's name and length. The name stays the same when other blocks are added, or reordered."""
        seen: Counter[str] = Counter()
        names = []
        for block in self.blocks:
            seen[name := f"{block.kind}: {block.maths}"] += 1
            names.append((name if seen[name] == 1 else f"{name} ({seen[name]})", block.rows))
        return names

    def restricted(self, lower: Array, upper: Array) -> "ConeProgram":
        """The program with its leading unknowns held within tighter bounds."""
        padding = np.full(self.size - len(lower), np.inf)
        lower, upper = np.concatenate([lower, -padding]), np.concatenate([upper, padding])
        low, high = np.maximum(self.box[0], lower), np.minimum(self.box[1], upper)
        product, left, right = self.products
        zero = (lower == 0) & (upper == 0)
        vanishing = product[zero[left] | zero[right]]
        lower[vanishing] = upper[vanishing] = low[vanishing] = high[vanishing] = 0.0
        return replace(self, lower=np.maximum(self.lower, lower), upper=np.minimum(self.upper, upper), box=(low, high))

    def describe_size(self) -> str:
        cones = self.cones
        parts = [f"{self.size} variable{'s' * (self.size != 1)}", f"{cones.rows} row{'s' * (cones.rows != 1)}"]
        if len(cones.heads):
            parts.append(f"{len(cones.heads)} second-order")
        if len(cones.semidefinite):
            parts.append(f"{len(cones.semidefinite)} semidefinite (side {cones.semidefinite.max()})")
        parts += [f"{cones.exponential} exponential"] if cones.exponential else []
        parts += [f"{len(cones.power)} power"] if len(cones.power) else []
        return ", ".join(parts)


class Builder:
    """Collects unknowns and cone constraints in any order."""

    def __init__(self) -> None:
        self.size = 0
        self.names: dict[str, Array] = {}
        self.traces: list[tuple[Array, float]] = []
        self.products = (NO_INDEX, NO_INDEX, NO_INDEX)
        self._limits: list[Array] = []
        self._parts: dict[str, list[tuple[Affine, Array, Block]]] = {kind: [] for kind in KINDS}

    def variables(
        self,
        count: int,
        name: str = "",
        lower: Array | float = -np.inf,
        upper: Array | float = np.inf,
        box: tuple[Array | float, Array | float] = (-np.inf, np.inf),
    ) -> Array:
        """New unknowns: `lower` and `upper` are imposed, while `box` is only known to hold."""
        require_memory(BYTES_PER_ENTRY * float(count), "the conic form")
        limits = np.empty((4, count))
        limits[0], limits[1], limits[2], limits[3] = lower, upper, np.maximum(lower, box[0]), np.minimum(upper, box[1])
        self._limits.append(limits)
        index = np.arange(self.size, self.size + count)
        self.size += count
        if name:
            self.name(name, index)
        return index

    def symmetric(
        self, side: int, name: str = "", box: tuple[Array | float, Array | float] = (-np.inf, np.inf)
    ) -> Array:
        """A symmetric matrix of new unknowns."""
        rows, columns, _ = triangle(side)
        low, high = (np.broadcast_to(end, (side, side))[rows, columns] for end in box)
        index = self.variables(len(rows), box=(low, high))[packed_positions(side)]
        if name:
            self.name(name, index)
        return index

    def name(self, name: str, index: Array) -> None:
        while name in self.names:
            name += "_"
        self.names[name] = index

    def zero(self, rows: Affine, maths: str) -> None:
        self._add("zero", rows, NO_INDEX, maths)

    def nonneg(self, rows: Affine, maths: str, lazy: bool = False) -> None:
        self._add("nonneg", rows, NO_INDEX, maths, lazy)

    def norms(self, limits: Affine, entries: Affine, groups: Array, maths: str) -> None:
        """`||entries in group g|| <= limits[g]`."""
        self._round("second_order", [limits], entries, groups, maths)

    def squares(
        self, first: Affine, second: Affine, entries: Affine, groups: Array, maths: str, lazy: bool = False
    ) -> None:
        """`||entries in group g||^2 <= first[g] * second[g]`, both factors being nonnegative."""
        self._round("rotated", [first, second], entries * ROOT2, groups, maths, lazy)

    def semidefinite(self, entries: Affine, side: int, maths: str, lazy: bool = False) -> None:
        """The symmetric part of each matrix, given row by row and one after another, is semidefinite."""
        if side == 1:
            self.nonneg(entries, maths)
            return
        rows, columns, weights = triangle(side)
        starts = np.arange(0, len(entries), side * side)[:, None]
        both = entries[starts + rows * side + columns] + entries[starts + columns * side + rows]
        self._add("semidefinite", both * np.tile(weights / 2, len(starts)), np.full(len(starts), side), maths, lazy)

    def exponentials(self, exponent: Affine, scale: Affine, limit: Affine, maths: str) -> None:
        """`scale * exp(exponent / scale) <= limit`, entry by entry."""
        self._add("exponential", _interleaved([exponent, scale, limit]), np.full(len(limit), 3), maths)

    def means(self, first: Affine, second: Affine, entries: Affine, weights: Array, maths: str) -> None:
        """`|entries| <= first^weights * second^(1 - weights)`, entry by entry, both factors being nonnegative."""
        even, other = np.flatnonzero(weights == 0.5), np.flatnonzero(weights != 0.5)
        self.squares(first[even], second[even], entries[even], np.arange(len(even)), maths)
        self._add("power", _interleaved([first[other], second[other], entries[other]]), weights[other], maths)

    def _round(
        self, kind: str, heads: list[Affine], entries: Affine, groups: Array, maths: str, lazy: bool = False
    ) -> None:
        owners = np.concatenate([*[np.arange(len(head)) for head in heads], groups])
        self._add(
            kind, Affine.stack([*heads, entries])[np.argsort(owners, kind="stable")], np.bincount(owners), maths, lazy
        )

    def _add(self, kind: str, rows: Affine, sizes: Array, maths: str, lazy: bool = False) -> None:
        check_time()
        if len(rows):
            self._parts[kind].append((rows, sizes, Block(maths, kind, len(rows), lazy)))

    def build(self, objective: Affine) -> ConeProgram:
        parts = self._parts
        counts = [sum(len(rows) for rows, _, _ in parts[kind]) for kind in KINDS[:2]]
        sizes = [np.concatenate([NO_INDEX, *(sizes for _, sizes, _ in parts[kind])]) for kind in KINDS[2:]]
        lower, upper, low, high = np.concatenate([np.empty((4, 0)), *self._limits], axis=1)
        return ConeProgram(
            objective.dense(np.arange(self.size))[0],
            float(objective.const[0]),
            Affine.stack([rows.merged() for kind in KINDS for rows, _, _ in parts[kind]]),
            Cones(counts[0], counts[1], sizes[0], sizes[1], sizes[2], exponential=len(sizes[3]), power=sizes[4]),
            lower,
            upper,
            (low, high),
            tuple(self.traces),
            self.products,
            self.names,
            tuple(block for kind in KINDS for _, _, block in parts[kind]),
        )


def _interleaved(parts: list[Affine]) -> Affine:
    """The first row of each, then the second of each, and so on."""
    return Affine.stack(parts)[np.arange(sum(map(len, parts))).reshape(len(parts), -1).T]
