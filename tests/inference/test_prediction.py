import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from oracles import enumerate_strata, enumerate_stratum, random_study

import clogit

FORMULA = "y ~ a + b + offset(z) + strata(s)"


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    y, X, s = random_study(rng, 40, (2, 5), 2)
    columns = {
        "y": y,
        "a": X[:, 0],
        "b": X[:, 1],
        "s": s,
        "z": rng.normal(size=len(y)),
        "n": rng.integers(1, 3, len(y)),
    }
    return pd.DataFrame(columns, index=rng.integers(0, 50, len(y)))


def strata_of(data, beta, counts=1):
    return enumerate_strata(
        data.y.values, data[["a", "b"]].values, data.s.values, np.asarray(beta), data.z.values, counts
    )


@pytest.mark.parametrize("counts", [None, "n", 2])
def test_probabilities_against_enumeration(study, counts):
    fit = clogit.fit(FORMULA, study, counts=counts)
    parts = strata_of(study, fit.params, study.n.values if counts == "n" else counts or 1)
    for got in (fit.predict(), fit.predict(study), pickle.loads(pickle.dumps(fit)).predict(study)):
        assert got.index.equals(study.index)
        for label, part in parts.items():
            np.testing.assert_allclose(got[study.s.values == label], part.probabilities, atol=1e-13)
    np.testing.assert_allclose(fit.residuals() @ study[["a", "b"]].values, 0, atol=1e-10)


def test_rows_that_do_not_enter(study):
    extra = pd.DataFrame({"y": [0, 0, 1, 1], "a": [1, 2, 3, np.nan], "b": 0.0, "s": [90, 90, 91, 0], "z": 0.0})
    data = pd.concat([study, extra])
    fit = clogit.fit(FORMULA, data)
    for got in (fit.predict(), fit.predict(data)):
        np.testing.assert_array_equal(got[-4:], [0, 0, 1, np.nan])
    np.testing.assert_array_equal(fit.residuals()[-4:], [0, 0, 0, np.nan])
    for got in (fit.predict(kind="linear"), fit.predict(data.drop(columns=["y", "s"]), kind="linear")):
        np.testing.assert_allclose(got, data[["a", "b"]].values @ fit.params.values + data.z.values)


@pytest.mark.parametrize("cases", range(8))
def test_a_given_number_of_cases_among_counted_rows(study, cases):
    fit = clogit.fit(FORMULA, study, counts="n")
    new = pd.DataFrame({"a": [0, 1, 2.0], "b": [1, 0, 1.0], "z": [0, 0.5, 0], "s": "new", "n": [2, 3, 2]})
    rows = np.repeat(np.arange(3), new.n)
    want = (
        enumerate_stratum(
            new[["a", "b"]].values[rows], np.arange(7) < cases, fit.params.values, new.z.values[rows]
        ).probabilities
        if cases
        else np.zeros(7)
    )
    np.testing.assert_allclose(fit.predict(new, cases=cases).values[rows], want, atol=1e-13)


def test_one_case_is_assumed_only_if_every_stratum_had_one(study, infert):
    with pytest.raises(clogit.DataError, match="cases="):
        clogit.fit(FORMULA, study).predict(study.drop(columns="y"))
    fit = clogit.fit("case ~ C(induced) + strata(stratum)", infert)
    odds = np.exp([0, *fit.params])
    np.testing.assert_allclose(fit.predict({"induced": [0, 1, 2], "stratum": [-1] * 3}), odds / odds.sum())
    with pytest.raises(clogit.DataError, match="7"):
        fit.predict({"induced": [0, 7], "stratum": [1, 1]})


def test_arrays(study):
    fit, X = clogit.fit_arrays(study.y, study[["a", "b"]].values, study.s, study.z), study[["a", "b"]].values
    cases = study.groupby("s").y.transform("sum").values
    np.testing.assert_allclose(fit.predict(X, strata=study.s.values, offset=study.z.values, cases=cases), fit.predict())
    np.testing.assert_allclose(fit.predict(X, offset=study.z.values, kind="linear"), X @ fit.params + study.z)


@pytest.mark.parametrize("options", [{"cases": 1}, {"kind": "risk"}, {"strata": [1]}])
def test_no_argument_is_ignored(study, options):
    with pytest.raises(clogit.DataError, match=next(iter(options))):
        clogit.fit(FORMULA, study).predict(**options)


@pytest.mark.parametrize("survey", [None, clogit.Survey("n", 1)])
def test_predictions_under_separation_are_the_limit(study, survey):
    study["a"] = study.y * (study.s < 9) * (study.b > 0)
    with pytest.warns(clogit.SeparationWarning):
        fit = clogit.fit(FORMULA, study, survey=survey)
    for got in (fit.predict(), fit.predict(study)):
        for label, part in strata_of(study, [60, fit.params["b"]]).items():
            np.testing.assert_allclose(got[study.s.values == label], part.probabilities, atol=1e-12)
    assert np.array_equal(np.isinf(fit.predict(kind="linear")), study.a > 0)


