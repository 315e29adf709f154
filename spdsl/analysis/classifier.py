"""The linear and the quadratic classifier of Pörn and Lillhonga, with cross-validation."""

import warnings
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from spdsl.analysis.components import find_components
from spdsl.analysis.plan import Plan
from spdsl.analysis.preparation import Preparation, moments, steps_in
from spdsl.api.model import Model, template
from spdsl.base.arrays import Array, with_fixed_sign
from spdsl.base.errors import DataError, ModelError, SolveError, suggestion
from spdsl.base.parallel import spread
from spdsl.data.samples import Samples
from spdsl.solve.options import Options

# In the order of preference, should they tie.
GAMMAS = {"quadratic": (0.1, 0.3, 0.03, 1.0, 3.0), "linear": (0.3, 0.1, 1.0, 0.03, 3.0, 10.0, 100.0)}
INNER_FOLDS = 3
WIDEST_QUADRATIC = 40  # features; beyond this, components come first
DEFAULT_COMPONENTS = 10
ACCURACY, ROUGH_ACCURACY = 1e-5, 1e-2


@dataclass(frozen=True, slots=True)
class Design:
    linear: bool = False
    gamma: float | None = None
    trace: float | None = None
    eccentricity: float | None = None
    inside: Any = None
    preprocess: str | None = None
    components: int | None = None
    nonzeros: int | None = None
    time_limit: float = 60.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least, words in (
            ("gamma", 1e-300, "above 0"),
            ("trace", 0, "0 or more"),
            ("eccentricity", 1, "1 or more"),
        ):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, Real) and least <= float(value) < np.inf
            ):
                raise ModelError(f"{name} must be {words}, not {value}")
        Options(time_limit=self.time_limit, seed=self.seed)
        if self.linear and (self.trace is not None or self.eccentricity is not None):
            raise ModelError("the linear form has no trace or eccentricity to limit")


@dataclass(frozen=True, eq=False)
class Features:
    """From samples to the standardised features that the surfaces are in."""

    preparation: Preparation
    loadings: Array | None = None  # with these, the features are scores

    def __call__(self, values: Array) -> Array:
        prepared = self.preparation(values)
        return prepared if self.loadings is None else prepared @ self.loadings.T


@dataclass(frozen=True, eq=False)
class Surface:
    """`f' P f + q' f + r` is negative for the class inside."""

    inside: int
    P: Array
    q: Array
    r: float
    objective: float

    def depth(self, features: Array) -> Array:
        return -(((features @ self.P) * features).sum(axis=1) + features @ self.q + self.r)


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: Array
    features: Features
    surfaces: list[Surface]  # one for two classes; else one for each, against the rest
    gamma: float

    def decide(self, features: Array) -> Array:
        """A column for each class; the largest wins."""
        depths = np.column_stack([surface.depth(features) for surface in self.surfaces])
        return depths if len(self.surfaces) > 1 else depths * np.where(np.arange(2) == self.surfaces[0].inside, 1, -1)

    def predict(self, values: Array) -> Array:
        return self.classes[self.decide(self.features(values)).argmax(axis=1)]


def fit_classifier(values: Array, labels: Array, design: Design, groups: Array | None = None) -> Classifier:
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError("the samples are all of one class; at least two classes are needed")
    mapping = _features(values, design)
    features, gammas = mapping(values), GAMMAS["linear" if design.linear else "quadratic"]
    insides, first = list(range(len(classes))), None
    if design.inside is not None:
        if len(classes) > 2:
            raise ModelError("with more than two classes each is inside its own surface, so none can be chosen")
        if not (insides := [at for at, each in enumerate(classes.tolist()) if each == design.inside]):
            raise DataError(
                f"there is no class {design.inside}", hint=suggestion(str(design.inside), map(str, classes))
            )
    elif len(classes) == 2 and design.linear:
        insides = [1]
    elif len(classes) == 2:  # the better side is the one with the lower objective
        accuracy = ACCURACY if design.gamma else ROUGH_ACCURACY
        first = min(
            (_surface(features, codes, at, design, design.gamma or gammas[0], accuracy) for at in insides),
            key=lambda each: float(f"{each.objective:.4g}"),
        )
        insides = [first.inside]

    def fitted(rows: Array | slice, gamma: float, accuracy: float) -> Classifier:
        return Classifier(
            classes,
            mapping,
            [_surface(features[rows], codes[rows], at, design, gamma, accuracy) for at in insides],
            gamma,
        )

    if design.gamma:
        return (
            Classifier(classes, mapping, [first], design.gamma)
            if first
            else fitted(slice(None), design.gamma, ACCURACY)
        )
    inner = folds(codes, INNER_FOLDS, groups, design.seed) if _can_split(codes, INNER_FOLDS, groups) else []
    errors = [
        sum(
            int((fitted(train, gamma, ROUGH_ACCURACY).decide(features[test]).argmax(axis=1) != codes[test]).sum())
            for train, test in inner
        )
        for gamma in gammas
    ]
    return fitted(slice(None), gammas[int(np.argmin(errors))], ACCURACY)


