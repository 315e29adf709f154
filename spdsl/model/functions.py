"""The language's functions and norms, in terms of atoms."""

from collections.abc import Callable
from functools import partial

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.errors import ModelError, Span, suggestion
from spdsl.base.limits import require_memory
from spdsl.data import preprocess
from spdsl.model import algebra, atoms
from spdsl.model.algebra import constant, entrywise, negate, reduce, total
from spdsl.model.evaluation import Evaluation
from spdsl.model.nodes import Apply, Node, Variable, describe, walk
from spdsl.model.values import value_of

LARGEST_DENSE_IDENTITY = 200
ELSEWHERE = {
    "norm": "write ||x||_2, ||x||_1, ||x||_inf or ||X||_F",
    "norm1": "write ||x||_1",
    "norm2": "write ||x||_2",
    "norm_inf": "write ||x||_inf",
    "nnz": "write card(x)",
    "count_nonzero": "write card(x)",
    "quad_form": "write x' * P * x",
    "square": "write x^2, or x .* x for a vector",
    "dot": "write a' * b",
    "multiply": "write a .* b",
    "transpose": "write A'",
    "zeros": "write 0, or 0 * ones(n)",
    "mean": "write sum(x) / n",
    "maximum": "write max(a, b)",
    "minimum": "write min(a, b)",
    "tr": "write trace(X)",
}


class Ragged(Exception):
    """A shape varies within a loop. The loop is split into parts that each have one value of `keys`."""

    def __init__(self, keys: Array) -> None:
        self.keys = keys


def uniform(values: Array) -> int:
    """A size that must be the same throughout the batch."""
    if (values != values.flat[0]).any():
        raise Ragged(values.ravel())
    return int(values.flat[0])


def data_of(node: Node, role: str) -> Array:
    if not node.constant:
        raise ModelError(f"{role} must be data, but {node.span.text} depends on an unknown", node.span)
    return value_of(node)


def whole_numbers(node: Node, role: str, least: int | None = None) -> Array:
    values = data_of(node, role)
    if not (np.abs(values) < 2.0**62).all():
        raise ModelError(f"{role} is missing or too large", node.span)
    if (fractional := np.abs(values - values.round()) > 1e-9).any():
        raise ModelError(f"{role} must be a whole number, not {values[fractional][0]:g}", node.span)
    if least is not None and values.min() < least:
        raise ModelError(f"{role} must be at least {least}, not {values.min():g}", node.span)
    return values.round().astype(np.int64)


def whole_scalars(node: Node, role: str, least: int | None = None) -> Array:
    """One whole number for each pass of the loop."""
    if not node.is_scalar:
        raise ModelError(f"{role} must be a scalar, not {describe(node.shape)}", node.span)
    return whole_numbers(node, role, least).ravel()


def probe(node: Node) -> Evaluation:
    """The expression at a fixed, generic point: enough to see its symmetry and its missing entries."""
    random, point = np.random.default_rng(0), {}
    for variable in walk([node]):
        if isinstance(variable, Variable):
            values = random.uniform(1, 2, variable.shape)
            point[variable.name] = values + values.swapaxes(1, 2) if variable.symmetric else values
    return Evaluation([node], point)


def require_square(node: Node, role: str) -> None:
    if node.shape[1] != node.shape[2]:
        raise ModelError(f"{role} needs a square matrix, but {node.span.text} is {describe(node.shape)}", node.span)


def require_symmetric(node: Node, role: str) -> None:
    require_square(node, role)
    if not (isinstance(node, Variable) and node.symmetric):
        at = probe(node)
        value, size = (np.nan_to_num(part, posinf=0, neginf=0) for part in (at.value(node), at.size(node)))
        if peak(value - value.swapaxes(1, 2)) > 1e-10 * peak(size):
            hint = "declare the matrix `symmetric`, or write (E + E') / 2"
            raise ModelError(f"{role} needs a symmetric matrix, and {node.span.text} is not", node.span, hint)


