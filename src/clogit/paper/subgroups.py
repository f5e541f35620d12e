"""`subgroups`: a term's effect within each level of another variable, and the test that they are equal."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from clogit.arrays import Bools, Floats, Ints
from clogit.display import Summarised
from clogit.engine.columns import MAX_COLUMNS
from clogit.errors import DataError, SeparationWarning
from clogit.formula.design import Design, Factor
from clogit.formula.factors import Categories, distinct_values, learn_coding
from clogit.formula.lags import lag_columns
from clogit.formula.names import terms_named
from clogit.inference.combinations import Combinations, Inference, TestMethod, along
from clogit.inference.effects import Where, effects, refuse_unused
from clogit.inference.hypotheses import identified_part
from clogit.inference.model import Model
from clogit.inference.notes import notes_of
from clogit.inference.variance import Test
from clogit.io.columns import Column
from clogit.io.frames import own_name
from clogit.messages import as_typed, counted, not_in_model, too_many_columns
from clogit.report import wording
from clogit.report.effect_rows import REFERENCE, effect_numbers, labelled, remark, term_labels, without_bases
from clogit.report.labels import Label, LabelTexts, level_key, level_texts, read_labels, split_key
from clogit.report.plots.figures import Axes, axes_for, plain, wrapped
from clogit.report.plots.forest import draw_forest, forest_rows, forest_size
from clogit.report.ratios import RatioTable, as_ratio_table, beside_conditional, paper_table
from clogit.report.result import FitResult
from clogit.report.summary import Summary
from clogit.report.tables import p_equals
from clogit.report.wording import DisplayNames
from clogit.sample.account import Account, require_informative
from clogit.sample.grouping import column_by
from clogit.sample.sample import Sample

MAX_SUBGROUPS = 100  # more distinct values are a measurement or an identifier


def subgroups(
    fit: FitResult,
    term: str,
    by: str | ArrayLike,
    *,
    method: TestMethod = None,
    at: Mapping[str, Any] | None = None,
    reference: Mapping[str, Any] | None = None,
    per: Mapping[str, Any] | None = None,
) -> Subgroups:
    """Refit with a term's own coefficients in each level of a variable, and all the other coefficients shared.

    If the variable varies within strata, its own effect is added too. Rows where it is missing are left out.

    Args:
        fit: A fit that has its rows, or fits that `pool` combined. Its options, knots and cut points are kept.
        term: A term of the formula, or a variable, for all the terms that use it or its lags alone.
        by: The name of any column of the fit's data, or a label for each row. It may be a matching variable.
        method: The test of heterogeneity: "lr" or "wald". By default that of `term_tests`.
        at: The values at which the table and the plot show the term, as in `odds_ratios`.
        reference: As in `odds_ratios`. "minimum" is that of the whole fit.
        per: As in `odds_ratios`.

    Returns:
        The estimates and counts by subgroup, the test of heterogeneity, and their table and forest plot.

    Warns:
        SeparationWarning: Some coefficients have no finite estimate.

    Examples:
        >>> fit = clogit.fit("d ~ est + gall + strata(set)", "examples/data/bdendo.csv")
        >>> clogit.subgroups(fit, "est", by="hyp").tidy()["subgroup"].tolist()
        ['No', 'Yes']

    References:
        Breslow and Day (1980). Statistical Methods in Cancer Research, volume I, chapter 7. IARC.
    """
    if not isinstance(fit, FitResult):
        raise DataError(f"subgroups takes a result of clogit.fit or clogit.pool, not a {type(fit).__name__}.")
    terms, name = _terms(fit.design, term), by if isinstance(by, str) else own_name(by, "subgroup")
    splits: list[_Split] = []

    def split(sample: Sample) -> Sample:
        sample, own = _split(sample, terms, by, name)
        if splits and own.groups != splits[0].groups:
            raise DataError(f"{name} does not have the same levels in every imputation. Merge rare ones.")
        splits.append(own)
        return sample

    inference = fit.model.refit("subgroups", split)
    counts = np.mean([each.counts for each in splits], axis=0).round().astype(int)
    result = Subgroups(
        fit.model, inference, terms, name, splits[0]._replace(counts=counts), method, Where(at, reference, per)
    )
    if fit.inference.is_withheld(method):
        result._conditional = subgroups(fit.conditional, term, by, at=at, reference=reference, per=per)
    if inference.estimates.coefficients.limits is not None:
        warnings.warn(result.notes[0], SeparationWarning, stacklevel=2)
    return result


class _Split(NamedTuple):
    """The layout of the model with a term in each subgroup.

    Attributes:
        groups: The subgroups' labels.
        columns: (groups, k) where each subgroup's coefficients are in it.
        indicators: Where the subgroups' own effects are.
        counts: (2, groups, cells) cases and controls, at each level of a factor or else in one cell.
    """

    groups: list[Any]
    columns: Ints
    indicators: range
    counts: Ints


def _terms(design: Design, term: object) -> list[str]:
    if not isinstance(term, str):
        raise DataError(f"term must be the name of one term or variable, not {term!r}.")
    names = [term, *lag_columns(design.spelt(term) or term, design.variables)]
    if not (terms := list(dict.fromkeys(each for name in names for each in terms_named(design, name)))):
        raise not_in_model(term, "term", [*design.terms, *design.variables])
    uses = {
        name: {variable for part in parts for variable in design.covariates[part].expression.variables}
        for name, parts in zip(design.terms, design.model.terms, strict=True)
    }
    if rivals := [name for name in uses if name not in terms and any(uses[name] & uses[own] for own in terms)]:
        raise DataError(
            f"{term} shares a variable with {rivals[0]}, so its coefficients alone are not its effect. Fit without "
            "that term, or write the interaction in the formula and use compare()."
        )
    return terms


def _factor(design: Design, terms: list[str]) -> Factor | None:
    return next((factor for factor in design.factors if [factor.term] == terms), None)


def _memberships(labels: Column, name: str, rows: Bools) -> tuple[list[Any], list[Bools]]:
    """The labels that occur in `rows`, in a factor's order, and which rows have each."""
    distinct = distinct_values(labels.take(np.flatnonzero(rows)), name)
    if not 2 <= len(distinct.values) <= MAX_SUBGROUPS:
        raise DataError(
            f"{name} has {counted(len(distinct.values), 'value')} in informative strata, and subgroups need 2 to "
            f"{MAX_SUBGROUPS}. Cut a measurement into groups first, as in by=data.age > 65."
        )
    coding, codes = learn_coding(Categories(labels), distinct, name), np.full(len(rows), -1)
    codes[rows] = coding.encode(distinct, name, None)
    return list(map(as_typed, coding.levels)), [codes == code for code in range(len(coding.levels))]


