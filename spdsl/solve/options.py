"""What a solve is asked to do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from spdsl.backends import choice
from spdsl.base.errors import ModelError
from spdsl.base.parallel import is_serial, process_count
from spdsl.model.values import Point
from spdsl.relaxations.table import check_name
from spdsl.search.node import Certificate
from spdsl.solve.answer import Answer

USUAL_GAP = 1e-4  # as in Gurobi, CPLEX and HiGHS
USUAL_SECONDS = 60.0  # about as long as someone waits at a prompt
MOST_LISTED = 1000


@dataclass(frozen=True, slots=True)
class Progress:
    """The state of a running solve, in the model's own sense."""

    objective: float | None
    bound: float | None
    gap: float | None
    nodes: int


@dataclass(frozen=True, eq=False)
class Paused:
    """An earlier search of the same model: its points, and its trees on the form of this name."""

    points: Sequence[Point]
    form: str = ""
    top: int = 1
    trees: Sequence[Certificate] = ()


@dataclass(frozen=True, slots=True)
class Options:
    relax: str | None = None
    solver: str | None = None
    gap: float = USUAL_GAP
    time_limit: float = USUAL_SECONDS
    seed: int = 0
    accuracy: float | None = None  # of a relaxation's bound
    effort: float = math.inf  # a limit on counted work, in nominal seconds, which unlike time repeats exactly
    heuristics: bool = True
    progress: Callable[[Progress], None] | None = None
    top: int = 1  # how many of the best supports are wanted
    start: Point | None = None
    resume: Paused | None = None
    checkpoint: Callable[[Answer], None] | None = None  # is given the answer so far, now and then
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.relax is not None:
            check_name(self.relax)
        takes_whole_model = self.solver == choice.SCIP and self.can_hand_over and choice.has_scip()
        if self.solver not in (None, choice.NATIVE) and not takes_whole_model:
            choice.named(str(self.solver))
        for name, holds, should in (
            ("gap", isinstance(self.gap, Real) and 0 <= self.gap < math.inf, "0 or more"),
            ("time_limit", isinstance(self.time_limit, Real) and self.time_limit > 0, "a positive number of seconds"),
            ("seed", isinstance(self.seed, Integral) and self.seed >= 0, "a whole number, 0 or more"),
            ("top", isinstance(self.top, Integral) and 0 < self.top <= MOST_LISTED, f"a count from 1 to {MOST_LISTED}"),
            (
                "accuracy",
                self.accuracy is None or (isinstance(self.accuracy, Real) and 1e-10 <= self.accuracy < 1),
                "from 1e-10 up to 1",
            ),
        ):
            if not holds:
                raise ModelError(f"the {name.replace('_', ' ')} must be {should}, not {getattr(self, name)}")
        if self.relax is not None and self.top > 1:
            raise ModelError("runners-up come from the search, which one relaxation leaves out", hint="drop --relax")
        if self.relax is not None and self.resume:
            raise ModelError("one relaxation has no search to resume", hint="drop --relax, or use --start")

    @property
    def can_hand_over(self) -> bool:
        """Whether nothing is asked for that only spdsl's own search gives, so a mixed-integer solver may do it all."""
        return self.relax is None and self.top == 1 and not self.resume and not self.is_parallel

    @property
    def is_parallel(self) -> bool:
        alone = is_serial(self.jobs, self.scheduler) or (not self.scheduler and process_count(self.jobs) == 1)
        return not alone and self.relax is None

    @property
    def conic_solver(self) -> str | None:
        return None if self.solver == choice.NATIVE else self.solver
