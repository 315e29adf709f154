"""What a recipe gives: a relaxation, or its reason for declining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.limits import require_memory
from spdsl.conic.duality import NO_BOUND, Bound
from spdsl.conic.program import ConeProgram

USUAL_ACCURACY = 1e-4  # where more does not come cheaply
BYTES_PER_ENTRY = 500  # a coefficient of the conic form, by the time a solver holds it


@dataclass(frozen=True, slots=True)
class Decline:
    reason: str


@dataclass(frozen=True, slots=True)
class Request:
    deadline: Deadline
    accuracy: float | None = None  # None asks for as much as comes cheaply
    seed: int = 0
    effort: float = np.inf  # in nominal seconds

    def settle(self, cheap: float, unit_seconds: float) -> tuple[float, float] | None:
        """For an engine: a looser accuracy, and after how many of its units of work that will do."""
        if np.isfinite(self.effort):
            return np.inf, self.effort / unit_seconds
        return (USUAL_ACCURACY, cheap) if self.accuracy is None else None


@dataclass(eq=False)
class Hints:
    """What a relaxation's solution suggests, in the normal form's unknowns. None of it is trusted."""

    relaxed: list[Array] = field(default_factory=list)  # to be rounded and refitted
    candidates: list[Array] = field(default_factory=list)  # to be checked as they are
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Outcome:
    solver: str
    bound: Bound = NO_BOUND
    certificate: dict[str, Any] | None = None
    hints: Hints = field(default_factory=Hints)
    converged: bool = False
    failures: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Engine:
    """A structured solver for the same relaxation, and the solver-free check of its certificate."""

    solve: Callable[[Request], Outcome]
    recheck: Callable[[dict[str, Any]], Bound]
    seconds: float  # a rough estimate


@dataclass(eq=False)
class Relaxation:
    maths: Sequence[str]
    build: Callable[[], ConeProgram]
    entries: float  # roughly how many coefficients the conic form will have
    sides: Sequence[int] = ()  # of its semidefinite blocks
    dropped: Sequence[str] = ()
    notes: Sequence[str] = ()
    read: Callable[[Array, Request], Hints] | None = None  # by default, the leading unknowns are the form's
    engine: Engine | None = None
    needs_bounds: bool = False  # its rows, not only its certificate, use the bounds that a known point gives
    name: str = ""
    cone: str = ""

    @cached_property
    def program(self) -> ConeProgram:
        self.require_memory()
        return self.build()

    def require_memory(self) -> None:
        hint = "use --solver native" if self.engine else "try a cheaper relaxation: `spdsl compare` lists them"
        require_memory(BYTES_PER_ENTRY * self.entries, f"the {self.name} relaxation", hint=hint)

    @property
    def conic_seconds(self) -> float:
        """A rough estimate of the time to build and solve the conic form."""
        sides = np.asarray(self.sides, dtype=float)
        interior = 1e-10 * float(np.sum(sides**6)) + 1e-7 * self.entries**1.25
        first_order = 1e-6 * float(np.sum(sides**3)) + 4e-5 * self.entries
        return 3e-3 + min(interior + 1e-5 * self.entries * bool(len(sides)), first_order)
