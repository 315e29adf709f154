"""What scikit-learn's users take for granted."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

from spdsl.estimators import MSC, SNV, BestSubsetRegressor, QuadraticClassifier, SavitzkyGolay, SparsePCA

X = np.random.default_rng(0).normal(size=(30, 6)) * np.arange(1, 7) + 5
WAVELENGTHS = [900, 902, 904, 906, 908, 910]


@pytest.mark.parametrize("labels", [WAVELENGTHS, np.linspace(1.1, 1.6, 6), range(6), ["age", *WAVELENGTHS[1:]]])
@pytest.mark.parametrize(
    "estimator",
    [SNV(), MSC(), SavitzkyGolay(1, 3), SparsePCA(), BestSubsetRegressor(2), QuadraticClassifier(linear=True, gamma=1)],
    ids=lambda each: type(each).__name__,
)
def test_columns_in_another_order_are_refused(estimator, labels):
    frame = pd.DataFrame(X, columns=labels)
    fitted = clone(estimator).fit(frame, X[:, 0] > 5)
    use = getattr(fitted, "predict", None) or fitted.transform
    assert len(use(frame)) == len(X)
    with pytest.raises(ValueError, match="order"):
        use(frame.iloc[:, ::-1])


def test_the_support_holds_the_labels_as_they_were_given():
    frame = pd.DataFrame(X, columns=WAVELENGTHS)
    fitted = BestSubsetRegressor(2).fit(frame, X[:, 1] - X[:, 4])
    assert fitted.support_ == [902, 908] and SparsePCA(1, 1).fit(frame[[900, 910]]).support_ == [[910]]
    assert fitted.predict(frame.rename(columns=float)) == approx(fitted.predict(frame.rename(columns=str)))


@pytest.mark.parametrize("generator", [np.random.RandomState, np.random.default_rng])
def test_a_generator_may_give_the_seed(generator):
    first, second = (QuadraticClassifier(random_state=generator(3)).fit(X, X[:, 0] > 5) for _ in range(2))
    assert first.decision_function(X) == approx(second.decision_function(X))
    assert SparsePCA(random_state=generator(3)).fit(X).components_ == approx(SparsePCA().fit(X).components_)


@pytest.mark.parametrize("options", [{}, {"preprocess": "scale"}, {"deflation": "projection"}])
def test_the_inverse_transform_is_regression_on_the_scores(options):
    fitted = SparsePCA(3, 2, **options).fit(X)
    scores = fitted.transform(X)
    assert fitted.inverse_transform(scores) == approx(LinearRegression().fit(scores, X).predict(scores))
