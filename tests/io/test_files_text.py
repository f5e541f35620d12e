"""Text files as people save them give the clean file's columns, or a message that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import subprocess
import sys
import tempfile

import click
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from file_frames import read_file

from clogit import DataError
from clogit.cli.options import with_file_options
from clogit.io.file_options import FileOptions
from clogit.io.files import delimited
from clogit.io.files.source import is_file

CLEAN = "set,case,dose,région\n01,1,0.5,Zürich\n01,0,,New York\n1,1,-2.25,Oslo\n1,0,10,Oslo\n"
LINES = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
R_QUOTED = '"1","01",1,0.5,"Zürich"\n"2","01",0,NA,"New York"\n"3","1",1,-2.25,"Oslo"\n"4","1",0,10,"Oslo"\n'


def read(content, columns=("case", "dose", "région"), labels=("set",), **options):
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return read_file(stream, columns=columns, labels=labels, options=FileOptions(**options))


def listed(column):
    return [None if pd.isna(value) else value for value in column.tolist()]


def column_of(cells, delimiter=",", columns=("n", "x"), **options):
    """Read the cells as the column x, beside a row number."""
    rows = [f'{number}{delimiter}"{cell}"' for number, cell in enumerate(cells)]
    return read("\n".join([f"n{delimiter}x", *rows]), columns, (), **options).values["x"]


def labels_of(cells, **options):
    return listed(read("n,s\n" + "".join(f"1,{cell}\n" for cell in cells), ["n"], ["s"], **options).labels["s"])


def with_line(position, line):
    return "\n".join([*LINES[:position], line, *LINES[position:]]) + "\n"


def in_small_pieces(monkeypatch):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 0)  # a line to a piece
    monkeypatch.setattr(delimited, "PIECE_BYTES_A_COLUMN", 0)


def assert_clean(table):
    assert {name: listed(column) for name, column in table.values.items()} == {
        "case": [1, 0, 1, 0],
        "dose": [0.5, None, -2.25, 10],
        "région": ["Zürich", "New York", "Oslo", "Oslo"],
    }
    assert table.values["case"].dtype == np.int64
    assert table.labels["set"].dtype == "category"
    assert listed(table.labels["set"]) == ["01", "01", "1", "1"]


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS,
    "decimal commas with tabs": SEMICOLONS.replace(";", "\t"),
    "sep line": "sep=;\n" + SEMICOLONS,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301").replace("ü", "u\u0308"),
    "unbreakable space": CLEAN.replace(" ", "\u00a0"),
    "typographic numbers": CLEAN.replace("-", "\u2212").replace("10", "\uff11\uff10"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "space before a quote": CLEAN.replace(",Oslo", ', "Oslo"'),
    "spaces at some lines' ends": 'set case dose région \n01 1 0.5 Zürich \n01 0 NA "New York"\n'
    "1 1 -2.25 Oslo  \n 1  0 10 Oslo\n",
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "ctrl-z": CLEAN + "\x1a",
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "row of spaces": with_line(2, "   "),
    "row of empty fields": with_line(2, ",,,"),
    "row of spaced fields": with_line(2, ' , ,"", '),
    "empty rows at the end": CLEAN + ",,,\n" * 3,
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "title": "Study of dose, 2020; draft\n\n" + CLEAN,
    "title with the names": "case and dose by set and région\n" + CLEAN,
    "title with an open quote": '"Draft\n' + CLEAN,
    "padded title": "Study;;;\n;;;\n" + SEMICOLONS,
    "footer": CLEAN + "\nSource: the registry\n(4 rows)\n",
    "padded footer": CLEAN + ",,,\nExported on Monday,,,\n",
    "repeated header": with_line(3, LINES[0]),
    "joined files": with_line(3, "\ufeff" + LINES[0]),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "trailing delimiter on rows": LINES[0] + "\n" + ",\n".join(LINES[1:]) + ",\n",
    "trailing delimiter on header": CLEAN.replace("\n", ",\n", 1),
    "empty first column": "".join(f",{line}\n" for line in LINES),
    "write.csv": '"","set","case","dose","région"\n' + R_QUOTED,
    "write.table": ('"set","case","dose","région"\n' + R_QUOTED).replace(",", " "),
    **{f"missing as {text}": CLEAN.replace(",,", f",{text},") for text in ("NA", ".", " NA ", "#N/A", "NaN", "NULL")},
}


@pytest.mark.parametrize("columns", [("case", "dose", "région"), None], ids=["named", "all"])
@pytest.mark.parametrize("form", FORMS)
def test_form_gives_the_clean_columns(form, columns):
    table = read(FORMS[form], columns)
    if columns is None:
        assert listed(table.values.pop("set")) == ["01", "01", "1", "1"]
    assert_clean(table)


REFUSED = {
    "empty": ("", "no rows of data"),
    "only blank lines": ("\n \n", "no rows of data"),
    "header only": (LINES[0] + "\n,,,\n", "no rows of data"),
    "unknown column": (CLEAN.replace("dose", "Dose"), "no column 'dose'. Did you mean 'Dose'"),
    "repeated name": (CLEAN.replace("\n", ",dose\n", 1), "'dose' is repeated, in columns 3 and 5"),
    "short row": (with_line(2, "2,1,3"), "Line 3 .* 3 fields where 4"),
    "long row": (with_line(2, "2,1,3,5,Oslo"), "Line 3 .* 5 fields where 4"),
    "long and short rows": (with_line(2, "2,1,3,5,Oslo\n2,1,3"), "Line 3 .* ragged"),
    "shift into an empty last field": (with_line(2, "2,1,3,5,"), "Line 3 .* ragged"),
    "every row long": (LINES[0] + "\n1,1,0,5,Oslo\n2,0,1,5,Oslo\n", "Line 2 .* 5 fields where 4"),
    "decimal commas beside points": ("dose,case,set,région\n0.5,1,1,2,5\n1.5,0,1,3,5\n", "Line 2 .* 5 fields"),
    "gap among aligned columns": ("set case dose région\n1 1 2 Oslo\n1 0   Oslo \n2 1 3 Oslo\n", "Line 3 .* ragged"),
    "row names saved again": (LINES[0] + ",\n1,1,1,0.5,Oslo\n2,1,0,1.5,Oslo\n", "move the header one column"),
    "lone field": (with_line(2, "2"), "Line 3 .* 1 field where 4"),
    "cut short": (CLEAN + "2", "Line 6 .* 1 field where 4"),
    "last row with another delimiter": (CLEAN + "2;1;3;New York\n", "Line 6 .* ragged"),
    "quotes within a field": (with_line(2, '2,1,3,the "big, old" town'), "Line 3 .* ragged"),
    "open quote": (with_line(2, '2,1,3,"Oslo'), "Line 3 .* opens a quote"),
    "ditto marks": (with_line(2, '2,1,3,"\n2,0,4,"'), "Line 3 .* opens a quote"),
    "reordered header": (with_line(3, "set,dose,case,région"), "Line 4 .* another order"),
    "units": (with_line(1, "id,yes/no,mg,"), "'mg'.* units"),
    "totals": (CLEAN + "Total,2,8.25,\n", "marked 'Total'"),
    "nul": (CLEAN.replace("10", "1\x000"), "NUL byte|not text"),
    "unmarked utf-16": (CLEAN.encode("utf-16-le"), "--encoding"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "gzip.* cut short"),
    "error cell": (CLEAN.replace("10", "#DIV/0!"), "'#DIV/0!' in data row 4.*--missing"),
    "rounded id": (CLEAN.replace("01", "1.23457E+17"), "spreadsheet has rounded"),
    "no header": ("\n".join(LINES[1:]), "no header.*Add a first row"),
    "zstd": (b"\x28\xb5\x2f\xfd\x00", "Unpack it"),
    "cut bzip2": (bz2.compress(CLEAN.encode())[:-12], "bzip2.* cut short"),
    "cut xz": (lzma.compress(CLEAN.encode())[:-12], "xz.* cut short"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_fault_is_named(form):
    content, message = REFUSED[form]
    with pytest.raises(DataError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "expected"),
    [
        (["1,234", "7"], ",", {"decimal": "."}, [1234, 7]),
        (["1,234", "7"], ";", {"decimal": ","}, [1.234, 7]),
        (["1.234", "7"], ";", {"decimal": ","}, [1234, 7]),
        (["1.234", "7"], ";", {"decimal": "."}, [1.234, 7]),
        (["1,5", "7"], ",", {"decimal": ","}, [1.5, 7]),
        (["1,2", "3"], "\t", {"decimal": "."}, ["1,2", "3"]),
        (["1.234", "7"], ",", {}, [1.234, 7]),
        (["1,234", "0,125"], ";", {}, [1.234, 0.125]),
        (["1,234", "2,000.5"], ",", {}, [1234, 2000.5]),
        (["1.234", "2.000,5"], ";", {}, [1234, 2000.5]),
        (["1 234,5", "1'000"], ";", {}, [1234.5, 1000]),
        (["1"] * 60 + ["2,5"], ";", {}, [1] * 60 + [2.5]),
        (["1,5", "<5", "2"], ";", {}, ["1.5", "<5", "2"]),
        (["None", "null", "N/A", "low", "NA"], ",", {}, ["None", "null", "N/A", "low", None]),
        (["None", "1", "2"], ",", {}, ["None", "1", "2"]),
        (["EU", "NA"], ",", {"not_missing": "NA"}, ["EU", "NA"]),
        (["1", "NA", ".a"], ",", {"not_missing": "NA"}, [1, None, None]),
        (["1", "-99.0", "?", "NA"], ",", {"missing": [-99, "?"]}, [1, None, None, None]),
        (["TRUE", "false", ""], ",", {}, [True, False, None]),
        (["Yes", "no", "yes", "yes"], ",", {}, ["yes", "no", "yes", "yes"]),
        (["male", "Male", "Male", ""], ",", {"letter_case": "merge"}, ["Male", "Male", "Male", None]),
        (["AA", "Aa", "aa"], ",", {"letter_case": "keep"}, ["AA", "Aa", "aa"]),
        (["007", "010"], ",", {}, [7, 10]),
        (["1e3", "-Inf"], ",", {}, [1000, -np.inf]),
        (["9007199254740993", ""], ",", {}, [9007199254740993, None]),
        (["a,b", "c\nd", 'e""f'], ",", {}, ["a,b", "c\nd", 'e"f']),
    ],
)
def test_values(cells, delimiter, options, expected):
    assert listed(column_of(cells, delimiter, **options)) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "options", "message"),
    [
        *((["1,234", "7"], mark, {}, r"'1,234'.*--decimal '\.'.*FileOptions\(decimal=','\)") for mark in ",;\t"),
        (["1.234", "7"], ";", {}, "'1.234', which is 1.234 if .* and 1234 if"),
        (["1,5", "7"], ",", {}, "'1,5' in a file separated by commas"),
        (["1,5", "2.5"], ";", {}, "mixes decimal marks"),
        (["1.5", "2.5"], ";", {"decimal": ","}, "contradicts --decimal"),
        ([f"{number}%" for number in range(11)], ",", {}, "'0%' in data row 1.* plain numbers"),
    ],
)
def test_ambiguous_numbers(cells, delimiter, options, message):
    with pytest.raises(DataError, match=message):
        column_of(cells, delimiter, **options)


SETS = pd.DataFrame({"age": [30, 30, 41, 41] * 20, "case": [1, 0] * 40, "dose": np.arange(80) / 4, "note": ""})


@pytest.mark.parametrize("delimiter", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("notes", [[None] * 80, ["seen"] * 80, [None] * 79 + ["seen"]], ids=["empty", "full", "late"])
@pytest.mark.parametrize("row_names", [range(1, 81), range(200, 40, -2), [f"p{row}" for row in range(80)]])
def test_row_names_without_a_header_cell_shift_no_column(delimiter, quoting, notes, row_names):
    frame = SETS.assign(note=notes).set_axis(list(map(str, row_names)))
    text = frame.to_csv(sep=delimiter, quoting=quoting, index_label=False)
    if any(notes) or row_names == range(1, 81):
        assert read(text, ["age", "case", "dose"], []).values.equals(SETS[["age", "case", "dose"]])
    else:
        with pytest.raises(DataError, match=r"row names.*before 'age'.*after 'note'"):
            read(text, ["age", "case", "dose"], [])


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_delimiter_at_the_end_of_each_row_is_not_taken_for_row_names(quoting):
    def text(name, first):
        frame = pd.concat([pd.Series(first, name=name), SETS[["case", "age"]]], axis=1)
        rows = frame.to_csv(header=False, index=False, quoting=quoting).splitlines()
        return f"{name},case,age\n" + "".join(f"{row},\n" for row in rows)

    cases_first = [*range(1, 61), *range(1, 21)]
    for name, first in [("set", cases_first), ("dose", np.arange(80) + 0.5)]:
        assert listed(read(text(name, first), ["case", name], []).values[name]) == list(first)
    assert read(text("id", range(1, 81)), ["case", "age"], []).values.equals(SETS[["case", "age"]])
    for name in ("id", "Patient_No", "SEQN_id", "obs"):
        with pytest.raises(DataError, match="one field more than its header"):
            read(text(name, range(1, 81)), [name, "case"], [])


def test_signed_whole_numbers_are_integers():
    column = column_of(["+1", "-2"])
    assert (column.dtype, column.tolist()) == (np.int64, [1, -2])


@pytest.mark.parametrize("cell", ["0x10", "1_0", "1d3"])
def test_what_only_a_programming_language_takes_for_a_number(cell):
    assert listed(column_of(["1", cell])) == ["1", cell]


def test_other_columns_settle_the_decimal_mark():
    assert listed(read("a;b\n0,5;1,234\n", ["b"], []).values["b"]) == [1.234]
    assert listed(read("a;b\n0.5;1.234\n", ["b"], []).values["b"]) == [1.234]
    with pytest.raises(DataError, match="--decimal"):
        read("a\tb\n0,5\t1.234\n", ["b"], [])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1"] * 60 + ["007"], ["1"] * 60 + ["007"]),
        (["007", ""], ["007", None]),
        (["9223372036854775807", "1"], [2**63 - 1, 1]),
        (["9223372036854775807", "NA"], [2**63 - 1, None]),
        (["18446744073709551615", "1"], ["18446744073709551615", "1"]),
        (["123456789012345678901234", "1"], ["123456789012345678901234", "1"]),
    ],
)
def test_ids_survive_when_all_columns_are_read(cells, expected):
    assert listed(column_of(cells, columns=None)) == expected


def test_labels_are_text():
    ids = ["9007199254740992", "9007199254740993", "1", "01", "1.0", "1e+05"]
    assert labels_of([*ids, "", ".", "NaN"]) == [*ids, None, None, None]
    assert labels_of(["None", "null", "A"]) == ["None", "null", "A"]


def test_na_as_a_label_must_be_settled():
    with pytest.raises(DataError, match=r"'NA' in data row 2.*--missing 'NA'.*FileOptions\(not_missing=\['NA'\]\)"):
        labels_of(["EU", "NA"])
    assert labels_of(["EU", "NA"], missing=["NA"]) == ["EU", None]
    assert labels_of(["EU", "NA"], not_missing=["NA"]) == ["EU", "NA"]


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_floats_are_those_of_the_frame(style):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=2000), "b": rng.normal(size=2000) * 10.0 ** rng.integers(-30, 30, 2000)})
    frame["b"] = -frame.b.abs()  # read as a label too, for the route through text, and unlike a rounded id
    table = read(frame.to_csv(index=False, **style), ["a", "b"], ["b"])
    pd.testing.assert_frame_equal(table.values, frame, check_exact=True)


@pytest.mark.filterwarnings("error")
def test_what_comes_late_in_a_long_file_is_seen():
    table = read(("a,b,c\n" + "1,2,x\n" * 300_000 + "2.6,<5,é\n").encode("cp1252"), ["a", "b", "c"], [])
    assert table.values.iloc[[0, -1]].to_numpy().tolist() == [[1, "2", "x"], [2.6, "<5", "é"]]


@pytest.mark.parametrize("mark", ".,")
@pytest.mark.parametrize(
    ("late", "expected"),
    [("-3", -3), (" 2.5 ", 2.5), ("1e-3", 0.001), ("", None), (" NA", None), (".b", None), ("x", "x"), (":", ":")],
)
def test_a_late_cell_among_single_digits(monkeypatch, mark, late, expected):
    monkeypatch.setattr(delimited, "PIECE_BYTES", 20_000)
    text = "a;b\n" + "0.5;7\n" * 25_000 + f"0.5;{late}\n" + "0.5;8\n" * 5_000
    column = read(text.replace(".5", f"{mark}5"), ["b"], []).values.b
    usual = ["7", "8"] if isinstance(expected, str) else [7, 8]
    assert listed(column) == [usual[0]] * 25_000 + [expected] + [usual[1]] * 5_000
    assert (column.dtype == np.int64) == (late == "-3")


def test_an_empty_cell_beside_two_digits():
    assert listed(column_of(["12", "", "3"])) == [12, None, 3]


def test_a_byte_order_mark_before_a_quoted_name():
    assert listed(read('"a","b"\n1,é\n'.encode("utf-8-sig"), ["a", "b"], []).values.b) == ["é"]


def test_a_row_is_kept_if_only_unused_columns_are_filled():
    assert listed(read("a,b,c\n1,2,3\n,,3\n,,\n4,5,6\n", ["a", "b"], []).values["a"]) == [1, None, 4]


def test_only_wanted_columns_are_kept_or_checked():
    stream = io.StringIO('a,b,b,c,d\n1,2,3,"1,234",5\n')
    table = read_file(stream, columns=["a"], labels=["a"], optional=["d", "absent"])
    assert table.values.to_dict("list") == {"a": [1], "d": [5]}
    assert table.labels.to_dict("list") == {"a": ["1"]}


def test_header_is_found_without_names():
    table = read("Study, 2020\n\nid,time,event\nA,1,0\nB,2,1\n", None, [])
    assert table.values.to_dict("list") == {"id": ["A", "B"], "time": [1, 2], "event": [0, 1]}
    assert table.labels.shape == (2, 0)


def test_random_tables_are_read_back_and_a_ragged_row_never_passes(monkeypatch):
    in_small_pieces(monkeypatch)
    rng = np.random.default_rng(1)
    words = ["a", "b c", "d,e", "f;g", 'h"i', "j\nk", "l\tm", "it's"]
    for _ in range(60):
        frame = pd.DataFrame({"u": rng.choice(words, 12), "n": rng.integers(0, 9, 12), "v": rng.choice(words, 12)})
        delimiter = str(rng.choice(list(",;\t")))
        style = {"index": False, "sep": delimiter, "quoting": int(rng.integers(3))}
        assert read(frame.to_csv(**style), ["u", "n", "v"], []).values.to_dict("list") == frame.to_dict("list")
        ragged = delimiter.join("1234"[: rng.choice([1, 2, 4])]) + "\n"
        with pytest.raises(DataError, match="ragged"):
            read(frame[:6].to_csv(**style) + ragged + frame[6:].to_csv(header=False, **style), ["n"], [])


def test_stated_encoding_and_delimiter():
    assert listed(read("a:b\n1:Łódź\n".encode("cp1250"), ["b"], [], encoding="cp1250", delimiter=":").values["b"]) == [
        "Łódź"
    ]
    with pytest.raises(DataError, match="not in the encoding utf-8"):
        read(CLEAN.encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"delimiter": ",,"}, {"encoding": "klingon"}, {"value_labels": True}, {"not_missing": ""}],
)
def test_invalid_options(options):
    with pytest.raises(DataError, match=rf"FileOptions\({next(iter(options))}=...\)\) must be"):
        FileOptions(**options)


def test_option_of_another_format():
    with pytest.raises(DataError, match=r"--sheet .* does not apply to text files"):
        read(CLEAN, sheet="data")


def test_sources(tmp_path, monkeypatch):
    path = tmp_path / "study.xls"  # the content decides the format
    path.write_bytes(CLEAN.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode("utf-16")))))
    with path.open(encoding="utf-8") as text, tempfile.NamedTemporaryFile() as wrapped:
        wrapped.write(CLEAN.encode())
        wrapped.seek(0)
        for source in (path, str(path), "-", text, wrapped):
            assert is_file(source)
            assert_clean(read_file(source, columns=["case", "dose", "région"], labels=["set"]))
    assert not any(map(is_file, [pd.DataFrame({"read": [1]}), {"read": [1]}, np.zeros(2), None]))


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a path for a pipe")
def test_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    assert_clean(read_file(f"/dev/fd/{reading}", columns=["case", "dose", "région"], labels=["set"]))
    os.close(reading)


def test_only_local_files(tmp_path):
    for source, message in [
        (tmp_path, "is a folder with no Parquet data"),
        (tmp_path / "absent.csv", "There is no file"),
    ]:
        with pytest.raises(DataError, match=message):
            read_file(source, columns=None)
    (tmp_path / "study.csv").write_bytes(CLEAN.encode())
    with pytest.raises(DataError, match="Only local files"):
        read_file((tmp_path / "study.csv").as_uri(), columns=None)


def test_flags_become_one_argument():
    seen = []

    @click.command()
    @click.argument("path")
    @with_file_options
    @click.option("--other")
    def command(path, other, file_options):
        seen.append((path, other, file_options))

    CliRunner().invoke(command, ["a"])
    CliRunner().invoke(command, "a --other 1 --decimal , --missing -99 --missing ? --delimiter tab")
    assert seen == [("a", None, None), ("a", "1", FileOptions(decimal=",", missing=["-99", "?"], delimiter="\t"))]


def test_flags_load_no_pandas():
    code = "import sys, clogit.cli.options; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_parsed_in_pieces(monkeypatch, threads):
    in_small_pieces(monkeypatch)

    def values(text):
        return read_file(io.StringIO(text), columns=["x", "t"], labels=["s"], threads=threads).values

    frame = values("s,x,t\n1,2,7\n\n\n1,2.5,true\n2,,a\n2,-4,007\n")
    assert (listed(frame.x), listed(frame.t)) == ([2, 2.5, None, -4], ["7", "true", "a", "007"])
    assert listed(values("s,x,t\n1,2,true\n1,3,2\n").t) == ["true", "2"]
    assert listed(values('s,x,t\n1,2,"a\nb"\n1,3,c\n').t) == ["a\nb", "c"]
    with pytest.raises(DataError, match=r"Line 4.*ragged"):
        values("s,x,t\n1,2,a\n1,3,b\n25\n2,4,c\n")


def test_a_long_row_does_not_make_up_for_a_short_one():
    with pytest.raises(DataError, match=r"Line 3.*ragged"):
        read("s,x,t\n1,2,3\n1,3\n2,4,5,6\n2,1,1\n", ["x", "t"], ["s"])


@pytest.mark.parametrize("text", [CLEAN, CLEAN.replace("ü", "u").replace("é", "e") + "\n\nSource: a survey\n"])
def test_a_large_file_is_mapped(monkeypatch, tmp_path, text):
    monkeypatch.setattr("clogit.io.files.source.MAPPED_BYTES", 0)
    (path := tmp_path / "study.csv").write_bytes(text.encode())
    assert listed(read_file(path, columns=["case", "dose"]).values.dose) == [0.5, None, -2.25, 10]


@pytest.mark.parametrize("label", ["1.2345678901234568e+17", "1e+17", "9007199254740996.0", "1.23e+07", "1.00001e+07"])
def test_ids_rounded_by_pandas_r_or_stata(label):
    with pytest.raises(DataError, match="may have merged"):
        read(f"s,x\n1,2\n{label},3\n", ["x"], ["s"])


@pytest.mark.parametrize("label", ["1e+05", "1.2e+07", "1.000000e+03", "1007199254740996.0"])
def test_ids_that_are_exact_as_written(label):
    assert listed(read(f"s,x\n1,2\n{label},3\n", ["x"], ["s"]).labels.s) == ["1", label]


@pytest.mark.parametrize("codes", [["042", "410.9", "011"], ["410.9", "011.9", "250.0"], ["410.9"] * 1500 + ["042"]])
def test_carried_codes_keep_their_zeros(codes):
    assert listed(column_of(codes, columns=None)) == codes
    assert listed(column_of(codes)) == list(map(float, codes))


def test_the_short_cut_for_numbers_changes_no_column(monkeypatch):
    def outcome(cells, delimiter, columns):
        try:
            column = column_of(cells, delimiter, columns)
        except DataError as error:
            return str(error)
        return str(column.dtype), listed(column)

    rng = np.random.default_rng(0)
    pool = ["1", "0", "12", "-3", "+4", " 5", "042", "00", "-07", "0.5", "410.9", "01.5", "2.0", "1e3", "1,5", "1.234"]
    pool += ["", "NA", ".", "NaN", "nAn", "inf", "NULL", "9007199254740993", "1e20", "x", "-"]
    jobs = [
        (rng.choice(pool, rng.integers(1, 4)).tolist(), rng.choice([",", ";"]), columns)
        for columns in [None, ("n", "x")] * 300
    ]
    quick = [outcome(*job) for job in jobs]
    monkeypatch.setattr(delimited, "plain_numbers", lambda *_: None)
    assert [(job, each) for job, each in zip(jobs, quick, strict=True) if outcome(*job) != each] == []


@pytest.mark.parametrize("columns", [("case", "dose", "région"), None], ids=["named", "all"])
@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), ("\t", "utf-16")])
def test_qualtrics_three_header_rows(columns, delimiter, encoding):
    names, *rows = csv.reader(LINES)
    wording = ["set", "Were you ill, or not,\nlast year?", "Dose; in mg, please, if known", "région"]
    ids = [f'{{"ImportId":"QID{number}","timeZone":"America/Denver"}}' for number in range(4)]
    csv.writer(output := io.StringIO(), delimiter=delimiter).writerows([names, wording, ids, *rows])
    table = read(output.getvalue().encode(encoding), columns)
    if "set" in table.values:
        del table.values["set"]
    assert_clean(table)
    with pytest.raises(DataError, match=r"Line 9 .* ragged"):
        read(output.getvalue() + f"1{delimiter}2\n", columns)


@pytest.mark.parametrize("row", [1, 2, 4])
@pytest.mark.parametrize("cell", ["x" * 200_000, '"' + "a line\n" * 900_000 + '"', "x" * 6_000_000], ids=len)
def test_a_very_long_cell_in_another_column(cell, row):
    limit = csv.field_size_limit()
    assert_clean(read("".join(f"{line},{cell if place == row else 'note'}\n" for place, line in enumerate(LINES))))
    assert csv.field_size_limit() == limit
