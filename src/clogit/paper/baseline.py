"""`describe`: a paper's Table 1, of the cases and the controls."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.families import family_named
from clogit.formula.expressions import Expression
from clogit.formula.lags import is_crossbasis
from clogit.formula.transforms import quantiles_of
from clogit.inference.effects import Where, effects, refuse_unused
from clogit.inference.model import Model
from clogit.io.export import InertFrame
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.io.labels import DAYS
from clogit.messages import counted, not_in_model
from clogit.paper.side_by_side import ModelTable
from clogit.report import wording
from clogit.report.documents import Document
from clogit.report.effect_rows import REFERENCE, effect_rows, ratio_cells, term_labels
from clogit.report.labels import LabelTexts, labels_within
from clogit.report.result import fit_sample
from clogit.report.tables import TextTable, confidence, journal_p_value
from clogit.report.wording import DisplayNames
from clogit.sample.options import Options, RowFilter, RowValues, Survey
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import OpenedModel, open_model

MISSING = "Missing"
_GROUPS = ("case", "control")
_STATISTICS = ("percent", "mean", "sd", "median", "q1", "q3")
_EFFECT = ("ratio", "conf_low", "conf_high", "p_value")


def describe(
    formula: str,
    data: Data,
    *,
    family: Literal["logit", "poisson", "quasipoisson"] = "logit",
    subset: RowFilter | None = None,
    counts: RowValues | None = None,
    stratum_counts: RowValues | None = None,
    cluster: RowValues | None = None,
    survey: Survey | None = None,
    labels: LabelTexts | None = None,
    reference: Mapping[str, Any] | None = None,
    per: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    threads: int | None = None,
    file_options: FileOptions | None = None,
) -> BaselineTable:
    """Describe the cases and the controls, as in a paper's Table 1.

    A factor, or a variable of 0 and 1, gets counts and percentages. A number gets its mean and SD, and its median and
    quartiles. Each also has its missing values, its standardised difference and its crude matched odds ratio. Each
    variable is taken alone, with all the rows in which it is known.

    Args:
        formula: As in `fit`. The parts of an interaction are described one by one, and a spline by its variable.
        data: As in `fit`, but not a Dask frame.
        family: For counts, the events are described beside the rows, or beside the person-days of a case series.
        subset: As in `fit`.
        counts: Likewise.
        stratum_counts: Likewise.
        cluster: Likewise. It changes only the intervals and tests.
        survey: Likewise. The counts are then of the sample, and all else is weighted.
        labels: What to call variables, terms and levels, as in `odds_ratios`.
        reference: As in `odds_ratios`.
        per: Likewise.
        alpha: One minus the confidence level.
        threads: As in `fit`.
        file_options: Likewise.

    Returns:
        The table, which prints, and saves as Word, Excel, LaTeX, HTML, Markdown or CSV.

    Examples:
        >>> table = clogit.describe("d ~ est + ob + strata(set)", "examples/data/bdendo.csv")
        >>> table.tidy()["cases"].tolist()
        [7.0, 56.0, 16.0, 41.0, 6.0]

    References:
        Austin (2009). Balance diagnostics for comparing the distribution of baseline covariates between treatment
        groups in propensity-score matched samples. Statistics in Medicine 28, 3083.
    """
    check_alpha(alpha)
    options = Options(
        family_named(family),
        "conditional",
        counts,
        stratum_counts,
        cluster,
        survey,
        file_options,
        threads,
        subset=subset,
    )
    if not (options.family.has_controls or options.family.is_count):
        raise DataError(
            f'describe compares cases with controls, or events with rows, and family="{family}" has neither. Make the '
            "outcome a condition, as in I(rank == 1) ~ ..., and leave out family=."
        )
    opened, where = open_model(formula, data, options), Where(None, reference, per).checked()
    if not opened.model.covariates:
        raise DataError("The formula has no variable to describe. List them, as in case ~ age + sex + strata(set).")
    whole = prepare(_alone(opened, None).source())
    people = _People.of(whole)
    described = [_Variable(opened, each, labels, where, alpha) for each in opened.model.covariates.values()]
    known = [name for each in described for name in (*each.sample.design.variables, *each.sample.design.terms)]
    for name in (labels or {}).keys() - {name for each in described for name in each.labels}:
        raise not_in_model(name, "variable or term", known)
    refuse_unused(where, *(each.found for each in described if each.found))
    rows = pd.DataFrame([row for each in described for row in each.rows(people)])
    models = [each.model for each in described if each.model is not None]
    return _table(rows, people, fit_sample(whole).model, models, alpha)


def _alone(opened: OpenedModel, covariate: Expression | None) -> OpenedModel:
    covariates = {} if covariate is None else {covariate.name: covariate}
    return opened._replace(model=replace(opened.model, terms=tuple((x,) for x in covariates), covariates=covariates))


class _People(NamedTuple):
    """Whom the rows stand for. Strata that do not inform count too.

    Attributes:
        counts: (rows, 2) the cases and the controls. They are 0 where the outcome, stratum or a weight is missing.
        weights: (rows, 2) the same with sampling weights, scaled to the same totals.
    """

    counts: Floats
    weights: Floats

    @classmethod
    def of(cls, sample: Sample) -> _People:
        screened, is_kept = sample.screened, sample.problem.strata.of_row >= 0
        counts = screened.cases_and_controls()
        if DAYS in sample.options.built and (table := screened.source.table) is not None:
            counts[:, 1] *= table.columns[DAYS].values
        counts = np.where(is_kept[:, None], counts, 0.0)
        if (sampling := screened.weights.sampling) is None:
            return cls(counts, counts)
        weights = counts * np.where(is_kept, sampling, 0.0)[:, None]
        return cls(counts, weights * counts.sum(axis=0) / weights.sum(axis=0))


class _Variable:
    """One covariate, with the fit that has it alone. A curve has no fit."""

    def __init__(
        self, opened: OpenedModel, covariate: Expression, labels: LabelTexts | None, where: Where, alpha: float
    ):
        try:
            self.sample = prepare(_alone(opened, covariate).source(), takes_sparse=True)
        except DataError as error:
            raise DataError(f"Describing {covariate.name}: {error}") from error
        design, self.name = self.sample.design, covariate.name
        self.labels, self.covariate = labels_within(labels, design), design.covariates[self.name]
        self.names, self.model, self.found = DisplayNames(design, self.labels), None, None
        if self.covariate.coding is not None or (len(self.covariate.suffixes) == 1 and not is_crossbasis(covariate)):
            self.model = fit_sample(self.sample).model
            self.found = effects(self.model, where.within(design))
            self._effects = effect_rows(self.model, self.found, alpha, None, self.names)

    def rows(self, people: _People) -> Iterator[dict[str, Any]]:
        is_known = self.sample.problem.strata.of_row >= 0
        weights, design = people.weights[is_known], self.sample.design
        if self.model is None:
            column = self.covariate.expression.variables[0]
            variable, values = self.names.curve(self.name, column), self.sample.variable(column).to_numpy()
        else:
            variable = term_labels(design, self.names)[self.name]
            [values] = self.covariate.values(self.sample.screened.rows())
        values, shared = values[is_known].astype(np.float64), {"term": self.name, "variable": variable}
        if levels := self._levels(values):
            codes = values.astype(np.intp)
            counts, shares = (
                np.array([np.bincount(codes, x, len(levels)) for x in each.T]).T
                for each in (people.counts[is_known], weights)
            )
            shares = _ratio(shares, shares.sum(axis=0))
            for (level, effect), count, share in zip(levels, counts, shares, strict=True):
                difference = _difference(share, share * (1 - share))
                yield shared | _row("level", level, count, percent=100 * share) | difference | effect
        else:
            moments = np.array([_moments(values, each) for each in weights.T]).T
            row = _row(
                "number", "", people.counts[is_known].sum(axis=0), **dict(zip(_STATISTICS[1:], moments, strict=True))
            )
            yield shared | row | _difference(moments[0], moments[1] ** 2) | self._slope()
        if (missing := people.counts[~is_known].sum(axis=0)).any():
            share = people.weights[~is_known].sum(axis=0) / people.weights.sum(axis=0)
            yield shared | _row("missing", MISSING, missing, percent=100 * share)

    def _levels(self, values: Floats) -> list[tuple[str, dict[str, Any]]]:
        """Each level's label and effect. A variable of 0 and 1 has two, and any other number has none."""
        if (coding := self.covariate.coding) is not None:
            assert self.found is not None
            rows = {effect.levels[0]: place for place, effect in enumerate(self.found.rows)}
            return [(self._effects["level"].iloc[rows[x]], self._effect(rows[x])) for x in coding.levels]
        if not np.isin(values, (0, 1)).all() or (self.found is not None and self.found.used):
            return []
        off, on = (self.names.level(self.name, x) for x in ((False, True) if self.covariate.is_logical else (0, 1)))
        base = {"ratio": 1.0, "note": REFERENCE, "cell": f"1 ({REFERENCE})"} if self.model is not None else {}
        return [(off, base), (on, self._slope())]

    def _slope(self) -> dict[str, Any]:
        if self.found is None:
            return {"note": "a curve, which has no one ratio"}
        if len(self.found.rows) > 1:
            raise DataError(f"In this table {self.name} has one ratio, so it takes per= and not reference=.")
        effect = self._effect(0)
        return effect | {"note": "; ".join(filter(None, [self.found.rows[0].detail, effect["note"]]))}

    def _effect(self, place: int) -> dict[str, Any]:
        rows = self._effects.iloc[[place]]
        [effect] = rows[[*_EFFECT, "note"]].to_dict("records")
        if (self._effects["status"][~self._effects["is_reference"]] == "aliased").all():
            return {"note": "does not vary within strata" if not place or self.covariate.coding is None else ""}
        return {str(name): value for name, value in effect.items()} | {"cell": ratio_cells(rows)[0]}


