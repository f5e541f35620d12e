"""The maximum, its variance and the search, against enumeration and published heights."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from latent_oracle import FORMULA, covariance, group_logliks, jacobian, log_joint, log_priors, split, study, theta_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, expit, logit, softmax
from scipy.stats import t

import clogit
from clogit.latent import search

ELECTRICITY = pd.read_csv(Path(__file__).parents[1] / "datasets" / "mixed" / "electricity.csv")
OF_ELECTRICITY = "y ~ (pf + cl + loc + wk + tod + seas | group) + strata(stratum)"


def errors_of(fit):
    """In the order of `theta_of`."""
    table = fit.classes.tidy().groupby("kind").std_error
    return np.concatenate([table.get_group("coefficient"), [fit.bse["w"]], table.get_group("membership")])


@pytest.mark.parametrize(
    ("outcome", "options"),
    [("choice", {}), ("two", {}), ("rank", {"family": "ranked"}), ("count", {"family": "poisson", "cluster": False})],
)
def test_each_family_against_enumeration(outcome, options):
    data = study(groups=60, strata=4, rows=4, outcome=outcome).assign(o=lambda rows: np.sin(rows.index))
    fit = clogit.fit(f"{FORMULA} + offset(o)", data, classes=2, membership="z", **options)
    theta = theta_of(fit)

    def loglik(at):
        return group_logliks(data, at, outcome).sum()

    assert_allclose(fit.llf, loglik(theta), rtol=1e-11)
    assert_allclose(jacobian(loglik, theta), 0, atol=1e-5)
    assert_allclose(errors_of(fit), np.sqrt(covariance(loglik, theta).diagonal()), rtol=1e-4)
    assert_allclose(fit.classes.posterior(), softmax(log_joint(data, theta, outcome), axis=1), atol=1e-10)


def test_shares_and_means_allow_for_the_sampling_of_traits():
    data = study()
    fit = clogit.fit(FORMULA, data, classes=2, membership="z")
    theta = theta_of(fit)

    def by_group(at):
        """The second class's chance, and the mean of x's coefficient."""
        beta, gamma = split(at)
        chances = np.exp(log_priors(data, gamma))
        return np.column_stack([chances[:, 1], chances @ beta[:, 0]])

    gradients = jacobian(lambda at: by_group(at).mean(0), theta)
    variance = gradients @ covariance(lambda at: group_logliks(data, at).sum(), theta) @ gradients.T
    errors, share = np.sqrt(variance.diagonal() + by_group(theta).var(0) / 80), fit.classes.tidy().iloc[1]
    assert_allclose([share.estimate, fit.params["x"]], by_group(theta).mean(0))
    assert_allclose([share.std_error, fit.bse["x"]], errors, rtol=1e-4)
    margin = t.ppf(0.975, 79) * errors[0] / (share.estimate * (1 - share.estimate))
    assert_allclose(share.conf_high, expit(logit(share.estimate) + margin), rtol=1e-4)
    assert fit.classes.shares.is_monotonic_decreasing
    assert_allclose(fit.classes.entropy, 1 - entr(softmax(log_joint(data, theta), axis=1)).sum() / 80 / np.log(2))
    assert_allclose(np.array([fit.aic, fit.bic, fit.caic]) + 2 * fit.llf, 7 * np.array([2, np.log(80), np.log(80) + 1]))


@pytest.mark.parametrize("kind", ["cluster", "survey", "counts"])
def test_the_sandwich_is_just_above_the_plain_one(kind):
    """CR2's adjustment is about the parameters over the clusters, and only ever adds."""
    outcome, size = "count" if kind == "counts" else "choice", 2 if kind == "cluster" else 1
    data = study(groups=600, outcome=outcome).assign(weight=lambda d: 1 + 2 * d.k, pair=lambda d: d.g // 2)
    weights = data.groupby("g").weight.first().to_numpy() if kind == "survey" else np.ones(600)
    options = {"cluster": {"cluster": "pair"}, "survey": {"survey": clogit.Survey("weight")}}
    fit = clogit.fit(FORMULA, data, classes=2, membership="z", **options.get(kind, {"family": "poisson"}))
    theta = theta_of(fit)
    scores = weights[:, None] * jacobian(lambda at: group_logliks(data, at, outcome), theta)
    assert_allclose(scores.sum(0), 0, atol=1e-3)
    bread = covariance(lambda at: weights @ group_logliks(data, at, outcome), theta)
    influences = scores.reshape(-1, size, len(theta)).sum(1) @ bread
    assert_allclose(errors_of(fit) / np.linalg.norm(influences, axis=0), 1.01, atol=0.01)
    chances = np.exp(log_priors(data, split(theta)[1]))
    assert_allclose(fit.classes.shares, np.average(chances, axis=0, weights=weights))
    of_share = jacobian(lambda at: np.average(np.exp(log_priors(data, split(at)[1]))[:, 0], weights=weights), theta)
    of_traits = (weights * (chances[:, 0] - fit.classes.shares[1]) / weights.sum()).reshape(-1, size).sum(1)
    assert_allclose(
        fit.classes.tidy().std_error[0] / np.linalg.norm(influences @ of_share + of_traits), 1.01, atol=0.01
    )


def test_one_class_is_the_plain_fit():
    data = study()
    one, plain = clogit.fit(FORMULA, data, classes=1), clogit.fit("y ~ w + x + price + strata(s)", data)
    assert_allclose([*one.params, *one.bse, one.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-7)
    assert one.classes.shares.tolist() == [1.0]
    assert_allclose(one.bic, -2 * plain.llf + 3 * np.log(80))


def test_counted_strata_are_strata_written_out():
    data = study().assign(n=lambda rows: 1 + rows.s % 2)
    written = pd.concat([data, data[data.n == 2].assign(s=lambda rows: -rows.s)])
    counted, plain = clogit.fit(FORMULA, data, classes=2, stratum_counts="n"), clogit.fit(FORMULA, written, classes=2)
    assert_allclose(counted.classes.tidy().select_dtypes("number"), plain.classes.tidy().select_dtypes("number"), 1e-5)


@pytest.mark.parametrize(("people", "classes", "loglik"), [(361, 5, -4028.362), (100, 5, -1040.448)])
def test_the_highest_maximum_of_electricity(people, classes, loglik):
    """The first height is lcl-choice's, from many starts. About one start in ten reaches the second."""
    fit = clogit.fit(OF_ELECTRICITY, ELECTRICITY[ELECTRICITY.group <= people], classes=classes)
    assert fit.llf > loglik - 1e-3
    assert 7 <= fit.classes.hits < fit.classes.starts
    assert f"{fit.classes.hits} of {fit.classes.starts} random starts" in fit.summary()


def test_the_search_goes_on_while_hits_are_few_and_says_when_it_gives_up(monkeypatch):
    data = ELECTRICITY[ELECTRICITY.group <= 60]
    monkeypatch.setattr(search, "_STARTS_IN_ROUND", 16)
    assert clogit.fit(OF_ELECTRICITY, data, classes=4).classes.starts > 16
    monkeypatch.setattr(search, "_MOST_STARTS", 16)
    with pytest.warns(clogit.StudyWarning, match=r"Only \d of 16 starts reached"):
        assert "a higher one may exist" in " ".join(clogit.fit(OF_ELECTRICITY, data, classes=4).notes)


def test_threads_change_no_bit_and_units_only_rounding():
    data = study(betas=[[1, -1], [-1, -1], [0, 1]])
    one, three = (clogit.fit(FORMULA, data, classes=3, membership="z", threads=n) for n in (1, 3))
    assert_array_equal(one.classes.tidy().select_dtypes("number"), three.classes.tidy().select_dtypes("number"))
    moved = data.assign(x=1e6 * data.x, z=2e4 + data.z / 10).sample(frac=1, random_state=0)
    other = clogit.fit(FORMULA, moved, classes=3, membership="z")
    assert_allclose(other.classes.posterior(), one.classes.posterior(), atol=1e-6)
    assert_allclose(other.tvalues, one.tvalues, rtol=1e-5)


def test_a_climb_that_does_not_end_is_no_estimate(monkeypatch):
    monkeypatch.setattr(search, "_MOST_PASSES", 1)
    monkeypatch.setattr(search, "_MOST_STARTS", 64)
    with pytest.raises(clogit.ConvergenceError, match="Use fewer classes"):
        clogit.fit(FORMULA, study(), classes=2)
