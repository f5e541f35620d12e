"""The size of every default test and the coverage of every default interval: the table in docs/levels.md.

    python benchmarks/levels.py [--runs 1000] [--seed 0] [NAME ...]

A NAME selects the designs whose names start with it. The exit status is 1 if a test or an interval errs over 1.5 times
as often as it claims, beyond Monte Carlo error. To add a design, write a function that draws one study and yields its
checks, and list it in DESIGNS.
"""

import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import signal, stats
from tqdm import tqdm

import clogit

SLACK = 1.5  # a size of 7.5% for 5%, and a coverage of 92.5% for 95%
CHANCE = 0.01  # that a check which errs at exactly that rate is marked as failing
EFFECT = 0.5
EFFECTS = np.linspace(0, 3, 13)  # a small discrete study's coverage oscillates, so it is averaged over these


class Check(NamedTuple):
    """What became of one test or interval in one study.

    Attributes:
        name: What was checked.
        erred: 1 if a true null was rejected or the truth was missed, 0 if not, and NaN if there was no test.
        is_interval: Whether to report coverage, not size.
        level: How often it may err.
        chance: The study's probability, where a design enumerates its studies. Otherwise 1.
        truth: The true value, for an interval.
    """

    name: str
    erred: float
    is_interval: bool = False
    level: float = 0.05
    chance: float = 1.0
    truth: float = 0.0


Checks = Iterator[Check]


class Design(NamedTuple):
    """A kind of study.

    Attributes:
        name: Selects it, and seeds it.
        study: Draws one study, analyses it with default settings, and yields its checks.
        share: Scales its runs: down if it is slow, and up if it lies near the bound.
        is_enumerated: `study` yields every possible study at once, so there is no Monte Carlo error.
        has_test: False where the right answer is to give no test. Elsewhere that is a failure.
    """

    name: str
    study: Callable[[Generator], Checks]
    share: float = 1.0
    is_enumerated: bool = False
    has_test: bool = True


def size(name: str, p_value: float, level: float = 0.05, chance: float = 1.0) -> Check:
    return Check(name, np.nan if np.isnan(p_value) else float(p_value < level), False, level, chance)


def coverage(name: str, limits: Any, truth: float) -> Check:
    low, high = limits[["conf_low", "conf_high"]] if "conf_low" in limits else limits
    return Check(name, np.nan if np.isnan([low, high]).any() else float(not low <= truth <= high), True, truth=truth)


def first_interval(fit: clogit.FitResult, truth: float) -> Check:
    return coverage("interval", fit.conf_int().iloc[0], truth)


def one_case_each(rng: Generator, predictor: Any, **columns: Any) -> dict[str, Any]:
    """Sets with one case, chosen by the model. `predictor` is (sets, size), and the `columns` broadcast to that."""
    utility = predictor + rng.gumbel(size=predictor.shape)
    columns |= {"y": utility == utility.max(axis=1, keepdims=True), "stratum": np.arange(len(utility))[:, None]}
    return {name: np.broadcast_to(values, utility.shape).ravel() for name, values in columns.items()}


# Independent strata


def matched(rng: Generator, **shape: int) -> Checks:
    data = clogit.simulate.matched_sets(**shape, beta=[EFFECT, 0, 0], seed=rng)
    fit = clogit.fit("y ~ x1 + x2 + x3 + strata(stratum)", data)
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["x2"])
    yield size("`term_tests`", fit.term_tests().p_value["x2"])
    yield size("`joint_test`", fit.joint_test("x2 = x3 = 0").p_value)
    yield coverage("`contrast`", fit.contrast("x1 - x2").iloc[0], EFFECT)
    yield size("`lr_test`", clogit.lr_test(clogit.fit("y ~ x1 + strata(stratum)", data), fit).p_value)


