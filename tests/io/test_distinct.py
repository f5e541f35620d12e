"""Long columns are numbered as a dict numbers them, by any route and on any number of threads."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from clogit.io import columns, distinct
from clogit.io.columns import as_column
from clogit.io.labels import code_labels


@pytest.fixture(autouse=True)
def short_columns_count_as_long(monkeypatch):
    for module in (distinct, columns):
        monkeypatch.setattr(module, "LONG_ROWS", 100)


def by_dict(values):
    seen = {}
    return [-1 if value in (None, "") else seen.setdefault(value, len(seen)) for value in values], list(seen)


def near_misses(longest):
    """Texts of each length that differ in one byte, or only in length."""
    texts = [fill * length for length in range(longest + 1) for fill in "a\0"]
    return texts + [f"{'a' * place}b{'a' * (longest - place - 1)}" for place in range(longest)]


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("longest", [1, 17, 300])
def test_texts(longest, threads):
    rng, pool = np.random.default_rng(longest), [*near_misses(longest), None]
    values = [pool[place] for place in rng.integers(len(pool), size=3001)]
    for kind in (pa.string(), pa.large_string(), pa.string_view()):
        array = pa.array(values, kind)
        for texts, held in [(array[3:], values[3:]), (pa.chunked_array([array[:70], array[70:]]), values)]:
            codes, levels = distinct.distinct_texts(texts, threads)
            assert (codes.tolist(), levels.to_pylist()) == by_dict(held)


@pytest.mark.parametrize("values", [[""] * 200, [None] * 200, [""] * 199 + ["é"], []])
def test_texts_with_hardly_a_byte(values):
    codes, levels = distinct.distinct_texts(pa.array(values, pa.string()), 2)
    assert (codes.tolist(), levels.to_pylist()) == by_dict(values)


def test_many_labels():
    numbers = np.random.default_rng(0).integers(-30_000, 30_000, 90_000)
    expected, levels = by_dict(numbers.tolist())
    assert distinct.distinct_texts(pa.array(numbers).cast(pa.string()), 3)[0].tolist() == expected
    signed_zeros = np.where(numbers == numbers[0], np.resize([0.0, -0.0, -0.0], len(numbers)), numbers + 0.5)
    for values in (numbers << 40, numbers.astype(np.uint64), numbers.astype(np.float32), signed_zeros):
        codes, count = distinct.distinct_numbers(values)
        assert (codes.tolist(), count) == (expected, len(levels))


@pytest.mark.parametrize(
    "pool",
    [
        ["b", "a", None, "", "é"],
        ["b", "\ud800", None],
        ["1", 1, b"1", None],
        [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1), None],
    ],
)
@pytest.mark.parametrize("few_levels", [0, 2000], ids=["by content", "by address"])
def test_objects(monkeypatch, pool, few_levels):
    monkeypatch.setattr(columns, "FEW_LEVELS", few_levels)
    values = np.array(pool, dtype=object)[np.random.default_rng(0).integers(len(pool), size=600)][::2]
    column, (codes, levels) = as_column(values, "f"), by_dict(values)
    assert column.gaps.tolist() == [code < 0 for code in codes]
    assert column.level_values()[column.values[~column.gaps]].tolist() == [levels[code] for code in codes if code >= 0]


def test_shared_objects_that_are_numbers():
    column = as_column(np.array([2, None, 1] * 50, dtype=object), "x")
    assert column.to_pandas().tolist() == [2, pd.NA, 1] * 50


@pytest.mark.parametrize(("labels", "sizes"), [("bbaccc", [2, 1, 3]), ("bbacca", None), (["b", None, "a"], None)])
def test_sizes_are_known_only_of_adjacent_rows(labels, sizes):
    found = code_labels(("s",), [as_column(pa.array(list(labels)), "s", labels=True)]).sizes
    assert (None if found is None else found.tolist()) == sizes


def test_codes_by_first_appearance():
    codes, firsts = code_labels(("s",), [as_column(pd.array([3, None, 1, 3, 2, 1]), "s")]).by_first_appearance()
    assert (codes.tolist(), firsts.tolist()) == ([0, -1, 1, 0, 2, 1], [0, 2, 4])
