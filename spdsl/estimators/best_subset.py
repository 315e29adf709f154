"""Best-subset regression and classification. docs/select.md describes the parameters and the fitted attributes."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.model_selection import check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from spdsl.analysis import subset_plots
from spdsl.analysis.subset_choice import GIVEN_EFFORT, Wishes, select_subset, shuffled_folds
from spdsl.analysis.subsets import solved
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import DataError, ModelError, suggestion
from spdsl.base.files import PathLike
from spdsl.estimators.convergence import warn_unfinished
from spdsl.estimators.inputs import labels_of, new_samples, seed_of, validated
from spdsl.report import figures
from spdsl.report.tables import percent
from spdsl.solve.options import USUAL_GAP, USUAL_SECONDS, Options
from spdsl.structures.separable.stepper import OVERSHOOT, Stepper, probability, refit
from spdsl.structures.separable.subset_problem import Subset, SubsetProblem

DEFAULT_NONZEROS = 5


class _OnSubset(BaseEstimator):
    terms: Sequence[Any] | None
    keep: Sequence[Any]
    fit_intercept: bool

    def _problem(self, X: Array, target: Array, sample_weight: Any, **more: Any) -> SubsetProblem:
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        weights = check_array(np.full(len(X), weights) if isinstance(weights, Real) else weights, ensure_2d=False)
        check_consistent_length(X, weights)
        if weights.ndim != 1 or (weights < 0).any() or not weights.any():
            raise DataError("sample weights must be one number for each sample, 0 or more, and not all zero")
        labels = labels_of(self, np.arange(X.shape[1]))
        terms = labels if self.terms is None else np.asarray(self.terms, dtype=object).tolist()
        if len(terms) != len(labels):
            raise ModelError(f"terms must name a predictor for each of the {len(labels)} columns, not {len(terms)}")
        self._names = terms if self.terms is None else list(dict.fromkeys(terms))
        places = {name: at for at, name in enumerate(self._names)}
        keep = [self.keep] if isinstance(self.keep, str | Real) else [] if self.keep is None else list(self.keep)
        for name in (name for name in keep if name not in places):
            raise DataError(f"there is no predictor {name} to keep", hint=suggestion(str(name), map(str, places)))
        return SubsetProblem(
            values=X,
            target=target.astype(float),
            weights=weights.astype(float),
            term_of=np.arange(len(terms)) if self.terms is None else np.array([places[name] for name in terms]),
            kept=np.unique(np.array([places[name] for name in keep], dtype=int)),
            intercept=bool(self.fit_intercept),
            **more,
        )

    def _take(self, subset: Subset) -> None:
        self.coef_, self.intercept_ = subset.coefficients, subset.intercept
        self.support_ = [self._names[at] for at in subset.terms]
        self.objective_, self.bound_, self.gap_, self.status_ = (
            subset.objective,
            subset.bound,
            subset.gap,
            subset.status,
        )
        self.alternatives_ = [
            {
                "objective": each.objective,
                "support": [self._names[at] for at in each.terms],
                "coef": each.coefficients,
                "intercept": each.intercept,
            }
            for each in subset.alternatives
        ]

    def _linear(self, X: Any) -> Array:
        return new_samples(self, X) @ np.ravel(self.coef_) + self.intercept_


def _count(n_nonzero: int | None, penalty: float | None, problem: SubsetProblem) -> int:
    if n_nonzero is None:
        return max(DEFAULT_NONZEROS, len(problem.kept)) if penalty is None else problem.term_count
    if not (isinstance(n_nonzero, Real) and n_nonzero % 1 == 0 and n_nonzero >= len(problem.kept)):
        raise ModelError(f"n_nonzero must be a whole number from {len(problem.kept)}, not {n_nonzero}")
    return int(n_nonzero)


class BestSubsetRegressor(RegressorMixin, _OnSubset):
    """Least squares on the best `n_nonzero` predictors, or paying `penalty` for each."""

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        penalty: float | None = None,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        positive: bool = False,
        keep: Sequence[Any] = (),
        terms: Sequence[Any] | None = None,
        top: int = 1,
        gap: float = USUAL_GAP,
        time_limit: float = USUAL_SECONDS,
    ) -> None:
        self.n_nonzero = n_nonzero
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.keep = keep
        self.terms = terms
        self.top = top
        self.gap = gap
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        deadline = Deadline.after(Options(time_limit=self.time_limit).time_limit)
        X, y = validated(self, X, y, y_numeric=True)
        problem = self._problem(
            X, y, sample_weight, ridge=self.ridge, penalty=self.penalty or 0.0, positive=bool(self.positive)
        )
        count, seconds = _count(self.n_nonzero, self.penalty, problem), max(deadline.remaining, self.time_limit / 10)
        self._take(solved(problem, count, time_limit=seconds, gap=self.gap, top=self.top))
        if self.status_ != "optimal":
            warn_unfinished(self, f"the search stopped with an open gap ({percent(self.gap_)})")
        return self

    def predict(self, X: Any) -> Array:
        return self._linear(X)


class BestSubsetRegressorCV(RegressorMixin, _OnSubset):
    """Least squares on the best subset, whose size, and any shrinkage, cross-validation chooses."""

    def __init__(
        self,
        max_nonzero: int | None = None,
        *,
        cv: Any = 5,
        ridge: float | None = None,
        fit_intercept: bool = True,
        keep: Sequence[Any] = (),
        terms: Sequence[Any] | None = None,
        top: int = 1,
        time_limit: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.max_nonzero = max_nonzero
        self.cv = cv
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.keep = keep
        self.terms = terms
        self.top = top
        self.time_limit = time_limit
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` keeps replicates in one fold."""
        seed = seed_of(self.random_state)
        wishes = Wishes(most=self.max_nonzero, ridge=self.ridge, time_limit=self.time_limit, top=self.top, seed=seed)
        X, y = validated(self, X, y, y_numeric=True, ensure_min_samples=2)
        check_consistent_length(X, groups)
        problem, groups = self._problem(X, y, sample_weight), None if groups is None else np.asarray(groups)
        if isinstance(self.cv, Integral):
            splits = shuffled_folds(problem, int(self.cv), groups, seed)
        else:
            splits = list(check_cv(self.cv).split(X, y, groups))
        self._selection = found = select_subset(problem, splits, wishes)
        self._take(found.chosen.subset)
        self.n_nonzero_, self.ridge_, self.cv_error_ = found.chosen.count, found.ridge, found.chosen.cv_error
        self.path_ = [row.to_dict(self._names) for row in found.path]
        self.ridge_path_ = [row.to_dict(self._names) for row in found.ridge_path]
        if self.time_limit and (found.notes or self.status_ != "optimal"):
            warn_unfinished(
                self, "; ".join(found.notes) or f"the search stopped with an open gap ({percent(self.gap_)})"
            )
        return self

    def predict(self, X: Any) -> Array:
        return self._linear(X)

    def plot(self, path: PathLike | None = None) -> Any:
        """A Matplotlib figure of the cross-validated error at each count, also saved if a path is given."""
        check_is_fitted(self)
        return figures.finish(subset_plots.errors(self._selection, logistic=False), path)


