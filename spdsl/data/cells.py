"""Delimited text to cells, and cells to numbers: the separator and the decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError

Rows = list[tuple[int, list[str]]]  # each row's line in the file, and its cells
Fits = Callable[[int, int], bool]  # whether so many rows and columns suit the declared shape

SEPARATORS = (",", "\t", ";", "|")
NUMERIC = re.compile(
    r"[-+\u2212]?([0-9]+([.,' \u00a0\u202f][0-9]{3})*[.,]?[0-9]*|[.,][0-9]+)(([eE][-+]?|[dD][-+])[0-9]+)?(?<!,)"
)
FORTRAN_EXPONENT = re.compile(r"(?<=[0-9.])[dD](?=[-+][0-9]+$)")
PLAIN = ""  # in place of a decimal mark: a point marks decimals, and a comma with no point after it is in doubt
SHAPE = str.maketrans("23456789", "11111111")  # what a number's marks mean does not depend on these digits
GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}' \u00a0\u202f][0-9]{{3}})+") for mark in ",."}
SAMPLED_LINES, SAMPLED_CELLS = 12, 40  # enough to tell the separator, however large the file
SHORT_RUN = 12  # cells; halving it further would cost more than it saves


def split(text: str, name: str, fits: Fits) -> tuple[Rows, str]:
    """The rows, and the separator. A blank line is no row, but a line of separators is."""
    if declared := re.match(r'"?sep=(.)"?\n', text, re.IGNORECASE):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator([line for line in text.split("\n") if line.strip(' \t,;|"')], name, fits)
    try:
        return _rows(text, separator), separator
    except csv.Error as error:
        raise DataError(f"{name} is not a table: {error}") from None


def _rows(text: str, separator: str) -> Rows:
    if separator == " ":
        text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, row) for row in reader if len(row) > 1 or "".join(row).strip()]


def _separator(lines: list[str], name: str, fits: Fits) -> str:
    """The separator that makes the largest share of cells numbers."""
    sample = "\n".join(line[:2000] for line in lines[len(lines) // 2 :][:SAMPLED_LINES])

    def share(separator: str) -> float:
        cells = [cell.strip() for _, row in _rows(sample, separator) for cell in row[:SAMPLED_CELLS]]
        filled = [cell for cell in cells if cell]
        numbers = sum(bool(NUMERIC.fullmatch(cell)) and (separator in sample or " " not in cell) for cell in filled)
        return numbers / max(1, len(filled))

    pairs = [line for line in lines if re.fullmatch(r"\s*[-+]?[0-9]+(,[0-9]+([eE][-+]?[0-9]+)?)?\s*", line)]
    if (
        pairs
        and pairs == lines[-len(pairs) :]
        and len(lines) - len(pairs) < 5
        and _one_column(lines, pairs, name, fits)
    ):
        return ";"
    # Spaces within names, as in `Wheat 1`, must not outvote a real separator.
    best = max(SEPARATORS, key=share)
    cells = (cell.split() for _, row in _rows(sample, best) for cell in row)
    run_together = any(len(words) > 1 and all(map(NUMERIC.fullmatch, words)) for words in cells)
    return max((best, " "), key=share) if run_together or share(best) == 0 else best


def _one_column(lines: list[str], pairs: list[str], name: str, fits: Fits) -> bool:
    """Whether lines such as `1,5` are single numbers with a decimal comma."""
    if any(re.search(r",0[0-9]", line) for line in pairs) or not any("," in line for line in pairs):
        return True
    if len(lines) > len(pairs) and "," in lines[-len(pairs) - 1]:
        return False
    if not all("," in line for line in pairs):
        return True
    if len(lines) > len(pairs) and fits(len(pairs), 1) and fits(len(pairs), 2):
        hint = "save it with a decimal point, or give each column a header"
        raise DataError(f"{name}: {pairs[0].strip()} could be one number with a decimal comma, or two", hint=hint)
    return fits(len(pairs), 1) and not fits(len(pairs), 2)


def decimal_mark(rows: Rows, separator: str, name: str) -> str:
    """The decimal mark of most cells that can be read in one way only. A remark such as `1,2` must not decide it."""
    if not any("," in "".join(row) for _, row in rows):
        return "."
    shapes: Counter[str] = Counter()
    for _, row in rows:
        shapes.update("\0".join(row).translate(SHAPE).split("\0"))
    shown: Counter[str] = Counter()
    for shape, count in shapes.items():
        shown[_mark_shown(shape)] += count
    points, commas, open_points, open_commas = shown["."], shown[","], shown[".?"], shown[",?"]
    if points > commas or (separator == "," and points + open_points > commas + open_commas):
        return "." if points and not commas else PLAIN
    if not commas and not open_commas:
        return "."
    if not commas and separator != ";":
        raise _in_doubt(rows, ",", name)
    if open_points and (points or open_points > commas + open_commas):
        raise _in_doubt(rows, ".", name)
    return ","


def _mark_shown(cell: str) -> str:
    """The decimal mark that a number shows; with `?` after it if that could mark thousands too."""
    cell = cell.strip().lstrip("\u2212")
    if not NUMERIC.fullmatch(cell) or (last := max(cell.rfind("."), cell.rfind(","))) < 0:
        return ""
    mark, other = cell[last], "," if cell[last] == "." else "."
    if cell.count(mark) > 1:
        return other
    return f"{mark}?" if GROUPED[mark].fullmatch(cell) and not re.search(r"[^-+0-9]", cell[:last]) else mark


def _in_doubt(rows: Rows, mark: str, name: str) -> DataError:
    line, cell = next((line, cell) for line, row in rows for cell in row if _mark_shown(cell) == f"{mark}?")
    return DataError(
        f"{name}, row {line}: the {'comma' if mark == ',' else 'point'} in {cell} could mark decimals or thousands",
        hint="save all the numbers with a decimal point and no thousands separator",
    )


def number(cell: str, mark: str) -> float:
    """The cell's number; NaN if it has none."""
    whole, found, fraction = cell.strip().replace("\u2212", "-").partition(mark or ".")
    if GROUPED["." if mark == "," else ","].fullmatch(whole) and (mark or found or "," not in whole):
        whole = re.sub(r"[^-+0-9]", "", whole)
    try:
        return np.nan if "_" in cell else float(whole + "." * len(found) + FORTRAN_EXPONENT.sub("e", fraction))
    except ValueError:
        return np.nan


def numbers(cells: tuple[str, ...] | list[str], mark: str) -> Array:
    """As `number` gives them. NumPy converts a run of plain ones many times faster, so a run with text is halved."""
    joined = "\0".join(cells)
    if "_" not in joined and not (mark == "," and "." in joined):
        try:
            return np.array(joined.replace(",", ".").split("\0") if mark == "," else cells, dtype=float)
        except ValueError:
            pass
    if len(cells) <= SHORT_RUN:
        return np.array([number(cell, mark) for cell in cells])
    return np.append(numbers(cells[: len(cells) // 2], mark), numbers(cells[len(cells) // 2 :], mark))
