"""ENVI files. Whatever the header says about the values is obeyed, or refused by name."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels
from spdsl.base.errors import DataError
from spdsl.base.files import read_text
from spdsl.data.formats import library_errors
from spdsl.data.samples import Cube
from spdsl.data.table import Table

DATA_ENDINGS = ("", ".raw", ".img", ".dat", ".bil", ".bip", ".bsq", ".bin", ".hyspex", ".sli")
AXES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}  # where lines, samples and bands are stored
FIELD = re.compile(r"^[ \t]*([^=;\n{}]+?)[ \t]*=[ \t]*(?:\s*\{([^}]*)\}|(.*))", re.MULTILINE)
RAW_FILE_TYPES = re.compile(r"(envi ?)?(standard|classification|spectral library|file|other|raw|)")
BAD_BAND = "marked bad in the header's bbl"


@dataclass(frozen=True, eq=False)
class Header:
    file: Path
    fields: dict[str, str]

    @staticmethod
    def read(file: Path) -> "Header":
        """Spectral's own reader takes the machine's encoding, which cameras' headers are seldom in."""
        text = re.sub(r"(?m)^[ \t]*;.*", "", read_text(file))
        if not text.lstrip().startswith("ENVI"):
            raise DataError(f"{file} is not an ENVI header: it does not start with ENVI")
        fields = FIELD.findall(text)
        return Header(file, {" ".join(key.lower().split()): (listed or one).strip() for key, listed, one in fields})

    def names(self, key: str, count: int | None = None) -> Labels:
        listed = tuple(each.strip() for each in self.fields.get(key, "").rstrip(", \n").split(","))
        if listed == ("",):
            return None
        if count is not None and len(listed) != count:
            raise DataError(f"{self.file}: `{key}` lists {len(listed)} values, where {count} are needed")
        return listed

    def numbers(self, key: str, count: int) -> Array | None:
        listed = self.names(key, count)
        try:
            return None if listed is None else np.array(listed, dtype=float)
        except ValueError:
            raise DataError(f"{self.file}: `{key}` holds something that is not a number") from None


def header_for(file: Path) -> Path | None:
    """The header, if the file is one or has one beside it."""
    if not file.is_file() or file.suffix.lower() not in (".hdr", *DATA_ENDINGS):
        return None
    beside = (file.with_name(stem + ending) for stem in (file.name, file.stem) for ending in (".hdr", ".HDR"))
    return file if file.suffix.lower() == ".hdr" else next((each for each in beside if each.is_file()), None)


def open_envi(file: Path, header_file: Path, calibrated: bool = True) -> tuple[Cube | Table, list[str]]:
    """An image, or a spectral library's table; and the two files. Unless `calibrated`, values are as stored."""
    header = Header.read(header_file)
    layout, axes, file_type = _layout(header)
    data_file = _data_file(header_file) if file == header_file else file
    shape, kind = (layout.nrows, layout.ncols, layout.nbands), np.dtype(layout.dtype)
    needed, size = layout.offset + kind.itemsize * shape[0] * shape[1] * shape[2], data_file.stat().st_size
    if size != needed or min(shape) < 1:
        raise DataError(
            f"the size of {data_file} does not fit its header: it has {size:,} bytes, and {header_file} describes "
            f"{' x '.join(map(str, shape))} values of type {kind.name} ({needed:,} bytes)",
            hint="check `lines`, `samples`, `bands`, `data type` and `header offset`",
        )
    is_library = "library" in file_type
    bands = shape[1] * shape[2] if is_library else shape[2]
    gain, offset, notes = _calibration(header, bands) if calibrated else (None, None, [])
    ignored, good = header.numbers("data ignore value", 1), header.numbers("bbl", bands) if calibrated else None
    if "byte order" not in header.fields and kind.itemsize > 1:
        notes.append("the header gives no byte order, so little-endian is assumed")

    def stored(lines: slice) -> Array:
        count, line = len(range(*lines.indices(shape[0]))), shape[1] * kind.itemsize
        if axes != AXES["bsq"]:
            start = layout.offset + lines.start * line * shape[2]
            values = np.fromfile(data_file, kind, count * shape[1] * shape[2], offset=start)
        else:
            starts = layout.offset + (np.arange(shape[2]) * shape[0] + lines.start) * line
            values = np.array([np.fromfile(data_file, kind, count * shape[1], offset=start) for start in starts])
        return values.reshape([(count, *shape[1:])[axis] for axis in axes]).transpose(np.argsort(axes))

    def read(lines: slice) -> Array:
        values = np.array(stored(lines), dtype=float, order="C").reshape(-1, bands)
        if ignored is not None:
            values[values == _as_stored(float(ignored[0]), kind)] = np.nan
        if gain is not None:
            values *= gain
            values += offset
        return values

    labels = header.names("wavelength", bands) if calibrated else _if_count(header.names("wavelength"), bands)
    labels = labels or _if_count(header.names("band names"), bands)
    bad = {} if good is None else dict.fromkeys(np.flatnonzero(good == 0).tolist(), BAD_BAND)
    title, files = header.fields.get("wavelength units", ""), [str(header_file), str(data_file)]
    title = title or "wavelength" * ("wavelength" in header.fields)
    if is_library:
        names = _if_count(header.names("spectra names"), shape[0])
        values = read(slice(0, shape[0]))
        return Table(str(header_file), values, labels, names, axis_title=title, disowned=bad, notes=tuple(notes)), files
    cube = Cube(
        str(header_file),
        shape,
        read,
        columns=labels,
        axis_title=title,
        disowned=bad,
        class_names=header.names("class names"),
        notes=tuple(notes),
    )
    return cube, files


