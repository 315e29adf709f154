"""Loading a model, and everything that can be asked of it."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from spdsl.api import export
from spdsl.api.results import Comparison, Result, Sweep, input_files, save
from spdsl.backends import choice, driver, picos_backend
from spdsl.base.errors import DataError, ModelError, SolveError, WorkerLostError, printable, suggestion
from spdsl.base.files import PathLike, check_output, read_json, read_text
from spdsl.base.limits import MAX_MODEL_BYTES
from spdsl.conic.formats import format_for
from spdsl.conic.program import ConeProgram
from spdsl.data.bundles import Data, by_name
from spdsl.model.parameters import Inputs
from spdsl.proof import saved
from spdsl.proof.resume import paused
from spdsl.proof.verify import Verification, verify
from spdsl.relaxations import table
from spdsl.relaxations.context import Context, Survey
from spdsl.relaxations.contract import Relaxation
from spdsl.report import explain
from spdsl.solve import compare, strategy, sweep
from spdsl.solve.answer import Answer
from spdsl.solve.options import USUAL_GAP, USUAL_SECONDS, Options, Progress
from spdsl.solve.problem import Problem, Template
from spdsl.solve.run import lowered
from spdsl.solve.start import start_point
from spdsl.structures.table import Matches
from spdsl.syntax.parser import model_too_long

COMPARE_SECONDS = 20.0  # for each recipe; less than a solve has, since there are many
TRIAL_SECONDS = 1.0  # a relaxation that is estimated to take longer is exported without being solved
BOX_GAIN = 1e-5  # relative; a smaller gain is the solver's noise
Rows = TypeVar("Rows", Comparison, Sweep)


def load(path: PathLike, data: Data = None) -> "Model":
    """Read a .spd file. `data` gives or overrides parameters: numbers, lists, arrays, pandas objects or paths.

    It may also be the path of an .npz, .mat or .xlsx file, which gives every parameter that it names.
    """
    file = Path(path)
    if os.path.isfile(file) and file.stat().st_size > MAX_MODEL_BYTES:
        raise model_too_long(str(file))
    return Model(Template.of(read_text(file), str(file), Inputs({}, file.parent)).compile(data))


def parse(text: str, data: Data = None) -> "Model":
    """Like `load`, for a model's text. Its paths are relative to the working folder."""
    return Model(Template.of(text, "<model>", Inputs({}, Path())).compile(data))


@cache
def template(text: str) -> Template:
    """For a model that spdsl itself solves again and again: it is parsed once."""
    return Template.of(text, "<model>", Inputs({}, Path()))


def solvers() -> list[str]:
    """The names that `solver=` takes on this machine."""
    return choice.solver_names()


