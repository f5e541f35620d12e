"""The report: the sample, odds ratios, tests, plots and a methods paragraph, on one page."""

from __future__ import annotations

import warnings
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from importlib.metadata import version
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from clogit.errors import DataError, MissingExtraError, import_extra
from clogit.inference.combinations import IntervalMethod
from clogit.inference.fitted import FittedModel
from clogit.io.paths import PathLike, write_atomically
from clogit.messages import counted, joined, one_line, some
from clogit.report import wording
from clogit.report.curves import LaggedTerm, lagged_terms
from clogit.report.design_prose import design_sentence, term_sentences, units
from clogit.report.plots.figures import Axes, detached_axes, figure_bytes
from clogit.report.plots.forest import draw_forest, forest_rows, forest_size
from clogit.report.plots.methods import FitPlots
from clogit.report.ratios import RatioTable, paper_table
from clogit.report.summary import Summary, SummaryOptions, p_value_note, tests_table
from clogit.report.tables import TextTable, confidence, facts_html, noted_table, page, paragraph
from clogit.report.wording import DisplayNames
from clogit.sample.account import Account
from clogit.sample.family import Vocabulary

_MOST_FOREST_ROWS, _MOST_OF_A_KIND = 60, 4
_MOST_REFITS = 100  # a likelihood-ratio test refits the model, so testing every term costs the cube of their number
_MOST_PROFILED_COLUMNS = 300  # the plot of a profile is some 60 refits


class ReportParts(NamedTuple):
    """What a kind of result brings to the page.

    Attributes:
        summary: Its summary.
        ratios: Its table of ratios.
        tables: Further sections, by title. They follow the ratios.
        figures: Each draws one more plot, and gives its axes and caption.
        tested: What the term tests are of.
        estimation: The methods paragraph's sentences on the estimator, if not the usual ones.
        inference: Likewise those on intervals and tests.
    """

    summary: Summary
    ratios: RatioTable
    tables: Mapping[str, Sequence[TextTable]] = MappingProxyType({})
    figures: Sequence[Callable[[], tuple[Axes, str]]] = ()
    tested: str = "each term"
    estimation: Sequence[str] = ()
    inference: Sequence[str] = ()


def write_report(fit: FittedModel, path: PathLike, options: SummaryOptions, own: ReportParts) -> None:
    """The page is finished before the file is touched."""
    alpha, method, labels = options.alpha, options.method, options.labels
    names, summary, table = DisplayNames(fit.design, labels), own.summary, own.ratios
    can_refit = fit.estimates.has_likelihood and fit.state is not None and len(fit.design.terms) <= _MOST_REFITS
    term_test = wording.likelihood_ratio(fit) if can_refit else "Wald"
    term_tests = tests_table(fit, fit.term_tests("lr" if can_refit else "wald").rename(index=names.terms()), "Term")
    kept = f"{term_test.capitalize()} tests of {own.tested}, with all other terms kept."
    kept += f" A term that is also in an interaction is tested only where its {fit.words.ratio}s hold." * any(
        len(term) > 1 for term in fit.design.model.terms
    )
    p_values = p_value_note(fit, method)  # it is no warning, so it goes under its table
    notes = [paragraph(note, "note") for note in summary.notes if note != p_values]
    lagged = lagged_terms(fit, alpha, method, names)
    others = table.drop([fit.design.names[j] for term in lagged for j in term.columns])
    ratios = noted_table(paper_table(others), table.footnote) if len(others) or not lagged else []
    sections = {
        "Model and sample": [facts_html(summary.facts), *notes],
        f"{fit.words.ratio.capitalize()}s": [*(line for term in lagged for line in noted_table(term.table)), *ratios],
        **{title: [line for each in tables for line in noted_table(each)] for title, tables in own.tables.items()},
        "Term tests": noted_table(term_tests, kept),
        "Plots": _plots(fit, others, lagged, options, own),
        "Coefficients": [
            *noted_table(summary.coefficients, p_values),
            *noted_table(summary.conditional),
            *noted_table(summary.tests, summary.measures),
        ],
        "Methods": [paragraph(_methods(fit, options, own, term_test, names), "methods")],
    }
    body = (line for title, parts in sections.items() if parts for line in (f"<h2>{title}</h2>", *parts))
    outcome = f": {names.variable(fit.design.outcome)}" * (fit.design.formula is not None)
    write_atomically(path, page(summary.title + outcome, body))


