"""Workbooks, Parquet, Stata, SPSS and SAS files."""

import datetime
import decimal
import gzip
import io
import re
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from file_frames import read_file

import clogit
from clogit import DataError
from clogit.errors import MissingExtraError
from clogit.io.file_options import FileOptions

openpyxl = pytest.importorskip("openpyxl")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pyreadstat = pytest.importorskip("pyreadstat")
pytest.importorskip("python_calamine")

STUDY = pd.DataFrame(
    {"set": [1.0, 1, 2, 2], "y": [1.0, 0, 1, 0], "dose": [1.234, np.nan, 0, -0.1], "city": ["Oslo", "", "Rome", "None"]}
)
WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.set_axis([5, 3, 8, 1]).to_parquet(path),
    "dta": pyreadstat.write_dta,
    "old.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=114),
    "sav": pyreadstat.write_sav,
    "zsav": lambda frame, path: pyreadstat.write_sav(frame, path, compress=True),
    "xpt": pyreadstat.write_xport,
}


def read(source, columns=None, labels=(), **options):
    table = read_file(source, columns=columns, labels=labels, options=FileOptions(**options))
    frame = table.labels if labels else table.values
    return {name: [None if pd.isna(value) else value for value in column.tolist()] for name, column in frame.items()}


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
    stream = io.BytesIO()
    book.save(stream)
    stream.seek(0)
    return stream


@pytest.fixture(params=WRITERS)
def study_path(request, tmp_path):
    path = tmp_path / f"study.{request.param}"
    WRITERS[request.param](STUDY, str(path))
    return path


def test_every_format_gives_the_frame(study_path):
    expected = STUDY.to_dict("list") | {"dose": [1.234, None, 0, -0.1], "city": ["Oslo", None, "Rome", "None"]}
    assert read(study_path) == expected
    assert read(io.BytesIO(gzip.compress(study_path.read_bytes())), ["dose"]) == {"dose": expected["dose"]}
    assert read(study_path, ["y"], ["set", "city"]) == {"set": ["1", "1", "2", "2"], "city": expected["city"]}
    assert read(study_path, ["dose", "city"], missing=["0", "Rome"]) == {
        "dose": [1.234, None, None, -0.1],
        "city": ["Oslo", None, None, "None"],
    }


