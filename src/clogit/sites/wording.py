"""A meta-analysis in words and tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.inference.effects import Effect
from clogit.inference.exposure import Exposure
from clogit.inference.fitted import table_of_tests
from clogit.messages import as_typed, counted, joined, listed, shown
from clogit.report.effect_rows import REFERENCE, effect_numbers, labelled
from clogit.report.labels import LabelTexts
from clogit.report.ratios import RatioTable, as_ratio_table
from clogit.report.summary import Summary, tests_table
from clogit.report.tables import TextTable, confidence, p_equals, p_value, statistic, with_intervals
from clogit.report.wording import DisplayNames, level_words
from clogit.sites.pooled import SecondStage

METHOD = "random-effects meta-analysis (REML)"


def coefficient_names(stage: SecondStage) -> list[str]:
    bases, variable = stage.bases, stage.exposures[0].variable
    if bases.is_slope:
        return [variable]
    return [f"{variable}[{level_words(value)} against {level_words(bases.reference)}]" for value in bases.anchors]


def notes(stage: SecondStage) -> list[str]:
    variable = stage.exposures[0].variable
    found = {
        "The sites have their own knots at the same percentiles, so the curves are pooled on the scale of percentiles. "
        f"The pooled curve's values of {variable} are the means of the sites' percentiles.": stage.bases.on_percentiles,
        "The pooled curve is at the moderators' means. For another, use curve(moderators=).": stage.moderators.names,
        "A test is left out, as the sites are too few for a curve with so many coefficients.": any(
            np.isnan(test.p_value) for test in (stage.test([0]), *stage.moderator_tests().values())
        ),
        stage.heterogeneity[0].note: stage.heterogeneity[0].note,
    }
    return [note for note, applies in found.items() if applies]


def curve_rows(
    stage: SecondStage, exposure: Exposure, at: Any, reference: Any, alpha: float, names: DisplayNames
) -> pd.DataFrame:
    """Rows like those of `effect_rows`, with the reference first."""
    model, variable = exposure.model, exposure.variable
    term = next(iter(exposure.covariates))
    term = term if term in model.design.terms else next(iter(model.design.terms))
    if stage.bases.is_slope and at is None and reference is None:
        start, end = stage.bases.reference, stage.bases.anchors[0]
        weights = exposure.weights([end], start) / (end - start)
        effects = [Effect(variable, term, (), "curve", ("a rise of 1",), exposure=exposure)]
    else:
        is_few = exposure.coding is None and (exposure.spread is None or exposure.spread.values is not None)
        reference = exposure.grid()[0] if is_few and reference is None else reference
        base = stage.curve(exposure, exposure.grid()[:1], reference, alpha)["reference"].tolist()[0]
        if at is None:
            shares = exposure.values_shown(base)
        else:
            values = stage.curve(exposure, at, base, alpha)["value"].tolist()
            shares = dict(zip(values, map(exposure.share_of, pd.Series(at)), strict=True))
        shares = {base: exposure.share_of(reference), **{x: share for x, share in shares.items() if x != base}}
        if stage.bases.on_percentiles:
            ranks = stage.curve(exposure, list(shares), base, alpha)["percentile"].round(1)
            shares = {
                x: rank if share is None else share for (x, share), rank in zip(shares.items(), ranks, strict=True)
            }
        weights, effects = exposure.weights(list(shares), base), []
        for value, share in shares.items():
            is_base = value == base
            details = ["minimum" if is_base and exposure.means_minimum(reference) else ""]
            detail = ", ".join(filter(None, [*details, "" if share is None else f"percentile {share:g}"]))
            name = f"{variable}[{as_typed(value)}]"
            level = float(f"{value:.4g}") if detail else value  # a mean of percentiles has needless digits
            effects.append(Effect(name, term, (), "curve", (level,), is_base, detail, exposure=exposure))
    wanted = model.inference.combine(weights)
    numbers = effect_numbers(model.inference, wanted, np.zeros(len(weights), np.bool_), alpha, None)
    rows, no_counts = labelled(numbers, effects, model.design, names), pd.array([None] * len(weights), dtype="Int64")
    return rows.assign(cases=no_counts, controls=no_counts, note=np.where(rows["is_reference"], REFERENCE, ""))


def ratio_table(
    stage: SecondStage,
    site: Any,
    moderators: Mapping[str, Any] | None,
    at: Any,
    reference: Any,
    alpha: float,
    labels: LabelTexts | None,
) -> RatioTable:
    exposure = stage.chosen(site, moderators)
    rows = curve_rows(stage, exposure, at, reference, alpha, DisplayNames(exposure.design, labels))
    held = [f"{name} = {level_words(value)}" for name, value in dict({} if moderators is None else moderators).items()]
    held += ["the means of the other moderators" if held else "the means of the moderators"] * (
        len(held) < len(stage.moderators.levels)
    )
    what = f"The best linear unbiased prediction for site {shown(site)}," if site is not None else "Pooled"
    where = f", at {joined(held)}" if held and site is None else ""
    scale = " on the scale of percentiles" if stage.bases.on_percentiles else ""
    footnote = [
        f"{what} by {METHOD} of {counted(len(stage.sites), 'site')}{scale}{where}.",
        f"CI: confidence interval; p: Wald test{'' if site is not None else f'; both from {_reference(stage)}'}.",
        f"Heterogeneity: {_heterogeneity(stage)}.",
    ]
    return as_ratio_table(rows, exposure.model, alpha, footnote)


def _reference(stage: SecondStage) -> str:
    return f"t with {stage.effects.df:,} df"


def _heterogeneity(stage: SecondStage) -> str:
    test, residual = stage.heterogeneity[0], "residual " if stage.moderators.names else ""
    words = f"{residual}Q = {statistic(test.statistic)} on {test.df:,} df"
    return words if np.isnan(test.p_value) else f"{words}, {p_equals(test.p_value)}; I-squared {stage.i_squared:.1%}"


def summary(stage: SecondStage, at: Any, reference: Any, alpha: float) -> Summary:
    exposure, accounts = stage.pooled(), [each.model.estimates.facts.account for each in stage.exposures]
    words, rows = (
        exposure.model.options.family.words,
        curve_rows(stage, exposure, at, reference, alpha, DisplayNames(exposure.design)),
    )
    against = "".join(f", against {level}" for level in rows.loc[rows["is_reference"], "level"])
    title, rows = rows["variable"].iloc[0] + against, rows[~rows["is_reference"]]
    ratios, intervals = with_intervals(rows[["estimate", "low", "high"]].to_numpy(np.float64), as_ratios=True)
    curve = {title: rows["level"], "p-value": map(p_value, rows["p_value"]), f"pooled {words.ratio}": ratios}
    tests = {f"{exposure.variable} has no effect": stage.test([0])}
    tests |= {f"{name} does not modify it": test for name, test in stage.moderator_tests().items()}
    cases, scale = sum(each.cases for each in accounts), "percentiles" if stage.bases.on_percentiles else "its values"
    facts = {
        "Sites": f"{len(stage.sites):,} ({listed(stage.sites)}), with {counted(cases, words.case)}",
        "Pooled": f"{counted(stage.curve_size, 'coefficient')} of {exposure.variable}, on the scale of {scale}",
        **({"Moderators": ", ".join(stage.moderators.levels)} if stage.moderators.levels else {}),
        "Estimator": f"{METHOD}; {_reference(stage)}",
        "Heterogeneity": _heterogeneity(stage),
    }
    return Summary(
        f"Meta-analysis of {words.ratio}s",
        facts,
        TextTable.of({**curve, f"{confidence(alpha)} CI": intervals}),
        notes(stage),
        tests=tests_table(table_of_tests(tests), "Null hypothesis"),
    )
