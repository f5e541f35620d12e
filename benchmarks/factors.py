"""Fits with a large factor, against three fits of the same rows with ten numbers and twenty Cholesky factors.

python benchmarks/factors.py [--widest]
"""

import sys

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky
from workloads import best_time, equal

import clogit

SHAPES = ((100_000, 1_000), (200_000, 300), (1_000_000, 50))  # rows and levels
KINDS = ("sets of 5", "strata of 10, 30% cases", "counts in strata of 5", "sets of 5, sparse `X`")


def seconds(call):
    call()  # it may compile
    return best_time(call, 1.0)[0]


def measure(rows, levels, kind, timed=seconds):
    """Two numbers and a text factor. Returns the fit's time, and the target."""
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
        return clogit.fit("y ~ x1 + x2 + f + strata(s)", data, family=family).bse

    plain, matrix = seconds(lambda: clogit.fit(workload.formula, data, family=family).bse), np.eye(levels) + 1e-3
    return timed(fit), 3 * plain + 20 * timed(lambda: cholesky(matrix))


def show(rows, levels, kind, taken, target):
    print(
        f"| {levels:,} | {rows:,} | {kind} | {taken:.3g} | {target:.3g}{' (missed)' * (taken > target)} |", flush=True
    )


if __name__ == "__main__":
    print("| levels | rows | study | seconds | target, at most |\n|--:|--:|---|--:|--:|")
    for shape in SHAPES:
        for kind in KINDS:
            show(*shape, kind, *measure(*shape, kind))
    if "--widest" in sys.argv:  # about two minutes, and 7 GB
        widest = 1_000_000, 10_000, KINDS[0]
        show(*widest, *measure(*widest, timed=lambda call: best_time(call, 0)[0]))
