"""The summary and the report of a mixed fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import pandas as pd

from clogit.inference.combinations import IntervalMethod
from clogit.inference.fitted import FittedModel
from clogit.messages import joined, one_line
from clogit.mixed.plots import MixedPlots
from clogit.mixed.random import RandomCoefficients
from clogit.report.plots.figures import Axes, detached_axes
from clogit.report.ratios import RatioTable, ratio_table
from clogit.report.report import ReportParts
from clogit.report.summary import Summary, SummaryOptions, summarise
from clogit.report.tables import (
    TextTable,
    confidence,
    interval_text,
    number,
)
from clogit.report.wording import DisplayNames


@dataclass(frozen=True, repr=False)
class MixedSummary(Summary):
    """With the `random` tables: the SDs and correlations, and any lognormal coefficients."""

    random: tuple[TextTable, ...] = ()

    def _tables(self) -> list[TextTable]:
        first, *others = super()._tables()
        return [first, *self.random, *others]


def means_note(fit: FittedModel, *, has_ratios: bool = True) -> str:
    what = f"log {fit.words.ratio}s" if has_ratios else "coefficients"
    return f"Estimates, tests and contrasts are of the means over groups ({fit.design.model.group}) of the {what}."


def mixed_ratios(
    fit: FittedModel, alpha: float, method: IntervalMethod, labels: Mapping[str, str] | None
) -> RatioTable:
    table = ratio_table(fit, alpha, method, labels)
    table.footnote = f"{table.footnote} {means_note(fit)}"
    return table


def spreads(random: RandomCoefficients, alpha: float) -> pd.DataFrame:
    """`random.tidy`, with the column `terms`: the one or two coefficients that each row is about."""
    terms = random.terms
    about = [*((term,) for term in terms), *((terms[i], terms[j]) for i, j in random.pairs)]
    return random.tidy(alpha).assign(terms=pd.Series(about))


def _random_tables(random: RandomCoefficients, alpha: float, shown: set[str]) -> tuple[TextTable, ...]:
    rows, logs = spreads(random, alpha), random.lognormal()
    rows, logs = rows[rows["terms"].map(shown.issuperset)], logs[logs.index.isin(shown)]
    intervals = [interval_text(low, high, 3) for low, high in rows[["conf_low", "conf_high"]].to_numpy()]
    spread = {
        "Between groups": rows["kind"].replace("sd", "SD") + " of " + rows["term"],
        "estimate": map(number, rows["estimate"]),
        "std. error": map(number, rows["std_error"]),
        f"{confidence(alpha)} profile CI": intervals,
    }
    titles = {"mean": "mean", "median": "median", "log_mean": "mean of log", "log_sd": "SD of log"}
    lognormal = {"Lognormal": logs.index, **{title: map(number, logs[name]) for name, title in titles.items()}}
    return tuple(table for table in map(TextTable.of, (spread, lognormal)) if table.rows)


def mixed_summary(fit: FittedModel, random: RandomCoefficients, options: SummaryOptions) -> MixedSummary:
    plain, accuracy = summarise(fit, options), random.integration
    facts = plain.facts | {
        "Groups": one_line(f"{len(random.groups):,} with an informative stratum ({fit.design.model.group})"),
        "Variances": "by restricted maximum likelihood (REML)" if random.reml else "by maximum likelihood",
        "Integral": f"{accuracy.nodes:,} nodes a group; error about {accuracy.error:.3f} standard errors, and "
        f"{accuracy.loglik_error:.2f} in the log-likelihood",
    }
    return replace(
        MixedSummary(**{each.name: getattr(plain, each.name) for each in fields(plain)}),
        title=f"Mixed conditional {fit.words.model}",
        facts=facts,
        notes=(*plain.notes, one_line(means_note(fit, has_ratios=options.ratios))),
        random=_random_tables(random, options.alpha, {fit.design.names[j] for j in options.columns(fit.design)}),
    )


def mixed_report_parts(fit: FittedModel, random: RandomCoefficients, options: SummaryOptions) -> ReportParts:
    alpha, labels = options.alpha, options.labels
    summary, names = mixed_summary(fit, random, options), DisplayNames(fit.design, labels)

    def groups() -> tuple[Axes, str]:
        # A group's label is often a person's identifier, and a report gets passed around.
        ax = MixedPlots(fit, random).groups(alpha=alpha, labels=labels, legend=False, ax=detached_axes())
        return ax, "Each group's coefficients, in order of size, beside the population's mean."

    logs = [names.column(term) for term in random.lognormal().index]
    shape = "normally" + f" (lognormally for {joined(logs)})" * bool(logs)
    return ReportParts(
        summary,
        mixed_ratios(fit, alpha, options.method, labels),
        tables={"Random coefficients": summary.random},
        figures=[groups],
        tested="each term's mean",
        estimation=[
            f"The coefficients of {joined([names.column(term) for term in random.terms])} varied {shape} between "
            f"{len(random.groups):,} groups ({fit.design.model.group}), "
            f"{'with correlations' if random.pairs else 'independently'}.",
            f"The {fit.estimator} was maximised by adaptive quasi-Monte Carlo quadrature, with "
            f"{random.integration.nodes:,} nodes for each group.",
        ],
        inference=[
            means_note(fit),
            f"They are given with {confidence(alpha)} Wald confidence intervals and two-sided p-values, from the t "
            f"distribution with {fit.df_inference:,.0f} degrees of freedom for the means of random terms.",
            "The SDs and correlations of random coefficients have profile-likelihood intervals.",
        ],
    )
