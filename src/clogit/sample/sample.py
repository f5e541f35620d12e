"""The checked study that every estimator starts from."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clogit.arrays import Bools, Floats
from clogit.engine.columns import MAX_COLUMNS, Columns, column_totals
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.design import Design, empty_design, learn_design
from clogit.formula.evaluation import State
from clogit.io.columns import Column, either
from clogit.io.labels import DAYS, STRATUM_COUNT, code_labels
from clogit.messages import unknown_column
from clogit.sample.account import (
    Account,
    LevelCounts,
    counted_factors,
    require_compared_reference,
    require_informative,
    take_account,
)
from clogit.sample.default_clusters import Outline, default_notes, default_variance, months_of, outline_of
from clogit.sample.family import Method
from clogit.sample.options import Options
from clogit.sample.pitfalls import (
    blanks_in,
    lagged_outcomes,
    refuse_blank_alternative,
    refuse_rounded,
    roundings,
    unlogged_offset,
    warn_of_lagged_outcomes,
    warn_of_unlogged_offset,
)
from clogit.sample.screening import Screened, screen
from clogit.sample.source import Source
from clogit.sample.weights import MAX_STRATUM_COUNT, Clusters


@dataclass(frozen=True, slots=True)
class Sample:
    """A problem, with all that says what its numbers mean.

    Attributes:
        problem: The numbers.
        design: The columns' names and terms, and how to build them from new data.
        account: What became of the data.
        clusters: Set under `cluster=` and `survey=`.
        screened: The input before any row was left out.
        notes: What a reader must know of the data.
    """

    problem: Problem
    design: Design
    account: Account
    clusters: Clusters | None
    screened: Screened
    notes: Sequence[str] = ()

    @property
    def options(self) -> Options:
        return self.screened.source.options

    @property
    def row_index(self) -> pd.Index[Any]:
        """The input's pandas index, or the rows' positions."""
        index = self.screened.source.index
        return pd.RangeIndex(self.problem.rows) if index is None else index

    def common_count(self) -> int:
        """The greatest common divisor of the counts in informative strata."""
        counts = self.problem.response.counts
        if isinstance(counts, int):
            return counts
        counts = counts[self.problem.strata.informative_rows()]
        return 1 if (counts == 1).any() else int(np.gcd.reduce(counts.astype(np.int64)))

    def stratum_labels(self) -> pd.Index[Any]:
        """Each stratum's label, by code: a MultiIndex if the labels span several columns."""
        return self.screened.labels.index()

    def variable(self, name: str) -> pd.Series:
        """An input column that the covariates or the offset use, with all its rows."""
        variables = self.screened.source.variables
        if (sparse := self.screened.source.sparse) is not None and name in self.design.names:
            return pd.Series(sparse[self.design.names.index(name)], self.row_index, np.float64, name, copy=True)
        if name not in variables:
            raise unknown_column(name, variables)
        return pd.Series(variables[name].to_pandas(), index=self.row_index, name=name, copy=True)

    def level_counts(self) -> dict[str, LevelCounts]:
        """Cases and controls at each level of each factor, under the keys of `counted_factors`."""
        response, design = self.problem.response, self.design
        if not design.outcomes:
            return self._by_factor(response.cases)
        each = [found for k in range(1, len(design.outcomes)) for found in self._by_factor(response.y == k).values()]
        return dict(zip(counted_factors(design), [*each, self.outcome_counts()], strict=True))

    def outcome_counts(self) -> LevelCounts:
        """At each of several outcomes. The rows with the reference outcome are the controls."""
        response, outcomes = self.problem.response, len(self.design.outcomes)
        rows, individuals = (
            response.strata.informative_rows(),
            self.screened.weights.individuals(response.strata.of_row),
        )
        totals = np.bincount(response.y, rows if individuals is None else rows * individuals, outcomes)
        controls, *cases = map(round, totals.tolist())
        return LevelCounts((0, *cases), (controls, *[0] * len(cases)))

    def _by_factor(self, cases: NDArray[Any]) -> dict[str, LevelCounts]:
        if not self.design.factors:
            return {}
        response, columns = self.problem.response, self.problem.columns
        rows, individuals = (
            response.strata.informative_rows(),
            self.screened.weights.individuals(response.strata.of_row),
        )
        groups = [rows * cases, rows & response.is_control]
        if DAYS in self.options.built and (table := self.screened.source.table) is not None:
            groups[1] = np.where(groups[1], np.nan_to_num(table.columns[DAYS].values), 0.0)
        groups = groups if individuals is None else [group * individuals for group in groups]

        counts = [column_totals(columns, group) for group in groups]

        def by_level(positions: Sequence[int | None], k: int) -> tuple[int, ...]:
            found = [0 if j is None else round(counts[k](j)) for j in positions]
            found[positions.index(None)] = round(float(groups[k].sum())) - sum(found)
            return tuple(found)

        return {
            factor.term: LevelCounts(*(by_level(factor.positions, k) for k in range(2)))
            for factor in self.design.factors
        }

    def first_choices(self) -> Problem:
        """What a family that expands predicts: which row of each stratum comes first."""
        self.options.require("prediction")
        problem = self.problem
        return replace(problem, response=problem.response.given(np.minimum(problem.strata.members, 1)))

    def without(self, rows: Bools) -> Sample:
        """With more rows counted as missing. The design stays, and no informative stratum need be left."""
        fewer = self._again(replace(self.screened, missing=either(self.screened.missing, rows)))
        return fewer if self.options.default_variance is None else _with_default_clusters(fewer)[0]

    def by_method(self, method: Method) -> Sample:
        """The same rows, for another estimator."""
        source = replace(self.screened.source, options=replace(self.options, method=method))
        return self._again(replace(self.screened, source=source))

    def _again(self, screened: Screened) -> Sample:
        return _assemble(screened, self.design, self.problem.columns, self.problem.offset, self.notes)


