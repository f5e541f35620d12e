"""The cost of finding infinite estimates, and of their limits."""

import warnings

import numpy as np
from tables import Figure, figure_table
from timing import best_time, seconds
from workloads import WORKLOADS, Workload, equal, fit_seconds

import clogit
from clogit.solve.separation import is_certified


def separation():
    for name in ("sets", "panel"):
        data, terms = workload = WORKLOADS[name]()
        plain = fit_seconds(workload)
        rare = data.y * (np.arange(len(data)) % 40_009 < 5)
        for what, column in (("indicator", rare), ("combination", data.x1 + rare)):
            separated = workload._replace(data=data.assign(z=column), terms=f"{terms} + z")
            yield Figure(f"`{name}` with a rare separating {what}", fit_seconds(separated) / plain, "x the fit", 10)
        complete = workload._replace(data=data.assign(y=_beyond(name, data)))
        yield Figure(f"`{name}` with every row separated by x1 - x2", fit_seconds(complete) / plain, "x the fit", 10)
    for name in ("infert", "sets"):
        workload = WORKLOADS[name]()
        solution = clogit.fit(workload.formula, workload.data).model.solution
        share = seconds(lambda s=solution: is_certified(s.whole, s.optimum), 0.2) / fit_seconds(workload)
        yield Figure(f"the certificate on `{name}`", 100 * share, "% of the fit", 5)


def _beyond(name, data):
    gap = data.x1 - data.x2
    return gap == gap.groupby(data.s).transform("max") if name == "sets" else gap > 0.5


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


def measure(peers):
    with warnings.catch_warnings(action="ignore", category=clogit.SeparationWarning):
        return figure_table([*separation(), *separated_levels(), *many_levels()])
