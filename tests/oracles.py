"""Slow, direct computations from the definitions, which share no code with the package."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, linprog, minimize
from scipy.special import expit, fdtrc, log_expit, logsumexp


class Moments(NamedTuple):
    loglik: float
    score: np.ndarray
    information: np.ndarray
    probabilities: np.ndarray
    deviations: np.ndarray  # T - E T for each case set
    chances: np.ndarray


def enumerate_stratum(X, y, beta, offset=0.0, counts=1):
    counts, y = np.broadcast_to(counts, len(y)).astype(int), np.asarray(y, int)
    row = np.repeat(np.arange(len(y)), counts)
    sets = np.array([np.bincount(row[list(s)], minlength=len(y)) for s in combinations(range(len(row)), counts @ y)])
    log_weight = (sets - counts * y) @ (X @ beta + offset)
    chance = np.exp(log_weight - logsumexp(log_weight))
    gaps = (sets - counts * y) @ X
    e = gaps - chance @ gaps
    return Moments(-logsumexp(log_weight), -chance @ gaps, (e.T * chance) @ e, chance @ sets / counts, e, chance)


def enumerate_strata(y, X, strata, beta, offset=0.0, counts=1):
    """The moments of each stratum that has a case and a control, by label."""
    offset, counts = np.broadcast_to(offset, len(y)), np.broadcast_to(counts, len(y))
    groups = {label: strata == label for label in np.unique(strata)}
    return {
        label: enumerate_stratum(X[rows], y[rows], beta, offset[rows], counts[rows])
        for label, rows in groups.items()
        if 0 < y[rows].sum() < rows.sum()
    }


def enumerated(y, X, strata, beta, offset=0.0, counts=1):
    """Log-likelihood, score and information."""
    parts = enumerate_strata(y, X, strata, beta, offset, counts).values()
    return tuple(sum(part[k] for part in parts) for k in range(3))


def recursion(X, y, beta):
    """The same three for one large stratum, adding one row at a time in extended precision."""
    X = X.astype(np.longdouble)
    k, p, eta = int(y.sum()), X.shape[1], X @ beta
    log_sum = np.full(k + 1, -1e30, np.longdouble)
    log_sum[0] = 0
    mean, covariance = np.zeros((k + 1, p), np.longdouble), np.zeros((k + 1, p, p), np.longdouble)
    for x, e in zip(X, eta, strict=True):
        joined = np.logaddexp(log_sum[1:], log_sum[:-1] + e)
        share = 1 / (1 + np.exp(np.clip(log_sum[1:] - log_sum[:-1] - e, -5000, 5000)))
        gap, s = mean[:-1] + x - mean[1:], share[:, None, None]
        covariance[1:] = (1 - s) * covariance[1:] + s * covariance[:-1] + s * (1 - s) * gap[:, :, None] * gap[:, None]
        mean[1:] += share[:, None] * gap
        log_sum[1:] = joined
    return float(eta @ y - log_sum[k]), (y @ X - mean[k]).astype(float), covariance[k].astype(float)


def saddle_point(eta, y, counts=1):
    return brentq(lambda t: np.sum(counts * (expit(eta + t) - y)), -eta.max() - 50, 50 - eta.min(), xtol=1e-14)


def dummy_logistic(y, X, strata, counts=1):
    """Ordinary logistic regression with a dummy for each stratum: coefficients, covariance, log-likelihood."""
    design = np.column_stack([X, strata[:, None] == np.unique(strata)])
    coefficients = np.zeros(design.shape[1])
    for _ in range(30):
        p = expit(design @ coefficients)
        information = (design.T * (counts * p * (1 - p))) @ design
        coefficients += np.linalg.solve(information, design.T @ (counts * (y - p)))
    return coefficients, np.linalg.inv(information), np.sum(counts * log_expit((2 * y - 1) * (design @ coefficients)))


def direct_maximum(function, start):
    """The place and height of a maximum, by a search that uses no derivative."""
    options = {"xatol": 1e-9, "fatol": 1e-13, "maxiter": 5000}
    found = minimize(lambda b: -function(b), start, method="Nelder-Mead", options=options)
    return found.x, -found.fun


def separation_verdict(y, X, strata):
    """From all case-control pairs: "finite", "inf", "-inf" or "undetermined" for each column."""
    pairs = [X[i] - X[j] for i in np.flatnonzero(y == 1) for j in np.flatnonzero((y == 0) & (strata == strata[i]))]

    def can_go(direction):
        return -linprog(-direction, -np.array(pairs), np.zeros(len(pairs)), bounds=(-1, 1)).fun > 1e-7

    names = {(False, False): "finite", (True, False): "inf", (False, True): "-inf", (True, True): "undetermined"}
    return [names[can_go(unit), can_go(-unit)] for unit in np.eye(X.shape[1])]


def random_study(rng, strata=12, sizes=(2, 7), columns=3, one_case=False):
    """Shuffled rows in which every stratum has a case and a control."""
    lengths = rng.integers(sizes[0], sizes[1] + 1, strata)
    y = np.concatenate([np.arange(n) < (1 if one_case else rng.integers(1, n)) for n in lengths]).astype(int)
    X = rng.normal(size=(len(y), columns)) + 0.4 * y[:, None]
    order = rng.permutation(len(y))
    return y[order], X[order], np.repeat(np.arange(strata), lengths)[order]


def hotelling_df(covariances):
    """From (clusters, m, clusters, m) the covariances of the clusters' adjusted scores."""
    m = covariances.shape[1]
    p = np.linalg.inv(np.einsum("csct->st", covariances)) @ covariances.swapaxes(1, 2)
    return m * (m + 1) / (np.einsum("cdst,cdts->", p, p) + (np.einsum("cdss->cd", p) ** 2).sum())


