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
from clogit.report.design_prose import term_sentences
from clogit.report.wording import DisplayNames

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


HEAT = "ns(temp, knots=[-4, 19, 24], Boundary.knots=[-27, 34])"


@pytest.mark.parametrize(
    ("shape", "options", "from_dlnm", "words"),
    [
        (
            "lags=21, lag_knots=3",
            {"over": (0, 3)},
            [0.08172385348, 0.2532642207, 0.01446614208, 0.01712624941],
            "with 3 knots",
        ),
        (
            "lags=[2, 14], lag_knots=[4, 8]",
            {},
            [0.2515792017, 0.09420383374, 0.02276434217, 0.03571199497],
            "over lags 2 to 14",
        ),
        (
            "lags=14, lag_breaks=[2, 7]",
            {},
            [0.2436602829, 0.2293072402, 0.02405912539, 0.03869994701],
            "started at lags 0, 2 and 7",
        ),
    ],
)
def test_other_lags_agree_with_dlnm(shape, options, from_dlnm, words, tmp_path):
    unrounded = CHICAGO.assign(temp=(CHICAGO.temp * 3.6).round() / 3.6)  # dlnm has half degrees Fahrenheit
    fit = counts_fit(f"crossbasis({HEAT}, {shape})", clogit.add_lags(unrounded, {"temp": 21}))
    fit.save(tmp_path / "fit.json")
    for each in (fit, clogit.load(tmp_path / "fit.json")):
        curve = each.curve("temp", at=[-15, 30], reference=20, **options)
        assert_allclose([*curve.estimate, *curve.std_error], from_dlnm, rtol=1e-5)
        assert words in next(iter(term_sentences(each.model, DisplayNames(each.design, None)).values()))[1]


@pytest.mark.parametrize(
    ("shape", "by_hand"),
    [
        ("c(2, 9), lag_degree=3", lambda lag: np.vander(lag, 4)),
        ("lags=(2, 9), lag_breaks=4", lambda lag: np.column_stack([lag < 4, lag >= 4])),
        ("lags=[2, 9]", lambda lag: np.eye(8)),
        ("lags=[2, 9], lag_knots=0", lambda lag: np.vander(lag, 2)),
    ],
)
def test_a_later_first_lag_against_columns_made_by_hand(shape, by_hand, tmp_path):
    lags, data = np.arange(2, 10), DAILY[:1500].assign(temp=lambda d: d.temp.mask(d.index == 99))
    basis = by_hand(lags).astype(float)
    columns = pd.DataFrame(data[[f"temp_lag{lag}" for lag in lags]].to_numpy() @ basis).add_prefix("v")
    plain = counts_fit(" + ".join(columns), data.join(columns))
    fit = counts_fit(f"crossbasis(temp, {shape})", data.drop(columns="temp_lag1"))
    fit.save(tmp_path / "fit.json")
    effects, saved = basis @ plain.params.to_numpy(), clogit.load(tmp_path / "fit.json")
    assert_allclose(saved.curve("temp", 1, 0, lag=lags).estimate, effects, rtol=1e-6)
    assert_allclose(saved.curve("temp", 1, 0, over=(3, 5)).estimate, effects[1:4].sum(), rtol=1e-6)
    assert fit.plot.lag_curve("temp", 1, 0, ax=Figure().subplots()).lines[-1].get_xdata().tolist() == lags.tolist()
    assert "over lags 3 to 5" in fit.plot.dose_response("temp", over=(3, 5), ax=Figure().subplots()).get_xlabel()
    with pytest.raises(DataError, match="2 to 9"):
        fit.curve("temp", lag=0)


def test_knots_in_log_lag_count_from_the_first_lag():
    knots = (2 + np.exp((1 + np.log(12)) * np.array([1, 2]) / 3 - 1)).tolist()
    fits = [counts_fit(f"crossbasis(temp, lags=[2, 14], lag_knots={each})", DAILY[:999]) for each in (2, knots)]
    assert_allclose(fits[0].params, fits[1].params)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("lags=[5, 2]", "a first and a last lag"),
        ("lags=[1, 2, 3]", "a first and a last lag"),
        ("lags=2:5", "a first and a last lag"),
        ("lags=[2, 9], lag_knots=[1]", "between 2 and 9"),
        ("lags=[2, 9], lag_breaks=[2]", "from 3 to 9"),
        ("lags=9, lag_breaks=[2.5]", "whole numbers"),
        ("lags=3, lag_degree=4", "at most 3"),
        ("lags=9, lag_knots=1, lag_degree=2", "Keep one"),
    ],
)
def test_refused_shapes(shape, words):
    with pytest.raises(DataError, match=words):
        counts_fit(f"crossbasis(temp, {shape})", DAILY[:99])


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("crossbasis(ns(temp, df=100), lags=21)", "2,200 columns.*lag_knots"),
        ("crossbasis(ns(temp, df=20), lags=21) * C(month)", "fewer terms, or fewer knots"),
    ],
)
def test_a_cross_basis_past_the_limit_is_not_called_an_identifier(terms, words):
    with pytest.raises(DataError, match=words):
        counts_fit(terms, DAILY[:999])


