"""The values of expressions: of data alone, and of one node from those of its operands."""

from collections.abc import Mapping

import numpy as np

from spdsl.base.arrays import Array, Matrix, dense, group_sums
from spdsl.base.limits import require_memory
from spdsl.model.nodes import Apply, Chain, Constant, Gather, Node, Sum, Times, Total, Transposed

Point = Mapping[str, Array]


def value_of(node: Node) -> Array:
    """A constant expression's value. It is worked out when first asked for, and kept."""
    node = node.original
    stack = [node]
    while stack:
        top = stack[-1]
        waiting = [part for part in top.operands if part.known_value is None and not _stays_sparse(top, part)]
        if top.known_value is None and waiting:
            stack += waiting
            continue
        if top.known_value is None:
            require_memory(16.0 * top.size, top.span.text, top.span)
            if isinstance(top, Constant):
                top.known_value = dense(top.data).reshape(top.shape)
            else:
                with np.errstate(all="ignore"):
                    top.known_value = compute(
                        top, [factor_of(part) if _stays_sparse(top, part) else value_of(part) for part in top.operands]
                    )
        stack.pop()
    assert node.known_value is not None
    return node.known_value


def factor_of(node: Node) -> Matrix:
    """A constant as a factor of a product: a sparse matrix stays sparse."""
    return node.data if isinstance(node, Constant) else value_of(node)


def _stays_sparse(user: Node, operand: Node) -> bool:
    return isinstance(user, Chain) and isinstance(operand, Constant)


def compute(node: Node, operands: list[Matrix]) -> Array:
    match node:
        case Sum(signs=signs):
            return sum((sign * term for sign, term in zip(signs, operands, strict=True)), np.zeros(node.shape))
        case Times():
            return operands[0] * operands[1]
        case Chain():
            return multiply(operands)
        case Transposed():
            return operands[0].swapaxes(1, 2)
        case Gather(index=index):
            flat = [operand.ravel() for operand in operands]
            return (flat[0] if len(flat) == 1 else np.concatenate(flat))[index]
        case Total(target=target):
            return group_sums(target, operands[0].ravel(), node.size).reshape(node.shape)
    assert isinstance(node, Apply)
    return node.atom.evaluate(operands[0].ravel()).reshape(node.shape)


def multiply(factors: list[Matrix]) -> Array:
    """A product of batched or sparse matrices, smallest intermediate result first."""
    factors = list(factors)
    while len(factors) > 1:
        at = min(range(len(factors) - 1), key=lambda i: factors[i].shape[-2] * factors[i + 1].shape[-1])
        factors[at : at + 2] = [_pair(factors[at], factors[at + 1])]
    return factors[0] if factors[0].ndim == 3 else dense(factors[0])[None]


def _pair(left: Matrix, right: Matrix) -> Matrix:
    if left.ndim == right.ndim:
        return left @ right
    return np.array([left @ part for part in right] if left.ndim == 2 else [part @ right for part in left])