def no_effects(rng: Generator) -> Checks:
    x, level = rng.normal(size=(60, 3)), rng.integers(4, size=(60, 3))
    fit = clogit.fit("y ~ x + C(level) + strata(stratum)", one_case_each(rng, 0 * x, x=x, level=level))
    for name, p_value in fit.global_tests().p_value.items():
        yield size(f"global {name}", p_value)
    yield size("`term_tests`, a factor", fit.term_tests().p_value["C(level)"])


def spline(rng: Generator) -> Checks:
    x = rng.normal(size=(150, 4))
    fit = clogit.fit("y ~ ns(x, df=3) + strata(stratum)", one_case_each(rng, EFFECT * x, x=x))
    yield coverage("`compare`", fit.compare({"x": 1}, {"x": -1}).iloc[0], 2 * EFFECT)


def small_study(rng: Generator, effect: float) -> dict[str, Any]:
    """Fifteen sets of 1:2 with two binary covariates, which are often separated."""
    x, z = (rng.random((2, 15, 3)) < 0.25).astype(int)
    return one_case_each(rng, effect * x, x=x, z=z)


def small_conditional(rng: Generator) -> Checks:
    effect = rng.choice(EFFECTS)
    fit = clogit.fit("y ~ x + z + strata(stratum)", small_study(rng, effect))
    yield first_interval(fit, effect)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`term_tests`", fit.term_tests().p_value["z"])


def small_exact(rng: Generator) -> Checks:
    data, formula = small_study(rng, 2), "y ~ x + z + strata(stratum)"
    yield coverage("interval", clogit.exact(formula, data, "x").conf_int(), 2)
    yield size("coefficient", clogit.exact(formula, data, "z").p_value)


def small_firth(rng: Generator) -> Checks:
    fit = clogit.fit("y ~ x + z + strata(stratum)", small_study(rng, 2), method="firth")
    yield first_interval(fit, 2)
    yield size("coefficient", fit.pvalues["z"])


def reri(rng: Generator, sets: int) -> Checks:
    """Odds ratios of 2, 3 and 4, which are additive."""
    a, b = (rng.random((2, sets, 3)) < 0.3).astype(int)
    found = clogit.fit("y ~ a*b + strata(stratum)", one_case_each(rng, np.log(1 + a + 2 * b), a=a, b=b)).reri("a", "b")
    yield coverage("interval", found, 0)
    yield size("test", found["p_value"])


def unconditional(rng: Generator, strata: int, rows: int) -> Checks:
    data = clogit.simulate.panel(strata, rows, beta=[EFFECT, 0], seed=rng)
    for label, options in (("", {}), (", clustered", {"cluster": "stratum"})):
        fit = clogit.fit("y ~ x1 + x2 + strata(stratum)", data, method="unconditional", **options)
        yield coverage(f"interval{label}", fit.conf_int().iloc[0], EFFECT)
        yield size(f"coefficient{label}", fit.pvalues["x2"])


# Clusters


def unequal_clusters(rng: Generator, clusters: int) -> Checks:
    """Clusters differ in size, in the covariates' spread and in their slopes, whose mean is 0."""
    cluster = np.repeat(np.arange(clusters), np.ceil(rng.lognormal(3, 0.8, clusters)).astype(int))[:, None]
    x, z = rng.normal(size=(2, len(cluster), 3)) * rng.lognormal(0, 0.4, clusters)[cluster]
    data = one_case_each(rng, rng.normal(0, 0.3, clusters)[cluster] * x, x=x, z=z, site=cluster)
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, cluster="site")
    yield first_interval(fit, 0)
    yield coverage("`contrast`", fit.contrast("x - z").iloc[0], 0)
    yield size("global wald", fit.global_tests().p_value["wald"])


