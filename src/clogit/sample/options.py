"""The options of every entry point, checked once."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.conditions import parse_condition
from clogit.formula.expressions import Expression
from clogit.io.columns import Column
from clogit.io.file_options import FileOptions
from clogit.io.labels import SITE_MONTH, STRATUM_COUNT
from clogit.messages import joined
from clogit.sample import support
from clogit.sample.family import Dispersion, Family, Method
from clogit.threads import thread_count

# What an option may be given as: a column's name, a value for each row, or one number for all rows.
RowValues: TypeAlias = str | int | float | ArrayLike
# A saved fit holds its kind's place in this list, so add new kinds at the end.
StudyKind: TypeAlias = Literal["stratified", "matched", "nested", "case-crossover", "choice", "panel"]
# A condition in the formula's language, or true or false for each row.
RowFilter: TypeAlias = str | ArrayLike
# What counts get without `cluster=`: clusters of either kind, Pearson's dispersion, or the family's own variance.
DefaultVariance: TypeAlias = Literal["strata", "months", "dispersion", "model"]
DATE = "date"  # the column that makes a table of counts a daily series
DATES = (DATE, "Date", "DATE")  # as spreadsheets spell it

WEIGHTS_ARE_AMBIGUOUS = (
    '"Weight" means three different models, so say which you have:\n'
    "  counts=          a row stands for that many individuals in its stratum\n"
    "  stratum_counts=  the whole stratum occurred that many times\n"
    "  survey=          sampling weights, as clogit.Survey(weights, ...); treated as counts they bias the estimate"
)


SPELLINGS = {
    "counts": "counts=",
    "stratum_counts": "stratum_counts=",
    "cluster": "cluster=",
    "survey_weights": "Survey(weights=)",
    "survey_stratum_weights": "Survey(stratum_weights=)",
    "psu": "Survey(psu=)",
    "design_strata": "Survey(design_strata=)",
    "group": "the groups of the random terms",
}


LABEL_OPTIONS = ("cluster", "psu", "design_strata", "group")
_AN_ARRAY = ...


@dataclass(frozen=True, eq=False)
class Survey:
    """Sampling weights and the design that they came from. Each is a column's name or an array with a value a row.

    Attributes:
        weights: The overall sampling weight. Its scale does not matter. Zero marks a row outside the domain.
        stratum_weights: The part of `weights` that comes from drawing the row's stratum; 1 if strata were drawn with
            equal chance. With it the fit is pairwise. It is needed where weights vary within strata.
        psu: The primary sampling unit, which must hold whole strata. By default each stratum is one. The same label
            in two design strata means two units.
        design_strata: The survey's own strata, within which the units were drawn. Each needs at least two units.
    """

    weights: RowValues
    stratum_weights: RowValues | None = None
    psu: RowValues | None = None
    design_strata: RowValues | None = None


@dataclass(frozen=True, eq=False)
class Options:
    """How a model is to be fitted. The fields up to `threads` are the arguments of `clogit.fit`.

    Attributes:
        subset: As in `clogit.fit`.
        study: Likewise.
        purpose: Further keys of `support.OPTIONS` that the entry point adds, such as "dask" or "exact".
        built: The columns of `case_crossover` or `case_series` that the table has, if they bear on the model.
        group: The column whose groups have random coefficients, from the formula.
        default_variance: What `prepare` chose from the data, if the fit `clusters_by_default`. Default clusters are
            not among the `features`, so what is asked of the likelihood by name stays allowed.
        weighting: The weights, clusters and groups that apply, under the keys of `SPELLINGS`.
        features: All the keys of `support.OPTIONS` that apply.
    """

    family: Family
    method: Method = "conditional"
    counts: RowValues | None = None
    stratum_counts: RowValues | None = None
    cluster: RowValues | None = None
    survey: Survey | None = None
    file_options: FileOptions | None = None
    threads: int | None = None
    purpose: tuple[str, ...] = ()
    built: tuple[str, ...] = ()
    group: str | None = None
    default_variance: DefaultVariance | None = None
    subset: RowFilter | None = None
    study: StudyKind | None = None
    weighting: Mapping[str, Any] = field(init=False, repr=False)
    features: frozenset[str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            raise DataError(
                f"method must be one of {', '.join(get_args(Method))}, not {self.method!r}. The conditional likelihood "
                "is always exact: there is no Breslow or Efron approximation to choose. For exact tests and "
                "intervals in a small study, call clogit.exact."
            )
        if self.study is not None and self.study not in get_args(StudyKind):
            raise DataError(f"study must be one of {', '.join(get_args(StudyKind))}, not {self.study!r}.")
        if self.study is not None and not self.family.has_controls:
            raise DataError(
                f'study= chooses the words for cases and controls, and family="{self.family.name}" has none.'
            )
        if self.cluster is True:
            raise DataError("cluster= takes a column's name or a label for each row, or False for no clusters.")
        cluster = None if self.cluster is False else self.cluster
        given = {"counts": self.counts, "stratum_counts": self.stratum_counts, "cluster": cluster}
        features = [self.method, *self.purpose, *(name for name, value in given.items() if value is not None)]
        if self.family.is_composite and self.cluster is False:
            raise DataError(
                f'family="{self.family.name}" is always clustered, as it uses each row several times. Leave out '
                "cluster=False, to cluster on the strata."
            )
        if self.clusters_on_strata:
            features.append("cluster")
        if self.group is not None:
            given["group"] = self.group
            features.append("random")
        if (survey := self.survey) is not None:
            if not isinstance(survey, Survey) or survey.weights is None:
                raise DataError('survey= takes a clogit.Survey with weights, as in survey=clogit.Survey("weight").')
            given |= {"survey_weights": survey.weights, "survey_stratum_weights": survey.stratum_weights}
            given |= {"psu": survey.psu, "design_strata": survey.design_strata}
            features += ["survey"] if survey.stratum_weights is None else ["survey", "pairwise"]
        object.__setattr__(self, "weighting", {name: value for name, value in given.items() if value is not None})
        object.__setattr__(self, "features", frozenset(features))
        support.check_options(self.family, self.features)

    @property
    def clusters_on_strata(self) -> bool:
        """Whether the family needs clusters, and the user gave none."""
        return self.family.is_composite and self.cluster is None and self.survey is None

    @property
    def clusters_on_groups(self) -> bool:
        """Whether these are counts with random terms, and the user gave no clusters."""
        return self.family.is_count and self.group is not None and self.cluster is None and self.survey is None

    @property
    def clusters_by_default(self) -> bool:
        """Whether these are counts whose clusters, if any, are to be chosen from the data."""
        assumes_independence = not self.features.isdisjoint({"firth", "lr", "score", "random"})
        return self.family.is_count and self.cluster is None and self.survey is None and not assumes_independence

    @property
    def has_default_clusters(self) -> bool:
        return self.default_variance in ("strata", "months") or self.clusters_on_groups

    @property
    def takes_sparse(self) -> bool:
        """Whether the fit can do without a large factor's zeros, and so is not held to the limits on whole columns."""
        return self.features <= {"conditional", "counts", "stratum_counts", "cluster"}

    def scaling(self, dispersion: Dispersion | None) -> Dispersion | None:
        """The family's `dispersion`, if the model's own variance is to be multiplied by it."""
        if dispersion is None or self.family.is_quasi:
            return dispersion
        is_estimable = dispersion.df > 0 and dispersion.value > 0
        return dispersion if self.default_variance == "dispersion" and is_estimable else None

    @cached_property
    def thread_count(self) -> int:
        return thread_count(self.threads)

    def supports(self, key: str) -> bool:
        """Whether the support table lets this result or option go with these options."""
        return support.refusal(self.family, self.features, key) is None

    def require(self, result: str) -> None:
        if refusal := support.refusal(self.family, self.features, result):
            raise DataError(f"A fit with {refusal[0]} has no {support.RESULTS[result]}. {refusal[1]}")

    @property
    def condition(self) -> Expression | None:
        """`subset`, if it is a condition."""
        return parse_condition(self.subset) if isinstance(self.subset, str) else None

    def named_columns(self) -> tuple[list[str], list[str]]:
        """The columns that the options need: those of values, and those of labels."""
        numbers, labels = self.weighting_columns()
        return [*numbers, *(() if (condition := self.condition) is None else condition.variables)], labels

    def weighting_columns(self) -> tuple[list[str], list[str]]:
        """Those of `named_columns` that hold weights, clusters or groups, and so are no covariates."""
        named = [(name in LABEL_OPTIONS, value) for name, value in self.weighting.items() if isinstance(value, str)]
        return [name for is_label, name in named if not is_label], [name for is_label, name in named if is_label]

    def described(self, option: str) -> str | None:
        """Where one of `weighting` comes from: its column's name, "an array" or the one number. None if not given."""
        if (value := self.weighting.get(option)) is None:
            if (option == "cluster" and self.clusters_on_groups) or (option == "psu" and self.survey is not None):
                return self.group
            if option != "cluster" or not (self.clusters_on_strata or self.has_default_clusters):
                return None
            return f"calendar months of {DATE}" if self.default_variance == "months" else "the strata"
        return str(value) if isinstance(value, str | Real) else "an array"

    def title(self, option: str) -> str:
        """One of `weighting` as the user wrote it, for a message."""
        source = self.described(option)
        if option == "cluster" and option not in self.weighting:
            return f'family="{self.family.name}", which clusters on {source},'
        return SPELLINGS[option] if source == "an array" else SPELLINGS[option].replace("=", f"={source!r}")

    @cached_property
    def without_arrays(self) -> Options:
        """For a result to keep, as it holds none of the rows."""
        if all(isinstance(value, str | Real | None) for value in (*self.weighting.values(), self.subset)):
            return self

        def plain(value: Any) -> Any:
            return value if value is None or isinstance(value, str | Real) else _AN_ARRAY

        survey = self.survey and Survey(*(plain(getattr(self.survey, each.name)) for each in fields(Survey)))
        weighting = {name: plain(getattr(self, name)) for name in ("counts", "stratum_counts", "cluster", "subset")}
        return replace(self, survey=survey, **weighting)


