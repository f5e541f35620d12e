"""Absorbed effects, against the same factors written out as terms."""

import math
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import clogit
from clogit import ConvergenceError, DataError, SeparationWarning

SAVED = Path(__file__).parents[1] / "datasets" / "saved" / "absorbed.json"
COUNTS = {"family": "poisson", "cluster": False}


def study(seed=0, strata=120, rows=5, levels=12, others=4):
    """Counts n, choices `one` and a panel's outcomes `many`. The factors f and g confound x."""
    rng, size = np.random.default_rng(seed), strata * rows
    data = pd.DataFrame({"s": np.arange(strata).repeat(rows), "z": rng.normal(size=size)})
    data["f"], data["g"] = rng.integers(levels, size=size), rng.integers(others, size=size)
    effect = rng.normal(size=levels)[data.f] / 2 + rng.normal(size=others)[data.g] / 2
    data["x"] = rng.normal(size=size) + effect
    eta = 0.4 * data.x + effect
    utility = eta + rng.gumbel(size=size)
    return data.assign(
        n=rng.poisson(np.exp(eta)),
        one=utility == utility.groupby(data.s).transform("max"),
        many=eta + rng.logistic(size=size) > 0,
        w=rng.integers(1, 4, size),
        copies=data.s % 3 + 1,
    )


def both(formula, data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SeparationWarning)
        written = clogit.fit(formula.replace("absorb(", "C("), data, **options)
    return clogit.fit(formula, data, **options), written


def assert_same(absorbed, written):
    names = absorbed.params.index
    assert_allclose(absorbed.params, written.params[names], rtol=1e-7)
    assert_allclose(absorbed.bse, written.bse[names], rtol=1e-7)
    assert_allclose(absorbed.llf, written.llf, rtol=1e-10)
    assert_allclose(absorbed.predict(), written.predict(), atol=1e-6)


@pytest.mark.parametrize("factors", ["absorb(f)", "absorb(f) + absorb(g)"])
@pytest.mark.parametrize(("strata", "rows"), [(120, 5), (3, 300)])
@pytest.mark.parametrize(
    ("outcome", "options"),
    [
        ("n", COUNTS),
        ("n", {"family": "quasipoisson", "cluster": False, "stratum_counts": "copies"}),
        ("many", {}),
        ("many", {"counts": "w"}),
    ],
)
def test_the_fit_is_that_of_the_factors_written_out(outcome, options, strata, rows, factors):
    data = study(strata=strata, rows=rows).sample(frac=1, random_state=0)
    absorbed, written = both(f"{outcome} ~ x + z + offset(w / 4) + {factors} + strata(s)", data, **options)
    assert_same(absorbed, written)
    assert_allclose(absorbed.residuals(), written.residuals(), atol=1e-6)
    assert_allclose(absorbed.predict(data), written.predict(), atol=1e-6)
    assert absorbed.account.absorbed_parameters == written.df_model - 2


@pytest.mark.parametrize(("strata", "rows", "levels"), [(300, 3, 10), (60, 300, 3)])
@pytest.mark.parametrize("outcome", ["one", "I(!one)"])
def test_choices(outcome, strata, rows, levels):
    absorbed, written = both(f"{outcome} ~ x + z + absorb(f) + strata(s)", study(1, strata, rows, levels))
    assert_same(absorbed, written)
    assert_allclose([absorbed.aic, absorbed.bic], [written.aic, written.bic], rtol=1e-10)


def test_counts_need_no_strata_and_a_model_no_terms():
    data = study()
    assert_same(*both("n ~ x + absorb(f) + absorb(g)", data, family="poisson"))
    absorbed, written = both("n ~ absorb(f) + strata(s)", data, family="poisson")
    assert absorbed.llf == pytest.approx(written.llf, rel=1e-10)
    assert "no covariates" in absorbed.summary()


def test_more_columns_than_lanes_and_nearly_collinear_ones():
    data = study().assign(near=lambda d: d.x + 1e-5 * np.sin(d.index))
    assert_same(*both("n ~ ns(z, df=6) + C(g) + x + absorb(f) + strata(s)", data, **COUNTS))
    absorbed, written = both("n ~ x + near + absorb(f) + strata(s)", data, **COUNTS)
    assert_allclose([*absorbed.params, *absorbed.bse], [*written.params[:2], *written.bse[:2]], rtol=1e-6)


