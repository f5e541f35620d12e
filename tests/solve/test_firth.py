import math

import numpy as np
import pytest
from oracles import direct_maximum, enumerated, random_study
from scipy.stats import chi2

import clogit


def penalised(y, X, strata, beta, **options):
    loglik, _, information = enumerated(y, X, strata, np.asarray(beta), **options)
    return loglik + 0.5 * np.linalg.slogdet(information)[1]


@pytest.mark.parametrize(
    ("controls", "exposed_cases", "exposed_controls"),
    [(1, 1, 0), (1, 7, 0), (1, 3, 9), (4, 5, 0), (4, 0, 2), (300, 2, 1)],
)
def test_closed_form_for_one_exposed_member(controls, exposed_cases, exposed_controls):
    stratum, member = np.divmod(np.arange((exposed_cases + exposed_controls) * (controls + 1)), controls + 1)
    fit = clogit.fit_arrays(member == 0, member == (stratum >= exposed_cases), stratum, method="firth")
    assert fit.params.item() == pytest.approx(
        math.log(controls * (exposed_cases + 0.5) / (exposed_controls + 0.5)), abs=1e-8
    )


def test_closed_form_for_a_factor():
    chosen = np.array([4, 0, 7, 1])
    stratum, level = np.divmod(np.arange(4 * chosen.sum()), 4)
    y = level == np.repeat(np.arange(4), chosen)[stratum]
    fit = clogit.fit_arrays(y, level[:, None] == [1, 2, 3], stratum, method="firth")
    np.testing.assert_allclose(fit.params, np.log((chosen[1:] + 0.5) / 4.5), atol=1e-8)


def test_published_examples(infert):
    assert clogit.fit_arrays([0, 0, 1], [0, 1, 2], [1] * 3, method="firth").params.item() == pytest.approx(
        1.0227377, abs=5e-8
    )
    two = clogit.fit_arrays([0, 1, 0, 0, 1, 1], [0, 1, 2, 0, 1, 3], [1, 1, 1, 2, 2, 2], method="firth")
    assert two.params.item() == pytest.approx(0.429016537484347, abs=1e-10)  # from 50-digit arithmetic
    fit = clogit.fit("case ~ spontaneous + induced + strata(stratum)", infert, method="firth")
    np.testing.assert_allclose(fit.params, [1.9206262, 1.3630570], atol=5e-8)


@pytest.mark.parametrize("seed", range(3))
def test_estimates_limits_and_p_values_against_a_direct_search(seed):
    rng = np.random.default_rng(seed)
    y, X, strata = random_study(rng, 5, (2, 4), 2)
    X[:, 0] = y * (strata < 3)  # separates
    options = {"offset": rng.normal(size=len(y)) / 3, "counts": rng.integers(1, 3, len(y))}
    fit = clogit.fit_arrays(y, X, strata, method="firth", **options)
    beta, height = direct_maximum(lambda b: penalised(y, X, strata, b, **options), [0.5, 0.5])
    np.testing.assert_allclose([*fit.params, fit.llf], [*beta, height], atol=1e-6)

    def deviance(first):
        return 2 * (height - direct_maximum(lambda b: penalised(y, X, strata, [first, *b], **options), beta[1:])[1])

    np.testing.assert_allclose([deviance(limit) for limit in fit.conf_int().iloc[0]], chi2.isf(0.05, 1), rtol=1e-6)
    assert fit.pvalues.iloc[0] == pytest.approx(chi2.sf(deviance(0), 1), rel=1e-6)


def test_a_small_study_with_two_kernels_starts_no_thread(monkeypatch):
    monkeypatch.setattr("threading.Thread", None)
    y, x, strata = [1, 0, 0, 1, 1, 0, 0], [0, 1, 2, 0, 3, 1, 2], [1, 1, 1, 2, 2, 2, 2]
    assert np.isfinite(clogit.fit_arrays(y, x, strata, method="firth", threads=2).conf_int()).all(axis=None)


def test_small_studies_all_converge_to_a_stationary_point():
    rng = np.random.default_rng(0)
    for study in range(60):
        y, X, strata = random_study(rng, rng.integers(3, 9), (2, 4), 3)
        fit = clogit.fit_arrays(y, X, strata, method="firth")
        beta, steps = fit.params.to_numpy(), 1e-5 * np.eye(3)
        slopes = [(penalised(y, X, strata, beta + h) - penalised(y, X, strata, beta - h)) / 2e-5 for h in steps]
        np.testing.assert_allclose(slopes, 0, atol=1e-6)
        if study % 4 == 0:  # the search among a tiny study's peaks takes thousands of passes
            limits = fit.conf_int().to_numpy()
            assert ((limits[:, 0] < beta) & (beta < limits[:, 1])).all()
