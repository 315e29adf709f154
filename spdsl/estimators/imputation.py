"""Filling gaps from a low-rank fit."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from spdsl.analysis.imputation import impute
from spdsl.analysis.imputation_plots import held_out_error
from spdsl.base.arrays import Array
from spdsl.base.files import PathLike
from spdsl.estimators.inputs import seed_of, validated
from spdsl.report import figures


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fills each NaN, and changes nothing else. A rank or a shrinkage that is not given is chosen on held-out cells.

    docs/completion.md describes the parameters and the fitted attributes.
    """

    def __init__(
        self, rank: int | None = None, *, shrinkage: float | None = None, random_state: int | None = 0
    ) -> None:
        self.rank = rank
        self.shrinkage = shrinkage
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        values = validated(self, X, ensure_all_finite="allow-nan")
        self._imputation = found = impute(values, self.rank, self.shrinkage, seed_of(self.random_state))
        self.rank_, self.shrinkage_ = found.chosen.rank, found.chosen.shrinkage
        self.held_out_error_ = found.chosen.error
        self.ranks_ = np.array([each.rank for each in found.path])
        self.held_out_errors_ = np.array([each.error for each in found.path])
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._imputation.filled(validated(self, X, reset=False, ensure_all_finite="allow-nan"))

    def plot(self, path: PathLike | None = None) -> Any:
        """A Matplotlib figure of the held-out error against the rank, also saved if a path is given."""
        check_is_fitted(self)
        return figures.finish(held_out_error(self._imputation), path)
