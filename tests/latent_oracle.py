"""Small latent-class studies, and their likelihood by enumeration, with derivatives by differences."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import gammaln, log_softmax, logsumexp

BETAS = [[1.2, -0.6], [-0.8, -1.5]]
FORMULA = "y ~ (x + price | g) + w + strata(s)"
TERMS = ["x", "price", "w"]


def study(seed=0, groups=80, strata=6, rows=3, betas=BETAS, outcome="choice"):
    """The trait z raises the chance of the last class. The classes share the coefficient of w."""
    rng = np.random.default_rng(seed)
    z, betas = rng.normal(size=groups), np.array(betas, float)
    own = (np.outer(z - 0.5, np.arange(len(betas)) == len(betas) - 1) + rng.gumbel(size=(groups, len(betas)))).argmax(1)
    x = rng.normal(size=(groups, strata, rows, 3))
    eta = np.einsum("gsrp,gp->gsr", x[..., :2], betas[own]) + 0.4 * x[..., 2]
    rank = (-eta - rng.gumbel(size=eta.shape)).argsort(2).argsort(2) + 1
    y = {"choice": rank == 1, "two": rank <= 2, "rank": rank, "count": rng.poisson(np.exp(eta.clip(max=3)))}[outcome]
    g = np.arange(groups).repeat(strata * rows)
    columns = {"g": g, "s": np.arange(len(g)) // rows, "alternative": np.arange(len(g)) % rows, "z": z[g], "k": own[g]}
    return pd.DataFrame(x.reshape(-1, 3), columns=TERMS).assign(y=y.ravel().astype(int), **columns)


def split(theta, classes=2):
    """Each class's x and price, then w, then the intercept and z of each class's log odds against the first."""
    own, shared, membership = np.split(theta, [2 * classes, 2 * classes + 1])
    beta = np.column_stack([own.reshape(classes, 2), shared.repeat(classes)])
    return beta, np.pad(membership.reshape(classes - 1, -1), ((1, 0), (0, 0)))


def theta_of(fit):
    table, coefficients = fit.classes.tidy(), fit.classes.coefficients
    membership = table.estimate[table.kind == "membership"]
    return np.concatenate(
        [coefficients.loc[["x", "price"]].T.to_numpy().ravel(), [coefficients.loc["w", 1]], membership]
    )


def log_priors(data, gamma):
    z = data.groupby("g").z.first().to_numpy()
    return log_softmax(np.column_stack([np.ones(len(z)), z])[:, : gamma.shape[1]] @ gamma.T, axis=1)


def predictors(data, beta):
    """(classes, strata, rows)."""
    offset = data["o"].to_numpy() if "o" in data else 0
    return (beta @ data[TERMS].to_numpy().T + offset).reshape(len(beta), data.s.nunique(), -1)


def log_joint(data, theta, outcome="choice"):
    """(groups, classes)."""
    beta, gamma = split(theta)
    eta = predictors(data, beta)
    y = data.y.to_numpy().reshape(eta.shape[1:])
    if outcome == "rank":
        ordered = np.take_along_axis(eta, y.argsort(1)[None], axis=2)
        logs = sum(ordered[..., j] - logsumexp(ordered[..., j:], axis=2) for j in range(y.shape[1]))
    elif outcome == "two":
        pairs = np.array([eta[..., i] + eta[..., j] for i, j in combinations(range(y.shape[1]), 2)])
        logs = (eta * y).sum(2) - logsumexp(pairs, axis=0)
    else:
        logs = (log_softmax(eta, axis=2) * y).sum(2) + gammaln(y.sum(1) + 1) - gammaln(y + 1).sum(1)
    return logs.reshape(len(beta), data.g.nunique(), -1).sum(2).T + log_priors(data, gamma)


def group_logliks(data, theta, outcome="choice"):
    return logsumexp(log_joint(data, theta, outcome), axis=1)


def jacobian(function, theta, step=1e-4):
    return np.stack([(function(theta + h) - function(theta - h)) / (2 * step) for h in step * np.eye(len(theta))], -1)


def covariance(loglik, theta):
    return np.linalg.inv(-jacobian(lambda at: jacobian(loglik, at), theta))
