"""The multinomial kernel, rank and separation, against enumeration, a recursion and a linear programme."""

import math

import numpy as np
import pandas as pd
import pytest
from multinomial_oracle import by_enumeration, by_recursion, moments, rearrangements, summed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.special import softmax

import clogit
from clogit.engine.objective import PackedLikelihood
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.families.multinomial.response import CategoricalResponse
from clogit.solve.bias import bias_shift


def likelihood(beta, X, y, strata):
    y, strata, names = y.astype(np.int32), strata.astype(np.int32), tuple(map(str, range(len(beta) + 1)))
    response = CategoricalResponse(y, 1, CategoricalResponse.tally(y, 1, strata, strata.max() + 1), outcomes=names)
    return PackedLikelihood(pack(Problem(response, list(X.T), ("x",) * X.shape[1]), 1))(beta.ravel())


def assert_same(got, want, tolerance=1e-11):
    for ours, theirs in zip(got, want, strict=True):
        assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(np.abs(theirs).max(), 1))


def fit(y, X, strata, **options):
    return clogit.fit_arrays(y, X, strata, family="multinomial", **options)


def panel(units=60, periods=5, outcomes=3, columns=2, seed=0):
    rng = np.random.default_rng(seed)
    strata, X = np.arange(units).repeat(periods), rng.normal(size=(units * periods, columns))
    utility = X @ rng.normal(0, 0.5, (columns, outcomes)) + rng.normal(size=(units, outcomes))[strata]
    return np.argmax(utility + rng.gumbel(size=utility.shape), axis=1), X, strata


def test_the_case_worked_by_hand():
    """The mathematics page's: three rows with one outcome each, and x = 0, 1, 2, at odds of 2 and 3."""
    got = likelihood(np.log([[2.0], [3.0]]), np.arange(3.0)[:, None], np.arange(3), np.zeros(3))
    assert_same(got[:2], [math.log(18 / 48), [1 - 52 / 48, 2 - 69 / 48]])


@pytest.mark.parametrize("outcomes", [2, 3, 5])
@pytest.mark.parametrize("size", [0, 1, 5, 300, 1e5])
def test_against_enumeration(outcomes, size):
    """Strata lack outcomes, lie in any order, and at the larger sizes are too far apart for exp."""
    rng = np.random.default_rng(outcomes)
    strata = rng.permutation(np.arange(30).repeat(rng.integers(1, 7, 30)))
    X, y = rng.normal(size=(len(strata), 2)), rng.integers(outcomes, size=len(strata))
    beta = size * rng.normal(size=(outcomes - 1, 2))
    assert_same(likelihood(beta, X, y, strata), summed(by_enumeration, beta, X, y, strata), 1e-12 * max(size, 10))


def test_predictors_on_two_scales():
    """The tilt must travel far along a narrow ridge, as it does for a profile under complete separation."""
    eta = [
        [-4.45, -17438, -16350],
        [-3.39, 11527, 12138],
        [-6.72, -867, 551],
        [0.37, 28977, 28645],
        [0.61, 34106, 33679],
        [6.92, -32484, -33651],
    ]
    arguments = np.transpose(eta), np.eye(6), np.array([0, 3, 3, 2, 2, 1])
    assert_same(likelihood(*arguments, np.zeros(6)), by_enumeration(*arguments), 1e-10)


@pytest.mark.parametrize(
    ("sizes", "chances", "size"),
    [
        ([20, 33, 64, 65], [1, 1, 1], 1),
        ([150], [1, 1, 1], 0),
        ([150], [1, 1, 1], 8),
        ([140], [1, 40, 40], 1),
        ([300], [40, 1, 2], 1),
        ([400], [1, 1], 1),
        ([20, 18], [1] * 6, 1),
        ([66], [1] * 4, 2),
    ],
)
def test_against_the_recursion(sizes, chances, size):
    """Side by side and spread over the lanes, with the grid exact or cut short, and with rare outcomes."""
    rng, strata = np.random.default_rng(1), np.arange(len(sizes)).repeat(sizes)
    X, y = rng.normal(size=(len(strata), 1)), rng.choice(len(chances), len(strata), p=np.divide(chances, sum(chances)))
    beta = size * rng.normal(size=(len(chances) - 1, 1))
    assert_same(likelihood(beta, X, y, strata), summed(by_recursion, beta, X, y, strata))


@pytest.mark.parametrize(
    "counts", [(2, 2, 2), (1, 1, 1, 1), (3, 3, 3, 3), (1, 2, 3), (3000, 3500, 3500), (1, 5000, 5000)]
)
def test_at_zero_the_outcomes_are_a_random_permutation(counts):
    """Equal chances can put a zero of the integrand on a node. The moments here are those of sampling theory."""
    y, rows, shares = np.repeat(range(len(counts)), counts), sum(counts), np.divide(counts, sum(counts))[1:]
    X = np.random.default_rng(0).normal(size=(rows, 2))
    centred = X - X.mean(axis=0)
    loglik = sum(math.lgamma(k + 1) for k in counts) - math.lgamma(rows + 1)
    information = np.kron(np.diag(shares) - np.outer(shares, shares), centred.T @ centred) * rows / (rows - 1)
    score = (np.eye(len(counts))[y].T @ centred)[1:].ravel()
    assert_same(likelihood(np.zeros((len(shares), 2)), X, y, np.zeros(rows)), [loglik, score, information])


