"""Tests of a term: as a whole, for a trend across its categories, and of a curve against a straight line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import is_number
from clogit.arrays import Floats
from clogit.engine.columns import weighted_sum
from clogit.errors import DataError
from clogit.formula.covariates import Covariate
from clogit.formula.design import Factor
from clogit.formula.evaluation import calls, evaluate
from clogit.formula.expressions import Node, expression_of
from clogit.formula.lags import is_crossbasis
from clogit.formula.names import terms_named
from clogit.formula.operators import numbers
from clogit.formula.transforms import SPLINES, quantiles_of
from clogit.inference.combinations import TestMethod
from clogit.inference.exposure import Exposure, spanning_rows
from clogit.inference.hypotheses import identified_part, term_constraints
from clogit.inference.model import Model
from clogit.inference.variance import Test
from clogit.io.columns import Column
from clogit.messages import listed, not_in_model
from clogit.sample.matching import places_among
from clogit.sample.sample import Sample

_STRAIGHT = 1e-9  # what is left of a column of length 1 beside a line, if it is only rounding error


def _refuse_interactions(model: Model, covariates: Sequence[str], test: str) -> None:
    for term in model.design.model.terms:
        if len(term) > 1 and not set(term).isdisjoint(covariates):
            raise DataError(f"Through {':'.join(term)} there is no one {test} to test. Fit without that interaction.")


def term_test(model: Model, term: str, method: TestMethod) -> Test:
    """That a term can be left out."""
    return _test_of_columns(model, term, model.design.terms[term], method)


def curve_test(model: Model, variable: str, method: TestMethod) -> Test:
    """That all the terms which read a variable, or its lags, can be left out."""
    spans = model.design.blocks_with(Exposure(model, variable).covariates).values()
    return _test_of_columns(model, f"the curve of {variable}", [j for span in spans for j in span], method)


def _test_of_columns(model: Model, name: str, columns: Sequence[int], method: TestMethod) -> Test:
    inference, coefficients = model.inference, model.estimates.coefficients
    return inference.recall_test(
        name, method, lambda: inference.test(term_constraints(coefficients, model.design.places(columns)), None, method)
    )


def trend_test(model: Model, variable: str, method: TestMethod, scores: Any) -> Test:
    """The test of one slope in a factor's scores, refitted in the factor's place."""
    design = model.design
    model.options.require("trend")
    if not (terms := terms_named(design, variable)) and variable not in design.variables:
        raise not_in_model(variable, "variable", [*design.variables, *design.terms])
    if len(factors := [each for each in design.factors if each.term in terms]) != 1:
        raise DataError(
            f"A test for trend needs {variable} as one factor with a reference level, such as quantiles({variable}, 4) "
            f"or C({variable}). For a number, the test is its coefficient's."
        )
    [factor] = factors
    _refuse_interactions(model, [factor.term], "trend")
    given = None if scores is None else _by_level(scores, factor)

    def with_scores(sample: Sample) -> Sample:
        steps, own = (
            np.array(_default_scores(sample, factor) if given is None else given, float),
            design.terms[factor.term],
        )
        steps = np.delete(steps - steps[factor.positions.index(None)], factor.positions.index(None))
        column = weighted_sum(sample.problem.only(own).columns, steps, None, sample.problem.rows)
        others = sample.problem.only(j for j in range(len(design.names)) if j not in own)
        return replace(sample, problem=others.with_more([column], [f"the trend in {variable}"]))

    def compute() -> Test:
        inference = model.refit("trend", with_scores)
        width = len(inference.estimates.names) // len(design.equations)
        return inference.test(
            inference.identified(inference.terms(slice(width - 1, None, width)).weights), None, method
        )

    return model.inference.recall_test(f"a trend in {factor.term}{'' if given is None else given}", method, compute)


def _by_level(scores: Any, factor: Factor) -> list[float]:
    """Scores in the levels' order. Those of a dict, or of a Series with an index of its own, go by their keys."""
    is_keyed = isinstance(scores, Mapping) or (isinstance(scores, pd.Series) and not _is_by_position(scores, factor))
    if is_keyed:
        scores = pd.Series(scores)
        places = places_among(pd.Index(factor.levels, tupleize_cols=False), scores.index)
        scores = scores.to_numpy()[places] if (places >= 0).all() else ()
    if np.shape(scores) != (len(factor.levels),) or not all(map(is_number, scores)) or len(set(scores)) < 2:
        raise DataError(f"scores must be a number for each of {listed(factor.levels)}, and not all the same.")
    return list(map(float, scores))


def _is_by_position(scores: pd.Series, factor: Factor) -> bool:
    return isinstance(scores.index, pd.RangeIndex) and set(scores.index) != set(factor.levels)


