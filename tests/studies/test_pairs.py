"""Tables with a row for each matched pair or set."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from suggestions import code, refusal

import clogit
from clogit.cli.main import main

PAIRS = pd.DataFrame(
    {"case_smoker": ["Yes"] * 28 + ["No"] * 12, "control_smoker": ["No"] * 28 + ["Yes"] * 10 + ["No"] * 2}
)


def long(data, **options):
    return clogit.from_pairs(data, quiet=True, **options)


def rows(frame):
    return frame.astype(object).to_numpy().tolist()


def test_the_odds_ratio_is_that_of_the_discordant_pairs():
    data = long(PAIRS.assign(case_id=range(40), control_id=range(40, 80)))
    assert np.exp(eval(data.attrs["call"]).params).to_dict() == pytest.approx({"smoker[T.Yes]": 28 / 10})


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (("case_dose", "control1_dose", "control2_dose"), {}),
        (("cases_dose", "controls_dose1", "controls_dose2"), {}),
        (("dose_case", "dose_control", "dose_control2"), {}),
        (("dose.case", "dose.control.2", "dose.control.10"), {}),
        (("Case dose", "Control 1 Dose", "CONTROL 2 dose"), {}),
        (("case_dose", "control_dose1", "control_dose_2"), {}),
        (("doseCase", "doseControl1", "doseControl2"), {}),
        (("dose_case", "dose_noncase1", "dose_noncase2"), {"control": "noncase"}),
        (
            ("dose (patient)", "dose (wife)", "dose (sibling)"),
            {"case": "(patient)", "control": ["(wife)", "(sibling)"]},
        ),
        (("dose1", "dose2", "dose3"), {"case": "1", "control": ["2", "3"]}),
    ],
)
def test_names_and_sets_of_unequal_size(names, options):
    frame = long({"sex": ["f", "m"], **dict(zip(names, ([1, 2], [3, 4], [None, 5]), strict=True))}, **options)
    assert list(frame) == ["stratum", "case", "dose", "sex"]
    assert rows(frame) == [[1, 1, 1, "f"], [1, 0, 3, "f"], [2, 1, 2, "m"], [2, 0, 4, "m"], [2, 0, 5, "m"]]


@pytest.mark.parametrize("pattern", ["{}_{}", "{1}_{0}"])
def test_variables_whose_names_hold_numbers_or_the_words(pattern):
    names = ["x", "x2", "25ohd", "birth_control", "case_history"]
    columns = {
        pattern.format(who, name): [k + 10 * j]
        for j, who in enumerate(["case", "control"])
        for k, name in enumerate(names)
    }
    frame = long(columns)
    assert (list(frame)[2:], rows(frame)) == (names, [[1, 1, 0, 1, 2, 3, 4], [1, 0, 10, 11, 12, 13, 14]])


def test_several_cases_and_columns_with_no_variable():
    assert rows(long({"x_case1": [1], "x_case2": [2], "x_control": [3]})) == [[1, 1, 1], [1, 1, 2], [1, 0, 3]]
    assert long({"case": [1, 0], "control": [0, 0]}).value.tolist() == [1, 0, 0, 0]


def test_types_survive_blank_controls():
    levels = pd.CategoricalDtype(["never", "daily"])
    wide = pd.DataFrame(
        {
            "b_case": [True, False],
            "b_control1": [False, False],
            "b_control2": [None, True],
            "b_control3": None,
            **{f"f_{who}": pd.Series(["daily", "never"], dtype=levels) for who in ("case", "control1")},
            "f_control2": pd.Categorical([None, "daily"]),
            "f_control3": np.nan,
        }
    )
    expected = [[1, 1, 1, "daily"], [1, 0, 0, "daily"], [2, 1, 0, "never"], [2, 0, 0, "never"], [2, 0, 1, "daily"]]
    for form in (wide, wide.convert_dtypes(), pl.from_pandas(wide)):
        assert rows(long(form)) == expected
    assert long(wide).f.dtype == levels


def test_what_is_lost_or_left_as_it_was():
    with pytest.warns(clogit.StudyWarning, match=r"case's columns are blank \(row 1\).\n.*controls' .*\(row 2\)"):
        frame = long({"case_x": [None, 1, 2], "control_x": [3, None, 4], "case_stage": [1, 2, 3]})
    assert rows(frame) == [[3, 1, 2, 3], [3, 0, 4, 3]]
    with pytest.warns(clogit.StudyWarning, match="'case_age', 'control_aeg'"):
        long(PAIRS.assign(case_age=1, control_aeg=2))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (PAIRS, {"case": "patient"}, "No variable has a column for both.*case= and control="),
        (PAIRS, {"control": "Case"}, "two different words"),
        (PAIRS, {"case": None}, "two different words"),
        (PAIRS.assign(case_x=1, control_x=1, control2_x=1), {}, "no 'smoker' for 'control2'"),
        (PAIRS.assign(smoker_case="No"), {}, "Both 'case_smoker' and 'smoker_case'"),
        (PAIRS.assign(case=1), {}, "two columns named 'case'"),
        (PAIRS.assign(control_smoker=1), {}, "'case_smoker' holds text"),
        (PAIRS.assign(control_smoker=None), {}, "No set is left"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(clogit.DataError, match=message):
        long(data, **options)


@pytest.mark.parametrize(
    "options",
    [{}, {"choice": "case"}, {"choice": "case_smoker"}, {"alternatives": ["case", "control"]}, {"choice": "who"}],
)
def test_from_wide_points_to_from_pairs(options):
    message = refusal(clogit.choice.from_wide, PAIRS.assign(who="case"), **options)
    assert len(eval(code(message, "clogit.from_pairs("), {"clogit": clogit, "data": PAIRS})) == 80


@pytest.mark.parametrize(
    "formula", ["case ~ smoker + strata(pair)", "case_smoker ~ control_smoker + strata(pair)", "case ~ smoker"]
)
def test_fit_points_to_from_pairs(formula):
    assert "clogit.from_pairs" in refusal(clogit.fit, formula, PAIRS.assign(pair=range(40)))


def test_the_command():
    text = "set,ill_dose,kin1_dose,kin2_dose\n01,1,2,\n02,3,4,5\n"
    result = CliRunner().invoke(main, ["from-pairs", "-", "--case", "ill", "--control", "kin"], text)
    assert rows(pd.read_csv(io.StringIO(result.stdout), dtype={"set": str})) == [
        [1, 1, 1, "01"],
        [1, 0, 2, "01"],
        [2, 1, 3, "02"],
        [2, 0, 4, "02"],
        [2, 0, 5, "02"],
    ]
