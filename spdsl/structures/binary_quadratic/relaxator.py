"""Bounds a node: rounds of descent and of new cuts, until a dual point closes it or that looks out of reach."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import check_time
from spdsl.conic.duality import INFEASIBLE
from spdsl.passes.form import Box
from spdsl.search.contract import NodeBound, Part, Relaxator, Request
from spdsl.structures.binary_quadratic.checker import MOST_LISTED, dual_bound, listed
from spdsl.structures.binary_quadratic.spins import Spins, Subproblem
from spdsl.structures.binary_quadratic.vectors import Descent, Iterate

ROUND, SETTLING_ROUND = 30, 60  # iterations: after new cuts; and with none, for a better dual point
ROUNDS, ROOT_ROUNDS = 18, 54  # past these, two children are closed sooner than their parent
FORESIGHT, ROOT_FORESIGHT = 10, 100  # rounds at the latest pace, within which the cutoff must be in reach
CLEAR = 0.05  # of its lead over the bound: an estimate this far past the cutoff needs no more cuts, only settling
STEP_EFFORT = 0.03  # after which a step returns, so that the clock is looked at
LISTING_EFFORT = 5e-4  # of a node so small that all its points are tried


class CutRelaxator(Relaxator):
    name = "binary_quadratic/cuts"
    searches = True

    def __init__(self, spins: Spins) -> None:
        self.spins, self.exact = spins, spins.whole

    @cached_property
    def _heaviest(self) -> int:
        return int(np.abs(self.spins.matrix[1:]).sum(axis=1).argmax()) + 1

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        spins = self.spins
        if not isinstance(warm, tuple):
            if spins.count > MOST_LISTED and (half := spins.mirror(box, self._heaviest)):
                saved = {"kind": "mirror", "spin": self._heaviest}
                return NodeBound(effort=0.0, certificate=saved, parts=[Part(half)], rest=INFEASIBLE, nodes=0)
            if len((problem := spins.within(box)).kept) <= MOST_LISTED:
                bound, best = listed(problem)
                solved = NodeBound(effort=LISTING_EFFORT, bound=bound, certificate={"kind": "listed"})
                return self._with_point(solved, problem, best, request.cutoff)
            random = np.random.default_rng(request.seed)
            start = warm or Iterate.first(spins.count, len(problem.rows), random)
            descent = Descent(problem, spins.unit, start, random)
            warm = descent, _rounds(descent, request.cutoff, is_root=warm is None)
        (descent, steps), solved = warm, NodeBound(effort=0.0)
        for step in steps:
            solved.effort += step.effort
            if step.bound.value > solved.bound.value:
                solved.bound, solved.certificate = step.bound, step.certificate
            if solved.bound.value >= request.cutoff:
                return solved
            if solved.effort > STEP_EFFORT or request.deadline.passed:
                solved.unfinished, solved.warm, solved.nodes = True, warm, 0
                return solved
        solved.warm = descent.iterate()
        return self._with_point(solved, descent.problem, _rounded_but_one(descent), request.cutoff)

    def _with_point(self, solved: NodeBound, problem: Subproblem, relaxed: Array, cutoff: float) -> NodeBound:
        spins, rounded = self.spins, np.where(relaxed < 0, -1.0, 1.0)
        if solved.bound.value < cutoff:
            solved.point = spins.point(relaxed[problem.place] * problem.sign)
            solved.point[spins.form.is_count] = 1.0  # they follow from the spins, so branching on them is idle
            signs = rounded[problem.place] * problem.sign
            if problem.constant + rounded @ problem.matrix @ rounded < cutoff and spins.allows(signs):
                solved.candidates = [spins.point(signs)]
        return solved


def _rounds(descent: Descent, cutoff: float, is_root: bool) -> Iterator[NodeBound]:
    """Pieces of work, some of them with a bound. Whoever asks stops once one reaches the cutoff."""
    rounds, foresight = (ROOT_ROUNDS, ROOT_FORESIGHT) if is_root else (ROUNDS, FORESIGHT)
    estimates, iterations, spread = [], ROUND, descent.unit * len(descent.vectors)
    for done in range(rounds):
        yield from (NodeBound(effort=effort) for effort in descent.run(iterations))
        estimates.append(estimate := descent.estimate())
        iterations = ROUND
        if estimate > cutoff:
            yield (found := certified(descent))
            if estimate - cutoff > CLEAR * (estimate - found.bound.value):
                iterations = SETTLING_ROUND
                continue
        elif done > 2 and (estimate - estimates[-3]) / 2 * foresight < min(cutoff - estimate, spread):
            break
        elif is_root and done.bit_count() < 2:  # a large root may be all that there is time for
            yield from _settled(descent)
        yield NodeBound(effort=descent.separate())
    yield from _settled(descent)


def _settled(descent: Descent) -> Iterator[NodeBound]:
    yield from (NodeBound(effort=effort) for effort in descent.run(SETTLING_ROUND))
    yield certified(descent)


def certified(descent: Descent) -> NodeBound:
    side, saved = len(descent.vectors), descent.dual_point()
    check_time(effort := 2e-4 + side**2 * (6e-8 + 6e-11 * side))
    return NodeBound(effort=effort, bound=dual_bound(descent.problem, saved), certificate=saved)


def _rounded_but_one(descent: Descent) -> Array:
    """The spin left open is the one to branch on: it is undecided, and bears much of the objective."""
    gram = np.nan_to_num(descent.vectors @ descent.vectors.T).clip(-1, 1)
    chosen = ((1 - gram[0] ** 2) * np.abs((descent.problem.matrix * gram).sum(axis=1)))[1:].argmax() + 1
    return np.where(np.arange(len(gram)) == chosen, gram[0].astype(float), np.where(gram[0] < 0, -1.0, 1.0))
