"""The language's functions and norms, in terms of atoms."""

from collections.abc import Callable
from functools import partial

import numpy as np

from spdsl.base.arrays import ROUNDING, Array
from spdsl.base.errors import ModelError, Span
from spdsl.base.limits import require_memory
from spdsl.data import preprocess
from spdsl.model import algebra, atoms, logarithms, powers, shaping
from spdsl.model.algebra import constant, entrywise, negate, reduce, total
from spdsl.model.arguments import data_of, probe, require_square, require_symmetric, sizes_of, uniform, whole_numbers
from spdsl.model.hints import function_hint
from spdsl.model.nodes import Apply, Constant, Node, describe, walk
from spdsl.model.positive_parts import without_pos
from spdsl.model.values import value_of

LARGEST_DENSE_IDENTITY = 200  # rows; a larger diagonal matrix is kept sparse, which loads SciPy


def norm(kind: str, node: Node, span: Span) -> Node:
    match kind:
        case "0":
            return _card(span, node)
        case "1":
            return total(entrywise(atoms.Magnitude, [node], span), span)
        case "inf":
            return reduce(atoms.Magnitude, node, span)
    if kind == "F" or node.is_vector:
        return reduce(atoms.Norm2, algebra.without_zeros(node), span)
    return reduce(atoms.Nuclear if kind == "*" else atoms.Spectral, node, span)


def _huber(span: Span, node: Node, threshold: Node | None = None) -> Node:
    threshold = threshold or constant(1.0, span)
    values, shape = data_of(threshold, "a threshold"), algebra.common_shape([node, threshold], span)
    if not ((values > 0) & (values < np.inf)).all():
        raise ModelError("the threshold of huber must be positive", threshold.span)
    each = np.broadcast_to(values, shape).ravel()
    return entrywise(atoms.Huber, [algebra.broadcast(node, shape)], span, threshold=each)


def _card(span: Span, node: Node, groups: Node | None = None) -> Node:
    if groups is None:
        node, one_sided = without_pos(node)
        return total(entrywise(atoms.Nonzero, [node], span, one_sided=one_sided), span)
    numbers = whole_numbers(groups, "a group number")
    if numbers.size != node.size // node.shape[0]:
        raise ModelError(
            f"{node.span.text} is {describe(node.shape)} but there are groups for {numbers.size} entries", span
        )
    return _count_groups(span, node, np.unique(numbers.ravel(), return_inverse=True)[1])


def _card_rows(span: Span, node: Node) -> Node:
    return _count_groups(span, node, np.repeat(np.arange(node.shape[1]), node.shape[2]))


def _count_groups(span: Span, node: Node, groups: Array) -> Node:
    batch, count = node.shape[0], int(groups.max()) + 1
    node, one_sided = without_pos(node)
    atom = atoms.Nonzero((groups + count * np.arange(batch)[:, None]).ravel(), batch * count, one_sided=one_sided)
    return total(Apply(span=span, shape=(batch, count, 1), operands=(node,), atom=atom), span)


def _max(span: Span, *nodes: Node) -> Node:
    return reduce(atoms.Maximum, nodes[0], span) if len(nodes) == 1 else entrywise(atoms.Maximum, nodes, span)


def _min(span: Span, *nodes: Node) -> Node:
    return negate(_max(span, *(negate(node, node.span) for node in nodes)), span)


def _lambda_max(span: Span, node: Node) -> Node:
    require_symmetric(node, "an eigenvalue")
    return reduce(atoms.LambdaMax, node, span)


def _trace(span: Span, node: Node) -> Node:
    require_square(node, "trace")
    scales, core = algebra.split_scale(node)
    if isinstance(core, Apply) and isinstance(core.atom, atoms.Inverse):
        matrix = core.operands[0].mentioned(core.span)
        require_symmetric(matrix, "the trace of an inverse")
        return algebra.rescale(scales, reduce(atoms.InverseTrace, matrix, span), span)
    return algebra.trace(node, span)


def _det(span: Span, node: Node) -> Node:
    require_square(node, "det")
    return reduce(atoms.Determinant, node, span)


