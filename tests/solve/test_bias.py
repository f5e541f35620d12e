"""The first-order bias, against its formula for one case and against differences of the information."""

from importlib import import_module
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import clogit
from clogit.engine import blocks, columns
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
    return fit.model.solution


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
    ("events ~ x + z + offset(o)", {"family": "poisson", "cluster": False}),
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


@pytest.mark.parametrize(
    ("formula", "options"),
    [(f"{formula} + f", options) for formula, options in MODELS]
    + [
        ("y ~ f", {}),
        ("events ~ f", {"family": "poisson", "cluster": False}),
        ("y ~ x + f + f:z", {}),
        ("y ~ x + f + twin", {}),
    ],
)
def test_sparse_columns_give_the_same_and_are_not_written_out(monkeypatch, formula, options):
    d = study(sizes=(2, 3, 4, 5, 7, 12) * 20 + (40, 300, 270), levels=60).assign(twin=lambda d: d.f == 3)
    d.loc[d.s == d.s.max(), "y"] = 1 - d.one  # a lone control, across the lanes
    monkeypatch.setattr(columns, "_MANY_CELLS", 0)
    solution = solution_of(clogit.fit(f"{formula} + strata(s)", d, **options))
    assert solution.finite.likelihood.packed.sparse is not None
    monkeypatch.delattr(blocks.DeferredBlocks, "reduce")
    covariance = another_covariance(solution)
    expected = by_differences(solution, covariance)
    assert_allclose(bias_shift(solution, covariance), expected, atol=1e-7 * np.abs(expected).max())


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


@pytest.mark.parametrize(("outcome", "options"), [("one", {}), ("y", {}), ("y", {"counts": "n"})])
def test_no_pass_is_spared_where_a_contrast_moves_by_half_its_error(outcome, options):
    """A rare exposure comes nearest to the bound. V is scaled to lie on both sides of where the bound gives way."""
    ratios = {True: [], False: []}
    for seed in range(6):
        d = study(seed, sizes=[5 + 6 * seed] * 40).assign(rare=lambda d: 1.0 * (d.o > 1.3))
        terms = "rare + x + z" if seed % 2 else "rare"
        solution = solution_of(clogit.fit(f"{outcome} ~ {terms} + strata(s)", d, **options))
        for shape in solution.inverse_information(), another_covariance(solution):
            shift = by_differences(solution, shape)
            largest = np.sqrt(shift @ np.linalg.solve(shape, shift))
            for scale in np.geomspace(1e-3, 1e3, 25):
                ratios[bool(bias_shift(solution, scale * shape).any())].append(largest * np.sqrt(scale))
    assert max(ratios[False]) < 0.5 < max(ratios[True])


@pytest.mark.parametrize(("rows", "cases"), [(4, 1), (4, 2), (6, 3), (7, 2), (8, 5)])
def test_the_bound_holds_in_a_stratum_with_any_number_of_cases(rows, cases):
    """By enumeration, kappa' I^-1 kappa <= h tr(V I), where I is that of all the rows' own predictors and V is 1."""
    rng, shares = np.random.default_rng(rows), []
    outcomes = np.array([np.isin(range(rows), chosen) for chosen in combinations(range(rows), cases)], float)
    for _ in range(300):
        x = rng.standard_t(1, (rows, rng.integers(1, 4)))
        chances = softmax(outcomes @ rng.normal(0, 2, rows))
        errors = outcomes - chances @ outcomes
        weighted = chances * ((errors @ x) ** 2).sum(axis=1)
        cumulant, information = (weighted @ errors)[1:], (errors.T * chances @ errors)[1:, 1:]
        farthest = ((x[:, None] - x) ** 2).sum(axis=2).max()
        shares.append(cumulant @ np.linalg.solve(information, cumulant) / (farthest * weighted.sum()))
    assert 0.8 < max(shares) <= 1


def test_blocks_on_dask_workers_give_the_same(monkeypatch):
    frames, distributed = pytest.importorskip("dask.dataframe"), import_module("clogit.distributed.fit")
    d, solve, shifts = study()[["y", "x", "z", "s"]], distributed.solve_remote, []

    def solve_and_shift(*arguments):
        solution = solve(*arguments)
        shifts.append(bias_shift(solution, 9 * solution.inverse_information()))
        return solution

    monkeypatch.setattr(distributed, "solve_remote", solve_and_shift)
    clogit.fit("y ~ x + z + strata(s)", frames.from_pandas(d, npartitions=3))
    local = solution_of(clogit.fit("y ~ x + z + strata(s)", d))
    assert_allclose(shifts, [by_differences(local, 9 * local.inverse_information())], rtol=1e-5)
