"""R's own files. The script that wrote them is beside them."""

import gzip
import io
from pathlib import Path

import pandas as pd
import pytest
from file_frames import read_file

from clogit import DataError
from clogit.io.file_options import FileOptions

pytest.importorskip("rdata")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FOLDER = Path(__file__).parents[1] / "datasets" / "r_files"
STUDY = {
    "set": [1, 1, 2, 2],
    "case": [True, False, None, False],
    "dose": [0.5, None, -2.25, 10],
    "n": [3, None, 1, 2],
    "town": ["Zürich", None, "NA", "Malmö"],
    "smoking": ["never", "current", None, "former"],
    "grade": ["10", "2", "2", "1"],
    "day": [pd.Timestamp("2020-03-14"), None, pd.Timestamp("1900-01-01"), pd.Timestamp("2020-03-15")],
}


def read(name, columns, labels=(), **options):
    return read_file(FOLDER / name, columns=columns, labels=labels, options=FileOptions(**options))


def listed(frame):
    return {name: [None if pd.isna(value) else value for value in column] for name, column in frame.items()}


@pytest.mark.parametrize("name", ["study.rds", "version2.rds", "ascii.rds", "bzip2.rda", "xz.rda", "workspace.RData"])
def test_each_way_of_saving_gives_the_data_frame(name):
    table = read(name, list(STUDY), ["set"])
    assert listed(table.values) == STUDY
    assert listed(table.labels) == {"set": ["1", "1", "2", "2"]}
    assert list(table.values.smoking.cat.categories) == ["never", "former", "current"]
    assert list(table.values.grade.cat.categories) == ["1", "2", "10"]


def test_choice_of_data_frame():
    with pytest.raises(DataError, match=r"several data frames .*'study', 'waves\$first', 'waves\$second'.*--sheet"):
        read("workspace.RData", ["set", "n"])
    assert listed(read("workspace.RData", ["n"], sheet="waves$second").values) == {"n": [1, 2]}
    with pytest.raises(DataError, match=r"no data frame 'model'.*'towns'"):
        read("workspace.RData", None, sheet="model")
    with pytest.raises(DataError, match="Did you mean 'smoking'"):
        read("workspace.RData", ["dose", "smokin"])
    with pytest.raises(DataError, match="holds no data frame"):
        read("matrix.rds", None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("row", [1, 2, 3, 4]),
        ("text", ["1", None, "3", "100000"]),
        ("digits", ["0.1", None, "1234567.125", "1234567.25"]),
        ("sorted", ["b", "b", "a", "a"]),
        ("unknown", ["a", "NA", "a", "b"]),
        ("scaled", [-1, -1, 1, 1]),
        ("wait", [1, 25, 49, None]),
        ("status", ["alive", "dead", None, "alive"]),
        ("id", [2**53, 2**53 + 1, None, 7]),
    ],
)
def test_kinds_of_column(name, expected):
    assert listed(read("kinds.rds", [name]).values) == {name: expected}


def test_a_time_keeps_its_zone():
    assert read("kinds.rds", ["time"]).values.time.dt.day.tolist() == [14, 15, 15, 15]


@pytest.mark.parametrize("name", ["both", "items"])
def test_a_column_of_several_values_is_refused(name):
    with pytest.raises(DataError, match=f"'{name}' is a list or matrix"):
        read("kinds.rds", [name])


def test_a_file_cut_short_is_refused():
    content = gzip.decompress((FOLDER / "study.rds").read_bytes())
    for length in range(10, len(content), 7):
        with pytest.raises(DataError, match="cut short"):
            read_file(io.BytesIO(content[:length]), columns=None)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("down", [4, 3, 2, 1]),
        ("level", ["4", "3", "2", "4"]),
        ("tenths", ["0.3", "0.3", "0.333333333333333", "-Inf"]),
        ("long", ["9007199254740992", "9007199254740991", "1e+05", "0"]),
        ("smoking", ["never", None, "former", "never"]),
    ],
)
def test_columns_are_what_r_prints(name, expected):
    assert listed(read("awkward.rds", [name]).values) == {name: expected}


def test_times_that_name_no_zone():
    days = ["2020-01-15 00", "2020-07-01 00", None, "2020-01-16 00"]
    for columns in (["local"], None):
        with pytest.raises(DataError, match=r"'local' holds times that name no time zone.*time_zone='Europe/Berlin'"):
            read("awkward.rds", columns)
    for name, options in (("local", {"time_zone": "Europe/Berlin"}), ("utc", {})):
        times = read("awkward.rds", [name], **options).values[name]
        assert listed({name: times.dt.strftime("%Y-%m-%d %H")}) == {name: days}
    assert read("awkward.rds", [], ["local"]).labels.local.nunique() == 3
    assert read("kinds.rds", ["time"], time_zone="Asia/Tokyo").values.time.dt.hour.tolist() == [23, 0, 1, 2]
    with pytest.raises(DataError, match="unknown time zone 'Berlin'"):
        read("awkward.rds", ["local"], time_zone="Berlin")


def test_a_workspace_with_a_glm_is_refused_with_a_remedy():
    with pytest.raises(DataError, match=r"such as a fitted model.*saveRDS"):
        read("with_glm.rda", ["dose"])