def policy(rng: Generator, states: int) -> Checks:
    """A policy with no effect starts halfway through 8 years, in some of 50 states that have shocks of their own."""
    state, year = np.repeat(np.arange(50), 10)[:, None], np.arange(8)
    shocks = signal.lfilter([0.3], [1, -0.5], rng.normal(size=(50, 8)))[state[:, 0]]
    y = rng.logistic(size=shocks.shape) < rng.normal(size=state.shape) + 0.1 * year + shocks
    columns = {"y": y, "policy": (state < states) & (year >= 4), "year": year, "state": state}
    columns["person"] = np.arange(len(y))[:, None]
    data = {name: np.broadcast_to(values, y.shape).ravel() for name, values in columns.items()}
    yield size(
        "coefficient", clogit.fit("y ~ policy + C(year) + strata(person)", data, cluster="state").pvalues.iloc[0]
    )


def bootstrap(rng: Generator, sets: int, clusters: int | None = None) -> Checks:
    site = np.arange(sets)[:, None] % (clusters or sets)
    x, slopes = rng.normal(size=(sets, 3)), rng.normal(0, 0.3, sets)[site] if clusters else EFFECT
    data = one_case_each(rng, slopes * x, x=x, site=site)
    fit = clogit.fit("y ~ x + strata(stratum)", data, cluster="site" if clusters else None, threads=1)
    try:
        limits = fit.bootstrap(199, seed=int(rng.integers(2**31))).conf_int().iloc[0]
    except clogit.DataError:  # too few degrees of freedom
        limits = (np.nan, np.nan)
    yield coverage("interval", limits, 0 if clusters else EFFECT)


# Built strata


def weather(rng: Generator, days: pd.DatetimeIndex, sites: int = 1) -> Any:
    """(sites, days) temperatures that peak each summer, and persist from day to day."""
    season = -10 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
    return season + signal.lfilter([2], [1, -0.7], rng.normal(size=(sites, len(days))))


def daily_deaths(rng: Generator, months: int, effect: float = 0.0) -> pd.DataFrame:
    """About 20 deaths a day, with three times Poisson's variance. The first 20 days serve only as lags."""
    days = pd.date_range("2009-12-12", pd.Timestamp("2010-01-01") + pd.DateOffset(months=months), inclusive="left")
    temp = weather(rng, days)[0]
    deaths = rng.poisson(rng.gamma(10, 2, len(days)) * np.exp(effect * temp))
    return pd.DataFrame({"date": days, "temp": temp, "deaths": np.where(days.year < 2010, np.nan, deaths)})


def fit_counts(daily: pd.DataFrame, **options: Any) -> clogit.FitResult:
    strata = clogit.case_crossover(daily, count="deaths", quiet=True, **options)
    return clogit.fit(strata.attrs["formula"], strata)


def overdispersed(rng: Generator) -> Checks:
    yield first_interval(fit_counts(daily_deaths(rng, 24, 0.02)), 0.02)


def many_lags(rng: Generator, months: int) -> Checks:
    fit = fit_counts(daily_deaths(rng, months), lags=range(20))
    yield size("20 lags jointly", fit.global_tests().p_value["wald"])
    yield coverage("their sum", fit.contrast(np.ones(20)).iloc[0], 0)


def heat_wave(rng: Generator) -> Checks:
    """The wave alone, at two lags, and as the reference level of a factor."""
    daily = daily_deaths(rng, 36)
    daily["wave"] = daily.date.between("2010-07-10", "2010-07-15") | daily.date.between("2012-08-03", "2012-08-08")
    yield size("coefficient", fit_counts(daily, exposure="wave").pvalues.iloc[0])
    yield size("sum of 2 lags", fit_counts(daily, exposure="wave", lags=[0, 1]).contrast(np.ones(2)).p_value.item())
    daily["kind"] = np.where(daily.wave, "a wave", rng.choice(["dry", "wet"], len(daily)))
    yield size("as a reference level", fit_counts(daily, exposure="kind").pvalues.iloc[0])


