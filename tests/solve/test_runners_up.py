"""The best few supports, against enumeration. Set SPDSL_TEST_MODELS to run more than the seeded few."""

import itertools
import json
import os

import numpy as np
import pytest
import random_logic
import random_models
import random_ratios
from random_models import awkward, subsets
from scipy.linalg import eigh
from scipy.optimize import linprog, nnls

import spdsl
from spdsl.solve import strategy
from spdsl.solve.options import Options

MODELS = int(os.environ.get("SPDSL_TEST_MODELS", 36))
REGRESSION = (
    "param A[m, n]\nparam b[m]\nvar x[n] {}\nminimize sum_squares(A * x - b) + {} * sum_squares(x) + {} * card(x)"
)


def ranked(fits, penalty=0.0):
    """From each support's least value: those that beat every smaller one within them, with their penalties."""
    fits = {frozenset(support): value for support, value in fits if value is not None}
    return sorted(
        value + penalty * len(support)
        for support, value in fits.items()
        if not any(other < support and fits[other] <= value + 1e-9 * abs(value) + 1e-12 for other in fits)
    )


def regression(random):
    size, sign = int(random.integers(3, 8)), random.choice(["", "", "nonneg"])
    matrix, target = awkward(random, size + 3, size), random.normal(size=size + 3)
    budget, penalty, ridge = random.integers(1, size + 2), random.choice([0, 0, 0.3]), random.choice([0, 0.5])

    def fit(support):
        tall = np.vstack([matrix[:, support], np.sqrt(ridge) * np.eye(len(support))])
        padded = np.pad(target, (0, len(support)))
        x = (nnls if sign and support else np.linalg.lstsq)(tall, padded)[0]
        return np.sum((tall @ x - padded) ** 2)

    text = REGRESSION.format(sign, ridge, penalty) + f"\nsubject to card(x) <= {budget}"
    return text, {"A": matrix, "b": target}, ranked(((each, fit(each)) for each in subsets(size, budget)), penalty)


def component(random):
    size = int(random.integers(3, 8))
    factor, budget, penalty = awkward(random, 5, size), random.integers(1, size + 1), random.choice([0, 0, 1.5])
    matrix = factor.T @ factor
    text = f"param S[n, n]\nvar x[n]\nmaximize x' * S * x - {penalty} * card(x)\n"
    fits = ((each, -np.linalg.eigvalsh(matrix[np.ix_(each, each)])[-1]) for each in subsets(size, budget) if each)
    return text + f"subject to ||x||_2 == 1\ncard(x) <= {budget}", {"S": matrix}, ranked(fits, penalty)


def sparsest(random):
    matrix = awkward(random, 3, 6)
    target = matrix[:, :2] @ random.normal(size=2)
    fitting = (
        each
        for each in subsets(6)
        if np.allclose(matrix[:, each] @ np.linalg.lstsq(matrix[:, each], target)[0], target, atol=1e-9)
    )
    text = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize card(x)\nsubject to A * x == b"
    return text, {"A": matrix, "b": target}, ranked(((each, 0.0) for each in fitting), 1.0)


def change_points(random):
    signal, budget, penalty = random.normal(size=7), random.integers(1, 4), random.choice([0, 0.4])
    fits = (
        (cuts, sum(np.var(part) * len(part) for part in np.split(signal, np.array(cuts, int) + 1)))
        for cuts in subsets(6, budget)
    )
    text = f"param y[n]\nvar x[n]\nminimize sum_squares(x - y) + {penalty} * card(diff(x))\n"
    return text + f"subject to card(diff(x)) <= {budget}", {"y": signal}, ranked(fits, penalty)


def deviations(random):
    matrix, target = random.normal(size=(7, 5)), random.normal(size=7)

    def fit(support):
        rows = np.hstack([matrix[:, support], np.eye(7), -np.eye(7)])
        bounds = [(-1, 1)] * len(support) + [(0, None)] * 14
        return linprog([0] * len(support) + [1] * 14, A_eq=rows, b_eq=target, bounds=bounds).fun

    text = "param A[m, n]\nparam b[m]\nvar x[n]\nminimize ||A * x - b||_1\nsubject to card(x) <= 3\n-1 <= x <= 1"
    return text, {"A": matrix, "b": target}, ranked((each, fit(each)) for each in subsets(5, 3))


def binaries(random):
    matrix, values = random.normal(size=(4, 4)), [(0, 1), (-1, 1), (0, 1, 2)][random.integers(3)]
    text = f"param Q[n, n]\nvar x[n]\nminimize x' * Q * x\nsubject to x in {set(values)}"
    return text, {"Q": matrix}, sorted(x @ matrix @ x for x in np.array(list(itertools.product(values, repeat=4))))


def cuts(random):
    """Too many to list at the root, and each as good as its mirror image."""
    matrix, signs = random.normal(size=(14, 14)), np.array(list(itertools.product([-1, 1], repeat=14)))
    text = "param Q[n, n]\nvar x[n]\nminimize x' * Q * x\nsubject to x in {-1, 1}"
    return text, {"Q": matrix}, np.sort(((signs @ matrix) * signs).sum(axis=1))


