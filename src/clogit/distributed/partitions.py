"""The first reading of a Dask frame: its partitions' sizes and labels, and types on which they all agree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from clogit.distributed.keys import NUMBERS, OBJECTS, TEXT, content_of, without_categories
from clogit.distributed.regroup import Outline, changing_frame, outline_of
from clogit.distributed.tasks import Runner, Task, task
from clogit.engine.columns import MAX_COLUMNS
from clogit.errors import DataError
from clogit.formula.factors import Coding
from clogit.formula.parser import Model, variables_of
from clogit.formula.text_levels import TextUse, text_uses
from clogit.io.columns import EXACT_INTEGERS, as_column, has_chosen_order, joined_categories, looks_like_number
from clogit.io.frames import Table, open_table
from clogit.io.labels import DAYS, STRATUM_COUNT
from clogit.io.spellings import respelled
from clogit.messages import empty_column, in_formula, shown
from clogit.sample.default_clusters import read_days
from clogit.sample.options import DATES, Options
from clogit.sample.source import OpenedModel, Source

_MOST_SPELLINGS = 10 * MAX_COLUMNS  # a factor with more is refused for its size in any case
DAY = "(day)"  # no column's name: the dates that may give the default clusters, once they are read


@dataclass(frozen=True)
class ColumnRoles:
    """A model and its options, whose weights are columns' names or single numbers."""

    model: Model
    options: Options
    outcome_coding: Coding | None = None

    @cached_property
    def values(self) -> tuple[str, ...]:
        counted = [name for name in self.options.built if name in (STRATUM_COUNT, DAYS)]
        return (*self.model.value_columns, *self.options.named_columns()[0], *counted)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return (*self.model.label_columns, *self.options.named_columns()[1])

    def needed(self, data: Any) -> Any:
        """The Dask frame, with only the columns that the fit reads."""
        names = {*self.values, *self.labels, *(DATES if self.options.clusters_by_default else [])}
        return data[[column for column in data.columns if str(column) in names]]

    @cached_property
    def text_uses(self) -> dict[str, TextUse]:
        return {use.name: use for use in text_uses(self.model)}

    def table(self, frame: pd.DataFrame) -> Table:
        return open_table(frame, self.values, self.labels)

    def source(self, frame: pd.DataFrame) -> Source:
        source = OpenedModel(self.model, self.options, self.table(frame)).source()
        return replace(source, outcome_coding=self.outcome_coding)


class ColumnType(NamedTuple):
    """What a column is in one partition.

    Attributes:
        content: As `content_of`.
        dtype: Its dtype, with the categories if it has any.
        kind: For plain numbers, NumPy's letter for them.
        has_gaps: Whether some of its whole numbers are missing.
        is_huge: Whether some of its whole numbers are too large for a float.
        texts: The number of rows with each text whose spelling matters to the model.
    """

    content: str | None
    dtype: Any
    kind: str | None = None
    has_gaps: bool = False
    is_huge: bool = False
    texts: Mapping[str, int] | None = None


class Partitions(NamedTuple):
    """Frames whose index is each row's position in the whole data.

    Attributes:
        frames: Tasks that read them. They are not kept, as reading again costs no more than spilling.
        outlines: Their sizes, and the spans of their stratum labels.
        numeric: The columns that hold plain numbers, or nothing.
        objects: The columns that hold mixed or other objects.
        logical: The columns that are true or false.
    """

    frames: list[Task]
    outlines: list[Outline]
    numeric: frozenset[str]
    objects: frozenset[str]
    logical: frozenset[str]


def read_partitions(runner: Runner, data: Any, roles: ColumnRoles) -> Partitions:
    frames = [task("read", partial(_plain, roles), frame) for frame in roles.needed(data).to_delayed()]
    types, outlines = inspect_partitions(runner, frames, roles)
    rows = sum(outline.rows for outline in outlines)
    for name, found in types.items():
        if rows and not any(each.content for each in found):
            raise empty_column(name, rows)
    model = roles.model
    in_code = variables_of(*(each for each in (*model.covariates.values(), *model.strata) if each.code is not None))
    casts = {name: _common_dtype(types[name], name in in_code) for name in roles.values}
    casts = {name: dtype for name, dtype in casts.items() if dtype is not None}
    respellings = {name: _respellings(use, types[name], roles) for name, use in roles.text_uses.items()}
    starts = accumulate((outline.rows for outline in outlines), initial=0)
    frames = [
        task("number", partial(_numbered, casts, respellings, start, outline.rows), frame)
        for frame, outline, start in zip(frames, outlines, starts, strict=False)
    ]
    numeric = (name for name, found in types.items() if all(each.kind or not each.content for each in found))
    objects = (name for name, found in types.items() if any(each.content == OBJECTS for each in found))
    logical = (name for name, found in types.items() if {each.kind for each in found if each.content} == {"b"})
    return Partitions(frames, outlines, frozenset(numeric), frozenset(objects), frozenset(logical))


def inspect_partitions(
    runner: Runner, frames: Sequence[Task], roles: ColumnRoles
) -> tuple[dict[str, list[ColumnType]], list[Outline]]:
    """Each column's type in each partition, and the partitions' outlines."""
    found = runner.results([task("survey", partial(_inspect, roles), frame) for frame in frames], "Reading")
    types = {name: [by_name[name] for by_name, _ in found] for name in found[0][0]}
    for name, by_partition in types.items():
        _require_one_content(name, by_partition)
    return types, [outline for _, outline in found]


