"""Scaling that undoes the units of the data, so that a solver's tolerances mean the same at any scale."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import TINY, Array, group_maxima, group_sums, peak
from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones, Freedoms
from spdsl.conic.program import ConeProgram

NEGLIGIBLE = -3.0  # the log of a scaled entry below which its say in the scale fades
NOISE = -28.0  # the log of an entry, beside the largest of its row and of its column, that rounding may have left
REFITS = 5  # each gives less weight to the entries that the last left tiny
LARGEST_LOG = 300  # of a scale, so that products of two do not overflow
PROJECTIONS = 50  # only the order of size of that point is wanted
WEAK = 1e-3  # the say of a bound or a cost, which settles a scale only where no row does
EVEN_FROM, EVEN_TO = 0.05, 20  # sizes within these are left as they are; a solver's own scaling copes with them
LEAST_COST = 1e-7  # of the largest; a smaller one would be lost in a solver's tolerance
BEYOND_BOX = 10  # a unit this many times an unknown's whole range gives way to that range
MOST_STEPS, SETTLED = 200, 1e-3  # of conjugate gradients; a scale need only be of the right order


@dataclass(frozen=True, eq=False)
class Scaling:
    """The scaled program has unknowns `z / columns`, rows times `rows`, and its objective over `objective`.

    An exponential cone whose rows are scaled unequally is sheared too: the logarithm of a unit is an offset.
    """

    columns: Array
    rows: Array
    objective: float

    def of_part(self, columns: Array, rows: Array) -> "Scaling":
        return Scaling(self.columns[columns], self.rows[rows], self.objective)

    def apply(self, program: ConeProgram) -> ConeProgram:
        rows, unit = program.rows, self.columns
        scaled = Affine(rows.rows, rows.cols, rows.vals * unit[rows.cols], rows.const) * self.rows
        if program.cones.exponential:
            sheared, multiples = program.cones.shear(self.rows)
            scaled = (scaled + (scaled[sheared + 1] * multiples).scatter(sheared, len(scaled))).merged()
        box = program.box[0] / unit, program.box[1] / unit
        lower, upper = program.lower / unit, program.upper / unit
        return replace(
            program, cost=program.cost * unit / self.objective, rows=scaled, lower=lower, upper=upper, box=box
        )

    def dual(self, cones: Cones, multipliers: Array) -> Array:
        """The program's dual point, from the scaled program's."""
        sheared, multiples = cones.shear(self.rows)
        multipliers = multipliers.copy()
        multipliers[sheared + 1] += multiples * multipliers[sheared]
        return multipliers * self.rows * self.objective


def unscaled(program: ConeProgram) -> Scaling:
    return Scaling(np.ones(program.size), np.ones(program.cones.rows), peak(program.cost) or 1.0)


def by_coefficients(program: ConeProgram) -> Scaling:
    """Bring the entries' logarithms as near 0 as least squares can. The outcome is the same in any units."""
    ends = np.fmax(*(np.where(np.isfinite(end), np.abs(end), 0.0) for end in (program.lower, program.upper)))
    return unscaled(program) if _already_even(program, ends[ends > 0]) else _fitted(program, ends, WEAK)