class Model:
    """A checked model with its data. It never changes: `with_data` makes another."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def __repr__(self) -> str:
        return explain.as_text({self.problem.template.source.name: explain.model_lines(self.problem.model)})

    def with_data(self, data: Data = None, /, **more: Any) -> "Model":
        template = self.problem.template
        return Model(template.compile(by_name(data, template.parameters) | more))

    def solve(
        self,
        relax: str | None = None,
        solver: str | None = None,
        gap: float = USUAL_GAP,
        time_limit: float = USUAL_SECONDS,
        seed: int = 0,
        *,
        accuracy: float | None = None,
        effort: float = np.inf,
        progress: Callable[[Progress], None] | None = None,
        top: int = 1,
        start: Result | PathLike | Mapping[str, Any] | None = None,
        resume: Result | PathLike | None = None,
        checkpoint: PathLike | None = None,
        jobs: int = 1,
        scheduler: str | None = None,
    ) -> Result:
        """Close the gap by the quickest means; or with `relax`, solve that one relaxation and recover a point."""
        options = Options(relax, solver, gap, time_limit, seed, accuracy, effort, progress=progress, top=top)
        options = replace(options, jobs=jobs, scheduler=scheduler)
        if resume is not None:
            earlier = paused(self.problem, _as_saved(resume))
            options = replace(options, resume=earlier, top=earlier.top if top == 1 else top)
        if checkpoint is not None:
            target = check_output(checkpoint, input_files(self.problem))
            if target.is_file() or not target.exists():  # a pipe cannot take back what it was given
                options = replace(options, checkpoint=partial(save, self.problem, target))
        if start is not None:
            options = replace(options, start=start_point(self.problem.model, _start_values(self.problem, start)))
        answer = strategy.solve(self.problem, options)
        if answer.solver_failed and answer.status == "unknown":
            raise SolveError(f"no solver gave a usable answer: {'; '.join(answer.notes)}", hint="try another --solver")
        return self._result(answer)

    def _result(self, answer: Answer) -> Result:
        return Result(**vars(answer), problem=self.problem)

    def compile(self, relax: str = "auto") -> "Relaxed":
        return Relaxed(self, relax)

    def export(self, path: PathLike) -> None:
        """Write the exact mixed-integer model, as MPS (.mps) or CBF (.cbf). It is refused if it needs a big-M."""
        export.write_exact(self.problem, path)

    def explain(self, relax: str | None = None) -> str:
        return explain.as_text(self.explanation(relax))

    def explanation(self, relax: str | None = None) -> dict[str, list[str]]:
        """`explain`, as lines under headings."""
        try:
            context, relaxation = self.compile(relax or "auto").prepared
        except ModelError:
            if relax:
                raise
            return explain.sections(self.problem.model, Context(Survey(Matches(self.problem.form))), None)
        return explain.sections(self.problem.model, context, relaxation)

    def compare(
        self,
        relax: str | Sequence[str] | None = None,
        solver: str | None = None,
        time_limit: float = COMPARE_SECONDS,
        *,
        gap: float = USUAL_GAP,
        seed: int = 0,
        jobs: int = 1,
        scheduler: str | None = None,
    ) -> Comparison:
        """Solve each relaxation, or those named. Each has `time_limit` to itself."""
        names = [name.strip() for name in relax.split(",")] if isinstance(relax, str) else list(relax or table.RECIPES)
        options = Options(None, solver, gap, time_limit, seed)
        return self._table(Comparison, lambda: compare.compare(self.problem, names, options, jobs, scheduler))

    def sweep(
        self,
        values: Mapping[str, Iterable[Any]] | None = None,
        /,
        *,
        relax: str | None = None,
        solver: str | None = None,
        gap: float = USUAL_GAP,
        time_limit: float = USUAL_SECONDS,
        seed: int = 0,
        jobs: int = 1,
        scheduler: str | None = None,
        progress: Callable[[int, int], None] | None = None,
        **more: Iterable[Any],
    ) -> Sweep:
        """Solve at every combination of the parameters' values. `values` holds those named like an option."""
        listed = {name: _values(name, each) for name, each in {**(values or {}), **more}.items()}
        known = self.problem.model.parameters
        if not listed:
            raise ModelError("there is nothing to sweep", hint="name a parameter and its values, as in k=1..10")
        for name in listed.keys() - known.keys():
            raise DataError(f"the model has no parameter {name}", hint=suggestion(name, known))
        points, options = sweep.grid(listed), Options(relax, solver, gap, time_limit, seed)
        return self._table(Sweep, lambda: sweep.sweep(self.problem, points, options, jobs, scheduler, progress))

    def _table(self, kind: type[Rows], solve: Callable[[], Sequence[Any]]) -> Rows:
        """The rows that `solve` gives. If it loses its workers, the error holds those that it finished."""

        def table_of(rows: Sequence[Any]) -> Rows:
            listed: list[Any] = [self._result(row) if isinstance(row, Answer) else row for row in rows]
            return kind(listed, self.problem)

        try:
            return table_of(solve())
        except WorkerLostError as error:
            error.finished = table_of(error.finished)
            raise

    def verify(self, result: PathLike | Result, gap: float | None = None) -> Verification:
        """Recheck a saved result's point and proof, with no solver and no search. `gap` is what counts as optimal."""
        return verify(self.problem, _as_saved(result), gap)


