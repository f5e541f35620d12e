from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from clogit import DataError, case_crossover, fit
from clogit.errors import StudyWarning
from clogit.studies import builder

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning")

SUMMER = ("2021-05-01", "2021-07-31")
JUNE = ("2021-06-01", "2021-06-30")


@pytest.fixture
def daily():
    days = pd.date_range("2021-05-01", "2021-07-31")
    return pd.DataFrame({"date": days, "x": days.day.astype(float)})


def events_on(*days, **columns):
    return pd.DataFrame({"date": list(days), **columns})


def by_loops(events, exposures, periods, every):
    """The strata for lags 0, 2 and -1 and the mean of lags 1 to 3, one day at a time."""
    series = {(row.site, row.date): row.x for row in exposures.itertuples()}

    def values(site, day):
        x = {lag: series.get((site, day - timedelta(lag)), np.nan) for lag in range(-1, 4)}
        return x[0], x[2], x[-1], (x[1] + x[2] + x[3]) / 3

    for number, (site, own, age) in enumerate(events.itertuples(index=False), 1):
        days = [own + timedelta(step * every) for step in range(-30, 31)]
        days = [day for day in days if day.month == own.month and periods[site][0] <= day <= periods[site][1]]
        days = [day for day in days if not np.isnan(values(site, day)).any()]
        if own in days and len(days) > 1:
            for day in days:
                yield number, int(day == own), str(day), site, f"{site} {day:%Y-%m}", *values(site, day), age


@pytest.mark.parametrize("every", [7, 1, 3])
@pytest.mark.parametrize("year", [1969, 2019])  # across the epoch, and a leap day
def test_strata_equal_those_built_by_loops(every, year):
    rng = np.random.default_rng(every + year)
    days = [date(year, 11, 20) + timedelta(n) for n in range(130)]
    exposures = pd.DataFrame([(site, day) for site in "abc" for day in days], columns=["site", "date"])
    exposures["x"] = np.where(rng.random(390) < 0.03, np.nan, rng.normal(size=390))
    events = exposures[["site", "date"]].sample(120, replace=True, random_state=1).assign(age=np.arange(120))
    exposures = exposures.sample(frac=0.95, random_state=2)
    periods = {"a": (days[15], days[90]), "b": (days[0], days[-1]), "c": (days[50], days[75])}
    before = events.copy(), exposures.copy()

    options = {"lags": [0, 2, -1], "averages": [(1, 3)], "period": periods, "every": every}
    frame = case_crossover(events, exposures, site="site", **options)

    names = ["stratum", "case", "date", "site", "site_month", "x", "x_lag2", "x_lead1", "x_lag1_3", "age"]
    expected = pd.DataFrame(by_loops(events, exposures, periods, every), columns=names)
    pd.testing.assert_frame_equal(frame.astype({"date": str, "site_month": str}), expected, check_dtype=False)
    assert frame.case.sum() + sum(frame.attrs["lost"].values()) == len(events)
    assert events.equals(before[0]) and exposures.equals(before[1])


def score_z(frame):
    """The score test of no effect of x, which is standard normal if there is none."""
    centred = frame.x - frame.groupby("stratum").x.transform("mean")
    return centred[frame.case == 1].sum() / np.sqrt((centred**2).groupby(frame.stratum).mean().sum())


def null_tests(recorded, sites, events, runs, **options):
    """Score tests of an exposure that peaks each summer and has no effect, with events on the `recorded` days."""
    rng, days = np.random.default_rng(0), pd.date_range("2019-01-01", "2021-12-31")
    season = np.tile(-10 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365), sites)
    exposures = pd.DataFrame({"site": np.repeat(range(sites), len(days)), "date": np.tile(days, sites)})
    for _ in range(runs):
        exposures["x"] = season + rng.normal(size=len(season))
        table = {"site": rng.integers(sites, size=events), "date": rng.choice(recorded.to_numpy(), events)}
        yield score_z(case_crossover(table, exposures, site="site", quiet=True, **options))


def summers(*years):
    return pd.DatetimeIndex(np.concatenate([pd.date_range(f"{year}-05-16", f"{year}-09-14") for year in years]))


