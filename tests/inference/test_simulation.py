"""`fit.simulate`, against the chances of every possible outcome."""

import pickle
from itertools import permutations, product
from math import comb

import numpy as np
import pandas as pd
import pytest
from crossed import KINDS, STUDY
from numpy.testing import assert_allclose
from scipy import stats

import clogit

DRAWS, X = 20_000, np.array([-1.0, 0.0, 0.5, 2.0])


def assert_follows(draws, weights):
    """`weights` are in proportion to the chance of each outcome of one stratum."""
    seen = pd.Series(list(map(tuple, draws.to_numpy().T))).value_counts().to_dict()
    assert seen.keys() <= weights.keys()
    expected = DRAWS * np.array(list(weights.values())) / sum(weights.values())
    assert stats.chisquare([seen.get(each, 0) for each in weights], expected).pvalue > 0.001


@pytest.mark.parametrize(("counts", "cases"), [(1, 1), (1, 2), (1, 3), ([3, 1, 4, 2], 5)])
def test_cases_given_their_number(counts, cases):
    fit, n = clogit.fit("chosen ~ x + strata(s)", STUDY), np.broadcast_to(counts, 4)
    outcomes = (y for y in product(*(range(each + 1) for each in n)) if sum(y) == cases)
    draws = fit.simulate({"x": X, "s": [1] * 4, "n": n}, DRAWS, params={"x": 0.6}, cases=cases, counts="n")
    assert_follows(draws, {y: np.prod(list(map(comb, n, y))) * np.exp(0.6 * X @ y) for y in outcomes})


def test_events_given_their_total():
    fit = clogit.fit("events ~ x + offset(z) + strata(s)", STUDY, family="poisson")
    draws = fit.simulate({"x": X, "z": -X / 4, "s": [1] * 4, "events": [0, 3, 0, 0]}, DRAWS, params={"x": 0.6})
    law = stats.multinomial(3, np.exp(0.35 * X) / np.exp(0.35 * X).sum())
    assert_follows(draws, {y: law.pmf(y) for y in product(range(4), repeat=4) if sum(y) == 3})


@pytest.mark.parametrize("events", [[50, 20, 10, 0], [50.5, 20, 9.5, 0]])
def test_quasi_poisson_keeps_the_dispersion(events):
    fit = clogit.fit("events ~ x + strata(s)", STUDY, family="quasipoisson")
    draws = fit.simulate({"x": X, "s": [1] * 4, "events": events}, DRAWS, params={"x": 0.0})
    assert fit.dispersion > 2
    assert_allclose(draws.sum(), 80)
    assert_allclose(draws.var(axis=1), fit.dispersion * 80 * 3 / 16, rtol=0.05)


def test_a_partial_ranking_stays_one():
    fit, odds, weights = clogit.fit("rank ~ x + strata(s)", STUDY, family="ranked"), np.exp(0.6 * X), {}
    for first, second in permutations(range(4), 2):
        ranks = tuple({first: 1, second: 2}.get(item, 9) for item in range(4))
        weights[ranks] = odds[first] * odds[second] / (odds.sum() - odds[first])
    assert_follows(fit.simulate({"x": X, "s": [1] * 4, "rank": [9, 1, 9, 2]}, DRAWS, params={"x": 0.6}), weights)
    assert sorted(fit.simulate({"x": X, "s": [1] * 4})[0]) == [1, 2, 3, 4]


@pytest.mark.filterwarnings("ignore::clogit.StudyWarning", "ignore::clogit.SeparationWarning")
@pytest.mark.parametrize("kind", [name for name in KINDS if name not in ("counts", "dask", "ordered", "multinomial")])
def test_every_kind_of_fit_draws_about_its_predictions(kind):
    fit, rows = KINDS[kind].fit("x", STUDY), STUDY[:48].assign(g=lambda rows: rows.g + 100)
    if fit.model.supports("simulation"):
        draws = fit.simulate(rows, 1000)
        draws = draws == 1 if fit.model.options.family.name == "ranked" else draws
        errors = np.sqrt((draws.var(axis=1) + 0.001) / 1000)
        assert (np.abs(draws.mean(axis=1) - fit.predict(rows)) < 4.5 * errors).all()
        assert fit.model.sample is None or fit.simulate().notna().all(axis=None)


def test_a_group_shares_its_drawn_coefficient():
    fit = KINDS["random"].fit("x", STUDY)
    pair = {"x": 0, "price": 1, "grade": 1, "shock": [-3, 3] * 3, "s": [1, 1, 2, 2, 3, 3], "g": [1, 1, 1, 1, 2, 2]}
    correlations = fit.simulate(pd.DataFrame(pair), 1000).T.corr()[1]
    assert correlations[3] > 0.3 and abs(correlations[5]) < 0.12
    assert (fit.simulate(draws=2).groupby(STUDY.s).sum() == 1).all(axis=None)
    with pytest.raises(clogit.DataError, match="must have g"):
        fit.simulate(STUDY.drop(columns="g"))


def test_the_rows_keep_their_index_totals_and_gaps(bdendo):
    women = bdendo.sample(frac=1, random_state=0).rename(index=lambda row: f"row {row}")
    fit = clogit.fit("d ~ est + ob + strata(set)", women)
    draws, is_used = fit.simulate(draws=5, seed=3), women.ob.notna()
    assert draws.index.equals(women.index) and draws.notna().eq(is_used, axis=0).all(axis=None)
    assert draws.groupby(women.set).sum().eq(women.d.where(is_used).groupby(women.set).sum(), axis=0).all(axis=None)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).simulate(women, 5, 3), draws)
    assert not draws.equals(fit.simulate(draws=5, seed=4))


def test_huge_counts_and_separation():
    fit = clogit.fit_arrays([1, 0, 0, 1, 1, 0], [1.0, 0, 1, 0, 1, 0], [1, 1, 2, 2, 3, 3])
    draws = fit.simulate(np.array([1.0, 0]), 2000, cases=10**9, counts=10**9, strata=[1, 1])
    assert_allclose(draws.iloc[0].mean(), 10**9 * (2 - np.sqrt(2)), rtol=1e-6)  # whose odds ratio is 2
    with pytest.warns(clogit.SeparationWarning):
        perfect = clogit.fit_arrays([1, 0, 0, 1, 1, 0], [1.0, 0, 0, 1, 0, 0], [1, 1, 2, 2, 3, 3])
    assert_allclose(perfect.simulate(draws=2000).mean(axis=1), [1, 0, 0, 1, 0.5, 0.5], atol=0.04)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "whole number"),
        ({"draws": 10**8}, "exceed the limit"),
        ({"params": {"y": 1}}, "no term"),
        ({"params": {"x": np.inf}}, "finite number"),
        ({"params": [1]}, "takes a dict"),
        ({"cases": 2}, "has no use here"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit("chosen ~ x + strata(s)", STUDY).simulate(**options)