def ratios(random):
    above, below = (each.T @ each for each in random.normal(size=(2, 9, 6)))
    fits = (
        (each, -eigh(above[np.ix_(each, each)], below[np.ix_(each, each)])[0][-1]) for each in subsets(6, 3) if each
    )
    text = "param S[n, n]\nparam W[n, n]\nvar x[n]\nmaximize x' * S * x\nsubject to x' * W * x == 1\ncard(x) <= 3"
    return text, {"S": above, "W": below}, ranked(fits)


FAMILIES = regression, component, sparsest, regression, change_points, deviations, binaries, cuts, ratios


def objectives(result):
    return [result.objective, *(each.objective for each in result.alternatives)]


@pytest.mark.parametrize("seed", range(MODELS))
def test_the_list_is_that_of_enumeration(seed):
    random = np.random.default_rng(seed)
    text, data, values = FAMILIES[seed % len(FAMILIES)](random)
    model, top = spdsl.parse(text, data), int(random.choice([2, 5, 12]))
    result = model._result(strategy.solve(model.problem, Options(top=top, gap=1e-6, heuristics=bool(seed % 2))))
    sign = 1 if result.sense == "minimize" else -1
    assert result.status == "optimal"
    assert sign * np.array(objectives(result)) == pytest.approx(values[:top], rel=3e-6, abs=1e-9)
    report = model.verify(result)
    assert (report.failures, report.not_checked, report.proves) == ([], [], "optimal")


@pytest.mark.parametrize("families", [random_models, random_logic, random_ratios], ids=lambda each: each.__name__)
@pytest.mark.parametrize("seed", range(MODELS // 3))
def test_any_model_keeps_its_optimum_and_its_proof(families, seed):
    known = families.case(seed)
    model = spdsl.parse(known.text, known.data)
    result = model.solve(top=3, effort=1)
    if known.provable and known.optimum not in (None, -np.inf):
        assert result.objective == pytest.approx(known.optimum, rel=1.01e-4, abs=1e-7)
        # In a ball, the eigenvalue bounds never fall below the origin's value, so nothing worse can be ranked.
        assert result.status == "optimal" or 0 in objectives(result)
    assert all(known.feasible(*(each.variables[name] for name in known.names)) for each in result.alternatives)
    report = model.verify(result)
    assert (report.failures, report.not_checked, report.proves) == ([], [], result.status)


def test_the_ten_best_subsets_of_diabetes(data_folder):
    table = np.loadtxt(data_folder / "diabetes/diabetes64.csv", delimiter=",", skiprows=1)
    text = "param A[m, n]\nparam b[m]\nvar x[n], c\nminimize sum_squares(A * x + c - b)\nsubject to card(x) <= 5"
    model = spdsl.parse(text, {"A": table[:, :-1], "b": table[:, -1]})
    result = model.solve(top=10)
    assert objectives(result)[:4] == pytest.approx([1287879, 1293219, 1294274, 1295400], abs=1)
    assert (len(result.alternatives), model.verify(result).proves) == (9, "optimal")


@pytest.fixture(scope="module")
def listed():
    random = np.random.default_rng(0)
    data = {"A": random.normal(size=(20, 8)), "b": random.normal(size=20)}
    model = spdsl.parse(REGRESSION.format("", 0, 0) + "\nsubject to card(x) <= 3", data)
    return model, model.solve(top=4)


def skip_one(saved, model):
    saved["alternatives"] = model.solve(top=5).to_dict()["alternatives"][1:]


@pytest.mark.parametrize(
    ("edit", "failure"),
    [
        (skip_one, "no certificate"),
        (lambda saved, _: saved["alternatives"].pop(), "no certificate"),
        (lambda saved, _: saved["alternatives"].reverse(), "in order"),
        (lambda saved, _: saved["alternatives"].__setitem__(1, saved["alternatives"][0]), "not distinct"),
        (lambda saved, _: saved["alternatives"][0].update(objective=1.0), "has the objective"),
        (lambda saved, _: saved["alternatives"][0]["variables"].update(x=[1] * 8), "breaks the constraint"),
        (lambda saved, _: saved.update(unlisted_bound=1e3), "no certificate"),
        (lambda saved, _: saved["certificate"].update(form="presolved"), "not distinct"),
    ],
)
def test_a_false_list_does_not_verify(listed, tmp_path, edit, failure):
    model, result = listed
    result.save(path := tmp_path / "result.json")
    edit(saved := json.loads(path.read_text()), model)
    path.write_text(json.dumps(saved))
    assert failure in " ".join(model.verify(path).failures)


def test_a_list_that_is_cut_short_is_not_optimal(listed):
    model, whole = listed
    for effort in (0.002, 0.005, 0.01):
        result = model.solve(top=4, effort=effort)
        assert model.verify(result).ok
        assert result.status == "feasible" or objectives(result) == pytest.approx(objectives(whole))


@pytest.mark.parametrize("options", [{"top": 0}, {"top": 2.5}, {"top": 2, "relax": "auto"}])
def test_a_bad_count_is_refused(listed, options):
    with pytest.raises(spdsl.ModelError):
        listed[0].solve(**options)
