"""The quadratic classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from spdsl.analysis import pictures
from spdsl.analysis.classifier import Design, fit_classifier
from spdsl.base.arrays import Array


class QuadraticClassifier(ClassifierMixin, BaseEstimator):
    """An ellipsoid around one class, or with `linear=True` a slab between two.

    docs/estimators.md describes the parameters and the fitted attributes.
    """

    def __init__(
        self,
        *,
        linear: bool = False,
        gamma: float | None = None,
        trace: float | None = None,
        eccentricity: float | None = None,
        inside: Any = None,
        preprocess: str | None = None,
        n_components: int | None = None,
        n_nonzero: int | None = None,
        time_limit: float = 60.0,
        random_state: int | None = 0,
    ) -> None:
        self.linear = linear
        self.gamma = gamma
        self.trace = trace
        self.eccentricity = eccentricity
        self.inside = inside
        self.preprocess = preprocess
        self.n_components = n_components
        self.n_nonzero = n_nonzero
        self.time_limit = time_limit
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """`groups` keeps replicates together while gamma is chosen."""
        X, y = validate_data(self, X, y, dtype=float)
        check_classification_targets(y)
        form = self.linear, self.gamma, self.trace, self.eccentricity, self.inside
        design = Design(
            *form, self.preprocess, self.n_components, self.n_nonzero, self.time_limit, self.random_state or 0
        )
        self._fitted = fit_classifier(X, y, design, None if groups is None else np.asarray(groups))
        self.classes_, self.gamma_, self.surfaces_ = self._fitted.classes, self._fitted.gamma, self._fitted.surfaces
        self.inside_ = self.classes_[[surface.inside for surface in self.surfaces_]]
        return self

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, dtype=float)

    def decision_function(self, X: Any) -> Array:
        X = self._checked(X)
        decided = self._fitted.decide(self._fitted.features(X))
        return decided[:, 1] if len(self.classes_) == 2 else decided

    def predict(self, X: Any) -> Array:
        X = self._checked(X)
        return self._fitted.predict(X)

    def plot(self, X: Any, y: Any) -> Any:
        """A Matplotlib figure of the decision regions, with these samples."""
        X = self._checked(X)
        return pictures.boundary(self._fitted, X, np.asarray(y), tuple(getattr(self, "feature_names_in_", ())) or None)
