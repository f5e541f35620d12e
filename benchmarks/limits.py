"""The cost of separation, profile limits and Firth's fit. Give the names of some groups to measure only those."""

import sys
import warnings

import numpy as np
from targets import Figure, fit_seconds, seconds, separation
from workloads import Workload, best_time, equal

import clogit


def with_levels(rows, levels, separated, kind="sets", first=1, always=0):
    """Two numbers and a factor, whose `separated` levels from `first` on are never chosen, but for `always` of them."""
    data, terms = equal(rows // 10, 10, False, 2) if kind == "panel" else equal(rows // 5, 5, True, 2)
    rng = np.random.default_rng(1)
    if kind == "counts":
        data["y"] = rng.poisson(np.exp(0.5 * data.x1 - 1))
    level, others = rng.integers(levels, size=rows), np.r_[:first, first + separated : levels]
    is_wrong = (first <= level) & (level < first + separated) & ((data.y > 0) != (level < first + always))
    level[is_wrong] = rng.choice(others, is_wrong.sum())
    return Workload(data.assign(f=level), f"{terms} + C(f)")


def summary_seconds(workload, **options):
    return best_time(lambda: clogit.fit(workload.formula, workload.data, **options).summary(), 1.5)[0]


def separated_levels():
    for rows, levels, separated, kind, first in (
        (200_000, 300, 32, "sets", 1),
        (100_000, 1000, 129, "sets", 1),
        (100_000, 1000, 129, "sets", 0),
        (100_000, 1000, 129, "panel", 1),
        (100_000, 1000, 129, "counts", 1),
    ):
        what = f"{separated} separated levels of {levels:,} in `{kind}`{', with the reference' * (not first)}"
        workload, family = with_levels(rows, levels, separated, kind, first), "poisson" if kind == "counts" else "logit"
        plain, taken = (fit_seconds(each, family=family) for each in (with_levels(rows, levels, 0, kind), workload))
        yield Figure(f"the fit with {what}", taken / plain, "x the fit without", 10)
        yield Figure("it and its `summary()`", summary_seconds(workload, family=family) / taken, "x the fit", 10)


def many_levels():
    workload = with_levels(200_000, 5000, 1000)
    taken, fit = best_time(lambda: clogit.fit(workload.formula, workload.data), 0)
    yield Figure(
        f"`summary()` with 1,000 separated levels of 5,000, whose fit takes {taken:.1f} s",
        best_time(fit.summary, 0)[0] / taken,
        "x the fit",
        10,
    )


def firth():
    for what, workload in {"sets": equal(2000, 6, True, 80), "panel": equal(1000, 10, False, 80)}.items():
        taken = fit_seconds(workload, method="firth")
        ratio = summary_seconds(workload, method="firth") / taken - 1
        yield Figure(f"Firth's `summary()` at 80 columns of `{what}`", ratio, "x Firth's fit", 40)
    tiny = equal(6, 3, True, 3)
    taken = seconds(lambda: clogit.fit(tiny.formula, tiny.data, method="firth").conf_int())
    yield Figure("Firth's limits for three terms in six sets", taken, "s", 0.1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", clogit.SeparationWarning)
    for group in (separated_levels, many_levels, firth, separation):
        if group.__name__ in sys.argv or len(sys.argv) == 1:
            for figure in group():
                print(
                    f"{figure.what}: {figure.value:.3g} {figure.unit} (target {figure.target})",
                    "" if figure.is_met else "MISSED",
                )
