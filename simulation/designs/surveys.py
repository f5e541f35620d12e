"""Surveys.

Rows are drawn independently from strata of 60, unless the design's name says otherwise.
In the lettered surveys the effect is 0.5. Where it is 1 in half of the strata and 0 in the rest (B, D and E), the
target is the pairwise fit to the whole population.

| Survey | Drawn more often |
|---|---|
| A | Exposed cases, 3 times. About 400 strata of 6 rows, as in B to D. |
| B | As A, and strata whose effect is 1, 4 times. |
| C | As A, and strata in which exposure and outcome go together, 4 times. |
| D | Exposed cases, twice, and rows of strata whose effect is 1, twice. |
| E | As B, in about 1,200 strata of 2 rows on average. |
| F | As A, and half of the rows, chosen by lot, 10 times. About 400 strata of 3 rows. |
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, first_interval, size
from simulation.draws import EFFECT, one_case_each

STRATUM_SIZE = 60  # in the population


def population(rng: Generator, strata: int, effect_varies: bool) -> tuple[Any, Any, Any]:
    """Outcomes, two covariates, and the half of the strata in which a varying effect is 1, not 0."""
    intercept, responds = rng.normal(-0.5, 1.0, (strata, 1)), rng.random((strata, 1)) < 0.5
    exposed = rng.logistic(size=(strata, STRATUM_SIZE)) < intercept / 2  # so the strata confound
    second = rng.standard_normal(exposed.shape)
    y = rng.logistic(size=exposed.shape) < intercept + (responds if effect_varies else EFFECT) * exposed + 0.8 * second
    return y, np.stack([exposed, second], axis=-1), responds


@cache
def whole_population_fit() -> float:
    """The target where the effect varies, with a standard error of about 0.005."""
    y, x, _ = population(np.random.default_rng(1), 20_000, effect_varies=True)
    strata, census = np.arange(len(y)).repeat(STRATUM_SIZE), clogit.Survey(np.ones(y.size), 1)
    return float(clogit.fit_arrays(y.ravel(), x.reshape(-1, 2), strata, survey=census).params.iloc[0])


def survey(
    rng: Generator,
    strata: int = 400,
    rate: float = 0.21,
    *,
    effect_varies: bool = False,
    exposed_cases: float = 3,
    cases: float = 1,
    responding_strata: float = 1,
    responding_rows: float = 1,
    associated_strata: float = 1,
    thinning: float = 1,
    spread: float = 0,
    psus: int | None = None,
) -> Checks:
    """Draw strata, then rows within them at up to `rate`, each independently with a chance inverse to its weight.

    The options from `exposed_cases` to `thinning` say how many times as often such rows or strata are drawn. Thinning
    picks half of the rows by lot. `spread` is that of a further log-normal weight. `psus` lie in four design strata.
    """
    y, x, responds = population(rng, strata, effect_varies)
    exposed, mean = x[..., 0] == 1, partial(np.mean, axis=1, keepdims=True)
    is_associated = mean(y & exposed) > mean(y) * mean(exposed)
    of_stratum = np.where(responds, 1, responding_strata) * np.where(is_associated, 1, associated_strata)
    weight = np.where(y & exposed, 1, exposed_cases) * np.where(y, 1, cases) * np.where(responds, 1, responding_rows)
    weight = weight * np.where(rng.random(y.shape) < 0.5, 1, thinning) * rng.lognormal(0, spread, y.shape)
    chance = np.minimum(rate / weight, 1)
    drawn = (rng.random((strata, 1)) < 1 / of_stratum) & (rng.random(y.shape) < chance)
    stratum = drawn.nonzero()[0]
    layout = {"psu": stratum % psus, "design_strata": stratum % psus % 4} if psus else {}
    design = clogit.Survey((of_stratum / chance)[drawn], of_stratum[stratum, 0], **layout)
    fit = clogit.fit_arrays(y[drawn], x[drawn], stratum, survey=design)
    yield first_interval(fit, whole_population_fit() if effect_varies else EFFECT)


def unequal_strata(rng: Generator) -> Checks:
    """A hundred strata of 2 to 400 rows, half of whose controls are kept."""
    stratum = np.repeat(np.arange(100), np.geomspace(2, 400, 100).astype(int))
    x = rng.normal(size=len(stratum))
    y = rng.logistic(size=len(x)) < rng.normal(size=100)[stratum] + EFFECT * x
    kept = y | (rng.random(len(y)) < 0.5)
    fit = clogit.fit_arrays(y[kept], x[kept], stratum[kept], survey=clogit.Survey(2 - y[kept], 1))
    yield first_interval(fit, EFFECT)


def weighted_sets(rng: Generator) -> Checks:
    """Whole sets with log-normal weights, in 24 PSUs of 4 design strata."""
    x, z = rng.normal(size=(2, 300, 3))
    psu = np.arange(300)[:, None] % 24
    data = one_case_each(rng, EFFECT * x, x=x, z=z, w=rng.lognormal(size=psu.shape), psu=psu, region=psu % 4)
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, survey=clogit.Survey("w", psu="psu", design_strata="region"))
    yield first_interval(fit, EFFECT)
    yield size("`term_tests`", fit.term_tests().p_value["z"])
    yield size("`joint_test`", fit.joint_test([f"x = {EFFECT}", "z = 0"]).p_value)


DESIGNS = [
    Design("survey: A", survey),
    Design("survey: B", partial(survey, strata=640, effect_varies=True, responding_strata=4)),
    Design("survey: C", partial(survey, strata=500, associated_strata=4)),
    Design("survey: D", partial(survey, rate=0.22, effect_varies=True, exposed_cases=2, responding_rows=2)),
    Design("survey: E", partial(survey, strata=2400, rate=0.05, effect_varies=True, responding_strata=4), share=0.5),
    Design("survey: F", partial(survey, rate=0.2, thinning=10)),
    Design("survey: F, 4,000 strata", partial(survey, strata=4000, rate=0.2, thinning=10), share=0.3),
    Design("survey: log-normal weights", partial(survey, rate=0.1, spread=1.0)),
    Design("survey: controls weigh 100", partial(survey, rate=1.0, exposed_cases=1, cases=100)),
    Design("survey: A in 12 PSUs", partial(survey, psus=12)),
    Design("survey: strata of 2 to 400", unequal_strata, share=0.5),
    Design("survey: weighted sets", weighted_sets),
]
