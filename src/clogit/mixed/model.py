"""The mixed model: a population of coefficients, and each group's posterior within it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Codes, Floats
from clogit.engine.columns import Columns
from clogit.engine.objective import Evaluation
from clogit.engine.problem import Problem
from clogit.formula.design import Design
from clogit.groups.model import GroupedModel, GroupRows
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates
from clogit.inference.model import Description, Height, Model, Variation
from clogit.inference.storage import Families, State, estimates_from, evaluation_from, evaluation_state
from clogit.io.frames import Table
from clogit.mixed import wording
from clogit.mixed.draws import PopulationDraws
from clogit.mixed.held_out import new_groups_loglik
from clogit.mixed.plots import MixedPlots
from clogit.mixed.prediction import average_outcomes, drawn_shifts, group_shift
from clogit.mixed.random import RandomCoefficients, random_tables, spreads
from clogit.mixed.result import MixedResult
from clogit.mixed.storage import random_from, random_state
from clogit.sample.options import Options
from clogit.sample.sample import Sample


class Mixed(GroupedModel):
    """Its `estimates` are the population's means.

    Attributes:
        random: How the coefficients vary.
    """

    kind, result_type, plots_type = "mixed", MixedResult, MixedPlots

    def __init__(
        self,
        design: Design,
        estimates: Estimates,
        random: RandomCoefficients,
        at_zero: tuple[float, Evaluation],
        sample: Sample | None = None,
        own_rows: GroupRows | None = None,
    ) -> None:
        super().__init__(design, estimates, random.groups, at_zero, sample, own_rows)
        self.random = random
        estimates.variance.lognormal = random.population.columns[np.flatnonzero(random.population.signs)].tolist()

    def describe(self, label: Callable[[str], str] = str) -> Description:
        return wording.describe(self, self.random, label)

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        return super().notes(columns) + wording.notes(self, self.random)

    def more_tables(self, alpha: float, shown: Collection[str]) -> dict[str, list[Mapping[str, Iterable[str]]]]:
        return {"Random coefficients": random_tables(self.random, alpha, shown)}

    def more_values(self, alpha: float) -> dict[str, Any]:
        return super().more_values(alpha) | {
            "random": self.random.tidy(alpha).to_dict("records"),
            "lognormal": self.random.lognormal().reset_index(names="term").to_dict("records"),
            "groups": len(self.random.groups),
            "reml": self.random.reml,
            "integration": self.random.integration._asdict(),
        }

    def spreads(self, alpha: float) -> pd.DataFrame:
        return spreads(self.random, alpha)

    @property
    def height(self) -> Height:
        """After REML the log-likelihood comes from a refit by maximum likelihood, so that fits compare."""
        parameters = self.estimates.rank + len(self.random.terms) + len(self.random.pairs)
        return Height(self.random.estimation.loglik.value.value, self.at_zero[0], parameters, self.at_zero[1])

    @property
    def dispersion(self) -> float:
        return self.random.estimation.dispersion

    @property
    def variation(self) -> Variation:
        terms, signs = self.random.terms, self.random.population.signs.tolist()
        pairs = [*((k, k) for k in range(len(terms))), *self.random.pairs]
        return Variation(
            frozenset(frozenset([terms[i], terms[j]]) for i, j in pairs),
            frozenset((term, sign) for term, sign in zip(terms, signs, strict=True) if sign),
            self._grouping,
        )

    def draws(self) -> Draws:
        return PopulationDraws(self.estimates, self.random.population)

    def group_shift(self, columns: Columns, group: Codes, table: Table | None = None) -> Floats:
        return group_shift(self.random, columns, group)

    def average_outcomes(self, problem: Problem, options: Options, group: Codes, table: Table | None = None) -> Floats:
        return average_outcomes(self.random, self.estimates.coefficients, problem, options, group)

    def drawn_shifts(self, sample: Sample, groups: Codes, rng: np.random.Generator) -> Iterator[Floats]:
        return drawn_shifts(self.random, sample.problem.columns, groups, rng)

    def new_groups_loglik(self, problem: Problem, groups: Codes) -> float:
        return new_groups_loglik(self.random.population, problem, groups, self.options)

    def to_state(self) -> dict[str, Any]:
        at_zero = {"null_loglik": self.at_zero[0], "at_zero": evaluation_state(self.at_zero[1])}
        own = {"grouping": self._grouping, **at_zero}
        return super().to_state() | {"random": random_state(self.random) | own}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        estimates, own = estimates_from(state, design.names, families), state["random"]
        random = random_from(own, design.names)
        if not estimates.variance.clusters:
            estimates = replace(estimates, variance=random.population.variance_of_means(len(design.names)))
        at_zero = float(own["null_loglik"]), evaluation_from(own["at_zero"], len(design.names))
        model = cls(design, estimates, random, at_zero)
        model._grouping = str(own["grouping"])
        return model
