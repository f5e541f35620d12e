"""Factors: their levels, their reference level and their columns."""

from __future__ import annotations

import datetime
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Codes, Floats
from clogit.errors import DataError
from clogit.formula.formulaic_compat import has_base
from clogit.io.columns import Column, as_column, looks_like_number
from clogit.io.labels import code_values
from clogit.io.spellings import meaning
from clogit.messages import IN_STRATA, TermError, as_typed, at_row, in_formula, listed, shown, too_many_columns

MEASUREMENT_LEVELS = 10  # text with more distinct values than this ...
MEASUREMENT_SHARE = 0.9  # ... and this share of numbers among them is a measurement
LEVELS_EXAMINED = 5_000  # enough to settle that share without reading a million ids


@dataclass(frozen=True)
class Categories:
    """What `C()`, `factor()` and `relevel()` give: values that are meant as a factor.

    Attributes:
        column: The values.
        levels: Their order, if the formula gives one.
        labels: What to call each of `levels`.
        reference: The reference level, if the formula names one.
        contrasts: A formulaic contrast, or a matrix or dict that defines one.
    """

    column: Column
    levels: Sequence[Any] | None = None
    labels: Sequence[Any] | None = None
    reference: Any = None
    contrasts: Any = None


def _categories(values: Any) -> Categories:
    return values if isinstance(values, Categories) else Categories(as_column(values, "The factor"))


