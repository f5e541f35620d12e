"""The first-order bias, against its formula for one case and against differences of the information."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import clogit
from clogit.solve import bias
from clogit.solve.bias import bias_shift

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning", "ignore::clogit.SeparationWarning")


def study(seed=0, sizes=(2, 3, 4, 5, 7, 12) * 8 + (300,), levels=30):
    rng = np.random.default_rng(seed)
    s = np.repeat(np.arange(len(sizes)), sizes)
    rows = len(s)
    d = pd.DataFrame({"s": s, "x": rng.exponential(size=rows), "z": rng.normal(size=rows), "o": rng.normal(size=rows)})
    latent = d.x - d.z / 2 + rng.logistic(size=rows)
    return d.assign(
        y=(latent > 1.2).astype(int),
        one=(latent == latent.groupby(s).transform("max")).astype(int),
        events=rng.poisson(np.exp(d.z / 2 - 1)),
        place=(-latent).groupby(s).rank().clip(upper=3),
        grade=np.digitize(latent, [0, 2]),
        n=rng.integers(1, 4, rows),
        w=1.0 + s % 3,
        f=pd.Categorical(rng.integers(levels, size=rows)),
        all=1,
    )


def solution_of(fit):
    return fit.need_rows("the test").solution


def by_differences(solution, covariance):
    """Half of C times the gradient of tr(V I), which for V = C is that of log det I."""
    likelihood, theta, inverse = solution.finite.likelihood, solution.optimum.theta, solution.inverse_information()
    sizes = 1e-4 * np.sqrt(inverse.diagonal())
    changes = [likelihood(theta + step).information - likelihood(theta - step).information for step in np.diag(sizes)]
    return solution.finite.basis @ inverse @ (np.tensordot(changes, covariance) / sizes) / 4


def another_covariance(solution):
    root = np.linalg.cholesky(solution.inverse_information())
    root = root @ np.random.default_rng(1).normal(size=root.shape)
    return root @ root.T


@pytest.fixture
def unbounded(monkeypatch):
    monkeypatch.setattr(bias, "_is_surely_small", lambda *_: False)


def test_sets_with_one_case_match_the_formula():
    d = study(sizes=[4] * 30)
    fit = clogit.fit("one ~ x + z + o + strata(s)", d)
    X = d[["x", "z", "o"]].to_numpy().reshape(30, 4, 3)
    chance = softmax(X @ fit.params.to_numpy(), axis=1)
    centred = (X - chance[:, None] @ X).reshape(-1, 3)
    covariance = np.linalg.inv(centred.T * chance.ravel() @ centred)
    leverage = chance.ravel() * (centred @ covariance * centred).sum(1)
    assert_allclose(bias_shift(solution_of(fit), covariance), covariance @ (leverage @ centred) / 2, rtol=1e-6)


MODELS = [
    ("y ~ x + z + offset(o)", {}),
    ("y ~ x + z", {"counts": "n"}),
    ("y ~ x + z", {"stratum_counts": "w"}),
    ("events ~ x + z + offset(o)", {"family": "poisson"}),
    ("place ~ x + z", {"family": "ranked"}),
    ("grade ~ x + z", {"family": "ordered"}),
    ("y ~ x + I(2 * x) + w + z", {}),
]
DENSE_MODELS = [
    ("y ~ x + z + offset(o)", {"survey": clogit.Survey("n", stratum_weights="all")}),
    ("y ~ x + z", {"method": "unconditional"}),
    ("y ~ x + I(x + 1e-5 * z) + offset(o)", {}),
]


@pytest.mark.parametrize(("formula", "options"), MODELS + DENSE_MODELS)
def test_every_kernel_matches_differences_of_the_information(unbounded, formula, options):
    solution = solution_of(clogit.fit(f"{formula} + strata(s)", study(), **options))
    for covariance in solution.inverse_information(), another_covariance(solution):
        assert_allclose(bias_shift(solution, covariance), by_differences(solution, covariance), rtol=1e-5)


def test_under_separation_it_is_that_of_the_other_rows():
    d = study(sizes=[4] * 40).assign(sure=lambda d: d.one * (d.s < 5))
    whole, rest = (
        solution_of(clogit.fit(f"one ~ {terms} + strata(s)", rows))
        for terms, rows in [("x + z + sure", d), ("x + z", d[d.s >= 5])]
    )
    expected = by_differences(rest, rest.inverse_information())
    assert_allclose(bias_shift(whole, whole.inverse_information()), [*expected, 0], rtol=1e-6)
    nothing_left = solution_of(clogit.fit("one ~ sure + strata(s)", d[d.s < 5]))
    assert_array_equal(bias_shift(nothing_left, np.empty((0, 0))), [0])


def test_a_large_study_takes_no_pass(monkeypatch):
    monkeypatch.delattr(bias, "third_cumulant")
    solution = solution_of(clogit.fit("y ~ x1 + x2 + strata(stratum)", clogit.simulate.matched_sets(5000, beta=[1, 0])))
    assert_array_equal(bias_shift(solution, solution.inverse_information()), [0, 0])