def test_columns_are_crossed_and_missing_labels_are_left_out():
    data = study().assign(fg=lambda d: d.f * 10 + d.g)
    data.loc[:6, ["g", "fg"]] = np.nan
    written = both("n ~ x + absorb(fg) + strata(s)", data, **COUNTS)[1]
    for crossed in ("f, g", "f:C(g)", "10 * f + g"):
        absorbed = clogit.fit(f"n ~ x + absorb({crossed}) + strata(s)", data, **COUNTS)
        assert_same(absorbed, written)
        assert absorbed.account.rows_missing == 7
    dotted = clogit.fit("n ~ . + absorb(f) + strata(s)", data[["n", "x", "f", "s"]], **COUNTS)
    assert list(dotted.params.index) == ["x"]


def test_threads_change_no_bit():
    data = study(strata=40_000, levels=500)
    fits = [clogit.fit("n ~ x + absorb(f) + strata(s)", data, family="poisson", threads=k) for k in (1, 3)]
    assert fits[0].tidy().equals(fits[1].tidy())


@pytest.mark.parametrize(("outcome", "options"), [("n", COUNTS), ("one", {}), ("many", {})])
@pytest.mark.parametrize("factors", ["absorb(f)", "absorb(f) + absorb(g)"])
def test_thin_levels_are_separated_as_the_linear_programme_finds(outcome, options, factors):
    data = study(2, strata=150, rows=3, levels=60, others=10)
    absorbed, written = both(f"{outcome} ~ x + {factors} + strata(s)", data, **options)
    assert_same(absorbed, written)
    assert absorbed.account.rows_separated >= written.estimates.facts.perfect[0] > 0


def test_separated_levels_are_counted():
    data = study()
    data.loc[data.f < 2, "n"] = 0
    fit = clogit.fit("n ~ x + absorb(f) + strata(s)", data, family="poisson")
    is_informative = data.groupby("s").n.transform("sum") > 0
    others = (data.f >= 2).groupby(data.s).transform("sum")
    rows = (is_informative & ((data.f < 2) | (others == 1))).sum()
    assert (fit.account.absorbed_levels, fit.account.levels_separated, fit.account.rows_separated) == (12, 2, rows)
    assert fit.summary().facts["Absorbed"] == f"12 levels of f; 2 separated, {rows} rows predicted perfectly"
    assert fit.absorbed_effects["f"][:2].tolist() == [-math.inf] * 2
    assert_allclose(fit.predict(data), fit.predict(), atol=1e-7)


def test_levels_that_separate_only_together():
    """Every level has events, but a = 0 has them only with b = 0, which occurs nowhere else."""
    data = study().assign(a=lambda d: d.f + 1, b=lambda d: d.g + 1)
    data.loc[0:60:5, ["a", "b", "n"]] = 0, 0, 2
    data.loc[101:160:5, ["a", "n"]] = 0, 0
    absorbed, written = both("n ~ x + absorb(a) + absorb(b) + strata(s)", data, **COUNTS)
    assert_same(absorbed, written)
    assert absorbed.account.rows_separated == written.estimates.facts.perfect[0] > 0


def test_a_term_that_separates_is_infinite():
    data = study().assign(rare=lambda d: 1.0 * ((d.n == 0) & (d.index % 9 == 0)))
    with pytest.warns(SeparationWarning, match="rare is -inf"):
        absorbed, written = both("n ~ x + rare + absorb(f) + strata(s)", data, **COUNTS)
    assert_same(absorbed, written)
    assert_allclose(absorbed.conf_int().loc["rare"], written.conf_int().loc["rare"], rtol=1e-5)
    assert_allclose(absorbed.predict(data), written.predict(), atol=1e-6)


def test_a_sign_that_separation_leaves_open_is_undetermined():
    data = study().assign(rare=lambda d: 1.0 * ((d.n == 0) & (d.index % 9 == 0)))
    with pytest.warns(SeparationWarning):
        fit = clogit.fit("n ~ x + rare + rare:z + absorb(f) + strata(s)", data, **COUNTS)
    assert fit.term_status.tolist() == ["finite", "infinite", "undetermined"]


