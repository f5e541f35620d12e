"""Distributed lags, attributable fractions, and the tests of an exposure's shape.

Four years of overdispersed deaths have a log rate that is a parabola in five days' exposures, or linear in seven. The
matched sets have a binary or a linear exposure.
"""

from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import signal

import clogit
from simulation.checks import Checks, Design, coverage, size
from simulation.draws import autoregressive, one_case_each

LAGS = np.array([0.4, 0.3, 0.2, 0.1, 0.0])  # a straight line, which every lag basis holds
BANDS, PARABOLA = np.array([0, 0, 2, 2, 1, 1, 1]) / 100, (np.arange(7) - 6) ** 2 / 2000
NUMBER = ["number_low", "number_high"]
BEST = 0.3  # the exposure of least risk


def distributed_lags(rng: Generator, *, as_strata: bool = False) -> Checks:
    """Four years of overdispersed deaths, whose log rate is a parabola in each of five days' exposures."""
    days = pd.date_range("2001-01-01", "2004-12-31")
    x, z = signal.lfilter([0.8], [1, -0.6], rng.normal(size=(2, len(days))))
    excess = np.convolve(0.05 * (x - BEST) ** 2, LAGS)[: len(days)]
    mean = 50 * np.exp(excess + 0.02 * z)
    daily = pd.DataFrame({"date": days, "x": x, "z": z, "deaths": rng.negative_binomial(mean * 2, 2 / 3)})
    terms = "crossbasis(poly(x, 2), lags=4, lag_knots=1) + crossbasis(ns(z, df=3), lags=2)"
    if as_strata:
        strata = clogit.case_crossover(daily, count="deaths", lags={"x": 4, "z": 4}, quiet=True)
        fit = clogit.fit(f"case ~ {terms} + strata(stratum)", strata)
    else:
        daily = clogit.add_lags(daily.assign(s=(days.year * 12 + days.month) * 7 + days.day % 7), {"x": 4, "z": 2})
        fit = clogit.fit(f"deaths ~ {terms} + strata(s)", daily, family="quasipoisson")
    curve = fit.curve("x", at=2, reference=BEST)
    yield coverage("cumulative `curve`", curve.iloc[0], 0.05 * (2 - BEST) ** 2)
    yield coverage("`curve` at a lag", fit.curve("x", 2, BEST, lag=1).iloc[0], 0.05 * (2 - BEST) ** 2 * LAGS[1])
    yield coverage(
        "the minimum", fit.curve("x", 2, "minimum")[["reference_low", "reference_high"]].iloc[0].tolist(), BEST
    )
    yield coverage(
        "`curve` over lags", fit.curve("x", 2, BEST, over=(1, 2)).iloc[0], 0.05 * (2 - BEST) ** 2 * LAGS[1:3].sum()
    )
    truth = np.average(1 - np.exp(-excess[4:]), weights=mean[4:])
    yield coverage("`attributable_fraction`", fit.attributable_fraction("x", BEST), truth)
    yield size("`nonlinearity_test`", fit.nonlinearity_test("z").p_value)


def from_the_minimum(rng: Generator, curvature: float) -> Checks:
    """Three years of deaths whose log rate is a parabola in the day's exposure."""
    days = pd.date_range("2001-01-01", "2003-12-31")
    x = autoregressive(rng, 0.6, (len(days),))
    excess = curvature * (x - BEST) ** 2
    stratum = np.asarray((days.year * 12 + days.month) * 7 + days.day_of_week)
    data = {"date": days, "x": x, "deaths": rng.poisson(50 * np.exp(excess)), "s": stratum}
    fit = clogit.fit("deaths ~ poly(x, 3) + strata(s)", data, family="quasipoisson")
    truth = np.average(1 - np.exp(-excess), weights=np.exp(excess))
    yield coverage("`attributable_fraction`", fit.attributable_fraction("x", "minimum"), truth)


