"""Whole powers such as x^3 and x^-1 have values for negative x too, but are convex only without them.

Taking x to be nonnegative would change the model, so that must follow from its linear constraints.
"""

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError
from spdsl.conic.affine import Affine
from spdsl.conic.intervals import OUTWARD, ROUNDS, tighten
from spdsl.model import atoms
from spdsl.passes.lower import Lowering

ROUNDED = ROUNDS * OUTWARD  # of its terms: as far as a derived bound may fall short of the constraint that gave it


def require_signs(lowering: Lowering, equalities: list[Affine], inequalities: list[Affine]) -> None:
    """The rows are `== 0` and `<= 0`."""
    if not any(_whole_powers(each.atom).any() for each in lowering.epigraphs):
        return
    unknowns = lowering.unknowns
    rows = Affine.stack([*equalities, *(-each for each in (*equalities, *inequalities))]).merged()
    rows = rows[np.flatnonzero(rows.within(unknowns["owner"] < 0))]  # an atom's own sign must not vouch for its base
    lower, upper = tighten(rows, unknowns["lower"].copy(), unknowns["upper"].copy())
    if (lower > upper).any():
        return
    for each in lowering.epigraphs:
        least, most = each.argument.interval(lower, upper)
        doubtful = np.flatnonzero(_whole_powers(each.atom) & (least < -ROUNDED * np.abs(each.argument.const)))
        if len(doubtful) and not _are_among(each.argument[doubtful].merged(), rows):
            raise ModelError(
                f"{each.label} is convex only where its base is nonnegative, and nothing says that it is",
                unknowns.owner_of(each.output[0]).span,
                "declare the unknown nonneg, or add that constraint; abs(e)^3 and pos(e)^3 are convex everywhere",
            )
        if not isinstance(each.atom, atoms.Count):
            lower[each.output], upper[each.output] = each.atom.interval(least, most)


def _whole_powers(atom: atoms.Atom) -> Array:
    return atom.exponent % 1 == 0 if isinstance(atom, atoms.RisingPower | atoms.InversePower) else np.array(False)


def _are_among(wanted: Affine, known: Affine) -> bool:
    """Whether each wanted row is at least a positive multiple of a known one."""
    offsets: dict[bytes, float] = {}
    for direction, offset in _directions(known):
        offsets[direction] = min(offset, offsets.get(direction, np.inf))
    return all(
        offset + ROUNDED * abs(offset) >= offsets.get(direction, np.inf) for direction, offset in _directions(wanted)
    )


def _directions(rows: Affine) -> list[tuple[bytes, float]]:
    """Each merged row's coefficients and constant, with its largest coefficient made 1."""
    cuts = np.cumsum(rows.row_counts())
    found = []
    for cols, vals, const in zip(np.split(rows.cols, cuts), np.split(rows.vals, cuts), rows.const, strict=False):
        size = np.abs(vals).max(initial=0.0) or 1.0
        found.append((cols.tobytes() + (vals / size).tobytes(), float(const / size)))
    return found