def heat_waves(rng: Generator, months: int) -> Checks:
    daily = daily_deaths(rng, 36)
    daily["wave"] = (daily.date.dt.year == 2011) & (daily.date.dt.month <= months) & daily.date.dt.day.between(10, 15)
    fit = fit_counts(daily, exposure="wave", lags=[0, 1])
    yield size("2 lags jointly", fit.global_tests().p_value["wald"])
    if months > 2:
        yield size("their sum", fit.contrast(np.ones(2)).p_value.item())


def summer_events(rng: Generator, sites: int, events: int, summers: int) -> Checks:
    """Events are recorded from 16 May to 14 September, and owe nothing to a seasonal exposure."""
    period = [(f"{year}-05-16", f"{year}-09-14") for year in range(2010, 2010 + summers)]
    days = pd.date_range("2010-05-01", f"{2009 + summers}-09-30")
    air = {"site": np.arange(sites).repeat(len(days)), "date": np.tile(days, sites)}
    air["temp"] = weather(rng, days, sites).ravel()
    recorded = np.concatenate([pd.date_range(*summer) for summer in period])
    table = {"site": rng.integers(sites, size=events), "date": rng.choice(recorded, events)}
    strata = clogit.case_crossover(table, air, site="site", period=period, quiet=True)
    fit = clogit.fit("case ~ temp + strata(stratum)", strata)
    yield size("coefficient", fit.pvalues.iloc[0])


def nested_ties(rng: Generator) -> Checks:
    """Five years of follow-up in whole years, in which half of the cohort fails."""
    x = rng.random(2000) < 0.5
    onset = rng.exponential(10 / 2.0**x)
    sets = clogit.nested_case_control(
        {"time": np.minimum(np.ceil(onset), 5), "event": onset < 5, "x": x}, seed=rng, quiet=True
    )
    yield first_interval(clogit.fit("case ~ x + strata(stratum)", sets), np.log(2))


# Counts


def counts_in_strata(rng: Generator, strata: int, mean: float, dispersion: float = 1) -> dict[str, Any]:
    """Strata of five rows, whose counts have `dispersion` times Poisson's variance. Only x has an effect."""
    (x, z), level = rng.normal(size=(2, strata, 5)), rng.integers(4, size=(strata, 5))
    expected = mean * np.exp(rng.normal(0, 0.5, (strata, 1)) + EFFECT * x)
    if dispersion > 1:
        expected = rng.gamma(expected / (dispersion - 1), dispersion - 1)
    columns = {"y": rng.poisson(expected), "x": x, "z": z, "level": level, "stratum": np.arange(strata).repeat(5)}
    return {name: values.ravel() for name, values in columns.items()}


def counts(rng: Generator, family: str, **shape: Any) -> Checks:
    data, formula = counts_in_strata(rng, **shape), "y ~ x + z + C(level) + strata(stratum)"
    fit = clogit.fit(formula, data, family=family)
    yield first_interval(fit, EFFECT)
    yield coverage("profile interval", fit.conf_int(method="profile").iloc[0], EFFECT)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`term_tests`, a factor", fit.term_tests().p_value["C(level)"])
    yield size("`joint_test`", fit.joint_test([f"x = {EFFECT}", "z = 0"]).p_value)
    if family == "poisson":
        smaller = clogit.fit("y ~ x + strata(stratum)", data, family=family)
        yield size("`lr_test`", clogit.lr_test(smaller, fit).p_value)
    else:
        clustered = clogit.fit(formula, data, family=family, cluster="stratum")
        yield coverage("interval, clustered", clustered.conf_int().iloc[0], EFFECT)


