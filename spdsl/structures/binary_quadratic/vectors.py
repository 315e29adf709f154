"""The semidefinite relaxation, with a unit vector for each spin: `X = V V'`, for a V of few columns.

Momentum steps on V and short steps on the multipliers go on together, on an augmented Lagrangian. The two circle the
solution, so the dual point is an average over a round. All is in single precision, as the bound is worked out apart.
Numbers are in units in which a spin's couplings usually have a norm of 1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import compiled, helper, summing_helper
from spdsl.search.node import Certificate
from spdsl.structures.binary_quadratic.cuts import SINGLE, Cuts, separated
from spdsl.structures.binary_quadratic.spins import Subproblem

COLUMNS = 4.5  # times the root of the count of spins; with fewer, the dual point stays far from the primal value
MOST_COLUMNS = 96  # a step's cost grows with them
JOLT = 1e-3  # at each node, so that columns that the parent had no use for come back
STEP, MOMENTUM = SINGLE(2.0), SINGLE(0.9)  # the step is over the stiffness; from 3.8 it would diverge
DUAL_STEP = SINGLE(0.07)  # past `1 - MOMENTUM` the circling no longer dies down
# The penalties on a cut, an equation times a spin, and an inequality's products together; and what a cut and a row add
# to a spin's stiffness. All were tuned on cuts, QUBOs, subgraphs, knapsacks and assignments of 30 to 250 spins.
CUT_PENALTY, EQUATION_PENALTY, INEQUALITY_PENALTY = SINGLE(0.5), SINGLE(0.2), SINGLE(15.0)
CUT_STIFFNESS, ROW_STIFFNESS = 0.15, 5.0
PIECE_EFFORT = 0.03  # between looks at the clock
FADED = 1e-20  # a smaller multiplier is set to zero, or it would fade into the slow subnormal numbers
POWER_STEPS = 8  # the stiffness need only be rough


@dataclass(frozen=True, eq=False)
class Iterate:
    """In terms of all the spins, so that a child can start from its parent's."""

    vectors: Array
    cuts: Cuts
    products: Array  # for each row, the multipliers of its products with `1 + s_i` and `1 - s_i`; or just with s_i

    @staticmethod
    def first(count: int, rows: int, random: np.random.Generator) -> "Iterate":
        columns = min(8 * int(np.ceil(COLUMNS * count**0.5 / 8)), MOST_COLUMNS)
        vectors = random.standard_normal((count, columns), SINGLE)
        return Iterate(vectors, Cuts.empty(), np.zeros((2, rows, count), SINGLE))


