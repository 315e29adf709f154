"""What bounds rest on, for each kind of cone, at random points and scales."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from pytest import approx

from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones, pack
from spdsl.conic.program import ConeProgram
from spdsl.conic.scaling import Scaling
from spdsl.conic.towers import FIRST_ADDED, chain

KINDS = {
    "second-order": Cones(second_order=np.array([4]), rotated=np.array([3, 5])),
    "semidefinite": Cones(semidefinite=np.array([3])),
    "exponential": Cones(exponential=4),
    "power": Cones(power=np.array([0.1, 1 / 3, 0.9])),
}
every_kind = pytest.mark.parametrize("cones", KINDS.values(), ids=KINDS)


def on_the_boundary(cones, random):
    if len(cones.semidefinite):
        root = random.normal(size=(3, 2))
        return pack(root @ root.T)
    if len(cones.heads):
        tails = [random.normal(size=size) for size in (3, 1, 3)]
        return np.r_[np.linalg.norm(tails[0]), tails[0], *(np.r_[0.7, w @ w / 1.4, w] for w in tails[1:])]
    first, second = np.exp(random.normal(size=(2, len(cones.triples))))
    if cones.exponential:
        return np.column_stack([first * np.log(second / first), first, second]).ravel()
    signs = random.choice([-1, 1], len(first))
    return np.column_stack([first, second, signs * first**cones.power * second ** (1 - cones.power)]).ravel()


@every_kind
def test_dual_points_and_implied_rows_are_nonnegative_on_the_cone(cones):
    random, rows = np.random.default_rng(0), Affine.of(np.arange(cones.rows))
    cone = cones.parts[1][0]
    for _ in range(100):
        point, dual = on_the_boundary(cones, random), cones.into_dual(random.normal(size=cones.rows))
        box = point - random.random(cones.rows), point + random.random(cones.rows) ** 4
        assert cones.outside(point) < 1e-12 and dual @ point > -1e-12
        assert cones.into_dual(dual) == approx(dual)
        assert Affine.stack([cone.implied(rows), cone.tangents(rows, box)]).at(point).min() > -1e-12


@every_kind
def test_a_point_outside_is_separated(cones):
    random = np.random.default_rng(0)
    for _ in range(50):
        point = on_the_boundary(cones, random) + 0.5 * random.normal(size=cones.rows)
        assert (cones.separating(point) @ point < 0) == (cones.outside(point) > 0)


def test_rounding_leaves_no_point_outside_the_dual_cone():
    random = np.random.default_rng(0)
    wild = random.normal(size=(400, 3)) * 10.0 ** random.integers(-150, 150, (400, 3))
    exponents = random.random(400)
    with localcontext(prec=50):
        for entries in Cones(exponential=400).into_dual(wild.ravel()).reshape(-1, 3):
            u, v, w = map(Decimal, entries)
            assert (v >= 0 and w >= 0) if u == 0 else (u < 0 < w and v >= -u * ((-u / w).ln() - 1))
        for entries, exponent in zip(
            Cones(power=exponents).into_dual(wild.ravel()).reshape(-1, 3), exponents, strict=True
        ):
            (u, v, w), p = map(Decimal, entries), Decimal(exponent)
            assert min(u, v) >= 0 and (u / p) ** p * (v / (1 - p)) ** (1 - p) >= abs(w)


@every_kind
def test_a_step_in_the_metric_leaves_the_dual_cone_only_to_second_order(cones):
    random = np.random.default_rng(0)
    for _ in range(20):
        dual = cones.into_dual(random.normal(size=cones.rows))
        moved = dual + 1e-6 * cones.parts[1][0].metric(dual) @ random.normal(size=cones.rows)
        own_dual = not len(cones.triples)
        assert (cones.outside(moved) if own_dual else np.abs(cones.into_dual(moved) - moved).max()) < 1e-9


@every_kind
def test_a_scaling_keeps_the_cone_and_its_products(cones):
    random, free, endless = np.random.default_rng(0), cones.freedoms, np.full(cones.rows, np.inf)
    program = ConeProgram(
        np.zeros(cones.rows), 0.0, Affine.of(np.arange(cones.rows)), cones, -endless, endless, (-endless, endless)
    )
    for _ in range(20):
        factors = np.exp(random.normal(size=free.count))
        scaling = Scaling(
            np.ones(cones.rows), factors[free.first] ** free.share * factors[free.second] ** (1 - free.share), 1.0
        )
        point, dual = on_the_boundary(cones, random), random.normal(size=cones.rows)
        scaled = scaling.apply(program).rows.at(point)
        assert abs(cones.outside(scaled)) < 1e-10
        assert scaling.dual(cones, dual) @ point == approx(dual @ scaled)


@every_kind
def test_the_derivatives_of_complementarity(cones):
    random, cone = np.random.default_rng(0), cones.parts[1][0]
    point, dual = on_the_boundary(cones, random), cones.into_dual(random.normal(size=cones.rows))
    steps, (values, by_point, by_dual) = 1e-7 * random.normal(size=(2, cones.rows)), cone.complementarity(point, dual)
    moved = cone.complementarity(point + steps[0], dual + steps[1])[0]
    assert moved - values == approx(by_point @ steps[0] + by_dual @ steps[1], abs=1e-11)


@pytest.mark.parametrize(
    ("exponent", "error"), [(1 / 4, 0), (1 / 3, 0), (0.3, 0), (1 / 2.7, 0), (1 / np.pi, 2**-32), (1e-3, 2**-32)]
)
def test_a_chain_of_links_gives_its_exponent(exponent, error):
    """With every link tight, the logarithms of its unknowns solve a linear system."""
    links = chain(exponent)
    system = np.zeros((len(links), FIRST_ADDED + len(links) - 1))
    np.add.at(system, (np.arange(len(links))[:, None], links), [1, 1, -2])
    assert np.linalg.solve(system[:, 2:], -system[:, :2])[0] == approx([exponent, 1 - exponent], abs=error + 1e-15)
