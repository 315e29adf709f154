"""From loadings to uncorrelated scores, and how much of the variance a set of components accounts for."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.structures.eigen.covariance import Covariance

# A score's variance, beside what it would be if none of its terms cancelled. Below this it is rounding alone.
NOTHING_LEFT = 1e-13


def uncorrelated_weights(covariance: Covariance, loadings: Array) -> tuple[Array, Array]:
    """Rows that give each component's score less its regression on the earlier ones; and those scores' variances.

    A row uses only variables that its own or an earlier component chose. It is zero if nothing was left to explain.
    """
    weights, images, variances = np.zeros(loadings.shape), np.zeros(loadings.shape), np.zeros(len(loadings))
    deviations = np.sqrt(np.maximum(covariance.diagonal, 0.0))
    for at, row in enumerate(loadings):
        live = np.flatnonzero(variances)
        for _ in range(2):  # Gram-Schmidt in the covariance's inner product; the second pass removes the first's error
            row = row - (images[live] @ row / variances[live]) @ weights[live]
        image = covariance.times(row[None])[0]
        if image @ row > NOTHING_LEFT * max(np.abs(row) @ deviations, np.abs(loadings[at]) @ deviations) ** 2:
            weights[at], images[at], variances[at] = row, image, image @ row
    return weights, variances


def reconstructed_variance(covariance: Covariance, weights: Array, variances: Array) -> Array:
    """Cumulative: the variance that regressing every variable on these uncorrelated scores gives back."""
    return np.cumsum(np.square(covariance.times(weights)).sum(axis=1) / np.where(variances > 0, variances, 1.0))


def adjusted_variance(covariance: Covariance, loadings: Array) -> Array:
    """Cumulative: Shen and Huang's variance of the data projected on the loadings' span."""
    basis, gains = np.zeros((0, covariance.size)), []
    for row in loadings:
        fresh = row - (basis @ row) @ basis
        fresh = fresh / length if (length := np.linalg.norm(fresh)) > 1e-8 else 0 * row
        basis = np.vstack([basis, fresh])
        gains.append(covariance.times(fresh[None])[0] @ fresh)
    return np.cumsum(gains)