def C(data: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> Categories:
    if isinstance(contrasts, str | int | float):
        raise TermError(f"choose the reference level with Treatment({contrasts!r})")
    categories = factor(data, levels)
    return categories if contrasts is None else replace(categories, contrasts=contrasts)


def factor(x: Any, levels: Sequence[Any] | None = None, labels: Sequence[Any] | None = None) -> Categories:
    levels, labels = (None if each is None else _plain(list(each)) for each in (levels, labels))
    if labels is not None and (levels is None or len(levels) != len(labels)):
        raise TermError("labels= needs levels= of the same length, as in levels=0:1, labels=c('no', 'yes')")
    if any(each is not None and len(set(each)) < len(each) for each in (levels, labels)):
        raise TermError("its levels, and its labels, must all differ. To merge levels, use ifelse() or %in%")
    return _categories(x) if levels is None else replace(_categories(x), levels=levels, labels=labels, reference=None)


def relevel(x: Any, ref: Any) -> Categories:
    if isinstance(ref, Real):
        raise TermError(
            f"R reads a number in ref= as a position among the levels. Name the level in quotes: ref='{_spelt(ref)}' "
            f"is the one called {_spelt(ref)}"
        )
    return replace(_categories(x), reference=ref)


@dataclass(frozen=True)
class Coding:
    """How a factor becomes columns.

    Attributes:
        values: The values that occur in the rows kept, in order.
        levels: What each is called.
        reference: The reference level's position, under treatment coding.
        contrasts: (levels, columns) under any other coding.
        suffixes: The ends of the columns' names, with the reference level dropped or the contrasts applied.
        is_chosen: Whether the formula names the reference level.
    """

    values: tuple[Any, ...]
    levels: tuple[Any, ...]
    reference: int | None
    contrasts: Floats | None
    suffixes: tuple[str, ...]
    is_chosen: bool = False

    def columns(self, codes: NDArray[Any], *, reduced: bool) -> list[NDArray[Any]]:
        if reduced and self.contrasts is not None:
            return [contrast[codes] for contrast in self.contrasts.T]
        return [codes == code for code in range(len(self.levels)) if not reduced or code != self.reference]

    def encode(self, distinct: Distinct, name: str, rows: NDArray[np.intp] | None) -> NDArray[Any]:
        """Each row's position in `levels`. `rows` says where these rows stand in the input."""
        places = _places(distinct.values, self.values)
        if None in places:
            unseen = places.index(None)
            row = np.argmax(distinct.codes == distinct.occurring[unseen])
            raise DataError(
                f"{name} is {shown(distinct.values[unseen])} in {at_row(row if rows is None else rows[row])}, which "
                f"is not among its levels: {listed(self.values)}. Correct the value, or make it missing."
            )
        lookup = np.zeros(distinct.count, dtype=np.min_scalar_type(len(self.levels)))
        lookup[distinct.occurring] = places
        return lookup.take(distinct.codes)


@dataclass(frozen=True)
class Distinct:
    """The distinct values of a column with none missing.

    Attributes:
        codes: (rows,) numbers below `count`.
        count: One more than the highest possible code.
        occurring: The codes that occur, rising.
        values: What those stand for.
    """

    codes: Codes
    count: int
    occurring: NDArray[np.intp]
    values: list[Any]


def distinct_values(column: Column, name: str, limit: int | None = None) -> Distinct:
    """Find a factor's values, refusing more than `limit` columns' worth before any is looked at."""
    if column.levels is None:
        is_time = column.values.dtype.kind in "mM"
        codes, count = code_values(column.values.view(np.int64) if is_time else column.values)
        occurring = np.arange(count)
    else:
        codes, count = column.values, len(column.levels)
        occurring = np.arange(count) if column.compact else np.flatnonzero(np.bincount(codes, minlength=count))
    if limit is not None and len(occurring) - 1 > limit:
        remedy = f"{name} has {len(occurring):,} levels. If it identifies subjects or sets, {IN_STRATA}."
        raise too_many_columns(len(occurring) - 1, limit, remedy)
    if column.levels is not None:
        return Distinct(codes, count, occurring, _plain(column.level_values()[occurring].tolist()))
    values = np.empty(count, dtype=column.values.dtype)
    values[codes] = column.values
    if values.dtype == np.float32:
        values = values.astype(str).astype(np.float64)  # so that 0.1 is not called 0.10000000149011612
    return Distinct(codes, count, occurring, _plain(pd.Index(values).tolist()) if is_time else values.tolist())


def _plain(values: list[Any]) -> list[Any]:
    """Python's own types, and dates for midnights, so that every library's column gives the same names."""
    values = [value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in values]
    return [
        value.date() if isinstance(value, datetime.datetime) and value.time() == datetime.time() else value
        for value in values
    ]


def _places(values: Sequence[Any], levels: Sequence[Any]) -> list[int | None]:
    """Where each value stands among the levels.

    The number 2 matches the text "2", as a file may give either, and "yes " matches "Yes" if no other level does.
    """
    exact = {level: place for place, level in enumerate(levels)}
    places = [exact.get(value) for value in values]
    for key in (_spelt, _meaning):
        if None in places:
            alike: dict[str, int | None] = {}
            for place, spelling in enumerate(map(key, levels)):
                alike[spelling] = None if spelling in alike else place
            pairs = zip(values, places, strict=True)
            places = [alike.get(key(value)) if place is None else place for value, place in pairs]
    return places


def _meaning(value: Any) -> str:
    return meaning(_spelt(value))


def _spelt(value: Any) -> str:
    if isinstance(value, bool) or value in ("True", "False"):
        return str(value).upper()
    return str(as_typed(value))


def is_treatment_coded(categories: Categories, name: str) -> bool:
    return categories.contrasts is None or hasattr(_formulaic_contrasts(categories.contrasts, name), "base")


def learn_coding(categories: Categories, distinct: Distinct, name: str) -> Coding:
    """Order the levels that occur, and choose their columns."""
    values, levels = _ordered(categories, distinct.values, name)
    if len(values) < 2:
        raise DataError(
            f"{name} has only one level, {listed(levels)}, in the rows kept, so it has no effect to estimate. "
            "Remove it from the formula."
        )
    reference = categories.reference
    if categories.contrasts is not None:
        contrasts = _formulaic_contrasts(categories.contrasts, name)
        if not is_treatment_coded(categories, name):
            if reference is not None:
                raise DataError(f"The contrasts of {name} have no reference level. Order the levels with levels=.")
            return _contrast_coding(contrasts, values, levels, name)
        reference = _reference_of(contrasts, levels, reference)
    if not isinstance(reference, Hashable):
        raise DataError(f"The reference level of {name} must be one value. Put text in quotes: Treatment('never').")
    [place] = [0] if reference is None else _places([reference], levels)
    if place is None:
        raise DataError(
            f"The reference level {shown(reference)} of {name} does not occur in the rows kept. "
            f"Choose one of: {listed(levels)}."
        )
    return treatment_coding(values, levels, place, is_chosen=reference is not None)


def treatment_coding(values: Sequence[Any], levels: Sequence[Any], reference: int, *, is_chosen: bool) -> Coding:
    suffixes = tuple(f"[T.{level}]" for code, level in enumerate(levels) if code != reference)
    return Coding(tuple(values), tuple(levels), reference, None, suffixes, is_chosen)


def in_listed_order(categories: Categories, name: str) -> Column:
    """The column, as an ordinal one that follows the formula's `levels`."""
    column, missing = categories.column, categories.column.missing()
    known = slice(None) if missing is None else ~missing
    distinct, codes = distinct_values(column.take(known), name), np.full(len(column), -1, np.int32)
    values, _ = _ordered(categories, distinct.values, name)
    codes[known] = Coding(tuple(values), tuple(values), None, None, ()).encode(distinct, name, None)
    return Column(codes, missing, pd.Index(values, dtype=object), ordered=True, is_ordinal=True)


def _ordered(categories: Categories, values: list[Any], name: str) -> tuple[list[Any], list[Any]]:
    """The values in order, and what each is called."""
    if categories.levels is not None:
        places = _places(values, categories.levels)
        if None in places:
            raise DataError(f"{name} has the value {shown(values[places.index(None)])}, which levels= must list too.")
        order = sorted({place for place in places if place is not None})
        labels = categories.levels if categories.labels is None else list(categories.labels)
        return [categories.levels[place] for place in order], [labels[place] for place in order]
    if not categories.column.ordered:
        try:
            values = sorted(values)
        except TypeError:
            values = sorted(values, key=str)
    return values, values


def _formulaic_contrasts(contrasts: Any, name: str) -> Any:
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    try:
        return contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)
    except (TypeError, ValueError, IndexError) as error:
        raise DataError(f"The second argument of {name} must be a contrast, such as Treatment('a') or Sum.") from error


