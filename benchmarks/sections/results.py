"""What follows a fit, in fits of the same rows."""

from functools import partial

import numpy as np
from tables import Figure, figure_table
from timing import best_time, seconds
from workloads import WORKLOADS, equal, fit_seconds

import clogit


def after_the_fit():
    for name in ("sets", "panel"):
        yield from _after_the_fit(name, WORKLOADS[name]())


def _after_the_fit(name, workload):
    refit = partial(clogit.fit, workload.formula, workload.data)
    plain, fit = fit_seconds(workload), refit()
    loss, eta = clogit.Loss(workload.data.y, workload.data.s), fit.predict(kind="linear").to_numpy()
    for what, taken, target in (
        ("a call of `Loss`", seconds(partial(loss, eta)), 0.5),
        ("`predict`", seconds(fit.predict), 1),
        ("`influence`", seconds(fit.influence), 2),
        ("`concordance`", seconds(fit.concordance), None),
        ("`cross_validate`", seconds(partial(clogit.cross_validate, fit)), None),
        ("Firth's estimates", fit_seconds(workload, method="firth"), None),
        ("`term_tests`", seconds(lambda: refit().term_tests()) - plain, 6),  # a fit remembers its tests
        # A level that changes each time, since a fit remembers its intervals.
        ("ten profile intervals", seconds(lambda: fit.conf_int(np.random.uniform(0.049, 0.05), "profile")), 30),
    ):
        yield Figure(f"{what} on `{name}`", taken / plain, "x the fit", target)


def firth():
    for what, workload in {"sets": equal(2000, 6, True, 80), "panel": equal(1000, 10, False, 80)}.items():
        taken = fit_seconds(workload, method="firth")
        fit = partial(clogit.fit, workload.formula, workload.data, method="firth")
        ratio = best_time(lambda fit=fit: fit().summary())[0] / taken - 1
        yield Figure(f"Firth's `summary()` at 80 columns of `{what}`", ratio, "x Firth's fit")
    tiny = equal(6, 3, True, 3)
    taken = seconds(lambda: clogit.fit(tiny.formula, tiny.data, method="firth").conf_int())
    yield Figure("Firth's limits for three terms in six sets", taken, "s")


def measure(peers):
    return figure_table([*after_the_fit(), *firth()])
