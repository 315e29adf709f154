"""The dspca engine: a rank-one guess, then ADMM on a working set that grows until its certificate covers the rest."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, largest, peak
from spdsl.base.clock import NEVER, Deadline, TimeIsUp
from spdsl.base.threads import one_thread
from spdsl.structures.eigen.dspca_admm import LEAST_SCALE, MOST_STEPS, Admm
from spdsl.structures.eigen.dspca_dual import DspcaDual, DspcaProblem, filled, spectrum

MOST_WORKING = 1500  # variables; each step decomposes a matrix of this side
UNIT_SECONDS = 8e-8  # of effort, which counts the working set's entries at each step
WHOLE_UP_TO = 30  # variables; so few are all worked on from the start, and BLAS would use no threads on them
SPARE_COUPLED = 10  # starting variables beyond two for each equation, so that the equations leave room to move
LEAST_JOINING, LEAST_BLAME = 12, 1e-3  # a round may add this many at least, if they have this share of the most blame
RANK_ONE_STEPS, RANK_ONE_ACCURACY = 40, 1e-7  # the guess is only a start
COUPLED_LEVEL = 0.1  # of the largest variance: the first level, where equations rule out power steps
LEAST_FIRST_STEP = 1e-3  # ADMM's step follows the level, which may be zero
FIRST_TOLERANCE = 3e-3  # a rough solve shows which variables are missing
WITHIN, OUTSIDE = 0.7, 0.3  # of the accuracy: the shares left to the working set, and to the variables outside it
FINEST, FASTEST_FALL = 0.2, 0.03  # the least tolerance, as a share of the accuracy, and of the last round's
AHEAD = 0.1  # a tolerance is this share of the error that it must not hide
HOPED_MARGIN = 1e-8  # above the working set's bound, so that a Cholesky test of it can pass


@dataclass(frozen=True, eq=False)
class DspcaSolution:
    bound: float
    certificate: DspcaDual
    working: Array
    lifted: Array  # X on the working set
    error: float  # how far the bound may be above the relaxation's optimum, relatively


def solve(
    problem: DspcaProblem,
    start: Array,
    accuracy: float,
    deadline: Deadline = NEVER,
    settle: tuple[float, float] | None = None,
) -> DspcaSolution:
    """From a good sparse vector. `settle` is a looser accuracy, and the effort after which that will do."""
    looser, effort = settle or (accuracy, np.inf)
    covariance = problem.covariance
    vector, level = _rank_one(problem, start, max(accuracy / 10, RANK_ONE_ACCURACY))
    working = np.flatnonzero(vector)
    if covariance.size <= WHOLE_UP_TO:
        working = np.arange(covariance.size)
    elif problem.orthogonal is not None:
        working = np.union1d(
            working, largest(np.abs(problem.orthogonal).max(axis=1), 2 * problem.orthogonal.shape[1] + SPARE_COUPLED)
        )
    working = working[largest(np.abs(vector[working]), MOST_WORKING)]
    x = vector[working]
    lifted, dual = np.outer(x, x), np.clip(covariance.block(working), -level, level)
    dual = np.where(lifted != 0, level * np.sign(lifted), dual)
    admm = Admm(
        problem,
        working,
        lifted,
        dual,
        step=max(level, LEAST_FIRST_STEP) * max(1.0, np.abs(x).sum() ** 2),
        slack=accuracy / 1000,
    )
    best, bound, tolerance = (
        DspcaDual(working[:0], np.zeros((0, 0)), 0.0, np.zeros(0)),
        np.inf,
        max(accuracy, FIRST_TOLERANCE),
    )
    scale = 1.0
    with suppress(TimeIsUp):  # the best so far stands
        while True:
            with one_thread(len(admm.working) > WHOLE_UP_TO), deadline.absorbing_interrupt():
                effort -= admm.run(tolerance, deadline, effort)
            certificate = admm.certificate()
            hoped = (
                admm.upper
                - problem.budget * (certificate.level - problem.penalty)
                + min(AHEAD * accuracy, HOPED_MARGIN)
            )
            found, index, values, vectors = spectrum(problem, certificate, 4, deadline, hoped)
            if found < bound:
                best, bound = certificate, found
            scale = max(abs(admm.lower), LEAST_SCALE)
            if effort <= 0:
                accuracy, tolerance, effort = looser, max(tolerance, WITHIN * looser), np.inf
            if bound - admm.lower <= accuracy * scale or deadline.passed:
                break
            inside = len(admm.working)
            excess = found - admm.upper
            if excess > max(OUTSIDE * accuracy * scale, 0.5 * (admm.upper - admm.lower)):
                if (
                    inside >= MOST_WORKING
                    or len(values) == 0
                    or not (grown := _grown(problem, admm, certificate, index, values, vectors))
                ):
                    break
                effort -= len(index) ** 2
                admm, tolerance = grown, max(WITHIN * accuracy, min(tolerance, AHEAD * excess / scale))
            elif tolerance <= FINEST * accuracy or admm.steps > MOST_STEPS:
                break
            else:
                tolerance = max(min(WITHIN * accuracy, 0.5 * tolerance), FASTEST_FALL * tolerance)
    if bound - admm.lower > accuracy * scale:
        with suppress(TimeIsUp) if bound < np.inf else nullcontext():
            if (plain := covariance.largest_eigenvalue - problem.penalty) < bound:
                best, bound = DspcaDual(working[:0], np.zeros((0, 0)), 0.0, np.zeros(0)), plain
    return DspcaSolution(bound, best, admm.working, admm.lifted, (bound - admm.lower) / scale)


def _grown(
    problem: DspcaProblem, admm: Admm, certificate: DspcaDual, index: Array, values: Array, vectors: Array
) -> Admm | None:
    """ADMM on a larger set, joined by the variables that carry the eigenvalues of S - U that are too large."""
    inside, covariance, level = len(admm.working), problem.covariance, certificate.level
    own = admm.upper - problem.budget * (level - problem.penalty)
    blame = np.square(vectors[inside:]) @ np.maximum(values - own, 0.0)
    count = min(max(LEAST_JOINING, inside // 2), int((blame > LEAST_BLAME * blame.max(initial=0.0)).sum()))
    joining = index[inside + largest(blame, count)]
    loners = np.setdiff1d(np.flatnonzero(covariance.diagonal - level > own), index)
    working = np.concatenate([admm.working, joining, loners[largest(covariance.diagonal[loners], LEAST_JOINING)]])
    if len(working) == inside:
        return None
    lifted = np.zeros((len(working), len(working)))
    lifted[:inside, :inside] = admm.lifted
    return Admm(problem, working, lifted, filled(covariance.block(working), certificate, level), admm.step, admm.lower)


def _rank_one(problem: DspcaProblem, start: Array, accuracy: float) -> tuple[Array, float]:
    """A stationary X = x x', by soft-thresholded power steps; and its level. Often it is the optimum."""
    x, level = start, problem.penalty
    if problem.orthogonal is not None:
        return x, max(level, COUPLED_LEVEL * peak(problem.covariance.diagonal))
    for _ in range(RANK_ONE_STEPS):
        image = problem.covariance.times(x[None])[0]
        sizes, weight = np.abs(image), np.abs(x).sum()
        cut = max(problem.penalty * weight, _ratio_threshold(sizes, problem.budget))
        shrunk = np.sign(image) * np.maximum(sizes - cut, 0.0)
        if not shrunk.any():
            return x, max(level, peak(image) / weight)
        previous, x, level = x, shrunk / np.linalg.norm(shrunk), cut / weight
        if peak(x - previous) < accuracy:
            break
    return x, level


def _ratio_threshold(sizes: Array, budget: float) -> float:
    """The least soft threshold that leaves `||.||_1^2 <= budget ||.||_2^2`."""
    falling = np.append(np.sort(sizes)[::-1], 0.0)
    counts, sums, squares = np.arange(1, len(falling)), np.cumsum(falling[:-1]), np.cumsum(falling[:-1] ** 2)
    cuts = falling[1:]
    over = (sums - counts * cuts) ** 2 > budget * (squares - 2 * cuts * sums + counts * cuts**2)
    over &= counts > budget
    if not over.any():
        return 0.0
    at = int(over.argmax())
    mean, count = sums[at] / counts[at], counts[at]
    return float(mean - np.sqrt(budget * max(squares[at] / count - mean**2, 0.0) / (count - budget)))
