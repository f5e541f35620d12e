"""The fraction of cases that is attributable to an exposure, by Bruzzi's formula, over all the exposure's lags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha, is_number
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.inference.contrasts import design_rows
from clogit.inference.curves import exposure_and_reference
from clogit.inference.exposure import Exposure
from clogit.inference.means import MeanErrors, row_weights
from clogit.inference.model import Model
from clogit.messages import listed, shown
from clogit.sample.sample import Sample


def attributable_fraction(
    model: Model, variable: str, reference: Any, counted: Sequence[Any] | None, alpha: float
) -> tuple[float, float, float]:
    """The estimate and its limits. `counted` is the argument `range`."""
    check_alpha(alpha)
    sample, solution = model.solved("attributable")
    exposure, reference = exposure_and_reference(model, variable, reference)
    if exposure.held and not exposure.means_minimum(reference):
        raise DataError(f"Each case keeps its own {listed(exposure.held)}. Give only the value of {variable}.")
    for offset in model.design.offsets:
        if not exposure.columns.keys().isdisjoint(offset.expression.variables):
            raise DataError(
                f"Part of the effect of {variable} is in {offset.expression.name}. Fit without that offset."
            )
    if counted is not None and (isinstance(counted, str | Mapping) or not np.iterable(counted)):
        raise DataError(f"range must be (low, high) or a list of levels, not {shown(counted)}.")
    shares, errors = _shares_of_cases(sample), MeanErrors(sample, solution)
    cases = np.flatnonzero(shares)

    def fraction(minimum: float | None) -> tuple[float, float, float]:
        def placed(value: Any) -> Any:
            return minimum if minimum is not None and exposure.means_minimum(value) else exposure.read(value)

        unexposed = _reference(exposure, placed(reference), sample)
        ends = None if counted is None else list(map(placed, counted))
        return _fraction(
            exposure, _changes(exposure, unexposed, ends, sample, cases), cases, shares[cases], errors, alpha
        )

    estimate, low, high = fraction(None)
    if not any(map(exposure.means_minimum, [reference, *(() if counted is None else counted)])):
        return estimate, low, high
    # The minimum is itself estimated, so take the outermost limits over the values that it could have.
    if np.isnan(minima := exposure.plausible_minima(alpha)).any():
        return estimate, math.nan, math.nan
    ends = [end for end in (() if counted is None else counted) if is_number(end)]
    if ends and counted is not None and any(map(exposure.means_minimum, counted)):  # the range must not turn over
        minima = minima.clip(max=ends[0]) if exposure.means_minimum(next(iter(counted))) else minima.clip(min=ends[0])
    _, lows, highs = np.array([(estimate, low, high), *map(fraction, minima.tolist())]).T
    return estimate, float(lows.min()), float(highs.max())


def _fraction(
    exposure: Exposure, changes: Any, cases: Ints, shares: Floats, errors: MeanErrors, alpha: float
) -> tuple[float, float, float]:
    model = exposure.model
    coefficients, inference, is_moved = model.estimates.coefficients, model.inference, changes != 0
    doubtful = changes[np.flatnonzero(is_moved[:, coefficients.aliased].sum(axis=1))]
    inference.identified(doubtful if isinstance(doubtful, np.ndarray) else doubtful.toarray())
    is_used = is_moved.sum(axis=0) > 0
    is_used[coefficients.aliased] = False
    if not np.isfinite(coefficients.params[is_used]).all():
        ratio = model.options.family.words.ratio
        raise DataError(f'The {ratio}s of {exposure.variable} are not all finite. Refit with method="firth".')
    if not is_used.any():
        return 0.0, 0.0, 0.0
    spared = np.exp(-(changes @ np.where(is_used, coefficients.beta, 0.0)))
    left = float(shares @ spared)  # 1 - fraction, whose logarithm is nearer to normal
    slope = inference.combine(np.where(is_used, -(shares * spared) @ changes / left, 0.0)[None])
    own = errors.by_unit([np.ones(model.estimates.facts.account.rows)], cases, shares * (spared / left - 1))
    limits = errors.table(own, slope, inference, alpha, "wald" if inference.is_profiled(None) else None)[1]
    with np.errstate(over="ignore"):
        high, low = 1 - left * np.exp(limits[0] - slope.estimates)
    return 1 - left, float(low), float(high)


def _shares_of_cases(sample: Sample) -> Floats:
    """(rows,) with every weight applied. Cases in uninformative strata count too."""
    cases = row_weights(sample) * sample.problem.response.y
    return np.asarray(cases / cases.sum())


def _reference(exposure: Exposure, reference: Any, sample: Sample) -> Any:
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
    if exposure.coding is not None or exposure.spread is None:
        levels = exposure.grid()
        if not len(counted) or any(level not in levels for level in counted):
            raise DataError(f"range must list levels of {exposure.variable}, from among {listed(levels)}.")
        return values.isin(list(counted)).to_numpy()
    ends = [(-np.inf, np.inf)[side > 0] if end is None else end for side, end in enumerate(counted)]
    if len(ends) != 2 or not all(is_number(end) or end in (-np.inf, np.inf) for end in ends) or ends[0] > ends[1]:
        raise DataError(f'range must be (low, high), each a number, None or "minimum", not {shown(counted)}.')
    return values.astype(np.float64).between(ends[0], ends[1]).to_numpy()
