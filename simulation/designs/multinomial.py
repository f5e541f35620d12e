"""Several outcomes in no order.

Each stratum has an intercept for every outcome, which goes with its mean of x. Only x has an effect, and it is the same
for all the outcomes but the reference. Under clusters the slopes of z vary between clusters, around 0.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT


def checks(fit: clogit.FitResult) -> Checks:
    assert isinstance(fit, clogit.MultinomialResult)
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues[f"{fit.outcomes[-1]}:z"])
    yield size("`term_tests`, across outcomes", fit.term_tests().p_value["z"])
    yield size("`heterogeneity_test`", fit.heterogeneity_test("x").p_value)


def panel(
    rng: Generator, units: int, periods: int, outcomes: int = 3, rarity: float = 0.0, clusters: int = 0
) -> Checks:
    """z is an exposure of 0 and 1. The last outcome's intercepts are lower by `rarity`."""
    stratum, intercepts = np.arange(units).repeat(periods), rng.normal(size=(units, outcomes))
    x, z = rng.normal(size=len(stratum)) + intercepts[stratum, 1], 1.0 * (rng.random(len(stratum)) < 0.3)
    utility = intercepts[stratum] + rng.gumbel(size=(len(stratum), outcomes))
    utility[:, 1:] += EFFECT * x[:, None]
    utility[:, -1] -= rarity
    if clusters:
        utility += z[:, None] * rng.normal(0, 0.4, (clusters, outcomes))[stratum % clusters]
    data = {"y": utility.argmax(axis=1), "x": x, "z": z, "stratum": stratum}
    if data["y"].max() < outcomes - 1:  # the rare outcome never occurred, so nobody would ask about it
        return
    options = {"cluster": stratum % clusters} if clusters else {}
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, family="multinomial", threads=1, **options)
    yield from checks(fit)
    if rarity:
        yield coverage("the rare outcome's interval", fit.conf_int().iloc[-1], 0.0)


def subtypes(rng: Generator, sets: int, rows: int = 3) -> Checks:
    """Each matched set has one case, of one of three subtypes."""
    x, z = rng.normal(size=(2, sets, rows))
    is_case = (EFFECT * x + rng.gumbel(size=x.shape)).argmax(axis=1)[:, None] == np.arange(rows)
    y = is_case * rng.choice([1, 2, 3], (sets, 1), p=[0.5, 0.3, 0.2])
    data = {"y": y.ravel(), "x": x.ravel(), "z": z.ravel(), "stratum": np.arange(sets).repeat(rows)}
    yield from checks(clogit.fit("y ~ x + z + strata(stratum)", data, family="multinomial", threads=1))


def many_terms(rng: Generator, units: int = 80, periods: int = 4, terms: int = 12) -> Checks:
    """So many coefficients bias the estimates, and the default limits must allow for that."""
    stratum, X = np.arange(units).repeat(periods), rng.normal(size=(units * periods, terms))
    utility = rng.normal(size=(units, 3))[stratum] + rng.gumbel(size=(len(X), 3)) + 2 * EFFECT * X[:, :1] * [0, 1, 1]
    yield first_interval(clogit.fit_arrays(utility.argmax(axis=1), X, stratum, family="multinomial"), 2 * EFFECT)


DESIGNS = [
    Design("multinomial: 200 units of 4, 3 outcomes", partial(panel, units=200, periods=4)),
    Design("multinomial: 30 units of 6, 3 outcomes", partial(panel, units=30, periods=6)),
    Design("multinomial: 60 units of 8, 5 outcomes", partial(panel, units=60, periods=8, outcomes=5), share=2),
    Design("multinomial: 4 strata of 70, 3 outcomes", partial(panel, units=4, periods=70), share=0.3),
    Design("multinomial: a rare outcome", partial(panel, units=100, periods=5, rarity=4.5), share=2),
    Design("multinomial: 15 clusters", partial(panel, units=150, periods=5, clusters=15)),
    Design("multinomial: 150 matched sets, 3 subtypes", partial(subtypes, sets=150)),
    Design("multinomial: 24 coefficients for 80 units", many_terms),
]
