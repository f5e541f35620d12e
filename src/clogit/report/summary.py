"""The summary of a fit: text for a terminal, and HTML for a notebook or the report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import compress
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.names import columns_named
from clogit.inference.combinations import IntervalMethod
from clogit.inference.fitted import FittedModel
from clogit.messages import counted, named, one_line, some
from clogit.report import wording
from clogit.report.curves import lagged_terms
from clogit.report.ratios import variance_words
from clogit.report.tables import (
    WIDTH,
    TextTable,
    confidence,
    degrees_of_freedom,
    exponentiated,
    facts_html,
    needs_rescaling,
    number,
    p_value,
    ratios,
    statistic,
    with_intervals,
)
from clogit.report.wording import DisplayNames


@dataclass(frozen=True, repr=False)
class Summary:
    """What every result's `summary` returns. It prints as text, and shows as HTML in a notebook.

    Attributes:
        title: The kind of model.
        facts: The model, the variance, the weights and the account of the data, by label.
        coefficients: The table of estimates.
        conditional: For an unconditional fit, its estimates beside the conditional ones. Otherwise None.
        tests: The tests that every coefficient is 0.
        measures: The log-likelihood, AIC, BIC and McFadden's R-squared, where they have a meaning.
        notes: What a reader must know.
        curves: The cumulative curve of each distributed lag term, which stands for its coefficients.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> summary = clogit.fit(formula, "examples/data/infert.csv").summary()
    """

    title: str
    facts: dict[str, str]
    coefficients: TextTable
    conditional: TextTable | None
    tests: TextTable
    measures: str
    notes: tuple[str, ...]
    curves: tuple[TextTable, ...] = field(default=(), kw_only=True)

    def as_text(self) -> str:
        """What `print` shows.

        Returns:
            Plain text, 100 columns wide at most.

        Examples:
            >>> summary.as_text().splitlines()[0]
            'Conditional logistic regression'
        """
        margin = max(map(len, self.facts)) + 2
        facts = [_wrapped(label.ljust(margin), text) for label, text in self.facts.items()]
        blocks = [
            [self.title, *facts],
            *([table.as_text()] for table in self._tables()),
            [_wrapped_between_items(self.measures)] * bool(self.measures),
            [_wrapped("Note: ", note) for note in self.notes],
        ]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def as_html(self) -> str:
        """What a notebook shows.

        Returns:
            A fragment of HTML, in which names and labels are escaped.

        Examples:
            >>> "<table" in summary.as_html()
            True
        """
        parts = [f"<p><strong>{self.title}</strong></p>", facts_html(self.facts)]
        parts += [table.as_html() for table in self._tables()]
        parts += [f"<p>{escape(text)}</p>" for text in (self.measures, *(f"Note: {n}" for n in self.notes)) if text]
        # The two classes keep a notebook from reading the text between dollar signs as mathematics.
        return '<div class="clogit tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"

    def _tables(self) -> list[TextTable]:
        tables = (*self.curves, self.coefficients, self.conditional, self.tests)
        return [table for table in tables if table and table.rows]

    def __contains__(self, text: str) -> bool:
        return text in self.as_text()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


@dataclass(frozen=True, repr=False)
class LaidOutSummary(Summary):
    """The summary of a result that is no table of coefficients, and lays out its own `text`."""

    text: str = ""

    @classmethod
    def of(cls, title: str, blocks: Iterable[str], notes: Sequence[str]) -> LaidOutSummary:
        """`title` starts with the title, and may go on over more lines."""
        text = "\n\n".join([title, *blocks, *(fill(one_line(note), WIDTH) for note in notes)])
        empty = TextTable((), (), ())
        return cls(title.partition("\n")[0], {}, empty, None, empty, "", tuple(notes), text)

    def as_text(self) -> str:
        return self.text

    def as_html(self) -> str:
        return f'<pre class="clogit tex2jax_ignore mathjax_ignore">{escape(self.text)}</pre>'


class SummaryOptions(NamedTuple):
    """The arguments of a fit's `summary`. `labels` serve the notes and curves: tables keep the names of `params`."""

    alpha: float
    method: IntervalMethod
    terms: str | Sequence[str] | None = None
    ratios: bool = True
    labels: Mapping[str, str] | None = None

    def columns(self, design: Design) -> list[int]:
        """The coefficients to show, in order."""
        if self.terms is None:
            return list(range(len(design.names)))
        wanted = list(self.terms) if np.iterable(self.terms) and not isinstance(self.terms, str) else [self.terms]
        if not wanted:
            raise DataError("terms= is empty. Name the variables to show, or leave it out to show all.")
        return list(dict.fromkeys(j for name in wanted for j in columns_named(design, name)))


