"""What a latent-class fit predicts, prints and saves."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from latent_oracle import (
    FORMULA,
    covariance,
    group_logliks,
    jacobian,
    log_joint,
    log_priors,
    predictors,
    split,
    study,
    theta_of,
)
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import chi2

import clogit
from clogit.cli.main import main

DATA = study()


@pytest.fixture(scope="module")
def fit():
    return clogit.fit(FORMULA, DATA, classes=2, membership="z")


def averaged(values, chances):
    """Of `values` (classes, strata, ...), with each group's chances."""
    return np.einsum("ks...,sk->s...", values, chances.repeat(6, axis=0))


def prior(theta, data=DATA):
    return np.exp(log_priors(data, split(theta)[1]))


def with_error(function, fit):
    theta = theta_of(fit)
    gradient = jacobian(function, theta)
    return function(theta), np.sqrt(gradient @ covariance(lambda at: group_logliks(DATA, at).sum(), theta) @ gradient)


def test_predictions_use_the_posterior_or_the_traits_or_the_shares(fit):
    theta = theta_of(fit)
    eta, posterior = predictors(DATA, split(theta)[0]), softmax(log_joint(DATA, theta), axis=1)
    strangers, shares = DATA.assign(g=DATA.g + 1000), np.tile(prior(theta).mean(0), (80, 1))
    for new, chances in (
        (None, posterior),
        (DATA, posterior),
        (strangers, prior(theta)),
        (DATA.drop(columns="g"), prior(theta)),
        (strangers.drop(columns="z"), shares),
        (strangers.assign(z=np.nan), shares),
    ):
        assert_allclose(fit.predict(new), averaged(softmax(eta, axis=2), chances).ravel(), atol=1e-9)
        assert_allclose(fit.predict(new, kind="linear"), averaged(eta, chances).ravel(), atol=1e-9)
    assert_allclose(fit.residuals(), DATA.y - fit.predict())
    with pytest.raises(clogit.DataError, match="'z' varies within a stratum"):
        fit.predict(strangers.assign(z=DATA.x))


def test_shares_elasticities_and_surplus_use_each_chooser_s_traits(fit):
    older = DATA.assign(z=DATA.z + 1)
    dearer = older.assign(price=older.price + (older.alternative == 0))

    def share(theta, data=older):
        return averaged(softmax(predictors(data, split(theta)[0]), axis=2), prior(theta, data))[:, 0].mean()

    def elasticity(theta):
        def changed(log_factor):
            return np.log(share(theta, older.assign(x=older.x * np.exp(log_factor * (older.alternative == 0)))))

        return jacobian(changed, np.zeros(1), 1e-3)[0]

    def surplus(theta):
        beta = split(theta)[0]
        gains = logsumexp(predictors(dearer, beta), axis=2) - logsumexp(predictors(older, beta), axis=2)
        return averaged(gains / -beta[:, [1]], prior(theta, older)).mean()

    for found, function in (
        (clogit.choice.shares(fit, older).iloc[0], share),
        (clogit.choice.elasticities(fit, older, "x").iloc[0], elasticity),
        (clogit.choice.surplus(fit, older, dearer), surplus),
        (clogit.choice.surplus(fit, older, dearer.drop(columns="z")), surplus),
    ):
        assert_allclose(found[["estimate", "std_error"]], with_error(function, fit), rtol=1e-4)
    with pytest.raises(clogit.DataError, match="changes 'z', which belongs to the chooser"):
        clogit.choice.surplus(fit, DATA, dearer)


def test_willingness_to_pay_by_class_and_overall():
    fit = clogit.fit(FORMULA, DATA, classes=2)

    def ratios(theta):
        beta = split(theta)[0]
        return -beta[:, 0] / beta[:, 1]

    overall = clogit.choice.willingness_to_pay(fit).loc["x", ["estimate", "std_error"]]
    assert_allclose(overall, with_error(lambda at: prior(at)[0] @ ratios(at), fit), rtol=1e-4)
    second = clogit.choice.willingness_to_pay(fit, by_class=True).loc[(2, "x"), ["estimate", "std_error"]]
    assert_allclose(second, with_error(lambda at: ratios(at)[1], fit), rtol=1e-4)
    with pytest.raises(clogit.DataError, match=r"does not put off class \d, as it does the others"):
        clogit.choice.willingness_to_pay(fit, price="x")
    with pytest.raises(clogit.DataError, match="for a fit with latent classes"):
        clogit.choice.willingness_to_pay(clogit.fit("y ~ x + price + strata(s)", DATA), by_class=True)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_cross_validation_scores_new_groups_by_their_traits(is_weighted):
    data = DATA.assign(half=DATA.g % 2, weight=1 + DATA.k * is_weighted)
    options = {"classes": 2, "membership": "z", "survey": clogit.Survey("weight") if is_weighted else None}
    expected = 0
    for half, held in data.groupby("half"):
        theta = theta_of(clogit.fit(FORMULA, data[data.half != half], **options))
        expected += held.groupby("g").weight.first() @ group_logliks(held, theta) / data.weight.mean()
    scores = clogit.cross_validate(clogit.fit(FORMULA, data, **options), folds=2, by="half")
    assert_allclose(scores.loglik, expected, rtol=1e-6)


