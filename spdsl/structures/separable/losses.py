"""The scalar losses. Each needs its value, two derivatives and its conjugate; these run compiled and as they are.

A `KINKED` loss is the largest `t v - weight v^2 / 2` over v from `least` to `most`. That covers the absolute value, the
hinge, quantiles, Huber's loss, and with an infinite end, a constraint. The others are `weight` times a smooth function.
"""

import math

from spdsl.base.arrays import LEAST_DIVISOR
from spdsl.base.jit import helper

KINKED, SQUARE, LOGISTIC, EXPONENTIAL = 0, 1, 2, 3
LARGEST_EXPONENT = 600.0  # exp overflows at 709, and its values are still to be summed
# A step may move a loss's argument by so much, and by this share of its distance from where the curvature is large.
LOGISTIC_REACH, EXPONENTIAL_REACH, REACH_SHARE = 2.5, 2.0, 0.8


@helper
def evaluate(kind: int, weight: float, least: float, most: float, t: float) -> tuple[float, float, float]:
    """The loss, its slope and its curvature."""
    if kind == SQUARE:
        return weight * t * t, 2 * weight * t, 2 * weight
    if kind == LOGISTIC:
        small = math.exp(-abs(t))
        share = 1 / (1 + small)
        slope = share if t > 0 else small * share
        return weight * (max(t, 0.0) + math.log1p(small)), weight * slope, weight * small * share * share
    if kind == EXPONENTIAL:
        value = weight * math.exp(min(t, LARGEST_EXPONENT))
        return value, value, value
    if weight * least < t < weight * most:
        return t * t / (2 * weight), t / weight, 1 / weight
    slope = most if t > 0 else least
    return slope * (t - weight * slope / 2), slope, 0.0


@helper
def conjugate(kind: int, weight: float, v: float) -> float:
    """For a multiplier within the loss's slopes."""
    if kind == SQUARE:
        return v * v / (4 * weight)
    if kind == LOGISTIC:
        return weight * (_x_log_x(v / weight) + _x_log_x(1 - v / weight))
    if kind == EXPONENTIAL:
        return weight * _x_log_x(v / weight) - v
    return weight * v * v / 2


@helper
def safe_step(kind: int, t: float, change: float) -> float:
    """The share of a Newton step over which the loss's curvature can be trusted not to grow by much."""
    if kind == LOGISTIC and change * t <= 0:
        return (LOGISTIC_REACH + REACH_SHARE * abs(t)) / max(abs(change), LEAST_DIVISOR)
    if kind == EXPONENTIAL and change > 0:
        return (EXPONENTIAL_REACH + REACH_SHARE * max(-t, 0.0)) / change
    return 1.0


@helper
def _x_log_x(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0
