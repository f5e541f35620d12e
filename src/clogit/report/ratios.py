"""The table of odds ratios or rate ratios for a paper, and its export."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from clogit.inference.combinations import IntervalMethod
from clogit.inference.effects import Where, effects, refuse_unused
from clogit.inference.model import Model
from clogit.io.export import InertFrame
from clogit.io.paths import write_atomically
from clogit.messages import joined, one_line
from clogit.report import wording
from clogit.report.documents import Destination, Document, deliver, document_format
from clogit.report.effect_rows import (
    NO_VALUES,
    REFERENCE,
    SEPARATION,
    count_cells,
    effect_rows,
    ratio_cells,
    without_bases,
)
from clogit.report.labels import LabelTexts
from clogit.report.tables import TextTable, confidence, journal_p_value, p_equals
from clogit.report.wording import DisplayNames
from clogit.sample.family import Vocabulary


def _counts(words: Vocabulary) -> list[str]:
    return [f"{words.case}s", f"{words.control}s"]


def _numbers(words: Vocabulary) -> list[str]:
    return [words.ratio_column, "conf_low", "conf_high", "p_value"]


class RatioTable(InertFrame):
    """A pandas DataFrame with a row for each effect and each reference level, indexed by name.

    Its columns are variable, level, cases, controls, odds_ratio, conf_low, conf_high, p_value and note; for
    counts, events, rows (in a case series, days) and rate_ratio take the places of the third to fifth. Rows may be
    chosen, variables and levels renamed, and tables stacked with `pd.concat`, before export. With any other columns it
    is exported cell by cell.

    Attributes:
        alpha: One minus the confidence level.
        footnote: The estimator, and the kind of interval and p-value.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> table = clogit.fit(formula, "examples/data/infert.csv").odds_ratios()
    """

    _metadata = ["alpha", "footnote", "words", "headings", "_is_rounded"]  # noqa: RUF012 (pandas' convention)
    alpha: float | None = None
    footnote: str = ""
    words: Vocabulary
    headings: tuple[str, str]
    _is_rounded: bool = False

    @property
    def _constructor(self) -> type[RatioTable]:
        return RatioTable

    def __finalize__(self, other: Any, method: str | None = None, **options: Any) -> Self:
        """pandas' hook for passing attributes on. Unaided, `pd.concat` would drop them."""
        super().__finalize__(other, method, **options)  # type: ignore[misc]
        if method == "concat":
            tables = other.input_objs if hasattr(other, "input_objs") else other.objs  # renamed in pandas 3
            alphas = list(dict.fromkeys(getattr(table, "alpha", None) for table in tables))
            notes = list(dict.fromkeys(getattr(table, "footnote", "") for table in tables))
            first = next(table for table in tables if isinstance(table, RatioTable))
            self.words, self.headings = first.words, first.headings
            self._is_rounded = any(getattr(table, "_is_rounded", False) for table in tables)
            self.alpha = alphas[0] if len(alphas) == 1 else None
            self.footnote = notes[0] if len(notes) == 1 else _mixed_footnote(tables)
            if len(alphas) > 1 and None not in alphas:
                levels = ", ".join(confidence(table.alpha) for table in tables)
                self.footnote += f" The fits' confidence levels are, in order: {levels}."
        return self

    def round(self, *args: Any, **options: Any) -> Self:
        """As in pandas. The result is exported cell by cell, or a p-value rounded to 0 would print as <0.001."""
        rounded = super().round(*args, **options)
        rounded._is_rounded = True
        return rounded

    def to_markdown(self, buf: Destination = None, *, index: bool = True) -> str | None:  # type: ignore[override]
        """The rounded table and its footnote, as Markdown.

        Args:
            buf: A path or an open stream. Without one, the text is returned.
            index: Whether to show the keys of tables that `pd.concat` stacked.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> "4.09 (2.02 to 8.30)" in table.to_markdown()
            True
        """
        return deliver(self._document(index).markdown(), buf)

    def to_latex(self, buf: Destination = None, *, index: bool = True) -> str | None:  # type: ignore[override]
        """The rounded table and its footnote, as a LaTeX tabular.

        Args:
            buf: A path or an open stream. Without one, the text is returned.
            index: Whether to show the keys of tables that `pd.concat` stacked.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> table.to_latex("table.tex")
        """
        return deliver(self._document(index).latex(), buf)

    def to_html(self, buf: Destination = None, *, index: bool = True) -> str | None:  # type: ignore[override]
        """The rounded table and its footnote, as a page that Word opens.

        Args:
            buf: A path or an open stream. Without one, the text is returned.
            index: Whether to show the keys of tables that `pd.concat` stacked.

        Returns:
            The text, or None if it was written.

        Examples:
            >>> table.to_html("table.html")
        """
        return deliver(self._document(index).html(), buf)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table to a file. A failure leaves an existing one as it was.

        Args:
            path: Its name, which ends in .docx, .xlsx, .md, .tex, .html or .csv. CSV has the unrounded numbers.

        Examples:
            >>> table.save("table.md")
        """
        if document_format(path) == ".csv":
            write_atomically(path, self.to_csv())
        else:
            self._document(index=True).save(path)

    def _document(self, index: bool) -> Document:
        return Document(f"{self.words.ratio.capitalize()}s", paper_table(self, index), self.footnote)

    def __repr__(self) -> str:
        return self._blanked().to_string(na_rep="")  # by default pandas hides columns, and a hidden note could mislead

    def _repr_html_(self) -> str:
        return self._document(index=True).fragment()

    def _repr_markdown_(self) -> str:
        return self._document(index=True).markdown()

    def _blanked(self) -> pd.DataFrame:
        """`na_rep` does not reach a missing count."""
        return pd.DataFrame(
            self.apply(lambda each: each.astype("string").fillna("") if each.dtype == "Int64" else each)
        )


def _mixed_footnote(tables: list[Any]) -> str:
    fits = defaultdict(list)
    for number, table in enumerate(tables, 1):
        fits[getattr(table, "footnote", "")].append(str(number))
    return " ".join(f"Fit{'s' * (len(fits[note]) > 1)} {joined(fits[note])}: {note}" for note in fits if note)


def ratio_table(
    model: Model, alpha: float, method: IntervalMethod, labels: LabelTexts | None, where: Where
) -> RatioTable:
    found, names = effects(model, where), DisplayNames(model.design, labels)
    refuse_unused(where, found)
    rows = without_bases(effect_rows(model, found, alpha, method, names), model.design)
    if model.inference.is_withheld(method):
        rows = beside_conditional(rows, effect_rows(model.conditional, found, alpha, None, names))
    key = wording.interval_key(model, method)
    has_counts = bool(rows["cases"].notna().any())
    return as_ratio_table(
        rows, model, alpha, wording.source_sentences(model, method, key, names, has_counts=has_counts)
    )


def beside_conditional(rows: pd.DataFrame, conditional: pd.DataFrame) -> pd.DataFrame:
    """The rows of an unconditional fit, each with the conditional fit's ratio, interval and p-value in its note."""
    other = conditional.loc[rows.index]
    texts = [
        f"conditional: {cell}, {p_equals(p)}" for cell, p in zip(ratio_cells(other), other["p_value"], strict=True)
    ]
    notes = ["; ".join(filter(None, pair)) for pair in zip(rows["note"], texts, strict=True)]
    return rows.assign(note=np.where(other["p_value"].isna() | rows["ratio"].isna(), rows["note"], notes))