def test_new_data_in_which_an_aliased_term_varies(study):
    fit = clogit.fit("y ~ a + c + strata(s)", study.assign(c=study.s))
    np.testing.assert_allclose(fit.predict(study.assign(c=5)), fit.predict())
    with pytest.raises(clogit.DataError, match="'c' varies"):
        fit.predict(study.assign(c=study.b))


@pytest.mark.parametrize("method", ["conditional", "unconditional"])
def test_an_alias_that_cancels_only_to_rounding_beside_rows_of_zeros(method):
    rng, row = np.random.default_rng(0), np.arange(400)
    data = pd.DataFrame(rng.normal(size=(400, 2)) * (rng.random((400, 1)) > 0.3), columns=["a", "b"])
    data = data.assign(c=0.1 * data.a + 0.7 * data.b, s=row // 4, y=row % 4 == 0)
    got, want = (clogit.fit(f"y ~ a + b {more} + strata(s)", data, method=method) for more in ("+ c", ""))
    np.testing.assert_allclose(got.predict(data), want.predict(), atol=1e-9)


def test_changing_the_input_afterwards_is_noticed():
    y, X, strata = random_study(np.random.default_rng(0), 30)
    fit = clogit.fit_arrays(y, X, strata)
    before = fit.predict()
    X *= 2
    pd.testing.assert_series_equal(fit.predict(), before)
    with pytest.raises(clogit.DataError):
        fit.predict(kind="linear")


def test_influence_against_enumeration(study):
    fit = clogit.fit(FORMULA, study, counts="n")
    parts, influence = strata_of(study, fit.params, study.n.values), fit.influence()
    covariance = np.linalg.inv(sum(part.information for part in parts.values()))
    for label, part in parts.items():
        want = [
            np.trace(covariance @ part.information),
            part.score @ covariance @ part.score / 2,
            *covariance @ part.score,
        ]
        np.testing.assert_allclose(influence.to_frame().loc[label], want, rtol=1e-7)


@pytest.mark.parametrize("method", ["conditional", "unconditional"])
def test_dfbeta_against_true_deletion(method):
    y, X, strata = random_study(np.random.default_rng(1), 400)
    fit = clogit.fit_arrays(y, X, strata, method=method)
    influence = fit.influence()
    assert influence.leverage.sum() == pytest.approx(3)
    for label in influence.cooks_distance.nlargest(5).index:
        keep = strata != label
        change = fit.params - clogit.fit_arrays(y[keep], X[keep], strata[keep], method=method).params
        # The first-order error is about the stratum's leverage, under 0.05 here.
        assert np.linalg.norm(influence.dfbeta.loc[label] - change) < 0.05 * np.linalg.norm(change)


def test_concordance_counts_pairs_and_ties(study):
    data = study.assign(a=study.a.round(), b=study.b > 0, z=0.0, copies=1 + study.s % 3).reset_index(drop=True)
    fit = clogit.fit(FORMULA, data, counts="n", stratum_counts="copies")
    data["eta"] = data.a * fit.params.iloc[0] + data.b * fit.params.iloc[1]
    pairs = data[data.y == 1].merge(data[data.y == 0], on=["s", "copies"])
    want = np.average((np.sign(pairs.eta_x - pairs.eta_y) + 1) / 2, weights=pairs.n_x * pairs.n_y * pairs.copies)
    assert fit.concordance() == pytest.approx(want)


@pytest.mark.parametrize("kind", ["fit", "pickle", "path"])
def test_chances_sum_to_one_when_the_chosen_alternative_is_withdrawn(kind):
    y, X, s = random_study(np.random.default_rng(0), 60, (3, 5), 2, one_case=True)
    sets, formula = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "s": s}), "y ~ a + b + strata(s)"
    fewer = sets[(sets.y == 0) | (sets.s % 2 == 0)]  # half of the sets keep their stale choice
    if kind == "path":
        path = clogit.penalized_path(formula, sets, alphas=0.01)
        beta, predict = path.coef(0.01), partial(path.predict, alpha=0.01)
    else:
        fit = clogit.fit(formula, sets)
        beta, predict = fit.params, (pickle.loads(pickle.dumps(fit)) if kind == "pickle" else fit).predict
    odds = np.exp(fewer[["a", "b"]] @ beta)
    for new in (fewer, fewer.assign(y=1), fewer.assign(y=fewer.y.where(fewer.a > 0)), fewer.drop(columns="y")):
        np.testing.assert_allclose(predict(new), odds / odds.groupby(fewer.s).transform("sum"), rtol=1e-12)
    np.testing.assert_allclose(predict(fewer, cases=2).groupby(fewer.s).sum(), 2, rtol=1e-12)
