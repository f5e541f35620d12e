"""The summary of a fit: text for a terminal, and HTML for a notebook or the report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import compress
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.formula.names import columns_shown
from clogit.inference.combinations import INDEPENDENT_COUNTS, IntervalMethod
from clogit.inference.effects import Effects, Where, effects, refuse_unused
from clogit.inference.fitted import FittedModel, table_of_tests
from clogit.inference.model import Model
from clogit.messages import counted, named, one_line, some
from clogit.report import wording
from clogit.report.effect_rows import effect_rows, records
from clogit.report.labels import LabelTexts
from clogit.report.tables import (
    WIDTH,
    TextTable,
    confidence,
    degrees_of_freedom,
    facts_html,
    in_notebook,
    markdown_text,
    needs_rescaling,
    number,
    p_value,
    statistic,
    with_intervals,
)
from clogit.report.wording import DisplayNames, level_words

MOST_JOINTLY_TESTED = 100  # under clusters. More need far more clusters than studies have, and take long
_NO_TABLE = TextTable((), (), ())


@dataclass(frozen=True, repr=False)
class Summary:
    """What every result's `summary` returns. It prints as text, and shows as HTML in a notebook.

    Attributes:
        title: The kind of model.
        facts: The model, the variance, the weights and the account of the data, by label.
        coefficients: The table of estimates.
        notes: What a reader must know.
        curves: For each spline, polynomial or distributed lag term, the effects that stand for its coefficients.
        more: Further tables, such as the SDs of random coefficients.
        conditional: For an unconditional fit, its estimates beside the conditional ones. Otherwise None.
        tests: The tests that every coefficient is 0.
        measures: The log-likelihood, AIC, BIC and McFadden's R-squared, where they have a meaning.

    Examples:
        >>> formula = "case ~ spontaneous + induced + strata(stratum)"
        >>> summary = clogit.fit(formula, "examples/data/infert.csv").summary()
    """

    title: str
    facts: dict[str, str]
    coefficients: TextTable
    notes: Sequence[str]
    curves: tuple[TextTable, ...] = ()
    more: tuple[TextTable, ...] = ()
    conditional: TextTable | None = None
    tests: TextTable = _NO_TABLE
    measures: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "facts", {label: one_line(text) for label, text in self.facts.items()})
        object.__setattr__(self, "notes", tuple(map(one_line, self.notes)))

    def as_text(self) -> str:
        """What `print` shows.

        Returns:
            Plain text, 100 columns wide at most.

        Examples:
            >>> summary.as_text().splitlines()[0]
            'Conditional logistic regression'
        """
        margin = max(map(len, self.facts), default=0) + 2
        facts = [_wrapped(label.ljust(margin), text) for label, text in self.facts.items()]
        blocks = [
            [self.title, *facts],
            *([table.as_text()] for table in self._tables()),
            [_wrapped_between_items(self.measures)] if self.measures else [],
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
        parts = [f"<p><strong>{escape(self.title)}</strong></p>", facts_html(self.facts)]
        parts += [table.as_html() for table in self._tables()]
        return in_notebook([*parts, *(f"<p>{escape(text)}</p>" for text in self._paragraphs())])

    def _tables(self) -> list[TextTable]:
        tables = (*self.curves, self.coefficients, *self.more, self.conditional, self.tests)
        return [table for table in tables if table and table.rows]

    def _paragraphs(self) -> list[str]:
        return [text for text in (self.measures, *(f"Note: {note}" for note in self.notes)) if text]

    def _repr_markdown_(self) -> str:
        """Quarto uses this for Word, where it would keep only the tables of the HTML."""
        facts = "\n".join(f"- {markdown_text(f'{label}: {text}')}" for label, text in self.facts.items())
        parts = [f"**{markdown_text(self.title)}**", facts, *(table.as_markdown() for table in self._tables())]
        return "\n\n".join([*parts, *map(markdown_text, self._paragraphs())]) + "\n"

    def __contains__(self, text: str) -> bool:
        return text in self.as_text()

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


class SummaryOptions(NamedTuple):
    """The arguments of a fit's `summary`. `labels` serve the notes and curves: tables keep the names of `params`."""

    alpha: float
    method: IntervalMethod
    terms: str | Sequence[str] | None = None
    ratios: bool = True
    labels: LabelTexts | None = None
    where: Where = Where()


