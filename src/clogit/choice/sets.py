"""A scenario's choice sets under a fitted model, and means over them and over the population."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Floats, Ints
from clogit.choice.kernels import padded
from clogit.engine.columns import Columns, SparseColumns, dense_columns, extended
from clogit.engine.problem import Problem
from clogit.errors import DataError, SeparationWarning, StudyWarning
from clogit.families.logit.family import LOGIT
from clogit.formula.covariates import Rows
from clogit.formula.design import Design
from clogit.formula.factors import distinct_values
from clogit.formula.parser import variables_of
from clogit.formula.slopes import Slopes
from clogit.inference.draws import Draws
from clogit.inference.model import Model
from clogit.inference.prediction import possible_cases
from clogit.io.columns import either, if_any
from clogit.io.file_options import FileOptions
from clogit.io.frames import Table, common_index
from clogit.io.labels import ALTERNATIVE, Labels, code_labels, label_texts
from clogit.messages import at_row, counted
from clogit.sample.matching import places_among
from clogit.sample.new_data import NewData, counts_needed, read_new
from clogit.sample.options import Options
from clogit.sample.screening import screen_variables
from clogit.sample.source import OpenedModel
from clogit.sample.weights import constant_within, option_column, read_amounts
from clogit.solve.solution import Coefficients
from clogit.studies.builder import places_within
from clogit.threads import map_in_order

_PIECE = 2**18  # numbers that a kernel reads, or sums that it writes, in one call: they stay in the processor's cache
_WEIGHTS_REMEDY = "Pass weights=, as a column with each choice set's weight, or as 1 to count all sets alike."

# Given a piece's rows, sets and first rows, and draws of the coefficients, it adds to the sums.
Adder: TypeAlias = Callable[[Any, Ints, Ints, Floats, Floats], None]


@dataclass(frozen=True)
class ChoiceSets:
    """Arrays by row are aligned with the input's, and may hold anything in a row that is left out.

    Attributes:
        model: The fit.
        draws: Its choosers' coefficients.
        table: The input.
        rows: Its variables, with the terms calculated from them.
        labels: The sets'.
        columns: The design's, and then the offset, which includes the logarithm of a row's count.
        impossible: (rows,) the others that separation gives no chance, if any.
        weights: (sets,) 0 for a set with no row left. None if they were not asked for.
    """

    model: Model
    draws: Draws
    table: Table
    rows: Rows
    labels: Labels
    columns: Columns
    impossible: Bools | None
    weights: Floats | None

    @property
    def dropped(self) -> Bools | None:
        """(rows,) those left out, if any is."""
        return self.rows.dropped

    @property
    def is_sparse(self) -> bool:
        """Whether sums are best taken without the zeros. With many draws, to write a set out is the least of it."""
        return isinstance(self.columns, SparseColumns) and self.draws.is_one

    @cached_property
    def order(self) -> Ints:
        """The rows that can be chosen, set by set."""
        left_out, codes = either(self.dropped, self.impossible), self.labels.codes
        rows = np.arange(len(codes)) if left_out is None else np.flatnonzero(~left_out)
        return rows if self.labels.sizes is not None else rows[np.argsort(codes[rows], kind="stable")]

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.labels.codes[self.order], minlength=self.labels.count)

    @cached_property
    def starts(self) -> Ints:
        """(sets,) where each begins in `order`."""
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def first_rows(self) -> Ints:
        """(sets,) each one's first row in `order`. A set with none has another's."""
        return self.order.take(self.starts, mode="clip")

    def mean(self, add: Adder, quantities: int, weights: Floats) -> Floats:
        """A row for each quantity: its gradient and value, averaged over the sets and the population."""
        population, width, sets = self.draws, len(self.columns), np.flatnonzero(weights)
        lots, lot_of = population.deal(self.labels, sets)
        draws = population.values(lots)
        draws = padded(np.insert(draws, width - 1, 1.0, axis=2))
        by_lot = np.split(sets[np.argsort(lot_of, kind="stable")], np.bincount(lot_of).cumsum()[:-1])
        most_rows = max(_PIECE // width, quantities)  # so that the sums cost no more than the rows
        pieces = [
            (lot, piece)
            for lot, among in enumerate(by_lot)
            for piece in np.split(among, np.flatnonzero(np.diff(self.sizes[among].cumsum() // most_rows)) + 1)
            if len(piece)
        ]
        at_once = max(_PIECE // (quantities * width), 1)

        def total(job: tuple[int, Ints]) -> Floats:
            lot, piece = job
            sizes, rows_of_sum = self.sizes[piece], np.zeros(())
            rows = _as_slice(self.order[self.starts[piece].repeat(sizes) + places_within(sizes)])
            for first in range(0, draws.shape[1], at_once):
                chosen = slice(first, first + at_once)
                sums = np.zeros((len(draws[lot, chosen]), quantities, draws.shape[2]))
                add(rows, piece, np.append(0, sizes.cumsum()), draws[lot, chosen], sums)
                values, gradients = population.total(sums[..., width - 1], sums[..., : width - 1], lots, lot, chosen)
                rows_of_sum = rows_of_sum + np.column_stack([gradients, values])
            return rows_of_sum

        threads, result = self.model.options.thread_count, np.zeros(())
        wave = threads if quantities * width > _PIECE // 64 else len(pieces)  # large sums are not all kept at once
        for first in range(0, len(pieces), wave):
            result = sum(map_in_order(total, pieces[first : first + wave], threads), result)
        return np.asarray(result / (draws.shape[1] * weights.sum()))


def _as_slice(rows: Ints) -> Any:
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


def stacked(columns: Columns, rows: Any, count: int) -> Floats:
    """(columns, count) the values in these rows."""
    matrix = (
        columns.matrix[rows].T.toarray("C") if isinstance(columns, SparseColumns) else np.empty((len(columns), count))
    )
    for j, column in dense_columns(columns).items():
        matrix[j] = column[rows]
    return np.asarray(matrix)


def stacked_slopes(slopes: Slopes, width: int, rows: Any, count: int) -> Floats:
    """(width, count) likewise, with the offset's last."""
    matrix = np.zeros((width, count))
    matrix[slopes.positions] = stacked(slopes.columns, rows, count)
    return matrix


