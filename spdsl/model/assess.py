"""The original model at a point. This alone decides whether a point is an answer."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.model.bind import BoundModel, Constraint
from spdsl.model.values import Evaluation, Point

FEASIBILITY_TOLERANCE = 1e-6  # of the size of a constraint's terms


@dataclass(frozen=True, slots=True)
class Assessment:
    objective: float
    objective_size: float
    violation: float
    worst: str | None  # the constraint with that violation

    @property
    def feasible(self) -> bool:
        return self.violation <= FEASIBILITY_TOLERANCE and bool(np.isfinite(self.objective))


def assess(model: BoundModel, point: Point) -> Assessment:
    at = Evaluation(model.roots, point)
    violations: list[tuple[float, str | None]] = [(0.0, None)]
    with np.errstate(all="ignore"):
        violations += [(_violation(constraint, at), constraint.label) for constraint in model.constraints]
        for name, variable in model.variables.items():
            if variable.symmetric:
                matrix = np.reshape(point[name], variable.shape[1:])
                violations.append((_relative(np.abs(matrix - matrix.T), np.abs(matrix)), f"{name} symmetric"))
    violation, worst = max(violations, key=lambda found: found[0])
    if model.objective is None:
        return Assessment(0.0, 0.0, violation, worst)
    return Assessment(float(at.value(model.objective).item()), float(at.size(model.objective).item()), violation, worst)


def _violation(constraint: Constraint, at: Evaluation) -> float:
    value, size = at.value(constraint.value), at.size(constraint.value)
    if not np.isfinite(value).all():
        return np.inf
    if constraint.members is not None:
        return _relative(np.abs(value[..., None] - constraint.members).min(axis=-1), np.maximum(size, np.abs(value)))
    if constraint.relation == ">>":
        # Each row is measured against its own diagonal entry, so no row can hide behind a larger one.
        scale = np.sqrt(size.diagonal(0, 1, 2))
        balanced = np.where(value == 0, 0.0, value / scale[:, :, None] / scale[:, None, :])
        return max(0.0, -float(np.linalg.eigvalsh(balanced).min())) if peak(balanced) < 1e100 else np.inf
    return _relative(np.abs(value) if constraint.relation == "==" else value, size)


def _relative(excess: Array, size: Array) -> float:
    return float(np.where(excess > 0, excess / size, 0.0).max())
