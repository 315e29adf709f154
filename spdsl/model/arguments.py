"""What a function or an index may require of its argument."""

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.errors import ModelError
from spdsl.model.evaluation import Evaluation
from spdsl.model.nodes import Node, Variable, describe, walk
from spdsl.model.values import value_of

WHOLE = 1e-9  # a constant this near a whole number is one, since arithmetic may have made it
MOST_ASYMMETRY = 1e-10  # of its terms, which rounding explains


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
    if (fractional := np.abs(values - values.round()) > WHOLE).any():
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
        if peak(value - value.swapaxes(1, 2)) > MOST_ASYMMETRY * peak(size):
            hint = "declare the matrix `symmetric`, or write (E + E') / 2"
            raise ModelError(f"{role} needs a symmetric matrix, and {node.span.text} is not", node.span, hint)


def sizes_of(nodes: tuple[Node, ...]) -> tuple[int, int]:
    """Rows and columns, from one or two arguments."""
    rows, columns = [*(uniform(whole_scalars(size, "a size", least=1)) for size in nodes), 1][:2]
    return rows, columns
