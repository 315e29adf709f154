"""Parameters that hold text, such as sectors. It names groups and is compared in conditions; inside, it is numbered."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, ModelError, SpdslError, suggestion
from spdsl.data.table import MISSING, Table, label_key
from spdsl.syntax import tree


class Texts:
    def __init__(self) -> None:
        self.faults: dict[str, SpdslError] = {}  # for each parameter of text, what is wrong with it as numbers
        self.used: set[str] = set()
        self._codes: dict[str, int] = {}
        self._spellings: list[str] = []

    def numbered(self, cells: Array) -> Array:
        """Cells that differ only in case or spacing are one text, as labels are."""
        distinct, which = np.unique(cells, return_inverse=True)
        for cell in distinct.tolist():
            if self._codes.setdefault(label_key(cell), len(self._codes)) == len(self._spellings):
                self._spellings.append(cell)
        return np.array([self._codes[label_key(cell)] for cell in distinct.tolist()], float)[which].reshape(cells.shape)

    def number_of(self, text: tree.String) -> float:
        """One that no parameter holds is refused: a misspelt condition would silently drop its constraints."""
        if (key := label_key(text.value)) not in self._codes:
            raise ModelError(f'no parameter holds "{text.value}"', text.span, suggestion(text.value, self._spellings))
        return float(self._codes[key])

    def require_used(self) -> None:
        for name, fault in self.faults.items():
            if name not in self.used:
                raise fault


def written_out(syntax: tree.Syntax | None) -> Array | None:
    """The cells of a vector of texts in the model."""
    if not isinstance(syntax, tree.Concatenation) or not (
        len(syntax.rows) == 1 or all(len(row) == 1 for row in syntax.rows)
    ):
        return None
    entries = [entry for row in syntax.rows for entry in row]
    cells = [entry.value for entry in entries if isinstance(entry, tree.String)]
    return np.array(cells) if len(cells) == len(entries) else None


def cells_of(param: tree.Param, given: Any, read: Callable[[tree.Param], Table]) -> tuple[Array, Table | None] | None:
    """A parameter's one column of text, and the table that it is in; None if it has no such column."""
    file = param.origin if isinstance(param.origin, tree.File) else None
    if isinstance(given, list | tuple | np.ndarray):
        listed = given.tolist() if isinstance(given, np.ndarray) else given
        is_text = isinstance(listed, list | tuple) and listed and all(isinstance(cell, str) for cell in listed)
        return (np.array(listed), None) if is_text else None
    if given is None and file is None:
        return None if (cells := written_out(param.origin)) is None else (cells, None)
    column = file.columns[0].value if file and len(file.columns) == 1 else None
    if file and column:  # the whole table, since the reader may have taken this column for row labels
        param = replace(param, origin=replace(file, columns=(), header=True))
    try:
        table = read(param)
    except SpdslError:  # the fault that was found in it as numbers says more
        return None
    if column and table.has(column):
        return (cells, table) if (cells := table.column(column)).dtype.kind == "U" else None
    if table.values.shape[1] > 1 or 0 not in table.words:
        return None
    words = table.words[0][np.isnan(table.values[:, 0])]
    return None if all(map(_is_missing, words)) else (table.words[0], table)


def require_present(cells: Array, name: str) -> None:
    for at, cell in enumerate(cells.tolist(), 1):
        if _is_missing(cell):
            hint = f'fill it in; if "{cell}" is a name, spell it out' if cell.strip() else "fill it in"
            raise DataError(f"entry {at} of {name} is missing", hint=hint)


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING
