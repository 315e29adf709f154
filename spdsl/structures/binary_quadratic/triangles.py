"""The `strong` relaxation with no conic form: the same descent, with every triangle inequality and no longer cut.

The products of two bounds are the triangles that hold the first spin.
"""

from itertools import combinations
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, largest
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Relaxator, Request
from spdsl.structures.binary_quadratic.cuts import Cuts
from spdsl.structures.binary_quadratic.relaxator import certified
from spdsl.structures.binary_quadratic.spins import Spins
from spdsl.structures.binary_quadratic.vectors import Descent, Iterate

FEWEST_IN_ENGINE = 30  # spins; below this the conic form is quick, and more accurate
MOST_IN_TRIANGLES = 110  # two-valued unknowns; they have nearly a million triangle inequalities
SIGNS = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])
ACCURACY, ACCURACY_WITH_EQUATIONS = 1e-4, 1e-3  # what single precision reaches
ROUNDS, ITERATIONS = 60, 300  # of separation at most, and of descent in each
NEW_PER_SPIN = 10  # triangles in a round, the most broken first; each slows every step
STAGE = 6  # rounds, after which the equations weigh twice as much
ROOM = 0.05  # a triangle with more than this is let go


class TriangleEngine(Relaxator):
    name, recipe, branches = "binary_quadratic/triangles", "strong", False

    def __init__(self, spins: Spins) -> None:
        self.spins, self.setup_effort = spins, 1e-6 * spins.count**3

    @property
    def applies(self) -> bool:
        spins = self.spins
        only_equations = len(spins.dense_rows) == len(spins.rows) == spins.equations
        return spins.whole and only_equations and FEWEST_IN_ENGINE < spins.count <= MOST_IN_TRIANGLES + 1

    def describe(self) -> tuple[str, str]:
        return "sdp", f"a semidefinite block of side {self.spins.count}, never formed"

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        problem, random = self.spins.within(box), np.random.default_rng(request.seed)
        descent = Descent(problem, self.spins.unit, Iterate.first(self.spins.count, len(problem.rows), random), random)
        triples, used = np.array(list(combinations(range(len(problem.kept)), 3))), np.zeros(0, np.intp)
        solved = NodeBound(effort=0.0, converged=False)
        accuracy = request.accuracy or (ACCURACY_WITH_EQUATIONS if len(problem.rows) else ACCURACY)
        for done in range(1, ROUNDS + 1):
            solved.effort += sum(descent.run(ITERATIONS)) + 1e-7 * len(triples)
            if (found := certified(descent)).bound.value > solved.bound.value:
                solved.bound, solved.certificate = found.bound, found.certificate
            gram = (descent.vectors @ descent.vectors.T).astype(float)
            room = _room(gram, triples)
            # Mixed with enough of the identity, the matrix would keep every triangle.
            attained = problem.constant + np.vdot(problem.matrix, gram) / (1 - min(room.min(), 0.0))
            missed = np.abs(descent.rows @ gram).max(initial=0.0)
            error = abs(attained - solved.bound.value) / max(abs(attained), descent.unit)
            solved.converged = bool(error <= accuracy and missed**2 <= accuracy)
            if solved.converged or request.deadline.passed:
                break
            kept = (room[used] < ROOM) | (descent.cuts.multipliers > ROOM)
            room[used] = np.inf
            broken = np.flatnonzero(room < 0)
            new = broken[largest(-room[broken], NEW_PER_SPIN * len(gram))]
            cuts = Cuts.empty(len(new))
            cuts.members[:, :3], cuts.signs[:, :3] = triples[new // len(SIGNS)], SIGNS[new % len(SIGNS)]
            descent.cuts, used = descent.cuts[kept] + cuts, np.append(used[kept], new)
            if len(problem.rows) and done % STAGE == 0:  # equations leave no interior, so multipliers alone are slow
                descent = Descent(problem, descent.unit, descent.iterate(), random, weight=2 ** (done / STAGE))
        solved.point = self.spins.point(gram[0].clip(-1, 1)[problem.place] * problem.sign)
        return solved


def _room(gram: Array, triples: Array) -> Array:
    """By how much each triangle inequality holds, for each triple and then each row of signs."""
    first, second = np.triu_indices(3, 1)
    return (1 + gram[triples[:, first], triples[:, second]] @ (SIGNS[:, first] * SIGNS[:, second]).T).ravel()
