"""A quadratic stand-in for the model's curvature. It ranks moves as orthogonal least squares would, for any loss."""

from functools import cached_property

import numpy as np

from spdsl.base.arrays import Array, Matrix, dense
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm

STIFFNESS = 1e3  # of the equations beside the losses
MOST_PROJECTED = 300  # unknowns in use; with more, each column is taken by itself
RIDGE = 1e-9  # keeps a dependent column from looking infinitely useful
SECONDS_PER_PRODUCT = 2e-10  # of effort, for each multiplication


class Geometry:
    def __init__(self, form: NormalForm, units: Array) -> None:
        self.form, self.units = form, units
        atoms = form.mask(np.concatenate([form.choices[:0], *(each.output for each in form.epigraphs)]))
        # For a plain quadratic the stand-in is the objective itself, and this turns its gains into the objective's.
        is_exact = form.convex_apart_from_choices and not form.objective.is_linear and not form.cost[atoms].any()
        self.gain_unit = 1 / (4 * self._objective_size) if is_exact else np.inf
        self.varying = ~(atoms | form.is_indicator) & (form.lower < form.upper)

    @cached_property
    def _blocks(self) -> list[tuple[Array, Matrix, Array]]:
        """Each part's unknowns, its rows, and their weights. Each part has the same say, but for the equations."""
        form, function = self.form, self.form.objective
        losses = [each.argument for each in form.epigraphs if form.cost[each.output].any()]
        if function.is_linear and not losses:  # then only the constraints say which columns are alike
            losses = [form.inequalities, *(each.argument for each in form.epigraphs)]
        parts = [(rows, 1.0) for rows in losses] + [(form.equalities, STIFFNESS)]
        blocks = [_block(rows.without(~self.varying), self.units, say) for rows, say in parts if rows.count]
        if function.factor is not None:
            blocks.append((function.index, function.factor, np.abs(function.weights) / self._objective_size))
        return blocks

    @cached_property
    def _objective_size(self) -> float:
        function = self.form.objective
        return float(np.abs(function.curvature) @ self.units[function.index] ** 2) or 1.0

    @cached_property
    def _diagonal(self) -> Array:
        function, total = self.form.objective, np.zeros(self.form.size)
        total[function.index] = np.abs(function.curvature) / self._objective_size
        for index, rows, weights in self._blocks:
            total[index] += 0.0 if rows is function.factor else weights @ (rows * rows)
        return np.where(total > 0, total, 1 / self.units**2)

    def _rows(self, used: Array) -> Array:
        function, found = self.form.objective, np.zeros((len(used), self.form.size))
        for index, rows, weights in self._blocks:
            inside = np.flatnonzero(np.isin(used, index))
            own = dense(rows[:, np.searchsorted(index, used[inside])]).T * weights
            found[inside[:, None], index] += own @ rows
        if function.matrix is not None:
            inside = np.flatnonzero(np.isin(used, function.index))
            own = dense(function.matrix[np.searchsorted(function.index, used[inside])])
            found[inside[:, None], function.index] += own / self._objective_size
        found[np.arange(len(used)), used] = self._diagonal[used] * (1 + RIDGE)
        return found

    def curvatures(self, point: Array) -> tuple[Array, float]:
        """Along each unknown, when the others that the point uses move to suit it; and the effort."""
        used, diagonal = np.flatnonzero((point != 0) & self.varying), self._diagonal
        if not 0 < len(used) <= MOST_PROJECTED or not self.form.objective.convex:
            return diagonal, 0.0
        roots = np.sqrt(diagonal)
        rows = self._rows(used) / roots / roots[used, None]
        inverse = np.linalg.pinv(rows[:, used], hermitian=True)
        left = 1 - np.einsum("ij,ij->j", rows, inverse @ rows)
        left[used] = 1 / np.maximum(np.diag(inverse), 1.0)
        entries = sum(each[1].size for each in self._blocks) + self.form.size * len(used)
        return diagonal * np.maximum(left, RIDGE), 3e-4 + SECONDS_PER_PRODUCT * entries * (5 + len(used) / 4)


def _block(rows: Affine, units: Array, say: float) -> tuple[Array, Matrix, Array]:
    size = np.sum((rows.vals * units[rows.cols]) ** 2)
    return rows.variables, rows.matrix(rows.variables), np.full(len(rows), say / (size or 1.0))
