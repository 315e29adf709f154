"""Clarabel, an interior-point solver. Its semidefinite packing is ours."""

from dataclasses import replace

import numpy as np

from spdsl.backends.contract import (
    EVERY_CONE,
    FEASIBILITY,
    INFEASIBILITY,
    Backend,
    Claim,
    Raw,
    Settings,
    factorisation_work,
    through_towers,
)
from spdsl.base.clock import Deadline
from spdsl.conic.cones import triangle_size
from spdsl.conic.program import ConeProgram
from spdsl.conic.towers import chain

CLAIMS: dict[str, Claim] = {
    "Solved": "solved",
    "AlmostSolved": "solved",
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
}
SMALL_SIDE = 30  # of a semidefinite block; decomposing it would save little, and spoil its dual
SUPERNODAL_FROM, THREADS_FROM = 1.5e7, 3e8  # multiplications in a factorisation; below these, each only adds overhead
MANY_CONES = 20  # from here a program counts as having many small cones
SHORT_CHAIN = 6  # second-order cones for each power cone; up to here they are quicker, as well as surer
SHORT_STEP, LEAST_SWITCH = 0.8, 0.01  # in place of Clarabel's own, to keep further inside the cones
SHORT_ROW, SMALL_BLOCKS = 5, 6000  # for each row of a thin program, at most: entries, and the blocks' multiplications


def solve(program: ConeProgram, settings: Settings) -> Raw:
    """Many exponential or power cones can stall it far from the optimum, and then it is tried another way."""
    cones, deadline = program.cones, Deadline.after(settings.seconds)
    if len(cones.power) and np.mean([len(chain(each)) for each in cones.power.tolist()]) <= SHORT_CHAIN:
        return through_towers(solve, program, settings)
    raw = _solve(program, settings)
    if raw.claim != "stopped" or not len(cones.triples) or deadline.passed:
        return raw
    settings = replace(settings, seconds=deadline.remaining)
    if len(cones.power):
        return through_towers(solve, program, settings)
    return again if (again := _solve(program, settings, short_steps=True)).claim != "stopped" else raw


def _solve(program: ConeProgram, settings: Settings, short_steps: bool = False) -> Raw:
    import clarabel
    from scipy.sparse import csc_array

    options = clarabel.DefaultSettings()
    options.verbose = False
    options.time_limit = settings.seconds
    options.tol_feas = min(settings.tolerance, FEASIBILITY)
    options.tol_gap_abs = options.tol_gap_rel = settings.tolerance
    options.tol_infeas_abs = options.tol_infeas_rel = INFEASIBILITY
    options.presolve_enable = False
    # Decomposition can end at a wrong optimum, and merging its cliques ignores the time limit.
    options.chordal_decomposition_enable = bool(
        not settings.careful and program.cones.semidefinite.max(initial=0) > SMALL_SIDE
    )
    options.chordal_decomposition_merge_method = "none"
    cones = program.cones
    # Refinement takes a third of the time, and the answer is checked anyway. Many small cones stall without it.
    options.iterative_refinement_enable = (
        settings.careful or len(cones.second_order) > MANY_CONES or len(cones.triples) > 0
    )
    if short_steps:
        options.max_step_fraction, options.min_switch_step_length = SHORT_STEP, LEAST_SWITCH
    work = factorisation_work(program) + np.sum(triangle_size(cones.semidefinite).astype(float) ** 3) / 3
    if work < SUPERNODAL_FROM or _is_thin(program):
        options.direct_solve_method = "qdldl"
    if work < THREADS_FROM:
        options.max_threads = 1
    listed = [clarabel.ZeroConeT(cones.zero), clarabel.NonnegativeConeT(cones.nonneg)]
    listed += map(clarabel.SecondOrderConeT, cones.second_order.tolist())
    listed += map(clarabel.PSDTriangleConeT, cones.semidefinite.tolist())
    listed += [clarabel.ExponentialConeT()] * cones.exponential
    listed += map(clarabel.PowerConeT, cones.power.tolist())
    no_quadratic = csc_array((program.size, program.size))
    # The matrix must be CSC: Clarabel reads a square CSR matrix as its transpose.
    solver = clarabel.DefaultSolver(no_quadratic, program.cost, -program.matrix, program.rows.const, listed, options)
    found = solver.solve()
    status = str(found.status)
    return Raw(CLAIMS.get(status, "stopped"), np.array(found.x), np.array(found.z), status)


def _is_thin(program: ConeProgram) -> bool:
    """Many cones on short rows, and no large block: the supernodal factorisation is then several times slower."""
    cones, blocks = program.cones, triangle_size(program.cones.semidefinite).astype(float)
    short = program.rows.count < SHORT_ROW * cones.rows
    return (
        len(cones.second_order) + len(cones.triples) > MANY_CONES
        and short
        and np.sum(blocks**3) < SMALL_BLOCKS * cones.rows
    )


def _memory(program: ConeProgram) -> float:
    blocks = triangle_size(program.cones.semidefinite).astype(float)
    return 53 * float(np.sum(blocks**2)) + 110.0 * program.rows.count


def _blind_seconds(program: ConeProgram) -> float:
    blocks = triangle_size(program.cones.semidefinite).astype(float)
    return 5e-10 * float(np.sum(blocks**3)) + 1e-8 * factorisation_work(program) + 2e-5 * program.cones.rows


BACKEND = Backend("clarabel", solve, _memory, _blind_seconds, tolerance=1e-3, cones=EVERY_CONE)