def _if_count(labels: Labels, count: int) -> Labels:
    return labels if labels and len(labels) == count else None


def _as_stored(value: float, kind: np.dtype[Any]) -> float:
    """-3.4028235e38 must meet its single-precision self, and -1 in an unsigned type is the largest value."""
    with np.errstate(all="ignore"):
        return (
            float(np.array(value).astype(kind))
            if kind.kind == "f"
            else value % 256**kind.itemsize
            if kind.kind == "u"
            else value
        )


def _layout(header: Header) -> tuple[Any, tuple[int, int, int], str]:
    from spectral.io import envi

    fields: dict[str, Any] = {"byte order": "0", **header.fields}  # many cameras leave it out
    file_type, interleave = fields.get("file type", "").lower(), fields.get("interleave", "").lower()
    if missing := [key for key in ("lines", "samples", "bands", "data type", "interleave") if key not in fields]:
        raise DataError(f"{header.file} does not give `{missing[0]}`")
    for key, is_read in (
        ("file type", RAW_FILE_TYPES.fullmatch(file_type)),
        ("file compression", fields.get("file compression", "0") == "0"),
        ("interleave", interleave in AXES),
        ("byte order", fields["byte order"] in ("0", "1")),
        ("data type", np.dtype(envi.envi_to_dtype.get(fields["data type"], complex)).kind != "c"),
        *((key, not fields.get(key, "").strip("0, \n")) for key in ("major frame offsets", "minor frame offsets")),
    ):
        if not is_read:
            hint = "save it as an uncompressed ENVI Standard file of real numbers"
            raise DataError(f"{header.file} says `{key} = {fields[key][:40]}`, which spdsl does not read", hint=hint)
    with library_errors(header.file):
        return envi.gen_params(fields), AXES[interleave], file_type


def _data_file(header_file: Path) -> Path:
    names = (header_file.stem + each for ending in DATA_ENDINGS for each in (ending, ending.upper()))
    found = next((each for each in map(header_file.with_name, names) if each.is_file()), None)
    if found is None:
        hint = f"it is usually named {header_file.stem}.raw"
        raise DataError(f"there is no data file beside {header_file}", hint=hint)
    return found


def _calibration(header: Header, bands: int) -> tuple[Array | None, Array | None, list[str]]:
    """Each band's gain and offset. Those for reflectance and those for radiance are alternatives."""
    reflectance = ("data reflectance gain values", "data reflectance offset values")
    keys = reflectance if header.fields.keys() & set(reflectance) else ("data gain values", "data offset values")
    listed = {key: header.numbers(key, bands) for key in keys}
    listed["reflectance scale factor"] = header.numbers("reflectance scale factor", 1)
    gain, offset, factor = (
        np.array([usual]) if found is None else found for found, usual in zip(listed.values(), (1, 0, 1), strict=True)
    )
    if not (np.isfinite([*gain, *offset, *factor]).all() and factor[0] > 0):
        raise DataError(f"{header.file}: the gains and offsets must be finite, and `reflectance scale factor` above 0")
    applied = [f"`{key}`" for key, values in listed.items() if values is not None]
    if not applied:
        return None, None, []
    return gain / factor, offset / factor, [f"the header's {' and '.join(applied)}: applied"]
