"""New rows under a fitted design: to predict, given their strata's totals, or to judge a fit by."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats
from clogit.engine.columns import Columns
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.design import OFFSET, Design
from clogit.formula.parser import labels_of, variables_of
from clogit.formula.value_labels import as_the_model_uses
from clogit.io.columns import Column, as_column, if_any
from clogit.io.file_options import FileOptions
from clogit.io.frames import Table, column_names, common_index, common_length, is_frame, open_table
from clogit.sample.account import Account, require_informative
from clogit.sample.family import Method
from clogit.sample.options import Options, Survey
from clogit.sample.sample import Sample, sample_under
from clogit.sample.screening import Screened, screen_variables
from clogit.sample.source import OpenedModel, from_arrays, read_covariates
from clogit.sample.weights import constant_within, option_column, read_amounts


class NewData(NamedTuple):
    """The arguments of a `predict` or `concordance` that describe the new rows."""

    data: Any
    cases: Any = None
    counts: Any = None
    strata: Any = None
    offset: Any = None
    file_options: FileOptions | None = None
    y: Any = None
    stratum_counts: Any = None

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise DataError(f"{name}= has no use here: {reason}.")

    def refuse_without_data(self) -> None:
        self.refuse(self._fields[1:], "it describes new data, and none was given")


class NewRows(NamedTuple):
    """New rows without strata.

    Attributes:
        columns: The design's columns.
        offset: (rows,) or None.
        missing: (rows,) those that are incomplete.
        row_index: The input's pandas index, if it had one.
        table: The input, unless it was arrays.
    """

    columns: Columns
    offset: Floats | None
    missing: Bools
    row_index: pd.Index[Any] | None
    table: Table | None


def read_new(
    design: Design, new: NewData, *, has_strata: bool = True, also: Iterable[Any] = (), optional: Iterable[Any] = ()
) -> Table:
    """The columns that the model needs, and those that `also` names. `optional` ones are read if they are there.

    It reads once, as the input may be a pipe. So it takes the groups of any random terms too, and their traits.
    """
    model = design.model
    labelled = labels_of(model)[0 if has_strata else len(model.strata) :]
    needed = [*model.predictor_variables, *variables_of(*(each for each in labelled if each.code is not None))]
    needed += [name for name in also if isinstance(name, str)]
    traits = () if design.membership is None else design.membership.variables
    optional = [name for name in (*optional, *model.group_columns, *traits) if isinstance(name, str)]
    labels = variables_of(*(each for each in labelled if each.code is None))
    return as_the_model_uses(open_table(new.data, needed, labels, new.file_options, optional=optional), model)


def new_rows(design: Design, new: NewData) -> NewRows:
    new.refuse(("cases", "counts", "strata"), "the linear predictor of a row does not depend on its stratum")
    model, X, table = design.model, _checked(design, new), None
    if design.formula is None:
        matrix, _, sparse = read_covariates(X, design.names, len(design.names))
        variables = dict(matrix.columns) | ({} if new.offset is None else {OFFSET: as_column(new.offset, "offset")})
        rows, index = common_length({"X": matrix, **variables}), common_index({"X": new.data, "offset": new.offset})
    else:
        table = read_new(design, new, has_strata=False)
        needed = (*model.predictor_variables, *model.group_columns)  # a row may lack its group's traits
        variables = {name: column for name, column in table.columns.items() if name in needed}
        rows, index, sparse = table.rows, table.index, None
    screened = screen_variables(variables, design.states(), model.only_in_code)
    missing = np.zeros(rows, dtype=np.bool_) if screened.dropped is None else screened.dropped
    return NewRows(*design.apply(replace(screened, sparse=sparse)), missing, index, table)


def new_sample(
    design: Design, fitted: Options, account: Account, new: NewData, *, reads_outcome: bool = False
) -> Sample:
    """New strata for a model that was fitted with these options, to data with this account.

    With `reads_outcome`, even choices and rankings keep any outcomes that they have.
    """
    model, X, counts = design.model, _checked(design, new), new.counts
    if counts is None and fitted.counts is not None:
        if design.formula is None or fitted.described("counts") == "an array":
            raise counts_needed()
        counts = fitted.counts
    method: Method = "unconditional" if fitted.method == "unconditional" else "conditional"
    options = Options(fitted.family, method, counts, threads=fitted.threads)
    if design.formula is None:
        if new.strata is None and design.strata:
            raise DataError("A prediction is conditional on the stratum, so pass the new rows' labels as strata=.")
        source = from_arrays(..., X, new.strata, new.offset, design.names, options, len(design.names))
        source.index = common_index({"X": new.data}, source.index)
    else:
        # Where no stratum had more than one case, an outcome column says only who was chosen from the old alternatives.
        are_choices = fitted.family.expands or (fitted.family.is_choice and account.stratum_cases[1] <= 1)
        outcome = model.outcome.variables if new.cases is None and (reads_outcome or not are_choices) else ()
        table = read_new(design, new, also=(counts, new.cases), optional=outcome)
        has_outcome = bool(outcome) and all(_has_values(table.columns.get(name)) for name in outcome)
        source = OpenedModel(model, options, table).source(has_outcome=has_outcome)
    source.index = common_index({"cases": new.cases}, source.index)
    return sample_under(design, source)


def observed_sample(design: Design, fitted: Options, account: Account, new: NewData) -> Sample:
    """New strata with their outcomes. A weight that is not given comes from the fit's column or number."""
    weights = {"counts": new.counts, "stratum_counts": new.stratum_counts}
    for name in [name for name, given in weights.items() if given is None]:
        if fitted.described(name) == "an array":
            raise DataError(f"The fit had {name}=, so give the new rows' too: {name}=1 if each stands for itself.")
        weights[name] = fitted.weighting.get(name)
    if fitted.described("survey_weights") == "an array":
        raise DataError("The fit's sampling weights were an array, so new data has none. Fit with them as a column.")
    survey = fitted.survey and Survey(fitted.survey.weights)
    options = Options(fitted.family, survey=survey, threads=fitted.threads, **weights)
    if design.formula is None:
        if new.y is None or (new.strata is None and design.strata):
            raise DataError("The model was fitted to arrays, so pass the new rows' outcomes as y=, and strata=.")
        source = new_sample(design, replace(options, counts=None), account, new._replace(counts=None)).screened.source
        outcome = as_column(new.y, "y")
        common_length({"X": range(source.rows), "y": outcome})
        common_index({"y": new.y, **options.weighting}, source.index)
        source = replace(source, outcome=outcome, options=options)
    else:
        _checked(design, new)
        new.refuse(["y"], "the formula names the outcome")
        table = read_new(design, new, also=(*design.model.outcome.variables, *options.named_columns()[0]))
        source = OpenedModel(design.model, options, table).source()
    sample = sample_under(design, source)
    require_informative(sample.account, design, fitted.family.words)
    return sample


