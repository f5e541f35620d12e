"""One covariate of a formula: calculating it, learning its levels from the rows kept, and its values for any rows."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Floats
from clogit.engine.columns import SparseColumns
from clogit.engine.problem import Strata
from clogit.errors import DataError
from clogit.formula.evaluation import State, calls, evaluate
from clogit.formula.expressions import Expression
from clogit.formula.factors import (
    Categories,
    Coding,
    distinct_values,
    in_listed_order,
    is_treatment_coded,
    learn_coding,
    refuse_measurement,
)
from clogit.formula.lags import unlagged
from clogit.formula.transforms import SPLINES, SpanningBasis, spread_of
from clogit.io.columns import EXACT_INTEGERS, Column, as_column, either, if_any, require_numbers
from clogit.messages import LISTED, at_row, in_formula, shown

Values: TypeAlias = list[NDArray[Any]]  # a covariate's columns of numbers, or a factor's codes alone
Result: TypeAlias = Categories | dict[str, Column]  # a factor, or columns by the ends of their names

PROBED_ROWS = 500  # rows on which an unknown function is run again, to see whether it looks at other rows


@dataclass(frozen=True)
class Calculation:
    """What a term's code gave, before any incomplete row is left out.

    Attributes:
        result: Its value in every row.
        missing: (rows,) where it has no value and one of its variables has none either.
        state: What the code has learnt.
        portable: As in `Covariate`.
    """

    result: Result
    missing: Bools | None
    state: State
    portable: bool


@dataclass(frozen=True)
class Rows:
    """A table's columns, and which of its rows are kept.

    Attributes:
        columns: The columns, with all their rows.
        dropped: (rows,) the rows left out, if any is.
        individuals: (rows,) what each row stands for, or None for 1.
        strata: Their strata, if they have any.
        calculations: The terms that have been calculated for them.
        groups: Gives (rows, 2) the cases and the controls that each row stands for, where terms learn from the rows.
        sparse: The design's columns, if they were given as a sparse matrix.
    """

    columns: Mapping[str, Column]
    dropped: Bools | None
    individuals: Floats | None = None
    strata: Strata | None = None
    calculations: Mapping[Expression, Calculation] = field(default_factory=dict)
    groups: Callable[[], Floats] | None = None
    sparse: SparseColumns | None = None

    @cached_property
    def kept(self) -> NDArray[np.intp] | None:
        return None if self.dropped is None else np.flatnonzero(~self.dropped)

    def take(self, name: str) -> Column:
        """The kept rows of a column."""
        column = self.columns[name]
        taken = column if self.kept is None else column.take(self.kept)
        is_whole_with_gaps = column.gaps is not None and column.is_numeric and column.values.dtype.kind in "iu"
        if is_whole_with_gaps and abs(taken.values).max(initial=0) < EXACT_INTEGERS:
            values = taken.values.astype(np.float64)  # as pandas reads it, so every library names levels alike
            return Column(values if taken.gaps is None else np.where(taken.gaps, np.nan, values))
        return taken

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Values for the kept rows, put back in their places."""
        if self.dropped is None:
            return values
        full = np.zeros(len(self.dropped), dtype=values.dtype)
        full[self.kept] = values
        return full


