"""Saved results, and checking one against its model with no solver."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from spdsl.base.arrays import dense
from spdsl.base.errors import DataError, SpdslError
from spdsl.conic.duality import NO_BOUND, Bound, DualPoint
from spdsl.model.assess import assess
from spdsl.model.values import factor_of
from spdsl.passes.box import least_objective
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Structures
from spdsl.relaxations.contract import Decline
from spdsl.solve import tightening
from spdsl.solve.answer import Answer, plain, support_of
from spdsl.solve.problem import Problem
from spdsl.solve.tracker import Tracker

FORMAT = 1
SEALED = ("status", "objective", "bound", "gap", "certified", "relaxation_bound", "variables", "searched")
AGREEMENT = 1e-7  # relative; another machine's arithmetic differs by less


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def digests(problem: Problem) -> dict[str, Any]:
    """Of the model without its comments and spacing, and of the numbers in each parameter that was given or read."""
    inputs, data = problem.template.inputs, {}
    words = re.findall(r'"[^"\n]*"|#[^\n]*|\w+|\S', problem.template.source.text)
    for name, node in problem.model.parameters.items():
        values = factor_of(node) if name in inputs.data or name in inputs.files or node.size == 1 else None
        if values is not None:
            parts = (
                [dense(values) + 0.0]
                if isinstance(values, np.ndarray)
                else [values.indptr, values.indices, values.data]
            )
            data[name] = _digest(
                str(node.shape).encode(),
                *(np.nan_to_num(part, nan=np.inf, posinf=np.inf).astype("<f8").tobytes() for part in parts),
            )
    return {"model": _digest(*(word.encode() for word in words if word[0] != "#")), "data": data}


def _seal(saved: dict[str, Any]) -> str:
    sealed = json.loads(json.dumps([saved.get(name) for name in SEALED]), parse_int=float)
    return _digest(json.dumps(sealed, sort_keys=True).encode())


def record(problem: Problem, answer: Answer) -> dict[str, Any]:
    saved = {
        "format": FORMAT,
        **answer.to_dict(),
        "searched": answer.searched,
        "inputs": digests(problem),
        "certificate": plain(answer.certificate),
    }
    return {**saved, "checksum": _seal(saved)}


@dataclass(eq=False)
class Verification:
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    rechecked_bound: float | None = None

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **plain(vars(self))}

    def __str__(self) -> str:
        groups = (("checked", self.checked), ("not rechecked", self.not_checked), ("failed", self.failures))
        return "\n".join(
            [
                *(f"{word}: {line}" for word, lines in groups for line in lines),
                "verified" if self.ok else "not verified",
            ]
        )


def verify(problem: Problem, saved: Any) -> Verification:
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int) or "inputs" not in saved:
        raise DataError("this is not a saved result", hint="save one with `spdsl solve MODEL --output FILE`")
    if saved["format"] > FORMAT:
        raise DataError(
            f"this result is in format {saved['format']}, from a newer spdsl; this one reads up to format {FORMAT}"
        )
    report, tracker = Verification(), Tracker(problem.model, problem.form, 0.0)
    try:
        with np.errstate(all="ignore"):
            for check in (_check_inputs, _check_point, _check_bound):
                if report.ok:
                    check(problem, saved, tracker, report)
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, SpdslError) as error:
        report.failures.append(f"the result or its certificate is damaged ({error})")
    if report.ok and saved.get("checksum") != _seal(saved):
        report.failures.append("the status, point, bound or gap was changed after the result was saved")
    return report


def _check_inputs(problem: Problem, saved: dict[str, Any], tracker: Tracker, report: Verification) -> None:
    now, then = digests(problem), saved["inputs"]
    if now["model"] != then["model"]:
        report.failures.append("the model has changed since the result was saved")
        return
    for name in problem.model.parameters:
        if now["data"].get(name) != then["data"].get(name):
            source = f" in {problem.model.sources[name]}" if name in problem.model.sources else ""
            report.failures.append(
                f"the data for {name}{source} differs from what was solved; give the same files and --data"
            )
    if report.ok:
        report.checked.append("the model and its data are those that were solved")


def _check_point(problem: Problem, saved: dict[str, Any], tracker: Tracker, report: Verification) -> None:
    model = problem.model
    if saved["status"] not in ("optimal", "feasible"):
        return
    variables = {
        name: np.array(saved["variables"][name], float).reshape(node.shape[1 : 1 + node.axes])
        for name, node in model.variables.items()
    }
    found = assess(model, variables, tracker.units)
    if not found.feasible:
        report.failures.append(
            f"the point breaks the constraint {found.worst}, by {found.violation:.3g} of its terms' size"
        )
    elif not abs(found.objective - saved["objective"]) <= 1e-9 * abs(found.objective) + found.allowance:
        report.failures.append(f"the objective at the point is {found.objective:.10g}, not {saved['objective']:.10g}")
    elif any(
        len(support_of(variables[name], (None, None))) != len(listed) for name, listed in saved["support"].items()
    ):
        report.failures.append("the support is not that of the point")
    else:
        tracker.offer(problem.form.point_of(variables))
        report.checked.append(f"the point satisfies every constraint, and its objective is {found.objective:.10g}")


def _check_bound(problem: Problem, saved: dict[str, Any], tracker: Tracker, report: Verification) -> None:
    form, status = problem.form, saved["status"]
    proven = _from_certificate(problem, saved["certificate"], tracker) if saved["certificate"] else NO_BOUND
    proven = Bound(np.inf, True) if form.contradictory else proven

    def beyond(claimed: float, known: float) -> bool:
        value, known = form.report.from_model(claimed), max(known, 0.0) if form.report.root else known
        return value - known > AGREEMENT * max(abs(value), 1e-3 * abs(form.objective.constant), 1e-6)

    if saved["relaxation_bound"] is not None and saved["certificate"]:
        if beyond(saved["relaxation_bound"], proven.value):
            report.failures.append(
                f"the certificate proves a bound of {form.report.to_model(proven.value):.10g}, not "
                f"{saved['relaxation_bound']:.10g}"
            )
            return
        caveat = "" if proven.certified else ", if no optimal point is over ten times as large as the solver's"
        report.checked.append(
            f"the {saved['relaxation']} certificate proves the bound {saved['relaxation_bound']:.10g}{caveat}"
        )
    tracker.raise_bound(proven)
    tracker.raise_bound(Bound(least_objective(form, (form.lower, form.upper)), True))
    report.rechecked_bound = known = tracker.reported_bound()
    if status == "infeasible" and proven.value == np.inf:
        report.checked.append("the certificate proves that no point is feasible")
    elif status in ("infeasible", "unbounded"):
        report.not_checked.append(f"that the model is {status}: this came from search, which leaves no certificate")
    elif (bound := saved["bound"]) is not None and beyond(bound, tracker.value):
        report.failures.append(f"the bound {bound:.10g} is past the point's own objective")
    elif bound is not None and beyond(bound, tracker.bound.value):
        part = (
            f"the bound {bound:.10g}"
            if known is None
            else f"the bound's last stretch, from {known:.10g} to {bound:.10g},"
        )
        if saved["searched"]:
            report.not_checked.append(f"{part} came from search, which leaves no certificate")
        else:
            report.failures.append(f"{part} has no certificate, and no search was run")


def _from_certificate(problem: Problem, certificate: dict[str, Any], tracker: Tracker) -> Bound:
    def number(value: float | None) -> float:
        return np.inf if value is None else float(value)

    box = tightening.proven_box(problem.form, certificate["box"], tracker.best.point if tracker.best else None)
    context = Context(Structures(problem.form), number(certificate["ceiling"]), box)
    relaxation, data = table.relax(certificate["relaxation"], context, certificate["within"]), certificate["data"]
    if isinstance(relaxation, Decline):
        raise ValueError(relaxation.reason)
    if certificate["kind"] == "native" and relaxation.engine:
        bound = relaxation.engine.recheck(data)
    else:
        dual = DualPoint(np.array(data["dual"], float), number(data["ceiling"]), data["infeasible"])
        bound = dual.bound(relaxation.program)
    if np.isnan(bound.value):
        raise ValueError("it holds a value that is not a number")
    return Bound(min(bound.value, context.ceiling), bound.certified)
