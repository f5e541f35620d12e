"""Cross-validation against refits of the data frame, scored by enumeration."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import clogit

FORMULA = "y ~ a + b + offset(z) + strata(s)"


@pytest.fixture
def study():
    """Strata of 2 to 5 with any number of cases, and many ties."""
    rng = np.random.default_rng(0)
    s = np.repeat(np.arange(60), rng.integers(2, 6, 60))
    a, b, z = rng.integers(3, size=len(s)), rng.integers(2, size=len(s)), rng.integers(2, size=len(s)) / 4
    y = (rng.logistic(size=len(s)) < a - b + z - 0.5).astype(int)
    return pd.DataFrame({"y": y, "a": a, "b": b, "z": z, "s": s, "town": s // 4, "w": 1 + s % 3})


def enumerated(eta, y):
    """A stratum's log-likelihood, concordant pairs, pairs, hits and cases. Each best set of m rows is as likely."""
    sets = [list(each) for each in combinations(range(len(y)), y.sum())]
    sums = np.array([eta[each].sum() for each in sets])
    hits = np.mean([y[each].sum() for each, total in zip(sets, sums, strict=True) if total > sums.max() - 1e-9])
    pairs = (np.sign(eta[y == 1, None] - eta[y == 0]) + 1) / 2
    return np.array([eta @ y - special.logsumexp(sums), pairs.sum(), pairs.size, hits, y.sum()])


def by_hand(data, folds, weight=lambda rows: 1, **options):
    total, fold_of_row = 0, data.s.map(folds.fold)
    for fold in folds.fold.unique():
        a, b = clogit.fit(FORMULA, data[fold_of_row != fold], **options).params
        for _, rows in data[fold_of_row == fold].groupby("s"):
            total += weight(rows) * enumerated((a * rows.a + b * rows.b + rows.z).to_numpy(), rows.y.to_numpy())
    return total[0], total[1] / total[2], total[3] / total[4]


def measures(scores):
    return scores.loglik, scores.concordance, scores.hit_rate


@pytest.mark.parametrize("method", ["conditional", "firth", "unconditional"])
def test_each_estimator(study, method):
    fit = clogit.fit(FORMULA, study, method=method)
    scores = clogit.cross_validate(fit, 4)
    assert_allclose(measures(scores), by_hand(study, scores.folds, method=method), rtol=1e-6)
    assert scores.null_loglik == pytest.approx(clogit.fit(FORMULA, study).llnull)
    assert scores.tidy().loglik.sum() == pytest.approx(scores.loglik)
    assert str(pickle.loads(pickle.dumps(scores))) == str(scores)


