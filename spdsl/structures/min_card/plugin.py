"""`minimize card(x)` with `A x == b` in a ball, and nothing else. Its engine solves `perspective` and `boolean`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.duality import Bound
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.sparsity import Ball, balls, not_zero, side_constraints, sparsity
from spdsl.search.contract import Checked, Checker, NodeBound, Relaxator, Request
from spdsl.search.node import Certificate
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.min_card import admm

MOST_DENSIFIED = 2e7  # entries
ACCURACY = 1e-7  # so that the bound agrees with a conic solve in the digits shown


@dataclass(frozen=True, eq=False)
class MinCard(Structure):
    name = "min_card"
    keeps_runners_up = True
    form: NormalForm
    ball: Ball
    penalty: float

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        function, found = form.objective, balls(form)
        declined = Decline("needs a count under equations in a ball, and nothing else")
        if not (function.is_linear and form.is_indicator[function.linear.cols].all() and form.equalities.const.any()):
            return declined
        if len(found) != 1 or (ball := found[0]).sphere or len(form.equalities) * len(ball.index) > MOST_DENSIFIED:
            return declined
        counts, inside = sparsity(form, ball.index), form.equalities.within(form.mask(ball.index))
        whole = counts.exact and counts.penalty > 0 and counts.budget == len(ball.index)
        if not whole or side_constraints(form, counts, inside, ball) or not not_zero(form, ball.index).all():
            return declined
        return cls(form, ball, counts.penalty)

    @cached_property
    def system(self) -> tuple[Array, Array]:
        """In the unit ball's coordinates."""
        return self.form.equalities.dense(self.ball.index) / self.ball.scale, -self.form.equalities.const

    def to_form(self, count: float) -> Bound:
        return Bound(self.form.objective.constant + self.penalty * count, certified=True)

    def relaxators(self) -> list[Relaxator]:
        return [BallRelaxator(self, "perspective")]

    def engine(self, recipe: str) -> Relaxator | None:
        return BallRelaxator(self, recipe) if recipe in ("perspective", "boolean") else None

    def checker(self, method: str, header: Certificate) -> Checker:
        return lambda box, saved: Checked(
            self.to_form(admm.dual_bound(*self.system, np.asarray(saved["multipliers"], float)))
        )


class BallRelaxator(Relaxator):
    name = "min_card/admm"
    branches = False

    def __init__(self, structure: MinCard, recipe: str) -> None:
        self.structure, self.recipe = structure, recipe
        self.setup_effort = 0.01 + 3e-7 * len(structure.form.equalities) * len(structure.ball.index)

    def describe(self) -> tuple[str, str]:
        return "socp", f"about {self.structure.system[0].size:,} coefficients, never formed"

    def bound(self, box: Box, warm: Any, request: Request) -> NodeBound:
        structure, ball, accuracy = self.structure, self.structure.ball, request.accuracy or ACCURACY
        start = request.best.point[ball.index] * ball.scale if request.best else np.zeros(len(ball.index))
        if (solved := admm.solve(*structure.system, start, accuracy, request.deadline)) is None:
            return NodeBound(effort=0.01, converged=False, failures=["the engine needs equations that are independent"])
        return NodeBound(
            effort=self.setup_effort,
            bound=structure.to_form(solved.bound),
            certificate={"multipliers": solved.multipliers},
            point=structure.form.point_with(ball.index, solved.solution / ball.scale),
            converged=solved.error <= max(accuracy, 10 * ACCURACY),
        )
