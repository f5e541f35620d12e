"""`subgroups`: a term's effect within each level of another variable, and the test that they are equal."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.columns import MAX_COLUMNS
from clogit.errors import DataError, SeparationWarning
from clogit.formula.design import Design, Factor
from clogit.formula.factors import Categories, distinct_values, learn_coding
from clogit.formula.lags import lag_columns
from clogit.formula.names import terms_named
from clogit.inference.combinations import Inference, TestMethod
from clogit.inference.estimates import estimate
from clogit.inference.fitted import FittedModel
from clogit.inference.imputation import pool_estimates
from clogit.inference.notes import notes_of
from clogit.inference.variance import Test
from clogit.io.columns import Column
from clogit.io.frames import own_name
from clogit.messages import as_typed, counted, not_in_model, one_line, too_many_columns
from clogit.paper.pooling import PooledResult
from clogit.report import wording
from clogit.report.plots.figures import Axes, axes_for, plain, wrapped
from clogit.report.plots.forest import draw_forest, forest_size
from clogit.report.ratios import (
    CURVE,
    REFERENCE,
    SEPARATION,
    RatioTable,
    interval_key,
    level_labels,
    paper_table,
    shown_ratios,
    source_note,
    term_labels,
)
from clogit.report.result import FitResult
from clogit.report.summary import LaidOutSummary, Summary
from clogit.report.tables import confidence, p_equals
from clogit.report.wording import DisplayNames
from clogit.sample.account import Account, require_informative
from clogit.sample.grouping import column_by
from clogit.sample.sample import Sample

MAX_SUBGROUPS = 100  # more distinct values are a measurement or an identifier


def subgroups(fit: FitResult, term: str, by: str | ArrayLike, *, method: TestMethod = None) -> Subgroups:
    """Refit with a term's own coefficients in each level of a variable, and all the other coefficients shared.

    If the variable varies within strata, its own effect is added too. Rows where it is missing are left out.

    Args:
        fit: A fit that has its rows, or fits that `pool` combined. Its options, knots and cut points are kept.
        term: A term of the formula, or a variable, for all the terms that use it or its lags alone.
        by: The name of any column of the fit's data, or a label for each row. It may be a matching variable.
        method: The test of heterogeneity: "lr" or "wald". By default the likelihood ratio's, where there is one.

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
    parts = [_refit(each, terms, by, name) for each in (fit.fits if isinstance(fit, PooledResult) else [fit])]
    split = parts[0]
    if isinstance(fit, PooledResult):
        if any(part.groups != split.groups for part in parts):
            raise DataError(f"{name} does not have the same levels in every imputation. Merge rare ones.")
        pooled = Inference(pool_estimates([part.inference.estimates for part in parts]), None)
        split = split._replace(inference=pooled, counts=np.mean([p.counts for p in parts], axis=0).round().astype(int))
    result = Subgroups(fit, terms, name, split, method)
    if split.inference.estimates.coefficients.limits is not None:
        warnings.warn(result.notes[0], SeparationWarning, stacklevel=2)
    return result


class _Split(NamedTuple):
    """The model with a term in each subgroup.

    Attributes:
        groups: The subgroups' labels.
        inference: Its fit.
        columns: (groups, k) where each subgroup's coefficients are in it.
        counts: (2, groups, cells) cases and controls, at each level of a factor or else in one cell.
        unlabelled: Rows that were left out for having no subgroup.
    """

    groups: list[Any]
    inference: Inference
    columns: Ints
    counts: Ints
    unlabelled: int


def _terms(design: Design, term: object) -> list[str]:
    if not isinstance(term, str):
        raise DataError(f"term must be the name of one term or variable, not {term!r}.")
    names = [term, *lag_columns(term, design.variables)]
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


def _refit(fit: FitResult, terms: list[str], by: Any, name: str) -> _Split:
    sample, design = fit.need_rows("subgroups()").sample, fit.design
    sample.problem.verify_unchanged()
    if "random" in sample.options.features:
        raise DataError("subgroups() takes no random terms. Write the interaction in the formula, and use compare().")
    if isinstance(by, str) and set(terms_named(design, by)) & set(terms):
        raise DataError(f"{by} cannot be split by itself. For an effect that changes along it, fit a spline.")
    labels = column_by(sample, by)
    if (missing := labels.missing()) is not None:
        sample = sample.without(missing)
        require_informative(sample.account, design, fit.words)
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
    options, split = sample.options, problem.with_columns(list(columns.values()), list(columns))
    facts: dict[str, Any] = {"common_count": sample.common_count(), "data_notes": sample.notes}
    estimates, solution = estimate(split, options, sample.account, sample.clusters, options.thread_count, **facts)
    places = np.arange(shared, len(columns)).reshape(len(groups), len(own))
    counts = _counts(sample, members, _factor(design, terms))
    unlabelled = sample.account.rows_missing - fit.account.rows_missing
    return _Split(groups, Inference(estimates, solution), places, counts, unlabelled)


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


