"""The forest plot."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.report.effect_rows import REFERENCE, SEPARATION, ratio_cells
from clogit.report.plots.figures import GUIDE, INK, Axes, ratio_range, set_ratio_axis, wrapped

MAX_ROWS = 200
_REACH = 1e6  # one wild interval must not squeeze all the others into a point
_LIMITS = ["ratio", "conf_low", "conf_high"]
_LABEL_WIDTH = 40


def forest_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """`effect_rows`, with a label and a text for each."""
    return rows.assign(text=ratio_cells(rows), label=list(map(_label, rows.itertuples())))


def _label(row: Any) -> str:
    caution = "" if row.note in ("", REFERENCE, SEPARATION) else f" ({row.note})"
    name = f"{row.variable}: {row.level}" if row.level else row.variable
    return wrapped(row.effect.under_outcome(name, ", ") + caution, _LABEL_WIDTH)


def forest_size(rows: pd.DataFrame) -> tuple[float, float]:
    """Inches. It refuses a plot that would be empty, or too tall to read."""
    if not 0 < len(rows) <= MAX_ROWS:
        raise DataError(f"A forest plot takes 1 to {MAX_ROWS} rows, not {len(rows):,}. Choose some with terms=.")
    lines = max(label.count("\n") for label in rows["label"]) + 1
    return 8.0, 1.0 + len(rows) * (0.13 + 0.16 * lines)


def draw_forest(ax: Axes, rows: pd.DataFrame, label: str) -> Axes:
    ratio, low, high = rows[_LIMITS].to_numpy(dtype=float).T
    is_open = bool(((ratio == 0) | (low == 0)).any()), bool((np.isinf(ratio) | np.isinf(high)).any())
    left, right = ratio_range([ratio, low, high], _REACH, is_open=is_open)
    set_ratio_axis(ax, "x", (left, right), f"{label} interval")
    places, is_reference = np.arange(len(rows)), rows["is_reference"].to_numpy()
    has_interval, is_inside = ~np.isnan(low), (left < ratio) & (ratio < right)
    ax.hlines(places[has_interval], *np.clip([low, high], left, right)[:, has_interval], color=INK, linewidth=1.4)
    for chosen, face in ((is_inside & ~is_reference, INK), (is_reference, "white")):
        ax.plot(ratio[chosen], places[chosen], "s", color=INK, markerfacecolor=face, markersize=6)
    for beyond, edge, arrow in ((np.fmin(ratio, low) < left, left, "<"), (np.fmax(ratio, high) > right, right, ">")):
        if beyond.any():
            ax.plot(np.full(beyond.sum(), edge), places[beyond], arrow, color=INK, markersize=7, clip_on=False)
    for place in np.flatnonzero(rows["outcome"].to_numpy()[1:] != rows["outcome"].to_numpy()[:-1]):
        ax.axhline(place + 0.5, color=GUIDE, linewidth=0.5)
    ax.set_yticks(places, list(rows["label"]))
    ax.set_ylim(len(rows) - 0.4, -0.6)
    numbers = ax.secondary_yaxis("right")
    numbers.set_ticks(places, list(rows["text"]))
    for side in (ax, numbers):
        side.tick_params(axis="y", length=0, pad=9)
        side.spines[["left", "right"]].set_visible(False)
    return ax
