"""Users' models, published portfolios, and the cost of checking proofs. Each is a table of its own."""

import tempfile
from pathlib import Path
from time import perf_counter

import inputs
import pandas as pd
from timing import Group, race, same

import spdsl

FIELD_SECONDS, BUY_IN_SECONDS = 10, 20
POINT_WITHIN, BOUND_WITHIN = 1e-3, 1e-2  # of the best known objective
BUY_IN = """param Q[n, n] psd\nparam mu[n]\nparam low[n]\nparam high[n]\nparam rho\nvar x[n]\nvar z[n] binary
minimize x' * Q * x\nsubject to sum(x) == 1\nmu' * x >= rho\nlow .* z <= x <= high .* z"""


def _row(*cells):
    shown = ["-" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(line := f"| {' | '.join(shown)} |", flush=True)
    return line


def _head(*names):
    return [_row(*names), "|---|" + "--:|" * (len(names) - 1)]


def _marked(value, is_short):
    return None if value is None else f"**{value:.6g}**" if is_short else value


def _warm(model):
    """Numba's code is loaded before the clock starts."""
    model.solve(effort=0.2)
    return model.with_data()


def field():
    lines = _head("Model", "Status", "Seconds", "Nodes a second", "Point", "Best known", "Bound", "Best known")
    points = bounds = proofs = 0
    for known in (table := pd.read_csv(inputs.path("../field/reference.csv"))).itertuples():
        result = _warm(spdsl.load(inputs.path(f"../field/{known.case}.spd"))).solve(time_limit=FIELD_SECONDS)
        sign, size = 1 if known.sense == "minimize" else -1, abs(known.best_point)
        poor = result.objective is None or sign * (result.objective - known.best_point) > POINT_WITHIN * size
        weak = result.bound is None or sign * (known.best_bound - result.bound) > BOUND_WITHIN * size
        points, bounds, proofs = points + (not poor), bounds + (not weak), proofs + (result.status == "optimal")
        speed = f"{result.seconds:.2g}", f"{result.nodes / result.seconds:,.0f}"
        values = _marked(result.objective, poor), known.best_point, _marked(result.bound, weak), known.best_bound
        lines.append(_row(known.case, result.status, *speed, *values))
    return [*lines, _row(f"**Of {len(table)}**", f"{proofs} proven", "", "", f"{points} met", "", f"{bounds} met", "")]


def _buy_in_model(name, rho):
    assets, risk = pd.read_csv(inputs.path(f"buyin/{name}_assets.csv")), inputs.table(f"buyin/{name}_Q.csv")
    data = {"Q": risk, "mu": assets["mean"].to_numpy(), "low": assets.lower.to_numpy(), "high": assets.upper.to_numpy()}
    return spdsl.parse(BUY_IN, data | {"rho": rho})


def buy_in():
    lines = _head("Portfolio", "Status", "Seconds", "Point", "Published", "Bound")
    for known in pd.read_csv(inputs.path("buyin/optimal.csv")).itertuples():
        result = _warm(_buy_in_model(known.instance, known.rho)).solve(time_limit=BUY_IN_SECONDS)
        seconds = f"{result.seconds:.2g}"
        lines.append(_row(known.instance, result.status, seconds, result.objective, known.best_upper, result.bound))
    return lines


def proofs():
    lines = _head("Model", "Proves", "Solving, ms", "Checking, ms", "Size, kB")
    for path in [*sorted(inputs.PROBLEMS.glob("*.spd")), *sorted(inputs.path("../models").glob("*.spd"))]:
        with tempfile.TemporaryDirectory() as folder:
            model, saved = spdsl.load(path), Path(folder, "result.json")
            model.verify(model.solve())
            (result := model.with_data().solve()).save(saved)
            began, report = perf_counter(), model.with_data().verify(saved)
            figures = 1e3 * result.seconds, 1e3 * (perf_counter() - began), saved.stat().st_size / 1e3
        name = path.stem + ", on published data" * (path.parent != inputs.PROBLEMS)
        lines.append(_row(name, report.proves, *(f"{each:,.0f}" for each in figures)))
    return lines


def thresholds():
    """SCIP is given our exact model, our derived bounds and our first point."""
    group = Group("Proven portfolios with binaries", "2x")
    models = {name: spdsl.load(inputs.path(f"../field/{name}.spd")) for name in ("factor_binaries", "buy_in")}
    known = pd.read_csv(inputs.path("buyin/optimal.csv")).iloc[0]
    for name, model in (models | {known.instance: _buy_in_model(known.instance, known.rho)}).items():

        def solved(solver, model=model):
            result = model.with_data().solve(solver=solver)
            return result.objective if result.status == "optimal" else None

        group.rows.append(race(name, lambda: solved(None), {"SCIP": lambda: solved("scip")}, 20, same(2e-4)))
    return group


TABLES = {"field": field, "buy_in": buy_in, "proofs": proofs}
