"""`meta`, against mixmeta, against tests/datasets/cities.R, and against sums that can be done by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy import stats
from scratch_checkout import ROOT

import clogit
from clogit.cli.main import main
from clogit.sites.random_effects import RandomEffects, Sites

DATA = ROOT / "examples" / "data"
CURVE = "crossbasis(ns(temp, knots=quantile(temp, c(0.4, 0.8))), lags=3, lag_knots=[1])"
FIXED = "ns(temp, knots=[12, 20], Boundary.knots=[-10, 40])"


@pytest.fixture(scope="module")
def daily():
    days = clogit.add_lags(DATA / "cities_simulated.csv", {"temp": 3}, site="city")
    return days.assign(hot=days.temp > 22, kind=pd.cut(days.temp, [-99, 12, 18, 99], labels=[*"abc"]).astype(str))


def fit_each(daily, terms, cities="ABCDEFGHIJKL", **options):
    """`terms` is text, or a function of the city's name."""
    options = {"family": "quasipoisson", "cluster": False} | options
    return {
        city: clogit.fit(
            f"deaths ~ {terms(city) if callable(terms) else terms} + strata(month, weekday)", days, **options
        )
        for city, days in daily.groupby("city")
        if city in cities
    }


@pytest.fixture(scope="module")
def fits(daily):
    return fit_each(daily, CURVE)


def test_common_knots_agree_with_dlnm_and_mixmeta():
    rng, dates, fits = np.random.RandomState(1), pd.date_range("2001-01-01", periods=730), {}
    formula = "deaths ~ crossbasis(ns(temp, knots=[11, 20], Boundary.knots=[0, 30]), lags=3, lag_knots=[1]) + strata(s)"
    for site in range(12):
        weather = np.convolve(rng.normal(size=732), [2.5, 1.5, 1], "valid")
        temp = (15 - 8 * np.cos(np.arange(730) / 58.1) + weather).round(1)
        heat, cold = 0.03 + 0.015 * rng.normal(), 0.012 + 0.008 * rng.normal()
        risk = np.convolve(heat * (temp - 19).clip(0) + cold * (13 - temp).clip(0), [0.5, 0.3, 0.15, 0.05])[:730]
        deaths = rng.poisson(rng.uniform(30, 150) * np.exp(risk))
        days = pd.DataFrame({"date": dates, "temp": temp, "deaths": deaths, "s": dates.strftime("%Y%m%a")})
        fits[site] = clogit.fit(formula, clogit.add_lags(days, {"temp": 3}), family="quasipoisson", cluster=False)
    pooled = clogit.meta(fits, "temp")
    curve = pooled.curve([3, 27], 16)
    assert_allclose([curve.estimate, curve.std_error], [[0.0751036591, 0.2781046116], [0.030982347, 0.047821621]], 1e-4)
    assert_allclose(curve.conf_high - curve.estimate, stats.t.ppf(0.975, 11) * curve.std_error)
    assert_allclose(pooled.curve([3, 27], 16, site=0).estimate, [0.02328647903, 0.5953956472], atol=1e-5)
    assert_allclose([*pooled.heterogeneity[:2], pooled.i_squared], [340.9094103, 33, 1 - 33 / 340.9094103], 1e-6)
    assert pooled.scale == "values" and "percentile" not in curve


@pytest.mark.parametrize(
    ("moderators", "curve", "errors", "q", "first_city"),
    [
        (None, [0.15090116, 0.28141207], [0.017443761, 0.039989755], 226.37154, [0.103994, 0.01503763]),
        (DATA / "cities.csv", [0.15095201, 0.28207799], [0.018546596, 0.023602974], 83.659974, [0.1047601, 0.0067208]),
    ],
)
def test_own_knots_agree_with_r(fits, moderators, curve, errors, q, first_city):
    pooled = clogit.meta(fits, "temp", moderators)
    found = pooled.curve(["p1", "p99"], "p50")
    assert_allclose([found.estimate, found.std_error], [curve, errors], 1e-4)
    assert_allclose(pooled.heterogeneity.statistic, q, 1e-6)
    assert_allclose(pooled.curve([10, 30], 20, site="A").estimate, first_city, atol=1e-5)
    assert found.percentile.tolist() == [1, 99] and "scale of percentiles" in " ".join(pooled.notes)
    if moderators:
        assert_allclose(pooled.moderator_tests().loc["latitude", "statistic"], 23.979159, 1e-4)
        assert_allclose(pooled.moderator_tests().p_value, stats.f.sf(23.979159 * 8 / 30, 3, 8), 1e-3)


