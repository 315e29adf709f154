"""What solving, comparing and sweeping return."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

import numpy as np

from spdsl.base.arrays import Array
from spdsl.base.clock import Deadline
from spdsl.base.errors import SolveError, suggestion
from spdsl.base.files import PathLike, write_text
from spdsl.model.evaluation import Evaluation
from spdsl.proof import saved
from spdsl.report import figures, plots, results
from spdsl.report.tables import aligned, as_csv, as_html
from spdsl.solve.answer import Answer, plain
from spdsl.solve.compare import Declined
from spdsl.solve.duals import duals, priced
from spdsl.solve.problem import Problem

DUALS_GRACE = 0.25  # seconds, out of the half second by which a solve may pass its limit
Row = TypeVar("Row", bound="Result | Declined")


def input_files(problem: Problem) -> list[str]:
    return [problem.template.source.name, *problem.model.sources.values()]


def save(problem: Problem, path: PathLike, answer: Answer) -> None:
    write_text(path, json.dumps(saved.record(problem, answer), allow_nan=False) + "\n", input_files(problem))


@dataclass(eq=False, repr=False, kw_only=True)
class Result(Answer):
    """Every field of the JSON result is an attribute, and `result["x"]` is a variable's or a `let`'s value."""

    problem: Problem

    def __getitem__(self, name: str) -> Array:
        if name in self.variables:
            return self.variables[name]
        lets = self.problem.model.lets if self.variables else {}
        if name not in lets:
            hint = suggestion(name, [*self.variables, *lets]) or f"the status is {self.status}"
            raise KeyError(f"no value for {name}: {hint}")
        node = self._solved.model.lets[name]
        return np.array(Evaluation([node], self.variables).value(node)).reshape(node.own_shape)

    @cached_property
    def _solved(self) -> Problem:
        """A sweep's row has data of its own."""
        return self.problem.template.compile(self.data) if self.data else self.problem

    @cached_property
    def duals(self) -> dict[str, Array]:
        """For each named constraint, the objective's change for a unit rise in its right side, on this support.

        They take one more solve, so they are worked out when first asked for, in what is left of the time limit.
        """
        if not (self.variables and priced(self.problem)):
            return {}
        try:
            return duals(self._solved, self.variables, Deadline.after(self.seconds_left + DUALS_GRACE))
        except SolveError as error:
            self.notes.append(f"there are no duals: {error.message}")
            return {}

    def to_dict(self) -> dict[str, Any]:
        rates = plain(self.duals)  # first, since it may add a note
        return {**super().to_dict(), "duals": rates}

    def __repr__(self) -> str:
        return results.result_text(self)

    def _repr_html_(self) -> str:
        tables = [as_html(results.summary(self) + [["note", note] for note in self.notes], header=False)]
        return "".join(
            tables
            + [
                as_html([[heading], *rows])
                for heading, rows in (results.variable(self, name) for name in self.variables)
            ]
            + ([as_html(results.ranking(self))] if self.alternatives else [])
        )

    def to_frame(self) -> Any:
        """A row for each entry of each variable."""
        import pandas as pd

        rows = [(name, *entry) for name in self.variables for entry in results.entries(self, name)]
        return pd.DataFrame(rows, columns=["variable", "label", "value"])

    def plot(self, path: PathLike | None = None) -> Any:
        """A Matplotlib figure of the solution, also saved if a path is given."""
        return figures.finish(plots.solution(self), path, input_files(self.problem))

    def save(self, path: PathLike) -> None:
        """Write the result with its certificate, for `Model.verify`."""
        save(self.problem, path, self)


@dataclass(frozen=True, eq=False, repr=False)
class _Rows(Sequence[Row], Generic[Row]):
    rows: list[Row]
    problem: Problem

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, at: int) -> Row: ...
    @overload
    def __getitem__(self, at: slice) -> list[Row]: ...
    def __getitem__(self, at: int | slice) -> Row | list[Row]:
        return self.rows[at]

    def to_list(self) -> list[dict[str, Any]]:
        """The rows as strict JSON values."""
        return [row.to_dict() for row in self.rows]


class Comparison(_Rows[Result | Declined]):
    """A row for each recipe: tightest first, declined ones last."""

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [aligned(results.comparison(self)), aligned(results.remarks(self))]))

    def _repr_html_(self) -> str:
        return as_html(results.comparison(self)) + as_html(results.remarks(self), header=False)

    def to_frame(self) -> Any:
        import pandas as pd

        columns = [
            "relaxation",
            "cone",
            "size",
            "relaxation_bound",
            "bound",
            "objective",
            "gap",
            "status",
            "certified",
            "seconds",
            "solver",
            "declined",
        ]
        return pd.DataFrame([[getattr(row, name, None) for name in columns] for row in self], columns=columns)

    def plot(self, path: PathLike | None = None) -> Any:
        return figures.finish(
            plots.comparison([row for row in self if isinstance(row, Result)]), path, input_files(self.problem)
        )


class Sweep(_Rows[Result]):
    """A result for each point; its `data` holds the point."""

    def __repr__(self) -> str:
        return aligned(results.sweep_table(self))

    def _repr_html_(self) -> str:
        return as_html(results.sweep_table(self))

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(results.sweep_records(self))

    def to_csv(self) -> str:
        records = results.sweep_records(self)
        return as_csv([list(record) for record in records[:1]] + [list(record.values()) for record in records])

    def plot(self, path: PathLike | None = None) -> Any:
        return figures.finish(plots.sweep(self), path, input_files(self.problem))
