"""The dspca relaxation: maximise `tr(S X) - penalty ||X||_1` with `tr X = 1`, `||X||_1 <= budget` and X semidefinite.

Any symmetric U with entries of at most `level >= penalty` bounds it by

    lambda_max(S - U) + budget * (level - penalty).

A certificate holds U on a working set of variables; a fixed rule fills in the rest.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.clock import NEVER, Deadline
from spdsl.structures.eigen.covariance import Covariance
from spdsl.structures.eigen.eigenpairs import ENTRY_SECONDS, begin, is_below, projected, top_eigenpairs

MOST_COUPLED = 4000  # rows of S - U that are decomposed together
CANCELLING_ROUNDS = 6  # clipping undoes part of each; any U within the level is valid
LEAST_FREE = 1e-9  # of x's squared length, for a row whose entries are all clipped


@dataclass(frozen=True, eq=False)
class DspcaProblem:
    covariance: Covariance
    budget: float
    penalty: float
    orthogonal: Array | None = None  # orthonormal columns V, with V' X V = 0


@dataclass(frozen=True, eq=False)
class DspcaDual:
    """U on the working set, its level, and the vector that the rows outside the set are made to annihilate."""

    working: Array
    block: Array
    level: float
    vector: Array

    def top_level(self, problem: DspcaProblem) -> float:
        return max(self.level, problem.penalty, peak(self.block))

    def bound(self, problem: DspcaProblem) -> float:
        return spectrum(problem, self, 1)[0]


def top_or_hoped(matrix: Array, count: int, hoped: float | None) -> tuple[Array, Array]:
    """If all the eigenvalues are below `hoped`, which one Cholesky factorisation shows, that stands in for them."""
    if hoped is not None and is_below(matrix, hoped):
        return np.array([hoped]), np.zeros((len(matrix), 1))
    return top_eigenpairs(matrix, count)


def spectrum(
    problem: DspcaProblem, certificate: DspcaDual, count: int, deadline: Deadline = NEVER, hoped: float | None = None
) -> tuple[float, Array, Array, Array]:
    """The certificate's bound; and the rows of S - U that are coupled, with their top eigenvalues and vectors."""
    covariance, working = problem.covariance, certificate.working
    level = certificate.top_level(problem)
    if len(working) == 0 or (level == 0 and problem.orthogonal is None):
        # U is the penalty on the diagonal, and 0 elsewhere.
        return covariance.largest_eigenvalue - problem.penalty, working, np.zeros(0), np.zeros((0, 0))
    neighbours = covariance.neighbours_above(level, deadline)
    if (neighbours > level).sum() > MOST_COUPLED:
        level = float(np.sort(neighbours)[-MOST_COUPLED])
    coupled = neighbours > level
    if problem.orthogonal is not None:
        coupled |= problem.orthogonal.any(axis=1)
    coupled[working] = False
    index, inside = np.concatenate([working, np.flatnonzero(coupled)]), len(working)
    coupled[working] = True
    entries = covariance.block(index)
    begin(3 * ENTRY_SECONDS * entries.size)
    remainder = entries - filled(entries, certificate, level)
    if problem.orthogonal is not None:
        remainder = projected(remainder, problem.orthogonal[index])
    values, vectors = top_or_hoped(remainder, min(count, len(index)), hoped)
    top = max(float(values[0]), covariance.diagonal[~coupled].max(initial=-np.inf) - level)
    slack = covariance.rounding * (1 + inside * level / (peak(entries) or 1.0) / covariance.size)
    return top + slack + problem.budget * (level - problem.penalty), index, values, vectors


def filled(entries: Array, certificate: DspcaDual, level: float) -> Array:
    """U where the working set comes first: S clipped, with the cross block moved to cancel `(S - U) x`."""
    inside, x = len(certificate.working), certificate.vector
    dual = np.clip(entries, -level, level)
    np.fill_diagonal(dual, level)
    cross, target = dual[inside:, :inside], entries[inside:, :inside] @ x
    for _ in range(CANCELLING_ROUNDS):
        excess = target - cross @ x
        free = np.sign(excess)[:, None] * np.sign(x) * cross < level
        cross += (excess / np.maximum(free @ x**2, LEAST_FREE))[:, None] * x
        np.clip(cross, -level, level, out=cross)
    dual[:inside, inside:] = cross.T
    dual[:inside, :inside] = (certificate.block + certificate.block.T) / 2
    return dual
