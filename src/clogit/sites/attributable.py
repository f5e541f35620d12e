"""The cases that are attributable to the exposure in each site, from the site's predicted curve, and in all."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Floats
from clogit.errors import DataError, StudyWarning
from clogit.inference.attributable import is_counted
from clogit.inference.case_exposures import case_exposures
from clogit.inference.delta import Quantity
from clogit.inference.exposure import Exposure
from clogit.inference.variance import critical_values
from clogit.messages import listed, shown
from clogit.sites.pooled import SecondStage

TOTAL = "total"


def attributable_table(stage: SecondStage, reference: Any, counted: Any, alpha: float) -> pd.DataFrame:
    """A row for each site, and one for the total. `counted` is the argument `range`."""
    if counted is not None and (isinstance(counted, str | Mapping) or not np.iterable(counted)):
        raise DataError(f"range must be (low, high) or a list of levels, not {shown(counted)}.")
    effects, rows, gradients, at_edge = stage.effects, [], [], []
    for place, site in enumerate(stage.sites):
        exposure = stage.predicted(place)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", StudyWarning)
            try:
                unexposed, cases, left = _cases_left(exposure, stage.exposures[place], reference, counted)
            except DataError as error:
                raise DataError(f"In site {shown(site)}: {error}") from error
        at_edge += [site] if any(each.category is StudyWarning for each in caught) else []
        variance = exposure.model.estimates.variance
        rows.append((unexposed, cases, left.values[0], left.errors_and_margins(variance, alpha)[1][0]))
        gradients.append(left.gradients[0] @ variance.basis)
    if at_edge:
        warnings.warn(
            f"The curve has no minimum between the 1st and 99th percentiles in site {listed(at_edge)}, so effects "
            "there are measured from the nearer of those. Consider giving a reference value.",
            StudyWarning,
            stacklevel=3,
        )
    # The predictions' errors are independent, but for the pooled coefficients that they share.
    slopes = np.array(gradients)
    shared = np.einsum("nk,nkj->j", slopes, effects.slopes_in_mean)
    spread = np.sqrt(
        np.einsum("nj,njk,nk", slopes, effects.own_errors, slopes) + shared @ effects.fit.covariance @ shared
    )
    references, *by_site = zip(*rows, strict=True)
    totals = sum(by_site[0]), sum(by_site[1]), float(spread * critical_values(alpha, np.array(float(effects.df))))
    cases_in, left_in, margins = (np.array([*each, total]) for each, total in zip(by_site, totals, strict=True))
    # As in one fit, the limits are symmetric in log(1 - fraction).
    numbers: Floats = cases_in[:, None] - left_in[:, None] * np.exp(np.outer(margins / left_in, [0, 1, -1]))
    columns = ["estimate", "conf_low", "conf_high", "number", "number_low", "number_high"]
    index = pd.Index([*stage.sites, TOTAL], name="site", tupleize_cols=False)
    table = pd.DataFrame(np.hstack([numbers / cases_in[:, None], numbers]), index, columns)
    table[f"{stage.exposures[0].model.options.family.words.case}s"] = cases_in
    if any(each.model.options.survey is not None for each in stage.exposures):
        table.iloc[:, 3:] = table.iloc[-1] = np.nan  # sampling weights have no scale, so they give no numbers to add up
    return table.assign(reference=pd.Series([*references, None], index))


def _cases_left(exposure: Exposure, source: Exposure, reference: Any, counted: Any) -> tuple[Any, float, Quantity]:
    """The reference, the site's cases, and those that would be left with the counted exposures at the reference."""
    source.model.options.require("attributable")
    values, cases = case_exposures(source)
    if reference is None:
        if exposure.coding is None and exposure.spread is not None and exposure.spread.values != (0, 1):
            raise DataError(
                f"The fraction depends on the value of {exposure.variable} that counts as unexposed. Give it as "
                'reference=, or give reference="minimum".'
            )
        reference = exposure.grid()[0] if exposure.coding is None else exposure.default_reference()
    reference = exposure.read(reference)
    is_moved = is_counted(exposure, pd.Series(values), None if counted is None else list(map(exposure.read, counted)))
    changes = exposure.weights(values, reference) * is_moved[:, None]
    left = cases * np.exp(-changes @ exposure.model.estimates.coefficients.beta)
    return reference, float(cases.sum()), Quantity(left.sum(keepdims=True), -(left @ changes)[None])
