"""Rubin's rules: one set of estimates from the fits to several imputations of a study."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clogit.arrays import Bools, Floats
from clogit.errors import DataError
from clogit.inference.combinations import Inference
from clogit.inference.estimates import Estimates
from clogit.inference.variance import FTest, Test, Variance, f_test


class PooledVariance(Variance):
    """The mean variance within imputations, plus (1 + 1/m) times that between them.

    Attributes:
        parts: Each fit's own variance.
        deviations: (m, p) each fit's estimates less their mean, scaled so that their cross-product is the second part.
    """

    def __init__(self, parts: Sequence[Variance], betas: Floats) -> None:
        m = len(parts)
        shifts = betas - betas[0]  # exactly 0 where the imputations agree
        self.parts, self.clusters = parts, parts[0].clusters
        self.deviations = (shifts - shifts.mean(axis=0)) * math.sqrt((1 + 1 / m) / (m - 1))
        total = np.mean([part.covariance for part in parts], axis=0) + self.deviations.T @ self.deviations
        super().__init__(total, None, min(part.df for part in parts), float(np.mean([part.scale for part in parts])))

    @property
    def is_estimated(self) -> bool:
        return True

    def _within(self, weights: Floats) -> Floats:
        return np.asarray(np.mean([part.of(weights) for part in self.parts], axis=0))

    def _between(self, weights: Floats) -> Floats:
        """The variance that the missing values add to each row."""
        return np.asarray(((weights @ self.deviations.T) ** 2).sum(axis=1))

    def of(self, weights: Floats) -> Floats:
        spread = weights @ self.deviations.T
        return np.asarray(self._within(weights) + spread @ spread.T)

    def between(self, weights: Floats, other: Floats) -> Floats:
        return self.of(np.vstack([weights, other]))[:-1, -1]

    def errors(self, weights: Floats) -> Floats:
        within = np.mean([part.errors(weights) ** 2 for part in self.parts], axis=0)
        return np.asarray(np.sqrt(within + self._between(weights)))

    def rests_on_one_cluster(self, weights: Floats) -> Bools:
        return np.asarray(np.any([part.rests_on_one_cluster(weights) for part in self.parts], axis=0))

    def _share_missing(self, weights: Floats) -> Floats:
        """Of each row's variance."""
        total = self.errors(weights) ** 2
        return np.asarray(np.divide(self._between(weights), total, out=np.zeros(len(total)), where=total != 0))

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        """Barnard and Rubin's, which are Rubin's where the fits' own are infinite."""
        share = self._share_missing(weights)
        complete = np.mean([part.degrees_of_freedom(weights) for part in self.parts], axis=0)
        return _small_sample_df(share**2 / (len(self.parts) - 1), complete, share)

    def missing_information(self, weights: Floats, df: Floats) -> Floats:
        """The fraction for each row, with Rubin's allowance for a finite number of imputations."""
        share = self._share_missing(weights)
        return share + (1 - share) * 2 / (df + 3)

    def wald_test(self, weights: Floats, gaps: Floats) -> Test:
        """Li, Raghunathan and Rubin's D1. For one row it is the t test."""
        k, errors = len(weights), self.errors(weights)
        own = [part.wald_test(weights, errors) for part in self.parts]  # for their reference distributions alone
        if any(math.isnan(test.p_value) for test in own):
            return self.no_test(k)
        scaled = weights / errors[:, None]
        columns = np.column_stack([gaps / errors, scaled @ self.deviations.T])
        squares = (columns * np.linalg.solve(self._within(scaled), columns)).sum(axis=0)
        increase = float(squares[1:].sum() / k)
        statistic, share, t = float(squares[0]) / (1 + increase), increase / (1 + increase), k * (len(self.parts) - 1)
        if k == 1 or t <= 4:
            inverse_df = 2 * share**2 / (t * (1 + 1 / k))
        else:
            inverse_df = increase**2 / (4 * increase**2 + (t - 4) * (increase + 1 - 2 / t) ** 2)
        complete, shrink = math.inf, 1.0
        if estimated := [test for test in own if isinstance(test, FTest)]:
            complete = float(np.mean([test.df_denominator for test in estimated]))
            shrink = float(np.mean([k * test.f_statistic / test.statistic for test in estimated]))  # Hotelling's factor
        df = _small_sample_df(np.array(inverse_df), np.array(complete), np.array(share)).item()
        return f_test(statistic, k, shrink * statistic / k, df)


def _small_sample_df(inverse_df: Floats, complete: Floats, share: Floats) -> Floats:
    """Large-sample degrees of freedom, by their inverse, brought below those of `complete` data (Barnard and Rubin)."""
    with np.errstate(divide="ignore"):
        return np.asarray(1 / (inverse_df + (1 + 2 / (complete + 1)) / (complete * (1 - share))))


def pool_estimates(fits: Sequence[Inference]) -> Estimates:
    """For fits with the same columns and options. It refuses those whose estimates cannot be averaged."""
    parts = [fit.estimates for fit in fits]
    first = parts[0]
    options = replace(first.options, purpose=(*first.options.purpose, "pooled"))
    for number, part in enumerate(parts, 1):
        coefficients, aliases = part.coefficients, first.coefficients.aliases
        if coefficients.limits is not None:
            name = part.names[np.flatnonzero(coefficients.limits != 0)[0]]
            raise DataError(
                f"In fit {number}, separation leaves {name} with no finite estimate, so there is none to average. "
                "Merge rare categories. Leaving that imputation out would bias the result."
            )
        if coefficients.aliased != first.coefficients.aliased or not np.allclose(coefficients.aliases, aliases):
            differing = set(coefficients.aliased) ^ set(first.coefficients.aliased) or coefficients.aliased
            raise DataError(
                f"{part.names[min(differing)]} is not aliased in the same way in fits 1 and {number}, so their "
                "coefficients mean different things. Leave it out, or merge rare categories."
            )
    betas = np.array([part.coefficients.beta for part in parts])
    coefficients = first.coefficients._replace(beta=betas.mean(axis=0))
    pooled = Estimates(
        first.names, options, first.facts, coefficients, PooledVariance([part.variance for part in parts], betas)
    )
    Inference(pooled, None).recall("bias", lambda: np.mean([fit.bias() for fit in fits], axis=0))
    return pooled