@pytest.mark.parametrize("years", [[2020], [2019, 2020, 2021]])
def test_summer_events_keep_the_level_of_a_test_only_with_referents_inside_the_period(years):
    period = [(f"{year}-05-16", f"{year}-09-14") for year in years]
    inside = np.array(list(null_tests(summers(*years), 1, 3000, 60, period=period)))
    anywhere = np.array(list(null_tests(summers(*years), 1, 3000, 15, period=("2019-01-01", "2021-12-31"))))
    assert abs(inside.mean()) < 3 / np.sqrt(60)
    assert (abs(inside) > 1.96).mean() < 0.14  # 5%, plus three Monte Carlo errors
    assert (abs(anywhere) > 1.96).mean() > 0.9


def test_many_sites_with_few_events_show_no_false_effect():
    tests = null_tests(summers(2020), 60, 600, 25, period=("2020-05-16", "2020-09-14"))
    assert abs(np.mean(list(tests))) < 3 / np.sqrt(25)


def test_a_list_of_events_needs_a_period_even_with_one_on_every_day(daily):
    with pytest.raises(DataError, match=r"Give period=.*--period") as caught:
        case_crossover(daily[["date"]], daily)
    assert "2021" not in str(caught.value)  # the events' own dates are the biased choice


def counts_on(days, site="a", n=2):
    return pd.DataFrame({"site": site, "date": days, "n": n})


def from_counts(*tables, **options):
    """Strata from the `tables` of counts, with exposures on every day of three years."""
    days = pd.date_range("2019-01-01", "2021-12-31")
    air = pd.concat(pd.DataFrame({"site": site, "date": days, "x": days.day}) for site in "ab")
    return case_crossover(pd.concat(tables), air, site="site", count="n", quiet=True, **options)


DAYS = pd.date_range("2021-06-10", "2021-07-20")


@pytest.mark.parametrize(
    "tables",
    [
        [counts_on(DAYS)],
        [counts_on(DAYS[5:]), counts_on(DAYS[:-9], "b")],
        [counts_on(summers(2019, 2020, 2021))],
        [counts_on(summers(2019, 2021), n=np.arange(244) % 2)],
        [counts_on(DAYS.delete([3, 4, 30]), n=np.arange(38) % 3), counts_on(DAYS, "b")],
        [counts_on(DAYS, n=np.where(DAYS == "2021-06-20", np.nan, 2))],
        [counts_on(DAYS[::2]), counts_on(DAYS[1::2]), counts_on(DAYS[:9])],
    ],
    ids=["whole", "staggered sites", "summers", "summers with zeros", "zeros and gaps", "missing count", "subgroups"],
)
def test_counts_that_list_their_days_take_referents_from_those_days_alone(tables):
    frame, listed = from_counts(*tables, every=1), pd.concat(tables).dropna()
    assert set(zip(frame.site, frame.date, strict=True)) == set(zip(listed.site, listed.date, strict=True))
    assert frame.stratum_count[frame.case == 1].sum() == listed.n.sum()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([counts_on(DAYS.delete(3))], "site 'a' have no row for 2021-06-13"),
        ([counts_on(DAYS.drop("2021-06-30"))], "site 'a' have no row for 2021-06-30"),
        ([counts_on(DAYS, n=np.arange(41) % 2), counts_on(DAYS[::2], "b")], "site 'b' have no row for 2021-06-11"),
        ([counts_on(DAYS[::2]), counts_on(DAYS[::2], n=0)], "no row for 2021-06-11"),
        ([counts_on(DAYS[::2], n=[np.nan] + [1] * 20)], "no row for 2021-06-11"),
        ([counts_on(DAYS[:1]), counts_on(DAYS[9:10], "b")], "no referent day remains"),
    ],
    ids=["gap", "month's end", "zeros at another site", "zeros in a subgroup", "missing count", "one day a site"],
)
def test_counts_of_event_days_alone_need_a_period(tables, message):
    with pytest.raises(DataError, match=f"(?s){message}.*period="):
        from_counts(*tables)
    first = from_counts(*tables, period=SUMMER).query("stratum == stratum.min()")
    assert len(first) == 4  # June 2021 has four Thursdays and four Saturdays


