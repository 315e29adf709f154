"""A diagonal that can be taken out of a Gram matrix and leave it semidefinite. The larger, the stronger the bound."""

import numpy as np

from spdsl.base.arrays import EPS, Array, is_definite, largest
from spdsl.base.clock import check_time
from spdsl.passes.diagonal import largest_weights

KEPT_BACK = 1e-3  # of what could be taken, so that the rest is definite beyond doubt
MOST_TUNED = 420  # columns whose entries are optimised; the others seldom enter a relaxation
SPREAD = 0.5  # of the even diagonal stays with those others, or they would all enter it
INVERSE_STEPS = 12  # of inverse iteration; the estimate is tested afterwards, so it may be rough
UNDERESTIMATES = (0.85, 0.5, 0.05)  # of an estimate of the least eigenvalue, tried in turn
LEAST_PIVOT = 1e-5  # of a unit diagonal's factor; below this there is nothing worth taking


def even_effort(size: int) -> float:
    return 3e-4 + 2e-8 * size**2 + 1.5e-11 * size**3


def effort(size: int) -> float:
    most = min(size, MOST_TUNED)
    return 2 * even_effort(size) + 1.5e-3 + 5e-7 * most**2 + 4e-9 * most**3


def _balanced_factor(gram: Array) -> tuple[Array, Array] | None:
    """The columns that are not zero, and the Cholesky factor of their correlations. None if that is singular."""
    from scipy.linalg import cholesky

    check_time(even_effort(len(gram)))
    if not (used := np.diag(gram) > 0).any():
        return None
    scale = 1 / np.sqrt(np.diag(gram)[used])
    balanced = (gram if used.all() else gram[np.ix_(used, used)]) * scale
    balanced *= scale[:, None]
    try:
        factor = cholesky(balanced.T, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return (used, factor) if np.diag(factor).min() >= LEAST_PIVOT else None


def even(gram: Array) -> Array:
    """The same share of each diagonal entry; zeros, if the matrix is singular."""
    from scipy.linalg import cho_solve

    if found := _balanced_factor(gram):
        vector = np.cos(np.arange(len(found[1])) ** 2.0)
        for _ in range(INVERSE_STEPS):
            vector = cho_solve((found[1], True), vector / np.linalg.norm(vector), check_finite=False)
        for share in UNDERESTIMATES:
            if leaves_semidefinite(gram, taken := share / np.linalg.norm(vector) * np.diag(gram)):
                return taken
    return np.zeros(len(gram))


def tuned(gram: Array, importance: Array) -> Array:
    """As large as it can be on the most important columns."""
    from scipy.linalg import solve_triangular

    taken = SPREAD * even(gram) if len(gram) > MOST_TUNED else np.zeros(len(gram))
    rest = gram - np.diag(taken)
    if not (found := _balanced_factor(rest)):
        return taken
    used, factor = found
    chosen = largest(importance[used], MOST_TUNED)
    rows = solve_triangular(factor, np.eye(len(factor))[:, chosen], lower=True, check_finite=False).T
    chosen = np.flatnonzero(used)[chosen]
    taken[chosen] += largest_weights(rows) * (1 - KEPT_BACK) * np.diag(rest)[chosen]
    return taken if leaves_semidefinite(gram, taken) else even(gram)


def leaves_semidefinite(gram: Array, taken: Array) -> bool:
    """With room for the rounding in the matrix and in this test."""
    used = np.diag(gram) > 0
    if not taken.any() or not (taken >= 0).all() or taken[~used].any():
        return not taken.any()
    rest = gram[np.ix_(used, used)] if not used.all() else gram.copy()
    rest.flat[:: len(rest) + 1] = np.diag(rest) * (1 - 16 * EPS * (len(rest) + 8)) - taken[used]
    return is_definite(rest)