@dataclass(frozen=True)
class Covariate:
    """A column or expression, as the fit found it.

    Attributes:
        expression: Its code.
        state: What the code learnt.
        coding: Its levels, if it is a factor.
        suffixes: The ends of its columns' names. A factor has one for each level.
        spans_intercept: Whether its columns add up to a constant, so that a main effect drops one.
        portable: Whether a row's value depends on that row alone, so that it can be found for new data.
        is_logical: Whether it is true or false, which R takes for a factor.
    """

    expression: Expression
    state: State | None = None
    coding: Coding | None = None
    suffixes: tuple[str, ...] = ("",)
    spans_intercept: bool = False
    portable: bool = True
    is_logical: bool = False

    def names(self, *, reduced: bool) -> list[str]:
        suffixes = self.suffixes if not reduced else self.suffixes[1:] if self.coding is None else self.coding.suffixes
        return [self.expression.name + suffix for suffix in suffixes]

    def columns(self, values: Values, *, reduced: bool) -> Values:
        return values[reduced:] if self.coding is None else self.coding.columns(values[0], reduced=reduced)

    def has_indicators(self, *, reduced: bool) -> bool:
        """Whether a row is 1 in at most one of the columns, and 0 in the others."""
        return self.coding is not None and not (reduced and self.coding.contrasts is not None)

    def entries(self, values: Values, *, reduced: bool) -> list[tuple[Any, NDArray[Any]]]:
        """`columns` as pairs of a position and a value. Indicators are one pair, whose position is by row."""
        if self.coding is None or not self.has_indicators(reduced=reduced):
            return list(enumerate(self.columns(values, reduced=reduced)))
        codes, reference = values[0], self.coding.reference
        if not reduced or reference is None:
            return [(codes.astype(np.int32), np.ones(len(codes), np.bool_))]
        return [(np.subtract(codes, codes >= max(reference, 1), dtype=np.int32), codes != reference)]

    def state_for_new_data(self) -> State:
        assert self.state is not None
        if not self.portable:
            raise DataError(
                f"{self.expression.name} depends on other rows, so it has no meaning for new data. Make it a column "
                "of the data, or use scale(), cut() or a spline, which remember what they learnt."
            )
        return self.state

    def values(self, rows: Rows) -> Values:
        """Its values in new data, for which it has been calculated."""
        name = self.expression.name
        if self.expression.code is None and self.coding is None:
            require_numbers(rows.columns[name], repr(name), "It was a column of numbers in the fit.")
            return [rows.columns[name].values]
        if rows.kept is not None and not len(rows.kept):
            return [rows.spread(np.zeros(0, dtype=np.uint8)) for _ in self.suffixes]
        result = checked_result(self.expression, rows)
        if self.coding is None:
            return _numbers(result, name)
        distinct = distinct_values(_kept_values(self.expression, result, rows), name)
        return [rows.spread(self.coding.encode(distinct, name, rows.kept))]


def calculate(expression: Expression, rows: Rows, state: State) -> Calculation:
    """Run a term's code on the rows kept, complete or not. In the others it is missing where a variable is."""
    incomplete = either(*(rows.columns[name].missing() for name in expression.variables))
    inputs = {name: rows.take(name) for name in expression.variables}
    if not len(inputs[expression.variables[0]]):
        return Calculation({"": Column(rows.spread(np.zeros(0)))}, incomplete, replace(state, is_fixed=True), True)
    individuals = rows.individuals if rows.individuals is None or rows.kept is None else rows.individuals[rows.kept]
    is_learning = not state.is_fixed and not state.learnt
    groups = None
    if is_learning and rows.groups is not None and calls(expression, ["quantiles"]):
        groups = rows.groups() if rows.kept is None else rows.groups()[rows.kept]
    try:
        result = _result(expression, inputs, state, individuals, groups)
    except DataError:
        for name in expression.variables:
            refuse_measurement(rows.columns[name], name)
        raise
    fixed = replace(state, is_fixed=True)
    if is_learning and (variable := curved_variable(expression)):
        fixed.spread = spread_of(inputs[variable], individuals)
    portable = state.is_fixed or not state.may_mix_rows or _is_row_wise(expression, inputs, fixed, result)
    if rows.dropped is not None:
        result = _changed(result, partial(_in_all_rows, rows))
    unknown = None if incomplete is None else either(*(column.missing() for column in columns_of(result)))
    missing = None if incomplete is None or unknown is None else if_any(incomplete & unknown)
    return Calculation(result, missing, fixed, portable)


def curved_variable(expression: Expression) -> str | None:
    """The variable of a spline or a crossbasis, if it has only one."""
    variables = unlagged(expression).variables if calls(expression, (*SPLINES, "crossbasis")) else ()
    return variables[0] if len(variables) == 1 else None


