"""An outcome with several categories in no order: its levels, with the reference first, and each row's place there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from clogit.errors import DataError
from clogit.formula.covariates import calculate_categories
from clogit.formula.expressions import Expression
from clogit.formula.factors import Categories, Coding, Distinct, distinct_values, learn_coding, treatment_coding
from clogit.io.columns import Column
from clogit.io.spellings import folded, grouped
from clogit.messages import as_typed, in_formula, listed, shown

MOST_OUTCOMES = 50


def distinct_outcomes(column: Column, name: str) -> tuple[Distinct, NDArray[np.intp]]:
    """Of the rows whose outcome is known, and those rows."""
    missing = column.missing()
    rows = np.arange(len(column)) if missing is None else np.flatnonzero(~missing)
    distinct = distinct_values(column if missing is None else column.take(rows), name)
    if fractions := [value for value in distinct.values if isinstance(value, float) and not value.is_integer()]:
        raise DataError(
            f"The outcome {name!r} holds {shown(fractions[0])}, but its categories must be text or whole numbers. If "
            "it is a measurement, group it, as cut() does."
        )
    if len(distinct.values) > MOST_OUTCOMES:
        raise DataError(
            f"The outcome {name!r} has {len(distinct.values):,} levels, and the limit is {MOST_OUTCOMES}. Merge some. "
            'If they have an order, use family="ordered".'
        )
    return distinct, rows


def learn_outcomes(expression: Expression, column: Column, columns: Mapping[str, Column]) -> Coding:
    """The levels that occur in `column`, which is the value of `expression` in the table's `columns`."""
    name = expression.name
    distinct, _ = distinct_outcomes(column, name)
    if len(distinct.values) < 2:  # which the account of the sample explains
        return treatment_coding(distinct.values, distinct.values, 0, is_chosen=False)
    written = None if expression.code is None else calculate_categories(expression, columns)
    for spellings in grouped([value for value in distinct.values if isinstance(value, str)], folded).values():
        if len(spellings) > 1 and written is None:
            raise DataError(
                f"The outcome {name!r} has levels that differ only in spaces or letter case: {listed(spellings)}. Give "
                f"them one spelling, or write C({in_formula(name)}) if they differ."
            )
    coding = learn_coding(Categories(column) if written is None else replace(written, column=column), distinct, name)
    if (reference := coding.reference) is None:
        raise DataError(f"The outcome {name} cannot have contrasts. Choose its reference level with relevel().")
    order = [reference, *(place for place in range(len(coding.levels)) if place != reference)]
    values, levels = [coding.values[k] for k in order], [coding.levels[k] for k in order]
    return treatment_coding(values, levels, 0, is_chosen=coding.is_chosen)


def outcome_names(coding: Coding | None) -> tuple[str, ...]:
    return () if coding is None else tuple(str(as_typed(level)) for level in coding.levels)


def coded_outcomes(column: Column, name: str, coding: Coding) -> Column:
    """Each row's place among the levels."""
    (distinct, rows), codes = distinct_outcomes(column, name), np.zeros(len(column), np.int32)
    codes[rows] = coding.encode(distinct, f"The outcome {name!r}", rows)
    return Column(codes, column.missing())
