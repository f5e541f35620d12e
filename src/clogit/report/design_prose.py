"""A study's design and its terms in prose, for the methods paragraph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from clogit.formula.covariates import Covariate
from clogit.formula.expressions import Node, lags_of, spelt
from clogit.formula.lags import LAG_SHAPE, is_crossbasis
from clogit.inference.model import Model
from clogit.messages import counted, joined
from clogit.report.wording import DisplayNames, level_words

_GROUPS = {2: "halves", 3: "thirds", 4: "quarters", 5: "fifths", 10: "tenths"}


def design_sentence(model: Model) -> str:
    """As much as the strata, and a builder's columns, show."""
    study, (least, most) = model.study, model.estimates.facts.account.stratum_size
    up_to = "up to " if least < most else ""
    controls = up_to + counted(most - 1, "control") if model.options.counts is None else "its controls"
    compared = study.control if model.options.family.expands and study.control else study.case
    designs = {
        "case-crossover": "a time-stratified case-crossover study, in which the day of each event was compared with "
        "referent days at the same site in the same calendar month",
        "nested": f"a nested case-control study, in which each case was compared with {controls} from the members of "
        "the cohort who were at risk at the time",
        "matched": f"one of matched sets, in which each case was compared with {controls} in the same set",
        "choice": f"a study of choices, each of one among {up_to}{most:,} alternatives",
        "panel": "a panel, in which each unit's observations were compared only with one another",
        "case series": "a self-controlled case series, in which each person's rate of events in the risk windows was "
        "compared with the same person's rate at other times",
        "stratified": f"stratified, so that {compared[1]} were compared only within their own stratum",
    }
    return f"The design was {designs[study.kind]}."


def term_sentences(model: Model, labels: DisplayNames) -> dict[str, tuple[str, str]]:
    """For each term that is a spline, quantiles or a crossbasis of one column: that column's label, and a sentence."""
    found = {}
    for term, covariate in model.design.covariates.items():
        if (code := covariate.expression.code) is None or term not in model.design.terms:
            continue
        basis = code.parts[1] if is_crossbasis(covariate.expression) else code
        column = basis.parts[1] if basis.function and len(basis.parts) > 1 else basis
        shape = _shape(basis, covariate)
        if column.kind == "column" and shape:
            name, lags = labels.variable(column.value), _lags(code, covariate) if basis is not code else ""
            found[term] = name, f"We modelled {name} {shape}{lags}."
    return found


def _shape(basis: Node, covariate: Covariate) -> str | None:
    learnt: dict[str, Any] = {} if covariate.state is None else covariate.state.learnt.get(spelt(basis), {})
    if basis.kind == "column":
        return "as linear"
    if basis.function == "rcs":
        return f"by a restricted cubic spline with knots at {_numbers(learnt['knots'])}"
    if basis.function == "ns":
        low, *inner, high = learnt["knots"]
        knots = f"{'knots' if len(inner) > 1 else 'a knot'} at {_numbers(inner)} and " if inner else ""
        return f"by a natural cubic spline with {knots}boundary knots at {_numbers([low, high])}"
    if basis.function == "quantiles":
        count = len(learnt["medians"])
        among = [node.value for node in basis.walk() if node.kind == "constant" and node.value in ("cases", "controls")]
        whose = f" among the {among[0]}" if among else ""
        groups = _GROUPS.get(count, f"{count} equal groups")
        return f"in {groups} of its distribution{whose}, cut at {_numbers(learnt['cut_points'])}"
    return None


def _lags(crossbasis: Node, covariate: Covariate) -> str:
    assert covariate.state is not None
    lags = lags_of(crossbasis)
    over = f", in a distributed lag model over lags {lags[0]} to {lags[-1]}."
    match covariate.state.summaries[LAG_SHAPE]:
        case {"lag_knots": []} | {"lag_degree": 1}:
            shape = "followed a straight line"
        case {"lag_breaks": []} | {"lag_degree": 0}:
            shape = "was constant"
        case {"lag_knots": knots}:
            shape = f"followed a natural cubic spline with {counted(len(knots), 'knot')}, at {_numbers(knots)}"
        case {"lag_breaks": starts}:
            shape = f"was constant within bands that started at lags {_numbers([lags[0], *starts])}"
        case {"lag_degree": degree}:
            shape = f"followed a polynomial of degree {degree}"
        case _:
            return f"{over} Each lag had its own coefficients"
    return f"{over} Over the lags, its effect {shape}"


def _numbers(values: Iterable[float]) -> str:
    return joined([level_words(float(f"{value:.4g}")) for value in values])
