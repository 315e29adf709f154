"""The best-subset estimators, against enumeration with scikit-learn's own fits."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold

from spdsl import SpdslError
from spdsl.estimators import BestSubsetClassifier, BestSubsetRegressor, BestSubsetRegressorCV

random = np.random.default_rng(0)
X = (random.normal(size=(60, 7)) + random.normal(size=(60, 1))) * [1, 2, 0.5, 1, 3, 1, 1] + 4
TARGET = X @ [1, -0.5, 0, 0.4, 0, 0.3, 0] + random.normal(size=60)
CLASSES = np.where(np.median(TARGET) < TARGET, "yes", "no")
WEIGHTS = random.integers(0, 4, size=60) / 2
TERMS = list("aabccde")
VARIANTS = [{}, {"keep": [6]}, {"terms": TERMS}, {"terms": TERMS, "keep": ["c"]}, {"fit_intercept": False}]


def ranked(objective, count, terms=range(7), keep=(), **more):
    subsets = (each for each in itertools.combinations(dict.fromkeys(terms), count) if set(keep) <= set(each))
    return sorted((objective(X[:, np.isin(terms, each)], **more), list(each)) for each in subsets)


def squares(columns, **more):
    fitted = Ridge(0.5, **more).fit(columns, TARGET, WEIGHTS)
    return WEIGHTS @ (fitted.predict(columns) - TARGET) ** 2 + 0.5 * np.square(fitted.coef_).sum()


def logistic(columns, **more):
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-10, **more).fit(columns, CLASSES, WEIGHTS)
    own = fitted.predict_proba(columns)[np.arange(60), (CLASSES == "yes").astype(int)]
    return -WEIGHTS @ np.log(own) + 0.5 * np.square(fitted.coef_).sum()


@pytest.mark.parametrize("options", VARIANTS, ids=str)
@pytest.mark.parametrize(
    ("kind", "target", "objective"),
    [(BestSubsetRegressor, TARGET, squares), (BestSubsetClassifier, CLASSES, logistic)],
    ids=["squares", "logistic"],
)
def test_the_best_subsets_are_those_of_enumeration(kind, target, objective, options):
    fitted = kind(3, ridge=0.5, top=3, **options).fit(X, target, sample_weight=WEIGHTS)
    found = [
        (fitted.objective_, fitted.support_),
        *((each["objective"], each["support"]) for each in fitted.alternatives_),
    ]
    best = ranked(objective, 3, **options)
    assert fitted.status_ == "optimal" and fitted.bound_ <= best[0][0] * (1 + 1e-9)
    assert found == [(approx(value, rel=1e-5), support) for value, support in best[:3]]


def test_the_probabilities_are_logistic_regressions_on_the_support():
    fitted = BestSubsetClassifier(2, ridge=0.5).fit(X, CLASSES)
    chosen = X[:, fitted.support_]
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(chosen, CLASSES)
    assert fitted.predict_proba(X) == approx(peer.predict_proba(chosen), abs=1e-7)
    assert (fitted.predict(X) == peer.predict(chosen)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_separable_classes_with_no_ridge_still_give_a_fit():
    assert BestSubsetClassifier(1, ridge=0, time_limit=0.3).fit(X, X[:, 2] > 4).score(X, X[:, 2] > 4) == 1


def test_the_paths_errors_are_those_of_the_best_subset_in_each_fold():
    groups, residuals = np.arange(60) // 3, np.zeros((2, 60))
    fitted = BestSubsetRegressorCV(2, cv=GroupKFold(4)).fit(X, TARGET, WEIGHTS, groups=groups)
    for (train, test), count in itertools.product(GroupKFold(4).split(X, groups=groups), (1, 2)):
        fits = [
            (LinearRegression().fit(X[train][:, each], TARGET[train], WEIGHTS[train]).predict(X[:, each]) - TARGET) ** 2
            for each in itertools.combinations(range(7), count)
        ]
        residuals[count - 1, test] = min(fits, key=lambda each, train=train: each[train] @ WEIGHTS[train])[test]
    assert [row["cv_error"] for row in fitted.path_] == approx(np.sqrt(residuals @ WEIGHTS / WEIGHTS.sum()))


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_cross_validation_finds_the_true_predictors(noise):
    values = np.random.default_rng(1).normal(size=(70, 30))
    frame = pd.DataFrame(values * np.geomspace(1e-4, 1e4, 30), columns=range(900, 960, 2))
    target = values[:, [3, 10, 25]] @ [2, -1, 1] + noise * np.random.default_rng(2).normal(size=70)
    fitted = BestSubsetRegressorCV(6).fit(frame, target)
    assert (fitted.n_nonzero_, fitted.support_, fitted.ridge_, fitted.status_) == (3, [906, 920, 950], 0, "optimal")
    chosen = values[:, [3, 10, 25]]
    assert fitted.predict(frame) == approx(LinearRegression().fit(chosen, target).predict(chosen))
    assert all(row["bound"] <= row["objective"] for row in fitted.path_) and fitted.plot().axes


def test_replicates_in_different_folds_would_flatter_noise():
    rows = np.random.default_rng(3).normal(size=(12, 41))
    groups = np.repeat(np.arange(12), 5)
    values, target = rows[groups, 1:], rows[groups, 0]
    parted, together = (BestSubsetRegressorCV(6, ridge=0).fit(values, target, groups=each) for each in (None, groups))
    assert parted.cv_error_ < 0.3 * target.std() and together.cv_error_ > 0.8 * target.std()


@pytest.mark.parametrize(
    ("estimator", "words"),
    [
        (BestSubsetRegressor(1, keep=[0, 1]), "whole number from 2"),
        (BestSubsetRegressor(keep=["age"]), "no predictor age"),
        (BestSubsetRegressor(terms=[1, 2]), "each of the 7 columns"),
        (BestSubsetRegressorCV(0), "whole number from 1"),
        (BestSubsetRegressorCV(cv=61), "too few samples"),
        (BestSubsetClassifier(ridge=-1), "0 or more"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_options_are_named(estimator, words):
    with pytest.raises(SpdslError, match=words):
        estimator.fit(X, CLASSES == "yes")


def test_octane_is_predicted_nearly_as_well_as_by_partial_least_squares(data_folder):
    from sklearn.cross_decomposition import PLSRegression
    from sklearn.model_selection import GridSearchCV, cross_val_predict

    frame, outer = pd.read_csv(data_folder / "nir/gasoline.csv"), KFold(4, shuffle=True, random_state=0)
    octane, spectra = frame.pop("octane").to_numpy(), frame.to_numpy()
    peer = GridSearchCV(PLSRegression(scale=False), {"n_components": range(1, 11)}, cv=outer)
    ours, theirs = (
        np.linalg.norm(cross_val_predict(each, spectra, octane, cv=outer) - octane)
        for each in (BestSubsetRegressorCV(), peer)
    )
    assert ours <= 1.1 * theirs
