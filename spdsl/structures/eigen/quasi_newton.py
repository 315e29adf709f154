"""L-BFGS as an iterator, so that its caller can stop on a bound. SciPy's offers no such control at this cost."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from spdsl.base.arrays import Array

T = TypeVar("T")
MEMORY = 12


def ascend(evaluate: Callable[[Array], tuple[float, Array, T]], point: Array, steps: int) -> Iterator[tuple[Array, T]]:
    """Climb a function that returns its value, its gradient and anything else, which is yielded with each iterate."""
    value, gradient, extra = evaluate(point)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    scale = 0.5 / max(abs(value), float(np.linalg.norm(gradient)), 1e-12)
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
        for _ in range(12):
            found = evaluate(point + direction)
            if found[0] >= value + 1e-4 * slope - 1e-14 * abs(value):
                break
            direction, slope = 0.3 * direction, 0.3 * slope
        else:
            return
        change = gradient - found[1]
        if (curvature := direction @ change) > 1e-10 * np.linalg.norm(direction) * np.linalg.norm(change):
            history.append((direction, change, 1 / curvature))
            scale = curvature / (change @ change)
        else:
            scale *= 2
        point, (value, gradient, extra) = point + direction, found
        if slope <= 1e-24 * abs(value):
            return
