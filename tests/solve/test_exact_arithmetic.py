"""Statuses, points and bounds on hard numbers, judged in rational arithmetic.

Set SPDSL_TEST_MODELS to run more than the seeded few.
"""

import os
from fractions import Fraction

import exact_models
import pytest

import spdsl

GAP = Fraction(1001, 10**7)  # the default gap, and a little for how it is rounded
# Of the optimum. A bound that is not certified is exact for data within rounding, which ill conditioning magnifies.
LAST_DIGITS = {True: Fraction(1, 10**11), False: Fraction(1, 10**7)}
LOST = Fraction(1, 10**12)  # of the data's scale: the allowance at an objective of zero is less


def faults(known, result):
    if known.optimum is None:
        return [] if result.status in ("infeasible", "unknown") else ["a point of an infeasible model"]
    if result.status in ("infeasible", "unbounded"):
        return [f"falsely {result.status}"]
    found = []
    if result.bound is not None and result.bound > known.optimum + LAST_DIGITS[result.certified] * abs(known.optimum):
        found.append("a bound past the optimum")
    if result.objective is None:
        return found
    if (value := known.value(result.variables)) is None:
        return [*found, "a point that breaks a constraint"]
    allowance = LOST * Fraction(known.scale) if any("counts as none" in note for note in result.notes) else 0
    allowance += Fraction(known.rounding)
    if abs(Fraction(result.objective) - value) > GAP * abs(value) + allowance:
        found.append("an objective that is not the point's")
    if result.status == "optimal" and value - known.optimum > GAP * abs(value) + allowance:
        found.append("falsely optimal")
    return found


@pytest.mark.parametrize("seed", range(int(os.environ.get("SPDSL_TEST_MODELS", 64))))
def test_nothing_false_is_claimed(seed, record_property):
    known = exact_models.case(seed)
    model = spdsl.parse(known.text, known.data)
    result = model.solve(effort=0.5)
    record_property("status", result.status)
    assert faults(known, result) == []
    report = model.verify(result)
    assert (report.failures, report.proves) == ([], result.status)
