"""A conic form as a file for other solvers: SDPA sparse, CBF, or MPS."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.errors import ModelError
from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones, triangle
from spdsl.conic.mixed import MixedProgram, Products
from spdsl.conic.presolve import reduce, standardise
from spdsl.conic.program import ConeProgram

LONGEST_NAME = 200  # GLPK reads 255 characters, indices and all


@dataclass(frozen=True, slots=True)
class Format:
    name: str
    cones: tuple[str, ...]  # the kinds that it holds
    write: Callable[[ConeProgram, bool, str], Iterable[str]]


def format_for(path: Path, cones: Cones | None = None) -> Format:
    if (found := FORMATS.get(path.suffix.lower())) is None:
        raise ModelError(f"cannot tell the format of {path.name}", hint=f"end the name in one of {', '.join(FORMATS)}")
    needed = [cone for cone, _ in cones.parts] if cones else []
    if lacking := [cone.name for cone in needed if cone.kind not in found.cones]:
        able = [suffix for suffix, other in FORMATS.items() if all(cone.kind in other.cones for cone in needed)]
        hint = f"write {' or '.join(able)}, which can; or ask for --relax lp"
        raise ModelError(f"{found.name} cannot hold the {' or '.join(lacking)} cones of this relaxation", hint=hint)
    return found


def _lines(*columns: Array | int) -> Iterable[str]:
    return (
        " ".join(map(repr, row)) for row in zip(*(part.tolist() for part in np.broadcast_arrays(*columns)), strict=True)
    )


def _lean(program: ConeProgram) -> ConeProgram:
    """The standard form without fixed or unused unknowns, which some readers refuse."""
    unused = (
        (np.bincount(program.rows.cols, minlength=program.size) == 0)
        & (program.cost == 0)
        & (program.lower <= program.upper)
    )
    held = np.clip(0.0, program.lower, program.upper)
    reduced = reduce(
        replace(program, lower=np.where(unused, held, program.lower), upper=np.where(unused, held, program.upper))
    )
    usable = reduced.conflict is None and reduced.program.size > 0
    return standardise(reduced.program if usable else program).program


def _entries(rows: Affine) -> tuple[Array, Array, Array]:
    """Each nonzero's row, column and value; the constant is column -1."""
    rows, constant = rows.merged(), np.flatnonzero(rows.const)
    return (
        np.append(rows.rows, constant),
        np.append(rows.cols, np.full(len(constant), -1)),
        np.append(rows.vals, rows.const[constant]),
    )


def _sdpa(program: ConeProgram, maximise: bool, note: str) -> Iterable[str]:
    """SDPA minimises `c'x` with `sum x_i F_i - F_0` semidefinite. It has no equations, constant or other cones."""
    program = _lean(program)
    cones, rows, cost = program.cones, program.rows, program.cost * (-1 if maximise else 1)
    linear = [rows[np.arange(cones.linear)], -rows[np.arange(cones.zero)]]
    if offset := program.offset * (-1 if maximise else 1):  # one more unknown, which the optimum holds at 1
        cost = np.append(cost, offset)
        linear.append((Affine.of([program.size]) - 1.0) * float(np.sign(offset)))
    diagonal = Affine.stack(linear)
    blocks = [(-len(diagonal), diagonal, np.arange(len(diagonal)), np.arange(len(diagonal)))] if len(diagonal) else []
    for head, size in zip(cones.heads.tolist(), cones.second_order.tolist(), strict=True):  # as an arrow matrix
        each = np.arange(size)
        blocks.append(
            (size, rows[head + np.append(0 * each, each[1:])], np.append(each, 0 * each[1:]), np.append(each, each[1:]))
        )
    for side, block in cones.blocks():
        i, j, weights = triangle(side)
        blocks.append((side, rows[np.arange(block.start, block.stop)] * (1 / weights), i, j))
    yield f"* spdsl: with v the {'negated ' * maximise}optimum of this file, {note}"
    yield from (
        str(len(cost)),
        str(len(blocks)),
        " ".join(str(block[0]) for block in blocks),
        " ".join(map(repr, (cost + 0.0).tolist())),
    )
    for number, (_, entries, i, j) in enumerate(blocks, 1):
        at, columns, values = _entries(entries)
        yield from _lines(columns + 1, number, i[at] + 1, j[at] + 1, np.where(columns < 0, -values, values))


