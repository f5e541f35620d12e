"""`survey=` against direct sums over pairs and strata."""

import numpy as np
import pandas as pd
import pytest
from oracles import Sandwich, by_cluster, enumerate_strata, random_study
from scipy.special import expit, log_expit, stdtrit

import clogit
from clogit import Survey

INFERT = "case ~ spontaneous + induced + strata(stratum)"


def all_pairs(y, strata, w, W=1.0):
    """The case's row, the control's row and the weight of every pair."""
    W, pairs = np.broadcast_to(W, len(y)), []
    for label in np.unique(strata[w > 0]):
        rows = np.flatnonzero((strata == label) & (w > 0))
        i, j = (grid.ravel() for grid in np.meshgrid(rows[y[rows] == 1], rows[y[rows] == 0]))
        pairs.append((i, j, w[i] * w[j] / W[i]))
    return [np.concatenate(part) for part in zip(*pairs, strict=True)]


def design_variance(scores, informations, working, psu_of_score, design_of_psu):
    """`design_of_psu` lists every PSU, with or without a score."""
    sums = (by_cluster(each, psu_of_score, range(len(design_of_psu))) for each in (scores, informations, working))
    return Sandwich(*sums, design_of_psu)


def pairwise_fit(X, pairs, psu, design_of_psu=None, offset=None):
    i, j, weight = pairs
    d, gap, beta = X[i] - X[j], 0 if offset is None else offset[i] - offset[j], np.zeros(X.shape[1])
    for _ in range(12):
        p = expit(d @ beta + gap)
        scores, information = d * (weight * (1 - p))[:, None], (d.T * (weight * p * (1 - p))) @ d
        beta += np.linalg.solve(information, scores.sum(axis=0))
    design_of_psu = np.zeros(psu.max() + 1) if design_of_psu is None else design_of_psu
    parts = d[:, :, None] * d[:, None] * (weight * p * (1 - p))[:, None, None]
    sandwich = design_variance(scores, parts, parts * weight[:, None, None], psu[i], design_of_psu)
    return beta, sandwich, weight @ log_expit(d @ beta + gap)


def weighted_study(seed, strata=30, sizes=(2, 8), **options):
    rng = np.random.default_rng(seed)
    y, X, labels = random_study(rng, strata, sizes, **options)
    W = rng.lognormal(size=strata)[labels]
    return y, X, labels, W * rng.lognormal(0, 0.6, len(y)), W


def assert_same_fit(fit, beta, sandwich):
    np.testing.assert_allclose(fit.params, beta, rtol=1e-8)
    np.testing.assert_allclose(fit.cov_params(), sandwich.covariance, rtol=1e-6, atol=1e-6 * fit.bse.min() ** 2)
    np.testing.assert_allclose(fit.tidy().df, [sandwich.df(row) for row in np.eye(len(beta))], rtol=1e-6)
    assert fit.joint_test(["x1", "x2"]).df_denominator + 1 == pytest.approx(sandwich.df(np.eye(len(beta))[:2]), 1e-6)


