"""Delimited text to cells, and cells to numbers: the separator and the decimal mark."""

import csv
import io
import re
from collections.abc import Callable

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError

Rows = list[tuple[int, list[str]]]  # each row's line in the file, and its cells
Fits = Callable[[int, int], bool]  # whether so many rows and columns suit the declared shape

SEPARATORS = (",", "\t", ";", "|")
NUMERIC = re.compile(r"[-+\u2212]?([0-9]+([.,' \u00a0\u202f][0-9]{3})*[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?(?<!,)")
GROUPED = {mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}([{mark}' \u00a0\u202f][0-9]{{3}})+") for mark in ",."}
SAMPLED_LINES, SAMPLED_CELLS = 12, 40


def split(text: str, name: str, fits: Fits) -> tuple[Rows, str]:
    """The rows that hold anything, and the separator."""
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
    return [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]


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
    """The decimal mark, from any cell that can be read in one way only."""
    doubtful, points = None, False
    for line, row in rows:
        if "," not in (joined := " ".join(row)):
            points = points or bool(re.search(r"(?<!\S)[-+]?[0-9]*\.[0-9]", joined))
            continue
        for cell in filter(NUMERIC.fullmatch, map(str.strip, row)):
            if cell.rfind(".") > cell.rfind(",") or cell.count(",") > 1:
                points = True
            elif "," in cell and not GROUPED[","].fullmatch(cell):
                return ","
            elif "," in cell:
                doubtful = doubtful or (line, cell)
    if doubtful is None or points:
        return "."
    if separator == ";":
        return ","
    raise DataError(
        f"{name}, row {doubtful[0]}: the comma in {doubtful[1]} could mark decimals or thousands",
        hint="save the numbers with a decimal point and no thousands separator",
    )


def number(cell: str, mark: str) -> float:
    """The cell's number; NaN if it has none."""
    whole, found, fraction = cell.strip().replace("\u2212", "-").partition(mark)
    grouping = "." if mark == "," else ","
    if GROUPED[grouping].fullmatch(whole):
        whole = re.sub(r"[^-+0-9]", "", whole)
    try:
        return np.nan if "_" in cell else float(whole + "." * len(found) + fraction)
    except ValueError:
        return np.nan


def numbers(cells: tuple[str, ...] | list[str], mark: str) -> Array:
    if mark == "." and "_" not in "".join(cells):
        try:
            return np.array(cells, dtype=float)
        except ValueError:
            pass
    return np.array([number(cell, mark) for cell in cells])
