"""`spdsl impute`."""

from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis import imputation
from spdsl.analysis.imputation_plots import held_out_error
from spdsl.base.arrays import Array, dense
from spdsl.base.errors import DataError
from spdsl.base.files import check_output, replacing
from spdsl.cli import progress
from spdsl.cli.arguments import Json, Plot, emit
from spdsl.cli.result_files import save_plot, write_csv
from spdsl.cli.sample_files import BY_DEFAULT, Choosing, say
from spdsl.data import doubts
from spdsl.data.array_files import ARRAY_FILES
from spdsl.data.read import read_cells, split_member
from spdsl.data.table import Table
from spdsl.report.figures import check_picture
from spdsl.report.tables import aligned, figure

SEPARATORS = {".csv": None, ".txt": None, ".tsv": "\t"}  # None keeps the input's


def impute(
    data: Annotated[str, Parameter(help="A table with samples in rows, and some cells empty.")],
    /,
    *,
    output: Annotated[str, Parameter(help="The same table, filled in: a .csv, .tsv, .txt or .npy file.")],
    rank: Annotated[int | None, Parameter(help="By default it is chosen on cells that are held out.")] = None,
    shrinkage: Annotated[
        float | None, Parameter(help="The noise's share of a column's variance; by default chosen likewise.")
    ] = None,
    reading: Choosing = BY_DEFAULT,
    seed: Annotated[int, Parameter(help="For the choice of cells to hold out.")] = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> int:
    """Fill a table's empty cells from a low-rank fit, and change no other."""
    source = reading.open(data)
    if not isinstance(table := source.data, Table):
        raise DataError(f"{source.name} is a cube, and only a table can be filled in")
    if (ending := check_output(output, source.files).suffix.lower()) not in (*SEPARATORS, ".npy"):
        raise DataError(f"cannot tell what kind of table {output} is", hint="end the name in .csv, .tsv, .txt or .npy")
    if plot:
        check_picture(plot, source.files)
    try:
        places = source.variables()
        used = table.pick(places)
        values = dense(used.numbers(partial=True))
        if isinstance(used.values, np.ndarray):
            doubts.refuse_huge_values(used)
            doubts.refuse_gap_codes(used)
        if (empty := np.isnan(values).all(axis=0)).any():
            name = used.cell_name(0, int(np.argmax(empty)))
            raise DataError(f"{name} is missing, as is all of its column", hint="leave the column out with --except")
        sheet = _Sheet(data, table, bool(reading.transpose))
        values = np.vstack([values, np.full((len(sheet.empty_lines), len(places)), np.nan)])
        with progress.solving():
            found = imputation.impute(values, rank, shrinkage, seed)
        gaps = np.isnan(values)
        if blank := int(gaps.all(axis=1).sum()):
            source.notes.append(f"samples with no value at all, which get the columns' means: {blank:,}")
    finally:
        say(source.notes)
    sheet.write(output, ending, places, gaps, found.filled(values))
    if plot:
        save_plot(held_out_error(found), plot)
    chosen, count = found.chosen, int(gaps.sum())
    summary = {"filled": count, **asdict(chosen), "path": list(map(asdict, found.path)), "notes": source.notes}
    shown: list[list[Any]] = [
        ["filled", f"{count:,} of {gaps.size:,} cells, in {output}"],
        ["rank", chosen.rank],
        ["shrinkage", figure(chosen.shrinkage, 3)],
        ["error", f"{figure(chosen.error, 3)} standard deviations, on cells that were held out"],
    ]
    emit(as_json, summary, aligned(shown))
    return 0


class _Sheet:
    """The file's own cells, so that titles, text and digits are written back as they came."""

    def __init__(self, path: str, table: Table, is_turned: bool) -> None:
        file, member = split_member(path)
        self.table, self.is_turned, self.separator, self.mark = table, is_turned, ",", "."
        self.rows: dict[int, list[str]] = {}
        self.empty_lines: list[int] = []  # samples with no value at all, which the table passed over
        if file.suffix.lower() not in ARRAY_FILES and table.lines is not None:
            rows, self.separator, self.mark, _ = read_cells(file, member)
            self.rows = dict(rows)
            if not (is_turned or table.rows or table.words):
                among = range(table.lines[0], table.lines[-1])
                self.empty_lines = [line for line, row in rows if line in among and not "".join(row).strip()]

    def write(self, path: str, ending: str, places: list[int], gaps: Array, filled: Array) -> None:
        table = self.table
        own_lines = np.arange(len(gaps)) if table.lines is None else table.lines
        lines = np.append(own_lines, self.empty_lines).astype(int)
        if self.rows and ending != ".npy":
            rows: Any = self._with_cells(lines, places, gaps, filled)
        else:
            whole = np.pad(dense(table.values), ((0, len(self.empty_lines)), (0, 0)), constant_values=np.nan)
            whole[:, places] = filled
            whole = whole[np.argsort(lines)]
            if ending == ".npy":
                with replacing(path) as scratch, scratch.open("wb") as stream:
                    return np.save(stream, whole.T if self.is_turned else whole)
            rows = [table.columns] * bool(table.columns) + whole.tolist()
            rows = zip(*rows, strict=True) if self.is_turned else rows
        return write_csv(path, rows, separator=SEPARATORS[ending] or self.separator)

    def _with_cells(self, lines: Array, places: list[int], gaps: Array, filled: Array) -> list[list[str]]:
        for row, column in np.argwhere(gaps).tolist():
            line, place = int(lines[row]), self.table.place(places[column])
            line, place = (place, line) if self.is_turned else (line, place)
            cells = self.rows[line]
            cells += [""] * (place - len(cells))
            cells[place - 1] = f"{filled[row, column]:.15g}".replace(".", self.mark or ".")
        return list(self.rows.values())
