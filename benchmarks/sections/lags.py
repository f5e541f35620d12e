"""From a daily table to the curve of a distributed lag model: against dlnm with gnm, and over many cities."""

from functools import partial

import numpy as np
import pandas as pd
from tables import Figure, Race, figure_table, race_table
from timing import seconds, timed
from workloads import ROOT

import clogit

BASIS = "crossbasis(ns(temp, knots=[-4, 19, 24], Boundary.knots=[-27, 34]), lags=21, lag_knots=3)"
DLNM = """
basis <- crossbasis(data$temp, lag = 21, arglag = list(knots = logknots(21, 3)),
                    argvar = list(fun = "ns", knots = c(-4, 19, 24), Boundary.knots = c(-27, 34)))
fit <- gnm(death ~ basis + o3, eliminate = factor(stratum), family = quasipoisson, data = data)
curve <- crosspred(basis, fit, at = -26:33, cen = 20)
c(curve$allfit, curve$allse)
"""


def chicago() -> pd.DataFrame:
    daily = pd.read_csv(ROOT / "examples" / "data" / "chicago.csv", parse_dates=["date"])
    return daily.assign(stratum=daily.groupby(["year", "month", "weekday"]).ngroup())


def cities(count: int) -> pd.DataFrame:
    """Copies of Chicago, each with its own noise in the weather and the deaths."""
    rng, daily = np.random.default_rng(0), chicago()
    many = pd.concat([daily.assign(city=city) for city in range(count)], ignore_index=True)
    return many.assign(
        temp=many.temp + rng.normal(size=len(many)),
        death=rng.poisson(many.death),
        stratum=many.stratum + many.city * len(daily),
    )


def curve(daily: pd.DataFrame, site: str | None = None, **options) -> pd.DataFrame:
    lagged = clogit.add_lags(daily, {"temp": 21}, site=site)
    fit = clogit.fit(f"death ~ {BASIS} + o3 + strata(stratum)", lagged, family="quasipoisson", **options)
    return fit.curve("temp", at=range(-26, 34), reference=20)


def measure(peers):
    daily = chicago()
    ours, found = timed(partial(curve, daily, cluster=False))  # as gnm has none
    peer = peers.r("dlnm", DLNM, daily, "library(gnm); library(splines)")
    peer.agreeing([found.estimate, found.std_error], found.std_error.max())
    ten, hundred = (seconds(partial(curve, cities(count), "city"), 5) for count in (10, 100))
    figures = [
        Figure("Chicago's curve with the default clusters", seconds(partial(curve, daily)), "s"),
        Figure("that of 100 cities", hundred / ten, "x 10 cities", 15),  # they no longer fit the processor's cache
    ]
    return f"{race_table([Race('Chicago, without clusters', ours, peer)])}\n\n{figure_table(figures)}"
