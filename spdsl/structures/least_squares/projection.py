"""What is left of the columns once some are projected out, with all that rounding can do to it accounted for.

No column is dropped for being small. One that is a combination of others is recognised entry by entry; where floating
point cannot decide a support, rational arithmetic does.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from spdsl.base.arrays import EPS, LEAST_DIVISOR, Array, triangular_factor
from spdsl.base.clock import check_time
from spdsl.base.precise import product
from spdsl.conic.duality import Bound
from spdsl.structures.least_squares.match import Squares

VANISHING = 1e-13  # of its length: a column with less than this outside the others' span may be a combination of them
CLEARLY_INDEPENDENT = 1e-6  # those others must be so, or the data are merely ill conditioned
WITHIN_ROUNDING = 1e-12  # of each entry's terms: how exact such a combination must be
MOST_TESTED = 200  # columns tested for that at one node
SHARP_ENOUGH = 1e-7  # the share of a support's value that its bound may lose before rational arithmetic takes over
MOST_RATIONAL = 30, 5e6  # columns, and products in their Gram matrix
LEAST_SHARE, MOST_SHARE = 1e-13, 1e-5  # of the Gram matrix is given up for rounding; any share is valid
SAME_MARK, LEAST_MARK = 1e-10, 1e-8  # columns whose products with one probe agree, and are not zero, may be twins


@dataclass(frozen=True, eq=False)
class Remainder:
    """The Gram matrix of some columns and then the target. It lies below the true one on every vector sparse enough."""

    gram: Array
    columns: Array
    dominated: Array  # the candidates that were left out, since they add nothing that those kept do not
    certified: bool


class Projector:
    def __init__(self, squares: Squares) -> None:
        self.squares = squares
        self._dependencies: dict[bytes, bool | None] = {}

    @cached_property
    def _units(self) -> tuple[Array, Array]:
        """The columns at unit length and then the target, with no more rows than needed; and their lengths."""
        columns = self.squares.weighted(np.arange(len(self.squares.index)))
        lengths = np.linalg.norm(columns[:, :-1], axis=0)
        columns[:, :-1] /= np.where(lengths > 0, lengths, 1.0)
        return triangular_factor(columns) if len(columns) > 2 * columns.shape[1] else columns, lengths

    @property
    def height(self) -> int:
        return len(self._units[0])

    @cached_property
    def _error(self) -> float:
        """Of an orthogonal factorisation, in each unit column."""
        return 4 * EPS * float(np.sqrt(sum(self.squares.matrix.shape)))

    def remainder(self, chosen: Array, candidates: Array, remaining: int, caution: float = 1.0) -> Remainder:
        """For vectors of up to `remaining` candidates. A checker needs half the `caution` that a search does."""
        certified, given = self.squares.certified, candidates
        prunes = self.squares.exact and not self.squares.form.ranked
        if prunes:  # then a column that adds nothing need not be tried
            twins, sure = self._twins
            idle = (twins[candidates] >= 0) & np.isin(twins[candidates], np.append(chosen, candidates))
            certified &= bool(sure[candidates[idle]].all())
            candidates = candidates[~idle & (self._units[1][candidates] > 0)]
        rest, errors, chosen, sure_chosen = self._projected(self._units[0], chosen, np.append(candidates, -1))
        lengths = np.linalg.norm(rest, axis=0)
        vanishing = np.flatnonzero((lengths[:-1] < VANISHING) & (prunes and len(chosen) < len(rest)))
        for at in vanishing[:MOST_TESTED][::-1]:
            if (exactly := self._depends(chosen, candidates[at])) is not None:
                rest, errors, lengths, candidates = (
                    np.delete(each, at, -1) for each in (rest, errors, lengths, candidates)
                )
                certified &= exactly
        # ||C z + error||^2 >= (1 - share) ||C z||^2 - ||error||^2 / share, for any share.
        count = remaining + 1
        share = caution * float(
            np.clip(np.median(errors / np.maximum(lengths, LEAST_DIVISOR)) * count**0.5, LEAST_SHARE, MOST_SHARE)
        )
        gram = (rest.T @ rest) * (1 - share)
        lowered = count * (errors**2 / share * caution**2 + caution * EPS * (sum(rest.shape) + 8) * lengths**2)
        gram.flat[:: len(gram) + 1] -= lowered
        return Remainder(
            gram, candidates, np.setdiff1d(given, candidates, assume_unique=True), certified and sure_chosen
        )

    def _projected(self, units: Array, chosen: Array, others: Array) -> tuple[Array, Array, Array, bool]:
        """The other columns' residuals, and limits on their errors; the chosen ones that count; and if that is sure."""
        rest, certified = units[:, others], True
        chosen = chosen[self._units[1][chosen] > 0]
        sizes = np.linalg.norm(rest, axis=0)
        while len(chosen):
            basis, triangle = np.linalg.qr(units[:, chosen])
            pivots = np.append(np.abs(np.diag(triangle)), np.zeros(len(chosen) - len(triangle)))
            if pivots.min() > VANISHING:
                inverse, along = np.linalg.inv(triangle), basis.T @ rest
                rest = rest - basis @ along
                drift = np.abs(inverse @ along).sum(axis=0) + np.linalg.norm(inverse) * np.linalg.norm(rest, axis=0)
                return rest, self._error * (sizes + drift), chosen, certified
            at = int(np.argmax(pivots <= VANISHING))
            if (exactly := self._depends(chosen[:at], chosen[at])) is None:
                return 0 * rest, sizes, chosen, certified
            chosen, certified = np.delete(chosen, at), certified and exactly
        return rest, self._error * sizes, chosen, certified

    @cached_property
    def _twins(self) -> tuple[Array, Array]:
        """For each column, an earlier one that it repeats but for the free columns, or -1; and whether exactly."""
        squares, counted = self.squares, self.squares.counted
        twins, sure = np.full(len(squares.index), -1), np.ones(len(squares.index), dtype=bool)
        rest, _, free, _ = self._projected(self._units[0], squares.free, counted)
        marks = np.abs(np.cos(np.arange(len(rest)) ** 2.0) @ rest) / np.maximum(np.linalg.norm(rest, axis=0), VANISHING)
        order = np.argsort(marks, kind="stable")
        for at in np.flatnonzero((np.diff(marks[order]) < SAME_MARK) & (marks[order][1:] > LEAST_MARK))[:MOST_TESTED]:
            first, second = np.sort(counted[order[at : at + 2]])
            both = self._depends(np.append(free, first), second), self._depends(np.append(free, second), first)
            if None not in both:
                twins[second], sure[second] = first, all(both)
        return twins, sure

    def _depends(self, basis: Array, column: int) -> bool | None:
        """True if the column is exactly a combination of the basis, False if it is one to rounding, and else None."""
        units, lengths = self._units
        shares = np.linalg.lstsq(units[:, basis], units[:, column])[0] if len(basis) else np.zeros(0)
        basis = basis[np.abs(shares) > CLEARLY_INDEPENDENT**2]
        if (key := np.append(basis, column).tobytes()) not in self._dependencies:
            self._dependencies[key] = None
            if len(basis) and np.linalg.svd(units[:, basis], compute_uv=False)[-1] > CLEARLY_INDEPENDENT:
                own = self.squares.weighted(np.append(basis, column))[:, :-1]
                weights = np.append(np.zeros(len(basis)), -1.0)
                for _ in range(2):
                    residual = product(own, weights[:, None]).high[:, 0]
                    weights[:-1] -= np.linalg.lstsq(own[:, :-1] / lengths[basis], residual)[0] / lengths[basis]
                residual, terms = np.abs(product(own, weights[:, None]).high[:, 0]), np.abs(own) @ np.abs(weights)
                if (residual <= WITHIN_ROUNDING * terms).all() and np.linalg.norm(residual) <= 8 * EPS * np.linalg.norm(
                    terms
                ):
                    solved = rational_fit(self.squares, np.append(basis, column))
                    self._dependencies[key] = solved is not None and solved[2] <= len(basis)
        return self._dependencies[key]

    def support_bound(self, chosen: Array, enough: float) -> tuple[Bound, Array | None]:
        """The least sum of squares on these columns. Any coefficients that rational arithmetic gave come with it."""
        rest, errors, _, certified = self._projected(self._units[0], chosen, np.array([-1]))
        length = float(np.linalg.norm(rest))
        bound = Bound(max(0.0, length - errors[0]) ** 2, certified and self.squares.certified)
        sharp = bound.value >= enough or (length > 0 and errors[0] < SHARP_ENOUGH * length)
        if (sharp and certified) or (solved := rational_fit(self.squares, chosen)) is None:
            return bound, None
        exact = Bound(solved[0] * (1 - 4 * EPS), self.squares.certified)
        return exact if exact.value >= enough else exact & bound, solved[1]


