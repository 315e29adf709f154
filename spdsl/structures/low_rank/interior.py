"""A linear objective over the semidefinite completions of a matrix, by a primal-dual interior-point method.

X is fixed on the known entries, and its dual S, the objective plus multipliers, is fixed on the others. The two are
alike, so the Newton system is written over whichever set is smaller. The steps are those of Helmberg, Rendl, Vanderbei
and Wolkowicz, with Mehrotra's corrector.
"""

from collections.abc import Iterator

import numpy as np

from spdsl.base.arrays import Array, peak
from spdsl.base.spectra import blocks
from spdsl.structures.low_rank.problem import Completion

LARGEST_SYSTEM = 4000  # entries on and above the diagonal; factorising more takes over a second a step
MOST_STEPS = 60  # a guard against a stall; the bound holds wherever it stops
ACCURACY = 1e-9  # about the most that its normal equations allow
TO_THE_BOUNDARY = 0.95  # of the longest step, so that both matrices stay definite
START = 3.0  # times the data's size: an interior start should lie beyond the solution


def _system_side(problem: Completion) -> int:
    known = int((problem.lower == problem.upper).sum())
    return (min(known, problem.size - known) + problem.shape[0]) // 2


def suits(problem: Completion) -> bool:
    """Bounds that do not fix an entry are left out."""
    cost = problem.objective
    is_linear = bool(cost.slopes.any()) and not (cost.weights.any() or cost.on_size or any(problem.limits))
    return problem.semidefinite and problem.convex and is_linear and _system_side(problem) <= LARGEST_SYSTEM


def step_effort(problem: Completion) -> float:
    side = _system_side(problem)
    return 1e-3 + 1e-9 * problem.shape[0] ** 3 + 4e-8 * side**2 + 1e-11 * side**3


def iterates(problem: Completion) -> Iterator[tuple[Array, Array]]:
    """X and S after each step, until they agree or rounding stops them."""
    is_fixed, side = problem.lower == problem.upper, problem.shape[0]
    known, given = problem.dense(is_fixed), [problem.dense(np.where(is_fixed, problem.lower, 0.0))]
    given.append(problem.dense(problem.objective.slopes))
    sizes = [peak(each) or 1.0 for each in given]
    order = 1 if 2 * known.sum() <= known.size else -1
    # `held` keeps its given values on the chosen entries, and `moved` on the others.
    chosen, (held_aim, moved_aim) = known if order == 1 else ~known, given[::order]
    held, moved = [START * np.sqrt(side) * size * np.eye(side) for size in sizes][::order]
    for _ in range(MOST_STEPS):
        misses = chosen * (held_aim - held), ~chosen * (moved_aim - moved)
        error = max(peak(miss) / size for miss, size in zip(misses, sizes[::order], strict=True))
        if not max(error, np.vdot(held, moved) / (sizes[0] * sizes[1])) > ACCURACY:
            return
        try:
            held, moved = _step(held, moved, np.nonzero(np.triu(chosen)), misses)
        except (np.linalg.LinAlgError, ValueError):  # SciPy's word for numbers that are not finite
            return
        yield (held, moved) if order == 1 else (moved, held)


def _step(held: Array, moved: Array, chosen: tuple[Array, ...], misses: tuple[Array, Array]) -> tuple[Array, Array]:
    from scipy.linalg import cho_factor, cho_solve, solve_triangular

    (rows, columns), identity = chosen, np.eye(len(held))
    whiteners = [solve_triangular(np.linalg.cholesky(each), identity, lower=True) for each in (held, moved)]
    inverse, system = whiteners[1].T @ whiteners[1], np.zeros((len(rows), len(rows)))
    for at in blocks(len(rows), len(rows)):
        for first, second in ((held, inverse), (inverse, held)):
            down, across = first[rows[at]], second[columns[at]]
            system[at] += down[:, rows] * across[:, columns] + down[:, columns] * across[:, rows]
    factorised = cho_factor(system.T, overwrite_a=True) if len(rows) else None

    def through(left: Array, middle: Array) -> Array:
        return ((product := left @ middle @ inverse) + product.T) / 2

    def moves(aim: Array) -> tuple[list[Array], list[float]]:
        change = np.zeros(held.shape)
        if factorised:
            change[chosen] = 2 * cho_solve(factorised, (aim - drag)[chosen])
        both = [aim - through(held, change := change + change.T + misses[1]), change]
        falls = [-np.linalg.eigvalsh(each @ move @ each.T)[0] for each, move in zip(whiteners, both, strict=True)]
        return both, [TO_THE_BOUNDARY / max(fall, TO_THE_BOUNDARY) for fall in falls]

    drag, gap = misses[0] + through(held, misses[1]), np.vdot(held, moved)
    both, lengths = moves(-held)
    left = np.vdot(held + lengths[0] * both[0], moved + lengths[1] * both[1]) / gap
    both, lengths = moves(min(float(left), 1.0) ** 2 * gap / len(held) * inverse - held - through(*both))
    return held + lengths[0] * both[0], moved + lengths[1] * both[1]
