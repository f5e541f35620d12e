"""Clusters, survey weights and counts with random terms, against integrals on a grid and against t tests."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import GRID, LOG_PRIOR, arrangements, log_joint, maximum, study
from numpy.testing import assert_allclose
from scipy import special, stats

import clogit

ONE = "y ~ a + b + (a | g) + strata(s)"


def counts(seed, groups, strata, mean=3.0, dispersion=1.0):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, groups, strata, 3))
    expected = mean * np.exp(rng.normal(0.3, 0.4, (groups, 1, 1)) * a - 0.2 * b)
    if dispersion > 1:
        expected = rng.gamma(expected / (dispersion - 1), dispersion - 1)
    stratum = np.arange(groups * strata).repeat(3)
    columns = {"y": rng.poisson(expected).ravel(), "a": a.ravel(), "b": b.ravel()}
    return pd.DataFrame(columns | {"g": stratum // strata, "s": stratum})


def sandwich(by_group, point, covariance, weights, cluster, design_stratum):
    """The errors of the plain sandwich, with each design stratum's n / (n - 1). CR2 is near it in many clusters."""
    scores = np.transpose([(by_group(point + step) - by_group(point - step)) / 2e-4 for step in 1e-4 * np.eye(3)])
    totals = pd.DataFrame(weights[:, None] * scores).groupby([design_stratum, cluster]).sum()
    meat = sum(len(each) * each.cov().to_numpy() for _, each in totals.groupby(level=0))
    return np.sqrt((covariance @ meat @ covariance).diagonal())


@pytest.mark.parametrize("design", ["cluster", "weights", "survey"])
def test_against_the_integral(design):
    rng, g = np.random.default_rng(0), np.arange(300)
    slopes = 0.8 + rng.normal(0, 0.6, 100).repeat(3) + rng.normal(0, 0.6, 300)
    frame = study(1, 300, 5, slopes=lambda _: np.c_[slopes, rng.normal(-0.5, 0.4, 100).repeat(3)])
    weights = np.ones(300) if design == "cluster" else np.where(slopes > 0.8, 3.0, 1.0)
    cluster, region = g if design == "weights" else g // 3, g // 150 * (design == "survey")
    frame = frame.assign(w=weights[frame.g], c=cluster[frame.g], region=region[frame.g])
    options = {
        "cluster": {"cluster": "c"},
        "weights": {"survey": clogit.Survey("w")},
        "survey": {"survey": clogit.Survey("w", psu="c", design_strata="region")},
    }
    fit, sets = clogit.fit(ONE, frame, **options[design]), arrangements(frame, ["a", "b"])

    def by_group(t):
        return special.logsumexp(log_joint(sets, t[0] + t[2] * GRID, t[1:2]), axis=1)

    point, _, covariance = maximum(lambda t: weights @ by_group(t), [0.8, -0.5, 0.8])
    errors, spread = sandwich(by_group, point, covariance, weights, cluster, region), fit.random.tidy().iloc[0]
    assert (abs(np.append(fit.params, spread.estimate) - point) < 0.05 * errors).all()
    assert_allclose(np.append(fit.bse, spread.std_error), errors, rtol=0.03)
    assert spread.conf_high - spread.conf_low == pytest.approx(4 * errors[2], rel=0.1)
    assert ("from 300 PSUs (g)" if design == "weights" else "from 100 ") in fit.summary()


def test_weights_are_copies_of_groups():
    frame = study(2, 60, 6, sd=(0.9, 0.6)).assign(w=lambda d: 1 + d.g % 2)
    copied = pd.concat([frame, frame[frame.w == 2].assign(g=lambda d: d.g + 100, s=lambda d: d.s + 1000)])
    formula = "y ~ (a + b | g) + strata(s)"
    weighted, plain = clogit.fit(formula, frame, survey=clogit.Survey("w")), clogit.fit(formula, copied)
    assert (abs(weighted.params - plain.params) < 0.1 * plain.bse).all()
    assert (
        abs(weighted.random.tidy().estimate - plain.random.tidy().estimate) < 0.1 * plain.random.tidy().std_error
    ).all()
    assert weighted.llf == pytest.approx(plain.llf / 1.5, abs=0.2)


def test_counts_against_the_integral():
    frame = counts(3, 25, 2)
    fit = clogit.fit(ONE, frame, family="poisson", cluster=False, reml=False)
    y, a, b = (frame[name].to_numpy().reshape(25, 2, 3, 1) for name in "yab")
    constant = (special.gammaln(y.sum(axis=2) + 1) - special.gammaln(y + 1).sum(axis=2)).sum()

    def loglik(t):
        own = (y * special.log_softmax(a * (t[0] + t[2] * GRID) + b * t[1], axis=2)).sum(axis=(1, 2))
        return special.logsumexp(own + LOG_PRIOR, axis=1).sum() + constant

    point, height, covariance = maximum(loglik, [0.3, -0.2, 0.4])
    errors = np.sqrt(covariance.diagonal())
    assert (abs(np.append(fit.params, fit.random.sd) - point) < 0.05 * errors).all()
    assert_allclose(fit.bse, errors[:2], rtol=0.03)
    assert fit.llf == pytest.approx(height, abs=0.1)
    assert_allclose(pd.Series(fit.predict()).groupby(frame.s).sum(), frame.y.groupby(frame.s).sum())