def read_sets(
    model: Model, data: Any, by: str | None, weights: Any, counts: Any, file_options: FileOptions | None
) -> ChoiceSets:
    """`weights` and `counts` are the fit's own if None. With `...` for `weights`, none are read."""
    design, options = model.design, model.options
    _require_choice_sets(model)
    if counts is None and options.described("counts") == "an array":
        raise counts_needed()
    counts = options.counts if counts is None else counts
    own_weights = _own_weights(options) if weights is None else None
    table = read_new(
        design, NewData(data, file_options=file_options), also=(weights, counts), optional=(by, own_weights)
    )
    common_index({"weights": weights, "counts": counts}, table.index)
    if own_weights is not None and own_weights not in table.columns:
        raise DataError(f"The fit was weighted by {own_weights!r}, which this data lacks. {_WEIGHTS_REMEDY}")
    if by is not None and by not in table.columns:
        raise DataError(f"The data has no column {by!r}. Give the column that names each row's alternative as by=.")
    source = OpenedModel(design.model, Options(LOGIT), table).source(has_outcome=False)
    labels = code_labels(source.strata_names, source.strata)
    rows = screen_variables(source.variables, design.states(), design.model.only_in_code, labels.gaps)
    missing, zero = rows.dropped, None
    try:
        columns, offset = design.apply(rows)
    except DataError:
        _refuse_new_alternative(design, table, by or ALTERNATIVE)
        raise
    offset = np.zeros(table.rows) if offset is None else offset
    if counts is not None:
        copies, gaps = _amounts(counts, "counts=", table)
        missing, zero = either(missing, gaps), if_any(copies == 0)
        offset = offset + np.log(np.where(copies > 0, copies, 1))
    dropped = either(missing, zero)
    of_set = None
    if weights is not ...:
        of_set = _set_weights(own_weights or weights, table, labels)
        if weights is None and options.family.is_count:
            of_set = of_set * _choices_made(model, labels)
        missing = either(missing, if_any(np.append(np.isnan(of_set), False)[labels.codes]))
        of_set = np.nan_to_num(of_set)
        has_rows = True if dropped is None else np.bincount(labels.codes[~dropped], minlength=labels.count) > 0
        of_set = np.where(has_rows, of_set, 0.0)
    if not table.rows or (dropped is not None and dropped.all()) or (of_set is not None and not of_set.any()):
        raise DataError("No choice set is left: the data has no row that is complete and has a weight above 0.")
    if missing is not None:
        _warn_of_missing(missing, table)
    draws = model.draws().given(table, labels)
    impossible = _impossible_rows(model, draws.coefficients, columns, offset, labels, dropped)
    weight = None if of_set is None else of_set / of_set.max()
    return ChoiceSets(
        model,
        draws,
        table,
        replace(rows, dropped=dropped),
        labels,
        extended(columns, [offset]),
        impossible,
        weight,
    )


