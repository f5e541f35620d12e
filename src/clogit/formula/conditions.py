"""A condition on the rows, written in the formula's language, such as `age >= 18 & site != 'pilot'`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from clogit.errors import DataError
from clogit.formula.covariates import calculate_column
from clogit.formula.expressions import Expression
from clogit.formula.parser import parse_covariate
from clogit.io.columns import Column
from clogit.messages import at_row, shown


def parse_condition(text: str) -> Expression:
    """Read a condition. Its `variables` are the columns that it needs."""
    return parse_covariate(text)


def evaluate_condition(condition: Expression, columns: Mapping[str, Column]) -> Column:
    """Whether it holds in each row. Where missing values leave that open, the row is false and among the `gaps`."""
    column = columns[condition.name] if condition.code is None else calculate_column(condition, columns)
    gaps = column.missing()
    is_known = np.ones(len(column), np.bool_) if gaps is None else ~gaps
    is_stray = is_known & ~np.isin(column.values, (0, 1)) if column.is_numeric else is_known
    if is_stray.any():
        row = is_stray.argmax()
        raise DataError(
            f"The condition {condition.name} must be true or false, but it is {shown(column.value(row))} in "
            f"{at_row(row)}. Write a comparison, as in age >= 18 or site == 'north'."
        )
    return Column(is_known & (column.values == 1) if column.is_numeric else is_known, gaps)
