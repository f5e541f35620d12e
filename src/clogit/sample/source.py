"""A formula with its table, or arrays, as columns by their roles in a model."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.engine.columns import MAX_COLUMNS, MAX_SPARSE_COLUMNS, SparseColumns, prefers_sparse
from clogit.errors import DataError
from clogit.formula.covariates import calculate_column
from clogit.formula.design import OFFSET, array_model
from clogit.formula.expressions import Expression
from clogit.formula.factors import Coding
from clogit.formula.outcomes import learn_outcomes
from clogit.formula.parser import Model, ParsedFormula, labels_of, parse_formula, resolve, variables_of
from clogit.formula.value_labels import as_the_model_uses
from clogit.io.columns import Column, arrays_of, as_column, library_of, require_numbers
from clogit.io.frames import (
    Table,
    column_names,
    common_index,
    common_length,
    is_file_source,
    label_columns,
    open_table,
    own_name,
)
from clogit.io.labels import (
    ALTERNATIVE,
    COHORT_ROW,
    DAYS,
    EVENTS,
    FIRST_DAY,
    SITE_MONTH,
    STRATUM,
    STRATUM_COUNT,
    Labels,
    code_labels,
    crossed_labels,
)
from clogit.io.matrix import Matrix, check_width, column_names_of, read_matrix
from clogit.messages import in_formula, unknown_column
from clogit.sample.default_clusters import unread_dates
from clogit.sample.options import DATES, Options, with_built_columns
from clogit.sample.subset import Subset, read_subset, with_labelled_condition
from clogit.sample.support import ONLY_FIT_ABSORBS, ONLY_FIT_TAKES_RANDOM

_MOSTLY_FILLED = 0.25  # a column of a sparse matrix with more values than this share is quicker to use as dense
_ONE_STRATUM = "(all rows)"  # no column's name


@dataclass(slots=True)
class Source:
    """A model's columns, as they were given.

    Attributes:
        model: The formula, read. Arrays get one that is the sum of their columns.
        options: With what the formula's `cluster()` and a builder's columns add to them.
        outcome: None for new data that does not have it.
        strata: The stratum columns. A model without any has one constant column.
        variables: The columns that the covariates and the offset use.
        arrays: The arrays that hold the numbers among `variables`: each column, or a matrix of several.
        index: The input's pandas index, if it had one.
        table: Where options find the columns that they name. None when the input is arrays.
        notes: What a reader must know of how it was read.
        sparse: All the columns of a sparse `X`, of which `variables` has only the dense columns.
        subset: The rows that `subset=` leaves out, if there are any.
        outcome_coding: As in `Design`, once the outcome's levels are fixed.
    """

    model: Model
    options: Options
    outcome: Column | None
    strata: Sequence[Column]
    variables: Mapping[str, Column]
    arrays: Mapping[str, NDArray[Any]]
    index: pd.Index[Any] | None
    table: Table | None = None
    notes: Sequence[str] = ()
    sparse: SparseColumns | None = None
    subset: Subset | None = None
    outcome_coding: Coding | None = None

    @property
    def strata_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.model.strata) or (_ONE_STRATUM,)

    @property
    def outcome_in_subset(self) -> Column:
        """Missing outside the subset, and 0 throughout if there is no outcome."""
        outcome = Column(np.zeros(self.rows, dtype=np.int8)) if self.outcome is None else self.outcome
        return outcome if self.subset is None else self.subset.hidden(outcome)

    def with_outcome_levels(self) -> Source:
        """With its `outcome_coding`, if the family has one and it is not fixed yet."""
        if not self.options.family.has_outcomes or self.outcome_coding is not None:
            return self
        if self.model.offsets:
            raise DataError(
                f'family="{self.options.family.name}" takes no offset, as it would not say which outcome it favours. '
                "Make it a term."
            )
        columns = {} if self.table is None else self.table.columns
        return replace(self, outcome_coding=learn_outcomes(self.model.outcome, self.outcome_in_subset, columns))

    @property
    def rows(self) -> int:
        return len(self.strata[0])


class OpenedModel(NamedTuple):
    """A formula and the columns that it needs, before any is calculated. The fields are as in `Source`."""

    model: Model
    options: Options
    table: Table
    notes: Sequence[str] = ()

    def source(self, *, has_outcome: bool = True) -> Source:
        model, options, table, notes = self
        outcome = value_of(model.outcome, table) if has_outcome else None
        strata = label_values(model.strata, table)
        variables = {name: table.columns[name] for name in model.predictor_variables}
        index = common_index(options.weighting, table.index) if options.weighting else table.index
        strata, subset = strata or _one_stratum(table.rows), read_subset(options, table, table.rows)
        arrays = arrays_of(variables)
        return Source(model, options, outcome, strata, variables, arrays, index, table, notes, subset=subset)


def _one_stratum(rows: int) -> list[Column]:
    return [Column(np.ones(rows, np.int8))]


def from_formula(formula: str, data: Any, options: Options, *, takes_random: bool = False) -> Source:
    """From a formula, and a table or file."""
    return open_model(formula, data, options, takes_random=takes_random).source()


def open_model(
    formula: str,
    data: Any,
    options: Options,
    *,
    also: Collection[str] | None = (),
    also_labels: Collection[str] = (),
    takes_random: bool = False,
) -> OpenedModel:
    """Read a formula and its columns, once, as a file may be a pipe. None for `also` reads all the other columns."""
    if _reads_as_formula(data) and not _reads_as_formula(formula):
        raise DataError(
            'The formula and the data are swapped. In Python write fit("case ~ dose + strata(set)", data). '
            'In a command the file comes first: clogit fit FILE "FORMULA".'
        )
    parsed = parse_formula(formula)
    options = _with_cluster(options, parsed.cluster)
    if parsed.absorbed:
        options = replace(options, purpose=(*options.purpose, "absorb"))
        if not takes_random:  # as only `fit` does
            raise DataError(ONLY_FIT_ABSORBS)
    if parsed.group is not None:
        if not takes_random:
            raise DataError(f"The formula has random terms for {parsed.group}, but {ONLY_FIT_TAKES_RANDOM}")
        options = replace(options, group=parsed.group)
    needs_strata = not options.family.is_count
    if not (needs_strata or parsed.strata) and "dask" in options.features:
        raise DataError("Without strata() all rows are one stratum, which must be in memory. Call .compute() first.")
    numbers, labels = options.named_columns()
    labels = [*(name for name in labels if name != parsed.group), *parsed.group_columns]
    bare_strata = [each.name for each in parsed.strata if each.code is None]
    builders = (SITE_MONTH, STRATUM_COUNT) if STRATUM in bare_strata else ()
    marks: tuple[str, ...] = builders and (*builders, COHORT_ROW, ALTERNATIVE)
    marks += (DAYS, FIRST_DAY) if EVENTS in parsed.outcome.variables else ()
    labels = [*(each.name for each in labels_of(parsed) if each.code is None), *labels, *also_labels]
    notes: list[str] = []

    def read(columns: Collection[str] | None) -> Table:
        opener = partial(
            open_table, columns=columns, labels=labels, file_options=options.file_options, threads=options.thread_count
        )
        if not options.clusters_by_default:
            return opener(data, optional=marks)
        again = _readable_twice(data)
        try:
            return opener(again, optional=(*marks, *DATES))
        except DataError as error:  # the model does not need the dates, so a fault in them must not stop the fit
            notes.append(unread_dates(str(error)))
        return opener(again, optional=marks)

    table = read(None) if also is None or (parsed.has_dot and is_file_source(data)) else None
    if table is None and not parsed.has_dot:
        model = resolve(parsed, needs_strata=needs_strata)
    else:
        available = column_names(data) if table is None else list(table.columns)
        built = [name for name in builders if name in available and SITE_MONTH in available]
        model = _resolve_dot(parsed, available, [*options.weighting_columns()[0], *labels, *built], needs_strata)
    table = read((*model.value_columns, *numbers, *(also or ()))) if table is None else table
    if absent := [name for name in numbers if name not in table.columns]:
        raise unknown_column(absent[0], table.columns)
    table = as_the_model_uses(with_labelled_condition(table, model, options.condition), model)
    table.origin = data
    if model.group is not None:
        table.labels[model.group] = crossed_labels([table.labels[name] for name in model.group_columns])
    options, of_builder = with_built_columns(options, table.columns) if builders else (options, [])
    if options.built:
        table.labels.setdefault(SITE_MONTH, table.columns[SITE_MONTH])
    elif FIRST_DAY in marks and {DAYS, FIRST_DAY} <= table.columns.keys() and table.columns[DAYS].is_numeric:
        options = _as_case_series(model, options)
    return OpenedModel(model, options, table, [*notes, *of_builder])


def _as_case_series(model: Model, options: Options) -> Options:
    if not model.offsets and DAYS not in model.predictor_variables:
        raise DataError(
            "These are the intervals of a case series, which differ in length, so the model needs an offset. Add "
            f"offset(log({DAYS})) to the formula" + ("." if options.family.is_count else ', and pass family="poisson".')
        )
    return replace(options, built=(DAYS, FIRST_DAY)) if options.family.is_count else options


def _readable_twice(data: Any) -> Any:
    """The data, with a stream or pipe held in memory."""
    if not is_file_source(data):
        return data
    from clogit.io.files.source import open_source

    opened = open_source(data)
    return opened if isinstance(opened.content, bytes) else data


def _with_cluster(options: Options, cluster: str | None) -> Options:
    """With the column that a formula's `cluster()` names."""
    if cluster is None or (isinstance(options.cluster, str) and options.cluster == cluster):
        return options
    if options.cluster is not None:
        conflict = "has other clusters"
        if options.cluster is False:
            conflict = "uses none: it has cluster=False, or is a path without cross-validation"
        raise DataError(f"The formula has cluster({in_formula(cluster)}), but this call {conflict}. Keep one.")
    return replace(options, cluster=cluster)


