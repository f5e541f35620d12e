"""A column's type does not change the fit, whichever library or file it passes through."""

import subprocess
import sys
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clogit

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

# 28 pairs in which only the case is exposed and 10 in which only the control is, so the odds ratio is 2.8.
PAIRS = pd.DataFrame({"y": [1, 0] * 38, "x": [1, 0] * 28 + [0, 1] * 10, "s": np.arange(76) // 2})
MONTHS = PAIRS.assign(x=pd.PeriodIndex(np.where(PAIRS.x, "2020-02", "2020-01"), freq="M"))


@pytest.fixture(autouse=True)
def no_workers():
    with dask.config.set(scheduler="synchronous"):
        yield


def odds_ratios(data, term="x"):
    return np.exp(clogit.fit(f"y ~ {term} + strata(s)", data).params).round(6).to_dict()


def arrow_backed(path):
    return pd.read_parquet(path, dtype_backend="pyarrow")


READERS = {
    "file": str,
    "arrow": pq.read_table,
    "arrow-backed": arrow_backed,
    "dask": lambda path: dd.from_pandas(arrow_backed(path), 3),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_categorical_keeps_its_reference_level(reader, tmp_path):
    smoking = pd.Categorical(np.where(PAIRS.x, "current", "never"), ["never", "current"])
    PAIRS.assign(x=smoking).to_parquet(path := tmp_path / "study.parquet")
    assert odds_ratios(READERS[reader](path)) == {"x[T.current]": 2.8}


def test_the_order_in_which_arrow_met_the_levels_is_not_kept():
    levels = pd.arrays.ArrowExtensionArray(pa.array(np.where(PAIRS.x, "b", "a")).dictionary_encode())
    data = PAIRS.assign(x=levels)
    assert odds_ratios(data) == odds_ratios(dd.from_pandas(data, 3)) == {"x[T.b]": 2.8}


@pytest.mark.parametrize("reader", READERS)
def test_a_period_stays_a_date(reader, tmp_path):
    MONTHS.to_parquet(path := tmp_path / "study.parquet")
    assert odds_ratios(READERS[reader](path), "C(x)") == {"C(x)[T.2020-02]": 2.8}
    with pytest.raises(clogit.DataError, match="holds dates or times"):
        odds_ratios(READERS[reader](path))


@pytest.mark.parametrize("data", ["path", "pq.read_table(path)"])
def test_a_period_in_a_process_that_has_met_none(data, tmp_path):
    MONTHS.to_parquet(path := tmp_path / "study.parquet")
    program = (
        "import sys, pyarrow.parquet as pq; from clogit.io.frames import open_table; path = sys.argv[1]; "
        f"print(open_table({data}, ['x']).columns['x'].value(0))"
    )
    run = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "2020-02"


@pytest.mark.parametrize("reader", READERS)
def test_uuids_label_strata(reader, tmp_path):
    ids = pa.array([uuid.UUID(int=2**127 + each).bytes for each in PAIRS.s.tolist()], pa.binary(16)).cast(pa.uuid())
    pq.write_table(pa.table({"y": PAIRS.y, "x": PAIRS.x, "s": ids}), path := tmp_path / "study.parquet")
    assert odds_ratios(READERS[reader](path)) == {"x": 2.8}


@pytest.mark.parametrize("first", [0, 2**100])
def test_polars_int128(first):
    columns = PAIRS.to_dict("list") | {"s": [first + each for each in PAIRS.s.tolist()]}
    data = pl.DataFrame(
        {name: [*values, None] for name, values in columns.items()}, schema=dict.fromkeys("yxs", pl.Int128)
    )
    assert odds_ratios(data) == {"x": 2.8}


@pytest.mark.parametrize("kind", [Decimal, float])
def test_numbers_that_dask_turns_into_text_are_not_a_factor(kind):
    data = PAIRS.assign(x=pd.Series(map(kind, PAIRS.x.tolist()), dtype=object))
    with pytest.raises(clogit.DataError, match=r"'x' holds numbers stored as text.*Decimal.*astype\(float\).*C\(x\)"):
        odds_ratios(dd.from_pandas(data, 3))
    assert odds_ratios(dd.from_pandas(data, 3).astype({"x": float})) == odds_ratios(data) == {"x": 2.8}
    assert list(odds_ratios(dd.from_pandas(data, 3), "C(x)").values()) == [2.8]