def ordered_scores(model: Model, factor: Factor) -> str:
    """What a table's test for trend would go by. Empty unless the levels run from low to high.

    C(x) may hold mere codes, and an unordered categorical, such as a case series' windows, only lists its levels.
    """
    if factor.medians is not None or calls(model.design.covariates[factor.term].expression, ["cut"]):
        return "the categories' medians"

    def is_ordered() -> bool:
        sample = model.template.sample
        return sample is not None and sample.screened.source.variables[factor.variable].is_ordinal

    return (
        "the levels in order" if model.template.inference.recall(f"order of {factor.term}", is_ordered).item() else ""
    )


def _default_scores(sample: Sample, factor: Factor) -> Sequence[float]:
    covariate = sample.design.covariates[factor.term]
    assert covariate.coding is not None
    if factor.medians is not None:
        return factor.medians
    if cuts := calls(covariate.expression, ["cut"]):
        return _medians(sample, covariate, cuts[0])
    if all(map(is_number, covariate.coding.values)):
        return covariate.coding.values
    code = covariate.expression.code
    lists_levels = code is not None and any(node.kind == "keyword" and node.value == "levels" for node in code.walk())
    if len(factor.levels) == 2 or lists_levels or _is_ordered(sample.variable(factor.variable)):
        return range(len(factor.levels))
    raise DataError(
        f"The levels of {factor.term} have no known order. Give scores=, with a number for each of "
        f"{listed(factor.levels)}."
    )


def _is_ordered(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.cat.ordered)


def _argument(covariate: Covariate, call: Node, columns: Mapping[str, Column]) -> Floats:
    """What a transform is applied to, for these values of its variables."""
    named = [part.parts[0] for part in call.parts if part.kind == "keyword" and part.value == "x"]
    inner = replace(covariate.expression, code=(named or call.parts[1:])[0])
    return np.asarray(numbers(evaluate(inner, columns, covariate.state_for_new_data()), to_float=True))


def _medians(sample: Sample, covariate: Covariate, cut: Node) -> list[float]:
    """Of what was cut, at each level, in the rows that were kept."""
    rows, of_row = sample.screened.rows(), sample.problem.strata.of_row
    x, [codes] = _argument(covariate, cut, rows.columns), covariate.values(rows)
    individuals = sample.screened.weights.individuals(of_row)
    members = [(codes == level) & (of_row >= 0) for level in range(len(covariate.suffixes))]
    half = np.array([0.5])
    return [quantiles_of(x[each], None if individuals is None else individuals[each], half).item() for each in members]


def nonlinearity_test(model: Model, variable: str, method: TestMethod) -> Test:
    exposure, inference = Exposure(model, variable), model.inference
    return inference.recall_test(
        f"a straight line in {exposure.variable}", method, lambda: inference.test(_bends(exposure), None, method)
    )


def _bends(exposure: Exposure) -> Floats:
    """The constraints that leave nothing of the curve, at any lag, once a line is taken out."""
    model, variable = exposure.model, exposure.variable
    _refuse_interactions(model, list(exposure.covariates), "curve")
    values = exposure.grid()
    if not all(map(is_number, values)):
        raise DataError(f"{variable} is not numbers, so it has no straight line to test against.")
    x = _abscissa(exposure, np.array(values, np.float64))
    are_crossed = [is_crossbasis(each.expression) for each in exposure.covariates.values()]
    if all(are_crossed):  # every lag has the shapes of the cumulative curve, which a few values determine
        kept = spanning_rows(np.column_stack([np.ones(len(x)), x - x.mean(), exposure.weights(values, values[0])]))
        values, x = [values[k] for k in kept], x[kept]
    by_lag = any(are_crossed) or (
        len(exposure.columns) > 1 and all(len(each) == 1 for each in exposure.columns.values())
    )
    weights = exposure.weights(values, values[0], exposure.spanning_lags() if by_lag else None)
    lengths = np.linalg.norm(weights, axis=0)
    lengths[lengths == 0] = 1
    curves = (weights / lengths).reshape(len(values), -1)
    line = np.linalg.qr(np.column_stack([np.ones(len(x)), x - x.mean()]))[0]
    bends = _row_space((curves - line @ (line.T @ curves)).reshape(weights.shape))
    if not len(bends):
        raise DataError(f"{variable} enters the model as a straight line. Fit a curve, such as rcs({variable}, 4).")
    if len(bends) == len(_row_space(weights / lengths)):
        raise DataError(
            f"No straight line in {variable} is a special case of this model, so there is nothing to test against. "
            f"Fit a spline, such as rcs({variable}, 4), or add {variable} itself."
        )
    return identified_part(model.estimates.coefficients, model.design.for_each_outcome(bends * lengths))


def _abscissa(exposure: Exposure, values: Floats) -> Floats:
    """What the line is straight in: the argument of the variable's spline, or else the variable."""
    for covariate in exposure.covariates.values():
        for spline in calls(covariate.expression, SPLINES):
            columns = dict.fromkeys(expression_of(spline).variables, Column(values))
            return _argument(covariate, spline, columns)
    return values


def _row_space(matrix: Floats) -> Floats:
    _, sizes, rows = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(np.where(matrix.any(axis=0), rows[sizes > _STRAIGHT], 0.0))
