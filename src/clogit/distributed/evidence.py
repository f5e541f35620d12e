"""The few rows from which a term is learnt just as it would be from all of them.

Levels need one row each, and a range needs its two ends. Means and quantiles need every distinct value with its count.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.base import tokenize

from clogit.arrays import Bools, Floats
from clogit.formula.covariates import Calculation, Rows, calculate, checked_result, columns_of, values_at
from clogit.formula.evaluation import State
from clogit.formula.expressions import Expression, Node
from clogit.formula.factors import Categories, distinct_values
from clogit.formula.operators import dates_as_days
from clogit.formula.transforms import STATEFUL
from clogit.io.columns import as_column, either
from clogit.io.frames import open_table
from clogit.messages import TermError, rows_at

MAX_DISTINCT = 1_000_000  # values that are brought to the client, for one term
_SAMPLED_ROWS = 100  # of each partition


class ValueCounts(NamedTuple):
    """What a transform needs to know of some rows.

    Attributes:
        ends: A sample of the rows, with those where each transform's argument is least and greatest.
        distinct: One row for each distinct value of the variables, or None if there are too many.
        individuals: (distinct, 3) how many have each: in all, among the cases and among the controls.
    """

    ends: pd.DataFrame
    distinct: pd.DataFrame | None = None
    individuals: Floats | None = None


class PartitionProbe(NamedTuple):
    """What a term gave in one partition.

    Attributes:
        rows: A sample of the rows in which it has a value, with one that is kept for each of a factor's levels.
        is_kept: (rows,) which of them are complete.
        values: The term's columns in those rows.
        memory: A digest of what its transforms, and calls such as `x.mean()`, learnt there.
    """

    rows: pd.DataFrame
    is_kept: Bools
    values: pd.DataFrame
    memory: str


def transforms_in(code: Node | None) -> list[Node]:
    """The calls that learn from the data."""
    return [] if code is None else [node for node in code.walk() if node.function in STATEFUL]


def plain_argument(transform: Node) -> Node | None:
    """What a transform is applied to, unless that is learnt too."""
    is_plain = len(transform.parts) > 1 and transform.parts[1].kind != "keyword"
    return transform.parts[1] if is_plain and not transforms_in(transform.parts[1]) else None


def as_rows(frame: pd.DataFrame, individuals: Floats | None = None) -> Rows:
    """`individuals` are as in `ValueCounts`."""
    columns = open_table(frame, None).columns
    if individuals is None:
        return Rows(columns, None)
    return Rows(columns, None, individuals[:, 0], groups=lambda: individuals[:, 1:])


def calculate_in(
    frame: pd.DataFrame, expression: Expression, state: State, individuals: Floats | None = None
) -> Calculation:
    """The expression in all of a frame's rows. It learns whatever `state` lacks."""
    with rows_at(frame.index):
        return calculate(expression, as_rows(frame, individuals), state)


def count_values(expression: Expression, frame: pd.DataFrame, individuals: Floats) -> ValueCounts:
    rows = _sampled(np.arange(len(frame)))
    for argument in filter(None, map(plain_argument, transforms_in(expression.code))):
        column, *_ = columns_of(calculate_in(frame, replace(expression, code=argument), State()).result)
        if not column.is_numeric:
            with suppress(TermError):  # the transform itself refuses it, by name
                column = as_column(dates_as_days(pd.Series(column.to_pandas())), expression.name)
        if column.is_numeric:
            is_finite = np.isfinite(column.values) & (True if column.gaps is None else ~column.gaps)
            if len(finite := np.flatnonzero(is_finite)):
                rows = np.union1d(rows, finite[[column.values[finite].argmin(), column.values[finite].argmax()]])
    return _counted(frame.iloc[rows], frame, individuals)


def joint_counts(a: ValueCounts, b: ValueCounts) -> ValueCounts:
    ends = pd.concat([a.ends, b.ends])
    if a.distinct is None or b.distinct is None or a.individuals is None or b.individuals is None:
        return ValueCounts(ends)
    return _counted(ends, pd.concat([a.distinct, b.distinct]), np.concatenate([a.individuals, b.individuals]))


def _counted(ends: pd.DataFrame, frame: pd.DataFrame, individuals: Floats) -> ValueCounts:
    codes = frame.groupby(list(frame.columns), sort=False, observed=True, dropna=False).ngroup().to_numpy()
    if codes.max() >= MAX_DISTINCT:
        return ValueCounts(ends)
    totals = np.column_stack([np.bincount(codes, each) for each in individuals.T])
    return ValueCounts(ends, frame.iloc[_first_rows(codes)], totals.astype(np.float64))


def probe(expression: Expression, frame: pd.DataFrame, rows: Rows, max_levels: int | None) -> PartitionProbe:
    """What a term gave in a partition, for whose `rows` it has been calculated. Levels count if they are limited."""
    result = checked_result(expression, rows)
    first, *others = columns = columns_of(result)
    unknown = either(*(column.missing() for column in columns))
    chosen = _sampled(np.arange(len(frame)) if unknown is None else np.flatnonzero(~unknown))
    kept = np.arange(len(frame)) if rows.kept is None else rows.kept
    if max_levels is not None and len(kept) and not others and (isinstance(result, Categories) or not first.is_numeric):
        codes = distinct_values(first.take(kept), expression.name, max_levels).codes
        chosen = np.union1d(chosen, kept[_first_rows(codes)])
    chosen = np.union1d(chosen, kept[:1])
    state = rows.calculations[expression].state if expression.code else State()
    is_kept = np.ones(len(chosen), dtype=np.bool_) if rows.dropped is None else ~rows.dropped[chosen]
    return PartitionProbe(
        frame[list(expression.variables)].iloc[chosen], is_kept, values_at(result, chosen), digest(state)
    )


def digest(state: State) -> str:
    return str(tokenize({call: learnt for call, learnt in state.learnt.items() if learnt}, state.summaries))


def _sampled(rows: Any) -> Any:
    return rows[:: max(len(rows) // _SAMPLED_ROWS, 1)]


def _first_rows(codes: Any) -> Any:
    return np.flatnonzero(~pd.Series(codes).duplicated().to_numpy())
