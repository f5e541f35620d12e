"""Counts.

Strata have five rows, or are days with shocks that persist for weeks, or are the people of a case series with two ages
and two risk windows.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import signal

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT, EFFECTS, counts_in_strata, weather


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


DESIGNS = [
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
]
