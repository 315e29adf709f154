"""Statements and data to a bound model: every name known and every shape checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import DataError, ModelError, Span, suggestion
from spdsl.base.limits import require_memory
from spdsl.base.process_state import room_for_nesting
from spdsl.model import algebra, atoms
from spdsl.model.arguments import data_of, whole_scalars
from spdsl.model.constraints import Constraint, Disjunction, constraints_of
from spdsl.model.expressions import Binder
from spdsl.model.loops import Scope, each_at_top
from spdsl.model.nodes import Apply, Gather, Node, Variable, describe, walk
from spdsl.model.parameters import Inputs, Parameters
from spdsl.syntax import tree

BYTES_PER_VALUE = 16  # of an unknown, in the best point and in one that is tried against it


@dataclass(frozen=True, eq=False)
class Statement:
    """A constraint as it was written, and what it came to in some passes of its loop."""

    syntax: tree.ConstraintStatement
    loops: str
    passes: Array
    constraints: list[Constraint]

    @property
    def text(self) -> str:
        return f"{self.syntax.name}: " * bool(self.syntax.name) + self.syntax.span.full_text + self.loops


@dataclass(eq=False)
class BoundModel:
    parameters: dict[str, Node] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    lets: dict[str, Node] = field(default_factory=dict)
    dimensions: dict[str, int] = field(default_factory=dict)
    labels: dict[str, tuple[Labels, Labels]] = field(default_factory=dict)  # of each variable
    sense: str = "minimize"
    objective: Node | None = None
    constraints: list[Constraint] = field(default_factory=list)
    disjunctions: list[Disjunction] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    written: list[tuple[tree.Syntax, str, Node]] = field(default_factory=list)  # as the binder has it
    sources: dict[str, str] = field(default_factory=dict)  # the file that each parameter was read from
    notes: list[str] = field(default_factory=list)

    @property
    def roots(self) -> list[Node]:
        values = [constraint.value for constraint in self.constraints]
        values += [each.value for disjunction in self.disjunctions for each in disjunction.propositions]
        return values + ([self.objective] if self.objective else [])

    @property
    def objective_constrains(self) -> bool:
        """Whether it has a domain, as log(x) does."""
        nodes = walk([self.objective] if self.objective else [])
        return any(isinstance(node, Apply) and node.atom.domain != "everywhere" for node in nodes)

    def sparse_variables(self) -> list[str]:
        """The variables that stand under a `card`, or that logic may hold at zero."""
        counted = [
            node.operands[0]
            for node in walk(self.roots)
            if isinstance(node, Apply) and isinstance(node.atom, atoms.Nonzero)
            if not np.all(node.atom.one_sided) or _is_variable(node.operands[0])
        ]
        tested = [each.value for one in self.disjunctions for each in one.propositions if each.relation == "=="]
        found = {node.name for node in walk([*counted, *filter(_is_variable, tested)]) if isinstance(node, Variable)}
        return [name for name in self.variables if name in found]


def _is_variable(node: Node) -> bool:
    """Or a multiple of some of its entries."""
    while isinstance(node := (peeled := algebra.peel(node))[1], Gather) and not peeled[2].any():
        node = node.operands[0]
    return isinstance(node, Variable) and not peeled[2].any() and "binary" not in node.attributes


def bind(statements: Sequence[tree.Syntax], inputs: Inputs, whole: Span) -> BoundModel:
    declared = [statement.declared.name for statement in statements if isinstance(statement, tree.Param)]
    for name in inputs.data:
        if name not in declared:
            raise DataError(f"{whole.source.name} has no parameter {name}", hint=suggestion(str(name), declared))
    with room_for_nesting, np.errstate(all="ignore"):
        model = _Statements(inputs).bind(statements)
    if not model.variables:
        raise ModelError("the model has no unknowns", whole, "declare one, as in var x[n]")
    return model


class _Statements:
    def __init__(self, inputs: Inputs) -> None:
        self.model, self.binder = BoundModel(), Binder()
        self.parameters = Parameters(self.binder, inputs)
        self.declarations: list[tree.Declared] = []
        self.constraining = False

    def bind(self, statements: Sequence[tree.Syntax]) -> BoundModel:
        for statement in statements:
            match statement:
                case tree.Param(declared=one):
                    self.binder.later[one.name] = one.span
                case tree.Var(declared=several):
                    self.binder.later.update({one.name: one.span for one in several})
                case tree.Let(name=name):
                    self.binder.later[name] = statement.span
        for statement in statements:
            try:
                self._statement(statement)
            except ModelError as error:
                error.span = error.span or statement.span
                raise
        self.binder.texts.require_used()
        model, self.model.written = self.model, self.binder.written
        model.labels = {one.name: self.parameters.labels_of(one) for one in self.declarations}
        model.sources = {name: path for name, (path, _) in self.parameters.inputs.files.items()}
        model.notes = list(dict.fromkeys(self.parameters.notes))
        inferred = self.binder.names.keys() - self.binder.later.keys()
        model.dimensions = {
            name: int(data_of(node, name).item()) for name, node in self.binder.names.items() if name in inferred
        }
        return model

    def _statement(self, statement: tree.Syntax) -> None:
        match statement:
            case tree.Param(declared=declared):
                self._check_new(declared.name, declared.span, declared.dimensions)
                node = self.parameters.bind(statement)
                self._check_new(declared.name, declared.span)
                self.binder.names[declared.name] = self.model.parameters[declared.name] = node
                if node.is_scalar and not declared.dimensions and not isinstance(statement.origin, tree.Concatenation):
                    self.binder.numbers.add(declared.name)
            case tree.Var(declared=several, attributes=attributes):
                for declared in several:
                    self._variable(declared, attributes)
            case tree.Let(name=name, value=value):
                self._check_new(name, statement.span)
                self.binder.names[name] = self.model.lets[name] = self.binder.bind(value).mentioned(statement.span)
            case tree.Objective():
                self._objective(statement)
            case tree.SubjectTo(first=first):
                self.constraining = True
                if first:
                    self._statement(first)
            case tree.ConstraintStatement():
                if not self.constraining:
                    raise ModelError("a constraint must come after `subject to`", statement.span)
                self._constraints(statement)

    def _constraints(self, statement: tree.ConstraintStatement) -> None:
        def bound(scope: Scope) -> tuple[list[Constraint | Disjunction], str]:
            label = statement.name or statement.span.text
            return constraints_of(statement.body, label, lambda syntax: self.binder.bind(syntax, scope)), scope.text

        for (found, loops), passes in each_at_top(self.binder, statement.loops, bound):
            constraints = [one for one in found if isinstance(one, Constraint)]
            self.model.statements.append(Statement(statement, loops, passes, constraints))
            self.model.constraints += constraints
            self.model.disjunctions += [one for one in found if isinstance(one, Disjunction)]

    def _check_new(self, name: str, span: Span, dimensions: Sequence[tree.Syntax] = ()) -> None:
        if name in self.binder.names:
            raise ModelError(f"{name} is already declared, on line {self.binder.names[name].span.line}", span)
        if len(dimensions) > 2:
            raise ModelError("there can be at most two dimensions", dimensions[2].span)

    def _variable(self, declared: tree.Declared, attributes: Sequence[tree.Name]) -> None:
        name, span = declared.name, declared.span
        self._check_new(name, span, declared.dimensions)
        sizes = [int(whole_scalars(self.binder.bind(size), "a dimension", least=1)[0]) for size in declared.dimensions]
        rows, columns = [*sizes, 1, 1][:2]
        require_memory(BYTES_PER_VALUE * float(rows) * columns, f"{name}, with {rows * columns:,} entries,", span)
        for attribute in attributes:
            if attribute.name == "partial":
                raise ModelError("an unknown cannot be partial", attribute.span)
            if attribute.name in ("symmetric", "psd") and rows != columns:
                raise ModelError(f"{name} is not square, so it cannot be {attribute.name}", attribute.span)
        words = frozenset(attribute.name for attribute in attributes)
        variable = Variable(
            span=span,
            shape=(1, rows, columns),
            labels=self.parameters.labels_of(declared),
            matrix=len(sizes) == 2,
            name=name,
            axes=len(sizes),
            attributes=words,
        )
        self.binder.names[name] = self.model.variables[name] = variable
        self.declarations.append(declared)
        if "nonneg" in words:
            self.model.constraints.append(Constraint("<=", algebra.negate(variable, span), f"{name} nonneg", span))
        if "psd" in words:
            self.model.constraints.append(Constraint(">>", variable, f"{name} psd", span))
        if "binary" in words:
            self.model.constraints.append(Constraint("in", variable, f"{name} binary", span, np.array([0.0, 1.0])))
        elif "integer" in words:
            self.model.constraints.append(Constraint("in", variable, f"{name} integer", span, ends=(-np.inf, np.inf)))

    def _objective(self, statement: tree.Objective) -> None:
        if self.model.objective:
            raise ModelError(f"there is already an objective, on line {self.model.objective.span.line}", statement.span)
        value = self.binder.bind(statement.value)
        if not value.is_scalar:
            hint = "reduce it with sum(...) or a norm"
            raise ModelError(f"the objective must be a scalar, not {describe(value.shape)}", statement.value.span, hint)
        self.model.sense, self.model.objective = statement.sense, value.mentioned(statement.value.span)
