"""How a study's cases are spread over one variable's values: all that a cumulative curve needs to attribute them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError
from clogit.inference.exposure import Exposure
from clogit.inference.means import row_weights

_BINS = 1000  # temperatures in tenths of a degree each get their own


class CaseExposures(NamedTuple):
    """A table of frequencies.

    Attributes:
        values: The distinct ones or, if those are too many, the cases' mean in each of many narrow bins.
        cases: (values,) with counts and weights applied. A case is shared equally among the values at its lags.
    """

    values: list[Any]
    cases: Floats


def may_be_kept(exposure: Exposure) -> bool:
    """Whether a saved fit may hold the table. That of a person's own measurement would all but list the cases."""
    is_series = exposure.model.options.family.is_count or exposure.lags != [0]
    return is_series or exposure.spread is None or exposure.spread.values is not None


def case_exposures(exposure: Exposure) -> CaseExposures:
    model, levels = exposure.model.template, None if exposure.coding is None else list(exposure.coding.values)

    def compute() -> Floats:
        sample = model.rows(f"Attributing cases to {exposure.variable}")
        cases = row_weights(sample) * sample.problem.response.y
        rows, source = np.flatnonzero(cases), sample.screened.source.variables
        acting = [name for name, lags in exposure.columns.items() if lags.start in exposure.lags]
        by_lag = pd.concat([pd.Series(source[name].take(rows).to_pandas()) for name in acting])
        shares = np.tile(cases[rows] / len(acting), len(acting))
        if levels is not None:
            x = pd.Series(pd.Index(levels).get_indexer(pd.Index(by_lag))).replace(-1, np.nan).to_numpy(np.float64)
        else:
            x = by_lag.to_numpy(np.float64, na_value=np.nan) if by_lag.dtype.kind in "biuf" else np.array([np.nan])
        if not np.isfinite(x).all():
            raise DataError(f"To attribute cases to {exposure.variable}, every case needs a number or a level of it.")
        places, values = pd.factorize(x, sort=True)
        if len(values) <= _BINS or levels is not None:
            return np.array([values, np.bincount(places, shares)])
        bins = places * _BINS // len(values)  # equal steps in rank are narrow wherever a skewed variable is dense
        return np.array([np.bincount(bins, shares * x) / (totals := np.bincount(bins, shares)), totals])

    name = f"cases by {exposure.variable}"
    found = model.inference.recall(name, compute) if may_be_kept(exposure) else compute()
    values, cases = found.reshape(2, -1)
    if levels is not None:
        return CaseExposures([levels[round(code)] for code in values], cases)
    return CaseExposures((values > 0 if exposure.spread is None else values).tolist(), cases)