def summarise(fit: FittedModel, options: SummaryOptions) -> Summary:
    alpha, method, _, has_ratios, labels = options
    if not isinstance(has_ratios, bool | np.bool_):
        raise DataError(f"ratios= is True or False, not {has_ratios!r}.")
    shown = options.columns(fit.design)
    terms = fit.tidy(alpha, method)
    is_unconditional = fit.method == "unconditional"
    tests = fit.global_tests()
    names = {"lr": wording.likelihood_ratio(fit).capitalize(), "wald": "Wald", "score": "Score"}
    display = DisplayNames(fit.design, labels)
    notes = [*fit.notes, *_reading_notes(fit, terms.iloc[shown], options, display)]
    lagged = [term for term in lagged_terms(fit, alpha, method, display, has_ratios) if set(term.columns) <= set(shown)]
    if in_curves := [j for term in lagged for j in term.columns]:
        notes.append(f"The lags' {len(in_curves)} coefficients are in tidy(). For other values and lags, use curve().")
    if fit.estimates.variance.clusters and np.isfinite(terms["std_error"]).any() and tests["p_value"].isna().all():
        notes.append(_why_no_joint_test(fit))
    return Summary(
        title=f"{'Unconditional' if is_unconditional else 'Conditional'} {fit.words.model}",
        facts=_facts(fit),
        coefficients=_coefficients(fit, terms.iloc[shown].drop(in_curves), options),
        conditional=_beside_conditional(fit, shown, has_ratios) if is_unconditional else None,
        tests=tests_table(fit, tests[tests["df"] > 0].rename(index=names), "All coefficients 0"),
        measures=_measures(fit),
        notes=tuple(map(one_line, notes)),
        curves=tuple(term.table for term in lagged),
    )


def _why_no_joint_test(fit: FittedModel) -> str:
    if (np.isnan(fit.bse) & (fit.term_status != "aliased")).any():
        return "There is no test of all coefficients, as some have no standard error."
    return (
        f"There is no test of all {fit.df_model} coefficients together, as the clusters that inform them are too few. "
        "Test fewer at once, with joint_test() or contrast()."
    )


def tests_table(fit: FittedModel, tests: pd.DataFrame, title: str) -> TextTable:
    """Where the variance is estimated, the statistic is shown as the F from which its p-value comes."""
    if not fit.estimates.variance.is_estimated:
        columns: dict[str, Iterable[str]] = {
            "chi-square": map(statistic, tests["statistic"]),
            "df": map(str, tests["df"]),
        }
    else:
        pairs = zip(tests["df"], tests.get("df_denominator", ()), strict=True)
        freedoms = [", ".join(filter(None, [str(df), degrees_of_freedom(second)])) for df, second in pairs]
        columns = {"F": map(statistic, tests.get("f_statistic", ())), "df": freedoms}
    return TextTable.of({title: tests.index, **columns, "p-value": [p_value(p) or "none" for p in tests["p_value"]]})


def _facts(fit: FittedModel) -> dict[str, str]:
    facts = {} if fit.design.formula is None else {"Formula": " ".join(fit.design.formula.split())}
    if fit.design.formula is None and fit.design.offsets:
        facts["Offset"] = "an array"
    facts |= {
        "Estimator": fit.estimator,
        "Variance": variance_words(fit),
        "Weighting": wording.weighting_words(fit),
        **wording.account_facts(fit.account, fit.words, fit.design.strata),
    }
    return {label: one_line(text) for label, text in facts.items()}


def _estimates(terms: pd.DataFrame) -> list[str]:
    return [number(value) or status for value, status in zip(terms["estimate"], terms["status"], strict=True)]


def _coefficients(fit: FittedModel, terms: pd.DataFrame, options: SummaryOptions) -> TextTable:
    variance = fit.estimates.variance
    columns = {"": list(terms["term"]), "estimate": _estimates(terms), "std. error": map(number, terms["std_error"])}
    if not (is_profiled := fit.inference.is_profiled(options.method)):  # beside another test's p-value it would mislead
        columns["t" if variance.is_estimated else "z"] = map(statistic, terms["statistic"])
    # A dispersion gives every term the same degrees of freedom, which the line on the variance states.
    if variance.is_estimated and (variance.clusters or fit.estimates.dispersion is None):
        columns["df"] = map(degrees_of_freedom, terms["df"])
    if "fmi" in terms:
        columns["FMI"] = ["" if np.isnan(value) else f"{value:.3f}" for value in terms["fmi"]]
    columns["p-value"] = map(p_value, terms["p_value"])
    values, intervals = with_intervals(terms, as_ratios=options.ratios)
    if options.ratios:
        columns[fit.words.ratio] = values
    marked = ["* " * is_bound + interval for is_bound, interval in zip(_bounded(terms), intervals, strict=True)]
    columns[f"{confidence(options.alpha)} {'profile' if is_profiled else 'Wald'} CI"] = marked
    return TextTable.of(columns)


