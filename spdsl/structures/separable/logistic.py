"""Points for sparse logistic regression, by stepwise selection. One factorisation there ranks every swap."""

from collections.abc import Iterator

import numpy as np

from spdsl.search.contract import Heuristic, Step
from spdsl.search.state import State
from spdsl.structures.separable.losses import LOGISTIC
from spdsl.structures.separable.match import Matched
from spdsl.structures.separable.stepper import OVERSHOOT, Stepper
from spdsl.structures.separable.subset_problem import SubsetProblem

MOST_TERMS = 60  # the path passes through every count, which beyond this costs more than the search's own roundings
SETUP_EFFORT = 0.1  # it waits, since an easy model is proven sooner without it
# Of a step: whatever its size, for each entry of the data, and for each in the chosen columns.
STEP_EFFORT, EFFORT_PER_ENTRY, EFFORT_PER_CHOSEN_ENTRY = 3e-3, 3e-8, 5e-7


def is_logistic(matched: Matched) -> bool:
    """Logistic losses of free unknowns, with perhaps a ridge, and no other row but one on the count."""
    terms, index, is_loss = matched.terms, matched.index, matched.terms.kinds == LOGISTIC
    if not (matched.exact and is_loss.any() and (matched.indicators >= 0).any()) or matched.in_gram:
        return False
    only_losses = is_loss.sum() == matched.folded >= len(is_loss) - 1 and not terms.rows.const[is_loss].any()
    is_free = np.isinf(matched.box[0][index]) & np.isinf(matched.box[1][index]) & ~matched.form.discrete[index]
    return bool(only_losses and is_free.all() and not matched.cost[index].any())


class LogisticSteps(Heuristic):
    share, setup_effort = 0.4, SETUP_EFFORT

    def __init__(self, matched: Matched) -> None:
        self.matched = matched

    def improve(self, state: State) -> Iterator[Step]:
        matched, form, (rows, columns, groups, _) = self.matched, self.matched.form, self.matched.arrays
        problem = SubsetProblem(
            values=columns.entries[:, : rows.smooth].T,
            target=-np.ones(rows.smooth),  # each row has its class's sign in it
            weights=rows.weights[: rows.smooth],
            term_of=matched.group_of,
            kept=np.flatnonzero((matched.indicators < 0) | ((groups.counted == 0) & (groups.prices == 0))),
            logistic=True,
            ridge=columns.diagonal,
            intercept=False,
        )
        least = len(problem.kept)
        most = least - int(rows.offsets[rows.budget_row]) if rows.budget_row >= 0 else problem.term_count
        counts, price = range(least, min(most + OVERSHOOT, problem.term_count) + 1), groups.prices.max()
        if len(counts) > MOST_TERMS and not price:
            return
        best = np.inf
        for count, subset in Stepper(problem, state.deadline).there_and_back(counts[:MOST_TERMS], price):
            per_row = EFFORT_PER_ENTRY * len(matched.index) + EFFORT_PER_CHOSEN_ENTRY * count
            value, points = subset.objective + groups.prices[subset.terms].sum(), []
            if count <= most and value < best:
                best, points = value, [form.completed(form.point_with(matched.index, subset.coefficients))]
            yield Step(STEP_EFFORT + rows.smooth * per_row, points)
