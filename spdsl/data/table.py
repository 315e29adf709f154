"""A labelled table, and picking its columns and rows."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Labels, Matrix, dense
from spdsl.base.errors import DataError, first_few, suggestion
from spdsl.data.words import MISSING, are_readings

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers with labels. A cell that is empty or holds text is NaN, and a fault only if it is used."""

    name: str
    values: Matrix
    columns: Labels = None
    rows: Labels = None
    row_title: str | None = None  # the header of the column that holds the row labels
    words: dict[int, Array] = field(default_factory=dict)  # the cells, for each column with text in it
    lines: Array | None = None  # where each row is in the file
    places: Array | None = None  # where each column is in the file
    numbered: bool = False  # its rows have pandas's default index, which is not shown but can still be aligned on
    is_frame: bool = False  # it was a DataFrame
    is_transposed: bool = False  # its rows are the file's columns
    axis_title: str = ""  # what the file says that its header measures
    disowned: dict[int, str] = field(default_factory=dict)  # columns that the file says are no variables, and how
    notes: tuple[str, ...] = ()  # what was passed over or assumed in reading it

    def has(self, name: str) -> bool:
        return self.is_row_title(name) or bool(find_label(self.columns or (), name))

    def position(self, name: str) -> int:
        if self.columns is None:
            raise DataError(f'{self.name} has no header, so it has no column "{name}"')
        found = find_label(self.columns, name)
        if len(found) > 1:
            raise DataError(f'{self.name} has {len(found)} columns named "{name}"')
        if not found and self.is_row_title(name):
            raise DataError(f'column "{name}" of {self.name} holds text, not numbers')
        if not found:
            raise DataError(f'{self.name} has no column "{name}"', hint=suggestion(name, self.columns))
        return found[0]

    def _holds_text(self, at: int) -> bool:
        if at not in self.words:
            return False
        return not np.isin(np.char.lower(self.words[at][np.isnan(self.values[:, at])]), list(MISSING)).all()

    def holds_words(self, at: int) -> bool:
        """Whether a column is names, remarks or dates, and not numbers that were badly saved."""
        return at in self.words and bool(np.isnan(self.values[:, at]).all()) and not are_readings(self.words[at])

    def cells(self, name: str) -> Array:
        """One column: as text if it holds any, else as numbers, with NaN for a gap."""
        if self.is_row_title(name):
            return np.array(self.rows)
        return self.words[at] if self._holds_text(at := self.position(name)) else dense(self.values[:, [at]])[:, 0]

    def column(self, name: str) -> Array:
        """As `cells`, with none empty."""
        if (cells := self.cells(name)).dtype.kind == "f":
            return self.pick([self.position(name)]).numbers()[:, 0]
        if (cells == "").any():
            raise DataError(f'{self.row_name(int(np.argmax(cells == "")))}, column "{name}" is empty')
        return cells

    def kept(self, columns: Sequence[str] = (), exclude: Sequence[str] = ()) -> list[int]:
        """The positions of the named columns, or of all, less the excluded ones."""
        dropped = {self.position(name) for name in exclude if not self.is_row_title(name)}
        chosen = [self.position(name) for name in columns] or range(self.values.shape[1])
        if not (kept := [at for at in chosen if at not in dropped]):
            raise DataError(f"no column of {self.name} is left")
        return kept

    def pick(self, columns: Sequence[int]) -> "Table":
        return replace(
            self,
            values=self.values[:, columns],
            columns=self.columns and tuple(self.columns[at] for at in columns),
            words={new: self.words[old] for new, old in enumerate(columns) if old in self.words},
            disowned={new: self.disowned[old] for new, old in enumerate(columns) if old in self.disowned},
            places=np.asarray(columns) + 1 if self.places is None else self.places[columns],
        )

    def without_text(self) -> tuple["Table", list[str]]:
        """The table without its columns of words, such as remarks; and a note if there were any.

        One in which no word repeats gives the row labels, if there are none.
        """
        worded = [at for at in self.words if self.holds_words(at)]
        if not worded or self.columns is None or len(worded) == len(self.columns):
            return self, []
        names = next(
            (tuple(self.words[at].tolist()) for at in worded if len(set(self.words[at])) == len(self.values)), None
        )
        table = replace(self.pick([at for at in range(len(self.columns)) if at not in worded]), rows=self.rows or names)
        return table, [f'column "{self.columns[at]}" of {self.name} holds text, and is left out' for at in worded]

    def where(self, name: str, relation: str, value: float | str) -> "Table":
        cells = self.column(name)
        if isinstance(value, str) != (cells.dtype.kind == "U"):
            kind, hint = ("numbers", "drop the quotes") if isinstance(value, str) else ("text", "quote the value")
            raise DataError(f'column "{name}" of {self.name} holds {kind}', hint=hint)
        if isinstance(value, str) and value not in cells:
            cells, value = np.char.lower(cells), value.lower()
        kept = np.flatnonzero(COMPARISONS[relation](cells, value))
        if not len(kept):
            known = suggestion(str(value), map(str, np.unique(cells)))
            raise DataError(f'no row of {self.name} has "{name}" {relation} {value}', hint=known)
        return self.pick_rows(kept)

    def pick_rows(self, kept: Array) -> "Table":
        return replace(
            self,
            values=self.values[kept],
            rows=self.rows and tuple(self.rows[at] for at in kept),
            words={at: cells[kept] for at, cells in self.words.items()},
            numbered=False,
            lines=kept + 1 if self.lines is None else self.lines[kept],
        )

    def numbers(self, partial: bool = False) -> Matrix:
        """The values, once every cell is a finite number, or missing where that is allowed."""
        if not isinstance(self.values, np.ndarray):
            if np.isfinite(self.values.data).all():
                return self.values
            raise DataError(f"{self.name} holds NaN or infinity")
        if self._all_finite:
            return self.values
        bad = np.isinf(self.values) if partial else ~np.isfinite(self.values)
        for at, cells in self.words.items():
            bad[:, at] |= np.isnan(self.values[:, at]) & ~np.isin(np.char.lower(cells), list(MISSING))
        if not bad.any():
            return self.values
        row, at = (int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
        cell = self.cell_name(row, at)
        if np.isinf(self.values[row, at]):
            raise DataError(f"{cell} is infinite")
        if at in self.words and (word := str(self.words[at][row])).lower() not in MISSING:
            raise DataError(f'{cell} is "{word[:40]}", not a number', hint="correct the cell, or leave its column out")
        hint = "fill it in, as `spdsl impute` does; in a model, a `partial` parameter may have gaps"
        raise DataError(f"{cell} is missing", hint=hint)

    @cached_property
    def _all_finite(self) -> bool:
        return bool(np.isfinite(self.values).all())

    def place(self, at: int) -> int:
        """Where a column is in the file, counted from 1."""
        return at + 1 if self.places is None else int(self.places[at])

    def cell_name(self, row: int, at: int) -> str:
        label = f' ("{self.columns[at]}")' if self.columns else ""
        return f"{self.row_name(row)}, {'row' if self.is_transposed else 'column'} {self.place(at)}{label}"

    def row_name(self, row: int) -> str:
        line = row + 1 if self.lines is None else self.lines[row]
        return f"{self.name}, {'column' if self.is_transposed else 'row'} {line}"

    def is_row_title(self, name: str) -> bool:
        titled = self.row_title is not None and bool(find_label([self.row_title], name))
        return titled and name not in (self.columns or ())


def label_key(label: str) -> str:
    """What stays the same when a label is saved again: not its case, its spacing or how its number is written."""
    try:
        return repr(float(label.replace(",", ".")))
    except ValueError:
        return " ".join(label.casefold().split())


def find_label(labels: Sequence[str], wanted: str) -> list[int]:
    if exact := [at for at, label in enumerate(labels) if label == wanted]:
        return exact
    key = label_key(wanted)
    return [at for at, label in enumerate(labels) if label_key(label) == key]


def alignment(labels: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    """The order that turns `labels` into `wanted`; None unless they are one set of distinct labels."""
    if tuple(labels) == tuple(wanted):
        return list(range(len(labels)))
    for key in (str, label_key):
        have, want = [key(label) for label in labels], [key(label) for label in wanted]
        if have == want:
            return list(range(len(have)))
        if len(set(have)) == len(have) and Counter(have) == Counter(want):
            position = {label: at for at, label in enumerate(have)}
            return [position[label] for label in want]
    return None


def refuse_partial_match(labels: Sequence[str], wanted: Sequence[str], pair: str) -> None:
    """Unequal sets of labels may be matched by position only if no label that they share says otherwise."""
    have, want = [label_key(label) for label in labels], [label_key(label) for label in wanted]
    counted = [label_key(str(number)) for number in range(len(have) + 1)]
    if (have, want) in ((counted[:-1], counted[1:]), (counted[1:], counted[:-1])):  # rows numbered from 0 and from 1
        return
    shared = (set(have) & set(want)) - {""}
    moved = next(
        (at for at, (own, other) in enumerate(zip(have, want, strict=True)) if own != other and {own, other} & shared),
        None,
    )
    if moved is None:
        return
    odd = [f'"{label}"' for label, key in zip([*wanted, *labels], want + have, strict=True) if key not in shared]
    cause = f"only one of them has {first_few(odd, 6)}" if odd else "a label is repeated"
    raise DataError(
        f'{pair} have labels that partly agree, in another order: "{labels[moved]}" stands against "{wanted[moved]}", '
        f"and {cause}",
        hint="make the labels the same, and they are aligned; to match by position, remove them from one input",
    )
