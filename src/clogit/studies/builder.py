"""A builder's input and output as frames, and what it says of its work: the cases that it lost, and why."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError, StudyWarning
from clogit.io.columns import joined_categories
from clogit.io.frames import Table, open_table
from clogit.io.labels import STRATUM
from clogit.messages import at_row, counted, in_formula, listed, shown

Names: TypeAlias = str | Sequence[str]
Fill: TypeAlias = float | Mapping[str, float | str]
CASE = "case"


def names_of(value: Names | None) -> list[str]:
    """Return an argument that names any number of columns as a list without repeats."""
    if value is None:
        return []
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return list(dict.fromkeys(map(str, value))) if many else [str(value)]


def read_table(
    data: Any, what: str, needed: list[str], labels: list[str], others: bool, file_options: Any
) -> tuple[pd.DataFrame, Table]:
    """Read the `needed` and `labels` columns, and all the rest if `others`. Errors say `what` table is meant."""
    if isinstance(data, pd.DataFrame):  # a daily series often has its dates as the index
        wanted = {*needed, *labels}.difference(data.columns)
        if levels := [name for name in data.index.names if name in wanted]:
            data = data.reset_index(levels)
    try:
        table = open_table(data, None if others else needed, labels, file_options)
        if others:
            open_table(table.columns, needed)  # refuses a name that the table lacks
    except DataError as error:
        raise DataError(f"In the {what}: {error}") from error
    if not table.rows:
        raise DataError(f"There are no rows in the {what}.")
    columns = table.columns | table.labels
    if isinstance(data, pd.DataFrame):  # keeps the user's own types
        keys = {str(key): key for key in data.columns}
        is_whole = list(columns) == list(keys) and len(keys) == data.shape[1]
        rows = (data if is_whole else data[[keys[name] for name in columns]]).copy(deep=False)
        rows.index, rows.columns, rows.attrs = pd.RangeIndex(len(data)), pd.Index(list(columns)), {}
        return rows, table
    return pd.DataFrame({name: column.to_pandas() for name, column in columns.items()}, copy=False), table


def numbers(values: pd.Series, rule: str, *, counts: bool = False) -> Floats:
    """Return finite numbers, whole and not negative if they are `counts`, with NaN where missing."""
    found = pd.to_numeric(values, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)
    usable = np.isfinite(found) & (values.dtype.kind not in "mM")
    if counts:
        usable &= (found >= 0) & (found == np.floor(found)) & (found < 2**31)
    if (wrong := np.flatnonzero(~usable & values.notna().to_numpy())).size:
        raise DataError(f"Column {values.name!r} has {shown(values.iloc[wrong[0]])} at {at_row(wrong[0])}. {rule}")
    return found


def holds_numbers(times: pd.Series) -> bool:
    """Whether these are numbers and not dates. Text holds numbers if most of its first values are numbers."""
    first = times.dropna().iloc[:100]
    return times.dtype.kind != "M" and 2 * pd.to_numeric(first, errors="coerce").count() >= len(first)


def fills_by_name(fill: Fill | None, names: Sequence[str], what: str) -> Mapping[str, Any]:
    """Return the argument `fill` for each of the `names` to which it applies. Errors call those names `what`."""
    if fill is None:
        return {}
    for value in fill.values() if isinstance(fill, Mapping) else [fill]:
        is_text = isinstance(value, str) and isinstance(fill, Mapping)
        if not is_text and (not isinstance(value, Real) or abs(value) == np.inf):
            raise DataError(f"fill= must be a number, such as 0, or a dict of numbers and text, not {fill!r}.")
    if not isinstance(fill, Mapping):
        return dict.fromkeys(names, fill)
    if unknown := [name for name in fill if name not in names]:
        raise DataError(f"fill= has {unknown[0]!r}, which is not among the {what}: {listed(names) or 'none'}.")
    return fill


def repeated_like(column: pd.Series, fill: float | str, rows: int) -> pd.Series:
    """Return `fill` for so many `rows`, in a type that `stacked` joins to the column's."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Index([*column.cat.categories, fill]).unique()
        return pd.Series([fill] * rows, dtype=pd.CategoricalDtype(levels, column.cat.ordered))
    return pd.Series(np.full(rows, fill), dtype=column.dtype if column.dtype.kind == "b" and fill in (0, 1) else None)


def stacked(parts: Sequence[pd.Series]) -> pd.Series:
    """Return the parts end to end. Categoricals keep their order, and a part with no value takes the others' type."""
    filled = [part for part in parts if part.notna().any()] or parts
    if all(isinstance(part.dtype, pd.CategoricalDtype) for part in filled):
        levels = joined_categories([part.cat.categories for part in filled])
        is_ordered = all(part.cat.ordered for part in filled)
        return pd.concat([pd.Series(pd.Categorical(part, levels, is_ordered)) for part in parts], ignore_index=True)
    typed = [part if part.notna().any() else filled[0].iloc[:0].reindex(range(len(part))) for part in parts]
    return pd.concat(typed, ignore_index=True)