@pytest.fixture
def weighted(infert):
    psu = (infert.stratum - 1) % 12
    return infert.assign(w=1 + (infert.index + 1) % 3 + infert.case * infert.induced, psu=psu, design=psu // 3)


def test_infert(weighted):
    fit = clogit.fit(INFERT, weighted, survey=Survey("w", 1, psu="psu", design_strata="design"))
    np.testing.assert_allclose(fit.params, [1.80765186, 1.75687462], atol=1e-8)
    np.testing.assert_allclose(fit.bse, [0.38045907, 0.41682639], rtol=1e-6)
    margins = stdtrit([5.68177223, 5.99452748], 0.95) * fit.bse
    np.testing.assert_allclose(fit.conf_int(0.1)[0], fit.params - margins, rtol=1e-6)
    assert "weighted pairwise likelihood" in str(fit.summary())
    assert "drawn independently" in fit.notes[0]


@pytest.mark.parametrize(
    ("third", "ratio", "error", "df"),
    [(3, 11 / 5, 1.29327452, 1.90465158), (1e-9, 8 / 5, 1.44439755, 1.49681058), (0, 8 / 5, 1.44439755, 1.49681058)],
)
def test_a_weight_that_tends_to_zero(third, ratio, error, df):
    y, x, s = [1, 0, 0, 1, 0, 1, 0, 0, 1, 0], [1, 0, 0, 0, 1, 1, 1, 0, 0, 1], [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]
    survey = Survey([1, 2, third, 2, 4, 2, 1, 3, 1, 1], stratum_weights=[1, 1, 1, 2, 2, 1, 1, 1, 1, 1])
    row = clogit.fit_arrays(y, x, s, survey=survey).tidy().iloc[0]
    np.testing.assert_allclose([row.estimate, row.std_error, row.df], [np.log(ratio), error, df], rtol=1e-6)


@pytest.mark.parametrize(
    "shape",
    [
        {"sizes": (2, 2)},
        {"sizes": (2, 8)},
        {"sizes": (3, 6), "one_case": True},
        {"sizes": (2, 40), "columns": 9},
        {"strata": 6, "sizes": (250, 264)},
        {"strata": 12, "sizes": (2, 500)},
    ],
)
def test_the_pairwise_fit_is_the_direct_sum(shape):
    y, X, strata, w, W = weighted_study(0, **shape)
    offset = np.sin(X[:, 0])
    beta, covariance, objective = pairwise_fit(X, all_pairs(y, strata, w, W), strata, offset=offset)
    fit = clogit.fit_arrays(y, X, strata, offset, survey=Survey(w, W))
    assert_same_fit(fit, beta, covariance)
    assert fit.llf == pytest.approx(objective / W.mean() / (w / W).mean() ** 2, rel=1e-10)
    np.testing.assert_allclose(X.T @ fit.residuals().to_numpy(), 0, atol=1e-8 * len(y))


def test_two_row_strata_by_hand():
    # Pair weights w_i w_j / W are 2 * 6 / 2 and 1 * 3 / 1 for exposed cases, and 4 * 2 / 4 for an exposed control.
    survey = Survey([2, 6, 1, 3, 4, 2], stratum_weights=[2, 2, 1, 1, 4, 4])
    fit = clogit.fit_arrays([1, 0] * 3, [1, 0, 1, 0, 0, 1], [1, 1, 2, 2, 3, 3], survey=survey)
    scores, information = np.array([6 * 2, 3 * 2, -2 * 9]) / 11, 9 * 2 / 11
    assert fit.params.item() == pytest.approx(np.log(9 / 2), rel=1e-12)
    leverages = np.array([6, 3, 2]) / 11
    assert fit.bse.item() == pytest.approx(np.sqrt(scores**2 @ (1 / (1 - leverages))) / information, rel=1e-7)


@pytest.mark.parametrize("sizes", [(3, 8), (255, 275)])
def test_under_separation_the_other_pairs_keep_their_weights(sizes):
    y, X, strata, w, _ = weighted_study(1, strata=10, sizes=sizes, columns=2)
    rare = (y == 1) & (strata < 3) & ~pd.Series(strata * 2 + y).duplicated().to_numpy()
    with pytest.warns(clogit.SeparationWarning, match=r"x3 is \+inf"):
        fit = clogit.fit_arrays(y, np.column_stack([X, rare]), strata, survey=Survey(w, 1))
    pairs = all_pairs(y, strata, w)
    beta, covariance, objective = pairwise_fit(X, [part[~rare[pairs[0]]] for part in pairs], strata)
    np.testing.assert_allclose(fit.params, [*beta, np.inf], rtol=1e-8)
    np.testing.assert_allclose(fit.cov_params().iloc[:2, :2], covariance.covariance, rtol=1e-6)
    assert fit.llf == pytest.approx(objective / w.mean() ** 2, rel=1e-10)


def test_a_domain_keeps_every_psu_and_leaves_its_zero_weights_out_of_n():
    y, X, strata, w, W = weighted_study(2, strata=48)
    psu = strata % 12
    w[(psu == 0) | (np.arange(len(y)) % 7 == 0)] = 0
    X[psu == 5, 0] = np.nan
    expected = pairwise_fit(X, all_pairs(y, strata, w * (psu != 5), W), psu, np.arange(12) // 3)
    # PSU labels restart in each design stratum, as in public survey files.
    fit = clogit.fit_arrays(y, X, strata, survey=Survey(w, W, psu % 3, psu // 3))
    assert_same_fit(fit, *expected[:2])
    assert fit.df_inference == 12 - 4


def test_weights_constant_within_strata_use_the_exact_likelihood():
    y, X, strata, _, W = weighted_study(3)
    y[strata == 29] = 0
    fit = clogit.fit_arrays(y, X, strata, survey=Survey(W, design_strata=strata % 4))
    parts = enumerate_strata(y, X, strata, fit.params.to_numpy())
    weight = dict(zip(strata, W, strict=True))
    scores = np.array([weight[s] * part.score for s, part in parts.items()])
    informations, working = ([weight[s] ** k * part.information for s, part in parts.items()] for k in (1, 2))
    np.testing.assert_allclose(scores.sum(axis=0), 0, atol=1e-9)
    assert_same_fit(fit, fit.params, design_variance(scores, informations, working, list(parts), np.arange(30) % 4))
    assert fit.df_inference == 30 - 4
    assert "weighted exact conditional likelihood" in str(fit.summary())


def test_equal_weights_are_clustering_on_the_psu(weighted):
    clustered = clogit.fit(INFERT, weighted, cluster="psu")
    pd.testing.assert_frame_equal(clogit.fit(INFERT, weighted, survey=Survey(7.5, psu="psu")).tidy(), clustered.tidy())


@pytest.mark.parametrize("scale", [1e-200, 1 / 3, 1000, 1e200])
@pytest.mark.parametrize("varies", [True, False])
def test_the_scale_of_the_weights_changes_nothing(scale, varies):
    y, X, strata, w, W = weighted_study(4)
    w = w if varies else W
    fit = clogit.fit_arrays(y, X, strata, survey=Survey(w, W))
    for survey in Survey(scale * w, W), Survey(w, scale * W), Survey(scale * w, scale * W):
        scaled = clogit.fit_arrays(y, X, strata, survey=survey)
        pd.testing.assert_frame_equal(scaled.tidy(), fit.tidy(), rtol=1e-10, atol=0)


def test_weights_that_vary_within_an_informative_stratum_need_the_stratas_own(weighted):
    with pytest.raises(clogit.DataError, match=r"vary within the stratum with stratum = .*stratum_weights.*1 only if"):
        clogit.fit(INFERT, weighted, survey=Survey("w"))
    weighted.loc[weighted.stratum == 74, "case"] = 0
    fit = clogit.fit(INFERT, weighted, survey=Survey(weighted.w.where(weighted.stratum == 74, 2)))
    assert fit.estimator == "weighted exact conditional likelihood"


def test_the_stratas_own_weights_always_mean_pairs():
    y, X, strata, _, W = weighted_study(5)
    assert_same_fit(
        clogit.fit_arrays(y, X, strata, survey=Survey(W, W)), *pairwise_fit(X, all_pairs(y, strata, W, W), strata)[:2]
    )


@pytest.mark.parametrize("has_own", [True, False])
def test_weights_rescaled_within_strata_are_refused(has_own):
    y, X, strata, w, W = weighted_study(6)
    W = W if has_own else 1
    X[::5, 0] = np.nan
    with pytest.raises(clogit.DataError, match="rescaled within strata"):
        clogit.fit_arrays(
            y, X, strata, survey=Survey(W * np.round(w / pd.Series(w).groupby(strata).transform("mean"), 4), W)
        )


def test_one_weight_for_cases_and_one_for_controls_is_no_rescaling():
    study = clogit.simulate.matched_sets(50)
    fits = [clogit.fit("y ~ x1 + strata(stratum)", study, survey=Survey(w, 1)) for w in (100 - 99 * study.y, 1)]
    pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy())


def test_influence_has_the_weights():
    y, X, strata, _, W = weighted_study(7)
    fit = clogit.fit_arrays(y, X, strata, survey=Survey(W))
    parts, weight = enumerate_strata(y, X, strata, fit.params.to_numpy()), dict(zip(strata, W, strict=True))
    inverse = np.linalg.inv(sum(weight[s] * part.information for s, part in parts.items()))
    table = fit.influence().to_frame().sort_index()
    leverages = [weight[s] * np.trace(inverse @ part.information) for s, part in parts.items()]
    np.testing.assert_allclose(table.leverage, leverages, rtol=1e-6)
    np.testing.assert_allclose(table.iloc[:, 2:], [weight[s] * inverse @ part.score for s, part in parts.items()], 1e-6)


@pytest.mark.parametrize(
    ("survey", "message"),
    [
        (Survey("w", "w"), "must be the same in all its rows"),
        (Survey("w", 1, psu="induced"), "straddles more than one PSU"),
        (Survey("w", 1, design_strata="induced"), "straddles more than one design stratum"),
        (Survey("w", 1, psu="psu", design_strata="psu"), "only one PSU"),
        (Survey("w", 1, psu=np.zeros(248)), "only one PSU"),
        (Survey(-np.ones(248)), "not negative"),
        (Survey(np.zeros(248)), "zero count or weight"),
        ("w", "takes a clogit.Survey"),
    ],
)
def test_refused_designs(weighted, survey, message):
    with pytest.raises(clogit.DataError, match=message):
        clogit.fit(INFERT, weighted, survey=survey)


def test_too_many_pairs_are_refused():
    rows = np.arange(100_000)
    with pytest.raises(clogit.DataError, match=r"1\.25e\+09, and the limit is 1e9"):
        clogit.fit_arrays(rows % 2, rows % 5, rows // 50_000, survey=Survey(1 + rows % 3, 1))
