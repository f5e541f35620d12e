"""The clustered variance, with each term's degrees of freedom: beside fixest, and in fits without clusters."""

import numpy as np
from tables import Figure, Race, figure_table, race_table
from timing import peak_bytes, seconds, timed
from workloads import WORKLOADS, Workload, equal, fit_seconds

import clogit

SIMILAR_ERRORS = 0.02  # relative. fixest's sandwich lacks CR2's adjustment, which is small with so many clusters


def with_factor(rows, levels, family):
    """Two numbers and a factor, in strata of 5."""
    (data, terms), rng = equal(rows // 5, 5, True, 2), np.random.default_rng(1)
    data["f"] = rng.integers(levels, size=rows)
    if family == "poisson":
        effects = rng.normal(0, 0.5, levels)[data.f] + rng.normal(0, 0.5, rows // 5)[data.s]
        data["y"] = rng.poisson(np.exp(0.3 * data.x1 + effects))
    return Workload(data, f"{terms} + C(f)")


def summarised(workload, **options):
    """Up to the summary of the numbers, whose estimates and errors it returns."""
    numbers = [term for term in workload.terms.split(" + ") if term in workload.data]
    fit = clogit.fit(workload.formula, workload.data, **options)
    fit.summary(terms=numbers)
    return fit.contrast(numbers)[["estimate", "std_error"]].to_numpy().T


def to_errors(workload, **options):
    fit = clogit.fit(workload.formula, workload.data, **options)
    return np.array([fit.params, fit.bse])


def beside_fixest(peers, what, workload, work, target):
    ours, found = timed(lambda: work(workload, family="poisson"))
    model = f"y ~ {workload.terms} | s".replace(" + C(f) |", " | f +")
    call = f"fit <- fepois({model}, data, cluster = ~s, ssc = ssc(K.adj = FALSE)); c(coef(fit), se(fit))"
    tolerances = [1e-3 * found[1], SIMILAR_ERRORS * found[1]]
    return Race(what, ours, peers.fixest(call, workload.data).agreeing(found, tolerances, 1), target)


def in_plain_fits():
    def tidy(workload, cluster):
        return seconds(lambda: clogit.fit(workload.formula, workload.data, cluster=cluster).tidy())

    for name in ("sets", "panel"):
        workload = WORKLOADS[name]()
        plain, workload.data["g"] = fit_seconds(workload), workload.data.s // 10
        yield Figure(f"`{name}` in clusters of 10 strata", fit_seconds(workload, cluster="g") / plain, "x the fit", 1.4)
    sets, panel = WORKLOADS["sets"](), equal(20_000, 10, False, 72)
    yield Figure("`sets` in 200,000 clusters, with `tidy()`", tidy(sets, "s") / fit_seconds(sets), "x the fit", 3)
    what = "a panel of 20,000 x 10 with 72 columns, by unit, with `tidy()`"
    yield Figure(what, tidy(panel, "s") / fit_seconds(panel), "x the fit", 5)


def wide_models():
    workload = with_factor(100_000, 500, "logit")
    workload.data["g"] = workload.data.s % 1000
    what = "100,000 rows of sets with 500 levels, in 1,000 clusters, to the numbers' summary"
    yield Figure(what, seconds(lambda: summarised(workload, cluster="g")), "s")
    data = equal(12_000, 5, True, 1).data
    data["g"] = data.s % 600
    size = peak_bytes(lambda: clogit.fit("y ~ x1:C(g) + strata(s)", data, cluster="g").tidy())
    yield Figure("the memory for a slope in each of 600 clusters, on 60,000 rows", size / 1e6, "MB")


def measure(peers):
    races = [
        beside_fixest(peers, "`counts`, to standard errors", WORKLOADS["counts"](), to_errors, 40),
        beside_fixest(
            peers, "200,000 counts with 300 levels, to the summary", with_factor(200_000, 300, "poisson"), summarised, 3
        ),
    ]
    return f"{race_table(races)}\n\n{figure_table([*in_plain_fits(), *wide_models()])}"
