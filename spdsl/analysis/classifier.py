"""The linear and the quadratic classifier of Pörn and Lillhonga: fitting one, and cross-validating it."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from spdsl.analysis.design import Design
from spdsl.analysis.features import FeatureSpace, in_row_space
from spdsl.analysis.folds import Fold, folds
from spdsl.analysis.preparation import Features
from spdsl.analysis.selection import Choice, choose, quick_fits
from spdsl.analysis.steps import steps_in
from spdsl.analysis.surfaces import ACCURACY, Surface, decided, refined
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import DataError, ModelError, SolveError, suggestion
from spdsl.base.parallel import spread
from spdsl.base.threads import one_thread
from spdsl.data.samples import Samples

CHOICE_SHARE, ROUGH_SHARE = 0.5, 0.25  # of the time that is left when each begins


@dataclass(frozen=True, eq=False)
class Classifier:
    classes: Array
    features: Features
    surfaces: list[Surface]  # one for two classes; else one for each, against the rest
    gamma: float
    is_tested: bool = False  # inner cross-validation chose what the design left open
    shortfall: str | None = None  # what was left unfinished

    @property
    def is_linear(self) -> bool:
        return self.surfaces[0].P is None

    @property
    def components(self) -> int | None:
        return None if self.features.weights is None else len(self.features.weights)

    def decide(self, features: Array) -> Array:
        """A column for each class; the largest wins."""
        return decided(self.surfaces, features)

    def codes(self, values: Array) -> Array:
        return self.decide(self.features(values)).argmax(axis=1)

    def predict(self, values: Array) -> Array:
        return self.classes[self.codes(values)]


def fit_classifier(values: Array, labels: Array, design: Design, groups: Array | None = None) -> Classifier:
    """Within the design's time limit, for the whole fit."""
    deadline = Deadline.after(design.time_limit)
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError("the samples are all of one class; at least two classes are needed")
    sides, candidates, choosing = (
        _sides(design, classes),
        design.candidates(*values.shape),
        deadline.share(CHOICE_SHARE),
    )
    samples = replace(Samples.of(values), breaks=design.breaks)
    most = max(candidate.count for candidate in candidates)
    space = FeatureSpace(samples, steps_in(design.preprocess), most, design.nonzeros, choosing.share(CHOICE_SHARE))
    with one_thread():
        choice = choose(space, codes, groups, candidates, sides, design.seed, choosing)
    mapping, features = space.fitted(choice.candidate.count, codes)
    surfaces = _surfaces(features, codes, choice, sides, deadline)
    shortfall = None
    if unproven := sum(surface.status != "optimal" for surface in surfaces):
        shortfall = f"{unproven} of the {len(surfaces)} surfaces stopped with an open gap"
    elif choice.timed_out:
        shortfall = "time ran out before every form and number of components was tried"
    return Classifier(classes, mapping, surfaces, choice.gamma, is_tested=choice.is_tested, shortfall=shortfall)


def _sides(design: Design, classes: Array) -> list[int] | None:
    if design.inside is None:
        return None
    if len(classes) > 2:
        raise ModelError("with more than two classes each is inside its own surface, so none can be chosen")
    if not (sides := [at for at, each in enumerate(classes.tolist()) if each == design.inside]):
        raise DataError(f"there is no class {design.inside}", hint=suggestion(str(design.inside), map(str, classes)))
    return sides


def _surfaces(
    features: Array, codes: Array, choice: Choice, sides: list[int] | None, deadline: Deadline
) -> list[Surface]:
    """Rough ones settle which class is inside, and stand in for any that is not solved in time."""
    form = choice.candidate.form
    features, basis = (features, None) if form.quadratic else in_row_space(features)
    if form.limits:
        (surfaces,) = quick_fits(features, codes, form, [choice.gamma], sides, deadline, ACCURACY)
        if not surfaces:
            raise SolveError("the classifier was not solved", hint="use fewer components, or a longer time limit")
        return surfaces
    (surfaces,) = quick_fits(features, codes, form, [choice.gamma], sides, deadline.share(ROUGH_SHARE))
    for at, rough in enumerate(surfaces):
        surfaces[at] = refined(rough, features, codes, form, choice.gamma, deadline.share(1 / (len(surfaces) - at)))
    return surfaces if basis is None else [replace(surface, q=basis @ surface.q) for surface in surfaces]


def cross_validate(
    values: Array,
    labels: Array,
    design: Design,
    count: int,
    groups: Array | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
) -> tuple[Array, set[str]]:
    """Each sample's class when it is held out, and the fits' shortfalls. Everything is learnt afresh in each fold."""
    codes = np.unique(labels, return_inverse=True)[1]
    if not (isinstance(count, Integral) and count >= 2 and (outer := folds(codes, count, groups, design.seed))):
        raise DataError(f"the samples cannot be split into {count} folds that each leave every class to learn from")
    predicted, shortfalls = labels.copy(), set()
    for test, found, shortfall in spread(_held_out, (values, labels, design, groups), outer, jobs, scheduler):
        predicted[test] = found
        shortfalls |= {shortfall} if shortfall else set()
    return predicted, shortfalls


def _held_out(shared: tuple[Array, Array, Design, Array | None], fold: Fold) -> tuple[Array, Array, str | None]:
    (values, labels, design, groups), (train, test) = shared, fold
    fitted = fit_classifier(values[train], labels[train], design, None if groups is None else groups[train])
    return test, fitted.predict(values[test]), fitted.shortfall


def confusion(truth: Array, predicted: Array, count: int) -> Array:
    """From class codes: a row for each true class, and a column for each predicted one."""
    return np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count)
