"""Expressions at a point: their values, and the scales that their errors are measured against."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, Matrix
from spdsl.base.precise import Precise, product
from spdsl.base.spectra import blocks, joint_norm
from spdsl.model.algebra import split_scale
from spdsl.model.atoms import Count, Magnitude, Maximum, Norm2, Nuclear, Rank, Spectral, SquareRoot, SumSquares
from spdsl.model.nodes import Apply, Chain, Constant, Gather, Node, Sum, Times, Total, Variable, walk
from spdsl.model.values import Point, compute, factor_of, multiply, value_of

Units = Callable[[], Point]  # the size that the data suggests for each unknown; it takes work, so it is asked for late
Leaf = Callable[[str, Array | slice, Array], Array]  # from a variable's name, some places in it and their magnitudes
ZERO_TOLERANCE = 1e-9  # of its scale: a compound entry or a singular value below this counts as zero
FAR = 1e3  # times its unit: an unknown larger than this earns no further allowance for rounding
LARGE = 20_000  # entries of a variable, from which sizes are worked out only for those that are asked about
WIDE = 64  # columns, from which it pays to skip those that meet only zeros


class Evaluation:
    """With `precise`, sums and products are carried to 30 digits, so that terms may cancel."""

    def __init__(
        self,
        roots: Iterable[Node],
        point: Point,
        units: Units | None = None,
        discrete: Mapping[str, Array] | None = None,
        precise: bool = False,
    ) -> None:
        self.point, self._units, self._discrete = point, units, discrete or {}
        self.at_point = Sizes(self, lambda name, at, sizes: sizes)
        self.undefined: list[Node] = []  # the atoms whose arguments lie outside their domains
        self._values: dict[Node, Array] = {}
        self._errors: dict[Node, Array] = {}  # what rounding took off each value, if precise
        with np.errstate(all="ignore"):
            for node in walk(roots):
                if isinstance(node, Variable):
                    self._values[node] = np.asarray(point[node.name], dtype=float).reshape(node.shape)
                elif not node.constant:
                    self._add(node, precise)

    def value(self, node: Node) -> Array:
        return value_of(node) if node.constant else self._values[node.original]

    def size(self, node: Node) -> Array:
        """The size of the terms that the value came from: rounding moves it by a share of this."""
        return self.at_point.of(node)

    @cached_property
    def units(self) -> Point:
        return self._units() if self._units else dict.fromkeys(self.point, np.array(np.inf))

    def capped(self, limit: Callable[[Array, Array], Array]) -> "Sizes":
        """Sizes in which each unknown counts as `limit(its own size, its unit)`."""
        return Sizes(self, lambda name, at, sizes: limit(sizes, _picked(self.units[name], at)))

    @cached_property
    def in_data(self) -> "Sizes":
        """The data's scale: a point gains no tolerance by being larger than its data."""
        return self.capped(np.minimum)

    @cached_property
    def constants(self) -> "Sizes":
        """At most `in_data`, and found without the units."""
        return Sizes(self, lambda name, at, sizes: np.zeros(sizes.shape))

    @cached_property
    def without_offsets(self) -> "Sizes":
        """How far a step of 1 in each continuous unknown moves the value. An offset of 1e9 is no part of this."""

        def leaf(name: str, at: Array | slice, sizes: Array) -> Array:
            return np.where(_picked(self._discrete.get(name, np.array(False)), at), 0.0, np.minimum(sizes, 1.0))

        return Sizes(self, leaf, offsets=False)

    def tolerance(self, node: Node, share: float, errors: Array) -> Array:
        """The error forgiven in each entry: a share of its scale, or else what rounding does to its terms."""
        moved, rounding = share * self.without_offsets.of(node) if share else 0.0, ROUNDING * self.size(node)
        allowed, cap = np.maximum(moved, rounding), max(share, FAR * ROUNDING)
        quick = np.minimum(allowed, cap * self.constants.of(node))
        if ((errors <= quick) | (errors > allowed)).all():  # the units could change no verdict
            return np.where(errors > allowed, allowed, quick)
        return np.minimum(allowed, cap * self.in_data.of(node))

    def _add(self, node: Node, precise: bool) -> None:
        parts = node.operands
        if isinstance(node, Apply) and isinstance(node.atom, Count):
            self._values[node] = self._count(node.atom, parts[0]).reshape(node.shape)
        elif isinstance(node, Apply) and node.atom.domain != "everywhere":
            self._values[node] = self._within_domain(node)
        elif precise and (found := self._precisely(node)):
            self._values[node], self._errors[node] = found.high.reshape(node.shape), found.low.reshape(node.shape)
        elif isinstance(node, Chain):
            self._values[node] = multiply(_trimmed(node, self.value))
        else:
            self._values[node] = compute(node, [self.value(part) for part in parts])

    def _within_domain(self, node: Apply) -> Array:
        """Where zero is allowed, an argument may miss it by rounding and no more."""
        argument = node.operands[0]
        entries = self.value(argument)
        value, negative = compute(node, [entries]), node.atom.domain == "nonneg" and (entries < 0).any()
        if np.isinf(value).any() or (negative and (-entries > self.tolerance(argument, 0.0, -entries)).any()):
            self.undefined.append(node)
        return value

    def _count(self, atom: Count, argument: Node) -> Array:
        entries = self.value(argument)
        if isinstance(atom, Rank) and isinstance(argument, Variable) and argument.size > LARGE:
            moved, rounding = self.without_offsets.norm(argument), ROUNDING * self.at_point.norm(argument)
            level = min(max(ZERO_TOLERANCE * moved, rounding), ZERO_TOLERANCE * self.in_data.norm(argument))
            return atom.beyond(entries.ravel(), np.array([level]))
        if isinstance(atom, Rank):
            errors = ROUNDING * np.abs(entries)
        elif isinstance(argument, Variable):
            return atom.above(entries.ravel(), np.zeros(entries.size))
        else:
            errors = np.abs(entries)
        return atom.above(entries.ravel(), self.tolerance(argument, ZERO_TOLERANCE, errors).ravel())

    def _operand(self, node: Node) -> Precise:
        if node.constant and node.is_scalar and (found := self._precisely(node)):  # as the b' * b of a square
            return Precise(found.high.reshape(node.shape), found.low.reshape(node.shape))
        value = self.value(node)
        return Precise(value, self._errors[node]) if node in self._errors else Precise.of(value)

    def _precisely(self, node: Node) -> Precise | None:
        """None for a node that has nothing to cancel."""
        if isinstance(node, Chain):
            return self._precise_chain(node)
        if not node.operands or _large_variable(node):
            return None
        if isinstance(node, Apply) and not isinstance(node.atom, SumSquares):
            return None
        parts = [self._operand(part) for part in node.operands]
        match node:
            case Sum(signs=signs):
                terms = (part if sign > 0 else -part for sign, part in zip(signs, parts, strict=True))
                return sum(terms, Precise.of(np.zeros(node.shape)))
            case Times():
                return parts[0] * parts[1]
            case Total(target=target):
                return parts[0].group_sums(target, node.size)
            case Apply(atom=atom):
                return (parts[0] * parts[0]).group_sums(atom.groups, atom.count)
        return Precise(compute(node, [part.high for part in parts]), compute(node, [part.low for part in parts]))

    def _precise_chain(self, node: Chain) -> Precise:
        """From the narrower end, so that no wide product is formed."""
        turned = node.shape[1] < node.shape[2]
        factors = node.operands if turned else node.operands[::-1]

        def facing(part: Precise) -> Precise:
            return Precise(part.high.swapaxes(1, 2), part.low.swapaxes(1, 2)) if turned else part

        result = facing(self._operand(factors[0]))
        for factor in factors[1:]:
            if isinstance(factor, Constant) and factor.data.ndim == 2:
                sparse = factor.data.T if turned else factor.data
                result = product(sparse, result.high) + product(sparse, result.low)
                continue
            used = np.flatnonzero(result.high.any(axis=(0, 2)))
            if factor.constant:
                data = value_of(factor).swapaxes(1, 2) if turned else value_of(factor)
                left = Precise.of(data[:, :, used])
            else:
                whole = facing(self._operand(factor))
                left = Precise(whole.high[:, :, used], whole.low[:, :, used])
            result = left @ Precise(result.high[:, used], result.low[:, used])
        return facing(result)


