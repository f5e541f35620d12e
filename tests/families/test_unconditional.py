"""`method="unconditional"` against ordinary logistic regression with a dummy for each stratum."""

import pickle

import numpy as np
import pandas as pd
import pytest
from oracles import dummy_logistic, random_study, saddle_point
from scipy.special import expit

import clogit

INFERT = "case ~ spontaneous + induced + strata(stratum)"


def unconditional(*study, **options):
    return clogit.fit_arrays(*study, method="unconditional", **options)


def test_infert(infert):
    fit = clogit.fit(INFERT, infert, method="unconditional")
    np.testing.assert_allclose(fit.params, [3.23028578, 2.19030271], atol=1e-8)
    np.testing.assert_allclose(fit.conditional.params, [1.98587552, 1.40901163], atol=1e-8)
    np.testing.assert_allclose(fit.conditional.bse, [0.35244354, 0.36071244], atol=1e-8)
    assert fit.conditional.llf == pytest.approx(-64.20223692, abs=1e-8)


def test_the_summary_warns_and_shows_the_conditional_estimate(infert):
    text = " ".join(str(clogit.fit(INFERT, infert, method="unconditional").summary()).split())
    assert "biased away from 0 in small strata" in text
    assert "spontaneous 3.2303 1.9859 0.3524" in text


@pytest.mark.parametrize("counted", [None, "rows", "all"])
@pytest.mark.parametrize(("strata", "sizes"), [(40, (2, 7)), (5, (240, 330))])
def test_everything_matches_the_regression_on_dummies(strata, sizes, counted):
    rng = np.random.default_rng(strata)
    y, X, labels = random_study(rng, strata, sizes)
    X += [3, -2, 0]  # so that an intercept of centred columns would differ
    counts = {None: 1, "rows": rng.integers(1, 6, len(y)), "all": 3}[counted]
    coefficients, covariance, loglik = dummy_logistic(y, X, labels, counts)
    fit = unconditional(y, X, labels, counts=counts if counted else None)
    np.testing.assert_allclose(fit.params, coefficients[:3], rtol=1e-9)
    np.testing.assert_allclose(fit.intercepts.sort_index(), coefficients[3:], atol=1e-9)
    np.testing.assert_allclose(fit.cov_params(), covariance[:3, :3], rtol=1e-6)
    chances = expit(X @ coefficients[:3] + coefficients[3:][labels])
    np.testing.assert_allclose(fit.predict(), chances, atol=1e-9)
    np.testing.assert_allclose(fit.residuals(), counts * (y - chances), atol=1e-8)
    assert (fit.llf, fit.llnull) == pytest.approx((loglik, dummy_logistic(y, X[:, :0], labels, counts)[2]), rel=1e-11)
    assert fit.aic == pytest.approx(-2 * loglik + 2 * len(coefficients), rel=1e-11)
    without_first = dummy_logistic(y, X[:, 1:], labels, counts)[2]
    assert fit.term_tests("lr").statistic.iloc[0] == pytest.approx(2 * (loglik - without_first), rel=1e-7)


def test_an_offset_shifts_the_coefficient_and_intercepts():
    y, X, labels = random_study(np.random.default_rng(0), 30)
    coefficients, _, _ = dummy_logistic(y, X, labels)
    fit = unconditional(y, X, labels, offset=0.7 * X[:, 0] + 2.0 * labels)
    np.testing.assert_allclose(fit.params, coefficients[:3] - [0.7, 0, 0], atol=1e-9)
    np.testing.assert_allclose(fit.intercepts.sort_index(), coefficients[3:] - 2.0 * np.arange(30), atol=1e-8)


def test_intercepts_by_label_with_aliased_terms_and_concordant_strata():
    y, X, labels = random_study(np.random.default_rng(1), 20, columns=1)
    coefficients, _, _ = dummy_logistic(y, X, labels)
    frame = pd.DataFrame({"y": [*y, 0, 0, 1], "x": [*X[:, 0], 1, 2, 3], "number": [*labels, 20, 20, 21]})
    frame = frame.assign(set="s" + frame.number.astype(str), twice=2 * frame.x + 1)
    fit = clogit.fit("y ~ x + number + twice + strata(set)", frame, method="unconditional")
    assert list(fit.term_status) == ["finite", "aliased", "aliased"]
    expected = [*coefficients[1:], -np.inf, np.inf]
    np.testing.assert_allclose(fit.intercepts[[f"s{s}" for s in range(22)]], expected, atol=1e-9)


