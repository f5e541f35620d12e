"""One form for a column, whichever library it came from."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from clogit.arrays import Bools
from clogit.errors import DataError
from clogit.io.distinct import (
    FEW_LEVELS,
    LONG_ROWS,
    TRIAL_ROWS,
    distinct_numbers,
    distinct_texts,
    is_text,
    one_chunk,
    row_of_each,
)
from clogit.messages import at_row, shown

EXACT_INTEGERS = 2**53  # beyond this, a float cannot tell neighbouring integers apart
NUMERIC_OBJECTS = {"floating": float, "mixed-integer-float": float, "decimal": float, "empty": float}
NUMERIC_OBJECTS |= {"integer": np.int64, "boolean": np.bool_}  # type: ignore[dict-item]


@dataclass(slots=True)
class Column:
    """A column as NumPy arrays.

    Attributes:
        values: (rows,) numbers, booleans or times, often a view of the input. With `levels`, positions in it.
        gaps: (rows,) missing values, where there are any. NaN among floats is not marked here.
        levels: The distinct values of a column of text or categories, as any library's array.
        ordered: Whether the user chose the order of `levels`.
        compact: Whether every level occurs, numbered in order of first appearance.
        is_ordinal: Whether `levels` is declared to run from low to high, as an ordered categorical's does.
    """

    values: NDArray[Any]
    gaps: Bools | None = None
    levels: Any = None
    ordered: bool = False
    compact: bool = False
    is_ordinal: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_numeric(self) -> bool:
        return self.levels is None and self.values.dtype.kind in "biuf"

    def missing(self) -> Bools | None:
        """Every missing row, or None if there is none."""
        return either(self.gaps, if_any(np.isnan(self.values))) if self.values.dtype.kind == "f" else self.gaps

    def level_values(self) -> NDArray[np.object_]:
        return np.asarray(self.levels, dtype=object)

    def value(self, row: int | np.integer) -> object:
        """One row's value, for a message."""
        return self.values[row] if self.levels is None else self.level_values()[self.values[row]]

    def take(self, rows: NDArray[Any] | slice) -> Column:
        gaps = None if self.gaps is None else if_any(self.gaps[rows])
        return Column(self.values[rows], gaps, self.levels, self.ordered, is_ordinal=self.is_ordinal)

    def to_pandas(self) -> Any:
        """The values as a NumPy or pandas array that a Series or Index takes as it is."""
        if self.levels is not None:
            levels = pd.Index(self.level_values().tolist(), tupleize_cols=False)
            codes = self.values if self.gaps is None else np.where(self.gaps, -1, self.values)
            if self.ordered:
                return pd.Categorical.from_codes(codes, levels, ordered=True)
            return levels.array.take(codes, allow_fill=True)
        if self.gaps is None or self.values.dtype.kind in "mM":
            return self.values
        masked = pd.array(self.values, copy=True)
        masked[self.gaps] = None
        return masked


def if_any(mask: Bools) -> Bools | None:
    return mask if np.count_nonzero(mask) else None


def either(*masks: Bools | None) -> Bools | None:
    """The union of row masks, where None stands for no row."""
    union = None
    for mask in masks:
        if mask is not None:
            union = mask if union is None else union | mask
    return union


def looks_like_number(levels: NDArray[np.object_]) -> Bools:
    """Which values are numbers, or text that spells one with a decimal point or comma."""
    text = [str(level).replace(",", "") for level in levels]
    return np.asarray(pd.notna(pd.to_numeric(np.array(text, dtype=object), errors="coerce")))


def require_numbers(column: Column, what: str, remedy: str) -> None:
    if not column.is_numeric:
        rows = np.arange(len(column)) if column.gaps is None else np.flatnonzero(~column.gaps)
        if column.levels is not None:
            rows = np.append(rows[~looks_like_number(column.level_values())[column.values[rows]]], rows)
        example = f", such as {shown(column.value(rows[0]))} in {at_row(rows[0])}" if len(rows) else ""
        raise DataError(f"{what} must be numbers, but it holds text, categories or dates{example}. {remedy}")


