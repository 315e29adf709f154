"""What a structure is. It is matched from the normal form alone, and it never changes.

It may leave constraints out. Its bounds hold all the same, and its points count for as long as the model accepts them.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from spdsl.passes.form import NormalForm
from spdsl.search.contract import Checker, Heuristic, Relaxator
from spdsl.search.node import Certificate

Memory = dict[str, Any]  # what the solve of a neighbouring model left for the next, by structure


@dataclass(frozen=True, slots=True)
class Decline:
    reason: str


class Structure:
    name: ClassVar[str]  # its relaxators are named `name/method`
    # Whether it may serve a `ranked` form: all of a node but the parts that it hands back must truly lie above `rest`.
    keeps_runners_up: ClassVar[bool] = False

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        """It runs for every model, so it declines cheaply and leaves heavy work to the relaxators."""
        raise NotImplementedError

    @property
    def suffices(self) -> bool:
        """Whether the general heuristics and the recipes could add nothing to its own methods in plain `solve`."""
        return False

    def relaxators(self) -> list[Relaxator]:
        """New ones, for plain `solve`."""
        return []

    def engine(self, recipe: str) -> Relaxator | None:
        """A relaxator whose root solves this recipe's relaxation with no conic form."""
        return next((each for each in self.relaxators() if each.recipe == recipe), None)

    def heuristics(self, seed: int) -> list[Heuristic]:
        return []

    def notes(self) -> list[str]:
        """What a user should know of such a model."""
        return []

    def checker(self, method: str, header: Certificate) -> Checker:
        """For one relaxator's certificates. It uses no solver and no search, and trusts nothing that it is given."""
        raise NotImplementedError
