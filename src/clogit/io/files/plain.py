"""Converts a column of plainly written numbers with Arrow. It is a short cut to what `cells` would make of them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clogit.io.columns import EXACT_INTEGERS, Column, as_column
from clogit.io.files import cells
from clogit.io.files.request import FileColumn

TRIAL_ROWS = 1000  # Arrow is slow to fail on a long column, so these are tried first


def plain_numbers(column: FileColumn, text: Any, notation: cells.Notation) -> Column | None:
    """The column as numbers, or None if it holds anything else, or if converting it might lose something."""
    mark = notation.sure_mark()
    if _as_floats(text[:TRIAL_ROWS], mark) is None or (floats := _as_floats(text, mark)) is None:
        text = pc.ascii_trim_whitespace(text)
        text = pc.if_else(pc.is_in(text, pa.array([*cells.MISSING_NUMBER, *notation.options.missing])), None, text)
        if _as_floats(text[:TRIAL_ROWS], mark) is None or (floats := _as_floats(text, mark)) is None:
            return None
    values = floats.to_numpy()
    are_whole = _are_whole(text[:TRIAL_ROWS]) and _are_whole(text)
    if (mark is None and not are_whole) or text.null_count == len(text):
        return None
    if column.may_be_id and _has_zero_padding(text):
        return None
    if are_whole and np.nanmax(np.abs(values)) >= EXACT_INTEGERS:
        return None
    numbers = pd.Series(values, copy=False)
    if are_whole and (column.may_be_id or not text.null_count):
        numbers = numbers.astype("Int64" if text.null_count else np.int64)
    return as_column(cells.without_missing_codes(numbers, notation.options, mark or "."), column.name)


def _as_floats(text: Any, mark: str | None) -> Any:
    """None unless each cell is null or a number. Beside decimal commas, a point would separate thousands."""
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        floats = text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if pc.any(pc.is_nan(floats)).as_py() else floats


def _are_whole(text: Any) -> bool:
    return bool(pc.all(pc.ascii_is_decimal(pc.ascii_ltrim(text, "+-")), min_count=0).as_py())


def _has_zero_padding(text: Any) -> bool:
    """Whether a cell starts with 0 and another digit. In ASCII the colon follows the 9."""
    return bool(pc.any(pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))).as_py())
