"""From a conic form to what a solver is given, and its answer back.

Bounds are always computed on the form that went in, so a fault here can weaken one but never falsify it.
"""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import NO_INDEX, Array, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.cones import ROOT2, Cones, triangle
from spdsl.conic.program import ConeProgram

CONSTANT_ROW_TOLERANCE = 1e-9  # of its terms: a row with no unknown left may miss by this, for rounding


@dataclass(frozen=True, eq=False)
class Reduced:
    """A program without its fixed unknowns and the rows that they leave empty."""

    program: ConeProgram
    free: Array
    kept_rows: Array
    fixed_point: Array
    row_count: int
    conflict: Array | None  # a dual ray, if a constant row fails

    def point(self, values: Array) -> Array:
        point = self.fixed_point.copy()
        point[self.free] = values
        return point

    def dual(self, values: Array) -> Array:
        dual = np.zeros(self.row_count)
        dual[self.kept_rows] = values
        return dual


def reduce(program: ConeProgram) -> Reduced:
    cones, fixed = program.cones, program.lower == program.upper
    point = np.where(fixed, program.lower, 0.0)
    rows = program.rows.without(fixed).with_const(program.rows.at(point))
    constant = rows.row_counts() == 0
    vanishes = constant & (rows.const == 0)

    # A cone that has lost its interior becomes linear rows. Their multipliers are lost, and the box takes their place.
    face, flat = cones.face(rows, program.box), np.zeros(len(rows), dtype=bool)
    zero = np.append(np.arange(cones.zero), face.zero)
    nonneg = np.concatenate([np.arange(cones.zero, cones.linear), face.nonneg, face.nonpos])
    flat[zero] = flat[nonneg] = True
    if len(face.nonpos):
        rows = rows * np.where(np.isin(np.arange(len(rows)), face.nonpos), -1.0, 1.0)

    shortfall = np.where(constant & flat, -rows.const, 0.0)
    shortfall[zero] = np.abs(shortfall[zero])
    failing = np.flatnonzero(shortfall > CONSTANT_ROW_TOLERANCE * program.rows.term_sizes(point))
    conflict = None
    if len(failing):
        conflict = np.zeros(len(rows))
        conflict[failing[0]] = -np.sign(rows.const[failing[0]])

    members = np.arange(cones.round_rows.start, cones.round_rows.stop)
    rotated = np.arange(len(cones.heads)) >= len(cones.second_order)
    is_head = members <= (cones.heads + rotated)[cones.owners]
    tails = group_sums(cones.owners, ~(is_head | vanishes[members] | flat[members]), len(cones.heads)).astype(np.intp)
    stays = (tails > 0)[cones.owners]
    bare_heads = members[is_head & ~stays & ~flat[members] & ~(constant[members] & (rows.const[members] >= 0))]
    equalities, inequalities = zero[~constant[zero]], [nonneg[~constant[nonneg]], bare_heads]
    conic, sides = [members[stays & (is_head | ~vanishes[members])]], []
    for side, block in cones.blocks():
        i, j, _ = triangle(side)
        live = np.zeros(side, dtype=bool)
        live[i[~vanishes[block]]] = live[j[~vanishes[block]]] = True
        (conic if live.sum() > 1 else inequalities).append(block.start + np.flatnonzero(live[i] & live[j]))
        sides += [live.sum()] if live.sum() > 1 else []
    curved = ~flat[cones.triples]
    conic.append((cones.triples[curved, None] + np.arange(3)).ravel())

    kept, free = np.concatenate([equalities, *inequalities, *conic]), np.flatnonzero(~fixed)
    rows = rows[kept]
    smaller = ConeProgram(
        program.cost[free],
        program.offset + float(program.cost @ point),
        Affine(rows.rows, (np.cumsum(~fixed) - 1)[rows.cols], rows.vals, rows.const),
        Cones(
            len(equalities),
            sum(map(len, inequalities)),
            tails[(tails > 0) & ~rotated] + 1,
            tails[(tails > 0) & rotated] + 2,
            np.array(sides, dtype=np.intp),
            exponential=int(curved[: cones.exponential].sum()),
            power=cones.power[curved[cones.exponential :]],
        ),
        program.lower[free],
        program.upper[free],
        (program.box[0][free], program.box[1][free]),
    )
    return Reduced(smaller, free, kept, point, program.cones.rows, conflict)


@dataclass(frozen=True, eq=False)
class Standard:
    """A program as solvers and file formats take it: bounds are rows, and no cone is rotated."""

    program: ConeProgram
    source: Cones

    def dual(self, values: Array) -> Array:
        """The source's dual point. Bounds need no multipliers: the box takes their place."""
        return self.source.turned(np.delete(values, slice(self.source.linear, self.program.cones.linear)))


def standardise(program: ConeProgram) -> Standard:
    cones, rows = program.cones, program.rows
    low, high = np.flatnonzero(np.isfinite(program.lower)), np.flatnonzero(np.isfinite(program.upper))
    ends, signs = (
        np.concatenate([program.lower[low], program.upper[high]]),
        np.repeat([1.0, -1.0], [len(low), len(high)]),
    )
    bounds = (Affine.of(np.concatenate([low, high])) - ends) * (signs / np.maximum(1.0, np.abs(ends)))
    if len(cones.rotated):
        step = np.zeros(len(rows), dtype=np.intp)
        step[cones.rotated_heads], step[cones.rotated_heads + 1] = 1, -1
        own, turning = step[rows.rows], np.flatnonzero(step[rows.rows])
        rows = Affine(
            np.concatenate([rows.rows, rows.rows[turning] + own[turning]]),
            np.concatenate([rows.cols, rows.cols[turning]]),
            np.concatenate([np.where(own, rows.vals * own / ROOT2, rows.vals), rows.vals[turning] / ROOT2]),
            cones.turned(rows.const),
        )
    places = np.arange(len(rows)) + len(bounds) * (np.arange(len(rows)) >= cones.linear)
    places = np.concatenate([places, cones.linear + np.arange(len(bounds))])
    endless = np.full(program.size, np.inf)
    standard = replace(
        program,
        rows=Affine.stack([rows, bounds]).scatter(places, len(places)),
        cones=replace(cones, nonneg=cones.nonneg + len(bounds), second_order=cones.round_sizes, rotated=NO_INDEX),
        lower=-endless,
        upper=endless,
    )
    return Standard(standard, cones)
