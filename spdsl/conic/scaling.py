"""Scaling that undoes the units of the data, so that a solver's tolerances mean the same at any scale."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array, group_maxima, group_sums, peak
from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones, triangle
from spdsl.conic.program import ConeProgram

NEGLIGIBLE = -3.0  # the log of a scaled entry below which its say in the scale fades
REFITS = 5
WEAK = 1e-3  # the say of a bound or a cost, which settles a scale only where no row does


@dataclass(frozen=True, eq=False)
class Scaling:
    """The scaled program has unknowns `z / columns`, rows times `rows`, and its objective over `objective`."""

    columns: Array
    rows: Array
    objective: float

    def apply(self, program: ConeProgram) -> ConeProgram:
        rows, unit = program.rows, self.columns
        scaled = Affine(rows.rows, rows.cols, rows.vals * unit[rows.cols], rows.const) * self.rows
        box = program.box[0] / unit, program.box[1] / unit
        lower, upper = program.lower / unit, program.upper / unit
        return replace(
            program, cost=program.cost * unit / self.objective, rows=scaled, lower=lower, upper=upper, box=box
        )


def _freedoms(cones: Cones) -> tuple[Array, Array, int]:
    """Row i may be scaled by `sqrt(p[first[i]] * p[second[i]])`, for any positive p, and stay in its cone."""
    owners = cones.linear + 2 * cones.owners
    first = np.concatenate([np.arange(cones.linear), owners])
    second = np.concatenate([np.arange(cones.linear), owners + (cones.owners >= len(cones.second_order))])
    second[cones.rotated_heads] -= 1
    first[cones.rotated_heads + 1] += 1
    firsts, seconds, count = [first], [second], cones.linear + 2 * len(cones.heads)
    for side, _ in cones.blocks():
        i, j, _ = triangle(side)
        firsts.append(count + i)
        seconds.append(count + j)
        count += side
    return np.concatenate(firsts), np.concatenate(seconds), count


def unscaled(program: ConeProgram) -> Scaling:
    return Scaling(np.ones(program.size), np.ones(program.cones.rows), peak(program.cost) or 1.0)


def by_coefficients(program: ConeProgram) -> Scaling:
    """Bring the entries' logarithms as near 0 as least squares can. The outcome is the same in any units."""
    rows, size = program.rows, program.size
    first, second, count = _freedoms(program.cones)
    constants, costs = np.flatnonzero(rows.const), np.flatnonzero(program.cost)
    ends = np.fmax(*(np.where(np.isfinite(end), np.abs(end), 0.0) for end in (program.lower, program.upper)))
    bounded = np.flatnonzero(ends)
    if _already_even(program, ends[bounded]):
        return unscaled(program)

    # Row `len(rows)` is the objective. The row after it and column `size`, the constants, cannot be scaled.
    at = np.concatenate([rows.rows, constants, np.full(len(costs), len(rows)), np.full(len(bounded), len(rows) + 1)])
    cols = np.concatenate([rows.cols, np.full(len(constants), size), costs, bounded])
    logs = np.log(np.abs(np.concatenate([rows.vals, rows.const[constants], program.cost[costs], 1 / ends[bounded]])))
    weights = np.where(at >= len(rows), WEAK, 1.0)
    first, second = np.append(first, [count, count + 1]), np.append(second, [count, count + 1])
    say = np.ones(len(logs))
    for _ in range(REFITS):
        row_logs, column_logs = _fit(at, cols, logs, weights * say, first, second, size)
        # Small entries, rounding noise above all, must not set the scale; large ones must.
        scaled = logs + row_logs[at] + column_logs[cols]
        earlier, say = say, (NEGLIGIBLE / np.minimum(scaled, NEGLIGIBLE)) ** 4
        if (say > earlier / 4).all():
            break
    columns, reach = np.exp(column_logs[:size]), np.maximum(-program.box[0], program.box[1])
    if (too_large := (columns > 10 * reach) & (reach > 0)).any():
        return _for_columns(program, np.where(too_large, reach, columns))
    return _with_even_rows(program, columns, np.exp(row_logs[: len(rows)]))


def _already_even(program: ConeProgram, ends: Array) -> bool:
    rows = program.rows
    magnitudes = np.abs(rows.vals)
    peaks = np.concatenate(
        [
            group_maxima(rows.rows, magnitudes, len(rows), 0.0),
            group_maxima(rows.cols, magnitudes, program.size, 0.0),
            [peak(rows.const), peak(ends)],
        ]
    )
    peaks = peaks[peaks > 0]
    constants, costs = np.abs(rows.const[rows.const != 0]), np.abs(program.cost[program.cost != 0])
    if len(costs) and costs.min() < 1e-7 * costs.max():
        return False
    return bool(((peaks > 0.05) & (peaks < 20)).all() and (not len(constants) or np.median(constants) > 0.05))


def _fit(
    at: Array, cols: Array, logs: Array, weights: Array, first: Array, second: Array, size: int
) -> tuple[Array, Array]:
    """Minimise the weighted squares of `logs + row[at] + column[cols]`, by conjugate gradients."""
    count, height = int(first[-1]) + 1, len(first)
    pattern = Affine(at, cols, weights, np.zeros(height)).matrix(np.arange(size + 1))
    transposed = pattern.T
    row_weights, column_weights = group_sums(at, weights, height), group_sums(cols, weights, size + 1)

    def to_freedoms(by_row: Array) -> Array:
        return (group_sums(first, by_row, count) + group_sums(second, by_row, count)) / 2

    def split(unknowns: Array) -> tuple[Array, Array]:
        return (unknowns[first] + unknowns[second]) / 2, unknowns[count:]

    diagonal = np.concatenate([to_freedoms(row_weights), column_weights])
    inverse = np.divide(1.0, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
    inverse[count - 1] = inverse[-1] = 0.0
    residual = -np.concatenate(
        [to_freedoms(group_sums(at, weights * logs, height)), group_sums(cols, weights * logs, size + 1)]
    )
    solution, direction = np.zeros(len(diagonal)), inverse * residual
    energy = residual @ direction
    for _ in range(200):
        if energy < 1e-3 * WEAK**2:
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
    return split(np.clip(solution, -300, 300))


def by_solution(program: ConeProgram, point: Array, earlier: Scaling) -> Scaling:
    """Scale so that a rough solution's unknowns are near 1, for a second and more accurate solve."""
    relative = np.abs(point) / earlier.columns
    columns = earlier.columns * np.maximum(relative, np.clip(np.median(relative), 1e-3, 1.0))
    return _for_columns(program, columns)


def _for_columns(program: ConeProgram, columns: Array) -> Scaling:
    """Scale each cone by the size of its terms."""
    sizes = program.rows.term_sizes(columns)
    first, second, count = _freedoms(program.cones)
    own = first == second
    peaks = group_maxima(first[own], sizes[own], count, 0.0)
    peaks[peaks == 0] = 1.0
    return _with_even_rows(program, columns, 1 / np.sqrt(peaks[first] * peaks[second]))


def _with_even_rows(program: ConeProgram, columns: Array, row_scales: Array) -> Scaling:
    """Finish a scaling: each linear row's largest entry becomes 1, and so does the largest cost."""
    rows, linear = program.rows, program.cones.linear
    peaks = np.maximum(
        group_maxima(rows.rows, np.abs(rows.vals) * columns[rows.cols], len(rows), 0.0), np.abs(rows.const)
    )
    row_scales[:linear] = 1 / np.where(peaks > 0, peaks, 1.0)[:linear]
    return Scaling(columns, row_scales, peak(program.cost * columns) or 1.0)
