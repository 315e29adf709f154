"""`for` and its `if`. A loop's body is bound once for all its passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from spdsl.base.arrays import Array, runs
from spdsl.base.errors import ModelError
from spdsl.base.limits import require_memory
from spdsl.data.table import COMPARISONS
from spdsl.model.arguments import Ragged, data_of, whole_scalars
from spdsl.model.nodes import Variable, describe, walk
from spdsl.model.values import value_of
from spdsl.syntax import tree
from spdsl.syntax.mistakes import condition_on_unknown

if TYPE_CHECKING:
    from spdsl.model.expressions import Binder

BYTES_PER_PASS = 400  # what one pass of a loop costs by the time it is a row of the conic form
BYTES_PER_TESTED_PASS = 80  # and until its condition is known
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Scope:
    """The loop indices in force: one value of each for every pass."""

    passes: int = 1
    indices: Mapping[str, Array] = field(default_factory=dict)
    text: str = ""  # the loops, as they are written after an expression

    def only(self, passes: Array) -> "Scope":
        return Scope(len(passes), {name: values[passes] for name, values in self.indices.items()}, self.text)


TOP = Scope()


def each(
    binder: "Binder", loops: Sequence[tree.Loop], outer: Scope, body: Callable[[Scope], T]
) -> list[tuple[T, Array]]:
    """Bind a loop's body once for all its passes, or once for each shape that it takes.

    Each result comes with the outer pass that each of its own passes belongs to.
    """
    scope, parents = _entered(binder, loops, outer)
    return [(result, parents[passes]) for result, passes in _by_shape(scope, body)]


def each_at_top(binder: "Binder", loops: Sequence[tree.Loop], body: Callable[[Scope], T]) -> list[tuple[T, Array]]:
    """For a statement's own loops. Each result comes with the numbers of its passes."""
    return _by_shape(_entered(binder, loops, TOP)[0], body)


def _entered(binder: "Binder", loops: Sequence[tree.Loop], outer: Scope) -> tuple[Scope, Array]:
    scope, parents = outer, np.arange(outer.passes)
    for loop in loops:
        if loop.name in binder.names or loop.name in scope.indices:
            raise ModelError(f"{loop.name} is already in use", loop.span, "choose another name for the index")
        found = _by_shape(scope, partial(_values, binder, loop))
        repeated = np.concatenate([np.repeat(passes, counts) for (_, counts), passes in found])
        values, order = np.concatenate([values for (values, _), _ in found]), np.argsort(repeated, kind="stable")
        scope = Scope(len(order), {**scope.only(repeated[order]).indices, loop.name: values[order]})
        parents = parents[repeated[order]]
        if loop.condition:
            kept = np.flatnonzero(_holds(binder, loop.condition, scope))
            require_memory(BYTES_PER_PASS * float(len(kept)), f"the loop over {loop.name}", loop.values.span)
            scope, parents = scope.only(kept), parents[kept]
        if scope.passes == 0:
            break
    ends = [(loop.span, (loop.condition or loop.values).span) for loop in loops]
    written = ", ".join(first.to(last).full_text for first, last in ends)
    return replace(scope, text=outer.text + f" for {written}" * bool(loops)), parents


def _by_shape(scope: Scope, body: Callable[[Scope], T]) -> list[tuple[T, Array]]:
    """The body on all the passes, or on each set of them in which its shapes agree; with those passes."""
    results, waiting = [], [np.arange(scope.passes)] if scope.passes else []
    while waiting:
        passes = waiting.pop()
        try:
            text = scope.text if len(passes) == scope.passes else scope.text.replace(" for ", " for some ", 1)
            results.append((body(replace(scope.only(passes), text=text)), passes))
        except Ragged as ragged:
            order = np.argsort(ragged.keys, kind="stable")
            waiting += np.split(passes[order], np.flatnonzero(np.diff(ragged.keys[order])) + 1)[::-1]
    return results


