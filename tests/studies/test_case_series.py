"""Case series from records, against a calendar that is filled in day by day, and against R."""

import io
from collections import Counter
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from suggestions import code, refusal

import clogit
from clogit.cli.main import main

ITP = Path(__file__).parents[2] / "examples" / "data" / "itp_simulated.csv"
MMR = {"event": "itp", "windows": {"mmr": [(0, 14), (15, 28), (29, 42)]}, "ages": [427, 488, 549, 610, 671]}
FORMULA = "events ~ mmr + age + offset(log(days)) + strata(stratum)"
COURSES = {
    "windows": {"drug": [(-7, -1), (0, 0), (3, 9), (10, None)], "shot": [(1, 30)]},
    "until": {"drug": "stopped"},
    "washout": {"drug": [(1, 5), (8, 20)]},
}
ONE = {"id": [1], "start": [1], "end": [100], "event": [45], "drug": [40], "stopped": [60]}


def series(records, **options):
    return clogit.case_series(records, quiet=True, **{"windows": {"drug": [(0, 13)]}, **options})


def records(seed, people=40):
    """Courses overlap, nest, and start before or after the observation. Events and exposures repeat."""
    rng = np.random.default_rng(seed)
    person = rng.permutation(np.arange(people).repeat(rng.integers(1, 7, people)))
    start, length, born = rng.integers(-50, 50, people), rng.integers(1, 150, people), rng.integers(-90, -50, people)
    table = pd.DataFrame({"id": person, "start": start[person], "end": (start + length - 1)[person]})
    table["born"], table["event"] = born[person], start[person] + rng.integers(length[person])
    for name in ("drug", "shot"):
        table[name] = np.where(rng.random(len(table)) < 0.8, table.start + rng.integers(-40, 170, len(table)), np.nan)
    return table.assign(stopped=table.drug + rng.geometric(0.03, len(table)) - 1)


def day_by_day(table, ages, periods):
    """Days and events, by person and by the numbers of the age, period and two windows."""
    days, events = Counter(), Counter()
    for person, own in table.groupby("id"):
        drug, shot = {}, {}
        for began, stopped in sorted(own[["drug", "stopped"]].dropna().astype(int).to_numpy().tolist()):
            for level, (first, last) in enumerate(COURSES["windows"]["drug"], 1):
                drug |= {day: level for day in range(began + first, stopped + 1) if last is None or day <= began + last}
            for level, (first, last) in enumerate(COURSES["washout"]["drug"], 5):
                drug |= dict.fromkeys(range(stopped + first, stopped + last + 1), level)
        for given in own.shot.dropna().astype(int):
            shot |= dict.fromkeys(range(given + 1, given + 31), 1)
        for day in range(own.start.iloc[0], own.end.iloc[0] + 1):
            bands = sum(day - own.born.iloc[0] >= cut for cut in ages), sum(day >= cut for cut in periods)
            cell = person, *bands, drug.get(day, 0), shot.get(day, 0)
            days[cell] += 1
            events[cell] += day in own.event.to_numpy()
    return dict(days), dict(events)


@pytest.mark.parametrize("seed", range(4))
def test_against_a_calendar(seed):
    table, ages, periods = records(seed), [60, 100, 101, 180], [0, 75]
    built = series(table, **COURSES, ages=ages, birth="born", periods=periods)
    cells = built.groupby([built.id, *(built[name].cat.codes for name in ("age", "period", "drug", "shot"))])
    assert (cells.days.sum().to_dict(), cells.events.sum().to_dict()) == day_by_day(table, ages, periods)


def test_a_course_by_hand():
    built = series(
        ONE, windows={"drug": [(15, None), (-5, -1), (0, 14)]}, until={"drug": "stopped"}, washout={"drug": [(1, 91)]}
    )
    assert built[["first_day", "days", "events", "drug"]].to_numpy().tolist() == [
        [1, 34, 0, "baseline"],
        [35, 5, 0, "days -5 to -1"],
        [40, 15, 1, "days 0 to 14"],
        [55, 6, 0, "days 15 to stop"],
        [61, 40, 0, "washout days 1 to 91"],
    ]


def test_a_risk_that_lasts_to_the_end():
    table = {"id": [1, 2, 3], "start": [1] * 3, "end": [100] * 3, "event": [45] * 3, "drug": [40, None, 103]}
    built = series(table, windows={"drug": [(-5, -1), (0, None)]}, until={"drug": "end"})
    assert built.days.tolist() == [34, 5, 61, 100, 97, 3]


