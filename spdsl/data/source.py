"""The one way to samples: open a table or a cube, choose its variables, and say what was read.

source = open_source(Request("spectra.csv", ranges=["1100..1700"]))
classes = source.marks("variety")                      # a column, or for a cube an image; no longer a variable
samples = source.samples(source.variables(), classes.known)
source.notes                                           # all that was left out or assumed
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdsl.base.arrays import Array, Labels, dense
from spdsl.base.errors import DataError, ModelError
from spdsl.data import doubts, envi, roles
from spdsl.data.array_files import ARRAY_FILES, members_of, one_of
from spdsl.data.axis import Axis, find_axis
from spdsl.data.layout import starts_with_wavelengths
from spdsl.data.marks import Marks, column_marks, image_marks
from spdsl.data.preprocess import stays_sparse
from spdsl.data.read import as_table, headed, number_labels, read_table, require_file, split_member
from spdsl.data.samples import Cube, Samples
from spdsl.data.table import Table
from spdsl.data.words import are_dates

WAVELENGTH_ARRAYS = re.compile(r"(.*\.)?(wavelengths?|wavenumbers?|wl|wn|lambda|nm)", re.IGNORECASE)
GAP_STEPS = 3.0  # a step along the axis that is this many times its neighbours' is a gap
MOST_NAMED = 8  # columns, in one note


@dataclass(frozen=True, kw_only=True)
class SampleRequest:
    path: str
    header: bool | None = None
    transpose: bool | None = None  # None stops where the spectra seem to be in columns
    ranges: Sequence[str] = ()
    excluded: Sequence[str] = ()
    included: Sequence[str] = ()
    mask: str | None = None
    background: float | None = None
    named: bool = False  # columns will be asked for by name, so a table has a header
    square: bool = False  # it is a covariance matrix
    calibrated: bool = True  # a cube's gains, scale factor and bad bands are obeyed


class SampleSource:
    def __init__(self, data: Table | Cube, request: SampleRequest, files: list[str]) -> None:
        self.data, self.request, self.files, self.name = data, request, files, data.name
        self.notes = list(data.notes)
        self.width = data.shape[2] if isinstance(data, Cube) else data.values.shape[1]
        # Columns are found by name here; one with no label goes by its place in the file, from 1.
        table = Table(data.name, np.zeros((0, self.width))) if isinstance(data, Cube) else data
        names = [label or str(table.place(at)) for at, label in enumerate(data.columns or [""] * self.width)]
        self._by_name = replace(table, columns=tuple(names))
        titles = [data.axis_title, table.row_title or ""]
        self.axis = find_axis(data.columns, None if isinstance(data, Cube) else data.values, titles)
        self._column = "row" if request.transpose else "column"  # as the user sees it in the file
        self._marked: list[str] = []
        self._row_names: Labels = table.rows
        self._mask = None
        if isinstance(data, Cube) and request.mask:
            self._mask = self.marks(request.mask).known
        elif request.mask or (request.background is not None and isinstance(data, Table)):
            raise DataError(f"{data.name} is a table, and only a cube has a mask or a background")

    @property
    def columns(self) -> Labels:
        return self.data.columns

    @property
    def size(self) -> int:
        """Its rows or pixels, before any are left out."""
        return self.data.shape[0] * self.data.shape[1] if isinstance(self.data, Cube) else self.data.values.shape[0]

    def has(self, name: str) -> bool:
        return isinstance(self.data, Table) and self._by_name.has(name)

    def cells(self, name: str) -> Array:
        return self._by_name.cells(name)

    def marks(self, name: str) -> Marks:
        """A table's column, which is then no variable; or for a cube, an image of its pixels."""
        if isinstance(self.data, Cube):
            marks, files = image_marks(name, self.data)
            self.files += files
            return marks
        marks = column_marks(name, self.cells(name))
        self._marked.append(name)
        self.notes += marks.notes
        return marks

    def text_columns(self) -> list[str]:
        """The names of those that are neither marks already nor left out on request."""
        table = self._by_name
        if not isinstance(self.data, Table) or self.columns is None:
            return []
        roles_found = roles.wordy_columns(self.data, sorted(self.data.words.keys() - self._places_taken()))
        names = [(table.columns or ())[at] for at, role in roles_found.items() if role == roles.TEXT]
        is_free = table.rows and not self._names_are_spoken_for() and not are_dates(table.rows)
        return [table.row_title, *names] if is_free and table.row_title else names

    def variables(self, also: Sequence[str] = (), *, required: bool = True) -> list[int]:
        """The columns to analyse: those asked for, less those that are plainly something else."""
        if not required and self.width == len(self._places_taken()):
            return []
        if clash := self._places(also) & self._places_taken():
            raise DataError(f'"{(self._by_name.columns or ())[min(clash)]}" is left out or has another use already')
        included = self._places([*self.request.included, *also])
        places = sorted({*self._by_name.kept(exclude=[*self.names(self.request.excluded), *self._marked]), *included})
        if isinstance(self.data, Cube) or not isinstance(self.data.values, np.ndarray):
            reasons = self.data.disowned
        elif self.request.square:
            reasons = roles.wordy_columns(self.data, places)
        else:
            with np.errstate(all="ignore"):  # a bad cell is named later, if its column is used
                reasons = self._not_variables(self.data, places, included)
        places = self.in_range(places)
        reasons = {at: reasons[at] for at in places if at in reasons and at not in included}
        self._say_left_out(reasons)
        if len(reasons) == len(places) and required:
            self._by_name.pick(places).numbers()  # a bad cell is the likelier cause
            found = "; ".join(self.notes)
            raise DataError(f"no column of {self.name} is left ({found})", hint="ask for one with --include")
        self._name_rows(reasons)
        return [at for at in places if at not in reasons]

    def _not_variables(self, table: Table, places: list[int], included: set[int]) -> dict[int, str]:
        if self.request.transpose is None:
            doubts.refuse_spectra_in_columns(table, places, self.axis)
        reasons = roles.not_variables(table, places, self.axis)
        if self.axis:
            doubts.refuse_damaged_labels(table, [at for at in reasons if at not in included], self.axis)
            return reasons
        doubts.refuse_long_form(table, [at for at in places if at not in included])
        if not self._names_are_spoken_for():
            doubts.refuse_readings_as_names(table)
        return reasons

    def _places_taken(self) -> set[int]:
        taken = [*self.names(self.request.excluded), *self._marked]
        return {self._by_name.position(name) for name in taken if not self._by_name.is_row_title(name)}

    def _names_are_spoken_for(self) -> bool:
        return any(map(self._by_name.is_row_title, [*self._marked, *self.names(self.request.excluded)]))

    def in_range(self, places: list[int]) -> list[int]:
        """Without the wavelengths outside the ranges asked for. With no labels at all, a range is of positions."""
        if not self.request.ranges:
            return places
        if self.axis is None and self.columns:
            raise DataError(f"--range needs wavelengths, and the header of {self.name} has none", hint="use --except")
        axis = self.axis or Axis(np.arange(self.width), np.arange(1.0, self.width + 1))
        inside = np.zeros(len(axis.places), dtype=bool)
        for text in (part for each in self.request.ranges for part in each.split(",")):
            low, high = _ends(text)
            if not (within := (axis.values >= low) & (axis.values <= high)).any():
                raise DataError(f"no column of {self.name} is in the range {text}", hint=f"they run from {axis}")
            inside |= within
        outside = set(axis.places[~inside].tolist())
        what = "wavelengths" if self.axis else "columns, counted from 1,"
        self.notes.append(f"{len(outside):,} of the {len(inside):,} {what} are outside the range, and are left out")
        return [at for at in places if at not in outside]

    def samples(self, places: Sequence[int], wanted: Array | None = None, *, to_fit: bool = True) -> Samples:
        """These columns, of the wanted rows or pixels. A row that is no sample spoils a fit, but no other's score."""
        data, image, sparse = self.data, None, None
        if isinstance(data, Cube):
            image = data.shape[0], data.shape[1]
            pixels = wanted if self._mask is None else self._mask if wanted is None else wanted & self._mask

            def chunks() -> Iterator[tuple[Array, Array]]:
                return data.chunks(places, pixels, self.request.background)
        else:
            table = data if list(places) == list(range(self.width)) else data.pick(places)
            rows = np.arange(self.size) if wanted is None else np.flatnonzero(wanted)
            table = table if wanted is None else table.pick_rows(rows)
            values = table.numbers()
            sparse = (values, rows) if stays_sparse(values) else None
            if values.size and isinstance(table.values, np.ndarray) and not self.request.square:
                doubts.refuse_huge_values(table)
                doubts.refuse_gap_codes(table)
                if to_fit:
                    doubts.refuse_summary_rows(table)
                if to_fit and self.request.header is None:
                    doubts.refuse_axis_among_samples(table)

            def chunks() -> Iterator[tuple[Array, Array]]:
                return iter([(dense(values), rows)])

        axis = self._axis_of(places)
        return Samples(
            self.name,
            len(places),
            self.columns and tuple(self.columns[at] for at in places),
            chunks,
            rows=self._row_names,
            image=image,
            axis=axis,
            breaks=_breaks(np.array(places), axis),
            sparse=sparse,
        )

    def summary(self, samples: Samples, count: int | None) -> str:
        """What was read, in one line."""
        variables = f"{samples.width:,} variable{'s' * (samples.width != 1)}"
        variables += f" ({samples.axis})" if samples.axis and not samples.axis.is_count else ""
        if count is None:
            return variables
        if samples.image:
            return f"{variables}, {count:,} samples of {samples.image[0]} x {samples.image[1]} pixels"
        return f"{variables}, {count:,} sample{'s' * (count != 1)}"

    def say_pixels_left_out(self, count: int, wanted: Array | None = None) -> None:
        """Which pixels of a cube have values is known only once it has been read."""
        if not isinstance(self.data, Cube):
            return
        wanted = np.ones(self.size, dtype=bool) if wanted is None else wanted
        if self._mask is not None and (masked := int((wanted & ~self._mask).sum())):
            self.notes.append(f"pixels masked out: {masked:,}")
            count += masked
        if lost := int(wanted.sum()) - count:
            cause = "as background, or " * (self.request.background is not None)
            self.notes.append(f"pixels left out {cause}for lack of a value in a band that is used: {lost:,}")

    def say_constant(self, samples: Samples, is_constant: Array) -> None:
        if names := [
            f'"{samples.columns[at]}"' if samples.columns else f"{at + 1}" for at in np.flatnonzero(is_constant)
        ]:
            self.notes.append(f"{self._listed(names)}: constant, so of no use")

    def names(self, listed: Sequence[str]) -> list[str]:
        """One word may list several, with commas."""
        return [part for name in listed for part in ([name] if self._by_name.has(name) else name.split(","))]

    def _places(self, listed: Sequence[str]) -> set[int]:
        return set(map(self._by_name.position, self.names(listed)))

    def _say_left_out(self, reasons: dict[int, str]) -> None:
        by_reason: dict[str, list[str]] = defaultdict(list)
        for at, reason in reasons.items():
            by_reason[reason].append(
                f'"{self.columns[at]}"' if self.columns and self.columns[at] else str(self._by_name.place(at))
            )
        for reason, names in by_reason.items():
            way_back = "" if reason in (roles.TEXT, roles.DATES, "empty") else " (--include keeps a column)"
            self.notes.append(f"{self._listed(names)}: {reason}, so left out{way_back}")

    def _listed(self, names: list[str]) -> str:
        more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
        return f"{self._column}{'s' * (len(names) > 1)} {', '.join(names[:MOST_NAMED])}{more}"

    def _name_rows(self, reasons: dict[int, str]) -> None:
        """A column that was left out names the samples, if none does yet and no name in it repeats."""
        table = self._by_name
        if table.rows and table.lines is not None and not self.request.square:
            if not self._names_are_spoken_for():
                column = f'{self._column} "{table.row_title}"' if table.row_title else f"the first {self._column}"
                self.notes.append(f"{column}: taken for the samples' names")
            return
        for at in (at for at, reason in reasons.items() if reason in (roles.TEXT, roles.RUNNING)):
            names = tuple(table.words[at].tolist()) if at in table.words else number_labels(table.values[:, at])
            if self._row_names is None and len(set(names)) == self.size:
                self._row_names = names

    def _axis_of(self, places: Sequence[int]) -> Axis | None:
        if self.axis is None or not np.isin(places, self.axis.places).all():
            return None
        values = self.axis.values[np.searchsorted(self.axis.places, places)]
        return replace(self.axis, places=np.arange(len(places)), values=values)