def joined_categories(lists: Sequence[pd.Index[Any]]) -> pd.Index[Any]:
    """In the order of the longest list if that has them all, and sorted if each list is."""
    longest = max(lists, key=len)
    if all(each.isin(longest).all() for each in lists):
        return longest
    union: pd.Index[Any] = pd.Index(list(dict.fromkeys(chain(*lists))))
    return union.sort_values() if all(each.is_monotonic_increasing for each in lists) else union


def library_of(value: object) -> str:
    """The package that defines a value's type, found without importing any."""
    return type(value).__module__.partition(".")[0]


def refuse_dask(values: object, name: str) -> None:
    """Reading a Dask collection would gather it all here, and it may well be larger than memory."""
    if library_of(values) == "dask":
        raise DataError(
            f"{name} is a Dask {type(values).__name__}, and this needs it in memory. Call .compute() on it, or on a "
            "part that fits. Only clogit.fit works on a Dask frame, with options that name its columns."
        )


def as_column(values: Any, name: str, *, labels: bool = False, threads: int = 1) -> Column:
    """Take a one-dimensional input without copying its numbers. Python objects given as `labels` are never cast."""
    if type(values) is np.ndarray:
        return _from_numpy(values, name, labels, threads)
    if isinstance(values, pd.Series | pd.Index):
        if isinstance(values.dtype, np.dtype):
            return _from_numpy(np.asarray(values.values), name, labels, threads)
        values = values.array
    if isinstance(values, Column):
        return values
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return _from_extension(values, name, labels, threads)
    if isinstance(values, np.ma.MaskedArray):
        column = _from_numpy(np.asarray(values.data), name, labels, threads)
        gaps = either(column.gaps, if_any(np.ma.getmaskarray(values).ravel()))
        return Column(column.values, gaps, column.levels)
    if library_of(values) == "polars" and hasattr(values, "dtype"):
        return _from_polars(values, name, labels, threads)
    if library_of(values) == "pyarrow" and hasattr(values, "type"):
        return from_arrow(values, name, labels, threads)
    return _from_numpy(as_array(values, name), name, labels, threads)


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Like `np.asarray`, but a list keeps its objects where NumPy would turn numbers into text or round ids."""
    refuse_dask(values, name)
    is_list = isinstance(values, list | tuple)
    try:
        array = _list_as_array(values) if is_list else np.asarray(values)
    except ValueError as error:
        raise DataError(f"The rows of {name} differ in length. Give every row the same number of values.") from error
    if is_list and array.dtype.kind == "f" and (abs(array) >= EXACT_INTEGERS).any():
        return np.array(values, dtype=object)
    return array


def _list_as_array(values: Sequence[Any]) -> NDArray[Any]:
    """From a list, or a list of rows of one length. NumPy would pad every text to the length of the longest."""
    kinds = set(map(type, values))
    if kinds in ({float}, {str}):
        return np.fromiter(values, float if float in kinds else object, len(values))
    if kinds and kinds <= {list, tuple}:
        if len(set(map(len, values))) > 1:
            raise ValueError("ragged rows")
        kinds = set(map(type, chain.from_iterable(values)))
    return np.asarray(values, dtype=object if any(issubclass(kind, str | bytes) for kind in kinds) else None)


def _from_numpy(values: NDArray[Any], name: str, labels: bool, threads: int) -> Column:
    if values.ndim != 1:
        if values.shape[1:] != (1,):
            raise DataError(f"{name!r} must hold one value for each row, but its shape is {values.shape}.")
        values = values[:, 0]
    kind = values.dtype.kind
    if kind in "biufmM":
        values = with_plain_dtype(values)
        return Column(values, if_any(np.isnat(values)) if kind in "mM" else None)
    if kind in "cV":
        raise DataError(f"{name!r} has the type {values.dtype}, which cannot be used. Give real numbers or text.")
    if kind == "O" and len(values) >= LONG_ROWS and len(set(map(id, values[:TRIAL_ROWS]))) <= FEW_LEVELS:
        # A factor's rows mostly share a few objects, whose addresses are quicker to hash than their contents.
        codes, count = distinct_numbers(np.frombuffer(values.tobytes(), np.intp))
        if count < LONG_ROWS:
            shared = _from_numpy(values[row_of_each(codes, count)], name, labels, threads)
            return replace(shared.take(codes), compact=shared.compact)
    if kind == "O" and not labels and (numbers := _objects_as_numbers(values)) is not None:
        return numbers
    values = values.astype(str) if kind == "S" else values
    if len(values) >= LONG_ROWS and (kind in "SU" or pd.api.types.infer_dtype(values) == "string"):
        with suppress(UnicodeError, pa.ArrowException):  # such as half of a surrogate pair, which only Python holds
            return from_arrow(pa.array(values, from_pandas=True), name, labels, threads)
    return _factorized(values.astype(object, copy=False), name)


def with_plain_dtype(values: NDArray[Any]) -> NDArray[Any]:
    """The same numbers in a type that compiled code takes: native byte order, and floats of 32 or 64 bits."""
    dtype = values.dtype
    if dtype.char in "eg":
        return values.astype(np.float64)
    return values if dtype.isnative else values.astype(dtype.newbyteorder("="))


def _objects_as_numbers(values: NDArray[np.object_]) -> Column | None:
    if len(values) and isinstance(values[0], str):
        return None
    if (kind := pd.api.types.infer_dtype(values, skipna=False)) in ("floating", "integer", "boolean"):
        with suppress(OverflowError):
            return Column(values.astype(NUMERIC_OBJECTS[kind]))
    gaps = pd.isna(values)
    dtype = NUMERIC_OBJECTS.get(pd.api.types.infer_dtype(values[~gaps]))
    if dtype is None:
        return None
    filled = np.where(gaps, 0, values)
    try:
        return Column(filled.astype(dtype), if_any(gaps))
    except OverflowError:
        return Column(filled.astype(float), if_any(gaps))


def _factorized(values: Any, name: str) -> Column:
    try:
        codes, levels = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name!r} holds lists or other compound values. Give one number or text a row.") from error
    return _coded(codes, levels, compact=True)


def _coded(
    codes: NDArray[Any], levels: Any, *, ordered: bool = False, compact: bool = False, is_ordinal: bool = False
) -> Column:
    """A column from codes with -1 for missing. Empty text is missing too, as it is in a file."""
    codes = codes.astype(np.int32)
    may_be_empty = getattr(levels.dtype, "kind", "U") in "OU"  # Polars has no kinds, and gives only text here
    if may_be_empty and len(empty := np.flatnonzero(np.asarray(levels == "", dtype=bool))):
        codes[codes == empty[0]] = -1
        compact = False
    return Column(codes, if_any(codes < 0), levels, ordered, compact, is_ordinal)


def _from_extension(values: Any, name: str, labels: bool, threads: int) -> Column:
    if isinstance(values, pd.Categorical):
        return _coded(values.codes, values.categories, ordered=True, is_ordinal=bool(values.ordered))
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return from_arrow(values.__arrow_array__(), name, labels, threads)
    if isinstance(values, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        dtype = np.dtype(values.dtype.type)
        return Column(values.to_numpy(dtype, na_value=dtype.type(0)), if_any(np.asarray(values.isna())))
    if isinstance(values, pd.arrays.SparseArray | pd.arrays.NumpyExtensionArray):
        return _from_numpy(np.asarray(values), name, labels, threads)
    if isinstance(values, pd.arrays.DatetimeArray) and not values.isna().any():
        codes, count = distinct_numbers(np.asarray(values.view(np.int64)))
        return Column(codes, None, values.take(row_of_each(codes, count)), compact=True)
    return _factorized(values, name)


def from_arrow(values: Any, name: str, labels: bool, threads: int = 1, *, keep_order: bool = False) -> Column:
    """An Arrow array. `keep_order` says that someone chose a dictionary's order, whatever its type suggests."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):  # such as a UUID, or pandas' Period
        return as_column(values.to_pandas(), name, labels=labels, threads=threads)
    if is_text(kind):
        codes, texts = distinct_texts(values, threads)
        return Column(codes, if_any(codes < 0), texts, compact=True)
    values = one_chunk(values)
    if pa.types.is_dictionary(kind):
        codes = values.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        levels = from_arrow(values.dictionary, name, labels=True)
        if levels.missing() is not None or not (keep_order or has_chosen_order(kind)):
            return _gathered(levels, codes)
        if is_text(kind.value_type) and len(levels.levels) == len(levels):  # none is repeated
            return Column(codes.copy(), if_any(codes < 0), levels.levels, ordered=True, is_ordinal=kind.ordered)
        return _coded(codes, pd.Index(levels.to_pandas()), ordered=True, is_ordinal=kind.ordered)
    if pa.types.is_null(kind) or (pa.types.is_decimal(kind) and not labels):
        return from_arrow(values.cast(pa.float64()), name, labels, threads)
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        gaps = values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
        filled = values if gaps is None else values.fill_null(pa.scalar(0).cast(kind))
        return Column(filled.to_numpy(zero_copy_only=False), gaps)
    if pa.types.is_floating(kind) or (pa.types.is_temporal(kind) and getattr(kind, "tz", None) is None):
        return _from_numpy(values.to_numpy(zero_copy_only=False), name, labels, threads)
    return _factorized(pd.arrays.ArrowExtensionArray(values), name)


