"""A choice study's estimates as a table for a paper."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from os import PathLike
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.inference.delta import COLUMNS
from clogit.inference.model import Model
from clogit.io.export import InertFrame
from clogit.io.paths import write_atomically
from clogit.report.documents import Document, deliver, document_format
from clogit.report.plots.figures import GUIDE, INK, Axes, axes_for, plain, wrapped
from clogit.report.ratios import cell_by_cell
from clogit.report.result import FitResult
from clogit.report.tables import TextTable, confidence
from clogit.report.wording import variance_words

Table = TypeVar("Table", bound="ChoiceTable")

SPREADS = {"median": "Median", "sd": "SD"}
_MOST_DECIMALS = 8


def columns_of(measure: str) -> list[str]:
    """The `COLUMNS` of one of the `SPREADS`."""
    return [measure, *(f"{measure}_{name}" for name in COLUMNS[1:])]


class ChoiceTable(InertFrame):
    """A pandas DataFrame of estimates with their errors and limits, which also saves as a table for a paper.

    Rows may be chosen and sorted before export. With other columns, it is exported cell by cell.

    Attributes:
        footnote: What the numbers are, and how they were made.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> fit = clogit.fit("case ~ price + catch + alternative + strata(stratum)", long)
        >>> table = clogit.choice.willingness_to_pay(fit)
    """

    _metadata = ["footnote", "_title", "_alpha", "_words"]  # noqa: RUF012 (pandas' convention)
    footnote: str = ""
    _title: str = "Estimate"
    _alpha: float | None = None
    _words: Mapping[Any, tuple[str, str]] | None = None

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _names(self) -> pd.DataFrame | None:
        """Each row's attribute and level, unless the index has been changed."""
        if self._words is None or not all(key in self._words for key in self.index):
            return None
        return pd.DataFrame([self._words[key] for key in self.index], columns=["attribute", "level"])

    def _document(self) -> Document:
        measures = {name: title for name, title in SPREADS.items() if name in self.columns}
        whole = {*COLUMNS, *(column for name in measures for column in columns_of(name))}
        if (names := self._names()) is None or self._alpha is None or sorted(self.columns, key=str) != sorted(whole):
            return Document(self._title, cell_by_cell(self, index=True), self.footnote)
        attributes = names["attribute"]
        cells: dict[str, Any] = {"Attribute": attributes.mask(attributes == attributes.shift(), "")}
        cells |= {"Level": names["level"]} if names["level"].any() else {}
        estimates, errors, intervals = _rounded(self[COLUMNS])
        level = f"{confidence(self._alpha)} CI"
        cells |= {"Mean" if measures else self._title: estimates, "SE": errors, level: intervals}
        for name, title in measures.items():
            values, _, intervals = _rounded(self[columns_of(name)])
            pairs = zip(values, intervals, strict=True)
            cells[f"{title} ({level})"] = [f"{value} ({limits})" if limits else value for value, limits in pairs]
        return Document(self._title, TextTable.of(cells, text=["Level"]), self.footnote)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table and its footnote to a file. A failure leaves an existing one as it was.

        Args:
            path: Its name, which ends in .docx, .xlsx, .md, .tex, .html or .csv. CSV has the unrounded numbers.

        Examples:
            >>> table.save("table.md")
        """
        if document_format(path) != ".csv":
            self._document().save(path)
        elif (names := self._names()) is None:
            write_atomically(path, self.to_csv())
        else:
            write_atomically(
                path, InertFrame(pd.concat([names, self.reset_index(drop=True)], axis=1)).to_csv(index=False)
            )

    def to_markdown(self, buf: Any = None, **options: Any) -> Any:
        """As in pandas, if given any options. Otherwise the rounded table and its footnote, as Markdown."""
        return super().to_markdown(buf, **options) if options else deliver(self._document().markdown(), buf)

    def to_latex(self, buf: Any = None, **options: Any) -> Any:
        """As in pandas, if given any options. Otherwise the rounded table and its footnote, as a LaTeX tabular."""
        return super().to_latex(buf, **options) if options else deliver(self._document().latex(), buf)

    def to_html(self, buf: Any = None, **options: Any) -> Any:
        """As in pandas, if given any options. Otherwise the rounded table and its footnote, as a page."""
        return super().to_html(buf, **options) if options else deliver(self._document().html(), buf)

    def _repr_html_(self) -> str:
        return self._document().fragment()

    def _repr_markdown_(self) -> str:
        return self._document().markdown()


class PartWorths(ChoiceTable):
    """What `clogit.choice.part_worths` returns: a `ChoiceTable` with a plot.

    Examples:
        >>> long = clogit.choice.from_wide("examples/data/fishing.csv", choice="mode", quiet=True)
        >>> worths = clogit.choice.part_worths(clogit.fit("case ~ price + alternative + strata(stratum)", long))
    """

    def plot(self, *, ax: Axes | None = None) -> Axes:  # type: ignore[override]
        """Each attribute's part-worths, joined by a line, with their intervals.

        Args:
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = worths.plot()
        """
        if (names := self._names()) is None or self._alpha is None or not {*COLUMNS} <= {*self.columns}:
            raise DataError(
                "The plot needs the index and the columns that part_worths gave. Plot before changing them."
            )
        numbers = self[["estimate", "conf_low", "conf_high"]].to_numpy(float)
        estimates, lows, highs = np.where(np.isfinite(numbers), numbers, np.nan).T
        runs = [(name, list(rows)) for name, rows in groupby(range(len(names)), names["attribute"].__getitem__)]
        x = np.concatenate([np.add(rows, gaps) for gaps, (_, rows) in enumerate(runs)])
        ax = axes_for(ax, (min(max(6.4, 1.5 + 0.3 * x[-1]), 16), 4.2))
        for _, rows in runs:
            ax.plot(x[rows], estimates[rows], "o-", color=INK, markersize=4)
        ax.vlines(x, lows, highs, INK, linewidth=1)
        ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle="--", zorder=1)
        ax.set_xticks(x, list(map(plain, names["level"])), rotation=90)
        ax.set_ylabel(f"Part-worth, with {confidence(self._alpha)} intervals")
        above = ax.secondary_xaxis("top")
        above.set_xticks(
            [x[rows].mean() for _, rows in runs], [wrapped(name, 4 * len(rows) + 2) for name, rows in runs]
        )
        above.tick_params(length=0)
        above.spines["top"].set_visible(False)
        return ax


def described(
    table: Table, model: Model, title: str, alpha: float, words: Sequence[tuple[str, str]], sentences: Sequence[str]
) -> Table:
    """The table, ready for export. `words` are each row's attribute and level."""
    table._title, table._alpha, table._words = title, alpha, dict(zip(table.index, words, strict=True))
    table.footnote = " ".join([*filter(None, sentences), _source(model)])
    return table


