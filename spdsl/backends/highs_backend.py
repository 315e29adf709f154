"""HiGHS, for linear programs. Its dual simplex method starts again from the basis that it has, or is given."""

from typing import Any

import numpy as np

from spdsl.backends.contract import LONGEST_LIMIT, Backend, Raw, Settings, sparse_memory
from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.conic.program import ConeProgram

OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",  # it would lose the basis, and gives no dual ray
    "solver": "simplex",
    "parallel": "off",
    "simplex_scale_strategy": 0,  # the program comes scaled
    "simplex_dual_edge_weight_strategy": 1,  # Devex: exact weights would be worked out afresh for each basis
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
    "small_matrix_value": 1e-12,
}
PRIMAL = 4  # HiGHS's code for the primal simplex method


class Simplex:
    def __init__(self, program: ConeProgram) -> None:
        import highspy

        self._highs: Any = highspy.Highs()
        self._lower, self._upper = program.lower.copy(), program.upper.copy()
        for name, value in OPTIONS.items():
            self._highs.setOptionValue(name, value)
        lp, const = highspy.HighsLp(), program.rows.const
        self._kept, self._opposite = _opposite_rows(program)
        matrix = program.matrix[self._kept]
        lp.num_col_, lp.num_row_, self._height = program.size, len(self._kept), len(const)
        lp.col_cost_, lp.col_lower_, lp.col_upper_ = program.cost, program.lower, program.upper
        upper = np.where(self._opposite >= 0, const[self._opposite], np.inf)
        lp.row_lower_, lp.row_upper_ = (
            -const[self._kept],
            np.where(self._kept < program.cones.zero, -const[self._kept], upper),
        )
        lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = matrix.indptr, matrix.indices, matrix.data
        self._highs.passModel(lp)
        self.basis: Any = None  # of the last solve
        self.pivots = 0

    def set_cost(self, cost: Array) -> None:
        self._highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        self._highs.setOptionValue("simplex_strategy", PRIMAL)  # the basis stays feasible

    def add_rows(self, rows: Affine) -> None:
        """That are nonnegative."""
        matrix, count = rows.sparse(np.arange(len(self._lower))).tocsr(), len(rows)
        self._highs.addRows(
            count, -rows.const, np.full(count, np.inf), matrix.nnz, matrix.indptr, matrix.indices, matrix.data
        )
        self._kept, self._height = np.append(self._kept, self._height + np.arange(count)), self._height + count
        self._opposite = np.append(self._opposite, np.full(count, -1))

    def _dual(self, multipliers: Any) -> Array:
        """A range's negative multiplier belongs to the opposite row."""
        own, dual = np.asarray(multipliers), np.zeros(self._height + 1)
        dual[self._kept] = np.where(self._opposite >= 0, np.maximum(own, 0.0), own)
        dual[self._opposite] = np.maximum(-own, 0.0)
        return dual[:-1]

    def solve(self, lower: Array, upper: Array, seconds: float, basis: Any = None, enough: float = np.inf) -> Raw:
        """It stops once its dual objective passes `enough`, and then gives the dual alone."""
        highs, changed = self._highs, np.flatnonzero((lower != self._lower) | (upper != self._upper))
        highs.changeColsBounds(len(changed), changed.astype(np.int32), lower[changed], upper[changed])
        self._lower, self._upper = lower, upper
        if basis is not None and basis is not self.basis:
            highs.setBasis(basis)
        highs.setOptionValue("objective_bound", float(enough))
        highs.setOptionValue(
            "time_limit", highs.getRunTime() + min(seconds, LONGEST_LIMIT)
        )  # its clock runs on between solves
        highs.run()
        status, self.basis = highs.getModelStatus().name, highs.getBasis()
        self.pivots = max(0, highs.getInfoValue("simplex_iteration_count")[1])
        if status == "kInfeasible":
            if not highs.getDualRayExist()[1]:  # then it solves again, with no objective, to find one
                self.pivots += self._height
            return Raw("infeasible", dual=self._dual(highs.getDualRay()[2]), message=status)
        if status == "kUnbounded":
            return Raw("unbounded", np.array(highs.getPrimalRay()[2]), message=status)
        found = highs.getSolution()
        if not found.dual_valid:
            return Raw("failed", message=status)
        point = None if status == "kObjectiveBound" else np.array(found.col_value)
        return Raw("solved" if status == "kOptimal" else "stopped", point, self._dual(found.row_dual), status)


def _opposite_rows(program: ConeProgram) -> tuple[Array, Array]:
    """The rows that HiGHS gets; and for each, a row that is its negative and so makes it a range, or -1."""
    rows = program.matrix.tocsr()
    first: dict[bytes, int] = {}
    opposite, is_kept = np.full(rows.shape[0], -1), np.ones(rows.shape[0], dtype=bool)
    for at in range(program.cones.zero, rows.shape[0]):
        own = slice(rows.indptr[at], rows.indptr[at + 1])
        columns, values = rows.indices[own].tobytes(), rows.data[own]
        if (other := first.pop(columns + (-values).tobytes(), None)) is not None:
            opposite[other], is_kept[at] = at, False
        else:
            first[columns + values.tobytes()] = at
    return np.flatnonzero(is_kept), opposite[is_kept]


def solve(program: ConeProgram, settings: Settings) -> Raw:
    return Simplex(program).solve(program.lower, program.upper, settings.seconds)


def _blind_seconds(program: ConeProgram) -> float:
    """It keeps to its time limit, but not to Ctrl-C."""
    return 1e-9 * program.rows.count * min(program.size, program.cones.rows)


BACKEND = Backend("highs", solve, sparse_memory, _blind_seconds, tolerance=1e-3, cones=frozenset())