def norm(kind: str, node: Node, span: Span) -> Node:
    match kind:
        case "0":
            return _card(span, node)
        case "1":
            return total(entrywise(atoms.Magnitude, [node], span), span)
        case "inf":
            return reduce(atoms.Magnitude, node, span)
    if kind == "F" or node.is_vector:
        return reduce(atoms.Norm2, node, span)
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
        return total(entrywise(atoms.Nonzero, [node], span), span)
    numbers = whole_numbers(groups, "a group number")
    if numbers.size != node.size // node.shape[0]:
        raise ModelError(f"{node.span.text} is {describe(node.shape)} but there are {numbers.size} group numbers", span)
    return _count_groups(span, node, np.unique(numbers.ravel(), return_inverse=True)[1])


def _card_rows(span: Span, node: Node) -> Node:
    return _count_groups(span, node, np.repeat(np.arange(node.shape[1]), node.shape[2]))


def _count_groups(span: Span, node: Node, groups: Array) -> Node:
    batch, count = node.shape[0], int(groups.max()) + 1
    atom = atoms.Nonzero((groups + count * np.arange(batch)[:, None]).ravel(), batch * count)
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
    return algebra.trace(node, span)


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
    present = ~np.isnan(probe(node).value(node))
    if uniform(present.sum(axis=(1, 2))) == 0:
        raise ModelError(f"no entry of {node.span.text} is known", span)
    return algebra.gather([node], node.places()[present].reshape(node.shape[0], -1, 1), span)


def _ones(span: Span, *sizes: Node) -> Node:
    rows, columns = [*(uniform(whole_scalars(size, "a size", least=1)) for size in sizes), 1][:2]
    require_memory(16.0 * rows * columns, span.text, span)
    return constant(np.ones((rows, columns)), span)


def _sqrt(span: Span, node: Node) -> Node:
    if not node.constant:
        raise ModelError("sqrt applies to data only", span, "for the root of a sum of squares, write ||e||_2")
    if (value_of(node) < 0).any():
        raise ModelError("sqrt of a negative number", span)
    return constant(np.sqrt(value_of(node)), span, node.labels)


def _preprocessed(step: Callable[[Array], Array], span: Span, node: Node) -> Node:
    samples = data_of(node, "the argument")
    require_memory(24.0 * samples.size, span.text, span)
    return constant(step(samples), span, node.labels)


def _moments(step: Callable[[Array], Array], span: Span, node: Node) -> Node:
    """A covariance or correlation matrix, kept as F' * F."""
    if node.shape[1] < 2:
        raise ModelError(f"{span.text} needs at least two rows of samples", span)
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
    "max": (_max, 1, np.inf),
    "min": (_min, 1, np.inf),
    "sum_squares": (lambda span, node: reduce(atoms.SumSquares, node, span), 1, 1),
    "huber": (_huber, 1, 2),
    "lambda_max": (_lambda_max, 1, 1),
    "lambda_min": (lambda span, node: negate(_lambda_max(span, negate(node, node.span)), span), 1, 1),
    "known": (_known, 1, 1),
    "eye": (lambda span, size: _diag(span, _ones(span, size)), 1, 1),
    "ones": (_ones, 1, 2),
    "sqrt": (_sqrt, 1, 1),
    "cov": (partial(_moments, preprocess.center), 1, 1),
    "corr": (partial(_moments, preprocess.standardize), 1, 1),
    "center": (partial(_preprocessed, preprocess.center), 1, 1),
    "standardize": (partial(_preprocessed, preprocess.standardize), 1, 1),
    "snv": (partial(_preprocessed, preprocess.snv), 1, 1),
}


def lookup(name: str, arguments: int, span: Span) -> Callable[..., Node]:
    if name not in FUNCTIONS:
        raise ModelError(f"there is no function {name}", span, ELSEWHERE.get(name) or suggestion(name, FUNCTIONS))
    function, least, most = FUNCTIONS[name]
    if not least <= arguments <= most:
        allowed = f"{least} argument" if least == most else f"{least} or {most if most == 2 else 'more'} arguments"
        raise ModelError(f"{name} takes {allowed}, not {arguments}", span)
    return function
