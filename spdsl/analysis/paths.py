"""How the first component changes with the penalty, and with the number of nonzeros."""

from dataclasses import replace

import numpy as np

from spdsl.analysis.components import one_component
from spdsl.analysis.plan import Plan
from spdsl.analysis.principal import principal
from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import SolveError
from spdsl.base.threads import one_thread
from spdsl.structures.eigen.covariance import Covariance, SparseEigen
from spdsl.structures.eigen.points import find_component

LEAST_PENALTY, PENALTIES = 1e-4, 200  # of the largest variance, and how many make a smooth plot


def penalty_for(covariance: Covariance, nonzeros: int, plan: Plan) -> float | None:
    """A penalty at which the first component has this many nonzeros, or None if every penalty skips that number.

    Penalties reach just the corners of the concave hull of variance against count; chords close in on the one wanted.
    """
    groups, method = plan.groups(covariance.size), "exact" if plan.method == "exact" else "auto"
    deadline = Deadline.after(plan.time_limit)

    def corner(penalty: float) -> tuple[int, float]:
        penalised = replace(plan, nonzeros=None, penalty=penalty, method=method)
        found = one_component(covariance, covariance.size, penalised, groups, deadline)
        if deadline.passed:
            raise SolveError(
                f"time ran out in the search for a penalty that gives {nonzeros} nonzeros", hint="raise the time limit"
            )
        return len(np.unique(groups[found.loadings != 0])), found.variance

    most = float(covariance.diagonal.sum())
    low, high = corner(most), corner(0.0)
    if nonzeros in (low[0], high[0]):
        return most if nonzeros == low[0] else 0.0
    while low[0] < nonzeros < high[0]:
        penalty = max(0.0, (high[1] - low[1]) / (high[0] - low[0]))
        if (found := corner(penalty))[0] == nonzeros:
            return penalty
        if not low[0] < found[0] < high[0]:
            break
        low, high = (found, high) if found[0] < nonzeros else (low, found)
    return None


def trade_off(covariance: Covariance, deadline: Deadline, points: int = 24) -> tuple[Array, Array]:
    """The first component's path, by the heuristics alone: rows of (penalty, nonzeros), and of (nonzeros, variance).

    Its two ends are always there. If time runs out, fewer points lie between them.
    """
    size, top = covariance.size, covariance.diagonal.max()
    wanted = np.unique(np.append(np.linspace(1, size, points), np.geomspace(1, size, points // 2)).round().astype(int))
    found = {1: top, size: principal(covariance, 1)[0][0]}
    with one_thread():
        for count in wanted[1:-1]:
            value = find_component(SparseEigen(covariance, count), deadline, quick=True).value
            if deadline.passed:
                break
            found[count] = value
    counts = np.array(sorted(found))
    variances = np.array([found[count] for count in counts])
    penalties = top * np.geomspace(LEAST_PENALTY, 1, PENALTIES)
    chosen = counts[np.argmax(variances - penalties[:, None] * counts, axis=1)]
    return np.column_stack([penalties, chosen]), np.column_stack([counts, variances])
