"""The post-lexer: which line ends end a statement, and the faults that only layout shows."""

from collections.abc import Iterable, Iterator

from lark import Token

from spdsl.base.errors import LimitError, ModelError, Source, Span
from spdsl.base.limits import MAX_NESTING

CLOSERS = {"(": ")", "[": "]", "{": "}", "||": "||_2"}
CONTINUERS = {"+", "-", "*", "/", ".*", "^", ".^", ",", "=", ".."}
# No name can follow a value, so there these are words of the language. Elsewhere a model may use them as its own names.
JOINING_WORDS = {"if": "_IF", "and": "_AND", "or": "_OR"}
CONTINUING_TYPES = {"COMPARE", "RELATION", "_IMPLIES", *JOINING_WORDS.values()}
STATEMENT_STARTS = {"param", "var", "let", "minimize", "maximize", "subject"}


def span_of(token: Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def ends_value(token: Token | None) -> bool:
    return token is not None and (
        token.type in ("NAME", "NUMBER", "STRING", "NORM_CLOSE") or token.value in (")", "]", "'", "?")
    )


def statements(tokens: Iterable[Token], source: Source) -> Iterator[Token]:
    """The tokens, without the line ends inside brackets or after an operator."""
    opened: list[tuple[Token, bool]] = []  # each open bracket, and whether it starts a matrix
    previous: Token | None = None
    for token in tokens:
        text = token.value
        if token.type == "_NL":
            if opened or (previous and (previous.value in CONTINUERS or previous.type in CONTINUING_TYPES)):
                continue
        elif text in JOINING_WORDS and ends_value(previous):
            token = token.update(type=JOINING_WORDS[text])
        elif text == "||" and ends_value(previous) and opened and opened[-1][0] == "||":
            raise ModelError(
                "a norm needs a subscript", span_of(token, source), "write ||x||_2, _1, _0, _inf, _F or _*"
            )
        elif text in CLOSERS:
            opened.append((token, text == "[" and not ends_value(previous)))
            if len(opened) > MAX_NESTING:
                raise LimitError(f"brackets are nested more than {MAX_NESTING} deep", span_of(token, source))
        elif text in (")", "]", "}") or token.type == "NORM_CLOSE":
            del opened[-1:]
        elif opened and text in STATEMENT_STARTS and previous and previous.line != token.line:
            break
        elif opened and opened[-1][1] and text in "+-" and ends_value(previous):
            _refuse_loose_sign(span_of(token, source))
        previous = token
        yield token
    if opened:
        bracket = opened[-1][0]
        raise ModelError(f"this {bracket} is never closed", span_of(bracket, source), f"add {CLOSERS[bracket]}")


def _refuse_loose_sign(sign: Span) -> None:
    text = sign.source.text
    if text[sign.start - 1].isspace() and not text[sign.end].isspace():
        raise ModelError(
            "in a matrix, this sign could start an entry or continue one",
            sign,
            "separate entries with , and rows with ; or put a space after the sign",
        )
