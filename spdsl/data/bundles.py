"""A file that gives several parameters at once: each array or sheet goes to the parameter of its name."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spdsl.base.errors import DataError
from spdsl.base.files import PathLike
from spdsl.data.array_files import members_of
from spdsl.data.read import is_path, require_file
from spdsl.data.workbook import sheet_titles

Data = Mapping[str, Any] | PathLike | None  # values by name, or a file of them


@dataclass(frozen=True, slots=True)
class Offered:
    """A member of such a file. Unlike a value that is given by name, the model need not have a use for it."""

    file: Path
    members: tuple[str, ...]  # all of the file's


def offered_by(path: PathLike) -> dict[str, Any]:
    file = Path(path)
    members: tuple[str, ...] = ()
    require_file(file)
    if file.suffix.lower() in (".xlsx", ".xlsm"):
        members = sheet_titles(file)
    elif file.suffix.lower() in (".npz", ".mat"):
        members = tuple(members_of(file))
    if members in ((), ("",)):
        hint = f"say which parameter it is for, as in A={file.name}; only .npz, .mat and .xlsx files hold names"
        raise DataError(f"{file} does not name any parameter", hint=hint)
    return dict.fromkeys(members, Offered(file, members))


def by_name(data: Data, parameters: Collection[str]) -> dict[str, Any]:
    """The values, with a path for each offered member that is one of the parameters."""
    if data is not None and not (is_path(data) or hasattr(data, "keys")):
        raise DataError("`data` must be a dictionary of parameters, or the path of a file that names them")
    given: Any = offered_by(data) if isinstance(data, str | os.PathLike) else data
    found = {}
    for name, value in {**({} if given is None else given)}.items():
        if not isinstance(value, Offered):
            found[name] = value
        elif name in parameters:
            found[name] = f"{value.file}#{name}"
        elif not any(member in parameters for member in value.members):
            held, wanted = (", ".join(list(names)[:12]) or "none" for names in (value.members, parameters))
            raise DataError(
                f"{value.file} names no parameter of the model", hint=f"it holds {held}; the model has {wanted}"
            )
    return found
