"""The result of a multinomial fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clogit.errors import DataError
from clogit.formula.names import columns_shown, listed_names
from clogit.inference.combinations import TestMethod
from clogit.inference.hypotheses import identified_part
from clogit.inference.variance import Test
from clogit.messages import as_typed, listed, shown
from clogit.report.result import FitResult


class MultinomialResult(FitResult):
    """What `clogit.fit` returns for `family="multinomial"`: a `FitResult` with coefficients for each outcome.

    A coefficient is named by its outcome and its column, as in "service:married". `predict` and `residuals` give a
    frame with a column for each outcome. `odds_ratios`, `compare` and `curve` give rows for each outcome.
    In new data, `predict` counts each stratum's outcomes in the outcome's column, or in `cases`.

    Examples:
        >>> jobs = clogit.fit("occ ~ union + strata(nr)", "examples/data/occupations.csv", family="multinomial")
    """

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The outcome's levels, with the reference first."""
        return self.design.outcomes

    def heterogeneity_test(self, term: str, outcomes: Sequence[Any] | None = None, method: TestMethod = None) -> Test:
        """The test that a term has the same effect on several outcomes.

        Args:
            term: A term, variable or column of the design. All of its columns are tested together.
            outcomes: Two or more of the outcome's levels. By default all but the reference.
            method: As in `term_tests`.

        Returns:
            Its `statistic`, `df` and `p_value`. An `FTest` where the variance is estimated.

        Examples:
            >>> jobs.heterogeneity_test("union", ["service", "white"]).df
            1

        References:
            Wang and others (2016). Statistical methods for studying disease subtype heterogeneity. Statistics in
            Medicine 35, 782.
        """
        design, inference = self.design, self.inference
        chosen, columns = self._compared(outcomes), columns_shown(design, [term])
        units = np.zeros((len(chosen), len(columns), len(design.coefficient_names)))
        for own, outcome in zip(units, chosen, strict=True):
            if outcome != self.outcomes[0]:  # whose coefficients are 0
                own[range(len(columns)), design.places(columns, outcome)] = 1.0
        constraints = identified_part(self.estimates.coefficients, np.concatenate(units[1:] - units[0]))
        name = f"one effect of columns {columns} on {chosen}"
        return inference.recall_test(name, method, lambda: inference.test(constraints, None, method))

    def _compared(self, given: Sequence[Any] | None) -> list[str]:
        names = self.outcomes[1:] if given is None else [str(as_typed(each)) for each in listed_names(given)]
        if unknown := [name for name in names if name not in self.outcomes]:
            raise DataError(f"{shown(unknown[0])} is not an outcome. Choose among {listed(self.outcomes)}.")
        if len(chosen := [outcome for outcome in self.outcomes if outcome in names]) < 2:
            raise DataError(f"The test compares two or more outcomes. Give outcomes=, from {listed(self.outcomes)}.")
        return chosen
