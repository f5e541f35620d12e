"""Plots that check a fit: each stratum's influence, and a coefficient's profile likelihood."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.names import column_of
from clogit.inference.diagnostics import influence
from clogit.inference.fitted import FittedModel
from clogit.report.diagnostics import Influence
from clogit.report.plots.figures import GUIDE, INK, Axes, wrapped
from clogit.report.tables import confidence
from clogit.sample.family import Vocabulary
from clogit.solve.profile import Profile, profile_limit

_MOST_SPIKES = 1000  # about one to a pixel; beyond that each shows the extremes of a run of strata


def measure_by_stratum(fit: FittedModel, measure: str) -> pd.Series:
    """The values, named for the axis."""
    names = {"cooks_distance": "Cook's distance", "leverage": "Leverage"}
    if measure not in names:
        try:
            measure = fit.design.coefficient_names[column_of(fit.design, measure)]
        except DataError as error:
            raise DataError(f'measure must be "cooks_distance", "leverage" or a coefficient. {error}') from None
        if (status := fit.term_status[measure]) != "finite":
            raise DataError(f"{measure} is {status}, so it has no dfbeta. Choose a finite coefficient.")
    table = Influence(*influence(fit.model))
    values: pd.Series = getattr(table, measure) if measure in names else table.dfbeta[measure]
    return values.rename(names.get(measure, f"dfbeta of {measure}"))


def draw_influence(ax: Axes, values: pd.Series, label: int) -> Axes:
    heights = values.to_numpy()
    starts = np.arange(0, len(heights), -(-len(heights) // _MOST_SPIKES))
    low, high = np.minimum.reduceat(heights, starts).clip(max=0), np.maximum.reduceat(heights, starts).clip(min=0)
    ax.vlines(starts + 1, low, high, color=INK, linewidth=float(np.clip(150 / len(starts), 0.5, 2)))
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    for j in np.argsort(-np.abs(heights), kind="stable")[:label] if label else ():
        if heights[j]:
            ax.plot(j + 1, heights[j], "o", color=INK, markersize=3.5)
            side = 1 if j < len(heights) * 0.7 else -1
            ax.annotate(
                _name(values.index[j]),
                (j + 1, heights[j]),
                xytext=(4 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
                fontsize="small",
            )
    ax.set(xlabel="Strata, in order", ylabel=wrapped(values.name, 45))
    ax.locator_params(axis="x", integer=True, nbins=6)
    ax.xaxis.set_major_formatter("{x:,.0f}")
    return ax


def _name(label: Any) -> str:
    return wrapped(", ".join(map(str, label)) if isinstance(label, tuple) else label, 30)


_POINTS = 20  # on each side of the estimate
_OVERSHOOT = 1.4  # the curve goes on until its signed root is this multiple of the interval's
_FLAT = 0.02  # a deviance that looks like 0 on the plot
_MAX_DOUBLINGS = 60


class Deviances(NamedTuple):
    """A profile.

    Attributes:
        term: The coefficient's name.
        estimate: Its estimate, which may be infinite.
        error: Its standard error without any dispersion, or NaN.
        limits: The finite limits of its interval.
        cutoff: The deviance at those limits.
        values: Rising values of the coefficient.
        deviances: Twice the fall in the profile log-likelihood at each.
        is_penalised: Whether that is Firth's.
    """

    term: str
    estimate: float
    error: float
    limits: list[float]
    cutoff: float
    values: Floats
    deviances: Floats
    is_penalised: bool


def find_profile(fit: FittedModel, term: str, alpha: float) -> Deviances:
    fit.estimates.options.require("likelihood")
    term = fit.design.coefficient_names[column_of(fit.design, term)]
    estimate, wanted = float(fit.params[term]), fit.inference.terms([fit.design.coefficient_names.index(term)])
    if math.isnan(estimate):
        raise DataError(f"{term} is {fit.term_status[term]}, so its profile is flat. Choose another coefficient.")
    root, (_, solution) = fit.inference.critical_root(alpha), fit.model.solved("A profile", are_read=False)
    weights, error = wanted.weights[0], fit.inference.likelihood_errors(wanted).item()
    points: dict[float, float] = {}
    limits = []
    for side in (-1, 1):
        if side * estimate == math.inf:
            continue
        limit, end = (profile_limit(solution, weights, estimate, error, side * root * k) for k in (1, _OVERSHOOT))
        profile = Profile(solution, weights[None])
        start = estimate if math.isfinite(estimate) else _plateau(profile, limit, limit - end)
        grid = np.linspace(start, end, _POINTS if math.isfinite(estimate) else 3 * _POINTS)
        points |= {value: profile.deviance(np.array([value]))[0] for value in grid.tolist()}
        limits.append(limit)
    values, deviances = np.array(sorted(points.items())).T
    return Deviances(term, estimate, error, limits, root**2, values, deviances, fit.method == "firth")


def _plateau(profile: Profile, limit: float, stride: float) -> float:
    """A value at which an infinite estimate's profile has flattened out."""
    for _ in range(_MAX_DOUBLINGS):
        stride *= 2
        if profile.deviance(np.array([limit + stride]))[0] < _FLAT:
            break
    return limit + stride


def draw_profile(ax: Axes, profile: Deviances, alpha: float, words: Vocabulary) -> Axes:
    name = "Penalised profile likelihood" if profile.is_penalised else "Profile likelihood"
    ax.plot(profile.values, profile.deviances, color=INK, label=name)
    if math.isfinite(profile.estimate):
        quadratic = ((profile.values - profile.estimate) / profile.error) ** 2
        ax.plot(profile.values, quadratic, color=GUIDE, linestyle="--", label="Wald approximation")
    ax.axhline(profile.cutoff, color=GUIDE, linewidth=0.8)
    ax.vlines(profile.limits, 0, profile.cutoff, color=GUIDE, linewidth=0.8, linestyle=":")
    limits = f"{confidence(alpha)} limit{'s' * (len(profile.limits) > 1)}: "
    limits += ", ".join(f"{limit:.4g}" for limit in profile.limits)
    ax.plot(profile.limits, [profile.cutoff] * len(profile.limits), "o", color=INK, markersize=5, label=limits)
    infinite = f" (the estimate is {profile.estimate:+})" * math.isinf(profile.estimate)
    ax.set_xlabel(wrapped(f"Log {words.ratio} of {profile.term}{infinite}", 70))
    ax.set(ylabel="Twice the fall in log-likelihood", ylim=(0, 1.05 * _OVERSHOOT**2 * profile.cutoff))
    ax.legend(loc="upper center", frameon=False)
    return ax
