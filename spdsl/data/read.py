"""The one reader: any supported file or Python value to a table."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, dense
from spdsl.base.errors import DataError, SpdslError, suggestion
from spdsl.base.files import read_text
from spdsl.base.limits import require_memory
from spdsl.data import cells
from spdsl.data.cells import Fits
from spdsl.data.layout import tabulate
from spdsl.data.table import Table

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


def read_table(
    path: str | os.PathLike[str], header: bool | None = None, fits: Fits = any_shape, key: str = ""
) -> Table:
    """Read a data file. Of several sheets or arrays, take the one after `#`, or else the one named `key`."""
    file, member = split_member(path)
    name = str(file)
    if not os.path.exists(file):
        beside = [entry.name for entry in file.parent.iterdir()] if os.path.isdir(file.parent) else []
        raise DataError(f"there is no file {file}", hint=suggestion(file.name, beside))
    match file.suffix.lower():
        case ".npy" | ".npz" | ".mat" | ".mtx" | ".mm":
            table = as_table(read_array(file, member, key), name)
            if not header or table.values.shape[0] < 2:
                return table
            labels = tuple(f"{value:.10g}" for value in dense(table.values[[0]])[0])
            return Table(name, table.values[1:], labels)
        case ".xlsx" | ".xlsm":
            rows = _sheet(file, member, key)
            separator = "\t"
        case ".xls" | ".ods":
            raise DataError(f"{name}: {file.suffix} files are not read", hint="save it as .xlsx or .csv")
        case _:
            require_memory(BYTES_PER_TEXT_BYTE * file.stat().st_size, f"reading {name}", hint="save it as .npy")
            rows, separator = cells.split(read_text(file), name, fits)
    return tabulate(rows, cells.decimal_mark(rows, separator, name), name, header, fits)


def read_array(file: Path, member: str | None = None, key: str = "", prefer_cube: bool = False) -> Any:
    """The array in a NumPy, MATLAB or Matrix Market file; a .npy file is mapped, not loaded."""
    with library_errors(file):
        match file.suffix.lower():
            case ".npy":
                return np.load(file, mmap_mode="r", allow_pickle=False)
            case ".npz":
                with np.load(file, allow_pickle=False) as archive:
                    if {"format", "shape", "data"} <= set(archive):
                        from scipy.sparse import load_npz

                        return load_npz(file)
                    return _one_of(archive, member, key, file, prefer_cube)
            case ".mat":
                from scipy.io import loadmat

                stored = {k: v for k, v in loadmat(file).items() if k[0] != "_"}
                stored |= {
                    f"{k}.{part}": v.flat[0][part] for k, v in stored.items() if v.size for part in v.dtype.names or ()
                }
                arrays = {k: v for k, v in stored.items() if v.dtype.kind in "biufc"}
                return _one_of(arrays, member, key, file, prefer_cube)
            case _:
                from scipy.io import mmread

                return mmread(file)


@contextmanager
def library_errors(file: Path) -> Iterator[None]:
    """Readers of binary formats raise nearly any exception on a damaged file."""
    try:
        yield
    except SpdslError:
        raise
    except Exception as error:
        raise DataError(f"cannot read {file}: {error}") from None


def _one_of(arrays: Mapping[str, Any], asked: str | None, key: str, file: Path, prefer_cube: bool) -> Any:
    cubes = [name for name in arrays if arrays[name].ndim == 3] if prefer_cube else []
    return arrays[_member(arrays, asked, cubes[0] if len(cubes) == 1 else key, file)]


def _member(members: Mapping[str, Any], asked: str | None, key: str, file: Path) -> str:
    if asked is not None and asked not in members:
        raise DataError(f"{file} holds nothing named {asked}", hint=suggestion(asked, members))
    if not members:
        raise DataError(f"{file} holds no numbers")
    if asked is None and key not in members and len(members) > 1:
        first = next(iter(members))
        raise DataError(f"{file} holds {', '.join(members)}", hint=f"name one, as in {file.name}#{first}")
    return asked or (key if key in members else next(iter(members)))


def _sheet(file: Path, member: str | None, key: str) -> cells.Rows:
    from openpyxl import load_workbook

    with library_errors(file), file.open("rb") as stream:
        sheets = {}
        for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record the wrong size
            grid = [["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True)]
            width = max(map(len, grid), default=0)
            rows = [(at + 1, row + [""] * (width - len(row))) for at, row in enumerate(grid) if "".join(row).strip()]
            if rows:
                sheets[sheet.title] = rows
    return sheets[_member(sheets, member, key, file)]


def as_table(value: Any, name: str) -> Table:
    """A number, list, array, sparse matrix or pandas object as a table. The value itself is never written to."""
    pandas, sparse = sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if pandas and isinstance(value, pandas.Series | pandas.DataFrame):
        return _from_frame(pandas.DataFrame(value), name)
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
            frame.isetitem(at, cells.numbers(words[at].tolist(), "."))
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
