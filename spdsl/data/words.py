"""What a cell that is not a number says: nothing, a date, a reading that was badly saved, or a word."""

import re
from collections import Counter
from collections.abc import Iterable

MISSING = frozenset({"", "?", "na", "n/a", "nan", "#n/a"})
# These say that there is no number either, but could be a word of the user's own, so they are never read as a gap.
NO_READING = re.compile(r"-+|\.|n\.? ?[adm]\.?|<na>|null|missing|bdl|<? ?lo[dq]|#[a-z/0]+[!?]", re.IGNORECASE)

_NAME = r"[^\W\d]{3,9}\.?"  # of a month or a weekday, in any language
_DAY = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.](\d{2}|\d{4})|\d{4}[-/]\d{2}|\d{1,2}/\d{4}"
    rf"|\d{{1,2}}\.?[- /]?{_NAME}[- /,]*(\d{{2}}|\d{{4}})|{_NAME} \d{{1,2}},? \d{{4}}|\d{{1,2}}-{_NAME}"
)
_TIME = r"\d{1,2}:\d{2}(:\d{2}([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d{2}:?\d{2})?"
DATE = re.compile(rf"({_NAME},? )?({_DAY})([ t,]+{_TIME})?|{_TIME}", re.IGNORECASE)
# A number with a mark before it or a unit after it: <0.1, $3, (2.5), 12%, 5 mg/m3, 1.2 ± 0.1.
READING = re.compile(r"[<>≤≥~$€£(= ]*[-+\u2212]?[$€£]?[.,]?\d[\d.,' \u00a0\u202f]*(?P<unit>[^\d/:-].*|-)?")
MOST = 0.8  # of a column's cells: the rest may be slips or remarks


def are_dates(cells: Iterable[str]) -> bool:
    filled = _filled(cells)
    return bool(filled) and sum(bool(DATE.fullmatch(cell)) for cell in filled) >= MOST * len(filled)


def are_readings(cells: Iterable[str]) -> bool:
    """Whether text stands where numbers were meant. Names such as `5% mix a` and `7B` differ in what follows."""
    filled = _filled(cells)
    absent = sum(bool(NO_READING.fullmatch(cell)) and cell.strip("-") != "" for cell in filled)
    units = Counter(
        re.sub(r"[\d.,\s]", "", match["unit"] or "") for match in map(READING.fullmatch, filled) if match is not None
    )
    return bool(filled) and absent + max(units.values(), default=0) >= MOST * len(filled) and not are_dates(filled)


def _filled(cells: Iterable[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in MISSING]
