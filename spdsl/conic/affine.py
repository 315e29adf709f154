"""Vectors of affine functions of the unknowns."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix, group_sums, runs
from spdsl.base.limits import require_memory

SMALL = 4096  # entries; below this, NumPy beats SciPy's sparse types
BYTES_PER_ENTRY = 100  # a coefficient, with the copies that lowering makes


class Affine:
    """Row i is `const[i]` plus `vals[k] * z[cols[k]]` over all k with `rows[k] == i`.

    A pair (row, column) may repeat, unless `is_merged` says that they are distinct, in order and nonzero. There is no
    column count, so unknowns can be added at any time.
    """

    __array_ufunc__ = None  # makes `array * affine` call __rmul__

    def __init__(self, rows: Array, cols: Array, vals: Array, const: Array, is_merged: bool = False) -> None:
        self.rows, self.cols, self.vals, self.const, self.is_merged = rows, cols, vals, const, is_merged

    @staticmethod
    def of(variables: Array | Sequence[int]) -> "Affine":
        cols = np.asarray(variables, dtype=np.intp).ravel()
        return Affine(np.arange(len(cols)), cols, np.ones(len(cols)), np.zeros(len(cols)), True)

    @staticmethod
    def constant(values: Array | Sequence[float] | float) -> "Affine":
        return Affine(NO_INDEX, NO_INDEX, np.zeros(0), np.asarray(values, dtype=float).ravel(), True)

    @staticmethod
    def from_matrix(matrix: Matrix, variables: Array, const: Array | None = None) -> "Affine":
        """`matrix @ z[variables] + const`, for distinct variables."""
        const = np.zeros(matrix.shape[0]) if const is None else const
        if isinstance(matrix, np.ndarray):
            sample = matrix[:: max(1, len(matrix) // 16)]
            if 4 * np.count_nonzero(sample) > sample.size:
                return DenseAffine(matrix, variables, const)
            rows, columns = np.nonzero(matrix)
            return Affine(rows, variables[columns], matrix[rows, columns], const)
        entries = matrix.tocoo()
        return Affine(entries.row.astype(np.intp), variables[entries.col], entries.data, const)

    @staticmethod
    def stack(parts: Sequence["Affine"]) -> "Affine":
        parts = [part for part in parts if len(part)]
        if len(parts) < 2:
            return parts[0] if parts else Affine.constant([])
        rows, start, first = np.empty(sum(len(part.rows) for part in parts), dtype=np.intp), 0, 0
        for part in parts:
            np.add(part.rows, start, out=rows[first : first + len(part.rows)])
            start, first = start + len(part), first + len(part.rows)
        const = np.concatenate([part.const for part in parts])
        return _joined(parts, rows, const, all(part.is_merged for part in parts))

    @staticmethod
    def total(parts: Sequence["Affine"]) -> "Affine":
        """The sum of vectors of one length."""
        const = sum((part.const for part in parts[1:]), parts[0].const)
        varying = [part for part in parts if part.count] or parts[:1]
        if len(varying) == 1:
            return varying[0].with_const(const)
        has_data = any(isinstance(part, DenseAffine) and part.count > SMALL for part in varying)
        if has_data and (whole := _side_by_side(varying, const)) is not None:
            return whole
        joined = _joined(varying, np.concatenate([part.rows for part in varying]), const)
        # Repeats would double at every step of a chain of sums.
        return (
            joined.merged() if joined.count > 32 and joined.count > 2 * len(joined) * len(joined.variables) else joined
        )

    @property
    def count(self) -> int:
        """How many coefficients are stored."""
        return len(self.vals)

    def __len__(self) -> int:
        return len(self.const)

    def homogeneous(self) -> "Affine":
        return self.with_const(np.zeros(len(self)))

    def with_const(self, const: Array) -> "Affine":
        return Affine(self.rows, self.cols, self.vals, const, self.is_merged)

    def __add__(self, other: "Affine | Array | float") -> "Affine":
        return Affine.total([self, other]) if isinstance(other, Affine) else self.with_const(self.const + other)

    def __sub__(self, other: "Affine | Array | float") -> "Affine":
        return self + -other

    def __rsub__(self, other: Array | float) -> "Affine":
        return -self + other

    def __neg__(self) -> "Affine":
        return self * -1.0

    def __mul__(self, factor: Array | float) -> "Affine":
        """Scale by one number, or by one for each row."""
        vals = self.vals * (factor[self.rows] if isinstance(factor, np.ndarray) else factor)
        return Affine(self.rows, self.cols, vals, self.const * factor, self.is_merged and bool(vals.all()))

    __rmul__ = __mul__
    __radd__ = __add__

    def __getitem__(self, wanted: Array | Sequence[int]) -> "Affine":
        """The given rows, which may repeat."""
        wanted = np.asarray(wanted, dtype=np.intp).ravel()
        if len(wanted) == len(self) and np.array_equal(wanted, np.arange(len(self))):
            return self
        return self._take(wanted)

    def _take(self, wanted: Array) -> "Affine":
        if not len(wanted):
            return Affine.constant([])
        if self.is_merged and self.count > SMALL and wanted[0] >= 0 and (np.diff(wanted) == 1).all():  # a slice
            own = slice(*np.searchsorted(self.rows, [wanted[0], wanted[-1] + 1]))
            return Affine(self.rows[own] - wanted[0], self.cols[own], self.vals[own], self.const[wanted], True)
        order, starts = self._by_row
        counts = self.row_counts()[wanted]
        require_memory(BYTES_PER_ENTRY * float(counts.sum()), "this expression")
        entries = runs(starts[wanted], counts) if order is None else order[runs(starts[wanted], counts)]
        rows = np.repeat(np.arange(len(wanted)), counts)
        return Affine(rows, self.cols[entries], self.vals[entries], self.const[wanted], self.is_merged)

    @cached_property
    def _by_row(self) -> tuple[Array | None, Array]:
        """The order that sorts the entries by row, unless they are sorted; and where each row then starts."""
        counts = self.row_counts()
        return None if self.is_merged else np.argsort(self.rows, kind="stable"), np.cumsum(counts) - counts

    def row_counts(self) -> Array:
        if self.is_merged and self.count > SMALL + 20 * len(self):
            return np.diff(np.searchsorted(self.rows, np.arange(len(self) + 1)))
        return np.bincount(self.rows, minlength=len(self))

    def scatter(self, target: Array, size: int) -> "Affine":
        """Add row i into row `target[i]` of a new vector."""
        return Affine(target[self.rows], self.cols, self.vals, group_sums(target, self.const, size))

    def sum(self) -> "Affine":
        return self.scatter(np.zeros(len(self), dtype=np.intp), 1)

    def then(self, outer: "Affine") -> "Affine":
        """`outer` applied to this vector: its columns name these rows."""
        if isinstance(outer, DenseAffine):
            picked = self[outer.columns]
            if (plain := picked.as_variables()) is not None and len(picked.variables) == len(plain):
                return DenseAffine(outer.block, plain, outer.const)
            require_memory(8.0 * len(outer) * len(picked.variables), "this product")
            return DenseAffine(outer.block @ picked.matrix(picked.variables), picked.variables, outer.at(self.const))
        expanded = float(self.row_counts()[outer.cols].sum())
        if expanded <= 2 * (self.count + outer.count) + SMALL:
            return (self[outer.cols] * outer.vals).scatter(outer.rows, len(outer)) + outer.const
        require_memory(BYTES_PER_ENTRY * min(expanded, len(outer) * len(self.variables)), "this product")
        product = outer.sparse(np.arange(len(self))) @ self.sparse(self.variables)
        return Affine.from_matrix(product, self.variables, outer.at(self.const))

    def merged(self) -> "Affine":
        """The same functions with each coefficient stored once, in order, and no stored zeros."""
        rows, cols, vals = self.rows, self.cols, self.vals
        if self.is_merged:
            return Affine(rows, cols, vals, self.const, True)
        key = rows * (cols.max(initial=0) + 1)
        key += cols
        if not (key[1:] > key[:-1]).all():
            order = np.argsort(key, kind="stable")
            key, vals = key[order], vals[order]
            if (repeats := key[1:] == key[:-1]).any():
                firsts = np.flatnonzero(np.append(True, ~repeats))
                order, vals = order[firsts], np.add.reduceat(vals, firsts)
            rows, cols = rows[order], cols[order]
        if not (kept := vals != 0).all():
            rows, cols, vals = rows[kept], cols[kept], vals[kept]
        return Affine(rows, cols, vals, self.const, True)

    @cached_property
    def variables(self) -> Array:
        """The unknowns that appear, in rising order."""
        return (
            np.flatnonzero(np.bincount(self.cols))
            if self.cols.max(initial=0) < 20 * self.count
            else np.unique(self.cols)
        )

    def as_variables(self) -> Array | None:
        """The unknown that each row is, if every row is just that."""
        plain = self.count == len(self) and not self.const.any() and (self.vals == 1).all()
        return self.cols if plain and np.array_equal(self.rows, np.arange(len(self))) else None

    def within(self, allowed: Array) -> Array:
        """Which rows use only unknowns that the mask allows."""
        return self.without(allowed).row_counts() == 0

    def without(self, dropped: Array) -> "Affine":
        """The functions with the masked unknowns left out."""
        if not dropped.any() or (kept := ~dropped[self.cols]).all():
            return self
        return Affine(self.rows[kept], self.cols[kept], self.vals[kept], self.const, self.is_merged)

    def same_as(self, other: "Affine") -> bool:
        if self is other or not np.array_equal(self.const, other.const):
            return self is other
        if isinstance(self, DenseAffine) and isinstance(other, DenseAffine):
            same_block = self.block is other.block or np.array_equal(self.block, other.block)
            return same_block and np.array_equal(self.columns, other.columns)
        first_rows = (part[[0]].merged() for part in (self, other)) if max(self.count, other.count) > SMALL else ()
        if len({row.vals.tobytes() for row in first_rows}) > 1:
            return False
        a, b = self.merged(), other.merged()
        return all(map(np.array_equal, (a.rows, a.cols, a.vals), (b.rows, b.cols, b.vals)))

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.vals).all() and np.isfinite(self.const).all())

    def at(self, point: Array) -> Array:
        return group_sums(self.rows, self.vals * point[self.cols], len(self)) + self.const

    def transposed_times(self, weights: Array, size: int, absolute: bool = False) -> Array:
        """For each of `size` unknowns, its coefficients (or their magnitudes) summed with a weight for each row."""
        if self.count < SMALL:
            return group_sums(self.cols, (np.abs(self.vals) if absolute else self.vals) * weights[self.rows], size)
        sums = np.zeros(size)
        sums[self.variables] = self._transposed[absolute] @ weights
        return sums

    @cached_property
    def _transposed(self) -> tuple[Matrix, Matrix]:
        matrix = self.matrix(self.variables).T
        return matrix, abs(matrix)

    def term_sizes(self, point: Array) -> Array:
        return group_sums(self.rows, np.abs(self.vals * point[self.cols]), len(self)) + np.abs(self.const)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Each row's least and greatest value over a box."""
        own = self.merged()
        ends = own.vals * lower[own.cols], own.vals * upper[own.cols]
        low, high = (group_sums(own.rows, pick(*ends), len(self)) + self.const for pick in (np.minimum, np.maximum))
        return low, high

    def _places(self, variables: Array) -> Array:
        if len(variables) == 0 or variables[-1] == len(variables) - 1:
            return self.cols
        if self.count < SMALL:
            return np.searchsorted(variables, self.cols)
        places = np.empty(variables[-1] + 1, dtype=np.intp)
        places[variables] = np.arange(len(variables))
        return places[self.cols]

    def dense(self, variables: Array) -> Array:
        """The coefficients as an array with a column for each of the sorted `variables`, which cover all in use."""
        require_memory(8.0 * len(self) * len(variables), "this matrix")
        flat = self.rows * len(variables) + self._places(variables)
        return group_sums(flat, self.vals, len(self) * len(variables)).reshape(len(self), len(variables))

    def sparse(self, variables: Array) -> Matrix:
        from scipy.sparse import csr_array

        shape, places = (len(self), len(variables)), self._places(variables)
        if self.is_merged:
            return csr_array((self.vals, places, np.append(0, np.cumsum(self.row_counts()))), shape=shape)
        return csr_array((self.vals, (self.rows, places)), shape=shape)

    def matrix(self, variables: Array) -> Matrix:
        """The coefficients, dense or sparse as suits them."""
        entries = len(self) * len(variables)
        return self.dense(variables) if entries <= max(SMALL, 4 * self.count) else self.sparse(variables)


