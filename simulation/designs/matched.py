"""Matched sets.

Covariates are normal, with one log odds ratio of 0.5 or none. The small studies are 15 sets of 1:2 with two binary
covariates, which are often separated. One log odds ratio is 0. The other runs from 0 to 3, or is 2 for the exact and
Firth fits. For RERI, the odds ratios are 2, 3 and 4, which are additive.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT, EFFECTS, one_case_each


def matched(rng: Generator, **shape: int) -> Checks:
    data = clogit.simulate.matched_sets(**shape, beta=[EFFECT, 0, 0], seed=rng)
    fit = clogit.fit("y ~ x1 + x2 + x3 + strata(stratum)", data)
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["x2"])
    yield size("`term_tests`", fit.term_tests().p_value["x2"])
    yield size("`joint_test`", fit.joint_test("x2 = x3 = 0").p_value)
    yield coverage("`contrast`", fit.contrast("x1 - x2").iloc[0], EFFECT)
    yield size("`lr_test`", clogit.lr_test(clogit.fit("y ~ x1 + strata(stratum)", data), fit).p_value)


def no_effects(rng: Generator) -> Checks:
    x, level = rng.normal(size=(60, 3)), rng.integers(4, size=(60, 3))
    fit = clogit.fit("y ~ x + C(level) + strata(stratum)", one_case_each(rng, 0 * x, x=x, level=level))
    for name, p_value in fit.global_tests().p_value.items():
        yield size(f"global {name}", p_value)
    yield size("`term_tests`, a factor", fit.term_tests().p_value["C(level)"])


def spline(rng: Generator) -> Checks:
    x = rng.normal(size=(150, 4))
    fit = clogit.fit("y ~ ns(x, df=3) + strata(stratum)", one_case_each(rng, EFFECT * x, x=x))
    yield coverage("`compare`", fit.compare({"x": 1}, {"x": -1}).iloc[0], 2 * EFFECT)


def small_study(rng: Generator, effect: float) -> dict[str, Any]:
    """Fifteen sets of 1:2 with two binary covariates, which are often separated."""
    x, z = (rng.random((2, 15, 3)) < 0.25).astype(int)
    return one_case_each(rng, effect * x, x=x, z=z)


def small_conditional(rng: Generator) -> Checks:
    effect = rng.choice(EFFECTS)
    fit = clogit.fit("y ~ x + z + strata(stratum)", small_study(rng, effect))
    yield first_interval(fit, effect)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`term_tests`", fit.term_tests().p_value["z"])


def small_exact(rng: Generator) -> Checks:
    data, formula = small_study(rng, 2), "y ~ x + z + strata(stratum)"
    yield coverage("interval", clogit.exact(formula, data, "x").conf_int(), 2)
    yield size("coefficient", clogit.exact(formula, data, "z").p_value)


def small_firth(rng: Generator) -> Checks:
    fit = clogit.fit("y ~ x + z + strata(stratum)", small_study(rng, 2), method="firth")
    yield first_interval(fit, 2)
    yield size("coefficient", fit.pvalues["z"])


def reri(rng: Generator, sets: int) -> Checks:
    """Odds ratios of 2, 3 and 4, which are additive."""
    a, b = (rng.random((2, sets, 3)) < 0.3).astype(int)
    found = clogit.fit("y ~ a*b + strata(stratum)", one_case_each(rng, np.log(1 + a + 2 * b), a=a, b=b)).reri("a", "b")
    yield coverage("interval", found, 0)
    yield size("test", found["p_value"])


DESIGNS = [
    Design("matched: 50 pairs", partial(matched, strata=50, controls=1)),
    Design("matched: 100 sets of 3:5", partial(matched, strata=100, cases=3, controls=5)),
    Design("matched: 60 sets, no effects", no_effects),
    Design("matched: a spline", spline),
    Design("small: conditional", small_conditional, share=13),
    Design("small: exact", small_exact, share=0.5),
    Design("small: Firth", small_firth, share=0.3),
    *(Design(f"RERI: {sets} sets", partial(reri, sets=sets)) for sets in (150, 600)),
]
