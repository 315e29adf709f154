"""Least squares or logistic regression on the best few predictors, solved as a model."""

from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.api.model import Model, template
from spdsl.base.arrays import Array
from spdsl.base.errors import SolveError
from spdsl.solve.options import USUAL_GAP
from spdsl.structures.separable.subset_problem import Subset, SubsetProblem

# A conic solver's effort is counted only once it returns, so a counted effort has a time limit too, far beyond it.
OVERRUN, SPARE_SECONDS = 8.0, 5.0


def solved(
    problem: SubsetProblem,
    count: int,
    start: Subset | None = None,
    *,
    time_limit: float,
    effort: float = np.inf,
    gap: float = USUAL_GAP,
    seed: int = 0,
    top: int = 1,
) -> Subset:
    """The best fit on `count` terms that is found within the limits, and no worse than `start`."""
    forced = problem.columns_of(problem.kept if len(problem.kept) < problem.term_count else problem.kept[:0])
    free = np.setdiff1d(np.arange(len(problem.term_of)), forced)
    model = _model(problem, free, forced, count - len(problem.kept) * bool(len(forced)))
    point: dict[str, Any] | None = None
    if start:
        point = {"beta": start.coefficients[free], "forced": start.coefficients[forced], "level": start(problem.mean)}
        point = {name: point[name] for name in model.problem.model.variables}
    time_limit = min(time_limit, SPARE_SECONDS + OVERRUN * effort)
    result = model.solve(gap=gap, time_limit=time_limit, seed=seed, effort=effort, top=top, start=point)
    if result.interrupted:
        raise KeyboardInterrupt

    def subset(found: Any) -> Subset:
        coefficients = np.zeros(len(problem.term_of))
        coefficients[free], coefficients[forced] = found.variables["beta"], found.variables.get("forced", 0.0)
        level = found.variables.get("level", 0.0) if problem.logistic else problem.centre_of(problem.target)
        return Subset(
            terms=np.union1d(problem.term_of[coefficients != 0], problem.kept),
            coefficients=coefficients,
            intercept=float(level - problem.mean @ coefficients),
            objective=found.objective,
        )

    if result.objective is None:
        if start is None:
            raise SolveError("no fit was found within the time limit")
        return start
    others = [subset(each) for each in result.alternatives]
    return replace(subset(result), bound=result.bound, gap=result.gap, status=result.status, alternatives=others)


def _model(problem: SubsetProblem, free: Array, forced: Array, count: int) -> Model:
    """The columns are centred, which for least squares settles the intercept."""
    rows, sign = problem.weights > 0, " nonneg" * problem.positive
    values, target, weights = problem.centred[rows], problem.target[rows], problem.weights[rows]
    if not problem.logistic:
        roots = np.sqrt(weights)
        values, target = values * roots[:, None], (target - problem.centre_of(problem.target)) * roots
    data = {"X": values[:, free], "y": target, "n_nonzero": count, "ridge": problem.ridge, "penalty": problem.penalty}
    lines = ["param X[m, n]", "param y[m]", "param n_nonzero integer nonneg", "param ridge nonneg"]
    lines += ["param penalty nonneg", f"var beta[n]{sign}"]
    prediction, shrinkage, terms = "X * beta", "ridge * ||beta||_2^2", "card(beta)"
    if len(forced):
        data["F"], lines = values[:, forced], [*lines, "param F[m, f]", f"var forced[f]{sign}"]
        prediction, shrinkage = f"{prediction} + F * forced", f"{shrinkage} + ridge * ||forced||_2^2"
    if len(np.unique(problem.term_of[free])) < len(free):
        data["term"], lines, terms = problem.term_of[free] + 1, [*lines, "param term[n]"], "card(beta, term)"
    loss = f"||{prediction} - y||_2^2"
    if problem.logistic:
        data["w"], lines = weights, [*lines, "param w[m] nonneg", *["var level"] * problem.intercept]
        loss = f"w' * logistic(-y .* ({prediction}{' + level' * problem.intercept}))"
    lines += [f"minimize {loss} + {shrinkage} + penalty * {terms}", f"subject to {terms} <= n_nonzero"]
    return Model(template("\n".join(lines)).compile(data))
