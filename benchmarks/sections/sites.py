"""From one table of many sites to the pooled curve: against dlnm, gnm and mixmeta, and as the sites grow."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import signal
from tables import Figure, Race, figure_table, race_table
from timing import best_time, seconds, timed

import clogit

SITES, YEARS, LIMIT = 500, 10, 900
BASIS = "crossbasis(ns(temp, knots=[6, 21, 25], Boundary.knots=[-10, 40]), lags=21, lag_knots=3)"
AT = [0, 10, 28]
FITS = """
exposure <- list(fun = "ns", knots = c(6, 21, 25), Boundary.knots = c(-10, 40))
reduced <- lapply(split(data, data$site), function(days) {
  basis <- crossbasis(days$temp, lag = 21, argvar = exposure, arglag = list(knots = logknots(21, 3)))
  fit <- gnm(deaths ~ basis, eliminate = factor(stratum), family = quasipoisson, data = days)
  crossreduce(basis, fit, at = c(0, 10, 28), cen = 18)
})
"""
POOLING = """
pooled <- mixmeta(t(sapply(reduced, coef)) ~ 1, lapply(reduced, vcov))
basis <- do.call(onebasis, c(list(x = -10:40), exposure))
crosspred(basis, coef = coef(pooled), vcov = vcov(pooled), model.link = "log", at = c(0, 10, 28), cen = 18)$allfit
"""
FIRST_CURVE = "reduced[[1]]$fit"


def daily_table(sites: int) -> pd.DataFrame:
    rng, dates = np.random.default_rng(0), pd.date_range("2001-01-01", periods=YEARS * 365)
    season = 15 - 9 * np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365)
    temp = (season + signal.lfilter([2.5], [1, -0.7], rng.normal(size=(sites, len(dates))))).round(1)
    heat, cold = rng.normal([0.03, 0.01], [0.01, 0.004], (sites, 2)).T[:, :, None]
    risk = signal.lfilter([0.4], [1, -0.6], heat * (temp - 22).clip(0) + cold * (12 - temp).clip(0))
    days = pd.DataFrame({"date": dates, "stratum": (dates.year * 12 + dates.month) * 7 + dates.day_of_week})
    table = pd.concat([days.assign(site=site) for site in range(sites)], ignore_index=True)
    return table.assign(temp=temp.ravel(), deaths=rng.poisson(rng.uniform(10, 100, (sites, 1)) * np.exp(risk)).ravel())


def curves(table: pd.DataFrame, **options) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The pooled curve, and the first site's own."""
    lagged, formula = clogit.add_lags(table, {"temp": 21}, site="site"), f"deaths ~ {BASIS} + strata(stratum)"
    fits = {site: clogit.fit(formula, days, family="quasipoisson", **options) for site, days in lagged.groupby("site")}
    return clogit.meta(fits, "temp").curve(AT, 18), fits[0].curve("temp", AT, 18)


def measure(peers):
    table, fewer = daily_table(SITES), daily_table(SITES // 10)
    tenth = seconds(partial(curves, fewer, cluster=False))
    ours, (pooled, first) = timed(partial(curves, table, cluster=False))  # as gnm has no clusters
    whole = peers.r("mixmeta", FITS + POOLING, table, "library(dlnm); library(gnm); library(splines)", limit=LIMIT)
    part = peers.r("dlnm", FITS + FIRST_CURVE, table, "library(gnm); library(splines)", limit=LIMIT)
    races = [
        Race(f"{SITES} sites of {YEARS} years", ours, whole.agreeing(pooled.estimate, pooled.std_error, 0.01), 3),
        Race("the same, against the peer's fits alone", ours, part.agreeing(first.estimate, first.std_error), 3),
    ]
    figures = [
        Figure(f"{SITES} sites", ours / tenth, f"x {SITES // 10} sites", 12),
        Figure("the same with the default clusters", best_time(partial(curves, table), 0)[0], "s"),
    ]
    return f"{race_table(races)}\n\n{figure_table(figures)}"