def test_lr_test_holds_the_number_of_classes(fit):
    smaller = clogit.fit("y ~ (x | g) + price + strata(s)", DATA, classes=2)
    statistic = 2 * (fit.llf - smaller.llf)
    assert_allclose(clogit.lr_test(smaller, fit), [statistic, 3, chi2.sf(statistic, 3)])
    with pytest.raises(clogit.DataError, match="Give the smaller model first"):
        clogit.lr_test(fit, smaller)
    for other in ({"classes": 1}, {}):
        with pytest.raises(clogit.DataError, match="not chi-square"):
            clogit.lr_test(clogit.fit(FORMULA, DATA, **other), fit)


def test_the_summary_table_report_and_plot(fit, tmp_path):
    text = str(fit.summary())
    for part in ("2; membership by z", "Class 2: share", "Class 2: z", f"CAIC {fit.caic:.2f}", "Entropy 0."):
        assert part in text
    table = str(clogit.table({"One": clogit.fit(FORMULA, DATA, classes=1), "Two": fit}))
    assert all(part in table for part in (f"{fit.aic:.2f}", f"{fit.caic:.2f}", f"{fit.classes.entropy:.3f}", "Classes"))
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "as 2 latent classes" in page and "Each class&#x27;s coefficients" in page
    drawn = [line.get_xdata() for line in fit.plot.classes(["price", "x"]).lines[:2]]
    assert_allclose(drawn, fit.classes.coefficients.loc[["price", "x"]].T)
    with pytest.raises(clogit.DataError, match="Choose among: 'x', 'price'"):
        fit.plot.classes("w")


def test_the_command(fit, tmp_path):
    DATA.to_csv(tmp_path / "data.csv")
    arguments = ["fit", str(tmp_path / "data.csv"), FORMULA, "--classes", "2", "--membership", "z", "--json"]
    values = json.loads(CliRunner().invoke(main, arguments, catch_exceptions=False).stdout)
    assert_allclose([row["estimate"] for row in values["classes"]], fit.classes.tidy().estimate, rtol=1e-6)


def results_of(fit):
    strangers = DATA.assign(g=DATA.g + 40)
    tables = fit.classes.tidy(), fit.classes.posterior(), fit.tidy(), fit.predict(strangers).to_frame()
    amounts = clogit.choice.willingness_to_pay(fit, by_class=True), clogit.choice.shares(fit, strangers)
    numbers = [each.select_dtypes("number") for each in tables] + [each[["estimate", "std_error"]] for each in amounts]
    return np.concatenate([each.to_numpy().ravel() for each in numbers])


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_a_pickled_or_saved_fit_gives_the_same(options, tmp_path):
    fit = clogit.fit(FORMULA, DATA, classes=2, membership="scale(z) + C(z > 0)", **options)
    fit.save(tmp_path / "fit.json")
    amounts = clogit.choice.willingness_to_pay(fit, by_class=True)
    assert "latent classes" in amounts.footnote
    for copy in (pickle.loads(pickle.dumps(fit)), clogit.load(tmp_path / "fit.json")):
        assert str(copy.summary()) == str(fit.summary())
        assert_allclose(results_of(copy), results_of(fit), rtol=1e-9)
        assert clogit.choice.willingness_to_pay(copy, by_class=True).footnote == amounts.footnote
        with pytest.raises(clogit.DataError, match=r"classes\.posterior"):
            copy.influence()


def test_a_saved_membership_formula_is_not_run_unless_trusted(tmp_path):
    clogit.fit(FORMULA, DATA, classes=2, membership="np.sinc(z)").save(tmp_path / "fit.json")
    with pytest.raises(clogit.DataError, match="trusted=True"):
        clogit.load(tmp_path / "fit.json")
    assert isinstance(clogit.load(tmp_path / "fit.json", trusted=True).predict(DATA), pd.Series)


def test_a_table_gives_the_caic_of_a_fit_without_classes(fit):
    plain = clogit.fit("y ~ w + x + price + strata(s)", DATA)
    row = next(line for line in str(clogit.table([plain, fit])).splitlines() if line.startswith("CAIC"))
    assert row.split()[1:] == [f"{3 * (1 + np.log(DATA.g.nunique())) - 2 * plain.llf:.2f}", f"{fit.caic:.2f}"]
