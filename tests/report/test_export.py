import csv
import io
import json
import os
import stat

import numpy as np
import pandas as pd
import pytest

import clogit
from clogit import DataError
from clogit.io import export
from clogit.io.export import strict_json, write_table
from clogit.io.paths import write_atomically

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions, links and pipes")


@pytest.fixture
def csv_text(tmp_path):
    def written(frame):
        write_table(frame, tmp_path / "table.csv")
        return (tmp_path / "table.csv").read_bytes().decode()

    return written


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


@pytest.fixture
def mixed():
    return pd.DataFrame(
        {
            "x": [0.1, -1e-300, np.nan, -np.inf],
            "single": np.array([0.25, -2, 3, 4], dtype=np.float32),
            "id": [2**62 + 1, -3, 0, 0],
            "maybe": pd.array([1, None, -2, 1], dtype="Int64"),
            "flag": [True, False, True, True],
            "text": ['say "é"', "a,b", None, "two\nlines"],
            "group": pd.Categorical(["u", None, "v", "u"]),
            "day": pd.to_datetime(["2020-01-02", None, "2020-03-04", "2020-01-02"]),
            "moment": pd.to_datetime(["2020-01-02 00:00"] * 3 + ["2020-01-02 10:30"]),
            "anything": [1, True, 1.0, [1]],
        }
    )


def test_harmless_tables_are_written_as_pandas_writes_them(mixed, monkeypatch, csv_text):
    monkeypatch.setattr(export, "_BLOCK_CELLS", 30)
    for frame in (mixed, mixed[["x"]], mixed.iloc[:0], mixed.set_index(["id", "text"])):
        assert csv_text(frame) == frame.to_csv(index=False, lineterminator="\n")


def test_floats_are_spelt_as_python_spells_them(csv_text):
    rng = np.random.default_rng(0)
    spread = rng.normal(size=3000) * 10.0 ** rng.integers(-8, 20, 3000)
    edges = [0.0, -0.0, 1e-4, 9.999e-5, 9999999999.0, 1e10, 12345678900.0, 1e16, 5e-324, np.inf]
    values = [*spread.tolist(), *spread.round().tolist(), *edges]
    for dtype in ("float64", "Float64", "float64[pyarrow]"):
        assert csv_text(pd.DataFrame({"x": pd.array(values, dtype)})).split() == ["x", *map(repr, values)]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", '=F("a,b")'])
@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_cell_header_or_label_is_a_formula(text, dtype, csv_text):
    frame = pd.DataFrame({text: pd.Series([text], dtype=dtype)})
    assert cells(csv_text(frame)) == [["'" + text]] * 2


def test_a_carriage_return_cannot_start_a_new_cell(csv_text):
    assert cells(csv_text(pd.DataFrame({"a": ["x\r=1"]}))) == [["a"], ["x\r=1"]]


def test_numbers_stay_numbers_in_columns_of_text(csv_text):
    frame = pd.DataFrame({"a": [-1.5, -np.inf, "-7", "+1e-3", "-"]})
    assert csv_text(frame).split() == ["a", "-1.5", "-inf", "-7", "+1e-3", "-"]


@pytest.mark.parametrize("name", ["t.csv", "t.TSV", "t.csv.gz", "t.tsv.gz", "t.parquet"])
def test_tables_read_back(tmp_path, mixed, name):
    frame, path = mixed[["x", "id", "flag"]], tmp_path / name
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    write_table(frame, path)
    separator = "\t" if "tsv" in name.lower() else ","
    back = pd.read_parquet(path) if name.endswith("parquet") else pd.read_csv(path, sep=separator)
    pd.testing.assert_frame_equal(back, frame)


def test_a_dash_is_standard_output(capsys):
    write_table(pd.DataFrame({"a": [1], "b": ["é"]}), "-")
    assert capsys.readouterr().out == "a,b\n1,é\n"


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"\.csv"):
        write_table(pd.DataFrame(), tmp_path / "t.xlsx")


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "t.csv"
    write_atomically(path, "old")
    with pytest.raises(UnicodeEncodeError):
        write_table(pd.DataFrame({"a": ["\ud800"]}), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_error_names_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"report\.html"):
        write_atomically(tmp_path / "absent" / "report.html", b"")


@posix_only
def test_permissions_and_links_are_kept(tmp_path):
    path, link, plain = tmp_path / "file", tmp_path / "link", tmp_path / "plain"
    write_atomically(path, "old")
    plain.touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o600)
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert (link.is_symlink(), path.read_text(), stat.S_IMODE(path.stat().st_mode)) == (True, "new", 0o600)


@posix_only
def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "through")
        assert reader.read() == "through"


def test_json_is_strict():
    value = {
        "floats": np.array([np.nan, np.inf, -np.inf, 0.5]),
        np.int64(2): (np.float32(0.25), np.bool_(True), pd.NA, np.float64("-inf"), np.datetime64("2020-01-02", "ns")),
    }
    assert json.loads(strict_json(value), parse_constant=pytest.fail) == {
        "floats": [None, "inf", "-inf", 0.5],
        "2": [0.25, True, None, "-inf", "2020-01-02T00:00:00"],
    }


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-2+3"])
def test_a_scans_names_stay_text_in_a_spreadsheet(name, infert, tmp_path):
    openpyxl = pytest.importorskip("openpyxl")
    scan = clogit.scan("case ~ strata(stratum)", infert, {name: infert.induced})
    for table in (scan, scan.sort_values("p_value"), scan.set_index("exposure"), scan.astype({"exposure": "category"})):
        assert f"'{name}," in table.to_csv()
    scan.to_excel(tmp_path / "scan.xlsx", index=False)
    cell = openpyxl.load_workbook(tmp_path / "scan.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == (f"'{name}", "s")
    assert scan.exposure.item() == name
