"""Samples in rows, from a table or a hyperspectral cube, handed out in chunks so that a cube may exceed memory."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdsl.base.arrays import Array, Labels, dense
from spdsl.base.errors import DataError
from spdsl.data.read import library_errors, read_array, read_table, split_member
from spdsl.data.table import Table

CHUNK_ENTRIES = 4_000_000
ENVI_DATA = ("", ".raw", ".img", ".dat", ".bil", ".bip", ".bsq", ".bin", ".hyspex")
AXES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}  # where lines, samples and bands are stored


@dataclass(frozen=True, eq=False)
class Samples:
    name: str
    width: int
    columns: Labels
    chunks: Callable[[], Iterator[tuple[Array, Array]]]  # each chunk's values, and its rows' positions
    rows: Labels = None
    image: tuple[int, int] | None = None  # lines and samples, for a cube
    files: tuple[str, ...] = ()

    @staticmethod
    def of(values: Array, columns: Labels = None, rows: Labels = None, name: str = "X") -> "Samples":
        return Samples(name, values.shape[1], columns, lambda: iter([(values, np.arange(len(values)))]), rows)

    @staticmethod
    def of_table(table: Table) -> "Samples":
        return Samples.of(dense(table.numbers()), table.columns, table.rows, table.name)

    def pick(self, columns: list[int]) -> "Samples":
        """These columns, without the pixels that have no value in one of them."""

        def chunks() -> Iterator[tuple[Array, Array]]:
            for whole, at in self.chunks():
                values = whole if columns == list(range(self.width)) else whole[:, columns]
                if (kept := np.isfinite(values.sum(axis=1))).any():
                    yield (values, at) if kept.all() else (values[kept], at[kept])

        return replace(
            self, width=len(columns), columns=self.columns and tuple(self.columns[at] for at in columns), chunks=chunks
        )


@dataclass(frozen=True, eq=False)
class Cube:
    name: str
    shape: tuple[int, ...]  # lines, samples, bands
    read: Callable[[slice], Array]  # some lines
    wavelengths: Labels = None
    ignored: float | None = None
    files: tuple[str, ...] = ()

    def samples(self, mask: Array | None = None, background: float | None = None) -> Samples:
        """The pixels, without those that are masked out, no brighter than the background, or hold no data."""
        lines, across, bands = self.shape
        if mask is not None and mask.shape != (lines, across):
            raise DataError(
                f"the mask is {mask.shape[0]} x {mask.shape[1]}, but {self.name} is {lines} x {across} pixels"
            )
        step = max(1, CHUNK_ENTRIES // (across * bands))

        def chunks() -> Iterator[tuple[Array, Array]]:
            for start in range(0, lines, step):
                pixels = np.array(self.read(slice(start, start + step)), dtype=float, order="C").reshape(-1, bands)
                at, kept = start * across + np.arange(len(pixels)), np.ones(len(pixels), dtype=bool)
                if background is not None:
                    kept &= np.nansum(pixels - background, axis=1) > 0
                if self.ignored is not None:
                    kept &= ~(pixels == self.ignored).all(axis=1)
                if mask is not None:
                    kept &= mask.ravel()[at] != 0
                if kept.any():
                    yield (pixels, at) if kept.all() else (pixels[kept], at[kept])

        return Samples(self.name, bands, self.wavelengths, chunks, image=(lines, across), files=self.files)


def open_data(path: str | os.PathLike[str], header: bool | None = None, square: bool = False) -> Table | Cube:
    """A cube if the file holds one, else a table."""
    file, member = split_member(path)
    suffix = file.suffix.lower()
    described = (
        (each for each in (file.with_name(f"{file.name}.hdr"), file.with_suffix(".hdr")) if each.is_file())
        if file.name
        else iter(())
    )
    if (
        os.path.isfile(file)
        and suffix in (".hdr", *ENVI_DATA)
        and (found := file if suffix == ".hdr" else next(described, None))
    ):
        return _envi(found, None if found == file else file)
    if (
        os.path.isfile(file)
        and suffix in (".npy", ".npz", ".mat")
        and (array := read_array(file, member, prefer_cube=True)).ndim == 3
    ):
        if array.dtype.kind not in "biuf" or array.size == 0:
            raise DataError(f"{file} does not hold a cube of real numbers")
        # A file is mapped afresh for each chunk, so that the pages read before are let go.
        read = (lambda lines: read_array(file)[lines]) if suffix == ".npy" else array.__getitem__
        return Cube(str(file), array.shape, read, _stored_wavelengths(file, array.shape[2]), files=(str(file),))
    return read_table(path, header, (lambda rows, columns: rows == columns) if square else (lambda rows, columns: True))


def _stored_wavelengths(file: Path, bands: int) -> Labels:
    for name in ("wavelengths", "wavelength", "wl", "lambda") if file.suffix.lower() != ".npy" else ():
        try:
            values = read_array(file, name).ravel()
        except DataError:
            continue
        return tuple(f"{value:.10g}" for value in values) if len(values) == bands else None
    return None


def _envi(header_file: Path, data_file: Path | None) -> Cube:
    from spectral.io import envi

    with library_errors(header_file), warnings.catch_warnings(action="ignore"):
        # Many cameras leave the byte order out. Spectral's `open` refuses such a header, so its parts are used.
        header = {"byte order": "0", **envi.read_envi_header(str(header_file))}
        envi.check_compatibility(header)
        layout, axes = envi.gen_params(header), AXES[header["interleave"].lower()]
        ignored = (
            float(np.array(float(header["data ignore value"])).astype(layout.dtype))
            if "data ignore value" in header
            else None
        )
    beside = (
        header_file.with_name(header_file.stem + each) for suffix in ENVI_DATA for each in (suffix, suffix.upper())
    )
    if (data_file := data_file or next((each for each in beside if each.is_file()), None)) is None:
        raise DataError(
            f"there is no data file beside {header_file}", hint=f"it is usually named {header_file.stem}.raw"
        )
    shape, kind = (layout.nrows, layout.ncols, layout.nbands), np.dtype(layout.dtype)
    needed, size = layout.offset + kind.itemsize * layout.nrows * layout.ncols * layout.nbands, data_file.stat().st_size
    if size < needed or min(shape) < 1 or kind.kind == "c":
        raise DataError(
            f"{header_file} describes {' x '.join(map(str, shape))} values of type {kind.name} ({needed:,} "
            f"bytes), and {data_file} has {size:,} bytes; real values are needed for all"
        )

    def read(lines: slice) -> Array:
        count, line = len(range(*lines.indices(shape[0]))), shape[1] * kind.itemsize
        if axes != AXES["bsq"]:
            stored = np.fromfile(
                data_file, kind, count * shape[1] * shape[2], offset=layout.offset + lines.start * line * shape[2]
            )
        else:
            starts = layout.offset + (np.arange(shape[2]) * shape[0] + lines.start) * line
            stored = np.array([np.fromfile(data_file, kind, count * shape[1], offset=start) for start in starts])
        return stored.reshape([(count, *shape[1:])[axis] for axis in axes]).transpose(np.argsort(axes))

    labels = tuple(each.strip() for each in header.get("wavelength") or header.get("band names") or () if each.strip())
    return Cube(
        str(header_file),
        shape,
        read,
        labels if len(labels) == shape[2] else None,
        ignored,
        (str(header_file), str(data_file)),
    )