def _values(binder: "Binder", loop: tree.Loop, scope: Scope) -> tuple[Array, Array]:
    """The index's values for one pass after another, and how many each pass has."""
    listed, each_costs = loop.values, BYTES_PER_TESTED_PASS if loop.condition else BYTES_PER_PASS
    if isinstance(listed, tree.Range):
        ends = (binder.bind(end, scope) for end in (listed.first, listed.last))
        first, last = (np.broadcast_to(whole_scalars(end, "a range's end"), scope.passes) for end in ends)
        counts = np.maximum(last - first + 1, 0)
        require_memory(each_costs * counts.sum(dtype=float), f"the range {listed.span.text}", listed.span)
        return runs(first, counts), counts
    node, text = binder.bind(listed, scope), listed.span.text
    if not node.is_vector or _is_number(binder, listed):
        hint = f"write 1..{text}" if node.is_scalar else f"write vec({text})"
        raise ModelError(f"a loop takes a range or a vector, but {text} is {describe(node.shape)}", listed.span, hint)
    entries = data_of(node, "what a loop runs over").reshape(node.shape[0], -1)
    if not np.isfinite(entries).all():
        raise ModelError(f"an entry of {text} is missing or infinite", listed.span, f"write known({text})")
    require_memory(each_costs * float(scope.passes) * entries.shape[1], f"the loop over {text}", listed.span)
    return np.broadcast_to(entries, (scope.passes, entries.shape[1])).ravel(), np.full(scope.passes, entries.shape[1])


def _is_number(binder: "Binder", syntax: tree.Syntax) -> bool:
    """Whether it is a scalar for any data, so that `for i in n` is a slip, and no vector of one entry."""
    match syntax:
        case tree.Addition(terms=parts) | tree.Product(factors=parts):
            return all(_is_number(binder, part) for part in parts)
        case tree.Name(name=name):
            return name in binder.numbers or name not in binder.later
    return isinstance(syntax, tree.Number)


def _holds(binder: "Binder", condition: tree.Condition, scope: Scope) -> Array:
    """For each pass. A later part is looked at only where the earlier ones leave the matter open."""
    if isinstance(condition, tree.Relation):
        holds = np.zeros(scope.passes, dtype=bool)
        for found, passes in _by_shape(scope, partial(_compared, binder, condition)):
            holds[passes] = found
        return holds
    holds = np.full(scope.passes, condition.needs_all)
    for part in condition.parts:
        undecided = np.flatnonzero(holds == condition.needs_all)
        holds[undecided] = _holds(binder, part, scope.only(undecided))
    return holds


def _compared(binder: "Binder", comparison: tree.Relation, scope: Scope) -> Array:
    texts = [binder.text(side, scope) for side in comparison.sides]
    if any(texts) and not (all(texts) and all(relation.name in ("==", "!=") for relation in comparison.relations)):
        raise ModelError("text is compared only with text, by == or !=", comparison.span)
    sides = [text or binder.bind(side, scope) for text, side in zip(texts, comparison.sides, strict=True)]
    for side in sides:
        if not side.constant:
            unknown = next(node for node in walk([side]) if isinstance(node, Variable))
            raise condition_on_unknown("if", unknown.name, side.span)
        if not side.is_scalar:
            raise ModelError(f"a condition compares scalars, but {side.span.text} is {describe(side.shape)}", side.span)
        if np.isnan(value_of(side)).any():
            raise ModelError(f"{side.span.text} is missing in some pass, so it cannot be compared", side.span)
    holds = np.ones(scope.passes, dtype=bool)
    for left, relation, right in zip(sides, comparison.relations, sides[1:], strict=False):
        if relation.name not in COMPARISONS:
            raise ModelError("a condition compares with ==, !=, <, <=, > or >=", relation.span)
        holds &= COMPARISONS[relation.name](value_of(left).ravel(), value_of(right).ravel())
    return holds
