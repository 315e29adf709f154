"""Whole numbers, conditions and disjunctions: what they mean at a point, what they compile to, and their hard cases."""

import itertools

import numpy as np
import pytest
from pytest import approx

import spdsl
from spdsl.model.assess import assess

HEAD = "var x, y\nvar z binary\nvar q, r integer\nsubject to\n"
ZEROS = dict.fromkeys("xyzqr", 0)


@pytest.mark.parametrize(
    ("constraint", "holds", "fails"),
    [
        ("q >= 0", {"q": 1e15 + 1}, {"q": 1 + 1e-15}),
        ("x in -2..3", {"x": -2}, {"x": 4}),
        ("x / 0.1 in 0..9", {"x": 0.1 * 3}, {"x": 0.3 + 1e-10}),
        ("0.1 * q + 0.2 * r <= 0.3", {"q": 1, "r": 1}, {"q": 4}),
        ("1e7 * q + r <= 1e7", {"q": 1}, {"q": 1, "r": 1}),
        ("q < r", {"q": 1e15, "r": 1e15 + 1}, {"q": 1e15, "r": 1e15}),
        ("0.1 * q != 0.3", {"q": 4}, {"q": 3}),
        ("z == 0 => x == 0", {"z": 1, "x": 5}, {"x": 1e-300}),
        ("z == 1 => x + y <= 1", {"z": 1, "x": 0.5, "y": 0.5 + 1e-8}, {"z": 1, "x": 0.5, "y": 0.5 + 1e-5}),
        ("x != 0 => y == 0", {"y": 3}, {"x": 1e-300, "y": 1e-300}),
        ("x > 1 => y == 0", {"x": 1, "y": 3}, {"x": 1 + 1e-7, "y": 3}),
        ("x - y != 0 => z == 1", {"x": 0.1 + 0.2, "y": 0.3}, {"x": 0.3 + 1e-7, "y": 0.3}),
        ("x == 0 or 0.04 <= x <= 0.15", {"x": 0.04}, {"x": 1e-12}),
        ("x >= 1 and y >= 1 or z == 1", {"z": 1}, {"x": 1}),
        ("x >= 1 and (y >= 1 or z == 1)", {"x": 1, "z": 1}, {"z": 1}),
        ("0 < q < 3 => x >= 1", {"q": 3}, {"q": 2}),
        ("z ≠ 0 ⇒\n x ≥ 1 or\n y ≥ 1", {"z": 1, "y": 1}, {"z": 1}),
        ("[x; y] == 0 or [y; x] == 0", {"x": 1}, {"x": 1, "y": 1}),
        ("z == 0 => [x; y] <= 1 and [x; y; q] >= 0", {"x": 1}, {"q": -1}),
        ("card(pos([x; y] - 1)) + card(neg(q)) <= 1", {"x": 2, "y": -5, "q": 3}, {"x": 1 + 1e-7, "q": -1}),
        ("card([pos(x); y; min(q, 0)]) <= 0", {"x": -1, "q": 1}, {"y": -1}),
        ("card(([1; 0] .* pos([x; y]))') <= 0", {"x": -1, "y": 1}, {"x": 1}),
    ],
)
def test_a_point_is_judged_as_written(constraint, holds, fails):
    model = spdsl.parse(HEAD + constraint).problem.model
    for point, verdict in ((holds, True), (fails, False)):
        values = {name: np.array(float(value)) for name, value in (ZEROS | point).items()}
        assert assess(model, values, lambda: dict.fromkeys(ZEROS, np.array(1.0))).feasible == verdict


def canonical(text):
    """The form that the search sees, without its fixed unknowns and with its rows in order."""
    head = "param A[m, n] = [1, 2, -1; 3, 0, 1]\nparam b[m] = [-1, 2]\nvar w[n]\n"
    form = spdsl.parse(head + text).problem.prepared("presolved")
    live = np.flatnonzero(form.lower < form.upper)
    live = live[np.argsort(form.is_indicator[live], kind="stable")]
    links = zip(form.links.variable, form.links.indicator, strict=True)

    def listed(rows):
        return sorted(np.column_stack([rows.dense(np.arange(form.size))[:, live], rows.const]).round(12).tolist())

    return {
        "domains": [each[live].tolist() for each in (form.lower, form.upper, form.two_valued, form.integer)],
        "links": sorted([live.tolist().index(each) for each in link] for link in links),
        "rows": [listed(rows) for rows in (form.inequalities, form.equalities, form.objective.linear)],
        "slacks": len(form.slacks),
        "atoms": len(form.epigraphs),
    }


