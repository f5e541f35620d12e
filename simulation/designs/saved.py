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


def narrow_contrast(rng: Generator, large: int, levels: int = 3) -> Checks:
    """The levels after the first three occur in the small clusters."""
    site = np.r_[np.arange(40).repeat(levels), 40 + np.arange(900) % large][:, None]
    level = rng.integers(site >= 40, np.where(site >= 40, 3, levels), (len(site), 3))
    data = one_case_each(rng, 0.0 * level, level=level, site=site)
    fit = loaded(clogit.fit("y ~ C(level) + strata(stratum)", data, cluster="site"))
    first, second = np.eye(2, levels - 1)
    yield coverage("`contrast`", fit.contrast(first - second).iloc[0], 0)
    yield size("`joint_test`", fit.joint_test([first - second, first + second]).p_value)


DESIGNS = [
    *(Design(f"saved: {n} unequal clusters", partial(unequal, clusters=n), share=0.5) for n in (5, 15)),
    *(Design(f"saved: a contrast in {n} of {40 + n} clusters", partial(narrow_contrast, large=n)) for n in (2, 4)),
    Design("saved: a contrast in 3 of 43 clusters, 6 levels", partial(narrow_contrast, large=3, levels=6)),
]
