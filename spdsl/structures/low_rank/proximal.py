"""Proximal gradient steps on factors, each with a round of subspace iteration in place of an SVD.

They find the many small singular values that fit noise far sooner than Newton steps do, but only from a start that
already has the large ones. They also keep the singular values under a limit.
"""

import numpy as np

from spdsl.base.arrays import TINY, Array, peak
from spdsl.structures.low_rank.factors import CALL_EFFORT, FactorDescent, FactorIterate

MOST_STEPS = 400  # a guard against a stall
SPARE_COLUMNS, SPARE_SHARE = 12, 0.4  # beyond the rank: with too few, the subspace is slow to settle
AGILITY = 0.25  # the most that the step's logarithm changes, unless a step fails
BASIS_EFFORT = 5e-10  # for each row of either factor, and each square of the basis's width


def proximal_descent(
    descent: FactorDescent, at: FactorIterate, tolerance: float, most_rank: int
) -> tuple[FactorIterate, bool]:
    """The last iterate, and whether the steps came to change less than this share of its value."""
    problem, cost, random = descent.problem, descent.cost, np.random.default_rng(0)
    basis, bend, last_move = at.factors[1], descent.typical, np.zeros(len(at.entries))
    value, width = at.value if peak(at.spectrum) <= problem.largest else np.inf, at.rank
    for _ in range(MOST_STEPS):
        if descent.meter.deadline.passed:
            break
        width = min(most_rank, width + max(SPARE_COLUMNS, int(SPARE_SHARE * width)))
        basis = np.hstack([basis[:, :width], random.standard_normal((len(basis), max(0, width - basis.shape[1])))])
        left, values, basis = _triplets(descent, at, bend, basis)
        sizes = np.clip((bend * values - cost.nuclear) / (bend + 2 * cost.ridge), 0.0, problem.largest)
        width = int(np.count_nonzero(sizes))
        if problem.semidefinite:
            sizes *= np.einsum("ij,ij->j", left, basis) > 0
        roots = np.sqrt(sizes[kept := sizes > 0])
        trial = descent.at_balanced(left[:, kept] * roots, basis[:, kept] * roots)
        if abs(trial.value - value) <= tolerance * abs(trial.value):
            return trial, True
        if not trial.value < value:
            bend *= 2
            continue
        # A move that goes on the way that the last one went asks for a longer step; one that turns back, a shorter.
        move = trial.entries - at.entries
        move /= np.linalg.norm(move) + TINY
        at, value, bend, last_move = trial, trial.value, bend * np.exp(-AGILITY * (move @ last_move)), move
    return at, False


def _triplets(descent: FactorDescent, at: FactorIterate, bend: float, basis: Array) -> tuple[Array, Array, Array]:
    """About the leading singular triplets of the matrix after a gradient step, from a guess at the right vectors."""
    problem, (left, right), width = descent.problem, at.factors, basis.shape[1]
    step = problem.matrix(at.slopes / -bend)
    descent.spend(width, 2)
    descent.meter.effort += 10 * CALL_EFFORT + BASIS_EFFORT * sum(problem.shape) * width**2
    columns = np.linalg.qr(left @ (right.T @ basis) + step @ basis)[0]
    image = right @ (left.T @ columns) + step.T @ columns
    if problem.symmetric:
        values, turn = np.linalg.eigh(columns.T @ image)
        order = np.argsort(-np.abs(values))
        vectors = columns @ turn[:, order]
        return vectors, np.abs(values[order]), vectors * np.where(values[order] < 0, -1.0, 1.0)
    rows, values, turn = np.linalg.svd(image, full_matrices=False)
    return columns @ turn.T, values, rows
