"""What the readers of files share: faults in a library, files that hold several things, and formats not read."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from spdsl.base.errors import DataError, SpdslError, suggestion

FROM_INSTRUMENT = "export the spectra from the instrument's software as CSV, all in one table"
FROM_SPREADSHEET = "save it as .xlsx or .csv"
# What it is, how it begins, its usual endings, and the way out. A name's ending counts only for a binary file.
FOREIGN = (
    ("a Parquet file", rb"PAR1[^\t\n\r -~]", ".parquet", "convert it: pandas.read_parquet(path).to_csv(...)"),
    ("a Feather file", rb"ARROW1\0", ".feather .arrow", "convert it: pandas.read_feather(path).to_csv(...)"),
    ("a JCAMP-DX file", rb"(?i)(\xef\xbb\xbf)?\s*##\s*(TITLE|JCAMP-?DX)\s*=", ".jdx .dx .jcm", FROM_INSTRUMENT),
    ("an SPC file", None, ".spc", FROM_INSTRUMENT),
    ("an instrument's own file", rb"\n\n\xfe\xfe", ".spa .spg .sp .wdf .asd .0", FROM_INSTRUMENT),
    ("an HDF5 or NetCDF file", rb"\x89HDF|CDF[\x01\x02]", ".h5 .hdf5 .nc", "save the array as .npy or .csv"),
    ("a spreadsheet in another format", rb"\xd0\xcf\x11\xe0", ".xls .xlsb .ods .numbers", FROM_SPREADSHEET),
    ("a statistics package's own file", None, ".rds .rda .rdata .sav .dta .sas7bdat .pkl", "export it as CSV"),
    ("a picture", rb"\x89PNG|\xff\xd8\xff|II\*\0|MM\0\*", "", "a cube is read from ENVI, .npy or .mat"),
    ("a compressed file", rb"PK\x03\x04|\x1f\x8b|BZh\d1AY|\xfd7zXZ", "", "unpack it; a workbook's name ends in .xlsx"),
)
OPENING_BYTES = 512  # enough for each format's signature


def refuse_foreign(file: Path) -> None:
    """Name a format that is not read, before it is mistaken for text."""
    if not file.is_file():  # a pipe can be read only once
        return
    with library_errors(file), file.open("rb") as stream:
        opening = stream.read(OPENING_BYTES)
    is_binary = re.search(rb"[\x00-\x08]", opening) and not opening.startswith((BOM_UTF16_LE, BOM_UTF16_BE))
    for what, magic, endings, hint in FOREIGN:
        if (is_binary and file.suffix.lower() in endings.split()) or (magic and re.match(magic, opening)):
            raise DataError(f"{file} is {what}, which spdsl does not read", hint=hint)


@contextmanager
def library_errors(file: Path) -> Iterator[None]:
    """Readers of binary formats raise nearly any exception on a damaged file."""
    try:
        yield
    except SpdslError:
        raise
    except Exception as error:
        raise DataError(f"cannot read {file}: {error}") from None


def chosen_member(members: Collection[str], asked: str | None, key: str, file: Path) -> str:
    """Of several sheets or arrays: the one after `#`, or else the one named `key`, or else the only one."""
    if asked is not None and asked not in members:
        raise DataError(f"{file} holds nothing named {asked}", hint=suggestion(asked, members))
    if not members:
        raise DataError(f"{file} holds no numbers")
    if asked is None and key not in members and len(members) > 1:
        first = next(iter(members))
        raise DataError(f"{file} holds {', '.join(members)}", hint=f"name one, as in {file.name}#{first}")
    return asked or (key if key in members else next(iter(members)))
