"""Interval reasoning: the linear rows that cones imply, and the box that linear rows imply."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones
from spdsl.conic.program import Block, ConeProgram

ROUNDS = 12  # at most, since bounds can creep towards each other for ever
LONG_ROW, COSTLY = 100, 100_000  # coefficients in a row, and in a program
OUTWARD = 1e-13  # of a row's terms: covers the rounding in its sum

_last_box: WeakKeyDictionary[ConeProgram, tuple[float, tuple[Array, Array]]] = WeakKeyDictionary()

LEAST_MOVE = 0.01  # of its width: once no end moves by more, the rounds stop


def tighten(rows: Affine, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Shrink a box by the constraints `rows >= 0`. The result may be empty.

    The rows may use unknowns past the box's end, such as those that atoms add. They start with no bounds.
    """
    rows, size = rows.merged(), len(lower)
    if (added := rows.cols.max(initial=-1) + 1 - size) > 0:
        lower, upper = np.append(lower, np.full(added, -np.inf)), np.append(upper, np.full(added, np.inf))
    at, cols, vals, rising = rows.rows, rows.cols, rows.vals, rows.vals > 0
    outward = OUTWARD * ((rows.row_counts() > 1) | (rows.const != 0))[at]  # a plain sign is exact
    for _ in range(ROUNDS):
        with np.errstate(over="ignore", invalid="ignore"):
            greatest = vals * np.where(rising, upper[cols], lower[cols])
            endless = ~np.isfinite(greatest)
            greatest[endless] = 0.0
            sizes = group_sums(at, np.abs(greatest), len(rows)) + np.abs(rows.const)
            others = (group_sums(at, greatest, len(rows)) + rows.const)[at] - greatest
            others += outward * sizes[at]
            usable = (group_sums(at, endless, len(rows))[at] == endless) & np.isfinite(others)
            limit = -others / vals
        up, down = usable & rising, usable & ~rising
        low = np.maximum(lower, group_maxima(cols[up], limit[up], len(lower)))
        high = np.minimum(upper, -group_maxima(cols[down], -limit[down], len(upper)))
        with np.errstate(invalid="ignore"):
            step = LEAST_MOVE * np.nan_to_num(high - low, posinf=0.0)
        moved = ((low - step > lower) | (high + step < upper)).any()
        lower, upper = low, high
        if not moved or (lower > upper).any():
            break
    if (lower[size:] > upper[size:]).any():
        lower[0], upper[0] = 1.0, 0.0
    return lower[:size], upper[:size]


def implied_rows(program: ConeProgram) -> Affine:
    """Rows that are nonnegative wherever the program's cone constraints hold."""
    return Affine.stack([cone.implied(rows) for cone, rows in program.cones.split(program.rows)])


def implied_box(program: ConeProgram, ceiling: float = np.inf) -> tuple[Array, Array]:
    """A box around the program's feasible points whose objective is at most `ceiling`."""
    # Judging a dual point and repairing it ask for the same box several times over.
    if (last := _last_box.get(program)) is None or last[0] != ceiling:
        last = _last_box[program] = ceiling, _implied_box(program, ceiling)
    return last[1][0].copy(), last[1][1].copy()


def _implied_box(program: ConeProgram, ceiling: float) -> tuple[Array, Array]:
    zero = (program.box[0] == 0) & (program.box[1] == 0)
    program = replace(program, rows=program.rows.without(zero))
    if program.rows.count > COSTLY and (short := _without_long_rows(program)).rows.count < program.rows.count / 2:
        box = _implied_box(short, ceiling)
        if np.isfinite(box).all():
            return box
    rows = implied_rows(program)
    if np.isfinite(ceiling):
        objective = Affine.from_matrix(program.cost[None], np.arange(program.size)) + program.offset
        rows = Affine.stack([rows, ceiling - objective])
    box = tighten(rows, *program.box)
    if (box[0] > box[1]).any() or not len(sharper := _implied_within(program, box)):
        return box
    if (sharper.const[sharper.row_counts() == 0] < 0).any():
        return np.ones(program.size), np.zeros(program.size)
    return tighten(Affine.stack([rows, sharper]), *box)


def are_short(rows: Affine, lower: Array, upper: Array) -> Array:
    """A row with many unknowns of either sign is costly to reason from, and seldom bounds any of them."""
    return rows.without((lower >= 0) | (upper <= 0)).row_counts() <= LONG_ROW


def _without_long_rows(program: ConeProgram) -> ConeProgram:
    cones, kept = program.cones, are_short(program.rows, *program.box)
    kept[cones.linear :] = True
    fewer = replace(cones, zero=int(kept[: cones.zero].sum()), nonneg=int(kept[cones.zero : cones.linear].sum()))
    return replace(program, rows=program.rows[np.flatnonzero(kept)], cones=fewer)


def _implied_within(program: ConeProgram, box: tuple[Array, Array]) -> Affine:
    """The rows that the cones imply once a box is known."""
    rows, cones = program.rows, program.cones
    face = cones.face(rows, box)
    tangents = [cone.tangents(own, box) for cone, own in cones.split(rows)] if len(cones.triples) else []
    return Affine.stack([*tangents, rows[face.zero], -rows[np.append(face.zero, face.nonpos)]]).merged()


def within_cone(program: ConeProgram, kind: str) -> ConeProgram:
    """The program with each cone beyond `kind` loosened to the linear rows that it implies."""
    cones, keep_round = program.cones, kind == "socp"
    if kind == "sdp" or cones.within(kind):
        return program
    split = cones.split(program.rows)
    linear, *rest = [rows for cone, rows in split if cone.kind in ("lp", kind)]
    loosened = Affine.stack([cone.implied(rows) for cone, rows in split[::-1] if cone.kind not in ("lp", kind)])
    kept = Cones(cones.zero, cones.nonneg + len(loosened))
    if keep_round:
        kept = replace(kept, second_order=cones.second_order, rotated=cones.rotated)
    staying = ("zero", "nonneg", "second_order", "rotated") if keep_round else ("zero", "nonneg")
    blocks = [
        replace(block, lazy=False)
        if block.kind in staying
        else Block(f"linear consequences of {block.maths}", "nonneg", block.rows)
        for block in program.blocks
    ]
    return replace(program, rows=Affine.stack([linear, loosened, *rest]).merged(), cones=kept, blocks=tuple(blocks))


def square_interval(lower: Array, upper: Array) -> tuple[Array, Array]:
    return np.square(np.maximum(np.maximum(lower, -upper), 0.0)), np.maximum(lower**2, upper**2)


def product_interval(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore"):
        corners = np.array([a * b for a in left for b in right])
    corners[np.isnan(corners)] = 0.0  # zero times an infinite end
    return corners.min(axis=0), corners.max(axis=0)
