"""What a backend is. It only translates: it is given a standard form, and nothing that it says is believed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.program import ConeProgram
from spdsl.conic.towers import towers

INFEASIBILITY = 1e-10  # tighter than the solvers' own, since a rough ray would fail its check
LONGEST_LIMIT = 1e9  # seconds; it stands for no limit where a solver takes no infinity
FEASIBILITY = 1e-8  # what an interior-point method is asked for, however rough the objective may be
SECOND_ORDER, SEMIDEFINITE, EXPONENTIAL, POWER = "second-order", "semidefinite", "exponential", "power"
EVERY_CONE = frozenset({SECOND_ORDER, SEMIDEFINITE, EXPONENTIAL, POWER})  # every backend takes linear rows
Claim = Literal["solved", "infeasible", "unbounded", "stopped", "failed"]


@dataclass(frozen=True, slots=True)
class Settings:
    tolerance: float
    seconds: float
    careful: bool = False  # a second try: prefer safe options to quick ones
    thin: bool = False  # it may well have no interior, as with the dual of a lifted form
    # For a solver that can pause: whether a point and a dual are good enough already.
    suffices: Callable[[Array, Array], bool] | None = None


@dataclass(frozen=True, eq=False)
class Raw:
    """A solver's claim. For `infeasible` the dual is a ray; for `unbounded` the point is."""

    claim: Claim
    point: Array | None = None
    dual: Array | None = None
    message: str = ""
    bound: float = -np.inf  # from a mixed-integer solver, which has no dual point to give
    nodes: int = 0


@dataclass(frozen=True, slots=True)
class Backend:
    name: str
    solve: Callable[[ConeProgram, Settings], Raw]
    memory: Callable[[ConeProgram], float]  # bytes
    blind_seconds: Callable[[ConeProgram], float]  # roughly how long it may run with no way to stop it
    tolerance: float  # what to ask for, relative to the accuracy wanted
    cones: frozenset[str]
    declines: Callable[[ConeProgram], str | None] = lambda program: None  # why, for a program within its cones
    prefers_few_unknowns: bool = False  # then it is given the dual, if that has fewer
    careful_seconds: Callable[[ConeProgram], float] = lambda program: 0.0  # how much longer a second try may run
    # For a library with state of its own, which serves one thread at a time.
    lock: "threading.Lock | None" = None

    def refusal(self, program: ConeProgram) -> str | None:
        """Why it cannot be given this program; None if it can."""
        lacking = [cone.name for cone, _ in program.cones.parts[1:] if cone.name not in self.cones]
        return f"it has no {' or '.join(lacking)} cone" if lacking else self.declines(program)


def through_towers(solve: Callable[[ConeProgram, Settings], Raw], program: ConeProgram, settings: Settings) -> Raw:
    """Solve with each power cone given as second-order cones."""
    found = towers(program)
    raw = solve(found.program, replace(settings, suffices=None))
    return replace(raw, point=found.point(raw.point), dual=found.dual(raw.dual))


def sparse_memory(program: ConeProgram) -> float:
    """Bytes for a solver that keeps a few copies of the matrix, and a sparse factor of it."""
    return 200.0 * program.rows.count + 400.0 * (program.size + program.cones.rows)


def factorisation_work(program: ConeProgram) -> float:
    """Roughly the multiplications in one sparse factorisation, not counting semidefinite blocks."""
    by_row, by_column = program.rows.row_counts(), np.bincount(program.rows.cols)
    return float(min(np.square(by_row, dtype=float).sum(), np.square(by_column, dtype=float).sum()))
