"""Exact rewrites of whole statements, made before anything is lowered."""

from dataclasses import replace

import numpy as np

from spdsl.base.errors import ModelError, Span
from spdsl.conic.affine import Affine
from spdsl.model import algebra, atoms
from spdsl.model.algebra import applies
from spdsl.model.bind import BoundModel
from spdsl.model.constraints import Constraint
from spdsl.model.nodes import Apply, Chain, Gather, Node, Sum, Total, Transposed, Variable, walk
from spdsl.passes.lower import Lowering
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.roots import as_norms
from spdsl.passes.unknowns import Unknowns


def norm_of_affine(node: Node) -> bool:
    if applies(node, atoms.SquareRoot) and not node.constant:
        return _is_sum_of_squares(node.operands[0])
    if not applies(node, atoms.Norm2):
        return False
    below = [part for part in walk(node.operands) if not part.constant]
    products = (
        part for part in below if not isinstance(part, Sum | Gather) and sum(not f.constant for f in part.operands) > 1
    )
    return not any(isinstance(part, Apply) for part in below) and next(products, None) is None


def _is_sum_of_squares(node: Node) -> bool:
    """Only the coefficients can tell, so it is lowered on unknowns of its own."""
    below = [part for part in walk([node]) if not part.constant]
    if any(isinstance(part, Apply) and not isinstance(part.atom, atoms.SumSquares) for part in below):
        return False
    trial = Lowering(Unknowns())
    for part in below:
        if isinstance(part, Variable):
            trial.lowered[part] = Polynomial(Affine.of(trial.unknowns.add(part.size)))
    try:
        return len(as_norms(trial(node).merged(), trial.unknowns)) == node.size
    except ModelError:  # the model's own lowering will report it
        return False


def squared(norm: Node, span: Span) -> Node:
    return norm.operands[0] if applies(norm, atoms.SquareRoot) else algebra.square(norm, span)


def square_norm(constraint: Constraint) -> Constraint | None:
    """`||e||_2` against a constant becomes a quadratic against its square. None if this is no such constraint."""
    if constraint.relation not in ("==", "<="):
        return None
    scale, core, offset = algebra.peel(constraint.value)
    if not norm_of_affine(core) or not scale.all():
        return None
    span, radius = constraint.span, -offset / scale
    excess = algebra.add([squared(core, span), algebra.constant(radius * np.abs(radius), span)], (1.0, -1.0), span)
    return replace(constraint, value=algebra.times(algebra.constant(np.sign(scale), span), excess, span))


def outer_products(model: BoundModel) -> dict[Variable, tuple[Constraint, Chain]]:
    """Each matrix variable X that a constraint `X == x * x'` defines."""
    found: dict[Variable, tuple[Constraint, Chain]] = {}
    for constraint in model.constraints:
        if constraint.relation == "==":
            for matrix, product in (constraint.value.operands, constraint.value.operands[::-1]):
                if isinstance(matrix, Variable) and isinstance(product, Chain) and not matrix.is_vector:
                    vector, turned = product.operands[0], product.operands[-1]
                    plain = isinstance(vector, Variable) and vector.shape[2] == 1 and len(product.operands) == 2
                    if plain and isinstance(turned, Transposed) and turned.operands[0] is vector:
                        found.setdefault(matrix, (constraint, product))
    return found


def on_the_vector(constraint: Constraint, vectors: dict[Node, Node]) -> Constraint | None:
    """With X equal to x * x': `X >> 0` and `rank(X) <= 1` say nothing, and `card(X) <= c` is `card(x) <= sqrt(c)`.

    So it is with any other measure that multiplies: the norms, and the largest entry.
    """
    scale, core, offset = algebra.peel(constraint.value.original)
    if scale.size > 1 or offset.size > 1 or scale.item() <= 0:
        return constraint
    limit, span = -offset.item() / scale.item(), constraint.span
    if constraint.relation == ">>" and core in vectors and limit == 0:
        return None
    if constraint.relation == "<=" and applies(core, atoms.Rank) and core.operands[0] in vectors and limit >= 1:
        return None
    is_limit = constraint.relation == "<=" and limit >= 0 and core.size == 1
    if is_limit and (measure := _measure_of_vector(core, vectors, span)):
        excess = algebra.add([measure, algebra.constant(np.sqrt(limit), span)], (1.0, -1.0), span)
        return replace(constraint, value=excess)
    return constraint


def _measure_of_vector(measure: Node, vectors: dict[Node, Node], span: Span) -> Node | None:
    """The function of x whose square is this function of x * x', if there is one."""
    is_summed = isinstance(measure, Total)
    applied = measure.operands[0] if is_summed else measure
    if not isinstance(applied, Apply):
        return None
    atom, matrix = applied.atom, applied.operands[0]
    if isinstance(atom, atoms.Maximum) and applies(matrix, atoms.Magnitude):
        matrix = matrix.operands[0]
    if isinstance(matrix, Gather) and len(matrix.operands) == 1:
        is_whole = np.array_equal(np.sort(matrix.index.ravel()), np.arange(matrix.operands[0].size))
        matrix = matrix.operands[0] if is_whole else matrix
    if (vector := vectors.get(matrix)) is None:
        return None
    if applied.size == 1 and isinstance(atom, atoms.Maximum | atoms.Magnitude | atoms.Norm2 | atoms.SumSquares):
        return algebra.reduce(atoms.Magnitude if isinstance(atom, atoms.Maximum) else type(atom), vector, span)
    multiplies = isinstance(atom, atoms.Magnitude) or (isinstance(atom, atoms.Nonzero) and not np.any(atom.one_sided))
    if multiplies and applied.size == matrix.size:
        return algebra.total(algebra.entrywise(type(atom), [vector], span), span)
    return None
