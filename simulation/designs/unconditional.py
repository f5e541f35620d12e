"""The unconditional fit.

Its own estimate is biased, and has no default interval or test. Those of the conditional estimate stand beside it. The
panels have a log odds ratio of 0.5, or of 1 where they have 1,000 strata.
"""

from functools import partial

from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, first_interval, size
from simulation.draws import EFFECT


def unconditional_fit(rng: Generator, strata: int, rows: int, effect: float) -> clogit.FitResult:
    data = clogit.simulate.panel(strata, rows, beta=[effect, 0], seed=rng)
    return clogit.fit("y ~ x1 + x2 + strata(stratum)", data, method="unconditional")


def checks(fit: clogit.FitResult, effect: float) -> Checks:
    yield first_interval(fit, effect)
    yield size("coefficient", fit.pvalues["x2"])
    yield size("`term_tests`", fit.term_tests().p_value["x2"])


def own(rng: Generator) -> Checks:
    yield from checks(unconditional_fit(rng, 100, 5, EFFECT), EFFECT)


def beside(rng: Generator, strata: int, rows: int, effect: float = EFFECT) -> Checks:
    yield from checks(unconditional_fit(rng, strata, rows, effect).conditional, effect)


DESIGNS = [
    Design("unconditional: its own estimate", own, share=0.05, has_test=False),
    *(
        Design(f"unconditional: beside it, {n:,} strata of {rows}", partial(beside, strata=n, rows=rows, effect=effect))
        for n, rows, effect in ((100, 2, EFFECT), (20, 10, EFFECT), (1000, 2, 1), (1000, 5, 1))
    ),
]
