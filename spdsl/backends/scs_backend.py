"""SCS, a first-order solver. It packs a semidefinite block's lower triangle by columns."""

import signal
import threading
from typing import Any

import numpy as np

from spdsl.backends.contract import (
    EVERY_CONE,
    INFEASIBILITY,
    LONGEST_LIMIT,
    Backend,
    Claim,
    Raw,
    Settings,
    factorisation_work,
    sparse_memory,
)
from spdsl.base.clock import Deadline
from spdsl.base.process_state import muted_stdout
from spdsl.conic.cones import packed_positions
from spdsl.conic.program import ConeProgram

# By SCS's status numbers. Its inaccurate statuses can be far from any optimum, so they claim nothing.
CLAIMS: dict[int, Claim] = {1: "solved", -1: "unbounded", -2: "infeasible", -4: "failed"}
SOLVED, INTERRUPTED = 1, -5  # SCS's codes
STAGED_FROM = 10_000  # coefficients; from here it pays to stop at looser tolerances first, and look
STAGES = [100, 30, 10, 3, 1]  # multiples of the tolerance; it stops at the first whose answer passes the check
MOST_STEPS = 20_000  # of a stage; a solve that needs more has stalled


def solve(program: ConeProgram, settings: Settings) -> Raw:
    import scs

    cones = program.cones
    order = np.arange(cones.rows)
    for side, block in cones.blocks():
        order[block] = block.start + packed_positions(side)[np.triu_indices(side)]
    data = {"A": -program.matrix[order].tocsc(), "b": program.rows.const[order], "c": program.cost}
    data["A"].sort_indices()
    listed = {
        "z": int(cones.zero),
        "l": int(cones.nonneg),
        "q": cones.second_order.tolist(),
        "s": cones.semidefinite.tolist(),
        "ep": int(cones.exponential),
        "p": cones.power.tolist(),
    }
    deadline, dual = Deadline.after(settings.seconds), np.empty(cones.rows)
    start: dict[str, Any] = {}
    staged = settings.suffices is not None and program.rows.count > STAGED_FROM
    for tolerance in settings.tolerance * np.array(STAGES if staged else [1]):
        options = {
            "eps_abs": tolerance,
            "eps_rel": tolerance,
            "eps_infeas": INFEASIBILITY,
            "max_iters": MOST_STEPS,
            "verbose": False,
        }
        with muted_stdout():  # SCS prints its errors even when silenced
            solver = scs.SCS(
                data,
                listed,
                time_limit_secs=min(deadline.time_limit, LONGEST_LIMIT),
                **options,
                **start.pop("options", {}),
            )
            found = solver.solve(warm_start=bool(start), **start)
        if found["info"]["status_val"] == INTERRUPTED:
            if threading.current_thread() is not threading.main_thread():  # SCS took a Ctrl-C meant for that one
                signal.raise_signal(signal.SIGINT)
            raise KeyboardInterrupt
        dual[order] = found["y"]
        if found["info"]["status_val"] != SOLVED or (
            staged and settings.suffices and settings.suffices(found["x"], dual)
        ):
            break
        start = {"x": found["x"], "y": found["y"], "s": found["s"], "options": {"scale": found["info"]["scale"]}}
    return Raw(CLAIMS.get(found["info"]["status_val"], "stopped"), found["x"], dual, found["info"]["status"])


def _blind_seconds(program: ConeProgram) -> float:
    one_step = 1e-9 * float(np.sum(program.cones.semidefinite.astype(float) ** 3))
    return 1e-9 * factorisation_work(program) + 2e-6 * program.rows.count + 25 * one_step


# SCS swaps the process's handler of Ctrl-C while it runs, and its wheels bring a BLAS that is built for one thread.
BACKEND = Backend("scs", solve, sparse_memory, _blind_seconds, tolerance=1e-2, cones=EVERY_CONE, lock=threading.Lock())
