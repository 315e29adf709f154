"""Reading text, writing whole files or nothing, and finding bundled files."""

import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from spdsl.base.errors import DataError, without_controls

PathLike = str | os.PathLike[str]


def read_text(path: Path) -> str:
    """The file's text (UTF-8, UTF-16 or Windows-1252), with every line end as a line feed."""
    from bs4.dammit import UnicodeDammit

    try:
        raw = path.read_bytes()
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    text = (raw and UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup) or ""
    if "\0" in text:
        raise DataError(f"{path} is not a text file", hint="save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON: {error}") from None


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> Path:
    """Refuse, before any work is done, a path that cannot be written or that holds an input."""
    target = Path(path)
    if target.is_dir():
        raise DataError(f"cannot write {target}: it is a folder")
    if not target.parent.is_dir():
        raise DataError(f"cannot write {target}: there is no folder {target.parent}")
    if target.exists() and any(Path(source).exists() and target.samefile(source) for source in inputs):
        raise DataError(f"{target} is an input, and would be overwritten", hint="choose another output name")
    return target


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A scratch path that takes the place of `path` once it is wholly written."""
    target = check_output(path, inputs)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced by a file
        yield target
        return
    target = target.resolve()
    scratch = target.with_name(f".spdsl-{os.urandom(8).hex()}{target.suffix}")  # no two writers share one
    try:
        yield scratch
        with suppress(OSError):  # a private file stays private
            scratch.chmod(stat.S_IMODE(target.stat().st_mode))
        scratch.replace(target)
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):  # a read-only disk refuses even where there is no such file
            scratch.unlink()


def write_text(path: PathLike, text: str, inputs: Iterable[PathLike] = ()) -> None:
    with replacing(path, inputs) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        stream.write(without_controls(text) if stream.isatty() else text)


def resource_dir(name: str) -> Path:
    """Wheels carry grammars/ and problems/ inside the package; a checkout has them beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
