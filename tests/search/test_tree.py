"""The search by itself, on a relaxator that is written here: the greedy bound on a knapsack."""

import itertools

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.base.clock import NEVER
from spdsl.conic.duality import INFEASIBLE, Bound
from spdsl.search.contract import Heuristic, NodeBound, Relaxator, Request, Step
from spdsl.search.domains import Domains
from spdsl.search.node import Change
from spdsl.search.schedule import Schedule
from spdsl.search.state import Judge, State
from spdsl.search.tree import Tree

KNAPSACK = "param w[n]\nparam g[n]\nparam room\nvar x[n] binary\nminimize -g' * x\nsubject to w' * x <= room"


class Greedy(Relaxator):
    name = "test/greedy"

    def __init__(self, data, reduced_costs=False):
        self.weights, self.gains, self.room, self.reduced_costs = data["w"], data["g"], data["room"], reduced_costs

    def bound(self, box, warm, request):
        point, room, price = box[0].copy(), self.room - self.weights @ box[0], 0.0
        if room < 0:
            return NodeBound(effort=1e-4, bound=INFEASIBLE, certificate={})
        for at in np.argsort(-self.gains / self.weights):
            if box[0][at] < box[1][at] and not price:
                point[at] = min(1.0, room / self.weights[at])
                room, price = room - self.weights[at] * point[at], (point[at] < 1) * self.gains[at] / self.weights[at]
        value, margins = -self.gains @ point, self.gains - price * self.weights
        solved = NodeBound(effort=1e-4, bound=Bound(value, True), certificate={}, point=point, candidates=[point // 1])
        if self.reduced_costs:
            solved.if_raised, solved.if_lowered = value + np.maximum(-margins, 0), value + np.maximum(margins, 0)
        return solved


class Idle(Relaxator):
    name = "test/idle"

    def bound(self, box, warm, request):
        return NodeBound(effort=1e-3, bound=Bound(-1e9, True), certificate={}, unfinished=True)


def knapsack(seed, size=12):
    random = np.random.default_rng(seed)
    weights = random.uniform(1, 9, size)
    data = {"w": weights, "g": weights * random.uniform(0.9, 1.1, size), "room": weights.sum() / 2}
    problem = spdsl.parse(KNAPSACK, data).problem
    data["g"] = -problem.form.cost  # in the normal form's units
    return data, State(Judge(problem.model, problem.form, problem.form), gap=1e-9)


def enumerated(data):
    choices = np.array(list(itertools.product([0, 1], repeat=len(data["w"]))))
    return -(choices[choices @ data["w"] <= data["room"]] @ data["g"]).max()


def tree_on(relaxator, state):
    return Tree(relaxator, Domains(state.form), state, None, Request(deadline=NEVER))


@pytest.mark.parametrize("reduced_costs", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_the_bound_rises_to_the_optimum_and_never_past_it(seed, reduced_costs):
    data, state = knapsack(seed)
    tree, bounds = tree_on(Greedy(data, reduced_costs), state), []
    while not tree.finished:
        tree.step()
        bounds.append(tree.bound.value)
    assert (np.diff(bounds) >= 0).all() and bounds[-1] <= enumerated(data) + 1e-12
    assert (bounds[-1], state.value) == approx((enumerated(data),) * 2)


def test_reduced_costs_save_nodes():
    def nodes(seed, reduced_costs):
        data, state = knapsack(seed)
        Schedule(state).advance(tree_on(Greedy(data, reduced_costs), state))
        return state.nodes

    assert sum(nodes(seed, True) for seed in range(4)) < sum(nodes(seed, False) for seed in range(4))


def test_effort_goes_to_the_tree_that_closes_the_gap():
    data, state = knapsack(0, 16)
    state.effort_limit = 5.0
    useful, idle = tree_on(Greedy(data), state), tree_on(Idle(), state)
    (schedule := Schedule(state)).run([idle, useful], [], list)
    assert state.status == "optimal" and schedule.prover is useful and idle.effort < useful.effort / 2


def test_a_point_that_the_model_refuses_is_not_kept():
    class Careless(Heuristic):
        def first_points(self, state):
            yield Step(1e-4, [np.ones(state.form.size)])

    state = knapsack(0)[1]
    Schedule(state).open([Careless()])
    assert state.best is None and len(state.rejected) == 1


def test_rows_on_choices_narrow_a_node():
    form = spdsl.parse("var z[4] binary\nminimize z[4]\nsubject to z[1] <= z[2]\nz[2] + z[3] <= 1").problem.form
    domains, whole = Domains(form), (form.lower, form.upper)
    lower, upper = domains.propagated(Change.of(0, lower=1.0).applied(whole))
    assert (lower.tolist(), upper.tolist()) == ([1, 1, 0, 0], [1, 1, 0, 1])
    assert domains.propagated(Change.fixing(np.array([0, 2]), np.array([], int)).applied(whole)) is None


@pytest.mark.parametrize("certified", [True, False])
def test_a_bound_that_a_point_refutes_is_not_believed(certified):
    state = knapsack(0)[1]
    state.offer(np.eye(state.form.size)[0])
    state.raise_bound(Bound(state.value / 2, certified))
    assert (state.status, state.reported_bound()) == ("feasible", None)
