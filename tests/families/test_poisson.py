"""The conditional Poisson model, against hand calculation, R, and a regression with a dummy for each stratum."""

import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from oracles import Sandwich, by_cluster
from scipy import optimize, special, stats

import clogit
from clogit.cli.main import main

ITP = Path(__file__).parents[2] / "examples" / "data" / "itp_intervals.csv"
CASE_SERIES = "n ~ C(risk) + C(age) + offset(log(len)) + strata(id)"
FORMULA = "y ~ a + b + offset(o) + strata(s)"


def counts_study(sizes, seed=0, level=0.5):
    rng = np.random.default_rng(seed)
    s = np.repeat(np.arange(len(sizes)), sizes)
    a, b, o = rng.normal(size=(3, len(s)))
    rate = np.exp(level + 0.3 * a - 0.2 * b + 0.5 * o + rng.normal(size=len(sizes))[s]) * rng.gamma(4, 1 / 4, len(s))
    return pd.DataFrame({"y": rng.poisson(rate), "a": a, "b": b, "o": 0.5 * o, "s": s}).sample(frac=1, random_state=1)


def informative(data):
    return data[(data.groupby("s").y.transform("sum") > 0) & (data.groupby("s").y.transform("size") > 1)]


def with_dummies(data, columns=("a", "b"), offset=None):
    """Iteratively reweighted least squares: the slopes, their covariance, and the means."""
    X = np.column_stack([data[list(columns)], pd.get_dummies(data.s)]).astype(float)
    y, offset, k = data.y.to_numpy(), data.o.to_numpy() if offset is None else offset, len(columns)
    mean = y + 0.5
    for _ in range(50):
        information = X.T * mean @ X
        beta = np.linalg.solve(information, X.T @ (mean * (np.log(mean) - offset) + y - mean))
        mean = np.exp(X @ beta + offset)
    return beta[:k], np.linalg.inv(information)[:k, :k], pd.Series(mean, data.index)


def multinomial_loglik(data, mean):
    strata = [(g.y.to_numpy(), mean[g.index].to_numpy()) for _, g in data.groupby("s")]
    return sum(stats.multinomial.logpmf(y, y.sum(), rates / rates.sum()) for y, rates in strata)


def stratum_parts(data, mean):
    """Each stratum's score and information."""
    scores, informations = [], []
    for _, g in data.groupby("s"):
        x, m = g[["a", "b"]].to_numpy(), mean[g.index].to_numpy()
        x = x - m @ x / m.sum()
        scores.append(x.T @ (g.y - m))
        informations.append(x.T * m @ x)
    return np.array(scores), np.array(informations)


@pytest.fixture
def study():
    return counts_study([1, 2, 3, 4, 5, 7, 9, 12] * 4)


def test_two_days_by_hand():
    fit = clogit.fit("y ~ x + strata(s)", {"y": [2, 6], "x": [0, 1], "s": [1, 1]}, family="poisson")
    assert_allclose([*fit.params, *fit.bse], [np.log(3), np.sqrt(1 / 2 + 1 / 6)])
    assert_allclose([fit.llf, fit.llnull], np.log([28 * 0.75**6 * 0.25**2, 28 / 2**8]))
    assert np.isnan(fit.dispersion) and "Dispersion" not in fit.summary()


@pytest.mark.parametrize(
    ("sizes", "level"), [([1, 2, 3, 4, 5, 7, 9, 12] * 4, -1), ([5] * 20, 8), ([255, 256, 257, 700, 3], 0)]
)
def test_against_a_dummy_for_each_stratum(sizes, level):
    data = counts_study(sizes, level=level)
    used, fit = informative(data), clogit.fit(FORMULA, data, family="quasipoisson", cluster=False)
    beta, covariance, mean = with_dummies(used)
    df = len(used) - used.s.nunique() - 2
    dispersion = ((used.y - mean) ** 2 / mean).sum() / df
    assert_allclose([*fit.params, fit.dispersion, fit.df_inference], [*beta, dispersion, df], rtol=1e-8)
    assert_allclose(fit.cov_params(), dispersion * covariance, rtol=1e-7)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(np.abs(beta) / np.sqrt(dispersion * covariance.diagonal()), df), 1e-5)
    loglik = multinomial_loglik(used, mean)
    assert_allclose([fit.llf, fit.qaic], [loglik, -2 * loglik + 4 * dispersion], rtol=1e-9)
    assert_allclose(fit.predict(), mean.reindex(data.index).fillna(data.y), rtol=1e-7)
    assert_allclose(fit.predict(data), fit.predict(), rtol=1e-9)
    assert_allclose(fit.residuals()[used.index], used.y - mean, rtol=1e-6, atol=1e-6)


