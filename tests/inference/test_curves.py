"""Distributed lags, curves and attributable fractions, against dlnm with gnm and against hand calculation."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import clogit
from clogit import DataError

ROOT = Path(__file__).parents[2]
FROM_R = json.loads((ROOT / "tests" / "datasets" / "distributed_lags.json").read_text())
CHICAGO = pd.read_csv(ROOT / "examples" / "data" / "chicago.csv", parse_dates=["date"])
DAILY = clogit.add_lags(CHICAGO, {"temp": 21, "o3": 1})
BASIS = "crossbasis(ns(temp, knots=quantile(temp, c(0.1, 0.75, 0.9))), lags=21, lag_knots=3)"


def counts_fit(terms, data=DAILY, family="quasipoisson"):
    return clogit.fit(f"death ~ {terms} + strata(year, month, weekday)", data, family=family, cluster=False)


@pytest.fixture(scope="module")
def fit():
    return counts_fit(f"{BASIS} + o3")


def test_agrees_with_dlnm(fit):
    assert_allclose(fit.params, FROM_R["coefficients"], atol=1e-8)
    curve = fit.curve("temp", at=[-15, 32], reference=20)
    assert_allclose([curve.estimate, curve.std_error], [FROM_R["cumulative"], FROM_R["errors"]], rtol=1e-6)
    curve = fit.curve("temp", at=[-15, 32], reference=20, lag=range(22))
    assert_allclose([curve.estimate, curve.std_error], [FROM_R["by_lag"], FROM_R["errors_by_lag"]], atol=1e-8)
    assert curve[["value", "lag"]].iloc[23].tolist() == [32, 1]
    test = fit.nonlinearity_test("temp")
    assert (test.statistic, test.df) == (pytest.approx(FROM_R["nonlinearity"], rel=1e-6), 15)


def test_the_minimum(fit):
    curve = fit.curve("temp", reference="minimum")
    assert curve.reference[0] == pytest.approx(FROM_R["minimum"], abs=0.003)  # the step of R's grid
    assert curve.reference_low[0] < curve.reference[0] < curve.reference_high[0]
    assert curve.estimate[curve.value == curve.reference].tolist() == [0]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).curve("temp", reference="minimum"), curve)


def test_a_rising_curve_is_lowest_at_the_first_percentile():
    curve = counts_fit("crossbasis(o3, lags=1)").curve("o3", at=[50], reference="minimum")
    assert curve.reference[0] == pytest.approx(CHICAGO.o3.quantile(0.01))


def test_fractions_of_all_cold_and_heat(fit):
    found = [fit.attributable_fraction("temp", 20, range=ends).estimate for ends in (None, (None, 20), (25, np.inf))]
    assert_allclose(found, FROM_R["fractions"], rtol=1e-6)


def test_bands_at_each_lag_in_any_order_of_rows():
    shuffled = DAILY.sample(frac=1, random_state=0)
    bands = counts_fit("crossbasis(cut(temp, c(-Inf, 0.005, 25.005, Inf)), lags=3)", shuffled)
    assert_allclose(bands.params, FROM_R["bands"], atol=1e-8)


@pytest.mark.parametrize(
    ("crossed", "written_out"),
    [
        ("crossbasis(temp > 25, lags=1)", "I(temp > 25) + I(temp_lag1 > 25)"),
        ("crossbasis(I(temp * o3), 1)", "I(temp * o3) + I(temp_lag1 * o3_lag1)"),
        ("crossbasis(temp.clip(20), lags=1)", "pmax(temp, 20) + pmax(temp_lag1, 20)"),
    ],
)
def test_any_basis_is_its_lags_written_out(crossed, written_out):
    assert_allclose(counts_fit(crossed).params, counts_fit(written_out).params, rtol=1e-8)


def test_plain_lags_add_up():
    plain = counts_fit("o3 + o3_lag1")
    assert plain.curve("o3", at=10, reference=0).estimate[0] == pytest.approx(10 * plain.params.sum())
    assert plain.curve("o3", at=10, reference=0, lag=1).estimate[0] == pytest.approx(10 * plain.params["o3_lag1"])


def test_case_crossover_strata_give_the_same_curve_and_fraction():
    daily, terms = CHICAGO[CHICAGO.year == 1995], "crossbasis(rcs(temp, c(0, 15, 25)), lags=5, lag_knots=[2])"
    with pytest.warns(clogit.StudyWarning):
        days = clogit.case_crossover(daily, count="death", exposure="temp", lags={"temp": 5}, quiet=True)
    matched = clogit.fit(f"case ~ {terms} + strata(stratum)", days, cluster=False)
    counted = counts_fit(terms, clogit.add_lags(daily, {"temp": 5}), "poisson")
    curves = [each.curve("temp", at=[-10, 30], reference=20)[["estimate", "std_error"]] for each in (matched, counted)]
    assert_allclose(*curves, rtol=1e-7)
    assert_allclose(*(each.attributable_fraction("temp", 20).estimate for each in (matched, counted)), rtol=1e-7)


def test_a_dask_frame_gives_the_local_fit():
    dask, frames = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    daily = DAILY[DAILY.year < 1990]
    terms = 'crossbasis(ns(temp, df=3), lags=5, lag_knots=1) + quantiles(o3, 3, among="cases")'
    with dask.config.set(scheduler="threads"):
        remote = counts_fit(terms, frames.from_pandas(daily, npartitions=3))
    local = counts_fit(terms, daily)
    pd.testing.assert_frame_equal(*(each.curve("temp", at=[0, 30], reference="minimum") for each in (remote, local)))
    assert remote.summary().curves == local.summary().curves
    assert remote.design.factors == local.design.factors


def pairs(**counts):
    """Matched pairs, from how many have each case's and control's exposure, as in ab=3."""
    x = [level for levels, count in counts.items() for level in levels * count]
    return pd.DataFrame({"x": x, "case": [1, 0] * (len(x) // 2), "s": np.arange(len(x)) // 2})


def test_bruzzis_formula_and_its_interval_for_pairs():
    data = pairs(ba=30, ab=10, bb=20, aa=40)
    # 1 - fraction is (aa + ab + (bb + ba) ab / ba) / n. Its variance is the multinomial delta method's.
    cells, slopes = np.array([30, 10, 20, 40]), np.array([-20 * 10 / 30**2, 1 + 50 / 30, 1 / 3, 1])
    left = (50 + 50 / 3) / 100
    error = np.sqrt(cells @ (slopes - left) ** 2) / 100 / left
    wanted = 1 - left * np.exp(np.array([0, 1, -1]) * 1.959963985 * error)
    assert_allclose(clogit.fit("case ~ x + strata(s)", data).attributable_fraction("x"), wanted)
    for coded in (data.x == "b", (data.x == "b").astype(int)):
        assert_allclose(clogit.fit("case ~ x + strata(s)", data.assign(x=coded)).attributable_fraction("x"), wanted)
    once = pairs(ba=1, ab=1, bb=1, aa=1).assign(n=cells.repeat(2))
    assert_allclose(clogit.fit("case ~ x + strata(s)", once, stratum_counts="n").attributable_fraction("x"), wanted)


def test_the_fraction_of_one_level():
    fit = clogit.fit("case ~ x + strata(s)", pairs(ba=20, ab=10, ca=40, ac=10))
    assert fit.attributable_fraction("x", range=["c"]).estimate == pytest.approx(40 / 80 * (1 - 1 / 4))
    assert fit.attributable_fraction("x").estimate == pytest.approx(40 / 80 * (1 - 1 / 4) + 20 / 80 * (1 - 1 / 2))


def test_groups_of_a_number_are_against_their_reference_level():
    data = pairs(ba=30, ab=10)
    fit = clogit.fit("case ~ cut(z, c(0, 5, 10)) + strata(s)", data.assign(z=data.s / 20 + 1 + 5 * (data.x == "b")))
    assert fit.attributable_fraction("z").estimate == pytest.approx(30 / 40 * (1 - 1 / 3))
    with pytest.raises(DataError, match="no one lowest point"):
        fit.curve("z", reference="minimum")


def test_each_case_keeps_its_own_modifier():
    data = pd.concat([pairs(ba=20, ab=10).assign(old=0), pairs(ba=40, ab=10).assign(old=1)])
    fit = clogit.fit("case ~ x + x:old + strata(s, old)", data)
    assert fit.attributable_fraction("x").estimate == pytest.approx((20 * (1 - 1 / 2) + 40 * (1 - 1 / 4)) / 80)
    assert fit.curve("x", at=["b"], reference={"old": 1}).odds_ratio[0] == pytest.approx(4)


def test_the_summary_and_the_report_show_the_curve(fit, tmp_path):
    fit.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    ratio = fit.curve("temp", at=-15, reference=CHICAGO.temp.median()).rate_ratio[0]
    for text in (str(fit.summary()), page):
        assert "v1.l1" not in text and "-15 (percentile 1)" in text and f"{ratio:.3f}" in text
    assert "over temp and its lags" in page and "3 knots, at 1.011, 2.779 and 7.64" in page


def test_the_lag_curve_is_drawn(fit):
    ax = fit.plot.lag_curve("temp", 32, 20, ax=Figure().add_subplot())
    assert_allclose(ax.lines[-1].get_ydata(), np.exp(FROM_R["by_lag"][22:]), rtol=1e-7)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("crossbasis(temp)", "its last lag as a whole number"),
        ("crossbasis(temp, lags=22)", "no column 'temp_lag22'"),
        ("crossbasis(temp, lags=3, lag_knots=3)", "at most 2 lag_knots"),
        ("crossbasis(temp, lags=5, lag_knots=[5])", "lie between 0 and 5"),
        ("crossbasis(temp, lags=5, lag_knots=[0.2, 0.4, 0.6])", "too few whole lags"),
        ("crossbasis(temp, lags=5, df=2)", r"crossbasis\(x, lags, lag_knots=\)"),
        ("crossbasis(C(temp > 0), lags=2)", "its exposure must be numbers"),
        ("crossbasis(temp.rank(), lags=2)", "depends on other rows"),
        ("I(2 * crossbasis(temp, lags=2))", "a set of columns"),
    ],
)
def test_refused_terms(terms, message):
    with pytest.raises(DataError, match=message):
        counts_fit(terms)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.curve("temp", lag=22), "lags of temp: 0 to 21"),
        (lambda fit: fit.curve("temp", at=[]), "Give a list"),
        (lambda fit: fit.curve("temp", at=[np.nan]), "is missing"),
        (lambda fit: fit.curve("temp", reference="lowest"), "must be a number"),
        (lambda fit: fit.curve("temp", at=["hot"]), "must be a number"),
        (lambda fit: fit.curve("wind"), "wind"),
        (lambda fit: fit.attributable_fraction("temp"), "counts as unexposed"),
        (lambda fit: fit.attributable_fraction("temp", "lowest"), "must be a number"),
        (lambda fit: fit.attributable_fraction("temp", 20, range=(30, 20)), r"must be \(low, high\)"),
        (lambda fit: fit.plot.surface("o3"), "at one lag only"),
    ],
)
def test_refused_calls(fit, call, message):
    with pytest.raises(DataError, match=message):
        call(fit)


def test_a_flat_bottom_has_no_minimum():
    sets = clogit.simulate.matched_sets(200, beta=[1.0])
    with pytest.raises(clogit.DataError, match="is flat from"):
        clogit.fit("y ~ pmax(x1, 0) + strata(stratum)", sets).curve("x1", reference="minimum")


def test_range_lists_a_factor_s_levels_even_if_they_are_numbers():
    sets = clogit.simulate.matched_sets(200, beta=[1.0])
    sets["n"] = pd.qcut(sets.x1, 4, labels=False) + 1
    fit, cases = clogit.fit("y ~ C(n) + strata(stratum)", sets), sets.n[sets.y == 1]
    by_hand = sum((cases == n).mean() * (1 - np.exp(-fit.params[f"C(n)[T.{n}]"])) for n in (2, 4))
    assert fit.attributable_fraction("n", range=[2, 4])["estimate"] == pytest.approx(by_hand)
    with pytest.raises(clogit.DataError, match="must be a level"):
        fit.attributable_fraction("n", reference=7)
    with pytest.raises(clogit.DataError, match="Fit without that offset"):
        clogit.fit("y ~ x1 + offset(0.3 * x1) + strata(stratum)", sets).attributable_fraction("x1", reference=0)
