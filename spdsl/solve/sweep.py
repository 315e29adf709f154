"""One model solved over a grid of parameter values."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, LimitError, SpdslError, WorkerLostError
from spdsl.base.parallel import is_serial, spread
from spdsl.data.read import is_path
from spdsl.solve import strategy
from spdsl.solve.answer import Answer
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem, Template
from spdsl.structures.contract import Memory

MOST_POINTS = 100_000  # more is likely a slip in a range
LONGEST_CHAIN = 25  # points; a longer one shares more, but leaves workers idle

Shared = tuple[Template, str, Options]


@dataclass(frozen=True, eq=False)
class _Point:
    at: int
    data: dict[str, Any]
    files: dict[str, Any] = field(default_factory=dict)  # the files that `data` names, as the caller read them
    fault: str | None = None  # why they could not be read


def grid(values: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination, with the last parameter changing fastest."""
    require_few(math.prod(map(len, values.values())))
    return [dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())]


def require_few(points: float) -> None:
    if points > MOST_POINTS:
        raise LimitError(f"a sweep of {points:,.0f} points is over the limit of {MOST_POINTS:,}")


def sweep(
    problem: Problem,
    points: list[dict[str, Any]],
    options: Options,
    jobs: int,
    scheduler: str | None,
    on_row: Callable[[int, int], None] | None,
) -> list[Answer]:
    """A row for each point that was reached, in order."""
    rows: dict[int, Answer] = {}
    try:
        with closing(_rows(problem, points, options, jobs, scheduler)) as found:
            for at, row in found:
                rows[at] = row
                if on_row:
                    on_row(len(rows), len(points))
                if row.interrupted:
                    break
    except KeyboardInterrupt:
        pass
    except WorkerLostError as error:
        error.finished = [rows[at] for at in sorted(rows)]
        raise
    return [rows[at] for at in sorted(rows)]


def _rows(
    problem: Problem, points: list[dict[str, Any]], options: Options, jobs: int, scheduler: str | None
) -> Generator[tuple[int, Answer], None, None]:
    # Neighbours in a chain share what they learn. The chains do not depend on `jobs`, so neither do the rows.
    length, ready = min(LONGEST_CHAIN, -(-len(points) // 2)), _with_files(problem.template, points)
    chains = (itertools.islice(ready, length) for _ in range(0, len(points), length))
    shared = problem.template, problem.model.sense, options
    if is_serial(jobs, scheduler):
        for chain in chains:
            yield from _solved(shared, chain)
        return
    with closing(spread(_whole_chain, shared, map(list, chains), jobs, scheduler)) as solved:
        for rows in solved:
            yield from rows


def _with_files(template: Template, points: list[dict[str, Any]]) -> Iterator[_Point]:
    """Files are read here, as their turn comes: a worker may be in another folder, or on another machine.

    How one is read can depend on the model and on its other files, so it is compiled once for each set of them.
    """
    named = [tuple((name, os.fspath(value)) for name, value in data.items() if is_path(value)) for data in points]
    uses_left = Counter(named)
    read: dict[tuple[tuple[str, str], ...], dict[str, Any]] = {}
    for at, (data, paths) in enumerate(zip(points, named, strict=True)):
        uses_left[paths] -= 1
        try:
            if paths and paths not in read:
                files = template.compile(data).template.inputs.files
                read[paths] = {name: files[name] for name, _ in paths}
        except SpdslError as error:
            yield _Point(at, data, fault=error.message)
        else:
            yield _Point(at, data, read.get(paths, {}) if uses_left[paths] else read.pop(paths, {}))


def _whole_chain(shared: Shared, chain: Iterable[_Point]) -> list[tuple[int, Answer]]:
    return list(_solved(shared, chain))


def _solved(shared: Shared, chain: Iterable[_Point]) -> Iterator[tuple[int, Answer]]:
    template, sense, options = shared
    memory: Memory = {}
    last: dict[str, Array] = {}
    for point in chain:
        try:
            problem = _compiled(template, point)
            same_shapes = all(
                name in last and last[name].shape == node.shape[1 : 1 + node.axes]
                for name, node in problem.model.variables.items()
            )
            row = strategy.solve(problem, options, memory, [last] * same_shapes)
            last = row.variables or last
        except SpdslError as error:
            row = Answer("unknown", sense, notes=[f"error: {error.message}"])
        row.data, row.certificate = point.data, None
        yield point.at, row


def _compiled(template: Template, point: _Point) -> Problem:
    if point.fault:
        raise DataError(point.fault)
    inputs = template.inputs.changed(point.data)
    inputs.files.update(point.files)
    return replace(template, inputs=inputs).compile()