FIT = "minimize sum_squares(A * w - b)\nsubject to\n"
BINARIES = f"var z[n] binary\n{FIT}"
SAME_FORMS = {
    "thresholds": [
        BINARIES + "0.04 * z <= w <= 0.15 * z\nw >= 0\nsum(z) <= 2",
        FIT + "w == 0 or 0.04 <= w <= 0.15\ncard(w) <= 2",
        FIT + "w[i] != 0 => w[i] >= 0.04 and 0.15 >= w[i] for i in 1..n\ncard(w) <= 2",
        FIT + "0 <= w <= 0.15\nw > 0 => w >= 0.04\ncard(w) <= 2",
        BINARIES + "z == 0 => w == 0\nz == 1 => 0.04 <= w <= 0.15\nsum(z) <= 2",
        BINARIES + "z == 1 => w == 0\nz == 0 => 0.04 <= w <= 0.15\nsum(1 - z) <= 2",
        BINARIES + "0.04 * (1 - z) <= w <= 0.15 * (1 - z)\nw >= 0\nsum(z) >= 1",
    ],
    "switches": [
        BINARIES + "-3 * z <= w <= 5 * z\nz[1] <= z[2]",
        BINARIES + "z == 0 => w == 0\n-3 <= w <= 5\nz[1] == 1 => z[2] == 1",
        BINARIES + "w != 0 => z == 1\n-3 <= w <= 5\nz[1] <= z[2]",
        f"var z[n]\n{FIT}z in 0..1\nz < 1 => w == 0\n-3 <= w <= 5\nz[1] <= z[2]",
    ],
    "exclusion": [
        FIT + "card(w) <= 2\ncard(w[1..2]) <= 1",
        FIT + "card(w) <= 2\nw[1] != 0 => w[2] == 0",
        FIT + "card(w) <= 2\nw[2] == 0 or w[1] == 0",
    ],
    "violations": [
        "var s[m] nonneg\nminimize card(s)\nsubject to A * w <= b + s",
        "minimize card(pos(A * w - b))",
        "minimize card(neg(b - A * w))",
        "let excess = max(0, A * w - b)\nminimize sum(card(2 * excess[i]) for i in 1..m)",
        "var z[m] binary\nminimize sum(z)\nsubject to z == 0 => A * w <= b",
        "var z[m] binary\nmaximize sum(z) - m\nsubject to z[i] == 1 => A[i]' * w <= b[i] for i in 1..m",
    ],
    "big-M": [
        "var s[m]\nminimize card(s)\nsubject to A * w <= b + s\n0 <= s <= 1000",
        "var z[m] binary\nminimize sum(z)\nsubject to A * w <= b + 1000 * z",
        "var z[m] binary\nminimize sum(1 - z)\nsubject to A * w <= b + 1000 * (1 - z)",
    ],
    "whole numbers": [FIT + "w in {0, 1, 2, 3}", FIT + "w in 0..3", FIT + "w in -5..9\n-1 < w <= 3.5"],
}


@pytest.mark.parametrize("name", SAME_FORMS)
def test_spellings_reach_one_form(name):
    first, *others = SAME_FORMS[name]
    for other in others:
        assert canonical(other) == canonical(first), other


