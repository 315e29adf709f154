"""Pictures of a result, a comparison and a sweep."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from spdsl.base.arrays import peak
from spdsl.report.figures import FAINT, MAIN, MOST_TICKS, SECOND, label_axis, new_figure, positions, text
from spdsl.report.tables import figure as shown
from spdsl.report.tables import percent
from spdsl.solve.answer import Answer

MOST_PANELS = 4  # more would not fit a page


def solution(answer: Answer) -> Any:
    """Each variable by label, those under a card first."""
    names = sorted(answer.variables, key=lambda name: (name not in answer.support, answer.variables[name].ndim == 0))
    names = [name for name in names if answer.variables[name].ndim] or names
    figure, panels = new_figure(
        max(1, len(names[:MOST_PANELS])), size=(7.0, 1.2 + 2.8 * max(1, len(names[:MOST_PANELS])))
    )
    for axes, name in zip(panels, names, strict=False):
        values, (rows, columns) = np.atleast_1d(answer.variables[name]), answer.labels[name]
        if values.ndim == 2 and values.shape[1] > 1:
            extent = (0.5, values.shape[1] + 0.5, len(values) + 0.5, 0.5)
            figure.colorbar(
                axes.imshow(
                    values,
                    cmap="RdBu_r",
                    vmin=-peak(values) or -1,
                    vmax=peak(values) or 1,
                    extent=extent,
                    aspect="auto",
                )
            )
            for axis, labels, count, angle in (
                (axes.yaxis, rows, len(values), 0),
                (axes.xaxis, columns, values.shape[1], 90),
            ):
                if count <= MOST_TICKS // 2:
                    axis.set_ticks(
                        np.arange(1, count + 1),
                        [text(each) for each in labels or range(1, count + 1)],
                        rotation=angle * bool(labels),
                    )
        else:
            values = values.ravel()
            at, used = positions(rows, len(values))[0], np.flatnonzero(values)
            axes.plot(at, 0 * at, color=FAINT, linewidth=0.8)
            axes.vlines(at[used], 0, values[used], color=MAIN, linewidth=1.5 if len(used) < 100 else 0.5)
            axes.plot(at[used], values[used], "o", color=MAIN, markersize=4 if len(used) < 100 else 1.5)
            label_axis(axes, rows, len(values), used)
        axes.set_ylabel(text(name))
    figure.suptitle(
        f"{answer.status}: objective {shown(answer.objective)}, bound {shown(answer.bound)}, gap {percent(answer.gap)}"
    )
    return figure


def comparison(rows: Sequence[Answer]) -> Any:
    """Bound against time, with the best point as a line."""
    figure, (axes,) = new_figure(size=(7.6, 4.4))
    for row, marker in zip((row for row in rows if row.relaxation_bound is not None), "osD^v<>PX*h" * 9, strict=False):
        axes.plot(
            max(row.seconds, 1e-4),
            row.relaxation_bound,
            marker,
            markersize=8,
            alpha=0.85,
            label=f"{row.relaxation} ({row.cone}): {shown(row.relaxation_bound, 6)}",
        )
    if objectives := [row.objective for row in rows if row.objective is not None]:
        best = max(objectives) if rows[0].sense == "maximize" else min(objectives)
        axes.axhline(best, color="black", linestyle="--", linewidth=1, label=f"best point: {shown(best, 6)}")
    if axes.lines:
        figure.legend(loc="outside right center", frameon=False)
    if any(row.relaxation_bound is not None for row in rows):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        low, high = axes.get_xlim()
        axes.xaxis.set_minor_formatter(
            (lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "") if high < 300 * low else ""
        )
    axes.set(xlabel="seconds", ylabel="bound", title="The nearer the line, the tighter the bound")
    return figure


def sweep(rows: Sequence[Answer]) -> Any:
    """Objective and bound against the parameter with the most values; the gap is shaded."""
    figure, (axes,) = new_figure()
    points = [row.data or {} for row in rows]
    along = max(points[0], key=lambda name: len({str(point[name]) for point in points})) if points else ""
    curves: dict[str, list[Answer]] = {}
    for row, point in zip(rows, points, strict=True):
        label = ", ".join(f"{name} = {shown(value)}" for name, value in point.items() if name != along)
        curves.setdefault(label, []).append(row)
    for number, (others, curve) in enumerate(curves.items()):
        values = [(row.data or {})[along] for row in curve]
        numeric = all(isinstance(value, Real) for value in values)
        order = np.argsort(values) if numeric else np.arange(len(values))
        at = np.array(values)[order] if numeric else [text(value) for value in values]
        objective, bound = (
            np.array([getattr(row, name) for row in curve], float)[order] for name in ("objective", "bound")
        )
        colours = (MAIN, SECOND) if len(curves) == 1 else (f"C{number}",) * 2
        axes.fill_between(
            at, objective, bound, color=colours[1], alpha=0.18, linewidth=0, label=None if number else "gap"
        )
        axes.plot(at, objective, "o-", color=colours[0], markersize=4, label=" " + text(others or "objective"))
        axes.plot(at, bound, "--", color=colours[1], label=None if number else "bound")
        if numeric and 0 < 100 * min(values) <= max(values) and np.median(values) < 0.25 * max(values):
            axes.set_xscale("log")
    axes.set(xlabel=text(along), ylabel="objective")
    if curves:
        axes.legend(frameon=False)
    return figure
