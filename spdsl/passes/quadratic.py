"""One quadratic function, factored where it came so."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from spdsl.base.arrays import (
    EPS,
    NO_INDEX,
    ROUNDING,
    Array,
    Matrix,
    dense,
    group_sums,
    peak,
    safe_norms,
    times,
    triangular_factor,
)
from spdsl.base.clock import check_time
from spdsl.base.limits import require_memory
from spdsl.conic.affine import Affine
from spdsl.passes.polynomial import Polynomial

# Along a flat direction, terms of negative weight must be absent or large enough for their rounding to explain it.
ABSENT, SUBSTANTIAL = 1e-10, 1e-3
SECONDS_PER_CUBE = 1e-10  # of the side, for a dense decomposition
SMALL_PIVOT = 1e-4  # below this, eigenvectors make rows that solvers scale better than a triangle does


@dataclass(frozen=True, eq=False)
class Quadratic:
    """With `y = z[index]`: `diagonal @ y^2 + weights @ (factor @ y + offset)^2 + y @ matrix @ y + linear(z)`."""

    linear: Affine
    index: Array = field(default_factory=lambda: NO_INDEX)
    diagonal: Array = field(default_factory=lambda: np.zeros(0))
    factor: Matrix | None = None
    offset: Array = field(default_factory=lambda: np.zeros(0))
    weights: Array = field(default_factory=lambda: np.zeros(0))
    matrix: Matrix | None = None

    @staticmethod
    def of(row: Polynomial) -> "Quadratic":
        """The function in a polynomial of one row."""
        linear, singles, squares, pairs = [row.linear], [], [], []
        for group in row.products:
            mix = group.mix.merged()
            left, weights = group.left[mix.cols], mix.vals
            if not len(weights):
                continue
            if group.right is not None and (square := _as_squares(left, right := group.right[mix.cols])):
                left, weights = square[0], weights * square[1]
            elif group.right is not None:
                pairs.append((left, right, weights))
                linear.append(_cross_terms(left, right, weights))
                continue
            alone = (left.row_counts() == 1) & (left.const == 0)
            if alone.any():
                single = left[np.flatnonzero(alone)].merged()
                singles.append((single.cols, weights[alone][single.rows] * single.vals**2))
            if not alone.all():
                squares.append((left[np.flatnonzero(~alone)], weights[~alone]))
        used = [cols for cols, _ in singles] + [part.variables for part, _ in squares]
        used += [part.variables for pair in pairs for part in pair[:2]]
        index = Affine.of(np.concatenate([NO_INDEX, *used])).variables
        diagonal = sum(
            (group_sums(np.searchsorted(index, cols), vals, len(index)) for cols, vals in singles), np.zeros(len(index))
        )
        matrix = _pair_matrix(pairs, index)
        if matrix is not None and _nonzeros(matrix) == np.count_nonzero(matrix.diagonal()):
            diagonal, matrix = diagonal + matrix.diagonal(), None
        result = Quadratic(Affine.total(linear).merged(), index, diagonal, matrix=matrix)
        if squares:
            rows = Affine.stack([part for part, _ in squares])
            return replace(
                result, factor=rows.matrix(index), offset=rows.const, weights=np.concatenate([w for _, w in squares])
            )
        return (
            result
            if matrix is not None
            else replace(result, index=index[diagonal != 0], diagonal=diagonal[diagonal != 0])
        )

    @property
    def constant(self) -> float:
        return float(self.linear.const[0])

    @property
    def is_linear(self) -> bool:
        return len(self.index) == 0 and self.factor is None

    @property
    def is_diagonal(self) -> bool:
        return self.factor is None and self.matrix is None

    def is_finite(self) -> bool:
        parts = [self.diagonal, self.offset**2 * self.weights, self.curvature, np.array(self.magnitude)]
        return self.linear.is_finite() and all(np.isfinite(part).all() for part in parts)

    def plus(self, terms: Affine) -> "Quadratic":
        return replace(self, linear=(self.linear + terms).merged())

    @property
    def residuals(self) -> Affine:
        """The rows that `weights` apply to."""
        return Affine.constant([]) if self.factor is None else Affine.from_matrix(self.factor, self.index, self.offset)

    def with_residuals(self, chosen: Array) -> "Quadratic":
        """The same function, with these entries of the diagonal as rows of the factor."""
        rows = Affine.stack([self.residuals, Affine.of(self.index[chosen])])
        return replace(
            self,
            diagonal=np.where(chosen, 0.0, self.diagonal),
            factor=rows.matrix(self.index),
            offset=rows.const,
            weights=np.append(self.weights, self.diagonal[chosen]),
        )

    def scaled(self, by: float) -> "Quadratic":
        matrix = None if self.matrix is None else self.matrix * by
        return replace(
            self, linear=self.linear * by, diagonal=self.diagonal * by, weights=self.weights * by, matrix=matrix
        )

    @cached_property
    def curvature(self) -> Array:
        """The diagonal of the Hessian."""
        total = self.diagonal + (0 if self.matrix is None else self.matrix.diagonal())
        if isinstance(self.factor, np.ndarray):
            return total + np.einsum("i,ij,ij->j", self.weights, self.factor, self.factor)
        return total if self.factor is None else total + self.weights @ self.factor**2

    @cached_property
    def magnitude(self) -> float:
        """The largest coefficient."""
        entries = (
            0.0
            if self.matrix is None
            else peak(self.matrix if isinstance(self.matrix, np.ndarray) else self.matrix.data)
        )
        return float(np.max([peak(self.curvature), peak(self.linear.vals), entries]))

    def at(self, point: Array) -> float:
        own = point[self.index]
        value = self.linear.at(point)[0] + self.diagonal @ own**2
        if self.factor is not None:
            value += self.weights @ (times(self.factor, own) + self.offset) ** 2
        return float(value if self.matrix is None else value + own @ times(self.matrix, own))

    def term_size(self, point: Array) -> float:
        """The size of the terms that `at` adds up."""
        own = np.abs(point[self.index])
        size = self.linear.term_sizes(point)[0] + np.abs(self.diagonal) @ own**2
        if self.factor is not None:
            terms = times(self.factor, own, absolute=True) + np.abs(self.offset)
            residuals = np.abs(times(self.factor, point[self.index]) + self.offset)
            size += np.abs(self.weights) @ (terms * (residuals + ROUNDING * terms))
        return float(size if self.matrix is None else size + own @ times(self.matrix, own, absolute=True))

    def gradient(self, point: Array) -> Array:
        own = point[self.index]
        half = self.diagonal * own + (0 if self.matrix is None else self.matrix @ own)
        if self.factor is not None:
            half = half + (self.weights * (times(self.factor, own) + self.offset)) @ self.factor
        gradient = group_sums(self.linear.cols, self.linear.vals, len(point))
        gradient[self.index] += 2 * half
        return gradient

    @cached_property
    def hessian(self) -> Array:
        """H, in the expansion `y @ H @ y + expanded(z)`."""
        side = len(self.index)
        require_memory(24.0 * side * side, f"a {side} x {side} quadratic form")
        if self.factor is None and self.matrix is not None and not self.diagonal.any():
            return dense(self.matrix)
        whole = self.hessian_on(self.index)
        return (whole + whole.T) / 2

    def hessian_on(self, variables: Array) -> Array:
        """H's rows and columns for some unknowns, without forming the rest."""
        inside = np.isin(variables, self.index)
        own = np.searchsorted(self.index, variables[inside])
        block = np.diag(self.diagonal[own])
        if self.matrix is not None:
            block += dense(self.matrix[own][:, own])
        if self.factor is not None:
            columns = self.factor if np.array_equal(variables, self.index) else self.factor[:, own]
            if len(self.weights) and np.ptp(self.weights) == 0:  # then BLAS works out only one triangle
                block += dense(columns.T @ columns) * self.weights[0]
            else:
                block += dense(columns.T @ (columns * self.weights[:, None]))
        if inside.all():
            return block
        whole = np.zeros((len(variables), len(variables)))
        whole[np.ix_(inside, inside)] = block
        return whole

    @cached_property
    def expanded(self) -> Affine:
        if self.factor is None or not self.offset.any():
            return self.linear
        slope = 2 * (self.weights * self.offset) @ self.factor
        return (self.linear + Affine.from_matrix(slope[None], self.index) + self.weights @ self.offset**2).merged()

    @property
    def plainly_convex(self) -> bool:
        return self.matrix is None and bool((self.weights >= 0).all() and (self.diagonal >= 0).all())

    @property
    def convex(self) -> bool:
        return self.plainly_convex or self._root is not None

    @cached_property
    def squares(self) -> tuple[Affine, Affine] | None:
        """`(residuals, rest)` with the function equal to `||residuals||^2 + rest`; None unless it is convex."""
        if self.plainly_convex:
            used = np.flatnonzero(self.diagonal)
            parts = [Affine.of(self.index[used]) * np.sqrt(self.diagonal[used])]
            if self.factor is not None:
                parts.append(self.factor_rows())
            return Affine.stack(parts), self.linear
        if self._root is None:
            return None
        check_time(SECONDS_PER_CUBE * len(self.index) ** 3)
        return complete_square(self._root, self.index, np.zeros(len(self._root)), self.expanded)

    @cached_property
    def _root(self) -> Array | None:
        if (self.curvature < -EPS * self.magnitude).any():
            return None
        check_time(SECONDS_PER_CUBE * len(self.index) ** 3 / 10)
        if not ((self.weights < 0).any() or (self.diagonal < 0).any()):
            return semidefinite_root(self.hessian)
        falling = replace(
            self, diagonal=np.maximum(-self.diagonal, 0), weights=np.maximum(-self.weights, 0), matrix=None
        )
        return semidefinite_root(self.hessian, falling.hessian)

    @cached_property
    def separation(self) -> float:
        """How near its unit columns come to dependence, leaving aside dependence that is exact to rounding."""
        if not isinstance(self.factor, np.ndarray):
            return 1.0
        columns = self.factor[:, self.diagonal <= ABSENT * self.curvature]  # a ridge sets the others apart
        values = np.linalg.svd(columns / safe_norms(columns, axis=0), compute_uv=False)
        return float(values[values > ROUNDING].min(initial=1.0))

    @property
    def convex_to_rounding(self) -> bool:
        """Whether `squares` rests on taking eigenvalues that are lost in rounding to be zero."""
        root = vars(self).get("_root")  # if it was never asked for, nothing rests on it
        return root is not None and len(root) < len(self.index)

    def factor_rows(self) -> Affine:
        roots = np.sqrt(self.weights)
        if isinstance(self.factor, np.ndarray) and len(roots) > 1.5 * len(self.index) + 1:
            columns = np.column_stack([self.factor, self.offset]) * roots[:, None]
            return compressed(columns, self.index)
        return self.residuals * roots