def _with_compared(expression: Expression, state: State, rows: Rows) -> State:
    if state.spread is None or rows.strata is None:
        return state
    column, informative = rows.columns[expression.variables[0]], rows.strata.informative_rows()
    known = informative if column.gaps is None else informative & ~column.gaps
    individuals = None if rows.individuals is None else rows.individuals[known]
    return replace(state, spread=state.spread.among(column.values[known], individuals))


def learn_covariate(
    expression: Expression, rows: Rows, max_columns: int, max_indicators: int = 0
) -> tuple[Covariate, Values]:
    """Find what a covariate is, with a factor's levels from the rows kept, and give its values.

    A treatment-coded factor may have `max_indicators` columns, if that is more than `max_columns`.
    """
    name, result = expression.name, checked_result(expression, rows)
    if expression.code is not None:
        calculation = rows.calculations[expression]
        covariate = Covariate(
            expression, _with_compared(expression, calculation.state, rows), portable=calculation.portable
        )
    elif (column := rows.columns[name]).is_numeric:
        return Covariate(expression, is_logical=column.values.dtype.kind == "b"), [column.values]
    else:
        refuse_measurement(column, name)
        covariate = Covariate(expression)
    if not isinstance(result, Categories) and "" in result and not result[""].is_numeric:
        _refuse_times(result[""], expression)
        result = Categories(result[""])
    if not isinstance(result, Categories):
        values = _numbers(result, name)
        spans, is_logical = isinstance(result, SpanningBasis), "" in result and values[0].dtype.kind == "b"
        return replace(covariate, suffixes=tuple(result), spans_intercept=spans, is_logical=is_logical), values
    limit = max(max_columns, max_indicators) if is_treatment_coded(result, name) else max_columns
    distinct = distinct_values(_kept_values(expression, result, rows), name, limit)
    coding = learn_coding(result, distinct, name)
    suffixes = tuple(f"[{level}]" for level in coding.levels)
    covariate = replace(covariate, coding=coding, suffixes=suffixes, spans_intercept=True)
    return covariate, [rows.spread(coding.encode(distinct, name, rows.kept))]


def calculate_column(expression: Expression, columns: Mapping[str, Column]) -> Column:
    """An outcome or stratum label that the formula calculates."""
    calculation = calculate(expression, Rows(columns, None), State())
    rows = Rows(columns, calculation.missing, calculations={expression: calculation})
    result = checked_result(expression, rows)
    if len(found := columns_of(result)) != 1:
        raise DataError(f"{expression.name} gives {len(found)} columns, where one is needed.")
    if isinstance(result, Categories) and result.levels is not None:
        return in_listed_order(result, expression.name)
    if any(columns[name].ordered and not columns[name].is_ordinal for name in expression.variables):
        return replace(found[0], is_ordinal=False)  # code is handed every categorical as an ordered one
    return found[0]


def calculate_categories(expression: Expression, columns: Mapping[str, Column]) -> Categories | None:
    """What the formula says of a calculated outcome's levels, if it makes a factor."""
    result = calculate(expression, Rows(columns, None), State()).result
    return result if isinstance(result, Categories) else None


def columns_of(result: Result) -> list[Column]:
    return [result.column] if isinstance(result, Categories) else list(result.values())


def _changed(result: Result, change: Callable[[Column], Column]) -> Result:
    if isinstance(result, Categories):
        return replace(result, column=change(result.column))
    return type(result)({suffix: change(column) for suffix, column in result.items()})


def _in_all_rows(rows: Rows, column: Column) -> Column:
    gaps = either(rows.dropped, None if column.gaps is None else rows.spread(column.gaps))
    return replace(column, values=rows.spread(column.values), gaps=gaps, compact=False)


def _kept_values(expression: Expression, result: Result, rows: Rows) -> Column:
    if expression.code is None:
        return rows.take(expression.name)
    return columns_of(result)[0] if rows.kept is None else columns_of(result)[0].take(rows.kept)