def _split(sample: Sample, terms: list[str], by: Any, name: str) -> tuple[Sample, _Split]:
    design = sample.design
    if isinstance(by, str) and set(terms_named(design, by)) & set(terms):
        raise DataError(f"{by} cannot be split by itself. For an effect that changes along it, fit a spline.")
    labels = column_by(sample, by)
    if (missing := labels.missing()) is not None:
        sample = sample.without(missing)
        require_informative(sample.account, design, sample.options.family.words)
        sample.screened.weights.require_two_units(sample.clusters)
    problem, own = sample.problem, [j for term in terms for j in design.terms[term]]
    groups, members = _memberships(labels, name, problem.strata.informative_rows())
    if (width := len(design.names) + len(groups) * (len(own) + 1)) > MAX_COLUMNS:
        raise too_many_columns(width, MAX_COLUMNS, "Use fewer subgroups.")
    columns = {design.names[j]: column for j, column in enumerate(problem.columns) if j not in own}
    informative, peers = problem.strata.with_anchors()
    for group, member in zip(groups[1:], members[1:], strict=True):
        if (member[informative] != member[peers]).any():  # the solver drops it if the model already spans it
            columns[f"({name} = {group})"] = member
    shared = len(columns)
    for group, member in zip(groups, members, strict=True):
        columns |= {f"{design.names[j]} ({name} = {group})": np.where(member, problem.columns[j], 0) for j in own}
    places = np.arange(shared, len(columns)).reshape(len(groups), len(own))
    split = _Split(
        groups, places, range(len(design.names) - len(own), shared), _counts(sample, members, _factor(design, terms))
    )
    return replace(sample, problem=problem.with_columns(list(columns.values()), list(columns))), split