def _fitted(program: ConeProgram, ends: Array, say_of_ends: float) -> Scaling:
    """`ends` suggests a size for each unknown, where it is not 0."""
    rows, size = program.rows, program.size
    constants, costs, bounded = np.flatnonzero(rows.const), np.flatnonzero(program.cost), np.flatnonzero(ends)

    # Row `len(rows)` is the objective. The row after it and column `size`, the constants, cannot be scaled.
    at = np.concatenate([rows.rows, constants, np.full(len(costs), len(rows)), np.full(len(bounded), len(rows) + 1)])
    cols = np.concatenate([rows.cols, np.full(len(constants), size), costs, bounded])
    logs = np.log(np.abs(np.concatenate([rows.vals, rows.const[constants], program.cost[costs], 1 / ends[bounded]])))
    weights = np.select([at < len(rows), at == len(rows)], [1.0, WEAK], say_of_ends)
    own = program.cones.freedoms
    first, second = (np.append(each, [own.count, own.count + 1]) for each in (own.first, own.second))
    freedoms = Freedoms(first, second, np.append(own.share, [0.5, 0.5]), own.count + 2)
    peaks = np.minimum(group_maxima(at, logs, len(rows) + 2)[at], group_maxima(cols, logs, size + 1)[cols])
    influence = np.where((logs < peaks + NOISE) & (cols < size), WEAK**2, 1.0)
    for _ in range(REFITS):
        row_logs, column_logs = _fit(at, cols, logs, weights * influence, freedoms, size)
        # Small entries, rounding noise above all, must not set the scale; large ones must.
        scaled = logs + row_logs[at] + column_logs[cols]
        earlier, influence = influence, (NEGLIGIBLE / np.minimum(scaled, NEGLIGIBLE)) ** 4
        if (influence > earlier / 4).all():
            break
    columns, reach = np.exp(column_logs[:size]), np.maximum(-program.box[0], program.box[1])
    if (too_large := (columns > BEYOND_BOX * reach) & (reach > 0)).any():
        return for_columns(program, np.where(too_large, reach, columns))
    return _with_even_rows(program, columns, np.exp(row_logs[: len(rows)]))


