"""Diagonal extraction: the largest weights d with `sum d_i (g_i' v)^2 <= ||v||^2` for all v."""

import numpy as np

from spdsl.base.arrays import Array, is_definite

MOST_OPTIMISED = 450  # rows; beyond this, one weight serves for all
MARGIN = 1e-9  # relative, so that what is left stays semidefinite in spite of rounding
LAST_GAIN, STAGES = 300, 5  # the sum's weight against the barrier rises to this; more would add little to the sum
MOST_NEWTON_STEPS = 15  # at each stage; any point inside is valid


def largest_weights(rows: Array, importance: Array | None = None) -> Array:
    """Nearly maximises the sum of the weights, each taken relative to the most that its row could have alone.

    With `importance`, it is that weighted sum of the weights themselves.
    """
    lengths = np.einsum("ij,ij->i", rows, rows)
    units = rows / np.sqrt(lengths)[:, None]
    gram = units @ units.T
    weights = np.full(len(rows), 0.5 / np.linalg.eigvalsh(gram)[-1])
    if len(rows) <= MOST_OPTIMISED:
        wanted = np.ones(len(rows)) if importance is None else importance / lengths
        for gain in np.geomspace(1, LAST_GAIN, STAGES) / weights[0]:
            weights = _centre(gram, weights, gain * wanted / wanted.mean())
    roots = np.sqrt(weights)
    return weights * (1 - MARGIN) / np.linalg.eigvalsh(gram * np.outer(roots, roots))[-1] / lengths


def _centre(gram: Array, weights: Array, gain: Array) -> Array:
    """Damped Newton steps on `gain @ d + log det(I - G'DG) + sum(log d)`. They never leave its domain."""
    for _ in range(MOST_NEWTON_STEPS):
        inner = np.linalg.solve(np.eye(len(gram)) - gram * weights, gram) * weights
        gradient = gain * weights - np.diag(inner) + 1
        step = np.linalg.solve(inner * inner.T + np.eye(len(gram)), gradient)
        decrement = np.sqrt(max(gradient @ step, 0.0))
        length = 1.0 if decrement < 0.5 else 1 / (1 + decrement)
        while 2 * length <= 1 and _inside(gram, weights * (1 + 3 * length * step)):
            length *= 2
        weights = weights * (1 + length * step)
        if decrement < 0.5:
            break
    return weights


def _inside(gram: Array, weights: Array) -> bool:
    return bool((weights > 0).all()) and is_definite(np.diag(1 / weights) - gram)