def test_sampling_weights(study):
    survey = clogit.Survey("w", psu="town")
    scores = clogit.cross_validate(clogit.fit(FORMULA, study, survey=survey), 3)
    want = by_hand(study, scores.folds, lambda rows: rows.w.iloc[0] / study.w.mean(), survey=survey)
    assert_allclose(measures(scores), want, rtol=1e-6)
    assert scores.folds.fold.groupby(scores.folds.index // 4).nunique().max() == 1


def test_counts_are_the_rows_written_out(study):
    study["n"] = 1 + study.index % 3
    written = study.loc[study.index.repeat(study.n)]
    written = pd.concat([written[written.w > k].assign(s=lambda rows, k=k: rows.s + 100 * k) for k in range(3)])
    short = clogit.cross_validate(clogit.fit(FORMULA, study, counts="n", stratum_counts="w"), by="town")
    assert_allclose(measures(short), measures(clogit.cross_validate(clogit.fit(FORMULA, written), by="town")))


def test_folds_are_those_of_the_elastic_net(study):
    for options in ({}, {"cluster": "town"}, {"stratum_counts": "w"}):
        path = clogit.penalized_path(FORMULA, study, alphas=[1e-9], cv=4, seed=3, **options)
        scores = clogit.cross_validate(clogit.fit(FORMULA, study, **options), 4, seed=3)
        pd.testing.assert_frame_equal(scores.folds, path.folds)
        assert scores.loglik / scores.account.informative_strata == pytest.approx(path.steps.cv_loglik.item(), 1e-5)
    assert not scores.folds.equals(clogit.cross_validate(clogit.fit(FORMULA, study, **options), 4).folds)


def test_by_is_any_column_of_a_file_or_an_array(study, tmp_path):
    study.sample(frac=1, random_state=0).to_csv(path := tmp_path / "study.csv", index=False)
    by = clogit.cross_validate(clogit.fit(FORMULA, path), by="town")
    assert by.folds.equals(clogit.cross_validate(clogit.fit(FORMULA, path, cluster="town")).folds)
    arrays = clogit.fit_arrays(study.y, study[["a", "b"]], study.s, study.z)
    named = clogit.cross_validate(clogit.fit(FORMULA, study), by="town")
    assert_allclose(measures(clogit.cross_validate(arrays, by=study.town)), measures(named))


@pytest.mark.filterwarnings("ignore::clogit.SeparationWarning")
def test_counts_of_events(study):
    study["y"] = np.random.default_rng(1).poisson(np.exp(study.a / 2))
    study["never"] = (study.y == 0) & (study.index % 2 == 0)  # separates, and is right in every fold
    scores = clogit.cross_validate(clogit.fit(f"{FORMULA} + never", study, family="poisson"), 3)
    want, rest = 0, study[~study.never]
    for fold in (1, 2, 3):
        is_held = rest.s.map(scores.folds.fold) == fold
        a, b = clogit.fit(FORMULA, rest[~is_held], family="poisson").params
        for _, rows in rest[is_held].groupby("s"):
            chances = special.softmax((a * rows.a + b * rows.b + rows.z).to_numpy())
            want += stats.multinomial.logpmf(rows.y.to_numpy(), rows.y.sum(), chances)
    assert scores.loglik == pytest.approx(want) and np.isnan(scores.hit_rate) and "no concordance" in scores.summary()


def pairs_of(*differences):
    x = np.column_stack([differences, np.zeros(len(differences))]).ravel()
    return clogit.fit_arrays(np.tile([1, 0], len(differences)), x, np.arange(len(x)) // 2)


def test_a_refit_that_separates_and_is_wrong_scores_minus_infinity():
    with pytest.warns(clogit.SeparationWarning, match="x1 in 1 of 4 refits.*1 stratum held out"):
        scores = clogit.cross_validate(pairs_of(1, 1, 1, -1), 4)
    assert measures(scores) == (-np.inf, 0.75, 0.75)
    assert_allclose(np.sort(scores.tidy().loglik)[1:], np.log(2 / 3))


def test_a_column_that_a_refit_loses_counts_as_zero():
    scores = clogit.cross_validate(pairs_of(1, -1, 0, 0), 2, by=[0] * 4 + [1] * 4)
    assert_allclose(measures(scores), (4 * np.log(0.5), 0.5, 0.5))
    assert "no estimate for x1 in 1 of 2 refits" in scores.notes[0]


def test_rankings_are_scored_by_their_choices():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=120), "s": np.arange(120) // 4})
    data["rank"] = (data.x + rng.gumbel(size=120)).groupby(data.s).rank(ascending=False)
    choices = pd.concat([data[data["rank"] >= k].assign(y=lambda d, k=k: d["rank"] == k, k=k) for k in (1, 2, 3)])
    ranked = clogit.cross_validate(clogit.fit("rank ~ x + strata(s)", data, family="ranked"))
    assert_allclose(
        measures(ranked), measures(clogit.cross_validate(clogit.fit("y ~ x + strata(s, k)", choices), by="s"))
    )
    cuts = pd.concat([data.assign(y=data["rank"] > k, k=k) for k in (1, 2, 3)])
    ordered = clogit.cross_validate(clogit.fit("rank ~ x + strata(s)", data, family="ordered"))
    assert_allclose(
        measures(ordered), measures(clogit.cross_validate(clogit.fit("y ~ x + strata(s, k)", cuts), by="s"))
    )


def test_a_mixed_fit_integrates_new_groups_over_the_population():
    rng = np.random.default_rng(0)
    gap, slope = rng.normal(size=(40, 12)), rng.normal(1, 1.5, size=(40, 1))
    gap *= np.where(rng.logistic(size=gap.shape) < slope * gap, 1, -1)  # the case's x less the control's
    rows = np.arange(2 * gap.size)
    data = pd.DataFrame({"y": 1 - rows % 2, "x": np.kron(gap.ravel(), [1, 0]), "s": rows // 2, "g": rows // 24})
    formula, (u, weights) = "y ~ x + (x | g) + strata(s)", special.roots_hermitenorm(200)
    fit = clogit.fit(formula, data)
    scores, want = clogit.cross_validate(fit, 2), 0
    for fold in (1, 2):
        is_held = data.s.map(scores.folds.fold) == fold
        part = clogit.fit(formula, data[~is_held])
        slopes = part.params.item() + part.random.sd.item() * u
        likelihoods = special.expit(gap[data.g[is_held].unique(), :, None] * slopes).prod(axis=1)
        want += np.log(likelihoods @ weights / weights.sum()).sum()
    plain = clogit.cross_validate(clogit.fit("y ~ x + strata(s)", data), 2, by="g")
    assert scores.loglik == pytest.approx(want, abs=0.1) and scores.loglik > plain.loglik + 10
    assert scores.folds.equals(plain.folds) and scores.hit_rate == pytest.approx((gap > 0).mean())
    with pytest.raises(clogit.DataError, match="splits the groups of g"):
        clogit.cross_validate(fit, by="s")


def test_refusals(study):
    fit = clogit.fit(FORMULA, study)
    calls = {
        "at least 2": lambda: clogit.cross_validate(fit, 1),
        "more folds than the 15 groups": lambda: clogit.cross_validate(fit, 16, "town"),
        "straddles": lambda: clogit.cross_validate(fit, by="a"),
        "no column 'city'": lambda: clogit.cross_validate(fit, by="city"),
        "town is missing in row": lambda: clogit.cross_validate(fit, by=study.town.where(study.town > 2)),
        "has 3 values": lambda: clogit.cross_validate(fit, by=[1, 2, 3]),
        "pickled": lambda: clogit.cross_validate(pickle.loads(pickle.dumps(fit))),
        "pooled.fits": lambda: clogit.cross_validate(clogit.pool([fit, fit])),
        "not a DataFrame": lambda: clogit.cross_validate(study),
        "pairwise fit has no likelihood": lambda: clogit.cross_validate(
            clogit.fit(FORMULA, study, survey=clogit.Survey("w", 1))
        ),
    }
    for message, call in calls.items():
        with pytest.raises(clogit.DataError, match=message):
            call()


def test_a_factor_that_is_stored_sparsely():
    rng = np.random.default_rng(0)
    data = clogit.simulate.panel(1500, periods=6, beta=[0.5]).assign(f=rng.integers(60, size=9000))
    fit = clogit.fit("y ~ x1 + C(f) + strata(stratum)", data)
    dense = clogit.fit_arrays(data.y, pd.get_dummies(data[["x1", "f"]], columns=["f"], drop_first=True), data.stratum)
    assert_allclose(measures(clogit.cross_validate(fit, 2)), measures(clogit.cross_validate(dense, 2)), rtol=1e-6)
    assert_allclose(fit.semi_elasticities(), dense.semi_elasticities(), atol=1e-6)
    assert fit.concordance(data) == pytest.approx(dense.concordance())
