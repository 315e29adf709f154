"""Models that fall into independent blocks."""

import numpy as np
import pytest
import random_side_constraints
from pytest import approx
from scipy.linalg import hadamard
from searching import assert_solves, proof_of, started

import spdsl
from spdsl.passes.blocks import independent_blocks
from spdsl.proof.tree import TreeChecker

random = np.random.default_rng(5)
A, Y = random.normal(size=(25, 12)), random.normal(size=(25, 8))
HEAD = "param A[m, n]\nparam Y[m, d]\nvar x[n, d]\n"
EACH = "\nsubject to card(x[:, j]) <= 3 for j in 1..d"


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("minimize ||A * x - Y||_F^2" + EACH, 8),
        ("minimize ||A * x - Y||_1 + card(x)", 8),
        ("minimize ||A * x - Y||_F^2" + EACH + "\nx[1, 1] + x[1, 2] <= 1", 7),
        ("minimize ||A * x - Y||_F^2 + x[1, 1] * x[1, 2] / 100" + EACH, 7),
        ("minimize ||A * x - Y||_F^2" + EACH + "\ncard(x) <= 20", 0),
        ("minimize ||A * x - Y||_F^2 + card_rows(x)", 0),
        ("minimize ||A * x - Y||_F^2" + EACH + "\n||x||_F <= 1", 0),
    ],
)
def test_what_ties_blocks_together(text, count):
    form = spdsl.parse(HEAD + text, {"A": A, "Y": Y}).problem.form
    blocks = independent_blocks(form)
    assert len(blocks) == count
    point = form.completed(random.normal(size=form.size))
    parts = [block.form.objective.at(point * block.members) for block in blocks]
    assert not blocks or sum(parts) == approx(form.objective.at(point))


@pytest.mark.parametrize("loss", ["||A * x - Y||_F^2", "||A * x - Y||_1", "sum(huber(A * x - Y, 0.5))"])
def test_the_optimum_is_the_sum_of_the_blocks_optima(loss):
    model = spdsl.parse(f"{HEAD}minimize {loss}{EACH}", {"A": A[:, :7], "Y": Y})
    assert_solves(model, sum(model.with_data(Y=Y[:, [at]]).solve(gap=1e-8).objective for at in range(8)))


@pytest.mark.parametrize("seed", range(10))
def test_the_blocks_alone_prove_the_enumerated_optimum(seed):
    known = random_side_constraints.several_responses(np.random.default_rng(seed))
    run = started(spdsl.parse(known.text, known.data))
    form, tree = run.state.form, run.plugins.recipe_trees()[0]
    run.state.offer(np.zeros(form.size))
    with np.errstate(all="ignore"):
        run.schedule.advance(tree)
        proof = proof_of(tree)
        assert run.state.status == "optimal" and run.state.best.assessment.objective == approx(known.optimum)
        assert form.report.to_model(TreeChecker(form, proof).bound().value) == approx(known.optimum, rel=1e-5)
        proof["nodes"][0]["certificate"]["blocks"].pop()
        with pytest.raises(ValueError, match="shorter"):
            TreeChecker(form, proof).bound()


@pytest.mark.parametrize("loss", ["||A * x - b||_inf", "max(abs(A * x - b))", "||A * x - b||_2 + 0 * x[1]"])
def test_columns_that_sum_to_zero_stay_tied(loss):
    design = hadamard(16)[:, 1:8] * 1.0
    data = {"A": design[:, :6], "b": design @ [3, -2, 2, 4, 0, 1, 0.125]}
    model = spdsl.parse(f"param A[m, n]\nparam b[m]\nvar x[n] integer\nminimize {loss}", data)
    assert not independent_blocks(model.problem.form)
    assert_solves(model, 0.5 if "_2" in loss else 0.125)  # what is left is orthogonal to every column
