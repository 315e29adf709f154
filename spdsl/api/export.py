"""Files for other solvers."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from spdsl.api.results import input_files
from spdsl.base.clock import Deadline
from spdsl.base.errors import ModelError
from spdsl.base.files import PathLike, check_output, replacing
from spdsl.conic.formats import format_for
from spdsl.conic.mixed import MixedProgram
from spdsl.conic.program import ConeProgram
from spdsl.solve.exact import exact_model
from spdsl.solve.options import Options
from spdsl.solve.problem import Problem
from spdsl.solve.run import Run


def in_own_sense(problem: Problem, program: ConeProgram) -> tuple[ConeProgram, bool]:
    """A minimisation in the model's units, turned to the model's sense; and whether that is to maximise."""
    maximise = bool(problem.form.report.scale < 0) and not problem.form.report.root
    return replace(program, cost=-program.cost, offset=-program.offset) if maximise else program, maximise


def write(problem: Problem, program: ConeProgram, path: PathLike, what: str) -> None:
    """`what` is the figure that the file's optimum gives."""
    report = problem.form.report
    formula = f"{report.shift!r} {'+' if report.scale > 0 else '-'} sqrt(v)" if report.root else "v"
    lines = format_for(Path(path), program.cones).write(*in_own_sense(problem, program), f"{what} is {formula}")
    with replacing(path, input_files(problem)) as scratch, scratch.open("w", encoding="ascii", newline="") as stream:
        stream.writelines(f"{line}\n" for line in lines)


def write_exact(problem: Problem, path: PathLike) -> MixedProgram:
    if (name := format_for(Path(path)).name) == "SDPA":
        raise ModelError("SDPA cannot hold whole numbers", hint="write .mps or .cbf")
    check_output(path, input_files(problem))
    with np.errstate(all="ignore"):
        run = Run(problem, Options(time_limit=np.inf), Deadline(), form_name="plain")
        program = exact_model(run, quadratic=name == "MPS", refusal=f"there is no exact model in {name}")
    if name == "MPS":
        program = program.without_second_order()
        if lacking := [cone.name for cone, _ in program.cones.parts[1:]]:
            raise ModelError(f"MPS cannot hold this model's {' or '.join(lacking)} cones", hint="write .cbf, which can")
    write(problem, program, path, "the model's optimum")
    return program
