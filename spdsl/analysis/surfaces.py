"""One separating surface of Pörn and Lillhonga, solved as a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from spdsl.api.model import Model, template
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline

ACCURACY, ROUGH_ACCURACY = 1e-5, 1e-2  # for the final fit, and for one that need only show which samples matter
FEW_SAMPLES = 500  # a model of them all is quick
DECLARATIONS = ["param X[N, n]", "param Y[M, n]", "param gamma", "var q[n], r", "var u[N], v[M] nonneg"]
LINEAR = [
    "minimize ||q||_2 + gamma * (sum(u) + sum(v))",
    "subject to",
    "X * q + r >= 1 - u",
    "Y * q + r <= -1 + v",
]
QUADRATIC = [
    "var P[n, n] psd",
    "minimize lambda_max(P) + ||q||_2 + gamma * (sum(u) + sum(v))",
    "subject to",
    "X[i]' * P * X[i] + q' * X[i] + r >= 1 - u[i] for i in 1..N",
    "Y[j]' * P * Y[j] + q' * Y[j] + r <= -1 + v[j] for j in 1..M",
]
LIMITS = {"size": "trace(P) == size", "shape": "lambda_max(P) <= shape * lambda_min(P)"}


@dataclass(frozen=True, slots=True)
class Form:
    quadratic: bool
    trace: float | None = None
    eccentricity: float | None = None

    @property
    def limits(self) -> dict[str, float]:
        given = {"size": self.trace, "shape": self.eccentricity}
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True, eq=False)
class Surface:
    """`f' P f + q' f + r` is negative for the class inside. The linear form has no P."""

    inside: int
    P: Array | None
    q: Array
    r: float
    objective: float
    status: str = "optimal"

    def depth(self, features: Array) -> Array:
        curved = 0.0 if self.P is None else ((features @ self.P) * features).sum(axis=1)
        return -(curved + features @ self.q + self.r)


def solve_surface(
    features: Array, codes: Array, inside: int, form: Form, gamma: float, accuracy: float, deadline: Deadline
) -> Surface | None:
    """None if no point was found in time."""
    if deadline.passed:
        return None
    lines = [*(f"param {name}" for name in form.limits), *DECLARATIONS, *(QUADRATIC if form.quadratic else LINEAR)]
    text = "\n".join([*lines, *(LIMITS[name] for name in form.limits)])
    data = {"X": features[codes != inside], "Y": features[codes == inside], "gamma": gamma, **form.limits}
    model = Model(template(text).compile(data))
    result = model.solve(gap=10 * accuracy, time_limit=deadline.time_limit, accuracy=accuracy)
    if result.interrupted:
        raise KeyboardInterrupt
    if result.objective is None:
        return None
    return Surface(inside, result.variables.get("P"), result["q"], float(result["r"]), result.objective, result.status)


def refined(rough: Surface, features: Array, codes: Array, form: Form, gamma: float, deadline: Deadline) -> Surface:
    """The best surface, from one near it; or if time runs out, the best that was met.

    Samples well clear of the margin are left out of the model. If its solution clears them too, it solves the whole.
    """
    signs, best = np.where(codes == rough.inside, 1.0, -1.0), rough
    near = np.full(len(codes), len(codes) <= FEW_SAMPLES)
    margins = signs * rough.depth(features)
    while True:
        for side in (signs > 0, signs < 0):  # those within the margin, and on each side the next nearest
            outside = np.flatnonzero(side & ~near)
            near[outside[np.argsort(margins[outside])[: (margins[outside] < 1).sum() + features.shape[1] + 1]]] = True
        solved = solve_surface(features[near], codes[near], rough.inside, form, gamma, ACCURACY, deadline)
        if solved is None:
            return best
        margins = signs * solved.depth(features)
        missed = gamma * np.maximum(0, 1 - margins[~near]).sum()
        if missed == 0 and solved.status == "optimal":
            return solved
        if solved.objective + missed < best.objective:
            best = replace(solved, objective=solved.objective + missed, status="feasible")
        if missed == 0:
            return best


def decided(surfaces: Sequence[Surface], features: Array) -> Array:
    """A column for each class; the largest wins. A single surface parts two classes."""
    depths = np.column_stack([surface.depth(features) for surface in surfaces])
    return depths if len(surfaces) > 1 else depths * np.where(np.arange(2) == surfaces[0].inside, 1, -1)
