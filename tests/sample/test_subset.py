"""`subset=`. tests/test_entry_points.py takes one through every entry point."""

import io
import pickle
from dataclasses import replace

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import clogit

FORMULA = "y ~ x + f + strata(s)"


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"s": np.arange(120).repeat(5), "x": rng.normal(size=600), "f": rng.choice(list("pqr"), 600)})
    frame["y"] = (rng.random(600) < 1 / (1 + np.exp(-frame.x))) * 1
    return frame.assign(site=frame.s // 10, n=1 + frame.s % 3, date=pd.date_range("2020-01-01", periods=600))


def numbers(fit):
    return [*fit.params, *fit.bse, *fit.pvalues, fit.llf]


def on_dask(formula, frame, **options):
    with dask.config.set(scheduler="threads"):
        return clogit.fit(formula, dd.from_pandas(frame, 3), **options)


SUBSETS = {
    "condition": lambda d: "site > 1 & f != 'p'",
    "series": lambda d: (d.site > 1) & (d.f != "p"),
    "list": lambda d: ((d.site > 1) & (d.f != "p")).tolist(),
    "Polars": lambda d: pl.Series((d.site > 1) & (d.f != "p")),
}
OPTIONS = [{}, {"cluster": "site"}, {"stratum_counts": "n"}, {"method": "unconditional"}, {"family": "quasipoisson"}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("subset", SUBSETS.values(), ids=SUBSETS)
def test_a_subset_gives_the_fit_to_its_rows(study, subset, options):
    rows = study[(study.site > 1) & (study.f != "p")]
    fit, want = clogit.fit(FORMULA, study, subset=subset(study), **options), clogit.fit(FORMULA, rows, **options)
    assert_allclose(numbers(fit), numbers(want))
    assert fit.account == replace(want.account, rows=600, rows_outside_subset=600 - len(rows))
    assert_allclose(fit.predict(), want.predict().reindex(study.index))
    assert not isinstance(pickle.loads(pickle.dumps(fit)).estimates.options.subset, pd.Series | list)


@pytest.mark.parametrize("family", ["ranked", "ordered"])
def test_the_families_that_order_rows(study, family):
    study["y"] = study.groupby("s").x.transform(lambda x: np.sin(9 * x).rank())
    fit = clogit.fit(FORMULA, study, family=family, subset="f != 'p'")
    assert_allclose(numbers(fit), numbers(clogit.fit(FORMULA, study[study.f != "p"], family=family)))


def test_a_condition_that_is_missing_counts_as_a_missing_value(study):
    study["age"] = np.select([study.site == 0, study.site == 1], [np.nan, 10], 30)
    account = clogit.fit(FORMULA, study, subset="age >= 18").account
    assert (account.rows_missing, account.rows_outside_subset, account.strata) == (50, 50, 100)


def test_a_term_need_not_exist_outside_the_subset(study):
    formula = "y ~ log(x) + strata(s)"
    assert_allclose(
        numbers(clogit.fit(formula, study, subset="x > 0")), numbers(clogit.fit(formula, study[study.x > 0]))
    )


@pytest.mark.parametrize("fit", [clogit.fit, on_dask])
@pytest.mark.parametrize("copies", [None, "n"])
def test_transforms_learn_from_all_rows_as_in_r(study, fit, copies):
    spread = study.x.repeat(study.n if copies else 1).std()
    scaled, plain = (
        fit(f"y ~ {x} + strata(s)", study, subset="x > -1", stratum_counts=copies) for x in ("scale(x)", "x")
    )
    assert scaled.params.item() == pytest.approx(plain.params.item() * spread)


@pytest.mark.parametrize("design", [{}, {"psu": "s"}, {"psu": "site"}, {"design_strata": "site"}])
def test_a_surveys_subset_is_a_domain(study, design):
    formula, inside = "y ~ scale(x) + strata(s)", study.s % 10 == 0
    inside |= study.site > 3
    fit = clogit.fit(formula, study, subset=inside, survey=clogit.Survey("n", **design))
    want = clogit.fit(formula, study, survey=clogit.Survey(study.n * inside, **design))
    assert_allclose(numbers(fit), numbers(want))
    assert fit.estimates.variance.clusters == study[design.get("psu", "s")].nunique()


def test_a_dot_keeps_the_conditions_columns(study):
    table = study[["y", "s", "x"]]
    assert list(clogit.fit("y ~ . + strata(s)", table, subset="x > -1").params.index) == ["x"]


def test_dates_in_a_frame_and_a_file(study):
    want = numbers(clogit.fit(FORMULA, study[study.date >= "2020-06-01"]))
    for data in (study, io.StringIO(study.to_csv())):
        assert_allclose(numbers(clogit.fit(FORMULA, data, subset="date >= '2020-06-01'")), want)


@pytest.mark.parametrize("condition", ["g != 'low'", "g > 0"])
def test_value_labels_are_read_as_the_condition_uses_them(study, tmp_path, condition):
    study["g"] = study.index % 3
    study.to_stata(tmp_path / "study.dta", value_labels={"g": {0: "low", 1: "mid", 2: "high"}})
    fit = clogit.fit("y ~ x + g + strata(s)", tmp_path / "study.dta", subset=condition)
    assert fit.llf == pytest.approx(clogit.fit("y ~ x + C(g) + strata(s)", study[study.g > 0]).llf)


def test_rows_outside_a_scans_subset_need_no_exposures(study):
    study["id"] = study.index
    assays = study.loc[study.site > 1, ["id", "x"]]
    row = clogit.scan("y ~ strata(s)", study, assays, on="id", subset="site > 1").iloc[0]
    assert row.estimate == pytest.approx(clogit.fit("y ~ x + strata(s)", study[study.site > 1]).params.item())


def test_the_likelihood(study):
    rows = study[study.f != "p"]
    likelihood = clogit.Likelihood(study.y, study.x, study.s, subset=study.f != "p")
    assert likelihood([0.3]).loglik == pytest.approx(clogit.Likelihood(rows.y, rows.x, rows.s)([0.3]).loglik)


@pytest.mark.parametrize(
    ("subset", "words"),
    [
        (True, "subset= is True. Give a condition"),
        (len, "Give a condition"),
        ([0, 5, 7], "3 values, but the data has 600 rows"),
        (np.arange(600), "subset= is 2 in row 3"),
        (pd.Series(True, index=range(1, 601)), "indexes"),
        ("x", "must be true or false"),
        ("age > 3", "no column 'age'"),
        ("f == 'P'", "'P'|false in all"),
        ("", "."),
    ],
)
def test_refusals(study, subset, words):
    with pytest.raises(clogit.DataError, match=words):
        clogit.fit(FORMULA, study, subset=subset)


def test_what_arrays_and_dask_cannot_take(study):
    with pytest.raises(clogit.DataError, match="no named columns"):
        clogit.fit_arrays(study.y, study.x, study.s, subset="x > 0")
    with pytest.raises(clogit.DataError, match="takes a condition"):
        on_dask(FORMULA, study, subset=study.x > 0)
    for condition in ("x > mean(x)", "x.rank() > 9", "x > quantile(x, 0.2)", "scale(x) > 0"):
        with pytest.raises(clogit.DataError, match="each partition"):
            on_dask(FORMULA, study, subset=condition)
