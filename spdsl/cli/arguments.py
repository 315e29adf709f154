"""Options that several commands share, and the values that are written inside arguments."""

import json
import os
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter

from spdsl.base.errors import DataError, ModelError, without_controls
from spdsl.data.bundles import offered_by
from spdsl.solve.sweep import require_few
from spdsl.syntax import tree
from spdsl.syntax.parser import parse

ModelPath = Annotated[str, Parameter(help="The .spd file.")]
Data = Annotated[
    list[str] | None, Parameter(help="NAME=VALUE, NAME=FILE, or a file of named arrays or sheets; may be repeated.")
]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON value.")]
Relax = Annotated[str | None, Parameter(help="A relaxation, a cone (sdp, socp, lp) or auto.")]
Solver = Annotated[
    str | None, Parameter(help="native, clarabel, scs, highs, scip, or another that `spdsl solvers` lists.")
]
Gap = Annotated[float, Parameter(help="The relative gap that counts as optimal.")]
TimeLimit = Annotated[float, Parameter(help="In seconds.")]
Seed = Annotated[int, Parameter(help="For randomised rounding.")]
Plot = Annotated[str | None, Parameter(help="Draw a picture to this .png, .svg or .pdf file.")]
Jobs = Annotated[
    int, Parameter(help="Processes to run side by side; -1 for one on each core.", allow_leading_hyphen=True)
]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler to run on.")]

RANGE = re.compile(r"(?P<first>[^:]+?)\.\.(?P<last>[^:]+)(:(?P<count>[0-9]+)(?P<log>:?log)?)?")


def emit(as_json: bool, value: Any, text: object) -> None:
    """Commands print through this and `warn`, so that no label or file name can drive the terminal."""
    print(json.dumps(value, allow_nan=False) if as_json else without_controls(str(text)))


def warn(text: object) -> None:
    print(without_controls(str(text)), file=sys.stderr)


def _assignments(items: Sequence[str] | None, example: str) -> dict[str, str]:
    found = {}
    for item in items or ():
        name, _, value = (part.strip() for part in item.partition("="))
        if not name or not value:
            raise ModelError(f"{item} is not of the form NAME=VALUE", hint=f"write it as {example}")
        found[name] = value
    return found


def data_values(items: Sequence[str] | None) -> dict[str, Any]:
    """A value that is given by name overrides that in a file of several, and a later file an earlier one."""
    files = [item for item in items or () if os.path.isfile(item) or ("=" not in item and os.path.splitext(item)[1])]
    named = _assignments([item for item in items or () if item not in files], "--data k=5 or --data A=spectra.csv")
    offered = {name: member for file in files for name, member in offered_by(file).items()}
    return offered | {name: _value(name, text) for name, text in named.items()}


def _value(name: str, text: str) -> Any:
    """A number, a matrix written as in a model, or a path."""
    if (number := _number(text)) is not None:
        return number
    if os.path.exists(text) or not (text.startswith("[") or all(_number(part) is not None for part in text.split(","))):
        return text
    (statement,) = parse(f"let value = {text if text[0] == '[' else f'[{text}]'}".replace("\n", " "), f"--data {name}")
    rows = (
        statement.value.rows
        if isinstance(statement, tree.Let) and isinstance(statement.value, tree.Concatenation)
        else [[None]]
    )
    if not all(isinstance(entry, tree.Number) for row in rows for entry in row):
        raise DataError(f"--data {name} must be a number, a file, or a matrix of numbers such as [1, 2; 3, 4]")
    return [[getattr(entry, "value", None) for entry in row] for row in rows]


def _number(text: str) -> int | float | None:
    try:
        value = float(text.replace("\u2212", "-"))
    except ValueError:
        return None
    return int(value) if re.fullmatch(r"[-+]?[0-9]{1,15}", text.strip()) else value


def sweep_values(items: Sequence[str]) -> dict[str, list[Any]]:
    """`k=1..13`, `rho=0.1,0.2`, `rho=0.1..1:10` (ten, evenly spaced) or `rho=0.001..1:10log` (in even ratios)."""
    listed = _assignments(items, "k=1..13 or rho=0.1,0.2,0.4")
    return {
        name: [value for part in text.split(",") for value in _expanded(name, part.strip())]
        for name, text in listed.items()
    }


def _expanded(name: str, text: str) -> list[Any]:
    match = RANGE.fullmatch(text)
    first, last = (_number(match["first"]), _number(match["last"])) if match else (None, None)
    if not match or first is None or last is None:
        if _number(text) is None and not os.path.exists(text.partition("#")[0]):
            raise ModelError(f'"{text}", a value for {name}, is not a number, a range or a file')
        return [_value(name, text)]
    if match["count"] and np.isfinite([first, last]).all() and (not match["log"] or first * last > 0):
        require_few(int(match["count"]))
        return [
            float(f"{value:.12g}")
            for value in (np.geomspace if match["log"] else np.linspace)(first, last, int(match["count"]))
        ]
    if match["count"] or not (isinstance(first, int) and isinstance(last, int) and first <= last):
        raise ModelError(
            f"{name}={text} is not a range",
            hint="write whole numbers as 1..10, and others with a count, as 0.1..1:10 or 0.001..1:10log",
        )
    require_few(last - first + 1)
    return list(range(first, last + 1))
