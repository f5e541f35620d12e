"""Counts whose clusters cut across strata, or whose columns are sparse, against the regression on dummies."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import PoissonSandwich

import clogit
from clogit.inference import count_sandwich, freedom

FORMULA = "y ~ a + b + c + offset(o) + strata(s)"


def counts(strata, cluster, seed=0, level=0.5):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(len(strata), 4)) * [1, 10, 0.1, 1], columns=[*"abco"])
    data = data.assign(s=strata, g=cluster, f=rng.integers(0, 30, len(strata)))
    return data.assign(y=rng.poisson(np.exp(level + 0.3 * data.a + data.o) * rng.gamma(3, 1 / 3, len(data))))


def expected_of(fit, data, X=None):
    X = data[list(fit.params.index)] if X is None else X
    return PoissonSandwich(data.y, X, data.s, fit.params, data.g, data.o)


def assert_is(fit, expected, columns=slice(None)):
    axes = np.eye(len(fit.params))[columns]
    covariance = expected.covariance[columns][:, columns]
    scales = np.outer(*[np.sqrt(covariance.diagonal())] * 2)
    assert_allclose(fit.bse.to_numpy()[columns] ** 2, covariance.diagonal(), rtol=1e-7)
    assert_allclose(fit.cov_params().to_numpy()[columns][:, columns] / scales, covariance / scales, atol=1e-7)
    assert_allclose(fit.tidy().df.to_numpy()[columns], [expected.df(row) for row in axes], rtol=1e-6)
    contrasts = np.random.default_rng(0).normal(size=(2, len(axes))) @ axes
    for each in fit, pickle.loads(pickle.dumps(fit)):
        assert_allclose(each.contrast(contrasts).df, [expected.df(row) for row in contrasts], rtol=1e-6)
        assert each.joint_test(contrasts).df_denominator == pytest.approx(expected.df(contrasts) - 1, rel=1e-6)


ROW, RANDOM = np.arange(480), np.random.default_rng(1).integers(0, 60, 480)
LAYOUTS = {
    "one stratum by months": (0 * ROW, ROW // 30),
    "sites by months": (ROW % 4, ROW // 24),
    "units by years": (ROW // 6, ROW % 6),
    "pairs by years": (ROW // 2, (ROW // 2 + ROW % 2) % 9),
    "workers by firms": (ROW // 4, np.where(RANDOM < 20, RANDOM, ROW // 8)),
    "a long stratum among short ones": (np.where(ROW < 200, -1, ROW // 4), RANDOM),
    "each row alone": (ROW // 4, ROW),
}


@pytest.fixture(params=["pair by pair", "by moments"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(count_sandwich, "_FEW_CLUSTERS", 1000 if request.param == "pair by pair" else 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_clusters_that_cut_across_strata(layout, either_way):
    data = counts(*LAYOUTS[layout])
    fit = clogit.fit(FORMULA, data.sample(frac=1, random_state=0), family="poisson", cluster="g")
    assert_is(fit, expected_of(fit, data))


def test_one_stratum_of_equal_clusters_by_hand():
    # Three months, of an unexposed and an exposed day. Each of the two means has the leverage 1/3 in a month.
    y, x = np.array([1, 4, 2, 10, 3, 4]), np.array([0, 1] * 3)
    row = clogit.fit_arrays(y, x, 0 * x, family="poisson", cluster=np.arange(6) // 2).tidy().iloc[0]
    influences = (y[1::2] - 6) / 18 - (y[::2] - 2) / 6
    assert_allclose([row.estimate, row.std_error**2, row.df], [np.log(3), 1.5 * influences @ influences, 2], rtol=1e-8)


def test_stratum_counts_are_copies_in_the_same_clusters():
    data = counts(*LAYOUTS["units by years"]).assign(n=lambda d: 1 + d.s % 3)
    copies = pd.concat([data[data.n > k].assign(s=lambda d, k=k: d.s + 1000 * k) for k in range(3)])
    fit = clogit.fit(FORMULA, data, family="poisson", cluster="g", stratum_counts="n")
    assert_is(fit, expected_of(fit, copies))


def test_aliases_and_separation_leave_the_sandwich_of_the_other_rows():
    data = counts(*LAYOUTS["sites by months"]).assign(twice=lambda d: 2 * d.a, never=lambda d: (d.y == 0) & (d.f < 5))
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit(f"{FORMULA} + twice + never", data, family="poisson", cluster="g")
    rest = clogit.fit(FORMULA, data[~data.never], family="poisson", cluster="g")
    assert_is(rest, expected_of(rest, data[~data.never]))
    columns = ["std_error", "df"]
    assert_allclose(fit.tidy()[columns][:3], rest.tidy()[columns], rtol=1e-6)
    assert fit.tidy()[columns][3:].isna().all(axis=None)


def test_nearly_collinear_columns():
    data = counts(*LAYOUTS["sites by months"]).assign(near=lambda d: d.a + 1e-7 * d.b)
    plain = clogit.fit(FORMULA, data, family="poisson", cluster="g").tidy().iloc[0]
    row = clogit.fit(FORMULA.replace(" b ", " near "), data, family="poisson", cluster="g").contrast("a + near").iloc[0]
    assert_allclose([row.std_error, row.df], [plain.std_error, plain.df], rtol=1e-6)


@pytest.mark.parametrize("layout", ["one stratum by months", "units by years", "workers by firms"])
def test_what_one_cluster_alone_informs_has_no_error(layout, either_way):
    data = counts(*LAYOUTS[layout], level=2)
    data = data.assign(
        wave=(data.g == 2) * data.a, month=1.0 * (data.g == 2), almost=(data.g == 3) + 1e-3 * data.f / 30
    )
    fit = clogit.fit(f"{FORMULA} + almost + wave + month", data, family="poisson", cluster="g")
    assert fit.bse.isna().tolist() == [False] * 4 + [True] * 2 and np.isnan(fit.contrast("a + wave").df.item())
    assert_is(fit, expected_of(fit, data), slice(4))


def sparse_fit(monkeypatch, data, formula="y ~ a + C(f) + offset(o) + strata(s)"):
    monkeypatch.setattr("clogit.engine.columns._MANY_CELLS", 0)
    fit = clogit.fit(formula, data, family="poisson", cluster="g")
    assert isinstance(fit.estimates.variance.sandwich, count_sandwich.CountSandwich)
    return fit, expected_of(fit, data, np.c_[data.a, pd.get_dummies(data.f, drop_first=True)])


@pytest.mark.parametrize(
    "layout", [(ROW // 5, ROW // 5), (ROW // 5, ROW // 60), (ROW // 300, ROW // 20), (ROW // 6, ROW % 6)]
)
def test_sparse_columns(layout, either_way, monkeypatch):
    assert_is(*sparse_fit(monkeypatch, counts(*layout, level=1.5)))


def test_sparse_levels_that_lie_in_one_stratum(monkeypatch):
    data = counts(ROW // 5, ROW // 5, level=2).assign(f=lambda d: np.where(ROW < 3, 30 + ROW, d.f))
    fit, expected = sparse_fit(monkeypatch, data)
    assert fit.bse.isna().tolist() == [False] * 30 + [True] * 3
    assert_is(fit, expected, slice(30))


@pytest.mark.parametrize("is_sparse", [True, False])
def test_the_estimate_for_wide_tables_is_close(is_sparse, monkeypatch):
    data = counts(np.arange(1200) // 4, np.arange(1200) // 4, level=1.5)
    fit, expected = sparse_fit(monkeypatch, data)
    if not is_sparse:
        monkeypatch.setattr("clogit.engine.columns._MANY_CELLS", np.inf)
        fit = clogit.fit("y ~ a + C(f) + offset(o) + strata(s)", data, family="poisson", cluster="g")
    monkeypatch.setattr(freedom.ByCluster, "_can_afford", lambda *_: False)
    exact = np.array([expected.df(row) for row in np.eye(30)])
    assert 1e-6 < np.abs(fit.tidy().df / exact - 1).max() < 0.03
    joint = fit.joint_test(np.eye(30)[:8]).df_denominator + 7
    assert 0.95 < joint / expected.df(np.eye(30)[:8]) < 1  # it errs on the safe side


@pytest.mark.parametrize("clusters", [4, 12, 40])
@pytest.mark.parametrize("is_local", [False, True])
def test_the_estimate_for_large_clusters_is_close(clusters, is_local, monkeypatch):
    row = np.arange(1200)
    data = counts(row % clusters, row % clusters, level=1.5)
    if is_local:  # each level lies in a few clusters
        data["f"] = (data.f // 2 + data.s * 30 // clusters) % 30
    fit, expected = sparse_fit(monkeypatch, data)
    monkeypatch.setattr(count_sandwich, "_MOST_PRODUCTS", 0)
    ratios = fit.tidy().df / [expected.df(row) for row in np.eye(30)]
    # The manual's figures. In the worst case a level meets its reference only through a chain of other levels.
    assert 1e-6 < np.abs(ratios - 1).max() < (0.125 if is_local and clusters == 4 else 0.015)


def test_plenty_of_degrees_of_freedom_are_estimated_closely(monkeypatch):
    data = counts(np.arange(90_000) // 3, 0).assign(o=0.0)
    data["y"] = np.random.default_rng(0).poisson(2, len(data))
    found = []
    for plenty in freedom._PLENTY, np.inf:
        monkeypatch.setattr(freedom, "_PLENTY", plenty)
        fit = clogit.fit(FORMULA, data, family="poisson")
        found.append(np.append(fit.tidy().df, fit.joint_test("a = b = c = 0").df_denominator))
    assert (found[0] != found[1]).all()
    assert_allclose(*found, rtol=1e-4)


def assert_same(fit, other):
    columns, names = ["estimate", "std_error", "df"], list(fit.params.index[:3])
    assert fit.estimates.variance.clusters == other.estimates.variance.clusters
    assert_allclose(fit.tidy()[columns], other.tidy()[columns], rtol=1e-6, atol=1e-9)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        assert each.joint_test(names).df_denominator == pytest.approx(other.joint_test(names).df_denominator, 1e-6)


@pytest.mark.parametrize("terms", ["b + c", "C(f)"])
@pytest.mark.parametrize(("family", "strata"), [("poisson", 96), ("poisson", 4), ("ordered", 96)])
def test_stratum_counts_under_default_clusters_equal_the_strata_written_out(
    terms, family, strata, either_way, monkeypatch
):
    monkeypatch.setattr("clogit.engine.columns._MANY_CELLS", 0)
    data = counts(ROW % strata, 0, level=1.5).assign(n=lambda d: 1 + d.s % 3, y=lambda d: d.y.clip(0, 6) * (d.s != 1))
    copies = pd.concat([data[data.n > k].assign(s=lambda d, k=k: d.s + 1000 * k) for k in range(3)])
    formula = f"y ~ a + {terms} + strata(s)"
    fit = clogit.fit(formula, data, family=family, stratum_counts="n")
    assert_same(fit, clogit.fit(formula, copies, family=family))


@pytest.mark.parametrize(
    ("outcome", "size", "options"),
    [
        ("y > 4", 6, {}),
        ("y > 4", 6, {"counts": "n", "stratum_counts": "times"}),
        ("y > 4", 300, {}),
        ("is_first", 5, {}),
        ("is_first", 5, {"counts": "others"}),
        ("!is_first", 5, {}),
        ("is_first | (s > 3 & y > 9)", 300, {}),
        ("pmin(y, 5)", 6, {"family": "ordered"}),
    ],
)
def test_sparse_columns_of_a_logit_equal_the_columns_written_out(outcome, size, options, monkeypatch):
    row = np.arange(2400)
    data = counts(row // size, row // size % 50, level=1).assign(is_first=row % size == 0, n=1 + row % 3)
    data = data.assign(times=1 + data.s % 2, others=np.where(data.is_first, 1, data.n))
    formula, fits = f"I({outcome}) ~ a + b + C(f) + offset(o) + strata(s)", []
    for cells in 0, np.inf:
        monkeypatch.setattr("clogit.engine.columns._MANY_CELLS", cells)
        with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
            fits.append(clogit.fit(formula, data, cluster="g", **options))
    assert [isinstance(fit.estimates.variance.sandwich, count_sandwich.CountSandwich) for fit in fits] == [True, False]
    assert_same(*fits)


@pytest.mark.parametrize("trend", ["as.numeric(date)", "ns(date, df=14)"])
def test_a_daily_series_with_a_trend_is_clustered_by_month(trend):
    data = counts(np.arange(730) % 7, 0, level=3).assign(date=pd.date_range("2019-01-01", periods=730))
    formula = f"y ~ a + {trend} + offset(o) + strata(s)"
    fit = clogit.fit(formula, data, family="quasipoisson")
    months = clogit.fit(formula, data, family="poisson", cluster=data.date.dt.strftime("%Y%m"))
    assert np.isfinite(fit.conf_int()).all(axis=None)
    assert_allclose(fit.conf_int(), months.conf_int())


def test_pairs_in_a_ring_of_clusters_by_hand():
    # Each cluster has the exposed row of one pair and the unexposed row of another. At the estimate of 0 the pairs'
    # scores are s = 2, -1, -1, of which each row has half, and the information is 3. A cluster's leverage is 1/2 for
    # the intercepts and 1/3 for the coefficient. So its influence is (s + s') / 2 / sqrt(1/6) / sqrt(1/2) / 3.
    y, x, pair = [4, 0, 1, 3, 1, 3], [1, 0] * 3, [0, 0, 1, 1, 2, 2]
    fit = clogit.fit_arrays(y, x, pair, family="poisson", cluster=[0, 1, 1, 2, 2, 0])
    assert fit.bse.item() ** 2 == pytest.approx((1 + 1 + 4) / 3)
