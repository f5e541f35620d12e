"""`subset=`: the rows to analyse, from a condition in the formula's language or a boolean array."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools
from clogit.errors import DataError
from clogit.formula.conditions import evaluate_condition
from clogit.formula.covariates import Rows, calculate
from clogit.formula.evaluation import State
from clogit.formula.expressions import Expression
from clogit.formula.parser import Model
from clogit.formula.value_labels import as_the_model_uses
from clogit.io.columns import Column, either, if_any
from clogit.io.frames import Table, common_index
from clogit.messages import at_row, shown
from clogit.sample.options import Options
from clogit.sample.weights import option_column


class Subset(NamedTuple):
    """The rows that `subset=` leaves out.

    Attributes:
        excluded: (rows,) where it is not true.
        outside: How many of those it is false in. In the others it is missing.
    """

    excluded: Bools
    outside: int

    def hidden(self, column: Column) -> Column:
        """The column with the excluded rows missing, so that whatever they hold passes every check."""
        return replace(column, gaps=either(column.gaps, self.excluded), compact=False)


def read_subset(options: Options, table: Table | None, rows: int) -> Subset | None:
    """None if no row is left out. Without a table, the subset must be an array."""
    if options.subset is None:
        return None
    if (condition := options.condition) is None:
        holds = _booleans(options, table, rows)
    elif table is None:
        raise DataError("subset= is a condition, but arrays have no named columns. Pass true or false for each row.")
    elif condition.code is not None and condition.name in table.columns:
        holds = table.columns[condition.name]
    else:
        if "dask" in options.features:
            _require_row_wise(condition, table)
        holds = evaluate_condition(condition, table.columns)
    excluded = either(if_any(holds.values == 0), gaps := holds.missing())
    unknown = 0 if gaps is None else np.count_nonzero(gaps)
    return None if excluded is None else Subset(excluded, int(np.count_nonzero(excluded) - unknown))


def _booleans(options: Options, table: Table | None, rows: int) -> Column:
    remedy = 'Give a condition such as "age >= 18", or true or false for each row.'
    if np.isscalar(options.subset) or callable(options.subset):
        raise DataError(f"subset= is {shown(options.subset)}. {remedy}")
    common_index({"subset": options.subset}, None if table is None else table.index)
    column = option_column(options.subset, "subset=", table, rows)
    is_known = np.ones(rows, np.bool_) if (gaps := column.missing()) is None else ~gaps
    if (is_stray := is_known & ~np.isin(column.values, (0, 1)) if column.is_numeric else is_known).any():
        row = is_stray.argmax()
        raise DataError(f"subset= is {shown(column.value(row))} in {at_row(row)}. {remedy}")
    return column


def _require_row_wise(condition: Expression, table: Table) -> None:
    if condition.code is None:
        return
    state = calculate(condition, Rows(table.columns, None), State()).state
    if state.learnt or state.summaries or state.may_mix_rows:
        raise DataError(
            f"The condition {condition.name} may depend on other rows, but each partition of a Dask frame sees only "
            "its own. Write a number in place of a summary such as mean(x), or make the condition a column."
        )


def with_labelled_condition(table: Table, model: Model, condition: Expression | None) -> Table:
    """With the condition as a column, if it reads labels or text, which it may use otherwise than the formula."""
    if condition is None or condition.code is None:
        return table
    if all(table.columns[name].levels is None and name not in table.other_readings for name in condition.variables):
        return table
    own = as_the_model_uses(table, replace(model, outcome=condition, strata=(), offsets=(), covariates={}))
    return replace(table, columns=table.columns | {condition.name: evaluate_condition(condition, own.columns)})
