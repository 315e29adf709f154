"""OSQP, a first-order solver for quadratic programs. It has no cones, so the objective's squares are given as squares.

They reach a backend as a second-order cone `(h, g, w)`, that is `(h + g) (h - g) >= ||w||^2`, in which `h - g` is a
constant, and `h + g` holds one unknown that only the objective has besides.
"""

import threading
from dataclasses import dataclass

import numpy as np

from spdsl.backends.contract import (
    INFEASIBILITY,
    LONGEST_LIMIT,
    SECOND_ORDER,
    Backend,
    Claim,
    Raw,
    Settings,
    factorisation_work,
    sparse_memory,
)
from spdsl.base.arrays import NO_INDEX, Array, group_sums
from spdsl.base.clock import LEAST_LIMIT
from spdsl.base.process_state import ignoring_warnings, muted_stdout
from spdsl.conic.presolve import standardise
from spdsl.conic.program import ConeProgram

CLAIMS: dict[str, Claim] = {"solved": "solved", "primal infeasible": "infeasible", "dual infeasible": "unbounded"}
MOST_STEPS = 100_000  # its steps are cheap, and the time limit stops it too


@dataclass(frozen=True, eq=False)
class _Squares:
    """For each cone, `slope * z[unknown] + shift >= ||w||^2 / divisor`."""

    unknown: Array
    slope: Array
    shift: Array
    divisor: Array


def _squares(program: ConeProgram) -> _Squares | None:
    """None if some cone is a constraint in its own right."""
    rows, heads = program.rows.merged(), program.cones.heads
    if not len(heads):
        return _Squares(NO_INDEX, np.zeros(0), np.zeros(0), np.zeros(0))
    first, second = rows[heads].merged(), rows[heads + 1].merged()
    if not (
        (first.row_counts() == 1).all()
        and (second.row_counts() == 1).all()
        and np.array_equal(first.cols, second.cols)
        and np.array_equal(first.vals, second.vals)
    ):
        return None
    found = _Squares(first.cols, 2 * first.vals, first.const + second.const, first.const - second.const)
    alone = np.bincount(rows.cols)[found.unknown] == 2
    return found if (alone & (found.divisor > 0) & (program.cost[found.unknown] * found.slope >= 0)).all() else None


def _declines(program: ConeProgram) -> str | None:
    if _squares(standardise(program).program) is None:
        return "it takes squares in the objective, but no other second-order cone"
    return None


def solve(program: ConeProgram, settings: Settings) -> Raw:
    import osqp
    from scipy import sparse

    cones, const, squares = program.cones, program.rows.const, _squares(program)
    assert squares is not None
    tails = np.setdiff1d(np.arange(cones.linear, cones.rows), [cones.heads, cones.heads + 1])
    owners, price = cones.owners[tails - cones.linear], program.cost[squares.unknown] / squares.slope
    # Each squared row gets an unknown of its own, which keeps the problem as sparse as it was.
    rows = np.append(np.arange(cones.linear), tails)
    own = -sparse.eye_array(len(rows), len(tails), k=-cones.linear)
    matrix = sparse.hstack([program.matrix[rows], own])
    curvature = sparse.diags_array(np.append(np.zeros(program.size), 2 * (price / squares.divisor)[owners]))
    cost = np.append(program.cost, np.zeros(len(tails)))
    cost[squares.unknown] = 0.0
    upper = np.where((rows >= cones.zero) & (rows < cones.linear), np.inf, -const[rows])
    options = {
        "eps_abs": settings.tolerance,
        "eps_rel": settings.tolerance,
        "eps_prim_inf": INFEASIBILITY,
        "eps_dual_inf": INFEASIBILITY,
        "max_iter": MOST_STEPS,
        "time_limit": min(max(settings.seconds, LEAST_LIMIT), LONGEST_LIMIT),
        "polish" if osqp.__version__.startswith("0.") else "polishing": True,
    }
    with muted_stdout(), ignoring_warnings():
        solver = osqp.OSQP()
        curvature, matrix = sparse.csc_matrix(curvature), sparse.csc_matrix(matrix)
        solver.setup(curvature, cost, matrix, -const[rows], upper, verbose=False, **options)
        found = solver.solve()
    status, dual = found.info.status, np.zeros(cones.rows)
    if status == "interrupted":
        raise KeyboardInterrupt
    claim = CLAIMS.get(status, "stopped")
    if claim in ("infeasible", "unbounded") and not hasattr(found, "prim_inf_cert"):  # some releases leave rays out
        return Raw(claim, message=status)
    if claim == "unbounded":
        return Raw(claim, found.dual_inf_cert[: program.size], message=status)
    if claim == "infeasible":
        dual[: cones.linear] = -found.prim_inf_cert[: cones.linear]
        return Raw(claim, dual=dual, message=status)
    point, dual[rows] = np.array(found.x[: program.size]), -found.y
    squared = group_sums(owners, program.rows.at(point)[tails] ** 2, len(price))
    point[squares.unknown] = (squared / squares.divisor - squares.shift) / squares.slope
    # The multiplier of `h + g` is the unknown's price; that of `h - g` is the least that is in the dual cone.
    other = group_sums(owners, dual[tails] ** 2, len(price)) / np.where(price > 0, 4 * price, np.inf)
    dual[cones.heads], dual[cones.heads + 1] = price + other, price - other
    return Raw(claim, point, dual, status)


BACKEND = Backend(
    "osqp",
    solve,
    sparse_memory,
    lambda program: 1e-9 * factorisation_work(program),
    tolerance=1e-2,
    cones=frozenset({SECOND_ORDER}),
    declines=_declines,
    lock=threading.Lock(),  # it swaps the process's handler of Ctrl-C while it runs
)
