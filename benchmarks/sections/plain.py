"""The plain fit beside the other programs that maximise the same likelihood."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from tables import table
from timing import timed
from workloads import WORKLOADS, fit_seconds, infert

import clogit

PEERS = ("R clogit", "PyPI survival", "R clogistic", "statsmodels")
SLOW_PEERS_ON = ("sets", "panel", "infert")  # the last two peers are never the fastest, and take minutes
# Peers order a factor's columns differently, so the estimates and the errors are each compared in rising order.
SORTED_IN_R = "c(sort(coef(fit)), sort(sqrt(diag(vcov(fit)))))"

measured = {}  # for the chart: our seconds and the peers' timings, by workload


def pypi_survival(workload):
    import survival

    fit = survival.clogit(workload.formula, workload.data)
    return np.sort([fit.coefficients, np.sqrt(np.diag(fit.var))])


def statsmodels(workload):
    from statsmodels.discrete.conditional_models import ConditionalLogit

    fit = ConditionalLogit.from_formula(f"y ~ 0 + {workload.terms}", workload.data, groups="s").fit(method="newton")
    return np.sort([fit.params, fit.bse])


def clogit_values(workload):
    fit = clogit.fit(workload.formula, workload.data)
    return np.sort([fit.params, fit.bse])


def row(peers, name):
    data, terms = workload = WORKLOADS[name]()
    (ours, values), one_thread = timed(partial(clogit_values, workload)), fit_seconds(workload, threads=1)
    calls = {
        "R clogit": partial(peers.r, "survival", f"fit <- clogit({workload.formula}, data); {SORTED_IN_R}", data),
        "PyPI survival": partial(peers.python, "survival", *(partial(pypi_survival, w) for w in (workload, infert()))),
        "R clogistic": partial(peers.r, "Epi", f"fit <- clogistic(y ~ {terms}, s, data); {SORTED_IN_R}", data),
        "statsmodels": partial(peers.python, "statsmodels", *(partial(statsmodels, w) for w in (workload, infert()))),
    }
    against = ["PyPI survival"] if "," in name else PEERS if name in SLOW_PEERS_ON else PEERS[:2]
    errors = [np.full(values.shape[1], values[1].min()), values[1]]
    timings = {peer: calls[peer]().agreeing(values, errors) for peer in against}
    gaps = [each.gap(values, errors) for each in timings.values() if each.status == "done"]
    measured[name], strata = (ours, timings), data.s.nunique()
    return [
        name,
        f"{strata:,} x {len(data) / strata:,.0f}",
        f"{ours:.3g}",
        f"{one_thread:.3g} ({one_thread / ours:.2f}x)",
        *(timings[peer].cell(ours) if peer in timings else "" for peer in PEERS),
        f"{max(gaps):.0e}" if gaps else "",
    ]


def measure(peers):
    header = ["workload", "strata x rows", "clogit", "one thread", *PEERS, "largest gap"]
    return table(header, [row(peers, name) for name in WORKLOADS if name != "counts"])


def draw(folder):
    names = [name for name in measured if "," not in name and name != "infert"]
    figure = Figure((7, 3.4), layout="constrained")
    ax, places = figure.add_subplot(), np.arange(len(names))
    ax.scatter([measured[name][0] for name in names], places, color="black", label="clogit", zorder=3)
    for k, peer in enumerate(PEERS[:2]):
        timings, shifted = [measured[name][1][peer] for name in names], places + 0.14 * (k - 0.5)
        times, is_stopped = np.array([t.seconds for t in timings]), np.array([t.status == "stopped" for t in timings])
        ax.scatter(times[~is_stopped], shifted[~is_stopped], color=f"C{k}", label=peer)
        ax.scatter(times[is_stopped], shifted[is_stopped], color=f"C{k}", marker=">")
    ax.set(xscale="log", xlabel="Seconds for a whole fit (an arrow: stopped there)")
    ax.set_yticks(places, names)
    ax.invert_yaxis()
    ax.grid(axis="x", alpha=0.3)
    ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=1, handletextpad=0.1)
    figure.savefig(folder / "speed.png", dpi=130)
