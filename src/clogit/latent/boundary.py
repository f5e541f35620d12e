"""What is not ordinary at a maximum: classes that are empty or equal, and coefficients with no finite estimate."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import eigh, orth

from clogit.arrays import Bools, Floats
from clogit.latent.likelihood import Mixture, Point
from clogit.latent.search import SAME_HEIGHT, End, polished

Surplus: TypeAlias = Literal["empty", "equal"]

# These two only choose what to try: a class goes only if the maximum is as high without it.
_NOBODY = 0.01  # groups
_ALIKE = 0.01  # the largest difference between two classes' likelihoods of a group, relative to the group's own
_FLAT = 1e-6  # of one group's information plus the complete information. A climb leaves about 1e-10 under separation
_ALONG = 1e-4  # the cosine from which an estimate moves along the flat directions, well above their own error


def without_surplus(mixture: Mixture, end: End) -> tuple[Mixture, End, list[Surplus]]:
    """Drop empty classes and merge equal ones, for as long as the likelihood does not fall."""
    for kind, values in _with_one_fewer(mixture, end.at.theta):
        fewer = mixture.with_classes(mixture.classes - 1)
        found = polished(fewer, fewer.units.parameters(values))
        if found.at.loglik > end.at.loglik - SAME_HEIGHT:
            fewer, found, others = without_surplus(fewer, found)
            return fewer, found, [kind, *others]
    return mixture, end, []


def _with_one_fewer(mixture: Mixture, theta: Floats) -> Iterator[tuple[Surplus, Floats]]:
    values, (prior, posterior) = mixture.loadings @ theta, mixture.chances(theta)
    members, constant = posterior.sum(axis=0), len(mixture.units.of_columns)
    for k in np.flatnonzero(members < _NOBODY):
        yield "empty", np.delete(values, k, axis=0)
    ratios = posterior / np.maximum(prior, np.finfo(float).tiny)
    for larger, smaller in combinations(np.argsort(-members), 2):
        if np.abs(ratios[:, larger] - ratios[:, smaller]).max() < _ALIKE:
            merged = values.copy()
            merged[larger, constant] += np.log1p(members[smaller] / members[larger])
            yield "equal", np.delete(merged, smaller, axis=0)


class Curvature(NamedTuple):
    """The observed information at a maximum, by its directions.

    Attributes:
        axes: (parameters, rank) along these the covariance is the identity.
        flat: (parameters, others) an orthonormal basis of the directions in which the likelihood does not fall.
    """

    axes: Floats
    flat: Floats

    @classmethod
    def at(cls, point: Point) -> Curvature:
        values, vectors = eigh(point.information, point.complete + np.eye(len(point.theta)))
        is_flat = values < _FLAT
        flat = orth(vectors[:, is_flat]) if is_flat.any() else vectors[:, :0]
        return cls(vectors[:, ~is_flat] / np.sqrt(values[~is_flat]), flat)

    def is_free(self, gradients: Floats, sizes: Floats | float) -> Bools:
        """Whether the data leave each estimate free to move. `sizes` are those of gradients that are not small."""
        return np.asarray(np.linalg.norm(gradients @ self.flat, axis=1) > _ALONG * sizes)


def limits_of(mixture: Mixture, at: Point, curvature: Curvature, rows: Floats) -> Floats:
    """For each of `rows` @ theta: 0 if it is finite, an infinity if it diverges, and NaN if it is undetermined.

    An estimate diverges if, along the flat directions, doubling it loses nothing and taking it back to 0 does lose.
    """
    limits = np.zeros(len(rows))
    for j in np.flatnonzero(curvature.is_free(rows, np.linalg.norm(rows, axis=1))):
        value, along = rows[j] @ at.theta, rows[j] @ curvature.flat
        move = curvature.flat @ along * (value / (along @ along))
        doubled, undone = at.loglik - mixture.logliks(at.theta + np.outer([1, -1], move))
        limits[j] = np.copysign(np.inf, value) if doubled < SAME_HEIGHT < undone else np.nan
    return limits