def _reference_of(treatment: Any, levels: list[Any], chosen: Any) -> Any:
    if has_base(treatment):
        return treatment.base
    return treatment.get_drop_field(levels, reduced_rank=False) if chosen is None else chosen


def _contrast_coding(contrasts: Any, values: list[Any], levels: list[Any], name: str) -> Coding:
    try:
        matrix = contrasts.get_coding_matrix(levels, reduced_rank=True)
    except (ValueError, TypeError) as error:
        raise DataError(f"The contrasts of {name} do not fit its levels, {listed(levels)}: {error}") from error
    pattern = contrasts.get_factor_format(levels, reduced_rank=True)
    suffixes = tuple(pattern.format(name="", field=field) for field in matrix.columns)
    return Coding(tuple(values), tuple(levels), None, matrix.to_numpy(dtype=np.float64), suffixes)


def refuse_measurement(column: Column, variable: str) -> None:
    """Refuse text that is really a measurement, such as numbers with one stray "<5"."""
    if column.levels is None or column.ordered or len(column.levels) <= MEASUREMENT_LEVELS:
        return
    examined = np.asarray(column.levels[:LEVELS_EXAMINED], dtype=object)
    if looks_like_number(examined).mean() < MEASUREMENT_SHARE:
        return
    is_stray = np.append(~looks_like_number(column.level_values()), False)[column.values]
    meant = f"or write C({in_formula(variable)}) if it is meant as a factor."
    if is_stray.any():
        row = is_stray.argmax()
        raise DataError(
            f"{variable!r} looks like a measurement, but it holds the text {shown(column.value(row))} in "
            f"{at_row(row)}. Correct that value or make it missing, {meant}"
        )
    row = np.argmax(column.values >= 0)
    raise DataError(
        f"{variable!r} holds numbers stored as text, such as {shown(column.value(row))} in {at_row(row)}. "
        f"Convert it to numbers, {meant}"
    )
