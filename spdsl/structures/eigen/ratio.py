"""Sparse generalised eigenvalues: x'Sx against x'Wx, with a budget for each group of variables.

One problem covers Fisher's discriminant (S has rank one), canonical correlation and sparse SVD (S = [0, R; R', 0], and
each block of W has a ball of its own), and several components on shared variables (the sum of the largest eigenvalues).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import ROUNDING, Array, null_basis, peak
from spdsl.structures.eigen.covariance import SCANNED_ENTRIES, Covariance, SparseEigen
from spdsl.structures.eigen.eigenpairs import every_eigenpair, top_eigenpairs

ALTERNATIONS = 100  # sweeps over the blocks; two blocks that are only coupled to each other need one
SETTLED = 1e-12  # a sweep that gains a smaller share than this is the last
UNBOUNDED = 1e-5  # S is this large along a direction in which W vanishes; rounding explains only about 1e-7


def largest_ratio(rounded: bool) -> float:
    """Past the first, raising W by rounding could hide that there is no limit. Past the second, S is lost beside W."""
    return 1e7 if rounded else 1e16


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseRatio(SparseEigen):
    """Maximise `value_of(x'Sx)`, less the penalty for each counted nonzero, with `x_b' W x_b` at most 1 in each block.

    S has a largest entry of 1, and W a unit diagonal and no entries between blocks. The budget includes the variables
    that are not `counted`. With several components, X has a column for each, and their values are summed.
    """

    metric: Covariance | None  # W; None for the identity
    power: float  # 1 for a quadratic objective; 1/2 for a linear one; -1 if x'Wx is minimised with x'Sx held at 1
    blocks: Array  # of each variable
    spheres: Array  # for each block, whether its constraint is an equation
    components: int
    counted: Array
    groups: Array  # of each variable
    budgets: Array  # for each group's counted variables

    @cached_property
    def uncounted(self) -> Array:
        return np.flatnonzero(~self.counted)

    def charge(self, support: Array) -> float:
        return self.penalty * np.count_nonzero(self.counted[support])

    def rooms(self, support: Array) -> Array:
        """How many more variables each group can take."""
        return self.budgets - np.bincount(self.groups[support[self.counted[support]]], minlength=len(self.budgets))

    def value_of(self, ratio: float) -> float:
        """It rises with the ratio."""
        if self.power == 1:
            return ratio
        if self.power > 0:
            return float(np.sqrt(max(ratio, 0.0)))
        return -1 / ratio if ratio > 0 else -np.inf

    def value_at(self, ratios: Array) -> float:
        """The most that these generalised eigenvalues allow. A block in a ball can shrink to avoid a negative one."""
        return self.value_of(float(np.where(ratios > 0, len(self.spheres), self.spheres.sum()) @ ratios))

    def ratio_for(self, value: float) -> float | None:
        """For one component, an eigenvalue that allows no more than this value; None if there is none."""
        if self.power != 1:
            return float(np.power(value, 1 / self.power) * np.sign(self.power)) if self.power * value > 0 else None
        binding = len(self.spheres) if value > 0 else self.spheres.sum()
        return value / binding if binding else None

    def metric_on(self, support: Array) -> Array:
        return np.eye(len(support)) if self.metric is None else self.metric.block(support)

    def margin(self, count: int) -> float:
        """What rounding may do to an eigenvalue of S or W on this many variables."""
        return 2 * ROUNDING * count

    @cached_property
    def norm_bound(self) -> float:
        """Where W is the identity: a bound from the diagonal, and the Frobenius norm of what is off it."""
        size, budget, squares = self.covariance.size, self.budget, []
        for rows in np.array_split(np.arange(size), 1 + size**2 // SCANNED_ENTRIES):
            entries = np.square(self.covariance.rows(rows))
            entries[np.arange(len(rows)), rows] = 0.0
            squares.append(np.partition(entries, -budget, axis=1)[:, -budget:].sum(axis=1))
        # Among matrices of trace zero, the sum of the r largest eigenvalues is highest when they are all equal.
        count = min(self.components, budget / 2)
        spread = np.sqrt(count * (1 - count / budget) * np.sort(np.concatenate(squares))[-budget:].sum())
        diagonal = np.sort(self.covariance.diagonal).clip(min=0.0)[-self.components :].sum()
        return self.value_at(np.array([diagonal + spread + self.components * self.margin(budget)]))

    def _axes(self, support: Array) -> list[tuple[Array, Array]]:
        """For each block: W's eigenvalues and vectors on the support, within the equations."""
        found, metric = [], self.metric_on(support)
        for block in range(len(self.spheres)):
            own = np.flatnonzero(self.blocks[support] == block)
            lengths, basis, inner = np.ones(len(own)), np.eye(len(own)), metric[own[:, None], own]
            if self.equations is not None and len(own):
                basis = null_basis(self.equations[support[own]])
                lengths, inner = np.ones(basis.shape[1]), basis.T @ inner @ basis
            if self.metric is not None:
                lengths, turn = every_eigenpair(inner)
                basis = basis @ turn
            axes = np.zeros((len(support), len(lengths)))
            axes[own] = basis
            found.append((lengths, axes))
        return found

    def _is_too_small(self, dimensions: Array) -> bool:
        """Whether blocks of these dimensions hold no point but zero."""
        return not dimensions.any() or bool((dimensions[self.spheres] < self.components).any())

    def upper(self, support: Array, rounded: bool = False) -> float:
        """A bound on the value, with no budget or penalty. If `rounded`, it is for a W that is larger by rounding."""
        by_block = self._axes(support)
        if self._is_too_small(np.array([len(lengths) for lengths, _ in by_block])):
            return -np.inf
        lengths, axes = (np.hstack(parts) for parts in zip(*by_block, strict=True))
        margin = self.margin(len(support)) * (-1 if rounded else 1)
        if lengths.min() <= margin:
            return np.inf
        matrix = axes.T @ self.covariance.block(support) @ axes + max(margin, 0.0) * np.eye(len(lengths))

        def ratios(shift: float) -> Array:
            whitened = matrix / np.sqrt(np.outer(lengths + shift, lengths + shift))
            return top_eigenpairs(whitened, self.components)[0] + ROUNDING * np.linalg.norm(whitened)

        found = ratios(-margin)
        if found[-1] < 0 and not rounded:  # a smaller W makes a negative ratio smaller still
            found = np.maximum(found, ratios(margin))
        return self.value_at(found) if found[0] <= largest_ratio(rounded) else np.inf

    def refit(self, support: Array, sure: bool = True) -> tuple[float, Array]:
        """The value of good loadings on a support, and those loadings with a row for each component.

        They are the best, unless there are three blocks, or two of which one has terms of its own in S.
        """
        margin = self.margin(len(support))
        bases = [
            axes[:, lengths > margin] / np.sqrt(lengths[lengths > margin]) for lengths, axes in self._axes(support)
        ]
        sizes, basis = np.array([each.shape[1] for each in bases]), np.hstack(bases)
        if self._is_too_small(sizes):
            return -np.inf, np.zeros((self.components, len(support)))
        matrix = basis.T @ self.covariance.block(support) @ basis
        vectors = top_eigenpairs(matrix, self.components)[1]
        if len(sizes) > 1:
            vectors = _alternated(matrix, vectors, sizes)
        values = np.einsum("ia,ia->a", vectors, matrix @ vectors)
        used = (values > 0) | self.spheres.any()
        loadings = np.zeros((self.components, len(support)))
        loadings[: len(used)] = (basis @ (vectors * used)).T
        return self.value_of(float(values @ used)) - self.charge(support), loadings

    def flat_direction(self, support: Array) -> Array | None:
        """One along which W vanishes and S does not, so that the ratio may have no limit."""
        if self.metric is None:
            return None
        flat = np.hstack([axes[:, lengths <= self.margin(len(support))] for lengths, axes in self._axes(support)])
        if self.metric.factor is not None and self.equations is None and len(self.spheres) == 1 and flat.size:
            flat = null_basis(self.metric.factor[:, support].T)  # with all the digits that W loses
        images = self.covariance.block(support) @ flat
        return flat[:, np.abs(images).max(axis=0).argmax()] if peak(images) > UNBOUNDED else None