def summarise(fit: FittedModel, options: SummaryOptions) -> Summary:
    alpha, method, terms, has_ratios, labels, where = options
    if not isinstance(has_ratios, bool | np.bool_):
        raise DataError(f"ratios= is True or False, not {has_ratios!r}.")
    model, shown, display = fit.model, columns_shown(fit.design, terms), DisplayNames(fit.design, labels)
    found = effects(model, where, shown, keep=["contrasts"])
    refuse_unused(where, found)
    rows = effect_rows(model, found, alpha, method, display)
    is_curve = np.array([effect.kind == "curve" for effect in found.rows], np.bool_)
    curves = (each for _, each in rows[is_curve].groupby(["outcome", "variable"], sort=False))
    notes = [*model.notes(shown), *_reading_notes(model, rows, options, display)]
    is_tested = not fit.estimates.variance.clusters or fit.df_model <= MOST_JOINTLY_TESTED
    tests = fit.global_tests() if is_tested and not model.inference.is_withheld(None) else table_of_tests({})
    if (
        fit.estimates.variance.clusters
        and len(tests)
        and rows["std_error"].notna().any()
        and tests["p_value"].isna().all()
    ):
        notes.append(_why_no_joint_test(fit))
    own, names = (
        model.describe(),
        {"lr": wording.likelihood_ratio(model).capitalize(), "wald": "Wald", "score": "Score"},
    )
    more = model.more_tables(alpha, {fit.design.names[j] for j in shown}).values()
    return Summary(
        title=own.title,
        facts=wording.model_facts(model),
        coefficients=_coefficients(model, rows[~is_curve & ~rows["is_reference"]], options),
        notes=[*notes, own.caveat] if own.caveat else notes,
        curves=tuple(_curve(model, each, options) for each in curves),
        more=tuple(TextTable.of(table) for tables in more for table in tables),
        conditional=_beside_conditional(model, found, rows, options) if fit.method == "unconditional" else None,
        tests=tests_table(
            tests[tests["df"] > 0][: 1 if model.options.family.is_count else None].rename(index=names),
            "All coefficients 0",
        ),
        measures=_measures(fit),
    )


def _why_no_joint_test(fit: FittedModel) -> str:
    if (np.isnan(fit.bse) & (fit.term_status != "aliased")).any():
        return "There is no test of all coefficients, as some have no standard error."
    return (
        f"There is no test of all {fit.df_model} coefficients together, as the clusters that inform them are too few. "
        "Test fewer at once, with joint_test() or contrast()."
    )


def tests_table(tests: pd.DataFrame, title: str) -> TextTable:
    """Where the variance is estimated, the statistic is shown as the F from which its p-value comes."""
    if "f_statistic" not in tests:
        columns: dict[str, Iterable[str]] = {
            "chi-square": map(statistic, tests["statistic"]),
            "df": map(str, tests["df"]),
        }
    else:
        pairs = zip(tests["df"], tests.get("df_denominator", ()), strict=True)
        freedoms = [", ".join(filter(None, [str(df), degrees_of_freedom(second)])) for df, second in pairs]
        columns = {"F": map(statistic, tests.get("f_statistic", ())), "df": freedoms}
    return TextTable.of({title: tests.index, **columns, "p-value": [p_value(p) or "none" for p in tests["p_value"]]})


def _estimates(rows: pd.DataFrame) -> list[str]:
    return [number(value) or status for value, status in zip(rows["estimate"], rows["status"], strict=True)]


def _names(rows: pd.DataFrame) -> list[str]:
    return [
        f"{each.name} ({each.detail})" if each.detail and each.kind != "curve" else each.name for each in rows["effect"]
    ]


def _are_bounded(rows: pd.DataFrame) -> pd.Series:
    """Which effects are infinite, and have a one-sided bound."""
    return rows["is_infinite"] & rows[["low", "high"]].abs().lt(np.inf).any(axis=1)


