"""Calipers, subgroups and pooled imputations.

Matched sets have one effect in all subgroups, or a covariate that is partly missing and is imputed.
"""

from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, first_interval, size
from simulation.draws import EFFECT, one_case_each


def caliper(rng: Generator) -> Checks:
    """Age raises both the exposure and the hazard."""
    age = rng.uniform(40, 70, 2000)
    x = rng.normal((age - 55) / 10)
    onset = rng.exponential(20 / np.exp(EFFECT * x + (age - 55) / 15))
    cohort = {"time": np.minimum(onset, 1), "event": onset < 1, "x": x, "age": age}
    sets = clogit.nested_case_control(cohort, caliper={"age": 2}, seed=rng, quiet=True)
    yield first_interval(clogit.fit("case ~ x + age + strata(stratum)", sets), EFFECT)


def subgroups(rng: Generator, *, is_matched: bool, clusters: int | None = None) -> Checks:
    """Three subgroups with one effect. Where they vary within sets, they differ in exposure and in risk."""
    group = np.broadcast_to(rng.integers(3, size=(240, 1 if is_matched else 3)), (240, 3))
    x, z = rng.normal(group / 2, size=(2, 240, 3))
    site = np.arange(240)[:, None] % (clusters or 1)
    data = one_case_each(rng, EFFECT * (x + z + group), x=x, z=z, group=group, site=site)
    fit = clogit.fit("y ~ x + z + strata(stratum)", data, cluster="site" if clusters else None)
    found = clogit.subgroups(fit, "x", by="group")
    yield coverage("interval", found.tidy().iloc[0], EFFECT)
    yield size("heterogeneity", found.heterogeneity.p_value)


def imputed(rng: Generator, imputations: int, clusters: int | None = None) -> Checks:
    """Two hundred sets of 1:2 lack 40% of a confounder, which is drawn from its posterior given the outcome."""
    case = np.tile([1, 0, 0], 200)
    covariance = 0.5 + 0.5 * np.eye(3)
    # A normal shift of covariance @ beta in the cases gives the log odds ratios beta.
    values = rng.multivariate_normal(np.zeros(3), covariance, 600) + np.outer(case, covariance @ [EFFECT, EFFECT, 0])
    data = pd.DataFrame(values, columns=["x", "z", "w"]).assign(y=case, stratum=np.arange(600) // 3)
    data["site"], gaps = data.stratum % (clusters or 1), rng.random(600) < 0.3 + 0.3 * case
    predictors, fits = np.column_stack([np.ones(600), case, data.x, data.w]), []
    slopes, [squares], *_ = np.linalg.lstsq(predictors[~gaps], data.z[~gaps])
    root = np.linalg.cholesky(np.linalg.inv(predictors[~gaps].T @ predictors[~gaps]))
    for _ in range(imputations):
        spread = np.sqrt(squares / rng.chisquare((~gaps).sum() - 4))
        draws = rng.normal(predictors @ (slopes + spread * root @ rng.normal(size=4)), spread)
        completed = data.assign(z=np.where(gaps, draws, data.z))
        fits.append(clogit.fit("y ~ z + x + w + strata(stratum)", completed, cluster="site" if clusters else None))
    pooled = clogit.pool(fits)
    yield first_interval(pooled, EFFECT)
    yield coverage("`contrast`", pooled.contrast("z - x").iloc[0], 0)
    yield size("coefficient", pooled.pvalues["w"])
    yield size("`joint_test`", pooled.joint_test([f"z = {EFFECT}", f"x = {EFFECT}", "w = 0"]).p_value)


DESIGNS = [
    Design("nested: a caliper", caliper),
    Design("subgroups: matched on", partial(subgroups, is_matched=True)),
    Design("subgroups: not matched on", partial(subgroups, is_matched=False)),
    Design("subgroups: 12 clusters", partial(subgroups, is_matched=True, clusters=12)),
    Design("pooled: 5 imputations", partial(imputed, imputations=5)),
    Design("pooled: 20 imputations", partial(imputed, imputations=20), share=0.5),
    Design("pooled: 5 imputations, 10 clusters", partial(imputed, imputations=5, clusters=10), share=0.5),
]