def _inv(span: Span, node: Node) -> Node:
    require_square(node, "inv")
    if not node.constant:
        inverse = atoms.Inverse(algebra.by_batch(node), node.shape[0], node.shape[1:])
        return Apply(span=span, shape=node.shape, operands=(node,), atom=inverse)
    require_memory(48.0 * node.size, span.text, span)
    matrices = value_of(node)
    try:
        inverses = np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        inverses = np.full(node.shape, np.inf)
    # Its condition, as far as scaling rows and columns cannot mend it: the trace of |inv(A)| |A|.
    condition = np.abs(inverses * matrices.swapaxes(1, 2)).sum(axis=(1, 2))
    if not (condition < 1 / ROUNDING).all() and np.isfinite(matrices).all():
        raise ModelError(f"{node.span.text} is singular, to rounding, so it has no inverse", span)
    if np.array_equal(matrices, matrices.swapaxes(1, 2)):
        inverses = (inverses + inverses.swapaxes(1, 2)) / 2
    return constant(inverses, span, (node.labels[1], node.labels[0]))


def _mean(span: Span, node: Node) -> Node:
    return algebra.times(constant(1 / (node.shape[1] * node.shape[2]), span), total(node, span), span)


def _diag(span: Span, node: Node) -> Node:
    if not node.is_vector:
        require_square(node, "diag")
        return algebra.diagonal_of(node, span)
    batch, side = node.shape[0], max(node.shape[1:])
    if node.constant and batch == 1 and side > LARGEST_DENSE_IDENTITY:
        from scipy.sparse import diags_array

        return constant(diags_array(value_of(node).ravel(), format="csr"), span)
    require_memory(32.0 * batch * side * side, span.text, span)
    index = np.full((batch, side, side), node.size)
    index[:, np.arange(side), np.arange(side)] = node.places().reshape(batch, side)
    return algebra.gather([node, constant(0.0, span)], index, span)


def _known(span: Span, node: Node) -> Node:
    if algebra.is_entrywise(node):
        missing = np.zeros(node.shape, dtype=bool)
        for part in walk([node]):
            missing |= part.constant and np.isnan(value_of(part))
        if len(places := np.flatnonzero(~missing)):
            return algebra.entries_of(node, places, span)
    present = ~np.isnan(probe(node).value(node))
    if uniform(present.sum(axis=(1, 2))) == 0:
        raise ModelError(f"no entry of {node.span.text} is known", span)
    return algebra.gather([node], node.places()[present].reshape(node.shape[0], -1, 1), span)


def _filled(value: float, span: Span, *sizes: Node) -> Node:
    rows, columns = sizes_of(sizes)
    require_memory(16.0 * rows * columns, span.text, span)
    return constant(np.full((rows, columns), value), span)


def _sum_largest(span: Span, node: Node, count: Node) -> Node:
    length, largest = node.shape[1] * node.shape[2], data_of(count, "a count").ravel()
    if not count.is_scalar or not ((largest > 0) & (largest <= length)).all():
        raise ModelError(f"the count must be a number above 0 and at most {length}", count.span)
    if uniform(largest == length):
        return total(node, span)
    node = algebra.broadcast(node, (max(node.shape[0], len(largest)), *node.shape[1:]))
    return reduce(atoms.SumLargest, node, span, largest=np.broadcast_to(largest, node.shape[0]))


def _of_data(function: Callable[[Array], Array], span: Span, node: Node) -> Node:
    return constant(function(data_of(node, "the argument")), span, node.labels)


def _preprocessed(step: Callable[[Array], Array], span: Span, node: Node) -> Node:
    samples = data_of(node, "the argument")
    require_memory(24.0 * samples.size, span.text, span)
    return constant(step(samples), span, node.labels)


