import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from oracles import enumerate_strata, enumerated, random_study
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import clogit
from clogit import ConditionalLogit

y, X, groups = random_study(np.random.default_rng(0), strata=36, sizes=(2, 5))
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
CASES = np.bincount(groups, y)[groups]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_without_a_penalty_it_is_the_plain_fit():
    model, fit = ConditionalLogit().fit(X, y, groups), clogit.fit_arrays(y, X, groups)
    np.testing.assert_array_equal([model.coef_, model.result_.bse], [fit.params, fit.bse])


@pytest.mark.parametrize("standardize", [False, True])
def test_a_penalty_means_what_it_does_on_the_path(standardize):
    options = {"l1_ratio": 0.5, "standardize": standardize}
    model = ConditionalLogit(0.03, unpenalized=[1], **options).fit(X, y, groups)
    data = FRAME.assign(y=y, g=groups)
    path = clogit.penalized_path("y ~ . + strata(g)", data, alphas=0.03, unpenalized="b", **options)
    np.testing.assert_allclose(model.coef_, path.coef(0.03), atol=1e-9)


@pytest.mark.parametrize("alpha", [0, 0.02, 100])
def test_score_and_probabilities_match_enumeration(alpha):
    more = {"offset": np.cos(np.arange(len(y))), "counts": 1 + (np.arange(len(y)) % 3 == 0)}
    model = ConditionalLogit(alpha).fit(X, y, groups, **more)
    strata = enumerate_strata(y, X, groups, model.coef_, **more)
    assert model.score(X, y, groups, **more) == pytest.approx(np.mean([m.loglik for m in strata.values()]))
    chances = model.predict_proba(X, groups, np.bincount(groups, y * more["counts"])[groups], **more)
    for label, expected in strata.items():
        np.testing.assert_allclose(chances[groups == label].T, [1 - expected.probabilities, expected.probabilities])
    np.testing.assert_allclose(model.decision_function(X, offset=more["offset"]), X @ model.coef_ + more["offset"])
    with pytest.raises(clogit.DataError, match="with an offset"):
        model.score(X, y, groups, counts=1)
    with pytest.raises(clogit.DataError, match="had counts"):
        model.score(X, y, groups, offset=more["offset"])


def test_cases_may_be_left_out_only_after_sets_with_one_case():
    y1, X1, groups1 = random_study(np.random.default_rng(1), strata=30, one_case=True)
    chances = ConditionalLogit(0.01).fit(X1, y1, groups1).predict_proba(X, groups)[:, 1]
    np.testing.assert_allclose(np.bincount(groups, chances), 1)
    with pytest.raises(clogit.DataError, match="Pass cases="):
        ConditionalLogit().fit(X, y, groups).predict_proba(X, groups)


def test_predict_marks_the_rows_with_the_highest_predictors():
    model = ConditionalLogit(0.01).fit(X, y, groups)
    eta = X @ model.coef_
    higher = ((groups[:, None] == groups) & (eta[:, None] < eta)).sum(axis=1)
    np.testing.assert_array_equal(model.predict(X, groups, CASES), higher < CASES)


def test_grid_search_over_a_pipeline(routing):
    pipeline, alphas, folds = make_pipeline(StandardScaler(), ConditionalLogit()), [0, 0.02, 1], GroupKFold(3)
    search = GridSearchCV(pipeline, {"conditionallogit__alpha": alphas}, cv=folds, error_score="raise")
    search.fit(FRAME, y, groups=groups)
    train, test = next(folds.split(X, y, groups))
    for alpha, score in zip(alphas, search.cv_results_["split0_test_score"], strict=True):
        scale = X[train].std(axis=0)
        beta = ConditionalLogit(alpha).fit(X[train] / scale, y[train], groups[train]).coef_ / scale
        assert score == pytest.approx(enumerated(y[test], X[test], groups[test], beta)[0] / len(set(groups[test])))
    chances = search.best_estimator_.predict_proba(FRAME, groups=groups, cases=CASES)[:, 1]
    np.testing.assert_allclose(np.bincount(groups, chances), np.bincount(groups, y))
    assert search.score(FRAME, y, groups=groups) == search.best_estimator_.score(FRAME, y, groups=groups)