class Sandwich:
    """Equations (20) and (21) as they are written, from each cluster's score, information and working variance."""

    def __init__(self, scores, informations, working=None, design=None):
        scores, informations = np.array(scores), np.array(informations)
        self.informations = informations
        self.working = informations if working is None else np.array(working)
        self.design = np.zeros(len(scores), int) if design is None else np.array(design)
        root = np.linalg.inv(np.linalg.cholesky(informations.sum(axis=0)))
        self.breads = []
        for information in informations:
            rest, axes = np.linalg.eigh(np.eye(len(root)) - root @ information @ root.T)
            factors = [each**-0.5 if each > 1e-8 else 0 for each in rest]
            self.breads.append(root.T @ axes @ np.diag(factors) @ axes.T @ root)
        self.covariance = 0
        for z, bread, h in zip(scores, self.breads, self.design, strict=True):
            t, k = bread @ (z - scores[self.design == h].mean(axis=0)), np.sum(self.design == h)
            self.covariance += (1 - 1 / len(scores)) * k / (k - 1) * np.outer(t, t)

    def df(self, contrasts):
        """Cluster c's centred residual score is linear in all the true scores, by `effects[c, :, e]` for that of e."""
        a, clusters = np.atleast_2d(contrasts), len(self.design)
        same = self.design[:, None] == self.design
        k = same.sum(axis=1)
        centring, u = np.eye(clusters) - same / k, a @ np.array(self.breads) * np.sqrt(k / (k - 1))[:, None, None]
        fitted = np.tensordot(centring, self.informations, 1) @ np.linalg.inv(self.informations.sum(axis=0))
        effects = centring[:, None, :, None] * u[:, :, None] - (u @ fitted)[:, :, None]
        flat = effects.reshape(clusters * len(a), -1)
        weighted = (effects.reshape(len(flat), clusters, -1).swapaxes(0, 1) @ self.working).swapaxes(0, 1)
        return hotelling_df((weighted.reshape(flat.shape) @ flat.T).reshape(clusters, len(a), clusters, len(a)))

    def p_value(self, contrasts, beta):
        m, df, gaps = len(contrasts), self.df(contrasts), contrasts @ np.asarray(beta)
        wald = gaps @ np.linalg.solve(contrasts @ self.covariance @ contrasts.T, gaps)
        return fdtrc(m, df - m + 1, wald * (df - m + 1) / (df * m))


class PoissonSandwich(Sandwich):
    """CR2 of the Poisson regression with an intercept for each stratum, from its whole hat matrix."""

    def __init__(self, y, X, strata, beta, cluster, offset=0.0):
        y, X, dummies = np.asarray(y), np.asarray(X, float), np.asarray(strata)[:, None] == np.unique(strata)
        rate = np.exp(X @ np.asarray(beta) + np.asarray(offset))
        mean = rate * (dummies @ (y @ dummies / (rate @ dummies)))
        y, X, dummies, cluster, mean = (np.asarray(each)[mean > 0] for each in (y, X, dummies, cluster, mean))
        design = np.c_[X, dummies[:, dummies.any(axis=0)]] * np.sqrt(mean)[:, None]
        solver = np.linalg.pinv(design)
        self.rest, self.rows = np.eye(len(y)) - design @ solver, cluster == np.unique(cluster)[:, None]
        self.adjusted = solver[: X.shape[1]]
        for rows in self.rows:
            values, axes = np.linalg.eigh(self.rest[np.ix_(rows, rows)])
            inverse_root = axes * [each**-0.5 if each > 1e-8 else 0 for each in values] @ axes.T
            self.adjusted[:, rows] = self.adjusted[:, rows] @ inverse_root
        residuals, cells = (y - mean) / np.sqrt(mean), self.rows.astype(int) @ dummies > 0
        for rows, own in zip(self.rows, cells, strict=True):
            cut = np.flatnonzero(own & (cells.sum(axis=0) > 1))
            for s in cut if len(cut) > 1 else []:  # a large share of an intercept is corrected a second time
                cell = rows & dummies[:, s]
                if (share := mean[cell].sum() / (mean @ dummies[:, s])) > 1 / 8:
                    unit = np.sqrt(mean[cell] / mean[cell].sum())
                    residuals[cell] += ((1 - share) ** -0.5 - 1) * unit * (unit @ residuals[cell])
        influences = self.rows * residuals @ self.adjusted.T
        self.covariance = influences.T @ influences

    def df(self, contrasts):
        g = self.rows[:, None] * (np.atleast_2d(contrasts) @ self.adjusted)
        flat = g.reshape(-1, g.shape[2])
        return hotelling_df((flat @ self.rest @ flat.T).reshape(*g.shape[:2], *g.shape[:2]))


def by_cluster(values, cluster, clusters=None):
    """Sums of `values` over each of the clusters, which are by default those that occur."""
    values, cluster = np.array(values), np.array(cluster)
    return np.array([values[cluster == c].sum(axis=0) for c in (np.unique(cluster) if clusters is None else clusters)])


def clustered(y, X, strata, beta, cluster, offset=0.0, counts=1):
    """The sandwich of the conditional likelihood. `cluster` is by row."""
    parts = enumerate_strata(y, X, strata, np.asarray(beta), offset, counts)
    of_stratum = [np.asarray(cluster)[strata == label][0] for label in parts]
    return Sandwich(*(by_cluster([part[k] for part in parts.values()], of_stratum) for k in (1, 2)))
