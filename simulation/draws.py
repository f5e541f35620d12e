"""The parts of simulated studies that several kinds of design share."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import signal

EFFECT = 0.5
EFFECTS = np.linspace(0, 3, 13)  # a small discrete study's coverage oscillates, so it is averaged over these


def one_case_each(rng: Generator, predictor: Any, **columns: Any) -> dict[str, Any]:
    """Sets with one case, chosen by the model. `predictor` is (sets, size), and the `columns` broadcast to that."""
    utility = predictor + rng.gumbel(size=predictor.shape)
    columns |= {"y": utility == utility.max(axis=1, keepdims=True), "stratum": np.arange(len(utility))[:, None]}
    return {name: np.broadcast_to(values, utility.shape).ravel() for name, values in columns.items()}


def weather(rng: Generator, days: pd.DatetimeIndex, sites: int = 1) -> Any:
    """(sites, days) temperatures that peak each summer, and persist from day to day."""
    season = -10 * np.cos(2 * np.pi * days.day_of_year.to_numpy() / 365)
    return season + signal.lfilter([2], [1, -0.7], rng.normal(size=(sites, len(days))))


def autoregressive(rng: Generator, persistence: float, shape: tuple[int, ...]) -> Any:
    """Stationary AR(1) series along the last axis, with a variance of 1."""
    innovations = rng.normal(size=shape)
    innovations[..., 1:] *= np.sqrt(1 - persistence**2)
    return signal.lfilter([1], [1, -persistence], innovations)


def unequal_clusters(rng: Generator, clusters: int) -> dict[str, Any]:
    """Clusters differ in size, in the covariates' spread and in their slopes, whose mean is 0."""
    cluster = np.repeat(np.arange(clusters), np.ceil(rng.lognormal(3, 0.8, clusters)).astype(int))[:, None]
    x, z = rng.normal(size=(2, len(cluster), 3)) * rng.lognormal(0, 0.4, clusters)[cluster]
    return one_case_each(rng, rng.normal(0, 0.3, clusters)[cluster] * x, x=x, z=z, site=cluster)


def counts_in_strata(
    rng: Generator, strata: int, mean: float, dispersion: float = 1, quadratic: float = 0
) -> dict[str, Any]:
    """Strata of five rows, in which only x has an effect. The variance is `dispersion` m + `quadratic` m^2."""
    (x, z), level = rng.normal(size=(2, strata, 5)), rng.integers(4, size=(strata, 5))
    expected = mean * np.exp(rng.normal(0, 0.5, (strata, 1)) + EFFECT * x)
    if (excess := dispersion - 1 + quadratic * expected).any():
        expected = rng.gamma(expected / excess, excess)
    columns = {"y": rng.poisson(expected), "x": x, "z": z, "level": level, "stratum": np.arange(strata).repeat(5)}
    return {name: values.ravel() for name, values in columns.items()}
