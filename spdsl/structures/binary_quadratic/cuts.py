"""Triangle inequalities, and their kin of five and seven spins: `(sum of signs * spins)^2 >= 1`."""

from dataclasses import dataclass

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.jit import compiled, helper

SINGLE = np.float32
LONGEST = 7  # spins; longer cuts cost more than they add
# For each spin: the searches that start from one spin, those that start from a cut in use, and the cuts that may join.
FRESH_SEARCHES, GROWN_SEARCHES, MOST_NEW = 3, 5, 3
LEAST_VIOLATION = 0.1  # a cut that is broken by less hardly moves the bound
IDLE = 2e-3  # a cut whose multiplier has fallen to this is let go


@dataclass(frozen=True, eq=False)
class Cuts:
    members: Array  # a row for each cut
    signs: Array  # 0 past its last member
    multipliers: Array

    @staticmethod
    def empty(count: int = 0) -> "Cuts":
        shape = count, LONGEST
        return Cuts(np.zeros(shape, np.int16), np.zeros(shape, np.int8), np.zeros(count, SINGLE))

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, chosen: Array) -> "Cuts":
        return Cuts(self.members[chosen], self.signs[chosen], self.multipliers[chosen])

    def __add__(self, other: "Cuts") -> "Cuts":
        return Cuts(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def sizes(self) -> Array:
        return np.count_nonzero(self.signs, axis=1)

    def renamed(self, place: Array, sign: Array) -> "Cuts":
        signs = self.signs * sign[self.members]
        return Cuts(place[self.members].astype(np.int16), signs.astype(np.int8), self.multipliers.copy())


def separated(cuts: Cuts, gram: Array, random: np.random.Generator) -> Cuts:
    """The cuts that are in use, and the most violated that local searches find. Those of one size stand together."""
    side, cuts = len(gram), cuts[cuts.multipliers > IDLE]
    found, short = Cuts.empty(FRESH_SEARCHES * side), np.flatnonzero(cuts.signs[:, -1] == 0)
    found.members[:, 0], found.signs[:, 0] = np.arange(len(found)) % side, 1
    found += cuts[random.choice(short, GROWN_SEARCHES * side * bool(len(short)))]
    violations = compiled(_lengthen)(gram, found.members, found.signs, random.integers(side, size=len(found)))
    found.multipliers[:] = 0
    joined, keys = cuts + found, random.integers(2**50, size=side)
    new = np.unique(np.abs((keys[joined.members] * joined.signs).sum(axis=1)), return_index=True)[1] - len(cuts)
    new = new[new >= 0]
    new = new[np.argsort(-violations[new], kind="stable")[: MOST_NEW * side]]
    cuts += found[new[violations[new] > LEAST_VIOLATION]]
    return cuts[np.argsort(cuts.sizes, kind="stable")]


def _lengthen(gram: Array, members: Array, signs: Array, newcomers: Array) -> Array:
    """In place: give each cut its newcomer and the best further member, and then exchange each member for the best.

    Returns how far each square falls short of 1.
    """
    side, violations = len(gram), np.ones(len(members))
    field, barred = np.zeros(side, SINGLE), np.zeros(side, SINGLE)
    for cut in range(len(members)):
        own, sign, size = members[cut], signs[cut], 2
        field[:], barred[:] = 0, 0
        while sign[size - 2]:
            _add_row(field, gram, own[size - 2], sign[size - 2])
            barred[own[size - 2]], size = np.inf, size + 1
        for turn in range(size - 2, 2 * size):
            at, spin, most = turn % size, newcomers[cut], SINGLE(-1)
            if turn >= size:
                _add_row(field, gram, own[at], -sign[at])
                barred[own[at]] = 0
            for other in range(side if turn > size - 2 or barred[spin] else 0):
                if abs(field[other]) - barred[other] > most:
                    spin, most = other, abs(field[other])
            own[at], sign[at], barred[spin] = spin, -1 if field[spin] > 0 else 1, np.inf
            _add_row(field, gram, spin, sign[at])
        for at in range(size):
            violations[cut] -= sign[at] * field[own[at]]
    return violations


@helper
def _add_row(field: Array, gram: Array, row: int, sign: int) -> None:
    for other in range(len(field)):
        field[other] += SINGLE(sign) * gram[row, other]
