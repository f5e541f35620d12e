"""The result of a fit with random coefficients."""

from __future__ import annotations

from typing import Any

from clogit.mixed.random import RandomCoefficients
from clogit.report.result import FitResult


class MixedResult(FitResult):
    """What `clogit.fit` returns for a formula with random terms. `params` are the means over the groups' population.

    Its tests and intervals are Wald's. Its summary and report add the SDs and correlations, and the error of
    integration. Profiles, `influence`, `concordance`, `semi_elasticities` and `bootstrap` are refused.

    Examples:
        >>> formula = "case ~ forest + (forest | animal) + strata(animal, step)"
        >>> fit = clogit.fit(formula, "examples/data/fisher_steps.csv")

    References:
        Train (2009). Discrete Choice Methods with Simulation, 2nd edition, chapter 6. Cambridge.

        Duchesne, Fortin and Courbin (2010). Mixed conditional logistic regression for habitat selection studies.
        Journal of Animal Ecology 79, 548.
    """

    model: Any

    @property
    def dispersion(self) -> float:
        """For counts, Pearson's dispersion about each group's own coefficients. NaN for other outcomes."""
        return float(self.model.dispersion)

    @property
    def random(self) -> RandomCoefficients:
        """How the coefficients vary, and each group's own."""
        random: RandomCoefficients = self.model.random
        return random
