"""Small change point models in many spellings, each with its optimum by enumeration. Nothing here uses spdsl."""

from itertools import pairwise

import numpy as np
from random_models import Case, subsets

DATA = "param y[n]\nparam w[n]\nparam r[n]\nparam L[n, n]\nparam g[n]\n"
# The unknowns, the levels, what is counted, the constraints, and whether the first level counts as a jump from zero.
SPELLINGS = (
    ("x[n]", "x", "diff(x)", "", False),
    ("x[n]", "x", "x[1..n - 1] - x[2..n]", "", False),
    ("x[n]", "x", "g[2..n] .* diff(x)", "", False),
    ("x[n], d[n - 1]", "x", "d", "x[t + 1] == x[t] + 2 * d[t] for t in 1..n - 1", False),
    ("x[n], e[n]", "e + y", "diff(x)", "e == x - y", False),
    ("x[n]", "x", "diff(x)", "x[1] == y[1]", False),
    ("s[n]", "cumsum(s)", "s", "", True),
    ("s[n]", "cumsum(g .* s)", "s[2..n]", "", False),
    ("s[n], b", "L * s + b", "s", "", False),
    ("s[n]", "L' * s", "s[1..n - 1]", "", False),
    ("s[n], x[n]", "x", "s", "x == L * s", True),
)
MATRIX_SPELLINGS = (("X", "diff(X)"), ("cumsum(X)", "X[2..n, :]"), ("cumsum(X) + ones(n) * b'", "X"))
LOSSES = (
    "||r .* ({0} - y)||_2^2",
    "w' * (({0} - y) .* ({0} - y))",
    "sum(w .* ({0} - y) .* ({0} - y))",
    "sum(w[t] * (y[t] - ({0})[t])^2 for t in 1..n)",
)


def signal(random, shape):
    """Often with ties, or in odd units."""
    values = np.cumsum(random.normal(size=shape) * (random.random(shape) < 0.4), axis=0) * 3 + random.normal(size=shape)
    return (values.round() if random.random() < 0.3 else values) * 10.0 ** random.choice([0, 0, -6, 5])


def root_weights(random, shape):
    roots = np.ones(shape) if random.random() < 0.4 else 10 ** random.uniform(-1.5, 1.5, shape)
    roots *= random.random(shape) >= random.choice([0, 0, 0.3])
    roots[-2:] = np.where(roots[-2:] > 0, roots[-2:], 1.0)
    return roots


def segment_cost(values, weights, level=None, floor=-np.inf):
    anchor = np.take_along_axis(values, weights.argmax(axis=0)[None], axis=0)  # so that a perfect fit costs exactly 0
    mean = anchor + (weights * (values - anchor)).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
    return float((weights * (values - (np.maximum(mean, floor) if level is None else level)) ** 2).sum())


def costs_by_count(values, weights, first=None, floor=-np.inf, allowed=lambda starts: True):
    """The least squares for each count of changes. `first` is the first segment's level, if that is held."""
    least = np.full(len(values), np.inf)
    for chosen in filter(allowed, subsets(len(values) - 1)):
        edges = [0, *(each + 1 for each in chosen), len(values)]
        cost = sum(segment_cost(values[a:b], weights[a:b], None if a else first, floor) for a, b in pairwise(edges))
        least[len(chosen)] = min(least[len(chosen)], cost)
    return least


def charged(random, count, costs, scale):
    """A budget, a penalty or both: the objective's term, the constraint, and the optimum."""
    kind = random.random()
    budget = int(random.integers(1, len(costs) - 1)) if kind < 0.7 else len(costs)
    penalty = float(scale * random.choice([0.001, 0.03, 0.3])) if kind > 0.45 else 0.0
    optimum = (costs + penalty * np.arange(len(costs)))[: budget + 1].min()
    return f" + {penalty!r} * {count}" * (penalty > 0), f"{count} <= {budget}" * (kind < 0.7), optimum


def model(head, objective, *constraints):
    rows = "\n".join(filter(None, constraints))
    return f"{head}\nminimize {objective}\n" + f"subject to\n{rows}" * bool(rows)


def one_series(random):
    size = int(random.integers(3, 9))
    unknowns, levels, counted, ties, from_zero = SPELLINGS[random.integers(len(SPELLINGS))]
    y, roots, loss = signal(random, size), root_weights(random, size), random.choice(LOSSES).format(levels)
    costs = costs_by_count(y, roots**2, first=y[0] if "y[1]" in ties else None)
    if from_zero:
        costs = costs_by_count(np.append(0, y), np.append(0, roots**2), first=0.0)
    term, budget, optimum = charged(random, f"card({counted})", costs, costs[0] or 1.0)
    data = {"y": y, "w": roots**2, "r": roots, "L": np.tri(size), "g": random.uniform(0.5, 3, size)}
    return Case(model(f"{DATA}var {unknowns}", loss + term, ties, budget), data, optimum, None)


def several_series(random):
    shape, shared = (int(random.integers(3, 8)), int(random.integers(2, 4))), random.random() < 0.7
    y, roots = signal(random, shape), root_weights(random, shape)
    costs = costs_by_count(y, roots**2)
    if not shared:
        costs = np.zeros(1)
        for own in (costs_by_count(y[:, at], roots[:, at] ** 2) for at in range(shape[1])):
            sums = np.fliplr(costs[:, None] + own)
            costs = np.array([sums.diagonal(at).min() for at in range(len(own) - 1, -len(costs), -1)])
    levels, jumps = MATRIX_SPELLINGS[random.integers(len(MATRIX_SPELLINGS))]
    term, budget, optimum = charged(random, f"card{'_rows' * shared}({jumps})", costs, costs[0] or 1.0)
    text = model("param Y[n, m]\nparam R[n, m]\nvar X[n, m], b[m]", f"||R .* ({levels} - Y)||_F^2{term}", budget)
    return Case(text, {"Y": y, "R": roots}, optimum, None)


def with_side_constraint(random):
    """The recursion leaves these out, so the tree must branch."""
    size = int(random.integers(3, 8))
    y, roots = random.normal(size=size) * 3, 10 ** random.uniform(-0.5, 0.5, size)
    if random.random() < 0.5:
        unknowns, count, side = "x[n]", "card(diff(x))", "x >= -0.5"
        costs = costs_by_count(y, roots**2, floor=-0.5)
    else:
        unknowns, count = "x[n], d[n - 1]\nvar z[n - 1] binary", "sum(z)"
        side = "d == diff(x)\n-100 * z <= d <= 100 * z\nz[t] + z[t + 1] <= 1 for t in 1..n - 2"
        costs = costs_by_count(y, roots**2, allowed=lambda starts: 1 not in np.diff(starts))
    term, budget, optimum = charged(random, count, costs, costs[0])
    text = model(f"param y[n]\nparam r[n]\nvar {unknowns}", f"||r .* (x - y)||_2^2{term}", side, budget)
    return Case(text, {"y": y, "r": roots}, optimum, None)


def case(seed):
    return (one_series, one_series, several_series, with_side_constraint)[seed % 4](np.random.default_rng(seed))
