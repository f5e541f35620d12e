"""Fits with a large factor, against three fits of the same rows with ten numbers and twenty Cholesky factors."""

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky
from tables import Figure, figure_table
from timing import best_time, seconds
from workloads import equal, fit_seconds

import clogit

SHAPES = ((100_000, 1_000), (200_000, 300), (1_000_000, 50))  # rows and levels
KINDS = ("sets of 5", "strata of 10, 30% cases", "counts in strata of 5", "sets of 5, sparse `X`")


def figure(rows, levels, kind, timed=seconds):
    """Two numbers and a text factor."""
    rng, size = np.random.default_rng(1), 10 if "cases" in kind else 5
    data, _ = workload = equal(rows // size, size, "sets" in kind)
    codes, family = rng.integers(levels, size=rows), "poisson" if "counts" in kind else "logit"
    data["f"] = np.array([f"level{k:04}" for k in range(levels)])[codes]
    if family == "poisson":
        data["y"] = rng.poisson(np.exp(0.3 * data.x1))
    indicators = sparse.csr_array((np.ones(rows), (np.arange(rows), codes)))[:, 1:]
    X = sparse.hstack([sparse.csr_array(data[["x1", "x2"]].to_numpy()), indicators], format="csr")

    def fit():
        if "sparse" in kind:
            return clogit.fit_arrays(data.y, X, data.s).bse
        return clogit.fit("y ~ x1 + x2 + f + strata(s)", data, family=family, cluster=False).bse

    plain, matrix = fit_seconds(workload, family=family, cluster=False), np.eye(levels) + 1e-3
    target = float(f"{3 * plain + 20 * timed(lambda: cholesky(matrix)):.3g}")
    return Figure(f"{levels:,} levels, {rows:,} rows, {kind}", timed(fit), "s", target)


def measure(peers):
    figures = [figure(*shape, kind) for shape in SHAPES for kind in KINDS]
    widest = figure(1_000_000, 10_000, KINDS[0], lambda call: best_time(call, 0)[0])  # two minutes, and 7 GB
    return figure_table([*figures, widest])