def serial_counts(rng: Generator, months: int) -> Checks:
    """About 20 deaths a day, with shocks that persist for weeks. Clusters are months, and strata their weekdays."""
    days = pd.date_range("2010-01-01", pd.Timestamp("2010-01-01") + pd.DateOffset(months=months), inclusive="left")
    (temp, other), shocks = weather(rng, days, 2), signal.lfilter([0.1], [1, -0.9], rng.normal(size=len(days)))
    month = (12 * days.year + days.month).to_numpy()
    data = {"y": rng.poisson(20 * np.exp(0.02 * temp + shocks)), "temp": temp, "other": other, "month": month}
    data["stratum"] = 7 * month + days.day_of_week.to_numpy()
    fit = clogit.fit("y ~ temp + other + strata(stratum)", data, family="quasipoisson", cluster="month")
    yield first_interval(fit, 0.02)
    yield size("coefficient", fit.pvalues["other"])
    yield size("`joint_test`", fit.joint_test(["temp = 0.02", "other = 0"]).p_value)


def case_series(rng: Generator) -> Checks:
    """Twenty people with an event each. Their year has two ages, with a risk window of 21 days and a harmless 42."""
    effect, days = rng.choice(EFFECTS), np.array([21, 161, 42, 141])
    rates = days * np.exp(effect * np.array([1, 0, 0, 0]) + [0, 0, 0.3, 0.3])
    columns = {"risk": [1, 0, 0, 0], "harmless": [0, 0, 1, 0], "older": [0, 0, 1, 1], "days": days}
    data = {name: np.tile(values, 20) for name, values in columns.items()}
    data |= {"y": rng.multinomial(1, rates / rates.sum(), 20).ravel(), "person": np.arange(20).repeat(4)}
    fit = clogit.fit("y ~ risk + harmless + older + offset(log(days)) + strata(person)", data, family="poisson")
    yield first_interval(fit, effect)
    yield size("coefficient", fit.pvalues["harmless"])
    yield size("`term_tests`", fit.term_tests().p_value["harmless"])


# Scans


def scan_of_counts(rng: Generator, family: str, **shape: Any) -> Checks:
    """Fifty exposures with no effect, each in about one row in twenty."""
    data = counts_in_strata(rng, 100, **shape)
    exposures = (rng.random((len(data["y"]), 50)) < 0.05).astype(float)
    for label, options in (("default", {}), ("score", {"test": "score"})):
        for p_value in clogit.scan("y ~ x + strata(stratum)", data, exposures, family=family, **options).p_value:
            yield size(f"{label}, at 0.05", p_value)
            yield size(f"{label}, at 1e-3", p_value, 1e-3)


def rare_exposures(_: Generator, **options: str) -> Checks:
    """One member is exposed in each of 5, 10, ..., 100 sets of 1:20, so the exposed cases are binomial."""
    all_sets = range(5, 101, 5)
    for sets in all_sets:
        stratum, member = np.divmod(np.arange(21 * sets), 21)
        exposed_cases = np.arange(sets + 1)
        exposures = (member[:, None] == (stratum[:, None] >= exposed_cases)).astype(float)
        found = clogit.scan("y ~ strata(stratum)", {"y": member == 0, "stratum": stratum}, exposures, **options)
        for p_value, chance in zip(found.p_value, stats.binom.pmf(exposed_cases, sets, 1 / 21), strict=True):
            for label, level in (("0.05", 0.05), ("1e-4", 1e-4), ("5e-8", 5e-8)):
                yield size(f"at {label}", p_value, level, chance)


# Surveys

STRATUM_SIZE = 60  # in the population


def population(rng: Generator, strata: int, effect_varies: bool) -> tuple[Any, Any, Any]:
    """Outcomes, two covariates, and the half of the strata in which a varying effect is 1, not 0."""
    intercept, responds = rng.normal(-0.5, 1.0, (strata, 1)), rng.random((strata, 1)) < 0.5
    exposed = rng.logistic(size=(strata, STRATUM_SIZE)) < intercept / 2  # so the strata confound
    second = rng.standard_normal(exposed.shape)
    y = rng.logistic(size=exposed.shape) < intercept + (responds if effect_varies else EFFECT) * exposed + 0.8 * second
    return y, np.stack([exposed, second], axis=-1), responds


