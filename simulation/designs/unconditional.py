"""The unconditional fit.

A panel has a log odds ratio of 0.5.
"""

from functools import partial

from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, size
from simulation.draws import EFFECT


def unconditional(rng: Generator, strata: int, rows: int) -> Checks:
    data = clogit.simulate.panel(strata, rows, beta=[EFFECT, 0], seed=rng)
    for label, options in (("", {}), (", clustered", {"cluster": "stratum"})):
        fit = clogit.fit("y ~ x1 + x2 + strata(stratum)", data, method="unconditional", **options)
        yield coverage(f"interval{label}", fit.conf_int().iloc[0], EFFECT)
        yield size(f"coefficient{label}", fit.pvalues["x2"])


DESIGNS = [
    *(
        Design(f"unconditional: {strata} strata of {rows}", partial(unconditional, strata=strata, rows=rows), share=2)
        for strata, rows in ((100, 2), (100, 5), (100, 10), (100, 30), (20, 10), (20, 100), (500, 30))
    ),
]
