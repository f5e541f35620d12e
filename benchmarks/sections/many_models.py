"""Work that fits many models, and the paper's replication."""

import numpy as np
from tables import Figure, figure_table
from timing import best_time, seconds
from workloads import WORKLOADS, equal, fit_seconds

import clogit
from clogit.replication.reproduction import reproduce


def the_paper():
    panel = WORKLOADS["panel"]()
    yield Figure(
        "`panel` with R = 1,000,000",
        fit_seconds(panel, counts=10**6) / fit_seconds(panel, counts=100),
        "x R = 100",
        1.5,
    )
    yield Figure("Table 1, 10,000 runs", best_time(reproduce, 0)[0], "s", 60)


def many_models():
    sparse = clogit.simulate.matched_sets(1000, 1, 4, beta=[0.5] * 10 + [0] * 1990)
    path = seconds(
        lambda: clogit.penalized_path("y ~ . + strata(stratum)", sparse, n_alphas=100, min_alpha_ratio=0.1), 4
    )
    yield Figure("a lasso path of 100 steps, 2,000 covariates", path, "s", 3)
    study, exposures = equal(2000, 5, True, 5), np.random.default_rng(1).normal(size=(10_000, 10_000))
    clogit.scan(study.formula, study.data, exposures[:, :10])
    for test, target in (("wald", 10), ("score", 1)):
        taken = seconds(lambda test=test: clogit.scan(study.formula, study.data, exposures, test=test))
        yield Figure(f'a scan of 10,000 exposures, `test="{test}"`', taken, "s", target)


def measure(peers):
    return figure_table([*the_paper(), *many_models()])
