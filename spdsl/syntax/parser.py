"""Text to statements. Lark's exceptions stop here."""

import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args
from lark.lark import PostLex

from spdsl.base.errors import LimitError, ModelError, Source, Span
from spdsl.base.files import resource_dir
from spdsl.base.limits import MAX_MODEL_BYTES
from spdsl.syntax import layout, tree
from spdsl.syntax.mistakes import syntax_error

# What word processors and PDFs make of ASCII, one character for one so that columns stay true.
PASTED = str.maketrans(
    "\u2212\u2013\u2018\u2019\u2032\u201c\u201d\u00d7\u00b7\u22c5\u2217\ufeff\u200b", "--'''\"\"****  "
)
RELATIONS = {"≤": "<=", "≥": ">=", "≠": "!=", "⪰": ">>", "⪯": "<<", "≽": ">>", "≼": "<<"}
NORMS = ("0", "1", "2", "inf", "F", "*")

_source: ContextVar[Source] = ContextVar("source")


def parse(text: str, name: str = "<model>") -> tuple[tree.Syntax, ...]:
    if len(text) > MAX_MODEL_BYTES:
        raise model_too_long(name)
    source = Source(name, text.replace("\r\n", "\n").replace("\r", "\n") + "\n")
    _source.set(source)
    try:
        return _parser().parse(source.text.translate(PASTED))  # type: ignore[return-value]
    except UnexpectedToken as error:
        span = _span(error.token)
        if error.token.type == "$END":
            span = Span(source, span.end, span.end)
        raise syntax_error(source, span.start, span.end, set(error.expected)) from None
    except UnexpectedCharacters as error:
        start = error.pos_in_stream or 0
        raise syntax_error(source, start, start + 1, set()) from None


def model_too_long(name: str) -> LimitError:
    limit = MAX_MODEL_BYTES // 10**6
    return LimitError(
        f"{name} is over the {limit} MB limit for a model", hint='keep data in files: param A from "A.csv"'
    )


@cache
def _parser() -> Lark:
    grammar = (resource_dir("grammars") / "spd.lark").read_text(encoding="utf-8")
    # The tables are a pickle, so they are kept beside the bytecode and never in a shared temporary folder.
    tables = str(Path(__file__).with_name("__pycache__") / "spd.lark.tables")
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_Layout(), transformer=_Builder(), cache=tables)


class _Layout(PostLex):
    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return layout.statements(stream, _source.get())


def _span(first: Any, last: Any = None) -> Span:
    span = layout.span_of(first, _source.get()) if isinstance(first, Token) else first.span
    return span if last is None else span.to(_span(last))


