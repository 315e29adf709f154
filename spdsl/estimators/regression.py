"""Best-subset regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from spdsl.api.model import parse
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import SolveError
from spdsl.data.preprocess import center
from spdsl.estimators.convergence import warn_unfinished
from spdsl.estimators.inputs import labels_of, new_samples, validated
from spdsl.report.tables import percent
from spdsl.solve.options import Options

DEFAULT_NONZEROS = 5
MODEL = """
param X[m, n]
param y[m]
param n_nonzero integer nonneg
param penalty nonneg
param ridge nonneg
var beta[n] {sign}
minimize ||X * beta - y||_2^2 + ridge * ||beta||_2^2 + penalty * card(beta)
subject to card(beta) <= n_nonzero
"""


class BestSubsetRegressor(RegressorMixin, BaseEstimator):
    """Least squares on the best `n_nonzero` predictors, or paying `penalty` for each.

    docs/estimators.md describes the parameters and the fitted attributes.
    """

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        penalty: float | None = None,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        positive: bool = False,
        gap: float = 1e-4,
        time_limit: float = 60.0,
    ) -> None:
        self.n_nonzero = n_nonzero
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.gap = gap
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any) -> Self:
        deadline = Deadline.after(Options(time_limit=self.time_limit).time_limit)
        X, y = validated(self, X, y, y_numeric=True)
        y = y.astype(float)
        budget = (
            self.n_nonzero if self.n_nonzero is not None else DEFAULT_NONZEROS if self.penalty is None else X.shape[1]
        )
        data = {"X": center(X), "y": center(y[:, None])} if self.fit_intercept else {"X": X, "y": y}
        data |= {"n_nonzero": budget, "penalty": self.penalty or 0.0, "ridge": self.ridge}
        model = parse(MODEL.format(sign="nonneg" * bool(self.positive)), data)
        result = model.solve(gap=self.gap, time_limit=max(deadline.remaining, self.time_limit / 10))
        if result.interrupted:
            raise KeyboardInterrupt
        if result.objective is None:
            raise SolveError("no fit was found within the time limit")
        self.coef_ = result["beta"]
        self.intercept_ = float(y.mean() - X.mean(axis=0) @ self.coef_) if self.fit_intercept else 0.0
        self.support_ = labels_of(self, np.flatnonzero(self.coef_))
        self.objective_, self.bound_, self.gap_, self.status_ = (
            result.objective,
            result.bound,
            result.gap,
            result.status,
        )
        if result.status != "optimal":
            warn_unfinished(self, f"the search stopped with an open gap ({percent(result.gap)})")
        return self

    def predict(self, X: Any) -> Array:
        return new_samples(self, X) @ self.coef_ + self.intercept_
