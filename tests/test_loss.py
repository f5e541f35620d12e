from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import random_study
from scipy.special import logsumexp, softmax

import clogit


def by_enumeration(y, strata, eta):
    """The loss, and each row's chance of being a case."""
    loss, chances = 0.0, np.zeros(len(y))
    for rows in (np.flatnonzero(strata == label) for label in np.unique(strata)):
        sets = [list(each) for each in combinations(rows, int(y[rows].sum()))]
        totals = [eta[each].sum() for each in sets]
        loss += logsumexp(totals) - eta[rows] @ y[rows]
        for each, chance in zip(sets, softmax(totals), strict=True):
            chances[each] += chance
    return loss, chances


@pytest.mark.parametrize("scale", [1, 30])
def test_against_enumeration(scale):
    rng = np.random.default_rng(0)
    strata = rng.permutation(np.arange(60).repeat(rng.integers(1, 9, 60)))
    y = rng.integers(0, 2, len(strata))
    loss = clogit.Loss(y, strata)
    for eta in scale * rng.normal(size=(2, len(y))):  # twice, as a call must leave nothing behind
        (value, gradient, curvature), (expected, chances) = loss(eta), by_enumeration(y, strata, eta)
        assert value == pytest.approx(expected, rel=1e-11)
        assert_allclose([gradient, curvature], [chances - y, chances * (1 - chances)], atol=1e-11)


def test_a_large_stratum_with_one_case_is_a_softmax():
    eta, y = np.random.default_rng(0).normal(size=5000), np.arange(5000) == 7
    value, gradient, _ = clogit.Loss(y, np.zeros(5000))(eta)
    assert value == pytest.approx(logsumexp(eta) - eta[7], rel=1e-12)
    assert_allclose(gradient, softmax(eta) - y, rtol=1e-10)


def test_rows_with_no_outcome_or_stratum_have_no_gradient():
    _, gradient, curvature = clogit.Loss([1, 0, np.nan, 1], [1, 1, 1, None])([0, 0, 5, 5])
    assert gradient.tolist() == [-0.5, 0.5, 0, 0] and curvature.tolist() == [0.25, 0.25, 0, 0]


@pytest.mark.parametrize(
    ("eta", "words"),
    [([0, 1], "needs 3 numbers"), ([0, np.nan, 1], "not finite in row 2"), (pd.Series([0, 1, 2], [2, 1, 0]), "index")],
)
def test_bad_predictors_are_refused(eta, words):
    with pytest.raises(clogit.DataError, match=words):
        clogit.Loss(pd.Series([1, 0, 0]), [1, 1, 1])(eta)


def test_the_estimator_does_not_score_strata_that_were_split():
    from sklearn.model_selection import GroupKFold, KFold

    y, X, strata = random_study(np.random.default_rng(0), 80, (5, 9))
    train, test = next(KFold(shuffle=True, random_state=0).split(X))
    with pytest.raises(clogit.DataError, match="GroupKFold"):
        clogit.ConditionalLogit().fit(X[train], y[train], strata[train]).score(X[test], y[test], strata[test])
    train, test = next(GroupKFold().split(X, y, strata))
    model = clogit.ConditionalLogit().fit(X[train], y[train], strata[train])
    assert model.score(X[test], y[test], strata[test]) < 0 and model.score(X[train], y[train], strata[train]) < 0