def _source(model: Model) -> str:
    return f"From the {model.describe().estimator}. Variance: {variance_words(model)}."


def for_each_class(model: Model, tabulate: Callable[[FitResult], Table]) -> Table:
    """The tables of a latent-class fit's classes, with the class as the first level of the index."""
    tables = {}
    for k, own in enumerate(classes := model.by_class(), 1):
        try:
            tables[k] = tabulate(FitResult(own))
        except DataError as error:
            raise DataError(f"In class {k}: {error}") from error
    first, whole = tables[1], type(tables[1])(pd.concat(tables, names=["class"]))
    words = [
        (f"Class {k}: {name}", level) for k, each in tables.items() for name, level in (each._words or {}).values()
    ]
    whole._title, whole._alpha, whole._words = first._title, first._alpha, dict(zip(whole.index, words, strict=True))
    whole.footnote = first.footnote.removesuffix(_source(classes[0])) + _source(model)
    return whole


def _rounded(table: pd.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Estimates, errors and intervals as text. A row has the decimals that give its error two digits."""
    rows = []
    for value, error, low, high in table.to_numpy(float).tolist():
        size = error if error > 0 else abs(value) / 10
        decimals = int(np.clip(1 - np.floor(np.log10(size)), 0, _MOST_DECIMALS)) if 0 < size < np.inf else 0
        texts = ["" if np.isnan(x) else f"{x:z,.{decimals}f}" for x in (value, error, low, high)]
        rows.append((texts[0] or "not estimable", texts[1], " to ".join(texts[2:]) if all(texts[2:]) else ""))
    return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows]
