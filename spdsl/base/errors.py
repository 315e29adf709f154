"""Errors as data (a place, a message, a hint) and their one renderer."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

SHOWN_WIDTH = 160  # characters of a line around a mistake, since a line may hold a whole matrix
SLIP_LIKENESS = 0.75  # three letters in four; two in three also pairs unrelated names, such as inv and snv
# Control characters but for tab and line feed, and the marks that reorder a line.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` up to `end` of a source."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def full_text(self) -> str:
        """On one line, and without comments."""
        uncommented = re.sub(r'("[^"\n]*")|#.*', r"\1", self.source.text[self.start : self.end])
        return " ".join(uncommented.split())

    @property
    def text(self) -> str:
        """The spanned text on one line, shortened to fit in a message."""
        words = " ".join(self.source.text[self.start : min(self.end, self.start + 400)].split())
        return words if len(words) <= 60 else words[:57] + "..."

    def to(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)

    def excerpt(self) -> str:
        """The span's first line with carets under it."""
        text = self.source.text
        first = max(self.start - self.column + 1, self.start - SHOWN_WIDTH // 2)
        line = text[first : first + SHOWN_WIDTH].split("\n")[0].replace("\t", " ")
        offset = self.start - first
        return f"  {printable(line)}\n  {' ' * offset}{'^' * max(1, min(self.end - self.start, len(line) - offset))}"


class SpdslError(Exception):
    """Any fault that spdsl reports on purpose."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message, self.span, self.hint = message, span, hint

    def __str__(self) -> str:
        lines = [f"error: {printable(self.message)}"]
        if span := self.span:
            lines = [f"{printable(span.source.name)}:{span.line}:{span.column}: {lines[0]}", span.excerpt()]
        return "\n".join(lines + ([f"hint: {printable(self.hint)}"] if self.hint else []))

    def to_dict(self) -> dict[str, Any]:
        place: dict[str, Any] = dict.fromkeys(("file", "line", "column", "end_line", "end_column"))
        if span := self.span:
            end = Span(span.source, span.end, span.end)
            place = dict(zip(place, (span.source.name, span.line, span.column, end.line, end.column), strict=True))
        return {**place, "message": self.message, "hint": self.hint}


class ModelError(SpdslError, ValueError):
    """A fault in the model's text, or in the options it is solved with."""


class DataError(SpdslError, ValueError):
    """A fault in a data file or value."""


class SolveError(SpdslError):
    """A solver failed and nothing could stand in for it."""


class WorkerLostError(SolveError):
    """A worker or a scheduler went away. Of a sweep or a comparison, `finished` holds the rows that were done."""

    finished: Any = None


class LimitError(ModelError):
    """The job would pass a stated limit."""


def printable(text: str) -> str:
    """Users' text with control characters replaced, so that it cannot drive a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def without_controls(text: str) -> str:
    """Whole lines, made safe for a terminal. Unlike `printable`, it keeps their layout and every kind of space."""
    return CONTROLS.sub("\ufffd", text)


def first_few(words: Sequence[object], most: int) -> str:
    return ", ".join(map(str, words[:most])) + ", ..." * (len(words) > most)


def suggestion(word: str, choices: Iterable[str]) -> str | None:
    """A hint that names the choice of which the word is plausibly a slip, or else lists the first few."""
    by_lower_case, typed = {choice.lower(): choice for choice in choices}, word.lower()[:100]
    for close in difflib.get_close_matches(typed, by_lower_case, n=5):
        reordered_or_cut = sorted(typed) == sorted(close) or typed.startswith(close) or close.startswith(typed)
        if reordered_or_cut or difflib.SequenceMatcher(None, close, typed).ratio() >= SLIP_LIKENESS:
            return f"did you mean {by_lower_case[close]}?"
    names = list(by_lower_case.values())
    return f"known: {first_few(names, 12)}" if names else None
