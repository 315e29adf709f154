"""Which choice to branch on: by pseudo-costs, which strong branching starts off."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import LEAST_DIVISOR, Array, group_maxima, peak
from spdsl.passes.form import Box, NormalForm
from spdsl.search import settings
from spdsl.search.contract import NodeBound
from spdsl.search.node import Change

DOWN, UP = 0, 1
LEAST_RATE = 1e-6  # of the largest usual rate, so that a side that has never risen is still ranked by distance


@dataclass(frozen=True, eq=False)
class Candidates:
    """The open choices of a node, as a relaxed point sees them."""

    places: Array  # in `form.choices`
    floors: Array  # the value at or below which the lower child holds each
    distances: Array  # how far the point is from the lower child, and in a second row from the upper one
    undecided: Array  # those that the point has not made
    nearest: Array  # the values that it rounds to
    switches: Array  # for these only the lower child tells: the upper one gains by using up the budget
    estimated: Array  # for these the relaxator has said what the lower child gains, which is better than history


def candidates(form: NormalForm, box: Box, solved: NodeBound) -> Candidates:
    places = np.flatnonzero(box[0][form.choices] < box[1][form.choices])
    unknowns, steps = form.choices[places], form.steps[places]
    lower, upper = box[0][unknowns], box[1][unknowns]
    point = np.clip(0.0, *box) if solved.point is None else solved.point
    values = np.clip(point[unknowns], lower, upper)
    floors = np.where(form.two_valued[unknowns], lower, np.minimum(np.floor(values + settings.WHOLE), upper - 1))
    share = np.clip((values - floors) / steps, 0.0, 1.0)
    # An entry with no box can be nonzero while its indicator is not, so its size speaks for it.
    sizes = np.abs(form.with_least_slacks(point)[form.links.variable])
    used = group_maxima(form.links.indicator, sizes / (peak(sizes) or 1.0), form.size, 0.0)[unknowns]
    down, up = np.where(used > settings.WHOLE, np.maximum(share, used), share), 1 - share
    undecided = np.minimum(np.where(form.is_count[unknowns], used, down), up) > settings.WHOLE
    raised = np.where(form.is_count[unknowns], used > settings.WHOLE, (share > 0.5) | (used > settings.WHOLE))
    estimated = np.zeros(len(places), dtype=bool)
    if solved.priorities is not None:
        estimated = ~np.isnan(solved.priorities[places])
        down = np.where(estimated, solved.priorities[places], down)
    nearest = np.where(form.two_valued[unknowns], np.where(raised, upper, lower), floors + raised)
    undecided |= solved.point is None
    return Candidates(places, floors, np.array([down, up]), undecided, nearest, form.is_indicator[unknowns], estimated)


def sides(form: NormalForm, unknown: int, floor: float) -> tuple[Change, Change]:
    above = form.upper[unknown] if form.two_valued[unknown] else floor + 1
    return Change.of(unknown, upper=floor), Change.of(unknown, lower=above)


class PseudoCosts:
    """For each choice and side, the mean rise in the bound for a unit of distance."""

    def __init__(self, count: int) -> None:
        self._rises, self._distances, self.trials = np.zeros((3, 2, count))
        self._totals = np.zeros((2, 2))

    def learn(self, place: int, side: int, distance: float, rise: float) -> None:
        if distance > settings.WHOLE and np.isfinite(rise):
            self._rises[side, place] += max(rise, 0.0)
            self._distances[side, place] += distance
            self.trials[side, place] += 1
            self._totals[side] += max(rise, 0.0), distance

    def gains(self, open_choices: Candidates) -> Array:
        """The expected rise on each side. A choice with no history is taken to be like the rest."""
        usual = self._totals[:, :1] / np.maximum(self._totals[:, 1:], LEAST_DIVISOR)
        rises, distances = self._rises[:, open_choices.places], self._distances[:, open_choices.places]
        usual += LEAST_RATE * (usual.max() or 1.0)
        rates = np.where((distances > 0) & ~open_choices.estimated, rises / np.maximum(distances, LEAST_DIVISOR), usual)
        # An entry's size says as much as its history, which was made beside other entries.
        return open_choices.distances * np.where(open_choices.switches, np.sqrt(rates * usual), rates)


def scores(gains: Array, open_choices: Candidates) -> Array:
    floor = settings.GAIN_FLOOR * peak(gains)
    return (gains[DOWN] + floor) * (np.where(open_choices.switches, gains[DOWN], gains[UP]) + floor)
