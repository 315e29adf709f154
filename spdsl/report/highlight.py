"""A Pygments lexer for .spd files."""

from typing import Any, ClassVar

from pygments.lexer import RegexLexer, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from spdsl.model.functions import FUNCTIONS
from spdsl.syntax.layout import JOINING_WORDS
from spdsl.syntax.mistakes import KEYWORDS


class SpdLexer(RegexLexer):
    name = "spdsl"
    aliases: ClassVar[list[str]] = ["spd", "spdsl"]
    filenames: ClassVar[list[str]] = ["*.spd"]
    tokens: ClassVar[dict[str, list[Any]]] = {
        "root": [
            (r"\s+", Whitespace),
            (r"#.*", Comment.Single),
            (r'"[^"\n]*"', String),
            (words(KEYWORDS, suffix=r"\b"), Keyword),
            (words(tuple(JOINING_WORDS), prefix=r"(?<=[\w)\]'\"] )", suffix=r"\b"), Keyword),
            (words(tuple(FUNCTIONS), suffix=r"(?=\s*\()"), Name.Builtin),
            (r"[^\W\d]\w*", Name),
            (r"\.[.*^]|\|\|(_\*|_\w+)?|[-+*/^'=<>!?≤≥≠⇒⟹⪰⪯≽≼\u2212]", Operator),
            (r"([0-9]+(\.[0-9]+)?|\.[0-9]+)([eE][+-]?[0-9]+)?", Number),
            (r"[()\[\]{},;:]", Punctuation),
        ]
    }
