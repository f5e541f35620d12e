"""Before a fit leaves its rows behind, compute what its default summary, tables and curves need of them."""

from __future__ import annotations

import warnings
from contextlib import suppress

from clogit.errors import DataError, StudyWarning
from clogit.inference.case_exposures import case_exposures, may_be_kept
from clogit.inference.curves import curve_table
from clogit.inference.effects import Where, effects
from clogit.inference.exposure import USUAL_PERCENTILES, Exposure
from clogit.inference.fitted import FittedModel
from clogit.inference.trends import term_test
from clogit.report.effect_rows import effect_rows
from clogit.report.shape_tests import shape_tests
from clogit.report.summary import MOST_JOINTLY_TESTED, SummaryOptions, summarise
from clogit.report.wording import DisplayNames


def settle(fit: FittedModel) -> None:
    """The results are kept with the estimates. One that is refused, as when the data has changed, is left out."""
    model, design = fit.model, fit.design
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StudyWarning)  # nobody has asked for these results yet
        model.settle()
        for other in model.related:
            settle(FittedModel(other))
        summarise(fit, SummaryOptions(0.05, None))
        fit.tidy()
        found = effects(model, Where())
        effect_rows(model, found, 0.05, None, DisplayNames(design))
        for effect in {effect.term: effect for effect in found.rows}.values():
            shape_tests(model, effect, None)
        for term, columns in design.terms.items():
            if fit.estimates.variance.clusters and len(columns) <= MOST_JOINTLY_TESTED:
                term_test(model, term, "wald")
        curves = [effect.exposure for effect in found.rows if effect.exposure is not None and effect.is_reference]
        for exposure in curves if fit.estimates.variance.clusters or model.inference.is_profiled(None) else ():
            with suppress(DataError):
                curve_table(exposure, None, None, None, 0.05, None)
        for variable in design.variables:
            with suppress(DataError):
                exposure = Exposure(model, variable)
                if exposure.spread is not None:
                    for share in USUAL_PERCENTILES:
                        exposure.percentile(share)
                exposure.grid()
                if model.options.supports("attributable") and may_be_kept(exposure):
                    case_exposures(exposure)
