"""The fraction of cases that is attributable to an exposure, by Bruzzi's formula, over all the exposure's lags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha, is_number
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.inference.contrasts import design_rows
from clogit.inference.curves import Exposure, exposure_and_reference
from clogit.inference.fitted import FittedModel
from clogit.inference.means import MeanErrors, row_weights
from clogit.inference.variance import critical_values
from clogit.messages import listed, shown
from clogit.sample.sample import Sample


def attributable_fraction(
    fit: FittedModel, variable: str, reference: Any, counted: Sequence[Any] | None, alpha: float
) -> tuple[float, float, float]:
    """The estimate and its limits. `counted` is the argument `range`."""
    check_alpha(alpha)
    fit.estimates.options.require("attributable")
    exposure, reference = exposure_and_reference(fit, variable, reference)
    state = fit.need_rows("attributable_fraction()")
    sample, inference = state.sample, fit.inference
    sample.problem.verify_unchanged()
    if exposure.held and not exposure.means_minimum(reference):
        raise DataError(f"Each case keeps its own {listed(exposure.held)}. Give only the value of {variable}.")
    for offset in fit.design.offsets:
        if not exposure.columns.keys().isdisjoint(offset.expression.variables):
            raise DataError(
                f"Part of the effect of {variable} is in {offset.expression.name}. Fit without that offset."
            )
    shares = _shares_of_cases(sample)
    cases = np.flatnonzero(shares)
    shares, changes = shares[cases], _changes(exposure, _reference(exposure, reference, sample), counted, sample, cases)
    aliased, is_moved = fit.estimates.coefficients.aliased, changes != 0
    doubtful = changes[np.flatnonzero(is_moved[:, aliased].sum(axis=1))]
    inference.identified(doubtful if isinstance(doubtful, np.ndarray) else doubtful.toarray())
    is_used = is_moved.sum(axis=0) > 0
    is_used[aliased] = False
    if not np.isfinite(fit.estimates.coefficients.params[is_used]).all():
        raise DataError(f'The {fit.words.ratio}s of {variable} are not all finite. Refit with method="firth".')
    if not is_used.any():
        return 0.0, 0.0, 0.0
    spared = np.exp(-(changes @ np.where(is_used, fit.estimates.coefficients.beta, 0.0)))
    left = float(shares @ spared)  # 1 - fraction, whose logarithm is nearer to normal
    slope = inference.combine(np.where(is_used, -(shares * spared) @ changes / left, 0.0)[None])
    errors = MeanErrors(state)
    own = errors.by_unit([np.ones(sample.problem.rows)], cases, shares * (spared / left - 1))
    error = errors.of(own, slope.weights, slope.errors).item()
    margin = critical_values(alpha, slope.df).item() * error
    with np.errstate(over="ignore"):
        return 1 - left, float(1 - left * np.exp(margin)), float(1 - left * np.exp(-margin))


def _shares_of_cases(sample: Sample) -> Floats:
    """(rows,) with every weight applied. Cases in uninformative strata count too."""
    cases = row_weights(sample) * sample.problem.response.y
    return np.asarray(cases / cases.sum())


def _reference(exposure: Exposure, reference: Any, sample: Sample) -> Any:
    if exposure.means_minimum(reference):
        return exposure.minimum
    if reference is not None:
        if exposure.coding is not None and reference not in exposure.coding.values:
            raise DataError(f"reference must be a level of {exposure.variable}: {listed(exposure.coding.values)}.")
        return exposure.checked([reference])[0]
    if exposure.coding is not None or exposure.spread is None:
        return exposure.default_reference()
    if exposure.spread.values == (0, 1):
        return 0
    grouped, *others = exposure.covariates.values()
    coding = grouped.coding if not others and grouped.expression.variables == (exposure.variable,) else None
    if coding is not None and coding.reference is not None:  # any value in the reference group will do
        [codes] = grouped.values(sample.screened.rows())
        row = np.argmax((codes == coding.reference) & (sample.problem.strata.of_row >= 0))
        return sample.variable(exposure.variable).iloc[row]
    raise DataError(
        f"The fraction depends on the value of {exposure.variable} that counts as unexposed. Give it as reference=, "
        'or give reference="minimum".'
    )


def _changes(exposure: Exposure, reference: Any, counted: Sequence[Any] | None, sample: Sample, cases: Ints) -> Any:
    """(cases, p) each case's row of the design, less that with its counted exposures moved to the reference."""
    design, source = sample.design, sample.screened.source.variables
    terms = [term for term in design.model.terms if not exposure.covariates.keys().isdisjoint(term)]
    names = {variable for term in terms for name in term for variable in design.covariates[name].expression.variables}
    actual = {name: pd.Series(source[name].take(cases).to_pandas()) for name in names}
    moved = dict(actual)
    for name in exposure.columns:
        values = actual[name]
        is_moved = _is_counted(exposure, values, counted)
        if values.dtype.kind in "iuf" and is_number(reference):
            moved[name] = values.astype(np.float64).mask(is_moved, reference)
        else:
            moved[name] = pd.Series(np.where(is_moved, np.array(reference, object), values.to_numpy(object)).tolist())
    before, after = (design_rows(design, each, len(cases), may_be_sparse=True) for each in (actual, moved))
    return before - after


def _is_counted(exposure: Exposure, values: pd.Series, counted: Sequence[Any] | None) -> Bools:
    if counted is None:
        return np.ones(len(values), np.bool_)
    if isinstance(counted, str | Mapping) or not np.iterable(counted):
        raise DataError(f"range must be (low, high) or a list of levels, not {shown(counted)}.")
    if exposure.coding is not None or exposure.spread is None:
        levels = exposure.grid()
        if not len(counted) or any(level not in levels for level in counted):
            raise DataError(f"range must list levels of {exposure.variable}, from among {listed(levels)}.")
        return values.isin(list(counted)).to_numpy()
    ends = [exposure.minimum if exposure.means_minimum(end) else end for end in counted]
    ends = [(-np.inf, np.inf)[side > 0] if end is None else end for side, end in enumerate(ends)]
    if len(ends) != 2 or not all(is_number(end) or end in (-np.inf, np.inf) for end in ends) or ends[0] > ends[1]:
        raise DataError(f'range must be (low, high), each a number, None or "minimum", not {shown(counted)}.')
    return values.astype(np.float64).between(ends[0], ends[1]).to_numpy()
