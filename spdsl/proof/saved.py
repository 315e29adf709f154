"""The saved result's format: what is written, how its inputs are recognised, and how format 1 is read."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from spdsl.base.arrays import Array, Matrix
from spdsl.base.errors import DataError
from spdsl.base.spectra import blocks, thin_factors
from spdsl.model.values import factor_of
from spdsl.passes.form import PartialMatrix
from spdsl.proof.arrays import decoded, encoded
from spdsl.search.node import Certificate
from spdsl.solve.answer import Answer
from spdsl.solve.problem import Problem

FORMAT = 2
MOST_WRITTEN_OUT = 2e6  # entries of a completed matrix; more would take minutes and gigabytes as text
SEALED = {
    1: ("status", "objective", "bound", "gap", "certified", "relaxation_bound", "variables", "searched"),
    2: ("status", "objective", "bound", "gap", "certified", "relaxation_bound", "variables", "allowed_gap"),
}
# Format 1 named an engine's certificate by its recipe; the fields that it holds tell which engine made it.
FORMAT_1_ENGINES = {"multipliers": "min_card/admm", "working": "eigen/dspca", "lifted": "eigen/eigen"}


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _digest_of_numbers(shape: str, values: Matrix) -> str:
    """Block by block, so that a large matrix is not copied."""
    digest, is_dense = hashlib.sha256(shape.encode()), isinstance(values, np.ndarray)
    for part in [values.ravel()] if is_dense else [values.indptr, values.indices, values.data]:
        digest.update(b"\0")
        for at in blocks(len(part)):
            numbers = np.nan_to_num(part[at] + 0.0 if is_dense else part[at], nan=np.inf, posinf=np.inf)
            digest.update(numbers.astype("<f8").tobytes())
    return digest.hexdigest()


def digests(problem: Problem) -> dict[str, Any]:
    """Of the model without its comments and spacing, and of the numbers in each parameter that was given or read."""
    inputs, data = problem.template.inputs, {}
    words = re.findall(r'"[^"\n]*"|#[^\n]*|\w+|\S', problem.template.source.text)
    for name, node in problem.model.parameters.items():
        values = factor_of(node) if name in inputs.data or name in inputs.files or node.size == 1 else None
        if values is not None:
            data[name] = _digest_of_numbers(str(node.shape), values)
    return {"model": _digest(*(word.encode() for word in words if word[0] != "#")), "data": data}


def _seal(saved: dict[str, Any]) -> str:
    sealed = json.loads(json.dumps([saved.get(name) for name in SEALED[saved["format"]]]), parse_int=float)
    return _digest(json.dumps(sealed, sort_keys=True).encode())


def is_sealed(saved: dict[str, Any]) -> bool:
    """The checksum guards against accidental edits. Nothing that `verify` establishes rests on it."""
    return bool(saved.get("checksum") == _seal(saved))


def _seal_of_search(problem: Problem, saved: dict[str, Any]) -> str | None:
    """Of the trees, and the unknowns and units that they speak of, which another release may choose otherwise."""
    if not (proof := saved["certificate"]) or not (proof.get("tree") or proof.get("unfinished")):
        return None
    form = problem.prepared(proof["form"])
    unknowns = form.choices, form.links.variable, form.links.indicator, form.complemented
    units = f"{form.size} {form.report.scale:.10g} {form.report.shift:.10g} {form.report.root}"
    return _digest(json.dumps(proof).encode(), units.encode(), *(each.astype("<i8").tobytes() for each in unknowns))


def has_intact_search(problem: Problem, saved: dict[str, Any]) -> bool:
    return bool(saved.get("search_checksum")) and saved["search_checksum"] == _seal_of_search(problem, saved)


def _stored(problem: Problem, values: Array) -> Any:
    """A large matrix of low rank is kept as its factors, with the entries that the model names exactly as they are."""
    form = problem.partial if values.size > MOST_WRITTEN_OUT else None
    if form is None or form.partial is None or (found := thin_factors(values)) is None:
        return values
    places, factors = form.partial.places, np.vstack([found[0], found[1].T])
    return encoded(
        {
            "rows": places // values.shape[1],
            "columns": places % values.shape[1],
            "entries": values.ravel()[places],
            "factors": factors,
        }
    )


def _restored(problem: Problem, name: str, stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    parts, shape = decoded(stored), problem.model.variables[name].shape[1:]
    places = np.ravel_multi_index((parts["rows"], parts["columns"]), shape)
    return PartialMatrix(name, shape, places).assembled(parts["entries"], parts["factors"].ravel())


def variables(problem: Problem, saved: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _restored(problem, name, each) for name, each in saved["variables"].items()}


def record(problem: Problem, answer: Answer) -> dict[str, Any]:
    saved = {
        "format": FORMAT,
        **replace(
            answer, variables={name: _stored(problem, each) for name, each in answer.variables.items()}
        ).to_dict(),
        "allowed_gap": answer.allowed_gap,
        "inputs": digests(problem),
        "certificate": encoded(answer.certificate),
    }
    return {**saved, "checksum": _seal(saved), "search_checksum": _seal_of_search(problem, saved)}


def require_readable(saved: Any) -> None:
    if (
        not isinstance(saved, dict)
        or not isinstance(saved.get("format"), int)
        or saved["format"] < 1
        or "inputs" not in saved
    ):
        raise DataError("this is not a saved result", hint="save one with `spdsl solve MODEL --output FILE`")
    if saved["format"] > FORMAT:
        raise DataError(
            f"this result is in format {saved['format']}, from a newer spdsl; this one reads up to format {FORMAT}"
        )


def changed_inputs(problem: Problem, saved: dict[str, Any]) -> list[str]:
    now, then, sources = digests(problem), saved["inputs"], problem.model.sources
    if now["model"] != then["model"]:
        return ["the model has changed since the result was saved"]
    return [
        f"the data for {name}{f' in {sources[name]}' if name in sources else ''} differs from what was solved; "
        "give the same files and --data"
        for name in problem.model.parameters
        if now["data"].get(name) != then["data"].get(name)
    ]


def migrated(problem: Problem, saved: dict[str, Any]) -> dict[str, Any]:
    """The fields of the current format, with the certificate decoded."""
    if saved["format"] == FORMAT:
        return {**saved, "variables": variables(problem, saved), "certificate": decoded(saved["certificate"])}
    certificate = {"form": "centred", "tree_left_out": bool(saved["searched"]) or saved["status"] == "unbounded"}
    if old := saved["certificate"]:
        claimed = saved["relaxation_bound"]
        bound = (
            problem.form.report.from_model(claimed)
            if claimed is not None
            else np.inf
            if old["data"].get("infeasible")
            else -np.inf
        )
        certificate["relaxation"] = _one_node(old, bound, abs(problem.form.report.scale))
    return {**saved, "allowed_gap": None, "certificate": certificate}


def _one_node(old: dict[str, Any], bound: float, unit: float) -> Certificate:
    """Format 1 held one relaxation's dual point, by position. If that no longer gives its bound, it is solved again."""
    data, name = old["data"], f"recipe/{old['relaxation']}"
    ceiling = np.inf if old["ceiling"] is None else old["ceiling"]
    header = {
        "within": old["within"],
        "ceiling": ceiling,
        "box": old["box"],
        "boxed": False,
        "blocks": None,
        "unit": unit,
    }
    if old["kind"] == "conic":
        data = {**data, "ceiling": np.inf if data["ceiling"] is None else data["ceiling"]}
    elif "residual" in data:
        name = "least_squares/residual"
    else:
        name = next((engine for key, engine in FORMAT_1_ENGINES.items() if key in data), f"eigen/{old['relaxation']}")
    return {"aside": [], "headers": {name: header}, "nodes": [{"by": name, "bound": bound, "certificate": data}]}
