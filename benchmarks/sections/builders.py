"""Building strata from events and cohorts."""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow.csv
import pyarrow.parquet
from tables import Figure, figure_table
from timing import seconds

import clogit
from clogit.io.export import write_table


def builders():
    rng, million = np.random.default_rng(0), 1_000_000
    days = pd.date_range("2010-01-01", "2019-12-31")
    air = pd.DataFrame({"site": np.repeat(np.arange(100), len(days)), "date": np.tile(days, 100)})
    events = air.sample(million, replace=True, random_state=0, ignore_index=True)
    air["ozone"] = rng.normal(size=len(air))
    cohort = pd.DataFrame(
        {"entry": rng.random(million), "event": rng.random(million) < 0.1, "sex": rng.integers(2, size=million)}
    )
    cohort["time"] = cohort.entry + rng.exponential(size=million)
    options = {"site": "site", "lags": [0, 1, 2], "period": (days[0], days[-1]), "quiet": True}
    taken = seconds(lambda: clogit.case_crossover(events, air, **options))
    yield Figure("`case_crossover`, a million events, three lags", taken, "s", 2)
    taken = seconds(lambda: clogit.nested_case_control(cohort, entry="entry", match="sex", quiet=True))
    yield Figure("`nested_case_control`, a cohort of a million", taken, "s", 2)
    built = clogit.case_crossover(events[:230_000], air, **options)
    with TemporaryDirectory() as folder:
        path = Path(folder, "strata.csv")
        least = seconds(partial(pyarrow.csv.write_csv, pyarrow.table(built), path))
        taken = seconds(lambda: write_table(built, path))
        yield Figure("writing a million rows of built strata as CSV", taken / least, "x pyarrow's writer")


def calipers():
    """A cohort of a million, of whom one in twenty becomes a case."""
    rng, people = np.random.default_rng(0), 1_000_000
    entry = rng.uniform(0, 5, people)
    columns = {"entry": entry, "exit": entry + rng.exponential(10, people), "event": rng.random(people) < 0.05}
    columns |= {"sex": rng.integers(2, size=people), "age": rng.uniform(40, 70, people)}
    cohort = pd.DataFrame(columns | {"day": rng.integers(1826, size=people), "x": rng.normal(size=people)})
    for design, options in {"all enter together": {}, "late entry, by sex": {"entry": "entry", "match": "sex"}}.items():
        build = partial(clogit.nested_case_control, cohort, time="exit", quiet=True, **options)
        plain = seconds(build)
        for what, caliper in {"one caliper": {"age": 2}, "two calipers": {"age": 2, "day": 30}}.items():
            yield Figure(f"{what}, {design}", seconds(partial(build, caliper=caliper)) / plain, "x no caliper")


def measure(peers):
    with warnings.catch_warnings(action="ignore", category=clogit.StudyWarning):
        return figure_table([*builders(), *calipers()])
