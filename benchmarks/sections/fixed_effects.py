"""The unconditional logit and the Poisson model, beside programs that fit an intercept for each stratum."""

from functools import partial

from tables import Race, race_table
from timing import timed
from workloads import WORKLOADS, infert

import clogit

MODELS = {  # the workload, our options, fixest's family, and the target
    "unconditional logit": ("panel", {"method": "unconditional"}, "logit", 15),
    "Poisson, without clusters": ("counts", {"family": "poisson", "cluster": False}, "poisson", 40),
}


def pyfixest(workload, family):
    import pyfixest

    model = f"y ~ {workload.terms} | s", workload.data
    return (pyfixest.fepois(*model) if family == "poisson" else pyfixest.feglm(*model, family)).coef()


def races(peers, what, name, options, family, target):
    data, terms = workload = WORKLOADS[name]()

    def ours():
        fit = clogit.fit(workload.formula, data, **options)
        return fit.params, fit.bse

    seconds, found = timed(ours)
    for peer in (
        peers.fixest(f"coef(feglm(y ~ {terms} | s, data, '{family}', vcov = 'iid'))", data),
        peers.python("pyfixest", partial(pyfixest, workload, family), partial(pyfixest, infert(), family)),
    ):
        yield Race(f"{what} on `{name}`", seconds, peer.agreeing(*found), target)


def measure(peers):
    return race_table(race for what, model in MODELS.items() for race in races(peers, what, *model))
