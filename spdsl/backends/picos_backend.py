"""PICOS, and through it CVXOPT or any other solver that it finds."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from spdsl.backends.contract import (
    EVERY_CONE,
    EXPONENTIAL,
    POWER,
    SECOND_ORDER,
    SEMIDEFINITE,
    Backend,
    Claim,
    Raw,
    Settings,
    factorisation_work,
    sparse_memory,
    through_towers,
)
from spdsl.base.arrays import Array
from spdsl.base.process_state import ignoring_warnings, muted_stdout
from spdsl.conic.affine import Affine
from spdsl.conic.cones import pack, packed_positions, triangle, triangle_size
from spdsl.conic.presolve import standardise
from spdsl.conic.program import ConeProgram
from spdsl.conic.towers import towers

CLAIMS: dict[str, Claim] = {"infeasible": "infeasible", "unbounded": "unbounded"}
_lock = threading.Lock()  # PICOS hands CVXOPT its options in a global


def installed() -> list[str]:
    import picos

    return list(picos.available_solvers())


def to_problem(program: ConeProgram, variables: list[tuple[Any, Affine]]) -> tuple[Any, list[Any]]:
    """A PICOS problem for a standard form with no power cone, and its constraints in row order.

    Each PICOS variable comes with the program's unknowns as functions of its own coordinates.
    """
    import picos

    coefficients = [
        (variable, (program.matrix @ part.sparse(np.arange(variable.dim))).tocsr()) for variable, part in variables
    ]
    cones, const = program.cones, program.rows.const

    def rows(index: Array, shape: tuple[int, int] | None = None, weights: Array | None = None) -> Any:
        scale = np.ones(len(index)) if weights is None else weights
        terms = [(variable, matrix[index] * scale[:, None]) for variable, matrix in coefficients]
        return expression(terms, const[index] * scale, shape or (len(index), 1))

    problem, constraints = picos.Problem(), []
    if cones.zero:
        constraints.append(rows(np.arange(cones.zero)) == 0)
    if cones.nonneg:
        constraints.append(rows(np.arange(cones.zero, cones.linear)) >= 0)
    for head, size in zip(cones.heads, cones.second_order, strict=True):
        constraints.append(picos.constraints.SOCConstraint(rows(head + np.arange(1, size)), rows(np.array([head]))))
    for side, block in cones.blocks():
        positions = packed_positions(side).ravel()
        constraints.append(rows(block.start + positions, (side, side), 1 / triangle(side)[2][positions]) >> 0)
    for head in cones.triples:  # PICOS lists the limit first
        constraints.append(picos.constraints.ExpConeConstraint(rows(head + np.array([2, 1, 0]))))
    return problem, [problem.add_constraint(constraint) for constraint in constraints]


def objective(cost: Array, offset: float, variables: list[tuple[Any, Affine]]) -> Any:
    from scipy.sparse import csr_array

    terms = [(variable, csr_array(cost[None]) @ part.sparse(np.arange(variable.dim))) for variable, part in variables]
    return expression(terms, np.array([offset]), (1, 1))


def expression(terms: list[tuple[Any, Any]], const: Array, shape: tuple[int, int]) -> Any:
    """An affine expression straight from its coefficients: PICOS's own products would make them dense."""
    import cvxopt
    from picos.expressions import AffineExpression

    parts: dict[Any, Any] = {(): cvxopt.matrix(const)}
    for variable, matrix in terms:
        entries = matrix.tocoo()
        if entries.nnz:
            places = (cvxopt.matrix(index.astype(np.int64)) for index in (entries.row, entries.col))
            parts[(variable,)] = cvxopt.spmatrix(cvxopt.matrix(entries.data), *places, entries.shape)
    return AffineExpression(" + ".join([*(f"A*{variable.name}" for variable, _ in terms), "b"]), shape, parts)


def solve(solver: str, program: ConeProgram, settings: Settings) -> Raw:
    import picos

    if len(program.cones.power):  # PICOS has none
        return through_towers(partial(solve, solver), program, settings)
    unknowns = picos.RealVariable("z", program.size)
    variables = [(unknowns, Affine.of(np.arange(program.size)))]
    problem, constraints = to_problem(program, variables)
    problem.set_objective("min", objective(program.cost, 0.0, variables))
    # CVXOPT's residuals stall before its gap does, and it then takes many steps that gain nothing.
    residual, gap = (1e-7, 1e-7) if settings.careful else (10 * settings.tolerance, settings.tolerance)
    options: dict[str, Any] = {
        f"{kind}_{name}_tol": tolerance
        for kind in ("abs", "rel")
        for name, tolerance in (("prim_fsb", residual), ("dual_fsb", residual), ("ipm_opt", gap))
    }
    if solver == "cvxopt":
        options["max_iterations"] = 60
        # Only LDL survives dependent equations. Left to choose, PICOS runs it whenever Cholesky stalls near the end.
        options["cvxopt_kktsolver"] = "ldl" if settings.careful else "chol"
    elif math.isfinite(settings.seconds):
        options["timelimit"] = math.ceil(settings.seconds)
    try:
        with muted_stdout(), ignoring_warnings(), _cvxopt_options_kept():
            found = problem.solve(solver=solver, primals=None, duals=None, apply_solution=False, **options)
    except picos.SolutionFailure as error:  # its own words are only "No solution strategy found"
        return Raw("failed", message=" ".join(str(error.__cause__ or error).split()))
    claim = CLAIMS.get(found.problemStatus, "solved" if found.claimedStatus == "optimal" else "stopped")
    point, duals = found.primals.get(unknowns), [found.duals.get(constraint) for constraint in constraints]
    return Raw(
        claim, None if point is None else np.array(point, float).ravel(), _dual(program, duals), found.problemStatus
    )