@pytest.mark.parametrize("spell", [lambda d: d, lambda d: d.dt.strftime("%d %b %Y"), lambda d: d.dt.strftime("%Y%m%d")])
def test_dates_give_the_same_intervals(spell):
    table, origin = records(5), pd.Timestamp("2020-01-01")
    dated = table.assign(**{name: spell(origin + table[name] * pd.Timedelta(days=1)) for name in table.columns[1:]})
    want = series(table, **COURSES, ages=[63, 140], birth="born", periods=[31])
    got = series(dated, **COURSES, ages=[9, 20], age_unit="week", birth="born", periods=["2020-02-01"])
    assert got.first_day.tolist() == (origin + pd.to_timedelta(want.first_day, "D")).tolist()
    assert got.events.equals(want.events) and got.age.cat.codes.equals(want.age.cat.codes)
    assert got.period.cat.categories.tolist() == ["before 2020-02-01", "from 2020-02-01"]
    by_dates = series(dated.drop(columns="born"), **COURSES, ages=[pd.Timestamp("2020-02-01")])
    assert by_dates.days.equals(series(table, **COURSES, ages=[31]).days)


@pytest.fixture(scope="module")
def intervals():
    return series(ITP, **MMR)


def test_the_fit_agrees_with_gnm_and_its_tables_count_days(intervals, tmp_path):
    fit = clogit.fit(FORMULA, intervals, family="poisson", cluster=False)
    assert_allclose(fit.params.iloc[:3], [0.58930699643, 1.57104421998, 1.08392184904], rtol=1e-7)
    assert_allclose(fit.bse.iloc[:3], [0.40981531470, 0.29090381764, 0.35736905203], rtol=1e-6)
    want = intervals.groupby("mmr", observed=True)[["events", "days"]].sum().to_numpy().tolist()
    fit.save(tmp_path / "fit.json")
    remote = clogit.fit(FORMULA, dd.from_pandas(intervals, 3), family="poisson", cluster=False)
    for each in (fit, clogit.load(tmp_path / "fit.json"), remote):
        assert each.rate_ratios()[["events", "days"]].to_numpy().tolist()[:4] == want
    assert "Person-days" in fit.rate_ratios().to_markdown() and "Person-days" in str(clogit.table(fit))
    assert clogit.subgroups(fit, "mmr", intervals.stratum % 2).tidy()["days"].unique().sum() == intervals.days.sum()
    fit.report(tmp_path / "report.html")
    assert "self-controlled case series" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("stratum", "family"), [("stratum", "poisson"), ("id", "quasipoisson"), ("stratum", "logit")])
def test_a_fit_without_an_offset_is_refused(intervals, stratum, family):
    formula = f"events ~ mmr + age + strata({stratum})"
    for data in (intervals, io.StringIO(intervals.to_csv()), pl.from_pandas(intervals), dd.from_pandas(intervals, 2)):
        message = refusal(clogit.fit, formula, data, family=family)
    advised = clogit.fit(f"{formula} + {code(message, 'offset(')}", intervals, family="poisson")
    assert advised.params.iloc[1] == pytest.approx(1.57104421998)


def test_the_command_and_a_text_file_keep_the_reference(tmp_path):
    table, output = records(6, people=300), tmp_path / "intervals.csv"
    table.to_csv(tmp_path / "records.csv", index=False)
    flags = "--windows drug -7 -1 --windows drug 0 0 --windows drug 3 9 --windows drug 10 stop --windows shot 1 30 "
    flags += "--until drug stopped --washout drug 1 5 --washout drug 8 20 --ages 60,100 --birth born --periods 75"
    run = CliRunner().invoke(main, ["case-series", str(tmp_path / "records.csv"), "-o", str(output), *flags.split()])
    data = series(table, **COURSES, ages=[60, 100], birth="born", periods=[75])
    assert f"'{data.attrs['formula']}' --family=poisson" in run.output
    from_file = clogit.fit(data.attrs["formula"], output, family="poisson")
    assert from_file.params.to_dict() == pytest.approx(eval(data.attrs["call"]).params.to_dict())


