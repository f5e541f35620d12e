"""Clusters and the bootstrap.

Clusters differ in size, spread and slope, or are the 50 states of a panel with year effects and a policy in a few
states. The bootstrap's percentile intervals come from 199 replicates.
"""

from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import signal

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT, one_case_each, unequal_clusters


def unequal(rng: Generator, clusters: int) -> Checks:
    fit = clogit.fit("y ~ x + z + strata(stratum)", unequal_clusters(rng, clusters), cluster="site")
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


DESIGNS = [
    *(Design(f"clusters: {n} unequal", partial(unequal, clusters=n)) for n in (5, 10, 30)),
    Design("clusters: policy in 1 of 50", partial(policy, states=1), share=0.05, has_test=False),
    *(Design(f"clusters: policy in {n} of 50", partial(policy, states=n), share=1.5) for n in (2, 3, 4, 5)),
    Design("bootstrap: 10 clusters", partial(bootstrap, sets=200, clusters=10), share=0.01, has_test=False),
    Design("bootstrap: 40 clusters", partial(bootstrap, sets=400, clusters=40), share=0.2),
    Design("bootstrap: 100 sets", partial(bootstrap, sets=100), share=0.2),
]