class DenseAffine(Affine):
    """`block @ z[columns] + const`: a data matrix stays as it is until someone needs its entries one by one."""

    def __init__(self, block: Array, columns: Array, const: Array) -> None:
        self.block, self.columns, self.const = block, columns, const
        self.is_merged = bool((columns[1:] > columns[:-1]).all())

    def __getattr__(self, name: str) -> Array:
        if name not in ("rows", "cols", "vals"):
            raise AttributeError(name)
        require_memory(BYTES_PER_ENTRY * float(self.block.size), "this matrix")
        entries = (
            np.repeat(np.arange(len(self)), len(self.columns)),
            np.tile(self.columns, len(self)),
            self.block.ravel(),
        )
        kept = entries[2] != 0
        self.rows, self.cols, self.vals = entries if kept.all() else (each[kept] for each in entries)
        return getattr(self, name)

    @property
    def count(self) -> int:
        return self.block.size

    @cached_property
    def variables(self) -> Array:
        return np.sort(self.columns)

    def with_const(self, const: Array) -> Affine:
        return DenseAffine(self.block, self.columns, const)

    def __mul__(self, factor: Array | float) -> Affine:
        return DenseAffine(self.block * np.reshape(factor, (-1, 1)), self.columns, self.const * factor)

    __rmul__ = __mul__

    def _take(self, wanted: Array) -> Affine:
        require_memory(8.0 * len(wanted) * len(self.columns), "this expression")
        return DenseAffine(self.block[wanted], self.columns, self.const[wanted])

    def merged(self) -> Affine:
        return self if self.is_merged and self.count > SMALL and self._is_full else super().merged()

    def without(self, dropped: Array) -> Affine:
        if not dropped.any() or not (gone := dropped[self.columns]).any():
            return self
        return Affine.constant(self.const) if gone.all() else super().without(dropped)

    def row_counts(self) -> Array:
        return np.full(len(self), len(self.columns)) if self._is_full else np.count_nonzero(self.block, axis=1)

    @cached_property
    def _is_full(self) -> bool:
        return bool(self.block.all())

    def as_variables(self) -> Array | None:
        return self.merged().as_variables() if np.count_nonzero(self.block[:1]) == 1 else None

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.block).all() and np.isfinite(self.const).all())

    def at(self, point: Array) -> Array:
        return self.block @ point[self.columns] + self.const

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        ends = np.column_stack([lower[self.columns], upper[self.columns]])
        endless = np.isinf(ends)
        both = np.hstack([np.where(endless, 0.0, ends), endless])
        rising, falling = np.maximum(self.block, 0.0) @ both, np.minimum(self.block, 0.0) @ both
        low = np.where(rising[:, 2] > falling[:, 3], -np.inf, rising[:, 0] + falling[:, 1])
        high = np.where(rising[:, 3] > falling[:, 2], np.inf, rising[:, 1] + falling[:, 0])
        return low + self.const, high + self.const

    def dense(self, variables: Array) -> Array:
        if np.array_equal(variables, self.columns):
            return self.block
        require_memory(8.0 * len(self) * len(variables), "this matrix")
        if not np.isin(self.columns, variables).all():  # the other columns hold only zeros
            return super().dense(variables)
        result = np.zeros((len(self), len(variables)))
        result[:, np.searchsorted(variables, self.columns)] = self.block
        return result