def _ends(text: str) -> tuple[float, float]:
    try:
        low, high = sorted(float(end) for end in text.split(".."))
    except ValueError:
        raise ModelError(f"{text} is not a range", hint="write it as --range 1100..1700") from None
    return low, high


def _breaks(places: Array, axis: Axis | None) -> tuple[int, ...]:
    """Where columns were left out between two, or the wavelengths jump or turn back."""
    broken = np.diff(places) != 1
    if axis is not None and len(places) > 2:
        steps = np.diff(axis.values) * np.sign(np.median(np.diff(axis.values)))
        around = np.abs(np.pad(steps, 1, mode="reflect"))
        broken |= (steps < 0) | (steps > GAP_STEPS * np.maximum(around[:-2], around[2:]).clip(np.median(steps)))
    return tuple((np.flatnonzero(broken) + 1).tolist())


def open_source(request: SampleRequest) -> SampleSource:
    """A cube if the file holds one, else a table."""
    file, member = split_member(request.path)
    require_file(file)
    data: Table | Cube
    files = [str(file)]
    if header_file := envi.header_for(file):
        data, files = envi.open_envi(file, header_file, request.calibrated)
    elif file.suffix.lower() in ARRAY_FILES:
        data = _from_arrays(file, member, request)
    else:
        data = read_table(
            request.path,
            request.header,
            lambda rows, columns: rows == columns or not request.square,
            named=request.named,
            transpose=bool(request.transpose),
        )
        if data.columns is None and request.header is None and not request.square:
            data = replace(data, notes=(*data.notes, "no header was found, so every row is a sample"))
    if request.transpose and (header_file or isinstance(data, Cube)):
        raise DataError(f"{data.name} says itself which way its spectra lie", hint="leave out --transpose")
    return SampleSource(data, request, files)


