"""Sparse least squares: the problem, its refit, and stepwise selection with swaps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, NO_INDEX, Array, largest
from spdsl.base.clock import NEVER, Deadline

DEPENDENT = 1e-14  # of the largest singular value: a fit leaves out directions below this
TIE = 1e-11  # relative: values closer than this are equal, so that rounding never decides between two supports
SQUARES_ROUNDING = 1e-15  # of the target's squared length
MOST_REMEMBERED = 2e7  # entries of the Gram matrix, 160 MB
JITTER = 1e-13  # on a unit diagonal, so that a support with dependent columns can be inverted
LEAST_OUTSIDE = 1e-12  # of a column's squared length; one that the support spans is taken to have this much left
ONE_MORE_EVERY = 20  # columns of the support, for each of which a step adds another


@dataclass(frozen=True, eq=False)
class SupportFit:
    value: float
    support: Array
    coefficients: Array

    def beats(self, other: "SupportFit") -> bool:
        return self.value + TIE * abs(self.value) < other.value

    def vector(self, size: int) -> Array:
        whole = np.zeros(size)
        whole[self.support] = self.coefficients
        return whole


@dataclass(frozen=True, eq=False)
class Regression:
    """Minimise `||matrix @ x - target||^2 + ridge @ x^2 + penalty * card(x)` with `card(x) <= budget`.

    With a `limit`, minimise `card(x)` with the squares at most that.
    """

    matrix: Array
    target: Array
    ridge: Array
    penalty: float
    budget: int
    lengths: Array  # each column's squared length
    limit: float | None = None
    _gram_rows: dict[int, Array] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    @cached_property
    def correlations(self) -> Array:
        return self.target @ self.matrix

    @cached_property
    def noise(self) -> float:
        """What rounding may do to a sum of squares."""
        return SQUARES_ROUNDING * float(self.target @ self.target)

    def gram_rows(self, index: Array) -> Array:
        """Rows of `A'A + diag(ridge)`; each is worked out once."""
        if fresh := [at for at in index.tolist() if at not in self._gram_rows]:
            if len(self._gram_rows) * self.size > MOST_REMEMBERED:
                self._gram_rows.clear()
                return self.gram_rows(index)
            rows = self.matrix[:, fresh].T @ self.matrix
            rows[np.arange(len(fresh)), fresh] += self.ridge[fresh]
            self._gram_rows.update(zip(fresh, rows, strict=True))
        return np.array([self._gram_rows[at] for at in index.tolist()]).reshape(len(index), self.size)

    def fit(self, support: Array) -> SupportFit:
        support = np.sort(support)
        if len(support) == 0:
            return SupportFit(float(self.target @ self.target), NO_INDEX, np.zeros(0))
        unit = np.sqrt(self.lengths[support] + self.ridge[support])
        unit[unit == 0] = 1.0
        columns, target = self.matrix[:, support], self.target
        if self.ridge[support].any():
            columns, target = (
                np.vstack([columns, np.diag(np.sqrt(self.ridge[support]))]),
                np.pad(target, (0, len(support))),
            )
        coefficients = np.linalg.lstsq(columns / unit, target, rcond=DEPENDENT)[0] / unit
        residual = target - columns @ coefficients
        return SupportFit(float(residual @ residual) + self.penalty * len(support), support, coefficients)


def single_moves(problem: Regression, current: SupportFit) -> tuple[Array, Array, Callable[[], Array]]:
    """What adding each column gains, what dropping each loses, and on request what adding gains after each drop."""
    support, beta, lengths = current.support, current.coefficients, problem.lengths + problem.ridge
    rows, unit = problem.gram_rows(support), np.sqrt(lengths[support]) + LEAST_DIVISOR
    sizes = np.outer(unit, unit)
    inverse = np.linalg.inv(rows[:, support] / sizes + JITTER * np.eye(len(support))) / sizes
    through, pivots = inverse @ rows, np.abs(np.diag(inverse))
    outside = lengths - np.einsum("ij,ij->j", rows, through)
    gradient, least = problem.correlations - beta @ rows, LEAST_OUTSIDE * lengths + LEAST_DIVISOR
    gradient[support] = 0.0

    def exchanged() -> Array:
        apart = np.maximum(outside + through**2 / pivots[:, None], least)
        swapped = (gradient + through * (beta / pivots)[:, None]) ** 2 / apart
        swapped[:, support] = 0.0
        return swapped

    return gradient**2 / np.maximum(outside, least), beta**2 / pivots, exchanged


def neighbours(problem: Regression, current: SupportFit, count: int) -> list[Array]:
    """The best supports that are one addition, drop or exchange away."""
    support, (gains, losses, exchanged) = current.support, single_moves(problem, current)
    falls = np.full((len(support) + 1, problem.size + 1), -np.inf)  # the last row drops none, the last column adds none
    falls[:-1, :-1], falls[:-1, -1] = exchanged() - losses[:, None], problem.penalty - losses
    falls[-1, :-1] = gains - problem.penalty if len(support) < problem.budget else -np.inf
    falls[:, support] = -np.inf
    best = largest(falls.ravel(), min(count, int(np.isfinite(falls).sum())))
    return [
        np.sort(np.append(support[np.arange(len(support)) != out], new)[: None if new < problem.size else -1])
        for out, new in zip(*np.unravel_index(best, falls.shape), strict=True)
    ]


def stepwise(problem: Regression, support: Array = NO_INDEX, deadline: Deadline = NEVER) -> SupportFit:
    """Add, drop or exchange one column while that gains. From nothing, it starts as orthogonal least squares."""
    if problem.limit is not None:
        return _fewest(replace(problem, limit=None), problem.limit, support, deadline)
    current = problem.fit(support)
    while not deadline.passed:
        support, (gains, losses, exchanged) = current.support, single_moves(problem, current)
        options = []
        if len(support) < problem.budget and gains.max() > problem.penalty + problem.noise:
            # One at a time would take a refit for each of a long support's columns.
            several = min(
                len(support) // ONE_MORE_EVERY + 1, problem.budget - len(support), int((gains > problem.penalty).sum())
            )
            options += [np.append(support, largest(gains, count)) for count in dict.fromkeys((several, 1))]
        if len(support) and losses.min() < problem.penalty:
            options.insert(0, np.delete(support, losses.argmin()))
        if len(support) and not options:
            swapped = exchanged()
            out, new = np.unravel_index((swapped - losses[:, None]).argmax(), swapped.shape)
            if swapped[out, new] > losses[out] + problem.noise:
                options.append(np.append(np.delete(support, out), new))
        if (found := next((each for each in map(problem.fit, options) if each.beats(current)), None)) is None:
            break
        current = found
    return current


def _fewest(problem: Regression, limit: float, support: Array, deadline: Deadline) -> SupportFit:
    """Add columns until the fit is within the limit, then drop them while it stays so. Ties go to the closer fit."""
    current = problem.fit(support)
    while current.value > limit:
        wider = stepwise(
            replace(problem, budget=min(problem.budget, len(current.support) + 1)), current.support, deadline
        )
        if not wider.beats(current):
            return replace(current, value=problem.size + current.value / limit)
        current = wider
    while count := len(current.support):
        weakest = np.argmin(current.coefficients**2 * problem.lengths[current.support])
        narrower = stepwise(replace(problem, budget=count - 1), np.delete(current.support, weakest), deadline)
        if narrower.value > limit:
            break
        current = narrower
    return replace(current, value=len(current.support) + current.value / limit)