@contextmanager
def _cvxopt_options_kept() -> Iterator[None]:
    """PICOS clears them, and they may be the caller's."""
    from cvxopt.solvers import options

    kept = dict(options)
    try:
        yield
    finally:
        options.clear()
        options.update(kept)


def _dual(program: ConeProgram, duals: list[Any]) -> Array | None:
    import cvxopt

    if any(dual is None for dual in duals):
        return None
    parts = [np.array(cvxopt.matrix(dual), float).ravel() for dual in duals]
    cones = program.cones
    first_exponential = len(parts) - cones.exponential
    for at, side in enumerate(cones.semidefinite, first_exponential - len(cones.semidefinite)):
        parts[at] = pack(parts[at].reshape(side, side))
    return np.concatenate([*parts[:first_exponential], *(part[::-1] for part in parts[first_exponential:])])


def _dense_rows(program: ConeProgram) -> float:
    cones = program.cones
    return float(cones.round_rows.stop + np.square(cones.semidefinite, dtype=float).sum() + 3 * len(cones.triples))


def _normal_memory(program: ConeProgram) -> float:
    return 8.0 * program.size * (program.size + _dense_rows(program))


def _qics_memory(program: ConeProgram) -> float:
    return 2 * _normal_memory(program)  # as measured


def _cvxopt_memory(program: ConeProgram) -> float:
    """Its second try is an LDL factorisation of the whole system."""
    return max(_normal_memory(program), 8.0 * float(program.size + program.cones.rows) ** 2)


def _dense_seconds(program: ConeProgram) -> float:
    return program.size * (1e-9 * program.size * _dense_rows(program) + 2e-5 * len(program.cones.heads))


def _ldl_seconds(program: ConeProgram) -> float:
    return 1e-10 * float(program.size + program.cones.rows) ** 3


def _sparse_memory(program: ConeProgram) -> float:
    blocks = triangle_size(program.cones.semidefinite).astype(float)
    return 2 * sparse_memory(program) + 8.0 * min(float(np.sum(blocks)), program.size) ** 2  # PICOS has a copy too


def _sparse_seconds(program: ConeProgram) -> float:
    blocks = triangle_size(program.cones.semidefinite).astype(float)
    handing_over = 5e-6 * program.rows.count + 1e-3 * len(program.cones.heads)
    return handing_over + 3e-8 * factorisation_work(program) + 5e-10 * float(np.sum(blocks**3))


def _simplex_seconds(program: ConeProgram) -> float:
    return _sparse_seconds(program) + 4e-9 * program.size * program.cones.rows


def _only_semidefinite(program: ConeProgram) -> str | None:
    return None if len(program.cones.semidefinite) else "PICOS gives it only semidefinite programs"


_DENSE = {"blind_seconds": _dense_seconds, "prefers_few_unknowns": True}  # it factorises dense normal equations
_ONLY_SECOND_ORDER = {"cones": frozenset({SECOND_ORDER, POWER})}
# How each differs from a sparse interior-point solver with every cone, such as MOSEK.
TRAITS: dict[str, dict[str, Any]] = {
    "cvxopt": {
        **_DENSE,
        "memory": _cvxopt_memory,
        "careful_seconds": _ldl_seconds,
        "cones": EVERY_CONE - {EXPONENTIAL},
    },
    "qics": {**_DENSE, "memory": _qics_memory},
    "smcp": {**_DENSE, "memory": _normal_memory, "cones": frozenset({SEMIDEFINITE}), "declines": _only_semidefinite},
    "glpk": {"blind_seconds": _simplex_seconds, "cones": frozenset()},
    "ecos": {"cones": EVERY_CONE - {SEMIDEFINITE}},
    "gurobi": _ONLY_SECOND_ORDER,
    "cplex": _ONLY_SECOND_ORDER,
}


def backend(solver: str) -> Backend:
    run = partial(solve, solver)
    usual = Backend(solver, run, _sparse_memory, _sparse_seconds, tolerance=1e-2, cones=EVERY_CONE, lock=_lock)
    return replace(usual, **TRAITS.get(solver, {}))


def named_problem(program: ConeProgram, maximise: bool) -> Any:
    """An ordinary PICOS problem, whose variables have the program's names."""
    import picos

    fixed = program.lower == program.upper
    pinned = Affine.stack([Affine.of(np.flatnonzero(fixed)) - program.lower[fixed], program.rows])
    cones = replace(program.cones, zero=program.cones.zero + int(fixed.sum()))
    program = replace(
        program,
        rows=pinned,
        cones=cones,
        lower=np.where(fixed, -np.inf, program.lower),
        upper=np.where(fixed, np.inf, program.upper),
    )
    program = standardise(program).program
    program = towers(program).program if len(program.cones.power) else program
    variables, rest = [], np.ones(program.size, dtype=bool)

    def add(variable: Any, index: Array, weights: Array | float = 1.0) -> None:
        variables.append((variable, (Affine.of(np.arange(len(index))) * weights).scatter(index, program.size)))
        rest[index] = False

    for name, index in program.names.items():
        if index.ndim == 2 and len(index) > 1 and np.array_equal(index, index.T):
            i, j, weights = triangle(len(index))  # PICOS packs a symmetric matrix as we do
            add(picos.SymmetricVariable(name, len(index)), index[i, j], 1 / weights)
        elif index.size:
            add(picos.RealVariable(name, index.shape if index.ndim == 2 else index.size), index.ravel(order="F"))
    if rest.any():
        add(picos.RealVariable("_other", int(rest.sum())), np.flatnonzero(rest))
    problem, _ = to_problem(program, variables)
    problem.set_objective("max" if maximise else "min", objective(program.cost, program.offset, variables))
    return problem