def _reads_as_formula(argument: object) -> bool:
    return isinstance(argument, str) and "~" in argument[1:]  # a path may start with one


def _resolve_dot(formula: ParsedFormula, available: list[str], in_options: list[str], needs_strata: bool) -> Model:
    """Let `.` stand for the columns that have no other role."""
    taken = [*variables_of(formula.outcome, *labels_of(formula), *formula.offsets), *in_options]
    known = set(available)
    for name in (*taken, *formula.named):
        if name not in known:
            raise unknown_column(name, available)
    others = tuple(name for name in available if name not in taken) if formula.has_dot else ()
    return resolve(formula, others, needs_strata=needs_strata)


def value_of(expression: Expression, table: Table) -> Column:
    return table.columns[expression.name] if expression.code is None else calculate_column(expression, table.columns)


def label_values(expressions: Iterable[Expression], table: Table) -> list[Column]:
    """The arguments of a `strata()` or an `absorb()`."""
    return [table.labels[each.name] if each.code is None else value_of(each, table) for each in expressions]


def absorbed_labels(model: Model, table: Table | None) -> list[Labels]:
    """The levels of each `absorb()`. A fit to arrays has none."""
    if table is None:
        return []
    return [code_labels(tuple(each.name for each in term), label_values(term, table)) for term in model.absorbed]