def _plain(roles: ColumnRoles, frame: pd.DataFrame) -> pd.DataFrame:
    """Labels lose their categories, of which every part would otherwise carry millions."""
    frame = frame.rename(columns=str).reset_index(drop=True)
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.ArrowDtype):
            frame[name] = _as_pandas_type(frame[name], dtype.pyarrow_dtype)
    if roles.options.clusters_by_default and (date := next((name for name in DATES if name in frame), None)):
        frame[DAY] = read_days(as_column(frame[date], date)).astype("datetime64[s]")
        frame = frame if date in (*roles.values, *roles.labels) else frame.drop(columns=date)
    for name in set(roles.labels) - set(roles.values):
        if isinstance(frame[name].dtype, pd.CategoricalDtype):
            frame[name] = without_categories(frame[name])
    return frame


def _as_pandas_type(series: pd.Series, kind: Any) -> Any:
    """Arrow's dictionaries and extension types, which pandas can neither compare nor join."""
    if pa.types.is_dictionary(kind) and not has_chosen_order(kind):
        return series.astype(pd.ArrowDtype(kind.value_type))
    is_special = pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType)
    return pa.array(series).to_pandas() if is_special else series


def _inspect(roles: ColumnRoles, frame: pd.DataFrame) -> tuple[dict[str, ColumnType], Outline]:
    types = {}
    for name in dict.fromkeys((*roles.values, *roles.labels)):
        series = frame[name]
        content = content_of(series)
        column = as_column(series, name) if content == NUMBERS else None
        if content == TEXT and name in roles.text_uses:
            texts = Counter(roles.text_uses[name].counts(as_column(series, name)))
            types[name] = ColumnType(content, series.dtype, texts=dict(texts.most_common(_MOST_SPELLINGS)))
        elif column is None or not column.is_numeric:
            types[name] = ColumnType(content, series.dtype)
        elif column.values.dtype.kind in "iu":
            is_huge = max(int(column.values.max()), -int(column.values.min())) >= EXACT_INTEGERS
            types[name] = ColumnType(content, series.dtype, "i", column.gaps is not None, is_huge)
        else:
            types[name] = ColumnType(content, series.dtype, column.values.dtype.kind)
    return types, outline_of(roles.model.label_columns, frame)


def _require_one_content(name: str, types: Sequence[ColumnType]) -> None:
    first_with = {each.content: position for position, each in reversed(list(enumerate(types))) if each.content}
    if len(first_with) > 1:
        (one, here), (other, there), *_ = sorted(first_with.items(), key=lambda item: item[1])
        raise DataError(
            f"{name!r} holds {one} in partition {here} of the Dask frame but {other} in partition {there}, so its "
            "values cannot be matched. Give it one type, with astype() or with dtype= where it is read."
        )


def _respellings(use: TextUse, types: Sequence[ColumnType], roles: ColumnRoles) -> dict[str, str]:
    """The new names that a local fit would give to a column's texts."""
    counts: Counter[str] = Counter()
    for each in types:
        counts.update(each.texts)
    variable, may_be_converted = in_formula(use.name), any(each.dtype == "string" for each in types)
    if use.is_term and counts and may_be_converted and looks_like_number(np.array(list(counts), object)).all():
        raise DataError(
            f"{use.name!r} holds numbers stored as text, such as {shown(next(iter(counts)))}. Dask turns Decimal and "
            f"other Python objects into text. Convert it with astype(float), or write C({variable}) for a factor."
        )
    names = use.respellings(counts)
    if names and use.name in roles.labels:  # whose rows have been placed by their present spelling
        old, new = next(iter(names.items()))
        raise DataError(f"{use.name!r} labels groups, and has {old!r} for {new!r}. Give each group one spelling.")
    return names


def _common_dtype(types: Sequence[ColumnType], is_in_code: bool) -> Any:
    """The dtype that a column of values must be given in all partitions, or None if they can stay as they are."""
    filled = [each for each in types if each.content]
    if all(each.kind for each in filled):
        return _common_numbers(filled, types, is_in_code) if filled else np.float64
    categorical = [each.dtype for each in filled if isinstance(each.dtype, pd.CategoricalDtype)]
    if len(categorical) == len(filled):
        return pd.CategoricalDtype(
            joined_categories([dtype.categories for dtype in categorical]), categorical[0].ordered
        )
    if categorical:
        return np.float64 if filled[0].content == NUMBERS else object
    return None if all(each.dtype == filled[0].dtype for each in types) else filled[0].dtype


def _common_numbers(filled: Sequence[ColumnType], types: Sequence[ColumnType], is_in_code: bool) -> Any:
    if len({each.kind for each in filled}) > 1:
        return np.float64
    has_blank = any(not each.content and each.dtype != filled[0].dtype for each in types)
    if any(each.is_huge for each in filled):
        return pd.Int64Dtype() if has_blank else None
    # A term reads whole numbers with gaps as floats, and must do so in the partitions without gaps too.
    return np.float64 if has_blank or (is_in_code and any(each.has_gaps for each in filled)) else None


def _numbered(
    casts: Mapping[str, Any], respellings: Mapping[str, Mapping[str, str]], start: int, rows: int, frame: pd.DataFrame
) -> pd.DataFrame:
    if len(frame) != rows:
        raise changing_frame()
    frame = frame.set_axis(pd.RangeIndex(start, start + rows))
    for name, dtype in casts.items():
        if dtype is np.float64:
            frame[name] = without_categories(frame[name]).to_numpy(np.float64, na_value=np.nan)
        elif isinstance(dtype, pd.CategoricalDtype):  # astype() would keep another order of the same categories
            frame[name] = frame[name].astype("category").cat.set_categories(dtype.categories, ordered=dtype.ordered)
        else:
            frame[name] = frame[name].astype(dtype)
    for name, names in respellings.items():
        if names:
            values = respelled(column := as_column(frame[name], name, labels=True), names).to_pandas()
            frame[name] = values.as_unordered() if column.ordered and not column.is_ordinal else values
    return frame
