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
        values: A factor's levels, or the cases' mean value in each of many narrow bins.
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
        by_lag = pd.concat([pd.Series(source[name].take(rows).to_pandas()) for name in exposure.columns])
        shares = np.tile(cases[rows] / len(exposure.columns), len(exposure.columns))
        if levels is not None:
            bins = pd.Index(levels).get_indexer(pd.Index(by_lag))
            x = bins.astype(np.float64)
        elif by_lag.dtype.kind in "biuf" and np.isfinite(x := by_lag.to_numpy(np.float64, na_value=np.nan)).all():
            bins, distinct = pd.factorize(x, sort=True)
            if len(distinct) > _BINS:  # equal steps in rank keep the bins narrow wherever a skewed variable is dense
                bins = bins * _BINS // len(distinct)
        else:
            bins = np.array([-1])
        if bins.min() < 0:
            raise DataError(f"To attribute cases to {exposure.variable}, every case needs a number or a level of it.")
        totals = np.bincount(bins, shares)
        means = np.bincount(bins, shares * x)[totals > 0] / totals[totals > 0]
        least, greatest = (pd.Series(x).groupby(bins).agg(end).to_numpy() for end in ("min", "max"))
        return np.array([means.clip(least, greatest), totals[totals > 0]])  # a lone value is kept to the last bit

    name = f"cases by {exposure.variable}"
    found = model.inference.recall(name, compute) if may_be_kept(exposure) else compute()
    values, cases = found.reshape(2, -1)
    if levels is not None:
        return CaseExposures([levels[round(code)] for code in values], cases)
    return CaseExposures((values > 0 if exposure.spread is None else values).tolist(), cases)
