"""Names for a normal form's unknowns, and its affine functions as terms in those names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from spdsl.base.arrays import Array, Labels, peak
from spdsl.conic.affine import Affine
from spdsl.model.bind import BoundModel
from spdsl.passes.form import NormalForm
from spdsl.report.spelling import SAME, Match, Spelling, Term

FEW = 8  # numbers or terms that are written out
LOOK_AHEAD = 50  # rows in which the start of a written expression is looked for


@dataclass(frozen=True, eq=False)
class Symbol:
    """A variable of the model, or a run of added unknowns that play one part."""

    name: str
    index: Array
    labels: tuple[Labels, Labels] = (None, None)


@dataclass(frozen=True, eq=False)
class RowRun:
    """Neighbouring rows that are written as one vector."""

    rows: int
    terms: list[Term]
    constraint: str | None = None  # in the user's words, if the rows are just that


class Notation:
    def __init__(self, model: BoundModel, form: NormalForm) -> None:
        self.form, self.spelling = form, Spelling(model, form)
        self._taken = {*model.variables, *model.parameters, *model.lets, *model.dimensions}
        self.unnamed: dict[str, str] = {}  # data that the passes worked out, and what each is
        self.blocks = [Symbol(name, index, model.labels[name]) for name, index in form.layout.items()]
        self.blocks += self._added_blocks()
        self.block_of, self.place = np.zeros((2, form.size), dtype=np.intp)
        for number, block in enumerate(self.blocks):
            self.block_of[block.index] = number
            self.place[block.index.ravel()[::-1]] = np.arange(block.index.size)[::-1]
        self._is_own = np.arange(form.size) < form.own

    def _added_blocks(self) -> list[Symbol]:
        form, links = self.form, self.form.links
        letters, kinds = np.full(form.size, "v"), np.zeros(form.size)
        for number, index in enumerate(
            [*form.layout.values(), *(each.output for each in (*form.epigraphs, *form.ranks))]
        ):
            letters[index], kinds[index] = "t", number
        letters[form.discrete] = "q"
        letters[links.variable] = np.where((form.lower >= 0)[links.variable], "s", "e")
        letters[links.indicator], kinds[links.indicator] = "u", kinds[links.variable] - (links.variable >= form.own)
        kinds[links.indicator] += 0.5 * (np.bincount(links.indicator)[links.indicator] > 1)  # of a group
        is_new = (letters[1:] != letters[:-1]) | (kinds[1:] != kinds[:-1])
        cuts = np.unique([form.own, *(1 + form.own + np.flatnonzero(is_new[form.own :])), form.size])
        uses = Counter(letters[cuts[:-1]].tolist())
        return [Symbol(self._fresh(str(letters[a]), uses[letters[a]] > 1), np.arange(a, b)) for a, b in pairwise(cuts)]

    def _fresh(self, letter: str, numbered: bool = True) -> str:
        number = int(numbered)
        while (name := f"{letter}{number or ''}") in self._taken:
            number += 1
        self._taken.add(name)
        return name

    def data(self, letter: str, what: str) -> str:
        self.unnamed[name := self._fresh(letter)] = what
        return name

    def vector(self, values: Array) -> Term:
        """A number, if they are all the same."""
        if np.ptp(values) <= SAME * peak(values):
            return Term(float(values[0]), is_data=True)
        if term := self.spelling.vector(values):
            return term
        sign = -1.0 if (values <= 0).all() else 1.0
        if len(values) <= FEW:
            return Term(sign, f"[{'; '.join(map(number, sign * values))}]", is_data=True)
        return Term(sign, self.data("c", f"a vector of {len(values)}"), is_data=True)

    def entries(self, unknowns: Array) -> str:
        """Some unknowns, in this order."""
        owners = self.block_of[unknowns]
        if (owners != owners[0]).any():
            if (np.diff(owners) >= 0).all():
                return f"[{'; '.join(self.entries(unknowns[owners == each]) for each in np.unique(owners))}]"
            return f"[{'; '.join(self.blocks[each].name for each in np.unique(owners))}][{self._list(unknowns)}]"
        block, places = self.blocks[owners[0]], self.place[unknowns]
        if block.index.size == 1 or any(np.array_equal(unknowns, each(block.index)) for each in (np.ravel, np.unique)):
            return block.name
        if (places == places[0]).all():
            place = zip(np.unravel_index(places[0], block.index.shape), block.labels, strict=False)
            return f"{block.name}[{', '.join(_quoted(labels[at]) if labels else str(at + 1) for at, labels in place)}]"
        if block.index.ndim == 2:
            if np.array_equal(unknowns, block.index.diagonal()):
                return f"diag({block.name})"
            return f"{block.name}[{self._list(unknowns)}]"
        if (np.diff(places) == 1).all():
            return f"{block.name}[{places[0] + 1}..{places[-1] + 1}]"
        if (term := self.spelling.vector(places + 1.0)) and term.factor == 1:
            return f"{block.name}[{term.text}]"
        return f"{block.name}[{(places + 1).tolist() if len(places) <= 2 * FEW else self._list(unknowns)}]"

    def _list(self, unknowns: Array) -> str:
        return self.data("i", f"a list of {len(unknowns)} places")

    def expression(self, rows: Affine) -> Term:
        texts: list[str] = []
        for run in self.runs(rows):
            if run.rows == len(rows):
                return Term(
                    1.0, total(run.terms), len(run.terms) > 1 or any(t.is_sum or t.factor < 0 for t in run.terms)
                )
            if len(texts) == FEW:
                return Term(1.0, f"[{'; '.join(texts)}; ...]")
            texts.append(total(run.terms))
        return Term(1.0, f"[{'; '.join(texts)}]")

    def runs(self, rows: Affine, relation: str | None = None) -> Iterator[RowRun]:
        rows, start = rows.merged(), 0
        values, added, pattern = (
            self.values(rows.without(~self._is_own)),
            rows.without(self._is_own),
            self._patterns(rows),
        )
        added_pattern = self._patterns(added)
        while start < len(rows):
            stop = _end_of_run(added_pattern, start)
            match = self.spelling.starting(values[start:stop], None if added_pattern[start] else relation)
            if match:
                stop = start + len(match.rest)
            else:
                limit, stop = stop, _end_of_run(pattern, start)
                ahead = range(start + 1, min(stop, start + LOOK_AHEAD))
                found = ((at, self.spelling.starting(values[at:limit])) for at in ahead)
                stop = next((at for at, later in found if later and (len(later.rest) > 1 or at == stop - 1)), stop)
                if stop - start <= FEW and rows.row_counts()[start] > FEW / 2:  # no matrix is needed for so few
                    stop = start + 1
            yield self._run(rows[np.arange(start, stop)], match)
            start = stop

    def values(self, rows: Affine) -> Array:
        return np.column_stack([rows.at(point) for point in self.spelling.points])

    def _patterns(self, rows: Affine) -> Array:
        """For each row, a code for the blocks that it uses, and for its sign wherever it has just one entry of one."""
        count = len(self.blocks)
        pairs, first, uses = np.unique(
            rows.rows * count + self.block_of[rows.cols], return_index=True, return_counts=True
        )
        is_vector = np.array([block.index.size > 1 for block in self.blocks])[pairs % count]
        codes = 3 * (pairs % count) + np.where((uses == 1) & is_vector, 1 + (rows.vals[first] > 0), 0)
        return np.bincount(pairs // count, np.sqrt(np.pi + codes), len(rows))

    def _run(self, rows: Affine, match: Match | None) -> RowRun:
        if match and match.written.relation:
            return RowRun(len(rows), [], match.written.text)
        left, terms = (rows.without(self._is_own), [match.term]) if match else (rows, [])
        for owner in np.unique(self.block_of[left.cols]):
            terms += self._terms(
                left.without(self.block_of != owner).with_const(np.zeros(len(rows))), self.blocks[owner]
            )
        const = match.rest if match else rows.const
        return RowRun(len(rows), terms + ([self.vector(const)] if const.any() else []))

    def _terms(self, rows: Affine, block: Symbol) -> list[Term]:
        """Of rows that have no constant, and use only this block."""
        match = self.spelling.starting(self.values(rows), whole=True) if self._is_own[rows.cols[0]] else None
        if match and not match.rest.any():
            return [match.term]
        counts, width = rows.row_counts(), block.index.size
        if width == 1:
            weights = self.vector(rows.dense(block.index.ravel())[:, 0])
            return [Term(weights.factor, f"{weights.bracketed} * " * bool(weights.text) + block.name)]
        if len(rows) == 1 and rows.count > 1:
            is_whole = np.array_equal(rows.cols, block.index.ravel())
            if not np.ptp(rows.vals) and (is_whole or rows.count > 2):
                summed = self.entries(rows.cols)
                return [Term(rows.vals[0], f"trace({block.name})" if summed.startswith("diag(") else f"sum({summed})")]
            if rows.count > FEW or (is_whole and self.spelling.vector(rows.vals)):
                weights = self.vector(rows.vals)
                return [Term(weights.factor, f"{weights.bracketed}' * {self.entries(rows.cols)}")]
        if not np.ptp(counts) and counts[0] <= (FEW if len(rows) == 1 else 2):
            columns = zip(rows.cols.reshape(len(rows), -1).T, rows.vals.reshape(len(rows), -1).T, strict=True)
            pairs = ((self.vector(vals), self.entries(cols)) for cols, vals in columns)
            return [Term(by.factor, f"{by.bracketed} .* " * bool(by.text) + entries) for by, entries in pairs]
        sign, unknowns = (
            -1.0 if (rows.vals < 0).all() else 1.0,
            f"vec({block.name})" if block.index.ndim == 2 else block.name,
        )
        return [Term(sign, f"{self.data('C', f'a {len(rows)} x {width} matrix')} * {unknowns}")]


def _end_of_run(codes: Array, start: int) -> int:
    return start + int(np.argmax(np.append(codes[start:] != codes[start], True)))


def _quoted(label: str) -> str:
    return f'"{label}"'


def number(value: float) -> str:
    return f"{value + 0.0:.6g}"


def total(terms: Sequence[Term]) -> str:
    text = ""
    for term in terms:
        size = number(abs(term.factor))
        is_bare = size == "1" and term.factor > 0 and not (text and term.text.startswith("-"))
        own = term.text if is_bare else term.bracketed
        own = size if not own else own if size == "1" else f"{size} * {own}"
        text += f" {'-' if term.factor < 0 else '+'} {own}" if text else "-" * bool(term.factor < 0) + own
    return text or "0"


def comparison(terms: Sequence[Term], relation: str, is_quadratic: bool = False) -> str:
    """The terms add up to zero, or to at most zero. Unknowns come first, and no term needs a minus sign but data."""
    if len(unknown := [term for term in terms if not term.is_data]) == 1 or is_quadratic:
        terms = [replace(term, factor=term.factor / abs(unknown[0].factor)) for term in terms]
    turned = [replace(term, factor=-term.factor) for term in terms]
    if not any(term.factor > 0 and not term.is_data for term in terms):
        terms, turned, relation = turned, list(terms), relation.replace("<", ">")
    left = [term for term in terms if term.factor > 0 and not term.is_data]
    right = [term for term in turned if term.factor > 0 or term.is_data]
    return f"{total(left)} {relation} {total(right)}"
