"""Power cones as chains of second-order cones, for solvers that lack them or stall on them.

Write m(p) for `x^p y^(1 - p)`. Then `m(p)^2 = x m(2p - 1)` if p > 1/2, and `y m(2p)` otherwise. Doubling a fraction
ends at 1/2 or comes round again, and the chain is exact. A long one is cut off, which moves p by 2^-LONGEST; bounds are
still worked out on the true cones.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

import numpy as np

from spdsl.base.arrays import EPS, Array, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram

LONGEST = 32  # cones in a chain; each gives one binary digit of the exponent
LARGEST_DENOMINATOR = 10_000  # so that an exponent typed with four decimals is exact
X, Y, Z, FIRST_ADDED = 0, 1, 2, 3  # how a chain names its cone's rows, and then its own unknowns


@lru_cache(maxsize=1024)
def chain(exponent: float) -> Array:
    """A row `(a, b, c)` for each link `a b >= c^2`."""
    fraction = Fraction(exponent).limit_denominator(LARGEST_DENOMINATOR)
    weight = fraction if abs(fraction - exponent) <= 2 * EPS * exponent else Fraction(exponent)
    names, below = {Fraction(1): X, Fraction(0): Y}, Z
    links: list[tuple[int, int, int]] = []
    while True:
        factor, weight = (X, 2 * weight - 1) if 2 * weight > 1 else (Y, 2 * weight)
        if len(links) == LONGEST - 1 and weight not in names:
            weight = Fraction(round(weight))
        if weight in names:
            return np.array([*links, (factor, names[weight], below)])
        names[weight] = FIRST_ADDED + len(links)
        links.append((factor, names[weight], below))
        below = names[weight]


@dataclass(frozen=True, eq=False)
class Towers:
    """`program` has the source's unknowns first. Its rows are `mix` of the source's rows and of the added unknowns."""

    program: ConeProgram
    source: ConeProgram
    mix: Affine

    def point(self, values: Array | None) -> Array | None:
        return None if values is None else values[: self.source.size]

    def dual(self, values: Array | None) -> Array | None:
        if values is None:
            return None
        count, mix = len(self.source.rows), self.mix
        return group_sums(mix.cols, mix.vals * values[mix.rows], count)[:count]


def towers(program: ConeProgram) -> Towers:
    """For a standard form."""
    cones, height = program.cones, len(program.rows)
    heads, links, added = cones.triples[cones.exponential :], [], 0
    for head, exponent in zip(heads.tolist(), cones.power.tolist(), strict=True):
        own = chain(exponent)
        links.append(np.where(own < FIRST_ADDED, head + own, height + added + own - FIRST_ADDED))
        added += len(own) - 1
    a, b, c = (Affine.of(column) for column in np.concatenate(links).T)
    chained = Affine.stack([a + b, a - b, c * 2.0])[np.arange(3 * len(a)).reshape(3, -1).T] * 0.5
    cut = cones.round_rows.stop
    mix = Affine.stack([Affine.of(np.arange(cut)), chained, Affine.of(np.arange(cut, heads[0]))]).merged()
    endless = np.full(program.size + added, np.inf)
    wider = ConeProgram(
        cost=np.append(program.cost, np.zeros(added)),
        offset=program.offset,
        rows=Affine.stack([program.rows, Affine.of(program.size + np.arange(added))]).then(mix).merged(),
        cones=replace(cones, second_order=np.append(cones.second_order, np.full(len(a), 3)), power=cones.power[:0]),
        lower=-endless,
        upper=endless,
        box=(-endless, endless),
        names=program.names,
    )
    return Towers(wider, program, mix)
