"""HiGHS, for linear programs. Its dual simplex method starts again from the basis that it has, or is given."""

from typing import Any

import numpy as np

from spdsl.backends.contract import Backend, Raw, Settings, sparse_memory
from spdsl.base.arrays import Array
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


class Simplex:
    def __init__(self, program: ConeProgram) -> None:
        import highspy

        self._highs: Any = highspy.Highs()
        self._lower, self._upper = program.lower.copy(), program.upper.copy()
        for name, value in OPTIONS.items():
            self._highs.setOptionValue(name, value)
        lp, matrix, const = highspy.HighsLp(), program.matrix, program.rows.const
        lp.num_col_, lp.num_row_ = program.size, len(const)
        lp.col_cost_, lp.col_lower_, lp.col_upper_ = program.cost, program.lower, program.upper
        lp.row_lower_, lp.row_upper_ = -const, np.where(np.arange(len(const)) < program.cones.zero, -const, np.inf)
        lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = matrix.indptr, matrix.indices, matrix.data
        self._highs.passModel(lp)
        self.basis: Any = None  # of the last solve
        self.pivots = 0

    def set_cost(self, cost: Array) -> None:
        self._highs.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)

    def solve(self, lower: Array, upper: Array, seconds: float, basis: Any = None, enough: float = np.inf) -> Raw:
        """It stops once its dual objective passes `enough`, and then gives the dual alone."""
        highs, changed = self._highs, np.flatnonzero((lower != self._lower) | (upper != self._upper))
        highs.changeColsBounds(len(changed), changed.astype(np.int32), lower[changed], upper[changed])
        self._lower, self._upper = lower, upper
        if basis is not None and basis is not self.basis:
            highs.setBasis(basis)
        highs.setOptionValue("objective_bound", float(enough))
        highs.setOptionValue("time_limit", highs.getRunTime() + min(seconds, 1e9))  # its clock runs on between solves
        highs.run()
        status, self.basis = highs.getModelStatus().name, highs.getBasis()
        self.pivots = max(0, highs.getInfoValue("simplex_iteration_count")[1])
        if status == "kInfeasible":
            return Raw("infeasible", dual=np.array(highs.getDualRay()[2]), message=status)
        if status == "kUnbounded":
            return Raw("unbounded", np.array(highs.getPrimalRay()[2]), message=status)
        found = highs.getSolution()
        if not found.dual_valid:
            return Raw("failed", message=status)
        point = None if status == "kObjectiveBound" else np.array(found.col_value)
        return Raw("solved" if status == "kOptimal" else "stopped", point, np.array(found.row_dual), status)


def solve(program: ConeProgram, settings: Settings) -> Raw:
    return Simplex(program).solve(program.lower, program.upper, settings.seconds)


def _blind_seconds(program: ConeProgram) -> float:
    """It keeps to its time limit, but not to Ctrl-C."""
    return 1e-9 * program.rows.count * min(program.size, program.cones.rows)


BACKEND = Backend("highs", solve, sparse_memory, _blind_seconds, tolerance=1e-3, cones=frozenset())