def refuse_weights(weights: object) -> None:
    if weights is not None:
        raise DataError(WEIGHTS_ARE_AMBIGUOUS)


def with_built_columns(options: Options, available: Collection[str]) -> tuple[Options, list[str]]:
    """The options for a model of the column `STRATUM` in a table with these columns, and the note that says so."""
    if SITE_MONTH not in available:
        if STRATUM_COUNT in available and options.stratum_counts is None:
            raise DataError(
                f'The table has the column "{STRATUM_COUNT}" of a case-crossover table, but not its "{SITE_MONTH}". If '
                f'it is one, bring that column back, or pass stratum_counts="{STRATUM_COUNT}" and your own cluster=. '
                "If not, rename the column."
            )
        return options, []
    applied: dict[str, Any] = {}
    if STRATUM_COUNT in available and options.stratum_counts is None:
        applied["stratum_counts"] = STRATUM_COUNT
    if options.cluster is None and options.survey is None:
        applied["cluster"] = SITE_MONTH
    said = [f'{name}="{column}"' for name, column in applied.items()]
    if options.cluster is None and isinstance(options.survey, Survey) and options.survey.psu is None:
        applied["survey"] = replace(options.survey, psu=SITE_MONTH)
        said.append(f'Survey(psu="{SITE_MONTH}")')
    note = f"These strata have the columns of a case-crossover table, so the model has {joined(said)}."
    if applied.keys() - {"stratum_counts"}:
        note += " Events that share an exposure series are not independent. To ignore that, pass cluster=False."
    built = tuple(name for name in (SITE_MONTH, STRATUM_COUNT) if name in available)
    try:
        return replace(options, built=built, **applied), [note] * bool(applied)
    except DataError as error:
        counted = f' If the weights already include the counts, drop the column "{STRATUM_COUNT}".'
        remedy = counted * (options.survey is not None and "stratum_counts" in applied)
        raise DataError(f"{note} But {error}{remedy}") from None


def refuse_events_as_counts(counts: Floats, events: Column, what: str) -> None:
    """`counts` would put all of a day's events in one stratum, which drags the estimate and shrinks its error."""
    if events.is_numeric and (counts > 1).any() and np.array_equal(counts, np.nan_to_num(events.values)):
        raise DataError(
            f"{what} is the number of events on the stratum's day. Each event has a stratum of its own, so that number "
            f'is stratum_counts="{STRATUM_COUNT}", which applies by default. Leave out counts=.'
        )
