"""How a fit's numbers were made. Every result asks its `Model`, and none asks what kind of fit it is."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Codes, Floats
from clogit.engine.objective import Evaluation
from clogit.engine.problem import Problem
from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.lags import is_crossbasis
from clogit.formula.parser import variables_of
from clogit.inference.combinations import Combinations, Inference
from clogit.inference.draws import Draws
from clogit.inference.estimates import Estimates, estimate_sample
from clogit.inference.held_out import logliks
from clogit.inference.notes import notes_of
from clogit.inference.prediction import (
    fitted_outcomes,
    fitted_predictor,
    predict_expected,
    predict_linear,
    weighted_residuals,
)
from clogit.inference.storage import Families, State, estimates_from, estimates_state
from clogit.sample import support
from clogit.sample.account import LevelCounts, counted_factors
from clogit.sample.new_data import NewData, NewRows, new_sample
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.sample.sketch import sketch_of
from clogit.sample.study import RESPONDENT_COLUMNS, STUDIES, Study, kind_of_study, study_words
from clogit.solve.solution import Coefficients, Solution, solve_problem


class Description(NamedTuple):
    """A model in words, for its summary, tables and report. An empty field means that the usual words apply.

    Attributes:
        title: Such as "Conditional logistic regression".
        estimator: The likelihood that was maximised.
        facts: More lines for the summary, by label.
        variance_prefix: What comes before the words for one fit's variance.
        reference: The tests' reference distribution.
        caveat: What every table of effects must say of them.
        tested: What the test of a term is about.
        methods: The report's sentences on estimation.
        counts: More rows for a table of fits, by name.
        averaged_over: What the counts of cases are means over.
        measures: More measures of fit, for the summary and a table of fits, by name.
    """

    title: str
    estimator: str
    facts: Mapping[str, str] = MappingProxyType({})
    variance_prefix: str = ""
    reference: str = ""
    caveat: str = ""
    tested: str = "each term"
    methods: Sequence[str] = ()
    counts: Mapping[str, int] = MappingProxyType({})
    averaged_over: str = ""
    measures: Mapping[str, str] = MappingProxyType({})


class Variation(NamedTuple):
    """Which coefficients vary between groups, as far as comparing two fits needs to know.

    Attributes:
        covariances: The pairs of names whose covariance is estimated. One name alone stands for its variance.
        lognormal: The names of the coefficients that have one sign, each with that sign.
        grouping: Equal for two fits whose groups hold the same strata.
        classes: The number of latent classes.
        by_class: What each class after the first has a parameter for, by kind and name.
    """

    covariances: frozenset[frozenset[str]] = frozenset()
    lognormal: frozenset[tuple[str, float]] = frozenset()
    grouping: str = ""
    classes: int = 1
    by_class: frozenset[tuple[str, str]] = frozenset()


class Height(NamedTuple):
    """What compares a model with another.

    Attributes:
        loglik: The maximised log-likelihood.
        null_loglik: The same with every coefficient 0.
        parameters: How many were estimated.
        fingerprint: The likelihood, score and information at zero, which fits to the same rows share.
        units: The sample size for BIC, if that is not the number of individuals.
    """

    loglik: float
    null_loglik: float
    parameters: int
    fingerprint: Evaluation | None
    units: int = 0

    def criterion(self, penalty: float) -> float:
        """The information criterion with this penalty for each parameter."""
        return penalty * self.parameters - 2 * self.loglik


class HeldOut(NamedTuple):
    """A refit without some strata.

    Attributes:
        coefficients: Its estimates, or their means over groups.
        loglik: Its log-likelihood of other strata, given those and (strata,) their places in the sample.
    """

    coefficients: Coefficients
    loglik: Callable[[Problem, Any], float]


class Model:
    """A conditional fit whose strata share their coefficients. The other models are its subclasses.

    Attributes:
        design: The formula, and its columns and terms.
        estimates: The numbers.
        sample: The rows. None in a fit that was pickled, saved, pooled or made on a cluster.
        solution: The maximum with its packed rows, for refits. None likewise, and where there is no one likelihood.
    """

    kind = "conditional"  # its name in a saved fit
    result_type: type[Any] | None = None  # the result's class, if the model adds members to the family's
    plots_type: type[Any] | None = None

    def __init__(
        self, design: Design, estimates: Estimates, sample: Sample | None = None, solution: Solution | None = None
    ) -> None:
        self.design, self.estimates, self.sample, self.solution = design, estimates, sample, solution

    @property
    def options(self) -> Options:
        return self.estimates.options

    @property
    def inference(self) -> Inference:
        return Inference(self.estimates, self.solution)

    @property
    def template(self) -> Model:
        """The model whose rows stand for this one's, in choosing words and values to show."""
        return self

    @property
    def related(self) -> Sequence[Model]:
        """The other models that its results come from."""
        return ()

    # What it supports

    def supports(self, key: str) -> bool:
        """Whether the support table allows this result, and the fit has any rows that the result needs."""
        return self.options.supports(key) and (self.sample is not None or key not in support.NEED_ROWS)

    def rows(self, purpose: str, *, are_read: bool = True) -> Sample:
        """The sample, for a key of the support table or another purpose. Rows that `are_read` must be unchanged."""
        if purpose in support.RESULTS:
            self.options.require(purpose)
        if self.sample is None:
            raise support.lacks_rows(self.options.features, support.NEED_ROWS.get(purpose, purpose))
        if are_read:
            self.sample.problem.verify_unchanged()
        return self.sample

    def solved(self, purpose: str, *, are_read: bool = True) -> tuple[Sample, Solution]:
        sample = self.rows(purpose, are_read=are_read)
        assert self.solution is not None  # the support table refuses this to a model that has none
        return sample, self.solution

    # Its words

    @property
    def study(self) -> Study:
        """The words for the study's rows and strata."""

        def kind() -> int:
            table = None if (sample := self.template.sample) is None else sample.screened.source.table
            columns = () if table is None else table.columns
            return STUDIES.index(kind_of_study(self.options, self.design, self.estimates.facts.account, columns))

        return study_words(
            STUDIES[int(self.template.inference.recall("study", kind).item())], self.options.family.words
        )

    @property
    def respondents(self) -> int:
        """How many people made the choices, if the name of a column of the clusters or the strata tells. Else 0."""
        if self.study.kind != "choice":
            return 0
        if (self.options.described("cluster") or "").lower() in RESPONDENT_COLUMNS:
            return self.estimates.variance.clusters
        names = [name for name in self.design.strata if name.lower() in RESPONDENT_COLUMNS]
        if len(names) != 1 or len(self.design.strata) < 2:  # a lone id is the choice set's
            return 0

        def count() -> int:
            if (sample := self.template.sample) is None:
                return 0
            return sample.stratum_labels()[sample.problem.strata.informative].get_level_values(names[0]).nunique()

        return int(self.template.inference.recall("respondents", count).item())

    def describe(self, label: Callable[[str], str] = str) -> Description:
        """`label` gives the words to show for a coefficient."""
        family = self.options.family
        return Description(f"Conditional {family.words.model}", family.estimator(self.options.features))

    def notes(self, columns: Sequence[int] | None = None) -> list[str]:
        return notes_of(self.inference, None if columns is None else self.design.places(columns))

    def more_columns(self, wanted: Combinations) -> dict[str, Floats]:
        """What it adds to a table of combinations."""
        return {}

    def more_tables(self, alpha: float, shown: Collection[str]) -> dict[str, list[Mapping[str, Iterable[str]]]]:
        """What it adds to the summary, by the title of the report's section. A table is its columns of text."""
        return {}

    def more_values(self, alpha: float) -> dict[str, Any]:
        """What it adds to `to_dict`."""
        family = self.options.family
        return {"family": family.name, "dispersion": self.dispersion, "qaic": self.qaic} if family.is_count else {}

    def spreads(self, alpha: float) -> pd.DataFrame | None:
        """The SDs and correlations of random coefficients, each with the `terms` that it is about."""
        return None

    @property
    def level_counts(self) -> dict[str, LevelCounts]:
        """Cases and controls at each level of each factor, by term."""
        kept, terms = self.estimates.kept, counted_factors(self.design)
        if any(f"counts of {term}" not in kept for term in terms):
            self.keep_level_counts(self.rows("Counting cases by level", are_read=False).level_counts())
        counts = (np.array(kept[f"counts of {term}"], np.int64).reshape(2, -1).tolist() for term in terms)
        return {term: LevelCounts(*map(tuple, pair)) for term, pair in zip(terms, counts, strict=True)}

    def keep_level_counts(self, counts: Mapping[str, LevelCounts]) -> None:
        self.estimates.kept.update(
            {f"counts of {term}": [*each.cases, *each.controls] for term, each in counts.items()}
        )

    @property
    def sketch(self) -> Floats:
        """What tells imputations of one study from different studies. Empty for a fit that was made on a cluster."""
        return self.inference.recall("sketch", lambda: () if self.sample is None else sketch_of(self.sample))

    # Its likelihood

    @property
    def height(self) -> Height:
        if (peak := self.estimates.peak) is None:
            return Height(math.nan, math.nan, self.estimates.rank, None)
        return Height(peak.loglik, peak.null_loglik, self.estimates.rank, peak.fingerprint)

    @property
    def null_loglik(self) -> float:
        """That of `height`, unless it takes a refit."""
        return self.height.null_loglik

    @property
    def dispersion(self) -> float:
        peak = self.estimates.peak
        return math.nan if peak is None or peak.dispersion is None else peak.dispersion.value

    @property
    def qaic(self) -> float:
        is_plain = self.estimates.has_likelihood and self.options.method == "conditional"
        return -2 * self.height.loglik + 2 * self.height.parameters * self.dispersion if is_plain else math.nan

    @property
    def variation(self) -> Variation:
        return Variation()

    @property
    def conditional(self) -> Model:
        raise _only_unconditional("a conditional fit beside it")

    @property
    def intercepts(self) -> pd.Series:
        raise _only_unconditional("intercepts")

    @property
    def absorbed_effects(self) -> dict[str, pd.Series]:
        return {}

    # Its predictions

    def draws(self) -> Draws:
        """The coefficients of the population's members."""
        return Draws(self.estimates)

    def by_class(self) -> Sequence[Model]:
        """A model of the members of each latent class."""
        raise DataError("by_class=True is for a fit with latent classes. Leave it out, or fit with classes=.")

    def fitted(self, *, is_linear: bool) -> Floats:
        """(rows,) the predictions for the rows that were fitted."""
        sample, solution = self.solved("predict() without new data", are_read=is_linear)
        return fitted_predictor(sample, solution.coefficients) if is_linear else fitted_outcomes(sample, solution)

    def residuals(self) -> Floats:
        return weighted_residuals(*self.solved("residuals", are_read=False))

    def linear(self, rows: NewRows) -> Floats:
        """(rows,) x'beta + offset."""
        return predict_linear(self.estimates.coefficients, rows)

    def expected(self, sample: Sample, cases: Any) -> Floats:
        """(rows,) the expected outcomes of a `new_sample`."""
        return predict_expected(self.estimates.coefficients, sample, cases, self.estimates.facts.account)

    def new_sample(self, new: NewData) -> Sample:
        return new_sample(self.design, self.options, self.estimates.facts.account, new)

    def own_effects(self, sample: Sample, draws: int, rng: np.random.Generator) -> Iterator[tuple[Floats | float, int]]:
        """For a simulation: what it adds to each row's x'beta + offset, and for how many of the draws in turn."""
        yield 0.0, draws

    # Its refits

    def refit(self, purpose: str, change: Callable[[Sample], Sample]) -> Inference:
        """The fit, with the same options, to a changed sample. `purpose` is a key of the support table."""
        return Inference(*estimate_sample(change(self.rows(purpose))))

    def without_strata(self, kept_whole: Codes | None) -> Callable[[Problem], HeldOut]:
        """A function that refits the model to a part of its strata. `kept_whole` are the groups that no part splits."""
        whole, options = self.estimates.coefficients, self.options
        start, threads = whole.beta if whole.is_regular else None, options.thread_count

        def refit(training: Problem) -> HeldOut:
            found = solve_problem(training, threads, firth=options.method == "firth", start=start).coefficients
            return HeldOut(found, lambda rest, _: logliks(rest, found.beta[None], threads).item())

        return refit

    # Leaving the rows behind

    def is_constant_within_strata(self, name: str) -> bool | None:
        """Whether no informative stratum varies a column of the data. None if that takes rows that the fit lacks."""

        def is_constant() -> bool:
            sample = self.rows(f"Telling whether {name} varies", are_read=False)
            rows, stratum = sample.problem.strata.informative_rows(), sample.problem.strata.of_row
            return bool(sample.variable(name)[rows].groupby(stratum[rows]).nunique().max() < 2)

        if name in self._with_own_effect:
            return False
        try:
            return bool(self.inference.recall(f"constancy of {name}", is_constant).item())
        except DataError:
            return None

    @cached_property
    def _with_own_effect(self) -> set[str]:
        """The columns that a term reads alone or with their lags. That term would be aliased if they never varied."""
        design, aliased, found = self.design, set(self.estimates.coefficients.aliased), set[str]()
        for term in design.model.terms:
            expressions = [design.covariates[part].expression for part in term]
            read = variables_of(*expressions)
            is_alone = len(read) == 1 or (len(term) == 1 and is_crossbasis(expressions[0]))
            if is_alone and not aliased.issuperset(design.terms[":".join(term)]):
                found.update(read)
        return found

    def settle(self) -> None:
        """Compute what is lazy and needs the rows, while they are at hand."""
        _ = self.study, self.respondents, self.level_counts, self.sketch, self.inference.bias()
        for name in self.design.variables if self.supports("choices") else ():
            self.is_constant_within_strata(name)
        if self.estimates.prefers_likelihood:
            with suppress(DataError):
                self.inference.global_tests()

    def to_state(self) -> dict[str, Any]:
        """For a saved fit, once it is settled."""
        related = [model.to_state() for model in self.related]
        return {"kind": self.kind, **estimates_state(self.inference), "related": related}

    @classmethod
    def from_state(cls, design: Design, related: Sequence[Model], state: State, families: Families) -> Model:
        """The reverse of `to_state`, given its `related` models."""
        return cls(design, estimates_from(state, design.coefficient_names, families))

    def __getstate__(self) -> dict[str, Any]:
        if self.sample is not None:
            self.settle()
        return {**vars(self), "sample": None, "solution": None}


def _only_unconditional(what: str) -> DataError:
    return DataError(f'Only a fit with method="unconditional" has {what}: conditioning removes the intercepts.')