def _from_arrays(file: Path, member: str | None, request: SampleRequest) -> Table | Cube:
    """Of several arrays, the only cube or else the only matrix; with the wavelengths that are stored beside it."""
    members = members_of(file)
    usable = {name: each for name, each in members.items() if not each.fault}
    cubes = [name for name, each in usable.items() if len(each.shape) == 3]
    candidates = cubes or [name for name, each in usable.items() if len(each.shape) == 2 and min(each.shape) > 1]
    key = candidates[0] if len(candidates) == 1 else ""
    array = one_of(members, member, key, file)
    title = next((name for name in usable if WAVELENGTH_ARRAYS.fullmatch(name) and name != member), "")
    labels = number_labels(dense(usable[title].load()).ravel()) if title else ()
    if array.ndim == 3:
        if array.dtype.kind not in "biuf" or array.size == 0:
            raise DataError(f"{file} does not hold a cube of real numbers")
        if labels and len(labels) != array.shape[2] and len(labels) in array.shape:
            message = f"{file} has {len(labels)} wavelengths, but its cube is {' x '.join(map(str, array.shape))}"
            raise DataError(message, hint="save it as lines x samples x bands")
        load = members[""].load if "" in members else lambda: array
        return Cube(
            str(file),
            array.shape,
            lambda lines: np.array(load()[lines], dtype=float, order="C").reshape(-1, array.shape[2]),
            columns=labels if len(labels) == array.shape[2] else None,
            axis_title=title,
        )
    table = as_table(array.T if request.transpose else array, str(file))
    rows, columns = table.values.shape
    if request.header or request.square:
        return headed(table) if request.header else table
    if request.header is None and starts_with_wavelengths(dense(table.values[: roles.LONG_RUN])):
        return replace(headed(table), notes=("the first row: taken for the wavelengths",))
    if len(labels) == columns:
        return replace(table, columns=labels, axis_title=title)
    return replace(table, rows=labels, row_title=title) if len(labels) == rows else table
