"""The result of a fit with latent classes."""

from __future__ import annotations

from typing import Any

from clogit.latent.classes import LatentClasses
from clogit.report.result import FitResult


class LatentClassResult(FitResult):
    """What `clogit.fit` returns with `classes=`. `params` are the means over the classes, weighted by their shares.

    Its tests and intervals are Wald's. Its summary and report add the classes and the membership model. Profiles,
    `influence`, `concordance`, `semi_elasticities` and `bootstrap` are refused.

    Examples:
        >>> formula = "choice ~ brand + zoom + (price | id) + strata(id, task)"
        >>> fit = clogit.fit(formula, "examples/data/camera.csv", classes=2)

    References:
        Greene and Hensher (2003). A latent class model for discrete choice analysis: contrasts with mixed logit.
        Transportation Research B 37, 681.
    """

    model: Any

    @property
    def classes(self) -> LatentClasses:
        """The classes' coefficients and shares, and each group's chances of being in them."""
        classes: LatentClasses = self.model.classes
        return classes

    @property
    def caic(self) -> float:
        """Bozdogan's consistent AIC, with 1 + log(groups) for each parameter. Lower is better."""
        self.estimates.options.require("comparison")
        return float(self.model.caic)

    @property
    def dispersion(self) -> float:
        """For counts, Pearson's dispersion about each group's own predictions. NaN for other outcomes."""
        return float(self.model.dispersion)
