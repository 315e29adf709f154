"""One relaxator's search with no help from any other, since a good point hides a wrong prune."""

import numpy as np

from spdsl.base.clock import Deadline
from spdsl.proof.tree import TreeChecker
from spdsl.search.node import records
from spdsl.solve import strategy
from spdsl.solve.options import Options
from spdsl.solve.run import Run


def started(model, gap=1e-6):
    return Run(model.problem, Options(gap=gap, heuristics=False), Deadline())


def tree_of(run, name):
    trees = run.plugins.recipe_trees() if name.startswith("recipe/") else run.plugins.trees()
    return next((tree for tree in trees if tree.relaxator.name == name), None)


def proof_of(tree):
    headers = {name: each.header() for name, each in tree.used.items()}
    return {"aside": [], "headers": headers, "nodes": records(tree.root)}


def assert_proves(model, name, optimum, rel=1e-5):
    """No bound on the way is past the optimum, the last one reaches it, and the checker agrees."""
    run = started(model)
    form, tree = run.state.form, tree_of(run, name)
    least = form.report.from_model(optimum) if np.isfinite(optimum) else np.inf
    slack = 1e-7 * abs(least) + 1e-12 if np.isfinite(least) else 0.0
    with np.errstate(all="ignore"):
        while not tree.finished:
            tree.step()
            assert tree.bound.value <= least + slack
        checked = TreeChecker(form, proof_of(tree)).bound()
    for value in (run.state.value, tree.bound.value, checked.value):
        assert value == least or abs(value - least) <= rel * abs(least) + 1e-9


def assert_solves(model, optimum, heuristics=True):
    """Plain `solve` proves the optimum, or that there is none, and `verify` agrees."""
    result = model._result(strategy.solve(model.problem, Options(heuristics=heuristics, time_limit=30)))
    assert result.status == ("infeasible" if optimum is None else "optimal")
    if optimum is not None:
        sign, noise = 1 if result.sense == "minimize" else -1, 1e-12 * (optimum == 0)
        assert abs(result.objective - optimum) <= 1.01e-4 * abs(optimum) + noise
        assert sign * (result.bound - optimum) <= 1e-9 * abs(optimum) + noise
    report = model.verify(result)
    assert (report.failures, report.not_checked, report.proves) == ([], [], result.status)
    return result
