"""What must hold in every family, because the likelihood is conditional on each stratum's total."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import clogit
from clogit.families import FOLDERS, family_named

FORMULA = "y ~ a + b + strata(s)"
# How each family draws outcomes from a linear predictor. A new family must be added here.
DRAWS = {
    "logit": lambda rng, eta: rng.random(len(eta)) < 1 / (1 + np.exp(-eta)),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "quasipoisson": lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
    "ranked": lambda rng, eta: ranks_of(eta + rng.gumbel(size=len(eta))),
    "ordered": lambda rng, eta: np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1]),
    "multinomial": lambda rng, eta: np.argmax(np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3)), axis=1),
}
UNRANKED = 9999


def ranks_of(utility):
    """Among all rows, so that a stratum's ranks have gaps. The worse half are unranked."""
    return np.where(utility > np.median(utility), (-utility).argsort().argsort() + 1, UNRANKED)


def needs(family, key):
    if key in family_named(family).refuses:
        pytest.skip(f"{family} refuses {key}")


@pytest.fixture(params=FOLDERS)
def family(request):
    return request.param


@pytest.fixture(params=[0, 1])
def data(request, family):
    """Strata of every kind of packing: side by side, spread over the lanes, and not informative."""
    rng = np.random.default_rng(request.param)
    sizes = [*rng.integers(1, 12, 40), 300]
    s = np.repeat(np.arange(len(sizes)), sizes)
    a, b = rng.normal(size=len(s)), rng.integers(0, 3, len(s))
    y = DRAWS[family](rng, 0.5 * a - 0.3 * b + rng.normal(size=len(sizes))[s])
    return pd.DataFrame({"y": y.astype(int), "a": a, "b": b, "s": s})


@pytest.fixture
def fit(family, data):
    return lambda formula=FORMULA, data=data, **options: clogit.fit(formula, data, family=family, **options)


@pytest.fixture
def unclustered(fit, family):
    """A fit with the model's own variance, which counts do not have by default."""
    return partial(fit, cluster=False) if family_named(family).is_count else fit


def has_outcomes(family):
    """Such a family has coefficients for each outcome, and takes no offset."""
    return family_named(family).has_outcomes


def by_column(result, values):
    """(columns, outcomes) from a value for each coefficient."""
    return np.reshape(np.asarray(values), (-1, len(result.design.names))).T


def numbers(result):
    return [*result.params, *result.bse, *result.pvalues, result.llf, result.llnull]


def test_row_order_and_labels_do_not_matter(fit, data):
    shuffled = data.sample(frac=1, random_state=0).assign(s=lambda d: "set " + d.s.astype(str))
    assert_allclose(numbers(fit(data=shuffled)), numbers(fit()), rtol=1e-8)


def test_threads_change_no_bit(fit, family, data):
    copies = 10 if family in ("ranked", "multinomial") else 200
    large = pd.concat([data.assign(s=data.s + 100 * k) for k in range(copies)])
    assert_array_equal(numbers(fit(data=large, threads=1)), numbers(fit(data=large, threads=3)))


def test_what_is_constant_in_a_stratum_cancels(fit, family, data):
    formula = FORMULA + (" + o" if has_outcomes(family) else " + offset(o) + o")
    plain, shifted = fit(), fit(formula, data.assign(a=data.a + 1000 * data.s, o=50.0 * data.s))
    assert set(by_column(shifted, shifted.term_status)[2]) == {"aliased"}
    got = [*shifted.params.dropna(), *shifted.bse.dropna(), shifted.llf]
    assert_allclose(got, [*plain.params, *plain.bse, plain.llf], 1e-8)


def test_units_and_offsets_move_the_coefficients(fit, family):
    known = 0 if has_outcomes(family) else 2
    plain, moved = fit(), fit("y ~ I(a * 1e6) + b + strata(s)" + (f" + offset({known} * b)" if known else ""))
    assert_allclose(by_column(moved, moved.params).T * [1e6, 1] + [0, known], by_column(plain, plain.params).T, 1e-8)
    assert_allclose([*moved.bse * np.resize([1e6, 1], moved.df_model), moved.llf], [*plain.bse, plain.llf], rtol=1e-8)


def test_stratum_counts_are_strata_written_out(unclustered, family, data):
    needs(family, "stratum_counts")
    data["k"] = data.s % 3
    written = pd.concat([data[data.k > copy].assign(s=lambda d, copy=copy: d.s + 100 * copy) for copy in range(2)])
    counted, whole = unclustered(stratum_counts="k"), unclustered(data=written)
    assert_allclose(numbers(counted), numbers(whole), rtol=1e-8)
    assert (counted.nobs, counted.account.cases) == (whole.nobs, whole.account.cases)