@cache
def whole_population_fit() -> float:
    """The target where the effect varies, with a standard error of about 0.005."""
    y, x, _ = population(np.random.default_rng(1), 20_000, effect_varies=True)
    strata, census = np.arange(len(y)).repeat(STRATUM_SIZE), clogit.Survey(np.ones(y.size), 1)
    return float(clogit.fit_arrays(y.ravel(), x.reshape(-1, 2), strata, survey=census).params.iloc[0])


def survey(
    rng: Generator,
    strata: int = 400,
    rate: float = 0.21,
    *,
    effect_varies: bool = False,
    exposed_cases: float = 3,
    cases: float = 1,
    responding_strata: float = 1,
    responding_rows: float = 1,
    associated_strata: float = 1,
    thinning: float = 1,
    spread: float = 0,
    psus: int | None = None,
) -> Checks:
    """Draw strata, then rows within them at up to `rate`, each independently with a chance inverse to its weight.

    The options from `exposed_cases` to `thinning` say how many times as often such rows or strata are drawn. Thinning
    picks half of the rows by lot. `spread` is that of a further log-normal weight. `psus` lie in four design strata.
    """
    y, x, responds = population(rng, strata, effect_varies)
    exposed, mean = x[..., 0] == 1, partial(np.mean, axis=1, keepdims=True)
    is_associated = mean(y & exposed) > mean(y) * mean(exposed)
    of_stratum = np.where(responds, 1, responding_strata) * np.where(is_associated, 1, associated_strata)
    weight = np.where(y & exposed, 1, exposed_cases) * np.where(y, 1, cases) * np.where(responds, 1, responding_rows)
    weight = weight * np.where(rng.random(y.shape) < 0.5, 1, thinning) * rng.lognormal(0, spread, y.shape)
    chance = np.minimum(rate / weight, 1)
    drawn = (rng.random((strata, 1)) < 1 / of_stratum) & (rng.random(y.shape) < chance)
    stratum = drawn.nonzero()[0]
    layout = {"psu": stratum % psus, "design_strata": stratum % psus % 4} if psus else {}
    design = clogit.Survey((of_stratum / chance)[drawn], of_stratum[stratum, 0], **layout)
    fit = clogit.fit_arrays(y[drawn], x[drawn], stratum, survey=design)
    yield first_interval(fit, whole_population_fit() if effect_varies else EFFECT)


def unequal_strata(rng: Generator) -> Checks:
    """A hundred strata of 2 to 400 rows, half of whose controls are kept."""
    stratum = np.repeat(np.arange(100), np.geomspace(2, 400, 100).astype(int))
    x = rng.normal(size=len(stratum))
    y = rng.logistic(size=len(x)) < rng.normal(size=100)[stratum] + EFFECT * x
    kept = y | (rng.random(len(y)) < 0.5)
    fit = clogit.fit_arrays(y[kept], x[kept], stratum[kept], survey=clogit.Survey(2 - y[kept], 1))
    yield first_interval(fit, EFFECT)


def weighted_sets(rng: Generator) -> Checks:
    """Whole sets with log-normal weights, in 24 PSUs of 4 design strata."""
    x, z = rng.normal(size=(2, 300, 3))
    psu = np.arange(300)[:, None] % 24
    data = one_case_each(rng, EFFECT * x, x=x, z=z, w=rng.lognormal(size=psu.shape), psu=psu, region=psu % 4)
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, survey=clogit.Survey("w", psu="psu", design_strata="region"))
    yield first_interval(fit, EFFECT)
    yield size("`term_tests`", fit.term_tests().p_value["z"])
    yield size("`joint_test`", fit.joint_test([f"x = {EFFECT}", "z = 0"]).p_value)


