"""Unknowns that one equation defines, so that a structure can read a model as if they had been written out."""

from dataclasses import dataclass, replace

import numpy as np

from spdsl.base.arrays import Array
from spdsl.conic.affine import Affine
from spdsl.passes.form import NormalForm

DEEPEST = 3  # further levels; each is a pass over the equations, and a recurrence would take one for each step


@dataclass(frozen=True, eq=False)
class Definitions:
    defined: Array
    other_equations: Affine  # in the model's unknowns, as they were
    values: Affine  # every unknown, in terms of those that are not defined


def definitions(form: NormalForm, eligible: Array) -> Definitions:
    """From the equations that hold exactly one eligible unknown; of several for the same one, the first."""
    rows = form.equalities.merged()
    leads = np.flatnonzero(eligible[rows.cols] & (rows.without(~eligible).row_counts() == 1)[rows.rows])
    leads = leads[np.unique(rows.cols[leads], return_index=True)[1]]
    equations, defined = rows.rows[leads], rows.cols[leads]
    expressions = rows[equations].without(eligible) * (-1 / rows.vals[leads])
    others = Affine.of(np.arange(form.size)).without(form.mask(defined))
    values = (others + expressions.scatter(defined, form.size)).merged()
    return Definitions(defined, rows[np.setdiff1d(np.arange(len(rows)), equations)], values)


def nested_definitions(form: NormalForm, eligible: Array) -> Definitions:
    """Also those that are defined in terms of defined ones."""
    found = definitions(form, eligible)
    for _ in range(DEEPEST):
        more = definitions(replace(form, equalities=found.other_equations), eligible & ~form.mask(found.defined))
        if not len(more.defined):
            break
        values = found.values.then(more.values).merged()
        found = Definitions(np.append(found.defined, more.defined), more.other_equations, values)
    return found
