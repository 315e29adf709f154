"""Bounds on the unknowns that follow from the constraints, and from the objective once a point is known.

No bound is ever assumed: where none follows, it stays infinite.
"""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import EPS, ROUNDING, Array, dense, group_maxima
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.conic.duality import Bound
from spdsl.conic.intervals import are_short, implied_rows, tighten
from spdsl.passes import convex
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.quadratic import Quadratic, complete_square

LARGEST_ELLIPSOID = 1500  # unknowns; its axes take a singular value decomposition
LARGE_SYSTEM = 5000  # coefficients
SAFETY = 1e-9  # relative: each derived limit is widened by this, for rounding
NEGLIGIBLE = 1e-8  # of a bound: less than the digits that are shown of it
LEAST_EIGENVALUE = 1e-6  # of the largest; a flatter ellipsoid cannot be inverted safely
INVERSE_MARGIN = 1e-7  # relative, for the rounding in that inverse


def _without_long_rows(form: NormalForm) -> NormalForm:
    if form.equalities.count + form.inequalities.count < LARGE_SYSTEM:
        return form
    kept = [
        rows[np.flatnonzero(are_short(rows, form.lower, form.upper))] for rows in (form.equalities, form.inequalities)
    ]
    return replace(form, equalities=kept[0], inequalities=kept[1])


def linear_box(form: NormalForm) -> Box:
    """What the linear constraints give, with the atoms that are linear in disguise."""
    program = convex.start(replace(_without_long_rows(form), semidefinite=())).build(Affine.constant(0.0))
    cones = program.cones
    rows = Affine.stack([program.rows[np.arange(cones.linear)], -program.rows[np.arange(cones.zero)]])
    return _with_slacks(form, *tighten(rows, form.lower, form.upper))


def _with_slacks(form: NormalForm, lower: Array, upper: Array) -> Box:
    """No slack need be larger than the most that its rows can ask of it."""
    if not len(form.slacks) or (lower > upper).any():
        return lower, upper
    (slacks, floors), upper = form.slack_floors, upper.copy()
    sizes = np.nan_to_num(np.abs([lower, upper]), posinf=0.0).max(axis=0)
    most = floors.interval(lower, upper)[1] + ROUNDING * floors.term_sizes(sizes)
    upper[form.slacks] = np.clip(group_maxima(slacks, most, form.size, 0.0), lower, upper)[form.slacks]
    return lower, upper


def derived_box(form: NormalForm, ceiling: float = np.inf, known: Box | None = None) -> Box:
    """A box around every feasible point whose objective is at most `ceiling`."""
    rows = implied_rows(convex.start(_without_long_rows(form)).build(Affine.constant(0.0)))
    functions = [row.function for row in form.quadratics]
    if np.isfinite(ceiling):
        functions.append(form.objective.plus(Affine.constant(-ceiling)))
    ellipsoids = [_ConvexRow(function) for function in functions if function.convex]
    lower, upper = known or (form.lower, form.upper)
    for _ in range(3):
        unbounded = np.isinf(lower).sum() + np.isinf(upper).sum()
        implied = [part for ellipsoid in ellipsoids for part in ellipsoid.rows(lower, upper)]
        lower, upper = tighten(Affine.stack([rows, *implied]), lower, upper)
        if (lower > upper).any():
            break
        upper = upper.copy()
        for each in form.epigraphs:
            most = each.atom.interval(*each.argument.interval(lower, upper))[1]
            upper[each.output] = np.minimum(upper[each.output], most + SAFETY * np.abs(most))
        lower, upper = _with_slacks(form, lower, upper)
        if np.isinf(lower).sum() + np.isinf(upper).sum() in (0, unbounded):
            break
    return lower, upper


def least_objective(form: NormalForm, box: Box) -> float:
    """A bound from the signs of the objective's terms alone; or its value, if the box fixes all of them."""
    function = form.objective
    if (box[0] == box[1])[function.index].all() and len(function.index):
        point = np.where(box[0] == box[1], box[0], 0.0)
        rest = function.linear.without(box[0] == box[1]).with_const(np.zeros(1))
        return function.at(point) + _least(rest, box) - ROUNDING * function.term_size(point)
    if function.plainly_convex:
        return _least(function.linear, box)
    return _least(function.squares[1], box) if function.matrix is None and function.squares else -np.inf


def _least(row: Affine, box: Box) -> float:
    row = row.merged()
    terms = row.vals * np.where(row.vals > 0, box[0][row.cols], box[1][row.cols])
    return float(row.const[0] + terms.sum() - ROUNDING * (np.abs(terms).sum() + abs(row.const[0]) * terms.any()))


def certified_as_given(form: NormalForm, bound: Bound, value: float) -> bool:
    """Whether a bound stays certified, though eigenvalues that are lost in rounding were taken to be zero.

    It does if the points up to `value` lie in a box, within which those eigenvalues can add next to nothing.
    """
    if not bound.certified or any(row.function.convex_to_rounding for row in form.quadratics):
        return False
    if not (function := form.objective).convex_to_rounding or value == np.inf:
        return True
    reach = np.abs(np.array(derived_box(form, value + SAFETY * abs(value)))[:, function.index]).max(axis=0)
    return bool(8 * EPS * len(reach) * np.abs(function.curvature) @ reach**2 <= NEGLIGIBLE * abs(bound.value))


class _ConvexRow:
    """A convex constraint `||residuals||^2 + rest <= 0`, and how far it lets each unknown stray from its centre."""

    def __init__(self, function: Quadratic) -> None:
        assert function.squares is not None
        check_time()
        self.residuals, self.rest = function.squares
        self.axes: tuple[Affine, Array, float] | None = None
        index = function.index
        plain = function.is_diagonal and not np.isin(self.rest.cols, index).any()
        if plain or not 0 < len(index) <= min(len(self.residuals), LARGEST_ELLIPSOID):
            return
        root = dense(self.residuals.matrix(index))
        self.residuals, self.rest = complete_square(root, index, self.residuals.const, self.rest)
        unit = np.linalg.norm(root, axis=0)
        left, values, right = np.linalg.svd(root / np.where(unit > 0, unit, 1.0), full_matrices=False)
        if values[-1] > LEAST_EIGENVALUE * values[0]:
            inverse, const = right.T / values / unit[:, None], self.residuals.const
            floor = float(np.sum((const - left @ (left.T @ const)) ** 2)) - SAFETY * float(const @ const)
            self.axes = (
                Affine.of(index) + inverse @ (left.T @ const),
                np.linalg.norm(inverse, axis=1) * (1 + INVERSE_MARGIN),
                floor,
            )

    def rows(self, lower: Array, upper: Array) -> list[Affine]:
        """Nonnegative rows that the constraint implies within a box."""
        room = -self.rest.interval(lower, upper)[0][0]
        found = [-self.rest]
        if np.isfinite(room) and room >= 0:
            found += [np.sqrt(room) + self.residuals, np.sqrt(room) - self.residuals]
            if self.axes:
                offsets, lengths, floor = self.axes
                reach = lengths * np.sqrt(max(0.0, room - floor))
                found += [reach + offsets, reach - offsets]
        return found
