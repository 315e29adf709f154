"""Choosing the number of predictors, and any shrinkage, by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from spdsl.analysis.folds import Fold, folds, plain_folds
from spdsl.analysis.subsets import solved
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import DataError, ModelError, SolveError
from spdsl.base.threads import one_thread
from spdsl.data.preprocess import usable_scale
from spdsl.solve.options import Options
from spdsl.structures.separable.stepper import OVERSHOOT, Stepper
from spdsl.structures.separable.subset_problem import Subset, SubsetProblem

USUAL_MOST = 20  # predictors; beyond this a subset is no longer read as a list
SAMPLES_PER_TERM = 2  # at the least, by default
LOGISTIC_RIDGE = 1.0  # keeps the coefficients finite where the classes are separable
# Times the samples' total weight. The best subset of many columns fits their noise, and this much shrinkage restrains
# it. A finer grid predicts worse: the choice among its values is itself noise.
RIDGE_SHARES = (0.0, 0.01, 0.1)
AMPLE_SAMPLES = 5  # for each column; with so many there is little noise to fit, and no ridge is tried
HELD_OUT, MOST_REPEATS = 200, 3  # the folds are shuffled again until they have made so many predictions
# Standard errors by which a plainer fit may trail the best and still be chosen. Shrinkage, and a spare predictor under
# it, can do little harm, so they need less evidence.
DOUBT, DOUBT_WITH_SHRINKAGE = 1.0, 0.5
# In nominal seconds.
ROW_EFFORT, CHOSEN_EFFORT, GIVEN_EFFORT = 0.05, 0.5, 3.0
LEAST_SECONDS = 0.01  # for a solve, which with a start is enough to return it
FOLDS_SHARE, PATH_SHARE = 0.75, 0.25  # of the time that is left; a sound choice matters more than a proof
EXACT_FIT = 1e-20  # of the loss with no predictors; losses that differ by less tie


@dataclass(frozen=True, slots=True, kw_only=True)
class Wishes:
    """Whatever is None is chosen."""

    nonzeros: int | None = None
    most: int | None = None
    ridge: float | None = None  # on the standardised predictors
    time_limit: float | None = None  # with none, the proof has a counted effort
    top: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in (("the number of nonzeros", self.nonzeros), ("the most nonzeros", self.most)):
            if value is not None and not (isinstance(value, Integral) and value >= 1):
                raise ModelError(f"{name} must be a whole number from 1, not {value}")
        if self.ridge is not None and not (isinstance(self.ridge, Real) and 0 <= self.ridge < np.inf):
            raise ModelError(f"the ridge must be 0 or more, not {self.ridge}")
        Options(time_limit=self.seconds, seed=self.seed, top=self.top)

    @property
    def seconds(self) -> float:
        return np.inf if self.time_limit is None else self.time_limit


@dataclass(frozen=True, eq=False)
class PathRow:
    count: int
    subset: Subset  # in the columns' own units
    cv_error: float | None  # the root mean square; or the mean logistic loss
    cv_spread: float | None  # its standard error

    def to_dict(self, names: Sequence[Any]) -> dict[str, Any]:
        subset = self.subset
        return {
            "nonzeros": self.count,
            "support": [names[at] for at in subset.terms],
            "objective": subset.objective,
            "bound": subset.bound,
            "status": subset.status,
            "cv_error": self.cv_error,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    chosen: PathRow
    ridge: float
    path: list[PathRow]  # with the ridge that was given, or else the least that is tried
    ridge_path: list[PathRow]  # with the chosen ridge, if that is another
    empty_error: float | None  # of the intercept and the forced terms alone
    notes: list[str]


def shuffled_folds(problem: SubsetProblem, count: int, groups: Array | None, seed: int) -> list[Fold]:
    """With few samples, one split says more of itself than of the fits, so there are several."""
    if not (isinstance(count, Integral) and count >= 2):
        raise ModelError(f"the number of folds must be a whole number from 2, not {count}")
    rows = np.flatnonzero(problem.weights)
    members = None if groups is None else groups[rows]
    units = len(rows) if members is None else len(np.unique(members))
    repeats = 1 if count >= units else min(MOST_REPEATS, -(-HELD_OUT // units))
    split = partial(folds, problem.target[rows]) if problem.logistic else partial(plain_folds, len(rows))
    splits = (split(count, members, (seed + repeat) % 2**32) for repeat in range(repeats))
    return [(rows[train], rows[test]) for each in splits for train, test in each]


def select_subset(problem: SubsetProblem, splits: Sequence[Fold], wishes: Wishes) -> Selection:
    deadline = Deadline.after(wishes.seconds)
    splits = [(train, test) for train, test in splits if problem.weights[train].any() and problem.weights[test].any()]
    if len(splits) < 2 and wishes.nonzeros is None:
        raise DataError("there are too few samples, groups or members of a class for that many folds")
    deviations = np.sqrt(problem.weights @ problem.centred**2 / problem.weights.sum())
    if not (np.isfinite(deviations).all() and np.isfinite(problem.target @ problem.target)):
        raise DataError("the values are too large to square")
    scale = usable_scale(deviations, problem.mean)
    problem = replace(problem, values=problem.values / scale)
    counts, ridges = _candidates(problem, wishes)
    with one_thread():
        errors = _HeldOut(problem, splits, counts, ridges, deadline.share(FOLDS_SHARE))
    shrunk, at = errors.choice(counts, wishes.nonzeros)

    paths = {}
    for number in sorted({0, shrunk}):
        subsets = _path(
            replace(problem, ridge=ridges[number]), counts, at if number == shrunk else None, wishes, deadline
        )
        paths[number] = [
            PathRow(count, _unscaled(subset, scale), *errors.summary(number, place))
            for place, (count, subset) in enumerate(zip(counts, subsets, strict=True), 1)
        ]
    return Selection(
        chosen=paths[shrunk][at],
        ridge=ridges[shrunk],
        path=paths[0],
        ridge_path=paths[shrunk] if shrunk else [],
        empty_error=errors.summary(shrunk, 0)[0],
        notes=[f"time allowed only {len(errors.weights)} of the {len(splits)} folds"]
        * (len(errors.weights) < len(splits)),
    )


def _path(
    problem: SubsetProblem, counts: range, chosen: int | None, wishes: Wishes, deadline: Deadline
) -> list[Subset]:
    """Only the chosen count has a real search. Others get a brief one until that first fails, as does the last."""
    stepper, is_easy = Stepper(problem, deadline), True
    further = range(counts[0], min(counts[-1] + OVERSHOOT, problem.term_count) + 1)
    path = list(dict(stepper.there_and_back(further)).values())[: len(counts)]
    for place, count in enumerate(counts):
        if place:
            path[place] = min(path[place], stepper.improved(path[place - 1], count))
        if place == chosen:
            effort = GIVEN_EFFORT if wishes.nonzeros or wishes.top > 1 else CHOSEN_EFFORT
            effort, share, top = (
                np.inf if wishes.time_limit else effort,
                1 - PATH_SHARE * (count < counts[-1]),
                wishes.top,
            )
        elif (is_easy or count == counts[-1]) and not deadline.passed:
            effort, share, top = ROW_EFFORT, PATH_SHARE / len(counts), 1
        else:
            continue
        seconds = max(share * deadline.remaining, LEAST_SECONDS)
        path[place] = solved(problem, count, path[place], time_limit=seconds, effort=effort, seed=wishes.seed, top=top)
        is_easy &= path[place].status == "optimal"
    floor = 0.0  # no loss is negative, and a bound for more predictors holds for fewer
    for place, subset in reversed(list(enumerate(path))):
        if subset.status != "optimal" and (subset.bound or 0.0) <= floor:
            gap = max(0.0, 1 - floor / subset.objective) if subset.objective else 0.0
            path[place] = replace(subset, bound=min(floor, subset.objective), gap=gap)
        floor = max(floor, subset.bound or 0.0)
    return path


def _candidates(problem: SubsetProblem, wishes: Wishes) -> tuple[range, list[float]]:
    """The counts and the ridges to try. A sample that is repeated says no more than one that is weighted."""
    marks = (problem.values * np.cos(np.arange(len(problem.term_of)))).sum(axis=1) + 1j * problem.target
    samples, least = len(np.unique(marks[problem.weights > 0])), max(1, len(problem.kept))
    asked = wishes.nonzeros or wishes.most
    if asked and asked < least:
        raise ModelError(f"{least} predictors are kept, and they count, so the nonzeros cannot be as few as {asked}")
    most = min(
        asked or max(least, min(USUAL_MOST + len(problem.kept), samples // SAMPLES_PER_TERM)), problem.term_count
    )
    if wishes.ridge is not None or problem.logistic:
        ridges = [LOGISTIC_RIDGE if wishes.ridge is None else float(wishes.ridge)]
    elif wishes.nonzeros or samples >= AMPLE_SAMPLES * len(problem.term_of):
        ridges = [0.0]
    else:
        ridges = [share * float(problem.weights.sum()) for share in RIDGE_SHARES]
    return range(least, most + 1), ridges


def _unscaled(subset: Subset, scale: Array) -> Subset:
    others = [_unscaled(each, scale) for each in subset.alternatives]
    return replace(subset, coefficients=subset.coefficients / scale, alternatives=others)


class _HeldOut:
    """The mean loss in each fold, for each ridge, with no free term and then at each count."""

    def __init__(
        self, problem: SubsetProblem, splits: Sequence[Fold], counts: range, ridges: list[float], deadline: Deadline
    ) -> None:
        losses: list[Any] = []
        weights, self._logistic = [], problem.logistic
        for train, test in splits:
            learning, held = problem.of_rows(train), problem.of_rows(test)
            steppers = [Stepper(replace(learning, ridge=ridge), deadline) for ridge in ridges]
            fits = [[each.empty, *each.path(counts)] for each in steppers]
            if deadline.passed:
                break
            losses.append([[held.weights @ held.losses(fit(held.values)) for fit in path] for path in fits])
            weights.append(held.weights.sum())
        self.weights = np.array(weights)
        self.losses = np.reshape(losses, (len(weights), len(ridges), len(counts) + 1)) / self.weights[:, None, None]
        # Splitting the same samples again brings no new ones, so only one split's folds count as independent.
        self._independent = min(len(weights), problem.weights.sum() / np.mean(weights)) if weights else 0

    def _mean(self, losses: Array) -> tuple[Array, Array]:
        """Over the folds, with its standard error."""
        mean = np.average(losses, axis=0, weights=self.weights)
        variance = np.average((losses - mean) ** 2, axis=0, weights=self.weights)
        return mean, np.sqrt(variance / max(1, self._independent - 1))

    def _plainest(self, losses: Array, doubt: float) -> int:
        """The first column that is not clearly worse, fold by fold, than the best."""
        means = self._mean(losses)[0]
        excess, error = self._mean(losses - losses[:, [means.argmin()]])
        rounding = EXACT_FIT * self.losses[:, 0, 0].mean()
        return int(np.argmax(excess <= doubt * error + rounding))

    def choice(self, counts: range, given: int | None) -> tuple[int, int]:
        """The places of the ridge and of the count."""
        if given:
            return 0, len(counts) - 1
        if not len(self.weights):
            raise SolveError(
                "the time limit did not allow even one fold", hint="raise it, or give the number of nonzeros"
            )
        losses = self.losses[:, :, 1:]
        best = self._mean(losses)[0].argmin(axis=1)
        shrunk = self._plainest(losses[:, np.arange(len(best)), best], DOUBT_WITH_SHRINKAGE)
        return shrunk, self._plainest(losses[:, shrunk], DOUBT_WITH_SHRINKAGE if shrunk else DOUBT)

    def summary(self, ridge: int, place: int) -> tuple[float | None, float | None]:
        if not len(self.weights):
            return None, None
        mean, error = map(float, self._mean(self.losses[:, ridge, place]))
        return (mean, error) if self._logistic or not mean else (mean**0.5, error / (2 * mean**0.5))
