"""A local method for models that stay non-convex once their choices are made."""

from functools import partial

import numpy as np

from spdsl.base.arrays import Array, safe_norms
from spdsl.base.clock import Deadline
from spdsl.base.process_state import ignoring_warnings
from spdsl.conic.cones import pack, unpack
from spdsl.conic.presolve import reduce
from spdsl.conic.program import ConeProgram
from spdsl.passes.form import Box, NormalForm, QuadraticRow

MOST_UNKNOWNS = 400  # SLSQP's steps are cubic in their number
MOST_ENTRIES = 2e6  # of the constraints' matrix, which it holds dense
DIVERGED = 1e12  # in each unknown's own units
MOST_STEPS, ACCURACY = 100, 1e-13  # SciPy's own limit on steps; its own accuracy would leave a visible gap
LEAST_PIVOT = 1e-10  # of rows of unit length; below it a row repeats the others


def local_minimum(
    form: NormalForm, constraints: ConeProgram, box: Box, start: Array, units: Array, deadline: Deadline
) -> Array | None:
    """Sequential quadratic programming. `constraints` holds all the form's constraints but its quadratic ones."""
    from scipy.optimize import minimize

    added = np.zeros(constraints.size - form.size)  # the unknowns that atoms add
    first, units = np.append(np.clip(start, *box), added), np.append(units, added + 1.0)
    reduced = reduce(constraints.restricted(*box))
    program, free = reduced.program, reduced.free
    if reduced.conflict is not None or len(free) > MOST_UNKNOWNS or len(free) * program.cones.rows > MOST_ENTRIES:
        return None
    if len(free) == 0:
        return reduced.fixed_point[: form.size]
    unit, cones = units[free], program.cones
    matrix = program.rows.dense(np.arange(len(free))) * unit
    weights = 1 / safe_norms(matrix, axis=1)[: cones.linear]
    linear, const = matrix[: cones.linear] * weights[:, None], program.rows.const[: cones.linear] * weights
    independent = _independent_rows(linear[: cones.zero])
    moving = [
        row for row in form.quadratics if np.isin(free, np.append(row.function.index, row.function.linear.cols)).any()
    ]
    sizes = {
        row: np.abs(row.function.gradient(units) * units).sum() + abs(row.function.constant) or 1.0 for row in moving
    }

    def with_quadratics(y: Array, rows: Array, quadratics: list[QuadraticRow], slopes: bool = False) -> Array:
        point = reduced.point(y * unit)
        if slopes:
            return np.vstack(
                [linear[rows], *(-row.function.gradient(point)[free] * unit / sizes[row] for row in quadratics)]
            )
        return np.append(linear[rows] @ y + const[rows], [-row.function.at(point) / sizes[row] for row in quadratics])

    listed = []
    for kind, rows in (("eq", independent), ("ineq", np.arange(cones.zero, cones.linear))):
        quadratics = [row for row in moving if row.equality == (kind == "eq")]
        if len(rows) or quadratics:
            listed.append(
                {
                    "type": kind,
                    "fun": with_quadratics,
                    "jac": partial(with_quadratics, slopes=True),
                    "args": (rows, quadratics),
                }
            )
    if len(independent) + sum(row.equality for row in moving) > len(free):
        return None  # SLSQP has no room for more equations than unknowns, and writes past its workspace
    if cones.kind != "lp":
        listed.append(
            {
                "type": "ineq",
                "fun": lambda y: _margins(program, matrix, y)[0],
                "jac": lambda y: _margins(program, matrix, y)[1],
            }
        )

    size = np.abs(form.objective.gradient(units)[free] * unit).mean() or 1.0

    def objective(y: Array) -> tuple[float, Array]:
        point = reduced.point(y * unit)
        value, slope = form.objective.at(point) - form.objective.constant, form.objective.gradient(point)[free]
        return value / size, slope * unit / size

    def stop_in_time(y: Array) -> None:
        if deadline.passed or not np.abs(y).max() < DIVERGED:
            raise StopIteration

    limits = np.column_stack([program.lower, program.upper]) / unit[:, None]
    with ignoring_warnings():
        try:
            found = minimize(
                objective,
                first[free] / unit,
                jac=True,
                method="SLSQP",
                bounds=limits,
                constraints=listed,
                callback=stop_in_time,
                options={"maxiter": MOST_STEPS, "ftol": ACCURACY},
            )
        except (StopIteration, np.linalg.LinAlgError):
            return None
    return reduced.point(found.x * unit)[: form.size] if np.abs(found.x).max() < DIVERGED else None


def _independent_rows(matrix: Array) -> Array:
    """SLSQP stops at a repeated equation."""
    from scipy.linalg import qr

    if len(matrix) < 2:
        return np.arange(len(matrix))
    triangle, order = qr(matrix.T, mode="r", pivoting=True)
    return np.sort(order[: int((np.abs(np.diag(triangle)) > LEAST_PIVOT).sum())])


def _margins(program: ConeProgram, matrix: Array, y: Array) -> tuple[Array, Array]:
    """How far inside each curved cone the point is, with gradients."""
    cones, values = program.cones, matrix @ y + program.rows.const
    turned, normals = cones.turned(values), []
    for head, size in zip(cones.heads, cones.round_sizes, strict=True):
        normal, tail = np.zeros(len(values)), slice(head + 1, head + size)
        normal[head], normal[tail] = 1.0, -turned[tail] / (np.linalg.norm(turned[tail]) or 1.0)
        normals.append(cones.turned(normal))
    for side, block in cones.blocks():
        for vector in np.linalg.eigh(unpack(values[block], side))[1].T:
            normals.append(np.zeros(len(values)))
            normals[-1][block] = pack(np.outer(vector, vector))
    for head, normal in zip(cones.triples, cones.triple_normals(values), strict=True):
        normals.append(np.zeros(len(values)))
        normals[-1][head : head + 3] = normal
    return np.array(normals) @ values, np.array(normals) @ matrix
