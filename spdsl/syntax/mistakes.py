"""Syntax errors in plain words, with the fix for habits from other languages."""

import re
from difflib import get_close_matches

from spdsl.base.errors import ModelError, Source, Span

KEYWORDS = (
    *("param", "var", "let", "minimize", "maximize", "subject", "to", "from", "columns", "except", "where"),
    *("header", "noheader", "for", "in", "nonneg", "integer", "symmetric", "psd", "partial", "binary"),
)

CONDITION = "write z == 1 => x <= 2"
MEMBERSHIP = "write q in 0..20 for whole numbers, x in {-1, 1} for a set, or 0 <= x <= 1 for an interval"
# Each pattern is tried around the place where parsing stopped; its group must touch that place.
HABITS = (
    (r"(@)", "@ is not an operator", "* is the matrix product: write x' * y for an inner product"),
    (r"(\*\*)", "** is not an operator", "write x^2, or x.^2 for a vector"),
    (r"(\.T\b)", ".T is not an operator", "write x' for the transpose"),
    (r"(\./)", "./ is not an operator", "/ divides entrywise by data"),
    (r"\b(?:cp|np|cvx|cvxpy|numpy)(\.)", "functions have no module prefix", "write sum(x), not cp.sum(x)"),
    (r"\b[0-9]+(\.)(?![.0-9*^])", "a number cannot end in a point", "write 1 or 1.0"),
    (r"(<=>|<->|\biff\b)", "there is no two-way condition", "write one line for each way, with =>"),
    (r"(==>|->|\bimplies\b|\bthen\b)", "a condition is followed by =>", CONDITION),
    (r"=>.*(=>)", "a constraint has at most one =>", "join conditions with and: z == 1 and y == 1 => x == 0"),
    (r"(=<)", "this comparison is written the other way round", "write <="),
    (r"(=>)", "=> must follow a whole comparison, outside any brackets", f"to compare, write >=; else {CONDITION}"),
    (r"(&&?)", "& is not an operator", "write and"),
    (r"(?:<|>|=)[^|]*?(\|\|)\s", "|| starts a norm", "between constraints, write or"),
    (r"(\bnot\s+)", "there is no `not`", "turn the comparison round: z == 0, x != 0 or x > 1"),
    (r"(~=|<>)", "this is not an operator", "write != in a condition; card(x) counts nonzero entries"),
    (r"(!=)", "!= cannot be used in an expression", "count nonzero entries with card(x)"),
    (r"\{[^}]*?(\.\.)", "a range takes no braces", "write q in 0..20"),
    (r"(?<!\|)(\|)(?!\|)", "single bars are not an operator", "write abs(x), or ||x||_2 for a norm"),
    (r"(%|//)", "this does not start a comment", "comments start with #"),
    (r"^\s*(s\.t\.|st\b|s\.t\b)", "constraints follow `subject to`", "write subject to"),
    (r"(\")[^\"]*$", "this string is never closed", 'add a closing "'),
    (r"\bfrom\s+(\S)", "a path goes in double quotes", 'write from "data.csv"'),
    (r"(?:\[[^\]]*|\bin\s+)\w+\s*(:)\s*\w", "a range is written with two points", "write 1..n"),
    (r"(;)\s*$", "a statement does not end in ;", "remove it"),
    (r"\b[0-9.]+\s*([^\W\d]\w*|\()", "an operator is missing", "write 2 * x, with the *"),
)
COMPARISON = r"(?:<=|>=|==|[<>≤≥])"
CONDITIONAL = re.compile(rf"\b(if|when|unless)\b[\s(|]*(?:\w+\()?([^\W\d]\w*).*?(?:{COMPARISON}|!=)")
SIDE = r"(?:[^()<>=≤≥]|\([^()]*\))+"
COUNTED_COMPARISON = re.compile(rf"\b(?:sum|card)\s*\(({SIDE})({COMPARISON})({SIDE}?)(?:\sfor\s[^()]*)?\)")


