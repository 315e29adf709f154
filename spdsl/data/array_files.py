"""Arrays in NumPy, MATLAB and Matrix Market files. Nothing is unpickled, and only the array wanted is opened."""

import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spdsl.base.errors import DataError
from spdsl.data.formats import chosen_member, library_errors

ARRAY_FILES = (".npy", ".npz", ".mat", ".mtx", ".mm")
NUMBER_KINDS = "biufc"
ENTRY_WIDTHS = {"pattern": 0, "complex": 2}  # the numbers in a Matrix Market entry; else one


@dataclass(frozen=True, slots=True)
class Member:
    shape: tuple[int, ...]
    load: Callable[[], Any]
    fault: str | None = None  # why it cannot be used


def read_array(file: Path, member: str | None = None, key: str = "") -> Any:
    return one_of(members_of(file), member, key, file)


def one_of(members: dict[str, Member], asked: str | None, key: str, file: Path) -> Any:
    if "" in members:
        return members[""].load()
    if (wanted := asked or key) in members and (fault := members[wanted].fault):
        raise DataError(f"{wanted} in {file} {fault}")
    usable = [name for name, member in members.items() if not member.fault]
    if not usable and members:
        name, first = next(iter(members.items()))
        raise DataError(f"{file} holds no array of numbers: {name} {first.fault}")
    with library_errors(file):
        return members[chosen_member(usable, asked, key, file)].load()


def members_of(file: Path) -> dict[str, Member]:
    """By name; a file that holds just one array has it under an empty name."""
    with library_errors(file):
        match file.suffix.lower():
            case ".npy":  # mapped afresh at each load, so that the pages read before are let go
                load = partial(np.load, file, mmap_mode="r", allow_pickle=False)
                return {"": Member(load().shape, load)}
            case ".npz":
                return _archived(file)
            case ".mat":
                return _matlab(file)
            case _:
                return {"": _held(_matrix_market(file))}


def _held(array: Any) -> Member:
    return Member(array.shape, lambda: array, None if array.dtype.kind in NUMBER_KINDS else "does not hold numbers")


def _archived(file: Path) -> dict[str, Member]:
    def load(name: str) -> Any:
        with np.load(file, allow_pickle=False) as arrays:
            return arrays[name]

    members = {}
    with zipfile.ZipFile(file) as archive:
        for name in (entry.removesuffix(".npy") for entry in archive.namelist() if entry.endswith(".npy")):
            with archive.open(f"{name}.npy") as stream:
                is_first_version = np.lib.format.read_magic(stream) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
                shape, _, kind = read(stream)
            fault = None if kind.kind in NUMBER_KINDS else "does not hold numbers"
            members[name] = Member(shape, partial(load, name), fault)
    if {"format", "shape", "data"} <= set(members):
        from scipy.sparse import load_npz

        return {"": _held(load_npz(file))}
    return members


def _matlab(file: Path) -> dict[str, Member]:
    from scipy.io import loadmat

    try:
        stored = {name: value for name, value in loadmat(file).items() if not name.startswith("_")}
    except NotImplementedError:
        raise DataError(f"{file} is in MATLAB's format 7.3, which is not read", hint="save it with -v7") from None
    members = {name: _held(value) for name, value in stored.items() if not value.dtype.names}
    for name, struct in stored.items():
        for part in (struct.dtype.names or ()) if struct.size else ():
            members[f"{name}.{part}"] = _field(struct[part])
    return members


def _field(elements: Any) -> Member:
    """A field of a struct. In an array of structs, each element gives a row."""
    first = elements.flat[0]
    if elements.size == 1:
        return _held(first)
    alike = all(isinstance(each, np.ndarray) and max(each.shape) == each.size == first.size for each in elements.flat)
    if not alike or max(elements.shape) < elements.size:
        fault = f"is in an array of {elements.size} structs, whose values do not stack as rows; save it as one matrix"
        return Member((), lambda: None, fault)
    return _held(np.array([each.ravel() for each in elements.flat]))


def _matrix_market(file: Path) -> Any:
    """SciPy reads a number as far as it can and drops the rest of the line, so the entries are checked first."""
    from scipy.io import mminfo, mmread

    raw = file.read_bytes()
    *_, layout, kind, _ = mminfo(io.BytesIO(raw))
    start = next(re.finditer(rb"(?m)^[ \t]*[0-9].*\n?", raw)).end()  # after the line of sizes
    entries = raw[start:].translate(bytes.maketrans(b"dD", b"ee"))  # Fortran's exponents
    number = (
        rb"[-+]?[0-9]+" if "integer" in kind else rb"[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|inf|nan)"
    )
    fields = [rb"[0-9]+"] * (2 * (layout == "coordinate")) + [number] * ENTRY_WIDTHS.get(kind, 1)
    if bad := re.search(rb"(?im)^(?![ \t]*(?:" + rb"[ \t]+".join(fields) + rb")?[ \t\r]*$).*", entries):
        line, shown = raw.count(b"\n", 0, start + bad.start()) + 1, raw[start:][bad.start() : bad.end()]
        raise DataError(
            f'{file}, line {line}: "{shown[:60].decode("latin-1").strip()}" is not an entry of a {kind} matrix',
            hint="write one entry a line, with a decimal point, and of the kind that the first line names",
        )
    return mmread(io.BytesIO(raw[:start] + entries))
