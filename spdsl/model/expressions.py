"""From an expression's syntax to its bound nodes: names, indices, operators and calls."""

import numpy as np

from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import LimitError, ModelError, Span, suggestion
from spdsl.base.limits import MAX_NESTING, require_memory
from spdsl.data.table import find_label
from spdsl.model import algebra, atoms, functions, logarithms, powers
from spdsl.model.algebra import constant
from spdsl.model.arguments import uniform, whole_numbers
from spdsl.model.hints import name_hint
from spdsl.model.loops import TOP, Scope, each
from spdsl.model.nodes import Apply, Node, Total, describe
from spdsl.model.text import Texts, written_out
from spdsl.model.values import value_of
from spdsl.syntax import tree

LOOPING = ("sum", "mean", "max", "min", "log_sum_exp")


class Binder:
    def __init__(self) -> None:
        self.names: dict[str, Node] = {}
        self.later: dict[str, Span] = {}  # every name that the model declares, for hints
        self.numbers: set[str] = set()  # the parameters that are declared as scalars
        self.texts = Texts()
        self.written: list[tuple[tree.Syntax, str, Node]] = []  # every expression, with the loops that it is in
        self._depth = 0

    def bind(self, syntax: tree.Syntax, scope: Scope = TOP) -> Node:
        # A level of brackets can hold a sum, a product, a sign, a power and a call.
        if self._depth > 5 * MAX_NESTING:
            raise LimitError(f"this expression is nested more than {MAX_NESTING} deep", syntax.span)
        self._depth += 1
        try:
            node = self._bind(syntax, scope)
            self.written.append((syntax, scope.text, node))
            return node
        finally:
            self._depth -= 1

    def _bind(self, syntax: tree.Syntax, scope: Scope) -> Node:
        span = syntax.span
        match syntax:
            case tree.Number(value=value):
                return constant(value, span)
            case tree.Name(name=name):
                return self._name(name, span, scope)
            case tree.Addition(terms=terms, signs=signs):
                return algebra.add([self.bind(term, scope) for term in terms], signs, span)
            case tree.Product():
                return self._product(syntax, scope)
            case tree.Exponentiation(base=base, exponent=exponent):
                return _power(syntax, self.bind(base, scope), self.bind(exponent, scope))
            case tree.Transpose(operand=operand):
                return algebra.transpose(self.bind(operand, scope), span)
            case tree.Index():
                return self._index(self.bind(syntax.operand, scope), syntax, scope)
            case tree.Norm(operand=operand, kind=kind):
                return functions.norm(kind, self.bind(operand, scope), span)
            case tree.Concatenation():
                return self._stack(syntax, scope)
            case tree.Call(function=name, arguments=arguments, loops=loops):
                if name not in functions.FUNCTIONS and name in self.names:
                    raise ModelError(f"{name} is not a function", span, f"index with square brackets: {name}[i]")
                function = functions.lookup(name, len(arguments), span)
                if loops:
                    return self._generator(syntax, scope)
                if name == "card" and len(arguments) == 2 and (groups := self.text(arguments[1], scope)):
                    return function(span, self.bind(arguments[0], scope), groups)
                return function(span, *(self.bind(argument, scope) for argument in arguments))
        raise ModelError(
            "text cannot stand here",
            span,
            'text picks an entry, x["name"]; names groups, card(x, sector); or is compared after a loop\'s `if`',
        )

    def text(self, syntax: tree.Syntax, scope: Scope) -> Node | None:
        """Text as its numbers; None for an expression that is not text."""
        match syntax:
            case tree.String():
                return constant(self.texts.number_of(syntax), syntax.span)
            case tree.Name(name=name) if name in self.texts.faults:
                self.texts.used.add(name)
                return self.names[name].mentioned(syntax.span)
            case tree.Index(operand=tree.Name() as operand) if whole := self.text(operand, scope):
                return self._index(whole, syntax, scope)
        cells = written_out(syntax)
        return None if cells is None else constant(self.texts.numbered(cells)[:, None], syntax.span)

    def _name(self, name: str, span: Span, scope: Scope) -> Node:
        if name in scope.indices:
            return constant(scope.indices[name].reshape(-1, 1, 1), span)
        if name in self.texts.faults:
            raise self.texts.faults[name]
        if name in self.names:
            return self.names[name].mentioned(span)
        if name in self.later:
            raise ModelError(f"{name} is used before it is declared", span, f"move line {self.later[name].line} up")
        raise ModelError(f"{name} is not declared", span, name_hint(name, [*self.names, *scope.indices]))

    def _product(self, syntax: tree.Product, scope: Scope) -> Node:
        node = self.bind(syntax.factors[0], scope)
        for operator, factor in zip(syntax.operators, syntax.factors[1:], strict=True):
            right, span = self.bind(factor, scope), syntax.factors[0].span.to(factor.span)
            if operator == "/":
                if not right.constant:
                    hint = logarithms.divisor_hint(node, right)
                    raise ModelError(
                        f"a divisor must be data, but {right.span.text} depends on an unknown", right.span, hint
                    )
                if not (divisor := value_of(right)).all():
                    raise ModelError("division by zero", right.span)
                right = constant(1 / divisor, right.span)
            node = (logarithms.product if operator == "*" else logarithms.times)(node, right, span)
        return node

    def _stack(self, syntax: tree.Concatenation, scope: Scope) -> Node:
        rows = syntax.rows
        numbers = [[entry.value for entry in row if isinstance(entry, tree.Number)] for row in rows]
        if all(len(found) == len(row) == len(rows[0]) for found, row in zip(numbers, rows, strict=True)):
            return constant(np.array(numbers), syntax.span)
        return algebra.stack([[self.bind(entry, scope) for entry in row] for row in rows], syntax.span)

    def _index(self, node: Node, syntax: tree.Index, scope: Scope) -> Node:
        indices, span = syntax.indices, syntax.span
        batch, height, width = node.shape
        if len(indices) > 2:
            raise ModelError("there can be at most two indices", span)
        whole = tree.Everything(span)
        along_row = len(indices) == 1 and height == 1 and not node.matrix
        wanted = (whole, indices[0]) if along_row else (*indices, whole)[:2]
        (rows, row_labels), (columns, column_labels) = (self._axis(node, axis, wanted[axis], scope) for axis in (0, 1))
        require_memory(32.0 * max(batch, len(rows), len(columns)) * rows.shape[1] * columns.shape[1], span.text, span)
        index = (np.arange(batch)[:, None, None] * height + rows[:, :, None]) * width + columns[:, None, :]
        one_row = len(indices) == 1 and not along_row and rows.shape[1] == 1 and not isinstance(indices[0], tree.Range)
        if one_row:
            return algebra.gather([node], index.swapaxes(1, 2), span, (column_labels, row_labels))
        return algebra.gather([node], index, span, (row_labels, column_labels))

    def _axis(self, node: Node, axis: int, index: tree.Syntax, scope: Scope) -> tuple[Array, Labels]:
        """The chosen positions from 0, a row of them for each pass; and their labels."""
        length, labels = node.shape[axis + 1], node.labels[axis]
        if isinstance(index, tree.Everything):
            return np.arange(length)[None], labels
        if isinstance(index, tree.Range):
            first, last = (self._positions(end, node, labels, scope)[:, :1] for end in (index.first, index.last))
            if (count := uniform(last - first + 1)) < 1:
                raise ModelError(f"the range {index.span.text} is empty", index.span)
            _check_positions(np.concatenate([first, last]), length, node, index.span)
            positions = first + np.arange(count)
        else:
            positions = self._positions(index, node, labels, scope)
            _check_positions(positions, length, node, index.span)
        return positions - 1, tuple(labels[at - 1] for at in positions[0]) if labels and len(positions) == 1 else None

    def _positions(self, index: tree.Syntax, node: Node, labels: Labels, scope: Scope) -> Array:
        if not isinstance(index, tree.String):
            numbers = whole_numbers(self.bind(index, scope), "an index")
            return numbers.reshape(len(numbers), -1)
        if labels is None:
            raise ModelError(f"{node.span.text} has no labels", index.span, "labels come from a header or row names")
        if len(found := find_label(labels, index.value)) != 1:
            message = f'{node.span.text} has {len(found) or "no"} entries labelled "{index.value}"'
            raise ModelError(message, index.span, None if found else suggestion(index.value, labels))
        return np.array([[found[0] + 1]])

    def _generator(self, syntax: tree.Call, scope: Scope) -> Node:
        name, span = syntax.function, syntax.span
        if name not in LOOPING:
            raise ModelError(f"{name} cannot take a `for`", span, f"{', '.join(LOOPING)} can")
        pieces = each(self, syntax.loops, scope, lambda inner: self.bind(syntax.arguments[0], inner))
        if name != "sum" and len({at for _, parents in pieces for at in parents.tolist()}) < scope.passes:
            raise ModelError(f"{name} over an empty range has no value", span)
        if not pieces:
            return constant(0.0, span)
        _, height, width = algebra.common_shape([node for node, _ in pieces], span)
        terms = [algebra.broadcast(node, (len(parents), height, width)) for node, parents in pieces]
        joined = terms[0] if len(terms) == 1 else algebra.gather(terms, np.concatenate(algebra.laid_out(terms)), span)
        parents = np.concatenate([parents for _, parents in pieces])
        target, shape = (
            (parents[:, None] * height * width + np.arange(height * width)).ravel(),
            (scope.passes, height, width),
        )
        if name in ("sum", "mean"):
            total = Total(span=span, shape=shape, operands=(joined,), target=target)
            if name == "sum":
                return total
            return algebra.times(constant(1 / np.bincount(parents).reshape(-1, 1, 1), span), total, span)
        signed = (lambda node: algebra.negate(node, span)) if name == "min" else (lambda node: node)
        atom = (atoms.LogSumExp if name == "log_sum_exp" else atoms.Maximum)(target, scope.passes * height * width)
        return signed(Apply(span=span, shape=shape, operands=(signed(joined),), atom=atom))


def _check_positions(positions: Array, length: int, node: Node, span: Span) -> None:
    if (outside := (positions < 1) | (positions > length)).any():
        bad = positions[outside][0]
        hint = "indices count from 1" if bad < 1 else None
        raise ModelError(f"index {bad} is outside 1..{length}: {node.span.text} is {describe(node.shape)}", span, hint)


def _power(syntax: tree.Exponentiation, base: Node, exponent: Node) -> Node:
    if not (syntax.entrywise or (base.is_scalar and exponent.is_scalar)):
        hint = "write e.^2 for entrywise squares, or sum_squares(e) for their sum"
        shape = exponent.shape if base.is_scalar else base.shape
        raise ModelError(f"^ takes scalars, not {describe(shape)}", syntax.span, hint)
    return powers.power(base, exponent, syntax.span)