def test_a_factor_that_identifies_rows_is_refused():
    with pytest.raises(DataError, match="predicted perfectly in every stratum"):
        clogit.fit("one ~ x + absorb(row) + strata(s)", study().assign(row=lambda d: d.index))


def test_what_the_levels_explain_is_aliased():
    data = study().assign(of_level=lambda d: np.sqrt(d.f) + d.s, rest=lambda d: np.cos(d.f) - 2 * d.x)
    fit = clogit.fit("n ~ of_level + x + rest + z + absorb(f) + strata(s)", data, family="poisson")
    plain = clogit.fit("n ~ x + z + absorb(f) + strata(s)", data, family="poisson")
    assert fit.term_status.tolist() == ["aliased", "finite", "aliased", "finite"]
    assert_allclose(fit.tidy().iloc[[1, 3], 1:7], plain.tidy().iloc[:, 1:7], rtol=1e-6)
    assert "of_level, rest: aliased" in fit.notes[-1].replace(" and rest", ", rest")
    assert_allclose(fit.predict(data), plain.predict(), atol=1e-6)
    with pytest.raises(DataError, match="'of_level' varies as it did not"):
        fit.predict(data.assign(of_level=data.z))


def test_nested_factors_are_counted_once():
    data = study(levels=30).assign(industry=lambda d: d.f // 2)
    absorbed, written = both("n ~ x + absorb(f) + absorb(industry) + strata(s)", data, **COUNTS)
    assert_same(absorbed, written)
    assert absorbed.account.absorbed_parameters == 29
    assert_allclose([absorbed.aic, absorbed.dispersion], [written.aic, written.dispersion], rtol=1e-7)
    moved = data[:5].assign(industry=[0, 1, 2, 3, 4], f=0)
    assert absorbed.predict(moved, cases=3).isna().all()


def chain(firms):
    """Workers stay for four years, and one in each firm moves to the next."""
    rng, firm = np.random.default_rng(0), np.arange(firms).repeat(12)
    data = pd.DataFrame({"s": np.arange(3 * firms).repeat(4), "x": rng.normal(size=len(firm))})
    data["f"] = firm + (data.index % 12 > 9)
    return data.assign(n=rng.poisson(np.exp(2 + 0.3 * data.x)), trend=data.f**2 / firms)


def test_poorly_connected_levels_converge_or_say_so(monkeypatch):
    formula = "n ~ x + absorb(f) + strata(s)"
    assert_same(*both(formula, chain(200), **COUNTS))
    assert clogit.fit(formula + " + trend", chain(200), **COUNTS).term_status["trend"] == "aliased"
    monkeypatch.setattr("clogit.absorbed.study.MOST_PRODUCTS", 50)
    with pytest.raises(ConvergenceError, match="workers seldom change firms"):
        clogit.fit(formula, chain(200), **COUNTS)


@pytest.mark.parametrize(("outcome", "options"), [("n", COUNTS), ("many", {})])
def test_likelihood_tests_and_profiles_keep_the_levels(outcome, options):
    data, rest = study(), "absorb(f) + strata(s)"
    absorbed, written = both(f"{outcome} ~ x + z + C(g) + {rest}", data, **options)
    null, written_null = both(f"{outcome} ~ {rest}", data, **options)
    assert_allclose(absorbed.term_tests(), written.term_tests()[:3], rtol=1e-6)
    assert_allclose(absorbed.conf_int(method="profile")[:2], written.conf_int(method="profile")[:2], rtol=1e-5)
    assert absorbed.llnull == pytest.approx(written_null.llf, rel=1e-10)
    expected = tuple(clogit.lr_test(written_null, written))
    assert_allclose(tuple(clogit.lr_test(null, absorbed)), expected, rtol=1e-7)
    assert_allclose(absorbed.global_tests().loc["lr"], expected, rtol=1e-7)
    assert_allclose(tuple(absorbed.trend_test("g")), tuple(written.trend_test("g")), rtol=1e-6)
    split = [clogit.subgroups(fit, "x", by="copies").tidy()["estimate"] for fit in (absorbed, written)]
    assert_allclose(*split, rtol=1e-6)
    with pytest.raises(DataError, match="absorb different factors"):
        clogit.lr_test(clogit.fit(f"{outcome} ~ x + strata(s)", data, **options), absorbed)


def test_the_levels_estimates_and_predictions():
    data = study().assign(f=lambda d: "firm " + (d.f + 10).astype(str))
    absorbed, written = both("n ~ x + absorb(f) + strata(s)", data, **COUNTS)
    effects = np.append(0, written.params[1:])
    assert_allclose(absorbed.absorbed_effects["f"], effects - effects.mean(), atol=1e-7)
    linear = written.predict(kind="linear") - effects.mean()
    assert_allclose(absorbed.predict(kind="linear"), linear, atol=1e-7)
    assert_allclose(absorbed.predict(data[["x", "f"]], kind="linear"), linear, atol=1e-7)
    with pytest.raises(DataError, match="no level with f = 'new'"):
        absorbed.predict(data.assign(f="new"))


def test_levels_that_were_never_compared_give_no_prediction():
    data = study().assign(f=lambda d: d.f + 100 * (d.s % 2))
    fit = clogit.fit("one ~ x + absorb(f) + strata(s)", data)
    predicted = fit.predict({"x": [0, 1, 0, 1], "f": [1, 1, 1, 101], "s": [1, 1, 2, 2]})
    assert predicted[1] == pytest.approx(1 / (1 + math.exp(-fit.params["x"])))
    assert predicted[2:].isna().all()


@pytest.mark.parametrize(("outcome", "options"), [("n", {"family": "poisson"}), ("one", {})])
def test_a_fit_without_its_rows(outcome, options, tmp_path):
    data = study(levels=40)
    fit = clogit.fit(f"{outcome} ~ x + ns(z, df=2) + absorb(f) + strata(s)", data, **options)
    fit.save(tmp_path / "fit.json")
    for copy in (clogit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (type(copy), copy.account, str(copy.summary())) == (type(fit), fit.account, str(fit.summary()))
        assert_allclose(copy.predict(data), fit.predict(data), rtol=1e-12)
        with pytest.raises(DataError, match="absorb"):
            copy.concordance(data) if outcome == "one" else copy.bootstrap()


def saved_fit():
    data = study()
    data.loc[data.f == 0, "n"] = 0
    return clogit.fit("n ~ x + sqrt(f) + absorb(f) + absorb(g, copies) + strata(s)", data, family="poisson"), data


def test_a_file_from_the_first_release_with_absorbed_effects_opens():
    (fit, data), loaded = saved_fit(), clogit.load(SAVED)
    assert loaded.account == fit.account
    assert_allclose(loaded.conf_int(), fit.conf_int(), rtol=1e-6)
    assert_allclose(loaded.predict(data), fit.predict(), atol=1e-6)


def panel(units, periods, treated):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": np.arange(units).repeat(periods), "t": np.tile(np.arange(periods), units)})
    data["policy"], data["z"] = 1.0 * ((data.s < treated) & (data.t >= periods // 2)), rng.normal(size=len(data))
    return data.assign(n=rng.poisson(np.exp(3 + rng.normal(size=units)[data.s] / 2 + np.sin(data.t))))


@pytest.mark.filterwarnings("ignore::clogit.StudyWarning")
@pytest.mark.parametrize(
    ("data", "terms", "options", "most"),
    [
        (study(strata=300, levels=30), "n ~ x + z + absorb(f)", {"family": "poisson"}, 1.01),
        (study(strata=40, rows=40, levels=60), "n ~ x + z + absorb(f)", {"family": "poisson", "cluster": "f"}, 1.01),
        (study(strata=300, levels=60), "many ~ x + z + absorb(f) + absorb(g)", {"cluster": "s"}, 1.01),
        (panel(30, 6, 2), "n ~ policy + z + absorb(t)", {"family": "poisson"}, 1.01),
        # With a leverage h from the levels or cut strata, the jackknife's errors are CR2's over the root of 1 - h.
        (study(strata=300, levels=300), "n ~ x + z + absorb(f)", {"family": "poisson"}, (1 - 1 / 3) ** -0.5),
        (
            study(strata=300),
            "n ~ x + absorb(f)",
            {"family": "poisson", "cluster": np.arange(1500)},
            (1 - 1 / 5) ** -0.5,
        ),
        (panel(10, 6, 4), "n ~ policy + z + absorb(t)", {"family": "poisson"}, (1 - 1 / 8) ** -0.5),
    ],
)
def test_the_sandwich_lies_between_the_exact_cr2_and_the_jackknife(data, terms, options, most):
    absorbed, written = both(f"{terms} + strata(s)", data, **options)
    assert (absorbed.bse / written.bse[absorbed.bse.index]).between(0.99, most).all()


def test_levels_within_clusters_leave_cr2_exact():
    data = study().assign(site=lambda d: d.s // 10, f=lambda d: d.f % 3 + 3 * d.site)
    absorbed, written = both("n ~ x + z + absorb(f) + strata(s)", data, family="poisson", cluster="site")
    assert_allclose(absorbed.tidy()[["std_error", "df"]], written.tidy()[["std_error", "df"]][:2], rtol=1e-6)


@pytest.mark.parametrize("cluster", ["s", "halves"])
def test_a_policy_in_one_cluster_has_no_error(cluster):
    data = panel(30, 6, 1).assign(halves=lambda d: 2 * d.s + (d.t >= 3))
    fit = clogit.fit("n ~ policy + z + absorb(t) + strata(s)", data, family="poisson", cluster=cluster)
    assert fit.bse.isna().tolist() == [True, False]
    assert "one cluster alone" in fit.notes[-1]


@pytest.mark.parametrize(("outcome", "options"), [("one", {}), ("many", {}), ("n", COUNTS)])
def test_the_bias_is_near_that_of_the_factor_written_out(outcome, options):
    absorbed, written = both(f"{outcome} ~ x + absorb(f) + strata(s)", study(3, 900, 3, 100), **options)
    assert 0.95 < absorbed.inference.bias()[0] / written.inference.bias()[0] < 1.3


def test_default_limits_and_tests_allow_for_thin_levels():
    fit = clogit.fit("one ~ x + z + absorb(f) + strata(s)", study(4, 10_000, 3, 3000))
    (estimate, _), (low, high) = fit.params, fit.conf_int().loc["x"]
    assert low < 0.4 < fit.conf_int(method="wald").loc["x", 0] < estimate < high
    assert fit.contrast("x = 0.42")["p_value"].item() == pytest.approx(fit.joint_test("x = 0.42").p_value) == 1
    assert fit.term_tests().p_value["z"] > fit.term_tests("lr").p_value["z"]
    assert "absorbed levels with few cases" in fit.notes[-1]


@pytest.mark.filterwarnings("ignore::clogit.StudyWarning")
def test_a_large_offset_that_the_levels_cancel():
    data = study()
    fits = [clogit.fit(f"n ~ x + offset({k} * f) + absorb(f) + strata(s)", data, family="poisson") for k in (0, 40)]
    assert_same(*fits)


@pytest.mark.parametrize(
    "call",
    [
        lambda f, d: clogit.fit(f, d, method="firth"),
        lambda f, d: clogit.fit(f, d, method="unconditional"),
        lambda f, d: clogit.fit(f, d, survey=clogit.Survey("copies")),
        lambda f, d: clogit.fit(f, d, family="ordered"),
        lambda f, d: clogit.fit(f, d, family="ranked"),
        lambda f, d: clogit.fit(f, d, family="multinomial"),
        lambda f, d: clogit.fit(f + " + (x | copies)", d),
        lambda f, d: clogit.fit(f + " + (x | copies)", d, classes=2),
        lambda f, d: clogit.fit(f, pytest.importorskip("dask.dataframe").from_pandas(d, npartitions=2)),
        lambda f, d: clogit.scan(f, d, ["z"]),
        lambda f, d: clogit.exact(f, d, "x"),
        clogit.penalized_path,
        clogit.replication_path,
        lambda f, d: clogit.cross_validate(clogit.fit(f, d)),
        lambda f, d: clogit.pool([clogit.fit(f, d)] * 2),
        lambda f, d: clogit.fit(f, d).influence(),
        lambda f, d: clogit.fit(f, d).simulate(),
        lambda f, d: clogit.fit("one ~ x:absorb(f) + strata(s)", d),
    ],
)
def test_nothing_ignores_the_term(call):
    with pytest.raises(DataError, match="absorb"):
        call("one ~ x + absorb(f) + strata(s)", study())
