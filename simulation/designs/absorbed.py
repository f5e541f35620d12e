"""Absorbed effects.

A second factor goes with the covariate. Its levels have the given number of rows on average, so thin ones bias the
estimate. Counts are overdispersed, or else each cluster has its own slope of a covariate with no mean effect.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, first_interval, size
from simulation.draws import EFFECT

FORMULA = "y ~ x + z + C(kind) + absorb(f) + strata(s)"


def covariates(rng: Generator, strata: int, rows: int, per_level: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns, and the predictor. Only x and f have effects."""
    total = strata * rows
    f = rng.integers(total // per_level, size=total)
    effect = rng.normal(size=total // per_level)[f] / 2
    x, z = rng.normal(size=total) + effect, rng.normal(size=total)
    data = {"x": x, "z": z, "kind": rng.integers(4, size=total), "f": f, "s": np.arange(strata).repeat(rows)}
    return data, EFFECT * x + effect


def checks(fit: clogit.FitResult) -> Checks:
    yield first_interval(fit, EFFECT)
    yield size("coefficient", fit.pvalues["z"])
    yield size("`joint_test`, a factor", fit.joint_test("C(kind)").p_value)


def choices(rng: Generator, strata: int, per_level: int) -> Checks:
    data, predictor = covariates(rng, strata, 3, per_level)
    utility = (predictor + rng.gumbel(size=len(predictor))).reshape(strata, -1)
    data["y"] = (utility == utility.max(axis=1, keepdims=True)).ravel()
    yield from checks(clogit.fit(FORMULA, data, threads=1))


def panel(rng: Generator, strata: int, per_level: int) -> Checks:
    data, predictor = covariates(rng, strata, 6, per_level)
    data["y"] = predictor + rng.normal(size=strata)[data["s"]] + rng.logistic(size=len(predictor)) > 0
    yield from checks(clogit.fit(FORMULA, data, cluster="s", threads=1))


def counts(rng: Generator, strata: int, per_level: int, rows: int = 6, cluster: str = "s", sd: float = 0.0) -> Checks:
    """`sd` is that of the clusters' slopes of z. Without such slopes, the counts are negative binomial."""
    data, predictor = covariates(rng, strata, rows, per_level)
    data["site"] = data["s"] % 10
    if sd:
        data["z"] = np.sign(data["z"])
        predictor += 2 + sd * rng.normal(size=len(predictor))[data[cluster]] * data["z"]
    data["y"] = rng.poisson(np.exp(predictor) * (1 if sd else rng.gamma(2, 0.5, len(predictor))))
    yield from checks(clogit.fit(FORMULA, data, family="poisson", cluster=cluster, threads=1))


def policy(rng: Generator, treated: int, units: int = 30, periods: int = 8) -> Checks:
    """Some units adopt a policy that has no effect. Each unit's shocks are a random walk."""
    s, t = np.indices((units, periods)).reshape(2, -1)
    shocks = rng.normal(0, 0.1, (units, periods)).cumsum(axis=1).ravel()
    y = rng.poisson(np.exp(3 + rng.normal(size=units)[s] / 2 + np.sin(t) + shocks))
    data = {"y": y, "policy": (s < treated) & (t >= periods // 2), "s": s, "t": t}
    fit = clogit.fit("y ~ policy + absorb(t) + strata(s)", data, family="poisson", threads=1)
    yield size("coefficient", fit.pvalues.iloc[0])


DESIGNS = [
    Design("absorbed: 600 choices of 3, levels of 30", partial(choices, strata=600, per_level=30)),
    Design("absorbed: 600 choices of 3, levels of 10", partial(choices, strata=600, per_level=10), share=0.5),
    Design("absorbed: 10,000 choices of 3, levels of 20", partial(choices, strata=10_000, per_level=20), share=0.15),
    Design("absorbed: a clustered panel, levels of 10", partial(panel, strata=200, per_level=10), share=0.5),
    Design("absorbed: 1,200 counts, levels of 20", partial(counts, strata=200, per_level=20), share=0.5),
    Design("absorbed: 1,200 counts, levels of 3", partial(counts, strata=200, per_level=3), share=0.5),
    Design("absorbed: 30,000 counts, levels of 4", partial(counts, strata=5000, per_level=4), share=0.1),
    Design("absorbed: slopes by stratum, levels of 4", partial(counts, strata=100, per_level=4, rows=12, sd=0.3), 0.5),
    Design(
        "absorbed: slopes in 10 sites, levels of 4",
        partial(counts, strata=200, per_level=4, cluster="site", sd=0.3),
        0.5,
    ),
    Design(
        "absorbed: slopes by level, strata of 4",
        partial(counts, strata=300, per_level=20, rows=4, cluster="f", sd=0.3),
        0.5,
    ),
    Design("absorbed: a policy in 3 of 30 units", partial(policy, treated=3)),
    Design("absorbed: a policy in 1 of 30 units", partial(policy, treated=1), share=0.1, has_test=False),
]
