"""The front end's driver: text and data to a bound model and its normal form."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

from spdsl.base.errors import Source, Span
from spdsl.data.bundles import Data, by_name
from spdsl.model.bind import BoundModel, bind
from spdsl.model.evaluation import LARGE
from spdsl.model.parameters import Inputs
from spdsl.passes.centre import centred
from spdsl.passes.definitions import written_out
from spdsl.passes.form import NormalForm
from spdsl.passes.normalise import normalise, normalise_partial
from spdsl.passes.slack import without_implied
from spdsl.passes.switches import with_switches_linked
from spdsl.search.state import Judge
from spdsl.structures.contract import Decline
from spdsl.structures.low_rank.match import match
from spdsl.syntax.parser import parse
from spdsl.syntax.tree import Param, Syntax

PREPARATIONS: dict[str, tuple[Callable[[NormalForm], NormalForm], ...]] = {
    "plain": (),
    "centred": (written_out, centred),
    "presolved": (with_switches_linked, written_out, without_implied, centred),
    "ranked": (lambda form: replace(form, ranked=True), with_switches_linked, written_out, centred),
}


@dataclass(frozen=True, eq=False)
class Template:
    """A parsed model with its data in hand: all that another process needs to compile it."""

    source: Source
    statements: tuple[Syntax, ...]
    inputs: Inputs

    @staticmethod
    def of(text: str, name: str, inputs: Inputs) -> "Template":
        return Template(Source(name, text), parse(text, name), inputs)

    @property
    def parameters(self) -> list[str]:
        return [each.declared.name for each in self.statements if isinstance(each, Param)]

    def compile(self, data: Data = None) -> "Problem":
        inputs = self.inputs.changed(by_name(data, self.parameters))
        model = bind(self.statements, inputs, Span(self.source, 0, 0))
        problem = Problem(Template(self.source, self.statements, inputs), model)
        if problem.searched != "partial":
            problem.prepared("plain")  # what cannot be lowered is reported now
        return problem


@dataclass(frozen=True, eq=False)
class Problem:
    template: Template
    model: BoundModel
    _prepared: dict[str, NormalForm] = field(default_factory=dict, repr=False)

    @cached_property
    def form(self) -> NormalForm:
        return normalise(self.model)

    @cached_property
    def partial(self) -> NormalForm | None:
        """A form with only the entries that the model names, if it is a completion and nothing else."""
        form = normalise_partial(self.model)
        if form is None or form.partial is None or isinstance(found := match(form), Decline) or not found.exact:
            return None
        return replace(form, partial=replace(form.partial, unit=found.problem.scale))

    @property
    def searched(self) -> str:
        """The name of the form that plain `solve` works on."""
        is_large = any(variable.size > LARGE for variable in self.model.variables.values())
        return "partial" if is_large and self.partial else "presolved"

    def prepared(self, name: str) -> NormalForm:
        """`plain` for an export, `centred` for one relaxation, and the others for the search."""
        if name == "partial" and self.partial:
            return self.partial
        if name not in self._prepared:
            form = self.form
            if name == "presolved" and not all(row.function.convex for row in form.quadratics):
                form = normalise(self.model, factored=True)
            for rewrite in PREPARATIONS[name]:
                form = rewrite(form)
            self._prepared[name] = form
        return self._prepared[name]

    def judge(self, name: str) -> Judge:
        form = self.prepared(name)
        return Judge(self.model, form, form if form.partial else self.form)
