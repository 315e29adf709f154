"""What a saved result gives to a search that goes on from it."""

from typing import Any

from spdsl.base.errors import DataError
from spdsl.proof import saved as stored
from spdsl.proof.arrays import decoded
from spdsl.proof.verify import DAMAGE
from spdsl.solve.options import Paused
from spdsl.solve.problem import Problem
from spdsl.solve.start import start_point


def paused(problem: Problem, saved: Any) -> Paused:
    """Its bounds are taken as they stand, since rechecking them costs much of what finding them did."""
    stored.require_readable(saved)
    try:
        if changed := stored.changed_inputs(problem, saved):
            message = changed[0]
        else:
            values = stored.variables(problem, saved), *(each["variables"] for each in saved.get("alternatives", ()))
            points = [start_point(problem.model, each) for each in values if each]
            if not stored.has_intact_search(problem, saved):
                return Paused(points)
            proof = decoded(saved["certificate"])
            trees = [each for each in (*proof["unfinished"], proof["tree"]) if each and "marks" in each]
            return Paused(points, proof["form"], proof["top"], trees)
    except DAMAGE as error:
        message = f"the result is damaged ({error})"
    raise DataError(f"cannot resume: {message}", hint="--start takes a saved result's point alone")
