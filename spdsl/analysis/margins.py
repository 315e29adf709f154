"""Rough solutions of many margin problems at once, for cross-validation to compare.

Every class, side and gamma on one set of features has the same matrix A, whose rows are the features and, for the
quadratic form, their products:

    minimise  lambda_max(P) + ||q||_2 + gamma * sum(max(0, 1 - sign * (A w + r))),   w = (P, q),  P semidefinite.

ADMM splits `z = A w + r` from `v = w`. One decomposition of A then serves all the problems, and a step is two matrix
products for the lot. The surface that is finally kept is solved, with a bound, as a model (see `surfaces`).
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from spdsl.analysis.surfaces import Surface
from spdsl.base.arrays import EPS, Array
from spdsl.base.clock import Deadline
from spdsl.base.limits import require_memory

# Tuned on spectra and tables for the least error in the decision values: about 1% up to gamma = 0.3, and 10% at 10.
MOST_STEPS, STEPS_PER_CHECK = 300, 20
TOLERANCE = 0.003  # on the residuals, relative
FIRST_Z_PENALTY, FIRST_V_PENALTY = 0.03, 0.1  # only a start, since the checks rebalance them
MOST_REBALANCE = 3.0  # the factor by which one check may change a penalty
RELAXATION = 1.7  # within the range of 1.5 to 1.8 that usually speeds up ADMM
LEAST_LENGTH, LEAST_SCALE = 1e-9, 0.1  # keep the relative residuals finite where an iterate vanishes


def rough_surfaces(
    features: Array, codes: Array, problems: Sequence[tuple[int, float]], quadratic: bool, deadline: Deadline
) -> list[Surface]:
    """For each class inside and gamma: a feasible surface near the best, with its own objective."""
    insides, gammas = map(np.array, zip(*problems, strict=True))
    width, signs = features.shape[1], np.where(codes[:, None] == insides, -1.0, 1.0)
    rows = _lifted(features, quadratic)
    mean = rows.mean(axis=0)
    rows = rows - mean  # which parts the offset from the weights
    squares, basis = _right_singular_pairs(rows)
    turned, squares = rows @ basis, squares[:, None]

    z, z_dual = signs.copy(), np.zeros(signs.shape)
    v, v_dual = np.zeros((2, rows.shape[1], len(gammas)))
    z_penalty, v_penalty = np.full(len(gammas), FIRST_Z_PENALTY), np.full(len(gammas), FIRST_V_PENALTY)
    for step in range(1, MOST_STEPS + 1):
        aim, near, ratio = z - z_dual, v - v_dual, v_penalty / z_penalty
        known = basis.T @ near
        solved = (turned.T @ aim + ratio * known) / (squares + ratio)
        w, offsets = near + basis @ (solved - known), aim.mean(axis=0)
        fitted = turned @ solved + offsets

        last_z, last_v = z, v
        z_dual += RELAXATION * fitted + (1 - RELAXATION) * z
        v_dual += RELAXATION * w + (1 - RELAXATION) * v
        z = z_dual + signs * np.clip(1 - signs * z_dual, 0, gammas / z_penalty)
        v, sizes = _shrunk(v_dual, width, 1 / v_penalty)
        z_dual -= z
        v_dual -= v
        if deadline.passed:
            break
        if step % STEPS_PER_CHECK:
            continue
        z_error, z_change = _balance(fitted, z, last_z, z_dual)
        v_error, v_change = _balance(w, v, last_v, v_dual)
        if max(z_error.max(), v_error.max()) < TOLERANCE:
            break
        z_penalty, z_dual = z_penalty * z_change, z_dual / z_change
        v_penalty, v_dual = v_penalty * v_change, v_dual / v_change
    objectives = sizes + gammas * np.maximum(0, 1 - signs * (rows @ v + offsets)).sum(axis=0)
    curvatures = list(_unpacked(v[width:], width)) if quadratic else [None] * len(problems)
    return [
        Surface(int(inside), P, w[:width], float(offset - mean @ w), float(objective), "feasible")
        for inside, P, w, offset, objective in zip(insides, curvatures, v.T, offsets, objectives, strict=True)
    ]


@cache
def _packing(width: int) -> tuple[Array, Array, Array]:
    """The upper triangle's rows and columns, and the weights that give it the length of the whole matrix."""
    i, j = np.triu_indices(width)
    return i, j, np.where(i == j, 1.0, np.sqrt(2.0))


def _unpacked(columns: Array, width: int) -> Array:
    i, j, weights = _packing(width)
    matrices = np.empty((columns.shape[1], width, width))
    matrices[:, i, j] = matrices[:, j, i] = columns.T / weights
    return matrices


def _lifted(features: Array, quadratic: bool) -> Array:
    """The features, then their products."""
    if not quadratic:
        return features
    require_memory(16.0 * features.size * features.shape[1], "the quadratic form", hint="use fewer components")
    i, j, weights = _packing(features.shape[1])
    return np.hstack([features, features[:, i] * features[:, j] * weights])


def _right_singular_pairs(rows: Array) -> tuple[Array, Array]:
    """The squared singular values, and the vectors as columns."""
    if len(rows) >= rows.shape[1]:
        squares, basis = np.linalg.eigh(rows.T @ rows)
        return np.maximum(squares, 0.0), basis
    squares, left = np.linalg.eigh(rows @ rows.T)
    kept = squares > len(rows) * EPS * squares[-1]
    return squares[kept], rows.T @ left[:, kept] / np.sqrt(squares[kept])


def _shrunk(weights: Array, width: int, step: Array) -> tuple[Array, Array]:
    """The proximal map of `lambda_max(P) + ||q||_2` over semidefinite P; and that function's value there."""
    lengths = np.linalg.norm(weights[:width], axis=0)
    sizes = np.maximum(lengths - step, 0.0)
    q = weights[:width] * (sizes / np.maximum(lengths, step))
    if len(weights) == width:
        return q, sizes
    i, j, packing = _packing(width)
    values, vectors = np.linalg.eigh(_unpacked(weights[width:], width))
    # The eigenvalues are cut off at the level above which they sum to the step.
    levels = (np.cumsum(values[:, ::-1], axis=1) - step[:, None]) / np.arange(1, width + 1)
    top = np.maximum(levels.max(axis=1), 0.0)
    P = (vectors * np.clip(values, 0.0, top[:, None])[:, None]) @ vectors.transpose(0, 2, 1)
    return np.vstack([q, (P[:, i, j] * packing).T]), sizes + top


def _balance(image: Array, copy: Array, last_copy: Array, dual: Array) -> tuple[Array, Array]:
    """The larger relative residual, and the change of penalty that would bring the two level."""

    def length(columns: Array) -> Array:
        return np.linalg.norm(columns, axis=0) + LEAST_LENGTH

    primal, moved = (
        length(image - copy) / np.maximum(length(copy), LEAST_SCALE),
        length(copy - last_copy) / length(dual),
    )
    return np.maximum(primal, moved), np.clip(np.sqrt(primal / moved), 1 / MOST_REBALANCE, MOST_REBALANCE)
