"""Lags by calendar day and site, in `add_lags`, in `case_crossover` and in their commands."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal
from suggestions import arguments, refusal

import clogit
from clogit.cli.main import main

NAN = np.nan
DAYS = pd.DataFrame(
    {
        "date": ["2020-01-04", "2020-01-02", "2020-01-01", "2020-01-02", None, "2020-01-03"],
        "city": ["a", "a", "a", "b", "a", "b"],
        "x": [4, 2, 1, 20, 9, 30],
    },
    index=list("uvwxyz"),
)
MONTH = pd.DataFrame({"date": pd.date_range("2020-05-01", "2020-06-30"), "t": range(61), "p": 1.0, "other": 7})
MONTH["n"] = (MONTH.date == "2020-06-10").astype(int)


def test_lags_follow_the_calendar_within_each_site():
    found = clogit.add_lags(DAYS, {"x": [1, 2, -1]}, site="city", averages={"x": [(0, 1)]})
    pd.testing.assert_frame_equal(found[list(DAYS)], DAYS)
    assert_array_equal(found.x_lag1, [NAN, 1, NAN, NAN, NAN, 20])
    assert_array_equal(found.x_lag2, [2, NAN, NAN, NAN, NAN, NAN])
    assert_array_equal(found.x_lead1, [NAN, NAN, 2, 30, NAN, NAN])
    assert_array_equal(found.x_lag0_1, [NAN, 1.5, NAN, NAN, NAN, 25])


def test_a_day_may_have_several_rows_and_any_type():
    groups = pd.concat([MONTH[:2]] * 2).assign(hot=lambda each: each.t == 0, sky=["dry", "wet"] * 2)
    found = clogit.add_lags(groups.set_index("date"), {"hot": 1, "sky": 1})
    assert found.hot_lag1.tolist() == [pd.NA, True] * 2
    assert found.sky_lag1.fillna("").tolist() == ["", "dry"] * 2


@pytest.mark.parametrize(
    ("data", "lags", "message"),
    [
        (DAYS, {"x": 1}, "two rows for 2020-01-02.*site="),
        (MONTH, 3, "column by column"),
        (MONTH, {"t": 1.5}, "whole number"),
        (MONTH, {"wind": 1}, "no column 'wind'"),
        (MONTH.assign(t_lag1=0), {"t": 2}, "two columns named 't_lag1'"),
    ],
)
def test_refusals(data, lags, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.add_lags(data, lags)


def test_each_exposure_has_its_own_lags():
    daily = MONTH.assign(p=MONTH.p.mask(MONTH.date == "2020-06-08"))  # which only a lag of 2 would need
    days = clogit.case_crossover(daily, count="n", lags={"t": 2, "p": [0, 1]}, quiet=True).sort_values("date")
    assert list(days.columns[-6:]) == ["t", "t_lag1", "t_lag2", "p", "p_lag1", "other"]
    assert days.t_lag2.tolist() == [31, 38, 45, 52]
    assert days.attrs["formula"] == "case ~ t + t_lag1 + t_lag2 + p + p_lag1 + strata(stratum)"


def test_columns_that_were_not_named_are_not_offered():
    unnamed = clogit.case_crossover(MONTH, count="n", quiet=True).attrs
    assert "EXPOSURE" in unnamed["call"] and unnamed["formula"] == "case ~ strata(stratum)"


def test_the_methods_paragraph_speaks_of_referent_days(tmp_path):
    rng = np.random.default_rng(0)
    days = clogit.case_crossover(MONTH.assign(n=2, t=rng.random(61)), count="n", exposure="t", quiet=True)
    clogit.fit("case ~ t + strata(stratum)", days, cluster=False).report(tmp_path / "page.html")
    methods = (tmp_path / "page.html").read_text("utf-8").partition("<h2>Methods")[2]
    assert "time-stratified case-crossover" in methods and "control" not in methods
    assert f"122 events and {2 * (len(days) - 61)} referent days" in methods


@pytest.mark.parametrize("command", [["add-lags"], ["case-crossover", "--count", "n"]])
def test_the_commands(command):
    arguments = [*command, "-", "--lags", "t", "2", "--lags", "p", "1,"]
    result = CliRunner().invoke(main, arguments, MONTH.to_csv(index=False), catch_exceptions=False)
    row = pd.read_csv(io.StringIO(result.stdout)).set_index("date").loc["2020-06-10"]
    assert row[["t", "t_lag1", "t_lag2", "p_lag1"]].tolist() == [40, 39, 38, 1]


@pytest.mark.parametrize(
    ("spacing", "unit"),
    [
        ("h", "hour"),
        ("7D", "week"),
        ("W-SUN", "week"),
        ("MS", "month"),
        ("ME", "month"),
        ("QE", "quarter"),
        ("YS", "year"),
    ],
)
def test_a_series_that_is_not_daily_is_refused_with_its_unit(spacing, unit):
    series = pd.DataFrame({"date": pd.date_range("1969-01-01", periods=12, freq=spacing), "rain": range(12)}).drop(5)
    for asked in ({"lags": {"rain": 2}}, {"averages": {"rain": [(0, 2)]}}):
        advised = arguments(refusal(clogit.add_lags, series, **asked), 'unit="')
        assert advised == {"unit": unit}
    found = clogit.add_lags(series[::-1], {"rain": 1}, **advised)[::-1]
    assert_array_equal(found.rain_lag1, [NAN, 0, 1, 2, 3, NAN, 6, 7, 8, 9, 10])


@pytest.mark.parametrize(
    "dates",
    [
        ["2019-12", "2020-01", "2020-03"],
        [201912, 202001, 202003],
        ["2019Q4", "2020Q1", "2020Q3"],
        [2019, 2020, 2022],
        pd.PeriodIndex(["2019-12", "2020-01", "2020-03"], freq="M"),
    ],
)
def test_periods_that_name_no_day(dates):
    series = pd.DataFrame({"date": dates, "x": [1, 2, 3]})
    advised = arguments(refusal(clogit.add_lags, series, {"x": 1}), 'unit="')
    assert_array_equal(clogit.add_lags(series, {"x": 1}, **advised).x_lag1, [NAN, 1, NAN])


def test_one_weekly_site_among_daily_ones_is_refused_by_name():
    sites = pd.concat([MONTH.assign(city="a"), MONTH[::7].assign(city="b"), MONTH.assign(city="c")])
    assert "rows of site b are mostly 7 days apart" in refusal(clogit.add_lags, sites, {"t": 1}, site="city")
    assert clogit.add_lags(sites, {"t": [7]}, site="city").query("city == 'b'").t_lag7.count() == len(MONTH[::7]) - 1


def test_rows_every_third_day_and_weeks_with_a_stray_day():
    series = MONTH[::3]
    advised = arguments(refusal(clogit.add_lags, series, {"t": 1}), "lags={")
    assert_array_equal(clogit.add_lags(series, **advised).t_lag3[:3], [NAN, 0, 3])
    dates = pd.date_range("2001-01-01", periods=53, freq="7D").append(pd.date_range("2002-01-01", periods=9, freq="7D"))
    assert "mostly 7 days apart" in refusal(clogit.add_lags, {"date": dates, "x": range(62)}, {"x": 1})


def test_weeks_start_on_monday_and_hours_ignore_the_change_of_clocks():
    weeks = {"date": ["2024-01-07", "2024-01-08", "2024-01-21"], "x": [1, 2, 3]}  # Sunday, Monday, Sunday
    assert_array_equal(clogit.add_lags(weeks, {"x": 1}, unit="week").x_lag1, [NAN, 1, 2])
    hours = pd.DataFrame({"date": pd.date_range("2021-10-31", periods=5, freq="h", tz="Europe/London"), "x": range(5)})
    for form in (hours, io.StringIO(hours.to_csv(index=False))):
        assert_array_equal(clogit.add_lags(form, {"x": 1}, unit="hour").x_lag1, [NAN, 0, 1, 2, 3])


def test_fill_is_only_for_the_days_before_each_series():
    found = clogit.add_lags(DAYS, {"x": [1, 2, -1]}, site="city", averages={"x": [(0, 1)]}, fill=0)
    assert_array_equal(found.x_lag1, [NAN, 1, 0, 0, NAN, 20])
    assert_array_equal(found.x_lag2, [2, 0, 0, 0, NAN, 0])
    assert_array_equal(found.x_lead1, [NAN, NAN, 2, 30, NAN, NAN])
    assert_array_equal(found.x_lag0_1, [NAN, 1.5, 0.5, 10, NAN, 25])


def test_fill_by_column_keeps_each_type():
    days = MONTH[:2].assign(hot=[True, False], sky=pd.Categorical(["wet", "dry"], ["wet", "dry"]))
    found = clogit.add_lags(days, {"hot": 1, "sky": 1, "t": 1}, fill={"hot": 0, "sky": "none"})
    assert (found.hot_lag1.tolist(), found.hot_lag1.dtype) == ([False, True], "boolean")
    assert (found.sky_lag1.tolist(), list(found.sky_lag1.cat.categories)) == (["none", "wet"], ["wet", "dry", "none"])
    assert_array_equal(found.t_lag1, [NAN, 0])
    for options, message in [
        ({"fill": 0}, "'sky', which needs text"),
        ({"fill": {"t": 0}}, "not among the lagged columns"),
        ({"unit": "weeks"}, "unit must be one of"),
        ({"unit": "month"}, "two rows in one month.*shorter unit="),
    ]:
        assert re.search(message, refusal(clogit.add_lags, days, {"sky": 1}, **options))


def test_the_flags_for_unit_and_fill():
    weeks = pd.DataFrame({"date": pd.date_range("2001-01-01", periods=6, freq="7D"), "rain": range(1, 7)}).to_csv()
    line = ["add-lags", "-", "--lags", "rain", "1", "--fill", "0"]
    advised = re.search(r"--unit \w+", CliRunner().invoke(main, line, weeks).stderr)[0]
    result = CliRunner().invoke(main, [*line, *advised.split()], weeks)
    assert pd.read_csv(io.StringIO(result.stdout)).rain_lag1.tolist() == [0, 1, 2, 3, 4, 5]


def test_an_empty_column_of_sites_is_named():
    empty, period = MONTH.assign(city=NAN), ("2020-05-01", "2020-06-30")
    assert "column 'city' is empty" in refusal(clogit.add_lags, empty, {"t": 1}, site="city")
    for in_events, in_exposures, where in ((NAN, NAN, "events"), ("", "a", "events"), ("a", None, "exposures")):
        events, exposures = {"date": ["2020-06-10"], "city": [in_events]}, MONTH.assign(city=in_exposures)
        message = refusal(clogit.case_crossover, events, exposures, site="city", period=period)
        assert message.startswith(f"In the {where}: column 'city' is empty")
