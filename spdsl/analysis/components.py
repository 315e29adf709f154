"""Several sparse components, each the solution of a sparse PCA model on what the earlier ones leave."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from spdsl.analysis.patterns import pattern, shared_loadings
from spdsl.analysis.plan import Plan
from spdsl.analysis.principal import principal
from spdsl.analysis.scores import adjusted_variance, reconstructed_variance, uncorrelated_weights
from spdsl.api.model import Model, template
from spdsl.base.arrays import NO_INDEX, Array, group_sums, with_fixed_sign
from spdsl.base.clock import Deadline, TimeIsUp
from spdsl.base.errors import SolveError
from spdsl.base.threads import one_thread
from spdsl.solve.options import USUAL_GAP
from spdsl.structures.eigen import dspca, points
from spdsl.structures.eigen.covariance import Covariance, SparseEigen
from spdsl.structures.eigen.dspca_dual import DspcaProblem
from spdsl.structures.eigen.elimination import Elimination, most_variables
from spdsl.structures.eigen.sparse_covariance import SparseCovariance

AUTO_EFFORT = 0.15  # for each component, in nominal seconds
MANY_NONZEROS = 30  # beyond this a proof is seldom quick, and `auto` settles for dspca's bound
USUALLY_KEPT = 500  # variables; the search is quick on so many, and of words the rest seldom matter
KEPT_GAP = USUAL_GAP / 10  # among the variables that elimination keeps; the rest of the gap is for those that it drops
MOST_KEPT = 4000  # variables; their dense covariance is searched
USELESS = 0.5  # of the trace bound: if the dropped variables may give this much, elimination is not worth its time
THREADED_FROM = 2000  # variables; with fewer, BLAS's threads cost more than they gain
ROUGH_ACCURACY = 1e-3  # of dspca, whose bound holds at any accuracy


@dataclass(frozen=True, eq=False)
class Component:
    """`variance` is on what the earlier components leave; no component as sparse has more than `bound`."""

    loadings: Array
    variance: float
    bound: float | None
    status: str
    timed_out: bool = False  # the clock stopped it before it was proven


@dataclass(frozen=True, eq=False)
class Components:
    """The ratios are cumulative shares of all the variance."""

    found: list[Component]
    weights: Array  # in rows: prepared samples times these are the scores
    reconstructed_ratio: Array
    adjusted_ratio: Array
    pca_ratio: Array
    dense: Array  # ordinary PCA's loadings, in rows
    notes: list[str]

    @property
    def loadings(self) -> Array:
        return np.array([each.loadings for each in self.found])

    @property
    def timed_out(self) -> list[str]:
        return [f"PC{at + 1}" for at, each in enumerate(self.found) if each.timed_out]


def find_components(covariance: Covariance, plan: Plan) -> Components:
    """Each component has the plan's time limit, and what is done between them counts against it."""
    budgets, groups = plan.budgets(covariance.size), plan.groups(covariance.size)
    deadline, whole = Deadline.after(plan.time_limit), Deadline.after(plan.time_limit * len(budgets))
    values, dense = principal(covariance, plan.components)
    shared = shared_loadings(covariance, dense, groups, budgets[0], whole) if plan.shared else None
    found: list[Component] = []
    left = covariance.remembering() if isinstance(covariance, SparseCovariance) else covariance
    for number, budget in enumerate(budgets):
        earlier = np.array([each.loadings for each in found]) if found and plan.deflation == "orthogonal" else None
        if shared is not None:
            component = _with_simple_bound(left, shared[number], int(shared.any(axis=0).sum()), whole)
        else:
            component = one_component(left, budget, plan, groups, deadline, earlier)
        is_late = component.timed_out or (whole if plan.shared else deadline).passed
        found.append(replace(component, timed_out=is_late and component.status != "optimal"))
        deadline = Deadline.after(min(plan.time_limit, whole.remaining))
        if number + 1 < len(budgets) and (plan.deflation != "orthogonal" or plan.shared):
            left = _deflated(left, component.loadings, plan.deflation)
    loadings, total = np.array([each.loadings for each in found]), covariance.diagonal.sum() or 1.0
    weights, variances = uncorrelated_weights(covariance, loadings)
    scoring = weights if plan.deflation == "schur" else loadings
    dense *= np.where((covariance.times(dense) * scoring).sum(axis=1) < 0, -1, 1)[:, None]
    spent = [f"PC{at + 1}" for at in np.flatnonzero(variances == 0)]
    return Components(
        found=found,
        weights=scoring,
        reconstructed_ratio=reconstructed_variance(covariance, weights, variances) / total,
        adjusted_ratio=adjusted_variance(covariance, loadings) / total,
        pca_ratio=np.cumsum(values) / total,
        dense=dense,
        notes=_penalty_notes(covariance, plan, groups) + [f"no variance is left for {', '.join(spent)}"] * bool(spent),
    )


