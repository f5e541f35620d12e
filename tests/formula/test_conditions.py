"""Conditions on the rows, with R's logic for missing values."""

import numpy as np
import pytest

from clogit import DataError
from clogit.formula.conditions import evaluate_condition, parse_condition
from clogit.io.frames import open_table

DATA = {
    "age": [10, 20, np.nan, np.nan],
    "site": ["a", "b", "a", "b"],
    "is adult": [0, 1, None, 1],
    "flag": [True, False, None, True],
}


def holds(text):
    condition = parse_condition(text)
    found = evaluate_condition(condition, open_table(DATA, condition.variables).columns)
    assert found.values.dtype == bool
    assert found.gaps is None or not found.values[found.gaps].any()
    return [None if found.gaps is not None and found.gaps[row] else found.values[row] for row in range(4)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("age >= 18", [False, True, None, None]),
        ("age >= 18 & site != 'a'", [False, True, False, None]),
        ("age >= 18 | site == 'a'", [True, True, True, None]),
        ("!is.na(age)  # measured", [True, True, False, False]),
        ("age %in% c(10, 30)", [True, False, False, False]),
        ("age > mean(age)", [False, True, None, None]),
        ("`is adult`", [False, True, None, True]),
        ("flag", [True, False, None, True]),
    ],
)
def test_a_condition(text, expected):
    assert holds(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("age", "true or false, but it is 10.0 in row 1"),
        ("site", "true or false"),
        ("age + 1", "true or false"),
        ("age = 10", "== to compare"),
        ("site == 1", "compares text"),
        ("TRUE", "uses no column"),
        ("", "Cannot read"),
    ],
)
def test_what_is_no_condition(text, message):
    with pytest.raises(DataError, match=message):
        holds(text)