def test_under_separation_the_rest_is_the_fit_without_the_perfect_rows():
    y, X, labels = random_study(np.random.default_rng(2), 25, columns=2)
    coefficients, covariance, loglik = dummy_logistic(y, X, labels)
    more = np.block([[X, np.zeros((len(y), 1))], [np.ones((2, 3))]])  # two more cases, the only exposed rows
    with pytest.warns(clogit.SeparationWarning, match=r"x3 is \+inf"):
        fit = unconditional([*y, 1, 1], more, [*labels, 0, 1])
    np.testing.assert_allclose(fit.params, [*coefficients[:2], np.inf], rtol=1e-8)
    np.testing.assert_allclose(fit.bse[:2], np.sqrt(covariance.diagonal()[:2]), rtol=1e-6)
    np.testing.assert_allclose(fit.intercepts.sort_index(), coefficients[2:], atol=1e-8)
    assert fit.llf == pytest.approx(loglik, rel=1e-10)


@pytest.mark.parametrize("attribute", ["intercepts", "conditional"])
def test_a_conditional_fit_has_no_intercepts(infert, attribute):
    with pytest.raises(clogit.DataError, match='method="unconditional"'):
        getattr(clogit.fit(INFERT, infert), attribute)


@pytest.fixture
def panel():
    """A study, its fit, and the coefficients of the regression on dummies."""
    y, X, labels = random_study(np.random.default_rng(3), 25, columns=2)
    frame = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "s": labels})
    return frame, clogit.fit("y ~ a + b + strata(s)", frame, method="unconditional"), dummy_logistic(y, X, labels)[0]


def chances_by_dummies(rows, coefficients):
    return expit(rows[["a", "b"]] @ coefficients[:2] + coefficients[2:][rows.s])


def test_strata_that_the_fit_has_seen_keep_their_intercepts(panel, tmp_path):
    frame, fit, coefficients = panel
    changed = frame.assign(a=frame.a + 1).iloc[::2]  # a new intercept would absorb all of this change
    changed.to_csv(tmp_path / "changed.csv", index=False)
    for each in fit, pickle.loads(pickle.dumps(fit)):
        for new in changed, changed.drop(columns="y"), tmp_path / "changed.csv":
            np.testing.assert_allclose(each.predict(new), chances_by_dummies(changed, coefficients), atol=1e-9)
    from_arrays = unconditional(frame.y, frame[["a", "b"]], frame.s).predict(changed, strata=changed.s)
    np.testing.assert_allclose(from_arrays, chances_by_dummies(changed, coefficients), atol=1e-9)


def test_a_new_stratum_gets_the_intercept_that_gives_its_cases(panel):
    frame, fit, coefficients = panel
    seen, unseen = frame[:10], pd.DataFrame({"y": [1, 1, 0], "a": [0, 1, 2.0], "b": [1, 0, 0.5], "s": 99})
    predictor = unseen[["a", "b"]] @ coefficients[:2]
    for cases, outcome in (None, unseen.y), (1, np.array([1, 0, 0])):
        expected = [*chances_by_dummies(seen, coefficients), *expit(predictor + saddle_point(predictor, outcome))]
        np.testing.assert_allclose(fit.predict(pd.concat([seen, unseen]), cases=cases), expected, atol=1e-9)
    with pytest.raises(clogit.DataError, match="cases= has no use here"):
        fit.predict(seen, cases=1)


def test_a_change_in_a_term_that_the_intercepts_absorb_is_refused(panel):
    frame, _, coefficients = panel
    frame["age"] = 30 + frame.s
    fit = clogit.fit("y ~ a + b + age + strata(s)", frame, method="unconditional")
    np.testing.assert_allclose(fit.predict(frame), chances_by_dummies(frame, coefficients), atol=1e-9)
    with pytest.raises(clogit.DataError, match=r"'age' .* effect is unknown"):
        fit.predict(frame.assign(age=frame.age + 1))
