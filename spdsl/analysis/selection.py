"""The classifier's inner cross-validation, which chooses its form, its number of components and gamma."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spdsl.analysis.design import Candidate
from spdsl.analysis.features import VARIABLES, FeatureSpace, in_row_space, sphering
from spdsl.analysis.folds import Fold, folds
from spdsl.analysis.margins import rough_surfaces
from spdsl.analysis.surfaces import ROUGH_ACCURACY, Form, Surface, decided, solve_surface
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline

INNER_FOLDS = (3, 2)  # the first that the samples allow
MOST_SAMPLES = 2000  # enough to rank the candidates; more would only take time
LEAST_OF_A_CLASS = 20  # samples are kept, so that a rare class still counts


@dataclass(frozen=True, slots=True)
class Choice:
    candidate: Candidate
    gamma: float
    is_tested: bool = False  # cross-validation chose it
    timed_out: bool = False  # before every candidate was tried


def choose(
    space: FeatureSpace,
    codes: Array,
    groups: Array | None,
    candidates: Sequence[Candidate],
    sides: Sequence[int] | None,
    seed: int,
    deadline: Deadline,
) -> Choice:
    """The candidate with the fewest held-out errors, if it beats the first by over a standard error; else the first."""
    plainest = candidates[0]
    if len(candidates) == len(plainest.gammas) == 1:
        return Choice(plainest, plainest.gammas[0])
    rows = _drawn(codes, seed)
    weight, codes = len(codes) / len(rows), codes[rows]
    splits = (folds(codes, count, None if groups is None else groups[rows], seed) for count in INNER_FOLDS)
    if not (inner := next(filter(None, splits), None)):
        return Choice(plainest, plainest.gammas[0])
    tried: list[tuple[Candidate, float, Array]] = []  # each has fewer errors than the one before
    for candidate in candidates:
        to_beat = int(tried[-1][2].sum()) if tried else len(rows) + 1
        if deadline.passed or to_beat == 0 or (tried and tried[0][2].sum() <= 1):  # one error cannot be clearly beaten
            break
        features = space.values(candidate.count)[rows]
        wrong = _held_out_errors(features, codes, inner, candidate, weight, sides, to_beat, deadline)
        if wrong is not None:
            best = int(np.argmin(wrong.sum(axis=1)))
            tried.append((candidate, candidate.gammas[best], wrong[best]))
    if not tried:
        return Choice(plainest, plainest.gammas[0], timed_out=True)
    gains = tried[0][2].astype(int) - tried[-1][2]
    candidate, gamma, _ = tried[-1] if gains.sum() > np.sqrt(np.count_nonzero(gains)) else tried[0]
    return Choice(candidate, gamma, is_tested=True, timed_out=deadline.passed)


def _drawn(codes: Array, seed: int) -> Array:
    """All the rows, or a random share of each class."""
    if len(codes) <= MOST_SAMPLES:
        return np.arange(len(codes))
    order = np.random.default_rng(seed).permutation(len(codes))
    classes = (order[codes[order] == code] for code in np.unique(codes))
    return np.sort(
        np.hstack([rows[: max(LEAST_OF_A_CLASS, len(rows) * MOST_SAMPLES // len(codes))] for rows in classes])
    )


def _held_out_errors(
    features: Array,
    codes: Array,
    inner: Sequence[Fold],
    candidate: Candidate,
    weight: float,
    sides: Sequence[int] | None,
    to_beat: int,
    deadline: Deadline,
) -> Array | None:
    """For each gamma, which samples are misclassified. None once no gamma can make fewer errors than `to_beat`."""
    wrong = np.zeros((len(candidate.gammas), len(codes)), dtype=bool)
    features = features if candidate.form.quadratic else in_row_space(features)[0]
    gammas = [weight * gamma for gamma in candidate.gammas]  # a drawn sample stands for those that were not
    for train, test in inner:
        scaled = features if candidate.count == VARIABLES else features @ sphering(features[train], codes[train])
        fits = quick_fits(scaled[train], codes[train], candidate.form, gammas, sides, deadline)
        if deadline.passed or not all(fits):
            return None
        wrong[:, test] = [decided(surfaces, scaled[test]).argmax(axis=1) != codes[test] for surfaces in fits]
        if wrong.sum(axis=1).min() >= to_beat:
            return None
    return wrong


def quick_fits(
    features: Array,
    codes: Array,
    form: Form,
    gammas: Sequence[float],
    sides: Sequence[int] | None,
    deadline: Deadline,
    accuracy: float = ROUGH_ACCURACY,
) -> list[list[Surface]]:
    """For each gamma, a rough classifier's surfaces. Limits on P need the model, which may find none in time.

    More than two classes each get a surface. Of two, the one inside is the allowed side with the lower objective.
    """
    count = int(codes.max()) + 1
    insides = list(range(count)) if count > 2 else list(sides or ((0, 1) if form.quadratic else (1,)))
    problems = [(inside, gamma) for gamma in gammas for inside in insides]
    found = [] if form.limits else rough_surfaces(features, codes, problems, form.quadratic, deadline)
    for inside, gamma in problems if form.limits else ():
        if not (solved := solve_surface(features, codes, inside, form, gamma, accuracy, deadline)):
            return [[] for _ in gammas]
        found.append(solved)
    fits = [found[at : at + len(insides)] for at in range(0, len(found), len(insides))]
    return fits if count > 2 else [[min(fit, key=lambda each: float(f"{each.objective:.4g}"))] for fit in fits]
