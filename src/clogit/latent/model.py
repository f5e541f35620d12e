"""The latent-class model: a few sets of coefficients, and each group's chances of having them."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clogit.arrays import Codes, Floats
from clogit.engine.columns import Columns
from clogit.engine.objective import Evaluation
from clogit.engine.problem import Problem
from clogit.formula.design import Design
from clogit.groups.likelihoods import VALUE
from clogit.groups.model import GroupedModel, GroupRows
from clogit.groups.study import new_groups, pearson_statistic
from clogit.inference.combinations import Inference
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates
from clogit.inference.model import Description, Height, Model, Variation
from clogit.inference.notes import notes_of
from clogit.inference.prediction import expected_outcomes
from clogit.inference.storage import (
    Families,
    State,
    coefficients_from,
    estimates_from,
    evaluation_from,
    evaluation_state,
    numbers,
)
from clogit.io.frames import Table
from clogit.latent import wording
from clogit.latent.classes import LatentClasses
from clogit.latent.draws import ClassDraws
from clogit.latent.likelihood import by_group
from clogit.latent.membership import traits_in
from clogit.latent.plots import LatentClassPlots
from clogit.latent.result import LatentClassResult
from clogit.latent.storage import classes_from, classes_state
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients


class Latent(GroupedModel):
    """Its `estimates` are the means over the classes.

    Attributes:
        classes: The classes.
        loglik: The height of the maximum.
        traits: In a refit, the membership's columns for the groups of the whole study.
    """

    kind, result_type, plots_type = "latent_classes", LatentClassResult, LatentClassPlots

    def __init__(
        self,
        design: Design,
        estimates: Estimates,
        classes: LatentClasses,
        loglik: float,
        at_zero: tuple[float, Evaluation],
        sample: Sample | None = None,
        own_rows: GroupRows | None = None,
        traits: Floats | None = None,
    ) -> None:
        super().__init__(design, estimates, classes.groups, at_zero, sample, own_rows)
        self.classes, self.loglik, self.traits = classes, loglik, traits

    @property
    def shared(self) -> Coefficients:
        return self.classes.shared

    @property
    def inference(self) -> Inference:
        """The directions in which the fit without classes diverges say nothing of a class that does."""
        return Inference(self.estimates, None) if self.classes.population.limits.any() else super().inference

    def describe(self, label: Callable[[str], str] = str) -> Description:
        return wording.describe(self, self.classes, self.caic, label)

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        usual = notes_of(Inference(replace(self.estimates, coefficients=self.shared), None), columns)
        own = wording.search_notes(self.classes) + wording.other_notes(self, self.classes)
        return wording.separation_notes(self.classes) + usual + own

    def more_tables(self, alpha: float, shown: Collection[str]) -> dict[str, list[Mapping[str, Iterable[str]]]]:
        return wording.tables(self.classes, alpha, shown)

    def more_values(self, alpha: float) -> dict[str, Any]:
        classes = self.classes
        return super().more_values(alpha) | {
            "classes": classes.tidy(alpha).to_dict("records"),
            "groups": len(classes.groups),
            "caic": self.caic if self.supports("comparison") else math.nan,
            "entropy": classes.entropy,
            "starts": classes.starts,
            "hits": classes.hits,
        }

    @property
    def height(self) -> Height:
        parameters = self.estimates.rank + (len(self.classes) - 1) * len(self.variation.by_class)
        return Height(self.loglik, self.at_zero[0], parameters, self.at_zero[1], len(self.groups))

    @property
    def caic(self) -> float:
        return self.height.criterion(1 + math.log(len(self.groups)))

    @property
    def dispersion(self) -> float:
        return self.inference.recall("dispersion", self._pearson).item() if self.options.family.is_count else math.nan

    def _pearson(self) -> float:
        problem = self.rows("The dispersion").problem
        strata = problem.strata
        copies = np.ones(len(strata.sizes)) if problem.stratum_weights is None else problem.stratum_weights
        df = copies @ ((strata.sizes - 1) * strata.informative) - self.height.parameters
        return pearson_statistic(problem, self.fitted(is_linear=False), copies) / float(df) if df >= 1 else math.nan

    @property
    def variation(self) -> Variation:
        traits = np.array(self.classes.traits)[~self.classes.population.is_aliased].tolist()
        by_class = [*(("coefficient", name) for name in self.classes.terms), *(("membership", x) for x in traits)]
        return Variation(grouping=self._grouping, classes=len(self.classes), by_class=frozenset(by_class))

    def draws(self) -> Draws:
        return ClassDraws(replace(self.estimates, coefficients=self.shared), self.classes.population, self.design)

    def by_class(self) -> Sequence[Model]:
        return [_OneClass(self, k) for k in range(len(self.classes))]

    def _chances(self, group: Codes, table: Table | None, units: Codes) -> Floats:
        """(rows, classes) a fitted group's posterior chances, and the prior ones of a new group's `units`."""
        population, units = self.classes.population, np.where(group < 0, units, -1)
        chances = np.vstack([self.classes.posteriors, population.values.shares])[group]
        if (is_new := units >= 0).any() and (traits := traits_in(self.design.membership, table, units)) is not None:
            chances[is_new] = population.chances(traits)[units[is_new]]
        return chances

    def group_shift(self, columns: Columns, group: Codes, table: Table | None = None) -> Floats:
        return self._shift(columns, self._chances(group, table, np.arange(len(group), dtype=np.int32)))

    def drawn_shifts(self, sample: Sample, groups: Codes, rng: np.random.Generator) -> Iterator[Floats]:
        units = np.where(sample.problem.strata.of_row < 0, np.int32(-1), groups)
        bounds = self._chances(np.full(len(units), -1, np.int32), sample.screened.source.table, units).cumsum(axis=1)
        while True:
            classes = (rng.random(groups.max() + 2)[groups, None] > bounds[:, :-1]).sum(axis=1)
            shifts = self._shift(sample.problem.columns, np.eye(len(self.classes))[classes])
            yield np.where(np.isnan(bounds[:, 0]), np.nan, shifts)

    def _shift(self, columns: Columns, chances: Floats) -> Floats:
        population = self.classes.population
        deviations = (chances - population.values.shares) @ population.values.coefficients[:, : population.varying]
        with np.errstate(invalid="ignore"):  # rows left out may hold anything
            return np.asarray(sum(columns[j] * each for j, each in zip(population.columns, deviations.T, strict=False)))

    def average_outcomes(self, problem: Problem, options: Options, group: Codes, table: Table | None = None) -> Floats:
        population, total = self.classes.population, np.zeros(problem.rows)
        betas = population.in_design(population.values.coefficients, len(self.design.names))
        for beta, chance in zip(betas, self._chances(group, table, problem.strata.of_row).T, strict=True):
            total += chance * expected_outcomes(self.shared._replace(beta=beta), problem, options)
        return total

    def new_groups_loglik(self, problem: Problem, groups: Codes) -> float:
        assert self.traits is not None
        population = self.classes.population
        if (new := new_groups(problem.only(population.columns), groups, self.options)) is None:
            return 0.0
        own, membership, _ = population.values
        values = np.hstack([own, np.pad(membership, ((1, 0), (0, 0)))])[None]
        parts = by_group(new.likelihoods, self.traits[new.groups], values, VALUE)
        return float(sum(new.weights[part.groups] @ part.loglik[:, 0] for part in parts))

    def settle(self) -> None:
        super().settle()
        _ = self.dispersion

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "traits": None}

    def to_state(self) -> dict[str, Any]:
        own = {"loglik": self.loglik, "null_loglik": self.at_zero[0], "at_zero": evaluation_state(self.at_zero[1])}
        own |= {"shared": self.shared._asdict(), "grouping": self._grouping}
        return super().to_state() | {"classes": classes_state(self.classes) | own}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        estimates, own, width = estimates_from(state, design.names, families), state["classes"], len(design.names)
        estimates = replace(estimates, options=replace(estimates.options, purpose=("classes",)))
        classes = classes_from(own, design, coefficients_from(own["shared"], width))
        at_zero = float(own["null_loglik"]), evaluation_from(own["at_zero"], width)
        model = cls(design, estimates, classes, numbers(own["loglik"]).item(), at_zero)
        model._grouping = str(own["grouping"])
        return model


class _OneClass(Model):
    """The members of one class, for the tables of choices."""

    def __init__(self, whole: Latent, k: int) -> None:
        coefficients, variance = whole.classes.population.of_class(whole.shared, k)
        kept = {name: values for name, values in whole.estimates.kept.items() if not name.startswith("df of")}
        estimates = replace(whole.estimates, coefficients=coefficients, variance=variance, kept=kept)
        super().__init__(whole.design, estimates, whole.sample)
        self._whole, self._k = whole, k

    @property
    def template(self) -> Model:
        return self._whole

    def describe(self, label: Callable[[str], str] = str) -> Description:
        return self._whole.describe(label)

    def draws(self) -> Draws:
        shared = self._whole.shared._replace(beta=self.estimates.coefficients.beta)
        return ClassDraws(
            replace(self.estimates, coefficients=shared), self._whole.classes.population, self.design, self._k
        )
