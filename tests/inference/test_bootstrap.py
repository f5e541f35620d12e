import numpy as np
import pytest
from oracles import random_study
from scipy.stats import binom

import clogit


def test_discordant_pairs_resample_as_a_binomial():
    # 5 of 6 pairs have the exposed case, so a draw is log(k / (6 - k)) with k binomial.
    y = np.tile([1, 0], 6)
    result = clogit.fit_arrays(y, np.where(np.arange(12) < 10, y, 1 - y), np.arange(12) // 2).bootstrap(300)
    k = np.round(6 / (1 + np.exp(-result.draws.x1)), 6)
    assert set(k) <= set(range(7))
    for value in (4, 5, 6):
        assert (
            binom.ppf(1e-4, 300, binom.pmf(value, 6, 5 / 6))
            < (k == value).sum()
            < binom.isf(1e-4, 300, binom.pmf(value, 6, 5 / 6))
        )
    assert result.not_finite.item() == k.isin([0, 6]).sum()
    assert np.isnan(result.bse.item())
    many = np.tile([1, 0], 40)  # enough for an interval. One pair goes against, and a third of the draws lack it.
    result = clogit.fit_arrays(many, np.where(np.arange(80) < 78, many, 1 - many), np.arange(80) // 2).bootstrap(100)
    assert result.conf_int().loc["x1", 1] == np.inf


@pytest.mark.parametrize("design", ["strata", "copies", "clusters", "survey"])
def test_spread_agrees_with_the_formula(design):
    rng = np.random.default_rng(0)
    y, X, s = random_study(rng, 300, columns=2)
    # Each stratum twice over, so that ignoring the clusters would give errors too small by a factor of 1.41.
    y, X, unit, s = np.tile(y, 2), np.tile(X, (2, 1)), np.tile(s, 2), np.concatenate([s, s + 300])
    options = {
        "strata": {},
        "copies": {"stratum_counts": 4},
        "clusters": {"cluster": unit},
        "survey": {"survey": clogit.Survey(rng.uniform(1, 2, len(y)), 1, unit, unit // 2)},
    }[design]
    fit = clogit.fit_arrays(y, X, s, **options)
    # 400 replicates estimate a standard deviation to 3.5%, and the model's own error is about as much again.
    np.testing.assert_allclose(fit.bootstrap(400).bse, fit.bse, rtol=0.15)


def test_draws_depend_on_the_seed_alone():
    study = random_study(np.random.default_rng(0), 50)
    one, three = (clogit.fit_arrays(*study, threads=threads) for threads in (1, 3))
    assert one.bootstrap(20, seed=7).draws.equals(three.bootstrap(20, seed=7).draws)
    assert not one.bootstrap(20, seed=7).draws.equals(one.bootstrap(20, seed=8).draws)


@pytest.mark.parametrize("options", [{"replicates": 1}, {"replicates": 2.5}, {"seed": -1}])
def test_bad_arguments(options):
    with pytest.raises(clogit.DataError, match=next(iter(options))):
        clogit.fit_arrays(*random_study(np.random.default_rng(0), 50)).bootstrap(**options)


def test_the_limits_leave_half_of_alpha_in_each_tail():
    result = clogit.fit_arrays(*random_study(np.random.default_rng(0), 60)).bootstrap(201)
    np.testing.assert_array_equal(result.conf_int(0.2), np.sort(result.draws, axis=0)[[20, 180]].T)


def test_a_term_that_a_replicate_finds_collinear_with_another_is_undetermined():
    y, X, s = random_study(np.random.default_rng(1), 40, (4, 7), 2)
    X[:, 1] = X[:, 0]
    y, X, s = np.r_[y, 1, 0, 0], np.r_[X, [[0, 0], [0, 1], [0, -2]]], np.r_[s, 40, 40, 40]  # alone tells them apart
    draws = clogit.fit_arrays(y, X, s).bootstrap(60).draws
    assert 10 < draws.x2.isna().sum() < 35  # a replicate lacks that stratum with chance 0.36
    assert draws.x1.isna().equals(draws.x2.isna())


def test_few_clusters_have_no_percentile_interval():
    y, X, s = random_study(np.random.default_rng(0), 400, columns=2)
    result = clogit.fit_arrays(y, X, s, cluster=s % 5).bootstrap(20)
    with pytest.raises(clogit.DataError, match=r"'x1', 'x2' fewer than 30 degrees of freedom.*conf_int"):
        result.conf_int()
    assert np.isfinite(result.bse).all() and "has no interval" in repr(result)
    X[s % 100 > 9, 1] = 0
    with pytest.warns(clogit.StudyWarning, match="give 'x2' fewer than 30"):
        limits = clogit.fit_arrays(y, X, s, cluster=s % 100).bootstrap(20).conf_int()
    assert limits.isna().to_numpy().tolist() == [[False, False], [True, True]]
