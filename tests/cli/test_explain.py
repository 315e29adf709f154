"""The normal form that `explain` shows is in the model's language, so it can be solved and compared with the model."""

import re
from pathlib import Path

import pytest
import random_logic
import random_models
from pytest import approx

import spdsl
from spdsl.report.normal_form import form_lines

GALLERY = sorted(path.stem for path in (Path(__file__).parents[2] / "problems").glob("*.spd"))


def shown(model):
    return form_lines(model.problem.model, model.problem.form)


def as_model(text, lines):
    """The model's declarations, with the lines in place of its objective and constraints."""
    return re.split(r"(?m)^\s*(?:minimize|maximize|subject to)", text)[0] + "\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("name", "lines"),
    {
        "min_card_ball": ["minimize sum(u)", "A * x == b", "||x||_2^2 <= 2.25", "u == 0 => x == 0", "u in {0, 1}"],
        "sparse_pca_lifted": ["let X = x * x'", "maximize x' * Sigma * x", "||x||_2^2 == 1", "sum(u) <= 4"],
        "portfolio": ["minimize w' * Sigma * w", "earns: mu' * w >= target", "w >= 0"],
        "change_points": ["diff(x) == e", "u == 0 => e == 0"],
        "fewest_errors": ["1 - X * a - c <= s1", "u1 == 0 => s1 == 0", "s1 >= 0"],
        "scorecard": ["t >= logistic(-worth * y .* (A * points + offset))", "points in -5..5", "offset integer"],
        "quadratic_classifier": ["X[i]' * P * X[i] + q' * X[i] + r >= 1 - u[i] for i in 1..N", "t1 >= lambda_max(P)"],
    }.items(),
)
def test_it_is_in_the_models_own_names(name, lines, example):
    assert set(lines) <= {line.partition("#")[0].strip() for line in example(name).explanation()["normal form"]}


@pytest.mark.parametrize("name", GALLERY)
def test_every_bundled_model_reads_as_maths(name, example):
    lines = shown(example(name))
    assert sum(line.startswith(("minimize", "maximize")) for line in lines) == 1
    assert sum("worked out from the data" in line for line in lines) <= 1 and not re.search(r"nan|\b1 rows", str(lines))


# Those whose lines are all in the language: none is cut short, and none says that an unknown is an integer.
DRAWS = [(random_models, seed) for seed in range(1, 12)] + [(random_logic, seed) for seed in (0, 1, 2, 4, 5, 7, 9, 11)]


@pytest.mark.parametrize(("families", "seed"), DRAWS)
def test_what_is_shown_has_the_models_optimum(families, seed):
    known = families.case(seed)
    lines = shown(spdsl.parse(known.text, known.data))
    result = spdsl.parse(as_model(known.text, lines), known.data).solve(effort=0.3)
    assert result.objective == (None if known.optimum is None else approx(known.optimum, rel=2e-4, abs=1e-7))