def has_chosen_order(dictionary_type: Any) -> bool:
    """pandas and R give codes just enough bits for the levels. Polars and Arrow give 32 to text in the order met."""
    return bool(dictionary_type.ordered or dictionary_type.index_type.bit_width < 32)


def arrow_column(table: Any, name: str) -> Any:
    """A table's column. Arrow reads pandas' Periods as bare integers until pandas has once given it such a type."""
    values, metadata = table.column(name), table.schema.field(name).metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period" or not pa.types.is_integer(values.type):
        return values
    periods = pd.PeriodIndex([], freq=json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return pa.array(periods).type.wrap_array(values)


def _gathered(dictionary: Column, codes: NDArray[Any]) -> Column:
    """The rows of a dictionary, as categories in no chosen order."""
    if dictionary.levels is None:
        dictionary = _factorized(dictionary.to_pandas(), "")
    codes = np.append(dictionary.values, -1)[codes]
    return Column(codes, if_any(codes < 0), dictionary.levels)


def _from_polars(values: Any, name: str, labels: bool, threads: int) -> Column:
    import polars as pl

    kind = values.dtype
    if kind == pl.Enum:
        codes = values.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return _coded(codes, kind.categories.to_numpy(), ordered=True, is_ordinal=True)
    if kind == pl.String:
        return from_arrow(values.to_arrow(), name, labels, threads)
    if kind == pl.Categorical:
        codes, distinct = pd.factorize(values.cast(pl.Categorical).to_physical().to_numpy())
        return _coded(codes, values.gather(row_of_each(codes, len(distinct))).cast(pl.String), compact=True)
    if str(kind) in ("Int128", "UInt128"):  # which NumPy lacks. Such long labels stay exact as Python's integers
        return _from_numpy(np.array(values.to_list(), dtype=object), name, labels, threads)
    if isinstance(kind, getattr(pl, "BaseExtension", ())):
        return from_arrow(arrow_column(values.to_frame().to_arrow(), values.name), name, labels, threads)
    if kind == pl.Null or (kind.is_decimal() and not labels):
        values = values.cast(pl.Float64)
    elif (kind.is_integer() or kind == pl.Boolean) and values.null_count():
        return Column(values.fill_null(strategy="zero").to_numpy(), values.is_null().to_numpy())
    elif getattr(kind, "time_zone", None):
        return as_column(pd.DatetimeIndex(values.to_numpy(), tz="UTC").tz_convert(kind.time_zone), name)
    return _from_numpy(values.to_numpy(), name, labels, threads)


def arrays_of(variables: Mapping[str, Column]) -> dict[str, NDArray[Any]]:
    return {name: column.values for name, column in variables.items() if column.levels is None}
