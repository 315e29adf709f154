"""A diagonal that can be taken out of a Gram matrix and leave it semidefinite. The larger, the stronger the bound."""

import numpy as np

from spdsl.base.arrays import EPS, Array, is_definite
from spdsl.base.clock import check_time
from spdsl.passes.diagonal import MOST_OPTIMISED, largest_weights

KEPT_BACK = 1e-3  # of what could be taken, so that the rest is definite beyond doubt
INVERSE_STEPS = 8
UNDERESTIMATES = (0.7, 0.3, 0.03)  # of an estimate of the least eigenvalue, tried in turn
LEAST_PIVOT = 1e-5  # of a unit diagonal's factor; below this there is nothing worth taking


def effort(size: int) -> float:
    return 2e-3 + (6e-9 * size**3 + 1e-6 * size**2 if size <= MOST_OPTIMISED else 3e-11 * size**3)


def extract(gram: Array, importance: Array | None = None) -> Array:
    """Zeros, if the matrix is singular. `importance` says how much each entry is wanted."""
    from scipy.linalg import cho_solve, solve_triangular

    check_time(effort(len(gram)))
    diagonal, taken = np.diag(gram), np.zeros(len(gram))
    if not (used := diagonal > 0).any():
        return taken
    roots = np.sqrt(diagonal[used])
    balanced = (gram if used.all() else gram[np.ix_(used, used)]) / roots / roots[:, None]
    try:
        factor = np.linalg.cholesky(balanced)
    except np.linalg.LinAlgError:
        return taken
    if np.diag(factor).min() < LEAST_PIVOT:
        return taken
    if len(factor) <= MOST_OPTIMISED:
        rows = solve_triangular(factor, np.eye(len(factor)), lower=True, check_finite=False).T
        wanted = None if importance is None else importance[used] * diagonal[used]
        tries = [largest_weights(rows, wanted) * (1 - KEPT_BACK)]
    else:
        vector = np.cos(np.arange(len(factor)) ** 2.0)
        for _ in range(INVERSE_STEPS):
            vector = cho_solve((factor.T, False), vector / np.linalg.norm(vector), check_finite=False)
        tries = [np.full(len(factor), share / np.linalg.norm(vector)) for share in UNDERESTIMATES]
    for weights in tries:
        taken[used] = weights * diagonal[used]
        if leaves_semidefinite(gram, taken):
            return taken
    return 0 * taken


def leaves_semidefinite(gram: Array, taken: Array) -> bool:
    """With room for the rounding in the matrix and in this test."""
    used = np.diag(gram) > 0
    if not taken.any() or (taken < 0).any() or taken[~used].any():
        return not taken.any()
    rest = gram[np.ix_(used, used)] if not used.all() else gram.copy()
    rest.flat[:: len(rest) + 1] = np.diag(rest) * (1 - 16 * EPS * (len(rest) + 8)) - taken[used]
    return is_definite(rest)