class Sizes:
    """The sizes of expressions' terms, given the size that each unknown counts as."""

    def __init__(self, at: Evaluation, leaf: Leaf, offsets: bool = True) -> None:
        self._at, self._leaf, self._offsets = at, leaf, offsets
        self._known: dict[Node, Array] = {}

    def of(self, root: Node) -> Array:
        if root.constant:
            return np.abs(value_of(root)) if self._offsets else np.zeros(root.shape)
        if root.original not in self._known:
            with np.errstate(all="ignore"):
                for node in walk([root], skip=self._known):
                    if not node.constant and (node is root.original or not isinstance(node, Variable)):
                        self._known[node] = self._size(node)
        return self._known[root.original]

    def _of_entries(self, variable: Variable, at: Array | slice) -> Array:
        return self._leaf(variable.name, at, np.abs(self._at.value(variable).ravel()[at]))

    def norm(self, variable: Variable) -> float:
        """Of all its entries' sizes."""
        return joint_norm(self._of_entries(variable, at) for at in blocks(variable.size))

    def _size(self, node: Node) -> Array:
        parts, at = node.operands, self._at
        if isinstance(node, Variable):
            return self._of_entries(node, slice(None)).reshape(node.shape)
        if isinstance(node, Times | Chain):
            return self._of_product(node)
        if isinstance(node, Sum):
            return sum(map(self.of, parts), np.zeros(node.shape))
        large = _large_variable(node)
        if large and isinstance(node, Gather):
            return self._of_entries(large, node.index)
        if not isinstance(node, Apply):
            return compute(node, [self.of(part) for part in parts])
        if isinstance(node.atom, Count):
            return at.value(node) * self._offsets
        if large and node.size == 1 and isinstance(node.atom, Norm2 | SumSquares | Nuclear | Spectral):
            # Their sizes depend only on the norm of the entries' sizes, so one entry can stand for all.
            whole = np.array([self.norm(large)])
            size = replace(node.atom, groups=node.atom.groups[:1]).size(whole, whole).reshape(node.shape)
        else:
            measure = node.atom.rounding_size if self is at.at_point else node.atom.size
            size = measure(at.value(parts[0]).ravel(), self.of(parts[0]).ravel()).reshape(node.shape)
        if isinstance(node.atom, SquareRoot):
            size = np.maximum(size, self._as_norm(parts[0]))
        # A curved atom cannot be polished to rounding as a linear row can, so its own value always counts.
        curved = not (self._offsets or isinstance(node.atom, Maximum | Magnitude))
        return np.maximum(size, np.abs(at.value(node))) if curved else size

    def _as_norm(self, node: Node) -> Array:
        """The root of `d' * S * d` is as large as d's terms make it, as a norm is, even where they cancel."""
        scales, core = split_scale(node)
        if not isinstance(core, Chain):
            return np.zeros(node.shape)
        terms = multiply([abs(factor_of(part)) if part.constant else self.of(part) for part in core.operands])
        return np.sqrt(terms * prod(np.abs(self._at.value(scale)) for scale in scales))

    def _of_product(self, node: Node) -> Array:
        """An error in one factor is multiplied by the others' values, which may be far smaller than their terms."""
        varying = [part for part in node.operands if not part.constant]

        def with_size_of(chosen: Node) -> Array:
            def size(part: Node) -> Array:
                if part.constant:
                    return value_of(part)
                own = self.of(part)
                return own if part is chosen else np.minimum(np.abs(self._at.value(part)), own) + ROUNDING * own

            if isinstance(node, Chain):
                return multiply([abs(factor) for factor in _trimmed(node, size)])
            return np.abs(size(node.operands[0]) * size(node.operands[1]))

        return np.maximum.reduce([with_size_of(chosen) for chosen in dict.fromkeys(varying)])


def _trimmed(node: Chain, value: Callable[[Node], Array]) -> list[Matrix]:
    """The factors without the data that only meets zeros of a sparse point, which is most of a wide matrix."""
    factors = [factor_of(part) if part.constant else value(part) for part in node.operands]
    for at in range(len(factors) - 1):
        left, right = factors[at], factors[at + 1]
        constants = node.operands[at].constant, node.operands[at + 1].constant
        if left.ndim == right.ndim == 3 and left.shape[2] > WIDE and constants[0] != constants[1]:
            used: Array = np.asarray(right.any(axis=(0, 2)) if constants[0] else left.any(axis=(0, 1)))
            if used.sum() < len(used) / 4:
                used[0] = True  # so that the product keeps its shape
                factors[at], factors[at + 1] = left[:, :, used], right[:, used]
    return factors


def _picked(values: Array, at: Array | slice) -> Array:
    return values if values.ndim == 0 else values.ravel()[at]


def _large_variable(node: Node) -> Variable | None:
    """The node's only operand, if that is a variable too large to be copied lightly."""
    part = node.operands[0] if len(node.operands) == 1 else None
    return part if isinstance(part, Variable) and part.size > LARGE else None
