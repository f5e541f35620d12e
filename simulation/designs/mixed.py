"""Random coefficients.

Each group's coefficients are drawn from a normal population.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, size
from simulation.draws import EFFECT, one_case_each

SPREAD = 0.4


def draw(rng: Generator, groups: int, strata: int, spread: tuple[float, float]) -> dict[str, Any]:
    """Choices among four. The means are `EFFECT` for a and c, and 0 for b. That of c does not vary."""
    a, b, c = rng.normal(size=(3, groups * strata, 4))
    group = np.arange(groups).repeat(strata)[:, None]
    of_a, of_b = (rng.normal(size=(2, groups)) * np.array(spread)[:, None])[:, group]
    return one_case_each(rng, (EFFECT + of_a) * a + of_b * b + EFFECT * c, a=a, b=b, c=c, group=group)


def means(rng: Generator, groups: int, strata: int, bar: str = "|", reml: bool = False) -> Checks:
    data = draw(rng, groups, strata, (SPREAD, SPREAD))
    fit = clogit.fit(f"y ~ a + b + c + (a + b {bar} group) + strata(stratum)", data, reml=reml, threads=1)
    limits = fit.conf_int()
    yield coverage("mean", limits.loc["a"], EFFECT)
    yield coverage("fixed term", limits.loc["c"], EFFECT)
    yield size("joint test", fit.joint_test([f"a = {EFFECT}", "b"]).p_value)
    yield coverage("SD", fit.random.tidy().iloc[0][["conf_low", "conf_high"]].astype(float), SPREAD)


def no_variance(rng: Generator, groups: int, strata: int) -> Checks:
    data = draw(rng, groups, strata, (0.0, 0.0))
    pooled, mixed = (clogit.fit(f"y ~ {a} + c + strata(stratum)", data, threads=1) for a in ("a", "(a | group)"))
    yield size("lr_test", clogit.lr_test(pooled, mixed).p_value)


DESIGNS = [
    Design("mixed: 6 groups", partial(means, groups=6, strata=100)),
    Design("mixed: 6 groups, independent", partial(means, groups=6, strata=100, bar="||")),
    Design("mixed: 6 groups, REML", partial(means, groups=6, strata=100, reml=True)),
    Design("mixed: 20 groups", partial(means, groups=20, strata=50)),
    Design("mixed: 300 groups", partial(means, groups=300, strata=8), share=0.5),
    Design("mixed: no variance", partial(no_variance, groups=20, strata=30)),
]