def prepare(
    source: Source, *, max_columns: int = MAX_COLUMNS, keeps_integers: bool = False, takes_sparse: bool = False
) -> Sample:
    """The one way in: calculate the terms, leave out incomplete rows, learn the design, and check what remains.

    `keeps_integers` is for a method that never turns huge whole numbers into floats. `takes_sparse` is for the plain
    fit, which does without the zeros of a large factor.
    """
    model, options, source = source.model, source.options, source.with_outcome_levels()
    takes_sparse &= options.takes_sparse
    screened = screen(source, {each: State() for each in model.calculated})
    rows = screened.rows()
    if not len(screened.y) or (rows.dropped is not None and rows.dropped.all()):
        sample = _assemble(screened, empty_design(model), [], None, ())
    else:
        notes = [*source.notes, *screened.notes]
        learnt = learn_design(model, rows, max_columns, options.thread_count, takes_sparse=takes_sparse)
        sample = _assemble(screened, *learnt, notes)
    if sample.account.rows_missing == sample.account.rows > 0:
        screened.refuse_empty_column()
    require_informative(sample.account, sample.design, options.family.words)
    if sample.design.outcomes:
        require_compared_reference(sample.design, sample.outcome_counts())
    refuse_blank_alternative(None if screened.missing is None else blanks_in(screened))
    if not keeps_integers:
        refuse_rounded(roundings(sample.problem), source.variables)
    screened.weights.require_two_units(sample.clusters)
    sample, outline = _with_default_clusters(sample) if options.clusters_by_default else (sample, None)
    if of_variance := default_notes(sample.options, outline):
        sample = replace(sample, notes=[*sample.notes, *of_variance])
    if lagged := lagged_outcomes(sample.problem, screened):
        sample = replace(sample, notes=[*sample.notes, warn_of_lagged_outcomes(lagged)])
    if options.family.is_count and (unlogged := unlogged_offset(sample.problem, sample.design, screened)):
        sample = replace(sample, notes=[*sample.notes, warn_of_unlogged_offset(unlogged)])
    return sample


def _with_default_clusters(sample: Sample) -> tuple[Sample, Outline]:
    screened, strata = sample.screened, sample.problem.strata
    outline = outline_of(strata, screened.days, screened.weights.copies)
    options = replace(sample.options, default_variance=default_variance(sample.options, outline))
    units = screened.labels if options.default_variance == "strata" else None
    if options.default_variance == "months" and screened.days is not None:
        units = code_labels(("month",), [Column(months_of(screened.days))])
    screened = copy(screened)  # which keeps its response
    screened.source = replace(screened.source, options=options)
    screened.weights = replace(screened.weights, options=options, units=units)
    return replace(sample, screened=screened, clusters=screened.weights.clusters(strata, screened.labels)), outline


def sample_under(design: Design, source: Source) -> Sample:
    """New rows, or one part of a study, under a design that is already fixed. It may have no informative stratum."""
    screened = screen(replace(source, outcome_coding=design.outcome_coding), design.states())
    return _assemble(screened, design, *design.apply(screened.rows()), source.notes)


def _assemble(
    screened: Screened, design: Design, columns: Columns, offset: Floats | None, notes: Sequence[str]
) -> Sample:
    """Count what remains without the incomplete and weightless rows, and apply the weights to it."""
    labels, weights, response, options = screened.labels, screened.weights, screened.response(), screened.source.options
    strata, coding = response.strata, screened.source.outcome_coding
    design = design if design.outcome_coding is coding else replace(design, outcome_coding=coding)
    if options.counts is not None and strata.members.max(initial=0) > MAX_STRATUM_COUNT:
        row = np.argmax(strata.of_row == strata.members.argmax())
        raise DataError(
            f"counts= adds up to {strata.members.max():.3g} in the stratum with {labels.describe(row)}, and the limit "
            "is 1e12. Check that it holds numbers of individuals."
        )
    counts_events = STRATUM_COUNT in options.built and options.described("stratum_counts") == STRATUM_COUNT
    if counts_events and options.counts is None and strata.cases.max(initial=0) > 1:
        row = np.argmax(strata.of_row == strata.cases.argmax())
        raise DataError(
            f'In a case-crossover table each stratum is one event, which "{STRATUM_COUNT}" repeats. But the outcome '
            f"adds up to {strata.cases.max():,.0f} in the stratum with {labels.describe(row)}. Make `case` the "
            "outcome, or fit the daily table itself. If tables were stacked, give their strata different labels."
        )
    missing, dropped = (
        0 if rows is None else int(np.count_nonzero(rows)) for rows in (screened.missing, screened.dropped())
    )
    outside = 0 if screened.source.subset is None else screened.source.subset.outside
    lost = screened.lost_to_missing()
    account = take_account(strata, weights.copies, lost, missing - outside, dropped - missing, outside)
    stratum_weights, pair_weights = weights.by_stratum(strata, labels)
    if pair_weights is not None:
        response = options.family.with_pair_weights(response, pair_weights)
    problem = Problem(response, columns, design.names, offset, stratum_weights, screened.checksums)
    return Sample(problem, design, account, weights.clusters(strata, labels), screened, notes)
