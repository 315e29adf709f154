"""What the compiler made of a model, in words and readable maths."""

from typing import Any

import numpy as np

from spdsl.backends import choice
from spdsl.base.errors import printable
from spdsl.conic.presolve import reduce
from spdsl.model.bind import BoundModel
from spdsl.model.nodes import describe
from spdsl.passes.form import NormalForm
from spdsl.passes.quadratic import Quadratic
from spdsl.relaxations import table
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.structures.contract import Decline

QUICK_TO_BUILD = 2e6  # coefficients
MOST_LISTED = 12


def model_lines(model: BoundModel) -> list[str]:
    lines = [", ".join(f"{name} = {size}" for name, size in model.dimensions.items())] * bool(model.dimensions)
    lines += [f"param {name}: {describe(node.shape)}" for name, node in model.parameters.items()]
    return (
        lines
        + [f"var {name}: {describe(node.shape)}" for name, node in model.variables.items()]
        + [f"note: {note}" for note in model.notes]
    )


def _function(function: Quadratic, form: NormalForm) -> str:
    parts = []
    if function.factor is not None:
        parts.append(
            f"{'minus ' * bool((function.weights < 0).all())}a sum of {len(function.weights)} squares in "
            f"{len(function.index)} unknowns"
        )
    if function.matrix is not None:
        parts.append(f"a quadratic form in {len(function.index)} unknowns")
    if function.diagonal.any():
        parts.append(f"the squares of {np.count_nonzero(function.diagonal)} unknowns")
    counting = int(form.is_indicator[function.linear.cols].sum())
    parts += [f"a weighted sum of {counting} indicators"] * bool(counting)
    parts += [f"a linear term in {function.linear.count - counting} unknowns"] * (function.linear.count > counting)
    text = " + ".join(parts + [f"({function.constant:.6g})"] * bool(function.constant or not parts))
    return text if function.is_linear else f"{text}  [{'convex' if function.convex else 'not convex'}]"


def _capped(lines: list[str]) -> list[str]:
    return lines[:MOST_LISTED] + [f"and {len(lines) - MOST_LISTED} more"] * (len(lines) > MOST_LISTED)


def form_lines(form: NormalForm) -> list[str]:
    indicators, report = int(form.is_indicator[form.own :].sum()), form.report
    counted = {
        "linear equations": len(form.equalities),
        "linear inequalities": len(form.inequalities),
        "of the model's unknowns with a bound": int(
            (np.isfinite(form.lower) | np.isfinite(form.upper))[: form.own].sum()
        ),
        "whole numbers": int(form.integer.sum()),
        "unknowns with two values": int((form.two_valued & ~form.is_indicator).sum()),
        "entries w_i that are 0 unless their indicator u_i is 1": len(form.links),
        "of those are slacks, which let an inequality fail": len(form.slacks),
    }
    return [
        (
            f"{form.size} unknowns: {form.own} of the model's, {indicators} indicators and "
            f"{form.size - form.own - indicators} others"
        ),
        f"minimize v = {_function(form.objective, form)}",
        f"the model's objective is {report.scale:.6g} * {'sqrt(v)' if report.root else 'v'}"
        + f" + {report.shift:.6g}" * bool(report.shift),
        *(f"{count} {what}" for what, count in counted.items() if count),
        *_capped(
            [
                f"{_function(row.function, form)} {'==' if row.equality else '<='} 0, from {row.label}"
                for row in form.quadratics
            ]
        ),
        *_capped([f"a semidefinite block of side {rows.side}, from {rows.label}" for rows in form.semidefinite]),
        *_capped([f"t >= {each.label}" for each in (*form.epigraphs, *form.ranks)]),
    ]


def sections(model: BoundModel, context: Context, relaxation: Relaxation | None) -> dict[str, Any]:
    form = context.form
    found = {
        "model": model_lines(model),
        "passes": list(form.history) or ["nothing needed rewriting"],
        "normal form": form_lines(form),
    }
    if relaxation:
        found[f"relaxation {relaxation.name}"] = list(relaxation.maths)
        if formed := relaxation.entries <= QUICK_TO_BUILD:
            program = relaxation.program
            blocks = [f"{block.maths}  [{block.rows} rows, {block.kind.replace('_', '-')}]" for block in program.blocks]
            found["conic form"] = [f"{program.cones.kind}: {program.describe_size()}", *_capped(blocks)]
        else:
            found["conic form"] = [f"about {relaxation.entries:,.0f} coefficients; not formed here"]
        reasons = [f"{what}: the bound holds without this, and points still obey it" for what in relaxation.dropped]
        found["dropped"] = reasons or ["nothing"]
        found["dropped"] += list(relaxation.notes)
        if context.survey.matches.engine(relaxation.name):
            found["solver"] = ["native: an engine exploits this structure, and never builds the conic form"]
        elif formed:
            names, reason = choice.preference(reduce(program).program)
            found["solver"] = [f"{names[0]}: {reason}; if it fails, {' and then '.join(names[1:])}"]
    others = {name: table.relax(name, context) for name in table.RECIPES if not relaxation or name != relaxation.name}
    found["other relaxations"] = [
        f"{name}: {each.reason if isinstance(each, Decline) else 'applies'}" for name, each in others.items()
    ]
    return found


def as_text(found: dict[str, Any]) -> str:
    return "\n\n".join(
        "\n".join([title, *(f"  {printable(line)}" for line in lines)]) for title, lines in found.items()
    )