def _require_choice_sets(model: Model) -> None:
    account, family = model.estimates.facts.account, model.options.family
    if model.design.formula is None:
        raise DataError(
            "A fit to arrays has no formula by which to read a scenario. Put the arrays in a table, and use clogit.fit."
        )
    if family.has_controls and account.cases != account.informative_strata:
        raise DataError(
            f"A choice set has one case, but the fit's strata have up to {account.stratum_cases[1]:,}. Make each "
            'choice a stratum, as in strata(person, task). If the outcome counts choices, use family="poisson".'
        )


def _own_weights(options: Options) -> str | None:
    """The column of the sets' weights in the fit, if they had any."""
    for option in ("survey_stratum_weights", "survey_weights", "stratum_counts"):
        if (given := options.weighting.get(option)) is not None:
            if not isinstance(given, str | Real):
                raise DataError(f"The fit had {options.title(option)} as an array, not a column. {_WEIGHTS_REMEDY}")
            return given if isinstance(given, str) else None
    return None


def _amounts(given: Any, what: str, table: Table) -> tuple[Floats, Bools | None]:
    values = np.full(table.rows, given) if isinstance(given, Real) else given
    return read_amounts(option_column(values, what, table, table.rows), what)


def _set_weights(given: Any, table: Table, labels: Labels) -> Floats:
    """(sets,) NaN where it is missing in every row. An alternative that is added need not repeat its set's."""
    if given is None:
        return np.ones(labels.count)
    what = f"The weight {given!r}" if isinstance(given, str) else "weights="
    values, gaps = _amounts(given, what, table)
    of_set = constant_within(
        values, labels.codes if gaps is None else np.where(gaps, -1, labels.codes), labels, what, -1
    )
    return np.where(of_set < 0, np.nan, of_set)


def _choices_made(model: Model, labels: Labels) -> Floats:
    """(sets,) the fitted totals of a model of counts. A scenario's own would lack those of a withdrawn alternative."""
    if labels.count == 1:
        return np.ones(1)
    sample = model.template.sample
    if sample is None or ((places := places_among(labels.index(), sample.stratum_labels())) < 0).any():
        why = "this fit no longer holds them" if sample is None else "some of these sets were not fitted"
        raise DataError(f"A set counts once for each choice that it had in the fit, but {why}. {_WEIGHTS_REMEDY}")
    return sample.problem.strata.cases[places]


