"""The user's own words for a part of the normal form.

The passes keep only numbers. So each expression in the model's text is evaluated at a few random points, and a part of
the form that takes the same values, up to a factor and a constant, is written as that expression.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.model import algebra, atoms
from spdsl.model.bind import BoundModel
from spdsl.model.evaluation import Evaluation
from spdsl.model.nodes import Apply, Node, Variable, walk
from spdsl.model.values import value_of
from spdsl.passes.form import NormalForm
from spdsl.syntax import tree

SAMPLES = 3  # random points, after the origin
SAME = 1e-9  # relative
LONGEST = 90  # characters; a longer expression is shown by its parts


@dataclass(frozen=True, slots=True)
class Term:
    """`factor * text`; with no text, just that number."""

    factor: float
    text: str = ""
    is_sum: bool = False  # so it needs brackets in a product
    is_data: bool = False

    @property
    def bracketed(self) -> str:
        return f"({self.text})" if self.is_sum else self.text


@dataclass(frozen=True, eq=False)
class Written:
    text: str
    values: Array  # a row for each entry, and a column for each point
    is_sum: bool = False
    relation: str | None = None  # of a whole constraint, which then says that the values are in this relation to 0


@dataclass(frozen=True, eq=False)
class Match:
    """The values are `factor * written.values + rest`."""

    written: Written
    factor: float
    rest: Array

    @property
    def term(self) -> Term:
        return Term(self.factor, self.written.text, self.written.is_sum)


class Spelling:
    def __init__(self, model: BoundModel, form: NormalForm) -> None:
        random = np.random.default_rng(0)
        self.points = [np.zeros(form.size), *random.normal(size=(SAMPLES, form.size))]
        listed = list(_expressions(model, form))
        kept = _polynomials([node for node, *_ in listed], form)
        at = [Evaluation(kept, form.variables_at(point)) for point in self.points]
        self._written = [
            Written(text, np.column_stack([each.value(node).ravel() for each in at]), is_sum, relation)
            for node, text, is_sum, relation in listed
            if node.original in kept
        ]
        self._vectors = [
            Written(text, value_of(node).ravel(), is_sum)
            for node, text, is_sum, _ in listed
            if node.constant and node.size > 1 and node.is_vector and text[0] != "["
        ]
        # Most are ruled out by their first entries alone.
        self._firsts = np.array([each.values[0, 1:] - each.values[0, 0] for each in self._written]).reshape(-1, SAMPLES)

    def starting(self, values: Array, relation: str | None = None, whole: bool = False) -> Match | None:
        """The expression that covers the most leading rows, or all of them if `whole`; of several, the plainest.

        With a `relation`, a constraint that says just that will do too.
        """
        moves, found = values[:, 1:] - values[:, :1], []
        cross = np.abs(np.cross(self._firsts, moves[0])).max(axis=1, initial=0.0)
        for at in np.flatnonzero(cross <= 1e3 * SAME * peak(moves[0]) * np.abs(self._firsts).max(axis=1, initial=0.0)):
            each, size = self._written[at], len(self._written[at].values)
            if size > len(values) or (whole and size < len(values)):
                continue
            if (factor := _factor(moves[:size], each.values[:, 1:] - each.values[:, :1])) is None:
                continue
            rest = values[:size, 0] - factor * each.values[:, 0]
            rest[np.abs(rest) <= SAME * np.abs(values[:size, 0])] = 0.0
            if each.relation is None or (
                each.relation == relation and not rest.any() and (factor > 0 or relation == "==")
            ):
                found.append(Match(each, factor, rest))
        return min(found, key=_clumsiness, default=None)

    def equation(self, values: Array) -> str | None:
        """A constraint that sets just these rows to zero, though it may order them otherwise or repeat some."""
        wanted = np.unique(values[:, 1])
        found = ((each.text, np.unique(each.values[:, 1])) for each in self._written if each.relation == "==")
        return next(
            (text for text, own in found if len(own) == len(wanted) and np.allclose(own, wanted, SAME, 0)), None
        )

    def vector(self, values: Array) -> Term | None:
        """A multiple of a vector of data that the model has written."""
        factors = ((_factor(values, each.values), each) for each in self._vectors if len(each.values) == len(values))
        terms = [Term(factor, each.text, each.is_sum, is_data=True) for factor, each in factors if factor is not None]
        return min(terms, key=lambda term: (abs(term.factor) != 1, len(term.text)), default=None)


def _clumsiness(match: Match) -> tuple[float, ...]:
    rest, written = match.rest, match.written
    is_even = np.ptp(rest) <= SAME * peak(rest)
    return (
        -len(rest),
        written.relation is None,
        not is_even,
        abs(match.factor) != 1,
        bool(rest.any()),
        len(written.text),
    )


def _factor(values: Array, of: Array) -> float | None:
    """What one array is, as a multiple of another."""
    if not (np.isfinite(of).all() and of.any() and values.any()):
        return None
    largest = np.argmax(np.abs(of))
    factor = float(values.flat[largest] / of.flat[largest])
    sizes = np.abs(values).reshape(len(values), -1).max(axis=1)
    errors = np.abs(values - factor * of).reshape(len(values), -1).max(axis=1)
    return float(f"{factor:.12g}") if (errors <= SAME * sizes).all() else None


def _expressions(model: BoundModel, form: NormalForm) -> Iterator[tuple[Node, str, bool, str | None]]:
    """Each with its text, whether that is a sum, and its relation if it is a constraint."""
    for syntax, loops, node in model.written:
        looped = node.shape[0] > 1
        if syntax.span.end - syntax.span.start > LONGEST or (
            loops and not looped and not isinstance(syntax, tree.Name)
        ):
            continue
        text = syntax.span.full_text
        if isinstance(syntax, tree.Addition) and text[0] == "(" and syntax.span.start < syntax.terms[0].span.start:
            text = text[1:-1]
        yield node, f"[{text}{loops}]" if looped else text, isinstance(syntax, tree.Addition) and not looped, None
    for name, variable in model.variables.items():
        yield variable, name, False, None
    for each in model.statements:
        if isinstance(body := each.syntax.body, tree.Relation) and len(each.constraints) == len(body.relations) == 1:
            yield each.constraints[0].value, each.text, False, each.constraints[0].relation
    for vector in (model.variables[name] for name in form.outer_products.values()):  # X = x * x' leaves these unwritten
        for name, matrix in model.parameters.items():
            if matrix.shape[1:] == (vector.size, vector.size):
                product = algebra.chain([algebra.transpose(vector, vector.span), matrix, vector], vector.span)
                yield product, f"{vector.name}' * {name} * {vector.name}", False, None


def _polynomials(roots: list[Node], form: NormalForm) -> set[Node]:
    """Those that hold unknowns which the form has too, and no function but squares."""
    found: set[Node] = set()
    for node in walk(roots):
        is_plain = not isinstance(node, Apply) or isinstance(node.atom, atoms.SumSquares)
        is_kept = not isinstance(node, Variable) or node.name in form.layout
        if not node.constant and is_plain and is_kept and all(part.constant or part in found for part in node.operands):
            found.add(node)
    return found
