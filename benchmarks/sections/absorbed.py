"""A second set of effects in a model of counts. Each program clusters on the strata."""

from functools import partial

import numpy as np
import pandas as pd
from tables import Figure, Race, figure_table, race_table
from timing import best_time, peak_bytes, timed

import clogit

FIRMS = "n ~ x + absorb(f) + strata(s)"
TRADE = "Euros ~ log(dist_km) + absorb(Destination, Year, Product) + strata(Origin, Year, Product)"


def firms(strata, levels):
    """Strata of six rows. The second factor confounds x."""
    rng, rows = np.random.default_rng(0), 6 * strata
    data = pd.DataFrame({"s": np.arange(strata).repeat(6), "f": rng.integers(levels, size=rows)})
    effect = rng.normal(size=levels)[data.f] / 2
    data["x"] = rng.normal(size=rows) + effect
    return data.assign(n=rng.poisson(np.exp(0.3 * data.x + effect + rng.normal(size=strata)[data.s] / 2)))


def ours(formula, data):
    fit = clogit.fit(formula, data, family="poisson")
    return fit.params, fit.bse


def pyfixest(data):
    import pyfixest

    return pyfixest.fepois("n ~ x | s + f", data, vcov={"CRV1": "s"}).coef()


def races(peers):
    data, what = firms(66_667, 5_000), "400,000 counts, with 5,000 levels"
    seconds, found = timed(partial(ours, FIRMS, data))
    yield Race(what, seconds, peers.fixest("coef(fepois(n ~ x | s + f, data, cluster = ~s))", data).agreeing(*found), 4)
    peer = peers.python("pyfixest", partial(pyfixest, data), partial(pyfixest, firms(100, 10)))
    yield Race(what, seconds, peer.agreeing(*found), 10)

    columns = ["Destination", "Origin", "Product", "Year", "dist_km", "Euros"]
    read = peers.r("fixest", "c(data.matrix(trade))", firms(1, 1), "data(trade, package = 'fixest')")
    if read.values is not None:
        data = pd.DataFrame(read.values.reshape(len(columns), -1).T, columns=columns)
        data = data.astype(dict.fromkeys(columns[:4], int))
        seconds, found = timed(partial(ours, TRADE, data))
        model = "Euros ~ log(dist_km) | Origin^Year^Product + Destination^Year^Product"
        peer = peers.fixest(f"coef(fepois({model}, data, vcov = 'cluster'))", data)
        yield Race("fixest's `trade` data", seconds, peer.agreeing(*found), 2)


def measure(peers):
    table, call = race_table(races(peers)), partial(ours, FIRMS, firms(1_000_000, 1_000_000))
    figures = [
        Figure("6 million counts, with a million levels", best_time(call, 0)[0], "s"),
        Figure("Their peak memory", peak_bytes(call) / 1e9, "GB"),
    ]
    return f"{table}\n\n{figure_table(figures)}"
