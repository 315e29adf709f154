"""A tree as plain data, with what a search needs to go on from it: after a pause, or in another process."""

import os
from collections.abc import Iterator

import numpy as np

from spdsl.base.arrays import NO_INDEX
from spdsl.conic.duality import Bound
from spdsl.passes.form import NormalForm
from spdsl.search import branching
from spdsl.search.node import Certificate, Change, SearchNode, records


def packed(root: SearchNode) -> Certificate:
    """`marks` has a row for each record: its bound, that on what no child covers (NaN if it is open), its estimate."""
    marks = []
    for node in root.preorder():
        rest = node.bound if node.closed else node.rest if node.children else Bound(np.nan, certified=True)
        marks.append((node.bound.value, node.bound.certified, rest.value, rest.certified, node.estimate))
    return {"nodes": records(root), "marks": np.array(marks, float)}


def unpacked(
    form: NormalForm, saved: Certificate, root: SearchNode, names: dict[str, str], enough: float
) -> Iterator[SearchNode]:
    """Rebuild a tree under `root`, and yield its nodes. One that leaves a bound below `enough` is opened again."""
    waiting: list[SearchNode | None] = [root]
    for record, (bound, certified, rest, sure, estimate) in zip(saved["nodes"], saved["marks"].tolist(), strict=True):
        changes = _changes(form, record)
        if (node := waiting.pop()) is None or not rest >= enough:
            waiting += [None] * len(changes)
        if node is None:
            continue
        node.bound, node.estimate = Bound(bound, bool(certified)), estimate
        if "by" in record:
            node.relaxator, node.certificate, node.own_bound = (
                names[record["by"]],
                record["certificate"],
                record["bound"],
            )
        if rest >= enough:
            node.closed, node.rest, node.branch = not changes, Bound(rest, bool(sure)), record.get("branch")
            index, values = record.get("fixed", (NO_INDEX, NO_INDEX))
            node.fixed = Change(index, values, values) if len(index) else None
            node.children = tuple(node.child(node.bound, change) for change in changes)
            waiting += node.children[::-1]
        yield node


def _changes(form: NormalForm, record: Certificate) -> list[Change | None]:
    if "parts" in record:
        return [Change(*part) for part in record["parts"]]
    if "branch" in record:
        return [*branching.sides(form, *record["branch"])]
    return [None] * ("fixed" in record)


def new_tag() -> str:
    return os.urandom(6).hex()


def tagged(headers: dict[str, Certificate], tag: str) -> dict[str, str]:
    """A certificate goes with its own relaxator's header, so another run's relaxator gets a name of its own."""
    return {name: f"{name}#{tag}" if header and "#" not in name else name for name, header in headers.items()}
