"""Default tests and intervals, where several parts of the package decide them together."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scratch_checkout import ROOT

import clogit
from simulation.draws import one_case_each, unequal_clusters


def loaded(fit, folder):
    fit.save(folder / "fit.json")
    return clogit.load(folder / "fit.json")


def test_built_strata_keep_their_counts_and_clusters_in_a_file(tmp_path):
    daily = pd.read_csv(ROOT / "examples" / "data" / "chicago.csv", nrows=730)[["date", "death", "temp"]]
    strata, formula = clogit.case_crossover(daily, count="death", quiet=True), "case ~ temp + strata(stratum)"
    strata.to_csv(tmp_path / "strata.csv", index=False)
    want = clogit.fit(formula, strata, stratum_counts="death", cluster="site_month")
    got = clogit.fit(formula, tmp_path / "strata.csv")
    assert_allclose([*got.params, *got.bse], [*want.params, *want.bse], rtol=1e-9)


def test_the_unconditional_estimate_has_limits_only_by_name(infert, tmp_path):
    fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", infert, method="unconditional")
    for each in fit, loaded(fit, tmp_path):
        assert each.conf_int().isna().all(axis=None) and each.pvalues.isna().all()
        assert each.contrast("spontaneous - induced")[["p_value", "conf_low", "conf_high"]].isna().all(axis=None)
        assert each.term_tests().p_value.isna().all() and each.global_tests().p_value.isna().all()
        assert_allclose(each.conf_int(method="wald")[1], [3.23028578, 2.19030271] + 1.95996398 * each.bse, rtol=1e-7)


def test_limits_and_p_values_allow_for_the_bias_of_many_coefficients(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 5, 25))
    y = one_case_each(rng, X @ np.r_[1, 0, np.full(23, 0.3)])["y"]
    fit = clogit.fit_arrays(y, X.reshape(400, 25), np.arange(80).repeat(5))
    beta = fit.params.to_numpy()
    chance = special.softmax(X @ beta, axis=1)
    centred = (X - chance[:, None] @ X).reshape(400, 25)
    covariance = np.linalg.inv(centred.T * chance.ravel() @ centred)
    leverage, errors = chance.ravel() * (centred @ covariance * centred).sum(axis=1), np.sqrt(covariance.diagonal())
    shift = covariance @ (leverage @ centred) / 2
    is_biased = np.abs(shift) > errors / 2
    assert 0 < is_biased.sum() < 25
    both, margins = np.sort([beta, beta + is_biased * shift], axis=0), 1.95996398 * np.outer([-1, 1], errors)
    for each in fit, pickle.loads(pickle.dumps(fit)), loaded(fit, tmp_path):
        assert_allclose(each.conf_int().T, both + margins, rtol=1e-5)
        assert_allclose(each.pvalues, 2 * stats.norm.sf(np.abs(both).min(axis=0) / errors), rtol=1e-5)
        assert_allclose(each.conf_int(method="wald").T, beta + margins, rtol=1e-5)
        assert each.joint_test(np.eye(25)[:1]).p_value == pytest.approx(each.pvalues.iloc[0])
    gaps = beta[:2] + shift[:2] - [0.5, 0]
    statistic = gaps @ np.linalg.solve(covariance[:2, :2], gaps)
    default, by_name = (fit.joint_test(["x1 = 0.5", "x2"], method).p_value for method in (None, "wald"))
    assert default == pytest.approx(stats.chi2.sf(statistic, 2), rel=1e-4) and by_name < default
    plain, z = fit.term_tests("lr"), beta / errors
    assert_allclose(plain.p_value, stats.chi2.sf(plain.statistic, 1))
    for tests in fit.term_tests(), loaded(fit, tmp_path).term_tests():
        assert_allclose(tests.statistic, plain.statistic)
        assert_allclose(tests.p_value, stats.chi2.sf(plain.statistic / (1 - z @ (shift / errors) / (z @ z)), 1), 1e-4)
        assert "bias" in tests.attrs["note"] and not plain.attrs


@pytest.fixture(scope="module")
def narrow():
    """Levels 1 and 2 are compared mostly in two large clusters. Level 0 occurs in 40 small ones."""
    rng, site = np.random.default_rng(0), np.r_[np.arange(40).repeat(3), 40 + np.arange(900) % 2][:, None]
    level = rng.integers(site >= 40, 3, (len(site), 3))
    return pd.DataFrame(one_case_each(rng, 0.0 * level, level=level, site=site))


def test_a_clustered_contrast_does_not_depend_on_the_reference_level(narrow):
    first, second = (
        clogit.fit("y ~ level + strata(stratum)", narrow.astype({"level": pd.CategoricalDtype(order)}), cluster="site")
        .compare({"level": 2}, reference={"level": 1})[["std_error", "df"]]
        for order in ([0, 1, 2], [1, 2, 0])
    )  # fmt: skip
    assert_allclose(first, second, rtol=1e-6)


def test_a_loaded_fit_knows_that_two_clusters_inform_a_new_contrast(narrow, tmp_path):
    fit = clogit.fit("y ~ C(level) + strata(stratum)", narrow, cluster="site")
    once = loaded(fit, tmp_path)
    assert fit.tidy().df.min() > 20
    for each in once, loaded(once, tmp_path):
        assert each.contrast([1, -1]).df.item() < 3  # it is 1.4 with the clusters at hand
        assert each.joint_test([[1, -1], [1, 1]]).df_denominator < 3


def test_a_loaded_fit_otherwise_takes_the_smallest_df_among_the_coefficients(tmp_path):
    fit = clogit.fit("y ~ x + z + strata(stratum)", unequal_clusters(np.random.default_rng(0), 12), cluster="site")
    assert loaded(fit, tmp_path).contrast("x - z").df.item() == fit.tidy().df.min()


def test_a_lagged_outcome_in_a_real_shuffled_panel(wagepan, bdendo):
    men = wagepan.sort_values(["nr", "year"])
    men = men.join(men.groupby("nr")[["union", "lwage"]].shift().add_prefix("last_")).sample(frac=1, random_state=0)
    with pytest.warns(clogit.StudyWarning, match="last_union"):
        clogit.fit("union ~ last_union + lwage + strata(nr)", men)
    with warnings.catch_warnings(action="error", category=clogit.StudyWarning):
        clogit.fit("union ~ married + last_lwage + strata(nr)", men)
        clogit.fit("d ~ I(gall == 'Yes') + strata(set)", bdendo.groupby("set").head(2))
