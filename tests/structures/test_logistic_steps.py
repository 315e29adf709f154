"""The stepwise heuristic for logistic losses, alone, against the search's proven optimum."""

import numpy as np
import pytest

import spdsl
from spdsl.base.clock import Deadline
from spdsl.solve.options import Options
from spdsl.solve.run import Run
from spdsl.structures.separable.logistic import LogisticSteps

random = np.random.default_rng(0)
A = random.normal(size=(80, 9)) + random.normal(size=(80, 1))
DATA = {"A": A, "y": np.sign(A[:, 0] - A[:, 4] + A[:, 7] + random.normal(size=80)), "g": np.arange(9) // 2 + 1}
LOSS = """param A[m, n]
param y[m]
param g[n]
var x[n], c
minimize sum(logistic(-y .* (A * x + c)))"""


def steps_for(rest):
    model = spdsl.parse(LOSS + rest, DATA)
    run = Run(model.problem, Options(), Deadline())
    return model, run, [each for each in run.plugins.heuristics if isinstance(each, LogisticSteps)]


@pytest.mark.parametrize(
    "rest",
    [
        " + ||x||_2^2\nsubject to card(x) <= 3",
        " + 0.1 * ||x||_2^2\nsubject to card(x, g) <= 2",
        " + ||x||_2^2\nsubject to card(x[2..9]) <= 2",
        " + ||x||_2^2 + 3 * card(x)",
    ],
)
def test_it_reaches_the_optimum(rest):
    model, run, (steps,) = steps_for(rest)
    run.state.offer(run.state.form.completed(np.zeros(run.state.form.size)))
    with np.errstate(all="ignore"):
        run.schedule.follow(steps.improve(run.state))
    proven = model.solve(gap=1e-7)
    assert proven.status == "optimal"
    assert run.state.best.assessment.objective == pytest.approx(proven.objective, rel=1e-6)


@pytest.mark.parametrize("constraint", ["x >= 0", "sum(x) == 1"])
def test_it_leaves_other_constraints_to_the_search(constraint):
    assert not steps_for(f"\nsubject to card(x) <= 3\n{constraint}")[2]
