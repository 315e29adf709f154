"""Results, comparisons and sweeps as rows that a person can read."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import numpy as np

from spdsl.base.errors import printable
from spdsl.report.tables import aligned, figure, percent
from spdsl.solve.answer import Answer
from spdsl.solve.compare import Declined

MOST_ENTRIES = 30  # about a screenful
WIDEST_MATRIX = 8  # columns that fit a terminal's line
LONGEST_SUPPORT = 100  # characters
Rows = list[list[Any]]


def summary(answer: Answer) -> Rows:
    rows: Rows = [["status", answer.status]]
    if answer.objective is not None:
        rows.append(["objective", answer.objective])
    if answer.status not in ("infeasible", "unbounded"):
        trust = "certified" if answer.certified else "not certified"
        rows += [
            ["bound", "none" if answer.bound is None else f"{figure(answer.bound)} ({trust})"],
            ["gap", percent(answer.gap)],
        ]
    methods = [f"{answer.relaxation} ({answer.cone})"] if answer.relaxation else []
    methods += [f"search ({answer.nodes:,} node{'s' * (answer.nodes > 1)})"] if answer.nodes else []
    return [*rows, ["method", ", ".join([*methods, *filter(None, [answer.solver]), f"{answer.seconds:.3g} s"])]]


def entries(answer: Answer, name: str, nonzero: bool = False) -> list[tuple[str, float]]:
    """A variable's entries by label, or by position from 1."""
    values = answer.variables[name]
    places = np.argwhere(values != 0) if nonzero and values.ndim else list(np.ndindex(values.shape))
    labels = answer.labels[name]
    return [
        (
            ", ".join(names[at] if names else str(at + 1) for at, names in zip(place, labels, strict=False)),
            float(values[tuple(place)]),
        )
        for place in places
    ]


def variable(answer: Answer, name: str) -> tuple[str, Rows]:
    """A heading, and the rows under it."""
    values = answer.variables[name]
    if values.ndim == 0:
        return f"{name} = {figure(float(values))}", []
    used, shape = int(np.count_nonzero(values)), " x ".join(map(str, values.shape))
    sparse = name in answer.support or 2 * used < values.size
    if values.ndim == 2 and not sparse:
        if values.shape[1] > WIDEST_MATRIX or len(values) > MOST_ENTRIES:
            return f"{name}: a {shape} matrix (--json shows it)", []
        row_labels, column_labels = answer.labels[name]
        table = [[figure(float(cell), 6) for cell in row] for row in values]
        if row_labels:
            table = [[label, *row] for label, row in zip(row_labels, table, strict=True)]
        if column_labels:
            table.insert(0, [""] * bool(row_labels) + list(column_labels))
        return f"{name}: {shape}", table
    listed: Rows = [[label, f"{value: .6g}"] for label, value in entries(answer, name, sparse)]
    more = [["...", f" {len(listed) - MOST_ENTRIES} more (--json shows them)"]] if len(listed) > MOST_ENTRIES else []
    return (
        f"{name}: {used} of {values.size} entries are nonzero" if sparse else f"{name}: {values.size} entries",
        listed[:MOST_ENTRIES] + more,
    )


def ranking(answer: Answer) -> Rows:
    """The point and its runners-up. A model with no `card` has its variables' values shown."""
    rows: Rows = [["rank", "objective", "support" if answer.support else "values"]]
    for place, each in enumerate([vars(answer), *answer.alternatives], start=1):
        shown = each["support"] or {name: map(figure, np.ravel(values)) for name, values in each["variables"].items()}
        words = [f"{name}: " * (len(shown) > 1) + ", ".join(map(str, labels)) for name, labels in shown.items()]
        rows.append([place, each["objective"], shorten("; ".join(words), LONGEST_SUPPORT, placeholder=" ...")])
    return rows


def result_text(answer: Answer) -> str:
    parts = [aligned(summary(answer))]
    for name in answer.variables:
        heading, rows = variable(answer, name)
        parts.append("\n".join(filter(None, [heading, aligned(rows, "  ")])))
    if answer.alternatives:
        parts.append(aligned(ranking(answer)))
    return "\n\n".join(parts + ["\n".join(f"note: {printable(note)}" for note in answer.notes)] * bool(answer.notes))


def comparison(rows: Sequence[Answer | Declined]) -> Rows:
    table: Rows = [["relaxation", "cone", "bound", "objective", "gap", "seconds", "solver", "size"]]
    for row in rows:
        if isinstance(row, Answer):
            bound = row.status if row.status in ("infeasible", "unbounded") else row.relaxation_bound
            table.append(
                [
                    row.relaxation,
                    row.cone,
                    bound,
                    row.objective,
                    percent(row.gap),
                    f"{row.seconds:.3g}",
                    row.solver,
                    row.size,
                ]
            )
    return table


def remarks(rows: Sequence[Answer | Declined]) -> Rows:
    noted = [[row.relaxation, f"note: {note}"] for row in rows if isinstance(row, Answer) for note in row.notes]
    return noted + [[row.relaxation, f"declined: {row.declined}"] for row in rows if isinstance(row, Declined)]


def sweep_records(rows: Sequence[Answer]) -> list[dict[str, Any]]:
    """One flat record for each row: the parameters, then the result."""
    records = []
    for row in rows:
        fields = {name: getattr(row, name) for name in ("status", "objective", "bound", "gap", "seconds")}
        fields["nonzeros"] = sum(map(len, row.support.values())) if row.support else None
        fields["support"] = " ".join(str(label) for labels in row.support.values() for label in labels)
        fields["notes"] = "; ".join(row.notes)
        records.append(
            {f"data.{name}" if name in fields else name: value for name, value in (row.data or {}).items()} | fields
        )
    return records


def sweep_table(rows: Sequence[Answer]) -> Rows:
    records = sweep_records(rows)
    for record in records:
        last = record.pop("notes") if record["status"] == "unknown" else (record.pop("notes"), record["support"])[1]
        record.update(
            gap=percent(record["gap"]),
            seconds=f"{record['seconds']:.2g}",
            support=last if len(last) <= 70 or record["status"] == "unknown" else last[:67] + "...",
        )
    return [list(records[0]), *(list(record.values()) for record in records)] if records else []