def _penalty_notes(covariance: Covariance, plan: Plan, groups: Array) -> list[str]:
    """Another variable, or band, adds at most its own variance to a component's."""
    most, what = group_sums(groups, covariance.diagonal, groups.max() + 1).max(), "variance"
    if plan.method == "gpower-l1":
        most, what = np.sqrt(most), "standard deviation"
    if not plan.penalty or plan.penalty < most:
        return []
    unit = "variable" if plan.bands is None else "band"
    return [
        f"the penalty, {plan.penalty:g}, is above every {unit}'s {what} (the largest is {most:.4g}), "
        f"so each component is a single {unit}: lower it, or give a number of nonzeros"
    ]


def unproven_loadings(covariance: Covariance, count: int, budget: int, deadline: Deadline) -> Array:
    """Components by the heuristics alone, for where no bound is reported. If time runs out there are fewer."""
    found: list[Array] = []
    while len(found) < count and not (found and deadline.passed):
        covariance = _deflated(covariance, found[-1], "schur") if found else covariance
        if not covariance.diagonal.max() > 0:
            break
        found.append(
            points.find_component(SparseEigen(_in_units(covariance), budget), deadline).vector(covariance.size)
        )
    return np.array(found) if found else np.eye(1, covariance.size)


def _in_units(covariance: Covariance) -> Covariance:
    """With a largest variance of 1, as the engines expect."""
    unit = covariance.diagonal.max()
    if covariance.factor is None:
        return Covariance(covariance.matrix / unit)
    return Covariance(factor=covariance.factor / unit**0.5)


def _deflated(covariance: Covariance, x: Array, how: str) -> Covariance:
    """Both ways keep the matrix semidefinite, which Hotelling's does not."""
    image = covariance.times(x[None])[0]
    # F (I - x w'), with w = x to project, or S x / x'S x for the Schur complement.
    w = image / (x @ image) if how == "schur" and x @ image > covariance.rounding else x
    if covariance.factor is not None:
        return Covariance(factor=covariance.factor - np.outer(covariance.factor @ x, w))
    image -= (x @ image) / 2 * w
    if isinstance(covariance, SparseCovariance):
        return covariance.less(image, w)
    change = np.outer(image, w)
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
    covariance: Covariance,
    budget: int,
    plan: Plan,
    groups: Array,
    deadline: Deadline,
    earlier: Array | None = None,
    gap: float = USUAL_GAP,
) -> Component:
    if not covariance.diagonal.max() > 0:
        return Component(np.eye(1, covariance.size, 0 if earlier is None else len(earlier))[0], 0.0, 0.0, "optimal")
    if plan.method in ("gpower", "gpower-l1", "threshold"):
        support = pattern(covariance, budget, plan.penalty, plan.method, deadline)
        loadings = points.fit(SparseEigen(covariance, covariance.size), support).vector(covariance.size)
        return _with_simple_bound(covariance, loadings, len(support), deadline)
    if isinstance(covariance, SparseCovariance):
        return _by_elimination(covariance, budget, plan, groups, deadline, earlier)
    plain = plan.penalty is None and plan.bands is None and earlier is None
    if plan.method == "auto" and plain and budget > MANY_NONZEROS:
        return _with_dspca_bound(covariance, budget, deadline)
    model = component_model(covariance, budget, plan.penalty or 0.0, None if plan.bands is None else groups, earlier)
    relax = plan.method if plan.method in ("dspca", "eigen") else None
    effort = AUTO_EFFORT if plan.method == "auto" else np.inf
    result = model.solve(relax, gap=gap, time_limit=deadline.time_limit, seed=plan.seed, effort=effort)
    if result.interrupted:
        raise KeyboardInterrupt
    if result.objective is None and deadline.passed and earlier is None:  # the strongest variable is always feasible
        strongest = np.eye(1, covariance.size, int(np.argmax(covariance.diagonal)))[0]
        return _with_simple_bound(covariance, strongest, covariance.size, deadline)
    if result.objective is None:
        raise SolveError(
            f"no component with {budget} nonzeros orthogonal to the earlier ones was found",
            hint="allow more nonzeros, or more time",
        )
    charge = (plan.penalty or 0.0) * len(np.unique(groups[result["x"] != 0]))
    return Component(
        with_fixed_sign(result["x"]),
        result.objective + charge,
        None if result.bound is None else result.bound + charge,
        result.status,
    )