def _ratio(above: Any, below: Any) -> Floats:
    """NaN for 0 / 0, as where a group has no known value."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.divide(above, below))


def _moments(values: Floats, weights: Floats) -> list[float]:
    """The mean, SD, median and quartiles, of the values written out."""
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return [math.nan] * 5
    mean, total = float(np.average(values, weights=weights)), float(weights.sum())
    variance = weights @ (values - mean) ** 2 / (total - 1) if total > 1 else math.nan
    # Weights that are not whole have no rows to write out.
    shares, are_whole = np.array([0.5, 0.25, 0.75]), not (weights % 1).any()
    quantiles = (
        quantiles_of(values, weights, shares)
        if are_whole
        else np.quantile(values, shares, method="inverted_cdf", weights=weights)
    )
    return [mean, math.sqrt(variance), *quantiles.tolist()]


def _difference(means: Floats, variances: Floats) -> dict[str, Any]:
    gap = means[0] - means[1]
    return {"std_difference": 0.0 if gap == 0 else float(_ratio(gap, np.sqrt(variances.mean())))}


def _row(kind: str, level: str, counts: Floats, **statistics: Floats) -> dict[str, Any]:
    row: dict[str, Any] = {"level": level, "kind": kind, "cases": counts[0], "controls": counts[1]}
    return row | {f"{group}_{name}": pair[k] for name, pair in statistics.items() for k, group in enumerate(_GROUPS)}


class BaselineTable(ModelTable):
    """What `clogit.describe` returns. It prints as text, and shows as HTML in a notebook.

    Examples:
        >>> table = clogit.describe("d ~ est + ob + strata(set)", "examples/data/bdendo.csv")
    """

    def tidy(self) -> pd.DataFrame:
        """The unrounded numbers.

        Returns:
            A row for each level, number and count of missing values, which kind tells apart. After term, variable and
            level come the cases and the controls; case_percent, case_mean, case_sd, case_median, case_q1 and case_q3,
            and the same for control; std_difference; odds_ratio or rate_ratio, conf_low, conf_high, p_value and note.

        Examples:
            >>> table.tidy()["odds_ratio"].round(2).tolist()[:2]
            [1.0, 7.95]
        """
        return InertFrame(self._numbers.copy())


def _table(rows: pd.DataFrame, people: _People, empty: Model, models: list[Model], alpha: float) -> BaselineTable:
    words, study = empty.options.family.words, empty.study
    statistics = [f"{group}_{name}" for group in _GROUPS for name in _STATISTICS]
    columns = [
        "term",
        "variable",
        "level",
        "kind",
        "cases",
        "controls",
        *statistics,
        "std_difference",
        *_EFFECT,
        "note",
    ]
    rows = rows.reindex(columns=[*columns, "cell"]).astype({"note": object, "cell": object})
    rows[["note", "cell"]] = rows[["note", "cell"]].where(rows[["note", "cell"]].notna(), "")
    titles = [
        f"{title} (n = {total:,.0f})" for title, total in zip(study.headings, people.counts.sum(axis=0), strict=True)
    ]
    header = ["Variable", "Level", *titles, "Std. diff.", f"Crude {words.ratio} ({confidence(alpha)} CI)", "p", "Note"]
    lines = [line for _, own in rows.groupby("term", sort=False) for line in _lines(own)]
    cells = {title: cells for title, cells in zip(header, zip(*lines, strict=True), strict=True) if any(cells)}
    document = Document("Table 1", TextTable.of(cells, text=["Level", "Note"]), " ".join(_footnote(empty, models)))
    return BaselineTable(document, rows[columns].rename(columns={"ratio": words.ratio_column}))


def _lines(rows: pd.DataFrame) -> Iterator[list[str]]:
    """One variable's. With two levels, the second's difference stands for both."""
    is_pair = (rows["kind"] == "level").sum() == 2
    for place, row in enumerate(rows.to_dict("records")):
        difference, variable = row["std_difference"], "" if place else row["variable"]
        is_shown = not math.isnan(difference) and not (
            is_pair and (row["note"] == REFERENCE if rows["cell"].any() else not place)
        )
        note = "" if row["note"] == REFERENCE else row["note"]
        rest = [f"{difference:z.2f}" if is_shown else "", row["cell"], journal_p_value(row["p_value"]), note]
        if row["kind"] != "number":
            counts = [(row[f"{group}s"], row[f"{group}_percent"]) for group in _GROUPS]
            yield [
                variable,
                row["level"],
                *(f"{n:,.0f}" + ("" if math.isnan(x) else f" ({x:.1f}%)") for n, x in counts),
                *rest,
            ]
            continue
        means, medians = zip(*(_number_cells(row, group) for group in _GROUPS), strict=True)
        yield [variable, "Mean (SD)", *means, *rest]
        yield ["", "Median (IQR)", *medians, *[""] * len(rest)]


def _number_cells(row: Mapping[Any, Any], group: str) -> tuple[str, str]:
    """To three digits of the larger SD, so that both groups have the same decimals."""
    sizes = [x for name in ("sd", "mean") for x in (abs(row[f"{each}_{name}"]) for each in _GROUPS) if x > 0]
    decimals = max(2 - math.floor(math.log10(max(sizes[:2], default=1))), 0)
    mean, sd, median, low, high = (
        "" if math.isnan(x) else f"{x:z,.{decimals}f}" if decimals < 8 else f"{x:.2e}"
        for x in (row[f"{group}_{name}"] for name in _STATISTICS[1:])
    )
    return f"{mean} ({sd})" if sd else mean, median and f"{median} ({low} to {high})"


def _footnote(empty: Model, models: list[Model]) -> Iterator[str]:
    account, study, options = empty.estimates.facts.account, empty.study, empty.options
    yield (
        f"The table describes all {counted(account.strata, *study.stratum)}. A level's percentage is of the known "
        "values. Std. diff.: the difference of means or proportions, over the root of the two groups' mean variance."
    )
    if options.survey is not None:
        yield "The counts are of the sample, and all else is weighted."
    if account.rows_missing:
        yield f"Left out for a missing outcome, {study.stratum[0]} or weight: {counted(account.rows_missing, 'row')}."
    if models:
        yield f"Each {options.family.words.ratio} is from the {empty.describe().estimator} with that variable alone."
        yield f"A number's is for a rise of 1, unless noted. {wording.interval_key(models[0], None)}"
    if variances := dict.fromkeys(wording.variance_words(x) for x in models if x.estimates.variance.is_estimated):
        yield f"Variance: {', or '.join(variances)}."
