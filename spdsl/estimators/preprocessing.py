"""Transformers that treat each spectrum by itself."""

from typing import Any, Self

from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from spdsl.analysis.steps import DERIVATIVES, USUAL_DEGREE, USUAL_WINDOW, Treatment, learnt
from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError
from spdsl.data import preprocess
from spdsl.data.samples import Samples
from spdsl.estimators.inputs import validated


class SNV(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Standard normal variate: each sample to mean 0 and standard deviation 1."""

    def fit(self, X: Any, y: Any = None) -> Self:
        validated(self, X)
        return self

    def transform(self, X: Any) -> Array:
        return preprocess.snv(validated(self, X, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class MSC(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Multiplicative scatter correction, against the mean of the training spectra (`reference_`)."""

    def fit(self, X: Any, y: Any = None) -> Self:
        self.reference_ = validated(self, X).mean(axis=0)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return preprocess.msc(validated(self, X, reset=False), self.reference_)


class SavitzkyGolay(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A local polynomial's first or second derivative, for a step of one column; or with 0, its value."""

    def __init__(self, derivative: int = 1, window: int = USUAL_WINDOW, degree: int = USUAL_DEGREE) -> None:
        self.derivative = derivative
        self.window = window
        self.degree = degree

    def fit(self, X: Any, y: Any = None) -> Self:
        samples = Samples.of(validated(self, X))
        name = next((name for name, order in DERIVATIVES.items() if order == self.derivative), None)
        if name is None:
            raise ModelError(f"the derivative must be 0, 1 or 2, not {self.derivative}")
        (self._filter,) = learnt([Treatment(name, self.window, self.degree)], samples)
        return self

    def transform(self, X: Any) -> Array:
        check_is_fitted(self, "_filter")
        return self._filter(validated(self, X, reset=False))
