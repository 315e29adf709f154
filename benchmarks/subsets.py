"""Choosing predictors: beside abess at each count, and beside PLS and the lasso on held-out samples."""

import warnings

import inputs
import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import Group, race

from spdsl.estimators import BestSubsetClassifier, BestSubsetRegressorCV

SPECTRA = {"gasoline": ("octane", []), "tecator": ("fat", ["water", "protein"])}
TWO_CLASSES = ("twoclass/ionosphere", "twoclass/german", "genes/leukemia", "twoclass/spambase")
FOLDS = KFold(5, shuffle=True, random_state=inputs.SEED)


def spectra(name):
    frame, (target, others) = pd.read_csv(inputs.path(f"nir/{name}.csv")), SPECTRA[name]
    return frame.drop(columns=[target, *others]).to_numpy(), frame[target].to_numpy()


def two_classes(name):
    table = pd.read_csv(inputs.path(f"{name}.csv")).to_numpy(float)
    values, classes = table[:, :-1], table[:, -1] == table[:, -1].max()
    return StandardScaler().fit_transform(values[:, values.std(axis=0) > 0]), classes * 1.0


def _quietly(work):
    def quiet():
        with warnings.catch_warnings(action="ignore"):
            return work()

    return quiet


def _no_higher(ours, theirs):
    ratios = np.atleast_1d(ours) / theirs
    verdict = f"our loss is {ratios.min():.3f}" + f" to {ratios.max():.3f}" * (len(ratios) > 1) + " of theirs"
    return verdict if ratios.max() <= 1 + 1e-7 else f"**{verdict}**"


def subset_paths():
    """abess's coefficients are refitted, so that only its supports are judged."""
    import abess

    group, counts = Group("Choosing up to 20 predictors, beside abess", "no higher loss"), range(1, 21)
    for name in SPECTRA:
        values, target = spectra(name)

        def ours(values=values, target=target):
            return [row["objective"] for row in BestSubsetRegressorCV().fit(values, target).path_]

        def theirs(values=values, target=target):
            abess.LinearRegression(support_size=counts, cv=5).fit(values, target)
            chosen = [
                values[:, abess.LinearRegression(support_size=[k]).fit(values, target).coef_ != 0] for k in counts
            ]
            return [np.square(LinearRegression().fit(each, target).predict(each) - target).sum() for each in chosen]

        group.rows.append(race(f"{name}, 5 folds and the path", ours, {"abess": theirs}, agree=_no_higher))
    return group


def logistic_subsets(counts=(3, 10)):
    """Both have a ridge of 1. We also seek a proof, and abess does not."""
    import abess

    group = Group("Sparse logistic regression, beside abess", "no higher loss")
    for name, count in ((name, count) for name in TWO_CLASSES for count in counts):
        values, classes = two_classes(name)

        def ours(values=values, classes=classes, count=count):
            return BestSubsetClassifier(count).fit(values, classes).objective_

        def theirs(values=values, classes=classes, count=count):
            chosen = values[
                :, abess.LogisticRegression(support_size=[count], alpha=[1.0]).fit(values, classes).coef_ != 0
            ]
            fitted = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10).fit(chosen, classes)
            return np.logaddexp(0, (1 - 2 * classes) * fitted.decision_function(chosen)).sum() + (fitted.coef_**2).sum()

        case = f"{name.partition('/')[2]}, {count} predictors"
        group.rows.append(race(case, _quietly(ours), {"abess": theirs}, agree=_no_higher))
    return group


def held_out_error(estimator, values, target, folds=FOLDS):
    return float(np.sqrt(np.mean((cross_val_predict(estimator, values, target, cv=folds).ravel() - target) ** 2)))


def calibrations():
    pls = GridSearchCV(
        PLSRegression(scale=False), {"n_components": range(1, 21)}, scoring="neg_mean_squared_error", cv=FOLDS
    )
    return {"PLS": pls, "lasso": make_pipeline(StandardScaler(), LassoCV(cv=FOLDS))}


def nested():
    def verdict(ours, theirs):
        words = f"held-out error {ours:.3g} against {theirs:.3g}"
        return words if ours <= 1.1 * theirs else f"**{words}**"

    group = Group("Nested cross-validation on spectra", "an error within 10%")
    for name in SPECTRA:
        data = spectra(name)
        for peer, estimator in calibrations().items():
            theirs = _quietly(lambda estimator=estimator, data=data: held_out_error(estimator, *data))
            group.rows.append(
                race(
                    name,
                    lambda data=data: held_out_error(BestSubsetRegressorCV(), *data),
                    {peer: theirs},
                    agree=verdict,
                )
            )
    return group
