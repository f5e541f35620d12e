"""The multinomial conditional likelihood of one stratum, in two plain ways. `beta` is (outcomes - 1, columns)."""

from itertools import permutations

import numpy as np
from scipy.special import logsumexp


def rearrangements(X, y, outcomes):
    """Each distinct order of the outcomes as indicators, and what it adds to the observed statistic."""
    orders = np.eye(outcomes)[sorted(set(permutations(y)))]
    return orders, np.einsum("otj,tk->ojk", orders - np.eye(outcomes)[y], X)[:, 1:].reshape(len(orders), -1)


def moments(gains, beta):
    """The log-likelihood, score and information, given the rearrangements' gains."""
    total = logsumexp(gains @ beta.ravel())
    chances = np.exp(gains @ beta.ravel() - total)
    mean = chances @ gains
    return -total, -mean, (gains - mean).T * chances @ (gains - mean)


def by_enumeration(beta, X, y):
    return moments(rearrangements(X, y, len(beta) + 1)[1], beta)


def by_recursion(beta, X, y):
    """Row by row, the log of the sum over outcomes so far, and the statistic's mean and covariance, for all counts."""
    outcomes, counts = len(beta) + 1, np.bincount(y, minlength=len(beta) + 1)[1:]
    logs = np.full(counts + 1, -np.inf)
    logs.flat[0] = 0.0
    mean, covariance = np.zeros((*logs.shape, beta.size)), np.zeros((*logs.shape, beta.size, beta.size))

    def after(values, outcome, fill):
        moved = np.roll(values, 1, outcome - 1) if outcome else values.copy()
        if outcome:
            moved[(slice(None),) * (outcome - 1) + (0,)] = fill
        return moved

    for x, own in zip(X, y, strict=True):
        gains = np.kron((np.eye(outcomes) - np.eye(outcomes)[own])[:, 1:], x)
        parts = np.array([after(logs, j, -np.inf) + gains[j] @ beta.ravel() for j in range(outcomes)])
        logs = np.logaddexp.reduce(parts)
        shares = np.exp(parts - np.where(np.isfinite(logs), logs, 0))[..., None]
        means = np.array([after(mean, j, 0) + gains[j] for j in range(outcomes)])
        gaps = means - (mean := (shares * means).sum(axis=0))
        within = np.array([after(covariance, j, 0) for j in range(outcomes)])
        covariance = (shares[..., None] * (within + gaps[..., None] * gaps[..., None, :])).sum(axis=0)
    return -logs[tuple(counts)], -mean[tuple(counts)], covariance[tuple(counts)]


def summed(oracle, beta, X, y, strata):
    by_stratum = [oracle(beta, X[strata == s], y[strata == s]) for s in np.unique(strata)]
    return [sum(each) for each in zip(*by_stratum, strict=True)]
