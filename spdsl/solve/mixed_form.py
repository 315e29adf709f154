"""The normal form as a mixed-integer program with the same optimum.

An entry is tied to its indicator by `L u <= w <= M u`. L and M are derived bounds: where there are none, there is no
such program. A product of two-valued unknowns becomes linear rows.
"""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, dense
from spdsl.base.errors import ModelError
from spdsl.conic.affine import Affine
from spdsl.conic.mixed import MixedProgram, ProductRow, Products
from spdsl.conic.program import Builder
from spdsl.passes import convex
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.integers import whole_within
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.units import typical_sizes
from spdsl.relaxations.context import link_by_bounds

NARROWEST = 1e-6  # of an entry's size: an end nearer to zero is moved out to here, since solvers drop tiny coefficients


def obstacle(form: NormalForm, quadratic: bool) -> str | None:
    """What keeps the form from being a mixed-integer program, bounds apart. `quadratic` allows any quadratic."""
    if form.ranks:
        return f"{form.ranks[0].label} is not a choice among whole numbers"
    functions = [
        ("the objective", form.objective, False),
        *((f'"{r.label}"', r.function, r.equality) for r in form.quadratics),
    ]
    for label, function, equality in () if quadratic else functions:
        if not _is_on_binaries(form, function) and (equality or not function.convex):
            return f"{label} is not convex"
    return None


def unbounded_entries(form: NormalForm, box: Box) -> Array:
    """The linked unknowns that lack a bound."""
    variables = form.links.variable[form.lower[form.links.indicator] == 0]
    return NO_INDEX if (box[0] > box[1]).any() else variables[np.isinf(box[0][variables]) | np.isinf(box[1][variables])]


def exact_program(form: NormalForm, box: Box, quadratic: bool) -> MixedProgram:
    """It minimises the form's objective in the model's units, and the form's unknowns come first.

    `box` must hold an optimal point. Quadratics stay as they are if `quadratic`, and are cones otherwise.
    """
    if (reason := obstacle(form, quadratic)) or len(unbounded_entries(form, box)):
        raise ModelError(reason or "an entry that may be switched off has no bound")
    is_empty, linked = bool((box[0] > box[1]).any()), form.mask(form.links.variable)
    if is_empty:
        box = np.zeros(form.size), np.zeros(form.size)
    lower, upper = _widened(form, box)
    lower, upper = np.where(linked, lower, form.lower), np.where(linked, upper, form.upper)
    out = convex.start(replace(form, lower=lower, upper=np.maximum(lower, upper)))
    if is_empty:
        out.nonneg(Affine.constant(-1.0), "the bounds contradict each other")
    link_by_bounds(out, form, (lower, upper))
    binaries, added = _as_binaries(out, form)
    rows = []
    for row in form.quadratics:
        if _is_on_binaries(form, row.function):
            (out.zero if row.equality else out.nonneg)(-_linearised(out, form, row.function, binaries), row.label)
        elif quadratic:  # solvers' tolerances are absolute, so a small ball must not stay small
            function = row.function.scaled(1 / min(abs(row.function.constant) or 1.0, 1.0))
            rows.append(ProductRow(*_multiplied_out(out, function), row.equality))
        else:
            convex.at_most_zero(out, row.function, row.label)
    objective, products = form.objective.scaled(form.report.unit), Products()
    if _is_on_binaries(form, objective):
        cost = _linearised(out, form, objective, binaries)
    elif quadratic:
        products, cost = _multiplied_out(out, objective)
    else:
        cost = convex.add_objective(out, objective)
    integer = np.append(np.flatnonzero(form.discrete & ~_needs_binary(form)), added)
    program = MixedProgram.of(out.build(cost))
    return replace(program, integer=integer, quadratic_cost=products, quadratics=tuple(rows))


def start_for(form: NormalForm, program: MixedProgram, point: Array) -> Array:
    """The program's unknowns at a point of the form; NaN for those that a solver can work out from the rest."""
    start, stepped = np.full(program.size, np.nan), _needs_binary(form)
    start[: form.size] = point[: form.size]
    start[program.integer[program.integer >= form.size]] = start[: form.size][stepped] > form.lower[stepped]
    return start


