"""Arithmetic, comparison and three-valued logic on columns that may have missing values.

A column is a pandas Series. Missing whole numbers and booleans are masked, and other types use their own marker.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools
from clogit.messages import TermError, shown

MAX_SEQUENCE = 10_000  # far more breaks, knots or levels than a model can have
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
ARITHMETIC |= {"//": operator.floordiv, "%": operator.mod, "**": operator.pow}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
COMPARISONS |= {">": operator.gt, ">=": operator.ge}
MASKED = (pd.arrays.BooleanArray, pd.arrays.IntegerArray, pd.arrays.FloatingArray)
ON_DATES = "Make dates numbers first, as in as.numeric(date), date.dt.year or as.numeric(end - start)"
ISO_DATE = r"^\s*(\d{4}[-/]\d\d?[-/]\d\d?(?:[T ]\d\d?:[\d:.]+)?)\s*(?:Z|UTC|[+-]\d\d:?\d\d)?\s*$"  # without its zone
OTHER_DATE = re.compile(r"\s*\d\d?([-/. ]\d\d?[-/. ]|[-/. ]?[A-Za-z]{3,}[-/. ]?)\d\d")


def kind_of(value: Any) -> str:
    """NumPy's letter for the type of a column, a vector or a single value."""
    return str(value.dtype.kind if hasattr(value, "dtype") else np.asarray(value).dtype.kind)


def is_na(x: Any) -> Any:
    return np.asarray(pd.isna(x))


def _is_masked(value: Any) -> bool:
    return isinstance(getattr(value, "array", None), MASKED)


def unmasked(value: Any) -> Any:
    """A masked column in NumPy's own type, with 0 where it is missing."""
    if not _is_masked(value):
        return value
    dtype = value.dtype.numpy_dtype
    return pd.Series(value.to_numpy(dtype, na_value=dtype.type(0)), copy=False)


def with_gaps(values: Any, gaps: Bools) -> Any:
    """The values as a column that is missing at `gaps`. A single value stays one."""
    if not np.ndim(values):
        return np.nan if gaps else np.asarray(values)[()]
    column: Any = pd.Series(values, copy=False)
    if not gaps.any():
        return column
    if column.dtype.kind in "biu":
        column = pd.Series(pd.array(column if _is_masked(column) else column.to_numpy()))
    return column.mask(np.broadcast_to(gaps, len(column)))


def widened(value: Any, *, to_float: bool = False) -> Any:
    """An operand that adds and multiplies as a number does: true + true is 2, and a product cannot wrap around."""
    if not hasattr(value, "dtype") or value.dtype.kind not in "biuf":
        return value
    if _is_masked(value):
        is_float = to_float or value.dtype.kind == "f"
        return pd.Series(value.to_numpy(np.float64, na_value=np.nan)) if is_float else value.astype("Int64")
    wide = np.float64 if to_float or value.dtype.kind == "f" else np.int64
    return value if value.dtype == wide else value.astype(wide)


def numbers(value: Any, *, to_float: bool = False) -> Any:
    """A widened operand, which must be numbers."""
    if kind_of(value) in "mM":
        raise TermError(f"it needs numbers. {ON_DATES}")
    if kind_of(value) not in "biuf":
        raise TermError("it does arithmetic on text or categories")
    return widened(value if hasattr(value, "dtype") else np.asarray(value)[()], to_float=to_float)


def dates_as_days(value: Any) -> Any:
    """Dates as days since 1970 by their own clock, and durations as days. Anything else stays as it is."""
    if kind_of(value) in "biuf":
        return value
    times: Any = pd.Series(value) if kind_of(value) in "mM" else _written_dates(pd.Series(value, dtype=object))
    if times is None:
        return value
    if times.dtype.kind == "M":
        times = pd.Series(pd.DatetimeIndex(times).tz_localize(None) - np.datetime64(0, "s"))
    days = times / np.timedelta64(1, "D")
    return days if np.ndim(value) else days.iloc[0]


def _written_dates(values: pd.Series) -> pd.Series | None:
    """None unless the text holds dates. They must start with the year, as 03/04/2020 has two meanings."""
    codes, distinct = pd.factorize(values)
    texts = pd.Series(distinct, dtype=object).map(str).astype(object)
    dates = pd.to_datetime(texts.str.extract(ISO_DATE, expand=False), format="ISO8601", errors="coerce")
    if dates.isna().all() and not any(map(OTHER_DATE.match, texts)):
        return None
    if dates.isna().any():
        raise TermError(
            f"{shown(texts[dates.isna()].iloc[0])} is not a date written as 2020-01-31. Correct it, or give the "
            "format, as in pd.to_datetime(date, format='%d/%m/%Y')"
        )
    return pd.Series(dates.array.take(codes, allow_fill=True))


def logical(value: Any) -> Any:
    """True, false or missing. Any number but 0 is true."""
    if kind_of(value) not in "biuf":
        raise TermError("it needs a condition, such as smoking == 'never', where it has text, categories or dates")
    return value if kind_of(value) == "b" else with_gaps(unmasked(value) != 0, is_na(value))