def rational_fit(squares: Squares, chosen: Array) -> tuple[float, Array, int] | None:
    """The least sum of squares, the coefficients and the rank, by Bareiss's elimination. None if there are too many."""
    count = len(chosen)
    if count > MOST_RATIONAL[0] or len(squares.target) * count**2 > MOST_RATIONAL[1]:
        return None
    check_time()
    whole, scale = _whole(
        np.vstack([np.column_stack([squares.matrix[:, chosen], squares.target]), np.eye(count, count + 1)])
    )
    weights, weight_scale = _whole(np.append(squares.weights, squares.ridge[chosen]))
    gram, previous = whole.T @ (whole * weights[:, None]), 1
    used: list[int] = []
    for at in range(count):
        if pivot := gram[at, at]:
            later = slice(at + 1, None)
            gram[later, later] = (pivot * gram[later, later] - np.outer(gram[later, at], gram[at, later])) // previous
            previous, used = pivot, [*used, at]
    solution = [Fraction(0)] * count
    for at in reversed(used):
        solution[at] = Fraction(gram[at, -1] - sum(gram[at, k] * solution[k] for k in used if k > at), gram[at, at])
    value = Fraction(gram[-1, -1], previous) * scale**2 * weight_scale
    try:
        return float(value), np.array(solution, float), len(used)
    except OverflowError:
        return None


def _whole(values: Array) -> tuple[Array, Fraction]:
    """Python integers, and the power of two that turns them into the values."""
    mantissas, exponents = np.frexp(values)
    least = int(exponents[values != 0].min(initial=0))
    shifts = np.maximum(exponents - least, 0).astype(object)
    return np.ldexp(mantissas, 53).astype(np.int64).astype(object) << shifts, Fraction(2) ** (least - 53)
