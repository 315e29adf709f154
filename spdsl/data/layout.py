"""Rows of cells to a table: titles, the header, row labels and the numbers."""

import re

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, first_few
from spdsl.data.axis import counts_up, in_strict_order, is_regular, names_an_axis
from spdsl.data.cells import Fits, Rows, numbers
from spdsl.data.table import Table
from spdsl.data.words import MISSING, NO_READING

PLAIN_WAVELENGTHS = 10  # fewer numbers in a first row could as well be a sample
MOST_HEADER_ROWS = 4  # names, and then such as units, types and roles
MEASURED = re.compile(r"[<>≤≥~]? ?[-+]?[0-9.,]+ ?%?")  # a reading such as <0.1 or 12% is a bad number, not a name
SUMMARY = re.compile(
    r"(grand |sub-?)?(totals?|sum|mean|average|avg|median|min|max|sd|std|st(d|andard)?\.? ?dev(iation)?|n|count)[.:]?"
)
OTHER_ROLES = frozenset({"class", "meta", "ignore", "weight"})  # what Orange writes under a column that is no feature
MORE_HEADER = "more of the header"
SETTLE = "write `header` or `noheader` after the path (on the command line, --header or --no-header)"
SAMPLED_ROWS = 20  # from the middle of the file, where no header or footer reaches
EVEN_STEP, MOSTLY_EVEN = 0.1, 0.9  # an axis has this share of its steps that near the median; detectors may join
MOSTLY_OUTSIDE = 0.8  # of a row's entries lie beyond the others' range, if it is no sample
SUMMARY_ROWS = 8  # at the end, where a spreadsheet's totals stand
SUMMARY_ROUNDING = 1e-2  # a total may be saved with few digits


def tabulate(
    rows: Rows, mark: str, name: str, header: bool | None, fits: Fits, *, named: bool = False, transpose: bool = False
) -> Table:
    all_lines = {line for line, _ in rows}
    rows = _without_notes(rows, mark)
    if not rows:
        raise DataError(f"{name} is empty")
    grid, margin = _rectangle(rows, mark, name)
    lines, places = np.array([line for line, _ in rows]), np.arange(len(grid[0])) + margin + 1
    notes = _passed_over("row", sorted(all_lines.difference(lines)), "a title or a note")
    if transpose:
        grid, lines, places = _transposed(grid, lines, places, mark)
    row_word = "column" if transpose else "row"
    if len(grid) > len(grid[0]):  # long runs convert faster
        values = np.column_stack([numbers(column, mark) for column in zip(*grid, strict=True)])
    else:
        values = np.array([numbers(row, mark) for row in grid])
    text = np.zeros(values.shape, dtype=bool)
    for row, column in zip(*np.nonzero(np.isnan(values)), strict=True):
        text[row, column] = grid[row][column].strip().lower() not in MISSING

    named_rows = values.shape[1] > 1 and _mostly_names(grid, text)
    corner = len(grid) > 1 and values.shape[1] > 1 and grid[0][0].strip() == ""
    if guessed := header is None:
        start = int(named_rows)
        place = f"{name}, {row_word} {lines[0]}"
        header = (
            named
            or _is_titled_axis(grid[0][0], values[0, 1:])
            or _is_header(values[:, start:], text[:, start:], corner, fits, place)
        )
    top, left = int(bool(header)), int(named_rows or bool(header and corner))
    while 0 < top < min(MOST_HEADER_ROWS, len(grid) - 1) and _describes_columns(
        grid[top][left:], values[:, left:], top
    ):
        top += 1
    if header and guessed and starts_with_wavelengths(values[top:, left:]):
        hint = "delete one of the two headers; if the row is a sample, say `header` (--header)"
        raise DataError(f"{name}, {row_word} {lines[top]} looks like a second header, of wavelengths", hint=hint)
    body = [at for at in range(top, len(grid)) if not (header and _repeats_header(grid[at], grid[0], values[0]))]
    notes += _passed_over(row_word, np.delete(lines, body)[1:].tolist(), MORE_HEADER)
    if not body:
        raise DataError(f"{name} has a header but no numbers")
    table = Table(
        name,
        np.ascontiguousarray(values[body, left:]),
        columns=tuple(cell.strip() for cell in grid[0][left:]) if header else None,
        rows=tuple(grid[row][0].strip() for row in body) if left else None,
        row_title=grid[0][0].strip() if header and left else None,
        words={
            int(at): np.array([grid[row][at + left].strip() for row in body])
            for at in np.flatnonzero(text[body, left:].any(axis=0))
        },
        lines=lines[body],
        places=places[left:],
        is_transposed=transpose,
        disowned={
            at: f"the header gives it the role {cell.strip()}"
            for row in grid[2:top]
            for at, cell in enumerate(row[left:])
            if cell.strip() in OTHER_ROLES
        },
        notes=tuple(notes),
    )
    _refuse_totals(table)
    return table


