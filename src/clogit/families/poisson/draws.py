"""Sharing out a stratum's events among its rows."""

from __future__ import annotations

import numpy as np
from scipy import special

from clogit.arrays import Floats
from clogit.sample.family import EqualStrata

_CLUMPED = 1e-9  # a concentration at which one row gets all the events


def draw_events(rng: np.random.Generator, strata: EqualStrata, draws: int, dispersion: float) -> Floats:
    """(draws, strata, size). Dirichlet shares multiply the multinomial's variance by the `dispersion`.

    Whole events cannot vary less than the multinomial's, nor more than if they all fell in one row.
    """
    chances, totals = special.softmax(strata.predictor, axis=1), strata.totals
    are_whole = not (totals % 1).any() and (strata.observed is None or not (strata.observed % 1).any())
    shares = np.broadcast_to(chances, (draws, *chances.shape))
    if dispersion > 1 or not are_whole:
        concentration = (totals - dispersion) / (dispersion - 1 if are_whole else dispersion)
        shapes = chances * concentration.clip(min=_CLUMPED)[:, None]
        with np.errstate(divide="ignore", over="ignore"):  # logs of gamma variates, which would themselves underflow
            logs = np.log(rng.gamma(shapes + 1, size=shares.shape)) - rng.exponential(size=shares.shape) / shapes
        shares = special.softmax(logs, axis=2)
    return np.asarray(rng.multinomial(totals.astype(np.int64), shares) if are_whole else shares * totals[:, None])
