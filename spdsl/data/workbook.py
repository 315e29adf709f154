"""A workbook's sheet as rows of cells. A cell that is a number stays that number, whatever the text around it."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import Any

from spdsl.base.errors import DataError
from spdsl.base.process_state import ignoring_warnings
from spdsl.data import cells
from spdsl.data.formats import chosen_member, library_errors

Grid = list[list[Any]]


def read_sheet(file: Path, member: str | None, key: str) -> tuple[cells.Rows, str, list[str]]:
    """The rows, the decimal mark that their numbers are written with, and notes."""
    from openpyxl import load_workbook

    with library_errors(file), file.open("rb") as stream, ignoring_warnings(UserWarning):  # of styles that it drops
        sheets = {sheet.title: sheet for sheet in load_workbook(stream, read_only=True).worksheets}
        filled = [title for title, sheet in sheets.items() if any(map(_is_filled, _rows(sheet)))]
        shown = [title for title in filled if sheets[title].sheet_state == "visible"]
        numeric = [title for title in shown if len(shown) == 1 or any(map(_holds_a_number, _rows(sheets[title])))]
        title = chosen_member(filled if member or key in filled else numeric or filled, member, key, file)
        grid: Grid = []
        formulas: list[tuple[int, int]] = []
        for row in _rows(sheets[title]):
            formulas += [(len(grid), at) for at, cell in enumerate(row) if cell.data_type == "f"]
            grid.append([cell.value for cell in row])
        if formulas:
            _fill_in_results(grid, formulas, load_workbook(stream, read_only=True, data_only=True)[title], file)
    mark = _decimal_mark(grid, str(file))
    width = max(map(len, grid))
    notes = [f'read the sheet "{title}"'] if len(filled) > 1 and not member else []
    rows = [[_text(value, mark) for value in row] + [""] * (width - len(row)) for row in grid]
    return list(enumerate(rows, start=1)), mark, notes


def sheet_titles(file: Path) -> tuple[str, ...]:
    from openpyxl import load_workbook

    with library_errors(file), file.open("rb") as stream, ignoring_warnings(UserWarning):
        return tuple(load_workbook(stream, read_only=True).sheetnames)


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs record the wrong size
    return sheet.iter_rows()


def _is_filled(row: Any) -> bool:
    return any(cell.value is not None and str(cell.value).strip() for cell in row)


def _holds_a_number(row: Any) -> bool:
    return any(cell.data_type == "f" or cells.NUMERIC.fullmatch(str(cell.value).strip()) for cell in row)


def _fill_in_results(grid: Grid, formulas: list[tuple[int, int]], computed: Any, file: Path) -> None:
    """Programs that cannot calculate leave a formula's value out, or write 0 and ask for a calculation on opening."""
    stored = list(_rows(computed))
    results = [stored[row][column] for row, column in formulas]
    pending = [at for at, cell in enumerate(results) if cell.value is None and cell.data_type == "n"]
    if not pending and all(cell.value == 0 for cell in results):
        with zipfile.ZipFile(file) as archive:
            pending = [0] if re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")) else []
    if pending:
        raise DataError(
            f"{file}, row {formulas[pending[0]][0] + 1} holds formulas with no values: they were never computed",
            hint="open it in a spreadsheet program, recalculate, and save it again",
        )
    for (row, column), cell in zip(formulas, results, strict=True):
        grid[row][column] = cell.value


def _decimal_mark(grid: Grid, name: str) -> str:
    """Numbers kept as text show their own mark. Among true numbers, a stray `1,2` is no number at all."""
    texts = [(at + 1, [value for value in row if isinstance(value, str)]) for at, row in enumerate(grid)]
    written = sum(bool(cells.NUMERIC.fullmatch(text.strip())) for _, row in texts for text in row)
    typed = sum(type(value) in (int, float) for row in grid for value in row)
    return cells.PLAIN if typed > written else cells.decimal_mark(texts, "\t", name)


def _text(value: Any, mark: str) -> str:
    if isinstance(value, float):
        return repr(value).replace(".", mark or ".")
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
