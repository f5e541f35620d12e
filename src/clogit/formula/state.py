"""A design as plain JSON values. Every later release must read this format, so add keys, and change none.

It holds the formula's text, what was learnt from the study, and each term's blocks of columns. Loading reads the text,
but evaluates nothing and expands no terms, so a saved design keeps its columns if the rules for coding terms change.

    formula      The text, or null for a fit to arrays, which has `outcome` and `strata` by name instead.
    columns      The columns' names.
    terms        Each has `covariates`, and `blocks` of columns. A block is the product of its parts, the first changing
                 fastest. A part is a `covariate`, which is `reduced` if it drops its reference or takes its contrasts.
    random       Each bracket's `terms`, and whether they are `correlated`.
    constant_within_strata   The covariates whose own effect the strata absorb.
    covariates, offsets      Each has a `name` and, only where they apply:
        factor       `values`, their `labels`, and the position of the `reference` or a matrix of `contrasts`.
        suffixes     The ends of the names of several columns of numbers, and whether they add up to one.
        logical      True for a covariate that is true or false.
        calculation  `transforms` and `summaries`, by the text of each call; `lag_knots`, and any `lag_breaks` or
                     `lag_degree`; the `spread` of a curve's variable; whether each row's value is `row_wise`; and
                     whether it `calls_unlisted_functions`.
    membership   Only where latent classes have traits: the design of those, in this same format.
    sha256       A digest of all the rest. It reveals damage, and is no defence against forgery: `safety` is that.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from clogit.engine.columns import MAX_COLUMNS
from clogit.errors import DataError
from clogit.formula.covariates import Covariate
from clogit.formula.design import Design, array_model, assemble
from clogit.formula.evaluation import State, calls
from clogit.formula.expressions import Expression, Node, bare_column, spelt
from clogit.formula.factors import Coding, treatment_coding
from clogit.formula.formulaic_compat import Product, Term
from clogit.formula.functions import SUMMARIES
from clogit.formula.lags import LAG_SHAPE, is_crossbasis
from clogit.formula.parser import Model, RandomTerms, parse_formula
from clogit.formula.safety import require_safe
from clogit.formula.stored_values import from_stored, to_stored
from clogit.formula.transforms import Spread

Kind = TypeVar("Kind")

# What each transform stores, with the number of its dimensions. Knots include the two at the boundary.
LEARNT: dict[str, dict[str, int]] = {
    **{name: {"center": 0, "scale": 0} for name in ("scale", "center", "standardize")},
    **{name: {"knots": 1} for name in ("bs", "ns", "rcs")},
    **{name: {"knots": 1, "constraints": 2} for name in ("cr", "cs", "cc")},
    "poly": {"means": 1, "norms": 1},
    "cut": {"breaks": 1},
    "quantiles": {"cut_points": 1, "medians": 1},
}


def design_to_state(design: Design) -> dict[str, Any]:
    """The design as strict JSON's values. It holds none of the study's rows."""
    model = design.model
    block_at = {columns.start: block for block, columns in design.blocks_with(design.covariates).items()}
    state: dict[str, Any] = {
        "formula": design.formula,
        **({"outcome": design.outcome, "strata": list(design.strata)} if design.formula is None else {}),
        "columns": list(design.names),
        "terms": [
            {"covariates": list(term), "blocks": [_stored_block(block_at[j]) for j in columns if j in block_at]}
            for term, columns in zip(model.terms, design.terms.values(), strict=True)
        ],
        "random": [{"terms": list(map(list, each.terms)), "correlated": each.is_correlated} for each in model.random],
        "constant_within_strata": sorted(design.constant),
        "covariates": list(map(_stored_covariate, design.covariates.values())),
        "offsets": list(map(_stored_covariate, design.offsets)),
        **({"membership": design_to_state(design.membership)} if design.membership else {}),
    }
    if design.outcome_coding is not None:
        state["outcome_levels"] = _stored_factor(design.outcome_coding)
    return state | {"sha256": _digest(state)}


def design_from_state(state: Mapping[str, Any], *, trusted: bool) -> Design:
    """The design that `design_to_state` was given. Unless `trusted`, its formula must be safe to run."""
    try:
        if not trusted:
            require_safe(None if state["formula"] is None else _checked(state["formula"], str))
        if state["sha256"] != _digest(state):
            raise ValueError("it was changed after it was saved")
        traits = design_from_state(state["membership"], trusted=trusted) if "membership" in state else None
        return replace(_design(state), membership=traits)
    except DataError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(f"The saved model's design is damaged: {reason}. Save the fit again.") from error


def _digest(state: Mapping[str, Any]) -> str:
    content = {key: value for key, value in state.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()


def _stored_block(block: Product) -> list[dict[str, Any]]:
    return [{"covariate": name, "reduced": reduced} for name, reduced in block]


def _stored_covariate(covariate: Covariate) -> dict[str, Any]:
    stored: dict[str, Any] = {"name": covariate.expression.name}
    try:
        if covariate.coding is not None:
            stored["factor"] = _stored_factor(covariate.coding)
        elif covariate.suffixes != ("",):
            stored |= {"suffixes": list(covariate.suffixes), "adds_up_to_one": covariate.spans_intercept}
        elif covariate.is_logical:
            stored["logical"] = True
        if covariate.state is not None:
            stored["calculation"] = _stored_calculation(covariate, covariate.state)
    except DataError as error:
        raise DataError(f"{error} Make {stored['name']} a column of text, numbers or dates, and fit again.") from error
    return stored


def _stored_factor(coding: Coding) -> dict[str, Any]:
    levels = {"values": to_stored(list(coding.values)), "labels": to_stored(list(coding.levels))}
    if coding.contrasts is None:
        return levels | {"reference": coding.reference, "reference_is_chosen": coding.is_chosen}
    return levels | {"contrasts": to_stored(coding.contrasts.tolist()), "contrast_suffixes": list(coding.suffixes)}


def _stored_calculation(covariate: Covariate, state: State) -> dict[str, Any]:
    transforms = {}
    for call in calls(covariate.expression, LEARNT):
        if not (learnt := state.learnt[spelt(call)]) and not _may_learn_nothing(call):
            raise DataError(f"{spelt(call)} had no values to learn from, so it cannot be saved.")
        keys = LEARNT[call.parts[0].value] if learnt else {}
        transforms[spelt(call)] = {key: to_stored(np.asarray(learnt[key]).tolist()) for key in keys}
    stored = {
        "transforms": transforms,
        "summaries": {call: to_stored(value) for call, value in state.summaries.items() if call != LAG_SHAPE},
        "row_wise": bool(covariate.portable),
        "calls_unlisted_functions": state.may_mix_rows,
    }
    if is_crossbasis(covariate.expression):
        stored |= {"lag_knots": None, **state.summaries[LAG_SHAPE]}
    if (spread := state.spread) is not None:
        stored["spread"] = {
            "percentiles": to_stored(list(spread.percentiles)),
            "distinct_values": None if spread.values is None else to_stored(list(spread.values)),
            "compared_least_median_greatest": to_stored(list(spread.compared)),
        }
    return stored


def _may_learn_nothing(call: Node) -> bool:
    return call.function == "poly" and any(part[:2] == ("keyword", "raw") for part in call.parts)


def _checked(value: Any, kind: type[Kind]) -> Kind:
    if type(value) is not kind:
        raise TypeError(f"{str(value)[:80]} is not of type {kind.__name__}")
    return value


def _texts(stored: Any) -> tuple[str, ...]:
    return tuple(_checked(text, str) for text in _checked(stored, list))


def _numbers(stored: Any, dimensions: int = 1) -> Any:
    """A float, or nested lists of floats."""
    if dimensions:
        return [_numbers(each, dimensions - 1) for each in _checked(stored, list)]
    return _checked(from_stored(stored), float)


def _design(state: Mapping[str, Any]) -> Design:
    model, columns = _model(state), _texts(state["columns"])
    by_name = {each["name"]: each for each in state["covariates"]}
    covariates = {name: _covariate(by_name[name], expression) for name, expression in model.covariates.items()}
    offsets = tuple(_covariate(*pair) for pair in zip(state["offsets"], model.offsets, strict=True))
    blocks_of: dict[Term, tuple[Product, ...]] = {}
    room = len(columns)
    for term, stored in zip(model.terms, state["terms"], strict=True):
        blocks_of[term] = tuple(
            tuple((part["covariate"], _checked(part["reduced"], bool)) for part in block) for block in stored["blocks"]
        )
        for block in blocks_of[term]:  # counted before they are named, as a few factors can cross into billions
            width = math.prod(len(covariates[name].names(reduced=reduced)) for name, reduced in block)
            if not 0 < width <= room or not block or not dict(block).keys() <= set(term):
                raise ValueError(f"the columns of {':'.join(term)} are not those that it lists")
            room -= width
    design = assemble(model, covariates, offsets, blocks_of, frozenset(_texts(state["constant_within_strata"])))
    if design.names != columns:
        raise ValueError("its terms do not give the columns that it lists")
    return replace(design, outcome_coding=_coding(state["outcome_levels"])) if "outcome_levels" in state else design


def _model(state: Mapping[str, Any]) -> Model:
    terms = tuple(_texts(term["covariates"]) for term in state["terms"])
    if state["formula"] is None:
        roles = _checked(state["outcome"], str), _texts(state["strata"])
        return replace(array_model(*roles, _texts(state["columns"]), bool(state["offsets"])), terms=terms)
    parsed = parse_formula(state["formula"])
    named = {expression.name: expression for expression in parsed.expressions()}
    used = [covariate["name"] for covariate in state["covariates"]]
    covariates = {name: bare_column(name) if parsed.has_dot and name not in named else named[name] for name in used}
    random = tuple(
        RandomTerms(tuple(map(_texts, bracket["terms"])), _checked(bracket["correlated"], bool))
        for bracket in state["random"]
    )
    if len(random) != len(parsed.bars) or not {term for each in random for term in each.terms} <= set(terms):
        raise ValueError("its random terms are not those of its formula")
    shared = parsed.text, parsed.outcome, parsed.strata, parsed.offsets
    return Model(*shared, terms, covariates, parsed.cluster, random, parsed.group_columns, parsed.absorbed)


def _covariate(stored: Mapping[str, Any], expression: Expression) -> Covariate:
    covariate = Covariate(expression, is_logical=_checked(stored.get("logical", False), bool))
    if expression.code is not None:
        calculation = stored["calculation"]
        portable = _checked(calculation["row_wise"], bool)
        covariate = replace(covariate, state=_learnt_state(calculation, expression), portable=portable)
    if "factor" in stored:
        coding = _coding(stored["factor"])
        suffixes = tuple(f"[{level}]" for level in coding.levels)
        return replace(covariate, coding=coding, suffixes=suffixes, spans_intercept=True)
    if "suffixes" in stored:
        spans = _checked(stored["adds_up_to_one"], bool)
        return replace(covariate, suffixes=_texts(stored["suffixes"]), spans_intercept=spans)
    return covariate


def _coding(stored: Mapping[str, Any]) -> Coding:
    values, labels = (tuple(from_stored(_checked(stored[key], list))) for key in ("values", "labels"))
    if len(values) != len(labels):
        raise ValueError("a factor's values and labels do not pair up")
    if "contrasts" not in stored:
        reference = range(len(values)).index(_checked(stored["reference"], int))
        return treatment_coding(values, labels, reference, is_chosen=_checked(stored["reference_is_chosen"], bool))
    suffixes = _texts(stored["contrast_suffixes"])
    contrasts = np.array(_numbers(stored["contrasts"], 2)).reshape(len(values), len(suffixes))
    return Coding(values, labels, None, contrasts, suffixes)


def _learnt_state(stored: Mapping[str, Any], expression: Expression) -> State:
    """It must be complete, since a call that lacks its part would learn anew from the rows to be predicted."""
    state = State(may_mix_rows=_checked(stored["calls_unlisted_functions"], bool), is_fixed=True)
    for call in calls(expression, LEARNT):
        given = stored["transforms"][spelt(call)]
        state.learnt[spelt(call)] = (
            {} if not given and _may_learn_nothing(call) else _learnt(call.parts[0].value, given)
        )
    for text, summary in stored["summaries"].items():
        value = from_stored(summary)
        state.summaries[text] = np.array(value)[()] if isinstance(value, int | float) else value  # NumPy's has methods
    for call in calls(expression, SUMMARIES):
        if np.ndim(state.summaries[spelt(call)]) > 1:
            raise ValueError(f"{spelt(call)} has too many dimensions")
    if is_crossbasis(expression):
        shape = {key: _numbers(stored[key]) for key in ("lag_knots", "lag_breaks") if stored.get(key) is not None}
        degree = {"lag_degree": _checked(stored["lag_degree"], int)} if "lag_degree" in stored else {}
        state.summaries[LAG_SHAPE] = shape | degree
    if "spread" in stored:
        spread = stored["spread"]
        distinct = None if spread["distinct_values"] is None else tuple(_numbers(spread["distinct_values"]))
        least, median, greatest = _numbers(spread["compared_least_median_greatest"])
        state.spread = Spread(tuple(_numbers(spread["percentiles"])), distinct, (least, median, greatest))
    return state


def _learnt(function: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    learnt: dict[str, Any] = {
        key: None if key == "constraints" and stored[key] is None else _numbers(stored[key], dimensions)
        for key, dimensions in LEARNT[function].items()
    }
    if len(learnt.get("knots", ())) > 2 * MAX_COLUMNS:  # more than any spline has; its basis takes their square
        raise ValueError(f"{function}() has too many knots")
    return {"breaks": np.array(learnt["breaks"])} if function == "cut" else learnt