def _cbf(program: ConeProgram, maximise: bool, note: str) -> Iterable[str]:
    """An exact model keeps all its unknowns, so that a solution can be read."""
    integer = MixedProgram.of(program).integer
    program = standardise(program).program if isinstance(program, MixedProgram) else _lean(program)
    cones, triples = program.cones, program.cones.triples[:, None] + np.arange(3)
    triples[: cones.exponential] = triples[: cones.exponential, ::-1]  # CBF lists an exponential cone's limit first
    scalar = np.append(np.arange(cones.round_rows.stop), triples)
    exponents, which = np.unique(cones.power, return_inverse=True)

    def section(keyword: str, lines: Iterable[str], first: str = "") -> list[str]:
        return [keyword, f"{first}{len(listed)}", *listed, ""] if (listed := list(lines)) else []

    version = 3 if len(exponents) else 2 if cones.exponential else 1  # the first that has the cones
    yield from (f"# spdsl: with v the optimum of this file, {note}", "VER", str(version), "")
    if len(exponents):
        pairs = (line for each in exponents.tolist() for line in ("2", repr(each), repr(1 - each)))
        yield from ("POWCONES", f"{len(exponents)} {2 * len(exponents)}", *pairs, "")
    yield from ("OBJSENSE", "MAX" if maximise else "MIN", "")
    yield from section("VAR", [f"F {program.size}"], f"{program.size} ")
    yield from section("INT", map(str, integer.tolist()))
    yield from section("PSDCON", map(str, cones.semidefinite.tolist()))
    listed = [("L=", cones.zero), ("L+", cones.nonneg), *(("Q", size) for size in cones.second_order.tolist())]
    listed += [("EXP", 3)] * cones.exponential + [(f"@{at}:POW", 3) for at in which]
    yield from section("CON", (f"{kind} {size}" for kind, size in listed if size), f"{len(scalar)} ")
    yield from section("OBJACOORD", _lines(np.flatnonzero(program.cost), program.cost[program.cost != 0]))
    yield from ("OBJBCOORD", repr(float(program.offset)), "") if program.offset else ()
    at, columns, values = _entries(program.rows[scalar])
    yield from section("ACOORD", _lines(at[columns >= 0], columns[columns >= 0], values[columns >= 0]))
    yield from section("BCOORD", _lines(at[columns < 0], values[columns < 0]))
    varying: list[str] = []
    constant: list[str] = []
    for number, (side, block) in enumerate(cones.blocks()):
        i, j, weights = triangle(side)
        at, columns, values = _entries(program.rows[np.arange(block.start, block.stop)] * (1 / weights))
        own = columns >= 0
        varying += _lines(number, columns[own], j[at[own]], i[at[own]], values[own])
        constant += _lines(number, j[at[~own]], i[at[~own]], values[~own])
    yield from section("HCOORD", varying) + section("DCOORD", constant)


def _mps(program: ConeProgram, maximise: bool, note: str) -> Iterable[str]:
    """Free-format MPS, in the part of it that readers agree on.

    GLPK has no OBJSENSE, so a maximisation is negated. Readers differ on the sign of a constant in the objective's
    right-hand side, so it is the cost of an unknown that is fixed at 1.
    """
    names, sign = [f"z{at + 1}" for at in range(program.size)], -1 if maximise else 1
    for name, index in reversed(program.names.items()):  # the model's own come first, and have the last word
        plain = name.isascii() and len(name) <= LONGEST_NAME
        for place, at in np.ndenumerate(index):
            names[at] = f"{name}[{','.join(str(each + 1) for each in place) or 1}]" if plain else names[at]
    mixed = MixedProgram.of(program)
    rows = Affine.stack([program.rows, *(row.linear for row in mixed.quadratics)])
    matrix, const = rows.sparse(np.arange(program.size)).tocsc(), rows.const.tolist()
    senses = "E" * program.cones.zero + "G" * program.cones.nonneg
    senses += "".join("E" if row.equality else "L" for row in mixed.quadratics)
    yield from (
        f"* spdsl: with v the {'negated ' * maximise}optimum of this file, {note}",
        "NAME spdsl",
        "ROWS",
        " N  objective",
    )
    yield from (f" {sense}  r{row + 1}" for row, sense in enumerate(senses))
    yield "COLUMNS"
    whole = [*mixed.is_integer.tolist(), False]  # the last also stands before the first
    for at, name in enumerate(names):
        yield from ["    marker 'MARKER' 'INTORG'"] * (whole[at] and not whole[at - 1])
        own = slice(matrix.indptr[at], matrix.indptr[at + 1])
        yield f"    {name} objective {sign * float(program.cost[at]) + 0.0!r}"
        yield from (
            f"    {name} r{row + 1} {value!r}"
            for row, value in zip(matrix.indices[own].tolist(), matrix.data[own].tolist(), strict=True)
        )
        yield from ["    marker 'MARKER' 'INTEND'"] * (whole[at] and not whole[at + 1])
    yield from [f"    constant objective {sign * float(program.offset)!r}"] if program.offset else []
    yield "RHS"
    yield from (f"    rhs r{row + 1} {-value!r}" for row, value in enumerate(const) if value)
    yield "BOUNDS"
    for name, lower, upper, is_whole in zip(names, program.lower.tolist(), program.upper.tolist(), whole, strict=False):
        yield (
            f" LO bound {name} {lower!r}"
            if np.isfinite(lower)
            else f" {'MI' if np.isfinite(upper) else 'FR'} bound {name}"
        )
        if np.isfinite(upper):
            yield f" UP bound {name} {upper!r}"
        elif is_whole and np.isfinite(lower):  # to some readers a whole number is binary unless it says otherwise
            yield f" PL bound {name}"
    yield from [" FX bound constant 1.0"] if program.offset else []
    if mixed.quadratic_cost:  # the lower triangle of Q, for x'Qx / 2
        cost = mixed.quadratic_cost
        yield from ("QUADOBJ", *_pairs(replace(cost, vals=cost.vals * (1 + (cost.left == cost.right))), names))
    for number, row in enumerate(mixed.quadratics, len(program.rows) + 1):  # all of Q, for x'Qx
        left, right, vals, off = (
            row.products.left,
            row.products.right,
            row.products.vals,
            row.products.left != row.products.right,
        )
        vals = np.where(off, vals / 2, vals)
        both = Products(np.append(left, right[off]), np.append(right, left[off]), np.append(vals, vals[off]))
        yield from (f"QCMATRIX r{number}", *_pairs(both, names))
    yield "ENDATA"


def _pairs(products: Products, names: list[str]) -> list[str]:
    order = np.lexsort((products.right, products.left))
    listed = zip(*(each[order].tolist() for each in (products.left, products.right, products.vals)), strict=True)
    return [f"    {names[i]} {names[j]} {value!r}" for i, j, value in listed]


FORMATS = {
    ".dat-s": Format("SDPA", ("lp", "socp", "sdp"), _sdpa),
    ".cbf": Format("CBF", ("lp", "socp", "sdp", "exp", "pow"), _cbf),
    ".mps": Format("MPS", ("lp",), _mps),
}
