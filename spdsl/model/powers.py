"""`^`, `.^` and `sqrt`."""

from collections.abc import Callable

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError, Span
from spdsl.model import algebra, atoms, logarithms
from spdsl.model.algebra import constant, entrywise, negate
from spdsl.model.arguments import data_of
from spdsl.model.nodes import Apply, Node
from spdsl.model.patterns import positive_terms
from spdsl.model.values import value_of

LARGEST_EXPONENT = 1e6


def sqrt(span: Span, node: Node) -> Node:
    if node.constant:
        if (value_of(node) < 0).any():
            raise ModelError("sqrt of a negative number", span)
        return constant(np.sqrt(value_of(node)), span, node.labels)
    if (terms := positive_terms(node, atoms.SumSquares)) is None:
        return entrywise(atoms.SquareRoot, [node], span)
    weights, first = terms.weights, terms.arguments[0]
    shape, offset = first.shape if first.size == weights.count else (1, weights.count, 1), np.flatnonzero(weights.const)
    entries = algebra.scaled(terms.entries(shape, span), np.sqrt(weights.vals).reshape(shape), 0.0, span)
    if len(offset):
        parts = [entries, constant(np.sqrt(weights.const[offset, None]), span)]
        entries = algebra.gather(parts, np.arange(entries.size + len(offset)).reshape(1, -1, 1), span)
    atom = atoms.Norm2(np.append(weights.rows, offset), node.size)
    return Apply(span=span, shape=node.shape, operands=(entries,), atom=atom, labels=node.labels)


def power(base: Node, exponent: Node, span: Span) -> Node:
    """Entry by entry."""
    shape = algebra.common_shape([base, exponent], span)
    if base.constant and not exponent.constant:
        if not (value_of(base) > 0).all():
            raise ModelError("only a positive number can be raised to an unknown", base.span)
        return logarithms.exp(span, algebra.times(constant(np.log(value_of(base)), span), exponent, span))
    exponents = data_of(exponent, "the exponent of an unknown")
    if base.constant:
        if not (np.isfinite(result := value_of(base) ** exponents) | np.isnan(value_of(base))).all():
            raise ModelError(f"{span.text} is not a finite real number", span)
        return constant(result, span, exponent.labels if base.is_scalar else base.labels)
    if not (np.abs(exponents) <= LARGEST_EXPONENT).all():
        raise ModelError("this exponent is missing or too large", exponent.span)
    base, exponents = algebra.broadcast(base, shape), np.broadcast_to(exponents, shape).ravel()
    kinds = np.select([applies(exponents) for applies, _ in KINDS], range(len(KINDS)))
    if (kinds == kinds[0]).all():
        return KINDS[kinds[0]][1](base, exponents, span).mentioned(span)
    places = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    parts = [
        KINDS[kinds[own[0]]][1](algebra.gather([base], own.reshape(1, -1, 1), span), exponents[own], span)
        for own in places
    ]
    return algebra.gather(parts, np.argsort(np.concatenate(places)).reshape(shape), span, base.labels)


def _above_one(base: Node, exponents: Array, span: Span) -> Node:
    if isinstance(base, Apply) and isinstance(base.atom, atoms.Magnitude) and base.operands[0].shape == base.shape:
        return entrywise(atoms.EvenPower, base.operands, span, exponent=exponents)
    return entrywise(atoms.RisingPower, [base], span, exponent=exponents)


# The first whose test an exponent passes builds its power.
KINDS: list[tuple[Callable[[Array], Array], Callable[[Node, Array, Span], Node]]] = [
    (lambda p: p == 0, lambda base, p, span: constant(np.ones(base.shape), span)),
    (lambda p: p == 1, lambda base, p, span: base),
    (lambda p: p == 2, lambda base, p, span: algebra.square(base, span)),
    (lambda p: p == 0.5, lambda base, p, span: sqrt(span, base)),
    (lambda p: p < 0, lambda base, p, span: entrywise(atoms.InversePower, [base], span, exponent=p)),
    (lambda p: p < 1, lambda base, p, span: negate(entrywise(atoms.NegativeRoot, [base], span, exponent=p), span)),
    (lambda p: p % 2 == 0, lambda base, p, span: entrywise(atoms.EvenPower, [base], span, exponent=p)),
    (lambda p: p > 1, _above_one),
]