def as_ratio_table(rows: pd.DataFrame, model: Model, alpha: float, footnote: Sequence[str]) -> RatioTable:
    """From `effect_rows`."""
    words = model.study.in_tables(model.options.family.words)
    table = RatioTable(
        rows[["variable", "level", "cases", "controls", "ratio", "conf_low", "conf_high", "p_value", "note"]]
    )
    table.columns = pd.Index(["variable", "level", *_counts(words), *_numbers(words), "note"])
    if model.design.outcomes:
        table.insert(0, "outcome", rows["outcome"])
    table.alpha, table.words, table.headings, table.footnote = alpha, words, model.study.headings, " ".join(footnote)
    return table


def shown_ratios(table: RatioTable) -> list[str]:
    """`ratio_cells` for a table whose rows and notes the user may have changed."""
    rows = pd.DataFrame(table).rename(columns={table.words.ratio_column: "ratio"})
    notes = rows["note"].astype(str)
    flags = {
        "is_reference": notes == REFERENCE,
        "is_curve": notes == NO_VALUES,
        "is_infinite": notes.str.contains(SEPARATION),
    }
    return ratio_cells(rows.assign(**flags))


def paper_table(table: RatioTable, index: bool = True) -> TextTable:
    """The table as a journal prints it: rounded, each variable named once, and no column empty."""
    whole = ["variable", "level", *_counts(table.words), *_numbers(table.words), "note"]
    whole += ["outcome"] if "outcome" in table else []
    if table._is_rounded or len(table.columns) != len(whole) or set(table.columns) != set(whole):
        return cell_by_cell(table, index)
    keys = [_spelt(key[:-1]) if index and isinstance(key, tuple) else "" for key in table.index]  # of `pd.concat`
    level = "" if table.alpha is None else f"{confidence(table.alpha)} "
    outcomes = list(table["outcome"].fillna("")) if "outcome" in table else [""] * len(table)
    columns = {
        "Model": _once(keys, keys),
        "Outcome": _once(outcomes, list(zip(keys, outcomes, strict=True))),
        "Variable": _once(list(table["variable"]), list(zip(keys, outcomes, table["variable"], strict=True))),
        "Level": list(table["level"].fillna("")),
        **{title: count_cells(table[name]) for title, name in zip(table.headings, _counts(table.words), strict=True)},
        table.words.ratio.capitalize() + (f" ({level}CI)" if table["conf_low"].notna().any() else ""): shown_ratios(
            table
        ),
        "p": [journal_p_value(p) for p in table["p_value"]],
        "Note": ["" if note == REFERENCE else note for note in table["note"].fillna("")],
    }
    kept = {title: cells for title, cells in columns.items() if title == "Variable" or any(cells)}
    return TextTable.of(kept, text=["Outcome", "Variable", "Level", "Note"])


def _once(cells: list[str], groups: list[Any]) -> list[str]:
    """Blank where a row is in the same group as the row above."""
    return ["" if group == above else cell for cell, group, above in zip(cells, groups, [None, *groups], strict=False)]


def cell_by_cell(table: pd.DataFrame, index: bool) -> TextTable:
    cells = table.astype(object).where(table.notna(), "")
    titles = [""] * index + [one_line(_spelt(name)) for name in table.columns]
    is_text = [True] * index + [dtype.kind == "O" for dtype in table.dtypes]
    rows = [
        tuple(one_line(f"{x:.4g}" if isinstance(x, float) else x) for x in [_spelt(key)] * index + values)
        for key, *values in cells.itertuples(name=None)
    ]
    return TextTable(tuple(titles), tuple(rows), tuple(is_text))


def _spelt(key: object) -> str:
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
