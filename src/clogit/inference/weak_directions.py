"""The degrees of freedom that a saved fit gives a new contrast, where fewer clusters inform it than its coefficients.

A sandwich is far too small only in a direction that few clusters inform. That direction is then a principal axis of the
sandwich, measured against the model's covariance. So a contrast's 1 / df is taken as the mean of those of the axes,
weighted by their shares of its variance. The rule is our own, and its level is simulated.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from clogit.arrays import Floats
from clogit.inference.clustered import ClusterVariance


class WeakDirections(NamedTuple):
    """Two matrices in the solver's coordinates, whose size does not depend on the clusters.

    Attributes:
        covariance: (rank, rank) the model's.
        per_df: (rank, rank) the same, with each principal axis divided by its degrees of freedom.
    """

    covariance: Floats
    per_df: Floats

    @classmethod
    def of(cls, variance: ClusterVariance) -> WeakDirections:
        root = cholesky(covariance := variance.sandwich.model_covariance, lower=True)
        white = solve_triangular(root, np.eye(len(root)), lower=True)
        axes = np.linalg.eigh(white @ variance.identified @ white.T)[1]
        df = variance.in_terms_of(axes.T @ white).degrees_of_freedom(np.eye(len(root)))
        loadings = root @ axes
        return cls(covariance, loadings / np.fmax(df, 1.0) @ loadings.T)  # an axis in one cluster has NaN

    def df(self, rows: Floats) -> float:
        """Of the hypothesis that these independent rows of theta are 0."""
        own, per_df = (rows @ each @ rows.T for each in self)
        with np.errstate(divide="ignore"):  # a contrast of 0 is known exactly
            return float(len(rows) / np.trace(np.linalg.lstsq(own, per_df)[0]))
