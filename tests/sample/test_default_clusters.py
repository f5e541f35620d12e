"""Counts are clustered by default: on their strata, or on the calendar months of a daily series."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import clogit
from clogit.cli.main import main
from clogit.families import family_named
from clogit.sample.default_clusters import outline_of
from clogit.sample.options import Options
from clogit.sample.sample import prepare
from clogit.sample.source import from_formula

pytestmark = pytest.mark.filterwarnings("error::clogit.StudyWarning")

FORMULA, MONTHS = "y ~ x + strata(s)", "calendar months of date"


@pytest.fixture
def daily():
    rng, date = np.random.default_rng(0), pd.date_range("2020-01-01", "2020-10-31")
    frame = pd.DataFrame({"date": date, "month": date.month, "s": date.month * 7 + date.day_of_week})
    return frame.assign(x=rng.normal(size=len(date)), y=rng.poisson(5, len(date)), dow=date.day_of_week, one=1)


def fit(data, formula=FORMULA, **options):
    return clogit.fit(formula, data, **{"family": "quasipoisson"} | options)


def sample_of(data, formula=FORMULA, **options):
    return prepare(from_formula(formula, data, Options(family_named("poisson"), **options)))


def clusters_of(result):
    return result.estimates.options.described("cluster")


def as_file(frame):
    return io.StringIO(frame.to_csv(index=False))


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_a_panel_is_clustered_on_its_strata(family):
    """The values are CR2's for the Poisson regression with an intercept for each stratum."""
    y = np.ravel([[0, 2, 5], [3, 1, 9], [1, 0, 0], [4, 12, 6], [0, 0, 3], [7, 2, 4]])
    z = np.ravel([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 1]])
    result = clogit.fit_arrays(y, np.c_[np.tile([0, 1, 2], 6), z], np.arange(6).repeat(3), family=family)
    assert_allclose([*result.params, *result.bse], [0.34504009, -0.30936234, 0.29017571, 0.5873], rtol=1e-6)
    assert "6 clusters (the strata)" in " ".join(str(result.summary()).split())
    assert result.estimates.options.supports("likelihood")