class Descent:
    def __init__(
        self, problem: Subproblem, unit: float, start: Iterate, random: np.random.Generator, weight: float = 1.0
    ) -> None:
        """`weight` is that of the equations' squares."""
        self.problem, self.unit, self.start, self.random = problem, unit, start, random
        self._lengths = np.maximum(np.linalg.norm(problem.rows[:, 1:], axis=1, keepdims=True), 1.0)
        if len(problem.rows) > 1:  # rows that point the same way share their penalty
            self._lengths *= max(np.linalg.norm(problem.rows[:, 1:] / self._lengths, 2), 1.0)
        self.rows = np.ascontiguousarray(problem.rows / self._lengths, SINGLE)
        # The equations' squares are 0 at any point, and draw the vectors to them.
        squares = self.rows.T @ (self.rows * problem.is_equation[:, None])
        self.matrix = (problem.matrix / unit + weight * squares).astype(SINGLE)
        self._diagonal = self.matrix.diagonal().astype(float)
        np.fill_diagonal(self.matrix, 0.0)
        self._stiffness = _stiffness(self.matrix) + ROW_STIFFNESS * (self.rows**2).sum(axis=0)
        self.vectors = start.vectors[problem.kept]
        self.vectors += JOLT * random.standard_normal(self.vectors.shape, SINGLE)
        self.vectors /= np.linalg.norm(self.vectors, axis=1, keepdims=True)
        self._velocity, self.cuts = np.zeros_like(self.vectors), start.cuts.renamed(problem.place, problem.sign)
        self._products = np.ascontiguousarray(start.products[:, :, problem.kept])

    def run(self, iterations: int) -> Iterator[float]:
        """One round. It yields the effort of each piece."""
        cuts, sizes, (side, columns) = self.cuts, self.cuts.sizes, self.vectors.shape
        self._means = np.zeros(side, SINGLE), np.zeros(len(cuts), SINGLE), np.zeros_like(self.rows)
        self._products[np.abs(self._products) < FADED] = 0
        load = np.bincount(cuts.members[cuts.signs != 0], minlength=side)
        motion = self.vectors, self._velocity, (self._stiffness + CUT_STIFFNESS * load).astype(SINGLE)
        linear = self.rows, self.problem.is_equation, self._products
        # Weights that fade at both ends cancel more of the circling than equal ones do.
        shares = np.arange(1, iterations + 1, dtype=SINGLE) * np.arange(iterations, 0, -1, dtype=SINGLE)
        # Effort: an iteration's matrix products, and its pass over each cut's pairs.
        each = 2e-6 + side**2 * (6e-10 + 3e-11 * (columns + 2 * len(self.rows))) + 6e-10 * float(sizes @ sizes)
        for piece in np.array_split(shares / shares.sum(), min(iterations, 1 + int(iterations * each / PIECE_EFFORT))):
            inequalities = cuts.members, cuts.signs, sizes, cuts.multipliers
            compiled(_descend)(self.matrix, motion, inequalities, linear, self._means, piece)
            yield 1e-4 + each * len(piece)

    def estimate(self) -> float:
        """Of the relaxation's value with the last round's cuts."""
        shifts, multipliers, _ = self._means
        value = (shifts + self._diagonal).sum() - multipliers.astype(float) @ (self.cuts.sizes - 1)
        return float(self.problem.constant + self.unit * value)

    def dual_point(self) -> Certificate:
        """Of the last round."""
        kept, count, (shifts, multipliers, factors) = self.problem.kept, len(self.problem.place), self._means
        cuts = replace(self.cuts, multipliers=multipliers)[multipliers > 0].renamed(kept, np.ones(count))
        all_shifts, all_factors = np.zeros(count, SINGLE), np.zeros((len(factors), count), SINGLE)
        all_shifts[kept], all_factors[:, kept] = shifts + self._diagonal, factors / self._lengths
        return {"kind": "dual", "unit": self.unit, "shifts": all_shifts, "factors": all_factors, **vars(cuts)}

    def separate(self) -> float:
        """Returns its effort."""
        self.cuts = separated(self.cuts, self.vectors @ self.vectors.T, self.random)
        return 4e-4 + 1e-7 * len(self.vectors) ** 2

    def iterate(self) -> Iterate:
        kept, vectors, products = self.problem.kept, self.start.vectors.copy(), self.start.products.copy()
        vectors[kept], products[:, :, kept] = self.vectors, self._products
        return Iterate(vectors, self.cuts.renamed(kept, np.ones(len(kept))), products)


def _stiffness(matrix: Array) -> Array:
    """A diagonal that is about as large as the matrix, in the semidefinite order."""
    norms = np.linalg.norm(matrix, axis=1) + SINGLE(0.1)
    probe = np.cos(np.arange(len(matrix), dtype=SINGLE)) + 1
    for _ in range(POWER_STEPS):
        probe = (matrix @ (probe / np.linalg.norm(probe))) / norms + SINGLE(1e-9)
    return norms * max(np.linalg.norm(probe), 1.0)


