"""The targets that need no peer. Run this file with the names of some groups to measure only those."""

import subprocess
import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pyarrow.parquet
from workloads import INFERT, WORKLOADS, Workload, best_time, equal, ragged

import clogit
from clogit.io.export import write_table
from clogit.io.frames import open_table
from clogit.replication.reproduction import reproduce
from clogit.solve.separation import is_certified
from clogit.threads import thread_count


class Figure(NamedTuple):
    what: str
    value: float
    unit: str
    target: float

    @property
    def is_met(self):
        return self.value <= self.target


def seconds(call, budget=1.5):
    call()  # it may compile
    return best_time(call, budget)[0]


def fit_seconds(workload, **options):
    return seconds(lambda: clogit.fit(workload.formula, workload.data, **options).bse)


def peak_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def process_seconds(*command):
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 6)


def shapes():
    panel = fit_seconds(WORKLOADS["panel"]())
    for what, workload in {
        "a million rows in 10 strata": equal(10, 100_000, False),
        "a million rows in one stratum": equal(1, 1_000_000, False),
        "ragged strata of 2 to 5,000, a million rows": ragged(),
    }.items():
        yield Figure(what, fit_seconds(workload) / panel, "x `panel`", 3)
    for name, strata, rows, one_case in (("sets", 200_000, 5, True), ("panel", 100_000, 10, False)):
        large = equal(10 * strata, rows, one_case)
        yield Figure(
            f"10 million rows of `{name}`", fit_seconds(large) / fit_seconds(WORKLOADS[name]()), "x a million", 11
        )
        extra = peak_bytes(lambda large=large: clogit.fit(large.formula, large.data))
        yield Figure("its extra memory", extra / (80 * len(large.data)), "x the design", 1.3)


def small_fits():
    workload = WORKLOADS["infert"]()
    y, x, s = (workload.data[columns].to_numpy() for columns in ("y", ["spontaneous", "induced"], "s"))
    yield Figure("infert from a formula", 1e3 * fit_seconds(workload), "ms", 0.5)
    yield Figure("infert from arrays", 1e3 * seconds(lambda: clogit.fit_arrays(y, x, s).bse), "ms", 0.15)
    command = process_seconds(
        Path(sys.executable).with_name("clogit"), "fit", INFERT, "case ~ induced + strata(stratum)"
    )
    imports = process_seconds(sys.executable, "-c", "import click, numba, pandas, scipy.linalg, scipy.special")
    yield Figure(
        f"`clogit fit` on infert, less {imports:.2f} s to import the libraries it uses", command - imports, "s", 0.4
    )


def separation():
    for name in ("sets", "panel"):
        data, terms = workload = WORKLOADS[name]()
        plain = fit_seconds(workload)
        rare = data.y * (np.arange(len(data)) % 40_009 < 5)
        for what, column in (("indicator", rare), ("combination", data.x1 + rare)):
            separated = workload._replace(data=data.assign(z=column), terms=f"{terms} + z")
            with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
                yield Figure(f"`{name}` with a rare separating {what}", fit_seconds(separated) / plain, "x the fit", 10)
        complete = workload._replace(data=data.assign(y=_beyond(name, data)))
        with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
            yield Figure(
                f"`{name}` with every row separated by x1 - x2", fit_seconds(complete) / plain, "x the fit", 10
            )
    for name in ("infert", "sets"):
        workload = WORKLOADS[name]()
        solution = clogit.fit(workload.formula, workload.data).model.solution
        share = seconds(lambda s=solution: is_certified(s.whole, s.optimum), 0.2) / fit_seconds(workload)
        yield Figure(f"the certificate on `{name}`", 100 * share, "% of the fit", 5)


def _beyond(name, data):
    gap = data.x1 - data.x2
    return gap == gap.groupby(data.s).transform("max") if name == "sets" else gap > 0.5