def test_cross_validated_predictors(routing):
    folds = GroupKFold(3)
    found = cross_val_predict(ConditionalLogit(), X, y, cv=folds, params={"groups": groups}, method="decision_function")
    train, test = next(folds.split(X, y, groups))
    np.testing.assert_allclose(found[test], X[test] @ clogit.fit_arrays(y[train], X[train], groups[train]).params)


@pytest.mark.parametrize("alpha", [0, 0.02])
def test_pickling_cloning_and_feature_names(alpha):
    model = ConditionalLogit(alpha, unpenalized=["a"]).fit(FRAME, y, groups)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.score(FRAME, y, groups) == model.score(FRAME, y, groups)
    assert copy.feature_names_in_.tolist() == ["a", "b", "c"] and copy.n_features_in_ == 3
    with pytest.raises(ValueError, match="feature names"):
        copy.score(FRAME[["b", "a", "c"]], y, groups)
    assert clone(model).get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        clone(model).predict_proba(FRAME, groups)


def test_other_forms_of_input():
    expected = ConditionalLogit(0.01).fit(X, y, groups)
    for form in (X.tolist(), sparse.csr_array(X), pd.DataFrame(X)):
        model = ConditionalLogit(0.01).fit(form, y, [f"set {g}" for g in groups])
        np.testing.assert_allclose(model.decision_function(form), X @ expected.coef_, atol=1e-6)
        assert model.score(form, y, groups) == pytest.approx(expected.score(X, y, groups))
    single = ConditionalLogit().fit(X[:, 0], y, groups)
    np.testing.assert_allclose(single.decision_function(X[:, 0]), X[:, 0] * single.coef_)


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_the_score_under_separation_is_its_limit(alpha):
    design = np.column_stack([X, y * (groups < 5)])
    with pytest.warns(clogit.SeparationWarning):
        model = ConditionalLogit(alpha, unpenalized=3).fit(design, y, groups)
    rest = groups >= 5
    expected = enumerated(y[rest], X[rest], groups[rest], model.coef_[:3])[0] / 36
    assert model.coef_[3] == np.inf and model.score(design, y, groups) == pytest.approx(expected)
    assert model.score(design, 1 - y, groups + 1000) == -np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [({"alpha": -1}, "alpha must"), ({"l1_ratio": 2}, "l1_ratio must"), ({"unpenalized": 3}, "no term 3")],
)
def test_refusals(options, message):
    with pytest.raises(clogit.DataError, match=message):
        ConditionalLogit(**options).fit(X, y, groups)


def test_missing_groups_and_sample_weights_are_explained():
    with pytest.raises(clogit.DataError, match="enable_metadata_routing"):
        GridSearchCV(ConditionalLogit(), {}, cv=GroupKFold(3), error_score="raise").fit(X, y, groups=groups)
    with pytest.raises(clogit.DataError, match="three different models"):
        ConditionalLogit().fit(X, y, groups).score(X, y, groups, sample_weight=np.ones(len(y)))


def test_without_scikit_learn_the_error_gives_the_install_command():
    code = "import sys; sys.modules['sklearn'] = None; import clogit; clogit.ConditionalLogit"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert 'pip install ".[sklearn]"' in run.stderr


def test_statsmodels_call_is_told_the_one_that_works():
    y, X, groups = np.array([1, 0, 0, 1]), np.arange(4.0)[:, None], [1, 1, 2, 2]
    for call in lambda: clogit.ConditionalLogit(y, X, groups=groups), lambda: clogit.ConditionalLogit(y, X):
        with pytest.raises(clogit.DataError, match=r"statsmodels.*clogit.fit_arrays\(y, X, groups\)"):
            call()


def test_help_and_scikit_learn_see_the_signature():
    assert list(inspect.signature(ConditionalLogit).parameters) == [
        "alpha",
        "l1_ratio",
        "unpenalized",
        "standardize",
        "threads",
    ]
    estimator_checks.check_parameters_default_constructible("ConditionalLogit", ConditionalLogit())
    estimator_checks.check_do_not_raise_errors_in_init_or_set_params("ConditionalLogit", ConditionalLogit())