def compressed(columns: Array, index: Array) -> Affine:
    """Triangular rows with the same sum of squares as `columns @ [z[index], 1]`."""
    short = triangular_factor(columns)
    short[np.abs(short) < 8 * EPS * np.linalg.norm(short, axis=0)] = 0.0
    return Affine.from_matrix(short[:, :-1], index, short[:, -1])


def semidefinite_root(matrix: Array, subtracted: Array | None = None) -> Array | None:
    """R of full row rank, with `R' R` equal to the matrix; None if an eigenvalue is negative beyond rounding.

    If R is square, `R' R` is certainly not above the matrix. `subtracted` is the part that came with a minus sign.
    """
    scale = np.sqrt(np.maximum(np.diag(matrix), 0.0) + (0 if subtracted is None else 2 * np.diag(subtracted)))
    if matrix[scale == 0].any():
        return None
    unit = np.outer(*[np.where(scale > 0, scale, 1.0)] * 2)
    balanced, noise = matrix / unit, 4 * (len(matrix) + 2) * EPS
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(balanced - noise * np.eye(len(matrix))).T
        if np.diag(root).min(initial=1.0) > SMALL_PIVOT:
            return root * scale
    values, vectors = np.linalg.eigh(balanced)
    noise *= max(values[-1], 1.0)
    kept = values > noise
    if values[0] < -noise:
        return None
    if subtracted is not None:
        flat = vectors[:, ~kept]
        along_flat = np.linalg.svd(flat.T @ (subtracted / unit), compute_uv=False)
        if ((along_flat > ABSENT * peak(subtracted / unit)) & (along_flat < SUBSTANTIAL)).any():
            return None
    return (vectors[:, kept] * np.sqrt(values[kept] - noise * kept.all())).T * scale