def _bounded(terms: pd.DataFrame) -> list[bool]:
    """Which terms are infinite, and have a one-sided bound."""
    return [
        *map(bool, np.isinf(terms["estimate"]) & (np.isfinite(terms["conf_low"]) | np.isfinite(terms["conf_high"])))
    ]


def _beside_conditional(fit: FittedModel, shown: list[int], has_ratios: bool) -> TextTable:
    own, other = (each.tidy(method="wald").iloc[shown] for each in (fit, fit.conditional))
    columns: dict[str, Iterable[str]] = {
        "": own["term"],
        "unconditional": _estimates(own),
        "conditional": _estimates(other),
        "its std. error": map(number, other["std_error"]),
    }
    if has_ratios:
        columns["its odds ratio"] = [ratios([each, np.nan, np.nan], 3)[0] for each in exponentiated(other["estimate"])]
    return TextTable.of(columns)


def _measures(fit: FittedModel) -> str:
    if not fit.estimates.has_likelihood:
        return ", ".join(fit.more_measures())
    name = "Penalised log-likelihood" if fit.method == "firth" else "Log-likelihood"
    supremum = "supremum; " * (fit.estimates.coefficients.limits is not None)
    text = f"{name} {statistic(fit.llf)} ({supremum}{statistic(fit.llnull)} with all coefficients 0)"
    if fit.estimates.options.supports("comparison"):
        text = ", ".join([text, *comparison_measures(fit)])
    return ", ".join([text, *fit.more_measures()])


def comparison_measures(fit: FittedModel) -> list[str]:
    return [f"AIC {statistic(fit.aic)}", f"BIC {statistic(fit.bic)}", f"McFadden's R-squared {fit.prsquared:z.3f}"]


def p_value_note(fit: FittedModel, method: IntervalMethod) -> str:
    """Empty where the p-values are Wald's, as the table then shows their statistic."""
    return f"The coefficients' p-values are from {wording.likelihood_ratio(fit)} tests." * fit.inference.is_profiled(
        method
    )


def _reading_notes(fit: FittedModel, terms: pd.DataFrame, options: SummaryOptions, labels: DisplayNames) -> list[str]:
    """`terms` are the rows of `tidy` that are shown."""
    alpha, method, shown = options.alpha, options.method, set(terms.index)
    notes = [] if fit.design.names else ["The model has no covariates, so there is nothing to estimate."]
    if hidden := [term for term, columns in fit.design.terms.items() if not shown.issuperset(columns)]:
        count = counted(len(fit.design.names) - len(shown), "coefficient")
        notes.append(f"In the model and its tests, but not shown: {count}, of {named(hidden)}.")
    if any(_bounded(terms)):
        notes.append(
            "An infinite estimate's interval (*) is one-sided: its bound is the finite end of the "
            f"{confidence(alpha)} profile-likelihood interval."
        )
    if note := p_value_note(fit, method):
        notes.append(note)
    unreadable = list(compress(terms["term"], map(needs_rescaling, terms["estimate"], terms["std_error"])))
    if unreadable and options.ratios:
        notes.append(
            f"{fit.words.ratio.capitalize()}s are for one unit. To make them readable, rescale {some(unreadable)}."
        )
    columns = fit.design.names
    if moved := [f"{columns[j]} is against {columns[k]}" for j, k in wording.stand_ins(fit).items() if j in shown]:
        notes.append(f"The strata do not compare some levels with the reference, so {'; '.join(moved)}.")
    names = labels.terms()
    conditions = wording.conditions(fit.design, labels).items()
    if held := [f"{names[term]} {where}" for term, where in conditions if shown & set(fit.design.terms[term])]:
        what = fit.words.ratio if options.ratios else "coefficient"
        notes.append(f"These {what}s are not overall ones: {'; '.join(held)}. For others, use compare().")
    return notes


def _wrapped_between_items(text: str) -> str:
    """Break lines only after a comma, so that a measure stays beside its name."""
    return _wrapped("", re.sub("(?<!,) ", "\xa0", text)).replace("\xa0", " ")


def _wrapped(label: str, text: str) -> str:
    return fill(text, WIDTH, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False)