def _moments(scaled: bool, span: Span, node: Node) -> Node:
    """A covariance or correlation matrix, kept as F' * F. A sparse F is not centred: a last row takes off the mean."""
    if node.shape[1] < 2:
        raise ModelError(f"{span.text} needs at least two rows of samples", span)
    if isinstance(node, Constant) and preprocess.stays_sparse(node.data):
        from scipy.sparse import csr_array, diags_array, vstack

        rows, mean, _, _ = preprocess.sparse_moments(node.data, centred=True, scaled=scaled)
        stacked = constant(vstack([rows, csr_array(mean[None])], format="csr"), span, (None, node.labels[1]))
        signs = constant(diags_array(np.append(np.ones(node.shape[1]), -1.0), format="csr"), span)
        return algebra.chain([algebra.transpose(stacked, span), signs, stacked], span)
    step = preprocess.standardize if scaled else preprocess.center
    factor = _preprocessed(lambda samples: step(samples) / np.sqrt(node.shape[1] - 1), span, node)
    return algebra.chain([algebra.transpose(factor, span), factor], span)


# Each function with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Node], int, float]] = {
    "card": (_card, 1, 2),
    "card_rows": (_card_rows, 1, 1),
    "rank": (lambda span, node: reduce(atoms.Rank, node, span), 1, 1),
    "sum": (lambda span, node: total(node, span), 1, 1),
    "trace": (_trace, 1, 1),
    "diag": (_diag, 1, 1),
    "abs": (lambda span, node: entrywise(atoms.Magnitude, [node], span), 1, 1),
    "pos": (lambda span, node: _max(span, node, constant(0.0, span)), 1, 1),
    "neg": (lambda span, node: _max(span, negate(node, span), constant(0.0, span)), 1, 1),
    "max": (_max, 1, np.inf),
    "min": (_min, 1, np.inf),
    "sum_squares": (lambda span, node: reduce(atoms.SumSquares, algebra.without_zeros(node), span), 1, 1),
    "huber": (_huber, 1, 2),
    "lambda_max": (_lambda_max, 1, 1),
    "lambda_min": (lambda span, node: negate(_lambda_max(span, negate(node, node.span)), span), 1, 1),
    "known": (_known, 1, 1),
    "sum_largest": (_sum_largest, 2, 2),
    "exp": (logarithms.exp, 1, 1),
    "log": (logarithms.log, 1, 1),
    "logistic": (lambda span, node: entrywise(atoms.Logistic, [node], span), 1, 1),
    "entropy": (logarithms.entropy, 1, 1),
    "log_sum_exp": (lambda span, node: reduce(atoms.LogSumExp, node, span), 1, 1),
    "log_det": (logarithms.log_det, 1, 1),
    "det": (_det, 1, 1),
    "inv": (_inv, 1, 1),
    "sqrt": (powers.sqrt, 1, 1),
    "vec": (shaping.vec, 1, 1),
    "reshape": (shaping.reshape, 3, 3),
    "diff": (shaping.diff, 1, 2),
    "cumsum": (shaping.cumsum, 1, 1),
    "kron": (shaping.kron, 2, 2),
    "mean": (_mean, 1, 1),
    "eye": (lambda span, size: _diag(span, _filled(1.0, span, size)), 1, 1),
    "ones": (partial(_filled, 1.0), 1, 2),
    "zeros": (partial(_filled, 0.0), 1, 2),
    "sin": (partial(_of_data, np.sin), 1, 1),
    "cos": (partial(_of_data, np.cos), 1, 1),
    "cov": (partial(_moments, False), 1, 1),
    "corr": (partial(_moments, True), 1, 1),
    "center": (partial(_preprocessed, preprocess.center), 1, 1),
    "standardize": (partial(_preprocessed, preprocess.standardize), 1, 1),
    "snv": (partial(_preprocessed, preprocess.snv), 1, 1),
}


def lookup(name: str, arguments: int, span: Span) -> Callable[..., Node]:
    if name not in FUNCTIONS:
        raise ModelError(f"there is no function {name}", span, function_hint(name, FUNCTIONS))
    function, least, most = FUNCTIONS[name]
    if not least <= arguments <= most:
        allowed = (
            f"{least} argument{'s' * (least > 1)}"
            if least == most
            else f"{least} or {most if most == 2 else 'more'} arguments"
        )
        raise ModelError(f"{name} takes {allowed}, not {arguments}", span)
    return function
