"""Mean semi-elasticities, which a panel identifies without its intercepts (Kitazawa, 2012).

In a logit, d log P(y = 1) / dx is (1 - P) times the predictor's slope in x. Each row's 1 - y has the mean 1 - P, so it
can take its place in an average. For counts, d log E y / dx is the slope itself.
"""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.arrays import Floats, Ints
from clogit.errors import DataError, StudyWarning
from clogit.formula.covariates import Covariate, Rows, Values, calculate
from clogit.formula.references import is_constant_within
from clogit.inference.combinations import IntervalMethod, along
from clogit.inference.fitted import FittedModel
from clogit.inference.means import MeanErrors, row_weights
from clogit.io.columns import Column
from clogit.io.labels import COHORT_ROW
from clogit.messages import counted, named
from clogit.sample.sample import Sample

_STEP = 1e-5  # relative, about the cube root of rounding error, which is best for a central difference
_NEAR_ZERO = 1e-3  # of a variable's spread: a smaller value takes the step of one this large
# Doubling the step moves a smooth slope by about the step at most, and halves what a jump contributes.
_SMOOTH = 1e-3
_UNIDENTIFIED = "the strata absorb it, or it is collinear with other terms"
_STEPS = "it is in several terms, and one has levels or jumps, so that it has no one slope. Use compare()"


class _Slope(NamedTuple):
    """The derivative of the design in one quantity. Each array is over the rows kept, or is one value for them all.

    Attributes:
        columns: By position, those of the design that change.
        offset: The offset's.
    """

    columns: Mapping[int, Floats]
    offset: Floats | float = 0.0


def semi_elasticities(fit: FittedModel, alpha: float, method: IntervalMethod) -> pd.DataFrame:
    check_alpha(alpha)
    fit.estimates.options.require("semi_elasticities")
    state = fit.need_rows("semi_elasticities()")
    sample, coefficients, inference = state.sample, fit.estimates.coefficients, fit.inference
    problem, y = sample.problem, sample.problem.response.y
    problem.verify_unchanged()
    _require_a_panel(sample)
    kept, errors = np.flatnonzero(problem.strata.of_row >= 0), MeanErrors(state)
    shares = row_weights(sample)[kept]
    shares /= shares.sum()
    factors = ~y[kept] if y.dtype.kind == "b" else np.ones(len(kept))
    weighted, table, refused = shares * factors, {}, defaultdict(list)

    def mean(values: Floats | float) -> float:
        return float(np.sum(weighted * values))

    for name, slope in _slopes(sample, kept):
        weights = np.zeros((1, len(coefficients.beta)))
        if not isinstance(slope, str):
            weights[0, list(slope.columns)] = [mean(each) for each in slope.columns.values()]
            slope = _UNIDENTIFIED if along(weights, coefficients.aliases).any() else slope
        if isinstance(slope, str):
            table[name] = np.full(4, np.nan)
            refused[slope].append(name)
            continue
        wanted, known = inference.combine(weights), mean(slope.offset)
        value, through_beta = wanted.estimates.item(), wanted.errors.item()
        error, limits = through_beta, inference.limits(wanted, alpha, method)[0]
        if through_beta > 0:
            by_row = factors * sum((coefficients.beta[j] * each for j, each in slope.columns.items()), slope.offset)
            error = errors.of(kept, shares * (by_row - value - known), wanted.weights[0], through_beta)
            limits = value + (limits - value) * error / through_beta  # which keeps a profile interval's shape
        table[name] = np.array([value + known, error, *(limits + known)])
    for reason, names in refused.items():
        warnings.warn(f"There is no semi-elasticity for {named(names)}: {reason}.", StudyWarning, stacklevel=3)
    values = np.reshape(list(table.values()), (-1, 4))
    return pd.DataFrame(values, list(table), ["estimate", "std_error", "conf_low", "conf_high"])


def _require_a_panel(sample: Sample) -> None:
    """Refuse rows that were chosen by their outcome, whose share of cases is the design's and not the population's."""
    source, strata, screened = sample.screened.source, sample.problem.strata, sample.screened
    is_whole = strata.sizes > 0
    if screened.missing is not None:
        codes = screened.labels.codes[screened.missing]
        is_whole[codes[codes >= 0]] = False
    most, account = strata.cases.max(), sample.account
    if source.options.built or (source.table is not None and COHORT_ROW in source.table.columns):
        sign = "these strata were built around their cases"
    elif sample.problem.response.y.dtype.kind != "b":
        return
    elif most <= 1:
        sign = "no stratum has more than one case, as in matched sets or choices"
    elif np.count_nonzero(is_whole) > 1 and strata.cases[is_whole].min() == most:
        sign = f"every complete stratum has {counted(most, 'case')}, as in matched sets"
    else:
        if account.informative_strata + account.strata_lost_to_missing == account.strata:
            warnings.warn(
                "Every stratum has both outcomes. The semi-elasticities are wrong if the rows were sampled by "
                "their outcome, or if units whose outcome never changes were dropped.",
                StudyWarning,
                stacklevel=4,
            )
        return
    raise DataError(
        f"Semi-elasticities need the population's share of cases, but {sign}. Report the coefficients, which are near "
        "the semi-elasticities if the outcome is rare. For choices, use clogit.choice.elasticities. In a panel, keep "
        "the units whose outcome never changes."
    )