def test_a_day_with_no_exposures_is_told_from_a_day_that_lacks_one(daily):
    exposures = daily.assign(z=daily.x.where(daily.date != "2021-06-03"))[daily.date != "2021-06-02"]
    frame = case_crossover(events_on("2021-06-02", "2021-06-03", "2021-06-04"), exposures, period=JUNE)
    assert frame.attrs["lost"] == {"no value of any exposure": 1, "no value of z": 1}


def test_losses_are_warned_of_with_their_rows(daily, capsys):
    exposures = daily[daily.date != "2021-06-09"].assign(site="a")
    events = events_on("2021-06-02", None, "2021-06-09", "2021-07-05", "2021-06-03", "2021-06-03")
    events["site"] = ["a", "a", "a", "a", "b", None]
    with pytest.warns(StudyWarning, match=r"Lost 1 event: no value of x \(row 3\)") as caught:
        frame = case_crossover(events, exposures, site="site", period=JUNE)
    assert caught[0].filename == __file__
    assert frame.date.dt.day.tolist() == [2, 16, 23, 30]
    assert frame.attrs["lost"] == {
        "the date is missing": 1,
        "the site is missing": 1,
        "no exposures at site 'b'": 1,
        "outside the period": 1,
        "no value of x": 1,
    }
    printed = capsys.readouterr().err
    assert "Kept 1 of 6 events, in 4 rows." in printed
    assert "Left out 1 referent row: no value of x." in printed


@pytest.mark.filterwarnings("error")
def test_the_suggested_call_needs_no_option_and_avoids_collinear_terms(daily, capsys):
    exposures = daily.rename(columns={"x": "pm 10"}).assign(holiday="no")
    options = {"lags": [0, 1], "averages": [(0, 1)], "same_day": "holiday", "period": SUMMER, "quiet": True}
    frame = case_crossover(events_on("2021-06-02", "2021-07-20"), exposures, **options)
    formula = "case ~ `pm 10_lag0_1` + holiday + strata(stratum)"
    assert frame.attrs["call"] == f'clogit.fit("{formula}", data)'
    assert "stratum_count" not in frame
    assert capsys.readouterr().err == ""


def test_one_site_and_month_cannot_be_clustered(daily):
    frame = case_crossover(events_on("2021-06-02", "2021-06-20"), daily, period=JUNE)
    assert frame.attrs["call"] == 'clogit.fit("case ~ x + strata(stratum)", data, cluster=False)'
    assert frame.attrs["fit_options"] == {"cluster": False}


@pytest.mark.parametrize(("name", "written"), [("n", ["n", "stratum_count"]), ("stratum_count", ["stratum_count"])])
def test_the_count_is_written_under_its_fixed_name(daily, name, written):
    frame = case_crossover(events_on("2021-06-02", "2021-06-03", **{name: [3, 5]}), daily, count=name, period=JUNE)
    assert list(frame) == ["stratum", "case", "date", *written, "site_month", "x"]
    assert frame[name].tolist() == frame.stratum_count.tolist() == [3] * 5 + [5] * 4


def test_daily_counts_stand_for_their_events(daily):
    daily["deaths"] = np.random.default_rng(0).poisson(1.5, len(daily)).astype(float)
    daily.loc[[0, 1], "deaths"] = 0  # the series, not its first death, starts the period
    daily.loc[40, "deaths"] = np.nan
    known = daily.dropna()
    listed = known.loc[known.index.repeat(known.deaths.astype(int)), ["date"]]
    one_by_one = case_crossover(listed, known[["date", "x"]], period=SUMMER)
    counted = case_crossover(daily, count="deaths")
    assert (
        counted.groupby(["date", "case"]).deaths.sum().to_dict() == one_by_one.value_counts(["date", "case"]).to_dict()
    )
    assert counted.attrs["fit_options"] == {"stratum_counts": "deaths", "cluster": "site_month"}
    first, second = (fit(data.attrs["formula"], data, **data.attrs["fit_options"]) for data in (counted, one_by_one))
    assert [*first.params, *first.bse] == pytest.approx([*second.params, *second.bse])