def _result(
    expression: Expression,
    inputs: Mapping[str, Column],
    state: State,
    individuals: Floats | None = None,
    groups: Floats | None = None,
) -> Result:
    name, value = expression.name, evaluate(expression, inputs, state, individuals, groups)
    if isinstance(value, np.ndarray) and value.ndim == 2:
        value = dict(enumerate(value.T))
    if pd.api.types.is_scalar(value):
        raise DataError(
            f"{name} is a single value, and a term needs one value for each row. Use it in a calculation, as in "
            "I(x / sd(x))."
        )
    result: Result
    if isinstance(value, dict | pd.DataFrame):
        columns = {f"[{key}]": as_column(values, name) for key, values in value.items()}
        result = SpanningBasis(columns) if isinstance(value, SpanningBasis) else columns
    else:
        result = value if isinstance(value, Categories) else {"": as_column(value, name)}
    if not columns_of(result):
        raise DataError(f"{name} gives no columns.")
    rows = len(inputs[expression.variables[0]])
    for column in columns_of(result):
        if len(column) != rows:
            raise DataError(f"{name} gives {len(column):,} values for {rows:,} rows.")
    return result


def _undefined_rows(column: Column) -> Bools | None:
    return either(column.gaps, if_any(~np.isfinite(column.values)) if column.values.dtype.kind == "f" else None)


def checked_result(expression: Expression, rows: Rows) -> Result:
    """The term's value, unless it is NaN or infinite in a row that is kept."""
    if expression.code is None:
        return {"": rows.columns[expression.name]}
    result = rows.calculations[expression].result
    for column in columns_of(result):
        bad = _undefined_rows(column)
        if bad is None or not (bad := bad if rows.dropped is None else bad & ~rows.dropped).any():
            continue
        row = bad.argmax()
        is_infinite = column.is_numeric and np.isinf(column.values[row])
        where = ", ".join(f"{name} = {_shown_at(rows.columns[name], row)}" for name in expression.variables[:LISTED])
        raise DataError(
            f"{expression.name} is {f'infinite ({column.values[row]})' if is_infinite else 'undefined (NaN)'} in "
            f"{at_row(row)}, where {where}. Change the term so that it covers that value, or make the value missing "
            "to leave the row out."
        )
    return result


def _shown_at(column: Column, row: np.intp) -> str:
    return "nan" if column.gaps is not None and column.gaps[row] else shown(column.value(row))


def _numbers(result: Result, name: str) -> Values:
    for column in columns_of(result):
        require_numbers(column, name, "Convert it first.")
    return [column.values for column in columns_of(result)]


def _refuse_times(column: Column, expression: Expression) -> None:
    times = (datetime.date, datetime.time, datetime.timedelta, pd.Period)
    if column.levels is None or (not column.ordered and isinstance(np.asarray(column.levels[:1], object)[0], times)):
        name = in_formula(expression.name) if expression.code is None else expression.name
        raise DataError(
            f"{name} holds dates or times, which have no unit as a covariate. Write C({name}) for a factor, or make "
            "it a number, as in as.numeric(date) for days, or I(date.dt.day_of_year)."
        )


def _is_row_wise(expression: Expression, inputs: Mapping[str, Column], state: State, whole: Result) -> bool:
    """Whether some of the rows, taken alone and in reverse, get the values that they had among all."""
    valued = np.arange(len(inputs[expression.variables[0]]))
    if (unknown := either(*(column.missing() for column in columns_of(whole)))) is not None:
        valued = valued[~unknown]
    if not len(valued):
        return True
    probe = valued[len(valued) * 2 // 3 :: -max(1, len(valued) // PROBED_ROWS)]
    try:
        part = _result(expression, {name: column.take(probe) for name, column in inputs.items()}, state)
    except DataError:
        return False
    return same_values(values_at(whole, probe), values_at(part, slice(None)))


def values_at(result: Result, rows: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(np.asarray(column.take(rows).to_pandas()) for column in columns_of(result))))


def same_values(a: pd.DataFrame, b: pd.DataFrame) -> bool:
    """Floats need only be close, as vectorised functions may round the last bits by a row's place."""
    return a.shape == b.shape and all(
        np.allclose(a[j], b[j], rtol=1e-12, atol=0, equal_nan=True)
        if a[j].dtype.kind == b[j].dtype.kind == "f"
        else np.array_equal(a[j].dropna().astype(object), b[j].dropna().astype(object))
        for j in a
    )