def _nodes(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(part for part in parts if not isinstance(part, Token))


@v_args(inline=True)
class _Builder(Transformer[Token, Any]):
    """One method for each rule of the grammar."""

    def start(self, *statements: tree.Syntax) -> tuple[tree.Syntax, ...]:
        return statements

    def param(self, declared: tree.Declared, attributes: Any, origin: tree.Syntax | None = None) -> tree.Param:
        return tree.Param(declared.span, declared, attributes, origin)

    def default(self, value: tree.Syntax) -> tree.Syntax:
        return value

    def file(self, path: Token, *options: tuple[str, Any]) -> tree.File:
        def all_of(kind: str) -> tuple[Any, ...]:
            return tuple(item for name, items in options if name == kind for item in items)

        header = next(reversed(all_of("header")), None)
        return tree.File(_span(path), self.string(path).value, header, *map(all_of, ("columns", "exclude", "where")))

    def header(self, word: Token) -> tuple[str, Any]:
        return "header", [word == "header"]

    def columns(self, *names: Token) -> tuple[str, Any]:
        return "columns", [self.string(name) for name in names]

    def exclude(self, *names: Token) -> tuple[str, Any]:
        return "exclude", [self.string(name) for name in names]

    def where(self, column: Token, relation: Token, value: tree.Syntax) -> tuple[str, Any]:
        name = self.string(column).value
        return "where", [tree.Where(_span(column, value), name, RELATIONS.get(relation, str(relation)), value)]

    def var(self, *parts: Any) -> tree.Var:
        return tree.Var(parts[0].span, parts[:-1], parts[-1])

    def declared(self, name: Token, *dimensions: tree.Syntax) -> tree.Declared:
        return tree.Declared(_span(name), str(name), dimensions)

    def attributes(self, *words: Token) -> tuple[tree.Name, ...]:
        return tuple(self.name(word) for word in words)

    def let(self, name: Token, value: tree.Syntax) -> tree.Let:
        return tree.Let(_span(name), str(name), value)

    def objective(self, sense: Token, value: tree.Syntax) -> tree.Objective:
        return tree.Objective(_span(sense, value), str(sense), value)

    def subject_to(self, *parts: Any) -> tree.SubjectTo:
        return tree.SubjectTo(_span(parts[0], parts[1]), next(iter(_nodes(parts)), None))

    def constraint(
        self, name: Token | None, body: Any, loops: tuple[tree.Loop, ...] | None
    ) -> tree.ConstraintStatement:
        return tree.ConstraintStatement(body.span, str(name) if name else None, body, loops or ())

    def comparison(self, *parts: Any) -> tree.Relation:
        relations = tuple(tree.Name(_span(token), RELATIONS.get(token, str(token))) for token in parts[1::2])
        return tree.Relation(_span(parts[0], parts[-1]), parts[::2], relations)

    def membership(self, operand: tree.Syntax, *parts: Any) -> tree.Membership:
        values = parts[-1] if isinstance(parts[-1], tree.Range) else _nodes(parts)
        return tree.Membership(_span(operand, parts[-1]), operand, values)

    def implication(self, condition: tree.Condition, consequence: tree.Condition) -> tree.Implication:
        return tree.Implication(_span(condition, consequence), condition, consequence)

    def loops(self, *loops: tree.Loop) -> tuple[tree.Loop, ...]:
        return loops

    def loop(self, name: Token, values: tree.Syntax, condition: tree.Condition | None) -> tree.Loop:
        return tree.Loop(_span(name), str(name), values, condition)

    def condition(self, *parts: tree.Condition) -> tree.Junction:
        return tree.Junction(_span(parts[0], parts[-1]), parts, needs_all=False)

    def both(self, *parts: tree.Condition) -> tree.Junction:
        return tree.Junction(_span(parts[0], parts[-1]), parts, needs_all=True)

    def range(self, first: tree.Syntax, last: tree.Syntax) -> tree.Range:
        return tree.Range(_span(first, last), first, last)

    def sum(self, *parts: Any) -> tree.Addition:
        signs = (1.0, *(1.0 if sign == "+" else -1.0 for sign in parts[1::2]))
        return tree.Addition(_span(parts[0], parts[-1]), parts[::2], signs)

    def factors(self, *parts: Any) -> tree.Product:
        return tree.Product(_span(parts[0], parts[-1]), parts[::2], tuple(map(str, parts[1::2])))

    def signed(self, sign: Token, operand: tree.Syntax) -> tree.Syntax:
        factor = 1.0 if sign == "+" else -1.0
        if isinstance(operand, tree.Number):
            return tree.Number(_span(sign, operand), factor * operand.value)
        return tree.Addition(_span(sign, operand), (operand,), (factor,))

    def raised(self, base: tree.Syntax, operator: Token, exponent: tree.Syntax) -> tree.Exponentiation:
        return tree.Exponentiation(_span(base, exponent), base, exponent, entrywise=operator == ".^")

    def transposed(self, operand: tree.Syntax, mark: Token) -> tree.Transpose:
        return tree.Transpose(_span(operand, mark), operand)

    def indexed(self, operand: tree.Syntax, *parts: Any) -> tree.Index:
        return tree.Index(_span(operand, parts[-1]), operand, _nodes(parts))

    def everything(self, colon: Token) -> tree.Everything:
        return tree.Everything(_span(colon))

    def number(self, digits: Token) -> tree.Number:
        if math.isinf(value := float(digits)):
            raise ModelError("this number is too large", _span(digits))
        return tree.Number(_span(digits), value)

    def missing(self, mark: Token) -> tree.Number:
        return tree.Number(_span(mark), math.nan)

    def string(self, quoted: Token) -> tree.String:
        span = _span(quoted)
        return tree.String(span, span.source.text[span.start + 1 : span.end - 1])

    def name(self, word: Token) -> tree.Name:
        return tree.Name(_span(word), str(word))

    def bracketed(self, opening: Token, inner: tree.Syntax, closing: Token) -> tree.Syntax:
        return replace(inner, span=_span(opening, closing))

    def call(self, function: Token, *parts: Any) -> tree.Call:
        return tree.Call(_span(function, parts[-1]), str(function), _nodes(parts))

    def generator(self, function: Token, _: Token, body: tree.Syntax, loops: Any, closing: Token) -> tree.Call:
        return tree.Call(_span(function, closing), str(function), (body,), loops)

    def norm(self, opening: Token, operand: tree.Syntax, closing: Token) -> tree.Norm:
        if (kind := closing[3:]) not in NORMS:
            raise ModelError(f"there is no norm _{kind}", _span(closing), "the norms are _0, _1, _2, _inf, _F and _*")
        return tree.Norm(_span(opening, closing), operand, kind)

    def matrix(self, *parts: Any) -> tree.Concatenation:
        return tree.Concatenation(_span(parts[0], parts[-1]), _nodes(parts))

    def row(self, *entries: tree.Syntax) -> tuple[tree.Syntax, ...]:
        return entries
