"""Expressions to polynomials. Each atom becomes an unknown above it, and curvature is checked on the way."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, Matrix
from spdsl.base.errors import ModelError, Span
from spdsl.base.limits import require_memory
from spdsl.conic.affine import BYTES_PER_ENTRY, Affine
from spdsl.model import atoms
from spdsl.model.nodes import Apply, Chain, Constant, Gather, Node, Shape, Sum, Times, Total, Transposed, walk
from spdsl.model.values import factor_of, value_of
from spdsl.passes.form import Epigraph, QuadraticRow
from spdsl.passes.polynomial import Polynomial
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.roots import as_norms
from spdsl.passes.unknowns import Unknowns

REMEMBERED = 20  # atoms that a new one is compared with, so that one written twice is lowered once
Shaped = tuple[Polynomial, Shape]


class Lowering:
    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.lowered: dict[Node, Polynomial] = {}
        self.epigraphs: list[Epigraph] = []
        self.quadratics: list[QuadraticRow] = []
        self.domains: list[Affine] = []  # <= 0 where the atoms are defined; as rows, points are polished onto them

    def __call__(self, root: Node) -> Polynomial:
        for node in walk([root], skip=self.lowered):
            if not node.constant:
                try:
                    self.lowered[node] = self._lower(node)
                except ModelError as error:
                    error.span = error.span or node.span
                    raise
        return self._operand(root.original, root.shape)

    def require_pushed_down(self, rows: Affine, span: Span, both_ways: bool = False) -> None:
        """Refuse merged rows that would gain from a larger atom: the model would not be what its epigraph says."""
        curved = np.flatnonzero((self.unknowns["owner"] >= 0)[rows.cols]) if self.unknowns.owners else NO_INDEX
        wrong = curved if both_ways else curved[rows.vals[curved] < 0]
        if not len(wrong):
            return
        owner = self.unknowns.owner_of(rows.cols[wrong[0]])
        text, place = owner.span.text, owner.span if span.start <= owner.span.start <= span.end else span
        if isinstance(owner.atom, atoms.Count):
            hint = f"minimise it, or write {text} <= k: tiny values raise a count at no cost"
            if isinstance(owner.atom, atoms.Nonzero):
                hint += ". For a rule on which entries are used, put it on binaries z with z == 0 => x == 0"
            raise ModelError(f"{text} can only be pushed down", place, hint)
        hint = "minimise a convex function or bound it from above; maximise a concave one or bound it from below"
        if isinstance(owner.atom, atoms.Norm2) and owner.is_scalar:
            hint = f"square it: {text}^2 is a quadratic, which may stand anywhere"
        raise ModelError(
            f"{text} makes this {'equation ' * both_ways}non-convex".replace("this non", "the model non"), place, hint
        )

    def _operand(self, node: Node, shape: Shape) -> Polynomial:
        if node.constant:
            return Polynomial(Affine.constant(np.broadcast_to(value_of(node), shape)))
        return self.lowered[node] if node.shape == shape else self.lowered[node][np.broadcast_to(node.places(), shape)]

    def _lower(self, node: Node) -> Polynomial:
        require_memory(BYTES_PER_ENTRY * float(node.size), node.span.text)
        parts = node.operands
        match node:
            case Sum(signs=signs):
                return Polynomial.total(
                    [self._operand(part, node.shape) * sign for part, sign in zip(parts, signs, strict=True)]
                )
            case Times():
                data, other = sorted(parts, key=lambda part: not part.constant)
                if not data.constant:
                    return Polynomial.product(*(self._factor(self._operand(part, node.shape)) for part in parts))
                scale = value_of(data)
                return self._operand(other, node.shape) * (
                    float(scale.item()) if scale.size == 1 else np.broadcast_to(scale, node.shape).ravel()
                )
            case Chain():
                return self._chain(node)
            case Transposed():
                return _transposed((self.lowered[parts[0]], parts[0].shape))[0]
            case Gather(index=index):
                return Polynomial.stack([self._operand(part, part.shape) for part in parts])[index]
            case Total(target=target):
                return self.lowered[parts[0]].mapped(lambda rows: rows.scatter(target, node.size))
        assert isinstance(node, Apply)
        return self._apply(node, self.lowered[parts[0]])

    def _factor(self, polynomial: Polynomial) -> Affine:
        """A polynomial that is about to be multiplied by an unknown."""
        if polynomial.products:
            raise ModelError("this is of degree three or more", hint="expressions may be at most quadratic")
        used = polynomial.linear.variables
        if (curved := self.unknowns.curved(used)).any():
            owner = self.unknowns.owner_of(used[curved][0])
            raise ModelError(f"{owner.span.text} can be multiplied only by data", hint="to square it, write ^2")
        return polynomial.linear

    def _chain(self, node: Chain) -> Polynomial:
        factors = node.operands
        varying = [at for at, factor in enumerate(factors) if not factor.constant]
        if len(varying) == 1:
            return self._around(factors, varying[0])[0]
        if len(varying) > 2:
            raise ModelError("this is of degree three or more", hint="expressions may be at most quadratic")
        first, second = varying
        # Cutting x' A' A x in the middle leaves a sum of squares; otherwise the narrowest cut has the fewest terms.
        cut = min(range(second, first, -1), key=lambda at: (2 * at != first + second + 1, factors[at].shape[1]))
        middle = (first + second) // 2  # a diagonal D in x' A' D A x only weights those squares
        weights = _sparse_diagonal(factors[middle]) if first + 1 < middle == second + first - middle else None
        cut, skipped = (cut, 0) if weights is None else (middle, 1)
        (left, (left_batch, rows, inner)), (right, (right_batch, _, columns)) = (
            self._around(factors[:cut], first),
            self._around(factors[cut + skipped :], second - cut - skipped),
        )
        shape = (node.shape[0], rows, columns, inner)
        require_memory(BYTES_PER_ENTRY * np.prod(shape, dtype=float), node.span.text)
        left_places = np.arange(len(left)).reshape(left_batch, rows, 1, inner)
        right_places = np.arange(len(right)).reshape(right_batch, 1, inner, columns).swapaxes(2, 3)
        terms = Polynomial.product(
            self._factor(left)[np.broadcast_to(left_places, shape)],
            self._factor(right)[np.broadcast_to(right_places, shape)],
        )
        terms = terms if weights is None else terms * np.broadcast_to(weights, shape).ravel()
        return terms.mapped(lambda part: part.scatter(np.arange(len(part)) // inner, node.size))

    def _around(self, factors: Sequence[Node], at: int) -> Shaped:
        """A product in which only factor `at` is not data."""
        shaped = self.lowered[factors[at]], factors[at].shape
        before, after = (
            [factor_of(factor) for factor in factors[:at]],
            [factor_of(factor) for factor in factors[at + 1 :]],
        )
        if (
            len(before) == len(after) == 1
            and shaped[1][0] == before[0].shape[-2] == after[0].shape[-1] == 1
            and before[0].ndim == after[0].ndim == 3
        ):
            require_memory(16.0 * max(len(before[0]), len(after[0])) * len(shaped[0]), "this product")
            weights = before[0].swapaxes(1, 2) * after[0].swapaxes(1, 2)  # a' P b is one weighted sum of P's entries
            return _multiplied(weights.reshape(len(weights), 1, -1), (shaped[0], (1, len(shaped[0]), 1)))
        for matrix in reversed(before):
            shaped = _multiplied(matrix, shaped)
        for matrix in after:
            shaped = _transposed(
                _multiplied(matrix.T if matrix.ndim == 2 else matrix.swapaxes(1, 2), _transposed(shaped))
            )
        return shaped

    def _apply(self, node: Apply, argument: Polynomial) -> Polynomial:
        atom = node.atom
        if isinstance(atom, atoms.Determinant | atoms.Inverse):
            whole = "log(det(X))" if isinstance(atom, atoms.Determinant) else "trace(inv(X))"
            raise ModelError(f"{node.span.text} depends on an unknown, so it can stand only as in {whole}")
        if isinstance(atom, atoms.SquareRoot):
            return Polynomial(self._square_root(node, argument.merged()))
        if isinstance(atom, atoms.SumSquares) and self.is_affine(argument):
            rows = argument.linear
            return Polynomial.product(rows, rows).mapped(lambda part: part.scatter(atom.groups, atom.count))
        if isinstance(atom, atoms.Nonzero):
            return Polynomial(self._counted(node, atom, argument))
        rows = self._argument(node, atom, argument)
        if isinstance(atom, atoms.LogSumExp) and (pairs := against_constants(atom, rows)):
            logistic = atoms.Logistic(np.arange(atom.count), atom.count)
            return Polynomial(self._above(node, logistic, pairs[0] - pairs[1]) + pairs[1])
        return Polynomial(self._above(node, atom, rows))

    def _counted(self, node: Apply, atom: atoms.Nonzero, argument: Polynomial) -> Affine:
        """Under `pos` an entry may be convex, since only a larger one could raise the count."""
        unknowns, one_sided = self.unknowns, np.broadcast_to(atom.one_sided, len(argument))
        rising = one_sided.all() or (one_sided.any() and self.is_affine(argument[np.flatnonzero(~one_sided)].merged()))
        rows = self._argument(node, atoms.Maximum(atom.groups, atom.count) if rising else atom, argument)
        return unknowns.indicators(
            rows, atom.groups, atom.count, one_sided, (unknowns["lower"], unknowns["upper"]), node
        )

    def is_affine(self, argument: Polynomial) -> bool:
        return not argument.products and not self.unknowns.curved(argument.linear.variables).any()

    def _above(self, node: Apply, atom: atoms.Atom, rows: Affine) -> Affine:
        """Unknowns that lie above the atom of these rows."""
        unknowns = self.unknowns
        for earlier in self.epigraphs[-REMEMBERED:]:
            if earlier.atom.is_like(atom) and earlier.argument.same_as(rows):
                return Affine.of(earlier.output)
        # Only the sign is kept: it is what the curvature rules need, and a solver is better off without the rest.
        ends = rows.interval(unknowns["lower"], unknowns["upper"])
        most = min(atom.shape) if isinstance(atom, atoms.Rank) else np.inf
        output = unknowns.add(atom.count, np.where(atom.interval(*ends)[0] >= 0, 0.0, -np.inf), most, owner=node)
        negated = atom.maths.startswith("-")  # then the user's text is concave, and is not what the output lies above
        label = atom.maths.format(node.operands[0].span.text) if negated else node.span.text
        self.epigraphs.append(Epigraph(atom, output, rows, label))
        if atom.domain == "nonneg":
            self.domains.append(-rows[np.flatnonzero(ends[0] < 0)].merged())
        return Affine.of(output)

    def _square_root(self, node: Apply, argument: Polynomial) -> Affine:
        """A norm in each entry that is a sum of squares, and a concave root in the others."""
        norms, parts = as_norms(argument, self.unknowns), []
        if norms:
            lengths = [len(rows) for rows in norms.values()]
            norm = atoms.Norm2(np.repeat(np.arange(len(norms)), lengths), len(norms))
            above = self._above(node, norm, Affine.stack(list(norms.values())))
            parts.append(above.scatter(np.array(list(norms)), len(argument)))
        if len(rest := np.setdiff1d(np.arange(len(argument)), list(norms))):
            root = atoms.NegativeRoot(np.arange(len(rest)), len(rest), exponent=np.full(len(rest), 0.5))
            try:
                rows = self._argument(node, root, argument[rest])
            except ModelError as error:
                error.hint = "sqrt takes a sum of squares, x' * S * x with S semidefinite, or a concave argument"
                raise
            parts.append(-self._above(node, root, rows).scatter(rest, len(argument)))
        return Affine.total(parts)

    def _argument(self, node: Apply, atom: atoms.Atom, argument: Polynomial) -> Affine:
        """Affine rows at which the atom is no less than at the argument, and can come down to that."""
        if self.is_affine(argument):
            rows = argument.linear
        elif atom.accepts == "affine":
            raise ModelError(
                f"the argument of {node.span.text} must be affine",
                hint="give it a variable, and tie the two by a constraint",
            )
        elif atom.accepts == "falling":
            rows = -self._convex_argument(node, atom, argument * -1.0)
        else:
            rows = self._convex_argument(node, atom, argument)
        require_finite(rows.is_finite(), node.span)
        return rows

    def _convex_argument(self, node: Apply, atom: atoms.Atom, argument: Polynomial) -> Affine:
        """Rows that lie above a curved argument, where the atom rises with it."""
        unknowns, argument = self.unknowns, argument.merged()
        rows, quadratic = argument.linear, np.flatnonzero(argument.quadratic_rows())
        for row in quadratic:
            function = Quadratic.of(Polynomial(Affine.constant(0.0), argument[np.array([row])].products))
            require_finite(function.is_finite(), node.span)
            if function.squares is None:
                hint = "give the quadratic a variable, and tie the two by a constraint"
                if isinstance(atom, atoms.Maximum):
                    hint += "; for a capped loss min(e^2, c), minimise (e - o)^2 + c * card(o) with a new unknown o"
                raise ModelError(f"a quadratic inside {node.span.text} must bend the same way as it does", hint=hint)
            rest = function.squares[1]
            above = Affine.of(unknowns.add(1, -np.inf if rest.count or rest.const[0] < 0 else 0.0, owner=node))
            self.quadratics.append(QuadraticRow(function.plus(-above), False, node.span.text))
            rows = rows + above.scatter(np.array([row]), len(rows))
        if atom.accepts in ("by sign", "nonneg"):
            least, most = rows.interval(unknowns["lower"], unknowns["upper"])
            bent = ~rows.within(unknowns["owner"] < 0)
            if (bent & (least < 0) & ((most > 0) | (atom.accepts == "nonneg"))).any():
                hint = "the argument must be affine, or convex and nonnegative"
                raise ModelError(f"{node.span.text} is neither convex nor concave", hint=hint)
            rows = rows * np.where(bent & (least < 0), -1.0, 1.0)
        self.require_pushed_down(rows := rows.merged(), node.span)
        return rows


def require_finite(finite: bool, span: Span) -> None:
    if not finite:
        hint = "known(E) is the entries of E that depend on no missing value"
        raise ModelError("this depends on a missing or infinite value, or its numbers overflow", span, hint)


def against_constants(atom: atoms.Atom, rows: Affine) -> tuple[Affine, Array] | None:
    """If each group is a pair that holds a constant: the other entries, and those constants."""
    if not (np.bincount(atom.groups, minlength=atom.count) == 2).all():
        return None
    constant = rows.merged().row_counts() == 0
    others, constants = np.lexsort((constant, atom.groups)).reshape(-1, 2).T
    return (rows[others], rows.const[constants]) if constant[constants].all() else None


def _sparse_diagonal(node: Node) -> Array | None:
    if not isinstance(node, Constant) or isinstance(node.data, np.ndarray) or node.shape[1] != node.shape[2]:
        return None
    diagonal = node.data.diagonal()
    return diagonal if np.count_nonzero(diagonal) == node.data.count_nonzero() else None


def _transposed(shaped: Shaped) -> Shaped:
    polynomial, (batch, rows, columns) = shaped
    if rows > 1 and columns > 1:
        polynomial = polynomial[np.arange(len(polynomial)).reshape(batch, rows, columns).swapaxes(1, 2)]
    return polynomial, (batch, columns, rows)


def _multiplied(matrix: Matrix, shaped: Shaped) -> Shaped:
    """`matrix @ polynomial`, for a batch of dense matrices or one sparse matrix."""
    polynomial, (own_batch, inner, columns) = shaped
    height = matrix.shape[-2]
    flat = matrix.reshape(-1, inner) if matrix.ndim == 3 else matrix
    outer, batch = Affine.from_matrix(flat, np.arange(inner)), max(own_batch, len(matrix) if matrix.ndim == 3 else 1)
    if own_batch > 1 or columns > 1:
        copies = batch * height // len(outer)
        require_memory(BYTES_PER_ENTRY * float(outer.count) * copies * columns, "this product")
        rows = outer.rows + height * np.arange(copies)[:, None]
        cols = outer.cols + inner * (rows // height) * (own_batch > 1)
        spread = partial(np.add, np.arange(columns))
        rows, cols = spread(columns * rows[:, :, None]), spread(columns * cols[:, :, None])
        vals: Array = np.broadcast_to(outer.vals[:, None], rows.shape)
        outer = Affine(rows.ravel(), cols.ravel(), vals.ravel(), np.zeros(batch * height * columns))
    return polynomial.mapped(lambda part: part.then(outer)), (batch, height, columns)
