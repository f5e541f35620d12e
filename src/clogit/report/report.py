"""The report: the sample, odds ratios, tests, plots and a methods paragraph, on one page."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError, MissingExtraError, import_extra
from clogit.inference.combinations import IntervalMethod, is_biased
from clogit.inference.effects import Effects, effects
from clogit.inference.exposure import Exposure
from clogit.inference.fitted import FittedModel
from clogit.io.paths import PathLike, write_atomically
from clogit.messages import counted, joined, one_line, some
from clogit.report import wording
from clogit.report.design_prose import design_sentence, term_sentences
from clogit.report.effect_rows import effect_rows, without_bases
from clogit.report.plots.figures import Axes, detached_axes, figure_bytes
from clogit.report.plots.forest import draw_forest, forest_rows, forest_size
from clogit.report.plots.methods import FitPlots
from clogit.report.ratios import paper_table, ratio_table
from clogit.report.summary import SummaryOptions, p_value_note, summarise, tests_table
from clogit.report.tables import TextTable, confidence, facts_html, noted_table, page, paragraph
from clogit.report.wording import DisplayNames
from clogit.sample.account import Account
from clogit.sample.study import Study

_MOST_FOREST_ROWS, _MOST_OF_A_KIND = 60, 4
MOST_REFITS = 100  # a likelihood-ratio test refits the model, so testing every term costs the cube of their number
_MOST_PROFILED_COLUMNS = 300  # the plot of a profile is some 60 refits


def write_report(fit: FittedModel, plots: FitPlots, path: PathLike, options: SummaryOptions) -> None:
    """The page is finished before the file is touched."""
    model, (alpha, method, _, _, labels, where) = fit.model, options
    names, summary, own = DisplayNames(fit.design, labels), summarise(fit, options), model.describe()
    table = ratio_table(model, alpha, method, labels, where)
    tested = model.conditional if model.inference.is_withheld(method) else model
    can_refit = (
        tested.estimates.prefers_likelihood and tested.solution is not None and len(fit.design.terms) <= MOST_REFITS
    )
    term_test = wording.likelihood_ratio(model) if can_refit else "Wald"
    tests = FittedModel(tested).term_tests("lr" if can_refit else "wald").rename(index=names.terms())
    whose = "" if tested is model else " in the conditional fit"
    kept = f"{term_test.capitalize()} tests of {own.tested}{whose}, with all other terms kept."
    if any(len(term) > 1 for term in fit.design.model.terms):
        kept += (
            " A term that is also in an interaction is tested where its partners are 0 or at their reference levels."
        )
    p_values = p_value_note(model, method)  # it is no warning, so it goes under its table
    notes = [paragraph(note, "note") for note in summary.notes if note != p_values]
    more = model.more_tables(alpha, fit.design.names)
    sections = {
        "Model and sample": [facts_html(summary.facts), *notes],
        f"{fit.words.ratio.capitalize()}s": noted_table(paper_table(table), table.footnote),
        **{
            title: [line for each in tables for line in noted_table(TextTable.of(each))]
            for title, tables in more.items()
        },
        "Term tests": noted_table(tests_table(tests, "Term"), kept),
        "Plots": _plots(fit, plots, options),
        "Coefficients": [
            *noted_table(summary.coefficients, p_values),
            *noted_table(summary.conditional),
            *noted_table(summary.tests, summary.measures),
        ],
        "Methods": [paragraph(_methods(fit, options, term_test, names), "methods")],
    }
    body = (line for title, parts in sections.items() if parts for line in (f"<h2>{title}</h2>", *parts))
    outcome = "" if fit.design.formula is None else f": {names.variable(fit.design.outcome)}"
    write_atomically(path, page(summary.title + outcome, body))


def _plots(fit: FittedModel, plots: FitPlots, options: SummaryOptions) -> list[str]:
    if not fit.df_model:
        return []
    try:
        matplotlib = import_extra("matplotlib", "plots", "Drawing the report's plots")
    except MissingExtraError as error:
        return [paragraph(str(error), "note")]
    # The browser draws the text, so it has scripts that Matplotlib's font lacks. The salt makes a rerun the same page.
    settings = {**matplotlib.rcParamsDefault, "svg.fonttype": "none", "svg.hashsalt": "clogit"}
    del settings["backend"]
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        found, names = effects(fit.model, options.where), DisplayNames(fit.design, options.labels)
        rows = without_bases(effect_rows(fit.model, found, options.alpha, options.method, names), fit.design)
        more = (_figure_html(ax, caption) for ax, caption in plots._for_report(options.alpha, options.labels))
        return [
            *_forest(fit, rows, options),
            *_curves(fit, plots, found, options),
            *_checks(fit, plots, options),
            *more,
        ]


def _forest(fit: FittedModel, every_row: pd.DataFrame, options: SummaryOptions) -> Iterator[str]:
    rows, label = (
        forest_rows(every_row[:_MOST_FOREST_ROWS]),
        wording.ratio_label(fit.model, options.alpha, options.method),
    )
    if rows["ratio"].notna().any():
        part = (
            f" Only the first {len(rows)} of {len(every_row):,} rows are shown." if len(rows) < len(every_row) else ""
        )
        yield _figure_html(
            draw_forest(detached_axes(forest_size(rows)), rows, label),
            f"{fit.words.ratio.capitalize()}s. An arrow marks an interval that is infinite or runs off the plot.{part}",
        )


def _curves(fit: FittedModel, plots: FitPlots, found: Effects, options: SummaryOptions) -> Iterator[str]:
    """Of the variables that the table shows at values, and then of the others that enter by a transform."""
    names, ratio = DisplayNames(fit.design, options.labels), fit.words.ratio
    shared: dict[str, Any] = {"alpha": options.alpha, "method": options.method, "labels": options.labels}
    curves = list({row.exposure: row.levels[0] for row in found.rows if row.exposure and row.is_reference}.items())
    transformed = [each for each in fit.design.covariates.values() if each.expression.code and each.coding is None]
    others = dict.fromkeys(each.expression.variables[0] for each in transformed if fit.model.sample is not None)
    curves += [
        (Exposure(fit.model, name), None) for name in others if all(name not in each.columns for each, _ in curves)
    ]
    for exposure, value in curves[:_MOST_OF_A_KIND]:
        variable, name, is_lagged = exposure.variable, names.variable(exposure.variable), len(exposure.columns) > 1
        reference = {**exposure.held, variable: value}
        try:
            ax = plots.dose_response(variable, reference, **shared, ax=detached_axes())
        except DataError as error:  # it needs a choice that only the user can make, or is not identified
            yield paragraph(f"There is no dose-response plot of {name}. {error}", "small")
            continue
        what = f"cumulative {ratio}" if is_lagged else ratio
        yield _figure_html(ax, f"The {what} along {name}, with pointwise limits. Any marks are percentiles.")
        if (
            not (is_lagged and fit.model.supports("lag_plots"))
            or value is None
            or any(len(covered) > 1 for covered in exposure.columns.values())
        ):
            continue
        values = [row.levels[0] for row in found.rows if row.exposure is exposure and not row.is_reference]
        for end in dict.fromkeys([*values[:1], *values[-1:]]):
            ax = plots.lag_curve(variable, end, reference, **shared, ax=detached_axes())
            yield _figure_html(ax, f"The {ratio} at each lag, for {name} at {wording.level_words(end)}.")
        if exposure.spread is not None and exposure.spread.values is None:
            with suppress(DataError):  # some of its ratios are not finite
                ax = plots.surface(variable, reference, labels=options.labels, ax=detached_axes())
                yield _figure_html(ax, f"The {ratio} over {name} and its lags.")


def _checks(fit: FittedModel, plots: FitPlots, options: SummaryOptions) -> Iterator[str]:
    status, labels = fit.term_status, options.labels
    if fit.model.supports("influence") and (status == "finite").any():
        # A stratum's label is often a person's identifier, and a report gets passed around.
        try:
            ax = plots.influence(label=0, ax=detached_axes())
        except DataError as error:  # a large factor is too wide for it
            yield paragraph(f"There is no plot of influence. {error}", "small")
        else:
            yield _figure_html(ax, "Each stratum's influence on the estimates.")
    has_profiles = fit.estimates.has_likelihood and not fit.inference.is_withheld(options.method)
    if has_profiles and fit.model.solution is not None and fit.df_model <= _MOST_PROFILED_COLUMNS:
        kinds = ["infinite", "finite"] if fit.inference.is_profiled(options.method) else ["infinite"]
        for term in [term for kind in kinds for term in status.index[status == kind]][:_MOST_OF_A_KIND]:
            ax = plots.profile(term, alpha=options.alpha, labels=labels, ax=detached_axes())
            yield _figure_html(ax, f"The profile likelihood of {DisplayNames(fit.design, labels).column(term)}.")


def _figure_html(ax: Axes, caption: str) -> str:
    image, text = b64encode(figure_bytes(ax, "svg")).decode(), escape(one_line(caption))
    return f'<figure><img alt="{text}" src="data:image/svg+xml;base64,{image}"><figcaption>{text}</figcaption></figure>'


_CR2 = "with Bell and McCaffrey's correction (CR2)"


def _methods(fit: FittedModel, options: SummaryOptions, term_test: str, labels: DisplayNames) -> str:
    """`term_test` names the test that was used for whole terms."""
    alpha, method, described = options.alpha, options.method, term_sentences(fit.model, labels)
    own = fit.model.describe(labels.column)
    sentences = [
        design_sentence(fit.model),
        _model_sentence(fit, labels, described),
        *(sentence for _, sentence in described.values()),
        *(own.methods or [_estimator(fit)]),
        *_weight_sentences(fit),
        *_sample_sentences(fit.account, fit.model.study),
        *filter(None, [own.caveat]),
        *_inference(fit, alpha, method, term_test),
        *_irregular_term_sentences(fit, alpha, method, labels),
        f"The analysis used clogit {version('clogit')}.",
    ]
    return " ".join(sentences)


def _model_sentence(fit: FittedModel, labels: DisplayNames, described: Mapping[str, tuple[str, str]]) -> str:
    design = fit.design
    model = f"{'unconditional' if fit.method == 'unconditional' else 'conditional'} {fit.words.model}"
    plain = labels.terms() | {term: name for term, (name, _) in described.items()}
    terms = some(list(dict.fromkeys(plain.values())), 30) or "no covariates"
    if design.formula is None:
        return f"We used {model} of the outcome on {terms}{', with an offset' if design.offsets else ''}."
    offsets = joined([offset.expression.name for offset in design.offsets])
    offset = f", and {offsets} as an offset" if offsets else ""
    outcome = labels.variable(design.outcome)
    strata = f"{fit.model.study.stratum[1]} defined by {joined(design.strata)}" if design.strata else "one stratum"
    return f"We used {model} of {outcome} on {terms}, with {strata}{offset}."


def _estimator(fit: FittedModel) -> str:
    verb = "was maximised" if fit.df_model else "was evaluated"
    if "pairwise" in fit.estimates.options.features:
        pairs = "over the case-control pairs of each stratum, whose rows are taken as drawn independently,"
        return f"To allow for sampling within strata, a {fit.estimator} {pairs} {verb}."
    comma = "," if "," in fit.estimator else ""
    bias = " Its estimates are biased away from 0 in small strata." if fit.method == "unconditional" else ""
    return f"The {fit.estimator}{comma} {verb}.{bias}"


def _weight_sentences(fit: FittedModel) -> list[str]:
    given = fit.estimates.options
    sentences = {
        "Each row stood for a given number of individuals in its stratum ({}).": given.described("counts"),
        "Each stratum was counted a given number of times ({}).": given.described("stratum_counts"),
        "Sampling weights were applied ({}); the numbers of cases and controls are unweighted.": given.described(
            "survey_weights"
        ),
        "The sampling weights of the strata themselves were given too ({}).": given.described("survey_stratum_weights"),
    }
    return [sentence.format(source) for sentence, source in sentences.items() if source is not None]


def _sample_sentences(account: Account, study: Study) -> list[str]:
    reasons = {"being outside the subset": account.rows_outside_subset, "a missing value": account.rows_missing}
    reasons["a zero count or weight"] = account.rows_zero_weight
    left_out = joined([f"{count:,} for {reason}" for reason, count in reasons.items() if count])
    rows = f"Of {account.rows:,} rows, " + (f"we left out {left_out}." if left_out else "none had a missing value.")
    kinds = {study.no_case: account.strata_no_case, study.no_control: account.strata_no_control}
    idle = joined([f"{counted(count, *study.stratum)} with {kind}" for kind, count in kinds.items() if count])
    lost = f" ({account.strata_lost_to_missing:,} because of missing values)" if account.strata_lost_to_missing else ""
    strata = counted(account.informative_strata, *(f"informative {noun}" for noun in study.stratum))
    rest = f"; {idle} contributed nothing to the estimates{lost}" if idle else ""
    return [rows, f"The analysis rests on {wording.individuals(account, study)} in {strata}{rest}."]


def _inference(fit: FittedModel, alpha: float, method: IntervalMethod, term_test: str) -> list[str]:
    if not fit.df_model:
        return []
    tests = f"Each term as a whole was tested by a {term_test} test, with all other terms kept."
    if fit.inference.is_withheld(method):
        conditional = _inference(FittedModel(fit.model.conditional), alpha, None, term_test)
        return ["So the intervals and tests are those of the conditional fit to the same rows.", *conditional]
    if not np.isfinite(fit.params).any():
        return [tests] if fit.estimates.has_likelihood else []
    intervals = (
        f"{fit.words.ratio.capitalize()}s are given with {confidence(alpha)} "
        f"{wording.interval_kind(fit.model, method)} confidence intervals and two-sided "
        f"{wording.p_value_kind(fit.model, method)} p-values"
    )
    variance, given = fit.estimates.variance, fit.estimates.options.described
    if is_biased(fit.inference.bias(), fit.estimates.errors()).any() and method is None:
        tests += " Where bias exceeded half a standard error, the limits also cover the corrected estimate's."
    if reference := fit.model.describe().reference:
        return [f"{intervals}, from {reference}.", tests]
    if variance.clusters and fit.inference.is_profiled(method):
        return [f"{intervals}, which take the counts to be independent.", tests]
    if not variance.clusters:
        quasi = f"The variance was multiplied by Pearson's dispersion, {variance.scale:.2f}, so tests refer to t and F."
        return [
            *([quasi] if variance.is_estimated else []),
            f"{intervals}, which take the strata to be independent.",
            tests,
        ]
    if given("survey_weights") is None:
        kind = f"a cluster-robust sandwich {_CR2}, from {variance.clusters:,} clusters ({given('cluster')})"
    else:
        units = f"{variance.clusters:,} primary sampling units ({given('psu') or 'the strata'})"
        kind = f"a design-based sandwich {_CR2}, from {units}{wording.design_strata_words(fit.model)}"
        kind += ", taken as drawn with replacement"
    freedom = "Satterthwaite's degrees of freedom for each coefficient"
    return [f"The variance is {kind}.", f"{intervals}, from the t distribution with {freedom}.", tests]


def _irregular_term_sentences(
    fit: FittedModel, alpha: float, method: IntervalMethod, labels: DisplayNames
) -> list[str]:
    status, sentences = fit.term_status, []
    if diverging := list(map(labels.column, status.index[status.isin(["infinite", "undetermined"])])):
        sentences.append(f"Because of separation, no finite estimate exists for {some(diverging, 12)}.")
        if np.isfinite(fit.conf_int(alpha, method)[status == "infinite"].to_numpy()).any():
            sentences.append(
                "For an infinite estimate we give a one-sided bound, the finite end of the "
                f"{confidence(alpha)} profile-likelihood interval."
            )
    if aliased := list(map(labels.column, status.index[status == "aliased"])):
        sentences.append(
            f"We could not estimate {some(aliased, 12)}: constant within strata, or collinear with other terms."
        )
    return sentences
