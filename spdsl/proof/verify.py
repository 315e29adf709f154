"""Checks a saved result against its model. It works out what the result establishes, and believes nothing in it."""

import zlib
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from spdsl.base.errors import SpdslError, printable
from spdsl.conic.duality import NO_BOUND, Bound
from spdsl.data.table import label_key
from spdsl.model.assess import FEASIBILITY_TOLERANCE, is_plainly_feasible
from spdsl.passes.box import certified_as_given
from spdsl.passes.recession import is_ray
from spdsl.proof import saved as stored
from spdsl.proof.tree import AGREEMENT, TreeChecker
from spdsl.relaxations.intervals import interval_bound
from spdsl.report.tables import percent
from spdsl.search.ranking import Ranking, new_state
from spdsl.search.state import Incumbent, Ray, gap_between
from spdsl.solve.answer import plain, support_of
from spdsl.solve.options import USUAL_GAP
from spdsl.solve.problem import Problem
from spdsl.solve.strategy import as_listed

STATUSES = ("optimal", "feasible", "infeasible", "unbounded", "unknown")
SAME_DIGITS = 1e-9  # relative: how far a saved figure may be from the one worked out again
DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, SpdslError, zlib.error)
VIOLATION_SLACK = 1e-8  # another machine's rounding may find this much more than was saved


@dataclass(eq=False)
class Verification:
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    proves: str = "unknown"  # the status that the checked parts establish
    rechecked_bound: float | None = None
    rechecked_gap: float | None = None
    certified: bool = False

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **plain(vars(self))}

    def __str__(self) -> str:
        groups = (("checked", self.checked), ("not rechecked", self.not_checked), ("failed", self.failures))
        last = f"{'verified' if self.ok else 'not verified'}; proves: {self.proves}"
        if self.rechecked_bound is not None:
            last += f", with the bound {self.rechecked_bound:.10g}"
            last += "" if self.rechecked_gap is None else f" and a gap of {percent(self.rechecked_gap)}"
        return "\n".join([*(f"{word}: {printable(line)}" for word, lines in groups for line in lines), last])


def verify(problem: Problem, file: Any, gap: float | None = None) -> Verification:
    """`gap` is what counts as optimal; by default the usual one, or the solve's own if that was finer."""
    stored.require_readable(file)
    report = Verification()
    try:
        with np.errstate(all="ignore"):
            report.failures += stored.changed_inputs(problem, file)
            if report.ok:
                report.checked.append("the model and its data are those that were solved")
                _Check(problem, stored.migrated(problem, file), gap, report).run()
        if report.ok and not stored.is_sealed(file):
            report.failures.append("the result was changed after it was saved")
    except DAMAGE as error:
        report.failures.append(f"the result or its certificate is damaged ({error})")
    return report


