"""Curves pooled over sites.

Each site has two years of deaths, from 20 to 200 a day, and is fitted with its default clusters, 24 months. The log
rate is a parabola in x, whose two coefficients vary between sites, and z has the same effect everywhere. A site's
prediction and attributable fraction are held against that site's own truth.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, size

DAYS = 720
STRATA = np.arange(DAYS) // 30
MEAN, SPREAD = np.array([0.02, 0.03]), np.array([0.02, 0.005])  # of the coefficients of x and its square
FORMULA = "deaths ~ poly(x, 2, raw=True) + poly(z, 3, raw=True) + strata(s)"


def sites(rng: Generator, count: int) -> Checks:
    slopes, fits, numbers = rng.normal(MEAN, SPREAD, (count, 2)), {}, []
    for site, (slope, bend) in enumerate(slopes):
        x, z = rng.normal(size=(2, DAYS))
        excess = slope * x + bend * x**2
        deaths = rng.poisson(20 * 10 ** rng.random() * np.exp(excess + 0.01 * z))
        daily = {"deaths": deaths, "x": x, "z": z, "s": STRATA}
        fits[site] = clogit.fit(FORMULA, daily, family="poisson", threads=1)
        numbers.append((deaths @ -np.expm1(-excess), deaths.sum()))
    pooled, (attributable, deaths) = clogit.meta(fits, "x"), np.array(numbers).T
    yield coverage("`curve`", pooled.curve(2, 0).iloc[0], MEAN @ [2, 4])
    yield coverage("`curve` of a site", pooled.curve(2, 0, site=0).iloc[0], slopes[0] @ [2, 4])
    fractions = pooled.attributable_fraction(0)
    yield coverage("a site's attributable fraction", fractions.loc[0], attributable[0] / deaths[0])
    yield coverage("the total attributable fraction", fractions.loc["total"], attributable.sum() / deaths.sum())
    moderators = {"number": rng.normal(size=count)} | ({"kind": np.resize([*"abc"], count)} if count > 10 else {})
    for name, p_value in clogit.meta(fits, "x", moderators).moderator_tests()["p_value"].items():
        yield size(f"`moderator_tests`, a {name}", p_value)
    alike = clogit.meta(fits, "z")
    yield size("`heterogeneity`", alike.heterogeneity.p_value)
    yield coverage("`curve`, with no heterogeneity", alike.curve(2, 0).iloc[0], 0.02)


DESIGNS = [
    Design("sites: 5", partial(sites, count=5), share=0.4),
    Design("sites: 10", partial(sites, count=10), share=0.25),
    Design("sites: 30", partial(sites, count=30), share=0.15),
]
