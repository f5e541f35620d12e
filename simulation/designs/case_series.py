"""Case series from records.

People are observed for a year, in which their rate rises by 35% at half-time. Each has a course of treatment, with a
ratio of 3 in its first fortnight, 1.5 for the rest of it, and 1 in the washout. Those with no event are left out.
"""

from functools import partial

import numpy as np
from numpy.random import Generator

import clogit
from simulation.checks import Checks, Design, first_interval, size

DAYS = np.arange(365)


def courses(rng: Generator, people: int, rate: float) -> Checks:
    """`rate` is a person's mean number of events in an unexposed year."""
    began = rng.integers(-30, 300, (people, 1))
    stopped = began + rng.integers(10, 120, (people, 1))
    ratios = np.where((began <= DAYS) & (stopped >= DAYS), np.where(began + 14 > DAYS, 3, 1.5), 1)
    rates = rng.gamma(4, rate / 4 / 365, (people, 1)) * np.where(DAYS < 182, 1, 1.35) * ratios
    person, day = np.nonzero(rng.random(rates.shape) < rates)
    records = {"id": person, "start": 0 * day, "end": 0 * day + 364, "event": day}
    records |= {"drug": began[person, 0], "stopped": stopped[person, 0]}
    windows = {"drug": [(0, 13), (14, None)]}
    data = clogit.case_series(
        records, windows=windows, until={"drug": "stopped"}, washout={"drug": [(1, 60)]}, ages=[182], quiet=True
    )
    fit = clogit.fit(data.attrs["formula"], data, family="poisson", threads=1)
    yield first_interval(fit, np.log(3))
    yield size("the washout", fit.pvalues.iloc[2])


DESIGNS = [
    Design("case series: about 100 people, few recurrences", partial(courses, people=600, rate=0.15)),
    Design("case series: about 30 people, many recurrences", partial(courses, people=32, rate=3)),
]
