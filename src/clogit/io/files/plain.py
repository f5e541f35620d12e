"""Converts a column of plainly written numbers with Arrow. It is a short cut to what `cells` would make of them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clogit.arrays import Floats
from clogit.io.columns import EXACT_INTEGERS, Column, as_column
from clogit.io.distinct import bytes_of, one_chunk
from clogit.io.files import cells
from clogit.io.files.request import FileColumn

TRIAL_ROWS = 1000  # Arrow is slow to fail on a long column, so these are tried first
ZERO, NINE, POINT, SPACE = b"09. "
ABSENT = cells.MISSING_NUMBER - {"NaN", "nan", "NAN"}  # Arrow reads those


def plain_numbers(column: FileColumn, text: Any, notation: cells.Notation, values: Floats) -> Column | None:
    """The column as numbers, or None if it holds anything else, or if converting it might lose something.

    They are stored in the memory of `values`.
    """
    mark = notation.sure_mark()
    missing = [*(cells.MISSING if column.may_be_id else ABSENT), *notation.options.missing]
    is_long = len(text) > 20 * TRIAL_ROWS
    start, are_whole, gaps, is_padded = 0, True, 0, False
    for chunk in filter(len, [*text[:TRIAL_ROWS].chunks, *text[TRIAL_ROWS:].chunks] if is_long else [one_chunk(text)]):
        part, start = values[start : start + len(chunk)], start + len(chunk)
        if _read_digits(chunk, part):
            continue
        chunk = pc.ascii_trim_whitespace(chunk) if _characters(chunk).min(initial=ZERO) <= SPACE else chunk
        present: Any = slice(None)
        if (rows := _missing_rows(chunk, missing)).size:
            present, part[rows], gaps = np.ones(len(chunk), np.bool_), np.nan, gaps + len(rows)
            present[rows] = False
            chunk = chunk.filter(present)
        characters = _characters(chunk)
        are_whole = are_whole and characters.max(initial=0) <= NINE and not _is_mark(characters).any()
        is_padded = is_padded or (column.may_be_id and _has_zero_padding(chunk))
        try:
            part[present] = (_marks_swapped(chunk) if mark == "," else chunk).cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
    if (mark is None and not are_whole) or gaps == len(values):
        return None
    may_be_ids = are_whole or not (np.floor(values[:TRIAL_ROWS]) < values[:TRIAL_ROWS]).any()
    if may_be_ids and (is_padded or max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= EXACT_INTEGERS):
        return None
    numbers: Any = values
    if are_whole and not gaps:
        numbers = values.view(np.int64)
        numbers[:] = values
    if notation.options.missing:
        numbers = cells.without_missing_codes(pd.Series(numbers, copy=False), notation.options, mark or ".")
    return as_column(numbers, column.name)


def _characters(text: Any) -> Any:
    data, offsets = bytes_of(text)
    return data[offsets[0] : offsets[-1]]


def _is_mark(characters: Any) -> Any:
    """A comma and a point differ only in the bit of value 2."""
    return (characters | 2) == POINT


def _read_digits(text: Any, values: Floats) -> bool:
    """Fill `values` if each cell is one digit, as outcomes and genotypes are."""
    data, offsets = bytes_of(text)
    if offsets[-1] - offsets[0] != len(text) or (offsets[1:] == offsets[:-1]).any():
        return False
    values[:] = digits = data[offsets[0] : offsets[-1]] - np.uint8(ZERO)
    return bool(digits.max() <= 9)


def _missing_rows(text: Any, missing: list[str]) -> Any:
    """Only the cells that do not end with a digit are looked up."""
    data, offsets = bytes_of(text)
    if not len(data):
        return np.arange(len(text))
    if data.max() <= NINE and np.diff(offsets).min() > 1:  # with no letter, no empty cell and no lone point
        return np.arange(0)
    rows = np.flatnonzero((data.take(offsets[1:] - 1) - np.uint8(ZERO) > 9) | (offsets[1:] == offsets[:-1]))
    return rows[pc.is_in(text.take(rows), pa.array(missing)).to_numpy(zero_copy_only=False)] if rows.size else rows


def _marks_swapped(text: Any) -> Any:
    """With points for commas, and commas, which Arrow refuses, for the points that would separate thousands."""
    data, offsets = bytes_of(text)
    is_mark = _is_mark(data).view(np.uint8)
    return pa.StringArray.from_buffers(len(text), pa.py_buffer(offsets), pa.py_buffer(data ^ (is_mark + is_mark)))


def _has_zero_padding(text: Any) -> bool:
    data, offsets = bytes_of(text)
    starts = offsets[:-1][np.diff(offsets) > 1]
    return bool(((data.take(starts) == ZERO) & (data.take(starts + 1) - np.uint8(ZERO) <= 9)).any())
