"""The power that is planned, against that of the fit.

Each design has the sets that `power` gives for 80%. The column of sizes is the share of fits whose interval leaves out
no effect, and it holds if it is within 2 points of 80%. Correlated sets are sampled from a population.
"""

from functools import cache, partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Check, Checks, Design

POWER = 0.8


@cache
def planned(**design) -> int:
    return clogit.power(**design, power=POWER).sets


def detected(x: np.ndarray, offset: np.ndarray | None = None, **options) -> Check:
    """The first of each set is its case."""
    sets, size = x.shape
    y, strata = np.tile(np.arange(size) == 0, sets) * 1, np.arange(sets).repeat(size)
    low, high = clogit.fit_arrays(y, x.ravel() * 1.0, strata, offset=offset, threads=1, **options).conf_int().iloc[0]
    return Check("power", float(low > 0 or high < 0), level=POWER, is_power=True)


def binary(rng: Generator, odds_ratio: float, exposed: float, controls: int) -> Checks:
    sets = planned(odds_ratio=odds_ratio, exposed=exposed, controls=controls)
    of_cases = odds_ratio * exposed / (1 - exposed + odds_ratio * exposed)
    yield detected(rng.random((sets, controls + 1)) < [of_cases, *[exposed] * controls])


def correlated(rng: Generator, odds_ratio: float = 2.5, a: float = 1.0, b: float = 3.0, controls: int = 3) -> Checks:
    """Prevalence is beta(a, b) between the population's sets, and a case arises in proportion to its risk."""
    of_cases = odds_ratio * a / (odds_ratio * a + b)
    with_exposed, with_unexposed = (a + 1) / (a + b + 1), a / (a + b + 1)
    exposed = of_cases * with_exposed + (1 - of_cases) * with_unexposed
    correlation = (with_exposed - with_unexposed) * np.sqrt(of_cases * (1 - of_cases) / (exposed * (1 - exposed)))
    sets = planned(odds_ratio=odds_ratio, exposed=exposed, controls=controls, correlation=correlation)
    cases = rng.random((sets, 1)) < of_cases
    yield detected(np.hstack([cases, rng.random((sets, controls)) < rng.beta(a + cases, b + 1 - cases)]))


def normal(rng: Generator, odds_ratio: float, sd: float, controls: int) -> Checks:
    x = rng.normal(0, sd, (planned(odds_ratio=odds_ratio, sd=sd, controls=controls), controls + 1))
    x[:, 0] += np.log(odds_ratio) * sd**2
    yield detected(x)


def case_series(rng: Generator, rate_ratio: float, at_risk: float) -> Checks:
    inside = rng.random(planned(rate_ratio=rate_ratio, at_risk=at_risk)) < 1 / (1 + (1 / at_risk - 1) / rate_ratio)
    x = np.column_stack([inside, ~inside])
    yield detected(x, np.log(np.where(x, at_risk, 1 - at_risk)).ravel(), family="poisson")


DESIGNS = [
    Design("power: 20% exposed, 1:4", partial(binary, odds_ratio=2, exposed=0.2, controls=4), share=4),
    Design("power: 2% exposed, 1:2", partial(binary, odds_ratio=5, exposed=0.02, controls=2), share=4),
    Design("power: protective, 1:1", partial(binary, odds_ratio=0.25, exposed=0.3, controls=1), share=4),
    Design("power: correlated, 1:3", correlated, share=4),
    Design("power: normal, 1:4", partial(normal, odds_ratio=1.03, sd=10, controls=4), share=4),
    Design("power: normal, a large effect, 1:2", partial(normal, odds_ratio=4, sd=1, controls=2), share=4),
    Design("power: case series", partial(case_series, rate_ratio=3, at_risk=0.05), share=4),
]
