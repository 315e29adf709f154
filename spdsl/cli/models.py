"""The commands that take a model. Each returns its exit status."""

import json
import math
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from spdsl.api.export import write_exact
from spdsl.api.model import COMPARE_SECONDS, Model, load
from spdsl.api.results import Result, input_files
from spdsl.base.errors import DataError, ModelError, SpdslError, WorkerLostError
from spdsl.base.files import check_output, write_text
from spdsl.cli import progress
from spdsl.cli.arguments import (
    Data,
    Gap,
    Jobs,
    Json,
    ModelPath,
    Plot,
    Relax,
    Scheduler,
    Seed,
    Solver,
    TimeLimit,
    data_values,
    emit,
    sweep_values,
    warn,
)
from spdsl.report.figures import check_picture
from spdsl.solve.options import USUAL_GAP, USUAL_SECONDS


def _check_outputs(model: Model, output: str | None, plot: str | None) -> None:
    """Before the work, so that a bad path costs nothing."""
    if output:
        check_output(output, input_files(model.problem))
    if plot:
        check_picture(plot, input_files(model.problem))
    if output and plot and Path(output).resolve() == Path(plot).resolve():
        raise DataError("--output and --plot name the same file")


def _status(result: Result) -> int:
    return int(result.status == "unknown" or result.solver_failed)


