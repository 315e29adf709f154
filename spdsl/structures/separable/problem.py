"""The separable problem, as arrays:

    minimise  x'Hx + sum_i loss_i(a_i'x + s_i'u + b_i) + sum_j (d_j x_j^2 + c_j x_j) + price'u,

where each group of columns is zero if its indicator u is 0, and else lies in its box. A constraint is a row whose loss
is infinite where it fails. For any z, and any multipliers v, the optimum is at least

    -z'Hz + b'v - sum_i conjugate_i(v_i) - sum_g gain_g,
    gain_g = max over the box of -(2Hz + A'v + c)_g'x - d x^2, less (price + S'v)_g.

A gain counts in full where u is 1, not at all where u is 0, and where u is open, if it is positive and among the
largest that the budget has room for. So the gains are also the reduced costs.
"""

from typing import NamedTuple

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import helper

OFF, ON, OPEN = 0, 1, 2
EARLY = 0.03  # of its distance below the cutoff: a bound this accurate does for branching


class Rows(NamedTuple):
    """The first `smooth` rows have no kink. The first `folded` hold no indicator, and are no equations.

    See `losses` for the other fields.
    """

    offsets: Array
    kinds: Array
    weights: Array
    least: Array
    most: Array
    scales: Array  # a typical size of each row's value
    smooth: int
    folded: int
    budget_row: int  # the row that counts the `counted` groups, or -1


class Columns(NamedTuple):
    """A group's columns are neighbours. The gram matrix may be empty."""

    gram: Array
    slots: Array  # where each column's row is in it
    roots: Array  # of its diagonal
    entries: Array  # for each column, its coefficient in each row
    diagonal: Array
    extracted: Array  # the part of `diagonal` that was taken out of the gram matrix
    cost: Array
    lower: Array
    upper: Array
    lengths: Array  # of the entries
    units: Array  # a typical size


class Groups(NamedTuple):
    starts: Array  # each one's first column, and then the number of columns
    prices: Array
    switching: Array  # for each, its indicator's coefficient in each row that is not folded
    counted: Array
    states: Array


class Targets(NamedTuple):
    scale: float  # the size of the objective, in which starts are measured
    start_gap: float  # how far from the optimum the start may be
    tolerance: float
    cutoff: float
    final: bool  # the solution and its gradient are wanted, not only a bound


@helper
def enough(targets: Targets, value: float) -> float:
    """How near its optimum a relaxation's bound must be. Far below the cutoff, a rough one does for branching."""
    distance = targets.cutoff - value
    rough = EARLY * min(distance, targets.scale) if distance < np.inf and not targets.final else 0.0
    return max(targets.tolerance, rough)