def test_what_is_lost_and_what_is_carried():
    table = pd.DataFrame(
        [
            ("a", 1, 100, 45, 40, "f", 1),
            ("a", None, None, 45, 70, None, 2),
            ("a", 1, 100, 101, 90, "f", 2),
            ("b", 1, 100, None, 10, "m", 1),
            ("c", None, 100, 5, 10, "m", 1),
            (None, 1, 100, 5, 10, "m", 1),
            ("d", 1, 100, 100, None, "m", 1),
        ],
        columns=["id", "start", "end", "event", "drug", "sex", "dose"],
    )
    with pytest.warns(clogit.StudyWarning, match=r"Lost 1 event: event is not within start to end \(row 3\)"):
        built = series(table)
    assert built.attrs["lost"] == {"id is missing": 1, "start is missing": 1, "event is not within start to end": 1}
    assert all(words in built.attrs["report"] for words in ("Kept 2 of 5 events", "2 people with no event", "'dose'"))
    assert list(built) == ["stratum", "events", "days", "first_day", "drug", "id", "sex"]
    assert built.groupby(["stratum", "id", "sex"]).events.sum().to_dict() == {(1, "a", "f"): 1, (4, "d", "m"): 1}
    assert built.days[built.drug != "baseline"].tolist() == [14, 14, 11]


@pytest.mark.parametrize(("changes", "options"), [({"drug": [400]}, {}), ({}, {"ages": [200]})])
def test_a_window_or_cut_that_meets_nobody_warns(changes, options):
    with pytest.warns(clogit.StudyWarning, match="within any case's observation"):
        assert "age" not in series(ONE | changes, **options).attrs["formula"]


COURSE = {"windows": {"drug": [(0, None)]}, "until": {"drug": "stopped"}}
TWO = {name: values * 2 for name, values in ONE.items()}
DATED = {"id": [1], "start": ["2020-01-01"], "end": ["2020-12-31"], "event": ["2020-03-01"], "drug": ["2020-02-01"]}


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (ONE, {"windows": [(0, 14)]}, "by column of exposure days"),
        (ONE, {"windows": {"drug": (0, 14)}}, "list of .first day, last day."),
        (ONE, {"windows": {"drug": [(14, 0)]}}, "list of .first day, last day."),
        (ONE, {"windows": {"drug": [(0, 14), (14, 28)]}}, "overlap"),
        (ONE, {"windows": {"drug": [(0, None)]}}, "until="),
        (ONE, {"washout": {"drug": [(1, 9)]}}, "until="),
        (ONE, {"until": {"pill": "stopped"}}, "'pill', which is not among"),
        (ONE, COURSE | {"washout": {"drug": [(0, 9)]}}, "day 1 or later"),
        (ONE | {"stopped": [None]}, COURSE, "'stopped' is missing"),
        (ONE | {"stopped": [20]}, COURSE, "not a length of time"),
        (ONE | {"end": [0]}, {}, "'end' is 0 in row 1, which is before"),
        (ONE | {"event": [45.5]}, {}, "45.5 in row 1.*whole"),
        (ONE | {"event": [1]}, {}, "only 0 and 1"),
        (ONE | {"event": [500]}, {}, "No event is left"),
        (ONE | {"id": [None]}, {}, "'id' is empty"),
        (ONE | {"drug": ["2020-01-31"]}, {}, "'drug' holds dates and 'start' holds numbers"),
        (ONE | {"age": [3]}, {"ages": [50]}, "two columns named 'age'"),
        (ONE, {"ages": [50, 20]}, "must rise"),
        (ONE, {"ages": 50}, "takes a list"),
        (ONE, {"birth": "start"}, "Give ages="),
        (ONE, {"periods": ["2020-01-31"]}, "times are numbers"),
        (ONE, {"date_order": "dmy"}, "no dates"),
        (DATED, {"ages": [50]}, "birth="),
        (TWO | {"end": [100, 90]}, {}, "id = 1 has two values of 'end': 100 in row 1 and 90 in row 2"),
        (TWO | {"dose": [1, 2]}, {"keep": "dose"}, "two values of 'dose'"),
    ],
)
def test_refusals(table, options, words):
    with pytest.raises(clogit.DataError, match=words):
        series(table, **options)


def test_a_table_has_no_trend_across_the_windows():
    intervals = series(ITP, **MMR)
    assert "trend" not in str(clogit.table(clogit.fit(FORMULA, intervals, family="poisson")))
    intervals["age"] = intervals.age.cat.as_ordered()
    rows = str(clogit.table(clogit.fit(FORMULA, intervals, family="poisson"))).splitlines()
    assert sum(row.strip().startswith("p for trend  ") for row in rows) == 1


def test_calculated_ages_are_named_without_rounding_error():
    assert series(ONE, ages=[0.1 * 3 * 101, 70.0]).age.cat.categories.tolist() == [
        "before 30.3",
        "from 30.3",
        "from 70",
    ]