def _passed_over(word: str, lines: list[int], taken_for: str) -> list[str]:
    listed = first_few(lines, 6)
    return [f"{word}{'s' * (len(lines) > 1)} {listed}: passed over as {taken_for}"] if lines else []


def _transposed(grid: list[list[str]], lines: Array, places: Array, mark: str) -> tuple[list[list[str]], Array, Array]:
    """Row numbers before the wavelengths, as pandas and R write them, must not become the header."""
    turned = [list(column) for column in zip(*grid, strict=True)]
    first, second = (numbers(column[1:], mark) for column in (turned * 2)[:2])
    skipped = int(len(turned) > 2 and counts_up(first) and (is_regular(second) or np.isnan(second).all()))
    return turned[skipped:], places[skipped:], lines


def _mostly_names(grid: list[list[str]], text: Array) -> bool:
    """Whether the first column is, below the first row."""
    below = slice(1 if len(grid) > 1 else 0, None)
    cells = [row[0].strip() for row in grid[below]]
    names = sum(
        is_text and not MEASURED.fullmatch(cell) and not NO_READING.fullmatch(cell)
        for is_text, cell in zip(text[below, 0], cells, strict=True)
    )
    return bool(2 * names > sum(map(bool, cells)))


def _repeats_header(row: list[str], header: list[str], header_values: Array) -> bool:
    """As where files were joined end to end. A few numbers may be equal by chance."""
    return row == header and (len(header) >= PLAIN_WAVELENGTHS or bool(np.isnan(header_values).any()))


def _count(row: list[str], mark: str) -> tuple[int, int]:
    """How many cells hold text, and how many hold numbers."""
    is_number = ~np.isnan(numbers(row, mark))
    return sum(row[at].strip().lower() not in MISSING for at in np.flatnonzero(~is_number)), int(is_number.sum())


def _extent(row: list[str]) -> int:
    return next(at + 1 for at in reversed(range(len(row))) if row[at].strip())


