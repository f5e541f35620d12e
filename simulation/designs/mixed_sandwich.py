"""Random coefficients with a sandwich.

Coefficients are partly shared within clusters, or groups are sampled by their coefficient, or counts are overdispersed.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage
from simulation.draws import EFFECT, one_case_each

SPREAD = 0.5
FORMULA = "y ~ a + c + (a | group) + strata(stratum)"


def intervals(fit: Any) -> Checks:
    limits = fit.conf_int()
    yield coverage("mean", limits.loc["a"], EFFECT)
    yield coverage("fixed term", limits.loc["c"], EFFECT)
    yield coverage("SD", fit.random.tidy().iloc[0][["conf_low", "conf_high"]].astype(float), SPREAD)


def choices(rng: Generator, slopes: Any, strata: int, **by_group: Any) -> dict[str, Any]:
    (a, c), group = rng.normal(size=(2, len(slopes) * strata, 3)), np.arange(len(slopes)).repeat(strata)[:, None]
    columns = {name: values[group] for name, values in by_group.items()}
    return one_case_each(rng, slopes[group] * a + EFFECT * c, a=a, c=c, group=group, **columns)


def clustered(rng: Generator, clusters: int, each: int) -> Checks:
    """Half of the variance is between clusters."""
    cluster = np.arange(clusters).repeat(each)
    slopes = EFFECT + SPREAD * (rng.normal(size=clusters)[cluster] + rng.normal(size=len(cluster))) / np.sqrt(2)
    yield from intervals(clogit.fit(FORMULA, choices(rng, slopes, 12, site=cluster), cluster="site", threads=1))


def sampled(rng: Generator, population: int) -> Checks:
    """A group with a slope above the mean has a quarter of the chance of being drawn."""
    slopes = rng.normal(EFFECT, SPREAD, population)
    weights = np.where(slopes > EFFECT, 4.0, 1.0)
    drawn = rng.random(population) < 1 / weights
    data = choices(rng, slopes[drawn], 10, w=weights[drawn])
    yield from intervals(clogit.fit(FORMULA, data, survey=clogit.Survey("w"), threads=1))


def counts(rng: Generator, groups: int, strata: int, is_quadratic: bool = False, family: str = "poisson") -> Checks:
    """The variance is three times the mean or, if `is_quadratic`, the mean plus half its square."""
    (a, c), group = rng.normal(size=(2, groups * strata, 4)), np.arange(groups).repeat(strata)[:, None]
    mean = 3 * np.exp(rng.normal(EFFECT, SPREAD, groups)[group] * a + EFFECT * c)
    y = rng.poisson(rng.gamma(2, mean / 2) if is_quadratic else rng.gamma(mean / 2, 2))
    columns = {"y": y, "a": a, "c": c, "group": group, "stratum": np.arange(len(a))[:, None]}
    data = {name: np.broadcast_to(values, a.shape).ravel() for name, values in columns.items()}
    yield from intervals(clogit.fit(FORMULA, data, family=family, threads=1))


DESIGNS = [
    Design("mixed sandwich: 12 clusters of 5 groups", partial(clustered, clusters=12, each=5), share=0.4),
    Design("mixed sandwich: survey of 100 groups", partial(sampled, population=160), share=0.4),
    Design("mixed sandwich: counts, 6 groups", partial(counts, groups=6, strata=30), share=0.4),
    Design("mixed sandwich: counts, 30 groups of 4 strata", partial(counts, groups=30, strata=4), share=0.4),
    Design(
        "mixed sandwich: negative binomial, 20 groups",
        partial(counts, groups=20, strata=10, is_quadratic=True),
        share=0.4,
    ),
    Design(
        "mixed sandwich: quasi-Poisson, 20 groups",
        partial(counts, groups=20, strata=5, family="quasipoisson"),
        share=0.4,
    ),
]