def _widened(form: NormalForm, box: Box) -> Box:
    lower, upper = box[0].copy(), box[1].copy()
    least = NARROWEST * np.maximum(np.nan_to_num(np.maximum(-lower, upper), posinf=0.0), typical_sizes(form))
    lower, upper = (
        np.where(lower < 0, np.minimum(lower, -least), lower),
        np.where(upper > 0, np.maximum(upper, least), upper),
    )
    lower[form.integer], upper[form.integer] = whole_within(box[0][form.integer], box[1][form.integer])
    loose = ~form.two_valued
    return np.maximum(np.where(loose, lower, -np.inf), form.lower), np.minimum(
        np.where(loose, upper, np.inf), form.upper
    )


def _needs_binary(form: NormalForm) -> Array:
    """The two-valued unknowns that are not simply the whole numbers between their bounds."""
    return form.two_valued & ((form.lower % 1 != 0) | ~np.isin(form.upper - form.lower, (0.0, 1.0)))


def _as_binaries(out: Builder, form: NormalForm) -> tuple[Affine, Array]:
    """For each two-valued unknown, what is 0 at its lower value and 1 at its upper; and the binaries that this adds."""
    stepped, index = np.flatnonzero(_needs_binary(form)), np.arange(form.size)
    index[stepped] = out.variables(len(stepped), lower=0.0, upper=1.0)
    steps = Affine.of(index[stepped]) * (form.upper - form.lower)[stepped]
    out.zero(Affine.of(stepped) - form.lower[stepped] - steps, "an unknown is at one of its two values")
    return Affine.of(index) - np.where(form.two_valued & (index < form.size), form.lower, 0.0), index[stepped]


def _is_on_binaries(form: NormalForm, function: Quadratic) -> bool:
    return bool(form.two_valued[function.index].all())


def _linearised(out: Builder, form: NormalForm, function: Quadratic, binaries: Affine) -> Affine:
    """With `z = lower + width * b`: `b_i^2` is `b_i`, and four rows make a new unknown equal `b_i * b_j`."""
    index = function.index
    if not len(index):
        return function.expanded
    base, width, own = form.lower[index], (form.upper - form.lower)[index], binaries[index]
    pairs = function.hessian * np.outer(width, width)
    slopes = 2 * width * (function.hessian @ base) + np.diag(pairs)
    i, j = np.nonzero(np.triu(pairs, 1))
    both = Affine.of(out.variables(len(i), lower=0.0, upper=1.0))
    out.nonneg(Affine.stack([own[i] - both, own[j] - both, both + 1.0 - own[i] - own[j]]), "products of binaries")
    terms = (own * slopes).sum() + (both * (2 * pairs[i, j])).sum()
    return (function.expanded + terms + float(base @ function.hessian @ base)).merged()


def _multiplied_out(out: Builder, function: Quadratic) -> tuple[Products, Affine]:
    """Each squared residual gets an unknown of its own: multiplied out, their terms would cancel."""
    index, diagonal = function.index, function.diagonal
    parts = []
    if function.matrix is not None:
        matrix = dense(function.matrix)
        i, j = np.nonzero(np.triu(matrix, 1))
        parts.append((index[i], index[j], 2 * matrix[i, j]))
        diagonal = diagonal + np.diag(matrix)
    parts.append((index[diagonal != 0], index[diagonal != 0], diagonal[diagonal != 0]))
    for sign in (1.0, -1.0) if function.factor is not None else ():
        if (weights := np.maximum(sign * function.weights, 0.0)).any():
            rows = replace(function, weights=weights).factor_rows().merged()
            rows = rows[np.flatnonzero((rows.row_counts() > 0) | (rows.const != 0))]
            residuals = out.variables(len(rows))
            out.zero(rows - Affine.of(residuals), "residuals")
            parts.append((residuals, residuals, np.full(len(rows), sign)))
    return Products(*map(np.concatenate, zip(*parts, strict=True))), function.linear
