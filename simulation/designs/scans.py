"""Scans.

For counts, the exposures are in 5% of 500 rows, and each exposure is a run. For the logit, one member is exposed in
each of 5, 10, ..., 100 sets of 1:20. Every outcome is enumerated there, so the mean size is exact.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import stats

import clogit
from simulation.checks import Checks, Design, size
from simulation.draws import counts_in_strata


def scan_of_counts(rng: Generator, family: str, **shape: Any) -> Checks:
    """Fifty exposures with no effect, each in about one row in twenty."""
    data = counts_in_strata(rng, 100, **shape)
    exposures = (rng.random((len(data["y"]), 50)) < 0.05).astype(float)
    for p_value in clogit.scan("y ~ x + strata(stratum)", data, exposures, family=family, threads=1).p_value:
        yield size("at 0.05", p_value)
        yield size("at 1e-3", p_value, 1e-3)


def rare_exposures(_: Generator, **options: str) -> Checks:
    """One member is exposed in each of 5, 10, ..., 100 sets of 1:20, so the exposed cases are binomial."""
    all_sets = range(5, 101, 5)
    for sets in all_sets:
        stratum, member = np.divmod(np.arange(21 * sets), 21)
        exposed_cases = np.arange(sets + 1)
        exposures = (member[:, None] == (stratum[:, None] >= exposed_cases)).astype(float)
        found = clogit.scan("y ~ strata(stratum)", {"y": member == 0, "stratum": stratum}, exposures, **options)
        for p_value, chance in zip(found.p_value, stats.binom.pmf(exposed_cases, sets, 1 / 21), strict=True):
            for label, level in (("0.05", 0.05), ("1e-4", 1e-4), ("5e-8", 5e-8)):
                yield size(f"at {label}", p_value, level, chance)


DESIGNS = [
    Design("scan: Poisson", partial(scan_of_counts, family="poisson", mean=1), share=0.4),
    Design("scan: quasi-Poisson", partial(scan_of_counts, family="quasipoisson", mean=20, dispersion=3), share=0.4),
    Design(
        "scan: sparse and overdispersed", partial(scan_of_counts, family="poisson", mean=1, dispersion=3), share=0.4
    ),
    Design("scan: rare exposures", rare_exposures, is_enumerated=True),
    Design("scan: rare exposures, score", partial(rare_exposures, test="score"), is_enumerated=True),
]
