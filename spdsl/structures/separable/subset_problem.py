"""The plainest separable problem: least squares or logistic regression on a few of the predictors."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Subset:
    """A fit on some terms, with what is proven of the best fit on as many."""

    terms: Array
    coefficients: Array  # one for every column
    intercept: float
    objective: float
    bound: float | None = None
    gap: float | None = None
    status: str = "feasible"
    alternatives: list["Subset"] = field(default_factory=list)

    def __lt__(self, other: "Subset") -> bool:
        """Better by more than rounding."""
        return self.objective < other.objective * (1 - 1e-11)

    def __call__(self, values: Array) -> Array:
        return values @ self.coefficients + self.intercept


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetProblem:
    """Minimise the weighted loss, plus `ridge * ||coefficients||^2`, plus `penalty` for each term that is chosen.

    A term is one predictor: a column, or the columns that code a category, which come and go together.
    """

    values: Array
    target: Array  # for the logistic loss, -1 or 1
    weights: Array
    term_of: Array  # for each column, from 0
    kept: Array  # the terms that are forced in; they count like any other
    logistic: bool = False
    ridge: float | Array = 0.0  # or one for each column
    penalty: float = 0.0
    intercept: bool = True
    positive: bool = False

    @cached_property
    def term_count(self) -> int:
        return int(self.term_of.max()) + 1

    @cached_property
    def ridges(self) -> Array:
        return np.zeros(len(self.term_of)) + self.ridge

    def columns_of(self, terms: Array) -> Array:
        wanted = np.zeros(self.term_count, dtype=bool)
        wanted[terms] = True
        return np.flatnonzero(wanted[self.term_of])

    def of_rows(self, rows: Array) -> "SubsetProblem":
        return replace(self, values=self.values[rows], target=self.target[rows], weights=self.weights[rows])

    def losses(self, predictions: Array) -> Array:
        """Each sample's, unweighted."""
        return np.logaddexp(0, -self.target * predictions) if self.logistic else (self.target - predictions) ** 2

    def centre_of(self, values: Array) -> Array:
        """The weighted mean, exact for a constant column. With no intercept, nothing may be taken off."""
        first = values[self.weights.argmax()]
        return first + self.weights @ (values - first) / self.weights.sum() if self.intercept else 0 * first

    @cached_property
    def mean(self) -> Array:
        return self.centre_of(self.values)

    @cached_property
    def centred(self) -> Array:
        return self.values - self.mean
