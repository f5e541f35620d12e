"""Daily series of counts, which are clustered by month.

Invented deaths have shocks that persist from day to day, and their strata are a month's weekdays. Chicago's deaths are
real, and are fitted as the manual fits them, with one more exposure that is invented and so has no effect.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, first_interval, size
from simulation.draws import autoregressive, weather

SLOPE = 0.02


def persistent_shocks(rng: Generator, months: int, persistence: float, ages: int = 1) -> Checks:
    """About 20 deaths a day in each age group. The groups share the days' shocks and exposures."""
    days = pd.date_range("2010-01-01", pd.Timestamp("2010-01-01") + pd.DateOffset(months=months), inclusive="left")
    [temp], (other, shocks) = weather(rng, days), autoregressive(rng, persistence, (2, len(days)))
    stratum = np.asarray(7 * (12 * days.year + days.month) + days.day_of_week) * ages + np.arange(ages)[:, None]
    y = rng.poisson(20 * np.exp(SLOPE * temp + 0.2 * shocks), stratum.shape)
    columns = {"y": y, "temp": temp, "other": other, "stratum": stratum, "date": days}
    data = {name: np.broadcast_to(values, y.shape).ravel() for name, values in columns.items()}
    fit = clogit.fit("y ~ temp + other + strata(stratum)", data, family="quasipoisson")
    yield first_interval(fit, SLOPE)
    yield size("coefficient", fit.pvalues["other"])
    yield size("`joint_test`", fit.joint_test([f"temp = {SLOPE}", "other = 0"]).p_value)


@cache
def chicago() -> pd.DataFrame:
    daily = pd.read_csv(Path(__file__).parents[2] / "examples" / "data" / "chicago.csv", parse_dates=["date"])
    return daily.assign(day=np.arange(len(daily)), city=0)


def invented_exposure(rng: Generator, terms: str, persistence: float, years: range = range(1987, 2001)) -> Checks:
    daily = chicago()[chicago().year.isin(years)]
    daily = daily.assign(invented=autoregressive(rng, persistence, (len(daily),)))
    fit = clogit.fit(f"death ~ invented + ns(temp, df=4) + {terms}", daily, family="quasipoisson")
    yield size("coefficient", fit.contrast("invented").p_value.item())


DESIGNS = [
    Design("series: 12 months, AR(0.9)", partial(persistent_shocks, months=12, persistence=0.9)),
    Design("series: 48 months, AR(0.8)", partial(persistent_shocks, months=48, persistence=0.8)),
    Design("series: 24 months, 4 age groups", partial(persistent_shocks, months=24, persistence=0.8, ages=4)),
    Design("Chicago: AR(0.7)", partial(invented_exposure, terms="o3 + strata(year, month, weekday)", persistence=0.7)),
    Design(
        "Chicago: 5 years as one stratum, a spline of time, AR(0.8)",
        partial(
            invented_exposure,
            terms="ns(day, df=35) + C(weekday) + strata(city)",
            persistence=0.8,
            years=range(1996, 2001),
        ),
    ),
]
