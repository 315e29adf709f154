"""The best point and the best bound so far. Every phase writes here, so stopping at any moment loses nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.duality import NO_BOUND, Bound
from spdsl.conic.scaling import by_coefficients
from spdsl.model.assess import Assessment, assess
from spdsl.model.bind import BoundModel
from spdsl.passes.convex import convex_part
from spdsl.passes.form import NormalForm
from spdsl.passes.lattice import Lattice, objective_lattice

SAFE_SHARE = 0.99  # of the allowed gap, so that rounding cannot push a finished search over it


@dataclass(frozen=True, eq=False)
class Incumbent:
    value: float  # in the normal form's terms
    point: Array
    variables: dict[str, Array]
    assessment: Assessment


class Tracker:
    def __init__(self, model: BoundModel, form: NormalForm, gap: float) -> None:
        self.model, self.form, self.allowed_gap = model, form, gap
        self.best: Incumbent | None = None
        self.bound = NO_BOUND
        self.unbounded = False
        self.nodes = 0
        self.usual_size = 0.0  # of the objective, in the normal form's terms, once a solver has been used
        self.notes: list[str] = []

    @cached_property
    def lattice(self) -> Lattice | None:
        return objective_lattice(self.form)

    def units(self) -> dict[str, Array]:
        return self._units

    @cached_property
    def _units(self) -> dict[str, Array]:
        return self.form.variables_at(by_coefficients(convex_part(self.form)).columns)

    @property
    def value(self) -> float:
        return self.best.value if self.best else np.inf

    def judge(self, point: Array) -> Incumbent | None:
        """The point with its value, if the original model accepts it."""
        if not np.isfinite(point).all():
            return None
        variables = self.form.variables_at(point)
        found = assess(self.model, variables, self.units)
        return (
            Incumbent(self.form.report.from_model(found.objective), point, variables, found) if found.feasible else None
        )

    def keep(self, found: Incumbent | None) -> float:
        """Returns the point's value, and keeps it if it is better by more than rounding."""
        if found is None:
            return np.inf
        if self.best is None or found.value < self.best.value - 1e-12 * abs(self.best.value):
            self.best = found
        return found.value

    def offer(self, point: Array) -> float:
        if self.best and np.array_equal(point, self.best.point):
            return self.best.value
        return self.keep(self.judge(point))

    def raise_bound(self, bound: Bound) -> None:
        value = self.lattice.round_up(bound.value) if self.lattice else bound.value
        if (value, bound.certified) > (self.bound.value, self.bound.certified):
            self.bound = Bound(value, bound.certified)

    def _noise(self) -> float:
        """The gap, in the model's terms, that counts as none."""
        return self.best.assessment.allowance if self.best else 0.0

    def allowance(self, value: float) -> float:
        """How far below a value of the normal form a bound may stay."""
        report = self.form.report
        objective = report.to_model(value)
        slack = SAFE_SHARE * max(self.allowed_gap * abs(objective), self._noise())
        return max(0.0, value - report.from_model(objective - np.sign(report.scale) * slack))

    @property
    def cutoff(self) -> float:
        """A part of the search whose bound reaches this is done with."""
        if self.best is None:
            return np.inf
        return self.value - max(self.allowance(self.value), self.lattice.step * (1 - 1e-4) if self.lattice else 0.0)

    def trusted_bound(self) -> Bound:
        """The bound, never past the best point: one that rests on a solver and is refuted by a point is dropped."""
        if self.best is None or self.bound.value <= self.value:
            return self.bound
        refuted = self.bound.value - self.value > 1e-4 * max(abs(self.value), self.usual_size)
        return NO_BOUND if refuted and not self.bound.certified else Bound(self.value, self.bound.certified)

    def reported_bound(self) -> float | None:
        bound = self.trusted_bound().value
        if not np.isfinite(bound) or self.unbounded:
            return None
        if self.best and (bound == self.value or (self.lattice and self.value - bound < 1e-9 * self.lattice.step)):
            return self.best.assessment.objective
        value = self.form.report.to_model(bound)
        return float(f"{value:.14g}") + 0.0 if self.lattice else value

    def gap(self) -> float | None:
        bound = self.reported_bound()
        if bound is None or self.best is None:
            return None
        objective = self.best.assessment.objective
        if abs(bound - objective) <= self._noise():
            return 0.0
        return abs(bound - objective) / abs(objective) if objective else None

    @property
    def status(self) -> str:
        if self.unbounded:
            return "unbounded"
        if self.best is None:
            return "infeasible" if self.bound.value == np.inf else "unknown"
        gap = self.gap()
        return "optimal" if gap is not None and gap <= self.allowed_gap else "feasible"

    @property
    def done(self) -> bool:
        return self.status in ("optimal", "infeasible", "unbounded")
