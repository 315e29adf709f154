"""Every atom's value, against NumPy and against its own cones on every backend that has them."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import entr, huber, logsumexp

import spdsl
from spdsl.backends import choice, driver
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import implied_box
from spdsl.conic.program import Builder
from spdsl.model import atoms
from spdsl.model.assess import assess
from spdsl.passes.box import derived_box

random = np.random.default_rng(1)
E, ROOT = random.normal(size=(3, 4)), random.normal(size=(3, 5))
POINT = {"E": E, "P": np.abs(E) + 0.1, "S": ROOT @ ROOT.T}
P, S = POINT["P"], POINT["S"]
HEAD = "var E[3, 4]\nvar P[3, 4] nonneg\nvar S[3, 3] symmetric\n"
# Each stands in a loop, so that it has several groups. The values are those of its first pass.
CASES = {
    "max(i * E)": E.max(),
    "sum(abs(i * E))": np.abs(E).sum(),
    "||i * E||_F": np.linalg.norm(E),
    "sum_squares(pos(i * E))": (np.maximum(E, 0) ** 2).sum(),
    "sum_largest(i * E, 2.5)": np.sort(E.ravel())[-3:] @ [0.5, 1, 1],
    "lambda_max(i * S)": np.linalg.eigvalsh(S)[-1],
    "||i * E||_2": np.linalg.norm(E, 2),
    "||i * E||_*": np.linalg.norm(E, "nuc"),
    "-log_det(i * S)": -np.linalg.slogdet(S)[1],
    "trace(inv(i * S))": np.trace(np.linalg.inv(S)),
    "sum(huber(i * E, 0.4))": 2 * huber(0.4, E).sum(),
    "sum(logistic(i * E))": np.log1p(np.exp(E)).sum(),
    "sum(exp(i * E))": np.exp(E).sum(),
    "-sum(log(i * P))": -np.log(P).sum(),
    "-sum(entropy(i * P))": -entr(P).sum(),
    "log_sum_exp(i * E)": logsumexp(E),
    "sum((i * E).^4)": (E**4).sum(),
    "sum(abs(i * E).^1.37)": (np.abs(E) ** 1.37).sum(),
    "sum((i * P).^3)": (P**3).sum(),
    "-sum((i * P).^0.3)": -(P**0.3).sum(),
    "-sum(sqrt(i * P))": -np.sqrt(P).sum(),
    "sum((i * P).^-1)": (1 / P).sum(),
    "sum((i * P).^-2.5)": (P**-2.5).sum(),
}


def form_of(text):
    return spdsl.parse(f"{HEAD}minimize sum({text} for i in 1..2)").problem.form


def pinned(text):
    """The outermost atom, its argument at the point, and the least sum of its outputs there as a program."""
    form = form_of(text)
    point = form.point_of(POINT)
    for each in form.epigraphs:
        point[each.output] = each.atom.evaluate(entries := each.argument.at(point))
    out = Builder()
    value, argument = Affine.of(out.variables(each.atom.count)), Affine.of(out.variables(len(entries)))
    out.zero(argument - entries, "")
    each.atom.lower(out, value, argument, "")
    return each.atom, entries, out.build(value.sum())


def test_every_atom_with_cones_has_a_case():
    classes = {getattr(atoms, name) for name in atoms.__all__}
    lowered = {each for each in classes if each.lower is not atoms.Atom.lower}
    assert {type(form_of(text).epigraphs[-1].atom) for text in CASES} == lowered


@pytest.mark.parametrize("text", CASES)
def test_the_value_is_numpys(text):
    model = spdsl.parse(f"{HEAD}minimize sum({text} for i in 1..1)").problem.model
    assert assess(model, POINT).objective == approx(CASES[text], rel=1e-13)


@pytest.mark.parametrize("solver", choice.BACKENDS)
@pytest.mark.parametrize("text", CASES)
def test_the_cones_give_the_value(text, solver):
    atom, entries, program = pinned(text)
    lacking = {cone.name for cone, _ in program.cones.parts[1:]} - choice.BACKENDS[solver].cones
    if lacking:
        with pytest.raises(
            spdsl.ModelError, match=f"{solver} cannot take this problem: it has no {lacking.pop()} cone"
        ):
            driver.solve(program, solver)
        return
    found, value = driver.solve(program, solver), atom.evaluate(entries)
    assert found.point[: atom.count] == approx(value, rel=1e-5, abs=1e-5)
    assert value.sum() - 1e-5 * np.abs(value).sum() <= found.bound.value <= value.sum()
    assert found.bound.certified


def test_picos_hands_on_exponential_and_power_cones():
    text = "var x\nminimize exp(x) + abs(x - 3)^2.5 - (exp(2) - 2.5) * x"
    result = spdsl.parse(text).solve(solver="qics")
    assert (result.status, result.objective) == ("optimal", approx(6 - np.exp(2)))


@pytest.mark.parametrize("text", CASES)
def test_the_interval_and_the_implied_box_hold_the_value(text):
    atom, entries, program = pinned(text)
    value = atom.evaluate(entries)
    for width in (1e-9, 0.1, 10.0, np.inf):
        with np.errstate(all="ignore"):
            least, most = atom.interval(entries - width, entries + width)
        assert (least <= value).all() and (value <= most).all()
    lower, upper = implied_box(program, value.sum() + 1e-9)
    assert (lower[: atom.count] <= value).all() and (value <= upper[: atom.count]).all()


@pytest.mark.parametrize(
    ("loss", "reach"),
    [
        ("logistic(x) + logistic(-x)", 5),
        ("exp(x) + exp(-x)", 4),
        ("huber(x, 2)", 4.5),
        ("log_sum_exp([x; -x; 0])", 5),
        ("x^4", 2),
    ],
)
def test_a_known_objective_bounds_the_unknowns(loss, reach):
    form = spdsl.parse(f"var x\nminimize {loss}").problem.form
    lower, upper = derived_box(form, form.report.from_model(5.0))
    assert -lower[0] == approx(upper[0]) and 1 < upper[0] <= reach + 1e-9


def judged(text, x):
    return assess(spdsl.parse(f"var x[2]\n{text}").problem.model, {"x": np.array(x, float)})


@pytest.mark.parametrize(
    ("text", "x", "value"),
    [
        ("sum(log(1 + exp(x)))", [1000, -1000], 1000),
        ("log(exp(x[1]) + 1)", [-50, 0], np.exp(-50)),
        ("log(sum(exp(x)))", [1000, 1000], 1000 + np.log(2)),
        ("log(exp(x[1]) + 3 * exp(x[2]))", [-1000, -1000], np.log(4) - 1000),
        ("log(1 + sum(exp(x)))", [-50, -50], 2 * np.exp(-50)),
        ("-log(det(diag([x; x])))", [1e200, 1e200], -800 * np.log(10)),
        ("x' * log(x)", [0, 2], 2 * np.log(2)),
        ("x[1] + log(1 + exp(800)) + log(det(1e200 * eye(2)))", [0, 0], 800 + 400 * np.log(10)),
        ("x[1] + sum([0; 2] .* log([0; 2]))", [0, 0], 2 * np.log(2)),
        ("-sqrt(0.3 - x[1] - x[2])", [0.1, 0.2], 0),
    ],
)
def test_nothing_overflows(text, x, value):
    found = judged(f"minimize {text}", x)
    assert found.feasible and found.objective == approx(value, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("maximize log(x[1])", [0, 1]),
        ("maximize log(x)[2]", [-1, 1]),
        ("maximize entropy(x[1])", [-1e-12, 1]),
        ("maximize sqrt(1 - sum(x))", [0.5, 0.5 + 1e-9]),
        ("minimize x[1]^1.5", [-1e-9, 1]),
        ("minimize 1 / 2 * x[1]^-0.5", [0, 1]),
        ("maximize log(det(diag(x)))", [-1, -1]),
        ("maximize log_det(x[1] * [0.1; 0.7] * [0.1, 0.7])", [3, 1]),
        ("minimize trace(inv(diag(x)))", [-1, 1]),
        ("subject to log(x[1] - x[2]) >= 0", [1 + 1e-12, 1]),
        ("subject to exp(x[1]) - x[2] <= -1", [0, 1.99]),
    ],
)
def test_a_point_outside_a_domain_or_near_a_pole_gets_no_favours(text, x):
    assert not judged(text, x).feasible