def _differences(split: _Split) -> Floats:
    """Independent constraints that make the subgroups' coefficients equal, as far as the strata identify them."""
    coefficients = split.inference.estimates.coefficients
    unit = np.eye(len(coefficients.beta))
    weights: Floats = (unit[split.columns[1:]] - unit[split.columns[0]]).reshape(-1, len(unit))
    moved = weights @ coefficients.aliases
    if (moved := moved[:, moved.any(axis=0)]).size:
        weights = null_space((moved / np.abs(moved).max(axis=0)).T).T @ weights
        weights[np.abs(weights) < 1e-12] = 0.0  # rounding in a basis whose rows have length 1
    weights[:, coefficients.aliased] = 0.0
    return weights


class Subgroups:
    """What `clogit.subgroups` returns.

    Attributes:
        by (str): The variable's name.
        heterogeneity (Test): That the term's coefficients are the same in all subgroups.

    Examples:
        >>> fit = clogit.fit("d ~ est + gall + strata(set)", "examples/data/bdendo.csv")
        >>> groups = clogit.subgroups(fit, "est", by="hyp")
    """

    def __init__(self, fit: FitResult, terms: list[str], by: str, split: _Split, method: TestMethod) -> None:
        self.by, self._design, self._terms, self._split = by, fit.design, terms, split
        self._tables: dict[float, pd.DataFrame] = {}
        self._words, self._interval = fit.words, wording.interval_kind(fit, None)
        refit = FittedModel(split.inference.estimates, fit.design)
        self._source = source_note(refit, interval_key(fit, None), has_counts=True)
        if not self._is_identified().any():
            raise DataError(
                f"The strata identify the effect of {terms[0]} in no level of {by}: within them it is constant, or "
                "collinear with other terms."
            )
        weights, inference = _differences(split), split.inference
        self.heterogeneity: Test = inference.test(weights, np.zeros(len(weights)), method)
        is_wald = method == "wald" or not inference.estimates.has_likelihood
        self._test_kind = "Wald" if is_wald else wording.likelihood_ratio(fit)

    def _is_identified(self) -> Bools:
        """A level's coefficient is not, if its subgroup lacks the reference level, although the solver gives one."""
        return np.asarray(
            ~self._split.inference.estimates.coefficients.aliases[self._split.columns.ravel()].any(axis=1)
        )

    @property
    def account(self) -> Account:
        """What became of the data's rows and strata."""
        return self._split.inference.estimates.account

    @property
    def notes(self) -> list[str]:
        """What a reader must know: separation, effects that cannot be estimated, and rows that have no subgroup."""
        split, estimates = self._split, self._split.inference.estimates
        added = tuple(f"({self.by} = {group})" for group in split.groups)  # it is no news that the model spans these
        notes = [note for note in notes_of(estimates) if not note.startswith(added)]
        if split.unlabelled:
            notes.append(f"{self.by} is missing in {counted(split.unlabelled, 'more row')}, which were left out.")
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
        if alpha not in self._tables:
            split, words, is_identified = self._split, self._words, self._is_identified()
            inference, places = split.inference, split.columns.ravel()
            wanted = inference.combine(np.eye(len(inference.estimates.names))[places[is_identified]])
            numbers = inference.table(wanted, np.zeros(len(wanted.weights)), alpha, None)
            names = [self._design.names[j] for term in self._terms for j in self._design.terms[term]]
            cases, controls = split.counts.sum(axis=2).repeat(len(names), axis=1)
            rows = {"subgroup": [group for group in split.groups for _ in names], "term": names * len(split.groups)}
            table = pd.DataFrame({**rows, f"{words.case}s": cases, f"{words.control}s": controls})
            status = np.where(is_identified, np.array(inference.estimates.coefficients.status)[places], "aliased")
            self._tables[alpha] = table.join(pd.DataFrame(numbers, np.flatnonzero(is_identified))).assign(status=status)
        return self._tables[alpha].copy()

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

    def table(self, alpha: float = 0.05, *, labels: Mapping[str, str] | None = None) -> RatioTable:
        """The ratios for a paper, with a factor's reference rows and counts, and the test in the footnote.

        Args:
            alpha: One minus the confidence level.
            labels: As in `odds_ratios`. `by` may have one too.

        Returns:
            A frame like that of `odds_ratios`, whose variable is the subgroup. It can be saved in the same formats.

        Examples:
            >>> groups.table(labels={"hyp": "Hypertension"}).save("subgroups.docx")
        """
        by, names = self._named(labels)
        design, split, words, tidy = self._design, self._split, self._words, self.tidy(alpha)
        factor, estimates, rows = _factor(design, self._terms), iter(tidy.to_dict("records")), {}
        numbers = [words.ratio_column, f"{words.ratio_initials}_low", f"{words.ratio_initials}_high", "p_value"]
        for g, group in enumerate(split.groups):
            variable = f"{by}: {group}"
            for cell, j in enumerate(factor.positions if factor else split.columns[g].tolist()):
                counts = split.counts[:, g, cell if factor else 0].tolist()
                level = level_labels(factor)[cell] if factor else ""
                if j is None:
                    values, note, name = (
                        [1.0, np.nan, np.nan, np.nan],
                        REFERENCE,
                        f"{self._terms[0]}[{factor and factor.reference}]",
                    )
                else:
                    row = next(estimates)
                    values, note, name = [row[each] for each in numbers], _NOTES[row["status"]], row["term"]
                if not factor and split.columns.shape[1] > 1:
                    level, note = names.column(name), note or CURVE
                rows[f"{name} ({self.by} = {group})"] = [variable, level, *counts, *values, note]
        titles = ["variable", "level", f"{words.case}s", f"{words.control}s", numbers[0], "conf_low", "conf_high"]
        table = RatioTable(list(rows.values()), pd.Index(list(rows), name="term"), [*titles, "p_value", "note"])
        table.alpha, table.words = alpha, words
        table.footnote = f"{self._title(by, names)}. {self._test()}. {self._source}"
        return table

    def plot(self, alpha: float = 0.05, *, labels: Mapping[str, str] | None = None, ax: Axes | None = None) -> Axes:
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
        table, words = self.table(alpha, labels=labels), self._words
        rows = pd.DataFrame(table).rename(columns={words.ratio_column: "ratio"}).assign(text=shown_ratios(table))
        rows["label"] = [
            wrapped(f"{', '.join(filter(None, [variable, level]))} ({cases:,} / {controls:,})", 50)
            for variable, level, cases, controls in table.iloc[:, :4].to_numpy()
        ]
        width, height = forest_size(rows)
        label = f"{words.ratio.capitalize()}, with {confidence(alpha)} {self._interval}"
        ax = draw_forest(axes_for(ax, (width, height + 0.5)), rows, label)
        title = f"{self._title(*self._named(labels))} ({words.case}s / {words.control}s)"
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
        blocks = [paper_table(self.table(alpha)).as_text(), f"{self._test()}."]
        return LaidOutSummary.of(one_line(self._title(*self._named(None))), blocks, [self._source, *self.notes])

    def _named(self, labels: Mapping[str, str] | None) -> tuple[str, DisplayNames]:
        if not isinstance(labels, Mapping) or self.by in self._design.variables:
            return (names := DisplayNames(self._design, labels)).variable(self.by), names
        others = {name: label for name, label in labels.items() if name != self.by}
        return labels.get(self.by, self.by), DisplayNames(self._design, others)

    def _title(self, by: str, names: DisplayNames) -> str:
        terms = map(term_labels(self._design, names).__getitem__, self._terms)
        return f"{self._words.ratio.capitalize()}s of {' and '.join(terms)}, by {by}"

    def _test(self) -> str:
        test = self.heterogeneity
        if np.isnan(test.p_value):
            return "There is no test of heterogeneity, as too few subgroups have an estimate with a standard error"
        return f"Heterogeneity: {p_equals(test.p_value)} ({self._test_kind} test, {test.df} df)"

    def __repr__(self) -> str:
        return str(self.summary())

    def __getstate__(self) -> dict[str, Any]:
        self.tidy()  # profile limits need the rows, which a pickle leaves out
        inference = self._split.inference._replace(solution=None)
        return {**self.__dict__, "_split": self._split._replace(inference=inference)}


_NOTES = {"finite": "", "infinite": SEPARATION, "aliased": "aliased", "undetermined": "undetermined by separation"}
