"""Drawing a stratum's cases, given their number."""

from __future__ import annotations

import numpy as np
from scipy import special

from clogit.arrays import Floats
from clogit.sample.family import EqualStrata

_NEAR = 0.25  # cases, between the expected total and the given one. It affects only how many draws are rejected
_BISECTIONS = 200  # enough to exhaust a float's digits


def draw_cases(rng: np.random.Generator, strata: EqualStrata, draws: int) -> Floats:
    """(draws, strata, size) the cases among each row's individuals.

    Independent outcomes that have the right total follow the conditional model, at any intercept. The row of greatest
    variance makes up the total, and the draw is kept in proportion to the chance of that (Arratia and DeSalvo, 2016).
    """
    chances, counts = _chances(strata), strata.counts.astype(np.int64)
    everyone, free = np.arange(len(chances)), (counts * chances * (1 - chances)).argmax(axis=1)
    n, p = counts[everyone, free], chances[everyone, free]
    chances[everyone, free], highest = 0.0, _log_binomial(np.floor((n + 1) * p).clip(max=n), n, p)
    are_single = bool((counts == 1).all())
    outcomes, waiting = np.empty((draws * len(chances), chances.shape[1])), np.arange(draws * len(chances))
    while len(waiting):
        own = waiting % len(chances)
        tried = rng.random(chances[own].shape) < chances[own] if are_single else rng.binomial(counts[own], chances[own])
        rest = strata.totals[own] - tried.sum(axis=1)
        within = rest.clip(0, n[own])
        is_kept = (rest == within) & (
            rng.random(len(own)) < np.exp(_log_binomial(within, n[own], p[own]) - highest[own])
        )
        outcomes[waiting[is_kept]] = tried[is_kept]
        outcomes[waiting[is_kept], free[own[is_kept]]] = rest[is_kept]
        waiting = waiting[~is_kept]
    return outcomes.reshape(draws, *chances.shape)


def _log_binomial(k: Floats, n: Floats, p: Floats) -> Floats:
    """The log of the chance of k, less a constant."""
    return np.asarray(special.xlogy(k, p) + special.xlog1py(n - k, -p) - special.betaln(k + 1, n - k + 1))


def _chances(strata: EqualStrata) -> Floats:
    """Bisect for the intercepts at which the given total is about the expected one."""
    predictor, members = strata.predictor, strata.counts.sum(axis=1)
    log_odds = special.logit(strata.totals / members)  # infinite where all are cases, or none
    low, high = log_odds - predictor.max(axis=1), log_odds - predictor.min(axis=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        chances = special.expit(predictor + middle[:, None])
        excess = (chances * strata.counts).sum(axis=1) - strata.totals
        if np.abs(excess).max() < _NEAR:
            break
        low, high = np.where(excess < 0, middle, low), np.where(excess < 0, high, middle)
    return np.asarray(chances)
