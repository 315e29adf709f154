"""The separable structure, as the search and the checker see it."""

from dataclasses import dataclass
from typing import Self

from spdsl.passes.form import NormalForm
from spdsl.search.contract import Checker, Heuristic, Relaxator
from spdsl.search.node import Certificate
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.separable.checker import SeparableChecker
from spdsl.structures.separable.logistic import LogisticSteps, is_logistic
from spdsl.structures.separable.losses import SQUARE
from spdsl.structures.separable.match import Matched, match
from spdsl.structures.separable.relaxator import SeparableRelaxator


@dataclass(frozen=True, eq=False)
class Separable(Structure):
    name = "separable"
    keeps_runners_up = True
    matched: Matched

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        return found if isinstance(found := match(form), Decline) else cls(found)

    def relaxators(self) -> list[Relaxator]:
        return [SeparableRelaxator(self.matched)]

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [LogisticSteps(self.matched)] if is_logistic(self.matched) else []

    def engine(self, recipe: str) -> Relaxator | None:
        """Where the model states a diagonal for every entry under `card`, and no row bounds one."""
        matched, form = self.matched, self.matched.form
        stated = matched.exact and len(form.links) and (matched.diagonal[form.links.variable] > 0).all()
        only_counts = (matched.terms.rows.within(form.is_indicator) | (matched.terms.kinds == SQUARE)).all()
        if not (stated and recipe in ("perspective", "boolean") and only_counts):
            return None
        engine = SeparableRelaxator(matched, plain=True)
        engine.recipe, engine.branches = recipe, False
        return engine

    def checker(self, method: str, header: Certificate) -> Checker:
        return SeparableChecker(self.matched, header)