class _Check:
    def __init__(self, problem: Problem, saved: dict[str, Any], gap: float | None, report: Verification) -> None:
        self.model, self.saved, self.report, self.proof = problem.model, saved, report, saved["certificate"] or {}
        judge = problem.judge(self.proof.get("form", "centred"))
        own_gap = USUAL_GAP if saved["allowed_gap"] is None else min(USUAL_GAP, float(saved["allowed_gap"]))
        self.form = judge.form
        self.state = new_state(judge, own_gap if gap is None else gap, int(self.proof.get("top", 1)))
        if isinstance(self.state, Ranking):
            self.state.listing_gap = float(saved["allowed_gap"])

    def run(self) -> None:
        saved, state, report = self.saved, self.state, self.report
        if saved["sense"] != self.model.sense:
            report.failures.append(f"the model is to {self.model.sense}, not to {saved['sense']}")
        if saved["status"] not in STATUSES:
            report.failures.append(f"there is no status {saved['status']}")
        self._point()
        self._alternatives()
        self._ray()
        try:
            self._bounds()
        finally:
            report.proves, report.rechecked_bound, report.rechecked_gap = (
                state.status,
                state.reported_bound(),
                state.gap(),
            )
        bounded = report.rechecked_bound is not None or report.proves == "infeasible"
        report.certified = bounded and certified_as_given(self.form, state.trusted_bound(), state.best_value)
        if report.ok:
            self._claims()
            self._list_claims()

    def _judged(self, values: dict[str, Any]) -> Incumbent:
        variables = {
            name: np.asarray(values[name], float).reshape(node.shape[1 : 1 + node.axes])
            for name, node in self.model.variables.items()
        }
        found = self.state.judge.assess(variables)
        return Incumbent(self.form.report.from_model(found.objective), self.form.point_of(variables), variables, found)

    def _point(self) -> None:
        saved, failures = self.saved, self.report.failures
        if not saved["variables"]:
            if saved["status"] in ("optimal", "feasible") or saved["objective"] is not None or saved["support"]:
                failures.append("there is no point, though the result says that there is")
            return
        point = self._judged(saved["variables"])
        found = point.assessment
        if not found.feasible:
            failures.append(f"the point breaks the constraint {found.worst}, by {found.violation:.3g} of its scale")
            return
        self.state.keep(point)
        support = as_listed(self.model, point).support
        if saved["objective"] is None or not abs(found.objective - saved["objective"]) <= self._slack(point):
            failures.append(f"the objective at the point is {found.objective:.10g}, not {saved['objective']}")
        elif not _same_support(saved["support"], support, point.variables):
            failures.append("the support is not that of the point")
        elif not (
            0 <= saved["max_violation"] <= FEASIBILITY_TOLERANCE
            and (saved["format"] == 1 or found.violation <= 2 * saved["max_violation"] + VIOLATION_SLACK)
        ):
            failures.append(f"the point's largest violation is {found.violation:.3g}, not {saved['max_violation']}")
        else:
            self.report.checked.append(
                f"the point satisfies every constraint, and its objective is {found.objective:.10g}"
            )

    def _alternatives(self) -> None:
        listed, failures = self.saved.get("alternatives") or [], self.report.failures
        points = [self._judged(each["variables"]) for each in listed]
        for place, (saved, point) in enumerate(zip(listed, points, strict=True), start=1):
            found, name = point.assessment, f"alternative {place}"
            if not found.feasible:
                failures.append(f"{name} breaks the constraint {found.worst}")
            elif not abs(found.objective - saved["objective"]) <= self._slack(point):
                failures.append(f"{name} has the objective {found.objective:.10g}, not {saved['objective']}")
            elif not _same_support(saved["support"], as_listed(self.model, point).support, point.variables):
                failures.append(f"the support of {name} is not that of its point")
        if points and not failures:
            points = self.state.kept + points
            for point in points[1:]:
                self.state.keep(point)
            in_order = all(one.value <= other.value + SAME_DIGITS * abs(one.value) for one, other in pairwise(points))
            if len(self.state.kept) != len(points) or not in_order:
                failures.append("the alternatives are not distinct supports, in order of their objectives")
            else:
                self.report.checked.append("so does each alternative, with its own support and objective")

    def _list_claims(self) -> None:
        saved, state, report, claimed = self.saved, self.state, self.report, self.saved.get("unlisted_bound")
        missing = report.not_checked if self.proof.get("tree_left_out") is True else report.failures
        known = state.unlisted.value if isinstance(state, Ranking) else -np.inf
        if claimed is not None and self._is_beyond(claimed, known):
            missing.append(f"the bound {claimed:.10g} on the supports that are not listed has no certificate")
        elif isinstance(state, Ranking) and saved["status"] == "optimal":
            if state.is_complete(saved["allowed_gap"]):
                report.checked.append("no other support beats the last that is listed")
            else:
                missing.append("that no other support beats the last that is listed has no certificate")

    def _slack(self, point: Incumbent) -> float:
        """Format 1 worked out the objective in plain arithmetic."""
        found = point.assessment
        terms = (
            found.at.size(found.objective_node).item() if self.saved["format"] == 1 and found.objective_node else 0.0
        )
        return SAME_DIGITS * abs(found.objective) + found.allowance + 1e-14 * terms

    def _ray(self) -> None:
        if ray := self.proof.get("ray"):
            start, direction = self._judged(ray["start"]), np.asarray(ray["direction"], float)
            if is_plainly_feasible(self.model, start.assessment) and is_ray(self.form, start.point, direction):
                self.state.ray = Ray(start, direction)
                self.report.checked.append("the objective improves without end along a ray from a feasible point")
            else:
                self.report.failures.append("the ray does not show that the model is unbounded")

    def _bounds(self) -> None:
        saved, state, report, relaxed = self.saved, self.state, self.report, NO_BOUND
        state.raise_bound(interval_bound(self.form, (self.form.lower, self.form.upper)))
        claims_certified = saved["certified"] is True and saved["bound"] is not None
        wanted = self.form.report.from_model(saved["bound"]) if claims_certified else np.inf
        for name in ("tree", "relaxation"):
            if proof := self.proof.get(name):
                checker = TreeChecker(self.form, proof, state.lists)
                state.raise_bound(bound := checker.bound(wanted), checker.listed)
                bound |= checker.listed
                relaxed, count = checker.root_bound, len(proof["nodes"])
                if count > 1 or not saved["relaxation"]:
                    shown = "that no point is feasible" if bound.value == np.inf else f"the bound {self._shown(bound)}"
                    report.checked.append(f"the search's tree of {count:,} node{'s' * (count > 1)} proves {shown}")
                if checker.solved_again:
                    stale = f"{checker.solved_again:,} of the certificates no longer gave their bounds"
                    report.checked.append(f"{stale}, so their relaxations were solved again")
        if saved["relaxation_bound"] is None:
            return
        if self._is_beyond(saved["relaxation_bound"], relaxed.value):
            if self.proof:
                (report.not_checked if self._was_guessed else report.failures).append(
                    f"the certificate proves a bound of {self._shown(relaxed)}, not {saved['relaxation_bound']:.10g}"
                )
        else:
            report.checked.append(
                f"the {saved['relaxation']} certificate proves the bound {saved['relaxation_bound']:.10g}"
            )

    @property
    def _was_guessed(self) -> bool:
        """In format 1, a bound that was not certified rested on a guess at the solution's size."""
        return bool(self.saved["format"] == 1 and self.saved["certified"] is False)

    def _shown(self, bound: Bound) -> str:
        return f"{self.form.report.to_model(bound.value):.10g}"

    def _is_beyond(self, claimed: float, known: float) -> bool:
        """Whether a bound in the model's terms says more than one in the form's."""
        report, best = self.form.report, self.state.best
        proven, slack = report.to_model(known), AGREEMENT * abs(claimed) + (best.assessment.allowance if best else 0.0)
        return not np.sign(report.scale) * (claimed - proven) <= max(slack, 1e-13 * abs(report.scale))

    def _claims(self) -> None:
        """The status, the bound, the gap and `certified`, against what was established."""
        saved, state, report = self.saved, self.state, self.report
        status, bound, unkept = (
            saved["status"],
            saved["bound"],
            not self.proof or self.proof.get("tree_left_out") is True,
        )
        missing = report.not_checked if unkept or self._was_guessed else report.failures
        why = (
            "it came from another solver, or from a search whose tree was not kept"
            if unkept
            else "the certificate does not show it"
        )
        gap = gap_between(state.best.assessment, bound) if state.best and bound is not None else None
        if (state.best is None) == (status in ("optimal", "feasible")) or (
            status != report.proves in ("infeasible", "unbounded")
        ):
            report.failures.append(f"the status is {status}, but the result proves {report.proves}")
        elif status in ("infeasible", "unbounded"):
            if report.proves != status:
                missing.append(f"that the model is {status}: {why}")
            if (bound, saved["gap"]) != (None, None):
                report.failures.append(f"a model that is {status} has no bound or gap")
        elif bound is not None and self._is_beyond(bound, state.best_value):
            report.failures.append(f"the bound {bound:.10g} is past the point's own objective")
        elif (gap is None) != (saved["gap"] is None) or (
            gap is not None and not abs(gap - saved["gap"]) <= SAME_DIGITS + 1e-6 * gap
        ):
            if not (
                saved["format"] == 1 and saved["gap"] == 0 and state.best and abs(bound - saved["objective"]) < 1e-7
            ):
                report.failures.append(
                    f"the objective and the bound give a gap of {percent(gap)}, not {percent(saved['gap'])}"
                )
        elif (
            saved["allowed_gap"] is not None
            and state.best
            and (status == "optimal") != (gap is not None and saved["gap"] <= saved["allowed_gap"])
            and (status == "optimal" or not isinstance(state, Ranking))
        ):
            asked = percent(saved["allowed_gap"])
            report.failures.append(f"the status is {status}, with a gap of {percent(gap)} where {asked} was asked for")
        elif bound is not None and self._is_beyond(bound, state.trusted_bound().value):
            stretch = "" if report.rechecked_bound is None else f", beyond {report.rechecked_bound:.10g},"
            missing.append(f"the bound {bound:.10g}{stretch} has no certificate: {why}")
        if saved["certified"] is not False and not report.certified and not unkept and saved["format"] > 1:
            report.failures.append("the bound is not certified, though the result says that it is")


def _same_support(saved: Any, support: dict[str, list[Any]], variables: dict[str, Any]) -> bool:
    """Data may be saved again with its labels spelt otherwise, or with none."""

    def key(entry: Any) -> Any:
        return [key(part) for part in entry] if isinstance(entry, list) else label_key(str(entry))

    return saved.keys() == support.keys() and all(
        key(saved[name]) in (key(support[name]), key(support_of(variables[name], (None, None)))) for name in support
    )