def _features(values: Array, design: Design) -> Features:
    steps, count = steps_in(design.preprocess), design.components
    if count is None and (design.nonzeros is not None or (not design.linear and values.shape[1] > WIDEST_QUADRATIC)):
        count = min(DEFAULT_COMPONENTS, len(values) - 1, values.shape[1])
    if count is None:
        return Features(Preparation.standardising(values, "snv" in steps))
    preparation, covariance, _ = moments(Samples.of(values), steps - {"none"})
    plan = Plan(count, design.nonzeros or values.shape[1], deflation="schur", seed=design.seed)
    loadings = find_components(covariance, plan).loadings
    # Sparse components of spectra give nearly equal scores, so the features are those scores made uncorrelated.
    spreads, directions = np.linalg.eigh(covariance.times(loadings) @ loadings.T)
    kept = spreads > 1e-12 * spreads[-1]
    whitening = (directions[:, kept] / np.sqrt(spreads[kept]))[:, ::-1] if kept.any() else directions
    return Features(preparation, np.array([with_fixed_sign(row) for row in whitening.T @ loadings]))


def _text(linear: bool, trace: bool, eccentricity: bool) -> str:
    lines = [
        "param X[N, n]",
        "param Y[M, n]",
        "param gamma",
        "param size",
        "param shape",
        "var q[n], r",
        "var u[N], v[M] nonneg",
    ]
    if linear:
        return "\n".join(
            [
                *lines,
                "minimize ||q||_2 + gamma * (sum(u) + sum(v))",
                "subject to",
                "X * q + r >= 1 - u",
                "Y * q + r <= -1 + v",
            ]
        )
    lines += [
        "var P[n, n] psd",
        "minimize lambda_max(P) + ||q||_2 + gamma * (sum(u) + sum(v))",
        "subject to",
        "X[i]' * P * X[i] + q' * X[i] + r >= 1 - u[i] for i in 1..N",
        "Y[j]' * P * Y[j] + q' * Y[j] + r <= -1 + v[j] for j in 1..M",
    ]
    return "\n".join(lines + ["trace(P) == size"] * trace + ["lambda_max(P) <= shape * lambda_min(P)"] * eccentricity)


def _surface(features: Array, codes: Array, inside: int, design: Design, gamma: float, accuracy: float) -> Surface:
    data = {
        "X": features[codes != inside],
        "Y": features[codes == inside],
        "gamma": gamma,
        "size": design.trace or 0,
        "shape": design.eccentricity or 1,
    }
    model = Model(
        template(_text(design.linear, design.trace is not None, design.eccentricity is not None)).compile(data)
    )
    result = model.solve(gap=10 * accuracy, time_limit=design.time_limit, accuracy=accuracy)
    if result.interrupted:
        raise KeyboardInterrupt
    if result.objective is None:
        raise SolveError(
            f"the classifier was not solved: {'; '.join(result.notes)}",
            hint="use fewer components, or a longer time limit",
        )
    width = features.shape[1]
    return Surface(
        inside, result.variables.get("P", np.zeros((width, width))), result["q"], float(result["r"]), result.objective
    )


def _can_split(codes: Array, count: int, groups: Array | None) -> bool:
    members = np.arange(len(codes)) if groups is None else groups
    sizes = [len(np.unique(members[codes == code])) for code in np.unique(codes)]
    return (
        min(sizes) >= 2
        and len(np.unique(members)) >= count
        and all(len(np.unique(codes[train])) == len(sizes) for train, _ in folds(codes, count, groups, 0))
    )


def folds(codes: Array, count: int, groups: Array | None, seed: int) -> list[tuple[Array, Array]]:
    """Shuffled and stratified; a group's samples are never parted."""
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold

    members = np.arange(len(codes)) if groups is None else groups
    if count > max(len(np.unique(members[codes == code])) for code in np.unique(codes)):  # as in leaving one out
        return list(GroupKFold(count, shuffle=True, random_state=seed).split(codes, codes, members))
    splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of a class with fewer members than folds
        return [(train, test) for train, test in splitter.split(codes, codes, groups) if len(test)]


def cross_validate(
    values: Array,
    labels: Array,
    design: Design,
    count: int,
    groups: Array | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> int:
    """The errors on held-out samples. Everything is learnt afresh in each fold: scaling, components, side and gamma."""
    codes = np.unique(labels, return_inverse=True)[1]
    if not (isinstance(count, Integral) and count >= 2 and _can_split(codes, count, groups)):
        raise DataError(f"the samples cannot be split into {count} folds that each leave every class to learn from")
    return sum(
        spread(
            _fold_errors, (values, labels, design, groups), folds(codes, count, groups, design.seed), jobs, scheduler
        )
    )


def _fold_errors(shared: tuple[Array, Array, Design, Array | None], fold: tuple[Array, Array]) -> int:
    (values, labels, design, groups), (train, test) = shared, fold
    fitted = fit_classifier(values[train], labels[train], design, None if groups is None else groups[train])
    return int((fitted.predict(values[test]) != labels[test]).sum())
