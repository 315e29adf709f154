"""The one reader: any supported file or Python value to a table."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, dense
from spdsl.base.errors import DataError, suggestion
from spdsl.base.files import read_text
from spdsl.base.limits import require_memory
from spdsl.data import cells
from spdsl.data.array_files import ARRAY_FILES, read_array
from spdsl.data.cells import Fits
from spdsl.data.formats import refuse_foreign
from spdsl.data.layout import tabulate
from spdsl.data.table import Table
from spdsl.data.workbook import read_sheet

BYTES_PER_TEXT_BYTE = 20  # a cell is a Python string while it is read


def any_shape(rows: int, columns: int) -> bool:
    return True


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def split_member(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`book.xlsx#Sheet2` names one sheet or array of a file."""
    file, _, member = os.fspath(path).rpartition("#")
    if file and not os.path.exists(path):
        return Path(file), member
    return Path(path), None


def require_file(file: Path) -> None:
    if not os.path.exists(file):
        beside = [entry.name for entry in file.parent.iterdir()] if os.path.isdir(file.parent) else []
        raise DataError(f"there is no file {file}", hint=suggestion(file.name, beside))


def read_table(
    path: str | os.PathLike[str],
    header: bool | None = None,
    fits: Fits = any_shape,
    key: str = "",
    *,
    named: bool = False,
    transpose: bool = False,
) -> Table:
    """Read a data file. Of several sheets or arrays, take the one after `#`, or else the one named `key`.

    `header` is the user's word on the first row. `named` says that columns will be picked by name, so there is one.
    """
    file, member = split_member(path)
    name = str(file)
    require_file(file)
    if file.suffix.lower() in ARRAY_FILES:
        array = read_array(file, member, key)
        table = as_table(array.T if transpose else array, name)
        return headed(table) if (named if header is None else header) else table
    rows, _, mark, notes = read_cells(file, member, key, fits)
    rows = [(line, row) for line, row in rows if any(cell.strip() for cell in row)]
    table = tabulate(rows, mark, name, header, fits, named=named, transpose=transpose)
    return replace(table, notes=(*notes, *["commas are read as decimal marks"] * (mark == ","), *table.notes))


def read_cells(
    file: Path, member: str | None, key: str = "", fits: Fits = any_shape
) -> tuple[cells.Rows, str, str, list[str]]:
    """A text file or a sheet as it stands: its rows, its separator, its decimal mark, and notes."""
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        rows, mark, notes = read_sheet(file, member, key)
        return rows, ";" if mark == "," else ",", mark, notes
    refuse_foreign(file)
    require_memory(BYTES_PER_TEXT_BYTE * file.stat().st_size, f"reading {file}", hint="save it as .npy")
    rows, separator = cells.split(read_text(file), str(file), fits)
    return rows, separator, cells.decimal_mark(rows, separator, str(file)), []


def headed(table: Table) -> Table:
    """An array whose first row is its columns' labels."""
    if table.values.shape[0] < 2:
        return table
    return Table(table.name, table.values[1:], number_labels(dense(table.values[[0]])[0]))


def number_labels(values: Array) -> tuple[str, ...]:
    return tuple(f"{value:.10g}" for value in values)


def as_table(value: Any, name: str) -> Table:
    """A number, list, array, sparse matrix or pandas object as a table. The value itself is never written to."""
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return replace(_from_frame(pandas.DataFrame(value), name), is_frame=isinstance(value, pandas.DataFrame))
    if sparse and sparse.issparse(value) and value.dtype.kind != "c":
        return Table(name, sparse.csr_array(value.reshape(value.shape[0], -1), dtype=float, copy=True))
    require_memory(8.0 * getattr(value, "size", 0), name)
    try:
        if np.iscomplexobj(value):
            raise TypeError
        array = np.array(
            value.astype(float).filled(np.nan) if hasattr(value, "filled") else value, dtype=float, order="C"
        )
    except (TypeError, ValueError, OverflowError):
        raise DataError(f"{name} is not a number, a vector or a matrix of real numbers") from None
    if array.ndim > 2:
        raise DataError(f"{name} has {array.ndim} dimensions; at most two are allowed")
    if array.size == 0:
        raise DataError(f"{name} is empty")
    return Table(name, array if array.ndim == 2 else array.reshape(-1, 1))


def _from_frame(frame: Any, name: str) -> Table:
    import pandas as pd

    def labels(index: Any) -> Labels:
        return None if index.equals(pd.RangeIndex(len(index))) else tuple(map(str, index))

    if frame.size == 0:
        raise DataError(f"{name} is empty")
    rows, title = labels(frame.index), frame.index.name
    worded = [at for at, kind in enumerate(frame.dtypes) if kind.kind not in "biuf"]
    words: dict[int, Array] = {at: frame.iloc[:, at].astype(object).fillna("").to_numpy(str) for at in worded}
    if words:
        frame = frame.copy()
        for at in words:
            frame.isetitem(at, cells.numbers(words[at].tolist(), cells.PLAIN))
    values = np.array(frame.to_numpy(float, na_value=np.nan), order="C")
    columns = labels(frame.columns)
    if 0 in words and values.shape[1] > 1 and np.isnan(values[:, 0]).all():
        rest = {at - 1: text for at, text in words.items() if at}
        return Table(
            name, values[:, 1:], columns and columns[1:], tuple(words[0].tolist()), str(frame.columns[0]), rest
        )
    return Table(
        name, values, columns, rows, None if title is None or rows is None else str(title), words, numbered=rows is None
    )
