"""Latent classes: the whole default search beside ten starts of lcl-choice, and how it grows with the people."""

from functools import partial

import pandas as pd
from tables import Figure, Race, figure_table, race_table
from timing import peak_bytes, seconds, timed
from workloads import ROOT

import clogit

TERMS = "pf + cl + loc + wk + tod + seas"
SAME_MAXIMUM = 0.01  # of log-likelihood. EM stops a little short


def fit(data, classes):
    return clogit.fit(f"y ~ ({TERMS} | group) + strata(stratum)", data, classes=classes)


def lcl_choice(data, classes):
    import lcl

    ids = lcl.ChoiceIds(alt="alternative", case="stratum", panel="group", choice="y")
    model = lcl.LCLSpec(ids=ids, utility_formula=f"y ~ {TERMS}", classes=classes)
    data = data.assign(alternative=data.groupby("stratum").cumcount())
    return [float(lcl.fit(data, model, options=lcl.Options(fit=lcl.FitOptions(starts=10))).em_res.unconditional_loglik)]


def copies(data, times):
    strata, groups = data.stratum.max(), data.group.max()
    return pd.concat(
        data.assign(stratum=data.stratum + k * strata, group=data.group + k * groups) for k in range(times)
    )


def measure(peers):
    data = pd.read_csv(ROOT / "tests" / "datasets" / "mixed" / "electricity.csv")
    ours, found = timed(partial(fit, data, 5))
    call = partial(lcl_choice, data, 5)
    theirs = peers.python("lcl-choice", call, warm_up=call).agreeing([found.llf], [SAME_MAXIMUM], 1)
    small, large = (partial(fit, copies(data, times), 3) for times in (2, 20))
    growth = [
        Figure("the time for 10 times the people, with 3 classes", seconds(large) / seconds(small), "x", 12),
        Figure("the memory for 10 times the people", peak_bytes(large) / peak_bytes(small), "x", 12),
    ]
    return f"{race_table([Race('Electricity, 5 classes', ours, theirs, 5)])}\n\n{figure_table(growth)}"