def test_sites_match_across_types_and_tables_across_libraries(daily, tmp_path):
    polars = pytest.importorskip("polars")
    daily.assign(station=7).rename(columns={"date": "day"}).to_csv(tmp_path / "air.csv", index=False)
    events = polars.DataFrame({"date": [date(2021, 6, 2)], "site": [7.0], "sex": ["f"]})
    names = {"site": "site", "exposure_site": "station", "exposure_date": "day"}
    frame = case_crossover(events, tmp_path / "air.csv", period=JUNE, **names)
    assert frame[["x", "sex"]].to_numpy().tolist() == [[day, "f"] for day in (2, 9, 16, 23, 30)]


@pytest.mark.parametrize(
    ("event_columns", "change", "options", "message"),
    [
        ({}, lambda daily: pd.concat([daily, daily]), {}, "two rows for 2021-05-01: row 1 and row 93.*site="),
        ({"city": "a"}, lambda daily: daily.assign(city="b"), {"lags": 1}, "two columns named 'city'.*site="),
        ({"city": "a"}, lambda daily: daily.assign(city="A"), {"site": "city"}, r"\('a'\) are not among.*\('A'\)"),
        ({"city": 1}, lambda daily: daily.assign(city=1), {"site": "city", "period": {2: JUNE}}, "no dates for"),
        ({}, lambda daily: daily.assign(x="low"), {"averages": [(0, 1)]}, "'low' at row 1.*averages= as a dict"),
        ({}, lambda daily: daily[["date"]], {}, "no exposure to take"),
        ({}, lambda daily: None, {}, "count="),
        ({"case": 1}, None, {}, "two columns named 'case'"),
        ({"n": 1.5}, None, {"count": "n"}, "1.5 at row 1"),
        ({}, None, {"exposure": "xx"}, "In the exposures: .*Did you mean 'x'"),
        ({}, None, {"date": "Date"}, "In the events: .*Did you mean 'date'"),
        ({}, None, {"period": ("2021-06-01", "2021-06-05")}, "(?s)no referent day remains.*period="),
        ({"stratum_count": 2}, None, {}, 'count="stratum_count"'),
        ({"stratum_count": 2, "n": 1}, None, {"count": "n"}, "two columns named 'stratum_count'"),
        ({}, None, {"period": JUNE[::-1]}, "first day and then its last"),
        ({}, None, {"period": "2021"}, "period must be"),
        ({}, None, {"period": {"a": JUNE}}, "site= must"),
        ({}, None, {"lags": 0.5}, "whole number"),
        ({}, None, {"averages": (0, 2)}, r"such as \[\(0, 2\)\]"),
        ({}, None, {"site": ["a", "b"]}, "site must be the name of one column"),
        ({}, None, {"every": 15}, "at most 14"),
    ],
)
def test_bad_input_is_refused(daily, event_columns, change, options, message):
    options = {"period": JUNE, **options}
    with pytest.raises(DataError, match=message):
        case_crossover(events_on("2021-06-02", **event_columns), change(daily) if change else daily, **options)


def test_dates_may_be_the_index(daily):
    frame = case_crossover(events_on("2021-06-02"), daily.set_index("date"), period=JUNE)
    assert frame.x.tolist() == [2, 9, 16, 23, 30]


def test_too_many_rows_are_refused(daily, monkeypatch):
    monkeypatch.setattr(builder, "MOST_ROWS", 4)
    with pytest.raises(DataError, match="would have 5 rows"):
        case_crossover(events_on("2021-06-02"), daily, period=JUNE)


def test_a_lagged_effect_is_recovered():
    rng, days = np.random.default_rng(0), pd.date_range("2019-01-01", "2021-12-31")
    x = rng.normal(size=len(days))
    daily = {"date": days, "x": x, "n": rng.poisson(100 * np.exp(0.1 * np.roll(x, 1) + days.month.to_numpy() / 12))}
    frame = case_crossover(daily, count="n", lags=[0, 1])
    estimates = fit(frame.attrs["formula"], frame, **frame.attrs["fit_options"]).params
    assert estimates.tolist() == pytest.approx([0, 0.1], abs=0.008)  # about three standard errors