def refuse_repeated_names(sources: Mapping[str, Sequence[str]], remedy: str) -> None:
    """Refuse a result in which two `sources` would supply a column of the same name."""
    source_of: dict[str, str] = {}
    for source, names in sources.items():
        for name in names:
            if name in source_of:
                raise DataError(
                    f"The result would have two columns named {name!r}: one {source_of[name]} and one {source}. "
                    + remedy
                )
            source_of[name] = source


def taken(values: pd.Series, rows: Ints) -> Any:
    """Return the values at `rows` as an array, without the cost of an index."""
    return values.array.take(rows)


def places_within(sizes: Ints) -> Ints:
    """Return 0, 1, ..., size - 1 for each of the `sizes` in turn."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


# Tens of gigabytes once it has a few columns, and twenty times a study of a million cases.
MOST_ROWS = 100_000_000


class BuildLog:
    """Follows the rows of an input table as a builder leaves some out.

    Attributes:
        kept: Which rows are still in the study.
    """

    def __init__(self, cases: Ints, noun: str) -> None:
        """Start with every row. `cases` holds the number of cases, called `noun`, that each row stands for."""
        self.kept: Bools = np.ones(len(cases), dtype=bool)
        self._cases, self._noun = cases, noun
        self._lost: dict[str, int] = {}
        self._warnings: list[str] = []
        self._notes: list[str] = []

    def drop(self, rows: Bools, reason: str) -> None:
        """Leave out the marked rows, counting each under the first reason that it meets."""
        dropped = np.flatnonzero(rows & self.kept)
        if not dropped.size:
            return
        self.kept[dropped] = False
        self._lost[reason] = cases = int(self._cases[dropped].sum())
        others = int((self._cases[dropped] == 0).sum())
        amounts = [counted(cases, self._noun)] * (cases > 0) + [counted(others, "other row")] * (others > 0)
        where = f"row{'s' * (dropped.size > 1)} {listed(dropped + 1)}"
        self.warn(f"Lost {' and '.join(amounts)}: {reason} ({where}).")

    def warn(self, text: str) -> None:
        self._warnings.append(text)

    def note(self, text: str) -> None:
        self._notes.append(text)

    def set_aside_empty_rows(self) -> None:
        """Leave out the rows that stand for no case, which is no loss."""
        self.kept &= self._cases > 0

    def require_cases(self, remedy: str) -> None:
        if not self._cases[self.kept].any():
            raise DataError("\n".join([f"No {self._noun} is left to make a stratum from.", *self._warnings, remedy]))

    def publish(self, frame: pd.DataFrame, formula: str | None, options: Mapping[str, str | bool], quiet: bool) -> None:
        """Put the account in `frame.attrs`, print it unless `quiet`, and warn of any loss.

        A table with no outcome has no `formula`, and no call is suggested for it.
        """
        headline = (
            f"Kept {self._cases[self.kept].sum():,} of {counted(int(self._cases.sum()), self._noun)}, "
            f"in {counted(len(frame), 'row')}."
        )
        report = "\n".join([headline, *self._warnings, *self._notes])
        # Plain values only, as pandas copies attrs at each step and stores them in Parquet files.
        frame.attrs = {"report": report, "lost": self._lost}
        lines = [headline, *self._notes]
        if formula is not None:
            stated = (f"{name}={value!r}".replace("'", '"') for name, value in options_to_state(options).items())
            call = f"clogit.fit({', '.join([json.dumps(to_complete(formula), ensure_ascii=False), 'data', *stated])})"
            frame.attrs |= {"formula": formula, "fit_options": dict(options), "call": call}
            lines.append(f"Fit with: {call}")
        if not quiet:
            print("\n".join(lines), file=sys.stderr)
        if self._warnings:
            warnings.warn("\n".join(self._warnings), StudyWarning, stacklevel=3)


def check_size(rows: int, remedy: str) -> None:
    """Refuse a result that would be too large, before it is allocated."""
    if rows > MOST_ROWS:
        raise DataError(f"The strata would have {rows:,} rows, and the limit is {MOST_ROWS:,}. {remedy}")


def suggested_formula(columns: Iterable[str], outcome: str = CASE) -> str:
    return f"{in_formula(outcome)} ~ {' + '.join([*map(in_formula, columns), f'strata({STRATUM})'])}"


def options_to_state(options: Mapping[str, str | bool]) -> dict[str, str | bool]:
    """A fit finds its clusters and counts in the frame's columns, so a call states those only to turn them off."""
    return {name: value for name, value in options.items() if name == "family" or value is False}


def to_complete(formula: str) -> str:
    """A suggested formula as it is shown: one with no covariate has a place for the user's."""
    return formula.replace("~ strata(", "~ EXPOSURE + strata(", 1)
