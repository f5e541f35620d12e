"""The result of a fit with random coefficients."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clogit.arrays import Codes, Floats
from clogit.engine.by_row import summed
from clogit.formula.design import Design
from clogit.inference.bootstrap import Bootstrap
from clogit.inference.combinations import IntervalMethod
from clogit.inference.estimates import Estimates
from clogit.inference.fitted import FitState, Variation
from clogit.inference.prediction import check_prediction_kind, linear_predictor
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, open_table
from clogit.io.labels import Labels, code_labels, crossed_labels
from clogit.messages import named
from clogit.mixed.groups import group_labels, places_among
from clogit.mixed.plots import MixedPlots
from clogit.mixed.prediction import average_outcomes, group_shift
from clogit.mixed.random import RandomCoefficients
from clogit.mixed.wording import mixed_ratios, mixed_report_parts, mixed_summary, spreads
from clogit.report.ratios import RatioTable
from clogit.report.report import ReportParts
from clogit.report.result import FitResult
from clogit.report.summary import Summary, SummaryOptions, comparison_measures
from clogit.report.tables import statistic
from clogit.sample.grouping import groups_of_strata
from clogit.sample.new_data import NewData, new_columns, new_sample, with_totals
from clogit.sample.options import RowValues


class MixedResult(FitResult):
    """What `clogit.fit` returns for a formula with random terms. `params` are the means over the groups' population.

    Its tests and intervals are Wald's. Its summary and report add the SDs and correlations, and the error of
    integration. Profiles, `influence`, `concordance`, `semi_elasticities` and `bootstrap` are refused.

    Attributes:
        random (RandomCoefficients): How the coefficients vary, and each group's own.

    Examples:
        >>> formula = "case ~ forest + (forest | animal) + strata(animal, step)"
        >>> fit = clogit.fit(formula, "examples/data/fisher_steps.csv")

    References:
        Train (2009). Discrete Choice Methods with Simulation, 2nd edition, chapter 6. Cambridge.

        Duchesne, Fortin and Courbin (2010). Mixed conditional logistic regression for habitat selection studies.
        Journal of Animal Ecology 79, 548.
    """

    def __init__(self, estimates: Estimates, design: Design, state: FitState, random: RandomCoefficients) -> None:
        """The state's solution is the pooled fit's. It serves only to tell the signs of limits under separation."""
        super().__init__(estimates, design, state)
        self.random = random

    @property
    def llf(self) -> float:
        """The maximised log-likelihood. After REML it comes from a refit by maximum likelihood, so fits compare."""
        return self.random.estimation.loglik.value.value

    @property
    def estimator(self) -> str:
        """The likelihood that was maximised, in words."""
        return f"{'restricted ' if self.random.reml else ''}conditional likelihood integrated over random coefficients"

    @property
    def _variation(self) -> Variation:
        terms, signs = self.random.terms, self.random.population.signs.tolist()
        pairs = [*((k, k) for k in range(len(terms))), *self.random.pairs]
        return Variation(
            frozenset(frozenset([terms[i], terms[j]]) for i, j in pairs),
            frozenset((term, sign) for term, sign in zip(terms, signs, strict=True) if sign),
        )

    @cached_property
    def _grouping(self) -> object:
        """Which strata go together, whatever the groups are called and however the rows are ordered."""
        sample = self.need_rows("Comparing groups").sample
        informative, group = sample.problem.strata.informative, groups_of_strata(sample, group_labels(sample))
        strata = pd.util.hash_pandas_object(sample.stratum_labels().to_frame().astype(str), index=False)[informative]
        return sorted(strata.groupby(group[informative]).sum().tolist())

    @property
    def notes(self) -> list[str]:
        """What a reader must know: separation, a variance of 0, and the like. The summary prints them."""
        notes, sd, population = super().notes, self.random.sd, self.random.population
        if zero := list(sd.index[sd == 0]):
            notes.append(
                f"{named(zero)}: the variance is estimated as 0, at the boundary, so it has no standard error. The "
                "groups differ no more than chance would make them, which does not show that they are alike."
            )
        rank = np.count_nonzero(population.loadings(population.parameters)[:, 1:].any(axis=0))
        if rank < np.count_nonzero(sd):
            notes.append(
                f"The random coefficients vary in only {rank} of {np.count_nonzero(sd)} directions, so their "
                f"correlations{' on the log scale' * bool(population.signs.any())} are at the boundary. "
                "The groups may be too few to estimate them: consider ||."
            )
        if logs := [term for term, sign in zip(sd.index, population.signs, strict=True) if sign]:
            notes.append(f"{named(logs)}: a lognormal coefficient cannot be 0, so its test does not bear on its sign.")
        return notes

    def need_rows(self, purpose: str) -> FitState:
        if purpose in ("trend_test()", "attributable_fraction()"):  # they would give every group the same coefficients
            self.estimates.options.require("shared")
        return super().need_rows(purpose)

    def more_measures(self) -> list[str]:
        name = "Refitted by maximum likelihood: log-likelihood" if self.random.reml else "Log-likelihood"
        return [f"{name} {statistic(self.llf)}", *comparison_measures(self)]

    def global_tests(self) -> pd.DataFrame:
        """Wald's test that every mean is 0.

        Returns:
            The row "wald", with columns statistic, df, p_value, f_statistic and df_denominator.

        Examples:
            >>> fit.global_tests()["df_denominator"].tolist()
            [3]
        """
        return self._global_wald_test()

    def _summary(self, options: SummaryOptions) -> Summary:
        return mixed_summary(self, self.random, options)

    def _report_parts(self, options: SummaryOptions) -> ReportParts:
        return mixed_report_parts(self, self.random, options)

    def _spreads(self, alpha: float) -> pd.DataFrame:
        return spreads(self.random, alpha)

    def to_dict(self, alpha: float = 0.05, method: IntervalMethod = None) -> dict[str, Any]:
        """The fit as plain values.

        Args:
            alpha: One minus the confidence level.
            method: Only "wald".

        Returns:
            What a `FitResult` gives, then the rows of `random.tidy` as random, lognormal, groups, reml, integration.

        Examples:
            >>> fit.to_dict()["groups"]
            4
        """
        return super().to_dict(alpha, method) | {
            "random": self.random.tidy(alpha).to_dict("records"),
            "lognormal": self.random.lognormal().reset_index(names="term").to_dict("records"),
            "groups": len(self.random.groups),
            "reml": self.random.reml,
            "integration": self.random.integration._asdict(),
        }

    def odds_ratios(
        self, alpha: float = 0.05, method: IntervalMethod = None, *, labels: Mapping[str, str] | None = None
    ) -> RatioTable:
        """A table for a paper, of the exponentials of the means.

        Args:
            alpha: One minus the confidence level.
            method: Only "wald".
            labels: The words to show for variables and terms.

        Returns:
            A frame with a row for each coefficient and reference level, which can be saved as a finished table.

        Examples:
            >>> "means over groups" in fit.odds_ratios().footnote
            True
        """
        return mixed_ratios(self, alpha, method, labels)

    @property
    def plot(self) -> MixedPlots:
        """Plots, each returning Matplotlib axes: `groups`, `forest` and `dose_response`."""
        return MixedPlots(self, self.random)

    def predict(
        self,
        new_data: Data | ArrayLike | None = None,
        *,
        kind: Literal["probability", "linear"] = "probability",
        cases: RowValues | None = None,
        counts: RowValues | None = None,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        file_options: FileOptions | None = None,
    ) -> pd.Series:
        """Each row's chance of being a case, averaged over its group's posterior.

        A group that was not fitted, or whose label or column is missing, is averaged over the population.

        Args:
            new_data: Other strata, in any form that `fit` takes. By default the fitted rows.
            kind: "linear" gives the average of x'b + offset instead.
            cases: As for a `FitResult`.
            counts: As for a `FitResult`.
            strata: Refused, as the formula names them.
            offset: Likewise.
            file_options: As in `fit`.

        Returns:
            A value for each of the input's rows, and NaN for a row that is left out.

        Examples:
            >>> steps = {"forest": [1, 0], "animal": ["new", "new"], "step": [1, 1]}
            >>> round(float(fit.predict(steps).sum()), 6)
            1.0

        References:
            Train (2009). Discrete Choice Methods with Simulation, 2nd edition, chapter 11. Cambridge.
        """
        check_prediction_kind(kind)
        new, options = NewData(new_data, cases, counts, strata, offset, file_options), self.estimates.options
        labels: Labels | None
        if new_data is None:
            new.refuse(NewData._fields[1:], "it describes new data, and none was given")
            sample = self.need_rows("predict() without new data").sample
            problem, labels = sample.problem, group_labels(sample)
            problem.verify_unchanged()
            if kind == "linear":
                values = self._linear(problem.columns, problem.offset, problem.strata.of_row < 0, labels)
                return pd.Series(values, sample.row_index, copy=False)
            problem = sample.first_choices() if options.family.expands else problem
        elif kind == "linear":
            columns, known_part, missing, index = new_columns(self.design, new)
            return pd.Series(self._linear(columns, known_part, missing, self._new_labels(new)), index, copy=False)
        else:
            sample, labels = new_sample(self.design, options, self.account, new), self._new_labels(new)
            if labels is not None:  # as in the fit, a row that lacks its stratum's group is left out
                stratum, is_unlabelled = sample.problem.strata.of_row, labels.codes < 0
                sample = sample.without(is_unlabelled & np.isin(stratum, stratum[~is_unlabelled]))
                groups_of_strata(sample, labels)
            problem = with_totals(sample, cases, self.account)
        group = self._places(labels, problem.rows)
        values = average_outcomes(self.random, self.estimates.coefficients, problem, sample.options, group)
        return pd.Series(values, sample.row_index, copy=False)

    def _new_labels(self, new: NewData) -> Labels | None:
        names = self.design.model.group_columns
        table = open_table(new.data, self.design.variables, (), new.file_options, optional=names)
        if not set(names) <= set(table.columns):
            return None
        labels = open_table(new.data, (), names, new.file_options).labels
        return code_labels((":".join(names),), [crossed_labels([labels[name] for name in names])])

    def _places(self, labels: Labels | None, rows: int) -> Codes:
        return np.full(rows, -1, np.int32) if labels is None else places_among(self.random.groups, labels)

    def _linear(self, columns: Any, offset: Floats | None, missing: Any, labels: Labels | None) -> Floats:
        values = linear_predictor(self.estimates.coefficients, columns, offset, len(missing))
        return np.where(missing, np.nan, values + group_shift(self.random, columns, self._places(labels, len(missing))))

    def residuals(self) -> pd.Series:
        """Observed less expected outcomes, where those are what `predict` gives. A ranking's add up over its choices.

        Returns:
            A value for each row, with counts applied.

        Examples:
            >>> round(float(fit.residuals().abs().max()))
            1
        """
        sample = self.need_rows("residuals()").sample
        problem, individuals = sample.problem, sample.screened.weights.individuals(sample.problem.strata.of_row)
        problem.verify_unchanged()
        (copies, origins), group = problem.expanded(), self._places(group_labels(sample), problem.rows)
        group = group if origins is None else group[origins.row]
        expected = average_outcomes(self.random, self.estimates.coefficients, copies, sample.options, group)
        values = np.where(copies.strata.of_row < 0, 0.0, copies.response.y - expected)
        values = values if origins is None else summed(values, origins.row, problem.rows)
        if sample.screened.missing is not None:
            values[sample.screened.missing] = np.nan
        return pd.Series(values if individuals is None else values * individuals, sample.row_index, copy=False)

    def bootstrap(self, replicates: int = 1000, seed: int = 0) -> Bootstrap:
        """Refused, as strata are not independent.

        Args:
            replicates: As for a `FitResult`.
            seed: Likewise.

        Returns:
            Nothing: it raises `DataError`.

        Examples:
            >>> fit.estimates.options.supports("bootstrap")
            False
        """
        self.estimates.options.require("bootstrap")
        return super().bootstrap(replicates, seed)