def _with_limits(model: Model, rows: pd.DataFrame, options: SummaryOptions, title: str) -> dict[str, Iterable[str]]:
    """The p-values, the ratios under this title if there is one, and the intervals."""
    logs = rows[["estimate", "low", "high"]].to_numpy(np.float64)
    values, intervals = with_intervals(logs, as_ratios=options.ratios)
    if options.ratios:  # the coefficients of a basis are no ratios
        is_basis = [effect.kind == "basis" for effect in rows["effect"]]
        values, intervals = (
            ["" if hide else x for x, hide in zip(each, is_basis, strict=True)] for each in (values, intervals)
        )
    if model.inference.is_withheld(options.method):
        return {title: values} if title else {}
    marks = np.select([_are_bounded(rows), rows["is_shifted"]], ["* ", "+ "], "")
    kind = "profile" if model.inference.is_profiled(options.method) else "Wald"
    return {
        "p-value": map(p_value, rows["p_value"]),
        **({title: values} if title else {}),
        f"{confidence(options.alpha)} {kind} CI": [
            mark + text if text else "" for mark, text in zip(marks, intervals, strict=True)
        ],
    }


def _coefficients(model: Model, rows: pd.DataFrame, options: SummaryOptions) -> TextTable:
    variance, inference = model.estimates.variance, model.inference
    columns: dict[str, Iterable[str]] = {
        "": _names(rows),
        "estimate": _estimates(rows),
        "std. error": map(number, rows["std_error"]),
    }
    # Beside another test's p-value, or none, Wald's statistic would mislead.
    if not inference.is_profiled(options.method) and not inference.is_withheld(options.method):
        columns["t" if variance.is_estimated else "z"] = map(statistic, rows["statistic"])
        # A dispersion gives every term the same degrees of freedom, which the line on the variance states.
        if variance.is_estimated and (variance.clusters or model.estimates.peak is None):
            columns["df"] = map(degrees_of_freedom, rows["df"])
    if "fmi" in rows:
        columns["FMI"] = ["" if np.isnan(value) else f"{value:.3f}" for value in rows["fmi"]]
    title = model.options.family.words.ratio if options.ratios else ""
    return TextTable.of(columns | _with_limits(model, rows, options, title))


def _curve(model: Model, rows: pd.DataFrame, options: SummaryOptions) -> TextTable:
    """One variable's rows, at one setting of its moderators."""
    reference, rows = rows[rows["is_reference"]].iloc[0], rows[~rows["is_reference"]]
    effect, what = reference["effect"], model.options.family.words.ratio if options.ratios else "estimate"
    is_cumulative = len(effect.exposure.columns) > 1 and not any(each.lags for each in rows["effect"])
    against = f"the minimum, {level_words(effect.levels[0])}" if effect.detail else reference["level"]
    columns = _with_limits(model, rows, options, f"cumulative {what}" if is_cumulative else what)
    return TextTable.of(
        {effect.under_outcome(f"{reference['variable']}, against {against}", ": "): rows["level"], **columns}
    )


def _beside_conditional(model: Model, found: Effects, own: pd.DataFrame, options: SummaryOptions) -> TextTable:
    other = effect_rows(model.conditional, found, options.alpha, None, DisplayNames(model.design))
    own, other = own[~own["is_reference"]], other[~other["is_reference"]]
    columns: dict[str, Iterable[str]] = {
        "": _names(own),
        "unconditional": _estimates(own),
        "conditional": _estimates(other),
        "its std. error": map(number, other["std_error"]),
    }
    title = "its odds ratio" if options.ratios else ""
    return TextTable.of(columns | _with_limits(model.conditional, other, options._replace(method=None), title))


