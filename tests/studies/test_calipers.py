from collections import Counter
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from clogit import DataError, StudyWarning, nested_case_control
from clogit.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning")


def cohort_of(size):
    rng = np.random.default_rng(size)
    entry = rng.integers(-3, 10, size)
    columns = {"entry": entry, "time": entry + rng.integers(1, 8, size), "event": rng.random(size) < 0.1}
    columns |= {"sex": rng.integers(2, size=size), "age": rng.integers(40, 60, size)}
    return pd.DataFrame(columns | {"bmi": rng.normal(25, 3, size), "day": rng.integers(100, size=size)})


@pytest.mark.parametrize("size", [30, 2500])
@pytest.mark.parametrize("controls", [3, "all"])
@pytest.mark.parametrize("caliper", [{"age": 0}, {"age": 5}, {"age": 6, "bmi": 3.5}, {"bmi": 4, "day": 40, "age": 9}])
def test_controls_are_those_found_by_comparing_everybody(size, controls, caliper):
    cohort = cohort_of(size).assign(event=lambda frame: frame.event | (size < 100))
    sets = nested_case_control(cohort, entry="entry", match="sex", caliper=caliper, controls=controls, quiet=True)
    people = {name: cohort[name].to_numpy() for name in cohort}
    has_failed, stratum, rows = np.zeros(size, bool), sets.stratum.to_numpy(), sets.cohort_row.to_numpy() - 1
    for number, case, at_risk in zip(*(x[sets.case == 1] for x in (stratum, rows, sets.at_risk)), strict=True):
        now = people["time"][case]
        eligible = (people["entry"] < now) & (now <= people["time"]) & (people["sex"] == people["sex"][case])
        for name, width in caliper.items():
            eligible &= abs(people[name] - people[name][case]) <= width
        members = rows[stratum == number]
        assert (eligible & ~has_failed)[members].all() and len(set(members)) == len(members)
        if controls == "all":
            assert len(members) == at_risk == eligible.sum()
        else:  # a tied case that came earlier by lot is not at risk, even if it found no control
            assert len(members) == min(at_risk, 4)
            lost = cohort.event.to_numpy() & (people["time"] == now) & ~np.isin(np.arange(size), rows[sets.case == 1])
            assert (eligible & ~has_failed & ~lost).sum() <= at_risk <= (eligible & ~has_failed).sum()
            has_failed[case] = True
    assert sets.case.sum() + sum(sets.attrs["lost"].values()) == cohort.event.sum()


def test_everybody_within_the_caliper_is_equally_likely():
    """Each of 3,000 families has one case, and four of its six others are near enough."""
    member = np.tile(np.arange(7), 3000)
    cohort = {"family": np.arange(21000) // 7, "age": (member + 3) % 7, "event": member == 0, "time": 1 + member}
    drawn = Counter(nested_case_control(cohort, match="family", caliper={"age": 2}, controls=1, quiet=True).age)
    assert drawn.pop(3) == 3000 and set(drawn) == {1, 2, 4, 5}
    assert all(abs(count - 750) < 4 * np.sqrt(3000 * 3 / 16) for count in drawn.values())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_difference_equal_to_the_caliper_is_within_it(dtype):
    cohort = {"time": [1, 2, 2, 2], "event": [1, 0, 0, 0], "x": np.array([0.8, 0.7, 0.9, 0.91], dtype)}
    assert sorted(nested_case_control(cohort, caliper={"x": 0.1}, quiet=True).cohort_row) == [1, 2, 3]


@pytest.mark.parametrize("width", [30, timedelta(days=30), np.timedelta64(30, "D")])
def test_a_caliper_on_dates_is_in_days(width):
    cohort = {"time": [1, 2, 2, 2], "event": [1, 0, 0, 0], "drawn": ["01/03/2020", "31/01/2020", "01/04/2020", None]}
    with pytest.warns(StudyWarning, match="drawn is missing"):
        sets = nested_case_control(cohort, caliper={"drawn": width}, date_order="dmy", keep=[], quiet=True)
    assert sets.drawn.tolist() == ["01/03/2020", "31/01/2020"]


def test_a_set_gets_its_cases_value():
    cohort = {"time": [1, 2, 3], "cause": ["heart", "cancer", "alive"], "stage": [None, 2, 9], "x": [1, 2, 3]}
    options = {"event": "cause", "event_value": ["heart", "cancer"], "keep": "x", "quiet": True}
    sets = nested_case_control(cohort, from_case=["cause", "stage"], **options).sort_values(["stratum", "x"])
    assert sets.cause.tolist() == ["heart"] * 3 + ["cancer"] * 2
    assert sets.stage.fillna(0).tolist() == [0, 0, 0, 2, 2] and sets.x.tolist() == [1, 2, 3, 2, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"match": {"age": 2}}, "not a dict.*caliper="),
        ({"from_case": {"age": 2}}, "not a dict"),
        ({"from_case": "agee"}, "no column 'agee'"),
        ({"caliper": 2}, "takes a dict"),
        ({"caliper": {"agee": 2}}, "no column 'agee'"),
        *(({"caliper": {"age": width}}, "must be a number") for width in (-1, "2", np.nan, True, timedelta(2))),
        ({"caliper": {"event": 0}}, "only from other cases"),
        ({"caliper": {"age": 2}, "match": "age"}, "Keep one"),
        ({"caliper": {"bmi": 0}}, "widen the caliper"),
        ({"caliper": {"name": 1}}, "'name'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(DataError, match=message):
        nested_case_control(cohort_of(100).assign(name="Ann"), **options)


def test_the_flags(tmp_path):
    cohort_of(300).to_csv(cohort := tmp_path / "cohort.csv", index=False)
    command = ["nested-case-control", str(cohort), "--entry", "entry", "-o", str(tmp_path / "sets.csv")]
    assert CliRunner().invoke(main, [*command, "--caliper", "age=2", "--from-case", "day"]).exit_code == 0
    sets = pd.read_csv(tmp_path / "sets.csv")
    assert (sets.age - sets.groupby("stratum").age.transform("first")).abs().max() == 2
    assert (sets.groupby("stratum").day.nunique() == 1).all()
    for wrong in (["age"], ["age=old"], ["age=1", "--caliper", "age=2"]):
        assert "--caliper" in CliRunner().invoke(main, [*command, "--caliper", *wrong]).output


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "float64[pyarrow]"])
def test_controls_at_the_edge_are_kept_in_every_type_of_float(dtype):
    ages = pd.Series([30.1, 32.1, 28.1, 32.2, 30.7, 32.7, 28.7, None]).astype(dtype)
    cohort = pd.DataFrame({"time": [1, 2, 2, 2] * 2, "event": [1, 0, 0, 0] * 2, "age": ages, "site": np.arange(8) // 4})
    with pytest.warns(StudyWarning, match="age is missing"):
        sets = nested_case_control(cohort, controls="all", match="site", caliper={"age": 2}, quiet=True)
    assert sorted(sets.cohort_row) == [1, 2, 3, 5, 6, 7]
