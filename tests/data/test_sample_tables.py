"""A lab table and a table of spectra, however they are saved, give their own samples or a message with the way out."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from spdsl import DataError, ModelError
from spdsl.data.source import SampleRequest, open_source

random = np.random.default_rng(0)
WAVELENGTHS = np.arange(900, 1500, 20)
PEAKS = np.exp(-(((WAVELENGTHS - np.array([[1050], [1300]])) / 120) ** 2))
SPECTRA = pd.DataFrame(
    (random.uniform(0.2, 1, (12, 2)) @ PEAKS + random.normal(0, 0.002, (12, 30))).round(4), columns=WAVELENGTHS
)
NAMES, FAT = [f"s{at}" for at in range(12)], random.uniform(1, 30, 12).round(1)
DAYS = pd.Series(pd.Timestamp("2024-01-03") + pd.to_timedelta(random.permutation(40)[:12], "D"))
MEASURED = pd.DataFrame(
    {
        "Acid number": random.integers(1, 90, 12),
        "Protein": random.normal(1500, 200, 12).round(1),
        "Ash": random.uniform(1, 3, 12).round(3),
        "NO": random.integers(1, 300, 12),
    }
)
LAB = MEASURED.assign(Sample=NAMES, Grade=["good", "poor"] * 6)[["Sample", *MEASURED, "Grade"]]


@pytest.fixture(params=["csv", "decimal comma", "xlsx"])
def read(request, tmp_path):
    """Saves a frame, and gives its source and its samples."""

    def saved_and_read(frame, saving=None, **options):
        path, saving = tmp_path / ("t.xlsx" if request.param == "xlsx" else "t.csv"), {"index": False, **(saving or {})}
        if request.param == "xlsx":
            frame.to_excel(path, **saving)
        else:
            frame.to_csv(path, **saving, **({} if request.param == "csv" else {"sep": ";", "decimal": ","}))
        return opened(path, **options)

    return saved_and_read


def opened(path, **options):
    source = open_source(SampleRequest(path=str(path), **options))
    return source, source.samples(source.variables())


def holds(samples, frame):
    return np.array_equal(samples.gathered()[0], frame.to_numpy())


def beside(frame, **columns):
    return pd.concat([pd.DataFrame(columns), frame], axis=1)


def above(frame, *rows):
    return pd.concat([pd.DataFrame(rows, columns=frame.columns), frame])


@pytest.mark.parametrize(
    ("label", "cells", "reason"),
    [
        *(
            ("When", DAYS.dt.strftime(spelling), "dates")
            for spelling in ("%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%d-%b-%y", "%b %d, %Y", "%Y%m%d", "%m/%d/%y %I:%M %p")
        ),
        ("When", DAYS, "dates"),
        ("Sampling date", 45300 + random.permutation(12) * 3, "dates"),
        ("time", 1_700_000_000 + random.integers(0, 9999, 12), "dates"),
        ("Nummer", np.arange(101, 113), "a running number"),
        ("Nummer", np.delete(np.arange(14), [3, 7]), "a running number"),
        ("PatientID", random.integers(1000, 9999, 12), "a running number"),
        ("seconds", np.arange(12) / 2, "a running number"),
        ("class", [1, 2, 2] * 4, "a code"),
        ("vial", [f"{at}{'AB'[at % 2]}" for at in range(12)], "text"),
        ("spare", [None] * 12, "empty"),
    ],
)
def test_a_lab_tables_other_columns_are_left_out_and_named(read, label, cells, reason):
    frame = LAB.copy()
    frame.insert(2, label, cells)
    source, samples = read(frame)
    assert holds(samples, MEASURED) and list(samples.rows) == NAMES
    assert any(f'"{label}"' in note and reason in note for note in source.notes)


def test_a_running_number_names_the_samples_or_is_used_on_request(read):
    frame = beside(MEASURED, id=np.arange(12, 0, -1))
    assert read(frame)[1].rows[:2] == ("12", "11") and holds(read(frame, included=["id"])[1], frame)


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "{} nm", "X{}", "Abs({})", "{}cm-1", "reflectance_{}"])
def test_a_property_beside_spectra_is_no_part_of_them(read, spelling):
    source, samples = read(beside(SPECTRA.rename(columns=spelling.format), name=NAMES, fat=FAT))
    assert holds(samples, SPECTRA) and np.array_equal(samples.axis.values, WAVELENGTHS)
    assert samples.axis.unit == {"{} nm": "nm", "{}cm-1": "cm⁻¹"}.get(spelling, "")
    assert any('"fat"' in note for note in source.notes)


@pytest.mark.parametrize("mark", [",", " ", "'"])
def test_wavelengths_with_thousands_marked(tmp_path, mark):
    SPECTRA.rename(columns=lambda each: f"{each:,}".replace(",", mark)).to_csv(tmp_path / "t.csv", index=False)
    assert np.array_equal(opened(tmp_path / "t.csv")[1].axis.values, WAVELENGTHS)


def test_numbered_names_that_are_no_spectrum_stay_with_the_rest(read):
    genes = [*(f"ZNF{number}" for number in np.sort(random.choice(np.arange(100, 999), 12, False))), "TP53", "age"]
    for labels in (genes, [*(f"x{at}" for at in range(1, 14)), "age"]):
        frame = pd.DataFrame(random.normal(size=(12, 14)).round(3), columns=labels)
        assert holds(read(frame)[1], frame)


def test_more_of_the_header_is_no_sample(read):
    named = beside(SPECTRA, name=NAMES)
    for frame in (
        above(named, ["cm-1", *(1e7 / WAVELENGTHS).round(-1)]),
        above(named, ["d", *["c"] * 30], ["meta", *[None] * 30]),
    ):
        assert holds(read(frame)[1], SPECTRA)


def test_files_joined_end_to_end(tmp_path):
    (tmp_path / "t.csv").write_text(SPECTRA[:6].to_csv(index=False) + SPECTRA[6:].to_csv(index=False))
    assert holds(opened(tmp_path / "t.csv")[1], SPECTRA)


def test_a_role_in_the_header_is_obeyed(tmp_path):
    (tmp_path / "t.tab").write_text("a\tb\tkind\nc\tc\td\n\t\tclass\n1.5\t2\t1\n2.5\t1\t2\n0.5\t7\t1\n")
    assert opened(tmp_path / "t.tab")[1].columns == ("a", "b")


@pytest.mark.parametrize("header", [True, False])
def test_a_stages_coordinates_are_left_out(read, header):
    frame = beside(SPECTRA, x=np.repeat([0.5, 1, 1.5], 4), y=np.tile([1, 4, 7, 10], 3))
    assert holds(read(frame.rename(columns={"x": "", "y": ""}), {"header": header})[1], SPECTRA)


@pytest.mark.parametrize(
    ("frame", "saving"),
    [
        (SPECTRA.T, {"index": True}),
        (SPECTRA.T, {"index": True, "header": False}),
        (SPECTRA.T.set_axis(NAMES, axis=1).rename_axis("x"), {"index": True}),
        (SPECTRA.T.set_axis(np.arange(1001, 1013), axis=1), {"index": True}),
        (SPECTRA.T.set_axis(NAMES, axis=1).rename(index="X{}".format), {"index": True}),
        (SPECTRA.T.reset_index(names="Wavelength (nm)"), {"index": True}),
        (beside(SPECTRA, fat=FAT).T.set_axis(NAMES, axis=1).rename_axis("sample"), {"index": True}),
    ],
)
def test_spectra_in_columns_stop_until_they_are_transposed(read, frame, saving):
    with pytest.raises(DataError, match="add --transpose"):
        read(frame, saving)
    samples = read(frame, saving, transpose=True)[1]
    assert holds(samples, SPECTRA) and np.array_equal(samples.axis.values, WAVELENGTHS)
    assert read(frame, saving, transpose=False)[1].width <= 13


def test_a_bad_cell_in_a_transposed_file_is_named_where_it_is(tmp_path):
    (tmp_path / "t.csv").write_text("nm,a,b,c\n900,1,2,4\n902,3,x,1\n904,5,6,2\n906,1,1,1\n")
    with pytest.raises(DataError, match="column 3, row 3"):
        opened(tmp_path / "t.csv", transpose=True)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (pd.concat([SPECTRA, SPECTRA.mean().round(5).to_frame().T]), "row 14 is the mean"),
        (pd.concat([SPECTRA, SPECTRA.sum().to_frame().T]), "row 14 is the sum"),
        (above(SPECTRA, WAVELENGTHS).add_prefix("V"), "second header"),
        (pd.concat([SPECTRA, above(SPECTRA, WAVELENGTHS)]).add_prefix("V"), "row 14 runs from 900 to 1480"),
        (SPECTRA.rename(columns={1000: "#REF!"}), '"#REF!" is no wavelength'),
        (beside(SPECTRA, name=NAMES).melt("name", var_name="wavelength"), "pivot"),
        (LAB.assign(Ash=LAB.Ash.mask(LAB.index == 3, -999)), "code for a missing value"),
        (LAB.assign(Ash=LAB.Ash.map("{} %".format)), "not a number"),
        (LAB.assign(Ash=LAB.Ash.mask(LAB.index == 3, 1e300)), "row 5, column 4 .* too large"),
        (LAB.assign(Ash="n.d."), "not a number"),
        (beside(MEASURED, Mass=LAB.Ash.map("{} mg".format)), "take the units out"),
    ],
)
def test_real_doubt_stops(read, frame, words):
    with pytest.raises(DataError, match=words):
        read(frame)


def test_a_range_is_of_wavelengths_and_leaves_a_break(read):
    samples = read(beside(SPECTRA, fat=FAT), ranges=["1000..900", "1400..2000"])[1]
    assert holds(samples, SPECTRA.iloc[:, np.r_[:6, 25:30]]) and samples.breaks == (6,)
    for frame, ranges, words in (
        (SPECTRA, "1..2", "900 to 1480"),
        (LAB, "1..2", "has none"),
        (SPECTRA, "1-2", "1100.."),
    ):
        with pytest.raises((DataError, ModelError), match=words):
            read(frame, ranges=[ranges])


def test_classes_that_are_missing_or_spelt_otherwise(tmp_path):
    (tmp_path / "t.csv").write_text("a,kind,gene\n1,good,Aa\n2,NA,aa\n3,Good ,-\n4,,aa\n5,good.,AA\n")
    source = open_source(SampleRequest(path=str(tmp_path / "t.csv")))
    kind, gene = source.marks("kind"), source.marks("gene")
    assert kind.values[kind.known].tolist() == ["good"] * 3 and gene.values[gene.known].tolist() == [
        "Aa",
        "aa",
        "aa",
        "AA",
    ]


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.create_sheet("Read me").append(["Measured twice"])
    book.save(path)
    return path


@pytest.mark.parametrize("notes", [["1,2", "2", "3"], ["1,2", "2,5", "3,4"]])
@pytest.mark.parametrize("ending", ["xlsx", "csv"])
def test_a_comma_in_a_remark_changes_no_number(tmp_path, ending, notes):
    frame = pd.DataFrame({"a": [1.234, 2.125, 4.625], "b": [2.375, 5.375, 1.875], "batches": notes})
    (frame.to_excel if ending == "xlsx" else frame.to_csv)(tmp_path / f"t.{ending}", index=False)
    assert holds(opened(tmp_path / f"t.{ending}", excluded=["batches"])[1], frame[["a", "b"]])
    with pytest.raises(DataError, match='"1,2", not a number'):
        opened(tmp_path / f"t.{ending}")


def test_typed_cells_among_numbers_kept_as_text(tmp_path):
    day = datetime.date(2024, 1, 3)
    path = workbook(
        tmp_path / "t.xlsx", ["a", "b", "on"], [1.234, "2,5", day], ["0,5", "1.000,5", day], ["7,25", "3", day]
    )
    assert opened(path)[1].gathered()[0].tolist() == [[1.234, 2.5], [0.5, 1000.5], [7.25, 3]]


@pytest.mark.parametrize(("stored", "value"), [(b"<v />", None), (b"<v>0</v>", None), (b"<v>6</v>", 6)])
def test_a_formula_needs_its_value(tmp_path, stored, value):
    workbook(tmp_path / "t.xlsx", ["a", "b"], [1, 2], [3, 5], ["=A3*2", 1], [7, 7])
    with zipfile.ZipFile(tmp_path / "t.xlsx") as plain, zipfile.ZipFile(tmp_path / "u.xlsx", "w") as changed:
        for name in plain.namelist():
            changed.writestr(
                name,
                plain.read(name).replace(b"<v></v>", b"<v />").replace(b"<v/>", b"<v />").replace(b"<v />", stored),
            )
    if value is None:
        with pytest.raises(DataError, match="row 4 holds formulas with no values"):
            opened(tmp_path / "u.xlsx")
    else:
        assert opened(tmp_path / "u.xlsx")[1].gathered()[0][2, 0] == value


def test_arrays_with_their_wavelengths(tmp_path):
    np.save(tmp_path / "above.npy", np.vstack([WAVELENGTHS, SPECTRA]))
    np.savez(tmp_path / "beside.npz", X=SPECTRA, wavelengths=WAVELENGTHS, names=np.array(NAMES, dtype=object))
    scipy.io.savemat(tmp_path / "columns.mat", {"X": SPECTRA.to_numpy().T, "wl": WAVELENGTHS})
    with pytest.raises(DataError, match="--transpose"):
        opened(tmp_path / "columns.mat")
    for name in ("above.npy", "beside.npz", "beside.npz#X", "columns.mat"):
        samples = opened(tmp_path / name, transpose=name == "columns.mat")[1]
        assert holds(samples, SPECTRA) and np.array_equal(samples.axis.values, WAVELENGTHS)
