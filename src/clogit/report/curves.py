"""What stands for a distributed lag term in a summary or a report: its cumulative curve, at some percentiles."""

from __future__ import annotations

from typing import Any, NamedTuple

from clogit.errors import DataError
from clogit.formula.covariates import curved_variable
from clogit.formula.lags import is_crossbasis
from clogit.inference.combinations import IntervalMethod
from clogit.inference.curves import Exposure, curve_table
from clogit.inference.fitted import FittedModel
from clogit.messages import one_line
from clogit.report.tables import TextTable, confidence, p_value, with_intervals
from clogit.report.wording import DisplayNames, level_words

_PERCENTILES = (1, 10, 25, 75, 90, 99)


class LaggedTerm(NamedTuple):
    """A crossbasis whose curve can be shown.

    Attributes:
        columns: The design columns that the table stands for.
        exposure: Its variable.
        reference: The median, or the first of a few values.
        table: The curve against that.
    """

    columns: tuple[int, ...]
    exposure: Exposure
    reference: Any
    table: TextTable


def lagged_terms(
    fit: FittedModel, alpha: float, method: IntervalMethod, labels: DisplayNames, as_ratios: bool = True
) -> list[LaggedTerm]:
    """A term that has no single curve, or one that is not all finite, keeps its coefficients and is not listed."""
    found = []
    for term, covariate in fit.design.covariates.items():
        variable = curved_variable(covariate.expression) if is_crossbasis(covariate.expression) else None
        columns = fit.design.terms.get(term, ())
        if variable is not None and {fit.estimates.coefficients.status[j] for j in columns} == {"finite"}:
            exposure = Exposure(fit, variable)
            try:
                found.append(LaggedTerm(columns, exposure, *_table(exposure, alpha, method, labels, as_ratios)))
            except DataError:  # it interacts with another variable, or needs rows that the fit lacks
                continue
    return found


def _table(
    exposure: Exposure, alpha: float, method: IntervalMethod, labels: DisplayNames, as_ratios: bool
) -> tuple[Any, TextTable]:
    fit, spread = exposure.fit, exposure.spread
    if spread is None or spread.values is not None:
        points = dict.fromkeys(exposure.grid(), "")
        reference = next(iter(points))
    else:
        points = {spread.percentiles[share]: f" (percentile {share})" for share in _PERCENTILES}
        reference = spread.percentiles[50]
    points.pop(reference, None)
    curve = curve_table(exposure, reference, list(points), None, alpha, method)
    values, intervals = with_intervals(curve, as_ratios=as_ratios)
    title = f"{labels.variable(exposure.variable)}, over lags {exposure.lags_in_words()}"
    kind = "profile" if fit.inference.is_profiled(method) else "Wald"
    return reference, TextTable.of(
        {
            one_line(f"{title}, against {level_words(reference)}"): [level_words(x) + at for x, at in points.items()],
            "p-value": map(p_value, curve["p_value"]),
            f"cumulative {fit.words.ratio if as_ratios else 'estimate'}": values,
            f"{confidence(alpha)} {kind} CI": intervals,
        }
    )
