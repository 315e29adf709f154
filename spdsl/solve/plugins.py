"""Everything that can work on one normal form: its structures' relaxators and heuristics, and the general ones."""

from collections.abc import Callable, Collection
from functools import cached_property, partial

from spdsl.backends import choice
from spdsl.heuristics.general import GeneralHeuristic
from spdsl.heuristics.refit import Refits
from spdsl.passes import slack
from spdsl.passes.blocks import independent_blocks
from spdsl.relaxations import covering, table
from spdsl.relaxations.context import Context, Survey
from spdsl.relaxations.contract import Relaxation
from spdsl.relaxations.relaxator import ConicRelaxator
from spdsl.search.contract import Heuristic, Relaxator, Request
from spdsl.search.domains import Domains
from spdsl.search.state import State
from spdsl.search.tree import Tree
from spdsl.solve.blocks import BlockRelaxator
from spdsl.solve.options import Options
from spdsl.structures.contract import Memory
from spdsl.structures.table import Matches


class Plugins:
    def __init__(
        self,
        state: State,
        options: Options,
        leader: Callable[[], Relaxator | None],
        memory: Memory | None = None,
        aside: Collection[slack.Limit] = (),
    ) -> None:
        """They work on the state's form without the limits that are set `aside`."""
        self.state, self.options, self.aside, self._leader = state, options, list(aside), leader
        self.form = slack.without(state.form, aside)
        self.matches = Matches(self.form, memory)
        self.survey, self.domains = Survey(self.matches), Domains(self.form)
        self.request = Request(deadline=state.deadline, accuracy=options.accuracy, seed=options.seed, top=state.top)

    @cached_property
    def relaxators(self) -> list[Relaxator]:
        return [each for structure in self.matches.all() for each in structure.relaxators()]

    @cached_property
    def refits(self) -> Refits:
        return Refits(self.state, self.survey, self.relaxators, self.options.seed)

    @cached_property
    def general_heuristic(self) -> GeneralHeuristic:
        return GeneralHeuristic(self.refits, self.domains, self._leader)

    @cached_property
    def heuristics(self) -> list[Heuristic]:
        if not self.options.heuristics:
            return []
        found = [each for structure in self.matches.all() for each in structure.heuristics(self.options.seed)]
        return found if self.suffices else [*found, self.general_heuristic]

    @property
    def suffices(self) -> bool:
        return not self.options.relax and any(structure.suffices for structure in self.matches.all())

    def tree(self, relaxator: Relaxator, request: Request | None = None) -> Tree:
        return Tree(relaxator, self.domains, self.state, self.refits, request or self.request)

    def trees(self) -> list[Tree]:
        return [self.tree(each) for each in self.relaxators]

    def recipe_trees(self) -> list[Tree]:
        """One for independent blocks, and one for each recipe. A convex model needs only the first, which is exact."""
        found, solver = [], self.options.conic_solver
        if not (solver or self.suffices or self.form.ranked) and (blocks := independent_blocks(self.form)):
            found.append(self.tree(BlockRelaxator(blocks, self.state, partial(_for_block, self.options))))
        for name, recipe in table.RECIPES.items() if self.options.solver != choice.NATIVE and not self.suffices else ():
            if isinstance(draft := table.relax(name, Context(self.survey), draft=True), Relaxation):
                relaxator = ConicRelaxator(draft, self.survey, solver)
                relaxator.share = recipe.share
                found.append(self.tree(relaxator))
                if not len(self.form.choices) and self.form.convex_apart_from_choices:
                    break
        if self.options.solver is None and covering.applies(self.form):
            found.append(self.tree(covering.CoveringRelaxator(self.survey)))
        return found


def _for_block(options: Options, state: State, leader: Callable[[], Relaxator | None]) -> Plugins:
    return Plugins(state, options, leader)
