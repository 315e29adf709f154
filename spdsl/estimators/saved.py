"""A saved fit as an estimator. It finds its columns as `spdsl apply` does: by label, or else by position."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin

from spdsl.analysis.fit_files import read_fit
from spdsl.analysis.fits import Fit
from spdsl.base.arrays import Array
from spdsl.base.files import PathLike
from spdsl.data.read import as_table
from spdsl.data.source import SampleRequest, SampleSource
from spdsl.structures.separable.stepper import probability


class _Saved(BaseEstimator):
    def __init__(self, saved: Fit) -> None:
        self.saved = saved
        self.n_features_in_ = len(saved.features.preparation.mean)
        if saved.columns:
            self.feature_names_in_ = np.array(saved.columns, dtype=object)

    def fit(self, X: Any, y: Any = None) -> Self:
        """It stays as it was saved."""
        return self

    def _features(self, X: Any) -> Array:
        """For a subset, with the intercept and the categories' effects."""
        if self.saved.response and hasattr(X, "select_dtypes"):  # pandas reads the levels True and False as numbers
            X = X.astype({name: str for name in X.select_dtypes(bool) if name in self.saved.response.effects})
        source = SampleSource(as_table(X, "X"), SampleRequest(path="X"), [])
        fit = self.saved.for_columns_of(source)
        features = fit.features(source.samples(fit.places_in(source), to_fit=False).gathered()[0])
        return features[:, 0] + fit.response.offsets(source) if fit.response else features


class SavedComponents(TransformerMixin, _Saved):
    @property
    def weights_(self) -> Array | None:
        return self.saved.features.weights

    def transform(self, X: Any) -> Array:
        return self._features(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        return np.array(self.saved.outputs, dtype=object)


class SavedSurfaces(ClassifierMixin, _Saved):
    @property
    def classes_(self) -> Any:
        return self.saved.classes

    def _decided(self, X: Any) -> Array:
        assert self.saved.classifier is not None
        return self.saved.classifier.decide(self._features(X))

    def decision_function(self, X: Any) -> Array:
        return self._decided(X)[:, 1] if len(self.classes_) == 2 else self._decided(X)

    def predict(self, X: Any) -> Array:
        return self.classes_[self._decided(X).argmax(axis=1)]


class _SavedSubset(_Saved):
    def __init__(self, saved: Fit) -> None:
        super().__init__(saved)
        assert saved.response is not None and saved.features.weights is not None
        self.coef_, self.intercept_ = saved.features.weights[0], saved.response.intercept
        self.effects_ = saved.response.effects
        numeric = np.flatnonzero(self.coef_).tolist()
        self.support_ = [*(saved.columns[at] if saved.columns else at for at in numeric), *self.effects_]


class SavedRegression(RegressorMixin, _SavedSubset):
    def predict(self, X: Any) -> Array:
        return self._features(X)


class SavedLogistic(ClassifierMixin, _SavedSubset):
    @property
    def classes_(self) -> Any:
        return self.saved.classes

    def decision_function(self, X: Any) -> Array:
        return self._features(X)

    def predict_proba(self, X: Any) -> Array:
        return probability(np.outer(self._features(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        return self.classes_[(self._features(X) > 0).astype(int)]


def saved_estimator(path: PathLike) -> BaseEstimator:
    fit = read_fit(Path(path))
    if fit.response:
        return SavedRegression(fit) if fit.classes is None else SavedLogistic(fit)
    return SavedSurfaces(fit) if fit.classifier else SavedComponents(fit)
