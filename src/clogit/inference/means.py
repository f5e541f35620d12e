"""Standard errors of means over the study's rows that also depend on the coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.columns import Columns, SparseColumns, as_sparse, chosen_rows, compressed_rows
from clogit.inference.combinations import Combinations, Inference, IntervalMethod
from clogit.inference.prediction import weighted_residuals
from clogit.inference.variance import model_variance
from clogit.sample.sample import Sample
from clogit.solve.solution import Solution


def row_weights(sample: Sample) -> Floats:
    """(rows,) with every count and weight applied, and 0 for a row that is left out. Uninformative strata count."""
    of_row, weights = sample.problem.strata.of_row, sample.screened.weights
    product = (of_row >= 0).astype(np.float64)
    for each in (weights.individuals(of_row), weights.sampling):
        product *= 1 if each is None else each
    return product


class MeanErrors:
    """From the influence of each independent unit: a stratum, cluster or PSU (Graubard and Fears, 2005)."""

    def __init__(self, sample: Sample, solution: Solution) -> None:
        problem, weights = sample.problem, sample.screened.weights
        self._units = problem.strata.of_row if weights.units is None else weights.units.codes
        self._count = int(self._units.max()) + 1
        self._variance, rows = model_variance(solution), np.flatnonzero(problem.strata.informative_rows())
        self._scores = self.by_unit(problem.columns, rows, weighted_residuals(sample, solution)[rows])
        # Each copy of a stratum is a unit of its own.
        copies = weights.copies if weights.units is None else None
        self._copies = np.ones(1) if copies is None else copies[: self._count].clip(min=1)
        self._design_stratum = None
        if weights.design_strata is not None:
            of_unit = np.empty(self._count + 1, np.int32)
            of_unit[self._units] = weights.design_strata.codes
            self._design_stratum = of_unit[:-1]

    def by_unit(self, columns: Columns, rows: Ints, weights: Floats) -> Any:
        """(units, columns) weighted sums over these rows. The matrix is SciPy's if the columns are sparse."""
        units = self._units[rows]
        if not isinstance(columns, SparseColumns):
            sums = [np.bincount(units, weights * each[rows], self._count) for each in columns]
            return np.reshape(sums, (len(columns), self._count)).T
        return compressed_rows([units], [weights], self._count).T @ as_sparse(chosen_rows(columns, rows))

    def units_of(self, rows: Ints) -> Any:
        """(rows, units) a SciPy matrix with a 1 for each row's unit."""
        return compressed_rows([self._units[rows]], [np.ones(len(rows))], self._count)

    def table(
        self, own: Floats, wanted: Combinations, inference: Inference, alpha: float, method: IntervalMethod
    ) -> tuple[Floats, Floats]:
        """Each mean's standard error, and (means, 2) its limits around `wanted.estimates`. `wanted` are its slopes."""
        varies, limits = wanted.errors > 0, inference.limits(wanted, alpha, method)
        errors = np.where(varies, self._errors(own, wanted.weights, wanted.errors), wanted.errors)
        # Stretching the coefficients' own limits keeps the shape of a profile interval, and any allowance for bias.
        limits[varies] = (limits[varies] - wanted.estimates[varies, None]) * (errors[varies] / wanted.errors[varies])[
            :, None
        ]
        limits[varies] += wanted.estimates[varies, None]
        return errors, limits

    def _errors(self, own: Floats, slopes: Floats, through_beta: Floats) -> Floats:
        """Each mean's.

        Args:
            own: (units, means) their influence at fixed coefficients.
            slopes: (means, p) the derivatives in the coefficients.
            through_beta: (means,) the standard errors that come from those alone, by the fit's own variance.
        """
        basis, inverse = self._variance.basis, self._variance.identified
        directions = inverse @ slopes.T if basis is None else basis @ (inverse @ (slopes @ basis).T)
        own, moves = self._standardised(own), self._standardised(self._scores @ directions)
        of_rows, joint, of_coefficients = (
            np.einsum("um,um->m", *pair) for pair in ((own, own), (own, moves), (moves, moves))
        )
        covariance = joint * through_beta / np.sqrt(np.where(of_coefficients > 0, of_coefficients, np.inf))
        return np.asarray(np.sqrt(np.maximum(through_beta**2 + of_rows + 2 * covariance, 0.0)))

    def _standardised(self, parts: Floats) -> Floats:
        """So that their sum of squares is the variance of their total."""
        parts = parts / np.sqrt(self._copies)[:, None]
        if (stratum := self._design_stratum) is None:
            return parts
        sizes = np.bincount(stratum)[stratum, None]
        totals = np.column_stack([np.bincount(stratum, part) for part in parts.T])
        return np.asarray((parts - totals[stratum] / sizes) * np.sqrt(sizes / (sizes - 1)))
