"""The tests that a table prints under a term: for a trend across its categories, or of its curve."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from clogit.errors import DataError
from clogit.inference.combinations import IntervalMethod, TestMethod
from clogit.inference.effects import Effect
from clogit.inference.model import Model
from clogit.inference.trends import curve_test, nonlinearity_test, ordered_scores, trend_test
from clogit.report.wording import likelihood_ratio


class ShapeTest(NamedTuple):
    """A test under a term.

    Attributes:
        name: Such as "p for trend".
        p_value: None if there is no such test.
        remark: For the footnote: the kind of test, or why there is none.
    """

    name: str
    p_value: float | None
    remark: str


def shape_tests(model: Model, effect: Effect, method: IntervalMethod) -> list[ShapeTest]:
    """Those of the term or curve that has this effect."""
    design, found = model.design, []
    if effect.exposure is not None or (effect.kind == "basis" and effect.term in design.covariates):
        variable = (
            effect.exposure.variable if effect.exposure else design.covariates[effect.term].expression.variables[0]
        )
        tests = {
            "p overall": partial(curve_test, model, variable),
            "p for nonlinearity": partial(nonlinearity_test, model, variable),
        }
        if effect.exposure is not None and effect.exposure.condition:
            del tests["p for nonlinearity"]
        how = ""
    elif (
        factor := next((each for each in design.factors if each.term == effect.term and len(each.levels) > 2), None)
    ) and (scores := ordered_scores(model, factor)):
        tests, how = {"p for trend": partial(trend_test, model, effect.term, scores=None)}, f", by {scores}"
    else:
        return []
    if model.inference.is_withheld(method):
        return []
    estimates = model.estimates
    can_refit = estimates.has_likelihood if method == "profile" else estimates.prefers_likelihood and method is None
    kind: TestMethod = "lr" if can_refit and "dask" not in model.options.features else "wald"
    for name, test in tests.items():
        try:
            p_value = test(method=kind).p_value
        except DataError as error:
            found.append(ShapeTest(name, None, f"No {name}: {error}"))
        else:
            found.append(
                ShapeTest(name, p_value, f"{name}: {likelihood_ratio(model) if kind == 'lr' else 'Wald'} test{how}.")
            )
    return found