def _without_notes(rows: Rows, mark: str) -> Rows:
    """Drop titles above the table, and notes that stand apart below it."""
    if all(_count(row, mark) == (1, 0) for _, row in rows):  # one column of text, or nothing
        return rows
    typical = max((_count(row, mark) for _, row in rows[len(rows) // 2 :][:SAMPLED_ROWS]), key=lambda count: count[1])
    width, end = sum(typical), len(rows)
    while end > 1 and width > 1 and _count(rows[end - 1][1], mark) == (1, 0):
        end -= 1
    if end < len(rows) and rows[end][0] > rows[end - 1][0] + 1:
        rows = rows[:end]
    start = 0
    while start < len(rows) - 1:
        row = rows[start][1]
        row[0] = re.sub(r"^#\s+", "", row[0])
        if row[0] == "#" and _extent(row) > width:
            del row[0]
        words, figures = _count(row, mark)
        next_words, next_figures = _count(rows[start + 1][1], mark)
        header_follows = next_words > 0 and next_figures == 0 and start + 2 < len(rows)
        sparse = words + figures <= typical[1] / 2 and (figures == 0 or header_follows or len(row) < width)
        misfit = figures < words and (
            words + figures > max(width, len(rows[-1][1])) or words + figures < typical[1] - 1
        )
        apart = figures == 0 and words < typical[1] and bool(row[0].strip()) and rows[start + 1][0] > rows[start][0] + 1
        if not (words and (sparse or misfit or apart or (header_follows and (words + figures != width or width == 1)))):
            break
        start += 1
    return rows[start:]


def _rectangle(rows: Rows, mark: str, name: str) -> tuple[list[list[str]], int]:
    """Rows of one length, without empty margins; and the left margin's width."""
    grid = [row for _, row in rows]
    width = max(map(_extent, grid))
    if len(grid) > 1 and len(grid[0]) == len(grid[1]) - 1 and _names_rows([row[0] for row in grid[1:]], mark):
        grid[0] = ["", *grid[0]]  # R writes no cell above the row names
    for at in range(1, min(MOST_HEADER_ROWS, len(grid) - 1)):  # a row of units or roles may stop short
        if _count(grid[at], mark)[1]:
            break
        grid[at] = grid[at] + [""] * (width - len(grid[at]))
    for (line, _), row in zip(rows, grid, strict=True):
        if len(row) < width:
            longest = next(line for line, row in rows if _extent(row) == width)
            raise DataError(f"{name}, row {line} has {len(row)} cells, but row {longest} has {width}")
    margin = next(at for at in range(width) if any(row[at].strip() for row in grid))
    return [row[margin:width] for row in grid], margin


def _names_rows(cells: list[str], mark: str) -> bool:
    values = numbers(cells, mark)
    return bool(np.isnan(values).all() or (len(values) > 2 and np.array_equal(values, np.arange(len(values)) + 1)))


def _is_titled_axis(corner: str, values: Array) -> bool:
    """As `nm, 900, 950, 1000`."""
    return len(values) > 2 and names_an_axis(corner) and in_strict_order(values)


def _is_header(values: Array, text: Array, corner: bool, fits: Fits, place: str) -> bool:
    rows, columns = values.shape
    if rows == 1:
        return bool(text[0].all())
    first, body = values[0], values[1:]
    if columns >= PLAIN_WAVELENGTHS and 0 < (again := (body == first).all(axis=1)).sum() < len(body) / 2:
        body = body[~again]  # files were joined end to end
    numeric = np.isfinite(first)
    worded = text[0] & np.isfinite(body).any(axis=0)
    if worded.sum() >= max(1, numeric.sum()):
        return True
    ordered, apart = in_strict_order(first[numeric]), _stands_apart(first[numeric], body[:, numeric])
    if worded.any():
        if (ordered and numeric.sum() >= PLAIN_WAVELENGTHS) or apart or (ordered and _evenly_spaced(first[numeric])):
            return True
        raise DataError(f"{place} mixes text and numbers: it could be a header, or data with a bad cell", hint=SETTLE)
    if corner:
        return not np.isnan(first[0]) or (ordered and not _may_be_gap(values, fits))
    if fits(rows - 1, columns) != fits(rows, columns):
        return fits(rows - 1, columns)
    if not ordered or columns < 3:
        if apart and columns > 1 and rows > 2 and (first > 0).all():
            if columns >= PLAIN_WAVELENGTHS and _evenly_spaced(np.sort(first)):
                return True
            raise DataError(f"{place} is far from the rows below: it could be a header, or a sample", hint=SETTLE)
        return False
    if _is_second_axis(values, 1):
        return True
    if not apart and any(in_strict_order(row) for row in body[:, numeric]):
        return False
    even = _evenly_spaced(first[numeric])
    if numeric.sum() >= PLAIN_WAVELENGTHS and (apart or even):
        return True
    counts = even and np.all(first == first.round()) and np.all(np.mean(body != body.round(), axis=0) > 0.5)
    if numeric.sum() >= PLAIN_WAVELENGTHS or ((apart or counts) and rows > 2):
        raise DataError(f"{place} is numbers in strict order: it could be a header, or a sample", hint=SETTLE)
    return False


def _describes_columns(cells: list[str], values: Array, at: int) -> bool:
    """Whether a row under the header is more of it: units, types or roles, or the same axis in another unit."""
    filled = [cell.strip() for cell in cells if cell.strip().lower() not in MISSING]
    if np.isnan(values[at]).all():
        has_readings = any(re.match(r"[-+<>.]?[0-9]+(?!/)", cell) for cell in filled)
        has_words = any(cell == "-" or not NO_READING.fullmatch(cell) for cell in filled)  # a dash is also a unit
        return len(cells) > 1 and not has_readings and (has_words or (at > 1 and not "".join(cells).strip()))
    return _is_second_axis(values, at)


def _is_second_axis(values: Array, at: int) -> bool:
    """Whether the first row is wavelengths, and this one the same in another unit."""
    axis, below = values[0, np.isfinite(values[0])], values[at:, np.isfinite(values[0])]
    return (
        len(axis) >= PLAIN_WAVELENGTHS
        and is_regular(axis)
        and starts_with_wavelengths(below)
        and _stands_apart(below[0], below[1:])
    )


def starts_with_wavelengths(values: Array) -> bool:
    """Whether the first row is an axis. Saved to a few digits, neighbouring wavelengths may be equal."""
    if len(values) < 3:
        return False
    numeric = np.isfinite(values[0])
    first, body = values[0, numeric], values[1:, numeric]
    if len(first) < 3 or first[0] == first[-1]:
        return False
    if _stands_apart(first, body):
        steps = np.diff(first) * np.sign(first[-1] - first[0])
        return bool((first > 0).all() and _evenly_spaced(first)) or (
            len(first) >= PLAIN_WAVELENGTHS and (steps >= 0).all() and not any(map(in_strict_order, body))
        )
    return len(first) >= PLAIN_WAVELENGTHS and is_regular(first) and not any(map(in_strict_order, body))


def _may_be_gap(values: Array, fits: Fits) -> bool:
    """Whether an empty first cell above numbers is a missing value, not the corner of a labelled table."""
    rows, columns = values.shape
    if fits(rows, columns) != fits(rows - 1, columns - 1):
        return fits(rows, columns)
    return not (in_strict_order(values[1:, 0]) or _stands_apart(values[0, 1:], values[1:, 1:]))


def _evenly_spaced(row: Array) -> bool:
    steps = np.diff(row)
    return len(steps) > 1 and bool(
        np.mean(np.abs(steps - np.median(steps)) < EVEN_STEP * np.abs(np.median(steps))) > MOSTLY_EVEN
    )


def _stands_apart(row: Array, body: Array) -> bool:
    """Whether most of the row lies far outside its columns' ranges."""
    low, high = np.fmin.reduce(body, axis=0), np.fmax.reduce(body, axis=0)
    with np.errstate(all="ignore"):
        reach = 3 * np.maximum(high - low, np.maximum(np.abs(low), np.abs(high)) / len(body))
        return len(row) > 0 and bool(np.mean((row < low - reach) | (row > high + reach)) > MOSTLY_OUTSIDE)


def _refuse_totals(table: Table) -> None:
    count, texts = len(table.values), [*table.words.values(), *([np.array(table.rows)] if table.rows else [])]
    summaries = {
        at: text[at]
        for at in range(max(2, count - SUMMARY_ROWS), count)
        for text in texts
        if SUMMARY.fullmatch(text[at].lower())
    }
    for at, word in summaries.items():
        body = table.values[: min(summaries)]
        row, usual = table.values[at], (body.sum(axis=0), body.mean(axis=0))
        apart = _stands_apart(row[np.isfinite(row)], body[:, np.isfinite(row)])
        if apart or any(np.isclose(row, each, rtol=SUMMARY_ROUNDING).mean() >= 0.5 for each in usual):
            raise DataError(f'the row "{word}" of {table.name} sums up the others', hint="delete the summary rows")
