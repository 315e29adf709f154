"""Rows of cells as aligned text, HTML or CSV. Whatever a user wrote stays text in each."""

import csv
import html
import io
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from spdsl.base.errors import printable, without_controls
from spdsl.data.cells import NUMERIC


def figure(value: Any, digits: int = 7) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.2f}".removesuffix(".00") if 1e5 <= abs(value) < 1e13 and digits > 6 else f"{value:.{digits}g}"
    return str(value)


def percent(share: float | None) -> str:
    return (
        "-"
        if share is None
        else "<0.0001%"
        if 0 < share < 1e-6
        else f"{100 * share:.3g}%"
        if share < 1
        else f"{100 * share:,.0f}%"
    )


def aligned(rows: Sequence[Sequence[Any]], indent: str = "") -> str:
    cells = [[printable(figure(cell)) for cell in row] for row in rows]
    widths = [
        max((len(row[at]) for row in cells if at < len(row) - 1), default=0)
        for at in range(max(map(len, cells), default=0))
    ]
    return "\n".join(
        (indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False))).rstrip()
        for row in cells
    )


def as_html(rows: Sequence[Sequence[Any]], header: bool = True) -> str:
    def line(row: Sequence[Any], tag: str) -> str:
        # Notebooks typeset what lies between dollar signs, unless it is inside <code>.
        cells = (html.escape(figure(cell)) for cell in row)
        return (
            "<tr>"
            + "".join(
                f"<{tag}>{f'<code>{cell}</code>' if '$' in cell or chr(92) in cell else cell}</{tag}>" for cell in cells
            )
            + "</tr>"
        )

    return (
        "<table>" + "".join(line(row, "th" if header and at == 0 else "td") for at, row in enumerate(rows)) + "</table>"
    )


def csv_rows(rows: Iterable[Sequence[Any]], stream: Any, separator: str = ",") -> None:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    # Even down a pipe, standard output often ends at a terminal. A file keeps its labels as they are.
    shown = printable if stream.isatty() else without_controls if stream is sys.stdout else str

    def safe(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        risky = cell.lstrip()[:1] in tuple("=+-@") and not NUMERIC.fullmatch(cell)
        return shown(f"'{cell}" if risky else cell)

    csv.writer(stream, delimiter=separator, lineterminator="\n").writerows([safe(cell) for cell in row] for row in rows)


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    csv_rows(rows, stream := io.StringIO())
    return stream.getvalue()


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