def files():
    data, terms = workload = WORKLOADS["sets"]()
    short, rng = data.round(4), np.random.default_rng(0)
    texts = short.assign(s="id-" + short.s.astype(str), x10=rng.choice(["never", "former", "current"], len(data)))
    gaps = short.assign(**{name: short[name].mask(rng.random(len(data)) < 0.01) for name in ("x1", "x2", "x3")})

    def as_csv(frame, **style):
        return partial(pl.from_pandas(frame).write_csv, **style)

    semicolons = partial(
        pyarrow.csv.read_csv,
        parse_options=pyarrow.csv.ParseOptions(delimiter=";"),
        convert_options=pyarrow.csv.ConvertOptions(decimal_point=","),
    )
    with TemporaryDirectory() as folder:
        path = Path(folder, "study")
        for what, write, read in (
            ("CSV of four decimals", as_csv(short), pyarrow.csv.read_csv),
            ("CSV of 17 digits", as_csv(data), pyarrow.csv.read_csv),
            ("CSV with quoted labels and a factor", as_csv(texts, quote_style="non_numeric"), pyarrow.csv.read_csv),
            ("CSV with missing values", as_csv(gaps, null_value="NA"), pyarrow.csv.read_csv),
            ("CSV with decimal commas", as_csv(short, separator=";", decimal_comma=True), semicolons),
            ("Parquet file", data.to_parquet, pyarrow.parquet.read_table),
            ("Parquet file with text labels and a factor", texts.to_parquet, pyarrow.parquet.read_table),
        ):
            write(path)
            least = seconds(partial(read, path)) + fit_seconds(Workload(read(path).to_pandas(), terms))
            taken = fit_seconds(workload._replace(data=path))
            yield Figure(f"a fit of a million-row {what}", taken / least, "x pyarrow's read and a frame's fit", 1.25)
        genotypes = pd.DataFrame(rng.integers(3, size=(10_000, 5_000), dtype=np.int8)).add_prefix("g")
        as_csv(genotypes)(path)
        taken = seconds(lambda: open_table(path, None, threads=thread_count(None)), 3)
        yield Figure("reading a CSV of 10,000 rows and 5,000 integer columns", taken, "s", 1.5)


def after_the_fit():
    for name in ("sets", "panel"):
        yield from _after_the_fit(name, WORKLOADS[name]())


def _after_the_fit(name, workload):
    plain, fit = fit_seconds(workload), clogit.fit(workload.formula, workload.data)
    for what, taken, target in (
        (
            "a fit with `cluster=`",
            fit_seconds(workload._replace(data=workload.data.assign(g=workload.data.s // 10)), cluster="g"),
            1.4,
        ),
        ("`predict`", seconds(fit.predict), 1),
        ("`influence`", seconds(fit.influence), 2),
        ("`concordance`", seconds(fit.concordance), 1),
        ("Firth's estimates", fit_seconds(workload, method="firth"), 4),
        ("`term_tests`", seconds(fit.term_tests), 6),
        # A level that changes each time, since a fit remembers its intervals.
        ("ten profile intervals", seconds(lambda: fit.conf_int(np.random.uniform(0.049, 0.05), "profile")), 30),
    ):
        yield Figure(f"{what} on `{name}`", taken / plain, "x the fit", target)


def many_clusters():
    workload = WORKLOADS["sets"]()
    taken = seconds(lambda: clogit.fit(workload.formula, workload.data, cluster="s").tidy())
    yield Figure(
        "a fit and its `tidy()` on `sets`, with 200,000 clusters", taken / fit_seconds(workload), "x the fit", 3
    )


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
    with warnings.catch_warnings(action="ignore", category=clogit.StudyWarning):
        taken = seconds(lambda: clogit.case_crossover(events, air, **options))
        yield Figure("`case_crossover`, a million events, three lags", taken, "s", 2)
        taken = seconds(lambda: clogit.nested_case_control(cohort, entry="entry", match="sex", quiet=True))
        yield Figure("`nested_case_control`, a cohort of a million", taken, "s", 2)
        built = clogit.case_crossover(events[:230_000], air, **options)
    with TemporaryDirectory() as folder:
        path = Path(folder, "strata.csv")
        least = seconds(partial(pyarrow.csv.write_csv, pyarrow.table(built), path))
        taken = seconds(lambda: write_table(built, path))
        yield Figure("writing a million rows of built strata as CSV", taken / least, "x pyarrow's writer", 2)


GROUPS = (
    shapes,
    small_fits,
    separation,
    files,
    after_the_fit,
    many_clusters,
    the_paper,
    many_models,
    builders,
)

if __name__ == "__main__":
    for group in GROUPS:
        if group.__name__ in sys.argv or len(sys.argv) == 1:
            for figure in group():
                print(
                    f"{figure.what}: {figure.value:.3g} {figure.unit} (target {figure.target})",
                    "" if figure.is_met else "MISSED",
                )
