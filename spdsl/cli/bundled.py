"""The commands about what is installed: example problems and solvers."""

import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from spdsl.api import model
from spdsl.base.errors import DataError, suggestion
from spdsl.base.files import replacing, resource_dir
from spdsl.cli.arguments import Json, emit
from spdsl.report.tables import aligned


def examples(
    name: Annotated[str | None, Parameter(help="The problem to copy.")] = None, /, *, as_json: Json = False
) -> int:
    """List the bundled problems, or copy one here with its data."""
    folder = resource_dir("problems")
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.spd"))}
    if name is None:
        listed = {stem: text.partition("\n")[0].removeprefix("# ") for stem, text in texts.items()}
        emit(
            as_json,
            [{"name": stem, "summary": summary} for stem, summary in listed.items()],
            aligned(list(listed.items())),
        )
        return 0
    if (name := name.removesuffix(".spd")) not in texts:
        raise DataError(f"there is no example {name}", hint=suggestion(name, texts))
    files = {
        Path(each): (folder / each).read_bytes()
        for each in (f"{name}.spd", *re.findall(r'from "([^"]+)"', texts[name]))
    }
    for path, content in files.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != content):
            raise DataError(
                f"{path} is already here, and differs from the example's", hint="move it, or work in another folder"
            )
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    emit(
        as_json,
        {"files": list(map(str, files))},
        f"wrote {', '.join(map(str, files))}\nnow run: spdsl solve {name}.spd",
    )
    return 0


def solvers(*, as_json: Json = False) -> int:
    """List the solvers that were found."""
    found = model.solvers()
    emit(as_json, found, "\n".join(found))
    return 0
