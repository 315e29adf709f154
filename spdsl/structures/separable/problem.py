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

from spdsl.base.arrays import Array, runs

OFF, ON, OPEN = 0, 1, 2


class Rows(NamedTuple):
    """The first `folded` rows hold no indicator and are no equations. See `losses` for the other fields."""

    offsets: Array
    kinds: Array
    weights: Array
    least: Array
    most: Array
    scales: Array  # a typical size of each row's value
    folded: int
    budget_row: int  # the row that counts the `counted` groups, or -1


class Columns(NamedTuple):
    """A group's columns are neighbours. The gram matrix may be empty."""

    gram: Array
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


def restricted(columns: Columns, groups: Groups, chosen: Array) -> tuple[Columns, Groups, Array]:
    """The problem with only some groups; and their columns."""
    counts = np.diff(groups.starts)[chosen]
    index = runs(groups.starts[chosen], counts)
    gram = columns.gram[index[:, None], index] if len(columns.gram) else columns.gram
    starts = np.zeros(len(chosen) + 1, dtype=np.intp)
    np.cumsum(counts, out=starts[1:])
    return (
        Columns(gram, *(each[index] for each in columns[1:])),
        Groups(starts, *(each[chosen] for each in groups[1:])),
        index,
    )
