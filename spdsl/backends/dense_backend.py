"""dense: spdsl's own interior-point method, on dense normal equations.

It suits a few thousand unknowns under dense rows or semidefinite blocks, where a sparse factorisation has nothing to
save and BLAS is several times faster. A slack that serves one row is eliminated, so samples cost linearly.
"""

from collections.abc import Callable

import numpy as np

from spdsl.backends.congruences import Congruences
from spdsl.backends.contract import FEASIBILITY, SECOND_ORDER, SEMIDEFINITE, Backend, Claim, Raw, Settings
from spdsl.backends.nt_scaling import NesterovTodd, identity
from spdsl.base.arrays import Array, dense, group_maxima, peak
from spdsl.base.clock import Deadline
from spdsl.base.threads import one_thread
from spdsl.conic.affine import Affine
from spdsl.conic.cones import Cones
from spdsl.conic.dualise import dualise
from spdsl.conic.presolve import standardise
from spdsl.conic.program import ConeProgram

MOST_STEPS = 80  # four times the usual number
THREADED_FROM = 1500  # unknowns
DIVERGED = 1e9  # times the data's size: an iterate this large is taken for a ray
WIDE_START = 100.0  # once scaled; a start that is smaller than the solution costs far more steps than a larger one
DAMPINGS: tuple[float, ...] = (1e-13, 1e-11, 1e-9, 1e-7)  # of the diagonal; the next is taken if a factorisation fails
LONG_SHARE, LONG_FLOOR = 0.05, 5  # a row with more entries than this share of the unknowns, plus these, is kept dense
DENSE_FROM = 0.02  # the share of nonzeros at which a dense product is quicker than a sparse one
LEAST_PIVOT = 1e-13  # is added to the diagonal, for an unknown that no row holds
SCHUR_DAMPING, LEAST_SCHUR = 1e-12, 1e-30  # relative and absolute, for equations that repeat or are empty
LEAST_SCALE = 1e-3  # the gap is relative down to this value, and absolute below
NEARLY = 100  # times the tolerance: it is then called solved, and the driver's check decides
PATIENCE, STALLS_BELOW = 5, 1e-3  # steps with no gain end a solve, once its error is this small
REFINED_BELOW = 1e-4  # the error from which the normal equations are so ill conditioned as to need more refinement
TO_BOUNDARY, BOLDER = 0.9, 0.09  # of the longest step, and how much more as that nears a full step
USUAL_STEPS = 20  # of an interior-point method, whatever the size


def _slacks(rows: Affine, cones: Cones, size: int) -> tuple[Array, Array, Array]:
    """The unknowns that stand only in one inequality, one to a row, and in their own bound; and those entries."""
    counts = rows.row_counts()
    flat = (
        (rows.rows >= cones.zero)
        & (rows.rows < cones.linear)
        & (np.bincount(rows.cols, minlength=size)[rows.cols] == 2)
    )
    bound, shared = (
        group_maxima(rows.cols[mask], np.flatnonzero(mask), size, -1).astype(np.intp)
        for mask in (flat & (counts[rows.rows] == 1), flat & (counts[rows.rows] > 1))
    )
    found = np.flatnonzero((bound >= 0) & (shared >= 0))
    found = found[np.unique(rows.rows[shared[found]], return_index=True)[1]]
    return found, shared[found], bound[found]


