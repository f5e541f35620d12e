"""Studies with random coefficients, and their likelihood by enumeration on a grid. It shares no code with clogit."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import optimize, special

GRID = np.linspace(-7, 7, 141)
LOG_PRIOR = -(GRID**2) / 2 - special.logsumexp(-(GRID**2) / 2)


def study(seed, groups, strata, size=3, cases=1, mean=(0.8, -0.5), sd=(0.9, 0.0), slopes=None):
    """Columns g, s, y, then a, b, c, ... The cases have the highest utilities."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(groups, strata, size, len(mean)))
    b = mean + rng.normal(size=(groups, len(mean))) * sd if slopes is None else slopes(rng)
    utility = np.einsum("gsrp,gp->gsr", x, b) + rng.gumbel(size=x.shape[:3])
    y = utility >= np.sort(utility, axis=2)[..., [-cases]]
    frame = pd.DataFrame(x.reshape(-1, len(mean)), columns=list("abcdefhijk")[: len(mean)])
    stratum = np.arange(groups * strata).repeat(size)
    return frame.assign(g=stratum // strata, s=stratum, y=y.ravel().astype(int))


def arrangements(frame, columns):
    """(groups, strata, sets, columns) T(set) - T(observed), for equal groups of equal strata."""
    groups, size, cases = frame.g.nunique(), (frame.s == 0).sum(), frame.y[frame.s == 0].sum()
    x = frame[columns].to_numpy().reshape(groups, -1, size, len(columns))
    observed = (x * frame.y.to_numpy().reshape(groups, -1, size, 1)).sum(axis=2, keepdims=True)
    return x[:, :, list(combinations(range(size), cases))].sum(axis=3) - observed


def log_joint(sets, random, fixed):
    """(groups, grid) for the first column's coefficients `random` on the grid, and the others' `fixed`."""
    eta = sets[..., :1] * random + (sets[..., 1:] @ np.asarray(fixed, float))[..., None]
    return LOG_PRIOR - special.logsumexp(eta, axis=2).sum(axis=1)


def loglik(sets, random, fixed):
    return special.logsumexp(log_joint(sets, random, fixed), axis=1).sum()


def maximum(function, start):
    """The point, the height and the covariance, by differences."""
    point = optimize.minimize(lambda t: -function(t), start, method="BFGS", options={"gtol": 1e-4}).x
    steps = 1e-3 * np.eye(len(point))
    second = [
        [sum(i * j * function(point + i * a + j * b) for i in (1, -1) for j in (1, -1)) / 4e-6 for a in steps]
        for b in steps
    ]
    return point, function(point), np.linalg.inv(-np.array(second))


def loglik_of_two(sets, means, factor, transform=lambda b: b):
    """Both columns are random. `transform` takes them (2, nodes) from the normal scale."""
    u, weights = special.roots_hermitenorm(24)
    b = transform(np.asarray(means)[:, None] + factor @ np.reshape(np.meshgrid(u, u), (2, -1)))
    own = -np.log(np.exp(np.minimum(sets @ b, 500)).sum(axis=2)).sum(axis=1)
    return special.logsumexp(own, b=np.outer(weights, weights).ravel() / (2 * np.pi), axis=1).sum()


def highest(function, start):
    return -optimize.minimize(lambda t: -function(t), start, method="BFGS", options={"gtol": 1e-2}).fun


def likelihood_roots(function, estimate, start, values):
    """At each value of `function`'s first argument, the root of twice the fall of its maximum over the others."""
    top = highest(lambda t: function(*t), [estimate, *start])
    return [np.sqrt(max(0, 2 * (top - highest(lambda t, v=v: function(v, *t), start)))) for v in values]
