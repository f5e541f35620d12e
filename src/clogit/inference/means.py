"""Standard errors of means over the study's rows that also depend on the coefficients."""

from __future__ import annotations

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.columns import weighted_sum
from clogit.inference.fitted import FitState
from clogit.inference.prediction import weighted_residuals
from clogit.inference.variance import model_variance
from clogit.sample.sample import Sample


def row_weights(sample: Sample) -> Floats:
    """(rows,) with every count and weight applied, and 0 for a row that is left out. Uninformative strata count."""
    of_row, weights = sample.problem.strata.of_row, sample.screened.weights
    product = (of_row >= 0).astype(np.float64)
    for each in (weights.individuals(of_row), weights.sampling):
        product *= 1 if each is None else each
    return product


class MeanErrors:
    """From the influence of each independent unit: a stratum, cluster or PSU (Graubard and Fears, 2005)."""

    def __init__(self, state: FitState) -> None:
        sample, solution = state
        problem, weights = sample.problem, sample.screened.weights
        self._units = problem.strata.of_row if weights.units is None else weights.units.codes
        self._count = int(self._units.max()) + 1
        self._problem, self._variance = problem, model_variance(solution)
        self._informative = np.flatnonzero(problem.strata.informative_rows())
        self._residuals = weighted_residuals(*state)[self._informative]
        # Each copy of a stratum is a unit of its own.
        copies = weights.copies if weights.units is None else None
        self._copies = np.ones(1) if copies is None else copies[: self._count].clip(min=1)
        self._design_stratum = None
        if weights.design_strata is not None:
            of_unit = np.empty(self._count + 1, np.int32)
            of_unit[self._units] = weights.design_strata.codes
            self._design_stratum = of_unit[:-1]

    def of(self, rows: Ints, own: Floats, slope: Floats, through_beta: float) -> float:
        """One mean's.

        Args:
            rows: Those that it is over.
            own: Their influence on it, at fixed coefficients.
            slope: (p,) its derivative in the coefficients.
            through_beta: The standard error that comes from those alone, by the fit's own variance.
        """
        problem, basis, inverse = self._problem, self._variance.basis, self._variance.identified
        direction = inverse @ slope if basis is None else basis @ (inverse @ (slope @ basis))
        moves = weighted_sum(problem.columns, direction, None, problem.rows)[self._informative] * self._residuals
        by_row = (rows, own), (self._informative, moves)
        parts = np.array([np.bincount(self._units[where], values, self._count) for where, values in by_row])
        parts = np.asarray(parts / np.sqrt(self._copies))
        if (stratum := self._design_stratum) is not None:
            sizes = np.bincount(stratum)[stratum]
            parts = np.array([part - np.bincount(stratum, part)[stratum] / sizes for part in parts])
            parts *= np.sqrt(sizes / (sizes - 1))
        (of_rows, joint), (_, of_coefficients) = parts @ parts.T
        covariance = joint * through_beta / np.sqrt(of_coefficients) if of_coefficients else 0.0
        return float(np.sqrt(np.maximum(through_beta**2 + of_rows + 2 * covariance, 0.0)))