@pytest.mark.parametrize("reml", [True, False])
def test_large_groups_of_counts_give_the_t_test_of_their_own_slopes(reml):
    frame = counts(4, 6, 100, mean=30, dispersion=3)
    fit = clogit.fit(ONE, frame, family="poisson", reml=reml)
    own = [clogit.fit("y ~ a + b + strata(s)", part, family="poisson").params["a"] for _, part in frame.groupby("g")]
    assert_allclose(fit.conf_int().loc["a"], stats.ttest_1samp(own, 0).confidence_interval(), atol=0.003)
    assert fit.dispersion == pytest.approx(3, rel=0.1)
    assert "from 6 clusters (g)" in fit.summary() and "overdispersed" in " ".join(fit.notes)


def test_overdispersion_is_not_taken_for_variation_between_groups():
    frame = counts(5, 30, 20, dispersion=4).assign(c=np.random.default_rng(0).normal(size=1800))
    formula = "y ~ (a + c || g) + b + strata(s)"
    robust, naive = (clogit.fit(formula, frame, family="poisson", cluster=each) for each in (None, False))
    assert robust.random.tidy().conf_low[1] == 0 < naive.random.tidy().conf_low[1]


def test_quasi_likelihood_does_not_depend_on_the_unit():
    frame = counts(3, 25, 6, dispersion=3)
    fit, scaled = (
        clogit.fit(ONE, frame.assign(y=frame.y * unit), family="quasipoisson", reml=False) for unit in (1, 0.37e4)
    )
    assert scaled.dispersion == pytest.approx(0.37e4 * fit.dispersion, rel=1e-3)
    assert_allclose(scaled.conf_int(), fit.conf_int(), atol=2e-3)
    y, a, b = (frame[name].to_numpy().reshape(25, 6, 3, 1) for name in "yab")

    def quasi(t):
        own = (y * special.log_softmax(a * (t[0] + t[2] * GRID) + b * t[1], axis=2)).sum(axis=(1, 2))
        return special.logsumexp(own / fit.dispersion + LOG_PRIOR, axis=1).sum()

    point, _, covariance = maximum(quasi, [0.3, -0.2, 0.4])
    assert (abs(np.append(fit.params, fit.random.sd) - point) < 0.05 * np.sqrt(covariance.diagonal())).all()


def test_limits_allow_for_the_bias_that_overdispersion_gives_small_groups():
    frame = counts(2, 300, 2, dispersion=8)
    fit, quasi = (clogit.fit(ONE, frame, family=family) for family in ("poisson", "quasipoisson"))
    (low, high), mean = fit.conf_int().loc["a"], fit.params["a"]
    assert quasi.params["a"] - low == pytest.approx(high - mean, abs=0.005)
    assert "a: overdispersion biases" in " ".join(fit.notes).replace("'", "")


def test_a_term_of_one_group_alone_has_no_error():
    frame = counts(6, 12, 6).assign(rare=lambda d: d.a**2 * (d.g == 0))
    with pytest.warns(clogit.StudyWarning, match="rare.*clustered by default, here on g"):
        fit = clogit.fit(f"{ONE} + rare", frame, family="poisson")
    assert fit.bse.isna().tolist() == [False, False, True]


def test_a_variance_of_zero_leaves_the_plain_sandwich():
    frame = study(2, 60, 5, sd=(0, 0))
    fit, plain = (clogit.fit(formula, frame, cluster="g") for formula in (ONE, "y ~ a + b + strata(s)"))
    assert fit.random.sd["a"] == 0
    assert_allclose(fit.conf_int(), plain.conf_int(), atol=1e-3)
    assert fit.random.tidy().conf_low[0] == 0 < fit.random.tidy().conf_high[0] < 1


@pytest.mark.parametrize("options", [{}, {"cluster": "c"}, {"survey": clogit.Survey("w", psu="c")}])
def test_saved_and_pickled(tmp_path, options):
    frame = study(2, 40, 8, slopes=lambda rng: np.c_[-rng.lognormal(0, 0.5, 40), rng.normal(0.5, 0.7, 40)])
    frame = frame.assign(c=frame.g // 2, w=1 + frame.g % 3)
    fit = clogit.fit("y ~ (a + b | g) + strata(s)", frame, lognormal={"a": "negative"}, **options)
    low, high = fit.conf_int().loc["a"]
    assert low * high == pytest.approx(fit.params["a"] ** 2)  # the limits of a lognormal's mean are on the log scale
    fit.save(tmp_path / "fit.json")
    for copy in (clogit.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert_allclose(copy.random.cov_parameters(), fit.random.cov_parameters())
        pay = [clogit.choice.willingness_to_pay(each, "a").iloc[:, :2] for each in (copy, fit)]
        assert_allclose(*pay)


def test_folds_hold_whole_clusters_and_weigh_whole_groups():
    frame = study(7, 24, 8).assign(c=lambda d: d.g // 2, w=lambda d: 1 + d.g % 2)
    scores = clogit.cross_validate(clogit.fit(ONE, frame, survey=clogit.Survey("w", psu="c"), reml=False), 2)
    fold, total = scores.folds["fold"].to_numpy()[frame.s], 0.0
    assert (pd.Series(fold).groupby(frame.c).nunique() == 1).all()
    for k in (1, 2):
        part, held = clogit.fit(ONE, frame[fold != k], survey=clogit.Survey("w"), reml=False), frame[fold == k]
        sets = arrangements(held.assign(s=held.s - held.s.min()), ["a", "b"])
        own = log_joint(sets, part.params["a"] + part.random.sd["a"] * GRID, [part.params["b"]])
        total += held.groupby("g").w.first() @ special.logsumexp(own, axis=1) / 1.5
    assert scores.loglik == pytest.approx(total, abs=0.2)
