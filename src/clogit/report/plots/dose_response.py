"""The odds ratio along one variable, against a reference value."""

from __future__ import annotations

from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.transforms import FEW_VALUES
from clogit.inference.combinations import IntervalMethod
from clogit.inference.curves import curve_table, exposure_and_reference
from clogit.inference.exposure import Exposure, is_number
from clogit.inference.model import Model
from clogit.report.plots.figures import GUIDE, INK, Axes, plain, ratio_range, set_ratio_axis, wrapped
from clogit.report.tables import exponentiated
from clogit.report.wording import DisplayNames

_REACH = 1e30
_DODGE = 0.025  # of the axis, between the intervals of different outcomes at one value


class DoseResponse(NamedTuple):
    """What a dose-response plot shows.

    Attributes:
        exposure: The variable.
        table: Its `curve`, in the order of the values.
        is_joined: Whether the variable is continuous, rather than a few separate values.
        percentiles: The observed values to mark on the axis.
        over: The lags that change together, if not all do.
    """

    exposure: Exposure
    table: pd.DataFrame
    is_joined: bool
    percentiles: tuple[float, ...]
    over: range | None = None


def find_curve(
    model: Model,
    variable: str,
    reference: Any,
    values: Any,
    lag: int | None,
    alpha: float,
    method: IntervalMethod,
    over: tuple[int, int] | None = None,
) -> DoseResponse:
    exposure, reference = exposure_and_reference(model, variable, reference)
    if np.iterable(lag):
        raise DataError("lag= takes one lag. For all of them, use lag_curve() or surface().")
    if values is not None:
        values = pd.Series(list(map(exposure.read, pd.Series(values)))).drop_duplicates()
        if values.empty:
            raise DataError(f"values= is empty. Give the values of {variable} to show, or leave it out.")
        values = values.sort_values() if is_number(values) else values
    table = curve_table(exposure, reference, values, lag, alpha, method, over=over)
    table = exposure.without_outliers(table) if values is None else table
    is_joined = is_number(table["value"]) and table["value"].nunique() > FEW_VALUES
    spread = exposure.known_spread if is_joined else None
    span = None if over is None else exposure.checked_span(over)
    return DoseResponse(exposure, table, is_joined, () if spread is None else spread.percentiles, span)


def draw_curve(ax: Axes, curve: DoseResponse, label: str, labels: DisplayNames) -> Axes:
    ratio, low, high = exponentiated(curve.table[["estimate", "conf_low", "conf_high"]]).T
    # A band that flares where data are sparse may run off the plot; the curve itself does not.
    lowest, highest = ratio_range(ratio, _REACH)
    band = np.clip([low, high], lowest / 20, highest * 20) if curve.is_joined else [low, high]
    is_open = bool((ratio == 0).any()), bool(np.isinf(ratio).any())
    label += " or one-sided" * any(is_open)
    limits = ratio_range([ratio, *band], _REACH, is_open=is_open)
    set_ratio_axis(ax, "y", limits, f"{label} " + ("band" if curve.is_joined else "interval"))
    exposure, first, equations = curve.exposure, curve.table.iloc[0], curve.exposure.design.equations
    values, has_numbers = curve.table["value"].tolist()[: len(ratio) // len(equations)], is_number(curve.table["value"])
    x = np.array(values if has_numbers else range(len(values)), dtype=np.float64)
    lines = np.reshape([ratio, *np.clip([low, high], *limits)], (3, len(equations), -1)).swapaxes(0, 1)
    step = 0.0 if curve.is_joined else _DODGE * (np.ptp(x) or 1)
    drawn = [
        _draw_line(ax, x + step * (k - (len(equations) - 1) / 2), line, limits, color, is_joined=curve.is_joined)
        for k, (line, color) in enumerate(zip(lines, cycle([INK, *(f"C{n}" for n in range(1, 10))])))
    ]
    if exposure.design.outcomes:
        ax.legend(drawn, list(map(plain, equations)), frameon=False)
    if curve.is_joined:
        marks = [value for value in curve.percentiles if x[0] <= value <= x[-1]]
        ax.vlines(marks, 0, 0.025, transform=ax.get_xaxis_transform(), color=GUIDE, linewidth=0.6)
    else:
        ax.margins(x=0.1)
        _name_values(ax, x, [labels.level(exposure.variable, value) for value in values], has_numbers)
    reference = labels.level(exposure.variable, first["reference"])
    if "reference_low" in first:
        ax.axvspan(first["reference_low"], first["reference_high"], color=GUIDE, alpha=0.12, linewidth=0)
        ax.axvline(first["reference"], color=GUIDE, linewidth=0.8, linestyle=":")
        reference = f"the minimum, {first['reference']:.4g}"
    held = "".join(
        f", at {labels.variable(name)} = {labels.level(name, value)}" for name, value in exposure.held.items()
    )
    when = f", over lags {exposure.lags_in_words(curve.over)}" * (len(exposure.columns) > 1)
    when = f", at lag {first['lag']:.0f}" if "lag" in first else when
    ax.set_xlabel(wrapped(f"{labels.variable(exposure.variable)}{when} (reference: {reference}{held})", 70))
    return ax


def _draw_line(ax: Axes, x: Floats, line: Floats, limits: Any, color: str, *, is_joined: bool) -> Any:
    """One outcome's ratios with their limits. Returns what stands for them in a legend."""
    ratio, low, high = line
    finite = np.where((ratio > 0) & (ratio < np.inf), ratio, np.nan)
    if is_joined:
        ax.fill_between(x, low, high, color=color, alpha=0.2, linewidth=0)
    else:
        ax.vlines(x, low, high, color=color)
    [drawn] = ax.plot(x, finite, "-" if is_joined else "s", color=color)
    for beyond, edge, arrow in ((ratio == 0, limits[0], "v"), (np.isinf(ratio), limits[1], "^")):
        if beyond.any():
            ax.plot(x[beyond], np.full(beyond.sum(), edge), arrow, color=color, clip_on=False)
    return drawn


def _name_values(ax: Axes, places: Any, texts: list[str], has_numbers: bool) -> None:
    labels = list(map(plain, texts))
    is_crowded = max(map(len, labels)) * len(labels) > 60
    if not has_numbers:
        ax.set_xticks(places, labels, rotation=45 * is_crowded, ha="right" if is_crowded else "center")
    elif len(places) < 2 or np.diff(places).min() > np.ptp(places) / 15:
        ax.set_xticks(places, labels)