class _NormalEquations:
    """Solves `A' W^-1 W^-T A dx - E' dy = r` and `E dx = e`."""

    def __init__(self, program: ConeProgram) -> None:
        rows, whole = program.rows.merged(), program.cones
        self.cones = cones = Cones(0, whole.nonneg, whole.second_order, semidefinite=whole.semidefinite)
        self.slacks, shared, bound = _slacks(rows, whole, program.size)
        self.served, self.bounded, self.weight, self.own_weight = (
            rows.rows[shared] - whole.zero,
            rows.rows[bound] - whole.zero,
            rows.vals[shared],
            rows.vals[bound],
        )
        self.kept = np.setdiff1d(np.arange(program.size), self.slacks)
        matrix = program.matrix.tocsr()
        self.matrix, self.equations = matrix[whole.zero :], matrix[: whole.zero][:, self.kept].toarray()
        self.transposed, kept = self.matrix.T.tocsr(), self.matrix[:, self.kept]
        self.links, self.curved = kept[self.served], kept[cones.round_rows]
        scalar = kept[: cones.round_rows.stop]
        self.is_long = np.diff(scalar.indptr) > LONG_SHARE * len(self.kept) + LONG_FLOOR
        self.is_long[cones.linear :] = False
        self.long, self.short = scalar[self.is_long].toarray(), scalar[~self.is_long]
        self.blocks = [Congruences(kept[block].T.tocsr(), side) for side, block in cones.blocks()]
        self.anchor = self.equations.T @ self.equations if whole.zero else 0.0

    def factor(self, scaling: NesterovTodd, damping: float) -> Callable[[Array, Array], tuple[Array, Array]]:
        from scipy.linalg import cho_factor, cho_solve
        from scipy.sparse import csr_array

        weights = np.append(scaling.ratio**2, -scaling.signs * scaling.shrink**2)
        coupling, own = weights[self.served] * self.weight, weights[self.bounded] * self.own_weight**2
        pivots = coupling * self.weight + own
        weights[self.served] *= own / pivots
        long = self.long * np.sqrt(weights[self.is_long])[:, None]
        normal = long.T @ long + self.anchor
        entries = (self.short.T @ (self.short * weights[~self.is_long, None])).tocoo()
        normal[entries.row, entries.col] += entries.data
        if len(scaling.heads):
            spread = (
                csr_array(
                    (np.sqrt(2) * scaling.axis * scaling.shrink, (scaling.owners, np.arange(len(scaling.owners))))
                )
                @ self.curved
            )
            spread = spread.toarray() if spread.nnz > DENSE_FROM * np.prod(spread.shape) else spread
            normal += dense(spread.T @ spread)
        for block, factor in zip(self.blocks, scaling.factors, strict=True):
            block.add_to(normal, factor.T @ factor)
        normal[np.diag_indices(len(normal))] *= 1 + damping
        normal[np.diag_indices(len(normal))] += LEAST_PIVOT
        first = cho_factor(normal.T, lower=True, overwrite_a=True, check_finite=False)
        through = cho_solve(first, self.equations.T, check_finite=False)
        schur = self.equations @ through
        second = (
            cho_factor(schur + np.diag(SCHUR_DAMPING * np.diag(schur) + LEAST_SCHUR), check_finite=False)
            if len(schur)
            else None
        )

        def solve(right: Array, wanted: Array) -> tuple[Array, Array]:
            reduced = right[self.kept] - (coupling * right[self.slacks] / pivots) @ self.links + wanted @ self.equations
            step, multipliers = np.empty(len(right)), np.zeros(len(wanted))
            step[self.kept] = cho_solve(first, reduced, check_finite=False)
            if second:
                multipliers = cho_solve(second, wanted - self.equations @ step[self.kept], check_finite=False)
                step[self.kept] += through @ multipliers
            step[self.slacks] = (right[self.slacks] - coupling * (self.links @ step[self.kept])) / pivots
            return step, multipliers

        return solve


def solve(program: ConeProgram, settings: Settings) -> Raw:
    import scipy.linalg  # noqa: F401  (loaded first, so that its threads are limited too)

    system = _NormalEquations(program)
    with one_thread(len(system.kept) < THREADED_FROM), np.errstate(all="ignore"):
        return _iterate(program, system, settings)


