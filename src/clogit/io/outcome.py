"""Which rows are cases."""

import numpy as np
import pandas as pd

from clogit.arrays import Bools
from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.messages import WIDE_DATA, as_typed, listed, shown

# Each pair is (control, case).
CODINGS = (("0", "1"), ("0.0", "1.0"), ("no", "yes"), ("false", "true"), ("control", "case"))


def read_outcome(column: Column, name: str, *, formula: bool) -> tuple[Bools, Bools | None]:
    """A new array that is true for cases, and the rows whose outcome is missing.

    If there is a `formula`, `name` is spelt as it is there.
    """
    values = column.values
    if column.levels is not None:
        return _read_words(column, name, formula), column.gaps
    if values.dtype.kind == "b":
        return values.copy(), column.gaps
    if not column.is_numeric:
        raise _not_binary(column, name, formula)
    y: Bools = values == 1
    if np.count_nonzero(values != 0) == np.count_nonzero(y):
        return y, column.gaps
    missing = column.missing()
    if missing is None or not (y | missing | (values == 0)).all():
        raise _not_binary(column, name, formula)
    return y, missing


def _read_words(column: Column, name: str, formula: bool) -> Bools:
    words = np.array([str(level).strip().casefold() for level in column.level_values()] + [""])
    present = column.values if column.gaps is None else column.values[~column.gaps]
    seen = set(words[pd.unique(present)].tolist())
    for control, case in CODINGS:
        if seen <= {control, case}:
            y: Bools = (words == case)[column.values]
            return y
    raise _not_binary(column, name, formula)


def _not_binary(column: Column, name: str, formula: bool) -> DataError:
    seen = pd.Series(column.to_pandas()).dropna().unique().tolist()
    seen.sort(key=None if column.is_numeric else str)
    whole = [as_typed(value) for value in seen]
    case = shown(whole[-1])
    remedy = f"I({name} == {case}) ~ ..." if formula else f"{name} == {case}"
    fault = f"The outcome {name!r} must be 0/1, true/false, yes/no or case/control, but it holds {listed(whole)}."
    if formula:
        remedy += (
            f"\nIf it names the chosen alternative, and alt names each row's own: I({name} == alt) ~ ...\n{WIDE_DATA}"
        )
    unordered = 'Categories in no order take family="multinomial". ' if len(whole) > 2 else ""
    if len(whole) > 2 and all(isinstance(value, int) and value >= 0 for value in whole):
        return DataError(
            f'{fault} If it counts events, fit it with family="quasipoisson" or family="poisson". Ranks take '
            'family="ranked", and grades family="ordered". '
            f"{unordered}If the numbers are codes, say which is the case, as in: {remedy}"
        )
    return DataError(f"{fault} {unordered}{'Or say' if unordered else 'Say'} which value is the case, as in: {remedy}")