PAIR = "var q[2] integer\n"
HARD = [
    (PAIR + "minimize q[1] - q[2]\nsubject to q >= 0\nq[2] <= 2 * q[1] + 0.5", "unbounded"),
    (PAIR + "maximize q[1]\nsubject to 2 * q[1] == 3 * q[2] + 1", "unbounded"),
    (PAIR + "maximize q' * q", "unbounded"),
    (PAIR + "minimize q[1]\nsubject to 2 * q[1] - 2 * q[2] == 1", "infeasible"),
    (PAIR + "subject to 0.2 <= q[1] - q[2] <= 0.8", "infeasible"),
    (PAIR + "minimize q[1] - q[2]\nsubject to 0.3 * q[1] - 0.3 * q[2] >= 0.4", 2),
    (PAIR + "minimize sum_squares(q - 1e12 - 0.25)", 0.125),
    (PAIR + "minimize sum(q)\nsubject to q >= 1\nq[1] != q[2]", 3),
    ("var q\nsubject to q in 5..3", "infeasible"),
    ("var q\nminimize (q - 123456789.4)^2\nsubject to q in 0..1e12", 0.16),
    ("var x\nminimize (x - 0.6)^2\nsubject to x in 0..3\nx in {0.5, 2}", 1.96),
    ("var x[2]\nminimize sum_squares(x - 3)\nsubject to x[i] in 0..i for i in 1..2", 5),
    ("var x, y\nmaximize x - y\nsubject to x > 5 => y >= x\ny >= 0", 5),
    ("var x, y\nmaximize x - y / 2\nsubject to x > 5 => y >= x\ny >= 0", "unbounded"),
    ("var x, y\nmaximize x\nsubject to x == 0 or y == 0\nx == y", 0),
    ("var x\nminimize x\nsubject to x == 0 or x >= 1e12\nx >= 1e-3", 1e12),
    ("var x\nsubject to x <= 0 or x >= 1\n1e-7 <= x <= 0.9999", "infeasible"),
    ("var x\nminimize x\nsubject to x <= 0.3 or x >= 1\nx >= 0.1 * 3", 0.3),
    ("var z binary\nvar x, y\nminimize z\nsubject to x + y <= 1e12 * z\nx + y >= 1", 1),
    ("var z binary\nsubject to z >= 0 => z > 1", "infeasible"),
    ("param p[2] = [1, 0]\nvar x[2]\nminimize sum_squares(x - 1)\nsubject to p > 0 => x <= 0", 1),
    ("var x[2]\nminimize card(pos(||x - 1||_2 - 1)) + card(pos(x' * x - 0.1))", 1),
    ("var x[2], X[2, 2]\nmaximize x[1] * x[2]\nsubject to x' * x == 2\nX == x * x'\ncard(neg(X)) <= 1", 1),
]


@pytest.mark.parametrize(("text", "expected"), HARD)
def test_hard_cases(text, expected):
    result = (model := spdsl.parse(text)).solve()
    wanted = (expected, None) if isinstance(expected, str) else ("optimal", approx(expected, rel=1e-6, abs=1e-9))
    assert (result.status, result.objective) == wanted
    assert (report := model.verify(result)).ok and report.proves == result.status


def test_a_whole_number_with_no_bound_may_be_of_any_size():
    model = spdsl.parse(PAIR + "subject to q[1] >= 1e9 * q[2]\n1e7 <= q[2] <= 1e8")
    assert model.solve(effort=0.02).status != "infeasible"


@pytest.mark.parametrize("seed", range(6))
def test_a_branch_that_leaves_out_zero_pays_for_the_entry(seed):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(7, 5)), 4 * random.normal(size=7)
    text = (
        "param A[m, n]\nparam b[m]\nvar q[n]\nminimize ||A * q - b||_2^2 + q' * q\nsubject to q in -2..3\ncard(q) <= 3"
    )
    points = np.array([each for each in itertools.product(range(-2, 4), repeat=5) if np.count_nonzero(each) <= 3])
    result = (model := spdsl.parse(text, {"A": matrix, "b": target})).solve()
    assert result.objective == approx((((points @ matrix.T - target) ** 2).sum(1) + (points**2).sum(1)).min(), rel=1e-4)
    assert model.verify(result).proves == "optimal"


def test_logic_is_named_in_a_conflict_and_explained():
    model = spdsl.parse("var x[2]\nsubject to\nlots: x == 0 or x >= 2\nidle: x <= 9\ntotal: sum(x) == 1")
    assert model.solve().notes == ["these cannot hold together: total; lots"]
    assert "with no big-M: lots" in model.explain()


def test_the_support_is_of_what_may_be_held_at_zero():
    text = "var x[2], y[2]\nvar z[2] binary\nminimize sum_squares(x - [1; 0.1]) + sum(z) / 2 + card(pos(sum(y)))"
    assert list(spdsl.parse(text + "\nsubject to z == 0 => x == 0").solve().support) == ["x"]


def test_logic_that_multiplies_out_without_end_is_refused():
    nested = " or ".join(["(x >= 1 or y >= 1) and (x <= 0 or y <= 0)"] * 30)
    with pytest.raises(spdsl.SpdslError, match="over 1000 parts"):
        spdsl.parse(HEAD + nested)
