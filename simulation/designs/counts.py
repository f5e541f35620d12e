"""Panels of counts, and case series.

A panel's strata have five rows unless the name says otherwise. "Variance 3" is three times Poisson's, and "quadratic"
is the mean plus half its square. Where clusters cut across the strata, each row lies in one of a few sites that have
shocks and slopes of their own. A case series has two ages and two risk windows. Where its events come in bursts, each
event brings a Poisson number of others in the same period.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT, EFFECTS, autoregressive, counts_in_strata


def counts(rng: Generator, family: str = "poisson", **shape: Any) -> Checks:
    data = counts_in_strata(rng, **shape)
    fit = clogit.fit("y ~ x + z + C(level) + strata(stratum)", data, family=family)
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`term_tests`, a factor", fit.term_tests().p_value["C(level)"])
    yield size("`joint_test`", fit.joint_test([f"x = {EFFECT}", "z = 0"]).p_value)


def by_name(rng: Generator, family: str, **shape: Any) -> Checks:
    """What assumes independent counts, where they are independent."""
    data = counts_in_strata(rng, **shape)
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, family=family, cluster=False)
    yield first_interval(fit, EFFECT)
    yield coverage("profile interval", fit.contrast("x", method="profile").iloc[0], EFFECT)
    yield size("`term_tests`", fit.term_tests().p_value["z"])


def persistent_shocks(rng: Generator) -> Checks:
    """In 100 strata of 10 rows, the shocks and both covariates are AR(0.7)."""
    x, z, shocks = autoregressive(rng, 0.7, (3, 100, 10))
    y = rng.poisson(5 * np.exp(rng.normal(0, 0.5, (100, 1)) + EFFECT * x + 0.3 * shocks))
    fit = clogit.fit_arrays(y.ravel(), np.c_[x.ravel(), z.ravel()], np.arange(100).repeat(10), family="poisson")
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues.iloc[1])


def crossed(rng: Generator, strata: int, rows: int, sites: int, mean: float) -> Checks:
    """z is a trait of the site. The sites differ in size, unless each has one row of every stratum."""
    stratum, site = np.divmod(np.arange(strata * rows), rows)
    site = site if sites == rows else rng.choice(sites, len(stratum), p=rng.dirichlet(np.full(sites, 3)))
    x, z = rng.normal(size=len(site)), rng.normal(size=sites)[site]
    shocks, slopes = rng.normal(0, [[0.2], [0.1]], (2, sites))[:, site]
    y = rng.poisson(mean * np.exp(rng.normal(0, 0.5, strata)[stratum] + (EFFECT + slopes) * x + shocks))
    data = {"y": y, "x": x, "z": z, "stratum": stratum, "site": site}
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, family="poisson", cluster="site")
    yield first_interval(fit, EFFECT)
    yield size("a trait of the site", fit.pvalues["z"])
    yield size("`joint_test`", fit.joint_test([f"x = {EFFECT}", "z = 0"]).p_value)


def case_series(rng: Generator, people: int, recurrences: float = 0.0, burst: float = 0.0) -> Checks:
    """A year has two ages, a risk window of 21 days and a harmless 42. People differ in their mean `recurrences`."""
    effect, days = rng.choice(EFFECTS), np.array([21, 161, 42, 141])
    rates = days * np.exp(effect * np.array([1, 0, 0, 0]) + [0, 0, 0.3, 0.3])
    events = rng.multinomial(1 + rng.poisson(rng.exponential(recurrences, people)), rates / rates.sum()).ravel()
    columns = {"risk": [1, 0, 0, 0], "harmless": [0, 0, 1, 0], "older": [0, 0, 1, 1], "days": days}
    data = {name: np.tile(values, people) for name, values in columns.items()}
    data |= {"y": events + rng.poisson(burst * events), "person": np.arange(people).repeat(4)}
    fit = clogit.fit("y ~ risk + harmless + older + offset(log(days)) + strata(person)", data, family="poisson")
    yield first_interval(fit, effect)
    yield size("coefficient", fit.pvalues["harmless"])
    yield size("`term_tests`", fit.term_tests().p_value["harmless"])


DESIGNS = [
    *(Design(f"Poisson: {n} strata", partial(counts, strata=n, mean=mean)) for n, mean in ((5, 20), (10, 5), (40, 1))),
    Design("Poisson: 100 strata, mean 1, variance 3", partial(counts, strata=100, mean=1, dispersion=3)),
    Design("Poisson: 100 strata, mean 5, quadratic", partial(counts, strata=100, mean=5, quadratic=0.5)),
    Design("Poisson: 100 strata of 10, AR(0.7)", persistent_shocks),
    *(
        Design(
            f"quasi-Poisson: {strata} strata, mean {mean}, variance 3",
            partial(counts, family="quasipoisson", strata=strata, mean=mean, dispersion=3),
        )
        for strata, mean in ((6, 20), (30, 1))
    ),
    Design("`cluster=False`: Poisson, 40 strata", partial(by_name, family="poisson", strata=40, mean=1)),
    Design(
        "`cluster=False`: quasi-Poisson, 20 strata, mean 20",
        partial(by_name, family="quasipoisson", strata=20, mean=20, dispersion=3),
    ),
    Design("crossed: 10 sites cut 300 pairs", partial(crossed, strata=300, rows=2, sites=10, mean=2)),
    Design("crossed: 40 sites cut 300 sparse triples", partial(crossed, strata=300, rows=3, sites=40, mean=0.5)),
    Design("crossed: 5 sites cut 100 strata of 4", partial(crossed, strata=100, rows=4, sites=5, mean=5)),
    *(
        Design(f"crossed: each of {n} sites cuts all 100 strata", partial(crossed, strata=100, rows=n, sites=n, mean=5))
        for n in (6, 12)
    ),
    Design("crossed: 30 sites cut 600 pairs, mean 20", partial(crossed, strata=600, rows=2, sites=30, mean=20)),
    Design("case series: 20 people, one event each", partial(case_series, people=20), share=6.5),
    Design("case series: 20 people, few recurrences", partial(case_series, people=20, recurrences=0.2), share=2.6),
    Design("case series: 10 people, 3 events each", partial(case_series, people=10, recurrences=2), share=2.6),
    Design("case series: 30 people, bursts", partial(case_series, people=30, recurrences=1, burst=1), share=2.6),
]
