"""The estimators, against scikit-learn's checks, enumeration and closed forms."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from spdsl.analysis.plan import METHODS
from spdsl.estimators import (
    MSC,
    SNV,
    BestSubsetClassifier,
    BestSubsetRegressor,
    BestSubsetRegressorCV,
    LowRankImputer,
    QuadraticClassifier,
    SavitzkyGolay,
    SparsePCA,
)

random = np.random.default_rng(0)
X = random.normal(size=(40, 3)) @ random.normal(size=(3, 9)) + random.normal(size=(40, 9)) + 5
S = np.cov(X.T)


def best_variance(matrix, subsets):
    return max(np.linalg.eigvalsh(matrix[np.ix_(each, each)])[-1] for each in subsets)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        SNV(),
        MSC(),
        SavitzkyGolay(0, 1, 0),
        SparsePCA(),
        BestSubsetRegressor(),
        BestSubsetRegressorCV(2, cv=2),
        BestSubsetClassifier(2),
        LowRankImputer(),
        QuadraticClassifier(),
        QuadraticClassifier(linear=True, gamma=1.0),
    ],
    ids=str,
)
def test_scikit_learns_checks(estimator):
    assert [
        check["check_name"] for check in check_estimator(estimator, on_fail=None) if check["status"] == "failed"
    ] == []


@pytest.mark.parametrize("rows", [40, 6])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_the_nonzeros_and_a_valid_bound(method, rows):
    fitted, matrix = SparsePCA(2, [4, 2], method=method).fit(X[:rows]), np.cov(X[:rows].T)
    for loadings, count, variance, bound, status in zip(
        fitted.components_, (4, 2), fitted.explained_variance_, fitted.bound_, fitted.status_, strict=True
    ):
        optimum = best_variance(matrix, itertools.combinations(range(9), count))
        assert np.count_nonzero(loadings) == count and loadings[np.abs(loadings).argmax()] > 0
        assert variance == approx(loadings @ matrix @ loadings) and variance <= optimum * (1 + 1e-9) <= bound * (
            1 + 2e-9
        )
        assert (status == "optimal" or method not in ("auto", "exact")) and (
            status != "optimal" or variance == approx(optimum, rel=1e-4)
        )
        matrix = matrix - np.outer(matrix @ loadings, matrix @ loadings) / variance


@pytest.mark.parametrize("deflation", ["projection", "schur", "orthogonal"])
def test_deflations(deflation):
    dense = SparsePCA(3, 9, deflation=deflation).fit(X)
    assert dense.explained_variance_ == approx(
        np.linalg.eigvalsh(S)[:-4:-1]
    ) and dense.adjusted_variance_ratio_ == approx(dense.pca_variance_ratio_)
    fitted = SparsePCA(3, 5, deflation=deflation).fit(X)
    loadings, scores = fitted.components_, fitted.transform(X)
    assert (
        fitted.adjusted_variance_ratio_[-1]
        == approx(np.trace(np.linalg.pinv(loadings) @ loadings @ S) / np.trace(S))
        == fitted.score(X)
    )
    if deflation == "orthogonal":
        assert loadings @ loadings.T == approx(np.eye(3), abs=1e-9)
    if deflation == "schur":  # what is left of each score after regression on the earlier ones
        assert fitted.explained_variance_ == approx(np.diag(np.linalg.cholesky(np.cov(scores.T))) ** 2)


def test_bands_and_a_shared_budget():
    wide = np.column_stack([X + random.normal(size=X.shape) for _ in range(4)])
    fitted = SparsePCA(1, 2, bands=6, method="exact").fit(wide)
    pairs = (np.flatnonzero(np.isin(np.arange(36) // 6, pair)) for pair in itertools.combinations(range(6), 2))
    assert (fitted.status_, fitted.explained_variance_[0]) == (
        ["optimal"],
        approx(best_variance(np.cov(wide.T), pairs)),
    )
    shared = SparsePCA(2, 4, shared=True).fit(X)
    best = max(np.linalg.eigvalsh(S[np.ix_(each, each)])[-2:].sum() for each in itertools.combinations(range(9), 4))
    assert shared.components_.any(axis=0).sum() == 4 and shared.adjusted_variance_ratio_[-1] * np.trace(S) == approx(
        best, rel=0.02
    )


@pytest.mark.filterwarnings("ignore:.*above every variable")
def test_the_penalty_for_a_sparsity_or_word_that_none_gives_it():
    variances = np.array([best_variance(S, itertools.combinations(range(9), count)) for count in range(1, 10)])
    reached = {
        int(np.argmax(variances - penalty * np.arange(9))) + 1
        for penalty in np.append(0, np.geomspace(1e-5, 100, 50_000))
    }
    fitted = SparsePCA(1).fit(X)
    for count in range(1, 10):
        penalty = fitted.penalty_for(count)
        assert (penalty is not None) == (count in reached)
        assert penalty is None or np.count_nonzero(SparsePCA(1, penalty=penalty).fit(X).components_) == count


def test_pipelines_keep_feature_names():
    frame, target = pd.DataFrame(X, columns=list("abcdefghi")), X[:, 2] - X[:, 7]
    pipeline = make_pipeline(SNV(), SparsePCA(2), LinearRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"sparsepca__n_nonzero": [2, 5]}, cv=3).fit(frame, target)
    assert set(search.best_estimator_[1].support_[0]) <= set(frame) and list(
        search.best_estimator_[:2].get_feature_names_out()
    ) == ["sparsepca0", "sparsepca1"]
    assert GridSearchCV(BestSubsetRegressor(), {"n_nonzero": [1, 2]}, cv=3).fit(
        frame, target
    ).best_estimator_.support_ == ["c", "h"]


@pytest.mark.parametrize("positive", [False, True])
def test_best_subset(positive):
    target = X @ random.normal(size=9) + 3
    fitted = BestSubsetRegressor(3, positive=positive).fit(X, target)
    best = max(
        LinearRegression(positive=positive).fit(X[:, each], target).score(X[:, each], target)
        for each in map(list, itertools.combinations(range(9), 3))
    )
    assert (fitted.status_, fitted.score(X, target)) == ("optimal", approx(best))


def ring(count=120):
    points = np.random.default_rng(1).normal(size=(count, 2))
    points = points[np.abs(np.linalg.norm(points, axis=1) - 1.1) > 0.2]
    return points * [1e-3, 1e4], np.where(np.linalg.norm(points, axis=1) < 1.1, "core", "rim")


def test_the_quadratic_form_finds_which_class_is_inside():
    points, labels = ring()
    fitted = QuadraticClassifier().fit(points, labels)
    assert list(fitted.inside_) == ["core"] and fitted.score(points, labels) > 0.97
    assert QuadraticClassifier(linear=True).fit(points, labels).score(points, labels) < 0.8
    assert QuadraticClassifier(inside="rim", gamma=1.0).fit(points, labels).score(points, labels) < 0.8


def test_trace_and_eccentricity_limits_give_a_sphere():
    (surface,) = QuadraticClassifier(gamma=1.0, trace=1.0, eccentricity=1.0).fit(*ring()).surfaces_
    assert approx(np.eye(2) / 2, abs=1e-5) == surface.P


def test_the_transformers_are_the_steps_of_the_same_name():
    piped = make_pipeline(SavitzkyGolay(1, 5), MSC(), SparsePCA(2, 3)).fit(X[:30])
    named = SparsePCA(2, 3, preprocess="d1:5,msc").fit(X[:30])
    assert piped.transform(X[30:]) == approx(named.transform(X[30:]))


NOISE = np.random.default_rng(2).normal(size=(120, 90))


@pytest.mark.parametrize(
    ("estimator", "target"),
    [
        (SparsePCA(1, 20, method="exact", time_limit=0.2), None),
        (SparsePCA(1, 40, time_limit=1e-9), None),
        (BestSubsetRegressor(20, time_limit=0.5), NOISE[:, 0]),
        (QuadraticClassifier(time_limit=1e-9), NOISE[:, 0] > 0),
    ],
    ids=lambda each: type(each).__name__,
)
def test_stopping_with_an_open_gap_warns(estimator, target):
    with pytest.warns(ConvergenceWarning, match="open gap.*time_limit") as given:
        estimator.fit(NOISE[:, 1:], target)
    assert [each.filename for each in given] == [__file__]


def test_a_fit_that_did_all_it_set_out_to_does_not_warn():
    with warnings.catch_warnings(action="error"):
        assert SparsePCA(1, 40).fit(NOISE).status_ == ["feasible"]
        SparsePCA(2, 3, method="exact").fit(X)
        BestSubsetRegressor(2).fit(X[:, 1:], X[:, 0])
        QuadraticClassifier().fit(*ring())


def test_a_penalty_above_every_variance_is_pointed_out():
    with pytest.warns(UserWarning, match="above every variable's variance"):
        assert np.count_nonzero(SparsePCA(1, penalty=1.01 * S.diagonal().max()).fit(X).components_) == 1
