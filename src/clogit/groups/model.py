"""A model whose coefficients vary between groups of strata."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Codes, Floats
from clogit.engine.by_row import summed
from clogit.engine.columns import Columns
from clogit.engine.objective import Evaluation
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.groups.labels import group_labels
from clogit.inference.combinations import Inference
from clogit.inference.estimates import Estimates
from clogit.inference.model import HeldOut, Model
from clogit.inference.prediction import fitted_predictor
from clogit.io.frames import Table
from clogit.io.labels import Labels, code_labels, crossed_labels
from clogit.sample.grouping import groups_of_strata
from clogit.sample.matching import label_keys, places_among
from clogit.sample.new_data import NewRows, with_totals
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.separation import Recession
from clogit.solve.solution import Coefficients

NOTABLE_DISPERSION = 1.5  # chance seldom gives more, once 30 degrees of freedom are left


class GroupRows(NamedTuple):
    """What the model keeps of its rows, besides the sample.

    Attributes:
        group: (strata,) each stratum's place among the fitted groups, or -1.
        recession: Under separation, the directions that lead to the limit.
        refit: Fits the same model to another sample.
    """

    group: Codes
    recession: Recession | None
    refit: Callable[[Sample], GroupedModel]


class GroupedModel(Model, ABC):
    """Its `estimates` are the population's means. A fitted group is predicted from its posterior.

    Below, `group` is each row's place among the fitted groups, or -1 for a new group. `table` has new rows,
    and may say more of their groups.

    Attributes:
        groups: The labels of the fitted groups.
        at_zero: The log-likelihood with every coefficient 0, and the fingerprint of the rows there.
    """

    def __init__(
        self,
        design: Design,
        estimates: Estimates,
        groups: pd.Index[Any],
        at_zero: tuple[float, Evaluation],
        sample: Sample | None,
        own_rows: GroupRows | None,
    ) -> None:
        super().__init__(design, estimates, sample)
        self.groups, self.at_zero, self._own_rows = groups, at_zero, own_rows

    @abstractmethod
    def group_shift(self, columns: Columns, group: Codes, table: Table | None = None) -> Floats:
        """(rows,) the posterior mean of the predictor, less the population's mean."""

    @abstractmethod
    def average_outcomes(self, problem: Problem, options: Options, group: Codes, table: Table | None = None) -> Floats:
        """(rows,) the expected outcomes, averaged over the group's posterior or over the population."""

    @abstractmethod
    def drawn_shifts(self, sample: Sample, groups: Codes, rng: np.random.Generator) -> Iterator[Floats]:
        """Endless draws of (rows,) the predictor less the population's mean, for new `groups` (rows,)."""

    @abstractmethod
    def new_groups_loglik(self, problem: Problem, groups: Codes) -> float:
        """Of informative strata in `groups` (strata,) that were not fitted."""

    @property
    def shared(self) -> Coefficients:
        """The population's means, with only the aliases and infinite limits that hold for every group."""
        return self.estimates.coefficients

    @property
    def inference(self) -> Inference:
        return Inference(self.estimates, None, self._own_rows and self._own_rows.recession)

    def _grouped(self, purpose: str) -> tuple[Sample, GroupRows]:
        sample = self.rows(purpose)
        assert self._own_rows is not None
        return sample, self._own_rows

    @cached_property
    def _grouping(self) -> str:
        """A digest of which strata go together, whatever the groups are called and however the rows are ordered."""
        assert self.sample is not None and self._own_rows is not None
        group, strata = self._own_rows.group, pd.util.hash_array(label_keys(self.sample.stratum_labels()).to_numpy())
        is_used = self.sample.problem.strata.informative
        return sha256(
            np.sort(pd.Series(strata[is_used]).groupby(group[is_used]).sum()).astype("<u8").tobytes()
        ).hexdigest()

    def fitted(self, *, is_linear: bool) -> Floats:
        sample, own = self._grouped("predict() without new data")
        group = np.append(own.group, np.int32(-1))[sample.problem.strata.of_row]
        if is_linear:
            return fitted_predictor(sample, self.estimates.coefficients) + self.group_shift(
                sample.problem.columns, group
            )
        problem = sample.first_choices() if self.options.family.expands else sample.problem
        return self.average_outcomes(problem, sample.options, group)

    def residuals(self) -> Floats:
        sample, own = self._grouped("residuals")
        problem, individuals = sample.problem, sample.screened.weights.individuals(sample.problem.strata.of_row)
        (copies, origins), group = problem.expanded(), np.append(own.group, np.int32(-1))[problem.strata.of_row]
        group = group if origins is None else group[origins.row]
        expected = self.average_outcomes(copies, sample.options, group)
        values = np.where(copies.strata.of_row < 0, 0.0, copies.response.y - expected)
        values = values if origins is None else summed(values, origins.row, problem.rows)
        if sample.screened.missing is not None:
            values[sample.screened.missing] = np.nan
        return values if individuals is None else values * individuals

    def linear(self, rows: NewRows) -> Floats:
        group = self._places(self._labels(rows.table), len(rows.missing))
        return super().linear(rows) + self.group_shift(rows.columns, group, rows.table)

    def expected(self, sample: Sample, cases: Any) -> Floats:
        table = sample.screened.source.table
        if (labels := self._labels(table)) is not None:
            # As in the fit, a row that lacks its stratum's group is left out.
            stratum, is_unlabelled = sample.problem.strata.of_row, labels.codes < 0
            sample = sample.without(is_unlabelled & np.isin(stratum, stratum[~is_unlabelled]))
            groups_of_strata(sample, labels)
        problem = with_totals(sample, cases, self.estimates.facts.account)
        return self.average_outcomes(problem, sample.options, self._places(labels, problem.rows), table)

    def own_effects(self, sample: Sample, draws: int, rng: np.random.Generator) -> Iterator[tuple[Floats | float, int]]:
        """Every draw has new groups from the population, as a new study would."""
        labels = group_labels(sample) if sample is self.sample else self._labels(sample.screened.source.table)
        if labels is None:
            raise DataError(f"Each group needs coefficients of its own, so the data must have {self.options.group}.")
        groups_of_strata(sample, labels, (sample.problem.strata.of_row >= 0) & (labels.codes >= 0))
        for shift in islice(self.drawn_shifts(sample, labels.codes, rng), draws):
            yield np.where(labels.codes < 0, np.nan, shift), 1

    def _labels(self, table: Table | None) -> Labels | None:
        """The groups of new rows, if their table has them."""
        names = self.design.model.group_columns
        if table is None or not set(names) <= set(table.columns):
            return None
        return code_labels(
            (":".join(names),), [crossed_labels([table.labels.get(name) or table.columns[name] for name in names])]
        )

    def _places(self, labels: Labels | None, rows: int) -> Codes:
        """(rows,) each row's place among the fitted groups, or -1 for a new group."""
        if labels is None:
            return np.full(rows, -1, np.int32)
        return np.append(places_among(labels.index(), self.groups), -1).astype(np.int32)[labels.codes]

    def without_strata(self, kept_whole: Codes | None) -> Callable[[Problem], HeldOut]:
        sample, own = self._grouped("cross_validation")
        assert kept_whole is not None
        is_used = (own.group >= 0) & sample.problem.strata.informative
        if pd.Series(kept_whole[is_used]).groupby(own.group[is_used]).nunique().max() > 1:
            raise DataError(
                f"by= splits the groups of {self.options.group}, and a fit with random terms is scored on whole "
                "new groups. Leave out by=, or give a column whose groups hold those whole."
            )

        def refit(training: Problem) -> HeldOut:
            part = own.refit(replace(sample.without(~training.strata.informative_rows()), notes=()))
            return HeldOut(
                part.shared,
                lambda rest, places: part.new_groups_loglik(rest, own.group[places]),
            )

        return refit

    def settle(self) -> None:
        super().settle()
        _ = self._grouping

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_own_rows": None}
