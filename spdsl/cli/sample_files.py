"""What the commands on samples share: the options that say how to read them, and saying what was read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from spdsl.base.arrays import Array
from spdsl.base.errors import DataError, printable
from spdsl.cli.arguments import warn
from spdsl.data.marks import Marks
from spdsl.data.source import SampleRequest, SampleSource, open_source

DataPath = Annotated[str, Parameter(help="A table with samples in rows, or a cube: ENVI, .npy or .mat.")]
Preprocess = Annotated[
    list[str] | None,
    Parameter(help="In order, any of snv, msc, smooth, d1, d2 (as d1:WINDOW:DEGREE) and scale; none does not centre."),
]
Groups = Annotated[
    str | None, Parameter(help="A column, or an image, whose equal values mark replicates, kept in one fold.")
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    header: Annotated[
        bool | None, Parameter(negative="--no-header", help="Settles whether the first row is a header.")
    ] = None
    transpose: Annotated[
        bool | None, Parameter(negative="--no-transpose", help="Settles whether the samples are in columns.")
    ] = None
    ranges: Annotated[
        list[str] | None,
        Parameter(
            name="--range", help="Wavelengths to use, as 1100..1700; may be repeated.", allow_leading_hyphen=True
        ),
    ] = None
    mask: Annotated[
        str | None, Parameter(help="For a cube: an image of its pixels, with 0 for those to leave out.")
    ] = None
    background: Annotated[float | None, Parameter(help="For a cube: leave out pixels whose mean is at most this.")] = (
        None
    )

    def open(self, path: str, **more: Any) -> SampleSource:
        """`more` are further fields of the request."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        return open_source(SampleRequest(path=path, **given | more))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Choosing(Reading):
    """For a command that fits, and so chooses its own variables."""

    excluded: Annotated[
        list[str] | None, Parameter(name="--except", help="A column to leave out; may be repeated.")
    ] = None
    included: Annotated[
        list[str] | None, Parameter(name="--include", help="A column to use that would be left out; may be repeated.")
    ] = None


BY_DEFAULT = Choosing()


def replicate_groups(replicates: Marks | None, at: Array) -> Array | None:
    if replicates and (lacking := int((~replicates.known[at]).sum())):
        raise DataError(f'{lacking:,} samples have no group in "{replicates.name}"', hint="give each sample one")
    return replicates.values[at] if replicates else None


def say(notes: Iterable[str]) -> None:
    for note in notes:
        warn(f"note: {printable(note)}")
