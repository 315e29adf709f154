"""Quadratics in two-valued unknowns, as the search and the checker see them."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from spdsl.passes.form import NormalForm
from spdsl.search.contract import Checker, Heuristic, Relaxator
from spdsl.search.node import Certificate
from spdsl.structures.binary_quadratic.checker import check
from spdsl.structures.binary_quadratic.relaxator import CutRelaxator
from spdsl.structures.binary_quadratic.spins import Spins, match
from spdsl.structures.binary_quadratic.tabu import Tabu
from spdsl.structures.binary_quadratic.triangles import TriangleEngine
from spdsl.structures.contract import Decline, Memory, Structure


@dataclass(frozen=True, eq=False)
class BinaryQuadratic(Structure):
    name = "binary_quadratic"
    keeps_runners_up = True
    spins: Spins

    @classmethod
    def match(cls, form: NormalForm, memory: Memory) -> Self | Decline:
        return found if isinstance(found := match(form), Decline) else cls(found)

    def relaxators(self) -> list[Relaxator]:
        return [CutRelaxator(self.spins)]

    def engine(self, recipe: str) -> Relaxator | None:
        engine = TriangleEngine(self.spins)
        return engine if recipe == engine.recipe and engine.applies else None

    def heuristics(self, seed: int) -> list[Heuristic]:
        return [Tabu(self.spins, seed)]

    def checker(self, method: str, header: Certificate) -> Checker:
        return partial(check, self.spins)