def _iterate(program: ConeProgram, system: _NormalEquations, settings: Settings) -> Raw:
    """Mehrotra's predictor and corrector, from a point that need not be feasible."""
    cones, deadline, cost = system.cones, Deadline.after(settings.seconds), program.cost
    unit, equations = identity(cones), program.matrix[: program.cones.zero]
    fixed, const = np.split(program.rows.const, [program.cones.zero])
    degree = max(1, cones.nonneg + len(cones.heads) + int(cones.semidefinite.sum()))
    x, y, dual = np.zeros(program.size), np.zeros(len(fixed)), unit * (WIDE_START if settings.thin else 1.0)
    slack = dual * max(1.0, peak(const))
    best, least, since = Raw("failed", message="no step was possible"), np.inf, 0
    dampings = DAMPINGS
    for _ in range(MOST_STEPS):
        missed, off = system.matrix @ x + const - slack, equations @ x + fixed
        dual_residual, gap = cost - system.transposed @ dual - y @ equations, float(slack @ dual)
        error = max(
            max(peak(missed), peak(off)) / max(1.0, peak(x)) * max(1.0, settings.tolerance / FEASIBILITY),
            peak(dual_residual) / max(1.0, peak(dual)),
            gap / max(abs(float(cost @ x)), LEAST_SCALE),
        )
        if error < least:
            claim: Claim = "solved" if error <= NEARLY * settings.tolerance else "stopped"
            best, least, since = Raw(claim, x, np.append(y, dual), "stalled"), error, 0
        value, priced = cost @ x, const @ dual + fixed @ y
        dual_diverged = -priced > DIVERGED * peak(cost - dual_residual) > 0
        if dual_diverged or -value > DIVERGED * max(1.0, peak(const), peak(missed)):
            return Raw("unbounded", x) if value < priced else Raw("infeasible", dual=np.append(y, dual))
        if error <= settings.tolerance or deadline.passed or ((since := since + 1) > PATIENCE and least < STALLS_BELOW):
            break
        try:
            scaling = NesterovTodd(cones, slack, dual)
            newton = system.factor(scaling, dampings[0])
            aim = -scaling.centre
            for corrected in (False, True):
                dx, dy, primal_step = 0 * x, 0 * y, scaling.scaled(missed)
                for _ in range(1 + corrected + (corrected and error < REFINED_BELOW)):  # iterative refinement
                    right = (
                        system.transposed @ scaling.scaled(aim - primal_step, transposed=True)
                        - dual_residual
                        + dy @ equations
                    )
                    more_x, more_y = newton(right, -off - equations @ dx)
                    dx, dy = dx + more_x, dy + more_y
                    primal_step = scaling.scaled(system.matrix @ dx + missed)
                limits = scaling.inverse_step(primal_step), scaling.inverse_step(aim - primal_step)
                if not corrected:
                    left = (1 - 1 / max(1.0, *limits)) ** 3
                    if settings.thin:  # the residuals then fall no faster than the gap, or multipliers would run off
                        missed, off, dual_residual = (each * (1 - left) for each in (missed, off, dual_residual))
                    centring = left * gap / degree
                    aim = aim + scaling.divided(centring * unit - scaling.product(primal_step, aim - primal_step))
        except np.linalg.LinAlgError:
            if dampings := dampings[1:]:
                continue
            break
        forward, backward = (1 / max(1.0, limit / (TO_BOUNDARY + BOLDER / max(1.0, *limits))) for limit in limits)
        x, slack = x + forward * dx, slack + forward * (system.matrix @ dx + missed)
        y, dual = y + backward * dy, dual + backward * scaling.scaled(aim - primal_step, transposed=True)
    return best


def _sizes(program: ConeProgram) -> tuple[float, float, float, float]:
    """The unknowns that are left, the long rows; and the blocks' seconds for a step, and their bytes."""
    program = standardise(program).program
    program = turned.program if (turned := dualise(program)) else program
    rows, cones = program.rows, program.cones
    size = program.size - len(_slacks(rows, cones, program.size)[0])
    matrix = program.matrix.tocsr()
    blocks = [Congruences(matrix[block].T.tocsr(), side) for side, block in cones.blocks()]
    long = (rows.row_counts()[: cones.linear] > LONG_SHARE * size + LONG_FLOOR).sum() + cones.zero + len(cones.heads)
    return float(size), float(long), sum(each.seconds for each in blocks), sum(each.memory for each in blocks)


def _memory(program: ConeProgram) -> float:
    size, long, _, blocks = _sizes(program)
    return 40 * size * (size + long) + blocks + 100.0 * program.rows.count


def seconds(program: ConeProgram) -> float:
    """A rough estimate for a whole solve."""
    size, long, blocks, _ = _sizes(program)
    return USUAL_STEPS * (1.5e-3 + blocks + (size**3 / 3 + long * size**2) / 3e10 + 3e-9 * size**2)


BACKEND = Backend(
    "dense",
    solve,
    _memory,
    lambda program: seconds(program) / 15,
    tolerance=1e-2,
    cones=frozenset({SECOND_ORDER, SEMIDEFINITE}),
    prefers_few_unknowns=True,
)
