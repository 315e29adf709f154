"""The normal form as mathematics, in the model's own names."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array
from spdsl.conic.affine import Affine
from spdsl.model import atoms
from spdsl.model.bind import BoundModel
from spdsl.passes.form import Epigraph, NormalForm, QuadraticRow
from spdsl.passes.quadratic import Quadratic
from spdsl.passes.tidy import appearances
from spdsl.report.notation import Notation, Symbol, comparison, total
from spdsl.report.spelling import Term
from spdsl.report.tables import counted

MOST_LINES = 12  # of each kind


def form_lines(model: BoundModel, form: NormalForm) -> list[str]:
    with np.errstate(all="ignore"):
        return _Writer(model, form).lines()


def capped(lines: list[str]) -> list[str]:
    return lines[:MOST_LINES] + [f"and {len(lines) - MOST_LINES} more"] * (len(lines) > MOST_LINES)


class _Writer:
    def __init__(self, model: BoundModel, form: NormalForm) -> None:
        self.model, self.form, self.names = model, form, Notation(model, form)
        self._is_output = form.mask(
            np.concatenate([NO_INDEX, *(each.output for each in (*form.epigraphs, *form.ranks))])
        )
        self._is_used = (
            (appearances(form) > 0) | form.mask(form.inequalities.cols) | form.is_indicator | self._is_output
        )
        self._is_used[: form.own] = True

    def lines(self) -> list[str]:
        form, names = self.form, self.names
        objective = self._objective()
        constraints = [
            *self._rows(form.equalities, "=="),
            *self._rows(form.inequalities, "<="),
            *capped([self._quadratics(list(rows)) for _, rows in groupby(form.quadratics, lambda row: row.label)]),
            *capped([self._semidefinite(rows.entries) for rows in form.semidefinite]),
            *capped([self._epigraph(each) for each in (*form.epigraphs, *form.ranks)]),
            *capped(list(self._links())),
            *(["the bounds contradict each other"] if form.contradictory else []),
            *capped([line for block in names.blocks if not form.contradictory for line in self._ranges(block)]),
        ]
        added = [block for block in names.blocks[len(form.layout) :] if not self._is_unused(block)]
        declared = ", ".join(each.name + f"[{each.index.size}]" * (each.index.size > 1) for each in added)
        return [
            *[f"var {declared}  # added"] * bool(added),
            *(f"let {matrix} = {vector} * {vector}'" for matrix, vector in form.outer_products.items()),
            *objective,
            *["subject to"] * bool(constraints),
            *(f"  {line}" for line in constraints),
            *(f"{name} is {what}, worked out from the data" for name, what in names.unnamed.items()),
        ]

    def _objective(self) -> list[str]:
        function, report = self.form.objective, self.form.report
        terms = self._function(function.scaled(report.unit if report.root else report.scale))
        shape = "convex" if report.root or report.scale > 0 else "concave"
        remark = "" if function.is_linear else f"  # {'' if function.convex else 'not '}{shape}"
        if not report.root:
            return [f"{self.model.sense} {total(terms)}{remark}"]
        root = total([Term(np.sign(report.scale), "its square root"), *[Term(report.shift)] * bool(report.shift)])
        return [f"minimize {total(terms)}{remark}; the model's objective is {root}"]

    def _function(self, function: Quadratic) -> list[Term]:
        names, is_own = self.names, np.arange(self.form.size) < self.form.own
        own, linear, terms = replace(function, linear=function.linear.without(~is_own)), function.linear, []
        if not function.is_diagonal and (match := names.spelling.starting(self._values(own), whole=True)):
            terms, linear = [match.term], linear.without(is_own).with_const(match.rest)
        elif not function.is_linear:
            bare = Quadratic(Affine.constant(0.0), function.index, np.zeros(len(function.index)))
            if function.factor is not None:
                terms += self._squares(
                    Affine.from_matrix(function.factor, function.index, function.offset), function.weights
                )
            if function.matrix is not None:
                terms.append(self._written(replace(bare, matrix=function.matrix)) or self._matrix(function.index))
            for owner in np.unique(names.block_of[function.index[function.diagonal != 0]]):
                diagonal = function.diagonal * (names.block_of[function.index] == owner)
                terms.append(self._diagonal(replace(bare, diagonal=diagonal)))
        return terms + next(names.runs(linear)).terms

    def _values(self, function: Quadratic) -> Array:
        return np.array([[function.at(point) for point in self.names.spelling.points]])

    def _written(self, function: Quadratic) -> Term | None:
        match = self.names.spelling.starting(self._values(function), whole=True)
        return match.term if match and not match.rest.any() else None

    def _squares(self, rows: Affine, weights: Array) -> list[Term]:
        cuts = np.flatnonzero(np.diff(weights)) + 1
        if len(cuts) > 2:
            by = self.names.vector(weights)
            return [Term(by.factor, f"{by.bracketed}' * ({self.names.expression(rows).text}).^2")]
        parts = np.split(np.arange(len(rows)), cuts)
        texts = (self.names.expression(rows[at]).text for at in parts)
        return [
            Term(weights[at[0]], f"||{text}||_2^2" if len(at) > 1 else f"({text})^2")
            for at, text in zip(parts, texts, strict=True)
        ]

    def _matrix(self, index: Array) -> Term:
        unknowns = self._flat(index)
        return Term(
            1.0, f"{unknowns}' * {self.names.data('Q', f'a symmetric {len(index)} x {len(index)} matrix')} * {unknowns}"
        )

    def _diagonal(self, function: Quadratic) -> Term:
        index, weights = function.index[function.diagonal != 0], function.diagonal[function.diagonal != 0]
        if len(index) == 1:
            return Term(weights[0], f"{self.names.entries(index)}^2")
        if not np.ptp(weights):
            return Term(weights[0], f"||{self._flat(index)}||_2^2")
        if term := self._written(function):
            return term
        by = self.names.vector(weights)
        return Term(by.factor, f"{by.bracketed}' * {self._flat(index)}.^2")

    def _flat(self, index: Array) -> str:
        text = self.names.entries(index)
        return f"vec({text})" if text in self.form.layout and self.form.layout[text].ndim == 2 else text

    def _rows(self, rows: Affine, relation: str) -> Iterator[str]:
        left = len(rows)
        for shown, run in enumerate(self.names.runs(rows, relation), 1):
            yield (run.constraint or comparison(run.terms, relation)) + f"  # {run.rows:,} rows" * (run.rows > 1)
            if (left := left - run.rows) and shown == MOST_LINES:
                yield f"and {counted(left, 'more row')}"
                return

    def _quadratics(self, rows: list[QuadraticRow]) -> str:
        """Those that one constraint gave."""
        shape = "convex" if all(row.convex for row in rows) else "not convex"
        if len(rows) > 1:
            texts = (
                each.text
                for each in self.model.statements
                if any(one.label == rows[0].label for one in each.constraints)
            )
            return f"{next(texts, rows[0].label)}  # {len(rows):,} quadratic rows, {shape}"
        relation = "==" if rows[0].equality else "<="
        return f"{comparison(self._function(rows[0].function), relation, is_quadratic=True)}  # {shape}"

    def _semidefinite(self, entries: Affine) -> str:
        first = next(self.names.runs(entries, ">>"))
        return first.constraint or f"{self.names.expression(entries).text} >> 0"

    def _epigraph(self, each: Epigraph) -> str:
        atom, size, names = each.atom, len(each.argument), self.names
        is_entrywise = size % atom.count == 0 and np.array_equal(atom.groups, np.arange(size) % atom.count)
        if type(atom) is atoms.Maximum and is_entrywise and size <= 3 * atom.count:
            parts = (names.expression(each.argument[at]).text for at in np.arange(size).reshape(-1, atom.count))
            return f"{names.entries(each.output)} >= max({', '.join(parts)})"
        argument, remark = names.expression(each.argument), ""
        if isinstance(atom, atoms.PowerAtom):
            base = f"abs({argument.text})" if type(atom) is atoms.EvenPower else f"({argument.text})"
            text = "-" * isinstance(atom, atoms.NegativeRoot) + f"{base}.^{total([names.vector(atom.exponent)])}"
        elif isinstance(atom, atoms.Huber | atoms.SumLargest):
            setting = names.vector(atom.threshold if isinstance(atom, atoms.Huber) else atom.largest)
            text = atom.maths.format(f"{argument.text}, {total([setting])}")
        elif isinstance(atom, atoms.Magnitude):
            text = f"abs({argument.text})" if size == atom.count else f"||{argument.text}||_inf"
        else:
            text = atom.maths.format(argument.text)
        if 1 < atom.count < size:
            remark = f"  # in each of {atom.count:,} groups, from {each.label}"
        return f"{names.entries(each.output)} >= {text}{remark}"

    def _links(self) -> Iterator[str]:
        links, names = self.form.links, self.names
        pairs = names.block_of[links.variable] * len(names.blocks) + names.block_of[links.indicator]
        for pair in np.unique(pairs):
            order = np.flatnonzero(pairs == pair)[np.argsort(links.variable[pairs == pair], kind="stable")]
            variables, indicators = links.variable[order], links.indicator[order]
            block, switches = names.blocks[pair // len(names.blocks)], names.blocks[pair % len(names.blocks)]
            if block.index.ndim == 2 and np.array_equal(indicators, np.repeat(switches.index, block.index.shape[1])):
                yield f"{switches.name}[i] == 0 => {block.name}[i] == 0 for i in 1..{switches.index.size}"
            else:
                yield f"{names.entries(indicators)} == 0 => {names.entries(variables)} == 0"

    def _is_unused(self, block: Symbol) -> bool:
        """An added unknown that a later pass had no need of."""
        return not self._is_used[block.index].any()

    def _ranges(self, block: Symbol) -> Iterator[str]:
        form, index, names = self.form, np.unique(block.index), self.names
        if self._is_unused(block):
            return
        lower, upper = form.lower[index], form.upper[index]
        if self._is_output[index[0]]:  # its sign is no constraint
            lower = np.where(lower == 0, -np.inf, lower)
        kinds = np.column_stack(
            [lower == upper, form.two_valued[index], form.integer[index], lower > -np.inf, upper < np.inf]
        )
        for kind in np.unique(kinds, axis=0)[::-1]:
            is_fixed, has_two, is_whole, has_lower, has_upper = kind
            if not kind.any():
                continue
            own = (kinds == kind).all(axis=1)
            if is_fixed and (written := names.spelling.equation(names.values(Affine.of(index[own]) - lower[own]))):
                yield written
                continue
            name = names.entries(index[own])
            low, high = (
                total([names.vector(ends[own])]) if has else ""
                for ends, has in ((lower, has_lower), (upper, has_upper and not is_fixed))
            )
            if is_fixed:
                yield f"{name} == {low}"
            elif has_two:
                yield f"{name} in {{{low}, {high}}}"
            elif is_whole and low and high:
                yield f"{name} in {low}..{high}"
            else:
                limits = (
                    f"{low} <= {name} <= {high}" if low and high else f"{name} >= {low}" if low else f"{name} <= {high}"
                )
                yield " and ".join([f"{name} integer"] * bool(is_whole) + [limits] * bool(low or high))
