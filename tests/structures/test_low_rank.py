"""Matrix completion, against closed forms, local solves and the conic path."""

import json
import os
import tracemalloc

import numpy as np
import pytest
from pytest import approx
from random_completions import HEAD, alternating, awkward, completion, planted
from searching import started

import spdsl
from spdsl.model import evaluation
from spdsl.proof import saved
from spdsl.solve import problem
from spdsl.structures.contract import Decline
from spdsl.structures.low_rank import checker, interior, plugin, splitting
from spdsl.structures.low_rank.match import match

SEEDS = int(os.environ.get("SPDSL_TEST_MODELS", "0"))
MISFIT = "sum_squares(known(X - K))"
EXACT = HEAD + "minimize rank(X)\nsubject to known(X - K) == 0"
RIDGE = HEAD + f"minimize {MISFIT} + 0.1 * ||X||_F^2\nsubject to rank(X) <= 2"
COVARIANCE = "param K[n, n] symmetric partial\nvar C[n, n] psd\n"


@pytest.fixture
def as_if_large(monkeypatch):
    """Small models take the paths of large ones."""
    for module, name in ((plugin, "SMALL"), (problem, "LARGE"), (evaluation, "LARGE")):
        monkeypatch.setattr(module, name, 0)


def proven(text, **data):
    model = spdsl.parse(text, data)
    result = model.solve()
    assert (result.status, result.certified, model.verify(result).proves) == ("optimal", True, "optimal")
    return result


@pytest.mark.parametrize("seed", range(SEEDS or 40))
def test_no_bound_passes_the_best_of_many_local_solves(seed, as_if_large):
    case = completion(seed)
    model = spdsl.parse(case.text, case.data)
    result, best = model.solve(effort=0.1), case.best
    assert result.status != "infeasible" or best == np.inf
    noise = 1e-22 * np.nansum(case.data["K"] ** 2)
    if result.objective is not None:
        assert case.feasible(result["X"]) and result.objective == approx(case.objective(result["X"]), 1e-9, noise)
        best = min(best, result.objective)
    with np.errstate(all="ignore"):
        for tree in started(model).plugins.trees():  # alone, since a result never shows a bound past its point
            while not tree.finished and tree.effort < 0.05:
                tree.step()
            assert tree.form.report.to_model(tree.bound.value) <= best * (1 + 1e-5) + noise
    report = model.verify(result)
    assert (report.failures, report.proves) == ([], result.status)


@pytest.mark.parametrize("seed", range(SEEDS or 12))
def test_no_point_is_worse_than_alternating_least_squares(seed):
    known, rank, ridge = awkward(seed)
    result = spdsl.parse(
        f"{HEAD}minimize {MISFIT} + {ridge} * ||X||_F^2\nsubject to rank(X) <= {rank}", {"K": known}
    ).solve()
    theirs = alternating(known, rank, ridge)
    assert result.objective <= (np.nansum((theirs - known) ** 2) + ridge * np.sum(theirs**2)) * (1 + 1e-6) + 1e-20


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e3)])
def test_an_exact_fit_is_proven_with_no_limit_on_a_norm(unit, offset):
    whole, known = planted(150, 160, 3, 0.3, noise=0)
    result = proven(EXACT, K=unit * known + offset)
    assert result.objective == 3 + bool(offset) and result["X"] == approx(unit * whole + offset, abs=1e-7 * unit)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("side", [10, 150])
def test_rank_is_judged_where_squares_overflow(unit, side):
    whole = unit * planted(side, side, 30, 1.0)[0]
    compiled = spdsl.parse(EXACT, {"K": whole}).problem
    assert compiled.judge(compiled.searched).assess({"X": whole}).objective == min(side, 30)