def counts_needed() -> DataError:
    return DataError("The fit had counts, so give the new rows' too: counts=1 if each is one individual.")


def _checked(design: Design, new: NewData) -> Any:
    """The new table, or after a fit to arrays `X` with the model's columns."""
    if design.formula is not None:
        new.refuse(("strata", "offset"), "the formula names those columns")
        return new.data
    new.refuse(("file_options",), "the model was fitted to arrays")
    if bool(design.offsets) != (new.offset is not None):
        raise DataError(f"The model was fitted {'with' if design.offsets else 'without'} an offset. Predict likewise.")
    X = _by_name(new.data, design.names) if is_frame(new.data) else new.data
    if (width := len(read_covariates(X, None, np.iinfo(np.int32).max)[1])) != len(design.names):
        raise DataError(f"X has {width} columns, but the model was fitted to {len(design.names)}.")
    return X


def _by_name(frame: Any, names: tuple[str, ...]) -> Any:
    """The model's columns of a frame. Only where the model has default names are other names taken by position."""
    numbered = all(name == f"x{j}" for j, name in enumerate(names, start=1))
    return frame if numbered and not set(names) <= set(column_names(frame)) else open_table(frame, names).columns


def _has_values(column: Column | None) -> bool:
    return column is not None and ((missing := column.missing()) is None or not missing.all())


def with_totals(sample: Sample, cases: Any, account: Account) -> Problem:
    """The new rows, with each stratum's total from `cases`, else from their outcomes, else 1 if the fit's were."""
    if sample.options.family.expands:
        problem = sample.first_choices()
        NewData(None, cases).refuse(["cases"], "a ranking's prediction is each item's chance of coming first")
        return problem
    if cases is None and sample.screened.source.outcome is not None:
        return sample.problem
    words, design = sample.options.family.words, sample.design
    if cases is None and account.cases != account.informative_strata:  # as each has at least one
        column = "" if design.formula is None else f", or include the outcome {design.outcome!r} in the data"
        raise DataError(
            f"Predictions are conditional on each stratum's number of {words.case}s, and not every fitted stratum had "
            f"one. Pass cases= (a number, or one for each row){column}."
        )
    totals, unknown = _totals(1 if cases is None else cases, sample.screened)
    sample = sample if unknown is None else sample.without(unknown)
    if (too_few := totals > sample.problem.response.most_cases).any():
        sample = sample.without(_rows_of_incomplete(too_few, totals, sample))
    response = sample.problem.response
    return replace(sample.problem, response=response.given(np.minimum(totals, response.most_cases)))


def _totals(cases: Any, screened: Screened) -> tuple[Floats, Bools | None]:
    """Each stratum's total, and the rows that do not give it."""
    labels, are_whole = screened.labels, not screened.source.options.family.is_quasi
    if isinstance(cases, Real):
        if isinstance(cases, bool) or not 0 <= float(cases) < np.inf or (are_whole and float(cases) % 1):
            raise DataError(f"cases= is {cases}. It must be a whole number of cases, 0 or more.")
        return np.full(labels.count, float(cases)), None
    column = option_column(cases, "cases=", screened.source.table, len(screened.y))
    values, unknown = read_amounts(column, "cases=", if_fraction="Give each stratum's total." if are_whole else "")
    codes = labels.codes if unknown is None else np.where(unknown, -1, labels.codes)
    return constant_within(values, codes, labels, "cases="), unknown


def _rows_of_incomplete(too_few: Bools, totals: Floats, sample: Sample) -> Bools:
    """The rows of strata that missing values left smaller than their number of cases. Any other such is refused."""
    labels, missing, strata = sample.screened.labels, sample.screened.missing, sample.problem.strata
    rows: Bools = np.append(too_few, False)[strata.of_row]
    spoilt = np.zeros(labels.count + 1, dtype=np.bool_)
    spoilt[[] if missing is None else labels.codes[missing]] = True
    if (impossible := if_any(rows & ~spoilt[labels.codes])) is not None:
        row = impossible.argmax()
        code = labels.codes[row]
        raise DataError(
            f"The stratum with {labels.describe(row)} has {strata.members[code]:,.0f} members, so it cannot have "
            f"{totals[code]:,.0f} cases. Correct cases=."
        )
    return rows
