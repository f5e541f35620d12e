"""Seeded studies for the benchmarks."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from timing import seconds

import clogit

ROOT = Path(__file__).parent.parent
INFERT = ROOT / "examples" / "data" / "infert.csv"


class Workload(NamedTuple):
    data: pd.DataFrame  # with the outcome y and the stratum label s
    terms: str

    @property
    def formula(self):
        return f"y ~ {self.terms} + strata(s)"


def coefficients(columns, strength=1.5):
    return (np.linspace(-1, 1, columns) if columns > 1 else np.ones(1)) * strength / np.sqrt(columns)


def study(sizes, one_case, columns=10, strength=1.5, seed=0):
    """Rows sorted by stratum, with standard normal covariates. Strata that are not `one_case` have about 30% cases."""
    rng = np.random.default_rng(seed)
    stratum = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(columns, len(stratum)))
    eta = coefficients(columns, strength) @ x
    utility = eta + rng.gumbel(size=len(eta))
    chosen = utility == np.maximum.reduceat(utility, np.cumsum(sizes) - sizes)[stratum]
    y = np.where(np.broadcast_to(one_case, len(sizes))[stratum], chosen, rng.logistic(size=len(eta)) < eta - 1)
    names = [f"x{j + 1}" for j in range(columns)]
    return Workload(
        pd.DataFrame({"y": y.astype(int), "s": stratum, **dict(zip(names, x, strict=True))}), " + ".join(names)
    )


def equal(strata, rows, one_case, columns=10, **options):
    return study(np.full(strata, rows), one_case, columns, **options)


def ragged():
    """A million rows in strata of 2 to 5,000, with a Pareto tail. Half of them have one case."""
    rng = np.random.default_rng(1)
    sizes = np.minimum(2 + 2 * rng.pareto(1.0, 200_000), 5000).astype(int)
    sizes = sizes[np.cumsum(sizes) <= 1_000_000]
    return study(sizes, rng.random(len(sizes)) < 0.5)


def shuffled(*shape):
    data, terms = equal(*shape)
    data = data.sample(frac=1, random_state=0, ignore_index=True)
    return Workload(data.assign(s="id-" + data.s.astype(str)), terms)


def with_factor():
    data, terms = WORKLOADS["sets"]()
    levels = np.array([f"level{k:02}" for k in range(20)])
    return Workload(data.assign(f=levels[np.random.default_rng(1).integers(20, size=len(data))]), f"{terms} + f + f:x1")


def counts():
    """The covariates of `sets`, with Poisson counts of about 2 in each row and an intercept for each stratum."""
    data, terms = WORKLOADS["sets"]()
    rng, x = np.random.default_rng(1), data[terms.split(" + ")].to_numpy()
    intercepts = rng.normal(0, 0.5, data.s.nunique())
    return Workload(data.assign(y=rng.poisson(np.exp(intercepts[data.s] + x @ coefficients(x.shape[1])))), terms)


def infert():
    return Workload(pd.read_csv(INFERT).rename(columns={"case": "y", "stratum": "s"}), "spontaneous + induced")


WORKLOADS = {
    "pairs": partial(equal, 500_000, 2, True, 8),
    "sets": partial(equal, 200_000, 5, True),
    "sets of 7": partial(equal, 120_000, 7, True, 12),
    "steps": partial(equal, 20_000, 51, True),
    "wide": partial(equal, 20_000, 6, True, 80),
    "panel": partial(equal, 100_000, 10, False),
    "panel of 13": partial(equal, 60_000, 13, False, 9),
    "clinics": partial(equal, 1_536, 130, False),
    "regions": partial(equal, 96, 1_300, False),
    "sets, shuffled": partial(shuffled, 200_000, 4, True),
    "panel, shuffled": partial(shuffled, 100_000, 10, False),
    "sets, factor": with_factor,
    "infert": infert,
    "counts": counts,
}


def fit_seconds(workload, **options):
    """From a formula and a frame to standard errors."""
    return seconds(lambda: clogit.fit(workload.formula, workload.data, **options).bse)
