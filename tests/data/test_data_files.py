"""Files as people save them give the clean file's numbers, or a message that names the cause."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from pytest import approx

import spdsl
from spdsl.data.read import read_table

NUMBERS = [[1.5, -2.25, 1234.5], [0.125, 4.0, 7.0], [-3.0, 0.5, 2e-5], [2.5, 1.75, -8.0]]
COLUMNS, ROWS = ["Größe µm", "b", "c"], ["w", "x", "y", "z"]


def written(separator=",", mark=".", header=True, names=True, quote=""):
    rows = [[f"{value:g}".replace(".", mark) for value in row] for row in NUMBERS]
    rows = [[name] * names + row for name, row in zip(ROWS, rows, strict=True)]
    rows = [["id"] * names + [f'"{each}"' if separator == " " else each for each in COLUMNS]] * header + rows
    return "".join(separator.join(quote + cell + quote for cell in row) + "\n" for row in rows)


CHANGES = {
    "plain": lambda text, separator: text,
    "windows lines": lambda text, separator: text.replace("\n", "\r\n"),
    "old mac lines": lambda text, separator: text.replace("\n", "\r"),
    "title": lambda text, separator: f"Measurements of 3 May 2024, second lab\n\n{text}",
    "padded title": lambda text, separator: f"Results{separator * 3}\n{separator * 3}\n{text}",
    "empty rows": lambda text, separator: "\n" + text.replace("\n", f"\n{separator * 2}\n\n"),
    "trailing separators": lambda text, separator: text.replace("\n", f"{separator}{separator}\n"),
    "spaces": lambda text, separator: text.replace(separator, f"{separator} ").replace("  µ", " µ"),
    "note below": lambda text, separator: f"{text}\nPreliminary\n",
    "true minus": lambda text, separator: text.replace("-2", "\u22122"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("header", "names"), [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize(
    ("separator", "mark"), [(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", "."), ("|", ".")]
)
def test_text_tables(tmp_path, separator, mark, header, names, change):
    (path := tmp_path / "table.txt").write_bytes(
        CHANGES[change](written(separator, mark, header, names), separator).encode()
    )
    table = read_table(path)
    assert table.numbers().tolist() == NUMBERS
    assert (table.columns, table.rows) == (tuple(COLUMNS) if header else None, tuple(ROWS) if names else None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    (tmp_path / "t.csv").write_text(written(), encoding=encoding)
    (tmp_path / "m.spd").write_text(
        '# Größe\nparam a[n] from "t.csv" columns "Größe µm"\nvar x\nminimize abs(x - sum(a)) + a["x"]',
        encoding=encoding,
        newline="\r\n",
    )
    assert spdsl.load(tmp_path / "m.spd").solve().objective == approx(0.125)


@pytest.mark.parametrize(
    ("text", "values", "columns"),
    [
        (written(mark=",", quote='"'), NUMBERS, COLUMNS),
        ("sep=;\na;b\n1;2\n", [[1, 2]], ["a", "b"]),
        ('"a" "b"\n"1" 1.5 2\n"2" 3 4\n"3" 5 6\n', [[1.5, 2], [3, 4], [5, 6]], ["a", "b"]),
        (",0,1\n0,1.5,2\n1,3,4\n", [[1.5, 2], [3, 4]], ["0", "1"]),
        ("# a b\n1 2\n3 4\n", [[1, 2], [3, 4]], ["a", "b"]),
        ("mean\n0,05\n1,25\n", [[0.05], [1.25]], ["mean"]),
        ("a;b\n1.234,5;2\n3;4,5\n", [[1234.5, 2], [3, 4.5]], ["a", "b"]),
        ('a,b\n"1,234",2.5\n3,4\n', [[1234, 2.5], [3, 4]], ["a", "b"]),
        ("id\tfat\tash\nWheat 1\t0.4\t2\nWheat 2\t0.5\t1\n", [[0.4, 2], [0.5, 1]], ["fat", "ash"]),
        ("id,a,b\n,nm,1/cm\nx,1,2\ny,3,5\n", [[1, 2], [3, 5]], ["a", "b"]),
        ("1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]], None),
    ],
)
def test_other_layouts(tmp_path, text, values, columns):
    (path := tmp_path / "table.csv").write_text(text)
    table = read_table(path)
    assert (table.numbers().tolist(), table.columns) == (values, columns and tuple(columns))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n3,4x\n5,6\n", 'row 3, column 2 ("b") is "4x"'),
        ("a,b\n1,2\n\n3,\n", 'row 4, column 2 ("b") is missing'),
        ("a,b\n1,inf\n3,4\n", "is infinite"),
        ("a,b\n1x,2\n3,4\n5,6\n", '"1x"'),
        ("a,b,c\n1,2,3\n4,5\n", "row 3 has 2 cells"),
        ("1.2,0.7,2.x\n1.4,0.5,2.2\n1.1,0.9,2.0\n", "could be a header"),
        (",0.7,2.1\n1.4,0.5,2.2\n1.1,0.9,2.0\n1.3,0.6,2.1\n", "row 1, column 1 is missing"),
        ("900,910,920\n0.1,0.4,0.2\n0.3,0.1,0.2\n0.2,0.2,0.1\n", "noheader"),
        ("a\tb\n1,234\t2\n3\t4\n", "decimals or thousands"),
        ("id,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "sums up"),
        ("y,a,b\n7,1,2\n8,3,4\n9,1,1\nTotal,905,917\n", "sums up"),
        ("a,b\n", "no numbers"),
        ("y,a,b\n7,1,2\n8,3,4\n9,1,1\nTotal,5,7\n", "sums up"),
        ("id,1940,1680\na,0.4,0.5\nb,0.5,0.4\nc,0.4,0.6\n", "could be a header"),
        ("a,b,c\n1100,1102,1104\n0.4,0.5,0.3\n0.5,0.4,0.3\n0.4,0.6,0.2\n", "second header"),
        ("Pb,Cd\n<0.1,0.2\n<0.1,1\n0.3,0\n", '"<0.1"'),
        ("id,a,b\nx,1,2\ny,3,6\nMean,2,4\nSD,1.4,2.8\n", "sums up"),
        ("mean\n0,5\n1,25\n", "decimal comma"),
        ("\n\n", "empty"),
    ],
)
def test_faults_are_named(tmp_path, text, words):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(spdsl.DataError, match=r"table\.csv") as caught:
        read_table(path).numbers()
    assert words in str(caught.value)


@pytest.mark.parametrize("level", [0.5, 1000])
@pytest.mark.parametrize("rising", [False, True])
def test_bare_wavelengths_are_a_header_and_a_sample_is_not(tmp_path, level, rising):
    spectra = level * np.random.default_rng(0).uniform(0.5, 1.5, (5, 12))
    spectra = np.sort(spectra) if rising and level < 1 else spectra
    np.savetxt(tmp_path / "with.csv", np.vstack([np.arange(900, 1140, 20), spectra]), "%.17g", ",")
    np.savetxt(tmp_path / "without.csv", spectra, delimiter=",")
    labelled, bare = read_table(tmp_path / "with.csv"), read_table(tmp_path / "without.csv")
    assert labelled.columns[0] == "900" and bare.columns is None
    assert np.array_equal(labelled.values, spectra) and np.array_equal(bare.values, spectra)


def test_the_declared_shape_or_a_keyword_settles_the_header(tmp_path):
    (tmp_path / "t.csv").write_text("7,3\n2,1\n1,2\n")

    def rows(declaration):
        (tmp_path / "m.spd").write_text(f"param {declaration}\nvar x")
        return spdsl.load(tmp_path / "m.spd").problem.model.parameters["A"].shape[1]

    assert [rows(each) for each in ('A[n, n] from "t.csv"', 'A[m, n] from "t.csv"', 'A[m, n] from "t.csv" header')] == [
        2,
        3,
        2,
    ]


def test_columns_rows_and_missing_cells(tmp_path):
    (tmp_path / "t.csv").write_text("Kind,a,note,b\ncat,1,fine,NA\ndog,2,,5\ncat,3,odd,6\n")
    (tmp_path / "m.spd").write_text(
        'param A[m, n] partial from "t.csv" except "NOTE" where "kind" == "cat"\nvar x\nminimize abs(x) + sum(known(A))'
    )
    assert spdsl.load(tmp_path / "m.spd").solve().objective == approx(10)


def test_columns_of_words_are_left_out_with_a_note(tmp_path, example):
    (path := tmp_path / "t.csv").write_text("b,name,a,remark\n1,a,3,fine\n2,b,1,fine\n")
    result = example("sparse_pca", Sigma=path, k=1).solve()
    assert (result.objective, result.support, len(result.notes)) == (3, {"x": ["a"]}, 2)


def test_binary_formats(tmp_path, example):
    matrix = np.array([[2.0, 1, 0], [1, 3, 0], [0, 0, 1]])
    book = openpyxl.Workbook()
    for row in [
        ["Covariances"],
        [],
        [None, "a", "b", "c"],
        *([name, *values] for name, values in zip("abc", matrix.tolist(), strict=True)),
    ]:
        book.active.append(row)
    book.save(tmp_path / "m.xlsx")
    np.save(tmp_path / "m.npy", matrix)
    np.savez(tmp_path / "m.npz", Sigma=matrix, other=2 * matrix)
    scipy.io.savemat(tmp_path / "m.mat", {"S": matrix, "T": 2 * matrix})
    scipy.io.mmwrite(tmp_path / "m.mtx", scipy.sparse.coo_array(matrix))
    scipy.sparse.save_npz(tmp_path / "sparse.npz", scipy.sparse.csr_array(matrix))
    for name in ("m.xlsx", "m.npy", "m.npz", "m.mat#S", "m.mtx", "sparse.npz"):
        assert example("sparse_pca", Sigma=tmp_path / name).solve().objective == approx(
            np.linalg.eigvalsh(matrix)[-1]
        ), name
    with pytest.raises(spdsl.DataError, match=r"m\.mat#S"):
        example("sparse_pca", Sigma=tmp_path / "m.mat")


@pytest.mark.parametrize("suffix", [".xlsx", ".npy", ".npz", ".mat", ".mtx", ".csv"])
def test_damaged_files(tmp_path, suffix):
    (path := tmp_path / f"m{suffix}").write_bytes(np.random.default_rng(0).bytes(500))
    with pytest.raises(spdsl.DataError, match=suffix):
        read_table(path).numbers()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.parquet", b"PAR1\x15\x04\x15\x00", "Parquet file.*\n.*read_parquet"),
        ("t.csv", b"PAR1\x15\x04\x15\x00", "Parquet"),
        ("t.spc", b"\x00\x4b\x00\x80" + bytes(600), "SPC file.*\n.*as CSV"),
        ("t.jdx", b"##TITLE=oil\n##JCAMP-DX=4.24\n##XYDATA=(X++(Y..Y))\n900 1 2 3\n", "JCAMP-DX file.*\n.*as CSV"),
        ("t.xls", b"\xd0\xcf\x11\xe0" + bytes(20), "save it as .xlsx"),
    ],
)
def test_other_formats_are_named(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(spdsl.DataError, match=words):
        read_table(tmp_path / name)


@pytest.mark.parametrize(
    ("kind", "entry", "value"),
    [
        ("real", "1.5D+02", 150),
        ("real", "2.0d-01", 0.2),
        *(("real", entry, None) for entry in ("1,5", "1.5+102", "1.5 2")),
        ("integer", "1.5", None),
    ],
)
def test_a_matrix_market_entry_is_read_whole_or_refused(tmp_path, kind, entry, value):
    (path := tmp_path / "m.mtx").write_text(
        f"%%MatrixMarket matrix coordinate {kind} general\n% d\n2 2 1\n1 2 {entry}\n"
    )
    if value is None:
        with pytest.raises(spdsl.DataError, match="line 4"):
            read_table(path)
    else:
        assert read_table(path).values.toarray().tolist() == [[0, value], [0, 0]]


def test_an_array_of_structs_gives_a_row_for_each(tmp_path):
    structs = np.array([(np.arange(3.0) + at, np.ones(at + 1)) for at in range(2)], [("even", "O"), ("ragged", "O")])
    scipy.io.savemat(tmp_path / "s.mat", {"s": structs})
    assert read_table(tmp_path / "s.mat#s.even").values.tolist() == [[0, 1, 2], [1, 2, 3]]
    with pytest.raises(spdsl.DataError, match="array of 2 structs"):
        read_table(tmp_path / "s.mat#s.ragged")


@pytest.mark.parametrize(
    ("labels", "stops"),
    [
        (["D", "C", "B", "A inc"], True),
        (["B", "C", "D", "E"], True),
        (["B", "A", "A", "C"], True),
        (["A inc", "B", "C", "D"], False),
        (["w", "x", "y", "z"], False),
    ],
)
def test_labels_that_partly_agree_in_another_order_stop(labels, stops):
    text = "param a[n]\nparam b[n]\nvar x\nminimize abs(x - a' * b)"
    data = {"a": pd.Series([1.0, 0, 0, 0], list("ABCD")), "b": pd.Series([1.0, 2, 3, 4], labels)}
    if stops:
        with pytest.raises(spdsl.DataError, match="partly agree"):
            spdsl.parse(text, data)
    else:
        result = spdsl.parse(text, data).solve()
        assert result["x"] == approx(1) and "by position" in result.notes[0]


def test_a_frame_keeps_the_models_filter_or_stops():
    def solved(picks, value):
        return spdsl.parse(f'param A[m, n] from "t.csv" {picks}\nvar x\nminimize abs(x - sum(A))', {"A": value}).solve()

    frame, where = pd.DataFrame({"a": [1.0, 2], "b": [10.0, 20], "kind": [1, 2]}), 'where "kind" == 2'
    assert solved(f'except "kind", "gone" {where}', frame)["x"] == approx(22)
    assert solved('except "kind", "b"', frame[["a", "b"]])["x"] == approx(3)
    for lacking in (frame[["a", "b"]], pd.DataFrame(frame.to_numpy())):
        with pytest.raises(spdsl.DataError, match='no column "kind"'):
            solved(where, lacking)
    with pytest.raises(spdsl.DataError, match='no column "c"'):
        solved('columns "a", "c"', frame)
    taken_whole = solved(where, frame.to_numpy())
    assert taken_whole["x"] == approx(36) and "`where` is not applied" in taken_whole.notes[0]