def complete_square(root: Array, index: Array, offset: Array, rest: Affine) -> tuple[Affine, Affine]:
    """Move `rest`'s terms in `index` into `||root @ y + offset||^2`, if the root's rows span them to rounding.

    The constant is lowered by what rounding may do to it, which grows with the root's condition number.
    """
    inside = np.isin(rest.cols, index)
    if inside.any() and len(root):
        slope = group_sums(np.searchsorted(index, rest.cols[inside]), rest.vals[inside], len(index))
        unit = np.linalg.norm(root, axis=0)
        unit[unit == 0] = 1.0
        shift, _, rank, values = np.linalg.lstsq((root / unit).T, slope / unit / 2)
        shift += np.linalg.lstsq((root / unit).T, (slope / 2 - shift @ root) / unit)[0]
        missed, length = np.linalg.norm((2 * shift @ root - slope) / unit), np.linalg.norm(shift)
        if rank and missed <= ROUNDING * values[0] * length:
            drift = (missed + EPS * values[0] * length) / values[rank - 1]
            margin = 2 * drift * np.linalg.norm(offset + shift) + EPS * (abs(rest.const) + length**2)
            const = rest.const - shift @ (shift + 2 * offset) - margin
            offset, rest = offset + shift, Affine(rest.rows[~inside], rest.cols[~inside], rest.vals[~inside], const)
    return Affine.from_matrix(root, index, offset), rest


