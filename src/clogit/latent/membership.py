"""The groups' traits, from which the membership model gives the chances of the classes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.columns import MAX_COLUMNS, Columns
from clogit.errors import DataError
from clogit.formula.covariates import Rows
from clogit.formula.design import Design, learn_design
from clogit.formula.evaluation import State
from clogit.formula.parser import Model, parse_formula, resolve
from clogit.formula.value_labels import as_the_model_uses
from clogit.groups.labels import fitted_groups
from clogit.io.columns import Column
from clogit.io.frames import Table
from clogit.messages import at_row, empty_column, joined
from clogit.sample.account import require_informative
from clogit.sample.sample import Sample
from clogit.sample.screening import screen_variables

CONSTANT = "Intercept"
_OUTCOME = "`(class)` ~ "
_PLACE = re.compile(r"(?<=at character )\d+(?= of the formula)")
_EXAMPLE = 'membership="age + sex"'
_COLLINEAR = 1e-7  # the part of a column's length that rounding leaves, when the earlier columns explain all of it


class Traits(NamedTuple):
    """The membership model's columns.

    Attributes:
        groups: The labels of the rows.
        values: (groups, columns), of which the first is 1.
    """

    groups: pd.Index[Any]
    values: Floats

    def of(self, groups: pd.Index[Any]) -> Traits:
        return Traits(groups, self.values[self.groups.get_indexer(groups)])

    def standardising(self) -> Floats:
        """(columns, rank) what turns `values` into 1 and uncorrelated columns of SD 1. An aliased column gets 0."""
        kept, scaled = [0], self.values / np.sqrt(len(self.values))
        for j in range(1, scaled.shape[1]):
            root = np.asarray(np.linalg.qr(scaled[:, [*kept, j]], mode="r"))
            if len(root) > len(kept) and abs(root[-1, -1]) > _COLLINEAR * np.linalg.norm(scaled[:, j]):
                kept.append(j)
        root, transform = np.asarray(np.linalg.qr(scaled[:, kept], mode="r")), np.zeros((scaled.shape[1], len(kept)))
        transform[kept] = solve_triangular(root * np.sign(root.diagonal())[:, None], np.eye(len(kept)))
        return transform


@contextmanager
def _in_membership() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"In membership=: {error}") from error


def read_membership(text: object) -> Model | None:
    """The argument `membership`, or None if it has no terms."""
    if text is None:
        return None
    if not isinstance(text, str) or not (terms := text.strip().removeprefix("~").strip()) or "~" in terms:
        raise DataError(f"membership= takes the right-hand side of a formula, as in {_EXAMPLE}, not {text!r}.")
    with _in_membership():
        try:
            parsed = parse_formula(_OUTCOME + terms)
        except DataError as error:  # the user did not type the outcome
            skipped = len(_OUTCOME) - text.index(terms)
            raise DataError(_PLACE.sub(lambda found: str(int(found[0]) - skipped), str(error))) from None
        if parsed.strata or parsed.offsets or parsed.cluster or parsed.bars or parsed.has_dot:
            raise DataError(f"Name the traits, as in {_EXAMPLE}, with no strata(), offset(), cluster(), | or dot.")
        if parsed.omits_intercept:
            raise DataError("The model always has an intercept for each class. Leave out the 0 or the - 1.")
        model = resolve(parsed, needs_strata=False)
    return model if model.terms else None


def membership_text(design: Design) -> str:
    return " ".join((design.formula or "").removeprefix(_OUTCOME).split())


def with_traits(sample: Sample, model: Model | None) -> tuple[Sample, Traits]:
    """The sample with the membership's design, and without the rows that lack a trait.

    Terms such as `scale(age)` learn from one row of each group.
    """
    if model is None:
        groups, _ = fitted_groups(sample, sample.problem.strata.informative)
        return sample, Traits(groups, np.ones((len(groups), 1)))
    assert sample.screened.source.table is not None
    with _in_membership():
        table = as_the_model_uses(sample.screened.source.table, model)
        variables = {name: table.columns[name] for name in model.variables}
        for name, column in variables.items():
            if (missing := column.missing()) is not None and missing.all():
                raise empty_column(name, len(missing))
        if (incomplete := _learnt(model, variables, sample.screened.dropped()).dropped) is not None:
            sample = sample.without(incomplete)
            require_informative(sample.account, sample.design, sample.options.family.words)
        strata = sample.problem.strata
        groups, of_stratum = fitted_groups(sample, strata.informative)
        rows, first = np.flatnonzero(strata.informative_rows()), np.zeros(len(groups), np.int64)
        group = of_stratum[strata.of_row[rows]]
        first[group] = rows
        _require_shared(variables, rows, first[group], f"group of {sample.options.group}")
        own = _learnt(model, {name: column.take(first) for name, column in variables.items()}, None)
        design, columns, _ = learn_design(model, own, MAX_COLUMNS)
    traits = Traits(groups, _with_constant(columns, len(groups)))
    return replace(sample, design=replace(sample.design, membership=design)), traits


def _learnt(model: Model, variables: Mapping[str, Column], left_out: Bools | None) -> Rows:
    return screen_variables(variables, {each: State() for each in model.calculated}, model.only_in_code, left_out)


def _require_shared(variables: Mapping[str, Column], rows: Ints, others: Ints, unit: str) -> None:
    """Refuse a trait whose value in one of these `rows` is not that in the row of `others` beside it."""
    for name, column in variables.items():
        codes = pd.factorize(pd.Series(column.to_pandas()))[0]
        if (differs := codes[rows] != codes[others]).any():
            place = differs.argmax()
            raise DataError(
                f"{name!r} varies within a {unit}, between {at_row(rows[place])} and {at_row(others[place])}. A trait "
                "must be the same in all of a group's rows. Use its first value or its mean, or interact it with a "
                "term of the formula."
            )


def _with_constant(columns: Columns, rows: int) -> Floats:
    return np.column_stack([np.ones(rows), *columns])


def traits_in(design: Design | None, table: Table | None, units: Codes) -> Floats | None:
    """(units, columns) the traits of new strata or rows, or None if the table has none. NaN where one is missing.

    `units` has each row's stratum, or -1. A row that lacks a trait takes it from the others of its stratum.
    """
    if design is None or table is None or not (given := [name for name in design.variables if name in table.columns]):
        return None
    if absent := [name for name in design.variables if name not in given]:
        raise DataError(
            f"The data has {joined(given)} of the membership model, but not {joined(absent)}. Give all the traits, or "
            "none to average over the fitted population."
        )
    with _in_membership():
        table = as_the_model_uses(table, design.model)
        variables = {name: table.columns[name] for name in given}
        screened = screen_variables(variables, design.states(), design.model.only_in_code, units < 0)
        rows, first = np.flatnonzero(~np.asarray(screened.dropped)), np.full(units.max(initial=-1) + 1, -1)
        first[units[rows]] = rows
        _require_shared(variables, rows, first[units[rows]], "stratum")
        columns = [column[first] for column in design.apply(screened)[0]]
    return np.where(first[:, None] < 0, np.nan, _with_constant(columns, len(first)))
