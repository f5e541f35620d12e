"""The concordance and hit rate against all pairs, in strata of every size, and on new data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import clogit
from clogit.inference.ranking import rank_cases

PREDICTORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "tied": lambda rng, n: rng.integers(4, size=n) / 3,
    "constant": lambda rng, n: np.zeros(n),
    "over 600 powers of ten": lambda rng, n: 10.0 ** rng.integers(-300, 300, size=n),
}


def by_pairs(data, eta):
    total = np.zeros(4)
    for rows in data.groupby("s").indices.values():
        e, y, n = np.asarray(eta)[rows], data.y.to_numpy()[rows] == 1, data.n.to_numpy()[rows]
        if y.any() and not y.all():
            order, m = np.sign(e[y, None] - e), n[y].sum()
            hits = n[y] @ ((m - (order < 0) @ n) / ((order == 0) @ n)).clip(0, 1)
            total += data.w.iloc[rows[0]] * np.array([n[y] @ (order[:, ~y] + 1) @ n[~y] / 2, m * n[~y].sum(), hits, m])
    return total


def drawn(seed):
    rng = np.random.default_rng(seed)
    s = rng.permutation(np.repeat(np.arange(9), [1, 2, 3, 9, 25, 30, 60, 300, 1200]))
    x = rng.normal(size=len(s))
    return pd.DataFrame(
        {"y": rng.logistic(size=len(s)) < x, "x": x, "s": s, "n": rng.integers(1, 4, len(s)), "w": 9 - s}
    )


@pytest.mark.parametrize("kind", PREDICTORS)
def test_every_size_of_stratum(kind):
    data = drawn(0)
    problem = clogit.fit("y ~ x + strata(s)", data, counts="n", stratum_counts="w").model.sample.problem
    eta = PREDICTORS[kind](np.random.default_rng(1), len(data))
    np.testing.assert_allclose(rank_cases(problem, eta), by_pairs(data, eta), rtol=1e-12)


def test_a_study_of_many_pairs():
    x = np.random.default_rng(0).normal(size=(60_000, 2)) + np.array([0.5, 0])
    fit = clogit.fit_arrays(np.tile([1, 0], len(x)), x.ravel(), np.arange(x.size) // 2, threads=2)
    assert fit.concordance() == pytest.approx((x[:, 0] > x[:, 1]).mean(), 1e-12)


@pytest.mark.parametrize("weight", [{"stratum_counts": "w"}, {"survey": clogit.Survey("w")}])
def test_new_data_has_the_fit_s_terms_and_weights(weight):
    old, new = drawn(0).assign(n=1), drawn(1).assign(n=1)
    fit = clogit.fit("y ~ poly(x, 2) + offset(-x) + strata(s)", old, **weight)
    want = by_pairs(new, fit.predict(new, kind="linear"))
    assert pickle.loads(pickle.dumps(fit)).concordance(new) == pytest.approx(want[0] / want[1])
    assert fit.concordance(old) == pytest.approx(fit.concordance())


def test_new_arrays():
    old, new = drawn(0), drawn(1).assign(w=1)
    fit, want = clogit.fit_arrays(old.y, old.x, old.s, counts=old.n), by_pairs(new, new.x)
    assert fit.concordance(new.x, y=new.y, strata=new.s, counts=new.n) == pytest.approx(want[0] / want[1])
    with pytest.raises(clogit.DataError, match="counts=1"):
        fit.concordance(new.x, y=new.y, strata=new.s)
    with pytest.raises(clogit.DataError, match="y= has no use"):
        fit.concordance(y=new.y)


def test_new_strata_under_separation_and_aliasing():
    old = {"y": [1, 0, 1, 0], "x": [1, 0, 0, 0], "c": [1, 1, 2, 2], "s": [1, 1, 2, 2]}
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit("y ~ x + c + strata(s)", old)
    new = {"y": [1, 0] * 4, "x": [1, 0, 3, 1, 0, 1, 1, 1], "c": [0] * 8, "s": [1, 1, 2, 2, 3, 3, 4, 4]}
    assert (fit.concordance(), fit.concordance(new)) == (1.5 / 2, 2.5 / 4)
    for message, change in {"effect is unknown": {"c": range(8)}, "No stratum has": {"y": [0] * 8}}.items():
        with pytest.raises(clogit.DataError, match=message):
            fit.concordance(new | {name: list(values) for name, values in change.items()})
    with pytest.raises(clogit.DataError, match="no column 'y'"):
        fit.concordance({name: new[name] for name in "xcs"})