DESIGNS = [
    Design("matched: 50 pairs", partial(matched, strata=50, controls=1)),
    Design("matched: 100 sets of 3:5", partial(matched, strata=100, cases=3, controls=5)),
    Design("matched: 60 sets, no effects", no_effects),
    Design("matched: a spline", spline),
    Design("small: conditional", small_conditional, share=13),
    Design("small: exact", small_exact, share=0.5),
    Design("small: Firth", small_firth, share=0.3),
    *(Design(f"RERI: {sets} sets", partial(reri, sets=sets)) for sets in (150, 600)),
    *(Design(f"clusters: {n} unequal", partial(unequal_clusters, clusters=n)) for n in (5, 10, 30)),
    Design("clusters: policy in 1 of 50", partial(policy, states=1), share=0.05, has_test=False),
    *(Design(f"clusters: policy in {n} of 50", partial(policy, states=n), share=1.5) for n in (2, 3, 4, 5)),
    Design("bootstrap: 10 clusters", partial(bootstrap, sets=200, clusters=10), share=0.01, has_test=False),
    Design("bootstrap: 40 clusters", partial(bootstrap, sets=400, clusters=40), share=0.2),
    Design("bootstrap: 100 sets", partial(bootstrap, sets=100), share=0.2),
    Design("crossover: overdispersed", overdispersed, share=0.5),
    *(Design(f"crossover: {n} months", partial(many_lags, months=n), share=0.3) for n in (36, 60, 120)),
    Design("crossover: heat wave in 2 of 36 months", heat_wave),
    Design("crossover: lagged waves in 2 months", partial(heat_waves, months=2), share=0.05, has_test=False),
    *(Design(f"crossover: lagged waves in {n} months", partial(heat_waves, months=n)) for n in (3, 4, 5)),
    Design("crossover: 3 summers", partial(summer_events, sites=1, events=1000, summers=3), share=0.5),
    Design("crossover: 60 sparse sites", partial(summer_events, sites=60, events=600, summers=1)),
    Design("nested: whole years", nested_ties),
    Design("Poisson: 40 strata", partial(counts, family="poisson", strata=40, mean=1)),
    Design("Poisson: a case series of 20", case_series, share=6.5),
    *(
        Design(
            f"quasi-Poisson: {strata} strata, mean {mean}",
            partial(counts, family="quasipoisson", strata=strata, mean=mean, dispersion=3),
        )
        for strata, mean in ((6, 20), (100, 20), (100, 5), (100, 1))
    ),
    *(Design(f"quasi-Poisson: {n} months as clusters", partial(serial_counts, months=n)) for n in (12, 60)),
    Design("scan: Poisson", partial(scan_of_counts, family="poisson", mean=1), share=0.4),
    Design("scan: quasi-Poisson", partial(scan_of_counts, family="quasipoisson", mean=20, dispersion=3), share=0.4),
    Design("scan: rare exposures", rare_exposures, is_enumerated=True),
    Design("scan: rare exposures, score", partial(rare_exposures, test="score"), is_enumerated=True),
    Design("survey: A", survey),
    Design("survey: B", partial(survey, strata=640, effect_varies=True, responding_strata=4)),
    Design("survey: C", partial(survey, strata=500, associated_strata=4)),
    Design("survey: D", partial(survey, rate=0.22, effect_varies=True, exposed_cases=2, responding_rows=2)),
    Design("survey: E", partial(survey, strata=2400, rate=0.05, effect_varies=True, responding_strata=4), share=0.5),
    Design("survey: F", partial(survey, rate=0.2, thinning=10)),
    Design("survey: F, 4,000 strata", partial(survey, strata=4000, rate=0.2, thinning=10), share=0.3),
    Design("survey: log-normal weights", partial(survey, rate=0.1, spread=1.0)),
    Design("survey: controls weigh 100", partial(survey, rate=1.0, exposed_cases=1, cases=100)),
    Design("survey: A in 12 PSUs", partial(survey, psus=12)),
    Design("survey: strata of 2 to 400", unequal_strata, share=0.5),
    Design("survey: weighted sets", weighted_sets),
    *(
        Design(f"unconditional: {strata} strata of {rows}", partial(unconditional, strata=strata, rows=rows), share=2)
        for strata, rows in ((100, 2), (100, 5), (100, 10), (100, 30), (20, 10), (20, 100), (500, 30))
    ),
]


