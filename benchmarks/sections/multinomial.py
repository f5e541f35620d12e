"""Several outcomes: beside statsmodels, beside the binary fit of the same rows, and in large strata."""

from functools import partial

import numpy as np
import pandas as pd
from tables import Figure, Race, figure_table, race_table
from timing import seconds, timed
from workloads import ROOT

import clogit

TERMS = ["union", "married", "exper"]


def statsmodels(jobs):
    from statsmodels.discrete.conditional_models import ConditionalMNLogit

    model = ConditionalMNLogit(pd.Categorical(jobs.occ).codes, jobs[TERMS].to_numpy(float), groups=jobs.nr.to_numpy())
    return np.asarray(model.fit(start_params=np.zeros(2 * len(TERMS))).params).T.ravel()


def panel(units, periods, outcomes, columns):
    rng = np.random.default_rng(0)
    strata, X = np.arange(units).repeat(periods), rng.normal(size=(units * periods, columns))
    utility = X @ rng.normal(0, 0.3, (columns, outcomes)) + rng.normal(size=(units, outcomes))[strata]
    return np.argmax(utility + rng.gumbel(size=utility.shape), axis=1), X, strata


def fit_seconds(y, X, strata, family="multinomial"):
    return seconds(lambda: clogit.fit_arrays(y, X, strata, family=family).bse)


def measure(peers):
    jobs = pd.read_csv(ROOT / "examples/data/occupations.csv").query("year >= 1984")

    def ours():
        fit = clogit.fit(f"occ ~ {' + '.join(TERMS)} + strata(nr)", jobs, family="multinomial")
        return fit.params, fit.bse

    time, found = timed(ours)
    # Its default BFGS stops 0.003 standard errors short of the maximum. Asking it for more would only slow it down.
    peer = peers.python("statsmodels", partial(statsmodels, jobs)).agreeing(*found, tolerance=1e-2)
    y, X, strata = panel(60_000, 9, 3, 7)
    several, short, long = fit_seconds(y, X, strata), *(fit_seconds(*panel(20, rows, 3, 3)) for rows in (1000, 10_000))
    figures = [
        Figure("60,000 units of 9, 3 outcomes, 7 terms", several, "s"),
        Figure("The same, over the binary fit", several / fit_seconds(y > 0, X, strata, "logit"), "x", 15),
        Figure("20 strata of 10,000, 3 outcomes, 3 terms", long, "s"),
        Figure("The same, over 20 strata of 1,000", long / short, "x", 12),
        Figure("1,000 units of 20, 6 outcomes, 3 terms", fit_seconds(*panel(1000, 20, 6, 3)), "s"),
    ]
    return f"{race_table([Race('Occupations, 1984 to 1987', time, peer, 1000)])}\n\n{figure_table(figures)}"
