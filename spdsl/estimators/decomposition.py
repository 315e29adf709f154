"""Sparse principal components."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from spdsl.analysis.components import find_components
from spdsl.analysis.paths import penalty_for
from spdsl.analysis.plan import Plan
from spdsl.analysis.preparation import given_covariance, moments
from spdsl.analysis.steps import steps_in
from spdsl.base.arrays import Array, range_basis
from spdsl.data.samples import Samples
from spdsl.estimators.convergence import warn_unfinished
from spdsl.estimators.inputs import labels_of, seed_of, validated
from spdsl.solve.options import USUAL_SECONDS


class SparsePCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Components with a set number of nonzero loadings, each with its variance and a proven bound on it.

    docs/estimators.md describes the parameters and the fitted attributes.
    """

    def __init__(
        self,
        n_components: int = 2,
        n_nonzero: int | Sequence[int] | None = None,
        *,
        penalty: float | None = None,
        method: str = "auto",
        deflation: str = "schur",
        shared: bool = False,
        bands: int | Sequence[int] | None = None,
        preprocess: str | None = None,
        covariance: bool = False,
        time_limit: float = USUAL_SECONDS,
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.penalty = penalty
        self.method = method
        self.deflation = deflation
        self.shared = shared
        self.bands = bands
        self.preprocess = preprocess
        self.covariance = covariance
        self.time_limit = time_limit
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _plan(self) -> Plan:
        return Plan(
            components=self.n_components,
            nonzeros=self.n_nonzero,
            penalty=self.penalty,
            method=self.method,
            deflation=self.deflation,
            shared=self.shared,
            bands=self.bands,
            time_limit=self.time_limit,
            seed=seed_of(self.random_state),
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        samples = Samples.of(validated(self, X, accept_sparse="csr", ensure_min_samples=1 if self.covariance else 2))
        prepare = given_covariance if self.covariance else moments
        self._preparation, self._covariance, _ = prepare(samples, steps_in(self.preprocess))
        found = find_components(self._covariance, self._plan())
        self.components_, self.weights_, self.mean_ = found.loadings, found.weights, self._preparation.mean
        self.explained_variance_ = np.array([each.variance for each in found.found])
        self.bound_ = np.array([each.bound for each in found.found], dtype=float)
        self.status_ = [each.status for each in found.found]
        self.adjusted_variance_ratio_, self.pca_variance_ratio_ = found.adjusted_ratio, found.pca_ratio
        self.reconstructed_variance_ratio_ = found.reconstructed_ratio
        self.explained_variance_ratio_ = np.diff(found.reconstructed_ratio, prepend=0.0)
        self.support_ = [labels_of(self, np.flatnonzero(row)) for row in self.components_]
        self._n_features_out = len(self.components_)
        for note in found.notes:
            warnings.warn(f"SparsePCA: {note}", UserWarning, stacklevel=2)
        # Only `exact` sets out to close the gap. For the other methods an open one is no failure, unless time ran out.
        unproven = [f"PC{at + 1}" for at, status in enumerate(self.status_) if status != "optimal"]
        if unfinished := unproven if self.method == "exact" else found.timed_out:
            warn_unfinished(self, f"{', '.join(unfinished)} stopped with an open gap")
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._preparation.scores(validated(self, X, reset=False, accept_sparse="csr"), self.weights_)

    def inverse_transform(self, X: Any) -> Array:
        """Each variable's regression on the scores. Centring and scaling are undone; steps such as SNV cannot be."""
        check_is_fitted(self)
        covariances = self._covariance.times(self.weights_)
        slopes = np.linalg.lstsq(covariances @ self.weights_.T, covariances)[0]
        return check_array(X, dtype=float) @ slopes * self._preparation.scale + self._preparation.mean

    def score(self, X: Any, y: Any = None) -> float:
        """The share of these samples' variation that lies in the span of the loadings."""
        check_is_fitted(self)
        values = validated(self, X, reset=False, accept_sparse="csr")
        within = self._preparation.scores(values, range_basis(self.components_.T).T)
        return float(np.square(within).sum() / (self._preparation.sum_of_squares(values) or 1.0))

    def penalty_for(self, n_nonzero: int) -> float | None:
        """A penalty that gives the first component this many nonzeros on the fitted data, or None if none does."""
        check_is_fitted(self)
        return penalty_for(self._covariance, n_nonzero, self._plan())
