"""What is known of each sample besides its variables: a class, a group or a property, from a column or an image."""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spdsl.base.arrays import Array, dense
from spdsl.base.errors import DataError
from spdsl.data import envi
from spdsl.data.formats import library_errors
from spdsl.data.read import read_table, require_file, split_member
from spdsl.data.samples import Cube
from spdsl.data.table import label_key
from spdsl.data.words import MISSING

PICTURES = (".png", ".tif", ".tiff", ".bmp", ".gif")
NO_CLASS = MISSING | {"null", "<na>", "n.a.", "missing", ".", "--", "#value!", "#ref!"}
SHORTEST_MERGED = 3  # letters; in shorter labels, such as the genotypes Aa and aa, case is meant


@dataclass(frozen=True, eq=False)
class Marks:
    """A value for each row of a table or each pixel of a cube, which counts only where it is `known`."""

    name: str
    values: Array
    known: Array
    notes: tuple[str, ...] = ()


def column_marks(name: str, cells: Array) -> Marks:
    if cells.dtype.kind == "f":
        return _numbers(name, cells, np.isfinite(cells))
    gaps = NO_CLASS if "+" in cells else NO_CLASS | {"-"}
    known = ~np.isin(np.char.lower(cells), list(gaps))
    usual: dict[str, str] = {}
    merged = {
        word: usual.setdefault(_class_key(word), word)
        for word, _ in Counter(cells[known].tolist()).most_common()
        if len(word) >= SHORTEST_MERGED or not word.isalpha()
    }
    respelt = [f'"{word}" as "{meant}"' for word, meant in merged.items() if word != meant]
    values = np.array([merged.get(word, word) for word in cells.tolist()])
    return Marks(name, values, known, (f'column "{name}": read {", ".join(respelt[:6])}',) if respelt else ())


def _class_key(word: str) -> str:
    """What stays the same however a class is typed: not its case, its Unicode form or a full stop after it."""
    return label_key(unicodedata.normalize("NFKC", word).replace("\u200b", "").removesuffix("."))


def _numbers(name: str, values: Array, known: Array) -> Marks:
    values = np.where(known, values, 0)
    is_whole = (values % 1 == 0).all() and np.abs(values).max() < 2**53
    return Marks(name, values.astype(int) if is_whole else values, known)


def image_marks(path: str, cube: Cube) -> tuple[Marks, list[str]]:
    """A table, a picture or a one-band ENVI image, in which 0 marks nothing; and the files that it came from."""
    file = split_member(path)[0]
    require_file(file)
    files, names = [str(file)], None
    if header := envi.header_for(file):
        image, files = envi.open_envi(file, header)
        if not isinstance(image, Cube) or image.shape[2] != 1:
            raise DataError(f"{path} is not an image with one band")
        values, names = image.read(slice(0, image.shape[0])).reshape(image.shape[:2]), image.class_names
    elif file.suffix.lower() in PICTURES:
        values, names = _picture(file)
    else:
        table = read_table(path, fits=lambda *shape: shape == cube.shape[:2])
        values = dense(table.numbers(partial=True))
    if values.shape != cube.shape[:2]:
        own, wanted = (" x ".join(map(str, shape[:2])) for shape in (values.shape, cube.shape))
        raise DataError(f"{path} is {own}, but {cube.name} is {wanted} pixels")
    marks = _numbers(Path(path).name, values.ravel(), np.nan_to_num(values.ravel()) != 0)
    if names and marks.values.dtype.kind == "i" and 0 <= marks.values.min() <= marks.values.max() < len(names):
        marks = Marks(marks.name, np.array(names)[marks.values], marks.known)
    return marks, files


def _picture(file: Path) -> tuple[Array, tuple[str, ...] | None]:
    """Grey levels and a palette's indices are numbers. Colours are named `#rrggbb`; black and clear mark nothing."""
    from PIL import Image

    with library_errors(file), Image.open(file) as picture:
        if len(picture.getbands()) == 1:
            return np.asarray(picture).astype(float), None
        red, green, blue, opacity = np.moveaxis(np.asarray(picture.convert("RGBA")).astype(int), 2, 0)
    if np.array_equal(red, green) and np.array_equal(red, blue):
        return red * (opacity > 0), None
    packed = (red << 16 | green << 8 | blue) * (opacity > 0)
    colours = np.union1d([0], packed)
    return np.searchsorted(colours, packed), tuple(f"#{colour:06x}" for colour in colours)
