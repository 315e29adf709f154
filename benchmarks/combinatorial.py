"""Proven cuts beside SCIP, and proven change points beside ruptures' exact method."""

import numpy as np
from inputs import generator, table
from optima import proven, scip
from timing import Group, race, same


def _graph(name):
    edges = table(f"maxcut/{name}.csv").astype(int)
    weights = np.zeros((edges[:, :2].max(),) * 2)
    weights[edges[:, 0] - 1, edges[:, 1] - 1] = edges[:, 2]
    return weights + weights.T


def max_cut():
    group, drawn = Group("Proven max-cut", "2x"), np.triu(generator().random((30, 30)) < 0.5, 1)
    graphs = {name: _graph(name) for name in ("g05_60_0", "pm1s_80_0", "g05_100_4", "w01_100_0")}
    for case, weights in {"random, n = 30": 1.0 * (drawn + drawn.T), **graphs}.items():

        def build(model, total, weights=weights):
            sides, cut = [model.addVar(vtype="B") for _ in weights], model.addVar()
            edges = zip(*np.nonzero(weights), strict=True)
            model.addCons(cut <= total(weights[i, j] * sides[i] * (1 - sides[j]) for i, j in edges))
            model.addCons(sides[0] == 0)
            model.setObjective(cut, "maximize")
            return 1.0

        group.rows.append(race(case, proven("max_cut", {"W": weights}), scip(build), 20))
    return group


def change_points():
    from ruptures import KernelCPD

    group = Group("Proven change points", "2x")
    for name, length, count in (("gbm29", None, 10), ("gbm31", None, 10), ("hc1", 5000, 20), ("hc1", None, 20)):
        values = table(f"changepoints/{name}.csv")[:length, 0]

        def exact(values=values, count=count):
            ends = KernelCPD("linear", min_size=1).fit(values).predict(n_bkps=count)
            return sum(len(part) * part.var() for part in np.split(values, ends[:-1]))

        case, ours = f"{name}, n = {len(values):,}, k = {count}", proven("change_points", {"y": values, "k": count})
        group.rows.append(race(case, ours, {"ruptures": exact}, 30, same(1e-9)))
    return group
