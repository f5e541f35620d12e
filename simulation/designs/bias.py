"""Many coefficients for the cases.

The interval is that of a coefficient of 1, and the test is that of a coefficient of 0. The other terms are normal, with
coefficients of 0.3 unless the outcome is a count, or are the levels of a factor whose effects have an SD of 0.5.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, size


def outcomes(rng: Generator, predictor: Any, kind: str) -> Any:
    if kind == "sets":
        utility = predictor + rng.gumbel(size=predictor.shape)
        return utility == utility.max(axis=1, keepdims=True)
    predictor = predictor + rng.normal(0, 0.5, (len(predictor), 1))
    return rng.logistic(size=predictor.shape) < predictor if kind == "panel" else rng.poisson(np.exp(predictor - 1.5))


def checks(fit: clogit.FitResult) -> Checks:
    rows = fit.contrast(np.eye(2, len(fit.params)))
    yield coverage("interval", rows.iloc[0], 1)
    yield size("coefficient", rows.p_value.iloc[1])
    yield size("`joint_test` of both", fit.joint_test([f"{fit.params.index[0]} = 1", fit.params.index[1]]).p_value)
    # The second row of `term_tests`, without a refit for each of the other terms.
    yield size("`term_tests`", fit.inference.test(np.eye(2, len(fit.params))[1:], None, None).p_value)


def many_terms(rng: Generator, kind: str, strata: int, rows: int, terms: int) -> Checks:
    x, family = rng.normal(size=(strata, rows, terms)), "poisson" if kind == "counts" else "logit"
    y = outcomes(rng, x @ np.r_[1, 0, np.full(terms - 2, 0.1 if kind == "counts" else 0.3)], kind)
    stratum = np.arange(strata).repeat(rows)
    yield from checks(clogit.fit_arrays(y.ravel(), x.reshape(-1, terms), stratum, family=family, threads=1))


def many_levels(rng: Generator, kind: str, strata: int, rows: int, levels: int) -> Checks:
    (x, z), level = rng.normal(size=(2, strata, rows)), rng.integers(levels, size=(strata, rows))
    columns = {"y": outcomes(rng, x + rng.normal(0, 0.5, levels)[level], kind), "x": x, "z": z, "level": level}
    data = {name: values.ravel() for name, values in columns.items()} | {"stratum": np.arange(strata).repeat(rows)}
    family = "poisson" if kind == "counts" else "logit"
    yield from checks(clogit.fit("y ~ x + z + C(level) + strata(stratum)", data, family=family, threads=1))


DESIGNS = [
    *(
        Design(f"bias: 200 pairs, {n} terms", partial(many_terms, kind="sets", strata=200, rows=2, terms=n), share)
        for n, share in ((5, 1), (10, 1), (20, 3), (40, 1))
    ),
    Design("bias: 50 pairs, 8 terms", partial(many_terms, kind="sets", strata=50, rows=2, terms=8)),
    Design("bias: 80 sets of 1:4, 25 terms", partial(many_terms, kind="sets", strata=80, rows=5, terms=25)),
    *(
        Design(
            f"bias: 1,000 triples, {n} levels", partial(many_levels, kind="sets", strata=1000, rows=3, levels=n), 0.5
        )
        for n in (30, 60, 150)
    ),
    Design("bias: a panel of 100 by 5, 30 terms", partial(many_terms, kind="panel", strata=100, rows=5, terms=30)),
    Design(
        "bias: a panel of 300 by 6, 60 levels", partial(many_levels, kind="panel", strata=300, rows=6, levels=60), 0.5
    ),
    Design(
        "bias: counts in 100 strata of 4, 30 terms", partial(many_terms, kind="counts", strata=100, rows=4, terms=30)
    ),
    Design(
        "bias: counts in 400 strata of 3, 60 levels",
        partial(many_levels, kind="counts", strata=400, rows=3, levels=60),
        0.5,
    ),
]
