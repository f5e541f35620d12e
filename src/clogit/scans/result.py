"""A scan's table, and its plots."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.families.logit.family import LOGIT
from clogit.io.export import InertFrame
from clogit.messages import joined
from clogit.report.plots.figures import GUIDE, INK, Axes, axes_for, plain
from clogit.report.summary import Summary
from clogit.report.tables import TextTable, in_notebook, number, p_value, paragraph
from clogit.sample.account import Account
from clogit.sample.family import Vocabulary

_MINUS_LOG_P = r"$-\log_{10}\,p$"
_VECTOR_POINTS = 5_000  # more points than this are drawn as an image, or a PDF or SVG would be slow to open
_BAND_POINTS = 400
_LEADING = 10
_SUMMARISED = ("exposure", "estimate", "std_error", "p_value", "q_value", "status")


class ScanResult(InertFrame):
    """A pandas DataFrame with a row for each exposure, in the order given, that can also plot itself.

    Attributes:
        exposure: Its name.
        estimate: The log odds ratio for one unit. Under `test="score"`, the first Newton step from the null model.
        std_error: Its standard error.
        p_value: Two-sided.
        q_value: Benjamini and Hochberg's false discovery rate, among the exposures that have a p-value.
        status: As in a fit: "finite", "infinite", "undetermined" or "aliased". Where that fit would raise an error:
            "no_data", "invalid" or "not_converged".
        nobs: Individuals in the informative strata that this exposure's missing values leave.
        cases: The cases among them.
        strata: Those strata.
        note: The error's message, else empty.

    Examples:
        >>> study = clogit.simulate.matched_sets(200, beta=[1.0, 0.0, 0.0])
        >>> found = clogit.scan("y ~ strata(stratum)", study, ["x1", "x2", "x3"])
    """

    _metadata = ["account", "notes", "words"]  # noqa: RUF012 (pandas' convention)
    account: Account
    notes: Sequence[str] = ()
    words: Vocabulary = LOGIT.words

    @property
    def _constructor(self) -> type[ScanResult]:
        return ScanResult

    @property
    def inflation(self) -> float:
        """The genomic inflation factor: the median chi-square statistic over the one expected with no true effect."""
        p_values = self["p_value"].dropna()
        return float(np.median(special.chdtri(1, p_values)) / special.chdtri(1, 0.5)) if len(p_values) else np.nan

    def _repr_html_(self) -> str:
        notes = [paragraph(f"Note: {note}", "note") for note in self.notes]
        return in_notebook([pd.DataFrame(self)._repr_html_(), *notes])  # type: ignore[operator]

    def tidy(self) -> pd.DataFrame:
        """The table alone.

        Returns:
            A plain DataFrame, with a row for each exposure.

        Examples:
            >>> found.tidy()["status"].tolist()
            ['finite', 'finite', 'finite']
        """
        return pd.DataFrame(self, copy=True)

    def summary(self, fdr: float = 0.05) -> Summary:
        """The account of the data, and the exposures with the smallest p-values.

        Args:
            fdr: The false discovery rate at which exposures are counted as found.

        Returns:
            Text when printed.

        Examples:
            >>> "x1" in found.summary()
            True
        """
        if lost := [name for name in _SUMMARISED if name not in self]:
            raise DataError(f"The summary needs the columns {joined(lost)}. Ask the whole result for it.")
        statuses = ", ".join(f"{count:,} {status}" for status, count in self["status"].value_counts().items())
        facts = {
            "Exposures": statuses,
            "Discoveries": f"{(self['q_value'] <= fdr).sum():,} with a q-value of at most {fdr}",
        }
        first = self.dropna(subset="p_value").nsmallest(_LEADING, "p_value")
        numbers = {"estimate": map(number, first["estimate"]), "std. error": map(number, first["std_error"])}
        tests = {"p-value": map(p_value, first["p_value"]), "q-value": map(p_value, first["q_value"])}
        return Summary(
            "Scan of exposures", facts, TextTable.of({"": first["exposure"], **numbers, **tests}), self.notes
        )

    def plot_volcano(self, fdr: float = 0.05, labels: int = 5, ax: Axes | None = None) -> Axes:
        """Plot each estimate against its p-value. Exposures that lack either are counted in a corner.

        Args:
            fdr: Exposures whose q-value is at most this stand out.
            labels: How many of those to name, from the smallest p-value.
            ax: The axes to draw on. The default is a new figure.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = found.plot_volcano()
        """
        if not 0 < fdr < 1 or labels < 0:
            raise DataError(f"fdr must lie between 0 and 1, and labels be 0 or more, not {fdr!r} and {labels!r}.")
        ax = axes_for(ax)
        drawn = self[np.isfinite(self["estimate"]) & self["p_value"].notna()]
        is_found = drawn["q_value"] <= fdr
        ax.axvline(0, color=GUIDE, linewidth=0.8)
        for rows, colour, label in ((drawn[~is_found], "#bbbbbb", None), (drawn[is_found], INK, f"q \u2264 {fdr:g}")):
            _points(ax, rows["estimate"].to_numpy(), _heights(rows["p_value"].to_numpy()), colour, label)
        top = drawn[is_found].nsmallest(labels, "p_value")
        for name, x, y in zip(top["exposure"], top["estimate"], _heights(top["p_value"].to_numpy()), strict=True):
            shift, side = (-4, "right") if x > 0 else (4, "left")  # towards the middle, where there is room
            ax.annotate(plain(name), (x, y), (shift, 0), textcoords="offset points", ha=side, va="center", size="small")
        if len(drawn) < len(self):
            ax.set_title(f"Not shown: {len(self) - len(drawn):,} with no finite estimate", loc="right", size="small")
        ax.set(xlabel=f"Log {self.words.ratio}", ylabel=_MINUS_LOG_P)
        if is_found.any():
            ax.legend(loc="lower right")
        return ax

    def plot_qq(self, ax: Axes | None = None) -> Axes:
        """Plot the p-values against those expected with no true effect, in a pointwise 95% band for independent tests.

        Args:
            ax: The axes to draw on. The default is a new figure.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = found.plot_qq()
        """
        ax = axes_for(ax)
        p_values = np.sort(self["p_value"].dropna().to_numpy())
        tests = len(p_values)
        expected = _heights(np.arange(1, tests + 1) / (tests + 1))
        if tests:
            # The r-th smallest of n uniform numbers has the Beta(r, n + 1 - r) distribution.
            ranks = np.unique(np.geomspace(1, tests, _BAND_POINTS).round().astype(int))
            low, high = (_heights(special.betaincinv(ranks, tests + 1 - ranks, tail)) for tail in (0.975, 0.025))
            ax.fill_between(expected[ranks - 1], low, high, color="#e4e4e4", linewidth=0)
            ax.plot([0, expected[0]], [0, expected[0]], color=GUIDE, linewidth=0.8)
            ax.set_title(f"Inflation factor {self.inflation:.2f}", loc="right", size="small")
        _points(ax, expected, _heights(p_values), INK, None)
        ax.set(xlabel=f"Expected {_MINUS_LOG_P}", ylabel=f"Observed {_MINUS_LOG_P}")
        return ax


def _heights(p_values: Floats) -> Floats:
    """A p-value that underflowed to 0 is drawn at the smallest that a float holds."""
    return np.asarray(-np.log10(np.maximum(p_values, np.finfo(float).smallest_subnormal)))


def _points(ax: Axes, x: Floats, y: Floats, colour: str, label: str | None) -> None:
    ax.plot(x, y, "o", markersize=3, markeredgewidth=0, color=colour, label=label, rasterized=len(x) > _VECTOR_POINTS)
