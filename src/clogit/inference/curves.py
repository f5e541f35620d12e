"""The ratio along one variable: over all its lags or at each, and against a given value or the curve's minimum."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import Seed, check_alpha, generator
from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.formula.transforms import FEW_VALUES
from clogit.inference.combinations import IntervalMethod
from clogit.inference.exposure import POINTS, Exposure, is_number
from clogit.inference.model import Model

_PROFILED_POINTS = 41  # a profile interval refits the model at each point


def exposure_and_reference(model: Model, variable: str, reference: Any) -> tuple[Exposure, Any]:
    """Read a reference that is one value, or a dict that also holds those of other variables."""
    held = dict(reference) if isinstance(reference, Mapping | pd.Series) else {str(variable): reference}
    if not all(map(pd.api.types.is_scalar, held.values())):
        raise DataError(f"reference must be one value of {variable}, or a dict with one value for each variable.")
    reference = held.pop(str(variable), None)
    exposure = Exposure(model, variable, held)
    exposure.held = {name: Exposure(model, name).read(value) for name, value in held.items()}
    return exposure, reference


def curve_table(
    exposure: Exposure,
    reference: Any,
    at: Any,
    lag: int | Iterable[int] | None,
    alpha: float,
    method: IntervalMethod,
    seed: Seed = 0,
    over: tuple[int, int] | None = None,
) -> pd.DataFrame:
    check_alpha(alpha)
    inference, limits, rng = exposure.model.inference, {}, generator(seed)
    if lag is not None and over is not None:
        raise DataError("lag= changes one lag at a time, and over= changes several together. Keep one of them.")
    lags = None if lag is None else exposure.checked_lags(lag)
    span = None if over is None else exposure.checked_span(over)
    if exposure.means_minimum(reference):
        limits = dict(zip(("reference_low", "reference_high"), exposure.minimum_limits(alpha, rng), strict=True))
    points = _PROFILED_POINTS if inference.is_profiled(method) else POINTS
    where, reference, weights = _comparisons(exposure, reference, at, points, lags, span)
    table = inference.table(inference.combine(weights), alpha, method)
    return pd.DataFrame({**where, **table, "reference": reference, **limits})


def surface_table(exposure: Exposure, reference: Any, at: Any, lags: list[int]) -> pd.DataFrame:
    """The estimates alone, at each lag. Under clusters their thousands of intervals would take far longer."""
    where, reference, weights = _comparisons(exposure, reference, at, POINTS, exposure.checked_lags(lags), None)
    return pd.DataFrame({**where, "estimate": exposure.model.inference.values(weights)[1], "reference": reference})


def _comparisons(
    exposure: Exposure, reference: Any, at: Any, points: int, lags: list[int] | None, over: range | None
) -> tuple[dict[str, list[Any]], Any, Floats]:
    """The columns value and lag, the reference's value, and each row's weights."""
    reference = exposure.default_reference() if reference is None else exposure.read(reference)
    if at is None:
        values = exposure.grid(points)
        if len(values) > FEW_VALUES and is_number(pd.Series([*values, reference])):
            values = sorted({*values, reference})
    elif np.ndim(at) > 1 or not len(values := list(map(exposure.read, pd.Series(at).tolist()))):
        raise DataError(f"Give a list of the values of {exposure.variable} to show, or leave it out.")
    where = (
        {"value": values} if lags is None else {"value": [x for x in values for _ in lags], "lag": lags * len(values)}
    )
    weights, design = exposure.weights(values, reference, lags, over), exposure.design
    if design.outcomes:
        outcome = [name for name in design.equations for _ in weights]
        where = {"outcome": outcome, **{name: each * len(design.equations) for name, each in where.items()}}
    return where, reference, design.for_each_outcome(weights)
