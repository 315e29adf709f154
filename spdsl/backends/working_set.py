"""Solve a program on a growing set of the cones and inequalities that its recipe marked as lazy.

A lazy cone holds trivially while its off-diagonal rows are zero, so it sleeps until a solution uses them. A lazy
inequality sleeps until one breaks it. A sleeping row is written as zero. Each round is thus a relaxation of the
program, and its dual point is one of the program's.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from spdsl.backends import driver, tall
from spdsl.base.arrays import NO_INDEX, Array, group_sums, largest
from spdsl.base.clock import Deadline
from spdsl.conic.cones import triangle
from spdsl.conic.program import ConeProgram

SOLVER = "clarabel"  # the others gain little from fewer cones
FEWEST_LAZY_ROWS = 400  # with fewer, one whole solve is as quick as several rounds
MOST_AWAKE = 0.4  # of the lazy rows; beyond this the whole program is as quick
ROUNDS = 8
NEGLIGIBLE = 1e-4  # of a row's usual size
CUT_ROUNDS = 25
CUTS_PER_SIDE = 8  # of the semidefinite block, woken in one round
ROUGH = 1e-4  # the accuracy of a round that only finds the next cuts
BROKEN = 10  # times the accuracy, of an inequality's terms
SLACK = 0.03  # of its terms: an inequality with this much room goes back to sleep


class LazyRows:
    """The lazy inequalities of a program, and which of them are awake."""

    def __init__(self, program: ConeProgram) -> None:
        self.lazy = program.lazy_rows & (np.arange(len(program.rows)) < program.cones.linear)
        self.asleep, self._rested = self.lazy.copy(), np.zeros(len(self.lazy), dtype=bool)
        self._most = CUTS_PER_SIDE * int(program.cones.semidefinite.max(initial=np.sqrt(2 * program.size)))

    def awake_part(self, program: ConeProgram) -> ConeProgram:
        return replace(program, rows=(program.rows * ~self.asleep).merged()) if self.asleep.any() else program

    def revise(self, program: ConeProgram, found: driver.Solution, accuracy: float) -> bool:
        """Wake those that the solution breaks most. Returns whether there were any."""
        if found.point is None or found.units is None or not self.lazy.any():
            return False
        room = program.rows.at(found.point) / program.rows.term_sizes(found.units)
        broken = np.flatnonzero(self.asleep & (room < -BROKEN * accuracy))
        resting = self.lazy & ~self.asleep & ~self._rested & (room > SLACK)  # once each, or the rounds could cycle
        self._rested |= resting
        self.asleep |= resting
        self.asleep[broken[largest(-room[broken], self._most)]] = False
        return len(broken) > 0


def _with_cuts(
    program: ConeProgram, cuts: LazyRows, solve_to: Callable[[ConeProgram, float], driver.Solution], accuracy: float
) -> driver.Solution:
    best, effort, goal = driver.Solution(), 0.0, max(accuracy, ROUGH)
    for _ in range(CUT_ROUNDS):
        found = solve_to(cuts.awake_part(program), goal)
        effort += found.effort
        if not cuts.revise(program, found, goal):
            if goal == accuracy or found.point is None:
                break
            goal = accuracy
        best = replace(found, error=np.inf) if found.bound.value >= best.bound.value else best
    else:
        found = best
    fell_short = best.bound.value > found.bound.value and not found.settled(driver.NEARLY * accuracy)
    return replace(best if fell_short else found, effort=effort)


def solve(
    program: ConeProgram, solver: str | None, deadline: Deadline, accuracy: float, likely: Array = NO_INDEX
) -> driver.Solution:
    """The cones on the `likely` unknowns and their products start awake, which often saves all rounds but one."""
    if not program.lazy_rows.any() and (found := tall.solve(program, solver, deadline, accuracy)):
        return found
    if (cuts := LazyRows(program)).lazy.sum() >= FEWEST_LAZY_ROWS:
        return _with_cuts(program, cuts, lambda part, goal: driver.solve(part, solver, deadline, goal), accuracy)
    asleep = lazy = program.lazy_rows & ~cuts.lazy
    if len(likely) and lazy.any() and not len(program.cones.semidefinite):  # a larger block costs more than a round
        guess, (product, left, right) = group_sums(likely, np.ones(len(likely)), program.size), program.products
        guess[product] = guess[left] * guess[right]
        asleep = lazy & ~_needed(program, program.rows.at(guess) != 0)
    best = driver.Solution(SOLVER)
    for _ in range(ROUNDS if solver in (None, SOLVER) and lazy.sum() >= FEWEST_LAZY_ROWS else 0):
        partial = replace(program, rows=(program.rows * (~asleep).astype(float)).merged())
        found = driver.solve(partial, SOLVER, deadline, accuracy, persistent=False)
        if found.bound.value > best.bound.value:
            best = replace(found, error=np.inf, ray=None)
        if found.point is None or found.units is None or found.error > driver.NEARLY * accuracy:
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
    return best if best.bound.value > whole.bound.value and not whole.settled(driver.NEARLY * accuracy) else whole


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