def solve(
    model: ModelPath,
    /,
    *,
    data: Data = None,
    relax: Relax = None,
    solver: Solver = None,
    gap: Gap = USUAL_GAP,
    time_limit: TimeLimit = USUAL_SECONDS,
    seed: Seed = 0,
    accuracy: Annotated[float | None, Parameter(help="The relative accuracy of a relaxation's bound.")] = None,
    top: Annotated[int, Parameter(help="List this many of the best supports.")] = 1,
    start: Annotated[str | None, Parameter(help="Begin from a saved result, or from values in a JSON file.")] = None,
    resume: Annotated[str | None, Parameter(help="Go on with the search in a saved result.")] = None,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    output: Annotated[
        str | None, Parameter(help="Save the result and its proof to this JSON file, as it goes.")
    ] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> int:
    """Find a sparse point, a proven bound and the gap."""
    loaded = load(model, data_values(data))
    _check_outputs(loaded, output, plot)
    with progress.solving() as show:
        result = loaded.solve(
            relax,
            solver,
            gap,
            time_limit,
            seed,
            accuracy=accuracy,
            progress=show,
            top=top,
            start=start,
            resume=resume,
            checkpoint=output or None,
            jobs=jobs,
            scheduler=scheduler,
        )
    emit(as_json, result.to_dict(), result)
    if output:
        result.save(output)
    if plot:
        result.plot(plot)
    return _status(result)


def compare(
    model: ModelPath,
    /,
    *,
    data: Data = None,
    relax: Annotated[str | None, Parameter(help="Relaxations, separated by commas; by default, all.")] = None,
    solver: Solver = None,
    gap: Gap = USUAL_GAP,
    time_limit: Annotated[float, Parameter(help="In seconds, for each relaxation.")] = COMPARE_SECONDS,
    seed: Seed = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    plot: Plot = None,
    as_json: Json = False,
) -> int:
    """Solve every relaxation that applies, and list them tightest first."""
    loaded = load(model, data_values(data))
    _check_outputs(loaded, None, plot)
    try:
        with progress.solving():
            rows = loaded.compare(relax, solver, time_limit, gap=gap, seed=seed, jobs=jobs, scheduler=scheduler)
    except WorkerLostError as error:
        emit(as_json, error.finished.to_list(), error.finished)
        raise
    emit(as_json, rows.to_list(), rows)
    if plot:
        rows.plot(plot)
    return 0


def sweep(
    model: ModelPath,
    /,
    *values: Annotated[str, Parameter(help="k=1..13, rho=0.1,0.2,0.4, rho=0.1..1:10 or rho=0.001..1:10log.")],
    data: Data = None,
    relax: Relax = None,
    solver: Solver = None,
    gap: Gap = USUAL_GAP,
    time_limit: Annotated[float, Parameter(help="In seconds, for each point.")] = USUAL_SECONDS,
    seed: Seed = 0,
    jobs: Jobs = 1,
    scheduler: Scheduler = None,
    output: Annotated[str | None, Parameter(help="Save the rows to this .csv or .json file.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> int:
    """Solve at each value of one or more parameters."""
    swept, fixed = sweep_values(values), data_values(data)
    loaded = _load_at_some_point(model, fixed, swept)
    _check_outputs(loaded, output, plot)
    if output:
        check_output(output, [value for listed in swept.values() for value in listed if isinstance(value, str)])
    lost = None
    try:
        with progress.counting() as show:
            rows = loaded.sweep(
                swept,
                relax=relax,
                solver=solver,
                gap=gap,
                time_limit=time_limit,
                seed=seed,
                jobs=jobs,
                scheduler=scheduler,
                progress=show,
            )
    except WorkerLostError as error:
        rows, lost = error.finished, error
    emit(as_json, rows.to_list(), rows)
    if len(rows) < (planned := math.prod(map(len, swept.values()))):
        warn(f"{'stopped' if lost else 'interrupted'} after {len(rows)} of {planned} points")
    if output and rows:
        write_text(output, json.dumps(rows.to_list()) + "\n" if output.lower().endswith(".json") else rows.to_csv())
    if plot and rows:
        rows.plot(plot)
    if lost:
        raise lost
    return max(map(_status, rows), default=1)


def _load_at_some_point(path: str, fixed: dict[str, object], swept: dict[str, list[object]]) -> Model:
    """A swept parameter may have no default, and its first values may be the ones that fail."""
    faults = []
    for at in (0, -1, None):
        try:
            return load(path, fixed | {name: listed[at] for name, listed in swept.items() if at is not None and listed})
        except SpdslError as error:
            faults.append(error)
    raise faults[0]


def check(model: ModelPath, /, *, data: Data = None, as_json: Json = False) -> int:
    """Check a model's syntax, names, shapes and curvature; solve nothing."""
    try:
        loaded = load(model, data_values(data))
    except SpdslError as error:
        if as_json:
            emit(True, {"ok": False, "errors": [error.to_dict()]}, "")
        raise
    bound = loaded.problem.model
    shapes = {name: list(node.shape[1 : 1 + node.axes]) for name, node in bound.variables.items()}
    summary = {
        "ok": True,
        "errors": [],
        "sense": bound.sense,
        "dimensions": bound.dimensions,
        "variables": shapes,
        "notes": bound.notes,
    }
    emit(as_json, summary, f"{loaded}\nok")
    return 0


def explain(model: ModelPath, /, *, data: Data = None, relax: Relax = None, as_json: Json = False) -> int:
    """Show the normal form, what each pass did, and a relaxation as maths."""
    loaded = load(model, data_values(data))
    emit(as_json, loaded.explanation(relax) if as_json else None, "" if as_json else loaded.explain(relax))
    return 0


def export(
    model: ModelPath,
    /,
    *,
    output: Annotated[str, Parameter(help="A .dat-s (SDPA), .cbf or .mps file.")],
    relax: Relax = None,
    exact: Annotated[bool, Parameter(help="Write the mixed-integer model itself, as .mps or .cbf.")] = False,
    data: Data = None,
    as_json: Json = False,
) -> int:
    """Write a relaxation, or the exact model, for another solver."""
    if exact and relax:
        raise ModelError("--exact and --relax ask for different files", hint="give one of them")
    loaded = load(model, data_values(data))
    _check_outputs(loaded, output, None)
    if exact:
        name, size = None, write_exact(loaded.problem, output).describe_size()
    else:
        relaxed = loaded.compile(relax or "auto")
        relaxed.export(output)
        name, size = relaxed.name, relaxed.conic().describe_size()
    written = f"wrote {name or 'the exact model'} to {output}: {size}"
    emit(as_json, {"relaxation": name, "output": output, "size": size}, written)
    return 0


def verify(
    model: ModelPath,
    result: Annotated[str, Parameter(help="The file that `solve --output` wrote.")],
    /,
    *,
    data: Data = None,
    gap: Annotated[float | None, Parameter(help="The gap that counts as optimal; by default 1e-4 at most.")] = None,
    as_json: Json = False,
) -> int:
    """Recheck a saved result's point and proof, with no solver and no search."""
    report = load(model, data_values(data)).verify(result, gap)
    emit(as_json, report.to_dict(), report)
    return int(not report.ok)
