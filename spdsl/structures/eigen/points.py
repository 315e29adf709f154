"""Good supports for sparse PCA: thresholding, truncated power, GPower, Gaussian rounding and swaps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, Array, largest
from spdsl.base.clock import NEVER, Deadline
from spdsl.structures.eigen.covariance import Covariance, SparseEigen

STARTS = 24  # columns; they step together in one product, so many cost little more than one
POWER_STEPS = 12  # they need only find the support, which a refit then solves
DRAWS_KEPT = 3  # the best random supports, since each costs a refit
LONG_SUPPORT = 30  # beyond this, power steps settle a support sooner than swaps, and starts seldom disagree
SWAPS_TRIED = 4  # the best-ranked moves, which are refitted since the ranking is rough
WEAKEST = 12  # of the loadings are candidates to leave
TIE = 1e-11  # values closer than this are equal, so that rounding never decides between two supports
ZERO_LOADING = 1e-12  # of a unit vector; a smaller loading is rounding, and leaves the support
LEAST_REMAINDER = 1e-12  # of the squared length, which taking out the only variable would make zero
REFITTED, REFITTED_IF_LONG = 6, 2  # of the starts, the best of which alone repay an eigenvector
# Variables beyond which starts are ranked by variance, to spare a pass over the matrix: always, or if variances differ.
LARGEST_RANKED, LARGEST_RANKED_IF_UNEVEN = 2500, 500
GPOWER_STEPS, GPOWER_ACCURACY = 500, 1e-9  # its steps are cheap, and its pattern can change late


@dataclass(frozen=True, eq=False)
class SparseVector:
    value: float
    support: Array
    loadings: Array  # for a ratio, a row for each component

    def beats(self, other: "SparseVector") -> bool:
        return self.value - other.value > TIE * abs(self.value) if np.isfinite(self.value) else False

    def vector(self, size: int) -> Array:
        whole = np.zeros((*self.loadings.shape[:-1], size))
        whole[..., self.support] = self.loadings
        return whole


NOTHING = SparseVector(-np.inf, np.zeros(0, dtype=np.intp), np.zeros(0))


def fit(problem: SparseEigen, support: Array) -> SparseVector:
    if not 0 < len(support) <= problem.budget:
        return NOTHING
    support = np.sort(support)
    value, loadings = problem.refit(support, sure=False)
    used = np.abs(loadings) > ZERO_LOADING
    return fit(problem, support[used]) if used.any() and not used.all() else SparseVector(value, support, loadings)


def best_of(
    problem: SparseEigen, supports: Iterable[Array], deadline: Deadline = NEVER, polished: int = 2
) -> SparseVector:
    """Refit each support, and improve the best few by swaps."""
    distinct = {np.sort(support).tobytes(): support for support in supports}
    fits = [fit(problem, support) for at, support in enumerate(distinct.values()) if at == 0 or not deadline.passed]
    fits.sort(key=lambda each: -float(f"{each.value:.10e}"))
    best = fits[0] if fits else NOTHING
    for start in fits[:polished]:
        if (found := swaps(problem, start, deadline)).beats(best):
            best = found
    return best


def find_component(problem: SparseEigen, deadline: Deadline = NEVER, quick: bool = False) -> SparseVector:
    """Truncated power from the most promising columns and from the leading eigenvector, then, unless quick, swaps."""
    covariance = problem.covariance
    if problem.budget < 1 or covariance.size == 0:
        return NOTHING
    columns = largest(_promise(problem), STARTS)
    rows = covariance.rows(columns)
    principal = rows[[np.argmax(np.square(rows).sum(axis=1))]]
    for _ in range(POWER_STEPS // 2):
        principal = covariance.times(_unit(principal))
    starts = np.zeros((len(columns), covariance.size))
    starts[np.arange(len(columns)), columns] = 1.0
    vectors = truncated_power(problem, np.vstack([starts, _unit(principal)]), deadline)
    values = (covariance.times(vectors) * vectors).sum(axis=1) - problem.penalty * np.count_nonzero(vectors, axis=1)
    order = np.argsort(-values.round(10), kind="stable")
    if problem.orthogonal is None:
        order = order[: REFITTED_IF_LONG if np.count_nonzero(vectors[order[0]]) > LONG_SUPPORT else REFITTED]
    supports = [np.flatnonzero(vectors[at]) for at in order] + [np.array([np.argmax(covariance.diagonal)])]
    if problem.orthogonal is not None:
        supports.append(largest(np.abs(principal[0]), problem.budget))
    return best_of(problem, supports, deadline, polished=0 if quick else 1 if len(supports[0]) > LONG_SUPPORT else 2)


def _promise(problem: SparseEigen) -> Array:
    """How good a start each column is. Equal variances say nothing, so then its strongest entries are summed."""
    covariance, diagonal = problem.covariance, problem.covariance.diagonal
    if (
        covariance.size <= STARTS
        or covariance.size > LARGEST_RANKED
        or (covariance.size > LARGEST_RANKED_IF_UNEVEN and diagonal.max() > 2 * np.median(diagonal))
    ):
        return diagonal.round(12)
    count = min(problem.budget, covariance.size)
    entries = np.maximum(np.abs(covariance.matrix) - problem.penalty, 0.0)
    entries.partition(-count, axis=1)
    return entries[:, -count:].sum(axis=1).round(10)


def _unit(rows: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows / np.where(lengths > 0, lengths, 1.0)


def truncated_power(
    problem: SparseEigen, vectors: Array, deadline: Deadline = NEVER, steps: int = POWER_STEPS
) -> Array:
    """Power steps on all rows at once, keeping the entries that the budget allows and that earn their penalty."""
    covariance = problem.covariance
    shift = -min(0.0, 2 * covariance.diagonal.min())
    for _ in range(steps):
        images = covariance.times(vectors) + shift * vectors
        if problem.orthogonal is not None:
            images -= (images @ problem.orthogonal) @ problem.orthogonal.T
        strength = np.square(images)
        kept = strength > problem.penalty * np.abs((images * vectors).sum(axis=1))[:, None]
        if problem.budget < covariance.size:
            chosen = np.argpartition(strength, -problem.budget, axis=1)[:, -problem.budget :]
            allowed = np.zeros(strength.shape, dtype=bool)
            np.put_along_axis(allowed, chosen, True, axis=1)
            kept &= allowed
        kept[np.arange(len(kept)), strength.argmax(axis=1)] = True
        settled = np.array_equal(kept, vectors != 0)
        vectors = _unit(images * kept)
        if settled or deadline.passed:
            break
    return vectors


def gpower(covariance: Covariance, penalty: float, norm: str, start: Array) -> Array:
    """The pattern that GPower reaches. With scores s: l0 keeps `s_i^2 > penalty`, l1 keeps `|s_i| > penalty`."""
    vector, previous = start, -np.inf
    for _ in range(GPOWER_STEPS):
        image = covariance.times(vector[None])[0]
        scores = image / np.sqrt(max(image @ vector, LEAST_DIVISOR))
        if norm == "l0":
            vector, value = scores * (scores**2 > penalty), np.maximum(scores**2 - penalty, 0.0).sum()
        else:
            vector = np.sign(scores) * np.maximum(np.abs(scores) - penalty, 0.0)
            value = vector @ vector
        if value - previous <= GPOWER_ACCURACY * value or not vector.any():
            break
        previous = value
    return np.flatnonzero(vector)


def gaussian_supports(
    problem: SparseEigen, root: Array, spread: Array, level: float, seed: int, draws: int
) -> list[Array]:
    """El Ghaoui's rounding: draw xi from N(0, spread spread'), and keep i when `(a_i' xi)^2 > level xi' xi`."""
    directions = _unit(np.random.default_rng(seed).standard_normal((draws, spread.shape[1])) @ spread.T)
    scores = np.square(directions @ root)
    counts = np.clip(
        (scores > level).sum(axis=1) if problem.penalty else np.full(draws, problem.budget), 1, problem.budget
    )
    ranked = np.argsort(-scores, axis=1)
    totals = np.cumsum(np.take_along_axis(scores, ranked, axis=1) - problem.penalty, axis=1)
    values = totals[np.arange(draws), counts - 1]
    return [ranked[at, : counts[at]] for at in largest(values, DRAWS_KEPT)]


def swaps(problem: SparseEigen, current: SparseVector, deadline: Deadline = NEVER) -> SparseVector:
    """Exchange, add or drop one variable while that gains. Moves are ranked by a 2 x 2 eigenvalue below their value."""
    covariance, penalty = problem.covariance, problem.penalty
    while np.isfinite(current.value) and not deadline.passed:
        support, x = current.support, current.loadings
        weakest = np.argsort(np.abs(x), kind="stable")[:WEAKEST]
        image = covariance.times(current.vector(covariance.size)[None])[0]
        if problem.orthogonal is not None:
            multipliers = np.linalg.lstsq(problem.orthogonal[support], image[support] - (image[support] @ x) * x)[0]
            image = image - problem.orthogonal @ multipliers
        variance, out, weight = image[support] @ x, support[weakest], x[weakest]
        # The last row removes nothing.
        left = np.append(np.maximum(1 - weight**2, LEAST_REMAINDER), 1.0)
        kept = np.append(variance - 2 * weight * image[out] + weight**2 * covariance.diagonal[out], variance) / left
        coupling = np.vstack([image - weight[:, None] * covariance.rows(out), image]) / np.sqrt(left)[:, None]
        half = (kept[:, None] - covariance.diagonal) / 2
        gains = covariance.diagonal + half + np.sqrt(half**2 + coupling**2)
        gains[-1] -= penalty if len(support) < problem.budget else np.inf
        gains[:, support] = -np.inf
        tried = (
            10 * SWAPS_TRIED if problem.orthogonal is not None else 1 if len(support) > LONG_SUPPORT else SWAPS_TRIED
        )
        moves = [np.unravel_index(at, gains.shape) for at in largest(gains.ravel(), tried) if gains.flat[at] > -np.inf]
        options = [np.append(support if row == len(out) else support[support != out[row]], new) for row, new in moves]
        if penalty > 0 and len(support) > 1:
            options.append(support[support != out[np.argmax(kept[:-1])]])
        best = current
        for option in options:
            if (found := fit(problem, option)).beats(best):
                best = found
        if best is current:
            break
        current = best
        if len(current.support) > LONG_SUPPORT:
            jump = fit(problem, np.flatnonzero(truncated_power(problem, current.vector(covariance.size)[None])[0]))
            current = jump if jump.beats(current) else current
    return current