def read_covariates(
    X: Any, names: Iterable[str] | None, max_columns: int
) -> tuple[Matrix, tuple[str, ...], SparseColumns | None]:
    """The columns of `X` that are dense, the names of all its columns, and its sparse form if that is worthwhile."""
    if library_of(X) == "scipy" and X.ndim == 2 and X.dtype.kind in "biuf":
        from scipy.sparse import csr_array

        rows, width = X.shape
        check_width(width, max(MAX_SPARSE_COLUMNS, max_columns))
        X = csr_array(X, copy=True)
        X.sum_duplicates()  # in its own type, as SciPy does: true and true is true
        X = X.astype(np.float64, copy=False)
        values = np.bincount(X.indices, minlength=width)
        is_dense = values > rows * _MOSTLY_FILLED
        is_dense[X.indices[~np.isfinite(X.data)]] = True  # so that they are screened as any column is
        if prefers_sparse(rows, width - int(is_dense.sum()), int(values[~is_dense].sum())):
            names, dense = column_names_of(width, names), np.flatnonzero(is_dense).tolist()
            matrix = read_matrix(X[:, dense], [names[j] for j in dense], max_columns)
            if dense:
                X.data[is_dense[X.indices]] = 0
                X.eliminate_zeros()
            return matrix, names, SparseColumns({j: matrix.columns[names[j]].values for j in dense}, X)
    matrix = read_matrix(X, names, max_columns)
    return matrix, tuple(matrix.columns), None


def from_arrays(
    y: Any,
    X: Any,
    strata: Any,
    offset: Any,
    names: Iterable[str] | None,
    options: Options,
    max_columns: int = MAX_COLUMNS,
) -> Source:
    """From arrays, once their lengths and indexes agree. The columns are views of `X`. New data has `...` for `y`."""
    outcome = None if y is ... else as_column(y, "y")
    matrix, names, sparse = read_covariates(X, names, max_columns)
    if strata is None and not options.family.is_count:
        raise DataError(f'Give strata, a label for each row. With family="{options.family.name}" they are needed.')
    strata_names, strata_columns = (
        ((), _one_stratum(len(matrix))) if strata is None else label_columns(strata, "strata")
    )
    model = array_model(own_name(y, "y"), strata_names, names, offset is not None)
    sized = {"X": matrix, "y": matrix if outcome is None else outcome, "strata": strata_columns[0]}
    if offset is not None:
        sized["offset"] = matrix.columns[OFFSET] = column = as_column(offset, "offset")
        require_numbers(column, "offset", "Convert it first.")
        matrix.arrays[OFFSET] = column.values
    common_length(sized)
    index = common_index({"y": y, "X": X, "strata": strata, "offset": offset, **options.weighting})
    index, subset = common_index({"subset": options.subset}, index), read_subset(options, None, len(matrix))
    columns, arrays = matrix.columns, matrix.arrays
    return Source(model, options, outcome, strata_columns, columns, arrays, index, sparse=sparse, subset=subset)
