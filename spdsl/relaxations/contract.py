"""What a recipe gives: a relaxation, or its reason for declining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.limits import require_memory
from spdsl.conic.program import ConeProgram
from spdsl.search.contract import NodeBound, Request
from spdsl.structures.contract import Decline

BYTES_PER_ENTRY = 500  # a coefficient of the conic form, by the time a solver holds it


@dataclass(eq=False)
class Relaxation:
    maths: Sequence[str]
    build: Callable[[], ConeProgram]
    entries: float  # roughly how many coefficients the conic form will have
    sides: Sequence[int] = ()  # of its semidefinite blocks
    dropped: Sequence[str] = ()
    notes: Sequence[str] = ()
    read: Callable[[Array, Request], NodeBound] | None = None  # the points that a solution suggests, if not itself
    has_form: bool = True  # its leading unknowns are the normal form's, so a search can branch on them
    needs_bounds: bool = False  # its rows, not only its certificate, use the bounds that a known point gives
    declines: Callable[[], Decline | None] = lambda: None  # a part of the match that takes work
    resolution: float = 1e-10  # columns nearer to dependence than this could be made so by its rounding
    futile: Callable[[], str | None] = lambda: None  # why it would give no bound; `compare` then spends no time on it
    name: str = ""
    cone: str = ""

    @cached_property
    def program(self) -> ConeProgram:
        self.require_memory()
        return self.build()

    def require_memory(self) -> None:
        hint = "try --solver native, or a cheaper relaxation: `spdsl compare` lists them"
        require_memory(BYTES_PER_ENTRY * self.entries, f"the {self.name} relaxation", hint=hint)

    @property
    def conic_seconds(self) -> float:
        """A rough estimate of the time to build and solve the conic form."""
        sides = np.asarray(self.sides, dtype=float)
        interior = 1e-10 * float(np.sum(sides**6)) + 1e-7 * self.entries**1.25
        first_order = 1e-6 * float(np.sum(sides**3)) + 4e-5 * self.entries
        return 3e-3 + min(interior + 1e-5 * self.entries * bool(len(sides)), first_order)
