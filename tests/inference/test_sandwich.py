"""CR2 and its degrees of freedom against their definition, through every way that a cluster can be computed."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import Sandwich, by_cluster, clustered, random_study, recursion, saddle_point
from scipy.special import expit, stdtrit

import clogit


def assert_is(fit, expected):
    p = len(fit.params)
    assert_allclose(fit.cov_params(), expected.covariance, atol=1e-6 * np.outer(fit.bse, fit.bse).min(), rtol=1e-6)
    df = [expected.df(row) for row in np.eye(p)]
    assert_allclose(fit.tidy().df, df, rtol=1e-6)
    assert_allclose(fit.conf_int(method="wald")[1] - fit.params, stdtrit(df, 0.975) * fit.bse, rtol=1e-6)
    contrasts = np.random.default_rng(0).normal(size=(2, p))
    for each in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(each.contrast(contrasts).df, [expected.df(row) for row in contrasts], rtol=1e-6)
        test = each.joint_test(contrasts, "wald")
        assert test.p_value == pytest.approx(expected.p_value(contrasts, fit.params), rel=1e-4)
        assert test.df_denominator == pytest.approx(expected.df(contrasts) - 1, rel=1e-6)
    if expected.df(np.eye(p)) > p - 1 and fit.method != "unconditional":
        assert fit.global_tests().p_value["wald"] == pytest.approx(expected.p_value(np.eye(p), fit.params), rel=1e-4)


def test_three_unequal_clusters_by_hand():
    up = np.array([1] * 7 + [0, 1, 0, 0, 1, 0])
    sites = np.repeat([0, 1, 2], [16, 6, 4])
    fit = clogit.fit_arrays([1, 0] * 13, np.c_[up, 1 - up].ravel(), np.arange(13).repeat(2), cluster=sites)
    row = fit.tidy().iloc[0]
    assert_allclose([row.estimate, row.std_error, row.df], [np.log(9 / 4), 0.97140658, 1.5363128], rtol=1e-7)
    assert " 1.5 " in str(fit.summary())


def two_of_ten_sites():
    """Ten sites of 12 pairs. In each, x differs in 4 pairs. In sites 0 and 9, `a` and `b` each differ in 4 more."""
    gaps = np.zeros((10, 12, 3))  # the case's value less the control's
    gaps[:, :4, 0] = [1, 1, 1, -1]
    gaps[::2, 2, 0] = -1
    gaps[0, 4:8, 1], gaps[9, 4:8, 1] = [1, 1, 1, -1], [1, 1, -1, -1]
    gaps[0, 8:, 2], gaps[9, 8:, 2] = [1, -1, -1, -1], [1, 1, 1, -1]
    study = pd.DataFrame(np.stack([gaps, 0 * gaps], axis=2).reshape(-1, 3), columns=["x", "a", "b"])
    return study.assign(y=[1, 0] * 120, pair=np.arange(240) // 2, site=np.arange(240) // 24)


@pytest.fixture(params=["local", "pickled", "dask"])
def fit_of_two_sites(request):
    def fit(data):
        return clogit.fit("y ~ x + a + b + strata(pair)", data, cluster="site")

    if request.param == "dask":
        dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
        with dask.config.set(scheduler="threads"):
            return fit(dd.from_pandas(two_of_ten_sites(), npartitions=3))
    local = fit(two_of_ten_sites())
    return local if request.param == "local" else pickle.loads(pickle.dumps(local))


def test_a_column_that_varies_in_two_clusters_has_one_degree_of_freedom(fit_of_two_sites):
    # The scores of `a` are +-1/2, and each site has half of
    # the information 8 (5/8) (3/8) = 15/8. So the variance is 2 (8/15)^2 (1/4) / (1 - 1/2) = (8/15)^2.
    table = fit_of_two_sites.tidy().set_index("term")
    assert_allclose(table.df, [9, 1, 1], rtol=1e-6)
    assert_allclose(table.loc["a", ["estimate", "std_error"]].astype(float), [np.log(5 / 3), 8 / 15], rtol=1e-6)
    cauchy_tails = 1 - 2 / np.pi * np.arctan(np.log(5 / 3) * 15 / 8)
    assert table.p_value["a"] == pytest.approx(cauchy_tails, rel=1e-6)
    assert fit_of_two_sites.joint_test("a = 0").p_value == pytest.approx(cauchy_tails, rel=1e-6)


def test_columns_that_vary_in_the_same_two_clusters_share_that_degree(fit_of_two_sites):
    assert fit_of_two_sites.contrast("a + b").df.item() == pytest.approx(1)
    assert np.isnan(fit_of_two_sites.joint_test("a = b = 0").p_value)


def test_a_reference_level_in_two_clusters_has_few_degrees_of_freedom():
    # In each of ten sites, pairs compare b with c. In the first two, others compare the reference with each.
    common, rare = [(1, -1), (-1, 1), (1, -1)], [(1, 0), (-1, 0), (0, 1), (0, -1), (1, 0)]
    gaps = np.array(common * 10 + rare * 2)
    sites = np.concatenate([np.arange(30) // 3, np.arange(10) // 5]).repeat(2)
    gaps[[0, 35]] *= -1  # so that the sites' scores differ
    X = np.stack([gaps, 0 * gaps], axis=1).reshape(-1, 2)
    fit = clogit.fit_arrays([1, 0] * 40, X, np.arange(80) // 2, cluster=sites)
    assert_is(fit, clustered(np.array([1, 0] * 40), X, np.arange(80) // 2, fit.params, sites))
    assert (fit.tidy().df < 1.5).all() and fit.contrast("x1 - x2").df.item() > 5


def test_columns_that_vary_in_few_clusters():
    y, X, strata = random_study(np.random.default_rng(6), 200)
    cluster = strata % 20
    X[cluster >= 3, 1], X[cluster < 16, 2] = 0, 0
    fit = clogit.fit_arrays(y, X, strata, cluster=cluster)
    assert fit.tidy().df[1] < 2.1 < fit.tidy().df[2] < 3.1
    assert_is(fit, clustered(y, X, strata, fit.params, cluster))


@pytest.mark.parametrize(("informing", "contrasts"), [(3, 1), (4, 1), (3, 2), (4, 2), (5, 2)])
def test_equal_clusters_that_inform_a_contrast_have_one_degree_of_freedom_less(informing, contrasts):
    # Twenty sites of 6 pairs, in which each column differs in 2 pairs of its own.
    gaps = np.tile(np.kron(np.eye(3), [[1], [-1]]), (20, 1, 1))
    gaps[informing:, :, 1:] = 0
    gaps[0, 1, 0], gaps[0, 3, 1], gaps[1, 5, 2] = 1, 1, 1
    X = np.stack([gaps, 0 * gaps], axis=2).reshape(-1, 3)
    fit = clogit.fit_arrays([1, 0] * 120, X, np.arange(240) // 2, cluster=np.arange(240) // 12)
    assert fit.joint_test(np.eye(3)[1 : 1 + contrasts]).df_denominator == pytest.approx(informing - contrasts)


@pytest.mark.parametrize(
    ("shape", "clusters"),
    [
        ({"strata": 40, "columns": 3}, 6),  # every cluster has much leverage
        ({"strata": 300, "columns": 3}, 300),  # none has
        ({"strata": 300, "columns": 3}, 40),  # some have
        ({"strata": 400, "columns": 9, "sizes": (2, 3), "one_case": True}, 400),  # fewer rows than columns
        ({"strata": 120, "columns": 20, "sizes": (2, 5)}, 60),
        ({"strata": 1000, "columns": 2, "sizes": (2, 4), "one_case": True}, 800),
    ],
)
def test_clusters_of_any_leverage_and_size(shape, clusters):
    rng = np.random.default_rng(1)
    y, X, strata = random_study(rng, **shape)
    X *= np.geomspace(1e-3, 1e3, X.shape[1]) ** 0.5
    offset, counts = rng.normal(size=len(y)), rng.integers(1, 3, len(y)) if clusters == 6 else 1
    cluster = (
        strata if clusters == shape["strata"] else (clusters * rng.random(shape["strata"]) ** 2).astype(int)[strata]
    )
    fit = clogit.fit_arrays(y, X, strata, offset, cluster=cluster, counts=counts)
    assert_is(fit, clustered(y, X, strata, fit.params, cluster, offset, counts))


@pytest.mark.parametrize("one_case", [True, False])
def test_large_strata(one_case):
    y, X, strata = random_study(np.random.default_rng(2), 14, (200, 330), 2, one_case)
    fit = clogit.fit_arrays(y, X, strata, cluster=strata // 2)
    parts = [recursion(X[strata == s], y[strata == s], fit.params.to_numpy()) for s in range(14)]
    assert_is(fit, Sandwich(*(by_cluster([part[k] for part in parts], np.arange(14) // 2) for k in (1, 2))))


def test_the_unconditional_fit():
    y, X, strata = random_study(np.random.default_rng(3), 40, (5, 12))
    fit = clogit.fit_arrays(y, X, strata, method="unconditional", cluster=strata)
    scores, informations = [], []
    for s in range(40):
        x, outcome = X[strata == s], y[strata == s]
        chance = expit(x @ fit.params + saddle_point(x @ fit.params, outcome))
        x = x - np.average(x, axis=0, weights=chance * (1 - chance))
        scores.append((outcome - chance) @ x)
        informations.append(x.T * (chance * (1 - chance)) @ x)
    assert_is(fit, Sandwich(scores, informations))


def test_many_clusters_over_several_threads_agree_to_the_last_bit(monkeypatch):
    monkeypatch.setattr("clogit.inference.freedom._PLENTY", np.inf)  # so that the threads sum over all pairs
    study = clogit.simulate.matched_sets(60_000, 1, 3, beta=[0.2] * 6)
    formula, cluster = "y ~ . + strata(stratum)", study.stratum % 25_000
    one, three = (clogit.fit(formula, study, cluster=cluster, threads=threads) for threads in (1, 3))
    pd.testing.assert_frame_equal(one.tidy(), three.tidy(), check_exact=True)
    assert len(pickle.dumps(one)) < 30_000
    assert_allclose(pickle.loads(pickle.dumps(one)).contrast("x1 - x2").df, one.contrast("x1 - x2").df, rtol=1e-9)


def test_a_wide_fit_without_rows_keeps_a_sample_of_its_clusters(monkeypatch):
    y, X, strata = random_study(np.random.default_rng(7), 6000, (2, 4), 3, one_case=True)
    X[strata >= 5, 2] = 0
    fit = clogit.fit_arrays(y, X, strata, cluster=strata)
    monkeypatch.setattr("clogit.inference.sandwich._QUARTIC_COLUMNS", 2)
    monkeypatch.setattr("clogit.inference.sandwich._MOST_KEPT", 9000)
    kept = pickle.loads(pickle.dumps(fit))
    assert kept.estimates.variance.sandwich.freedom.clusters < 1500
    assert_allclose(kept.contrast("x1 - x2").df, fit.contrast("x1 - x2").df, rtol=0.1)
    assert_allclose(kept.contrast("x1 - x3").df, fit.contrast("x1 - x3").df, rtol=1e-3)
    assert kept.joint_test("x1 = x2 = 0").df_denominator == pytest.approx(
        fit.joint_test("x1 = x2 = 0").df_denominator, 0.1
    )


def test_a_cluster_that_nearly_alone_informs_a_column():
    y, X, strata = random_study(np.random.default_rng(8), 300)
    X[strata >= 10, 1] *= 1e-4
    fit = clogit.fit_arrays(y, X, strata, cluster=strata // 10)
    assert_is(fit, clustered(y, X, strata, fit.params, strata // 10))


def test_nearly_collinear_columns_keep_their_contrasts():
    y, X, strata = random_study(np.random.default_rng(4), 80, columns=2)
    plain = clogit.fit_arrays(y, X, strata, cluster=strata // 4).tidy().iloc[0]
    close = np.column_stack([X[:, 0], X[:, 0] + 1e-6 * X[:, 1], 2 * X[:, 0]])
    row = clogit.fit_arrays(y, close, strata, cluster=strata // 4).contrast("x1 + x2").iloc[0]
    assert_allclose([row.estimate, row.std_error, row.df], [plain.estimate, plain.std_error, plain.df], rtol=1e-6)


def test_a_policy_in_one_state_has_no_test_and_the_summary_says_why():
    panel = pd.read_csv(Path(__file__).parents[2] / "examples/data/wagepan_union.csv")
    panel["state"] = pd.factorize(panel.nr)[0] % 50
    panel["policy"] = (panel.state == 2) & (panel.year > 1983)
    fit = clogit.fit("union ~ policy + C(year) + strata(nr)", panel, cluster="state")
    table = fit.tidy().set_index("term")
    assert np.isfinite(table.estimate).all()
    assert table.loc["policy", ["std_error", "p_value", "conf_low", "df"]].isna().all()
    assert np.isfinite(table.p_value.drop("policy")).all()
    assert fit.term_tests().p_value.isna().tolist() == [True, False]
    summary = " ".join(str(fit.summary()).split())
    assert "policy: no standard error or test, as part of the information comes from one cluster alone" in summary
    assert "no test of all coefficients" in summary


def test_too_few_clusters_for_a_joint_test():
    y, X, strata = random_study(np.random.default_rng(5), 100, columns=6)
    fit = clogit.fit_arrays(y, X, strata, cluster=strata % 4)
    assert np.isfinite(fit.pvalues).all() and np.isnan(fit.global_tests().p_value["wald"])
    assert "clusters that inform them are too few" in " ".join(str(fit.summary()).split())
