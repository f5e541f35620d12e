"""The first look at the rows: the outcome, the strata, the calculated terms, and missing or infinite values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.engine.checksum import Checksum, checksum_of
from clogit.engine.problem import Response
from clogit.errors import DataError
from clogit.formula.covariates import Calculation, Rows, calculate
from clogit.formula.evaluation import State
from clogit.formula.expressions import Expression
from clogit.formula.outcomes import coded_outcomes, outcome_names
from clogit.io.columns import Column, arrays_of, either, if_any
from clogit.io.labels import Labels, code_labels
from clogit.messages import at_row, empty_column
from clogit.sample.default_clusters import Days, read_days
from clogit.sample.family import Outcomes
from clogit.sample.options import DATES
from clogit.sample.source import Source, absorbed_labels
from clogit.sample.weights import Weights, read_weights
from clogit.threads import THREADED_ROWS, map_in_order


@dataclass(slots=True)
class Screened:
    """Everything that is known of the rows before the design is built.

    Attributes:
        source: The input.
        y: (rows,) the outcomes.
        unknown_outcome: (rows,) where the outcome is missing, if it is anywhere.
        labels: The strata.
        weights: The weighting options.
        missing: (rows,) where any value that the model needs is missing, if one is anywhere. Rows outside the subset
            count as missing their outcome and stratum.
        checksums: Of the input's arrays of numbers.
        calculations: The terms that the formula calculates.
        notes: What a reader must know of the outcome.
        days: (rows,) the table's dates, if they may give the default clusters.
        absorbed: The levels of each `absorb()`.
    """

    source: Source
    y: NDArray[Any]
    unknown_outcome: Bools | None
    labels: Labels
    weights: Weights
    missing: Bools | None
    checksums: Sequence[Checksum]
    calculations: Mapping[Expression, Calculation] = field(default_factory=dict)
    notes: Sequence[str] = ()
    days: Days | None = None
    absorbed: Sequence[Labels] = ()
    _response: Response | None = field(default=None, init=False)

    def dropped(self) -> Bools | None:
        """(rows,) the rows that are left out, if any is."""
        return either(self.missing, self.weights.zero)

    def strata_of_rows(self, without: Bools | None) -> Codes:
        """(rows,) with -1 for the rows `without`."""
        return self.labels.codes if without is None else np.where(without, np.int32(-1), self.labels.codes)

    def response(self) -> Response:
        """The outcomes of the rows kept, in their strata."""
        if self._response is None:
            labels, dropped, options = self.labels, self.dropped(), self.source.options
            codes, runs = self.strata_of_rows(dropped), labels.sizes if dropped is None else None
            self._response = options.family.response(
                self.y, self.weights.counts, codes, labels.count, runs, options.method
            )
            if outcomes := outcome_names(self.source.outcome_coding):
                self._response = replace(self._response, outcomes=outcomes)
        return self._response

    def rows(self) -> Rows:
        """The variables, for a design to learn from or be applied to."""
        strata = self.response().strata
        variables, individuals = self.source.variables, self.weights.individuals(self.labels.codes)
        return Rows(variables, self.dropped(), individuals, strata, self.calculations, sparse=self.source.sparse)

    def written_out(self) -> Rows:
        """The rows that terms learn from: all that stand for somebody, complete or not, and in the subset or not."""
        weights, subset = self.weights, self.source.subset
        individuals = weights.individuals(self.labels.codes)
        if subset is not None and weights.copies_by_row is not None and individuals is not None:
            individuals = np.where(subset.excluded, weights.copies_by_row * weights.counts, individuals)
        nobody = either(weights.zero, None if individuals is None else if_any(individuals == 0))
        return Rows(self.source.variables, nobody, individuals, groups=self.cases_and_controls)

    def cases_and_controls(self) -> Floats:
        """(rows, 2) the cases and the controls that each row stands for. With no outcome it stands for neither."""
        labels, options, individuals = self.labels, self.source.options, self.weights.individuals(self.labels.codes)
        if options.family.expands:  # a row is a case in some of its copies and a control in others
            return np.zeros((len(self.y), 2))
        response = options.family.response(self.y, 1, labels.codes, labels.count, None, options.method)
        groups = np.column_stack([response.cases, response.is_control]).astype(np.float64)
        if self.unknown_outcome is not None:
            groups[self.unknown_outcome] = 0
        return groups if individuals is None else groups * individuals[:, None]

    def refuse_empty_column(self) -> None:
        """Raise `DataError` if one column is missing in every row."""
        labels = (pair for each in (self.labels, *self.absorbed) for pair in zip(each.names, each.columns, strict=True))
        columns = [*labels, *self.source.variables.items()]
        gaps = [(self.source.model.outcome.name, self.unknown_outcome), *((name, x.missing()) for name, x in columns)]
        for name, missing in gaps:
            if missing is not None and missing.all():
                raise empty_column(name.removesuffix("="), len(missing))

    def lost_to_missing(self) -> Bools | None:
        """The uninformative strata that their incomplete rows could have made informative."""
        if self.missing is None or self.response().strata.informative.all():
            return None
        response, codes, zero = self.response(), self.labels.codes, self.weights.zero
        rows = np.flatnonzero(self.missing if zero is None else self.missing & ~zero)
        rows, strata = rows[codes[rows] >= 0], response.strata
        unknown = np.zeros(len(rows), dtype=np.bool_) if self.unknown_outcome is None else self.unknown_outcome[rows]
        could_inform = np.zeros(self.labels.count, np.bool_)
        could_inform[codes[rows[unknown]]] = True
        could_inform &= strata.sizes + np.bincount(codes[rows], minlength=self.labels.count) > 1
        known = np.append(np.flatnonzero(np.append(~strata.informative, False)[strata.of_row]), rows[~unknown])
        could_inform |= response.tally(self.y[known], 1, codes[known], self.labels.count).informative
        lost: Bools = could_inform & ~strata.informative
        return lost


def screen(source: Source, states: Mapping[Expression, State]) -> Screened:
    """Read the outcome, strata and weights, calculate the terms in `states`, and then find the incomplete rows."""
    model, options, variables = source.model, source.options, source.variables
    rows = source.rows
    outcome, strata, subset = source.outcome_in_subset, source.strata, source.subset
    if subset is not None:
        strata = [subset.hidden(column) for column in strata]
    if source.outcome_coding is not None and source.outcome is not None:
        outcome = coded_outcomes(outcome, model.outcome.name, source.outcome_coding)
    has_formula = source.table is not None
    outcome_name = model.outcome.spelling if has_formula else model.outcome.name
    jobs: list[Callable[[], Any]] = [
        partial(code_labels, source.strata_names, strata),
        partial(options.family.read_outcome, outcome, outcome_name, formula=has_formula),
        *(partial(checksum_of, name, values) for name, values in source.arrays.items()),
    ]
    labels, (y, unknown), *checksums = map_in_order(call, jobs, options.thread_count if rows >= THREADED_ROWS else 1)
    if subset is None:
        weights = read_weights(options, source.table, labels)
    else:  # a survey's strata are its PSUs by default, and a domain keeps them all
        sampled = labels if options.survey is None else code_labels(source.strata_names, source.strata)
        weights = read_weights(options, source.table, labels, subset.excluded, sampled)
    gaps = _missing_rows(variables, checksums, model.only_in_code if states else ())
    absorbed = absorbed_labels(model, source.table)
    incomplete = either(labels.gaps, weights.missing, gaps, *(each.gaps for each in absorbed))
    missing = either(unknown, incomplete)
    screened = Screened(source, y, unknown, labels, weights, missing, checksums, absorbed=absorbed)
    if options.clusters_by_default and source.table is not None:
        dates = (read_days(source.table.columns[name]) for name in DATES if name in source.table.columns)
        screened.days = next(dates, None)
    if states:
        is_new_data = all(state.is_fixed for state in states.values())
        learnt_from = Rows(variables, screened.dropped()) if is_new_data else screened.written_out()
        screened.calculations, screened.missing = _calculated(states, learnt_from, missing)
    if not all(each.finite for each in checksums):
        _refuse_infinite(variables, checksums, screened.dropped())
    if options.family.expands and source.outcome is not None:
        unusable = either(incomplete, weights.zero)
        blank = unknown if unknown is None or unusable is None else unknown & ~unusable
        of_row = screened.strata_of_rows(screened.dropped())
        screened.notes = options.family.check_outcomes(Outcomes(outcome_name, outcome, y, labels, of_row, blank))
    return screened


def screen_variables(
    variables: Mapping[str, Column],
    states: Mapping[Expression, State],
    only_in_code: Collection[str],
    left_out: Bools | None = None,
) -> Rows:
    """`screen`, for new data that has no outcome or strata."""
    checksums = [checksum_of(name, values) for name, values in arrays_of(variables).items()]
    missing = either(left_out, _missing_rows(variables, checksums, only_in_code))
    calculations, missing = _calculated(states, Rows(variables, missing), missing)
    _refuse_infinite(variables, checksums, missing)
    return Rows(variables, missing, calculations=calculations)


def _calculated(
    states: Mapping[Expression, State], rows: Rows, missing: Bools | None
) -> tuple[dict[Expression, Calculation], Bools | None]:
    calculations = {expression: calculate(expression, rows, state) for expression, state in states.items()}
    return calculations, either(missing, *(each.missing for each in calculations.values()))


def _missing_rows(
    variables: Mapping[str, Column], checksums: Sequence[Checksum], skipped: Collection[str]
) -> Bools | None:
    """The rows in which a variable is missing. Only an array whose sum is not finite can hold NaN."""
    masks = [column.gaps for name, column in variables.items() if name not in skipped]
    masks += [_rows_where(np.isnan, each.values) for each in checksums if not each.finite and each.name not in skipped]
    return either(*masks)


def _rows_where(test: np.ufunc, values: NDArray[Any]) -> Bools | None:
    found = if_any(test(values))
    if found is None or found.ndim == 1:
        return found
    rows = np.zeros(len(values), dtype=np.bool_)
    rows[np.flatnonzero(found) // values.shape[1]] = True
    return rows


def _refuse_infinite(variables: Mapping[str, Column], checksums: Sequence[Checksum], dropped: Bools | None) -> None:
    """Raise `DataError` at an infinite value in a row that is kept."""
    infinite = either(*(_rows_where(np.isinf, each.values) for each in checksums if not each.finite))
    if infinite is None or not (infinite := infinite if dropped is None else infinite & ~dropped).any():
        return
    row = infinite.argmax()
    name = next(name for name, column in variables.items() if column.is_numeric and np.isinf(column.values[row]))
    raise DataError(
        f"{name!r} is infinite ({variables[name].values[row]}) in {at_row(row)}, as the logarithm of zero or a "
        "division by zero would be. Correct the value, or make it missing (NaN) to leave the row out."
    )
