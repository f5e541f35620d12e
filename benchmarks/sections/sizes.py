"""The plain fit on very large, ragged and very small studies."""

import sys
from pathlib import Path

from tables import Figure, figure_table
from timing import peak_bytes, process, seconds
from workloads import INFERT, WORKLOADS, equal, fit_seconds, ragged

import clogit


def shapes():
    panel = fit_seconds(WORKLOADS["panel"]())
    for what, workload in {
        "a million rows in 10 strata": equal(10, 100_000, False),
        "a million rows in one stratum": equal(1, 1_000_000, False),
        "ragged strata of 2 to 5,000, a million rows": ragged(),
    }.items():
        yield Figure(what, fit_seconds(workload) / panel, "x `panel`")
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
    yield Figure("infert from a formula", 1e3 * fit_seconds(workload), "ms")
    yield Figure("infert from arrays", 1e3 * seconds(lambda: clogit.fit_arrays(y, x, s).bse), "ms")
    command = seconds(
        process(Path(sys.executable).with_name("clogit"), "fit", INFERT, "case ~ induced + strata(stratum)"), 6
    )
    imports = seconds(process(sys.executable, "-c", "import click, numba, pandas, scipy.linalg, scipy.special"), 6)
    what = f"`clogit fit` on infert, whose libraries take {imports:.2f} s to import"
    yield Figure(what, command, "s", round(imports + 0.4, 2))


def measure(peers):
    return figure_table([*shapes(), *small_fits()])
