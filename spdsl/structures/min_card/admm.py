"""The perspective relaxation of the sparsest solution in a ball: minimise `sum(u)` with `A x = b`, `sum(x^2 / u) <= 1`.

For any z, with `t = A'z`, and any `mu > 0`, the count is at least `2 b'z - mu - sum pos(t^2 / mu - 1)`. ADMM
alternates between the equations and a reverse Huber penalty whose knee is moved until the ball is just filled.
"""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, safe_norms
from spdsl.base.clock import Deadline

CHECK_EVERY = 10  # steps; a check sorts the entries three times
MOST_STEPS = 2500  # a guard against a stall; the bound holds wherever it stops
OVER_RELAXATION = 1.6  # within the range of 1.5 to 1.8 that usually speeds up ADMM
SQUARES_MARGIN, GAIN_MARGIN = 1e-11, 1e-13  # relative, for rounding; each moves the bound down
LEAST_SQUARE = 1e-30  # of the largest; a smaller one is not divided by
ROOM_ROUNDING = 1e-15  # relative, so that rounding never leaves a u above 1
LEAST_PIVOT = 1e-5  # of rows of unit length; below it they count as dependent
FIRST_THRESHOLD = 0.2  # of a typical entry, so that the first steps keep the start's support
PACE_RECOVERY = 1.3  # slower than the halving after an overshoot, so that the knee settles


@dataclass(frozen=True, eq=False)
class BallSolution:
    bound: float
    multipliers: Array  # z
    solution: Array
    error: float


def dual_bound(matrix: Array, target: Array, multipliers: Array) -> float:
    """The bound from z, at the best mu and the best multiple of z: `(b'z)^2 c - sum pos(c t^2 - 1)` over c."""
    squares = np.sort(np.square(multipliers @ matrix))[::-1] * (1 + SQUARES_MARGIN)
    gain = max(0.0, target @ multipliers - GAIN_MARGIN * np.abs(target) @ np.abs(multipliers)) ** 2
    totals = np.cumsum(squares)
    if gain > totals[-1]:  # no point of the ball solves the equations
        return np.inf
    used = squares > LEAST_SQUARE * squares[0]
    return float(((gain - totals[used]) / squares[used] + np.arange(1, used.sum() + 1)).max(initial=0.0))


def least_count(x: Array) -> tuple[float, float]:
    """The least `sum(u)` that x needs, and the size from which u is 1; infinite outside the ball."""
    falling = np.sort(np.abs(x))[::-1]
    room, rest = 1 - np.cumsum(falling**2) + falling**2, np.cumsum(falling[::-1])[::-1]
    possible = (room * (1 - ROOM_ROUNDING) >= falling * rest) & (rest > 0)
    if not possible.any():
        return (
            (np.inf, 0.0) if x @ x > 1 else (float(np.count_nonzero(x)), float(falling[falling > 0].min(initial=1.0)))
        )
    full = int(possible.argmax())
    return float(full + rest[full] ** 2 / room[full]), float(room[full] / rest[full])


def solve(matrix: Array, target: Array, start: Array, accuracy: float, deadline: Deadline) -> BallSolution | None:
    """`start` is a sparse guess. None if the rows are dependent, which the conic path deals with."""
    from scipy.linalg import solve_triangular

    lengths = safe_norms(matrix, axis=1)
    try:
        factor = np.linalg.cholesky((matrix @ matrix.T) / np.outer(lengths, lengths))
    except np.linalg.LinAlgError:
        return None
    if np.diag(factor).min() < LEAST_PIVOT:
        return None
    whiten = solve_triangular(factor, np.diag(1 / lengths), lower=True)
    rows, goal = whiten @ matrix, whiten @ target
    nearest = goal @ rows
    best, bound, upper, solution = goal, dual_bound(rows, goal, goal), *least_count(nearest)[:1], nearest
    sparse, scaled = start if least_count(start)[0] < upper and start.any() else nearest, np.zeros(len(nearest))
    knee = least_count(sparse)[1] or float(np.abs(sparse).max())
    threshold = FIRST_THRESHOLD * float(sparse @ sparse / np.abs(sparse).sum())
    pace, last = 1.0, 0.0
    for step in range(1, MOST_STEPS):
        if bound >= (1 - accuracy) * upper or deadline.passed:
            break
        misfit = goal - rows @ (sparse - scaled)
        x = sparse - scaled + misfit @ rows
        state = OVER_RELAXATION * x + (1 - OVER_RELAXATION) * sparse + scaled
        sizes = np.abs(state)
        sizes = np.minimum(np.maximum(sizes - threshold, 0.0), sizes * (knee / (knee + threshold)))
        sparse = np.copysign(sizes, state)
        scaled = state - sparse
        if step % CHECK_EVERY == 0:
            if (found := dual_bound(rows, goal, misfit)) > bound:
                best, bound = misfit, found
            if (needed := least_count(x)[0]) < upper:
                upper, solution = needed, x
            # The knee that would just fill the ball is approached with ever more care each time it is overshot.
            wanted = np.log(np.clip(least_count(sparse)[1] / knee, 0.5, 2.0))
            pace, last = pace / 2 if wanted * last < 0 else min(1.0, PACE_RECOVERY * pace), wanted
            knee *= float(np.exp(pace * wanted))
            if threshold > knee:  # a tight ball is nearly a ridge, which wants a step of the knee's size
                scaled, threshold = scaled * (knee / 2 / threshold), knee / 2
    multipliers = best @ whiten
    return BallSolution(
        dual_bound(matrix, target, multipliers), multipliers, solution, 1 - bound / upper if bound < np.inf else 0.0
    )
