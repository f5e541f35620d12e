"""The fraction of cases that is attributable to an exposure, by Bruzzi's formula, over all the exposure's lags."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha, is_number
from clogit.arrays import Bools, Floats, Ints
from clogit.errors import DataError
from clogit.inference.combinations import IntervalMethod
from clogit.inference.contrasts import design_rows
from clogit.inference.curves import exposure_and_reference
from clogit.inference.exposure import Exposure
from clogit.inference.means import MeanErrors, row_weights
from clogit.inference.model import Model
from clogit.io.frames import own_name
from clogit.messages import as_typed, at_row, listed, shown
from clogit.sample.grouping import column_by
from clogit.sample.sample import Sample

_COLUMNS = ["estimate", "conf_low", "conf_high", "number", "number_low", "number_high"]
_HELD_VALUES = 2**22  # units times groups whose influences are held at once


def attributable_fraction(
    model: Model, variable: str, reference: Any, counted: Sequence[Any] | None, by: Any, alpha: float
) -> pd.DataFrame:
    """The fraction and the number, each with its limits, in a row for each group. `counted` is the argument `range`."""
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
    cases, errors = _cases(sample, by), MeanErrors(sample, solution)

    def fraction(minimum: float | None) -> Floats:
        def placed(value: Any) -> Any:
            return minimum if minimum is not None and exposure.means_minimum(value) else exposure.read(value)

        unexposed = _reference(exposure, placed(reference), sample)
        ends = None if counted is None else list(map(placed, counted))
        return _fractions(
            model, variable, _changes(exposure, unexposed, ends, sample, cases.rows), cases, errors, alpha
        )

    found = fraction(None)
    if any(map(exposure.means_minimum, [reference, *(() if counted is None else counted)])):
        # The minimum is itself estimated, so take the outermost limits over the values that it could have.
        minima = _plausible_minima(exposure, () if counted is None else counted, alpha)
        each = np.array([found, *(found * np.nan if math.isnan(x) else fraction(x) for x in minima.tolist())])
        found[:, 1], found[:, 2] = each[..., 1].min(axis=0), each[..., 2].max(axis=0)
    # Sampling weights have no scale, so they give no number of cases.
    numbers = found * (cases.totals[:, None] if sample.options.survey is None else np.nan)
    return pd.DataFrame(np.hstack([found, numbers]), cases.labels, _COLUMNS)


def _plausible_minima(exposure: Exposure, counted: Sequence[Any], alpha: float) -> Floats:
    minima, ends = exposure.plausible_minima(alpha), [end for end in counted if is_number(end)]
    if ends and any(map(exposure.means_minimum, counted)):  # the range must not turn over
        return minima.clip(max=ends[0]) if exposure.means_minimum(next(iter(counted))) else minima.clip(min=ends[0])
    return minima


class _Cases(NamedTuple):
    """The rows that have a case, in uninformative strata too, with every weight applied.

    Attributes:
        rows: In order of their groups.
        starts: (groups + 1,) where each group starts among them.
        shares: Each one's share of its group's cases.
        totals: (groups,) the cases.
        labels: The groups' labels.
    """

    rows: Ints
    starts: Ints
    shares: Floats
    totals: Floats
    labels: pd.Index[Any]


def _cases(sample: Sample, by: Any) -> _Cases:
    weights = row_weights(sample) * sample.problem.response.y
    rows = np.flatnonzero(weights)
    groups, labels = np.zeros(len(rows), np.intp), pd.Index([0])
    if by is not None:
        name, column = by if isinstance(by, str) else own_name(by, "group"), column_by(sample, by).take(rows)
        if (gaps := column.missing()) is not None and gaps.any():
            raise DataError(
                f"{name!r} is missing in {at_row(rows[gaps.argmax()])}, which has a case. Give such rows a label of "
                "their own, so that the groups' numbers add up to the whole."
            )
        groups, values = pd.factorize(pd.Series(column.to_pandas()), sort=True)
        order, labels = np.argsort(groups, kind="stable"), pd.Index(list(map(as_typed, values.tolist())), name=name)
        rows, groups = rows[order], groups[order]
    totals = np.asarray(np.bincount(groups, weights[rows]), np.float64)
    return _Cases(rows, groups.searchsorted(np.arange(len(labels) + 1)), weights[rows] / totals[groups], totals, labels)


def _fractions(model: Model, variable: str, changes: Any, cases: _Cases, errors: MeanErrors, alpha: float) -> Floats:
    """(groups, 3) the estimates and their limits."""
    from scipy.sparse import csr_array  # most fits never need it

    coefficients, inference, is_moved = model.estimates.coefficients, model.inference, changes != 0
    doubtful = changes[np.flatnonzero(is_moved[:, coefficients.aliased].sum(axis=1))]
    inference.identified(doubtful if isinstance(doubtful, np.ndarray) else doubtful.toarray())
    is_used = is_moved.sum(axis=0) > 0
    is_used[coefficients.aliased] = False
    if not np.isfinite(coefficients.params[is_used]).all():
        ratio = model.options.family.words.ratio
        raise DataError(f'The {ratio}s of {variable} are not all finite. Refit with method="firth".')
    spared, sizes = np.exp(-(changes @ np.where(is_used, coefficients.beta, 0.0))), np.diff(cases.starts)

    def by_group(values: Floats) -> Any:
        return csr_array((values, np.arange(len(values)), cases.starts))

    left = 1 + by_group(cases.shares) @ (spared - 1)  # 1 - fraction, whose logarithm is nearer to normal
    parts = cases.shares * spared / left.repeat(sizes)
    slopes = -by_group(parts) @ changes
    slopes = np.where(is_used, slopes if isinstance(slopes, np.ndarray) else slopes.toarray(), 0.0)
    own = by_group(parts - cases.shares) @ errors.units_of(cases.rows)
    reach, varying = np.zeros((len(left), 2)), np.flatnonzero(slopes.any(axis=1))
    for start in range(0, len(varying), step := max(_HELD_VALUES // own.shape[1], 1)):
        slope = inference.combine(slopes[some := varying[start : start + step]])
        method: IntervalMethod = "wald" if inference.is_profiled(None) else None
        reach[some] = errors.table(own[some].toarray().T, slope, inference, alpha, method)[1] - slope.estimates[:, None]
    with np.errstate(over="ignore"):
        return np.column_stack([1 - left, 1 - left[:, None] * np.exp(reach[:, ::-1])])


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
        is_moved = is_counted(exposure, values, counted)
        if values.dtype.kind in "iuf" and is_number(reference):
            moved[name] = values.astype(np.float64).mask(is_moved, reference)
        else:
            moved[name] = pd.Series(np.where(is_moved, np.array(reference, object), values.to_numpy(object)).tolist())
    before, after = (design_rows(design, each, len(cases), may_be_sparse=True) for each in (actual, moved))
    return before - after


def is_counted(exposure: Exposure, values: pd.Series, counted: Sequence[Any] | None) -> Bools:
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
