"""A constraint's syntax to what it says: comparisons, sets, and logic as a list of disjunctions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import LimitError, ModelError, Span
from spdsl.model import algebra
from spdsl.model.arguments import data_of, require_symmetric, whole_numbers
from spdsl.model.nodes import Node
from spdsl.syntax import tree

OPPOSITE = {"==": "!=", "!=": "==", "<=": ">", ">": "<=", ">=": "<", "<": ">="}
MOST_DISJUNCTIONS = 1000  # from one statement; `or` around `and` around `or` multiplies them

Bind = Callable[[tree.Syntax], Node]


@dataclass(frozen=True, eq=False)
class Constraint:
    """`value == 0`, `value <= 0`, `value >> 0`, or `value in` a set: its `members`, or whole numbers between `ends`."""

    relation: str
    value: Node
    label: str
    span: Span
    members: Array | None = None
    ends: tuple[Array | float, Array | float] | None = None
    rise: float = 0.0  # of a comparison: what the value gains when the right side rises by 1


@dataclass(frozen=True, eq=False)
class Proposition:
    """`value == 0`, `value <= 0` or `value < 0`."""

    relation: str
    value: Node
    written: tree.Name  # the relation in the text
    negated: bool  # it stood before `=>`, and says that the condition fails


Alternative = tuple[Proposition, ...]  # all of which hold
Clause = tuple[Alternative, ...]  # one of which holds


@dataclass(frozen=True, eq=False)
class Disjunction:
    """In each entry, some alternative holds. All the values have one shape."""

    alternatives: Clause
    label: str

    @property
    def propositions(self) -> list[Proposition]:
        return [each for alternative in self.alternatives for each in alternative]


def constraints_of(body: tree.Syntax, label: str, bind: Bind) -> list[Constraint | Disjunction]:
    if isinstance(body, tree.Membership):
        return [_membership(body, label, bind)]
    if isinstance(body, tree.Junction) and body.needs_all:
        return [each for part in body.parts for each in constraints_of(part, label, bind)]
    if not isinstance(body, tree.Relation):
        return [_disjunction(each, label) for clause in _clauses(body, False, bind) for each in _distributed(clause)]
    return [
        _disjunction(_pair(left, relation, right, negated=False), label)
        if relation.name in ("<", ">", "!=")
        else _compared(left, relation.name, right, label)
        for left, relation, right in _pairs(body, bind)
    ]


def _membership(body: tree.Membership, label: str, bind: Bind) -> Constraint:
    if isinstance(body.values, tree.Range):
        value, *ends = (bind(each) for each in (body.operand, body.values.first, body.values.last))
        shape = algebra.common_shape([value, *ends], body.span)
        first, last = (np.broadcast_to(whole_numbers(end, "a range's end").astype(float), shape) for end in ends)
        return Constraint("in", algebra.broadcast(value, shape), label, body.span, ends=(first, last))
    listed = [bind(value) for value in body.values]
    if varying := [node for node in listed if node.shape[0] > 1]:
        raise ModelError("the members of a set cannot depend on a loop's index", varying[0].span)
    members = np.unique(np.concatenate([data_of(node, "a member of a set").ravel() for node in listed]))
    if not np.isfinite(members).all():
        raise ModelError("a member of this set is missing or infinite", body.span)
    return Constraint("in", bind(body.operand), label, body.span, members)


def _pairs(chain: tree.Relation, bind: Bind) -> list[tuple[Node, tree.Name, Node]]:
    sides = [bind(side) for side in chain.sides]
    return list(zip(sides, chain.relations, sides[1:], strict=False))


def _compared(left: Node, kind: str, right: Node, label: str) -> Constraint:
    span = left.span.to(right.span)
    algebra.common_shape([left, right], span)
    if turned := kind in (">=", "<<"):
        left, right, kind = right, left, {">=": "<=", "<<": ">>"}[kind]
    if kind == ">>":
        for side, other in ((left, right), (right, left)):
            if side.is_scalar and not other.is_scalar and not (side.constant and not data_of(side, "").any()):
                raise ModelError(
                    "a matrix is ordered against a matrix, or against 0", side.span, f"write {side.span.text} * eye(n)"
                )
            require_symmetric(side, "a semidefinite order")
    return Constraint(kind, algebra.add([left, right], (1.0, -1.0), span), label, span, rise=1.0 if turned else -1.0)


def _clauses(logic: tree.Syntax, negated: bool, bind: Bind) -> list[Clause]:
    """They all hold just when the logic does; if `negated`, when it fails."""
    if isinstance(logic, tree.Implication):
        parts, needs_all = [_clauses(logic.condition, True, bind), _clauses(logic.consequence, False, bind)], False
    elif isinstance(logic, tree.Junction):
        parts, needs_all = [_clauses(part, negated, bind) for part in logic.parts], logic.needs_all != negated
    else:
        assert isinstance(logic, tree.Relation)
        parts, needs_all = [[_pair(*pair, negated)] for pair in _pairs(logic, bind)], not negated
    if needs_all:
        clauses = [clause for part in parts for clause in part]
        plain = tuple(each for clause in clauses if len(clause) == 1 for each in clause[0])
        return [(plain,)] * bool(plain) + [clause for clause in clauses if len(clause) > 1]
    if prod(map(len, parts)) > MOST_DISJUNCTIONS:
        hint = "give each alternative a binary z[k], and write z[k] == 1 => ... and sum(z) >= 1"
        raise LimitError(f"multiplied out, this logic has over {MOST_DISJUNCTIONS} parts", logic.span, hint)
    return [tuple(each for clause in chosen for each in clause) for chosen in product(*parts)]


def _pair(left: Node, written: tree.Name, right: Node, negated: bool) -> Clause:
    if written.name not in OPPOSITE:
        raise ModelError("a semidefinite order cannot be part of `=>` or `or`", written.span)
    kind, span = OPPOSITE[written.name] if negated else written.name, left.span.to(right.span)
    # For each alternative, its relation to zero, and the sign of the left side.
    cases = {">=": [("<=", -1.0)], ">": [("<", -1.0)], "!=": [("<", 1.0), ("<", -1.0)]}.get(kind, [(kind, 1.0)])
    return tuple(
        (Proposition(relation, algebra.add([left, right], (sign, -sign), span), written, negated),)
        for relation, sign in cases
    )


def _distributed(clause: Clause) -> Sequence[Clause]:
    """`a or (b and c)` is `a or b` with `a or c`, whose parts may have their own shapes and be lowered one by one."""
    if sum(len(alternative) > 1 for alternative in clause) != 1:
        return [clause]
    return [tuple((each,) for each in chosen) for chosen in product(*clause)]


def _disjunction(clause: Clause, label: str) -> Disjunction:
    values = [each.value for alternative in clause for each in alternative]
    shape = algebra.common_shape(values, values[0].span.to(values[-1].span))
    alternatives = (
        tuple(replace(each, value=algebra.broadcast(each.value, shape)) for each in alternative)
        for alternative in clause
    )
    return Disjunction(tuple(alternatives), label)
