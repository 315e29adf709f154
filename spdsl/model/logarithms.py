"""`exp` and `log`, and the spellings in them that stand for one atom. Those are evaluated without overflow."""

import numpy as np

from spdsl.base.arrays import ROUNDING
from spdsl.base.errors import ModelError, Span
from spdsl.model import algebra, atoms
from spdsl.model.algebra import applies, constant, entrywise, negate, scaled
from spdsl.model.arguments import require_symmetric
from spdsl.model.nodes import Apply, Node
from spdsl.model.patterns import WeightedTerms, positive_terms, same, wraps
from spdsl.model.values import value_of


def exp(span: Span, node: Node) -> Node:
    return entrywise(atoms.Exp, [node], span)


def log(span: Span, node: Node) -> Node:
    if applies(node, atoms.Determinant) and not node.constant:
        return log_det(span, node.operands[0].mentioned(node.span))
    if applies(node, atoms.Determinant):
        signs, logs = np.linalg.slogdet(value_of(node.operands[0]))
        if (signs <= 0).any():
            raise ModelError(f"{node.span.text} is not positive, so it has no logarithm", span)
        return constant(logs.reshape(-1, 1, 1), span)
    if (terms := positive_terms(node, atoms.Exp)) and (terms.weights.row_counts() > 0).all():
        return _log_of_exponentials(terms, node, span)
    _require_nonnegative(node, "log", span)
    return negate(entrywise(atoms.NegativeLog, [node], span), span)


def _log_of_exponentials(terms: WeightedTerms, node: Node, span: Span) -> Node:
    weights, shape = terms.weights, node.shape
    if weights.count == node.size:  # one exponential in each entry
        exponents, logs = terms.entries(shape, span), np.log(weights.vals).reshape(shape)
        if not weights.const.any():
            return scaled(exponents, 1.0, logs, span).mentioned(span)
        if weights.const.all():
            offsets = np.log(weights.const).reshape(shape)
            loss = entrywise(atoms.Logistic, [scaled(exponents, 1.0, logs - offsets, span)], span)
            return scaled(loss, 1.0, offsets, span)
    flat, offset = (1, weights.count, 1), np.flatnonzero(weights.const)
    entries = scaled(terms.entries(flat, span), 1.0, np.log(weights.vals).reshape(flat), span)
    if len(offset):
        entries = algebra.stack([[entries], [constant(np.log(weights.const[offset, None]), span)]], span)
    atom = atoms.LogSumExp(np.append(weights.rows, offset), node.size)
    return Apply(span=span, shape=shape, operands=(entries,), atom=atom, labels=node.labels)


def entropy(span: Span, node: Node) -> Node:
    _require_nonnegative(node, "entropy", span)
    return negate(entrywise(atoms.NegativeEntropy, [node], span), span)


def _require_nonnegative(node: Node, name: str, span: Span) -> None:
    if node.constant and (value_of(node) < 0).any():
        raise ModelError(f"{name} of a negative number", span)


def log_det(span: Span, node: Node) -> Node:
    require_symmetric(node, "the logarithm of a determinant")
    found = negate(algebra.reduce(atoms.NegativeLogDet, node, span), span)
    if node.constant and np.isinf(value_of(found)).any():
        raise ModelError(f"{node.span.text} is not positive definite", span)
    return found


def times(left: Node, right: Node, span: Span) -> Node:
    """The entrywise product. `x .* log(x)` is an entropy, with any data around either, and is 0 at 0."""
    plain = algebra.times(left, right, span)
    for factor, other in ((left, right), (right, left)):
        if not factor.constant and wraps(other, atoms.NegativeLog) and (found := _entropy_in(factor, other, span)):
            return found
        if plain.constant and any(applies(part, atoms.NegativeLog) for part in other.operands):
            vanishes = (value_of(factor) == 0) & np.isinf(value_of(other))
            return constant(np.where(vanishes, 0.0, value_of(plain)), span, plain.labels)
    return plain


def _entropy_in(factor: Node, other: Node, span: Span) -> Node | None:
    """With `other = -a log(y) + b` and `factor = k y`, their product is `-a k y log(y) + b factor`."""
    scale, logarithm, offset = algebra.peel(other)
    argument = logarithm.operands[0]
    (own_scale, own_core, own_offset), (log_scale, log_core, log_offset) = map(algebra.peel, (factor, argument))
    ratio = own_scale / log_scale
    proportional = np.abs(ratio * log_offset - own_offset) <= ROUNDING * np.abs(own_offset)
    if not (proportional.all() and same(own_core, log_core)):
        return None
    found = algebra.times(constant(-scale * ratio, span), entrywise(atoms.NegativeEntropy, [argument], span), span)
    if offset.any():
        return algebra.add([found, algebra.times(constant(offset, span), factor, span)], (1.0, 1.0), span)
    return found


def product(left: Node, right: Node, span: Span) -> Node:
    """`left * right`, in which `x' * log(x)` is an entropy too."""
    if left.is_scalar or right.is_scalar:
        return times(left, right, span)
    plain = algebra.product(left, right, span)
    if plain.is_scalar and not (left.constant or right.constant):
        turned = algebra.transpose(left, left.span)
        if wraps(turned, atoms.NegativeLog) or wraps(right, atoms.NegativeLog):
            return algebra.total(times(turned, right, span), span)
    return plain


def divisor_hint(numerator: Node, divisor: Node) -> str:
    """What to write in place of a division by an unknown."""
    text = divisor.span.text
    if positive_terms(divisor, atoms.Exp):
        return (
            "write the logarithm: for p = 1 / (1 + exp(-e)), log(p) is -logistic(-e) and log(1 - p) is -logistic(e); "
            "for a softmax it is e[i] - log_sum_exp(e)"
        )
    if numerator.constant:
        return f"where it is positive, multiply by ({text}).^-1"
    return (
        f"if scaling the unknowns leaves the ratio as it is, maximise {numerator.span.text} subject to {text} <= 1, "
        "with no other constraint on the scale, and rescale the answer; in a constraint, multiply through"
    )
