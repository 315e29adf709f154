"""Interval reasoning: the linear rows that cones imply, and the box that linear rows imply."""

from dataclasses import replace

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums
from spdsl.conic.affine import Affine
from spdsl.conic.cones import ROOT2, Cones, packed_positions, triangle
from spdsl.conic.program import Block, ConeProgram

ROUNDS = 12
OUTWARD = 1e-13  # of a row's terms: covers the rounding in its sum


def tighten(rows: Affine, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Shrink a box by the constraints `rows >= 0`. The result may be empty.

    The rows may use unknowns past the box's end, such as those that atoms add. They start with no bounds.
    """
    rows, size = rows.merged(), len(lower)
    if (added := rows.cols.max(initial=-1) + 1 - size) > 0:
        lower, upper = np.append(lower, np.full(added, -np.inf)), np.append(upper, np.full(added, np.inf))
    at, cols, vals, rising = rows.rows, rows.cols, rows.vals, rows.vals > 0
    for _ in range(ROUNDS):
        with np.errstate(over="ignore", invalid="ignore"):
            greatest = vals * np.where(rising, upper[cols], lower[cols])
            endless = ~np.isfinite(greatest)
            greatest[endless] = 0.0
            sizes = group_sums(at, np.abs(greatest), len(rows)) + np.abs(rows.const)
            others = (group_sums(at, greatest, len(rows)) + rows.const)[at] - greatest
            others += OUTWARD * sizes[at]
            usable = (group_sums(at, endless, len(rows))[at] == endless) & np.isfinite(others)
            limit = -others / vals
        up, down = usable & rising, usable & ~rising
        low = np.maximum(lower, group_maxima(cols[up], limit[up], len(lower)))
        high = np.minimum(upper, -group_maxima(cols[down], -limit[down], len(upper)))
        with np.errstate(invalid="ignore"):
            step = 0.01 * np.nan_to_num(high - low, posinf=0.0)
        moved = ((low - step > lower) | (high + step < upper)).any()
        lower, upper = low, high
        if not moved or (lower > upper).any():
            break
    if (lower[size:] > upper[size:]).any():
        lower[0], upper[0] = 1.0, 0.0
    return lower[:size], upper[:size]


def implied_rows(program: ConeProgram) -> Affine:
    """Rows that are nonnegative wherever the program's cone constraints hold."""
    rows, cones = program.rows, program.cones
    return Affine.stack(
        [rows[np.arange(cones.linear)], -rows[np.arange(cones.zero)], _from_round(program), _from_blocks(program)]
    )


def _from_round(program: ConeProgram) -> Affine:
    """`t >= |w_i|`; for a rotated cone `u, v >= 0` and `u + v >= sqrt(2) |w_i|`."""
    rows, cones = program.rows, program.cones
    members = np.arange(cones.round_rows.start, cones.round_rows.stop)
    heads, rotated = cones.heads[cones.owners], cones.owners >= len(cones.second_order)
    tail = members > heads + rotated
    heads, rotated = heads[tail], rotated[tail]
    limits = rows[heads] * np.where(rotated, 1 / ROOT2, 1.0) + rows[heads + rotated] * (rotated / ROOT2)
    entries = rows[members[tail]]
    return Affine.stack([rows[members[~tail]], limits - entries, limits + entries])


def _from_blocks(program: ConeProgram) -> Affine:
    """`X_ii >= 0` and `X_ii + X_jj >= 2 |X_ij|`."""
    parts = []
    for side, block in program.cones.blocks():
        i, j, _ = triangle(side)
        diagonal, off = block.start + np.diag(packed_positions(side)), np.flatnonzero(i != j)
        limits = program.rows[diagonal[i[off]]] + program.rows[diagonal[j[off]]]
        entries = program.rows[block.start + off] * ROOT2
        parts += [program.rows[diagonal], limits - entries, limits + entries]
    return Affine.stack(parts)


def implied_box(program: ConeProgram, ceiling: float = np.inf) -> tuple[Array, Array]:
    """A box around the program's feasible points whose objective is at most `ceiling`."""
    zero = (program.box[0] == 0) & (program.box[1] == 0)
    rows = implied_rows(replace(program, rows=program.rows.without(zero)))
    if np.isfinite(ceiling):
        objective = Affine.from_matrix(program.cost[None], np.arange(program.size)) + program.offset
        rows = Affine.stack([rows, ceiling - objective])
    return tighten(rows, *program.box)


def within_cone(program: ConeProgram, kind: str) -> ConeProgram:
    """The program with each cone beyond `kind` loosened to the linear rows that it implies."""
    cones, keep_round = program.cones, kind == "socp"
    if kind in ("sdp", cones.kind) or cones.kind == "lp":
        return program
    loosened = Affine.stack([_from_blocks(program)] + ([] if keep_round else [_from_round(program)]))
    parts = [program.rows[np.arange(cones.linear)], loosened]
    kept = Cones(cones.zero, cones.nonneg + len(loosened))
    if keep_round:
        parts.append(program.rows[np.arange(cones.linear, cones.round_rows.stop)])
        kept = replace(kept, second_order=cones.second_order, rotated=cones.rotated)
    gone = ("semidefinite",) if keep_round else ("semidefinite", "second_order", "rotated")
    blocks = [
        Block(f"linear consequences of {block.maths}", "nonneg", block.rows)
        if block.kind in gone
        else replace(block, lazy=False)
        for block in program.blocks
    ]
    return replace(program, rows=Affine.stack(parts).merged(), cones=kept, blocks=tuple(blocks))


def square_interval(lower: Array, upper: Array) -> tuple[Array, Array]:
    return np.square(np.maximum(np.maximum(lower, -upper), 0.0)), np.maximum(lower**2, upper**2)


def product_interval(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    with np.errstate(invalid="ignore"):
        corners = np.array([a * b for a in left for b in right])
    corners[np.isnan(corners)] = 0.0  # zero times an infinite end
    return corners.min(axis=0), corners.max(axis=0)
