"""perspective: split a convex quadratic into `sum d_i w_i^2` and a convex rest, and put `w_i^2 / u_i` for `w_i^2`.

Valid because the two are equal where u is 1, and w is 0 where u is 0.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import check_time
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import square_interval
from spdsl.conic.program import ConeProgram
from spdsl.passes import convex
from spdsl.passes.diagonal import largest_weights
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic, compressed, semidefinite_root
from spdsl.relaxations.context import Context, link_by_bounds
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline

SECONDS_PER_CUBE = 1e-9  # of the side, for an extraction
LARGEST_EXTRACTION = 1500  # unknowns; its time is cubic in their number
LEAST_SINGULAR = 1e-6  # of unit columns; a flatter direction cannot be inverted safely
SPANNED = 1e-9  # of its length: an entry that the squares' rows miss by less is a combination of them


@dataclass(frozen=True, eq=False)
class Diagonal:
    """`||residuals||^2 + rest + weights @ z[variables]^2`."""

    residuals: Affine
    rest: Affine
    variables: Array
    weights: Array


def perspective(context: Context) -> Relaxation | Decline:
    form, found = context.form, context.survey
    if not len(form.links):
        return Decline("the model has no card")
    maths = [
        "each convex quadratic is sum(d_i * w_i^2) plus a convex rest",
        "w_i^2 becomes s_i, with w_i^2 <= s_i * u_i and 0 <= u_i <= 1",
    ]
    functions = [form.objective, *(row.function for row in form.quadratics)]
    if not form.objective.convex:
        return Decline("the objective is not convex")
    no_diagonal = Decline(
        "needs a ball, a ridge, or another convex quadratic that curves in each of some entries under card"
    )
    if not any(len(function.index) for function in functions):
        return no_diagonal

    @cache
    def splits() -> list[Diagonal | None]:
        return [_split(form, function) for function in functions]

    return Relaxation(
        maths,
        lambda: _program(context, functions, splits()),
        found.entries + 6 * len(form.links),
        found.sides,
        context.not_convex() + context.unranked(),
        declines=lambda: None if any(splits()) else no_diagonal,
    )


def _program(context: Context, functions: list[Quadratic], splits: list[Diagonal | None]) -> ConeProgram:
    form, links = context.form, context.form.links
    out = convex.start(form, context.box)
    squared = np.unique(np.concatenate([split.variables for split in splits if split]))
    above = np.full(form.size, -1)
    above[squared] = out.variables(
        len(squared), "s", box=square_interval(context.box[0][squared], context.box[1][squared])
    )
    used = above[links.variable] >= 0
    variables, indicators = links.variable[used], links.indicator[used]
    out.squares(
        Affine.of(above[variables]),
        Affine.of(indicators),
        Affine.of(variables),
        np.arange(len(variables)),
        "w_i^2 <= s_i * u_i",
    )
    link_by_bounds(out, form, context.linear_box)

    def parts(function: Quadratic, split: Diagonal | None) -> tuple[Affine, Affine] | None:
        return (
            (split.residuals, split.rest + (Affine.of(above[split.variables]) * split.weights).sum())
            if split
            else function.squares
        )

    for row, split in zip(form.quadratics, splits[1:], strict=True):
        if found := parts(row.function, split):
            convex.limit_squares(out, found[0], -found[1], row.label)
    residuals, rest = parts(functions[0], splits[0]) or (Affine.constant([]), Affine.constant(0.0))
    return out.build(rest + convex.above_squares(out, residuals, "t >= the objective's other squares"))


def _split(form: NormalForm, function: Quadratic) -> Diagonal | None:
    outright = form.mask(form.links.variable)[function.index] & (function.diagonal > 0)
    if outright.any() and (rest := replace(function, diagonal=function.diagonal * ~outright).squares):
        # A ridge is the diagonal. Squares of a few single unknowns among other rows are not, so then extract.
        if function.is_diagonal or outright.sum() == form.mask(form.links.variable)[function.index].sum():
            return Diagonal(*rest, function.index[outright], function.diagonal[outright])
        return _extracted(form, function) or Diagonal(*rest, function.index[outright], function.diagonal[outright])
    return _extracted(form, function)


def _extracted(form: NormalForm, function: Quadratic) -> Diagonal | None:
    """With v the residuals and each entry `w = g'v + w0`, `||v||^2 = v'(I - G'DG)v + sum d (w - w0)^2`."""
    index, links = function.index, form.links
    variables, first = np.unique(links.variable, return_index=True)
    usable = np.flatnonzero(links.entries[first].within(form.mask(index)))
    if not 0 < len(usable) <= LARGEST_EXTRACTION or len(index) > LARGEST_EXTRACTION or function.squares is None:
        return None
    check_time(SECONDS_PER_CUBE * len(index) ** 3)
    (residuals, rest), entries = function.squares, links.entries[first[usable]]
    root, wanted = residuals.dense(index), entries.dense(index)
    unit = np.maximum(np.linalg.norm(root, axis=0), 1e-100)
    rows = (wanted / unit) @ np.linalg.pinv(root / unit, rcond=LEAST_SINGULAR)
    spanned = np.linalg.norm((rows @ root - wanted) / unit, axis=1) <= SPANNED * np.linalg.norm(wanted / unit, axis=1)
    if not spanned.any():
        return None
    rows, variables = rows[spanned], variables[usable[spanned]]
    weights, centre = largest_weights(rows), entries.const[spanned] - rows @ residuals.const
    remainder = semidefinite_root(np.eye(len(root)) - rows.T @ (rows * weights[:, None]))
    if remainder is None:
        return None
    short = compressed(remainder @ np.column_stack([root, residuals.const]), index)
    rest = rest + (Affine.of(variables) * (-2 * weights * centre)).sum() + weights @ centre**2
    return Diagonal(short, rest, variables, weights)