def _joined(parts: Sequence[Affine], rows: Array, const: Array, is_merged: bool = False) -> Affine:
    require_memory(BYTES_PER_ENTRY * float(len(rows)), "this expression")
    cols, vals = np.concatenate([part.cols for part in parts]), np.concatenate([part.vals for part in parts])
    return Affine(rows, cols, vals, const, is_merged)


def _side_by_side(parts: Sequence[Affine], const: Array) -> Affine | None:
    """The sum with no sorting, if each part has equally many entries in every row, and its own range of unknowns."""
    tables, height = [], len(const)
    for part in parts:
        if isinstance(part, DenseAffine) and part.is_merged:
            tables.append((part.columns[None], part.block))
        elif (own := part.merged()).count and not np.ptp(own.row_counts()):
            cols = own.cols.reshape(height, -1)
            tables.append((cols[:1] if (cols == cols[0]).all() else cols, own.vals.reshape(height, -1)))
        else:
            return None
    tables.sort(key=lambda table: table[0].min())
    if any(before.max() >= after.min() for (before, _), (after, _) in pairwise(tables)):
        return None
    is_dense, shape = all(len(cols) == 1 for cols, _ in tables), (height, sum(vals.shape[1] for _, vals in tables))
    require_memory((8 if is_dense else BYTES_PER_ENTRY) * float(height) * shape[1], "this expression")
    block = np.concatenate([vals for _, vals in tables], axis=1, out=np.empty(shape))
    if is_dense:
        return DenseAffine(block, np.concatenate([cols[0] for cols, _ in tables]), const)
    spread = [np.broadcast_to(cols, vals.shape) for cols, vals in tables]
    columns = np.concatenate(spread, axis=1, out=np.empty(shape, dtype=np.intp)).ravel()
    rows, vals = np.repeat(np.arange(height), block.shape[1]), block.ravel()
    kept = slice(None) if vals.all() else vals != 0
    return Affine(rows[kept], columns[kept], vals[kept], const, is_merged=True)
