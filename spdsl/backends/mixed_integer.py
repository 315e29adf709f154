"""Mixed-integer solvers. Each is given a whole model; its point is checked, but its bound is taken on trust."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from spdsl.backends import child, picos_backend
from spdsl.backends.contract import EXPONENTIAL, POWER, SECOND_ORDER, Raw, Settings
from spdsl.base.arrays import Array, peak
from spdsl.base.clock import Deadline
from spdsl.conic.affine import Affine
from spdsl.conic.mixed import MixedProgram, Products
from spdsl.conic.presolve import standardise
from spdsl.conic.scaling import by_coefficients, for_columns
from spdsl.conic.towers import towers

FEASIBILITY = 1e-7  # of rows and of whole numbers; a nearly zero indicator lets its entry through in proportion
OBJECTIVE_SIZE = 10.0  # what the best known objective is scaled to, so that absolute tolerances are small beside it
WIDEST_COSTS = 1e6  # but no cost is scaled beyond this
TRIAL_SECONDS = 0.5  # as long as a child process takes to start
OVERRUN = 0.1  # of its time: a solver is asked to stop this much sooner than it is killed, which loses its answer
SMALL = 5000  # coefficients


@dataclass(frozen=True, slots=True)
class MixedSolver:
    solve: Callable[[Array | None, MixedProgram, Settings], Raw]  # from a start, to a relative gap
    cones: frozenset[str]
    quadratic: bool = False  # it takes quadratics as they are, convex or not
    punctual: bool = False  # on a small program it keeps to its time limit and prints nothing

    def refusal(self, program: MixedProgram) -> str | None:
        lacking = [cone.name for cone, _ in program.cones.parts[1:] if cone.name not in self.cones]
        return f"with whole numbers, it has no {' or '.join(lacking)} cone" if lacking else None


def solve(
    solver: MixedSolver, program: MixedProgram, start: Array | None, value: float, gap: float, deadline: Deadline
) -> Raw:
    """`start` is the best point so far, with NaN where it is not known, and `value` its objective."""
    columns = np.where(program.is_integer, 1.0, by_coefficients(program).columns)
    largest = peak(np.append(program.cost * columns, program.quadratic_cost.in_units(columns).vals)) or 1.0
    unit = max(abs(value) / OBJECTIVE_SIZE, largest / WIDEST_COSTS) if 0 < abs(value) < np.inf else largest
    scaled = program.scaled(replace(for_columns(program, columns), objective=unit))
    run = partial(solver.solve, None if start is None else start / columns)
    raw = Raw("stopped")
    if solver.punctual and program.rows.count < SMALL:
        raw = child.guarded(run, scaled, Settings(gap, min(TRIAL_SECONDS, deadline.remaining)))
    if raw.claim == "stopped" and (seconds := deadline.remaining) > child.START_SECONDS:
        until = partial(_until, run, time.time() + (1 - OVERRUN) * seconds - child.START_SECONDS / 2)
        longer = child.in_child(until, scaled, Settings(gap, seconds), deadline)
        raw = longer if longer.bound >= raw.bound else raw
    return replace(
        raw, point=None if raw.point is None else raw.point[: program.size] * columns, bound=raw.bound * unit
    )


def _until(run: Callable[[MixedProgram, Settings], Raw], end: float, program: MixedProgram, settings: Settings) -> Raw:
    """A busy machine is slow to start a child, so its time is counted by the clock that both processes share."""
    return run(program, replace(settings, seconds=max(0.0, end - time.time())))


def _by_highs(start: Array | None, program: MixedProgram, settings: Settings) -> Raw:
    deadline = Deadline.after(settings.seconds)
    import highspy

    highs: Any = highspy.Highs()
    options = {"output_flag": False, "mip_rel_gap": settings.tolerance, "mip_abs_gap": 0.0, "small_matrix_value": 1e-12}
    for name, value in {**options, "mip_feasibility_tolerance": FEASIBILITY}.items():
        highs.setOptionValue(name, value)
    lp, matrix, ends = highspy.HighsLp(), program.matrix, -program.rows.const
    lp.num_col_, lp.num_row_, lp.offset_ = program.size, len(ends), program.offset
    lp.col_cost_, lp.col_lower_, lp.col_upper_ = program.cost, program.lower, program.upper
    lp.row_lower_, lp.row_upper_ = ends, np.where(np.arange(len(ends)) < program.cones.zero, ends, np.inf)
    lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = matrix.indptr, matrix.indices, matrix.data
    lp.integrality_ = [highspy.HighsVarType(int(each)) for each in program.is_integer]
    highs.passModel(lp)
    if start is not None:
        highs.setSolution(len(program.integer), program.integer.astype(np.int32), start[program.integer])
    highs.setOptionValue("time_limit", deadline.remaining)
    highs.run()
    status, found, info = highs.getModelStatus().name, highs.getSolution(), highs.getInfo()
    if status not in ("kOptimal", "kTimeLimit"):
        return Raw("infeasible" if status == "kInfeasible" else "failed", message=status)
    return Raw(
        claim="solved" if status == "kOptimal" else "stopped",
        point=np.array(found.col_value) if found.value_valid else None,
        message=status,
        bound=info.mip_dual_bound,
        nodes=max(info.mip_node_count, 0),
    )


def _by_scip(start: Array | None, program: MixedProgram, settings: Settings) -> Raw:
    deadline = Deadline.after(settings.seconds)
    scip, unknowns = _scip_model(program.without_second_order())
    if start is not None:
        given = scip.createPartialSol()
        for at in np.flatnonzero(~np.isnan(start)):
            scip.setSolVal(given, unknowns[at], start[at])
        scip.addSol(given)
    scip.setParams({"limits/time": min(deadline.remaining, 1e19), "limits/gap": settings.tolerance})
    scip.setParams({"numerics/feastol": FEASIBILITY, "heuristics/completesol/maxunknownrate": 1.0})
    scip.optimize()
    status, bound = scip.getStatus(), scip.getDualbound()
    if status not in ("optimal", "gaplimit", "timelimit"):
        return Raw("infeasible" if status == "infeasible" else "failed", message=status)
    return Raw(
        claim="stopped" if status == "timelimit" else "solved",
        point=np.array([scip.getVal(each) for each in unknowns]) if scip.getNSols() else None,
        message=status,
        bound=-np.inf if scip.isInfinity(abs(bound)) else bound,
        nodes=scip.getNTotalNodes(),
    )


def _scip_model(program: MixedProgram) -> tuple[Any, list[Any]]:
    import pyscipopt
    from pyscipopt.scip import Expr, Term

    scip, cones = pyscipopt.Model(), program.cones
    scip.hideOutput()
    unknowns = [
        scip.addVar(vtype="I" if whole else "C", lb=max(lower, -scip.infinity()), ub=min(upper, scip.infinity()))
        for whole, lower, upper in zip(program.is_integer, program.lower, program.upper, strict=True)
    ]
    terms = [Term(each) for each in unknowns]

    def linear(rows: Affine) -> list[Any]:
        sums = [{Term(): const} for const in rows.const.tolist()]
        own = rows.merged()
        for row, column, value in zip(own.rows.tolist(), own.cols.tolist(), own.vals.tolist(), strict=True):
            sums[row][terms[column]] = value
        return [Expr(each) for each in sums]

    def quadratic(products: Products) -> Any:
        pairs = zip(products.left.tolist(), products.right.tolist(), products.vals.tolist(), strict=True)
        return Expr({terms[i] * terms[j]: value for i, j, value in pairs})

    rows, is_constant = linear(program.rows), program.rows.row_counts() == 0
    for at in range(cones.linear):
        scip.addCons(rows[at] == 0 if at < cones.zero else rows[at] >= 0)
    for row in program.quadratics:
        excess = quadratic(row.products) + linear(row.linear)[0]
        scip.addCons(excess == 0 if row.equality else excess <= 0)
    for number, head in enumerate(cones.triples.tolist()):
        first, second, third = (
            float(program.rows.const[at]) if is_constant[at] else rows[at] for at in range(head, head + 3)
        )
        for at in (head + 1, head + (2 if number < cones.exponential else 0)):
            scip.addCons(rows[at] >= 0)
        if number >= cones.exponential:
            weight = float(cones.power[number - cones.exponential])
            scip.addCons(abs(rows[head + 2]) <= first**weight * second ** (1 - weight))
        elif is_constant[head + 1]:
            scip.addCons(second * pyscipopt.exp(rows[head] / second) <= third)
        else:
            scip.addCons(first + second * pyscipopt.log(second) - second * pyscipopt.log(rows[head + 2]) <= 0)
    cost = linear(Affine.from_matrix(program.cost[None], np.arange(program.size)) + program.offset)[0]
    if program.quadratic_cost:  # its objective must be linear
        above = scip.addVar(lb=None)
        scip.addCons(quadratic(program.quadratic_cost) <= above)
        cost += above
    scip.setObjective(cost)
    return scip, unknowns


def _by_picos(solver: str, start: Array | None, program: MixedProgram, settings: Settings) -> Raw:
    """PICOS hands back no bound, so there is one only if the solver reaches its gap."""
    deadline = Deadline.after(settings.seconds)
    import picos

    standard = standardise(program).program
    standard = towers(standard).program if len(standard.cones.power) else standard
    # The constant is the cost of an unknown that is 1, since PICOS would leave it out of the relative gap.
    one, whole = picos.RealVariable("one", lower=1, upper=1), picos.IntegerVariable("whole", len(program.integer))
    rest = np.delete(np.arange(standard.size), program.integer)
    places = {whole: program.integer} | ({picos.RealVariable("rest", len(rest)): rest} if len(rest) else {})
    variables = [(each, Affine.of(np.arange(len(at))).scatter(at, standard.size)) for each, at in places.items()]
    problem, _ = picos_backend.to_problem(standard, variables)
    problem.set_objective("min", picos_backend.objective(standard.cost, 0.0, variables) + program.offset * one)
    options: dict[str, Any] = {"rel_bnb_opt_tol": settings.tolerance}
    if math.isfinite(settings.seconds):
        options["timelimit"] = max(1, math.floor(deadline.remaining))
    if start is not None and solver in TAKE_STARTS:
        whole.value, options["hotstart"] = start[program.integer].tolist(), True
    found = problem.solve(solver=solver, primals=None, duals=False, apply_solution=False, **options)
    if found.problemStatus == "infeasible":
        return Raw("infeasible")
    # GLPK calls a point within its gap merely feasible; it ends early for no other reason.
    is_solved = found.claimedStatus == "optimal" or (
        solver == "glpk"
        and found.claimedStatus == "feasible"
        and found.searchTime < options.get("timelimit", np.inf) - 0.1
    )
    if found.claimedStatus not in ("optimal", "feasible"):
        return Raw("stopped", message=found.problemStatus)
    point = np.zeros(standard.size)
    for each, at in places.items():
        point[at] = np.array(found.primals[each], float).ravel()
    value = float(standard.cost @ point) + program.offset
    bound = value - settings.tolerance * abs(value) if is_solved else -np.inf
    return Raw("solved" if is_solved else "stopped", point, message=found.claimedStatus, bound=bound)


ROUND = frozenset({SECOND_ORDER, POWER})
TAKE_STARTS = ("gurobi", "cplex", "mskfsn")  # through PICOS
THROUGH_PICOS = {"glpk": frozenset[str](), "gurobi": ROUND, "cplex": ROUND, "mosek": ROUND, "mskfsn": ROUND}
SOLVERS = {
    "highs": MixedSolver(_by_highs, frozenset(), punctual=True),
    "scip": MixedSolver(_by_scip, ROUND | {EXPONENTIAL}, quadratic=True),
    **{name: MixedSolver(partial(_by_picos, name), cones) for name, cones in THROUGH_PICOS.items()},
}