def _descend(
    matrix: Array,
    motion: tuple[Array, ...],
    cuts: tuple[Array, ...],
    linear: tuple[Array, ...],
    means: tuple[Array, ...],
    shares: Array,
) -> None:
    """One iteration for each share, with which its dual point goes into the means."""
    (members, signs, sizes, multipliers), vectors, rows, side = cuts, motion[0], linear[0], len(matrix)
    gram, taken, priced = np.empty_like(matrix), np.empty_like(matrix), np.empty_like(matrix)
    flat_gram, flat_taken, gradient = gram.reshape(-1), taken.reshape(-1), np.empty_like(vectors)
    cells, pair_signs, ends = _pairs(members, signs, sizes, side)
    for share in shares:
        np.dot(vectors, vectors.T, gram)
        taken[:] = 0  # with its transpose, what the multipliers take off the matrix
        if len(rows):
            factors = _row_factors(np.dot(rows, gram), linear[1], linear[2])
            np.dot(rows.T, factors * SINGLE(0.5), taken)
            means[2][:] += share * factors
        for cut in range(len(sizes)):
            total = SINGLE(0)
            for at in range(ends[cut], ends[cut + 1]):
                total += pair_signs[at] * flat_gram[cells[at]]
            trial = max(multipliers[cut] - CUT_PENALTY * (SINGLE(0.5) + total / SINGLE(sizes[cut] - 1)), SINGLE(0))
            multipliers[cut] += DUAL_STEP * (trial - multipliers[cut])
            means[1][cut] += share * trial
            if trial > 0:
                for at in range(ends[cut], ends[cut + 1]):
                    flat_taken[cells[at]] += pair_signs[at] * trial
        for i in range(side):
            for j in range(side):
                priced[i, j] = matrix[i, j] - taken[i, j] - taken[j, i]
        np.dot(priced, vectors, gradient)
        _move(vectors, motion[1], motion[2], gradient, means[0], share)


@helper
def _pairs(members: Array, signs: Array, sizes: Array, side: int) -> tuple[Array, Array, Array]:
    """For each pair in each cut, its place in the flat matrix and its sign; and where each cut's pairs end."""
    count, at = (sizes * (sizes - 1)).sum() // 2, 0
    cells, pair_signs, ends = np.empty(count, np.uint32), np.empty(count, SINGLE), np.zeros(len(sizes) + 1, np.uint32)
    for cut in range(len(sizes)):
        for a in range(sizes[cut]):
            for b in range(a):
                cells[at], pair_signs[at] = members[cut, a] * side + members[cut, b], signs[cut, a] * signs[cut, b]
                at += 1
        ends[cut + 1] = at
    return cells, pair_signs, ends


@helper
def _row_factors(images: Array, is_equation: Array, products: Array) -> Array:
    """The linear form that each row is multiplied by. It also moves the multipliers."""
    factors, side = np.zeros_like(images), images.shape[1]
    for row in range(len(images)):
        for spin in range(side if is_equation[row] else 0):
            factors[row, spin] = products[0, row, spin] - EQUATION_PENALTY * images[row, spin]
            products[0, row, spin] += DUAL_STEP * (factors[row, spin] - products[0, row, spin])
        for way, sign in enumerate((SINGLE(1), SINGLE(-1))):
            for spin in range(1, 0 if is_equation[row] else side):
                value = (images[row, 0] + sign * images[row, spin]) / SINGLE(side)
                trial = max(products[way, row, spin] - INEQUALITY_PENALTY * value, SINGLE(0))
                products[way, row, spin] += DUAL_STEP * (trial - products[way, row, spin])
                factors[row, 0] += trial
                factors[row, spin] += sign * trial
    return factors


@summing_helper
def _move(vectors: Array, velocity: Array, stiffness: Array, gradient: Array, shifts: Array, share: float) -> None:
    """A step along each sphere. The gradient's part along the vector is the multiplier of its unit length."""
    for spin in range(len(vectors)):
        along = squares = SINGLE(0)
        for at in range(vectors.shape[1]):
            along += gradient[spin, at] * vectors[spin, at]
        shifts[spin] += share * along
        step = STEP / (abs(along) + stiffness[spin])
        for at in range(vectors.shape[1]):
            moved = vectors[spin, at] + MOMENTUM * velocity[spin, at]
            moved -= step * (gradient[spin, at] - along * vectors[spin, at])
            gradient[spin, at], squares = moved, squares + moved * moved
        scale = SINGLE(1) / np.sqrt(squares)
        for at in range(vectors.shape[1]):
            velocity[spin, at] = scale * gradient[spin, at] - vectors[spin, at]
            vectors[spin, at] = scale * gradient[spin, at]
