"""Profile limits by brute-force quadrature: at each, the root of the likelihood ratio is the critical value."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mixed_oracle import GRID, arrangements, likelihood_roots, loglik, loglik_of_two, study
from scipy import special, stats

import clogit

ONE = "y ~ a + b + (a | g) + strata(s)"
ACCURACY = 0.07  # standard errors, as for the estimates


def row(fit, place, alpha=0.05):
    return fit.random.tidy(alpha).loc[place, ["estimate", "conf_low", "conf_high"]].tolist()


@pytest.mark.parametrize(("groups", "strata", "alpha"), [(20, 10, 0.05), (20, 10, 0.2), (300, 2, 0.05)])
def test_an_sd(groups, strata, alpha):
    frame = study(1, groups, strata, sd=(1.2, 0))
    (sd, *limits), sets = row(clogit.fit(ONE, frame, reml=False), 0, alpha), arrangements(frame, ["a", "b"])
    roots = likelihood_roots(lambda sd, a, b: loglik(sets, a + sd * GRID, [b]), sd, [0.8, -0.5], limits)
    assert limits[0] < sd < limits[1]
    assert roots == pytest.approx([stats.norm.isf(alpha / 2)] * 2, abs=ACCURACY)


@pytest.mark.parametrize(("seed", "is_zero"), [(0, True), (2, False)])
def test_an_sd_near_zero(seed, is_zero):
    frame = study(seed, 20, 10, sd=(0.05, 0))
    fit, sets = clogit.fit(ONE, frame, reml=False), arrangements(frame, ["a", "b"])
    sd, low, high = row(fit, 0)
    roots = likelihood_roots(lambda sd, a, b: loglik(sets, a + sd * GRID, [b]), 0.3, [0.8, -0.5], [low, high])
    assert (sd == 0, low) == (is_zero, 0)
    assert roots[0] < roots[1] == pytest.approx(1.96, abs=ACCURACY)
    assert f"0.000 to {high:.3f}" in fit.summary()


def test_reml_profiles_the_restricted_likelihood():
    frame = study(3, 6, 60, mean=(0.5,), sd=(0.6,))
    means = np.linspace(-4, 5, 181)[:, None, None]
    own = -special.logsumexp(arrangements(frame, ["a"]) * GRID, axis=2).sum(axis=1)

    def restricted(sd, _):
        return special.logsumexp(special.logsumexp(own + stats.norm.logpdf(GRID, means, abs(sd)), axis=2).sum(axis=1))

    sd, *limits = row(clogit.fit("y ~ (a | g) + strata(s)", frame), 0)
    bartlett = np.sqrt(1 + 1 / 15)  # for a variance with 5 degrees of freedom
    assert likelihood_roots(restricted, sd, [0], limits) == pytest.approx([1.96 * bartlett] * 2, abs=0.03)


def test_the_sd_of_a_lognormal():
    frame = study(2, 40, 20, slopes=lambda rng: np.c_[-rng.lognormal(0, 0.7, 40), np.full(40, -0.5)])
    sd, *limits = row(clogit.fit(ONE, frame, lognormal={"a": "negative"}, reml=False), 0)
    sets = arrangements(frame, ["a", "b"])

    def height(sd, spread, b):
        log_sd = 2 * special.expit(spread)  # bounded, so that the search stays where the grid is accurate
        return loglik(sets, -sd / stats.lognorm(log_sd).std() * np.exp(log_sd * GRID), [b])

    assert likelihood_roots(height, sd, [-0.6, -0.5], limits) == pytest.approx([1.96, 1.96], abs=ACCURACY)


@pytest.mark.parametrize("lognormal", [None, {"b": "negative"}])
def test_a_correlated_bracket(lognormal):
    def transform(b):
        return np.array([b[0], -np.exp(b[1])]) if lognormal else b

    def height(a, b, sd_a, sd_b, correlation):
        normal = np.clip(-correlation * np.sqrt(np.expm1(sd_b**2)) / sd_b if lognormal else correlation, -1, 1)
        factor = np.array([[sd_a, 0], [sd_b * normal, sd_b * np.sqrt(1 - normal**2)]])
        return loglik_of_two(sets, [a, b], factor, transform)

    frame = study(4, 60, 8, slopes=lambda rng: transform(rng.normal([[0.5], [0]], 0.8, (2, 60))).T)
    fit = clogit.fit("y ~ (b + a | g) + strata(s)", frame, lognormal=lognormal)
    sets, (sd, *limits) = arrangements(frame, ["a", "b"]), row(fit, 1)
    roots = likelihood_roots(lambda sd, a, b, sd_b, r: height(a, b, sd, sd_b, r), sd, [0.5, 0, 0.8, 0], limits)
    assert roots == pytest.approx([1.96, 1.96], abs=ACCURACY)
    correlation, *limits = row(fit, 2)
    roots = likelihood_roots(lambda r, *others: height(*others, r), correlation, [0.5, 0, 0.8, 0.8], limits)
    assert roots == pytest.approx([np.sqrt(60 * np.log1p(stats.t.ppf(0.975, 58) ** 2 / 58))] * 2, abs=ACCURACY)


def test_in_large_groups_a_correlation_s_limit_is_zero_where_pearson_s_test_rejects():
    frame = study(5, 6, 4000, slopes=lambda rng: rng.normal(size=(6, 2)) @ [[1, 0.7], [0, 0.7]])
    own = np.array([clogit.fit("y ~ a + b + strata(s)", part).params for _, part in frame.groupby("g")])
    test = stats.pearsonr(*own.T)
    correlation, low, _ = row(clogit.fit("y ~ (a + b | g) + strata(s)", frame), 2, test.pvalue)
    assert [correlation, low] == pytest.approx([test.statistic, 0], abs=0.02)


def test_a_pickled_fit_keeps_the_limits_that_were_asked_for():
    fit = clogit.fit(ONE, study(1, 8, 20))
    asked, saved = fit.random.tidy(0.1), pickle.loads(pickle.dumps(fit))
    assert saved.random.tidy(0.1).equals(asked) and saved.random.tidy().equals(fit.random.tidy())
    with pytest.raises(clogit.DataError, match=r"alpha=0\.2 needs the study's rows"):
        saved.random.tidy(0.2)


def test_unequal_groups_get_kenward_and_rogers_error(monkeypatch):
    """Large groups are a meta-analysis of their own estimates, for which the adjustment has a closed form."""
    rng, sizes = np.random.default_rng(1), [60, 400, 3000]
    group = np.arange(3).repeat(sizes)
    gap = rng.normal(size=len(group))
    first = rng.logistic(size=len(group)) < np.array([0.5, 0.42, 0.58])[group] * gap
    data = pd.DataFrame({"y": np.c_[first, ~first].ravel(), "x": np.c_[gap, 0 * gap].ravel(), "g": group.repeat(2)})
    data["s"] = data.index // 2
    fit = clogit.fit("y ~ (x | g) + strata(s)", data)
    chance = special.expit(fit.random.by_group()["estimate"].to_numpy()[group] * gap)
    within = 1 / np.bincount(group, chance * (1 - chance) * gap**2)
    s1, s2, s3 = (((within + fit.random.sd.item() ** 2) ** -k).sum() for k in (1, 2, 3))
    added = 2 * (s3 - s2**2 / s1) / s1**2 / (s2 / 2 - s3 / s1 + (s2 / s1) ** 2 / 2)
    monkeypatch.setattr("clogit.mixed.fit.with_kenward_roger", lambda maximum, _: maximum)
    unadjusted = clogit.fit("y ~ (x | g) + strata(s)", data).bse.item()
    assert added > 0.3 / s1
    assert fit.bse.item() ** 2 - unadjusted**2 == pytest.approx(added, rel=0.01)  # means stand in for the modes