def _alternated(matrix: Array, vectors: Array, sizes: Array) -> Array:
    """Give each block in turn the orthonormal columns that gain most to first order. No sweep loses."""
    ends = np.cumsum(sizes)
    parts = [slice(end - size, end) for size, end in zip(sizes, ends, strict=True) if size]
    # Adding a multiple of the identity makes a block's own term convex, and adds only a constant.
    shifts = [np.abs(matrix[part, part]).sum(axis=1).max() for part in parts]
    vectors, reached = vectors.copy(), -np.inf
    for part in parts:
        vectors[part] = _polar(vectors[part])
    for _ in range(ALTERNATIONS if any(shifts) or len(parts) > 2 else 1):
        for part, shift in zip(parts, shifts, strict=True):
            vectors[part] = _polar(matrix[part] @ vectors + shift * vectors[part])
        earlier, reached = reached, float(np.vdot(vectors, matrix @ vectors))
        if reached - earlier <= SETTLED * abs(reached):
            break
    return vectors


def _polar(columns: Array) -> Array:
    """The nearest orthonormal columns. With too few rows for that, the last columns are zero."""
    left, _, right = np.linalg.svd(columns[:, : len(columns)], full_matrices=False)
    found = np.zeros(columns.shape)
    found[:, : len(columns)] = left @ right
    return found
