"""The quadratic classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from spdsl.analysis import class_plots
from spdsl.analysis.classifier import fit_classifier
from spdsl.analysis.design import Design
from spdsl.base.arrays import Array
from spdsl.estimators.convergence import warn_unfinished
from spdsl.estimators.inputs import new_samples, seed_of, validated
from spdsl.solve.options import USUAL_SECONDS


class QuadraticClassifier(ClassifierMixin, BaseEstimator):
    """A slab between classes or an ellipsoid around one: by default, whichever cross-validates better.

    docs/estimators.md describes the parameters and the fitted attributes.
    """

    def __init__(
        self,
        *,
        linear: bool | None = None,
        gamma: float | None = None,
        trace: float | None = None,
        eccentricity: float | None = None,
        inside: Any = None,
        preprocess: str | None = None,
        n_components: int | None = None,
        n_nonzero: int | None = None,
        time_limit: float = USUAL_SECONDS,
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
        """`groups` keeps replicates together while the form, the components and gamma are chosen."""
        X, y = validated(self, X, y)
        check_classification_targets(y)
        design = Design(
            linear=self.linear,
            gamma=self.gamma,
            trace=self.trace,
            eccentricity=self.eccentricity,
            inside=self.inside,
            preprocess=self.preprocess,
            components=self.n_components,
            nonzeros=self.n_nonzero,
            time_limit=self.time_limit,
            seed=seed_of(self.random_state),
        )
        self._fitted = fit_classifier(X, y, design, None if groups is None else np.asarray(groups))
        self.classes_, self.gamma_, self.surfaces_ = self._fitted.classes, self._fitted.gamma, self._fitted.surfaces
        self.inside_ = self.classes_[[surface.inside for surface in self.surfaces_]]
        self.linear_, self.n_components_ = self._fitted.is_linear, self._fitted.components or 0
        if self._fitted.shortfall:
            warn_unfinished(self, self._fitted.shortfall)
        return self

    def decision_function(self, X: Any) -> Array:
        X = new_samples(self, X)
        decided = self._fitted.decide(self._fitted.features(X))
        return decided[:, 1] if len(self.classes_) == 2 else decided

    def predict(self, X: Any) -> Array:
        X = new_samples(self, X)
        return self._fitted.predict(X)

    def plot(self, X: Any, y: Any) -> Any:
        """A Matplotlib figure of these samples: among the decision regions, or with over two features, by margin."""
        X = new_samples(self, X)
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        return class_plots.boundary(self._fitted, X, np.asarray(y), names)