def test_a_missing_value_drops_its_row(fit, family, data):
    lacks_outcome = (data.s if family == "ranked" else data.index) % 11 == 0  # one blank rank alone is ambiguous
    gaps = data.assign(a=data.a.mask(data.index % 7 == 0), y=data.y.mask(lacks_outcome))
    assert_allclose(numbers(fit(data=gaps)), numbers(fit(data=gaps.dropna())), rtol=1e-9)


def test_residuals_solve_the_score(fit, data):
    assert_allclose(fit().residuals().T @ data[["a", "b"]], 0, atol=1e-6)


def test_predictions_keep_each_total(fit, family, data):
    if family_named(family).expands:
        pytest.skip("it has no total")
    result, y = fit(), pd.get_dummies(data.y.astype(str), dtype=float) if has_outcomes(family) else data.y
    assert_allclose(result.predict().groupby(data.s).sum(), y.groupby(data.s).sum(), atol=1e-9)
    assert_allclose(result.predict(data), result.predict(), atol=1e-10)
    assert_allclose(result.residuals(), y - result.predict(), atol=1e-10)


def test_the_information_is_the_curvature_of_the_likelihood(fit, unclustered, family):
    needs(family, "likelihood")
    result, step = unclustered(), 1e-3
    if has_outcomes(family):  # with no offset to hold a coefficient, a constraint does
        name, value = result.params.index[0], result.params.iloc[0]
        deviances = [result.joint_test(f"{name} = {value + h}", method="lr").statistic for h in (-step, step)]
        assert np.mean(deviances) / step**2 == pytest.approx(result.bse[name] ** -2, rel=1e-4)
        return
    a, b = result.params
    sides = [fit(f"y ~ offset({a + h} * a + {b} * b) + strata(s)").llf for h in (-step, step)]
    information = np.linalg.inv(result.cov_params())[0, 0] * result.estimates.variance.scale
    assert (2 * result.llf - sum(sides)) / step**2 == pytest.approx(information, rel=1e-4)  # the difference's own error


def test_leverages_add_up_to_the_coefficients(fit, family):
    needs(family, "influence")
    assert fit().influence().leverage.sum() == pytest.approx(2)


def test_a_profile_limit_is_where_its_test_rejects(unclustered, family):
    needs(family, "likelihood")
    result = unclustered()
    for limit in result.conf_int(method="profile").iloc[0]:
        assert result.joint_test(f"{result.params.index[0]} = {limit}", method="lr").p_value == pytest.approx(
            0.05, rel=1e-5
        )


def test_a_column_that_marks_rows_without_an_outcome_is_separated(fit, family, data):
    data["z"] = ((data.y == (UNRANKED if family == "ranked" else 0)) & (data.index % 5 == 0)).astype(int)
    with pytest.warns(clogit.SeparationWarning):
        limit = fit(FORMULA + " + z")
    rest = fit(data=data[data.z == 0])
    if family == "ordered":  # strata that only those rows made informative still count as clusters
        assert_allclose([*limit.params, limit.llf], [*rest.params, -np.inf, rest.llf], 1e-7)
        return
    assert_array_equal(by_column(limit, limit.params)[2], -np.inf)
    got = [*limit.params[np.isfinite(limit.params)], *limit.bse.dropna(), limit.llf]
    assert_allclose(got, [*rest.params, *rest.bse, rest.llf], 1e-7)


def test_arrays_and_a_scan_give_the_fit(fit, family, data):
    result = fit()
    assert_allclose(numbers(clogit.fit_arrays(data.y, data[["a", "b"]], data.s, family=family)), numbers(result))
    needs(family, "scan")
    row = clogit.scan("y ~ a + strata(s)", data, ["b"], family=family).iloc[0]
    method = "wald" if result.estimates.variance.clusters else "lr"
    want = [result.params["b"], result.bse["b"], result.term_tests(method=method).p_value["b"]]
    assert_allclose([row.estimate, row.std_error, row.p_value], want, rtol=1e-6)


def test_the_bootstrap_is_near_the_sandwich(fit, data):
    small = data[data.s < 40]
    ratio = fit(data=small).bootstrap(200).bse / fit(data=small, cluster="s").bse
    assert ratio.between(0.7, 1.4).all()  # 200 replicates leave 5% of error, and 40 strata some bias