def _plots(
    fit: FittedModel, table: RatioTable, lagged: list[LaggedTerm], options: SummaryOptions, own: ReportParts
) -> list[str]:
    alpha, method, labels = options.alpha, options.method, options.labels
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
        by_lag = (figure for term in lagged for figure in _lag_figures(term, alpha, method, labels))
        drawn = [term.exposure.variable for term in lagged]
        more = (_figure_html(*draw()) for draw in own.figures)
        return [*by_lag, *_figures(fit, table, drawn, alpha, method, labels), *more]


def _lag_figures(
    term: LaggedTerm, alpha: float, method: IntervalMethod, labels: Mapping[str, str] | None
) -> Iterator[str]:
    exposure, reference = term.exposure, term.reference
    fit, variable, spread = exposure.fit, exposure.variable, exposure.spread
    plots, name = FitPlots(fit), DisplayNames(fit.design, labels).variable(variable)
    options: dict[str, Any] = {"alpha": alpha, "method": method, "labels": labels}
    ax = plots.dose_response(variable, reference, **options, ax=detached_axes())
    yield _figure_html(ax, f"The cumulative {fit.words.ratio} along {name}, with pointwise limits.")
    if any(len(covered) > 1 for covered in exposure.columns.values()):
        return
    ends = exposure.grid() if spread is None else [spread.percentiles[1], spread.percentiles[99]]
    for value in (value for value in ends if value != reference):
        ax = plots.lag_curve(variable, value, reference, **options, ax=detached_axes())
        yield _figure_html(ax, f"The {fit.words.ratio} at each lag, for {name} at {wording.level_words(value)}.")
    if spread is not None and spread.values is None:
        ax = plots.surface(variable, reference, labels=labels, ax=detached_axes())
        yield _figure_html(ax, f"The {fit.words.ratio} over {name} and its lags.")


def _figures(
    fit: FittedModel,
    table: RatioTable,
    drawn: list[str],
    alpha: float,
    method: IntervalMethod,
    labels: Mapping[str, str] | None,
) -> Iterator[str]:
    """`drawn` holds the variables whose curves are already on the page."""
    every_row = forest_rows(table, fit.design, None)
    rows = every_row[:_MOST_FOREST_ROWS]
    if rows["ratio"].notna().any():
        forest = draw_forest(detached_axes(forest_size(rows)), rows, wording.ratio_label(fit, alpha, method))
        part = f" Only the first {len(rows)} of {len(every_row):,} rows are shown." * (len(rows) < len(every_row))
        yield _figure_html(
            forest,
            f"{fit.words.ratio.capitalize()}s. An arrow marks an interval that is infinite or runs off the plot.{part}",
        )
    if fit.state is None:
        return
    yield from _curves(fit, drawn, alpha, method, labels)
    status = fit.term_status
    if fit.estimates.options.supports("influence") and (status == "finite").any():
        # A stratum's label is often a person's identifier, and a report gets passed around.
        try:
            ax = FitPlots(fit).influence(label=0, ax=detached_axes())
        except DataError as error:  # a large factor is too wide for it
            yield paragraph(f"There is no plot of influence. {error}", "small")
        else:
            yield _figure_html(ax, "Each stratum's influence on the estimates.")
    if fit.estimates.has_likelihood and fit.df_model <= _MOST_PROFILED_COLUMNS:
        kinds = ["infinite", "finite"] if fit.inference.is_profiled(method) else ["infinite"]
        for term in [term for kind in kinds for term in status.index[status == kind]][:_MOST_OF_A_KIND]:
            ax = FitPlots(fit).profile(term, alpha=alpha, labels=labels, ax=detached_axes())
            yield _figure_html(ax, f"The profile likelihood of {DisplayNames(fit.design, labels).column(term)}.")


def _curves(
    fit: FittedModel, drawn: list[str], alpha: float, method: IntervalMethod, labels: Mapping[str, str] | None
) -> Iterator[str]:
    """Of the variables that enter by a spline or another transform."""
    transformed = [each for each in fit.design.covariates.values() if each.expression.code and each.coding is None]
    variables = dict.fromkeys(each.expression.variables[0] for each in transformed)
    for variable in [variable for variable in variables if variable not in drawn][:_MOST_OF_A_KIND]:
        name = DisplayNames(fit.design, labels).variable(variable)
        try:
            ax = FitPlots(fit).dose_response(variable, alpha=alpha, method=method, labels=labels, ax=detached_axes())
        except DataError as error:  # it needs a choice that only the user can make, or is not identified
            yield paragraph(f"There is no dose-response plot of {name}. {error}", "small")
        else:
            yield _figure_html(
                ax, f"The {fit.words.ratio} along {name}, with pointwise limits. Any marks are percentiles."
            )