def every_design() -> list[Design]:
    """With those of the features, whose modules build on this one."""
    modules = (import_module(f"levels_{name}") for name in ("lags", "tables", "mixed", "choice", "ranks", "panels"))
    return [*DESIGNS, *(design for module in modules for design in module.DESIGNS)]


class Row(NamedTuple):
    """A line of the table."""

    design: str
    check: str
    runs: str
    size: str
    coverage: str
    no_test: str
    verdict: str


def judge(design: Design, checks: list[Check]) -> Row:
    """Summarise one check over the studies in which it had a test."""
    name, _, is_interval, level, *_ = checks[0]
    erred, chances, truths = np.array([(check.erred, check.chance, check.truth) for check in checks]).T
    tested = ~np.isnan(erred)
    runs = "exact" if design.is_enumerated else str(len(checks))
    untested = "" if tested.all() else f"{np.average(~tested, weights=chances):.1%}"
    if not tested.any():
        return Row(design.name, name, runs, "", "", untested, "**FAILS**" if design.has_test else "no test")
    rate = np.average(erred[tested], weights=chances[tested])
    if design.is_enumerated:
        fails = rate > SLACK * level
    else:
        fails = stats.binom.sf(erred[tested].sum() - 1, tested.sum(), SLACK * level) < CHANCE
    by_truth = pd.Series(erred[tested]).groupby(truths[tested]).mean()
    is_grid = 1 < len(by_truth) <= tested.sum() / 10  # not a truth of its own for each study
    worst = f" (worst {1 - by_truth.max():.1%}, at {by_truth.idxmax():g})" if is_grid else ""
    shown = ("", f"{1 - rate:.1%}{worst}") if is_interval else (f"{rate:.1%}" if level >= 0.01 else f"{rate:.1e}", "")
    verdict = "**FAILS**" if fails or not design.has_test else "in doubt" if rate > SLACK * level else "holds"
    return Row(design.name, name, runs, *shown, untested, verdict)


def measure(design: Design, runs: int, seed: int) -> list[Row]:
    """Each design has its own random numbers, so its rows do not depend on which others are run."""
    rng, by_name = np.random.default_rng([seed, zlib.crc32(design.name.encode())]), defaultdict(list)
    studies = 1 if design.is_enumerated else max(round(runs * design.share), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", clogit.SeparationWarning)
        warnings.simplefilter("ignore", clogit.StudyWarning)
        for _ in tqdm(range(studies), design.name, leave=False, disable=None):
            for check in design.study(rng):
                by_name[check.name].append(check)
    return [judge(design, checks) for checks in by_name.values()]


@click.command(help=__doc__)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--runs", type=click.IntRange(min=1), default=1000, show_default=True, help="Each design scales it.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def main(names: tuple[str, ...], runs: int, seed: int) -> None:
    designs = every_design()
    for name in names:
        if not any(design.name.startswith(name) for design in designs):
            raise click.UsageError(f"No design starts with {name!r}. They are: {'; '.join(d.name for d in designs)}.")
    click.echo("| design | check | runs | size | coverage | no test | verdict |\n|---|---|--:|--:|--:|--:|---|")
    failures = []
    for design in (design for design in designs if design.name.startswith(names or "")):
        for row in measure(design, runs, seed):
            click.echo(f"| {' | '.join(row)} |")
            failures += [f"{row.design} ({row.check})"] * ("FAILS" in row.verdict)
    if failures:
        raise click.ClickException(f"These do not hold their level: {'; '.join(failures)}.")


if __name__ == "__main__":
    main()
