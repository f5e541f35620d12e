"""Tests of an exposure's shape: a trend across its categories, and a curve against a straight line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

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
from clogit.inference.combinations import Inference, TestMethod
from clogit.inference.curves import Exposure
from clogit.inference.estimates import estimate
from clogit.inference.fitted import FittedModel
from clogit.inference.hypotheses import identified_part
from clogit.inference.variance import Test
from clogit.io.columns import Column
from clogit.messages import listed, not_in_model
from clogit.sample.sample import Sample

_STRAIGHT = 1e-9  # what is left of a column of length 1 beside a line, if it is only rounding error


def _refuse_interactions(fit: FittedModel, covariates: Sequence[str], test: str) -> None:
    for term in fit.design.model.terms:
        if len(term) > 1 and not set(term).isdisjoint(covariates):
            raise DataError(f"Through {':'.join(term)} there is no one {test} to test. Fit without that interaction.")


def trend_test(fit: FittedModel, variable: str, method: TestMethod, scores: Sequence[float] | None) -> Test:
    inference = trend_refit(fit, variable, scores)
    slope = np.eye(len(inference.estimates.names))[-1:]
    return inference.test(inference.identified(slope), np.zeros(1), method)


def trend_refit(fit: FittedModel, variable: str, scores: Sequence[float] | None = None) -> Inference:
    """The fit to the same rows with a factor's scores in its place. Their slope is the last coefficient."""
    design = fit.design
    if not (terms := terms_named(design, variable)) and variable not in design.variables:
        raise not_in_model(variable, "variable", [*design.variables, *design.terms])
    if len(factors := [each for each in design.factors if each.term in terms]) != 1:
        raise DataError(
            f"A test for trend needs {variable} as one factor with a reference level, such as quantiles({variable}, 4) "
            f"or C({variable}). For a number, the test is its coefficient's."
        )
    [factor] = factors
    _refuse_interactions(fit, [factor.term], "trend")
    sample = fit.need_rows("trend_test()").sample
    problem, options = sample.problem, sample.options
    problem.verify_unchanged()
    given = _default_scores(sample, factor) if scores is None else scores
    if np.shape(given) != (len(factor.levels),) or not all(map(is_number, given)) or len(set(given)) < 2:
        raise DataError(f"scores must be a number for each of {listed(factor.levels)}, and not all the same.")
    steps, own = np.array(given, np.float64), design.terms[factor.term]
    steps = np.delete(steps - steps[factor.positions.index(None)], factor.positions.index(None))
    column = weighted_sum(problem.only(own).columns, steps, None, problem.rows)
    others = problem.only(j for j in range(len(design.names)) if j not in own)
    trend = others.with_more([column], [f"the trend in {variable}"])
    return Inference(*estimate(trend, options, sample.account, sample.clusters, options.thread_count))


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


def nonlinearity_test(fit: FittedModel, variable: str, method: TestMethod) -> Test:
    """The hypothesis is that nothing is left of the curve, at any lag, once a line is taken out."""
    exposure = Exposure(fit, variable)
    _refuse_interactions(fit, list(exposure.covariates), "curve")
    values = exposure.grid()
    if not all(map(is_number, values)):
        raise DataError(f"{variable} is not numbers, so it has no straight line to test against.")
    is_crossed = any(is_crossbasis(each.expression) for each in exposure.covariates.values())
    by_lag = is_crossed or (len(exposure.columns) > 1 and all(len(each) == 1 for each in exposure.columns.values()))
    weights = exposure.weights(values, values[0], exposure.lags if by_lag else None)
    lengths = np.linalg.norm(weights, axis=0)
    lengths[lengths == 0] = 1
    curves = (weights / lengths).reshape(len(values), -1)
    x = _abscissa(exposure, np.array(values, np.float64))
    line = np.linalg.qr(np.column_stack([np.ones(len(x)), x - x.mean()]))[0]
    bends = _row_space((curves - line @ (line.T @ curves)).reshape(weights.shape))
    if not len(bends):
        raise DataError(f"{variable} enters the model as a straight line. Fit a curve, such as rcs({variable}, 4).")
    if len(bends) == len(_row_space(weights / lengths)):
        raise DataError(
            f"No straight line in {variable} is a special case of this model, so there is nothing to test against. "
            f"Fit a spline, such as rcs({variable}, 4), or add {variable} itself."
        )
    constraints = identified_part(fit.estimates.coefficients, bends * lengths)
    return fit.inference.test(constraints, np.zeros(len(constraints)), method)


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