def _counts(sample: Sample, members: Sequence[Bools], factor: Factor | None) -> Ints:
    """The sample counts the cells as it would the levels of one factor, whose reference is all other rows."""
    levels = [np.ones(sample.problem.rows, np.bool_)]
    if factor is not None:
        given = {j: sample.problem.columns[j] != 0 for j in factor.positions if j is not None}
        levels = [~np.any(list(given.values()), axis=0) if j is None else given[j] for j in factor.positions]
    cells = [member & level for member in members for level in levels]
    design = replace(sample.design, factors=(Factor("", "", (), None, (*range(len(cells)), None)),))
    counts = replace(sample, problem=sample.problem.with_columns(cells, ()), design=design).level_counts()[""]
    return np.array([counts.cases[:-1], counts.controls[:-1]]).reshape(2, len(members), len(levels))


class Subgroups(Summarised):
    """What `clogit.subgroups` returns.

    Attributes:
        by (str): The variable's name.
        heterogeneity (Test): That the term's coefficients are the same in all subgroups.

    Examples:
        >>> fit = clogit.fit("d ~ est + gall + strata(set)", "examples/data/bdendo.csv")
        >>> groups = clogit.subgroups(fit, "est", by="hyp")
    """

    _conditional: Subgroups | None = None  # beside an unconditional fit, which has no intervals or test

    def __init__(
        self,
        model: Model,
        inference: Inference,
        terms: list[str],
        by: str,
        split: _Split,
        method: TestMethod,
        where: Where,
    ) -> None:
        self.by, self._model, self._inference, self._terms, self._split, self._where = (
            by,
            model,
            inference,
            terms,
            split,
            where,
        )
        self._own = [j for term in terms for j in model.design.terms[term]]
        self._words = model.study.in_tables(model.options.family.words)
        if self._in_each(np.eye(len(self._own)))[1].all():
            raise DataError(
                f"The strata identify the effect of {terms[0]} in no level of {by}: within them it is constant, or "
                "collinear with other terms."
            )
        refuse_unused(where, effects(model, where, self._own))
        coefficients = inference.estimates.coefficients
        unit = np.eye(len(coefficients.beta))
        differences = identified_part(
            coefficients, (unit[split.columns[1:]] - unit[split.columns[0]]).reshape(-1, len(unit))
        )
        differences[:, coefficients.aliased] = 0.0
        self.heterogeneity: Test = inference.test(differences, None, method)
        self._test_kind = wording.likelihood_ratio(model) if inference.test_method(method) == "lr" else "Wald"

    def _in_each(self, weights: Floats) -> tuple[Combinations, Bools]:
        """Combinations of the term's columns, for one subgroup after another, and which are not identified.

        A level's coefficient is not, if its subgroup lacks the reference level, although the solver gives one.
        """
        coefficients, groups = self._inference.estimates.coefficients, len(self._split.groups)
        placed = np.zeros((groups * len(weights), len(coefficients.beta)))
        placed[:, self._split.columns.ravel()] = np.kron(np.eye(groups), weights)
        is_aliased = np.asarray(along(placed, coefficients.aliases).any(axis=1))
        return self._inference.combine(placed, is_aliased), is_aliased

    @property
    def account(self) -> Account:
        """What became of the data's rows and strata."""
        return self._inference.estimates.facts.account

    @property
    def notes(self) -> list[str]:
        """What a reader must know: separation, effects that cannot be estimated, and rows that have no subgroup."""
        notes = notes_of(self._inference, self._split.columns.ravel().tolist(), self._split.indicators)
        if unlabelled := self.account.rows_missing - self._model.estimates.facts.account.rows_missing:
            notes.append(f"{self.by} is missing in {counted(unlabelled, 'more row')}, which were left out.")
        return notes

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The term's coefficients in each subgroup.

        Args:
            alpha: One minus the confidence level.

        Returns:
            A row for each subgroup and coefficient: subgroup, term, the subgroup's cases and controls in informative
            strata, the columns of `contrast`, and status.

        Examples:
            >>> groups.tidy()["cases"].tolist()
            [37, 26]
        """
        split, words, names = self._split, self._words, [self._model.design.names[j] for j in self._own]
        wanted, is_aliased = self._in_each(np.eye(len(names)))
        cases, controls = split.counts.sum(axis=2).repeat(len(names), axis=1)
        rows = {"subgroup": [group for group in split.groups for _ in names], "term": names * len(split.groups)}
        status = np.where(
            is_aliased, "aliased", np.array(self._inference.estimates.coefficients.status)[split.columns.ravel()]
        )
        counts = {f"{words.case}s": cases, f"{words.control}s": controls}
        return pd.DataFrame({**rows, **counts, **self._inference.table(wanted, alpha, None), "status": status})

    def to_dict(self, alpha: float = 0.05) -> dict[str, Any]:
        """The result as plain values.

        Args:
            alpha: One minus the confidence level.

        Returns:
            by, the rows of `tidy` as terms, heterogeneity, sample and notes.

        Examples:
            >>> groups.to_dict()["heterogeneity"]["df"]
            1
        """
        terms, test = self.tidy(alpha).to_dict("records"), asdict(self.heterogeneity)
        return {
            "by": self.by,
            "terms": terms,
            "heterogeneity": test,
            "sample": asdict(self.account),
            "notes": self.notes,
        }

    def table(
        self,
        alpha: float = 0.05,
        *,
        labels: LabelTexts | None = None,
        at: Mapping[str, Any] | None = None,
        reference: Mapping[str, Any] | None = None,
        per: Mapping[str, Any] | None = None,
    ) -> RatioTable:
        """The ratios for a paper, with a factor's reference rows and counts, and the test in the footnote.

        Args:
            alpha: One minus the confidence level.
            labels: As in `odds_ratios`. `by` may have one too.
            at: In place of the one given to `subgroups`.
            reference: Likewise.
            per: Likewise.

        Returns:
            A frame like that of `odds_ratios`, whose variable is the subgroup. It can be saved in the same formats.

        Examples:
            >>> groups.table(labels={"hyp": "Hypertension"}).save("subgroups.docx")
        """
        (by, names), where = (
            self._named(labels),
            Where(*(a or b for a, b in zip((at, reference, per), self._where, strict=True))),
        )
        footnote = [f"{self._title(by, names)}.", f"{self._test()}.", *self._source(names)]
        rows = self._rows(alpha, labels, where)
        if self._conditional is not None:
            rows = beside_conditional(rows, self._conditional._rows(alpha, labels, where))
        return as_ratio_table(rows, self._model, alpha, footnote)

    def _rows(self, alpha: float, labels: LabelTexts | None, where: Where) -> pd.DataFrame:
        """`effect_rows`, whose variable is the subgroup."""
        (by, names), texts = self._named(labels), self._group_names(labels)
        design, found, split = self._model.design, effects(self._model, where, self._own), self._split
        refuse_unused(where, found)
        numbers = effect_numbers(self._inference, *self._in_each(found.weights[:, self._own]), alpha, None)
        factor, parts = _factor(design, self._terms), []
        cells = [
            factor.levels.index(effect.levels[0]) if factor and effect.kind != "curve" else None
            for effect in found.rows
        ]
        for g, group in enumerate(split.groups):
            rows = labelled(numbers.iloc[g * len(found.rows) :][: len(found.rows)], found.rows, design, names)
            counts = [split.counts[:, g].sum(axis=1) if cell is None else split.counts[:, g, cell] for cell in cells]
            is_repeated = np.array([effect.kind == "curve" and not effect.is_reference for effect in found.rows])
            for name, column in zip(("cases", "controls"), np.transpose(counts), strict=True):
                rows[name] = pd.Series(column, rows.index, "Int64").mask(is_repeated)  # they are the whole subgroup's
            rows["note"] = [REFERENCE if row.is_reference else remark(row) for row in rows.itertuples()]
            rows = without_bases(rows, design)
            if rows["variable"].nunique() > 1:
                rows["level"] = [": ".join(filter(None, pair)) for pair in rows[["variable", "level"]].to_numpy()]
            keys = pd.Index([f"{name} ({self.by} = {group})" for name in rows.index], name="term")
            parts.append(rows.assign(variable=f"{by}: {texts[g]}").set_axis(keys))
        return pd.concat(parts)

    def plot(self, alpha: float = 0.05, *, labels: LabelTexts | None = None, ax: Axes | None = None) -> Axes:
        """A forest plot of the rows of `table`, with their counts and the test of heterogeneity.

        Args:
            alpha: One minus the confidence level.
            labels: As in `table`.
            ax: Where to draw.

        Returns:
            The Matplotlib axes.

        Examples:
            >>> ax = groups.plot()
        """
        by, names = self._named(labels)
        rows = forest_rows(self._rows(alpha, labels, self._where))
        rows["label"] = [
            wrapped(
                ", ".join(filter(None, [variable, level])) + ("" if pd.isna(cases) else f" ({cases:,} / {controls:,})"),
                50,
            )
            for variable, level, cases, controls in rows[["variable", "level", "cases", "controls"]].to_numpy()
        ]
        width, height = forest_size(rows)
        ax = draw_forest(axes_for(ax, (width, height + 0.5)), rows, wording.ratio_label(self._model, alpha, None))
        title = f"{self._title(by, names)} ({' / '.join(self._model.study.headings).lower()})"
        ax.set_title(f"{wrapped(title, 70)}\n{plain(self._test())}", fontsize="medium")
        return ax

    def summary(self, alpha: float = 0.05) -> Summary:
        """The table, the test of heterogeneity and the notes.

        Args:
            alpha: One minus the confidence level.

        Returns:
            Text when printed.

        Examples:
            >>> groups.summary().title
            'Odds ratios of est, by hyp'
        """
        by, names = self._named(None)
        facts = wording.account_facts(self.account, self._model.study, self._model.design.strata)
        notes = [*self._source(names), *self.notes]
        return Summary(
            self._title(by, names), facts, paper_table(self.table(alpha)), notes, measures=f"{self._test()}."
        )

    def _source(self, names: DisplayNames) -> list[str]:
        return wording.source_sentences(
            self._model,
            None,
            wording.interval_key(self._model, None),
            names,
            has_counts=True,
            refit=self._inference.estimates,
        )

    def _named(self, labels: LabelTexts | None) -> tuple[str, DisplayNames]:
        """`by` and its levels may have labels, though the model lacks it."""
        others = {} if labels is None else labels
        if own := self._own_labels(labels):
            others = {key: value for key, value in others.items() if split_key(key, self.by.__eq__)[0] != self.by}
        text = next((each.text for each in own if each.level is None), None)
        if text is not None and self.by in self._model.design.variables:
            others = {**others, self.by: text}
        return text or self.by, DisplayNames(self._model.design, others)

    def _own_labels(self, labels: LabelTexts | None) -> list[Label]:
        return [each for each in read_labels(labels, self.by.__eq__) if each.name == self.by]

    def _group_names(self, labels: LabelTexts | None) -> list[str]:
        keys, given = list(map(level_key, self._split.groups)), self._own_labels(labels)
        texts = level_texts(self.by, (each for each in given if each.level is not None), {key: key for key in keys})
        return [texts.get(key, key) for key in keys]

    def _title(self, by: str, names: DisplayNames) -> str:
        terms = map(term_labels(self._model.design, names).__getitem__, self._terms)
        return f"{self._words.ratio.capitalize()}s of {' and '.join(terms)}, by {by}"

    def _test(self) -> str:
        test = self.heterogeneity
        if self._conditional is not None:
            return f"In the conditional fit: {self._conditional._test()}"
        if np.isnan(test.p_value):
            return "There is no test of heterogeneity, as too few subgroups have an estimate with a standard error"
        return f"Heterogeneity: {p_equals(test.p_value)} ({self._test_kind} test, {test.df} df)"

    def __getstate__(self) -> dict[str, Any]:
        self.tidy(), self.table()  # profile limits need the rows, which a pickle leaves out
        return {**self.__dict__, "_inference": self._inference._replace(solution=None)}