def test_every_format_names_a_fault(study_path):
    with pytest.raises(DataError, match="Did you mean 'dose'"):
        read(study_path, ["y", "dos"])
    with pytest.raises(DataError, match=r"--delimiter .* does not apply"):
        read(study_path, delimiter=";")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused(name, tmp_path):
    path = tmp_path / f"study.{name}"
    WRITERS[name](STUDY if name == "parquet" else pd.concat([STUDY] * 500), str(path))
    content = path.read_bytes()
    with pytest.raises(DataError, match="cut short"):
        read(io.BytesIO(content[: len(content) * 3 // 4 + 1]))


def test_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(MissingExtraError, match=r"\[files\]"):
        read(workbook(data=[["a"], [1]]))


def test_sheet_with_a_title_notes_and_numbers_stored_as_text():
    rows = [["Study"], [], [None, " a", "b"], [None, 1.125, "0,5"], [], [None, "a", "b"], [None, "NA", 1.125]]
    assert read(workbook(data=[*rows, [None, "Source: the registry"]])) == {"a": [1.125, None], "b": [0.5, 1.125]}


def test_qualtrics_three_header_rows_saved_as_a_workbook():
    rows = [["a", "b"], ["Your age?", "Your town?"], ['{"ImportId":"QID1"}', '{"ImportId":"QID2"}'], [30, "Oslo"]]
    assert read(workbook(data=rows), ["a", "b"]) == {"a": [30], "b": ["Oslo"]}


def test_stata_floats_keep_their_precision(tmp_path):
    """Calipers and codes for missing allow for the rounding of 32 bits only in a column of that type."""
    pd.DataFrame({"x": np.float32([50.1, -99.9])}).to_stata(tmp_path / "study.dta")
    column = read_file(tmp_path / "study.dta", columns=["x"], options=FileOptions(missing=["-99.9"])).values.x
    assert (column.dtype, column.isna().tolist()) == (np.float32, [False, True])


def test_cells_of_each_type():
    day = datetime.datetime(2020, 3, 14)
    rows = [["id", "day", "flag", "x"], ["007", day, True, 2.5], [7, "NA", False, "<5"]]
    assert read(workbook(data=rows)) == {
        "id": ["007", "7"],
        "day": [day, None],
        "flag": [True, False],
        "x": ["2.5", "<5"],
    }


def test_merged_label_counts_for_its_rows():
    assert read(workbook("A2:A3", data=[["s", "y"], ["A", 1], [None, 0]]), ["y"], ["s"]) == {"s": ["A", "A"]}


def test_error_cells():
    rows = [["a", "b"], [1, 2], ["#N/A", "#DIV/0!"]]
    assert read(workbook(data=rows), ["a"]) == {"a": [1, None]}
    assert read(workbook(data=rows), ["b"], missing="#DIV/0!") == {"b": [2, None]}
    with pytest.raises(DataError, match="'#DIV/0!' in data row 2"):
        read(workbook(data=rows), ["b"])


def test_id_too_long_for_a_spreadsheet():
    with pytest.raises(DataError, match="spreadsheet has rounded"):
        read(workbook(data=[["s", "y"], [1.23456789012345e17, 1]]), ["y"], ["s"])


def test_choice_of_sheet():
    sheets = {"notes": [["a", "the dose"]], "empty": [], "first": [["a", "b"], [1, 2]]}
    assert read(workbook(**sheets), ["a", "b"]) == {"a": [1], "b": [2]}
    sheets["second"] = [["a", "b"], [3, 4]]
    for sheet in ("second", 4, "4"):
        assert read(workbook(**sheets), ["a", "b"], sheet=sheet) == {"a": [3], "b": [4]}
    with pytest.raises(DataError, match=r"several sheets .*'first', 'second'.*--sheet"):
        read(workbook(**sheets), ["a", "b"])
    with pytest.raises(DataError, match="no sheet 'third'"):
        read(workbook(**sheets), sheet="third")


def test_parquet_types(tmp_path):
    path = tmp_path / "study.parquet"
    columns = {
        "id": [2**53 + 1, None],
        "flag": [True, None],
        "price": [decimal.Decimal("0.1"), decimal.Decimal("1.234")],
        "region": ["NA", "EU"],
        "level": pd.Categorical(["low", "high"], ["low", "high"]),
    }
    pq.write_table(pa.table(columns | {"nested": [[1], [2]]}), path)
    assert read(path, list(columns)) == columns | {"price": [0.1, 1.234], "level": ["low", "high"]}
    assert read(path, [], ["id", "region"]) == {"id": ["9007199254740993", None], "region": ["NA", "EU"]}
    assert list(read_file(path, columns=["level"]).values["level"].cat.categories) == ["low", "high"]
    with pytest.raises(DataError, match="'nested' holds list"):
        read(path)


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_value_labels(write, tmp_path):
    path = str(tmp_path / "study")
    frame = pd.DataFrame({"y": [1, 0, 1], "smoke": [3, 1, 2], "age": [50, 999, 61]})
    labels = {"y": {0: "well", 1: "ill"}, "smoke": {1: "never", 2: "former", 3: "current"}, "age": {999: "unknown"}}
    write(frame, path, variable_value_labels=labels)
    assert read(path, ["y", "age"], missing=[999]) == {"y": [1, 0, 1], "age": [50, None, 61]}
    assert read(path, value_labels="codes") == frame.to_dict("list")
    factor = read_file(path, columns=["smoke"], options=FileOptions(value_labels="text")).values["smoke"]
    assert list(factor) == ["current", "never", "former"]
    assert list(factor.cat.categories) == ["never", "former", "current"]
    assert read(path, ["smoke"]) == {"smoke": ["current", "never", "former"]}
    with pytest.raises(DataError, match=r"999 = unknown.*--missing '999'.*--value-labels"):
        read(path, ["age"])


@pytest.mark.parametrize(("suffix", "ids"), [("parquet", np.float64([2**53, 1])), ("dta", np.float32([2**24, 1]))])
def test_labels_that_floats_may_have_merged(tmp_path, suffix, ids):
    frame, path = pd.DataFrame({"set": ids}), tmp_path / f"study.{suffix}"
    frame.to_stata(path) if suffix == "dta" else frame.to_parquet(path)
    with pytest.raises(DataError, match="may have merged"):
        read_file(path, columns=[], labels=["set"])


def test_declared_missing_values(tmp_path):
    path = str(tmp_path / "study")
    pyreadstat.write_sav(pd.DataFrame({"x": [1, 9]}), path, missing_ranges={"x": [9]})
    assert read(path) == {"x": [1, None]}
    pyreadstat.write_dta(pd.DataFrame({"x": [1.5, "a"]}), path, missing_user_values={"x": ["a"]})
    assert read(path) == {"x": [1.5, None]}


def test_stata_integers_with_gaps_and_dates(tmp_path):
    path = tmp_path / "study.dta"
    day = datetime.datetime(2020, 3, 14)
    frame = pd.DataFrame({"n": pd.array([3, None], dtype="Int32"), "day": [day, None]})
    frame.to_stata(path, write_index=False, convert_dates={"day": "td"})
    assert read(path) == {"n": [3, None], "day": [day, None]}
    assert [dtype.kind for dtype in read_file(path, columns=None).values.dtypes] == ["f", "M"]


@pytest.mark.parametrize(
    ("write", "form", "unit"),
    [
        *((pyreadstat.write_sav, form, 3600) for form in ("TIME8", "TIME11.2", "DTIME11")),
        *((pyreadstat.write_xport, form, 3600) for form in ("TIME8.", "HHMM5.", "TOD8.")),
        (pyreadstat.write_dta, "%tcHH:MM:SS", 3_600_000),
    ],
)
def test_times_are_durations(write, form, unit, tmp_path):
    path, hours = str(tmp_path / "study"), [1, 25, 49, -1.5, 1000]
    write(pd.DataFrame({"t": np.array([*hours, np.nan]) * unit}), path, variable_format={"t": form})
    assert read(path) == {"t": [*(datetime.timedelta(hours=each) for each in hours), None]}
    assert len(set(read(path, [], ["t"])["t"])) == 6


@pytest.mark.parametrize(
    ("write", "form", "count", "expected"),
    [
        (pyreadstat.write_sav, "EDATE10", 141_428 * 86_400, "1970-01-01"),
        (pyreadstat.write_sav, "DATETIME23.2", 141_428 * 86_400 + 3600.25, "1970-01-01 01:00:00.25"),
        (pyreadstat.write_xport, "YYMMDD10.", 366, "1961-01-01"),
        (pyreadstat.write_sav, "MOYR8", 141_428 * 86_400, "1970-01-01"),
        *(
            (pyreadstat.write_xport, form, 366, "1961-01-01")
            for form in ("MONYY7.", "WORDDATE18.", "YYQ6.", "YEAR4.", "JULIAN7.", "YYMMN6.", "NLDATE20.", "EURDFDD10.")
        ),
        *((pyreadstat.write_xport, form, 60, "1960-01-01 00:01") for form in ("NLDATM30.", "DTMONYY7.", "E8601DZ25.")),
        (pyreadstat.write_xport, "DATETIME20.", -60, "1959-12-31 23:59"),
        (pyreadstat.write_dta, "%tdDD/NN/CCYY", 2_936_549, "9999-12-31"),
        (pyreadstat.write_dta, "%tc", 86_401_000, "1960-01-02 00:00:01"),
    ],
)
def test_dates_and_those_out_of_range(write, form, count, expected, tmp_path):
    path = str(tmp_path / "study")
    write(pd.DataFrame({"x": [1.0, 2], "day": [count, 1e15]}), path, variable_format={"day": form})
    assert read(path, ["day"], missing=[10**15]) == {"day": [pd.Timestamp(expected), None]}
    assert read(path)["x"] == read(path, ["x"])["x"] == [1, 2]
    with pytest.raises(DataError, match=r"'day' holds dates or times, but 10+ in row 2 is out of range.*--missing"):
        read(path, ["day"])


@pytest.mark.parametrize("write", [pyreadstat.write_sav, partial(pyreadstat.write_dta, version=12)])
@pytest.mark.parametrize(
    ("encoding", "word"),
    [("latin-1", "café"), ("latin_1", "café"), ("mac_roman", "café"), ("cp1250", "Łódź"), ("euc_kr", "서울")],
)
def test_an_encoding_by_any_of_pythons_names(write, encoding, word, tmp_path):
    path = tmp_path / "study"
    write(pd.DataFrame({"town": ["QQQQ"], "code": [2]}), str(path), variable_value_labels={"code": {2: "QQQQ"}})
    path.write_bytes(path.read_bytes().replace(b"QQQQ", word.encode(encoding)))
    assert read(path, encoding=encoding) == {"town": [word], "code": [word]}
    with pytest.raises(DataError, match=r"not in the encoding ascii.*--encoding"):
        read(path, encoding="ascii")


def test_spss_labels_on_text(tmp_path):
    path = str(tmp_path / "study.sav")
    frame = pd.DataFrame({"set": np.arange(10) // 2, "y": [1, 0] * 5, "sex": [*"mfmfmffm", "", "u"]})
    pyreadstat.write_sav(frame, path, variable_value_labels={"sex": {"f": "woman", "m": "man"}})
    assert read(path, ["sex"])["sex"][-4:] == ["woman", "man", None, "u"]
    assert read(path, ["sex"], value_labels="codes")["sex"][-4:] == ["f", "m", None, "u"]
    for term in ("I(sex == 'man')", "I(sex == 'm')"):  # three discordant pairs against one
        assert clogit.fit(f"y ~ {term} + strata(set)", path).params.item() == pytest.approx(np.log(3))


def test_two_data_sets_in_a_transport_file(tmp_path):
    path = tmp_path / "study.xpt"
    for version in (5, 8):
        pyreadstat.write_xport(STUDY, str(path), file_format_version=version)
        content = path.read_bytes()
        with pytest.raises(DataError, match="holds 2 data sets"):
            read(io.BytesIO(content + content[240:]))  # the library's own header has three records


@pytest.mark.parametrize(
    "content",
    [
        b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(1016) + "EncryptedPackage".encode("utf-16-le"),
        b"\x1c" + bytes(7) + b"ENCRYPTEDSAV\x15" + bytes(50),
        b"PARE\x20\x00\x00\x00",
        b"PK\x03\x04\x14\x00\x01\x00" + bytes(50),
    ],
    ids=["excel", "spss", "parquet", "zip"],
)
def test_a_password_is_named(content):
    with pytest.raises(DataError, match="password"):
        read(io.BytesIO(content))


def test_a_sheet_with_no_header():
    with pytest.raises(DataError, match="no header"):
        read(workbook(data=[[1, "a", 0.5], [0, "b", 1.5]]), ["y", "x"])


def test_row_names_below_the_first_name():
    with pytest.raises(DataError, match="move the header one column"):
        read(workbook(data=[["y", "x"], [1, 1, 0.5], [2, 0, 1.5]]), ["y", "x"])
    assert read(workbook(data=[["id", "x"], [1, 1, "a note"], [2, 0, "another"]]), ["x"]) == {"x": [1, 0]}


def with_formula(cell, kind="", recalculate=True):
    """A workbook whose second sheet has a formula in column AB, with `cell` as the XML of its value."""
    rows = [["a", *[None] * 26, "b"], [1, *[None] * 26, 2], [3, *[None] * 26, "=1+1"]]
    stream = io.BytesIO()
    with zipfile.ZipFile(workbook(notes=[["=2"]], data=rows)) as old, zipfile.ZipFile(stream, "w") as new:
        for name in old.namelist():
            text = re.sub('<c r="AB3".*?</c>', f'<c r="AB3" {kind}><f>1+1</f>{cell}</c>', old.read(name).decode())
            new.writestr(name, text if recalculate else text.replace('fullCalcOnLoad="1"', ""))
    return io.BytesIO(stream.getvalue())


@pytest.mark.parametrize(("cell", "kind"), [("<v/>", ""), ("", ""), ("", 't="str"'), ("<v>0</v>", "")])
def test_a_formula_that_was_never_calculated(cell, kind):
    with pytest.raises(DataError, match="never calculated, in row 3 of column 'b'"):
        read(with_formula(cell, kind), ["a", "b"])
    assert read(with_formula(cell, kind), ["a"]) == {"a": [1, 3]}


@pytest.mark.parametrize(
    ("cell", "kind", "value"), [("<v>2</v>", "", 2), ("<v>0</v>", "", 0), ("<v/>", 't="str"', None)]
)
def test_a_formula_gives_its_stored_value(cell, kind, value):
    assert read(with_formula(cell, kind, recalculate=False), ["a", "b"]) == {"a": [1, 3], "b": [2, value]}


@pytest.mark.parametrize("form", ["yyyy-mm-dd", "[h]:mm:ss"])
@pytest.mark.parametrize("number", [3e6, 1e10, 1e15, -1e6])
def test_a_cell_too_large_for_its_format_of_time(form, number, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active.append([1, number])
    book.active["B2"].number_format = form
    book.save(tmp_path / "study.xlsx")
    if form.startswith("[") and number > 1e9:  # more days than Python's timedelta holds
        with pytest.raises(DataError, match=r"formatted as a time.*Format it as a number"):
            read(tmp_path / "study.xlsx", ["a"])
    else:
        assert read(tmp_path / "study.xlsx", ["a"]) == {"a": [1]}