def test_over_with_plain_lags_and_averages():
    data = clogit.add_lags(DAILY[:999], averages={"temp": [(2, 4)]})
    fit = counts_fit("temp + temp_lag1 + temp_lag2_4", data)
    assert fit.curve("temp", 1, 0, over=(1, 4)).estimate[0] == pytest.approx(fit.params.iloc[1:].sum())
    for options, words in [
        ({"over": (0, 3)}, "all of them or none"),
        ({"over": (0, 5)}, "0 to 4"),
        ({"over": (1, 0)}, "0 to 4"),
        ({"over": 3}, "a first and a last"),
        ({"over": (0, 1), "lag": 1}, "Keep one"),
    ]:
        with pytest.raises(DataError, match=words):
            fit.curve("temp", **options)


def test_nonlinearity_of_several_terms_is_the_test_of_their_bends():
    bends = "crossbasis(pmax(temp - 25, 0), lags=[1, 6], lag_breaks=3) + I(temp_lag4**2) + I(temp**2)"
    fit = counts_fit(f"crossbasis(temp, lags=9, lag_degree=2) + {bends}", DAILY[:1500])
    test, by_hand = fit.nonlinearity_test("temp", "wald"), fit.joint_test(list(fit.params.index[3:]))
    assert (test.statistic, test.df) == (pytest.approx(by_hand.statistic), 4)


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
    wanted = [*wanted, *100 * wanted]  # the numbers, among 100 cases
    assert_allclose(clogit.fit("case ~ x + strata(s)", data).attributable_fraction("x"), wanted)
    for coded in (data.x == "b", (data.x == "b").astype(int)):
        assert_allclose(clogit.fit("case ~ x + strata(s)", data.assign(x=coded)).attributable_fraction("x"), wanted)
    once = pairs(ba=1, ab=1, bb=1, aa=1).assign(n=cells.repeat(2))
    assert_allclose(clogit.fit("case ~ x + strata(s)", once, stratum_counts="n").attributable_fraction("x"), wanted)


def test_fractions_and_numbers_by_group():
    data = pairs(ba=30, ab=10, bb=20, aa=40)
    kind = data.groupby("s").x.transform("sum")
    data["town"] = np.select([kind == "aa", kind == "bb"], ["none", "all"], "mixed")
    fit = clogit.fit("case ~ x + strata(s)", data)
    table, error = fit.attributable_fraction("x", by="town"), np.sqrt(1 / 30 + 1 / 10)
    assert table.index.tolist() == ["all", "mixed", "none"] and not table.loc["none"].any()
    # Where every case is exposed, the fraction is 1 - 1 / OR, and only the odds ratio is in doubt.
    exposed = 1 - np.exp(np.array([0, 1, -1]) * 1.959963985 * error) / 3
    assert_allclose(table.loc["all"], [*exposed, *20 * exposed])
    assert_allclose(
        table.loc["mixed", :"conf_high"],
        clogit.fit("case ~ x + strata(s)", data[data.town == "mixed"]).attributable_fraction("x")[:3],
    )
    assert table.number.sum() == pytest.approx(fit.attributable_fraction("x").number)
    with pytest.raises(DataError, match="is missing in row"):
        fit.attributable_fraction("x", by=data.town.where(data.town != "all"))
    assert clogit.fit("case ~ x + strata(s)", data, survey=clogit.Survey(2)).attributable_fraction("x")[3:].isna().all()


def test_the_years_numbers_from_the_minimum_add_up(fit):
    whole, years = (
        fit.attributable_fraction("temp", "minimum", range=("minimum", None), by=by) for by in (None, "year")
    )
    assert years.index.tolist() == list(range(1987, 2001)) and years.number.sum() == pytest.approx(whole.number)
    assert whole.number == pytest.approx(whole.estimate * DAILY.death[21:].sum())
    assert ((years.number_low < years.number) & (years.number < years.number_high)).all()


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
    for text, shown in ((str(fit.summary()), f"{ratio:.3f}"), (page, f"{ratio:.2f} (")):
        assert "v1.l1" not in text and "-15 (percentile 1)" in text and shown in text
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
        ("crossbasis(temp, lags=5, df=2)", r"crossbasis\(x, lags, lag_knots=, lag_breaks="),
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
