"""What `solve` does: one relaxation if that is asked for or is the whole model, and else whatever closes the gap."""

import numpy as np

from spdsl.base.threads import one_thread
from spdsl.conic.duality import Bound
from spdsl.model.bind import BoundModel
from spdsl.passes.form import NormalForm
from spdsl.relaxations.context import Structures
from spdsl.solve.answer import Answer
from spdsl.solve.closing import close_the_gap
from spdsl.solve.conflict import conflict_note
from spdsl.solve.options import Options
from spdsl.solve.relaxed import one_relaxation
from spdsl.solve.run import Run

TINY, LARGE = 150, 2e6  # coefficients; BLAS uses no threads on the first, and gains from them on the second


def solve(
    model: BoundModel,
    form: NormalForm,
    options: Options,
    structures: Structures | None = None,
    hints: tuple[np.ndarray, ...] = (),
) -> Answer:
    """`hints` are points of a neighbouring model, tried before anything else."""
    run = Run(model, form, options, structures)
    try:
        # Whatever overflows is refused by the checks on points and bounds.
        with np.errstate(all="ignore"), one_thread(TINY < run.structures.entries < LARGE):
            run.tracker.raise_bound(Bound(np.inf if form.contradictory else -np.inf, True))
            if options.relax or not (len(form.choices) or form.ranks or not form.convex_apart_from_choices):
                one_relaxation(run, options.relax or "convex")
            else:
                close_the_gap(run, hints)
            if run.tracker.status == "infeasible" and options.effort == np.inf:
                run.tracker.notes += conflict_note(model, run.deadline, _is_infeasible)
    except KeyboardInterrupt:
        run.interrupted = True
    return run.answer()


def _is_infeasible(model: BoundModel, form: NormalForm, seconds: float) -> bool:
    answer = solve(model, form, Options(time_limit=seconds, effort=0.3))
    if answer.interrupted:
        raise KeyboardInterrupt
    return answer.status == "infeasible"
