"""Limits and tests of large studies, against likelihoods that are written out here and maximised by SciPy."""

import numpy as np
import pandas as pd
import pytest
from oracles import separation_verdict
from scipy.optimize import brentq, minimize
from scipy.special import log_expit, logsumexp
from scipy.stats import chi2

import clogit
from clogit.engine.blocks import DeferredBlocks
from clogit.inference import combinations
from clogit.solve.cone import Cone

CUTOFF = chi2.isf(0.05, 1)
pytestmark = pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")


@pytest.fixture
def by_the_score_alone(monkeypatch):
    monkeypatch.setattr(combinations, "Profile", None)
    monkeypatch.setattr(combinations, "profile_limit", None)


def contests(results, family="logit", **options):
    """Fit pairs that are given as (winner, loser, times)."""
    levels = np.array([pair for *pair, times in results for _ in range(times)]).ravel()
    rows = np.arange(len(levels))
    data = pd.DataFrame({"y": 1 - rows % 2, "s": rows // 2, "f": levels})
    return clogit.fit("y ~ C(f) + strata(s)", data, family=family, **options)


def star(centre, levels):
    return [(a, b, times) for k in levels for a, b, times in ((k, centre, 5 + k % 7), (centre, k, 9))]


def log_odds_at(times):
    """The lead at which so many wins out of so many cost the cutoff."""
    return -np.log(np.expm1(CUTOFF / 2 / times))


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_bounds_of_levels_that_never_or_always_win(family, by_the_score_alone, monkeypatch):
    monkeypatch.setattr(DeferredBlocks, "reduce", None)  # the zeros are never written out
    never, always = [(0, k, k - 140) for k in range(150, 170)], [(k, 0, k - 169) for k in range(170, 180)]
    fit = contests(star(0, range(1, 150)) + never + always, family)
    assert fit.model.solution.packed.sparse is not None
    limits = fit.conf_int().to_numpy()
    np.testing.assert_allclose(limits[149:169], [(-np.inf, -log_odds_at(n)) for *_, n in never], atol=1e-8)
    np.testing.assert_allclose(limits[169:], [(log_odds_at(n), np.inf) for *_, n in always], atol=1e-8)


def test_a_bound_that_holds_another_level_back(by_the_score_alone):
    # 151 always beats 150, which always beats 0. With 151 fixed, 150 is best placed halfway.
    fit = contests([*star(0, range(1, 150)), (150, 0, 6), (151, 150, 6)])
    assert list(fit.params[-2:]) == [np.inf, np.inf]
    np.testing.assert_allclose(fit.conf_int().iloc[-2:, 0], [log_odds_at(6), 2 * log_odds_at(12)], atol=1e-8)
    assert fit.contrast("C(f)[T.151] - C(f)[T.150]").estimate.item() == np.inf


def test_a_reference_that_never_wins(by_the_score_alone, monkeypatch):
    programmes, furthest = [], Cone.furthest
    monkeypatch.setattr(Cone, "furthest", lambda *given: programmes.append(1) or furthest(*given))
    results = [*star(1, range(2, 150)), (1, 0, 8), *((1, k, 3) for k in range(150, 190))]
    fit = contests(results, threads=1)
    assert list(fit.term_status) == ["infinite"] * 149 + ["undetermined"] * 40
    assert len(programmes) < 10

    def deviance(value):  # of level 2, which beat level 1 in 7 pairs of 16
        def fall(centre):
            return -(8 * log_expit(centre) + 7 * log_expit(value - centre) + 9 * log_expit(centre - value)).item()

        return 2 * (minimize(fall, 0.0, tol=1e-10).fun + 7 * np.log(7 / 16) + 9 * np.log(9 / 16))

    limits = fit.conf_int()
    np.testing.assert_allclose(limits.iloc[:2, 0], [log_odds_at(8), brentq(lambda v: deviance(v) - CUTOFF, -5, 5)])
    pd.testing.assert_frame_equal(limits, contests(results, threads=3).conf_int(), check_exact=True)


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_a_long_tail_of_rare_levels(family, by_the_score_alone, monkeypatch):
    """Some levels are seen once, so that rows are fitted exactly without being separated, and bounds interlock."""
    monkeypatch.setattr(DeferredBlocks, "reduce", None)
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 301)
    rows, f = np.arange(3000), rng.choice(300, 3000, p=shares / shares.sum()) + 1
    y = rows % 5 == 0 if family == "logit" else 50 * rng.poisson(0.4, 3000)
    f[np.flatnonzero(y == 0)[::400]] = 0
    data = pd.DataFrame({"y": 1 * y, "s": rows // 5, "f": f})
    fit = clogit.fit("y ~ C(f) + strata(s)", data, family=family, cluster=False)
    limits = fit.conf_int()[fit.term_status == "infinite"]
    assert len(limits) > 100
    assert (np.isfinite(limits).sum(axis=1) == 1).all()
    name = limits.index[-1]
    X = pd.get_dummies(data.f, prefix="", prefix_sep="").drop(columns="0").set_axis(fit.params.index, axis=1)
    monkeypatch.undo()
    offset = limits.loc[name][np.isfinite(limits.loc[name])].item() * X[name]
    others = X.loc[:, (fit.term_status != "aliased") & (X.columns != name)]
    held = clogit.fit_arrays(data.y, others, data.s, offset=offset, family=family, cluster=False)
    assert 2 * (fit.llf - held.llf) == pytest.approx(CUTOFF, abs=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_verdicts_on_sparse_columns_match_an_all_pairs_programme(seed):
    few = np.random.default_rng(seed).choice([0, *range(150, 158)], (12, 2))
    few = few[few[:, 0] != few[:, 1]]
    fit = contests(star(0, range(1, 150)) + [(a, b, 1) for a, b in few])
    rows, X = np.arange(few.size), 1.0 * (few.reshape(-1, 1) == np.setdiff1d(few, 0))
    is_kept = (fit.term_status[149:] != "aliased").to_numpy()
    found = np.where(fit.term_status == "infinite", fit.params.astype(str), fit.term_status)[149:][is_kept]
    assert list(found) == separation_verdict(1 - rows % 2, X[:, is_kept], rows // 2)


@pytest.mark.parametrize("method", ["conditional", "firth"])
def test_limits_and_tests_of_many_columns(method, by_the_score_alone):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 24, 12))
    X[:, :, 0] = X[:, :, 0] > 1.5
    chosen = (X[:, :, :3].sum(axis=2) / 8 + rng.gumbel(size=X.shape[:2])).argmax(axis=1)
    y = np.arange(24) == chosen[:, None]
    fit = clogit.fit_arrays(y.ravel(), X.reshape(-1, 12), np.arange(800).repeat(24), method=method)

    def fall(beta):
        eta = X @ beta
        chances = np.exp(eta - (totals := logsumexp(eta, axis=1, keepdims=True)))
        centred = X - np.einsum("si,sij->sj", chances, X)[:, None]
        rows, shares = centred.reshape(-1, 12), chances.ravel()
        height, gradient, information = (eta - totals)[y].sum(), centred[y].sum(axis=0), (rows.T * shares) @ rows
        if method == "firth":
            height += np.linalg.slogdet(information)[1] / 2
            gradient += (shares * ((rows @ np.linalg.inv(information)) * rows).sum(axis=1)) @ rows / 2
        return height, gradient, information

    def highest(value):
        beta = np.append(value, fit.params[1:])
        for _ in range(6):
            height, gradient, information = fall(beta)
            beta[1:] += np.linalg.solve(information[1:, 1:], gradient[1:])
        return height

    row, top = fit.tidy(method="profile").iloc[0], fall(fit.params.to_numpy())[0]
    deviances = [2 * (top - highest(value)) for value in (row.conf_low, row.conf_high, 0.0)]
    np.testing.assert_allclose(deviances, [CUTOFF, CUTOFF, row.statistic**2], rtol=0, atol=4e-9)
