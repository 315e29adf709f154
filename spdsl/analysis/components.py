"""Several sparse components, each the solution of a sparse PCA model on what the earlier ones leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from spdsl.api.model import Model, template
from spdsl.base.arrays import Array, group_sums, largest, with_fixed_sign
from spdsl.base.clock import Deadline
from spdsl.base.errors import ModelError, SolveError, suggestion
from spdsl.base.threads import one_thread
from spdsl.engines import dspca, pca_points
from spdsl.engines.covariance import Covariance, SparseEigen, top_eigenpairs
from spdsl.solve.options import Options

METHODS = ("auto", "exact", "gpower", "gpower-l1", "threshold", "dspca", "eigen")
DEFLATIONS = ("projection", "schur", "orthogonal")
AUTO_EFFORT = 0.15  # for each component, in nominal seconds
MANY_NONZEROS = 30  # beyond this a proof is seldom quick, and `auto` settles for dspca's bound
GAP = 1e-4


@dataclass(frozen=True, slots=True)
class Plan:
    components: int = 2
    nonzeros: int | Sequence[int] | None = None
    penalty: float | None = None
    method: str = "auto"
    deflation: str = "projection"
    shared: bool = False
    bands: int | Sequence[int] | None = None  # a width, or each variable's band
    time_limit: float = 60.0
    seed: int = 0

    def groups(self, size: int) -> Array:
        if self.bands is None:
            return np.arange(size)
        if isinstance(self.bands, int | np.integer) and self.bands >= 1:
            return np.arange(size) // self.bands
        if np.shape(self.bands) != (size,):
            raise ModelError(f"bands must be a width of 1 or more, or a band number for each of the {size} variables")
        return np.unique(self.bands, return_inverse=True)[1]

    def budgets(self, size: int) -> list[int]:
        """Checks the plan, and gives each component's limit on variables, or on bands."""
        for what, value, choices in (("method", self.method, METHODS), ("deflation", self.deflation, DEFLATIONS)):
            if value not in choices:
                raise ModelError(f"there is no {what} {value}", hint=suggestion(str(value), choices))
        if not (isinstance(self.components, Integral) and 1 <= self.components <= size):
            raise ModelError(f"the number of components must be from 1 to n_features={size}, not {self.components}")
        if self.penalty is not None and (self.nonzeros is not None or self.shared):
            raise ModelError(
                "give a number of nonzeros or a penalty, not both"
                if not self.shared
                else "a shared budget takes a number of nonzeros, not a penalty"
            )
        if self.penalty is not None and not (isinstance(self.penalty, Real) and 0 <= self.penalty < np.inf):
            raise ModelError(f"the penalty must be 0 or more, not {self.penalty}")
        if (
            self.method not in ("auto", "exact", "dspca")
            and (self.bands is not None or self.deflation == "orthogonal")
            and not self.shared
        ):
            raise ModelError(
                f"{self.method} cannot keep bands whole or loadings orthogonal", hint="use the method auto"
            )
        Options(time_limit=self.time_limit, seed=self.seed)
        units = int(self.groups(size).max()) + 1
        default = (
            units if self.penalty is not None else min(units, max(2, self.components * self.shared, -(-units // 10)))
        )
        listed = np.atleast_1d(default if self.nonzeros is None else self.nonzeros)
        if (
            listed.dtype.kind not in "iu"
            or listed.min(initial=1) < 1
            or len(listed) not in (1, 1 if self.shared else self.components)
        ):
            raise ModelError(
                "nonzeros must be a whole number from "
                f"1{'' if self.shared else ', or one for each component'}, not {self.nonzeros}"
            )
        return np.broadcast_to(np.minimum(listed, units), self.components).tolist()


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
    shared = _shared_loadings(covariance, dense, groups, budgets[0]) if plan.shared else None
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
    return Model(
        template(_text(covariance.factor is not None, groups is not None, earlier is not None)).compile(
            {**data, "k": budget, "rho": penalty}
        )
    )


def one_component(
    covariance: Covariance, budget: int, plan: Plan, groups: Array, earlier: Array | None = None
) -> Component:
    if not covariance.diagonal.max() > 0:
        return Component(np.eye(1, covariance.size, 0 if earlier is None else len(earlier))[0], 0.0, 0.0, "optimal")
    if plan.method in ("gpower", "gpower-l1", "threshold"):
        support = _pattern(covariance, budget, plan.penalty, plan.method)
        loadings = pca_points.fit(SparseEigen(covariance, covariance.size), support).vector(covariance.size)
        return _with_simple_bound(covariance, loadings, len(support))
    if (
        plan.method == "auto"
        and plan.penalty is None
        and plan.bands is None
        and earlier is None
        and budget > MANY_NONZEROS
    ):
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
            dspca.Problem(scaled, budget, 0.0), loadings, 1e-3, deadline, (np.inf, AUTO_EFFORT / dspca.UNIT_SECONDS)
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


def _pattern(covariance: Covariance, budget: int, penalty: float | None, method: str) -> Array:
    strongest = np.array([np.argmax(covariance.diagonal)])
    if method == "threshold":
        value, vector = covariance.leading()
        kept = largest(np.abs(vector), budget) if penalty is None else np.flatnonzero(value * vector**2 > penalty)
        return kept if len(kept) else strongest
    norm, start = "l1" if method == "gpower-l1" else "l0", np.eye(1, covariance.size, strongest[0])[0]
    if penalty is not None:
        return kept if len(kept := pca_points.gpower(covariance, penalty, norm, start)) else strongest
    low, high, kept = 0.0, covariance.diagonal.max() ** (0.5 if norm == "l1" else 1), np.arange(covariance.size)
    for _ in range(30):  # the penalty that leaves the fewest variables that are still enough
        if len(kept) == budget:
            break
        found = pca_points.gpower(covariance, (low + high) / 2, norm, start)
        low, high, kept = ((low + high) / 2, high, found) if len(found) >= budget else (low, (low + high) / 2, kept)
    return kept[largest(np.abs(covariance.leading(kept)[1]), budget)]


def _shared_loadings(covariance: Covariance, dense: Array, groups: Array, budget: int) -> Array:
    """Ordinary PCA on one set of variables, chosen by block power steps that never lose variance."""
    count, best, loadings = len(dense), -np.inf, dense
    for rows in (
        dense,
        dense * np.isin(groups, largest(group_sums(groups, np.square(dense).sum(axis=0), groups.max() + 1), budget)),
    ):
        reached = -np.inf
        for _ in range(100):
            images = covariance.times(rows)
            scores = (1 / np.maximum((images * rows).sum(axis=1), covariance.rounding + 1e-300)) @ np.square(images)
            support = np.flatnonzero(np.isin(groups, largest(group_sums(groups, scores, groups.max() + 1), budget)))
            if len(support) < count:
                raise ModelError(f"{count} components need at least {count} shared variables")
            values, vectors = top_eigenpairs(covariance.block(support), count)
            if values.sum() <= reached * (1 + 1e-12):
                break
            reached, rows = values.sum(), np.zeros(dense.shape)
            rows[:, support] = vectors.T
        if reached > best:
            best, loadings = reached, rows
    return loadings


def penalty_for(covariance: Covariance, nonzeros: int, plan: Plan) -> float | None:
    """A penalty at which the first component has this many nonzeros, or None if every penalty skips that number.

    Penalties reach just the corners of the concave hull of variance against count; chords close in on the one wanted.
    """
    groups = plan.groups(covariance.size)

    def corner(penalty: float) -> tuple[int, float]:
        found = one_component(
            covariance,
            covariance.size,
            replace(plan, nonzeros=None, penalty=penalty, method="exact" if plan.method == "exact" else "auto"),
            groups,
        )
        return len(np.unique(groups[found.loadings != 0])), found.variance

    most = float(covariance.diagonal.sum())
    low, high = corner(most), corner(0.0)
    if nonzeros in (low[0], high[0]):
        return most if nonzeros == low[0] else 0.0
    while low[0] < nonzeros < high[0]:
        penalty = max(0.0, (high[1] - low[1]) / (high[0] - low[0]))
        if (found := corner(penalty))[0] == nonzeros:
            return penalty
        if not low[0] < found[0] < high[0]:
            break
        low, high = (found, high) if found[0] < nonzeros else (low, found)
    return None


def trade_off(covariance: Covariance, points: int = 24) -> tuple[Array, Array]:
    """The first component's path, by the heuristics alone: rows of (penalty, nonzeros), and of (nonzeros, variance)."""
    size, top = covariance.size, covariance.diagonal.max()
    counts = np.unique(np.append(np.linspace(1, size, points), np.geomspace(1, size, points // 2)).round().astype(int))
    with one_thread():
        variances = np.array(
            [pca_points.find_component(SparseEigen(covariance, count), quick=True).value for count in counts]
        )
    penalties = top * np.geomspace(1e-4, 1, 200)
    return np.column_stack(
        [penalties, counts[np.argmax(variances - penalties[:, None] * counts, axis=1)]]
    ), np.column_stack([counts, variances])
