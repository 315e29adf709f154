"""The inner choice, the rough surfaces that it compares, and the plots of the result."""

import numpy as np
import pytest
from pytest import approx

from spdsl.analysis import class_plots
from spdsl.analysis.classifier import cross_validate, fit_classifier
from spdsl.analysis.design import Design
from spdsl.analysis.folds import folds
from spdsl.analysis.margins import rough_surfaces
from spdsl.analysis.surfaces import ACCURACY, Form, solve_surface
from spdsl.base.clock import Deadline


def blobs(count, width, classes=2, seed=0):
    random = np.random.default_rng(seed)
    codes = np.arange(count) % classes
    return random.normal(size=(count, width)) + 1.5 * np.eye(classes, width)[codes], codes


@pytest.mark.parametrize("quadratic", [False, True])
@pytest.mark.parametrize(("count", "width"), [(80, 4), (12, 5), (10, 14)])
def test_rough_surfaces_are_feasible_and_near_the_models_optimum(count, width, quadratic):
    features, codes = blobs(count, width)
    problems = [(inside, gamma) for inside in (0, 1) for gamma in (0.1, 1.0)]
    found = rough_surfaces(features, codes, problems, quadratic, Deadline.after(60))
    for (inside, gamma), rough in zip(problems, found, strict=True):
        curvatures = np.linalg.eigvalsh(rough.P) if quadratic else [0]
        violations = np.maximum(0, 1 - np.where(codes == inside, 1, -1) * rough.depth(features)).sum()
        assert curvatures[0] >= -1e-12
        assert rough.objective == approx(curvatures[-1] + np.linalg.norm(rough.q) + gamma * violations)
        best = solve_surface(features, codes, inside, Form(quadratic), gamma, ACCURACY, Deadline.after(60)).objective
        assert best * (1 - 1e-4) <= rough.objective <= best * 1.05


@pytest.mark.parametrize("shape", [(12, 30), (1500, 4)])
def test_a_wide_or_a_long_table_gives_the_surface_of_its_full_model(shape):
    values, codes = blobs(*shape)
    fitted = fit_classifier(values, codes, Design(linear=True, gamma=1.0, components=0))
    features = fitted.features(values)
    full = solve_surface(features, codes, 1, Form(False), 1.0, ACCURACY, Deadline.after(60))
    assert fitted.surfaces[0].objective == approx(full.objective, rel=1e-4)
    assert fitted.surfaces[0].q == approx(full.q, abs=1e-3) and fitted.shortfall is None


def test_the_form_is_chosen_unless_it_is_fixed():
    values, codes = blobs(150, 3)
    ring = np.linalg.norm(values - values.mean(axis=0), axis=1) < 1.8
    assert fit_classifier(values, values[:, 0] > 1, Design()).is_linear
    assert not fit_classifier(values, ring, Design()).is_linear
    assert fit_classifier(values, ring, Design(linear=True)).is_linear
    assert not fit_classifier(values, codes, Design(linear=False)).is_linear


def test_components_are_chosen_where_the_classes_differ_in_a_faint_direction():
    random = np.random.default_rng(0)
    codes, shapes = np.arange(90) % 3, np.cos(np.arange(6)[:, None] * np.linspace(0, np.pi, 50))
    amounts = np.column_stack([300 * random.normal(size=(90, 4)), np.eye(3, 2)[codes] * 0.2])
    values = amounts @ shapes + random.normal(0, 0.02, (90, 50))
    fitted = fit_classifier(values[:60], codes[:60], Design())
    assert fitted.components >= 6 and np.array_equal(fitted.predict(values[60:]), codes[60:])


def test_sparse_components_use_few_variables():
    fitted = fit_classifier(*blobs(60, 30), Design(components=2, nonzeros=3, gamma=1.0, linear=True))
    assert fitted.components == 2 and fitted.features.weights.any(axis=0).sum() <= 6


def test_noise_is_not_learnt():
    """Nothing that is chosen or sphered may have seen the samples that it is tested on."""
    values, codes = np.random.default_rng(0).normal(size=(60, 40)), np.arange(60) % 2
    assert (cross_validate(values, codes, Design(linear=True), 3)[0] != codes).sum() >= 20


def test_replicates_stay_in_one_fold():
    groups = np.repeat(np.arange(20), 3)
    found = folds(groups % 2, 5, groups, 0)
    assert len(found) == 5 and all(not set(groups[train]) & set(groups[test]) for train, test in found)


@pytest.mark.parametrize(("width", "classes"), [(1, 2), (5, 2), (5, 3)])
def test_just_the_misclassified_lie_on_the_wrong_side_of_the_plot(width, classes):
    values, codes = blobs(90, width, classes)
    fitted = fit_classifier(values, codes, Design(gamma=1.0, linear=False))
    *by_class, ringed = (
        each.get_offsets()[:, 0] for each in class_plots.boundary(fitted, values, codes, None).axes[0].collections
    )
    for code, across in enumerate(by_class):
        is_beyond = across > 0 if classes == 2 and code == 0 else across < 0
        assert np.array_equal(is_beyond, fitted.predict(values[codes == code]) != code)
    assert len(ringed) == (fitted.predict(values) != codes).sum() > 0
