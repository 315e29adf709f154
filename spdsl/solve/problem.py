"""The front end's driver: text and data to a bound model and its normal form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spdsl.base.errors import Source, Span
from spdsl.model.bind import BoundModel, bind
from spdsl.model.parameters import Inputs
from spdsl.passes.centre import centred
from spdsl.passes.form import NormalForm
from spdsl.passes.normalise import normalise
from spdsl.passes.slack import without_implied
from spdsl.passes.switches import with_switches_linked
from spdsl.syntax.parser import parse
from spdsl.syntax.tree import Syntax

PREPARATIONS = {"plain": (), "centred": (centred,), "presolved": (with_switches_linked, without_implied, centred)}


@dataclass(frozen=True, eq=False)
class Template:
    """A parsed model with its data in hand: all that another process needs to compile it."""

    source: Source
    statements: tuple[Syntax, ...]
    inputs: Inputs

    @staticmethod
    def of(text: str, name: str, inputs: Inputs) -> "Template":
        return Template(Source(name, text), parse(text, name), inputs)

    def compile(self, data: Mapping[str, Any] | None = None) -> "Problem":
        inputs = self.inputs.changed(data or {})
        model = bind(self.statements, inputs, Span(self.source, 0, 0))
        return Problem(Template(self.source, self.statements, inputs), model, normalise(model))


@dataclass(frozen=True, eq=False)
class Problem:
    template: Template
    model: BoundModel
    form: NormalForm
    _prepared: dict[str, NormalForm] = field(default_factory=dict, repr=False)

    def prepared(self, name: str) -> NormalForm:
        """`plain` for an export, `centred` for one relaxation, and `presolved` for the search."""
        if name not in self._prepared:
            form = self.form
            for rewrite in PREPARATIONS[name]:
                form = rewrite(form)
            self._prepared[name] = form
        return self._prepared[name]