def _refuse_new_alternative(design: Design, table: Table, by: str) -> None:
    for each in design.covariates.values():
        if each.coding is not None and each.expression.variables == (by,):
            known = set(label_texts(pd.Index(each.coding.values)))
            offered = set(label_texts(pd.Index(table.columns[by].to_pandas()).dropna().unique()))
            if offered & known and (new := sorted(offered - known)):
                raise DataError(
                    f"The alternative {new[0]!r} was not fitted, so it has no coefficient for {each.expression.name}. "
                    f"In {by!r}, give it the label of the one that it is most like, and for its own share, name it in "
                    "another column and pass that as by=. Or fit a model of the attributes alone."
                ) from None


def _warn_of_missing(missing: Bools, table: Table) -> None:
    row, columns = missing.argmax(), table.labels | table.columns
    names = [name for name, column in columns.items() if column.take(slice(row, row + 1)).missing() is not None]
    warnings.warn(
        f"Left out {counted(int(missing.sum()), 'row')} with a missing value, as if not on offer. The first is "
        f"{at_row(row)}{f', which lacks {names[0]!r}' if names else ''}.",
        StudyWarning,
        stacklevel=4,
    )


def _impossible_rows(
    model: Model, coefficients: Coefficients, columns: Columns, offset: Floats, labels: Labels, dropped: Bools | None
) -> Bools | None:
    """Also refuses sets whose chances need a coefficient that the fit does not give."""
    if coefficients.is_regular:
        return None
    codes = labels.codes if dropped is None else np.where(dropped, np.int32(-1), labels.codes)
    one_of_each = np.zeros(labels.count + 1, np.intp)
    one_of_each[codes] = np.arange(len(codes))
    y = one_of_each[codes] == np.arange(len(codes))
    problem = Problem(
        LOGIT.response(y, 1, codes, labels.count, None, "conditional"), columns, model.design.names, offset
    )
    is_possible, is_open = possible_cases(coefficients, problem)
    if is_open.any():
        raise DataError(
            f"Separation leaves the chances in the set with {labels.describe(is_open.argmax())} undetermined. Drop "
            'the terms that have no finite estimate, or fit with method="firth".'
        )
    if (impossible := if_any(~is_possible & (codes >= 0))) is not None:
        warnings.warn(
            f"Terms with no finite estimate give {counted(int(impossible.sum()), 'row')} no chance, and the standard "
            'errors take that as known. Fit with method="firth" to allow for its uncertainty.',
            SeparationWarning,
            stacklevel=4,
        )
    return impossible


def alternatives_of(sets: ChoiceSets, by: str) -> tuple[pd.Index[Any], Ints]:
    """Those on offer, sorted or in a categorical's order, and each row's place among them."""
    column, kept = sets.table.columns[by], slice(None) if sets.dropped is None else ~sets.dropped
    if (gaps := column.missing()) is not None and gaps[kept].any():
        row = np.arange(len(gaps))[kept][gaps[kept].argmax()]
        raise DataError(f"{by!r} is missing in {at_row(row)}. Name its alternative, or drop the row.")
    distinct = distinct_values(column if sets.dropped is None else column.take(kept), by)
    index = pd.Index(distinct.values, name=by, tupleize_cols=False)
    order = np.arange(len(index))
    if not column.ordered:
        order = (index.astype(str) if index.dtype == object else index).argsort()
    place, codes = np.zeros(distinct.count, np.int64), np.zeros(len(column), np.int64)
    place[distinct.occurring[order]] = np.arange(len(order))
    codes[kept] = place[distinct.codes]
    return index[order], codes


def chooser_variables(design: Design) -> tuple[str, ...]:
    """The columns that no set varies, and whose effects are known only against a base alternative."""
    return variables_of(*(design.covariates[name].expression for name in sorted(design.constant)))


def belongs_to_chooser(model: Model, name: str) -> bool | None:
    """Whether no fitted set varies a column, as with age in `price:age`. None if that takes rows that the fit lacks."""
    return name in chooser_variables(model.design) or model.template.is_constant_within_strata(name)