@pytest.mark.parametrize(
    "text",
    [
        "minimize ||known(K - X)||_2^2 + 0.1 * trace(X' * X)\nsubject to rank(X') <= 2",
        "minimize sum(known(X - K).^2) + sum(X.^2) / 10\nsubject to 2 * rank(3 * X) <= 5",
        "maximize -sum_squares(W .* (X - M)) - 0.1 * sum_squares(X)\nsubject to rank(X) <= 2\n-99 <= X <= 99",
        "minimize sum(W .* X .* X) - 2 * sum(M .* X) + sum_squares(M) + 0.1 * ||X||_F^2\nsubject to rank(X) <= 2",
        "minimize sum((X[I[t], J[t]] - M[I[t], J[t]])^2 for t in 1..N) + 0.1 * ||X||_F^2\nsubject to rank(X) <= 2",
    ],
)
@pytest.mark.parametrize("rows", [30, 800])
def test_spellings(text, rows):
    known = planted(rows, 27, 2, 0.85)[1]
    data = {"K": known, "W": 1.0 * ~np.isnan(known), "M": np.nan_to_num(known)}
    data["I"], data["J"] = np.argwhere(data["W"]).T + 1
    theirs = alternating(known, 2, 0.1, sweeps=30)
    result = proven(f"{HEAD}param W[m, n]\nparam M[m, n]\nparam I[N]\nparam J[N]\n{text}", **data)
    assert abs(result.objective) == approx(np.nansum((theirs - known) ** 2) + 0.1 * np.sum(theirs**2), rel=1e-7)


@pytest.mark.parametrize(
    ("plain", "spelled"),
    [
        (f"minimize 3 * {MISFIT}\nsubject to rank(X) <= 2", f"minimize t\nsubject to rank(X) <= 2\n{MISFIT} <= t / 3"),
        ("minimize ||X - K||_F\nsubject to rank(X) <= 2", "maximize t\nsubject to rank(X) <= 2\n||X - K||_F <= -t"),
        (f"minimize {MISFIT} + 4 * ||X||_*", f"minimize {MISFIT} + 2 * t\nsubject to 2 * ||X||_* <= t"),
        (f"minimize {MISFIT} + 9 * rank(X)", f"minimize t + 9 * k\nsubject to rank(X) <= k\n{MISFIT} <= t"),
        (
            f"minimize {MISFIT} + rank(X)\nsubject to rank(X) <= 2",
            f"minimize {MISFIT} + k\nsubject to rank(X) <= k <= 2",
        ),
    ],
)
def test_an_unknown_may_stand_in_for_a_term(plain, spelled):
    known = planted(40, 30, 4, 1.0, noise=0.5)[1]
    declared = "var t\n" * (" t" in spelled.replace(" to", "")) + "var k integer\n" * (" k" in spelled)
    result = proven(HEAD + declared + spelled, K=known)
    assert abs(result.objective) == approx(proven(HEAD + plain, K=known).objective) and result.solver == "native"


@pytest.mark.parametrize("rest", [" + 4 * ||X||_*\nsubject to", " + 0.1 * ||X||_F^2\nsubject to rank(X) <= 2"])
def test_the_residuals_may_be_unknowns(rest):
    known = planted(30, 27, 2, 0.85)[1]
    result = proven(f"{HEAD}var E[m, n]\nminimize sum_squares(E){rest}\nknown(X + E - K) == 0", K=known)
    plain = proven(f"{HEAD}minimize {MISFIT}{rest.removesuffix('subject to')}", K=known)
    assert result.objective == approx(plain.objective) and result.solver == "native"


def test_rounded_data_get_a_note_whose_advice_works():
    known = planted(24, 20, 2, 0.8, noise=0)[1].round(5)
    result = spdsl.parse(EXACT, {"K": known}).solve(effort=0.1)
    assert result.objective > 2 and any("rank 2 misses" in note for note in result.notes)
    assert proven(f"{HEAD}minimize rank(X)\nsubject to abs(known(X - K)) <= 5e-6", K=known).objective == 2


@pytest.mark.parametrize("attribute", ["", "symmetric", "psd"])
def test_a_nuclear_norm_that_fits_the_noise_needs_no_splitting(attribute, monkeypatch):
    monkeypatch.delattr(splitting.Splitting, "advance")
    random = np.random.default_rng(0)
    left, noise = random.normal(size=(150, 3)), random.normal(0, 0.1, (150, 150))
    known = with_gaps(left @ left.T + noise + noise.T, random.random(noise.shape) < 0.4)
    result = proven(f"param K[m, m] partial\nvar X[m, m] {attribute}\nminimize {MISFIT} + 2.5 * ||X||_*", K=known)
    assert np.linalg.matrix_rank(result["X"], 1e-6) > 12


