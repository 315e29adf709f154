"""Supports chosen with no search: by thresholding, by GPower, or for all components at once."""

import numpy as np

from spdsl.analysis.principal import principal, top_pairs
from spdsl.base.arrays import LEAST_DIVISOR, Array, group_sums, largest
from spdsl.base.clock import Deadline
from spdsl.base.errors import ModelError
from spdsl.structures.eigen import points
from spdsl.structures.eigen.covariance import Covariance

BISECTIONS = 30  # they find the penalty to nine digits
MOST_STEPS, SETTLED = 100, 1e-12  # the value only rises, so it stops once the rise is rounding


def pattern(covariance: Covariance, budget: int, penalty: float | None, method: str, deadline: Deadline) -> Array:
    strongest = np.array([np.argmax(covariance.diagonal)])
    if method == "threshold":
        (value,), (vector,) = principal(covariance, 1)
        kept = largest(np.abs(vector), budget) if penalty is None else np.flatnonzero(value * vector**2 > penalty)
        return kept if len(kept) else strongest
    norm, start = "l1" if method == "gpower-l1" else "l0", np.eye(1, covariance.size, strongest[0])[0]
    if penalty is not None:
        return kept if len(kept := points.gpower(covariance, penalty, norm, start)) else strongest
    low, high, kept = 0.0, covariance.diagonal.max() ** (0.5 if norm == "l1" else 1), np.arange(covariance.size)
    for _ in range(BISECTIONS):  # the penalty that leaves the fewest variables that are still enough
        if len(kept) == budget or deadline.passed:
            break
        found = points.gpower(covariance, (low + high) / 2, norm, start)
        low, high, kept = ((low + high) / 2, high, found) if len(found) >= budget else (low, (low + high) / 2, kept)
    return kept[largest(np.abs(covariance.leading(kept, sure=False)[1]), budget)]


def shared_loadings(covariance: Covariance, dense: Array, groups: Array, budget: int, deadline: Deadline) -> Array:
    """Ordinary PCA on one set of variables, chosen by block power steps that never lose variance."""

    def in_best_groups(scores: Array) -> Array:
        return np.isin(groups, largest(group_sums(groups, scores, groups.max() + 1), budget))

    count, best, loadings = len(dense), -np.inf, dense
    for rows in (dense, dense * in_best_groups(np.square(dense).sum(axis=0))):
        reached = -np.inf
        for _ in range(MOST_STEPS):
            images = covariance.times(rows)
            scores = (1 / np.maximum((images * rows).sum(axis=1), covariance.rounding + LEAST_DIVISOR)) @ np.square(
                images
            )
            support = np.flatnonzero(in_best_groups(scores))
            if len(support) < count:
                raise ModelError(f"{count} components need at least {count} shared variables")
            values, vectors = top_pairs(covariance.block(support), count)
            if values.sum() <= reached * (1 + SETTLED):
                break
            reached, rows = values.sum(), np.zeros(dense.shape)
            rows[:, support] = vectors.T
            if deadline.passed:
                break
        if reached > best:
            best, loadings = reached, rows
    return loadings
