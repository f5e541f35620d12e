"""A lagged outcome, an opt-out with blank attributes, and an offset without its log."""

import numpy as np
import pandas as pd
import pytest

import clogit

pytestmark = pytest.mark.filterwarnings("error::clogit.StudyWarning")

FORMULA = "y ~ before + x + strata(person)"
WARNING = "'?before'? equals the outcome of the stratum's previous row"


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"person": np.arange(80).repeat(6), "year": np.tile(np.arange(6), 80)})
    frame["y"], frame["x"] = rng.integers(0, 2, (2, len(frame)))
    return frame.assign(before=frame.groupby("person").y.shift())


def on_dask(formula, frame):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    with dask.config.set(scheduler="threads"):
        return clogit.fit(formula, dd.from_pandas(frame.reset_index(drop=True), 3))


SPELLINGS = {
    "first years missing": lambda d: d,
    "first years filled": lambda d: d.fillna(0),
    "first years dropped": lambda d: d.dropna(),
    "boolean": lambda d: d.assign(before=d.before == 1),
    "the opposite": lambda d: d.assign(before=1 - d.before),
    "sorted by year": lambda d: d.sort_values("year", kind="stable"),
    "shuffled": lambda d: d.sample(frac=1, random_state=0),
    "reversed, without first years": lambda d: d.dropna()[::-1],
    "the opposite, shuffled": lambda d: d.assign(before=1 - d.before).sample(frac=1, random_state=0),
    "some outcomes missing": lambda d: d.assign(y=d.y.mask(d.index % 17 == 0)),
}


@pytest.mark.parametrize("fit", [clogit.fit, on_dask])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_lagged_outcome_is_warned_of_and_noted(panel, spell, fit):
    with pytest.warns(clogit.StudyWarning, match=WARNING) as caught:
        result = fit(FORMULA, spell(panel))
    [warning] = caught
    assert str(warning.message) in result.notes
    assert "previous row" in " ".join(str(result.summary()).split())


ENTRY_POINTS = {
    "fit": lambda d: clogit.fit(FORMULA, d),
    "dask": lambda d: on_dask(FORMULA, d),
    "arrays": lambda d: clogit.fit_arrays(d.y, d[["before", "x"]], d.person),
    "exact": lambda d: clogit.exact(FORMULA, d, "x"),
    "path": lambda d: clogit.penalized_path(FORMULA, d, alphas=0.01),
    "scan": lambda d: clogit.scan("y ~ before + strata(person)", d, ["x"]),
    "replication": lambda d: clogit.replication_path(FORMULA, d, 1),
    "estimator": lambda d: clogit.ConditionalLogit().fit(d[["before", "x"]], d.y, d.person).result_,
}


@pytest.mark.parametrize("entry", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
def test_every_entry_point_warns_at_the_callers_line(panel, entry):
    with pytest.warns(clogit.StudyWarning, match=WARNING) as caught:
        notes = entry(panel).notes
    assert [warning.filename for warning in caught] == [__file__]
    assert str(caught[0].message) in notes


def all_but_one(panel):
    return panel.assign(before=panel.before.mask(panel.index >= len(panel) - 5, panel.y))


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(before=d.groupby("person").x.shift()),
        lambda d: d.assign(before=np.random.default_rng(1).permutation(d.before)),
        all_but_one,
    ],
    ids=["a lagged covariate", "chance", "all strata but the last"],
)
@pytest.mark.parametrize("fit", [clogit.fit, on_dask])
def test_other_columns_pass_in_silence(panel, change, fit):
    assert fit(FORMULA, change(panel)).notes == []


def test_a_lagged_count_in_shuffled_rows(panel):
    panel["y"] = np.random.default_rng(0).poisson(3, len(panel))
    panel["before"] = panel.groupby("person").y.shift()
    with pytest.warns(clogit.StudyWarning, match=WARNING):
        clogit.fit(FORMULA, panel.sample(frac=1, random_state=0), family="poisson")


@pytest.mark.parametrize(("size", "cases"), [(2, 1), (4, 1), (4, 2), (6, 3)])
def test_totals_that_the_design_fixes_are_no_evidence(size, cases):
    y, x = (np.random.default_rng(0).random((2, 500, size)).argsort() < cases).reshape(2, -1)
    assert clogit.fit_arrays(y, x, np.arange(500).repeat(size)).notes == []


def test_a_close_predictor_is_no_lag(panel):
    close = panel.y.mask(panel.index % 13 == 0, 1 - panel.y)
    assert clogit.fit(FORMULA, panel.assign(before=close), method="firth").notes == []


def choices(sets=60, size=4):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"s": np.arange(sets).repeat(size), "place": np.tile(np.arange(size), sets)})
    return frame.assign(y=frame.place == rng.integers(0, size, sets).repeat(size), x=rng.normal(size=len(frame)))


@pytest.mark.parametrize("term", ["x", "log(abs(x))", "brand"])
def test_a_blank_opt_out_is_refused_with_a_remedy_that_works(term):
    sets = choices().assign(brand=lambda d: np.where(d.x > 0, "a", "b"))
    sets.loc[sets.place == 3, ["x", "brand"]] = np.nan
    with pytest.raises(clogit.DataError, match=r"60 of 60 strata.*opt-out") as refused:
        clogit.fit(f"y ~ {term} + strata(s)", sets)
    condition = str(refused.value).split('"')[-2]
    fit = clogit.fit(f"y ~ {term} + strata(s)", sets, subset=condition)
    assert fit.llf == pytest.approx(clogit.fit(f"y ~ {term} + strata(s)", sets.dropna()).llf)


def test_other_losses_of_rows_are_no_opt_out():
    never_chosen, large = choices(), choices(200, 50)
    never_chosen.loc[never_chosen[~never_chosen.y].groupby("s").head(1).index, "x"] = np.nan
    large.loc[np.random.default_rng(1).random(len(large)) < 0.1, "x"] = np.nan
    for sets in (never_chosen, large):
        assert clogit.fit("y ~ x + strata(s)", sets).account.rows_missing == sets.x.isna().sum()


@pytest.fixture
def regions():
    rng = np.random.RandomState(8)
    frame = pd.DataFrame({"region": np.arange(40).repeat(5), "x": rng.normal(size=200).round(3)})
    frame["people"] = rng.randint(200, 900, 200)
    return frame.assign(events=rng.poisson(frame.people / 100 * np.exp(0.3 * frame.x)))


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
@pytest.mark.parametrize("offset", ["people", "people / 10", "people / 100"])
def test_an_offset_without_its_log_is_named(regions, family, offset):
    with pytest.warns(clogit.StudyWarning, match=rf"write offset\(log\({offset}\)\)"):
        clogit.fit(f"events ~ x + offset({offset}) + strata(region)", regions, family=family)


def test_an_offset_that_is_a_log_passes_in_silence(regions):
    """The value is R's glm with a dummy for each region."""
    fit = clogit.fit_arrays(regions.events, regions.x, regions.region, np.log(regions.people), family="poisson")
    assert fit.params.item() == pytest.approx(0.339445, abs=1e-6) and not fit.notes


def test_a_short_window_of_high_risk_is_no_fault_of_the_offset():
    days, risk = np.tile([350, 14], 200), np.tile([0, 1], 200)
    y = np.random.default_rng(0).poisson(days / 100 * 30.0**risk)
    assert not clogit.fit_arrays(y, risk, np.arange(400) // 2, np.log(days), family="poisson").notes
