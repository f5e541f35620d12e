"""New contrasts of a clustered fit that was saved and loaded.

The file does not hold the clusters. In the last designs, two levels of a factor are common in a few large clusters, and
the reference level is rare but occurs in 40 small ones. So fewer clusters inform the contrast between those two levels
than inform either coefficient.
"""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, coverage, size
from simulation.draws import one_case_each, unequal_clusters


def loaded(fit: clogit.FitResult) -> clogit.FitResult:
    with TemporaryDirectory() as folder:
        fit.save(path := Path(folder) / "fit.json")
        return clogit.load(path)


def unequal(rng: Generator, clusters: int) -> Checks:
    fit = loaded(clogit.fit("y ~ x + z + strata(stratum)", unequal_clusters(rng, clusters), cluster="site"))
    yield coverage("`contrast`", fit.contrast("x - z").iloc[0], 0)
    yield size("`joint_test`", fit.joint_test(["x - z", "x + z"]).p_value)


def narrow_contrast(rng: Generator, large: int) -> Checks:
    site = np.r_[np.arange(40).repeat(3), 40 + np.arange(900) % large][:, None]
    level, x = rng.integers(site >= 40, 3, (len(site), 3)), rng.normal(size=(len(site), 3))
    data = one_case_each(rng, 0 * x, x=x, q=1 * (level == 1), r=1 * (level == 2), site=site)
    fit = loaded(clogit.fit("y ~ q + r + strata(stratum)", data, cluster="site"))
    yield coverage("`contrast`", fit.contrast("q - r").iloc[0], 0)
    yield size("`joint_test`", fit.joint_test(["q - r", "q + r"]).p_value)


DESIGNS = [
    *(Design(f"saved: {n} unequal clusters", partial(unequal, clusters=n)) for n in (5, 15)),
    *(Design(f"saved: a contrast in {n} of {40 + n} clusters", partial(narrow_contrast, large=n)) for n in (2, 4)),
]
