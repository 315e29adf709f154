"""The best point and the best bound so far, and what they come to. Stopping at any moment loses nothing."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import NEVER, Deadline
from spdsl.conic.duality import INFEASIBLE, NO_BOUND, Bound
from spdsl.conic.scaling import by_coefficients
from spdsl.model.assess import Assessment, assess
from spdsl.model.bind import BoundModel
from spdsl.passes.convex import convex_part
from spdsl.passes.form import Box, NormalForm
from spdsl.passes.lattice import Lattice, objective_lattice
from spdsl.search import settings

TIE = 1e-12  # a point must be better by this share to displace another


@dataclass(frozen=True, eq=False)
class Incumbent:
    value: float  # in the normal form's terms
    point: Array
    variables: dict[str, Array]
    assessment: Assessment


@dataclass(frozen=True, eq=False)
class Ray:
    """From a feasible point, a direction in which the objective falls without end."""

    start: Incumbent
    direction: Array


class Judge:
    """The original model, asked about the points of a normal form. `plain` is that form before it was centred."""

    def __init__(self, model: BoundModel, form: NormalForm, plain: NormalForm) -> None:
        self.model, self.form, self._plain = model, form, plain

    @cached_property
    def _units(self) -> dict[str, Array]:
        if partial := self.form.partial:
            return {partial.name: np.array(partial.unit)}
        program = convex_part(self._plain, objective=self._plain.objective.plainly_convex)
        return self._plain.variables_at(by_coefficients(program).columns)

    def assess(self, variables: dict[str, Array]) -> Assessment:
        return assess(self.model, variables, lambda: self._units)

    def measure(self, point: Array) -> Incumbent | None:
        """The point with its value, whether or not the model accepts it."""
        if not np.isfinite(point).all():
            return None
        variables = self.form.variables_at(point)
        found = self.assess(variables)
        return Incumbent(self.form.report.from_model(found.objective), point, variables, found)


class State:
    top = 1  # how many points it keeps

    def __init__(self, judge: Judge, gap: float, deadline: Deadline = NEVER, effort_limit: float = np.inf) -> None:
        self.judge, self.form, self.allowed_gap = judge, judge.form, gap
        self.deadline, self.effort_limit = deadline, effort_limit
        self.best: Incumbent | None = None
        self.rival: Incumbent | None = None  # what a point must beat to be kept: the best, unless several are
        self.overpruned = False  # the cutoff has risen, so what was closed may have to be searched again
        self.bound = NO_BOUND
        self.ray: Ray | None = None
        self.cutoff = np.inf  # a part of the search whose bound reaches this is done with
        self.effort, self.nodes = 0.0, 0
        self.suggestions: deque[Array] = deque(maxlen=settings.MOST_SUGGESTIONS)  # relaxed points, to be rounded
        self.rejected: list[Array] = []  # points that would have been better, had the model accepted them
        self.notes: list[str] = []

    @cached_property
    def lattice(self) -> Lattice | None:
        return objective_lattice(self.form)

    @property
    def value(self) -> float:
        """The value to beat."""
        return self.rival.value if self.rival else np.inf

    @property
    def best_value(self) -> float:
        return self.best.value if self.best else np.inf

    @property
    def kept(self) -> list[Incumbent]:
        return [self.best] if self.best else []

    def lists(self, box: Box, bound: float) -> bool:
        """Whether, given this bound, a kept point stands for all of a node that lies below the cutoff."""
        return False

    def to_isolate(self, box: Box) -> Array | None:
        """If a kept point holds a node's bound below the cutoff: the open choices that would set it apart."""
        return None

    def _known(self, point: Array) -> Incumbent | None:
        return self.best if self.best and np.array_equal(point, self.best.point) else None

    def accepted(self, point: Array) -> Incumbent | None:
        """The point with its value, if the original model accepts it."""
        if known := self._known(point):
            return known
        found = self.judge.measure(point)
        if found and not found.assessment.feasible:
            if found.value < self.cutoff:
                self.rejected.append(point)
            return None
        return found

    def keep(self, found: Incumbent | None) -> None:
        if found and (self.best is None or found.value < self.best.value - TIE * abs(self.best.value)):
            self.best = self.rival = found
            self.cutoff = self.below(found, settings.SAFE_SHARE * self.allowed_gap)

    def offer(self, point: Array) -> None:
        if found := self.accepted(point):
            self.keep(found)
        else:
            self.suggestions.append(point)

    def below(self, found: Incumbent, gap: float) -> float:
        """The least bound that leaves a point no more than this gap."""
        report, objective = self.form.report, found.assessment.objective
        least = settings.SAFE_SHARE * max(settings.FINEST_GAP * abs(objective), found.assessment.allowance)
        slack = max(gap * abs(objective), least)
        cutoff = min(found.value, report.from_model(objective - np.sign(report.scale) * slack))
        return min(cutoff, found.value - self.lattice.step * (1 - settings.LATTICE_SLACK)) if self.lattice else cutoff

    @property
    def target(self) -> float:
        if self.effort >= settings.EXACTING_EFFORT or self.rival is None or self.lattice:
            return self.cutoff
        return max(self.cutoff, self.value - settings.EXACTING_GAP * abs(self.value))

    def _rounded(self, bound: Bound) -> Bound:
        return Bound(self.lattice.round_up(bound.value), bound.certified) if self.lattice else bound

    def raise_bound(self, bound: Bound, listed: Bound = INFEASIBLE) -> bool:
        """Returns whether it is now the best. `listed` is for the nodes that `lists`, and `bound` for the rest."""
        rounded = self._rounded(bound | listed)
        if self._is_refuted(rounded):
            return False
        self.bound, earlier = self.trusted_bound() & rounded, self.bound
        return self.bound is rounded and rounded != earlier

    def _is_refuted(self, bound: Bound) -> bool:
        """A count may fall by a whole step through a row's tolerance, so there a certified bound is not doubted."""
        if self.best is None or (bound.certified and self.lattice):
            return False
        value, share = self.best.value, settings.REFUTED_THOUGH_CERTIFIED if bound.certified else settings.REFUTED
        return bound.value - value > max(share * abs(value), value - self.below(self.best, self.allowed_gap))

    def trusted_bound(self) -> Bound:
        return NO_BOUND if self._is_refuted(self.bound) else self.bound

    def reported_bound(self) -> float | None:
        """In the model's terms, and never past the best point."""
        bound = min(self.trusted_bound().value, self.best_value)
        if not np.isfinite(bound) or self.ray:
            return None
        value = self.form.report.to_model(bound)
        if self.best:
            objective = self.best.assessment.objective
            on_lattice = self.lattice and self.best_value - bound < 1e-9 * self.lattice.step
            finest = self.allowed_gap < settings.FINEST_GAP and abs(value / (objective or 1) - 1) <= settings.FINEST_GAP
            if bound == self.best_value or on_lattice or finest:
                return objective
        return float(f"{value:.14g}") + 0.0 if self.lattice else value

    def gap(self) -> float | None:
        bound = self.reported_bound()
        return None if bound is None or self.best is None else gap_between(self.best.assessment, bound)

    @property
    def status(self) -> str:
        if self.ray:
            return "unbounded"
        if self.best is None:
            return "infeasible" if self.bound.value == np.inf else "unknown"
        gap = self.gap()
        return "optimal" if gap is not None and gap <= self.allowed_gap else "feasible"

    @property
    def done(self) -> bool:
        return self.status in ("optimal", "infeasible", "unbounded")

    @property
    def stopped(self) -> bool:
        return self.deadline.passed or self.effort >= self.effort_limit or self.done


def gap_between(point: Assessment, bound: float) -> float | None:
    """Relative to the objective. At one that is lost in rounding, a bound within that rounding agrees with it."""
    if abs(bound - point.objective) <= point.allowance:
        return 0.0
    return abs(bound - point.objective) / abs(point.objective) if point.objective else None
