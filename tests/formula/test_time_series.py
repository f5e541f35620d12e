"""The formulas of a time-series regression: dates, long and cyclic splines, and strata that cross the calendar."""

import io

import numpy as np
import pandas as pd
import pytest
from samples import formula_sample, new_rows

import clogit
from clogit import DataError
from clogit.formula import lags
from clogit.formula.parser import parse_formula, resolve


def series(seed, days):
    rng, date, t = np.random.RandomState(seed), pd.date_range("2001-01-01", periods=days), np.arange(days)
    smog = (30 + 8 * rng.normal(size=days)).round(1)
    visits = rng.poisson(np.exp(2.5 + 0.2 * np.cos(t / 58.1) + 0.01 * smog))
    parts = {"year": date.year, "month": date.month, "dow": date.day_name()}
    return pd.DataFrame({"date": date, "t": t, **parts, "smog": smog, "visits": visits, "busy": visits > 16})


DAILY = series(13, 730)
FIRST_DAY = 31 * 365 + 8  # 2001-01-01, counted from 1970 with its leap days
DATES = {
    "datetime": lambda date: date,
    "date": lambda date: date.dt.date,
    "text": lambda date: date.dt.strftime("%Y-%m-%d"),
    "slashes": lambda date: date.dt.strftime("%Y/%m/%d"),
    "zone": lambda date: date.dt.tz_localize("Europe/Berlin"),
    "text with a zone": lambda date: date.dt.tz_localize("Europe/Berlin").astype(str),
    "arrow": lambda date: date.astype("date32[pyarrow]"),
    "period": lambda date: date.dt.to_period("D"),
}


def smog_effect(terms, data=DAILY):
    """Per 100 units. The values that it is held against are those of R's glm."""
    return 100 * clogit.fit(f"visits ~ smog + {terms}", data, family="quasipoisson", cluster=False).params["smog"]


def sample(terms, data=DAILY):
    return formula_sample(f"busy ~ {terms} + strata(dow)", data)


@pytest.mark.parametrize("kind", DATES)
def test_a_date_is_its_days_since_1970(kind):
    data = DAILY.assign(date=DATES[kind](DAILY.date).where(DAILY.t != 5))
    found = sample("as.numeric(date) + as.integer(date) + ns(date, df=3)", data)
    by_number = sample("ns(t, df=3)", DAILY.assign(t=DAILY.t.where(DAILY.t != 5)))
    columns, known = np.array(found.problem.columns), DAILY.t != 5
    assert found.account.rows_missing == 1
    np.testing.assert_array_equal(columns[:2, known], [FIRST_DAY + DAILY.t[known]] * 2)
    np.testing.assert_allclose(columns[2:, known], np.array(by_number.problem.columns)[:, known], atol=1e-12)
    np.testing.assert_array_equal(new_rows(found.design, {"date": ["2001-01-03"]}).columns, columns[:, [2]])


def test_times_and_durations_are_in_days():
    data = DAILY.assign(noon=(DAILY.date + pd.Timedelta(hours=12)).astype(str))
    columns = sample("as.numeric(noon) + as.numeric(date - date.min())", data).problem.columns
    np.testing.assert_array_equal(columns, [FIRST_DAY + DAILY.t + 0.5, DAILY.t])


def test_knots_at_dates():
    at_dates = sample("ns(date, knots=as.numeric(c('2001-02-01', '2002-01-01'))) + I(t > as.numeric('1970-01-09'))")
    at_days = sample("ns(t, knots=c(31, 365)) + I(t > 8)")
    np.testing.assert_allclose(at_dates.problem.columns, at_days.problem.columns, atol=1e-12)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_date_as_a_trend(as_file):
    def data():
        return io.StringIO(DAILY.to_csv(index=False)) if as_file else DAILY

    assert smog_effect("ns(date, df=14) + strata(dow)", data()) == pytest.approx(0.880000, abs=1e-5)
    assert smog_effect("as.numeric(date) + strata(dow)", data()) == pytest.approx(1.013338, abs=1e-5)


@pytest.mark.parametrize("term", ["ns(date, df=3)", "as.numeric(date)"])
def test_dates_that_do_not_start_with_the_year_need_their_format(term):
    data = DAILY.assign(date=DAILY.date.dt.strftime("%d/%m/%Y"))
    with pytest.raises(DataError, match="'01/01/2001' is not a date") as refusal:
        sample(term, data)
    remedy = str(refusal.value).partition("as in ")[2].rstrip(".")
    np.testing.assert_array_equal(
        sample(term.replace("date", remedy), data).problem.columns, sample(term).problem.columns
    )
    with pytest.raises(DataError, match="'2001-02-30' is not a date"):
        sample(term, DAILY.assign(date=DAILY.date.astype(str).where(DAILY.t != 9, "2001-02-30")))


@pytest.mark.parametrize(("spline", "effect"), [("ns(t, df=7 * 15)", 0.974707), ("bs(t, df=8 * 15)", 0.977237)])
def test_a_long_seasonal_spline(spline, effect):
    assert smog_effect(f"{spline} + strata(dow)", series(14, 5478)) == pytest.approx(effect, abs=1e-5)


@pytest.mark.parametrize("term", ["ns(t, df=2001)", "cr(t, df=2001)", "rcs(t, 2002)", "bs(t, knots=1:3000)"])
def test_a_spline_wider_than_a_design(term):
    with pytest.raises(DataError, match="limit is 2,000"):
        sample(term)


def test_a_spline_with_too_many_values():
    rows = np.arange(600_000)
    with pytest.raises(DataError, match="2,000 columns of 600,000 rows"):
        sample("ns(t, df=2000)", {"busy": rows % 2, "dow": rows // 2, "t": rows})


def test_wide_terms_without_a_factor_are_not_called_identifiers():
    with pytest.raises(DataError, match=r"2,600 columns.*fewer knots"):
        sample("ns(t, df=50) * ns(smog, df=50)")


def test_a_cross_basis_past_the_limit_is_not_built(monkeypatch):
    data = DAILY.join(pd.DataFrame({f"smog_lag{lag}": DAILY.smog.shift(lag) for lag in range(1, 301)}))
    monkeypatch.delattr(lags, "_distinct")
    with pytest.raises(DataError, match=r"2,107 columns, and the limit is 2,000\. Give it a few lag_knots"):
        sample("crossbasis(ns(smog, df=7), lags=300)", data)


def test_a_cyclic_spline_wraps_at_its_period():
    data = DAILY.assign(hour=DAILY.t % 12 * 2)
    with pytest.raises(DataError, match="needs its period") as refusal:
        sample("cc(hour, df=4)", data)
    design = sample(str(refusal.value).partition("as in ")[2].rstrip("."), data).design
    midnight, late, next_midnight = np.transpose(new_rows(design, {"hour": [0, 22, 24]}).columns)
    np.testing.assert_allclose(midnight, next_midnight, atol=1e-12)
    assert abs(midnight - late).max() > 0.1


@pytest.mark.parametrize(
    "strata", ["year:month:dow", "factor(year):(month:dow)", "year:month, dow", "(year + 0):month:dow"]
)
def test_colons_in_strata(strata):
    assert smog_effect(f"strata({strata})") == pytest.approx(1.098861, abs=1e-5)


def test_a_range_inside_strata_is_still_a_range():
    assert sample("smog + strata(month %in% 6:8)").account.strata == 14


def test_a_formula_without_strata():
    parsed = parse_formula("visits ~ smog")
    assert resolve(parsed, needs_strata=False).strata == ()
    with pytest.raises(DataError, match="no strata"):
        resolve(parsed)
