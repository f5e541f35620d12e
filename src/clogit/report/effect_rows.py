"""A fit's effects as labelled rows with their numbers and notes. Every table and the forest plot start from these."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Bools
from clogit.formula.design import Design, Factor
from clogit.inference.combinations import Combinations, Inference, IntervalMethod, along, is_unidentified
from clogit.inference.effects import Effect, Effects
from clogit.inference.model import Model
from clogit.messages import as_typed, in_formula
from clogit.report.tables import needs_rescaling, ratios
from clogit.report.wording import Conditions, DisplayNames, held_words, stand_ins

REFERENCE, SEPARATION, NO_VALUES = "reference", "separation", "a curve: give its values in at="
ALLOWS_FOR_BIAS = "limits allow for bias"
_KINDS = {"interaction": "interaction", "contrast": "contrast", "basis": "part of a curve"}
_STATUSES = {"finite": "", "infinite": SEPARATION, "aliased": "aliased", "undetermined": "undetermined by separation"}


def effect_numbers(
    inference: Inference, wanted: Combinations, is_aliased: Bools, alpha: float, method: IntervalMethod
) -> pd.DataFrame:
    """The columns of `tidy`, but with conf_low and conf_high for the ratio, and low and high for its logarithm."""
    table, words = inference.table(wanted, alpha, method), inference.estimates.options.family.words
    names = {"conf_low": "low", "conf_high": "high", words.ratio_column: "ratio"}
    names |= {f"{words.ratio_initials}_{side}": f"conf_{side}" for side in ("low", "high")}
    estimates = wanted.estimates
    status = np.select(
        [is_aliased, np.isnan(estimates), np.isinf(estimates)], ["aliased", "undetermined", "infinite"], "finite"
    )
    more = {"status": status, "is_infinite": np.isinf(estimates), "is_shifted": inference.shifts(wanted, method) != 0}
    return pd.DataFrame({names.get(name, name): values for name, values in table.items()} | more)


def effect_rows(
    model: Model, found: Effects, alpha: float, method: IntervalMethod, labels: DisplayNames
) -> pd.DataFrame:
    """By name: `effect_numbers`, the `effect` itself, its variable, level, counts, condition and note."""
    design, coefficients = model.design, model.estimates.coefficients
    is_aliased = is_unidentified(coefficients, found.weights)
    wanted = model.inference.combine(found.weights, is_aliased)
    numbers = effect_numbers(model.inference, wanted, is_aliased, alpha, method).assign(**model.more_columns(wanted))
    rows = labelled(numbers, found.rows, design, labels)
    factors, counts, where = (
        {factor.term: factor for factor in design.factors},
        model.level_counts,
        Conditions(design, labels),
    )
    places = {term: {level: k for k, level in enumerate(factor.levels)} for term, factor in factors.items()}
    for name in ("cases", "controls"):
        rows[name] = pd.array(
            [
                getattr(counts[row.under_outcome(row.term)], name)[places[row.term][row.levels[0]]]
                if row.term in factors and row.kind != "curve" and not row.setting
                else None
                for row in found.rows
            ],
            dtype="Int64",
        )
    rows["condition"] = [
        "" if row.is_reference or row.kind == "curve" else where(row.term, row.held, row.setting) for row in found.rows
    ]
    levels = {
        design.places(row.columns[:1], row.outcome)[0]: level or variable
        for row, variable, level in rows[["effect", "variable", "level"]].to_numpy()
        if not row.is_reference
    }
    moved, notes = stand_ins(model), []
    for row, own, weights in zip(found.rows, records(rows), along(wanted.weights, coefficients.aliases), strict=True):
        remarks = [remark(own)]
        if len(row.columns) == 1 and (other := moved.get(design.places(row.columns, row.outcome)[0])) is not None:
            remarks.append(f"against {levels.get(other, design.coefficient_names[other])}, not the reference")
        elif own.status == "finite" and len(partners := np.flatnonzero(weights)):
            others = " and others" if len(partners) > 1 else ""
            remarks = [
                f"collinear with {labels.column(design.coefficient_names[coefficients.aliased[partners[0]]])}{others}"
            ]
        elif own.status == "finite" and needs_rescaling(own.estimate, own.std_error):
            remarks.append(f"log {model.options.family.words.ratio} {own.estimate:.4g}; rescale the variable")
        notes.append(
            REFERENCE if row.is_reference else "; ".join(filter(None, [*remarks, _KINDS.get(row.kind), own.condition]))
        )
    return rows.assign(note=notes)


def records(rows: pd.DataFrame) -> Iterator[Any]:
    return iter(rows.itertuples())


def remark(row: Any) -> str:
    """Why the `effect_numbers` of one row are missing, or must be read with care."""
    if row.is_infinite and (math.isfinite(row.low) or math.isfinite(row.high)):
        return f"{SEPARATION}; one-sided profile bound"
    if row.status == "finite" and math.isnan(row.std_error) and not row.is_reference:
        return "no standard error: too few clusters inform it"
    return ALLOWS_FOR_BIAS if row.is_shifted else _STATUSES[row.status]


def labelled(numbers: pd.DataFrame, effects: Sequence[Effect], design: Design, labels: DisplayNames) -> pd.DataFrame:
    """`effect_numbers` under the effects' names, with the words for their variables and levels."""
    terms = term_labels(design, labels)
    levels = {each.term: dict(zip(each.levels, level_labels(each), strict=True)) for each in design.factors}

    parts = dict(zip(design.terms, design.model.terms, strict=True))

    def words(effect: Effect) -> tuple[str, str]:
        if (exposure := effect.exposure) is not None:
            lags = f", over lags {exposure.lags_in_words()}" if len(exposure.columns) > 1 else ""
            held = f", {held_words(effect.held, labels)}" if effect.held else ""
            detail = f" ({effect.detail})" if effect.detail else ""
            return labels.curve(effect.term, exposure.variable) + lags + held, labels.level(
                exposure.variable, effect.levels[0]
            ) + detail
        if effect.is_within:
            return labels.column(effect.name.removeprefix(effect.under_outcome(""))), effect.detail
        if effect.kind in ("basis", "contrast"):
            return terms[effect.term], ":".join(re.findall(r"\[(?:T\.)?([^][]*)\](?=:|$)", effect.name))
        own = levels.get(effect.term, {})
        texts = (
            labels.switch(name) if each is None else labels.level(name, each, own.get(each, str(as_typed(each))))
            for name, each in zip(parts[effect.term], effect.levels, strict=True)
        )
        level = ":".join(filter(None, texts))
        return terms[effect.term], ", ".join(filter(None, [level, effect.detail]))

    def with_setting(effect: Effect) -> tuple[str, str]:
        variable, level = words(effect)
        return variable + (f", {held_words(effect.setting, labels)}" if effect.setting else ""), level

    rows = numbers.set_axis(pd.Index([effect.name for effect in effects], name="term"))
    rows[["variable", "level"]] = np.array(list(map(with_setting, effects)), object).reshape(-1, 2)
    is_reference = np.array([effect.is_reference for effect in effects], np.bool_)
    rows.loc[is_reference, ["std_error", "statistic", "p_value", "low", "high", "conf_low", "conf_high"]] = np.nan
    return rows.assign(
        effect=pd.Series(list(effects), rows.index, object),
        is_reference=is_reference,
        is_curve=False,
        outcome=[effect.outcome for effect in effects],
    )