def _by_elimination(
    covariance: Covariance, budget: int, plan: Plan, groups: Array, deadline: Deadline, earlier: Array | None
) -> Component:
    """Solved on the variables of largest variance, and then improved by the heuristics on them all."""
    problem, is_plain = SparseEigen(covariance, budget, plan.penalty or 0.0), plan.bands is None and earlier is None
    needed = NO_INDEX if earlier is None else np.flatnonzero(earlier.any(axis=0))
    most = USUALLY_KEPT if plan.penalty else max(USUALLY_KEPT, 2 * most_variables(groups, budget))
    elimination, best, bound = Elimination(problem, most, groups, needed), points.NOTHING, np.inf
    if is_plain:
        bound = float((problem.simple_bounds(False) - problem.penalty * np.arange(1, budget + 1)).max())
    if not is_plain or (most <= MOST_KEPT and (plan.method == "exact" or elimination.alone < USELESS * bound)):
        best, bound = _on_kept(elimination, plan, deadline, earlier, bound)
        while plan.method == "exact" and elimination.alone and bound - best.value > USUAL_GAP * abs(best.value):
            if deadline.passed or (most := 2 * most) > MOST_KEPT:
                break
            found, bound = _on_kept(
                elimination := Elimination(problem, most, groups, needed), plan, deadline, earlier, bound
            )
            best = found if found.beats(best) else best
    if is_plain and elimination.alone > best.value:  # the dropped variables might do better by themselves
        best = max(best, points.find_component(problem, deadline, quick=True), key=lambda each: each.value)
    if is_plain and bound - best.value > USUAL_GAP * abs(best.value) and len(best.support) <= USUALLY_KEPT:
        best = points.swaps(problem, best, deadline)
    charge = problem.penalty * len(np.unique(groups[best.support]))
    return _judged(covariance, best.vector(covariance.size), bound + charge)


def _on_kept(
    elimination: Elimination, plan: Plan, deadline: Deadline, earlier: Array | None, known: float
) -> tuple[points.SparseVector, float]:
    """A component of the kept variables, and a bound that holds for all and is no higher than the known one."""
    kept, problem = elimination.kept, elimination.problem
    if not problem.penalty:  # first, since the rows that it scans hold the kept variables' covariance too
        elimination.coupling(deadline.share(0.5))
    groups, inner = (
        np.unique(elimination.groups[kept], return_inverse=True)[1],
        None if earlier is None else earlier[:, kept],
    )
    found = one_component(
        elimination.covariance, min(problem.budget, len(kept)), plan, groups, deadline, inner, KEPT_GAP
    )
    used = np.flatnonzero(found.loadings)
    charge = problem.penalty * len(np.unique(groups[used]))
    on_kept = float(elimination.covariance.diagonal.sum()) if found.bound is None else found.bound - charge
    bound = min(known, elimination.whole_bound(on_kept, deadline))
    return points.SparseVector(found.variance - charge, kept[used], found.loadings[used]), bound


def _with_simple_bound(covariance: Covariance, loadings: Array, count: int, deadline: Deadline) -> Component:
    """The largest variances' sum; and the largest eigenvalue, if there is time to prove it."""
    problem = SparseEigen(covariance, count)
    bounds = problem.simple_bounds(with_eigenvalue=False)
    with suppress(TimeIsUp), deadline.in_force():
        bounds = problem.simple_bounds()
    return _judged(covariance, loadings, float(bounds.max()))


def _with_dspca_bound(covariance: Covariance, budget: int, deadline: Deadline) -> Component:
    """Straight from the engines: here compiling a model would take as long as solving it."""
    unit, scaled = covariance.diagonal.max(), _in_units(covariance)
    with one_thread(covariance.size < THREADED_FROM):
        loadings = points.find_component(SparseEigen(scaled, budget), deadline).vector(covariance.size)
        with suppress(TimeIsUp), deadline.in_force():
            settle = np.inf, AUTO_EFFORT / dspca.UNIT_SECONDS
            found = dspca.solve(DspcaProblem(scaled, budget, 0.0), loadings, ROUGH_ACCURACY, deadline, settle)
            return _judged(covariance, loadings, unit * found.bound)
    return replace(_with_simple_bound(covariance, loadings, budget, deadline), timed_out=True)


def _judged(covariance: Covariance, loadings: Array, bound: float) -> Component:
    variance = float(covariance.times(loadings[None])[0] @ loadings)
    return Component(
        with_fixed_sign(loadings),
        variance,
        max(bound, variance),
        "optimal" if bound - variance <= USUAL_GAP * variance else "feasible",
    )
