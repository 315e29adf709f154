"""L-BFGS as an iterator, so that its caller can stop on a bound. SciPy's offers no such control at this cost."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from spdsl.base.arrays import Array

T = TypeVar("T")
MEMORY = 12  # pairs, within the usual range for L-BFGS
SUFFICIENT_RISE = 1e-4  # of the rise that the slope promises: the usual constant in Armijo's test
BACKTRACK, MOST_BACKTRACKS = 0.3, 12  # together they shorten a step about a million times
VALUE_ROUNDING = 1e-14  # relative; a fall this small is rounding, and does not fail the test
LEAST_CURVATURE = 1e-10  # a cosine; a flatter pair would spoil the Hessian's estimate
FLAT = 1e-24  # of the value: a slope that is the square of a gradient lost in rounding
LEAST_SIZE = 1e-12  # keeps the first step finite where both value and gradient vanish


def ascend(evaluate: Callable[[Array], tuple[float, Array, T]], point: Array, steps: int) -> Iterator[tuple[Array, T]]:
    """Climb a function that returns its value, its gradient and anything else, which is yielded with each iterate."""
    value, gradient, extra = evaluate(point)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    scale = 0.5 / max(abs(value), float(np.linalg.norm(gradient)), LEAST_SIZE)
    for _ in range(steps):
        yield point, extra
        direction, shares = gradient.copy(), []
        for move, change, weight in reversed(history):
            shares.append(weight * (move @ direction))
            direction -= shares[-1] * change
        direction *= scale
        for move, change, weight in history:
            direction += (shares.pop() - weight * (change @ direction)) * move
        slope = gradient @ direction
        for _ in range(MOST_BACKTRACKS):
            found = evaluate(point + direction)
            if found[0] >= value + SUFFICIENT_RISE * slope - VALUE_ROUNDING * abs(value):
                break
            direction, slope = BACKTRACK * direction, BACKTRACK * slope
        else:
            return
        change = gradient - found[1]
        if (curvature := direction @ change) > LEAST_CURVATURE * np.linalg.norm(direction) * np.linalg.norm(change):
            history.append((direction, change, 1 / curvature))
            scale = curvature / (change @ change)
        else:
            scale *= 2
        point, (value, gradient, extra) = point + direction, found
        if slope <= FLAT * abs(value):
            return
