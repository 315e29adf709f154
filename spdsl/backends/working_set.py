"""Solve a program whose solution is mostly zero, on a growing set of the cones that its recipe marked as lazy.

A lazy cone holds trivially while its off-diagonal rows are zero, so it sleeps until a solution uses them. A sleeping
row is written as zero. Each round is thus a relaxation of the program, and its dual point is one of the program's.
"""

from dataclasses import replace

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array, group_sums
from spdsl.base.clock import Deadline
from spdsl.conic.cones import triangle
from spdsl.conic.program import ConeProgram

SOLVER = "clarabel"  # the others gain little from fewer cones
FEWEST_LAZY_ROWS = 400
MOST_AWAKE = 0.4  # of the lazy rows; beyond this the whole program is as quick
ROUNDS = 8
NEGLIGIBLE = 1e-4  # of a row's usual size


def solve(program: ConeProgram, solver: str | None, deadline: Deadline, accuracy: float) -> driver.Solution:
    asleep = lazy = program.lazy_rows
    best = driver.Solution(SOLVER)
    for _ in range(ROUNDS if solver in (None, SOLVER) and lazy.sum() >= FEWEST_LAZY_ROWS else 0):
        partial = replace(program, rows=(program.rows * (~asleep).astype(float)).merged())
        found = driver.solve(partial, SOLVER, deadline, accuracy, persistent=False)
        if found.bound.value > best.bound.value:
            best = replace(found, error=np.inf, ray=None)
        if found.point is None or found.units is None or found.error > 100 * accuracy:
            break
        used = np.abs(program.rows.at(found.point)) > NEGLIGIBLE * program.rows.term_sizes(found.units)
        if not (woken := asleep & _needed(program, used | ~asleep)).any():
            return found
        asleep = asleep & ~woken
        if (lazy & ~asleep).sum() > MOST_AWAKE * lazy.sum():
            break
    if best.bound.value == np.inf:
        return best
    whole = driver.solve(program, solver, deadline, accuracy)
    return best if best.bound.value > whole.bound.value and not whole.settled(100 * accuracy) else whole


def _needed(program: ConeProgram, used: Array) -> Array:
    """The rows of each rotated cone whose tail is used; in a semidefinite block, the submatrix that holds those."""
    cones, needed = program.cones, np.zeros(len(used), dtype=bool)
    tails = used.copy()
    tails[cones.heads] = tails[cones.rotated_heads + 1] = False
    needed[cones.round_rows] = (group_sums(cones.owners, tails[cones.round_rows], len(cones.heads)) > 0)[cones.owners]
    for side, block in cones.blocks():
        i, j, _ = triangle(side)
        between = used[block] & (i != j)
        live = np.bincount(np.append(i[between], j[between]), minlength=side) > 0
        needed[block] = live[i] & live[j]
    return needed