def test_a_loss_that_factors_cannot_take_still_gets_a_point():
    whole, known = planted(30, 24, 2, 0.8, noise=0)
    known[np.arange(24), np.arange(24)] += 3
    text = f"{HEAD}var b\nminimize ||known(X + b - K)||_1\nsubject to rank(X) <= 2"
    result = spdsl.parse(text, {"K": known + 0.5}).solve(effort=0.2)
    assert result["X"] == approx(whole, abs=0.02)


def test_a_fully_known_matrix_has_its_closed_forms():
    known = planted(20, 15, 4, 1.0, noise=0.5)[1]
    values = np.linalg.svd(known, compute_uv=False)
    assert proven(f"{HEAD}minimize ||X - K||_F\nsubject to rank(X) <= 3", K=known).objective == approx(
        np.linalg.norm(values[3:])
    )
    assert proven(f"{HEAD}minimize {MISFIT} + 9 * rank(X)", K=known).objective == approx(np.minimum(values**2, 9).sum())
    shrunk = np.maximum(values - 2, 0)
    assert proven(f"{HEAD}minimize {MISFIT} + 4 * ||X||_*", K=known).objective == approx(np.sum(values**2 - shrunk**2))
    ball = f"{HEAD}minimize rank(X)\nsubject to ||X - K||_F <= {np.linalg.norm(values[6:])} * "
    assert [proven(ball + times, K=known).objective for times in ("1.0001", "0.9999")] == [6, 7]
    assert spdsl.parse(f"{HEAD}subject to X == K\nrank(X) <= 14", {"K": known}).solve().status == "infeasible"


@pytest.mark.parametrize(
    "text",
    [
        f"minimize {MISFIT} + 2 * ||X||_*",
        f"minimize {MISFIT} + 2 * ||X||_*\nsubject to -1 <= X <= 1",
        f"minimize {MISFIT}\nsubject to ||X||_* <= 9",
        "minimize ||X||_*\nsubject to known(X - K) == 0",
        "minimize ||X||_*\nsubject to ||known(X - K)||_2 <= 1\n||X||_2 <= 12",
    ],
)
def test_the_nuclear_norm_equals_the_conic_path(text):
    model = spdsl.parse(HEAD + text, {"K": planted(14, 12, 2, 0.6)[1]})
    native, conic = (model.solve(solver=solver) for solver in ("native", "clarabel"))
    assert native.objective == approx(conic.objective, rel=1e-4) and model.verify(native).proves == "optimal"


@pytest.mark.parametrize("more", ["", "\nX >= -0.5", "\n||X||_F <= 3", "\nX[1, 1] == 2"])
@pytest.mark.parametrize("term", ["", "0.5 * rank(X) + ", "0.3 * ||X||_* + "])
def test_the_perspective_engine_equals_the_conic_path(more, term):
    model = spdsl.parse(RIDGE.replace("minimize ", f"minimize {term}") + more, {"K": planted(7, 6, 3, 0.6)[1]})
    native, conic = (model.solve("matrix_perspective", solver, effort=0.5) for solver in ("native", "clarabel"))
    assert native.relaxation_bound == approx(conic.relaxation_bound, rel=1e-5) and model.verify(native).ok


def test_house_votes(data_folder):
    data = {"K": data_folder / "completion/house_votes84.csv"}
    result = spdsl.parse(f"{HEAD}minimize {MISFIT}\nsubject to rank(X) <= 2", data).solve()
    assert 2000 < result.bound < result.objective <= 2839


def test_a_matrix_that_ties_its_entries_still_gets_a_point():
    signal = 0.9 ** np.arange(7) + (-0.5) ** np.arange(7)
    hankel = "[y[1..4], y[2..5], y[3..6], y[4..7]]"
    model = spdsl.parse(
        f"param s[7]\nvar y[7]\nminimize sum_squares(y - s)\nsubject to rank({hankel}) <= 2", {"s": signal}
    )
    assert isinstance(match(model.problem.form), Decline) and model.solve()["y"] == approx(signal, abs=1e-6)


def with_gaps(matrix, gaps):
    return np.where(gaps | gaps.T, np.nan, matrix)


