"""The one table of structures. No match shuts another out."""

from typing import TypeVar, cast

from spdsl.base.errors import LimitError
from spdsl.passes.form import NormalForm
from spdsl.search.contract import Relaxator
from spdsl.structures.binary_quadratic.plugin import BinaryQuadratic
from spdsl.structures.chain.plugin import ChangePoints
from spdsl.structures.contract import Decline, Memory, Structure
from spdsl.structures.eigen.plugin import Eigen
from spdsl.structures.eigen.ratio_plugin import Ratio
from spdsl.structures.least_squares.plugin import LeastSquares
from spdsl.structures.low_rank.plugin import LowRank
from spdsl.structures.min_card.plugin import MinCard
from spdsl.structures.separable.plugin import Separable

S = TypeVar("S", bound=Structure)

STRUCTURES: tuple[type[Structure], ...] = (
    ChangePoints,
    BinaryQuadratic,
    Eigen,
    Ratio,
    LeastSquares,
    Separable,
    MinCard,
    LowRank,
)


class Matches:
    """The structures in one normal form. Each is looked for once, when first asked for."""

    def __init__(self, form: NormalForm, memory: Memory | None = None) -> None:
        self.form, self.memory = form, {} if memory is None else memory
        self._found: dict[type[Structure], Structure | Decline] = {}

    def of(self, kind: type[S]) -> S | Decline:
        if self.form.partial and kind is not LowRank:
            return Decline("the form holds only part of a matrix")
        if self.form.ranked and not kind.keeps_runners_up:
            return Decline("it finds only the best support")
        if kind not in self._found:
            try:
                self._found[kind] = kind.match(self.form, self.memory)
            except LimitError as error:
                self._found[kind] = Decline(error.message)
        return cast(S | Decline, self._found[kind])

    def all(self) -> list[Structure]:
        return [found for kind in STRUCTURES if not isinstance(found := self.of(kind), Decline)]

    def found(self) -> list[Structure]:
        """Those that have been matched so far."""
        return [each for each in self._found.values() if not isinstance(each, Decline)]

    def named(self, name: str) -> Structure | Decline:
        return next((self.of(kind) for kind in STRUCTURES if kind.name == name), Decline(f"{name} is no structure"))

    def engine(self, recipe: str) -> Relaxator | None:
        return next(filter(None, (each.engine(recipe) for each in self.all())), None)