def without_bases(rows: pd.DataFrame, design: Design) -> pd.DataFrame:
    """A curve that could not be shown at values gets one row, with no number: its coefficients are no ratios."""
    terms = pd.Series(
        [each.under_outcome(each.term) if each.kind == "basis" else None for each in rows["effect"]], dtype=object
    )
    is_whole = (terms.map(terms.value_counts()) == [len(design.terms[each.term]) for each in rows["effect"]]).to_numpy()
    rows = rows.assign(is_curve=is_whole)
    rows.loc[is_whole, rows.select_dtypes(float).columns] = np.nan
    rows.loc[is_whole, ["level", "note"]] = "", NO_VALUES
    rows.index = rows.index.where(~is_whole, terms.to_numpy())
    return rows[~(is_whole & terms.duplicated().to_numpy())]


def ratio_cells(rows: pd.DataFrame) -> list[str]:
    """Each row's ratio with its interval, such as "2.50 (1.20 to 5.21)"."""
    cells = []
    for numbers, row in zip(rows[["ratio", "conf_low", "conf_high"]].to_numpy(float), rows.itertuples(), strict=True):
        # Only separation gives a true 0 or infinity. Any other is the exponential's overflow.
        ratio, interval = ratios(numbers if row.is_infinite else numbers.clip(1e-301, 1e301), decimals=2)
        cell = f"{ratio} ({interval})" if interval else ratio or "not estimable"
        cells.append(f"1 ({REFERENCE})" if row.is_reference else "a curve" if row.is_curve else cell)
    return cells


def count_cells(counts: pd.Series) -> list[str]:
    return ["" if pd.isna(count) else f"{count:,}" for count in counts]


def term_labels(design: Design, labels: DisplayNames) -> dict[str, str]:
    """`quantiles(x, 4)` goes by the label of x unless it has its own, as its levels show how it was cut."""
    terms = labels.terms()
    for term, variable in ((each.term, each.variable) for each in design.factors if each.bounds is not None):
        is_of_variable = term.startswith(tuple(f"quantiles({in_formula(variable)}{end}" for end in ",)"))
        if is_of_variable and terms[term].startswith("quantiles("):
            terms[term] = labels.variable(variable)
    return terms


def level_labels(factor: Factor) -> list[str]:
    """Such as "1" for 1.0, and "Q2 (>2.2 to 2.8)" for a quantile group."""
    if factor.bounds is None:
        return [str(as_typed(level)) for level in factor.levels]
    cuts = [high for _, high in factor.bounds[:-1]]
    for digits in range(4, 18):  # the fewest that tell the cut points apart
        whole = (max(digits, len(f"{abs(cut):.0f}")) for cut in cuts)
        texts = [
            np.format_float_positional(cut, n, fractional=False, trim="-") for cut, n in zip(cuts, whole, strict=True)
        ]
        if len(set(texts)) == len(texts):
            break
    ranges = [f"\u2264{texts[0]}", *(f">{low} to {high}" for low, high in pairwise(texts)), f">{texts[-1]}"]
    return [f"{level} ({span})" for level, span in zip(factor.levels, ranges, strict=True)]
