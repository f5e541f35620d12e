"""Every slope is the finite difference of `predict` for a small rise, or is refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import clogit
from clogit.choice import elasticities, shares, surplus
from clogit.engine import columns

pytestmark = pytest.mark.filterwarnings("ignore::clogit.StudyWarning", "ignore::clogit.SeparationWarning")
RISE, SETS = 1e-7, 150
LAGS = ["x", "x_lag1", "x_lag2"]


def study(seed):
    """x and its lags are whole numbers from -4 to 4, so that many rows lie on each kink and boundary."""
    rng, rows = np.random.default_rng(seed), 3 * SETS
    d = pd.DataFrame({name: rng.integers(-4, 5, rows) for name in LAGS})
    d = d.assign(s=np.arange(rows) // 3, alternative=np.tile(list("ABC"), SETS), z=rng.normal(size=rows))
    d = d.assign(f=rng.choice(list("abc"), rows), g=rng.choice(list("uv"), rows), price=rng.uniform(1, 3, rows))
    d = d.assign(income=1.0 + d.s % 4, gappy=d.x.where(rng.random(rows) < 0.8), many=pd.Categorical(d.index % 31))
    utility = abs(d.x) / 4 + d.x_lag1**2 / 10 - 2 * d.price + rng.gumbel(size=rows)
    return d.assign(y=utility == utility.groupby(d.s).transform("max"), events=rng.poisson(2 + abs(d.x)))


def linear(fit, d):
    return np.asarray(fit.predict(d, kind="linear"))


TERMS = [
    "x + pmax(x - 1, 0)",
    "pmin(x, 0) + pmax(x, 0) + pmin(x, -2)",
    "x + abs(x)",
    "abs(x - 2) + abs(x + 2):z",
    "x + ifelse(x > 1, x - 1, 0)",
    "x + ifelse(x >= 1, x^2, 0)",
    "x + I((x + 1) * (x > -1))",
    "x + I(x^2) + I(x^3)",
    "I(x + 200) + I((x + 200)^2)",
    "poly(x, 3)",
    "ns(x, df=3) * g",
    "rcs(x, 4)",
    "bs(x, degree=1, knots=c(-1, 2), extrapolation='extend')",
    "bs(x, df=4, extrapolation='clip')",
    "bs(x, df=4, Boundary.knots=c(-5, 5)) + z:pmax(x - 4, 0, x - 3) + z:pmin(x, 4)",
    "x + log(x + 5) + sqrt(x + 6):z",
    "x + offset(abs(x))",
    "x * z + offset(x * z / 2) + offset(pmax(x, 0))",
    "scale(x) + I(x / price)",
    "C(f, Sum) * x + abs(x):C(g, Helmert)",
    "x:C(f, Poly) + pmax(x, 0):f:z",
    "x + abs(x):many",
    "crossbasis(x, lags=2)",
    "crossbasis(ns(x, df=3), lags=2)",
    "crossbasis(pmax(x - 1, 0), lags=2, lag_knots=0):g",
    "crossbasis(x * z0, lags=2) + abs(x_lag1)",
]


@pytest.fixture(params=list(enumerate(TERMS)), ids=TERMS)
def case(request, monkeypatch):
    seed, terms = request.param
    monkeypatch.setattr(columns, "_MANY_CELLS", 0)
    d = study(seed).assign(z0=lambda d: d.z, z0_lag1=lambda d: d.price, z0_lag2=lambda d: d.z**2)
    return terms, d, LAGS if "crossbasis" in terms else ["x"]


def test_semi_elasticities(case):
    terms, d, names = case
    fit = clogit.fit(f"events ~ {terms} + strata(s)", d, family="poisson", cluster=False)
    rises = [(linear(fit, d.assign(**{name: d[name] + RISE})) - linear(fit, d)).mean() / RISE for name in names]
    assert_allclose(fit.semi_elasticities().estimate[names], rises, rtol=1e-4, atol=1e-4)


def rise_in_shares(fit, d, name):
    moved = (d.assign(**{name: d[name] * (1 + RISE * (d.alternative == each))}) for each in "ABC")
    return np.ravel([np.log(shares(fit, each).estimate / shares(fit, d).estimate) / RISE for each in moved])


def test_elasticities(case):
    terms, d, names = case
    fit = clogit.fit(f"y ~ {terms} + strata(s)", d)
    for name in names:
        assert_allclose(elasticities(fit, d, name).estimate, rise_in_shares(fit, d, name), rtol=1e-4, atol=1e-4)


def test_a_missing_value_does_not_move():
    d = study(0)
    fit = clogit.fit("y ~ abs(gappy.fillna(1)) + I(gappy.fillna(0)) + strata(s)", d)
    assert_allclose(elasticities(fit, d, "gappy").estimate, rise_in_shares(fit, d, "gappy"), atol=1e-6)


@pytest.mark.parametrize("terms", ["bs(x, df=4{})", "crossbasis(bs(x, degree=1, knots=1{}), lags=2)"])
def test_the_ends_of_a_bounded_spline_have_the_slopes_of_its_extension(terms):
    d = study(0)
    fit, extended = (clogit.fit(f"y ~ {terms.format(how)} + strata(s)", d) for how in ("", ", extrapolation='extend'"))
    for rows in d, d.assign(x=4), d.assign(x=-4):
        assert_allclose(elasticities(fit, rows, "x").estimate, rise_in_shares(extended, rows, "x"), atol=1e-5)


@pytest.mark.parametrize(
    ("terms", "name"),
    [
        ("x + I(x * (x > 1))", "x"),
        ("x + sqrt(x + 4)", "x"),
        ("crossbasis(x > 0.5, lags=2)", "x_lag1"),
        ("crossbasis(cut(x, c(-9, 0.5, 9)), lags=2)", "x_lag2"),
    ],
)
def test_a_jump_is_refused(terms, name):
    fit = clogit.fit(f"events ~ {terms} + strata(s)", study(0), family="poisson", cluster=False)
    with pytest.warns(clogit.StudyWarning, match="in steps"):
        assert np.isnan(fit.semi_elasticities().estimate[name])


@pytest.mark.parametrize("coding", ["f", "C(f, Sum)", "C(f, Helmert)", "C(f, Poly)", "relevel(f, 'b')"])
@pytest.mark.parametrize("terms", ["{}", "{} * z", "{}:z", "z + {}:z", "{} * C(g, Sum) * z", "g + g:{}"])
def test_a_level_is_compared_with_the_reference_under_any_contrasts(coding, terms):
    d = study(0)
    fit = clogit.fit(f"events ~ {terms.format(coding)} + strata(s)", d, family="poisson", cluster=False)
    base, *others = "bac" if "relevel" in coding else "abc"
    steps = [(linear(fit, d.assign(f=level)) - linear(fit, d.assign(f=base))).mean() for level in others]
    got = fit.semi_elasticities().estimate
    assert_allclose([got.filter(like=f"[T.{level}]").item() for level in others], steps, atol=1e-9)


@pytest.mark.parametrize(
    "terms",
    [
        "I(price / income) + abs(x)",
        "scale(price) + price:C(income, Sum) + x",
        "price + offset(-price * income / 9) + ns(x, df=2)",
        "ifelse(income > 2, price, 2 * price) + I(price + x)",
    ],
)
def test_surplus_is_the_change_in_the_log_sum_over_the_slope_of_price(terms):
    d = study(0)
    fit, scenario = clogit.fit(f"y ~ {terms} + strata(s)", d), d.assign(x=d.x + 1, price=d.price * 1.2)
    before, after, dearer = (linear(fit, e).reshape(SETS, 3) for e in (d, scenario, d.assign(price=d.price + RISE)))
    expected = (logsumexp(after, axis=1) - logsumexp(before, axis=1)) / ((before - dearer)[:, 0] / RISE)
    assert surplus(fit, d, scenario).estimate == pytest.approx(expected.mean(), rel=1e-5)


def test_a_curved_lag_is_no_price():
    d = study(0)
    fit = clogit.fit("y ~ crossbasis(ns(x, df=2), lags=2) + strata(s)", d)
    with pytest.raises(clogit.DataError, match="non-linearly"):
        surplus(fit, d, d, price="x_lag1")