def lag_shapes(rng: Generator) -> Checks:
    """Four years of overdispersed deaths. One exposure acts in two bands of lags, and one along a parabola."""
    days = pd.date_range("2001-01-01", "2004-12-31")
    x, z = signal.lfilter([0.8], [1, -0.6], rng.normal(size=(2, len(days))))
    excess = np.convolve(x + 3, BANDS)[: len(days)]
    mean = 50 * np.exp(excess + np.convolve(z, PARABOLA)[: len(days)])
    deaths, stratum = rng.negative_binomial(mean * 2, 2 / 3), (days.year * 12 + days.month) * 7 + days.day % 7
    daily = clogit.add_lags({"date": days, "x": x, "z": z, "deaths": deaths, "s": stratum}, {"x": 6, "z": 6})
    terms = "crossbasis(x, lags=[2, 6], lag_breaks=[4]) + crossbasis(z, lags=6, lag_degree=2)"
    fit = clogit.fit(f"deaths ~ {terms} + strata(s)", daily, family="quasipoisson", threads=1)
    yield coverage("`curve`, bands from lag 2", fit.curve("x", 1, 0).iloc[0], BANDS.sum())
    yield coverage("`curve`, a polynomial", fit.curve("z", 1, 0, over=(0, 3)).iloc[0], PARABOLA[:4].sum())
    caused, years = (deaths * (1 - np.exp(-excess)))[6:], days.year[6:]
    yield coverage("attributable number", fit.attributable_fraction("x", -3)[NUMBER].tolist(), caused.sum())
    by_year = fit.attributable_fraction("x", -3, by=days.year).loc[2003]
    yield coverage("attributable number in a year", by_year[NUMBER].tolist(), caused[years == 2003].sum())


def attributable(rng: Generator, sets: int, prevalence: float, ratio: float) -> Checks:
    """Sets of 1:2 from a population with a rare outcome, in which the exposure's prevalence varies between sets."""
    shares = prevalence * np.array([0.5, 1.5])
    among_cases = shares * ratio / (shares * ratio + 1 - shares)
    kind = rng.integers(2, size=sets)
    x = rng.random((sets, 3)) < np.column_stack([among_cases[kind], shares[kind], shares[kind]])
    data = {"x": x.ravel().astype(int), "y": np.tile([1, 0, 0], sets), "stratum": np.arange(sets).repeat(3)}
    fit = clogit.fit("y ~ x + strata(stratum)", data)
    yield coverage("`attributable_fraction`", fit.attributable_fraction("x"), among_cases.mean() * (1 - 1 / ratio))
    by_kind = fit.attributable_fraction("x", by=kind.repeat(3))
    yield coverage("`attributable_fraction` in a group", by_kind.loc[0], among_cases[0] * (1 - 1 / ratio))


def shapes(rng: Generator) -> Checks:
    x, z = rng.lognormal(size=(150, 3)), rng.normal(size=(150, 3))
    fit = clogit.fit(
        'y ~ quantiles(x, 4, "controls") + rcs(z, 4) + strata(stratum)', one_case_each(rng, z / 2, x=x, z=z)
    )
    yield size("`trend_test`", fit.trend_test("x").p_value)
    yield size("`trend_test`, Wald", fit.trend_test("x", "wald").p_value)
    yield size("`nonlinearity_test`", fit.nonlinearity_test("z").p_value)


DESIGNS = [
    Design("lags: quasi-Poisson, 4 years", distributed_lags, share=0.5),
    Design("lags: case-crossover, 48 clusters", partial(distributed_lags, as_strata=True), share=0.3),
    *(
        Design(f"attributable: from the minimum, a {name} curve", partial(from_the_minimum, curvature=value), share=0.4)
        for name, value in (("flat", 0.0), ("weak", 0.005), ("strong", 0.05))
    ),
    Design("lags: bands and a polynomial, 4 years", lag_shapes, share=0.5),
    Design("attributable: 100 sets, odds ratio 3", partial(attributable, sets=100, prevalence=0.3, ratio=3)),
    Design("attributable: 300 sets, rare, odds ratio 10", partial(attributable, sets=300, prevalence=0.05, ratio=10)),
    Design("shape: quartiles and a spline, 150 sets", shapes),
]
