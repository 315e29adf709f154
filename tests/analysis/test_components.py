"""Scores are uncorrelated, use only the chosen variables, and are credited with what they give back."""

import numpy as np
import pytest
from pytest import approx

from spdsl.analysis.components import find_components
from spdsl.analysis.paths import penalty_for, trade_off
from spdsl.analysis.plan import METHODS, Plan
from spdsl.analysis.preparation import Features, moments
from spdsl.analysis.principal import top_pairs
from spdsl.analysis.steps import steps_in
from spdsl.base.clock import Deadline
from spdsl.base.errors import SolveError
from spdsl.data.samples import Samples
from spdsl.data.source import SampleRequest, open_source


def spectra(rows, seed=0):
    random = np.random.default_rng(seed)
    peaks = np.exp(-(((np.arange(24) - np.array([[5], [12], [20]])) / 6) ** 2))
    return random.normal(size=(rows, 3)) * [9, 2, 1] @ peaks + random.normal(0, 0.01, (rows, 24))


def fitted(samples, preprocess=None, **plan):
    preparation, covariance, _ = moments(samples, steps_in(preprocess))
    found = find_components(covariance, Plan(**plan))
    values = samples.gathered()[0]
    return found, Features(preparation, found.weights)(values), preparation(values)


def given_back(scores, prepared):
    residual = prepared - scores @ np.linalg.lstsq(scores, prepared)[0]
    return 1 - np.square(residual).sum() / np.square(prepared).sum()


@pytest.mark.parametrize("rows", [10, 60])
@pytest.mark.parametrize("options", [*({"method": each} for each in METHODS), {"shared": True}, {"bands": 2}], ids=str)
def test_scores_are_uncorrelated_and_use_only_chosen_variables(options, rows):
    found, scores, prepared = fitted(Samples.of(spectra(rows)), components=3, nonzeros=4, **options)
    assert np.corrcoef(scores.T) == approx(np.eye(3), abs=1e-9)
    assert scores.var(axis=0, ddof=1) == approx([each.variance for each in found.found])
    assert not found.weights[~np.logical_or.accumulate(found.loadings != 0)].any()
    assert found.reconstructed_ratio == approx([given_back(scores[:, :count], prepared) for count in (1, 2, 3)])
    assert (found.reconstructed_ratio <= found.pca_ratio + 1e-12).all()


@pytest.mark.parametrize("deflation", ["projection", "orthogonal"])
def test_other_deflations_score_with_the_loadings_and_are_credited_once(deflation):
    found, scores, prepared = fitted(Samples.of(spectra(60)), components=3, nonzeros=4, deflation=deflation)
    assert scores == approx(prepared @ found.loadings.T)
    assert found.reconstructed_ratio[-1] == approx(given_back(scores, prepared))


def test_components_beyond_the_rank_score_zero_and_are_named():
    found, scores, _ = fitted(Samples.of(spectra(3)), components=4, nonzeros=3)
    assert not scores[:, 2:].any() and found.reconstructed_ratio[1:] == approx(1) and "PC3, PC4" in found.notes[0]


@pytest.mark.parametrize("options", [*({"method": each} for each in METHODS), {"shared": True}], ids=str)
def test_with_no_time_there_is_still_a_component_and_a_true_bound(options):
    samples = Samples.of(spectra(60))
    best = fitted(samples, components=1, nonzeros=5, method="exact")[0].found[0].variance
    found, scores, _ = fitted(samples, components=2, nonzeros=5, time_limit=1e-9, **options)
    assert found.found[0].variance <= best * (1 + 1e-9) <= found.found[0].bound * (1 + 2e-9)
    assert (np.count_nonzero(found.loadings, axis=1) <= 5).all() and np.corrcoef(scores.T)[0, 1] == approx(0, abs=1e-9)
    assert [each.timed_out for each in found.found] == [each.status != "optimal" for each in found.found]


def test_the_paths_look_at_the_clock():
    covariance = moments(Samples.of(spectra(60)), steps_in(None))[1]
    ends = [[1, covariance.diagonal.max()], [24, np.linalg.eigvalsh(covariance.matrix)[-1]]]
    assert trade_off(covariance, Deadline.after(0))[1] == approx(np.array(ends))
    with pytest.raises(SolveError, match="time ran out"):
        penalty_for(covariance, 5, Plan(time_limit=1e-9))


def test_a_large_matrixs_leading_pairs():
    factor = np.random.default_rng(0).normal(size=(20, 1000))
    values, vectors = top_pairs(factor.T @ factor, 3)
    assert values == approx(np.linalg.svd(factor, compute_uv=False)[:3] ** 2)
    assert factor.T @ (factor @ vectors) == approx(vectors * values, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "preprocess", "nonzeros", "likeness", "shares"),
    [
        ("hyperspectral/corn-kernel-hyperspectral.hdr", None, 58, [1, 0.95, 0.98], [0.9980, 0.9987]),
        ("hyperspectral/corn-kernel-hyperspectral.hdr", "snv", 232, [1, 0.99, 0.99], [0.8754, 0.8763]),
        ("nir/mayonnaise.csv", "snv", 140, [1, 1, 0.99], [0.9871, 0.9873]),
        ("hyperspectral/jasper_ridge.csv", "snv", 79, [1, 0.99, 0.99], [0.9761, 0.9764]),
        ("nir/tecator.csv", None, 10, [0.99, 0.79, 0.77], [0.9959, 0.9988]),
    ],
)
def test_real_spectra_give_the_dense_score_plots(data_folder, name, preprocess, nonzeros, likeness, shares):
    source = open_source(SampleRequest(path=str(data_folder / name)))
    found, scores, prepared = fitted(source.samples(source.variables()), preprocess, components=3, nonzeros=nonzeros)
    correlations = np.corrcoef(scores.T, found.dense @ prepared.T)
    assert correlations[:3, :3] == approx(np.eye(3), abs=1e-9)
    assert np.diag(correlations, 3) == approx(likeness, abs=0.005)
    assert [found.reconstructed_ratio[-1], found.pca_ratio[-1]] == approx(shares, abs=5e-5)
