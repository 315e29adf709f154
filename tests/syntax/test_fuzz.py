"""Whatever the text, the front end gives a model or an SpdslError. Set SPDSL_TEST_FUZZ to try more."""

import os
import random
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.lark import from_lark
from lark import Lark

import spdsl
from spdsl.base import limits
from spdsl.model.functions import FUNCTIONS

ROOT = Path(__file__).parents[2]
COUNT = int(os.environ.get("SPDSL_TEST_FUZZ", "3000"))
HEAD = (
    "param A[m, n] = [1, 2; 3, 4; 0, 0]\nparam K[n, n] partial = [1, ?; ?, 2]\nparam k = 1\nvar x[n], t\n"
    "var X[n, n] symmetric\nvar q[n] integer\nvar z[n] binary\n"
)
NAMES = ["A", "K", "k", "m", "n", "x", "x", "t", "X", "i", "q", "z"]
NUMBERS = ["0", "1", "2", "0.5", "1e308", "1e-320", "10000000000"]
WORDS = re.compile(r'"[^"]*"|\|\|_?\*?\w*|[0-9]+(?:\.[0-9]+)?|\w+|[<>=]=|\.[.*^]|\n|\S')


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(limits, "available_memory", lambda: 1e8)
    monkeypatch.chdir(ROOT / "problems")


def compiles(text):
    try:
        spdsl.parse(text)
    except spdsl.SpdslError as error:
        assert re.match(r"<model>:\d+:\d+: error: \S", str(error)), text
        return False
    except Exception as error:
        raise AssertionError(text) from error
    return True


GRAMMAR = Lark((ROOT / "grammars/spd.lark").read_text(encoding="utf-8"), parser="lalr")
TERMINALS = {
    "NAME": [*NAMES, "sum", "card", "abs", "pos"],
    "NUMBER": NUMBERS,
    "STRING": ['"a"'],
    "NORM_CLOSE": ["||_2", "||_1", "||_0", "||_*"],
    "_IF": ["if"],
    "_AND": ["and"],
    "_OR": ["or"],
}


@settings(
    max_examples=COUNT // 30, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    from_lark(
        GRAMMAR, explicit={name: st.sampled_from([f" {each} " for each in words]) for name, words in TERMINALS.items()}
    )
)
def test_text_from_the_grammar(text):
    assert compiles(HEAD + "subject to\n" + text) in (True, False)


def expression(choose, depth):
    if depth == 0 or choose.random() < 0.2:
        return choose.choice(NAMES + NUMBERS[: choose.choice([3, 7])])
    forms = [
        "{} + {}",
        "{} - {}",
        "{} * {}",
        "{}' * {}",
        "{} .* {}",
        "{} / {}",
        "({})^{}",
        "({})^2",
        "({}).^{}",
        "log(1 + exp({}))",
        "{} .* log({})",
        "trace(inv({}))",
        "sqrt({}' * {})",
        "reshape({}, {}, {})",
        "sum({} for j in {} if {} != j)",
        "({})'",
        "-{}",
        "({})[{}]",
        "{}[{}..{}]",
        "({})[:, {}]",
        "[{}, {}]",
        "[{}; {}]",
    ]
    forms += [
        "||{}||_" + choose.choice(["0", "1", "2", "inf", "F", "*"]),
        choose.choice(["sum", "max"]) + "({} for i in 1..n)",
        "card({}, {})",
        "card(pos({}))",
        choose.choice(["min", "huber", "sum_largest", "kron", "diff"]) + "({}, {})",
    ]
    form = choose.choice(forms + [choose.choice(list(FUNCTIONS)) + "({})"] * 8)
    return form.format(*(expression(choose, depth - 1) for _ in range(form.count("{}"))))


def logic(choose, depth):
    if depth == 0 or choose.random() < 0.4:
        left, right = expression(choose, choose.randint(0, 1)), expression(choose, 0)
        return f"{left} {choose.choice(['==', '!=', '<=', '>=', '<', '>'])} {right}"
    return f"({logic(choose, depth - 1)} {choose.choice(['and', 'or'])} {logic(choose, depth - 1)})"


def random_model(choose):
    left, right = expression(choose, choose.randint(1, 4)), expression(choose, choose.randint(0, 2))
    statement = choose.choice(
        [
            f"minimize sum({left})",
            f"subject to {left} {choose.choice(['<=', '==', '>>'])} {right}",
            f"subject to {left} in {{0, {right}}}",
            f"subject to {left} <= 1 for i in 1..n",
            f"subject to {left} in {right}..{expression(choose, 0)}",
            f"subject to {logic(choose, 2)} {choose.choice(['=>', 'or'])} {logic(choose, 2)} for i in 1..n",
            f"param B[p, q] psd = {left}",
        ]
    )
    return HEAD + statement


def mutated(choose, models):
    words, donors = (WORDS.findall(choose.choice(models)) for _ in range(2))
    for _ in range(choose.randint(1, 3)):
        at = choose.randrange(len(words))
        words[at : at + choose.choice([0, 1, 1, 1, 2])] = choose.choice(
            [
                [],
                [choose.choice(words)],
                [choose.choice(donors)],
                [choose.choice(NUMBERS)],
                [chr(choose.randrange(0x3000))],
            ]
        )
    return " ".join(words)


@pytest.mark.parametrize("part", range(4))
def test_random_and_mutated_models(part):
    choose = random.Random(part)
    models = [re.sub("#.*", "", path.read_text(encoding="utf-8")) for path in sorted(Path().glob("*.spd"))]
    outcomes = [compiles(mutated(choose, models) if part % 2 else random_model(choose)) for _ in range(COUNT // 4)]
    assert 0.01 < sum(outcomes) / len(outcomes) < 0.9