DATES = {
    "times": lambda d: d,
    "late in the day, in a zone": lambda d: d.assign(date=(d.date + pd.Timedelta("23h")).dt.tz_localize("US/Hawaii")),
    "Python's": lambda d: d.assign(date=d.date.dt.date),
    "periods": lambda d: d.assign(date=d.date.dt.to_period("D")),
    "text": lambda d: d.assign(date=d.date.dt.strftime("%Y/%m/%d 12:00")),
    "numbers": lambda d: d.assign(date=d.date.dt.strftime("%Y%m%d").astype(float)),
    "categories": lambda d: d.astype({"date": "category"}),
    "Arrow's": lambda d: pa.Table.from_pandas(d.assign(date=d.date.dt.date)),
    "a file": as_file,
    "a file with days first": lambda d: as_file(d.assign(date=d.date.dt.strftime("%d/%m/%Y"))),
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("spell", DATES.values(), ids=DATES)
def test_a_daily_series_is_clustered_on_months(daily, spell):
    result = fit(spell(daily))
    assert clusters_of(result) == MONTHS and not result.notes
    assert_allclose(result.bse, fit(daily, cluster="month").bse)


def test_a_month_takes_in_all_age_groups(daily):
    twice = pd.concat([daily.assign(age=0), daily.assign(age=1)])
    assert_allclose(fit(twice, f"{FORMULA} + strata(age)").bse, fit(daily).bse)


@pytest.mark.parametrize(
    ("strata", "copies", "rows", "want"),
    [
        ("dow", 1, None, MONTHS),
        ("one", 1, None, MONTHS),
        ("one", 2, None, MONTHS),
        ("dow", 2, None, "the strata"),
        ("s", 1, 31, "the strata"),
        ("one", 1, 31, None),
    ],
)
def test_which_tables_are_daily_series(daily, strata, copies, rows, want):
    sample = sample_of(pd.concat([daily[:rows]] * copies), f"y ~ x + strata({strata})")
    assert sample.options.described("cluster") == want


@pytest.mark.parametrize("cluster", [None, "month"])
def test_clusters_may_cut_across_strata(daily, cluster):
    clusters = sample_of(daily, "y ~ x + strata(dow)", cluster=cluster).clusters
    assert clusters.of_row.tolist() == (daily.month - 1).tolist() and len(clusters.design_stratum) == 10


def test_the_outlines_of_parts_add_up(daily):
    def outline(rows):
        sample = sample_of(rows, "y ~ x + strata(dow)")
        return outline_of(sample.problem.strata, sample.screened.days, None)

    early, late = outline(daily[daily.dow < 3]), outline(daily[daily.dow >= 3])
    assert (early + late).is_daily_series and (early + late).strata == 7
    assert not (early + early).is_daily_series


JUNK = {
    "words": lambda d: d.assign(date="soon"),
    "day numbers": lambda d: d.assign(date=d.index + 1700),
    "a gap": lambda d: d.assign(date=d.date.mask(d.index == 3)),
    "a spreadsheet's error": lambda d: as_file(d.assign(date="#REF!")),
    "two columns": lambda d: pd.concat([d, d.date], axis=1),
    "lists": lambda d: d.assign(date=[[1]] * len(d)),
}


@pytest.mark.parametrize("spoil", JUNK.values(), ids=JUNK)
def test_dates_that_cannot_be_read_cost_no_row(daily, spoil):
    result = fit(spoil(daily))
    assert_allclose(result.bse, fit(daily, cluster="s").bse)
    assert "date was not used" in result.notes[0]


def test_single_events_keep_the_models_variance():
    sets = clogit.simulate.matched_sets(50, controls=3)
    formula = "y ~ x1 + strata(stratum)"
    assert_allclose(fit(sets, formula, family="poisson").bse, clogit.fit(formula, sets).bse)
    assert clusters_of(fit(sets, formula)) == "the strata"


def test_a_single_stratum_without_dates_has_pearsons_dispersion(daily):
    result = fit(daily.drop(columns="date"), "y ~ x + strata(one)")
    assert_allclose(result.bse, fit(daily, "y ~ x + strata(one)", cluster=False).bse)
    assert "single stratum" in result.notes[0]


def test_firth_says_what_it_assumes(daily):
    result = fit(daily, family="poisson", method="firth")
    assert clusters_of(result) is None and "assumes independent counts" in result.notes[0]


def test_one_heat_wave_is_warned_of(daily):
    daily["wave"] = daily.date.between("2020-07-10", "2020-07-14")
    for run in (lambda: fit(daily, f"{FORMULA} + wave"), lambda: clogit.scan(FORMULA, daily, "wave", family="poisson")):
        with pytest.warns(clogit.StudyWarning, match="^wave: no interval.*cluster=False") as caught:
            run()
        assert [each.filename for each in caught] == [__file__]
    assert fit(daily, f"{FORMULA} + wave", cluster=False).bse.notna().all()


@pytest.mark.parametrize("rows", [305, 31], ids=["complete", "known in one month"])
def test_a_scan_has_the_clusters_of_each_fit(daily, rows):
    daily["x"] = daily.x[:rows]
    row, single = clogit.scan("y ~ strata(s)", daily, ["x"], family="quasipoisson").iloc[0], fit(daily)
    assert_allclose([row.std_error, row.p_value], [single.bse["x"], single.tidy(method="wald").p_value.item()])


@pytest.mark.parametrize("test", ["lr", "score"])
def test_a_scans_test_by_name_assumes_independence(daily, test):
    named, plain = (
        clogit.scan("y ~ strata(s)", daily, ["x"], family="poisson", test=test, cluster=each) for each in (None, False)
    )
    assert named.p_value.item() == plain.p_value.item()
    assert "assumes independent counts" in named.notes[0] and not plain.notes


def test_the_command(daily, tmp_path):
    daily.to_csv(tmp_path / "days.csv", index=False)
    arguments = ["fit", str(tmp_path / "days.csv"), FORMULA, "--family", "poisson"]
    assert MONTHS in " ".join(CliRunner().invoke(main, arguments).output.split())
    plain = CliRunner().invoke(main, [*arguments, "--no-cluster"])
    assert plain.exit_code == 0 and "CR2" not in plain.output