def _measures(fit: FittedModel) -> str:
    estimates, options, measures = fit.estimates, fit.estimates.options, []
    if estimates.has_likelihood or options.supports("comparison"):
        name = "Penalised log-likelihood" if fit.method == "firth" else "Log-likelihood"
        supremum = "" if estimates.coefficients.limits is None else "supremum; "
        measures.append(f"{name} {statistic(fit.llf)} ({supremum}{statistic(fit.llnull)} with all coefficients 0)")
    if options.supports("comparison"):
        measures += [f"AIC {statistic(fit.aic)}", f"BIC {statistic(fit.bic)}"]
        measures += [] if options.family.is_count else [f"McFadden's R-squared {fit.prsquared:z.3f}"]
    measures += [f"{name} {text}" for name, text in fit.model.describe().measures.items()]
    if (dispersion := estimates.peak and estimates.peak.dispersion) and not np.isnan(dispersion.value):
        measures.append(f"Dispersion {dispersion.value:.3f} ({dispersion.df:,.0f} df)")
        if options.family.is_quasi and estimates.has_likelihood:
            measures.append(f"QAIC {statistic(fit.model.qaic)} (-2 log-likelihood + 2 k dispersion)")
    if estimates.variance.clusters and estimates.has_likelihood:
        measures.append("where the likelihood assumes independent counts")
    return ", ".join(measures)


def p_value_note(model: Model, method: IntervalMethod) -> str:
    """Empty where the p-values are Wald's, as the table then shows their statistic."""
    is_profiled = model.inference.is_profiled(method)
    return f"The coefficients' p-values are from {wording.likelihood_ratio(model)} tests." if is_profiled else ""


def _reading_notes(model: Model, rows: pd.DataFrame, options: SummaryOptions, labels: DisplayNames) -> list[str]:
    design, ratio, effects = model.design, model.options.family.words.ratio, list(rows["effect"])
    shown, terms = {j for effect in effects for j in effect.columns}, labels.terms()
    hidden = [term for term, columns in design.terms.items() if not shown.issuperset(columns)]
    names, shown = design.coefficient_names, set(design.places(list(shown)))
    in_curves = {j for effect in effects if effect.kind == "curve" for j in design.places(effect.columns)}
    is_bounded, is_profiled = _are_bounded(rows).any(), model.inference.is_profiled(options.method)
    unreadable = list(compress(rows.index, map(needs_rescaling, rows["estimate"], rows["std_error"])))
    moved = [f"{names[j]} is against {names[k]}" for j, k in wording.stand_ins(model).items() if j in shown]
    held = dict.fromkeys(f"{terms[row.effect.term]} {row.condition}" for row in records(rows) if row.condition)
    notes = {
        "The model has no covariates, so there is nothing to estimate.": not design.names,
        f"In the model and its tests, but not shown: {counted(len(names) - len(shown), 'coefficient')}, of "
        f"{named(hidden)}.": hidden,
        "An infinite estimate's interval (*) is one-sided: its bound is the finite end of the "
        f"{confidence(options.alpha)} profile-likelihood interval.": is_bounded,
        "An interval marked + allows for the estimate's bias, and so does its p-value.": rows["is_shifted"].any(),
        p_value_note(model, options.method): is_profiled,
        INDEPENDENT_COUNTS: model.estimates.variance.clusters and (is_profiled or is_bounded),
        f"{ratio.capitalize()}s are for one unit. To make them readable, give {some(unreadable)} a larger or smaller "
        "step in per=, or rescale.": unreadable and options.ratios,
        f"The strata do not compare some levels with the reference, so {'; '.join(moved)}.": moved,
        f"These {ratio if options.ratios else 'coefficient'}s are not overall ones: {'; '.join(held)}. For others, use "
        "reference= or compare().": held,
        f"The {len(in_curves)} coefficients of the curves are in tidy(). For other values use at= and reference=, or "
        "curve().": in_curves,
    }
    return [note for note, applies in notes.items() if applies]


def _wrapped_between_items(text: str) -> str:
    """Break lines only after a comma, so that a measure stays beside its name."""
    return _wrapped("", re.sub("(?<!,) ", "\xa0", text)).replace("\xa0", " ")


def _wrapped(label: str, text: str) -> str:
    return fill(text, WIDTH, initial_indent=label, subsequent_indent=" " * len(label), break_on_hyphens=False)
