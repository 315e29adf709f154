"""Several sparse components, each the solution of a sparse PCA model on what the earlier ones leave."""

from dataclasses import dataclass

import numpy as np

from spdsl.analysis.patterns import pattern, shared_loadings
from spdsl.analysis.plan import Plan
from spdsl.api.model import Model, template
from spdsl.base.arrays import Array, with_fixed_sign
from spdsl.base.clock import Deadline
from spdsl.base.errors import SolveError
from spdsl.base.threads import one_thread
from spdsl.engines import dspca, pca_points
from spdsl.engines.covariance import Covariance, SparseEigen, top_eigenpairs
from spdsl.engines.dspca_dual import Problem

AUTO_EFFORT = 0.15  # for each component, in nominal seconds
MANY_NONZEROS = 30  # beyond this a proof is seldom quick, and `auto` settles for dspca's bound
GAP = 1e-4


@dataclass(frozen=True, eq=False)
class Component:
    """`variance` is on what the earlier components leave; no component as sparse has more than `bound`."""

    loadings: Array
    variance: float
    bound: float | None
    status: str


@dataclass(frozen=True, eq=False)
class Components:
    found: list[Component]
    adjusted_ratio: Array  # cumulative: Shen and Huang's variance of the data projected on the loadings' span
    pca_ratio: Array
    dense: Array  # ordinary PCA's loadings, in rows

    @property
    def loadings(self) -> Array:
        return np.array([each.loadings for each in self.found])


def find_components(covariance: Covariance, plan: Plan) -> Components:
    budgets, groups = plan.budgets(covariance.size), plan.groups(covariance.size)
    values, dense = principal(covariance, plan.components)
    shared = shared_loadings(covariance, dense, groups, budgets[0]) if plan.shared else None
    found: list[Component] = []
    left = covariance
    for number, budget in enumerate(budgets):
        earlier = np.array([each.loadings for each in found]) if found and plan.deflation == "orthogonal" else None
        if shared is not None:
            found.append(_with_simple_bound(left, shared[number], int(shared.any(axis=0).sum())))
        else:
            found.append(one_component(left, budget, plan, groups, earlier))
        if number + 1 < len(budgets) and (plan.deflation != "orthogonal" or plan.shared):
            left = _deflated(left, found[-1].loadings, plan.deflation)
    loadings, total = np.array([each.loadings for each in found]), covariance.diagonal.sum() or 1.0
    dense *= np.where((dense * loadings).sum(axis=1) < 0, -1, 1)[:, None]
    return Components(found, _adjusted(covariance, loadings) / total, np.cumsum(values) / total, dense)


def principal(covariance: Covariance, count: int) -> tuple[Array, Array]:
    """Ordinary PCA's variances, and its loadings in rows; zeros beyond the number of samples."""
    if covariance.factor is None:
        values, vectors = top_eigenpairs(covariance.matrix, count)
        return values, vectors.T.copy()
    values, vectors = top_eigenpairs(covariance.factor @ covariance.factor.T, min(count, len(covariance.factor)))
    rows = vectors.T @ covariance.factor
    rows /= np.maximum(np.linalg.norm(rows, axis=1), 1e-300)[:, None]
    return np.pad(values, (0, count - len(values))), np.pad(rows, ((0, count - len(values)), (0, 0)))


def _adjusted(covariance: Covariance, loadings: Array) -> Array:
    basis, gains = np.zeros((0, covariance.size)), []
    for row in loadings:
        fresh = row - (basis @ row) @ basis
        fresh = fresh / length if (length := np.linalg.norm(fresh)) > 1e-8 else 0 * row
        basis = np.vstack([basis, fresh])
        gains.append(covariance.times(fresh[None])[0] @ fresh)
    return np.cumsum(gains)


def _deflated(covariance: Covariance, x: Array, how: str) -> Covariance:
    """Both ways keep the matrix semidefinite, which Hotelling's does not."""
    image = covariance.times(x[None])[0]
    # F (I - x w'), with w = x to project, or S x / x'S x for the Schur complement.
    w = image / (x @ image) if how == "schur" and x @ image > covariance.rounding else x
    if covariance.factor is not None:
        return Covariance(factor=covariance.factor - np.outer(covariance.factor @ x, w))
    change = np.outer(image - (x @ image) / 2 * w, w)
    return Covariance(covariance.matrix - (change + change.T))