def syntax_error(source: Source, start: int, end: int, expected: set[str]) -> ModelError:
    """The error for an unexpected token or character at `start`."""
    text, span = source.text, Span(source, start, end)
    line_start = max(text.rfind("\n", 0, start) + 1, start - 200)
    line = text[line_start : start + 200].split("\n")[0]
    found = text[start:end]
    if error := _logic_in_words(source, line, line_start, start):
        return error
    if found == "if":
        return ModelError("`if` belongs to a loop, once", span, "write for i in 1..n if i != j and c[i] > 0")
    if found in ("and", "or"):
        hint = "write x == 0 or x == 1; a set or a range goes on a line of its own"
        return ModelError(f"`{found}` joins whole comparisons, in a constraint or after a loop's `if`", span, hint)
    if joining := re.match(r"\s*(and\s|or\s|=>)", line):
        place = Span(source, line_start + joining.start(1), line_start + joining.start(1) + len(joining[1].strip()))
        return ModelError(f"a line cannot start with {place.text}", place, "end the line before with it")
    if found == "in" and re.search(r"^\s*var\s+\w|=>|\bor\b", line[: start - line_start]) and " for " not in line:
        hint = "write q in 0..20 on its own line, after `subject to`; in logic, write 0 <= q <= 20 for an integer q"
        return ModelError("`in` makes a constraint of its own", span, hint)
    for pattern, message, hint in HABITS if found not in KEYWORDS else ():
        for match in re.finditer(pattern, line):
            if match.start(1) <= start - line_start <= match.end(1):
                return ModelError(message, Span(source, line_start + match.start(1), line_start + match.end(1)), hint)
    first_word = re.match(r"\s*([^\W\d]\w*)\s+[\w|(]", line)
    if first_word and first_word[1] not in KEYWORDS and (close := _keyword_like(first_word[1], KEYWORDS[:6])):
        place = Span(source, line_start + first_word.start(1), line_start + first_word.end(1))
        return ModelError(f"{first_word[1]} does not start a statement", place, f"did you mean {close}?")
    if ".." not in line and "for" not in line.split() and (member := re.search(r"\bin\s+([^\s{].*?)\s*(#|$)", line)):
        place = Span(source, line_start + member.start(1), line_start + member.end(1))
        return ModelError("`in` takes a range or a set", place, MEMBERSHIP)
    if found == "=" and "COMPARE" in expected:
        return ModelError("= names a value; it does not compare", span, "write == in a constraint, or let NAME = ...")
    if "COMPARE" in expected and found.strip() in ("", ")", ",") and re.search(r"\bfor\b.*\bif\b", line):
        return ModelError("a condition is a comparison", span, "write c[i] != 0, or c[i] == 1")
    if "COMPARE" in expected and found.strip() in ("", "for") and re.search(r"=>|\b(or|and)\s", line):
        return ModelError("each part of `=>`, `or` and `and` is a whole comparison", span, "write x == 0 or x == 1")
    if found in KEYWORDS and "NAME" in expected:
        return ModelError(f"{found} is a reserved word", span, "choose another name")
    if found.strip() == "":
        if "COMPARE" in expected and not line.lstrip().startswith(KEYWORDS[:5]):
            advice = "add ==, <= or >=; to continue a line, end the one before it with an operator"
            return ModelError("this line is not a whole statement", span, advice)
        return ModelError("the statement ends too early", span)
    before = text[max(0, start - 2000) : start]
    if before.count("[") > before.count("]") and found[0] not in ")]},;":
        return ModelError(f"unexpected {found[:40]}", span, "in a matrix, separate entries with , and rows with ;")
    close = _keyword_like(found, tuple(word for word in KEYWORDS if word.upper() in expected))
    return ModelError(f"unexpected {found[:40]}", span, f"did you mean {close}?" if close else None)


def _logic_in_words(source: Source, line: str, line_start: int, start: int) -> ModelError | None:
    """A condition on an unknown, which is said with `=>`; or a count of comparisons, which is said with `card`."""
    for match in CONDITIONAL.finditer(line):
        unknown = re.search(rf"^\s*var\b[^#\n]*?(?<![\w\[]){match[2]}\b(?![^\[\n]*\])", source.text, re.MULTILINE)
        if unknown and match.start(1) <= start - line_start <= match.end(2):
            place = Span(source, line_start + match.start(1), line_start + match.end(1))
            return condition_on_unknown(match[1], match[2], place)
    for match in COUNTED_COMPARISON.finditer(line):
        if match.start(2) <= start - line_start < match.end(2):
            place = Span(source, line_start + match.start(2), line_start + match.end(2))
            return ModelError("comparisons cannot be added up", place, _count_of(*map(str.strip, match.groups())))
    return None


def condition_on_unknown(word: str, name: str, place: Span) -> ModelError:
    hint = f"put the condition first, as in {name} != 0 => ...; to limit the nonzero entries write card({name}) <= k"
    return ModelError(f"`{word}` cannot depend on the unknown {name}", place, hint)


def _count_of(left: str, relation: str, right: str) -> str:
    def minus(first: str, second: str) -> str:
        taken = f"({second})" if re.search(r"[-+]", second) else second
        return first if second == "0" else f"-{taken}" if first == "0" else f"{first} - {taken}"

    if relation == "==":
        return f"card({minus(left, right)}) counts the entries that differ"
    return (
        f"card(pos({minus(right, left)})) counts the entries where {left} < {right}, "
        f"and card(pos({minus(left, right)})) those where {left} > {right}"
    )


def _keyword_like(word: str, keywords: tuple[str, ...]) -> str | None:
    word = word.lower()[:40]
    shortened = [keyword for keyword in keywords if len(word) >= 3 and keyword[:3] == word[:3]]
    return next(iter(get_close_matches(word, keywords, n=1) + shortened), None)