def pairs(exposed_cases, exposed_controls):
    x = [*[1, 0] * exposed_cases, *[0, 1] * exposed_controls]
    return clogit.fit("y ~ x + strata(s)", {"x": x, "y": [1, 0] * (len(x) // 2), "s": np.arange(len(x)) // 2})


def test_sites_of_one_precision_give_students_interval():
    """Each has the variance 1/6, which is less than the spread between them."""
    counts = [(12, 12), (42, 7), (7, 42), (24, 8), (15, 10)]
    logs = np.log([a / b for a, b in counts])
    pooled = clogit.meta({site: pairs(*each) for site, each in enumerate(counts)}, "x")
    row = pooled.tidy().iloc[0]
    assert_allclose([row.conf_low, row.conf_high], stats.ttest_1samp(logs, 0).confidence_interval(), 1e-6)
    assert_allclose(pooled.between_covariance.loc["x", "x"], logs.var(ddof=1) - 1 / 6, 1e-6)
    predicted = logs - (logs - logs.mean()) / 6 / logs.var(ddof=1)
    numbers = [a for a, _ in counts] * -np.expm1(-predicted)
    table = pooled.attributable_fraction()
    assert_allclose(table.number, [*numbers, numbers.sum()], 1e-5)
    assert_allclose(table.estimate["total"], numbers.sum() / np.sum(counts), 1e-5)
    # With so few sites, a prediction's own estimate of its error is the larger.
    assert_allclose(pooled.curve(1, 0, site=1).std_error, np.sqrt(1 / 6))

    groups = [*"aabbc"]
    test = clogit.meta({k: pairs(*x) for k, x in enumerate(counts)}, "x", {"group": groups}).moderator_tests()
    assert_allclose(test.p_value, stats.f_oneway(logs[:2], logs[2:4], logs[4:]).pvalue, 1e-5)


def test_sites_that_agree_have_no_variance_between_them():
    pooled = clogit.meta({"a": pairs(20, 10), "b": pairs(40, 20)}, "x")
    assert_allclose(pooled.tidy()[["estimate", "std_error"]].iloc[0], [np.log(2), np.sqrt(1 / 60 + 1 / 30)], 1e-6)
    assert pooled.i_squared == 0


@pytest.mark.parametrize(
    ("variable", "first", "others"),
    [
        ("temp", "temp", "scale(temp)"),
        ("temp", "temp + I(temp^2)", "poly(temp, 2)"),
        ("temp", "temp + temp_lag1", "hot_free + crossbasis(temp, lags=1)"),
        ("kind", "kind", "C(kind, levels=['c', 'b', 'a'])"),
    ],
)
def test_the_coding_of_a_term_changes_nothing(daily, variable, first, others):
    daily, at = daily.assign(hot_free=0), ([5, 25], 15) if variable == "temp" else (["b", "c"], "a")
    plain, mixed = (
        clogit.meta(fit_each(daily, terms, "ABCD"), variable)
        for terms in (first, lambda city: first if city == "B" else others)
    )
    for site in (None, "C"):
        pd.testing.assert_frame_equal(plain.curve(*at, site=site), mixed.curve(*at, site=site), rtol=1e-5)
    assert mixed.scale == "values"


def test_knots_that_are_typed_at_the_same_percentiles(daily):
    knots = {city: days.temp.quantile([0.4, 0.8]).tolist() for city, days in daily.groupby("city")}
    typed, learnt = (
        clogit.meta(fit_each(daily, terms, "ADGL"), "temp").curve(["p2.5", "p97.5"], "p50")
        for terms in (lambda city: f"ns(temp, knots={knots[city]})", "ns(temp, knots=quantile(temp, c(0.4, 0.8)))")
    )
    pd.testing.assert_frame_equal(typed, learnt, rtol=1e-5)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("ns(temp, knots=[12, 20])", "A knot lies at percentile"),
        (lambda city: f"ns(temp, df={3 if city == 'A' else 4})", "cannot be compared"),
        (lambda city: f"bs(temp, df=4, degree={2 if city == 'A' else 3})", "cannot be compared"),
        (lambda city: f"pmax(temp - {20 if city == 'A' else 18}, 0)", "cannot be compared"),
        (lambda city: f"crossbasis(temp, lags={2 if city == 'A' else 3})", "different lags"),
        ("pmax(temp - mean(temp), 0)", "cannot be compared"),
        ("temp * temp_lag1 + temp:hot", "interacts with 'hot'"),
        ("temp + pmax(temp - 30, 0)", "In site 'L'.* not identified"),
    ],
)
def test_curves_that_cannot_be_compared_are_refused(daily, terms, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.meta(fit_each(daily, terms, "LA"), "temp")


def test_a_first_site_with_a_narrow_range_does_not_hide_a_knot(daily):
    fits = fit_each(daily, "temp + pmax(temp - 30, 0)", "AL")
    with pytest.raises(clogit.DataError, match="not identified"):
        clogit.meta({"L": fits["L"], "A": fits["A"]}, "temp")


def test_bad_input(fits, infert):
    matched = clogit.fit("case ~ induced + strata(stratum)", infert, method="unconditional")
    pooled, latitude = clogit.meta(fits, "temp"), dict(zip(fits, range(12), strict=True))
    calls = {
        "dict of fits": lambda: clogit.meta(list(fits.values()), "temp"),
        "at least 2 sites": lambda: clogit.meta({"A": fits["A"]}, "temp"),
        "In site 'A': The model has no variable": lambda: clogit.meta(fits, "tmp"),
        "biased": lambda: clogit.meta({1: matched, 2: matched}, "induced"),
        "no row for site 'A'": lambda: clogit.meta(fits, "temp", pd.Series(latitude).iloc[1:]),
        "no value for site 'A'": lambda: clogit.meta(fits, "temp", {"x": latitude | {"A": np.nan}}),
        "follows from": lambda: clogit.meta(fits, "temp", {"x": latitude, "y": latitude}),
        "at least 13 sites": lambda: clogit.meta(fits, "temp", {"name": list(fits)}),
        "no site 'Z'": lambda: pooled.curve(site="Z"),
        "not one of the moderators": lambda: pooled.curve(moderators={"x": 1}),
        "no moderators to test": pooled.moderator_tests,
        "counts as unexposed": pooled.attributable_fraction,
        "one value of temp": pooled.plot.forest,
    }
    for message, call in calls.items():
        with pytest.raises(clogit.DataError, match=message):
            call()
    with pytest.warns(clogit.SeparationWarning), pytest.raises(clogit.DataError, match=r"In site 'b'.* infinite"):
        clogit.meta({"a": pairs(3, 2), "b": pairs(4, 0)}, "x")


def test_moderators_are_matched_to_sites_by_name(fits):
    table = pd.read_csv(DATA / "cities.csv")
    by_name = table.set_index("city")
    forms = [table[::-1], by_name[::-1], by_name.latitude, by_name.to_dict(), by_name.to_dict("index")]
    first, *others = (clogit.meta(fits, "temp", form) for form in [{"latitude": table.latitude.tolist()}, *forms])
    for other in others:
        pd.testing.assert_frame_equal(other.tidy(), first.tidy())
    north, south, mean = (
        first.curve("p99", "p50", moderators=x).estimate for x in ({"latitude": 50}, {"latitude": 40}, None)
    )
    assert_allclose((north + south) / 2, mean)
    assert north.item() > south.item()


def test_the_fraction_is_the_forward_one(daily, fits):
    pooled, days = clogit.meta(fits, "temp"), daily[daily.city == "G"]
    logs = pooled.curve(days.temp, 17.0, site="G").estimate.to_numpy()
    # Each day's exposure answers for the mean of the deaths on that day and the next three.
    # The first three days lack their lags, so their deaths are left out.
    following = np.convolve(np.append(np.zeros(3), days.deaths[3:]), np.full(4, 0.25))[3:]
    for ends, chosen in ((None, slice(None)), ((17.0, None), days.temp.to_numpy() >= 17)):
        row = pooled.attributable_fraction(17.0, range=ends).loc["G"]
        assert_allclose([row.number, row.events], [(following * -np.expm1(-logs))[chosen].sum(), following.sum()])


def test_the_fraction_leaves_out_lags_before_the_first(daily):
    pooled = clogit.meta(fit_each(daily, "crossbasis(temp, lags=[2, 3])", "AB"), "temp")
    days, slope = daily[daily.city == "A"].dropna(), pooled.curve(1, 0, site="A").estimate.item()
    shares = -np.expm1(-slope * (days[["temp_lag2", "temp_lag3"]] - 20)).mean(axis=1)
    assert_allclose(pooled.attributable_fraction(20).number["A"], days.deaths @ shares)


def test_sites_whose_precisions_differ_hugely():
    """Where the spread between sites dwarfs their errors, REML gives the plain mean and covariance."""
    rng = np.random.default_rng(0)
    estimates = rng.normal(size=(15, 6)) * np.geomspace(1e4, 1e2, 6)
    within = np.geomspace(1e-6, 0.01, 15)[:, None, None] * np.eye(6)
    found = RandomEffects(Sites(estimates, within, np.ones((15, 1))))
    assert_allclose(found.unit @ found.fit.between @ found.unit.T, np.cov(estimates.T), rtol=1e-3)


@pytest.mark.parametrize("terms", [CURVE, "temp"])
def test_saved_and_pickled_fits_give_the_same(daily, terms, tmp_path):
    fits = fit_each(daily, terms, "AFL", cluster=None)
    for city, fit in fits.items():
        fit.save(tmp_path / f"{city}.json")
    live = clogit.meta(fits, "temp")
    for others in ({city: tmp_path / f"{city}.json" for city in fits}, pickle.loads(pickle.dumps(fits))):
        again = clogit.meta(others, "temp")
        assert str(again) == str(live)
        for call in (lambda x: x.curve(["p2.5", "p99"], site="F"), lambda x: x.attributable_fraction("p50")):
            pd.testing.assert_frame_equal(call(again), call(live), rtol=1e-6)
    assert "sandwich" in live.heterogeneity.note


def test_plots_draw_the_curves(daily, fits):
    pooled = clogit.meta(fits, "temp")
    lines = pooled.plot.dose_response("p50", sites=True).lines
    assert any(np.array_equal(line.get_ydata(), pooled.curve(reference="p50").rate_ratio) for line in lines)
    assert_allclose(lines[-1].get_ydata()[99], pooled.curve("p99", "p50", site="L").rate_ratio)
    ax = pooled.plot.forest("p99", "p50")
    assert [label.get_text() for label in ax.get_yticklabels()] == [*fits, "Pooled"]
    assert_allclose(ax.lines[1].get_xdata()[0], fits["A"].curve("temp", "p99", "p50").rate_ratio)
    for variable in ("temp", "hot"):
        assert len(clogit.meta(fit_each(daily, variable, "AB"), variable).plot.forest().get_yticks()) == 3
    pyplot.close("all")


def test_the_command_pools_a_table_or_saved_fits(daily, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daily[daily.city < "E"].to_csv("days.csv", index=False)
    for city, fit in fit_each(daily, FIXED, "ABCD").items():
        fit.save(f"{city}.json")
    model = ["--site", "city", "--formula", f"deaths ~ {FIXED} + strata(month, weekday)", "--family", "quasipoisson"]
    outputs = [
        "--table",
        "t.md",
        "--curves",
        "c.csv",
        "--attributable",
        "a.csv",
        "--plot",
        "p.png",
        "--at",
        "5,p99",
        "--reference",
        "18",
    ]
    saved = ["A.json", "B.json", "C.json", "D.json", "--moderators", str(DATA / "cities.csv")]
    one, other, refused, as_json = (
        CliRunner().invoke(main, ["meta", "temp", *words])
        for words in (
            ["days.csv", *model, "--no-cluster", *saved[4:], *outputs],
            [*saved, *outputs[-4:]],
            [*saved, "--family", "poisson"],
            [*saved, "--json"],
        )
    )
    assert one.stdout == other.stdout and "latitude does not modify it" in one.stdout
    assert pd.read_csv("c.csv").site.unique().tolist() == ["pooled", *"ABCD"]
    assert pd.read_csv("a.csv").site.iloc[-1] == "total" and (tmp_path / "p.png").exists()
    assert "take no model" in refused.stderr
    assert json.loads(as_json.stdout)["sites"] == [*"ABCD"]


def test_a_polynomial_over_the_lags_pools_as_the_free_lags_that_it_spans(daily):
    free, cubic = (
        clogit.meta(fit_each(daily, f"crossbasis(ns(temp, df=2), lags=3{shape})", "ABCDE"), "temp")
        for shape in ("", ", lag_degree=3")
    )
    assert cubic.heterogeneity.df == 4 * 2
    assert_allclose(*(each.curve(["p5", "p95"])[["estimate", "std_error"]] for each in (cubic, free)), 1e-5)
