"""Matrix completion, as arrays. Only the entries that a cost or a bound touches are listed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array, Matrix, peak
from spdsl.base.spectra import blocks

ALWAYS_DENSE = 10_000  # entries; SciPy's sparse types cost more than such a matrix does
DENSE_SHARE = 0.12  # of the entries: with more than this listed, BLAS on all of them is quicker


@dataclass(frozen=True, eq=False, kw_only=True)
class Cost:
    """`weights @ (x - targets)^2 + slopes @ x + constant` for the listed entries x, plus
    `ridge * s^2 + nuclear * s + price` for each nonzero singular value s.
    """

    weights: Array
    targets: Array
    slopes: Array
    constant: float = 0.0
    ridge: float = 0.0
    nuclear: float = 0.0
    price: float = 0.0

    @staticmethod
    def zero(count: int) -> "Cost":
        return Cost(weights=np.zeros(count), targets=np.zeros(count), slopes=np.zeros(count))

    @cached_property
    def on_entries(self) -> bool:
        return bool(self.weights.any() or self.slopes.any())

    @property
    def on_size(self) -> bool:
        return bool(self.ridge or self.nuclear)

    def of_entries(self, entries: Array) -> float:
        return float(self.weights @ (entries - self.targets) ** 2 + self.slopes @ entries + self.constant)

    def of_spectrum(self, values: Array) -> float:
        """Without the price."""
        return float(self.ridge * values @ values + self.nuclear * values.sum())

    def plus(self, other: "Cost | None", times: float = 1.0) -> "Cost":
        if other is None or times == 0:
            return self
        weights, apart = self.weights + times * other.weights, other.targets - self.targets
        share = np.divide(times * other.weights, weights, out=np.zeros(len(weights)), where=weights > 0)
        return Cost(
            weights=weights,
            targets=np.where(self.weights > 0, self.targets + share * apart, other.targets),
            slopes=self.slopes + times * other.slopes,
            constant=self.constant + times * other.constant + float((self.weights * share) @ apart**2),
            ridge=self.ridge + times * other.ridge,
            nuclear=self.nuclear + times * other.nuclear,
            price=self.price + times * other.price,
        )

    def completed(self) -> "Cost":
        """The same, with each slope moved into its entry's square if it has one."""
        shift = np.divide(self.slopes, 2 * self.weights, out=np.zeros(len(self.slopes)), where=self.weights > 0)
        gained = float((self.slopes * (self.weights > 0)) @ (self.targets - shift / 2))
        slopes = np.where(self.weights > 0, 0.0, self.slopes)
        return replace(self, targets=self.targets - shift, slopes=slopes, constant=self.constant + gained)


@dataclass(frozen=True, eq=False, kw_only=True)
class Completion:
    """Minimise `objective`. A symmetric matrix lists both of each mirrored pair, each with half of their cost."""

    shape: tuple[int, int]
    places: Array  # in the flattened matrix, in rising order
    lower: Array
    upper: Array
    objective: Cost
    fit_limit: Cost | None = None  # at most 0; on the entries alone
    size_limit: Cost | None = None  # at most 0; on the singular values alone
    budget: int  # for the rank
    largest: float = np.inf  # singular value
    symmetric: bool = False
    semidefinite: bool = False

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def convex(self) -> bool:
        return self.budget >= min(self.shape) and not self.objective.price

    @cached_property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    @property
    def limits(self) -> tuple[Cost | None, Cost | None]:
        return self.fit_limit, self.size_limit

    @cached_property
    def scale(self) -> float:
        """The size that the data suggests for an entry. A limit that 0 meets may be far off, so it comes last."""
        fitted = [peak(cost.completed().targets) for cost in (self.objective, self.fit_limit) if cost]
        ends = np.append(self.lower, self.upper)
        return max(*fitted, peak(np.clip(0.0, self.lower, self.upper))) or peak(ends[np.isfinite(ends)]) or 1.0

    @cached_property
    def coordinates(self) -> tuple[Array, Array]:
        return np.divmod(self.places, self.shape[1])

    @property
    def is_dense(self) -> bool:
        return self.size <= max(ALWAYS_DENSE, len(self.places) / DENSE_SHARE)

    def dense(self, entries: Array) -> Array:
        """The matrix that has these for its listed entries, and is zero elsewhere."""
        matrix = np.zeros(self.size, entries.dtype)
        matrix[self.places] = entries
        return matrix.reshape(self.shape)

    def matrix(self, entries: Array) -> Matrix:
        """As `dense`, but sparse where that pays."""
        if self.is_dense:
            return self.dense(entries)
        from scipy.sparse import csr_array

        return csr_array((entries, *self._compressed), shape=self.shape)

    @cached_property
    def _compressed(self) -> tuple[Array, Array]:
        rows, columns = self.coordinates
        return columns.astype(np.int32), np.searchsorted(rows, np.arange(self.shape[0] + 1)).astype(np.int32)

    def sampled(self, left: Array, right: Array) -> Array:
        """The listed entries of `left @ right.T`."""
        if self.is_dense:
            return (left @ right.T).take(self.places)
        (rows, columns), entries = self.coordinates, np.empty(len(self.places))
        for at in blocks(len(entries), 8 * left.shape[1]):
            entries[at] = np.einsum("ij,ij->i", left.take(rows[at], axis=0), right.take(columns[at], axis=0))
        return entries