def _nonzeros(matrix: Matrix) -> int:
    return int(np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.count_nonzero())


def _as_squares(left: Affine, right: Affine) -> tuple[Affine, Array] | None:
    """Rows and weights, for products such as `(w .* (x - y))' * (x - y)`. Multiplied out, their terms would cancel."""
    if not (left.const.any() and right.const.any()):
        return None
    left, right, ratios = left.merged(), right.merged(), np.zeros(len(left))
    live = np.prod([(each.row_counts() > 0) | (each.const != 0) for each in (left, right)], axis=0)  # weight not 0
    left, right = (left * live).merged(), (right * live).merged()
    if not (left.count and np.array_equal(left.rows, right.rows) and np.array_equal(left.cols, right.cols)):
        return None
    left, right = sorted((left, right), key=lambda each: np.ptp(np.log(np.abs(each.vals))))  # the unweighted one first
    ratios[left.rows] = right.vals / left.vals
    scaled, given = np.append(left.vals * ratios[left.rows], left.const * ratios), np.append(right.vals, right.const)
    return (left, ratios) if (np.abs(scaled - given) <= 2 * EPS * np.abs(given)).all() else None


def _cross_terms(left: Affine, right: Affine, weights: Array) -> Affine:
    """The part of `weights @ (left * right)` that is of degree below two."""
    parts = [Affine.constant(weights @ (left.const * right.const))]
    for one, other in ((left, right), (right, left)):
        if other.const.any():
            parts.append((one.homogeneous() * (weights * other.const)).sum())
    return Affine.total(parts)


def _pair_matrix(pairs: list[tuple[Affine, Affine, Array]], index: Array) -> Matrix | None:
    total = None
    for left, right, weights in pairs:
        if (plain := right.as_variables()) is not None:
            left, right = right, left
        else:
            plain = left.as_variables()
        product = right.matrix(index) if (weights == 1).all() else right.matrix(index) * weights[:, None]
        if plain is None or not np.array_equal(plain, index):
            product = left.matrix(index).T @ product
        total = product if total is None else total + product
    if total is None:
        return None
    total = total + total.T
    total *= 0.5
    return total if isinstance(total, np.ndarray) else total.tocsr()