def test_the_case_series_against_r():
    """gnm for the Poisson fit; glm(family = quasipoisson) with factor(id), and anova(test = "F"), for the quasi fit."""
    fit = clogit.fit(CASE_SERIES, ITP, family="poisson", cluster=False)
    assert_allclose(fit.params.iloc[:4], [0.58930699643, 1.57104421998, 1.08392184904, -0.17320348107], rtol=1e-7)
    assert_allclose(fit.bse.iloc[:4], [0.40981531470, 0.29090381764, 0.35736905203, 0.29288380321], rtol=1e-6)
    table = fit.rate_ratios()
    assert table["events"].tolist()[:4] == [79, 7, 17, 10] and table["rate_ratio"].iloc[2] == pytest.approx(4.812, 1e-4)
    quasi = clogit.fit(CASE_SERIES, ITP, family="quasipoisson", cluster=False)
    test = quasi.term_tests().loc["C(risk)"]
    assert_allclose([quasi.dispersion, test.f_statistic, test.df_denominator], [1.0944384848, 8.174226, 788], rtol=1e-6)
    assert test.p_value == pytest.approx(2.308474924e-05, rel=1e-5)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_profile_limits(study, family):
    used, fit = informative(study), clogit.fit(FORMULA, study, family=family, cluster=False)
    top, fall = multinomial_loglik(used, with_dummies(used)[2]), stats.chi2.ppf(0.95, 1)
    if family == "quasipoisson":
        fall = fit.dispersion * stats.f.ppf(0.95, 1, fit.df_inference)
    for limit in fit.conf_int(method="profile").loc["a"]:
        mean = with_dummies(used, ["b"], (used.o + limit * used.a).to_numpy())[2]
        assert 2 * (top - multinomial_loglik(used, mean)) == pytest.approx(fall, rel=1e-6)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_clusters_and_influence(study, family):
    used = informative(study)
    _, covariance, mean = with_dummies(used)
    scores, informations = stratum_parts(used, mean)
    labels = np.unique(used.s)
    want = Sandwich(by_cluster(scores, labels // 4), by_cluster(informations, labels // 4))
    fit = clogit.fit(FORMULA, study, family=family, cluster=study.s // 4)
    assert_allclose(fit.cov_params(), want.covariance, rtol=1e-6)
    assert_allclose(fit.tidy()["df"], [want.df(row) for row in np.eye(2)], rtol=1e-5)
    influence = clogit.fit(FORMULA, study, family=family).influence()
    assert_allclose(influence.dfbeta.loc[labels], scores @ covariance, rtol=1e-6, atol=1e-10)
    assert_allclose(influence.leverage[labels], np.einsum("jk,skj->s", covariance, informations), rtol=1e-6)


def test_firth_adds_a_half_to_each_of_two_counts():
    fit = clogit.fit("y ~ x + strata(s)", {"y": [0, 6], "x": [0, 1], "s": [1, 1]}, family="poisson", method="firth")
    assert fit.params["x"] == pytest.approx(np.log(6.5 / 0.5))


def test_firth_against_a_direct_search():
    data = informative(counts_study([3, 4, 300], level=-2))

    def objective(beta):
        rates = np.exp(data[["a", "b"]] @ beta + data.o)
        mean = rates / rates.groupby(data.s).transform("sum") * data.groupby("s").y.transform("sum")
        return -data.y @ np.log(mean) - np.linalg.slogdet(stratum_parts(data, mean)[1].sum(axis=0))[1] / 2

    want = optimize.minimize(objective, [0, 0], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12}).x
    assert_allclose(clogit.fit(FORMULA, data, family="poisson", method="firth").params, want, atol=1e-6)


def test_a_level_with_no_event_is_separated(study):
    study["z"] = (study.y == 0) & (study.a > 0.3)
    with pytest.warns(clogit.SeparationWarning, match="-inf"):
        fit = clogit.fit(FORMULA + " + I(1 * z)", study, family="quasipoisson")
    rest = informative(study[~study.z])
    beta, _, mean = with_dummies(rest)
    assert_allclose(fit.params, [*beta, -np.inf], rtol=1e-7)
    assert fit.dispersion == pytest.approx(((rest.y - mean) ** 2 / mean).sum() / (len(rest) - rest.s.nunique() - 2))
    assert (fit.predict()[study.z] == 0).all() and np.isfinite(fit.conf_int().iloc[2, 1])


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
@pytest.mark.parametrize(("x", "is_finite"), [([0, 1, 2], True), ([0, 2, 2], False)])
def test_rows_with_events_must_tie_to_separate(x, is_finite):
    fit = clogit.fit_arrays([0, 3, 5], x, [1, 1, 1], family="poisson")
    assert np.isfinite(fit.params.iloc[0]) == is_finite


def test_expected_counts_for_given_totals(study):
    fit = clogit.fit(FORMULA, study, family="poisson")
    new = pd.DataFrame({"a": [0.0, 1, 5, 0, np.nan], "b": 0.0, "o": 0.0, "s": [1, 1, 2, 1, 2]})
    rate = np.exp(fit.params["a"])
    assert_allclose(fit.predict(new, cases=40), [40 / (2 + rate), 40 * rate / (2 + rate), 40, 40 / (2 + rate), np.nan])
    with pytest.raises(clogit.DataError, match=r"number of events.*cases="):
        fit.predict(new)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
@pytest.mark.parametrize("test", ["lr", "score", "wald"])
def test_a_scan(study, family, test):
    study["e"] = np.random.default_rng(3).normal(size=len(study))
    used, row = informative(study), clogit.scan(FORMULA, study, ["e"], family=family, test=test, cluster=False).iloc[0]
    (beta, covariance, mean), null = with_dummies(used, ["a", "b", "e"]), with_dummies(used)[2]
    if test == "score":
        X = np.column_stack([used[["e", "a", "b"]], pd.get_dummies(used.s)]).astype(float)
        statistic, mean = (used.e @ (used.y - null)) ** 2 * np.linalg.inv(X.T * null.to_numpy() @ X)[0, 0], null
    elif test == "lr":
        statistic = 2 * used.y @ np.log(mean / null)
    else:
        statistic = beta[2] ** 2 / covariance[2, 2]
    df = len(used) - used.s.nunique() - 3 + (test == "score")
    scaled = statistic / (((used.y - mean) ** 2 / mean).sum() / df)
    assert row.p_value == pytest.approx(
        stats.chi2.sf(statistic, 1) if family == "poisson" else stats.f.sf(scaled, 1, df)
    )


@pytest.mark.parametrize("options", [{"cluster": False}, {"cluster": "c"}])
def test_dask_and_a_pickle_give_the_local_summary(study, options):
    study["c"], study["f"] = study.s // 4, np.where(study.a > 0, "high", "low")
    local = clogit.fit(FORMULA + " + f", study, family="quasipoisson", **options)
    remote = clogit.fit(FORMULA + " + f", dd.from_pandas(study, npartitions=3), family="quasipoisson", **options)
    for other in (remote, pickle.loads(pickle.dumps(local))):
        assert str(other.summary()) == str(local.summary())
        pd.testing.assert_frame_equal(other.rate_ratios(), local.rate_ratios())


def test_nothing_speaks_of_odds_or_controls(study, tmp_path):
    study["f"] = np.where(study.a > 0, "high", "low")
    fit = clogit.fit("y ~ ns(a, 2) + f + b + strata(s)", study, family="quasipoisson")
    fit.report(tmp_path / "report.html")
    plots = [fit.plot.forest(), fit.plot.dose_response("a"), fit.plot.profile("b"), fit.plot.influence()]
    texts = [str(fit.summary()), fit.rate_ratios().to_markdown(), *fit.contrast("b"), *fit.compare({"b": 1}, {"b": 0})]
    texts += [label for ax in plots for label in (ax.get_xlabel(), ax.get_ylabel())]
    texts += [line for line in (tmp_path / "report.html").read_text("utf-8").splitlines() if "base64" not in line]
    assert not [text for text in texts if "odds" in text.lower() or "control" in text.lower()]


def test_the_command(tmp_path):
    arguments = [
        "fit",
        str(ITP),
        CASE_SERIES,
        "--family",
        "poisson",
        "--no-cluster",
        "--table",
        str(tmp_path / "table.md"),
    ]
    assert "Conditional Poisson regression" in CliRunner().invoke(main, arguments).output
    assert "4.81 (2.72 to 8.51)" in (tmp_path / "table.md").read_text("utf-8")
    assert "--family quasipoisson" in CliRunner().invoke(main, ["fit", str(ITP), "len ~ risk + strata(id)"]).output


@pytest.mark.parametrize(
    ("y", "options", "words"),
    [
        ([1, -2, 3], {}, "'y' is -2.*not negative"),
        ([1, 2.5, 3], {}, "'y' must be whole.*offset"),
        ([1, np.inf, 3], {}, "'y' is inf"),
        ([1, 1e13, 3], {}, "limit is 1e12"),
        (["a", "b", "c"], {}, "'y'"),
        ([0, 0, 0], {}, "No stratum has an event and two rows"),
        ([1, 2, 5], {"counts": 2}, r"offset\(log"),
        ([1, 2, 5], {"method": "unconditional"}, "same estimates"),
        ([1, 2, 5], {"survey": clogit.Survey("x")}, "survey="),
        ([1, 2, 5], {"family": "quasipoisson", "method": "firth"}, "true likelihood"),
        ([1, 2, 5], {"family": "binomial"}, "one of logit, poisson, quasipoisson"),
        ([0, 2, 5], {"family": "logit"}, 'family="quasipoisson"'),
    ],
)
def test_refused_input(y, options, words):
    with pytest.raises(clogit.DataError, match=words):
        clogit.fit("y ~ x + strata(s)", {"y": y, "x": [1, 2, 4], "s": [1, 1, 1]}, **{"family": "poisson"} | options)


def test_refused_results(study):
    fit, plain = (clogit.fit(FORMULA, study, family=name) for name in ("quasipoisson", "poisson"))
    logit = clogit.fit("I(y > 0) ~ a + strata(s)", study)
    asks = {"rate_ratios": fit.odds_ratios, "residuals": fit.concordance, "qaic": lambda: fit.aic}
    asks |= {"term_tests": lambda: clogit.lr_test(plain, fit), "famil": lambda: clogit.lr_test(logit, plain)}
    for words, ask in asks.items():
        with pytest.raises(clogit.DataError, match=words):
            ask()
    with pytest.raises(clogit.DataError, match="dispersion"):
        clogit.fit_arrays([2, 6], [0, 1], [1, 1], family="quasipoisson")


def test_new_totals_come_from_the_outcome_where_each_fitted_stratum_had_one_event():
    sets = clogit.simulate.matched_sets(50, controls=3)
    fit = clogit.fit("y ~ x1 + strata(stratum)", sets, family="poisson")
    assert fit.predict(sets.assign(y=5)).sum() == pytest.approx(1000)


def test_profile_limits_of_huge_counts_are_wald_s(study):
    fit = clogit.fit(FORMULA, study.assign(y=study.y * 10**8), family="poisson", cluster=False)
    assert_allclose((fit.conf_int(method="profile") - fit.conf_int()).div(fit.bse, axis=0), 0, atol=1e-3)


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
def test_two_levels_with_no_event_predict_none(study):
    study["f"] = np.where(study.y > 0, "a", np.where(study.a > 0, "b", "c"))
    fit = clogit.fit(FORMULA + " + f", study, family="poisson")
    assert_allclose(fit.predict(study)[study.y == 0], 0, atol=1e-100)


def test_a_transform_of_a_lagged_count_is_warned_of():
    data = counts_study([8] * 30).sort_index()
    data["before"] = data.groupby("s").y.shift()
    with pytest.warns(clogit.StudyWarning, match="before equals the outcome"):
        clogit.fit("y ~ a + log1p(before) + strata(s)", data, family="poisson")


def test_a_built_table_s_events_are_not_counted_twice_or_lost():
    days = pd.DataFrame(
        {"date": pd.date_range("2020-01-01", periods=60), "x": np.arange(60) % 11, "n": np.arange(60) % 4}
    )
    built = clogit.case_crossover(days, count="n", quiet=True)
    with pytest.raises(clogit.DataError, match="each stratum is one event"):
        clogit.fit("I(case * n) ~ x + strata(stratum)", built, family="poisson")
    with pytest.raises(clogit.DataError, match='stratum_counts="stratum_count"'):
        clogit.fit("case ~ x + strata(stratum)", built.drop(columns="site_month"))


def test_few_strata_get_no_bootstrap_interval():
    with pytest.raises(clogit.DataError, match="fewer than 30"):
        clogit.fit(FORMULA, counts_study([20] * 5), family="poisson").bootstrap(20).conf_int()


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_without_strata_all_rows_are_one_stratum(study, family):
    beta, _, mean = with_dummies(study.assign(s=0))
    fit = clogit.fit("y ~ a + b + offset(o)", study, family=family)
    arrays = clogit.fit_arrays(study.y, study[["a", "b"]], offset=study.o, family=family)
    assert_allclose([fit.params, arrays.params], [beta, beta], rtol=1e-8)
    new = arrays.predict(study[["a", "b"]], offset=study.o, cases=study.y.sum())
    assert_allclose([fit.predict(), fit.predict(study), new], [mean] * 3, rtol=1e-7)
    assert clogit.scan("y ~ a + offset(o)", study, "b", family=family).estimate.item() == pytest.approx(beta[1])


def test_who_still_needs_strata(study):
    with pytest.raises(clogit.DataError, match=r"no strata\(\)"):
        clogit.fit("I(y > 0) ~ a", study)
    with pytest.raises(clogit.DataError, match="Give strata"):
        clogit.fit_arrays(study.y > 0, study.a)
    with pytest.raises(clogit.DataError, match="compute"):
        clogit.fit("y ~ a", dd.from_pandas(study, npartitions=3), family="poisson")


@pytest.mark.parametrize("unit", [1e-9, 1e-4, 0.37, 1e9])
@pytest.mark.parametrize("cluster", [None, False])
def test_fractional_outcomes_in_any_unit(study, unit, cluster):
    study["y"] = study.y * np.random.default_rng(0).gamma(2, size=len(study))
    used = informative(study)
    beta, covariance, mean = with_dummies(used)
    dispersion = ((used.y - mean) ** 2 / mean).sum() / (len(used) - used.s.nunique() - 2)
    covariance = dispersion * covariance if cluster is False else Sandwich(*stratum_parts(used, mean)).covariance
    fit = clogit.fit(FORMULA, study.assign(y=study.y * unit), family="quasipoisson", cluster=cluster)
    assert_allclose([*fit.params, *fit.bse], [*beta, *np.sqrt(covariance.diagonal())], rtol=1e-6)
    assert_allclose(fit.predict()[used.index], mean * unit, rtol=1e-6)


def test_the_likelihood_of_fractions_has_the_gamma_function():
    fit = clogit.fit_arrays([0.5, 1.5, 2.5], [0, 1, 1], family="quasipoisson")
    constant = special.gammaln(5.5) - special.gammaln([1.5, 2.5, 3.5]).sum()
    assert fit.llf == pytest.approx(constant + 0.5 * np.log(1 / 9) + 4 * np.log(4 / 9))
