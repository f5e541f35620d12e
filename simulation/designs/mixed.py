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


def means(rng: Generator, groups: int, strata: int, bar: str = "|") -> Checks:
    data = draw(rng, groups, strata, (SPREAD, SPREAD))
    fit = clogit.fit(f"y ~ a + b + c + (a + b {bar} group) + strata(stratum)", data, threads=1)
    limits = fit.conf_int()
    yield coverage("mean", limits.loc["a"], EFFECT)
    yield coverage("fixed term", limits.loc["c"], EFFECT)
    yield size("joint test", fit.joint_test([f"a = {EFFECT}", "b"]).p_value)
    yield coverage("SD", fit.random.tidy().iloc[0][["conf_low", "conf_high"]].astype(float), SPREAD)


def one_slope(rng: Generator, sizes: Any, spread: float = SPREAD, has_trait: bool = False) -> Checks:
    """Groups with these numbers of strata. The trait belongs to the first two groups, and has no effect."""
    group = np.arange(len(sizes)).repeat(sizes)[:, None]
    a = rng.normal(size=(len(group), 3))
    data = one_case_each(
        rng, rng.normal(EFFECT, spread, len(sizes))[group] * a, a=a, group=group, trait=1 * (group < 2)
    )
    fit = clogit.fit(f"y ~ a {'+ a:trait' * has_trait} + (a | group) + strata(stratum)", data, threads=1)
    yield coverage("mean", fit.conf_int().loc["a"], EFFECT)
    yield coverage("SD", fit.random.tidy().iloc[0], spread)
    if has_trait:
        yield size("trait", fit.pvalues["a:trait"])


def taken_as_fixed(rng: Generator) -> Checks:
    """A slope that varies between 20 groups is fitted as fixed, with the groups as clusters."""
    fit = clogit.fit("y ~ b + c + strata(stratum)", draw(rng, 20, 50, (0.0, SPREAD)), cluster="group", threads=1)
    yield size("coefficient", fit.pvalues["b"])


def no_variance(rng: Generator, groups: int, strata: int) -> Checks:
    data = draw(rng, groups, strata, (0.0, 0.0))
    pooled, mixed = (clogit.fit(f"y ~ {a} + c + strata(stratum)", data, threads=1) for a in ("a", "(a | group)"))
    yield size("lr_test", clogit.lr_test(pooled, mixed).p_value)


DESIGNS = [
    Design("mixed: 6 groups", partial(means, groups=6, strata=100)),
    Design("mixed: 6 groups, independent", partial(means, groups=6, strata=100, bar="||")),
    Design("mixed: 20 groups", partial(means, groups=20, strata=50)),
    Design("mixed: 300 groups", partial(means, groups=300, strata=8), share=0.5),
    *(
        Design(
            f"mixed: {n} groups of 10 to 600",
            partial(one_slope, sizes=np.geomspace(10, 600, n).round().astype(int)),
            share,
        )
        for n, share in ((3, 1), (4, 1), (8, 1))
    ),
    Design("mixed: a trait of 2 groups in 6", partial(one_slope, sizes=[100] * 6, has_trait=True)),
    *(Design(f"mixed: 20 groups, an SD of {sd}", partial(one_slope, sizes=[50] * 20, spread=sd)) for sd in (0.05, 0.3)),
    Design("mixed: fitted as fixed, with clusters", taken_as_fixed),
    Design("mixed: no variance", partial(no_variance, groups=20, strata=30)),
]