def _figure_html(ax: Axes, caption: str) -> str:
    image, text = b64encode(figure_bytes(ax, "svg")).decode(), escape(one_line(caption))
    return f'<figure><img alt="{text}" src="data:image/svg+xml;base64,{image}"><figcaption>{text}</figcaption></figure>'


_CR2 = "with Bell and McCaffrey's correction (CR2)"


def _methods(fit: FittedModel, options: SummaryOptions, own: ReportParts, term_test: str, labels: DisplayNames) -> str:
    """`term_test` names the test that was used for whole terms."""
    alpha, method, described = options.alpha, options.method, term_sentences(fit, labels)
    sentences = [
        design_sentence(fit),
        _model_sentence(fit, labels, described),
        *(sentence for _, sentence in described.values()),
        *(own.estimation or [_estimator(fit)]),
        *_weight_sentences(fit),
        *_sample_sentences(fit.account, units(fit)),
        *(own.inference or _inference(fit, alpha, method, term_test)),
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
        return f"We used {model} of the outcome on {terms}{', with an offset' * bool(design.offsets)}."
    offsets = joined([offset.expression.name for offset in design.offsets])
    offset = f", and {offsets} as an offset" * bool(offsets)
    outcome = labels.variable(design.outcome)
    return f"We used {model} of {outcome} on {terms}, with strata defined by {joined(design.strata)}{offset}."


def _estimator(fit: FittedModel) -> str:
    verb = "was maximised" if fit.df_model else "was evaluated"
    if "pairwise" in fit.estimates.options.features:
        pairs = "over the case-control pairs of each stratum, whose rows are taken as drawn independently,"
        return f"To allow for sampling within strata, a {fit.estimator} {pairs} {verb}."
    comma = "," * ("," in fit.estimator)
    bias = " Its estimates are biased away from 0 in small strata." * (fit.method == "unconditional")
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


def _sample_sentences(account: Account, words: Vocabulary) -> list[str]:
    reasons = {"a missing value": account.rows_missing, "a zero count or weight": account.rows_zero_weight}
    left_out = joined([f"{count:,} for {reason}" for reason, count in reasons.items() if count])
    rows = f"Of {account.rows:,} rows, " + (f"we left out {left_out}." if left_out else "none had a missing value.")
    kinds = {f"no {words.case}": account.strata_no_case, words.no_control: account.strata_no_control}
    idle = joined([f"{counted(count, 'stratum', 'strata')} with {kind}" for kind, count in kinds.items() if count])
    lost = f" ({account.strata_lost_to_missing:,} because of missing values)" * bool(account.strata_lost_to_missing)
    strata = counted(account.informative_strata, "informative stratum", "informative strata")
    rest = f"; {idle} contributed nothing to the estimates{lost}" * bool(idle)
    return [rows, f"The analysis rests on {wording.individuals(account, words)} in {strata}{rest}."]


def _inference(fit: FittedModel, alpha: float, method: IntervalMethod, term_test: str) -> list[str]:
    if not fit.df_model:
        return []
    tests = f"Each term as a whole was tested by a {term_test} test, with all other terms kept."
    if not np.isfinite(fit.params).any():
        return [tests] if fit.estimates.has_likelihood else []
    intervals = (
        f"{fit.words.ratio.capitalize()}s are given with {confidence(alpha)} {wording.interval_kind(fit, method)} "
        f"confidence intervals and two-sided {wording.p_value_kind(fit, method)} p-values"
    )
    variance, given = fit.estimates.variance, fit.estimates.options.described
    if not variance.clusters:
        quasi = f"The variance was multiplied by Pearson's dispersion, {variance.scale:.2f}, so tests refer to t and F."
        return [*[quasi] * variance.is_estimated, f"{intervals}, which take the strata to be independent.", tests]
    if given("survey_weights") is None:
        kind = f"a cluster-robust sandwich {_CR2}, from {variance.clusters:,} clusters ({given('cluster')})"
    else:
        units = f"{variance.clusters:,} primary sampling units ({given('psu') or 'the strata'})"
        kind = f"a design-based sandwich {_CR2}, from {units}{wording.design_strata_words(fit)}"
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
