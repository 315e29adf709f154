"""Sparse samples give what their dense copies do, without becoming dense; and elimination never loses the optimum."""

import itertools
import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import sparse

import spdsl
from spdsl.estimators import SparsePCA
from spdsl.structures.eigen.match import match
from spdsl.structures.eigen.sparse_covariance import SparseCovariance

MODEL = "param A[m, n]\nvar x[n]\nmaximize {}\nsubject to ||x||_2 == 1\n{}"


def words(seed, rows=300, size=40, density=0.08):
    """Counts that fall with rank, one topic, a column with a huge mean, a constant one and an empty one."""
    random = np.random.default_rng(seed)
    counts = random.poisson(3, (rows, size)) * (random.random((rows, size)) < density) / (1 + np.arange(size)) ** 0.7
    counts[:, random.choice(size, 3)] += random.random((rows, 1)) < density
    counts[:, 4], counts[:, -1] = 0.0, 0.0
    if seed % 2:
        counts[:, 2], counts[:, 4] = counts[:, 2] + 1e7, 0.1
    return sparse.csr_array(counts)


def optimum(matrix, supports, penalty=0.0):
    return max(np.linalg.eigvalsh(matrix[np.ix_(each, each)])[-1] - penalty * count for each, count in supports)


def supports(size, most, width=1):
    for count in range(1, most + 1):
        for bands in itertools.combinations(range(size // width), count):
            yield (width * np.array(bands)[:, None] + np.arange(width)).ravel(), count


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr("spdsl.data.preprocess.LARGEST_MADE_DENSE", 0)


@pytest.fixture
def few_kept(small_is_large, monkeypatch):
    monkeypatch.setattr("spdsl.analysis.components.USUALLY_KEPT", 4)
    monkeypatch.setattr("spdsl.structures.eigen.elimination.KEPT", 5)
    monkeypatch.setattr("spdsl.structures.eigen.pivots.LARGEST", 8)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"preprocess": "scale", "method": "exact"},
        {"preprocess": "none"},
        {"preprocess": "snv"},
        {"deflation": "projection"},
        {"deflation": "orthogonal"},
        {"bands": 2},
        {"shared": True},
        {"method": "gpower"},
        {"method": "threshold"},
        {"n_nonzero": None, "penalty": 0.01},
    ],
    ids=str,
)
def test_sparse_samples_give_what_dense_ones_do(small_is_large, options):
    samples, later = words(options.get("preprocess") in (None, "scale")), words(3)
    ours, dense = (SparsePCA(2, **{"n_nonzero": 3} | options).fit(each) for each in (samples, samples.toarray()))
    for name in ("components_", "weights_", "mean_", "reconstructed_variance_ratio_", "pca_variance_ratio_"):
        assert getattr(ours, name) == approx(getattr(dense, name), rel=1e-6, abs=1e-7), name
    assert ours.transform(later) == approx(dense.transform(later.toarray()), rel=1e-6, abs=1e-5)
    assert ours.score(later) == approx(dense.score(later.toarray()))


@pytest.mark.parametrize("seed", range(24))
def test_elimination_bounds_every_component(few_kept, seed):
    samples, width, penalty = words(seed, size=10), 1 + (seed % 3 == 1), 0.004 * (seed % 4 > 1)
    options = {"penalty": penalty} if penalty else {"n_nonzero": 2}
    fit = SparsePCA(2, bands=width if width > 1 else None, **options).fit(samples)
    matrix = np.cov(samples.toarray().T)
    for x, variance, bound in zip(fit.components_, fit.explained_variance_, fit.bound_, strict=True):
        best = optimum(matrix, supports(10, 10 if penalty else 2, width), penalty)
        charge = penalty * len(set(np.flatnonzero(x) // width))
        assert variance == approx(x @ matrix @ x) and variance - 1e-9 <= best + charge <= bound + 1e-9
        matrix = matrix - np.outer(matrix @ x, matrix @ x) / variance


@pytest.mark.parametrize("seed", range(12))
def test_a_model_on_sparse_samples_is_bounded_and_verified(few_kept, seed):
    samples, name = words(seed, rows=500, size=16, density=0.05), "corr" if seed % 3 == 2 else "cov"
    model = spdsl.parse(MODEL.format(f"x' * {name}(A) * x", "card(x) <= 3"), {"A": samples})
    assert isinstance(match(model.problem.form).problem.covariance, SparseCovariance) or seed % 2
    matrix = np.cov(samples.toarray().T)
    deviations = np.sqrt(np.diag(matrix)) if name == "corr" else np.ones(16)
    deviations[deviations < 1e-12] = 1.0
    best, result = optimum(matrix / np.outer(deviations, deviations), supports(16, 3)), model.solve(effort=0.1)
    assert result.objective == approx(best, rel=1e-4) and result.bound >= best * (1 - 1e-9)
    assert model.verify(result).ok


def test_squares_that_may_be_indefinite_are_not_taken_for_a_covariance(small_is_large):
    for times, is_covariance in ((1, True), (2, False)):
        text = MODEL.format(f"sum_squares(A * x) - {times} * (ones(m)' * A * x)^2 / m", "card(x) <= 3")
        covariance = match(spdsl.parse(text, {"A": words(0)}).problem.form).problem.covariance
        assert isinstance(covariance, SparseCovariance) == is_covariance
        assert (np.linalg.eigvalsh(covariance.matrix)[0] > -1e-12) == is_covariance


def test_a_large_sparse_matrix_is_never_dense(cli):
    random, shape = np.random.default_rng(0), (20_000, 7_000)
    places = random.integers(shape[0], size=60_000), (shape[1] ** random.random(60_000)).astype(int) - 1
    samples = sparse.csr_array((np.ones(60_000), places), shape=shape)
    sparse.save_npz("words.npz", samples)
    tracemalloc.start()
    fit = SparsePCA(1, 4).fit(samples)
    listed = cli("pca", "words.npz", "--components", 1, "--nonzeros", 4, "--json").json["components"]
    result = spdsl.parse(MODEL.format("x' * cov(A) * x", "card(x) <= 4"), {"A": samples}).solve()
    scores, most = fit.transform(samples), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 8 * shape[1] ** 2  # less than the covariance, and a third of the samples
    assert (fit.status_, listed[0]["status"], result.status) == (["optimal"], "optimal", "optimal")
    assert [listed[0]["variance"], result.objective, scores.var(ddof=1)] == approx([fit.explained_variance_[0]] * 3)


def test_a_correlation_of_many_counts_stays_sparse():
    """Sums of many equal terms round the same way each time, and the mean must still be known for one."""
    random = np.random.default_rng(0)
    places = random.integers(20_000, size=400_000), (4000 ** random.random(400_000)).astype(int) - 1
    samples = sparse.csr_array((np.ones(400_000), places), shape=(20_000, 4000))
    model = spdsl.parse(MODEL.format("x' * corr(A) * x", "card(x) <= 4"), {"A": samples})
    assert isinstance(match(model.problem.form).problem.covariance, SparseCovariance)