def _text(factored: bool, banded: bool, orthogonal: bool) -> str:
    count = "card(x, bands)" if banded else "card(x)"
    lines = ["param F[m, n]" if factored else "param S[n, n]", "param k", "param rho", "var x[n]"]
    lines += ["param bands[n]"] * banded + ["param V[p, n]"] * orthogonal
    variance = "||F * x||_2^2" if factored else "x' * S * x"
    return "\n".join(
        [*lines, f"maximize {variance} - rho * {count}", "subject to ||x||_2 == 1", f"{count} <= k"]
        + ["V * x == 0"] * orthogonal
    )


def component_model(
    covariance: Covariance, budget: int, penalty: float, groups: Array | None = None, earlier: Array | None = None
) -> Model:
    data = {"S": covariance.matrix} if covariance.factor is None else {"F": covariance.factor}
    data |= {name: value for name, value in (("bands", groups), ("V", earlier)) if value is not None}
    text = _text(covariance.factor is not None, groups is not None, earlier is not None)
    return Model(template(text).compile({**data, "k": budget, "rho": penalty}))


def one_component(
    covariance: Covariance, budget: int, plan: Plan, groups: Array, earlier: Array | None = None
) -> Component:
    if not covariance.diagonal.max() > 0:
        return Component(np.eye(1, covariance.size, 0 if earlier is None else len(earlier))[0], 0.0, 0.0, "optimal")
    if plan.method in ("gpower", "gpower-l1", "threshold"):
        support = pattern(covariance, budget, plan.penalty, plan.method)
        loadings = pca_points.fit(SparseEigen(covariance, covariance.size), support).vector(covariance.size)
        return _with_simple_bound(covariance, loadings, len(support))
    plain = plan.penalty is None and plan.bands is None and earlier is None
    if plan.method == "auto" and plain and budget > MANY_NONZEROS:
        return _with_dspca_bound(covariance, budget, Deadline.after(plan.time_limit))
    model = component_model(covariance, budget, plan.penalty or 0.0, None if plan.bands is None else groups, earlier)
    relax = plan.method if plan.method in ("dspca", "eigen") else None
    effort = AUTO_EFFORT if plan.method == "auto" else np.inf
    result = model.solve(relax, gap=GAP, time_limit=plan.time_limit, seed=plan.seed, effort=effort)
    if result.interrupted:
        raise KeyboardInterrupt
    if result.objective is None:
        raise SolveError(
            f"no component with {budget} nonzeros orthogonal to the earlier ones was found", hint="allow more nonzeros"
        )
    charge = (plan.penalty or 0.0) * len(np.unique(groups[result["x"] != 0]))
    return Component(
        with_fixed_sign(result["x"]),
        result.objective + charge,
        None if result.bound is None else result.bound + charge,
        result.status,
    )


def _with_simple_bound(covariance: Covariance, loadings: Array, count: int) -> Component:
    return _judged(covariance, loadings, SparseEigen(covariance, count).simple_bound())


def _with_dspca_bound(covariance: Covariance, budget: int, deadline: Deadline) -> Component:
    """Straight from the engines: here compiling a model would take as long as solving it."""
    unit = covariance.diagonal.max()
    scaled = (
        Covariance(covariance.matrix / unit)
        if covariance.factor is None
        else Covariance(factor=covariance.factor / unit**0.5)
    )
    with one_thread(covariance.size < 2000):
        loadings = pca_points.find_component(SparseEigen(scaled, budget), deadline).vector(covariance.size)
        found = dspca.solve(
            Problem(scaled, budget, 0.0), loadings, 1e-3, deadline, (np.inf, AUTO_EFFORT / dspca.UNIT_SECONDS)
        )
    return _judged(covariance, loadings, unit * found.bound)


def _judged(covariance: Covariance, loadings: Array, bound: float) -> Component:
    variance = float(covariance.times(loadings[None])[0] @ loadings)
    return Component(
        with_fixed_sign(loadings),
        variance,
        max(bound, variance),
        "optimal" if bound - variance <= GAP * variance else "feasible",
    )
