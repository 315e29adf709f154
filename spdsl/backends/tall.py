"""A program with far more inequalities than they have unknowns in common, solved on a working set of them.

A classifier has a row for each sample, and only those near its margin bind. A dual point for some of the rows is one
for all of them.
"""

from dataclasses import replace

import numpy as np

from spdsl.backends import driver
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.conic.program import ConeProgram

FEWEST_ROWS = 1500  # with fewer, the extra rounds cost more than they save
TALL = 5  # rows for each unknown that many of them share
LONG_ROW = 8  # coefficients; shorter rows cost little, and are always kept
SHARE = 10  # one row in this many is in the first round, and as many of the most broken or nearest join each other
MOST_KEPT = 0.4  # of the rows; if more bind, as in a 1-norm fit, the whole program is as quick
BINDING = 1e-3  # of its terms: a row with more room than this makes way for others
DROPPING_ROUNDS = 3  # after these no row leaves, so that the rounds must end
ROUGH = 1e-3  # the accuracy of the first round, which only finds the rows
ROUNDS = 7  # a working set that has not settled by then is unlikely to


def solve(program: ConeProgram, solver: str | None, deadline: Deadline, accuracy: float) -> driver.Solution | None:
    """None if the program is not of this kind, or turns out not to gain."""
    if len(samples := _samples(program)) == 0:
        return None
    rows, effort = program.rows[samples], 0.0
    kept = np.arange(len(samples)) % SHARE == 0
    for number in range(ROUNDS):
        part = _without(program, samples[~kept])
        found = driver.solve(
            part, solver, deadline, accuracy if number else max(accuracy, ROUGH), persistent=number > 0
        )
        if found.point is None or found.ray is not None or found.certificate is None:
            return None
        effort, room = effort + found.effort, rows.at(found.point) / rows.term_sizes(found.point)
        broken = int((room[~kept] < 0).sum())
        if (number and not broken) or deadline.passed:
            return replace(found, effort=effort, error=np.inf if broken else found.error)
        kept &= (room < BINDING) | (number >= DROPPING_ROUNDS)
        waiting = np.flatnonzero(~kept)
        kept[waiting[np.argsort(room[waiting], kind="stable")[: len(samples) // SHARE]]] = True
        if max(kept.mean(), broken / len(samples)) > MOST_KEPT:
            break
    return None


def _samples(program: ConeProgram) -> Array:
    rows, cones = program.rows, program.cones
    if cones.linear - cones.zero < FEWEST_ROWS:
        return np.zeros(0, dtype=np.intp)
    samples = cones.zero + np.flatnonzero(rows.row_counts()[cones.zero : cones.linear] >= LONG_ROW)
    shared = int((np.bincount(rows.cols) > LONG_ROW).sum())
    return samples if len(samples) >= max(FEWEST_ROWS, TALL * shared) else samples[:0]


def _without(program: ConeProgram, dropped: Array) -> ConeProgram:
    """A slack whose row is left out goes to the bound that its cost prefers."""
    kept = np.setdiff1d(np.arange(len(program.rows)), dropped)
    rows = program.rows[kept].scatter(kept, len(program.rows))
    idle = (np.bincount(rows.cols, minlength=program.size) == 0) & (program.cost > 0) & np.isfinite(program.lower)
    return replace(program, rows=rows, upper=np.where(idle, program.lower, program.upper))
