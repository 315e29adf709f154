"""Functions that rearrange or add up entries. Matrices go by columns."""

import numpy as np

from spdsl.base.errors import ModelError, Span
from spdsl.base.limits import require_memory
from spdsl.model import algebra
from spdsl.model.algebra import constant
from spdsl.model.arguments import sizes_of, uniform, whole_scalars
from spdsl.model.nodes import Node, describe
from spdsl.model.values import factor_of, value_of

LARGEST_DENSE_PRODUCT = 40_000  # entries of a Kronecker product; a larger one that is mostly zero is kept sparse
MOST_DIFFERENCES = 50


def vec(span: Span, node: Node) -> Node:
    return _by_columns(node, node.shape[1] * node.shape[2], 1, span)


def reshape(span: Span, node: Node, *sizes: Node) -> Node:
    rows, columns = sizes_of(sizes)
    if rows * columns != node.shape[1] * node.shape[2]:
        raise ModelError(f"{node.span.text} is {describe(node.shape)}, which does not fill {rows} x {columns}", span)
    return _by_columns(node, rows, columns, span)


def _by_columns(node: Node, rows: int, columns: int, span: Span) -> Node:
    if node.shape[1:] == (rows, columns):
        return node.mentioned(span)
    return algebra.gather([node], node.places().swapaxes(1, 2).reshape(-1, columns, rows).swapaxes(1, 2), span)


def _is_row(node: Node) -> bool:
    return node.shape[1] == 1 and node.shape[2] > 1 and not node.matrix


def diff(span: Span, node: Node, order: Node | None = None) -> Node:
    """Each entry less the one before: along a vector, or down a matrix's columns."""
    if _is_row(node):
        return algebra.transpose(diff(span, algebra.transpose(node, node.span), order), span)
    count = 1 if order is None else uniform(whole_scalars(order, "the order of a difference", least=0))
    if count >= node.shape[1]:
        raise ModelError(f"{node.span.text} is {describe(node.shape)}, which is too short for this difference", span)
    if count > MOST_DIFFERENCES:
        raise ModelError(f"the order of a difference can be at most {MOST_DIFFERENCES}", span)
    for _ in range(count):
        places, labels = node.places(), (None, node.labels[1])
        later, earlier = (algebra.gather([node], part, span, labels) for part in (places[:, 1:], places[:, :-1]))
        node = algebra.add([later, earlier], (1.0, -1.0), span)
    return node.mentioned(span)


def cumsum(span: Span, node: Node) -> Node:
    """Running totals: along a vector, or down a matrix's columns."""
    if _is_row(node):
        return algebra.transpose(cumsum(span, algebra.transpose(node, node.span)), span)
    if node.constant:
        return constant(np.cumsum(value_of(node), axis=1), span, node.labels)
    hint = "make the totals the unknowns, and write the steps as their diff"
    require_memory(32.0 * node.shape[1] ** 2, span.text, span, hint)
    return algebra.product(constant(np.tri(node.shape[1]), span, (node.labels[0], None)), node, span)


def kron(span: Span, left: Node, right: Node) -> Node:
    batch = max(left.shape[0], right.shape[0])
    shape = (batch, left.shape[1] * right.shape[1], left.shape[2] * right.shape[2])
    if left.constant and right.constant and batch == 1 and shape[1] * shape[2] > LARGEST_DENSE_PRODUCT:
        from scipy import sparse

        factors = [sparse.csr_array(each if each.ndim == 2 else each[0]) for each in map(factor_of, (left, right))]
        count = float(factors[0].nnz) * factors[1].nnz
        if count < shape[1] * shape[2] / 4 and all(np.isfinite(each.data).all() for each in factors):
            require_memory(48.0 * count + 8.0 * max(shape), span.text, span)
            return constant(sparse.kron(*factors, format="csr"), span)
    require_memory(64.0 * np.prod(shape, dtype=float), span.text, span)
    spread = (batch, left.shape[1], right.shape[1], left.shape[2], right.shape[2])
    first = np.broadcast_to(left.places()[:, :, None, :, None], spread).reshape(shape)
    second = np.broadcast_to(right.places()[:, None, :, None, :], spread).reshape(shape)
    return algebra.times(algebra.gather([left], first, span), algebra.gather([right], second, span), span)
