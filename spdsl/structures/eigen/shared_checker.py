"""Replays the search for shared components. Each share s_j is worked out from its definition, in `shared.py`."""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.passes.form import Box
from spdsl.search.contract import Checked
from spdsl.search.node import Certificate
from spdsl.structures.eigen.ratio_match import Ellipsoids

BATCH = 200_000  # candidates that are checked at once


def is_shared_pca(sphere: Ellipsoids) -> bool:
    problem = sphere.problem
    plain = problem.metric is None and len(problem.spheres) == 1 and not problem.penalty
    return plain and 1 < problem.components <= problem.budget < len(sphere.index)


def semidefinite_form(sphere: Ellipsoids) -> tuple[Array, float, float]:
    """S, shifted to be semidefinite; what to add to its value; and what rounding may do to that value."""
    problem, covariance = sphere.problem, sphere.problem.covariance
    shift = 0.0 if sphere.solid else problem.components * covariance.floor
    margin = problem.margin(problem.budget) * problem.budget * (1 - covariance.floor)
    return covariance.matrix - covariance.floor * np.eye(covariance.size), shift, margin


def check_shared(sphere: Ellipsoids, box: Box, certificate: Certificate) -> Checked:
    """The bound holds for the whole problem, and so in any box."""
    if not is_shared_pca(sphere):
        raise ValueError("these are not principal components on shared variables")
    (matrix, shift, margin), budget = semidefinite_form(sphere), sphere.problem.budget
    value, positions = float(certificate["value"]), np.zeros((2, budget), dtype=np.intp)
    goal = value - shift - margin

    def read(kind: int, depth: int, count: int) -> Array:
        start, positions[kind, depth] = positions[kind, depth], positions[kind, depth] + count
        numbers = np.asarray(certificate[("counts", "added")[kind]][depth], np.intp)[start : start + count]
        if len(numbers) < count or not ((numbers >= 0) & (numbers < len(matrix) + 1 - kind)).all():
            raise ValueError("the record ends early, or names no variable")
        return numbers

    def sums(sets: Array, weights: Array) -> Array:
        blocks = matrix[sets[:, :, None], sets[:, None, :]] * np.outer(weights, weights)
        return np.linalg.eigvalsh(blocks)[:, -sphere.problem.components :].sum(axis=1)

    def replay(chosen: Array, is_candidate: Array) -> None:
        depth, room = chosen.shape[1], budget - chosen.shape[1]
        if room == 0:
            if not (sums(chosen, np.ones(depth)) <= goal).all():
                raise ValueError("a set of variables does better than the proof allows")
            return
        nodes, variables = np.nonzero(is_candidate)
        shares = np.full(is_candidate.shape, -np.inf)
        weights = np.append(np.full(depth, room**-0.5), 1.0)
        shares[nodes, variables] = sums(np.column_stack([chosen[nodes], variables]), weights)

        counts = read(0, depth, len(chosen))
        parents = np.repeat(np.arange(len(chosen)), counts)
        added, turn = read(1, depth, len(parents)), np.full(shares.shape, len(parents))
        np.minimum.at(turn, (parents, added), np.arange(len(parents)))
        if not (_best(np.where(turn == len(parents), shares, -np.inf), room) <= goal).all():
            raise ValueError("a set of variables that could do better is never tried")
        useful = shares + _best(shares, room - 1)[:, None] > goal
        for start in range(0, len(parents), step := 1 + BATCH // len(matrix)):
            children = np.arange(start, min(start + step, len(parents)))
            own = parents[children]
            replay(np.column_stack([chosen[own], added[children]]), useful[own] & (turn[own] > children[:, None]))

    replay(np.zeros((1, 0), dtype=np.intp), np.ones((1, len(matrix)), dtype=bool))
    return Checked(sphere.to_form(value))


def _best(shares: Array, count: int) -> Array:
    return np.sort(shares, axis=1)[:, shares.shape[1] - count :].sum(axis=1)
