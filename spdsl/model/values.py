"""The value of an expression at a point, beside the size of the terms that it came from."""

from collections.abc import Iterable, Mapping

import numpy as np

from spdsl.base.arrays import Array, Matrix, dense, group_sums
from spdsl.base.limits import require_memory
from spdsl.model.atoms import COUNTS, Nonzero
from spdsl.model.nodes import Apply, Chain, Constant, Gather, Node, Sum, Times, Total, Transposed, Variable, walk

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
                    top.known_value = _compute(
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


class Evaluation:
    """Expressions at one point."""

    def __init__(self, roots: Iterable[Node], point: Point) -> None:
        self._values: dict[Node, Array] = {}
        self._sizes: dict[Node, Array] = {}
        with np.errstate(all="ignore"):
            for node in walk(roots):
                if isinstance(node, Variable):
                    self._values[node] = np.asarray(point[node.name], dtype=float).reshape(node.shape)
                    self._sizes[node] = np.abs(self._values[node])
                elif not node.constant:
                    self._add(node)

    def value(self, node: Node) -> Array:
        return value_of(node) if node.constant else self._values[node.original]

    def size(self, node: Node) -> Array:
        return np.abs(value_of(node)) if node.constant else self._sizes[node.original]

    def _add(self, node: Node) -> None:
        if isinstance(node, Chain):
            factors = _trimmed(
                [factor_of(part) if part.constant else self._values[part] for part in node.operands], node
            )
            self._values[node] = multiply(factors)
            self._sizes[node] = multiply(
                _trimmed(
                    [factor_of(part) if part.constant else self._sizes[part] for part in node.operands],
                    node,
                    absolute=True,
                )
            )
            return
        values, sizes = [self.value(part) for part in node.operands], [self.size(part) for part in node.operands]
        if isinstance(node, Apply):
            arguments = values[0].ravel(), sizes[0].ravel()
            self._values[node] = value = node.atom.evaluate(*arguments).reshape(node.shape)
            self._sizes[node] = (
                value if isinstance(node.atom, COUNTS) else node.atom.size(*arguments).reshape(node.shape)
            )
        else:
            self._values[node] = _compute(node, values)
            self._sizes[node] = _added(sizes, node) if isinstance(node, Sum) else _compute(node, sizes)
            if isinstance(node, Times) and not any(part.constant for part in node.operands):
                self._sizes[node] = np.sqrt(self._sizes[node]) * np.sqrt(
                    np.maximum(np.abs(self._values[node]), 1e-14 * self._sizes[node])
                )


def _trimmed(factors: list[Matrix], node: Chain, absolute: bool = False) -> list[Matrix]:
    """The factors without the data that only meets zeros of a sparse point, which is most of a wide matrix."""
    for at in range(len(factors) - 1):
        left, right = factors[at], factors[at + 1]
        if left.ndim == right.ndim == 3 and left.shape[2] > 64:
            constants = node.operands[at].constant, node.operands[at + 1].constant
            if constants[0] != constants[1]:
                used = right.any(axis=(0, 2)) if constants[0] else left.any(axis=(0, 1))
                if 0 < used.sum() < len(used) / 4:
                    factors[at], factors[at + 1] = left[:, :, used], right[:, used]
    return [abs(factor) for factor in factors] if absolute else factors


def _added(terms: list[Array], node: Node) -> Array:
    return sum(terms, np.zeros(node.shape))


def _compute(node: Node, operands: list[Matrix]) -> Array:
    match node:
        case Sum(signs=signs):
            return _added([sign * term for sign, term in zip(signs, operands, strict=True)], node)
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
    entries = operands[0].ravel()
    sizes = np.zeros(len(entries)) if isinstance(node.atom, Nonzero) else np.abs(entries)
    return node.atom.evaluate(entries, sizes).reshape(node.shape)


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