def test_a_nearly_certain_stratum_keeps_its_relative_accuracy():
    X, y, beta = np.array([[0.0], [1.0], [3.0], [3.5]]), np.array([0, 1, 2, 2]), np.array([[18.0], [27.0]])
    got, want = likelihood(beta, X, y, np.zeros(4)), by_enumeration(beta, X, y)
    assert_allclose([*got.score, *got.information.ravel()], [*want[1], *want[2].ravel()], rtol=1e-9)


def test_two_outcomes_are_the_binary_model():
    y, X, strata = panel(outcomes=2, periods=70, units=6)
    for options in {}, {"cluster": strata}:
        got, want = fit(y, X, strata, **options), clogit.fit_arrays(y, X, strata, **options)
        assert_allclose(got.tidy().select_dtypes(float), want.tidy().select_dtypes(float), rtol=1e-8)
        assert_allclose(got.predict()["1"], want.predict(), atol=1e-10)


def test_the_sandwich_is_that_of_the_rearrangements_as_choices():
    """Each stratum's orders, written out as the alternatives of one choice, have the same scores and information."""
    y, X, strata = panel(units=40, periods=4)
    gains = [rearrangements(X[strata == s], y[strata == s], 3)[1] for s in range(40)]
    sets, gains = np.arange(40).repeat(list(map(len, gains))), np.vstack(gains)
    for options in (lambda s: {"cluster": s // 3}), (lambda s: {"survey": clogit.Survey(1 + s % 3, psu=s // 2)}):
        got, want = fit(y, X, strata, **options(strata)), clogit.fit_arrays(~gains.any(1), gains, sets, **options(sets))
        assert_allclose(got.tidy().select_dtypes(float), want.tidy().select_dtypes(float), rtol=1e-7)


def test_collinear_columns_are_aliased_and_nearly_collinear_ones_keep_their_digits():
    y, X, strata = panel()
    plain, (a, b) = fit(y, X, strata), X.T
    exact, near = fit(y, np.c_[a, b, a - 3 * b + strata], strata), fit(y, np.c_[a, a + 1e-6 * b + strata], strata)
    assert list(exact.term_status) == ["finite", "finite", "aliased"] * 2
    assert_allclose(exact.params.dropna(), plain.params, rtol=1e-9)
    assert_allclose([near.params[1::2] * 1e-6, near.bse[1::2] * 1e-6], [plain.params[1::2], plain.bse[1::2]], rtol=1e-7)


def test_an_outlier_that_is_predicted_well_changes_nothing():
    y, X, strata = panel()
    plain = fit(y, X, strata)
    far = np.vstack([X, 1e9 * np.eye(2)[0]])
    favoured = np.argmax([0, *plain.params[::2]])
    wider = fit(np.append(y, favoured), far, np.append(strata, 0))
    assert_allclose([*wider.params, *wider.bse], [*plain.params, *plain.bse], rtol=1e-7)


def sparse_study(seed):
    rng = np.random.default_rng(seed)
    strata = np.arange(units := rng.integers(3, 14)).repeat(rng.integers(2, 6, units))
    X = np.column_stack([rng.normal(size=len(strata)).round(2), rng.random((len(strata), 2)) < [0.15, 0.8]])[
        :, seed % 3 :
    ]
    utility = X @ rng.normal(0, 2, (X.shape[1], 3 + seed % 2))
    return np.unique(np.argmax(utility + rng.gumbel(size=utility.shape), axis=1), return_inverse=True)[1], X, strata


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
@pytest.mark.parametrize("seed", range(24))
def test_separation_against_a_programme_over_all_rearrangements(seed):
    y, X, strata = sparse_study(seed)
    result = fit(y, X, strata)
    orders, gains = zip(
        *(rearrangements(X[strata == s], y[strata == s], y.max() + 1) for s in set(strata)), strict=True
    )
    every, is_aliased = np.vstack(gains), (result.term_status == "aliased").to_numpy()
    count, width = every.shape
    assert is_aliased.sum() == width - np.linalg.matrix_rank(every)

    bounds = [(0, 0) if each else (-1, 1) for each in is_aliased]
    for j in np.flatnonzero(~is_aliased):
        rises, falls = (
            linprog(aim * np.eye(width)[j], every, np.zeros(count), bounds=bounds).fun < -1e-8 for aim in (-1, 1)
        )
        limit = result.params.iloc[j]
        assert_array_equal(0 if np.isfinite(limit) else limit, [[0, -np.inf], [np.inf, np.nan]][int(rises)][int(falls)])

    # The rearrangements that some direction leaves behind have no chance in the limit. The others are at a maximum.
    costs, bounds = np.r_[np.zeros(width), -np.ones(count)], [(None, None)] * width + [(0, 1)] * count
    survives = linprog(costs, np.c_[every, np.eye(count)], np.zeros(count), bounds=bounds).x[width:] < 0.5
    kept, beta = np.split(survives, np.cumsum(list(map(len, gains)))[:-1]), result.estimates.coefficients.beta
    loglik, score, _ = map(sum, zip(*(moments(g[k], beta) for g, k in zip(gains, kept, strict=True)), strict=True))
    assert_allclose([loglik, *score], [result.llf, *np.zeros(width)], atol=1e-7)
    chances = np.vstack(
        [np.tensordot(softmax(g[k] @ beta), o[k], 1) for o, g, k in zip(orders, gains, kept, strict=True)]
    )
    assert_allclose(result.predict(), chances, atol=1e-8)
    anew = result.predict(X, strata=strata, cases=y).to_numpy()
    assert_allclose(np.where(np.isnan(anew), chances, anew), chances, atol=1e-6)


def test_outcomes_that_meet_only_in_pairs():
    """Each stratum has two outcomes, and the three pairs of outcomes pull in a circle."""
    y, x, strata = np.array([0, 1, 1, 2, 2, 0]), np.array([0.0, 1] * 3), np.arange(3).repeat(2)
    assert_allclose(fit(y, x, strata).params, 0, atol=1e-9)
    with pytest.warns(clogit.SeparationWarning, match="1:x1 is \\+inf, 2:x1 is \\+inf"):
        fit(y[:4], x[:4], strata[:4])


def test_a_rare_level_that_never_meets_an_outcome():
    y, X, strata = panel(units=300, periods=8)
    rare = (np.arange(len(y)) % 40 == 0) & (y != 2)
    d = pd.DataFrame({"y": y, "x": X[:, 0], "rare": rare * 1, "s": strata})
    with pytest.warns(clogit.SeparationWarning, match="an outcome is ruled out .* so 2:rare is -inf"):
        result = clogit.fit("y ~ x + rare + strata(s)", d, family="multinomial")
    assert list(result.term_status) == ["finite", "finite", "finite", "infinite"]
    assert_array_equal(result.predict()["2"][rare], 0)
    assert_allclose(result.predict(d), result.predict(), atol=1e-9)
    low, high = result.conf_int().loc["2:rare"]
    assert low == -np.inf
    assert result.joint_test(f"2:rare = {high}", method="lr").p_value == pytest.approx(0.05, rel=1e-4)


def test_the_bias_is_that_of_the_rearrangements_as_choices():
    y, X, strata = panel(units=30, periods=4, columns=3)
    gains = [rearrangements(X[strata == s], y[strata == s], 3)[1] for s in range(30)]
    sets, gains = np.arange(30).repeat(list(map(len, gains))), np.vstack(gains)
    solutions = fit(y, X, strata).model.solution, clogit.fit_arrays(~gains.any(1), gains, sets).model.solution
    got, want = (bias_shift(each, each.inverse_information()) for each in solutions)
    assert want.all()
    assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("y", [(0, 1, 2), (0, 0, 1, 2), (0, 1, 2, 3), (0, 0, 1, 1, 2, 2)])
def test_the_bounds_of_the_certificate_and_the_bias(y):
    """By enumeration: a row's outcome shifts the mean of T'h by at most g, and kappa' I^-1 kappa <= h tr(V I)."""
    rng, y, shifts, skews = np.random.default_rng(0), np.array(y), [], []
    for _ in range(200):
        X = rng.standard_t(1, (len(y), rng.integers(1, 3)))
        orders, gains = rearrangements(X, y, y.max() + 1)
        chances = softmax(np.tensordot(orders, rng.normal(0, 1.5, orders.shape[1:])))
        errors, ranges = gains - chances @ gains, np.tile(np.ptp(X, axis=0), y.max())
        step, cells = rng.normal(size=len(ranges)), orders.reshape(len(orders), -1)
        shifts.append(np.abs(chances * (errors @ step) @ cells / (chances @ cells)).max() / (ranges @ np.abs(step)))
        cells, weighted = cells - chances @ cells, chances * (errors**2).sum(axis=1)
        inverse = np.linalg.pinv(cells.T * chances @ cells, 1e-12, hermitian=True)
        skews.append(weighted @ cells @ inverse @ (weighted @ cells) / (ranges @ ranges * weighted.sum()))
    assert 0.5 < max(shifts) <= 1
    assert 0.2 < max(skews) <= 1


@pytest.mark.parametrize(
    ("outcomes", "rows", "is_allowed"),
    [(4, 400, True), (5, 150, True), (6, 85, True), (10, 35, True), (5, 200, False), (21, 21, False)],
)
def test_the_limit_on_the_grid(monkeypatch, outcomes, rows, is_allowed):
    monkeypatch.setattr("clogit.solve.solution.check_scales", lambda *_: 1 / 0)  # which comes straight after packing
    with pytest.raises(ZeroDivisionError if is_allowed else clogit.DataError) as error:
        fit(np.arange(rows) % outcomes, np.arange(rows) % 7, np.zeros(rows))
    assert is_allowed or f"{outcomes} different outcomes in {rows} rows" in str(error.value)
    assert is_allowed or "the limit is 1,000,000" in str(error.value)