@pytest.mark.parametrize("by_splitting", [False, True])
def test_the_range_of_a_missing_covariance(by_splitting, monkeypatch):
    monkeypatch.setattr(interior, "LARGEST_SYSTEM", 0 if by_splitting else 100)
    random = np.random.default_rng(0)
    whole = np.cov(random.normal(size=(40, 90)) * random.lognormal(0, 4, (40, 1)))
    explained = whole[:2, 2:] @ np.linalg.solve(whole[2:, 2:], whole[2:, :2])
    reach = np.sqrt(np.prod(np.diag(whole[:2, :2] - explained)))
    known = with_gaps(whole, np.arange(1600).reshape(40, 40) == 1)
    for sense, sign in (("maximize", 1), ("minimize", -1)):
        text = f"{COVARIANCE}{sense} C[1, 2]\nsubject to known(C - K) == 0"
        assert spdsl.parse(text, {"K": known}).solve(solver="native").bound == approx(
            explained[0, 1] + sign * reach, rel=1e-4
        )
        assert proven(text, K=known).objective == approx(explained[0, 1] + sign * reach, rel=1e-4)
    known[5, 6] = known[6, 5] = 1.01 * np.sqrt(whole[5, 5] * whole[6, 6])
    assert spdsl.parse(text, {"K": known}).solve(solver="native").status == "infeasible"


def test_a_band_of_correlations_bounds_the_next_by_adding_angles():
    distances = np.abs(np.subtract.outer(*[np.arange(40)] * 2))
    known = np.where(distances <= 1, 0.9**distances, np.nan)
    result = proven(f"{COVARIANCE}minimize C[1, 4]\nsubject to known(C - K) == 0", K=known)
    assert result.objective == approx(np.cos(3 * np.arccos(0.9)))


@pytest.mark.parametrize("share", [0, 0.2])
def test_the_nearest_correlation_matrix(share):
    random = np.random.default_rng(0)
    known = with_gaps(np.corrcoef(random.normal(size=(30, 9))) ** 3 - 0.1, np.triu(random.random((30, 30)) < share))
    text = f"{COVARIANCE}minimize ||known(C - K)||_2\nsubject to diag(C) == 1"
    result = proven(text, K=known)
    assert result.objective == approx(spdsl.parse(text, {"K": known}).solve(solver="scs").objective, rel=1e-4)
    assert np.linalg.eigvalsh(result["C"])[0] > -1e-12 and (np.diag(result["C"]) == 1).all()


@pytest.mark.parametrize("spectrum", [np.linspace(9, 1, 80), np.repeat([5.0, 1.0], [7, 73]), np.r_[3.0, np.zeros(79)]])
def test_estimated_singular_values_are_confirmed_from_above(spectrum):
    left, right = (np.linalg.qr(np.random.default_rng(side).normal(size=(side, 80)))[0] for side in (80, 90))
    ceilings = checker._confirmed((left * spectrum) @ right.T, 4)
    assert (ceilings >= spectrum**2).all() and ceilings[0] == approx(spectrum[0] ** 2, rel=1e-4)


@pytest.mark.parametrize("block", [([0, 0], [0, 1]), ([0, 1], [1, 2]), ([0, 9], [0, 1]), ([0, -2], [0, 1])])
def test_a_block_that_is_not_one_is_refused(block):
    known = np.array([[1, 2, np.nan], [2, 4, 6], [3, 6, 9]])
    found = match(spdsl.parse(EXACT, {"K": known}).problem.form)
    with pytest.raises(ValueError):
        checker.block_bounds(found.problem, {"objective": [], "limit": [], "bounds": [block]})


def test_a_large_matrix_is_formed_once_and_saved_as_factors(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "MOST_WRITTEN_OUT", 1e6)
    whole, known = planted(4000, 1000, 2, 0.02, noise=0.01)
    tracemalloc.start()
    model = spdsl.parse(RIDGE.replace("0.1", "0.001"), {"K": known})
    result = model.solve()
    result.save(path := tmp_path / "r.json")
    used = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert used < 4 * known.nbytes and path.stat().st_size < known.nbytes / 10
    assert np.std(result["X"] - whole) < 0.2 and model.verify(path).proves == result.status == "optimal"
    changed = json.loads(path.read_text())
    changed["variables"]["X"]["entries"] = saved.encoded(saved.decoded(changed["variables"]["X"]["entries"]) + 0.01)
    path.write_text(json.dumps(changed))
    assert "breaks the constraint" in model.verify(path).failures[0]