def _slopes(sample: Sample, kept: Ints) -> Iterator[tuple[str, _Slope | str]]:
    """By name, in the formula's order, a slope or why there is none.

    A covariate that has its variables to itself, and is one column or a factor, is taken in its own units. Otherwise
    the slope is in each variable, through all the covariates that use it.
    """
    design, rows, strata = sample.design, sample.screened.rows(), sample.problem.strata
    uses = Counter(
        name for each in (*design.covariates.values(), *design.offsets) for name in each.expression.variables
    )
    interacting = {name for term in design.model.terms if len(term) > 1 for name in term}
    factors, done = {factor.term: factor for factor in design.factors}, set()

    @cache
    def values() -> dict[str, Values]:
        return {name: [x[kept] for x in covariate.values(rows)] for name, covariate in design.covariates.items()}

    for name, covariate in design.covariates.items():
        variables, coding = covariate.expression.variables, covariate.coding
        if any(uses[each] > 1 for each in variables) or (coding is None and len(covariate.suffixes) > 1):
            for variable in (each for each in variables if each not in done):
                done.add(variable)
                yield variable, _variable_slope(sample, rows, values(), variable, kept)
        elif name not in interacting and (coding is None or name in factors):
            yield from ((design.names[j], _Slope({j: np.ones(1)})) for j in design.terms[name])
        else:
            base = 0 if coding is None else coding.reference or 0
            steps = {name: 1} if coding is None else {f"{name}[T.{level}]": k for k, level in enumerate(coding.levels)}
            # Without its own term, what is constant within strata shows no alias.
            is_absorbed = name not in design.terms and is_constant_within(covariate.values(rows), strata)
            for label, k in ((label, k) for label, k in steps.items() if k != base):
                ends = ({name: [np.full(len(kept), end)]} for end in (k, base))
                yield label, _UNIDENTIFIED if is_absorbed else _Slope(_changes(sample, values(), *ends))


def _changes(
    sample: Sample, given: Mapping[str, Values], after: Mapping[str, Values], before: Mapping[str, Values]
) -> dict[int, Floats]:
    """What the design's columns gain, when some of the `given` covariates go from `before` to `after`."""
    design = sample.design
    terms = [term for term in design.model.terms if not after.keys().isdisjoint(term)]
    high, low = (design.expand({**given, **end}, 1) for end in (after, before))
    return {j: np.subtract(high[j], low[j], dtype=np.float64) for term in terms for j in design.terms[":".join(term)]}


def _variable_slope(
    sample: Sample, rows: Rows, values: Mapping[str, Values], variable: str, kept: Ints
) -> _Slope | str:
    """By central differences, which stay within the variable's range as a spline may end there.

    `values` are the covariates' in the rows `kept`.
    """
    design, column = sample.design, rows.columns[variable]
    users = {name: each for name, each in design.covariates.items() if variable in each.expression.variables}
    offsets = [each for each in design.offsets if variable in each.expression.variables]
    if is_constant_within([column.values], sample.problem.strata):
        return _UNIDENTIFIED
    if not column.is_numeric or any(
        each.coding or (each.is_logical and each.expression.code) for each in users.values()
    ):
        return _STEPS
    if (missing := column.missing()) is not None and missing[kept].any():
        return "it is missing in some of the rows that were fitted"
    x = column.values[kept].astype(np.float64)
    others = {name: rows.take(name) for each in (*users.values(), *offsets) for name in each.expression.variables}

    def at(covariate: Covariate, moved: Floats) -> Values:
        columns, expression = {**others, variable: Column(moved)}, covariate.expression
        if expression.code is None:
            return [moved]
        calculation = calculate(expression, Rows(columns, None), covariate.state_for_new_data())
        return covariate.values(Rows(columns, None, calculations={expression: calculation}))

    def slope(step: float) -> _Slope:
        steps = np.maximum(step * np.abs(x).clip(_NEAR_ZERO * x.std(), x.std()), np.spacing(np.abs(x)))
        high, low = np.minimum(x + steps, x.max()), np.maximum(x - steps, x.min())
        ends = ({name: at(each, end) for name, each in users.items()} for end in (high, low))
        offset = sum(np.subtract(at(each, high)[0], at(each, low)[0], dtype=np.float64) for each in offsets)
        return _Slope(
            {j: each / (high - low) for j, each in _changes(sample, values, *ends).items()}, offset / (high - low)
        )

    try:
        fine, coarse = slope(_STEP), slope(2 * _STEP)
    except DataError as error:
        return str(error).removesuffix(".")
    pairs = zip([*fine.columns.values(), fine.offset], [*coarse.columns.values(), coarse.offset], strict=True)
    return fine if all(np.abs(a - b).sum() <= _SMOOTH * np.abs(a).sum() for a, b in pairs) else _STEPS