def _as_saved(result: PathLike | Result) -> Any:
    if isinstance(result, Result):
        return json.loads(json.dumps(saved.record(result.problem, result)))
    return read_json(Path(result))


def _start_values(problem: Problem, start: Any) -> Mapping[str, Any]:
    """From a result, a saved or printed one, or a dictionary of values, which may be in a JSON file."""
    given = read_json(Path(start)) if isinstance(start, str | os.PathLike) else start
    if isinstance(given, Answer):
        return given.variables
    if not isinstance(given, Mapping):
        raise DataError("a start must be a result, or values by the variables' names", hint='as in {"x": [1, 0, 2]}')
    if "objective" in given and isinstance(given.get("variables"), Mapping):
        return saved.variables(problem, given)
    return given


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str | os.PathLike) or not isinstance(given, Iterable):
        return [given]
    sweep.require_few(len(given) if isinstance(given, range) else 0)
    if not (listed := [each.item() if isinstance(each, np.generic) else each for each in given]):
        raise ModelError(f"there are no values for {name}")
    return listed


class Relaxed:
    """One relaxation of a model."""

    def __init__(self, model: Model, relax: str) -> None:
        self.model, self._asked = model, relax
        self.name = table.choose(relax, Context(Survey(Matches(model.problem.form)))).name

    def __repr__(self) -> str:
        return f"<the {self.name} relaxation of {printable(self.model.problem.template.source.name)}>"

    @cached_property
    def prepared(self) -> tuple[Context, Relaxation]:
        """As `solve` would have it, with any bounds that follow from a quickly found point."""
        with np.errstate(all="ignore"):
            relaxator = lowered(self.model.problem, self._asked)
        return relaxator.context, relaxator.relaxation

    def explain(self) -> str:
        return explain.as_text(explain.sections(self.model.problem.model, *self.prepared))

    @cached_property
    def _program(self) -> ConeProgram:
        """A bound may draw on the box that is known to hold the points. If it gains by that, the box is imposed."""
        context, relaxation = self.prepared
        if context.survey.matches.engine(relaxation.name) or relaxation.conic_seconds > TRIAL_SECONDS:
            return relaxation.program
        with np.errstate(all="ignore"):  # a first point narrows the box, even of a recipe whose rows do not use it
            program = lowered(self.model.problem, self._asked, with_point=True).relaxation.program
        if np.array_equal(program.box, (program.lower, program.upper)):
            return program
        with np.errstate(all="ignore"):
            bound = driver.solve(program).bound.value
            bare = driver.solve(replace(program, box=(program.lower, program.upper)))
        lowest = -np.inf if bare.ray is not None else bare.value + BOX_GAIN * max(abs(bare.value), 1e-3 * bare.unit)
        return replace(program, lower=program.box[0], upper=program.box[1]) if bound > lowest else program

    def conic(self) -> ConeProgram:
        """The solver-neutral form, a minimisation: its optimum is the bound, negated if the model maximises."""
        program, scale = self._program, self.model.problem.form.report.unit
        return replace(program, cost=program.cost * scale, offset=program.offset * scale)

    def to_picos(self) -> Any:
        """An ordinary PICOS problem, with the model's names and sense."""
        return picos_backend.named_problem(*export.in_own_sense(self.model.problem, self.conic()))

    def export(self, path: PathLike) -> None:
        """Write SDPA sparse (.dat-s), CBF (.cbf) or MPS (.mps)."""
        format_for(Path(path))
        export.write(self.model.problem, self.conic(), path, "the bound")

    def solve(
        self,
        solver: str | None = None,
        gap: float = USUAL_GAP,
        time_limit: float = USUAL_SECONDS,
        seed: int = 0,
        *,
        accuracy: float | None = None,
    ) -> Result:
        return self.model.solve(
            self.name if self._asked == "auto" else self._asked, solver, gap, time_limit, seed, accuracy=accuracy
        )