def _already_even(program: ConeProgram, ends: Array) -> bool:
    rows, cones = program.rows, program.cones
    if len(cones.triples):  # their own constants of 1 would pass for data
        return False
    magnitudes = np.abs(rows.vals)
    peaks = np.concatenate(
        [
            group_maxima(rows.rows, magnitudes, len(rows), 0.0),
            group_maxima(rows.cols, magnitudes, program.size, 0.0),
            [peak(rows.const), peak(ends)],
        ]
    )
    peaks = peaks[peaks > 0]
    costs = np.abs(program.cost[program.cost != 0])
    if len(costs) and costs.min() < LEAST_COST * costs.max():
        return False
    # Each kind of cone by itself: the ones that a root or an inverse brings must not outvote the data.
    constants = [np.sort(np.abs(own[own != 0])) for own in (rows.const[part] for _, part in cones.parts) if own.any()]
    return bool(((peaks > EVEN_FROM) & (peaks < EVEN_TO)).all()) and all(
        each[(len(each) - 1) // 2] > EVEN_FROM for each in constants
    )


def _fit(at: Array, cols: Array, logs: Array, weights: Array, freedoms: Freedoms, size: int) -> tuple[Array, Array]:
    """Minimise the weighted squares of `logs + row[at] + column[cols]`, by conjugate gradients."""
    first, second, share, count, height = (
        freedoms.first,
        freedoms.second,
        freedoms.share,
        freedoms.count,
        len(freedoms.first),
    )
    pattern = Affine(at, cols, weights, np.zeros(height)).matrix(np.arange(size + 1))
    transposed = pattern.T
    row_weights, column_weights = group_sums(at, weights, height), group_sums(cols, weights, size + 1)

    def to_freedoms(by_row: Array) -> Array:
        return group_sums(first, by_row * share, count) + group_sums(second, by_row * (1 - share), count)

    def split(unknowns: Array) -> tuple[Array, Array]:
        return unknowns[first] * share + unknowns[second] * (1 - share), unknowns[count:]

    diagonal = np.concatenate([to_freedoms(row_weights), column_weights])
    inverse = np.divide(1.0, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
    inverse[count - 1] = inverse[-1] = 0.0
    residual = -np.concatenate(
        [to_freedoms(group_sums(at, weights * logs, height)), group_sums(cols, weights * logs, size + 1)]
    )
    solution, direction = np.zeros(len(diagonal)), inverse * residual
    energy = residual @ direction
    for _ in range(MOST_STEPS):
        if energy < SETTLED * WEAK**2:
            break
        by_row, by_column = split(direction)
        image = np.concatenate(
            [to_freedoms(row_weights * by_row + pattern @ by_column), column_weights * by_column + transposed @ by_row]
        )
        step = energy / (direction @ image)
        solution += step * direction
        residual -= step * image
        previous, energy = energy, residual @ (inverse * residual)
        direction = inverse * residual + energy / previous * direction
    return split(np.clip(solution, -LARGEST_LOG, LARGEST_LOG))


def by_solution(program: ConeProgram, point: Array, earlier: Scaling) -> Scaling:
    """Scale so that a rough solution's unknowns are near 1, for a second and more accurate solve."""
    relative = np.abs(point) / earlier.columns
    # If every unknown is tiny, the unit was far too large, and may shrink further.
    least = np.clip(peak(relative), 1e-6, 1e-3)
    floors = np.full(program.size, np.clip(np.median(relative), least, 1.0))
    if program.cones.exponential and (largest := peak(relative[_exponential_rows(program, 2).variables])) > 0:
        # Exponentials are never meant for zero. If all are tiny, the unit was too large, but for their exponents.
        exponents = np.isin(np.arange(program.size), _exponential_rows(program, 0).variables)
        floors[~exponents] = np.minimum(floors[~exponents], largest)
    return for_columns(program, earlier.columns * np.maximum(relative, floors))


def by_exponents(program: ConeProgram) -> Scaling:
    """A last resort. Coefficients do not show that `log(x) >= 40` makes x large; a point of the linear rows does."""
    if not program.cones.exponential:
        return unscaled(program)
    point, (exponents, scales, limits) = _near_origin(program), (_exponential_rows(program, at) for at in range(3))
    ratios = np.divide(exponents.at(point), scales.const, out=np.zeros(len(scales)), where=scales.const > 0)
    logs = np.log(np.where(scales.const > 0, scales.const, 1.0)) + np.clip(ratios, -LARGEST_LOG, LARGEST_LOG)
    ends = np.full(program.size, -np.inf)
    np.maximum.at(ends, limits.cols, logs[limits.rows] - np.log(np.abs(limits.vals)))
    return _fitted(program, np.exp(ends), say_of_ends=1.0)


def _exponential_rows(program: ConeProgram, at: int) -> Affine:
    return program.rows[program.cones.triples[: program.cones.exponential] + at].merged()


def _near_origin(program: ConeProgram) -> Array:
    """Roughly the shortest point of the linear rows and the bounds, by averaged projections."""
    rows, point = program.rows[np.arange(program.cones.linear)].merged(), np.clip(0.0, program.lower, program.upper)
    lengths, uses = group_sums(rows.rows, rows.vals**2, len(rows)), np.bincount(rows.cols, minlength=program.size)
    for _ in range(PROJECTIONS):
        values = rows.at(point)
        values[program.cones.zero :] = np.minimum(values[program.cones.zero :], 0.0)
        steps = group_sums(rows.cols, rows.vals * (values / np.maximum(lengths, TINY))[rows.rows], program.size)
        point = np.clip(point - steps / np.maximum(uses, 1), program.lower, program.upper)
    return point


def for_columns(program: ConeProgram, columns: Array) -> Scaling:
    """Scale each cone by the size of its terms."""
    sizes = program.rows.term_sizes(columns)
    freedoms = program.cones.freedoms
    first, second, share = freedoms.first, freedoms.second, freedoms.share
    own = first == second
    peaks = group_maxima(first[own], sizes[own], freedoms.count, 0.0)
    peaks[peaks == 0] = 1.0
    return _with_even_rows(
        program, columns, np.where(own, 1 / peaks[first], peaks[first] ** -share * peaks[second] ** (share - 1))
    )


def _with_even_rows(program: ConeProgram, columns: Array, row_scales: Array) -> Scaling:
    """Finish a scaling: each linear row's largest entry becomes 1, and so does the largest cost."""
    rows, linear = program.rows, program.cones.linear
    peaks = np.maximum(
        group_maxima(rows.rows, np.abs(rows.vals) * columns[rows.cols], len(rows), 0.0), np.abs(rows.const)
    )
    row_scales[:linear] = 1 / np.where(peaks > 0, peaks, 1.0)[:linear]
    return Scaling(columns, row_scales, peak(program.cost * columns) or 1.0)
