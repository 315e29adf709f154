"""What `pca`, `classify` and `apply` share: opening samples, and writing a folder of results."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.analysis.fits import Fit
from spdsl.base.arrays import Array, dense
from spdsl.base.errors import DataError, printable
from spdsl.base.files import check_output, replacing
from spdsl.cli.arguments import warn
from spdsl.data.read import read_table, split_member
from spdsl.data.samples import Cube, Samples, open_data
from spdsl.data.table import Table
from spdsl.report.tables import csv_rows

DataPath = Annotated[str, Parameter(help="A table with samples in rows, or a cube: ENVI, .npy or .mat.")]
Header = Annotated[bool | None, Parameter(negative="--no-header", help="Settles whether the first row is a header.")]
Except = Annotated[list[str] | None, Parameter(name="--except", help="A column to leave out; may be repeated.")]
Preprocess = Annotated[list[str] | None, Parameter(help="snv, scale or both; samples are centred unless this is none.")]
Mask = Annotated[str | None, Parameter(help="For a cube: a table of its pixels, with 0 for those to leave out.")]
Background = Annotated[float | None, Parameter(help="For a cube: leave out pixels whose mean is at most this.")]
Folder = Annotated[str | None, Parameter(help="A folder for fit.json, tables and plots.")]


def opened(
    path: str, header: bool | None, mask: str | None = None, background: float | None = None, square: bool = False
) -> tuple[Table | Samples, list[str]]:
    """The data, and every file that it came from."""
    data, files = open_data(path, header, square), [str(split_member(each)[0]) for each in (path, mask) if each]
    if isinstance(data, Cube):
        pixels = dense(read_table(mask, fits=lambda *shape: shape == data.shape[:2]).numbers()) if mask else None
        return data.samples(pixels, background), [*files, *data.files]
    if mask or background is not None:
        raise DataError(f"{path} is a table, and only a cube has a mask or a background")
    return data, files


def without(data: Table | Samples, excluded: Sequence[str]) -> tuple[Samples, tuple[int, ...]]:
    """The samples without some columns, and those columns' positions."""
    table = data if isinstance(data, Table) else Table(data.name, np.zeros((0, data.width)), data.columns)
    names = [part for name in excluded for part in ([name] if table.has(name) else name.split(","))]
    kept = table.kept(exclude=names)
    left_out = tuple(sorted(set(range(table.values.shape[1])) - set(kept)))
    if isinstance(data, Table):
        table, notes = (data.pick(kept) if left_out else data).without_text()
        for note in notes:
            warn(f"note: {printable(note)}")
        worded = [at for at in kept if notes and data.columns and data.columns[at] not in (table.columns or ())]
        return Samples.of_table(table), tuple(sorted([*left_out, *worded]))
    return data.pick(kept), left_out


def prepare_folder(folder: str, names: Iterable[str], inputs: Sequence[str]) -> Path:
    path = Path(folder)
    if path.exists() and not path.is_dir():
        raise DataError(f"cannot write into {path}: it is a file")
    for name in names if path.exists() else ():
        check_output(path / name, inputs)
    return path


def output_rows(fit: Fit, samples: Samples, chunks: Iterable[tuple[Array, Array]]) -> Iterator[Sequence[Any]]:
    """A header, then each sample's place and its scores or class."""
    yield [*(["line", "sample"] if samples.image else ["sample"]), *fit.outputs]
    for values, at in chunks:
        places = np.divmod(at, samples.image[1]) if samples.image else [at]
        names = [[samples.rows[each] for each in at]] if samples.rows else [(each + 1).tolist() for each in places]
        yield from zip(*names, *values.T.tolist(), strict=True)


def write_csv(path: Path | str, rows: Iterable[Sequence[Any]], inputs: Sequence[str] = ()) -> None:
    with replacing(path, inputs) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        csv_rows(rows, stream)
