"""The reference distributions for the means of a mixed fit."""

from __future__ import annotations

import math

import numpy as np

from clogit.arrays import Bools, Floats
from clogit.inference.variance import Test, Variance, f_test


class MixedVariance(Variance):
    """What is learnt by comparing groups has t with `df`, the groups less one. The rest is normal.

    Attributes:
        is_between: For each of the solver's coordinates, whether it is learnt so.
        is_correlated: Whether covariances were estimated, which costs a joint test degrees of freedom.
    """

    def __init__(
        self,
        identified: Floats,
        basis: Floats | None,
        groups: int,
        is_between: Bools,
        is_correlated: bool,
        signs: Floats,
    ) -> None:
        super().__init__(identified, basis, groups - 1)
        self.is_between, self.is_correlated, self._signs = is_between, is_correlated, signs

    def is_lognormal(self, weights: Floats) -> Bools:
        is_used = self._on_theta(weights) != 0
        return np.asarray((is_used.sum(axis=1) == 1) & is_used[:, np.flatnonzero(self._signs)].any(axis=1))

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        return np.where(self._on_theta(weights)[:, self.is_between].any(axis=1), self.df, np.inf)

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Hotelling's T-squared, in as many dimensions as the hypothesis has among correlated means."""
        m, scaled = len(rows), rows * np.sqrt(self.identified.diagonal())
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True)
        between = int((np.linalg.svd(scaled[:, self.is_between], compute_uv=False) > 1e-8).sum())  # above rounding
        if not between:
            return f_test(statistic, m, statistic / m, math.inf)
        df = self.df - (between - 1) * self.is_correlated
        return f_test(statistic, m, statistic * df / (self.df * m), df) if df > 0 else self.no_test(m)
