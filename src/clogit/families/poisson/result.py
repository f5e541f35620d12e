"""The result of a conditional Poisson fit."""

from __future__ import annotations

from clogit.errors import DataError
from clogit.report.result import FitResult


class PoissonResult(FitResult):
    """What `clogit.fit` returns for `family="poisson"` and `"quasipoisson"`. It has all that a `FitResult` has.

    References:
        Armstrong, Gasparrini and Tobias (2014). Conditional Poisson models: a flexible alternative to conditional
        logistic case cross-over analysis. BMC Medical Research Methodology 14, 122.
    """

    @property
    def dispersion(self) -> float:
        """Pearson's chi-square over its degrees of freedom: informative rows less strata less coefficients."""
        return self.model.dispersion

    @property
    def qaic(self) -> float:
        """-2 `llf` + 2 `df_model` `dispersion`, as in the literature on distributed lags. Lower is better.

        It is not the -2 `llf` / dispersion + 2 `df_model` of ecologists, who take the largest model's dispersion.
        """
        if not (self.estimates.has_likelihood and self.method == "conditional"):
            raise DataError("QAIC needs the plain likelihood of independent strata. Fit without cluster= and method=.")
        return self.model.qaic