class BestSubsetClassifier(ClassifierMixin, _OnSubset):
    """Logistic regression for two classes on the best `n_nonzero` predictors, or paying `penalty` for each."""

    def __init__(
        self,
        n_nonzero: int | None = None,
        *,
        penalty: float | None = None,
        ridge: float = 1.0,
        fit_intercept: bool = True,
        keep: Sequence[Any] = (),
        terms: Sequence[Any] | None = None,
        top: int = 1,
        gap: float = USUAL_GAP,
        time_limit: float | None = None,
    ) -> None:
        self.n_nonzero = n_nonzero
        self.penalty = penalty
        self.ridge = ridge
        self.fit_intercept = fit_intercept
        self.keep = keep
        self.terms = terms
        self.top = top
        self.gap = gap
        self.time_limit = time_limit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        deadline = Deadline.after(Wishes(ridge=self.ridge, time_limit=self.time_limit).seconds)
        X, y = validated(self, X, y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise DataError("Only binary classification is supported.", hint="wrap it in OneVsRestClassifier")
        problem = self._problem(
            X, 2 * codes - 1, sample_weight, logistic=True, ridge=self.ridge, penalty=self.penalty or 0.0
        )
        if len(np.unique(codes[problem.weights > 0])) < 2:
            raise DataError("the samples are all of one class; two classes are needed")
        count = min(_count(self.n_nonzero, self.penalty, problem), problem.term_count)
        start = None
        if not self.penalty:
            stepper = Stepper(problem, deadline)
            counts = range(len(problem.kept), min(count + OVERSHOOT, problem.term_count) + 1)
            start = dict(stepper.there_and_back(counts))[count]
        seconds, effort = deadline.time_limit, np.inf if self.time_limit else GIVEN_EFFORT
        found = solved(problem, count, start, time_limit=seconds, effort=effort, gap=self.gap, top=self.top)
        exact = refit(problem, found.terms, found)  # a point within the gap has only half its digits right
        self._take(replace(found, coefficients=exact.coefficients, intercept=exact.intercept))
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])  # type: ignore[assignment]
        if self.status_ != "optimal":
            warn_unfinished(self, f"the search stopped with an open gap ({percent(self.gap_)})")
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of the second class."""
        return self._linear(X)

    def predict_proba(self, X: Any) -> Array:
        return probability(np.outer(self._linear(X), [-1, 1]))

    def predict(self, X: Any) -> Array:
        is_second = self._linear(X) > 0
        return self.classes_[is_second.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
