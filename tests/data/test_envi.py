"""What an ENVI header says is obeyed, or refused by name."""

import numpy as np
import pytest
from PIL import Image
from pytest import approx

from spdsl import DataError
from spdsl.data.source import SampleRequest, open_source

CUBE = np.random.default_rng(0).integers(100, 4000, (4, 5, 3)).astype("<i2")
PIXELS = CUBE.reshape(-1, 3)


def write(folder, *fields, cube=CUBE, name="c", ending="raw", encoding="utf-8"):
    lines, samples, bands = cube.shape
    kind = {"int16": 2, "float32": 4, "uint8": 1}[cube.dtype.name]
    sizes = (
        f"samples = {samples}\nlines = {lines}\nbands = {bands}\ndata type = {kind}\ninterleave = bip\nbyte order = 0"
    )
    (folder / f"{name}.hdr").write_text("\n".join(["ENVI", sizes, *fields, ""]), encoding=encoding, newline="\r\n")
    cube.tofile(folder / f"{name}.{ending}")
    return str(folder / f"{name}.hdr")


def values(path, **options):
    source = open_source(SampleRequest(path=path, **options))
    return source.samples(source.variables()).gathered()[0]


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        (["bbl = {1, 0.0,\n 1}"], PIXELS[:, [0, 2]]),
        (["reflectance scale factor = 1e4"], PIXELS / 1e4),
        (["Data Gain Values = {2, 3, 4}", "data offset values = {1, 0, -1}"], PIXELS * [2, 3, 4] + [1, 0, -1]),
        (["data gain values = {2, 3, 4}", "data reflectance gain values = {1, 1, 0.5}"], PIXELS * [1, 1, 0.5]),
        (["description = {Müller, 25 °C,\nbands = 7}", "; bbl = {0, 0, 1}"], PIXELS),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_fields_are_obeyed(tmp_path, fields, wanted, encoding):
    assert values(write(tmp_path, *fields, encoding=encoding)) == approx(wanted)


@pytest.mark.parametrize(("kind", "code"), [("<i2", -9999), ("<f4", -3.4028235e38)])
def test_a_pixel_with_no_value_in_a_used_band_is_left_out(tmp_path, kind, code):
    cube = CUBE.astype(kind)
    cube[0, 1, 2] = code
    path = write(tmp_path, f"data ignore value = {code}", "data gain values = {2, 2, 2}", cube=cube)
    assert values(path) == approx(2 * np.delete(PIXELS, 1, axis=0))
    assert values(path, excluded=["3"]) == approx(2 * PIXELS[:, :2])


@pytest.mark.parametrize(
    "field",
    [
        "file compression = 1",
        "file type = TIFF",
        "interleave = tiled",
        "data type = 6",
        "major frame offsets = {0, 8}",
        "bbl = {1, 0}",
        "wavelength = {900, 910}",
        "data gain values = {1, x, 1}",
        "reflectance scale factor = 0",
    ],
)
def test_fields_are_refused_by_name(tmp_path, field):
    with pytest.raises(DataError, match="`" + field.partition(" =")[0]):
        values(write(tmp_path, field))


@pytest.mark.parametrize("lines", [3, 5])
def test_the_size_must_fit(tmp_path, lines):
    with pytest.raises(DataError, match="does not fit its header"):
        values(write(tmp_path, f"lines = {lines}"))


def test_a_spectral_library_is_a_table(tmp_path):
    fields = "file type = ENVI Spectral Library", "wavelength = {.4, .5, .6}", "wavelength units = Micrometers"
    write(tmp_path, *fields, "spectra names = {a, b, c, d}", cube=CUBE[:, 0, :, None], ending="sli")
    for name in ("c.hdr", "c.sli"):
        source = open_source(SampleRequest(path=str(tmp_path / name)))
        samples = source.samples(source.variables())
        assert np.array_equal(samples.gathered()[0], CUBE[:, 0]) and samples.rows == tuple("abcd")
        assert samples.axis.title == "Wavelength (µm)"


def test_label_images(tmp_path):
    labels = (np.arange(20).reshape(4, 5) % 3).astype("uint8")
    Image.fromarray(labels).save(tmp_path / "grey.png")
    Image.fromarray(np.array([[0, 0, 0], [255, 0, 0], [0, 0, 255]], "uint8")[labels]).save(tmp_path / "colour.tif")
    np.savetxt(tmp_path / "table.csv", labels, "%d", ",")
    write(tmp_path, "class names = {Unclassified, germ, hull}", cube=labels[:, :, None], name="classes")
    source = open_source(SampleRequest(path=write(tmp_path)))
    for name, classes in (
        ("grey.png", [1, 2]),
        ("table.csv", [1, 2]),
        ("colour.tif", ["#ff0000", "#0000ff"]),
        ("classes.hdr", ["germ", "hull"]),
    ):
        marks = source.marks(str(tmp_path / name))
        assert marks.values[marks.known].tolist() == [classes[each - 1] for each in labels.ravel() if each]
    np.save(tmp_path / "turned.npy", labels.T)
    with pytest.raises(DataError, match="is 5 x 4, but"):
        source.marks(str(tmp_path / "turned.npy"))
