"""Case-crossover and nested case-control strata.

Daily counts have three times Poisson's variance, and summer events have a stated period. The exposure is seasonal. A
heat wave lasts six days, in a few of 36 months. The cohort of 2,000 has times in whole years and a hazard ratio of 2.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import weather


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


def wave_and_temperature(rng: Generator, months: int) -> Checks:
    daily = daily_deaths(rng, 36)
    daily["wave"] = (daily.date.dt.year == 2011) & (daily.date.dt.month <= months) & daily.date.dt.day.between(10, 15)
    yield size("jointly", fit_counts(daily, exposure=["wave", "temp"]).global_tests().p_value["wald"])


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


DESIGNS = [
    Design("crossover: overdispersed", overdispersed, share=0.5),
    *(Design(f"crossover: {n} months", partial(many_lags, months=n), share=0.3) for n in (36, 60, 120)),
    Design("crossover: heat wave in 2 of 36 months", heat_wave),
    Design("crossover: lagged waves in 2 months", partial(heat_waves, months=2)),
    *(Design(f"crossover: lagged waves in {n} months", partial(heat_waves, months=n)) for n in (3, 4, 5)),
    *(
        Design(f"crossover: temperature, and waves in {n} months", partial(wave_and_temperature, months=n))
        for n in (2, 3)
    ),
    Design("crossover: 3 summers", partial(summer_events, sites=1, events=1000, summers=3), share=0.5),
    Design("crossover: 60 sparse sites", partial(summer_events, sites=60, events=600, summers=1)),
    Design("nested: whole years", nested_ties),
]
