"""What the compiler made of a model, in words and readable maths."""

from typing import Any

from spdsl.backends import choice
from spdsl.base.errors import printable
from spdsl.conic.presolve import reduce
from spdsl.model.bind import BoundModel
from spdsl.model.nodes import describe
from spdsl.relaxations import table
from spdsl.relaxations.context import Context
from spdsl.relaxations.contract import Relaxation
from spdsl.report.normal_form import capped, form_lines
from spdsl.report.tables import counted
from spdsl.structures.contract import Decline

QUICK_TO_BUILD = 2e6  # coefficients


def model_lines(model: BoundModel) -> list[str]:
    lines = [", ".join(f"{name} = {size}" for name, size in model.dimensions.items())] * bool(model.dimensions)
    lines += [f"param {name}: {describe(node.shape)}" for name, node in model.parameters.items()]
    return (
        lines
        + [f"var {name}: {describe(node.shape)}" for name, node in model.variables.items()]
        + [f"note: {note}" for note in model.notes]
    )


def sections(model: BoundModel, context: Context, relaxation: Relaxation | None) -> dict[str, Any]:
    form = context.form
    found = {
        "model": model_lines(model),
        "passes": list(form.history) or ["nothing needed rewriting"],
        "normal form": form_lines(model, form),
    }
    if relaxation:
        found[f"relaxation {relaxation.name}"] = list(relaxation.maths)
        if formed := relaxation.entries <= QUICK_TO_BUILD:
            program = relaxation.program
            blocks = [
                f"{block.maths}  [{counted(block.rows, 'row')}, {block.kind.replace('_', '-')}]"
                for block in program.blocks
            ]
            found["conic form"] = [f"{program.cones.kind}: {program.describe_size()}", *capped(blocks)]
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
