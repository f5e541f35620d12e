"""The ratio over the lags: at one value of the exposure, or as a surface over all of them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.inference.exposure import Exposure, is_number
from clogit.report.plots.figures import GUIDE, INK, Axes, ratio_range, ratio_ticks, set_ratio_axis, wrapped
from clogit.report.tables import exponentiated
from clogit.report.wording import DisplayNames, level_words

_REACH = 1e30
_SHADES = 20


def all_lags(exposure: Exposure) -> list[int]:
    if len(exposure.lags) < 2:
        name = exposure.variable
        raise DataError(f"The model has {name} at one lag only. Fit crossbasis({name}, lags=...), or add {name}_lag1.")
    return exposure.lags


def draw_lag_curve(ax: Axes, table: pd.DataFrame, exposure: Exposure, label: str, labels: DisplayNames) -> Axes:
    """`table` is the curve at one value and each lag."""
    ratio, low, high = exponentiated(table[["estimate", "conf_low", "conf_high"]]).T
    limits = ratio_range([ratio, low, high], _REACH)
    set_ratio_axis(ax, "y", limits, f"{label} interval")
    ax.vlines(table["lag"], *np.clip([low, high], *limits), color=INK, linewidth=1)
    ax.plot(table["lag"], ratio, "s-", color=INK, markersize=4)
    ax.locator_params(axis="x", integer=True)
    value, reference = (level_words(table[name].iloc[0]) for name in ("value", "reference"))
    ax.set_xlabel(wrapped(f"Lag, for {labels.variable(exposure.variable)} at {value} (reference: {reference})", 70))
    return ax


def surface_of(table: pd.DataFrame, exposure: Exposure) -> pd.DataFrame:
    """The log ratios, as lags by values."""
    surface = table.drop_duplicates(["value", "lag"]).pivot_table("estimate", "lag", "value", dropna=False)
    if not is_number(table["value"]) or surface.shape[1] < 2 or not np.isfinite(surface.to_numpy()).all():
        raise DataError(f"A surface needs finite ratios at several numbers of {exposure.variable}. Use lag_curve().")
    return surface


def draw_surface(ax: Axes, surface: pd.DataFrame, reference: float, variable: str, ratio: str) -> Axes:
    """Filled contours, on a scale of colour that is symmetric about a ratio of 1."""
    reach = min(float(np.abs(surface.to_numpy()).max()), np.log(_REACH)) or 1.0
    levels = np.linspace(-reach, reach, _SHADES + 2)  # an odd number of shades, so that the middle one is blank
    contours = ax.contourf(surface.columns, surface.index, surface.to_numpy(), levels, cmap="RdBu_r")
    ticks = ratio_ticks(np.exp(-reach), np.exp(reach))
    bar = ax.figure.colorbar(contours, ax=ax, label=ratio.capitalize())
    bar.set_ticks(np.log(ticks).tolist(), labels=[f"{tick:.10g}" for tick in ticks])
    ax.axvline(reference, color=GUIDE, linewidth=0.8, linestyle="--")
    ax.locator_params(axis="y", integer=True)
    ax.set(xlabel=wrapped(f"{variable} (reference: {level_words(reference)})", 70), ylabel="Lag")
    return ax