def negated(x: Any) -> Any:
    return ~logical(x) if np.ndim(x) else not logical(x)


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    if not np.ndim(test) and (np.ndim(yes) or np.ndim(no)):
        raise TermError("the test of ifelse() must have a value for each row")
    holds = np.asarray(unmasked(logical(test)), dtype=np.bool_)
    gaps = is_na(test) | np.where(holds, is_na(yes), is_na(no))
    branches = [np.asarray(unmasked(branch)) for branch in (yes, no)]
    if any(branch.dtype.kind in "OU" for branch in branches):
        branches = [branch.astype(object) for branch in branches]
    return with_gaps(np.where(holds, *branches), gaps)


def seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> Any:
    if any(np.ndim(each) for each in (start, to, by, length_out) if each is not None):
        raise TermError("a range such as 1:3 takes single numbers. To cross columns, write a:b or strata(a, b)")
    if length_out is not None and by is not None:
        raise TermError("give by or length.out, not both")
    step = (1 if to >= start else -1) if by is None else by
    # A step such as 0.1 must reach the end although it is rounded.
    count = np.floor(np.divide(to - start, step) + 1e-10) + 1 if length_out is None else length_out
    if not 1 <= count <= MAX_SEQUENCE:
        raise TermError(f"a sequence must have from 1 to {MAX_SEQUENCE:,} values")
    if length_out is not None:
        return np.linspace(start, to, length_out)
    return (start + np.arange(int(count)) * step).clip(min(start, to), max(start, to))


def prefix(sign: str, operand: Any) -> Any:
    if sign == "~":
        return negated(operand)
    return -widened(operand) if sign == "-" else +widened(operand)


def infix(sign: str, left: Any, right: Any, *, keep_whole: bool = False) -> Any:
    """`left sign right`. Under `keep_whole`, products of whole numbers stay whole, as a factor's levels should."""
    if sign == ":":
        return seq(left, right)
    if sign == "%in%":
        return _is_among(left, pd.Series(right).dropna().unique().tolist())
    if isinstance(left, pd.Series) != isinstance(right, pd.Series) and np.size(left) > 1 < np.size(right):
        raise TermError(f"{sign} has a column on one side and several values on the other. For a set, write %in%")
    if sign in COMPARISONS:
        return _compared(COMPARISONS[sign], left, right)
    if sign in "&|":
        return logical(left) & logical(right) if sign == "&" else logical(left) | logical(right)
    kinds = {kind_of(left), kind_of(right)}
    if kinds <= set("biuf") or (sign not in "+-" and kinds.isdisjoint("mM")):  # dates subtract, and text joins
        left, right = numbers(left), numbers(right)
        is_whole = sign in "+-" or (sign == "*" and keep_whole)
        is_whole |= (sign in ("//", "%") or (sign == "**" and keep_whole)) and not np.any(right <= 0)
        left, right = (widened(side, to_float=not is_whole) for side in (left, right))
    try:
        return widened(ARITHMETIC[sign](left, right))
    except TypeError as error:
        if is_na(left).all() or is_na(right).all():  # a column with no value has no type either
            return with_gaps(np.zeros(np.broadcast(left, right).shape), np.array(True))
        raise TermError(f"{sign} needs numbers, not text, categories or dates. {ON_DATES}") from error


def _compared(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    gaps = is_na(left) | is_na(right)
    if gaps.all():
        return with_gaps(np.zeros(gaps.shape, dtype=np.bool_), gaps)
    require_alike(left, right)
    if compare in (operator.eq, operator.ne) and isinstance(left, pd.Series) and isinstance(right, pd.Series):
        left, right = (side.astype(object) if side.dtype == "category" else side for side in (left, right))
    try:
        return with_gaps(compare(left, right), gaps)
    except TypeError as error:
        has_dates = not {kind_of(left), kind_of(right)}.isdisjoint("mM")
        remedy = ON_DATES if has_dates else "Compare a factor with one of its own levels"
        raise TermError(f"its two sides cannot be put in one order. {remedy}") from error


def _is_among(values: Any, others: list[Any]) -> Any:
    """Unlike a comparison, this is false for a missing value, as in R."""
    require_alike(values, others)
    return unmasked(pd.Series(values).isin(others)) if np.ndim(values) else values in others


def require_alike(left: Any, right: Any) -> None:
    """Text never equals a number, so comparing them would give false in every row."""
    if kind_of(left) in "biuf" and kind_of(right) in "biuf":
        return
    examples = {}
    for side in (left, right):
        values = side if isinstance(side, pd.Series) else pd.Series(side, dtype=object)
        if (first := values.first_valid_index()) is None:
            return
        kind = pd.api.types.infer_dtype(values.cat.categories if values.dtype == "category" else values)
        examples["number" if kind in ("integer", "floating", "mixed-integer-float", "boolean") else kind] = values[
            first
        ]
    if list(examples) == ["number", "string"]:
        raise TermError(
            f"it compares numbers, such as {shown(examples['number'])}, with the text {shown(examples['string'])}"
        )
    if list(examples) == ["string", "number"]:
        raise TermError(
            f"it compares text, such as {shown(examples['string'])}, with the number {shown(examples['number'])}. "
            "Put text in quotes, or convert the column to numbers"
        )
