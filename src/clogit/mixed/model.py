"""The mixed model: a population of coefficients, and each group's posterior within it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Codes, Floats
from clogit.engine.by_row import summed
from clogit.engine.objective import Evaluation
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.inference.combinations import Inference
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates
from clogit.inference.model import Description, Height, HeldOut, Model, Variation
from clogit.inference.prediction import fitted_predictor
from clogit.inference.storage import Families, State, estimates_from, evaluation_from, evaluation_state, numbers
from clogit.io.frames import Table
from clogit.io.labels import Labels, code_labels, crossed_labels
from clogit.mixed import wording
from clogit.mixed.draws import PopulationDraws
from clogit.mixed.held_out import new_groups_loglik
from clogit.mixed.plots import MixedPlots
from clogit.mixed.prediction import average_outcomes, group_shift
from clogit.mixed.random import RandomCoefficients
from clogit.mixed.result import MixedResult
from clogit.mixed.storage import random_from, random_state
from clogit.mixed.variance import MixedVariance
from clogit.sample.grouping import groups_of_strata
from clogit.sample.matching import label_keys, places_among
from clogit.sample.new_data import NewRows, with_totals
from clogit.sample.sample import Sample
from clogit.solve.separation import Recession


class MixedRows(NamedTuple):
    """What a mixed fit keeps of its rows, besides the sample.

    Attributes:
        group: (strata,) each stratum's place among the fitted groups, or -1.
        recession: Under separation, the directions that lead to the limit.
        refit: Fits the same model to another sample.
    """

    group: Codes
    recession: Recession | None
    refit: Callable[[Sample], Mixed]


class Mixed(Model):
    """Its `estimates` are the population's means.

    Attributes:
        random: How the coefficients vary.
        at_zero: The log-likelihood with every coefficient 0, and the fingerprint of the rows there.
    """

    kind, result_type, plots_type = "mixed", MixedResult, MixedPlots

    def __init__(
        self,
        design: Design,
        estimates: Estimates,
        random: RandomCoefficients,
        at_zero: tuple[float, Evaluation],
        sample: Sample | None = None,
        own_rows: MixedRows | None = None,
    ) -> None:
        super().__init__(design, estimates, sample)
        self.random, self.at_zero, self._own_rows = random, at_zero, own_rows

    @property
    def inference(self) -> Inference:
        return Inference(self.estimates, None, self._own_rows and self._own_rows.recession)

    def _grouped(self, purpose: str) -> tuple[Sample, MixedRows]:
        sample = self.rows(purpose)
        assert self._own_rows is not None
        return sample, self._own_rows

    def describe(self, label: Callable[[str], str] = str) -> Description:
        return wording.describe(self, self.random, label)

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        return super().notes(columns) + wording.notes(self.random)

    def more_tables(self, alpha: float, shown: Collection[str]) -> dict[str, list[Mapping[str, Iterable[str]]]]:
        return {"Random coefficients": wording.random_tables(self.random, alpha, shown)}

    def more_values(self, alpha: float) -> dict[str, Any]:
        return super().more_values(alpha) | {
            "random": self.random.tidy(alpha).to_dict("records"),
            "lognormal": self.random.lognormal().reset_index(names="term").to_dict("records"),
            "groups": len(self.random.groups),
            "reml": self.random.reml,
            "integration": self.random.integration._asdict(),
        }

    def spreads(self, alpha: float) -> pd.DataFrame:
        return wording.spreads(self.random, alpha)

    @property
    def height(self) -> Height:
        """After REML the log-likelihood comes from a refit by maximum likelihood, so that fits compare."""
        parameters = self.estimates.rank + len(self.random.terms) + len(self.random.pairs)
        return Height(self.random.estimation.loglik.value.value, self.at_zero[0], parameters, self.at_zero[1])

    @property
    def variation(self) -> Variation:
        terms, signs = self.random.terms, self.random.population.signs.tolist()
        pairs = [*((k, k) for k in range(len(terms))), *self.random.pairs]
        return Variation(
            frozenset(frozenset([terms[i], terms[j]]) for i, j in pairs),
            frozenset((term, sign) for term, sign in zip(terms, signs, strict=True) if sign),
            self._grouping,
        )

    @cached_property
    def _grouping(self) -> str:
        """A digest of which strata go together, whatever the groups are called and however the rows are ordered."""
        assert self.sample is not None and self._own_rows is not None
        group, strata = self._own_rows.group, pd.util.hash_array(label_keys(self.sample.stratum_labels()).to_numpy())
        is_used = self.sample.problem.strata.informative
        return sha256(
            np.sort(pd.Series(strata[is_used]).groupby(group[is_used]).sum()).astype("<u8").tobytes()
        ).hexdigest()

    def draws(self) -> Draws:
        assert isinstance(self.estimates.variance, MixedVariance)
        return PopulationDraws(self.estimates, self.estimates.variance, self.random.population)

    def fitted(self, *, is_linear: bool) -> Floats:
        sample, own = self._grouped("predict() without new data")
        group = np.append(own.group, np.int32(-1))[sample.problem.strata.of_row]
        if is_linear:
            return fitted_predictor(sample, self.estimates.coefficients) + group_shift(
                self.random, sample.problem.columns, group
            )
        problem = sample.first_choices() if self.options.family.expands else sample.problem
        return average_outcomes(self.random, self.estimates.coefficients, problem, sample.options, group)

    def residuals(self) -> Floats:
        sample, own = self._grouped("residuals")
        problem, individuals = sample.problem, sample.screened.weights.individuals(sample.problem.strata.of_row)
        (copies, origins), group = problem.expanded(), np.append(own.group, np.int32(-1))[problem.strata.of_row]
        group = group if origins is None else group[origins.row]
        expected = average_outcomes(self.random, self.estimates.coefficients, copies, sample.options, group)
        values = np.where(copies.strata.of_row < 0, 0.0, copies.response.y - expected)
        values = values if origins is None else summed(values, origins.row, problem.rows)
        if sample.screened.missing is not None:
            values[sample.screened.missing] = np.nan
        return values if individuals is None else values * individuals

    def linear(self, rows: NewRows) -> Floats:
        group = self._places(self._labels(rows.table), len(rows.missing))
        return super().linear(rows) + group_shift(self.random, rows.columns, group)

    def expected(self, sample: Sample, cases: Any) -> Floats:
        if (labels := self._labels(sample.screened.source.table)) is not None:
            # As in the fit, a row that lacks its stratum's group is left out.
            stratum, is_unlabelled = sample.problem.strata.of_row, labels.codes < 0
            sample = sample.without(is_unlabelled & np.isin(stratum, stratum[~is_unlabelled]))
            groups_of_strata(sample, labels)
        problem = with_totals(sample, cases, self.estimates.facts.account)
        return average_outcomes(
            self.random, self.estimates.coefficients, problem, sample.options, self._places(labels, problem.rows)
        )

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
        return np.append(places_among(labels.index(), self.random.groups), -1).astype(np.int32)[labels.codes]

    def without_strata(self, kept_whole: Codes | None) -> Callable[[Problem], HeldOut]:
        (sample, own), threads = self._grouped("cross_validation"), self.options.thread_count
        assert kept_whole is not None
        is_used = (own.group >= 0) & sample.problem.strata.informative
        if pd.Series(kept_whole[is_used]).groupby(own.group[is_used]).nunique().max() > 1:
            raise DataError(
                f"by= splits the groups of {self.options.group}, and a mixed fit is scored on whole new groups. Leave "
                "out by=, or give a column whose groups hold those whole."
            )

        def refit(training: Problem) -> HeldOut:
            part = own.refit(replace(sample.without(~training.strata.informative_rows()), notes=()))
            population = part.random.population
            return HeldOut(
                part.estimates.coefficients,
                lambda rest, places: new_groups_loglik(population, rest, own.group[places], threads),
            )

        return refit

    def settle(self) -> None:
        super().settle()
        _ = self._grouping

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_own_rows": None}

    def to_state(self) -> dict[str, Any]:
        variance = self.estimates.variance
        assert isinstance(variance, MixedVariance)
        at_zero = {"null_loglik": self.at_zero[0], "at_zero": evaluation_state(self.at_zero[1])}
        own = {"is_between_groups": variance.is_between, "grouping": self._grouping, **at_zero}
        return super().to_state() | {"random": random_state(self.random) | own}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        estimates, own = estimates_from(state, design.names, families), state["random"]
        random, plain = random_from(own, design.names), estimates.variance
        is_between = numbers(own["is_between_groups"], len(plain.identified)) > 0
        variance = MixedVariance(
            plain.identified, plain.basis, len(random.groups), is_between, bool(random.pairs), random.population.signs
        )
        at_zero = float(own["null_loglik"]), evaluation_from(own["at_zero"], len(design.names))
        model = cls(design, replace(estimates, variance=variance), random, at_zero)
        model._grouping = str(own["grouping"])
        return model
