"""One model solved over a grid of parameter values."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from spdsl.base.arrays import Array
from spdsl.base.errors import LimitError, SpdslError
from spdsl.base.parallel import is_serial, spread
from spdsl.relaxations.context import Structures
from spdsl.solve import strategy
from spdsl.solve.answer import Answer
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem, Template

MOST_POINTS = 100_000
LONGEST_CHAIN = 25

Chain = Sequence[tuple[int, dict[str, Any]]]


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
    # Neighbours in a chain share what they learn. The chains do not depend on `jobs`, so neither do the rows.
    length = min(LONGEST_CHAIN, -(-len(points) // 2))
    numbered = list(enumerate(points))
    chains = [numbered[start : start + length] for start in range(0, len(points), length)]
    shared = problem.template, problem.model.sense, options
    if is_serial(jobs, scheduler):
        found = itertools.chain.from_iterable(_solved(shared, chain) for chain in chains)
    else:
        found = itertools.chain.from_iterable(spread(_whole_chain, shared, chains, jobs, scheduler))
    rows: dict[int, Answer] = {}
    try:
        for at, row in found:
            rows[at] = row
            if on_row:
                on_row(len(rows), len(points))
            if row.interrupted:
                break
    except KeyboardInterrupt:
        pass
    return [rows[at] for at in sorted(rows)]


def _whole_chain(shared: tuple[Template, str, Options], chain: Chain) -> list[tuple[int, Answer]]:
    return list(_solved(shared, chain))


def _solved(shared: tuple[Template, str, Options], chain: Chain) -> Iterator[tuple[int, Answer]]:
    template, sense, options = shared
    covariance = None
    last: dict[str, Array] = {}
    for at, data in chain:
        try:
            problem = template.compile(data)
            form, structures = problem.form, Structures(problem.form, covariance)
            same_shapes = all(name in last and last[name].shape == index.shape for name, index in form.layout.items())
            row = strategy.solve(
                problem.model, form, options, structures, (form.point_of(last),) if same_shapes else ()
            )
            covariance, last = structures.covariance, row.variables or last
        except SpdslError as error:
            row = Answer("unknown", sense, notes=[f"error: {error.message}"])
        row.data, row.certificate = data, None
        yield at, row
