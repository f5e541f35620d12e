"""Rankings and ordered panels.

Rankings follow Gumbel utilities. They are full, or the best few with covariates missing at random, or have a slope for
each person. The panels' intercepts go with the covariate, and their outcomes are cut into 5 or 11 levels.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT

FORMULA = "y ~ x + z + C(kind) + strata(stratum)"


def covariates(rng: Generator, strata: int, rows: int) -> dict[str, np.ndarray]:
    """Only x has an effect."""
    x, z = rng.normal(size=(2, strata * rows))
    return {"x": x, "z": z, "kind": rng.integers(3, size=len(x)), "stratum": np.arange(strata).repeat(rows)}


def checks(fit: clogit.FitResult) -> Checks:
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`term_tests`, a factor", fit.term_tests().p_value["C(kind)"])


def rankings(rng: Generator, people: int, items: int, ranked: int, lost: float = 0.0) -> Checks:
    """Each person ranks the best few. A share of the items then loses its covariate."""
    data = covariates(rng, people, items)
    utility = (EFFECT * data["x"] + rng.gumbel(size=people * items)).reshape(people, items)
    data["y"] = np.minimum((-utility).argsort().argsort().ravel(), ranked) + 1
    data["x"][rng.random(people * items) < lost] = np.nan
    fit = clogit.fit(FORMULA, data, family="ranked")
    yield from checks(fit)
    yield coverage("profile interval", fit.contrast("x", method="profile").iloc[0], EFFECT)


def random_rankings(rng: Generator, people: int = 100, items: int = 6) -> Checks:
    data = covariates(rng, people, items)
    slopes = rng.normal(EFFECT, 0.7, people).repeat(items)
    utility = (slopes * data["x"] + rng.gumbel(size=people * items)).reshape(people, items)
    data["y"] = (-utility).argsort().argsort().ravel() + 1
    fit = clogit.fit("y ~ x + z + (x | stratum) + strata(stratum)", data, family="ranked")
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["z"])


def ordered(rng: Generator, strata: int, rows: int, levels: int) -> Checks:
    """Each stratum's intercept goes with its mean of x."""
    data, intercepts = covariates(rng, strata, rows), rng.normal(size=strata).repeat(rows)
    data["x"] += intercepts
    latent = intercepts + EFFECT * data["x"] + rng.logistic(size=strata * rows)
    data["y"] = np.digitize(latent, np.linspace(-2.5, 2.5, levels - 1))
    yield from checks(clogit.fit(FORMULA, data, family="ordered"))


DESIGNS = [
    Design("ranked: 30 full rankings of 5", partial(rankings, people=30, items=5, ranked=5)),
    Design("ranked: the best 3 of 10, a fifth missing", partial(rankings, people=100, items=10, ranked=3, lost=0.2)),
    Design("ranked: random slopes, 100 people", random_rankings, share=0.3),
    Design("ordered: 200 strata of 4, 5 levels", partial(ordered, strata=200, rows=4, levels=5)),
    Design("ordered: 30 strata of 4, 11 levels", partial(ordered, strata=30, rows=4, levels=11)),
    Design("ordered: 10 strata of 8, 5 levels", partial(ordered, strata=10, rows=8, levels=5)),
    Design("ordered: 5 strata of 20, 5 levels", partial(ordered, strata=5, rows=20, levels=5)),
]
