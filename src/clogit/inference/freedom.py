"""The degrees of freedom of a sandwich's contrasts: equation (21), whichever way its clusters are held.

P_cd is the covariance that the adjusted scores of clusters c and d have in m contrasts, under the working model. The
*square* of such a matrix is tr(P P) + tr(P)^2, and the degrees of freedom are m (m + 1) over the sum of all squares.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import solve_triangular

from clogit.arrays import Floats, Ints

WORKING_VALUES = 2**22  # the size of a temporary array: 32 MB

# The sum over pairs of clusters is exact if it takes at most this long in nanoseconds, or this long for each row.
_PATIENCE, _PATIENCE_PER_ROW = 2e9, 4e3
SAMPLED_CLUSTERS = 64  # a cluster with over 1/64 of a contrast's variance is then always taken
_RANDOM_CONTRASTS = 16
# Past so many degrees of freedom, the whole sum over pairs moves a 95% limit by under 1/4000 of the margin, and usually
# by a hundredth of that. Its estimate then serves as well.
_PLENTY = 5_000


class Freedom(Protocol):
    """Contrasts are rows, in the solver's coordinates."""

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """For each contrast alone, the sum of P_cc and the sum of all P_cd^2."""

    def joint_df(self, contrasts: Floats) -> float:
        """Those of Hotelling's test that all the contrasts are 0 (Pustejovsky and Tipton, 2018)."""

    def condensed(self) -> Freedom:
        """The same degrees of freedom, in the least memory."""


def chunks(count: int, values_each: float) -> Iterator[slice]:
    """Runs of `count` items that fit in a temporary array."""
    size = max(int(WORKING_VALUES // max(values_each, 1)), 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def standardised(contrasts: Floats, total: Floats) -> Floats:
    """The same hypothesis, by contrasts for which `total` becomes the identity."""
    return np.asarray(solve_triangular(np.linalg.cholesky(total), contrasts, lower=True))


def square(matrices: Floats) -> Floats:
    """(...,) of each of (..., m, m)."""
    return np.asarray(np.einsum("...ij,...ji->...", matrices, matrices) + np.einsum("...ii->...", matrices) ** 2)


def own_squares(start: Ints, weight: Floats, rows_of: Callable[[Ints], Floats], m: int) -> float:
    """The sum of the squares of the matrices sum w x x', whose x (terms, m) are `rows_of` some clusters."""
    sizes, total = np.diff(start), 0.0
    for n in np.unique(sizes[sizes > 0]).tolist():
        alike = np.flatnonzero(sizes == n)
        for run in chunks(len(alike), 16 * n * m):  # small enough to stay in the cache
            x, w = rows_of(alike[run]).reshape(-1, n, m), weight[start[alike[run], None] + np.arange(n)][:, :, None]
            total += square(w * (x @ x.swapaxes(1, 2)) if n < m else x.swapaxes(1, 2) @ (w * x)).sum()
    return total


class ByCluster(ABC):
    """The `Freedom` of clusters that are all at hand.

    A cluster's own square is always exact. So are those between clusters, unless their sum would take too long or
    cannot matter. They add about the clusters' leverage, as a share of the whole, so an estimate of them then serves.

    Attributes:
        clusters: Their number.
        rows: The rows, or the terms of the information, that they hold.
        copies: (clusters,) the independent clusters that each stands for. P is that of one copy.
    """

    clusters: int
    rows: int
    copies: Floats

    @abstractmethod
    def own_variances(self, contrasts: Floats) -> Floats:
        """(contrasts, clusters) P_cc, for each contrast alone."""

    @abstractmethod
    def total(self, contrasts: Floats) -> Floats:
        """(m, m) the sum of P_cc, over all copies."""

    @abstractmethod
    def own_squares(self, contrasts: Floats) -> float:
        """The sum of the squares of P_cc, over all copies."""

    @abstractmethod
    def squares_between(self, hypotheses: Floats, chosen: Ints, scales: Floats, twins: Floats) -> Floats:
        """For each of (hypotheses, m, p), the sum of the squares of P_cd over two different `chosen` clusters.

        Each P_cd is multiplied by both their `scales`. Two copies of one cluster are a pair too, whose square is then
        multiplied by its entry of `twins`.
        """

    @abstractmethod
    def effort(self, m: int) -> float:
        """About how many nanoseconds `squares_between` takes for one hypothesis and all clusters."""

    def condensed(self) -> Freedom:
        return self

    def _can_afford(self, effort: float) -> bool:
        return effort <= max(_PATIENCE, _PATIENCE_PER_ROW * self.rows)

    def _between_drawn(self, hypotheses: Floats, chosen: Ints, chances: Floats) -> Floats:
        """Horvitz and Thompson's estimate of the sum over all pairs, from clusters drawn with these chances."""
        copies = self.copies[chosen]
        return self.squares_between(hypotheses, chosen, np.sqrt(copies / chances), chances * (1 - 1 / copies))

    def _between_all(self, hypotheses: Floats) -> Floats:
        return self._between_drawn(hypotheses, np.arange(self.clusters), np.ones(self.clusters))

    def _between_some(self, contrast: Floats, variances: Floats) -> float:
        """From a systematic sample of clusters, in proportion to their variances."""
        if not (total := variances.sum()) > 0:
            return 0.0
        chances = np.clip(variances * (SAMPLED_CLUSTERS / total), 0.0, 1.0)
        marks = np.cumsum(chances)
        chosen = np.unique(np.searchsorted(marks, np.arange(0.5, marks[-1])))
        return self._between_drawn(contrast[None, None], chosen, chances[chosen]).item()

    def _own_and_between(self, contrasts: Floats, *, may_be_exact: bool) -> Floats:
        """(3, contrasts) the sums of P_cc, of P_cc^2 and of the other P_cd^2."""
        sums = np.empty((3, len(contrasts)))
        for run in chunks(len(contrasts), self.clusters):
            variances, (total, own, between) = self.own_variances(contrasts[run]), sums[:, run]
            total[:], own[:] = variances @ self.copies, np.square(variances) @ self.copies
            is_exact = (may_be_exact & (total**2 < _PLENTY * own)) | (self.clusters <= SAMPLED_CLUSTERS)
            if is_exact.any():
                between[is_exact] = self._between_all(contrasts[run][is_exact, None]) / 2
            for k in np.flatnonzero(~is_exact):
                between[k] = self._between_some(contrasts[run][k], variances[k] * self.copies) / 2
        return sums

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        may_be_exact = self._can_afford(len(contrasts) * self.effort(1))
        total, own, between = self._own_and_between(contrasts, may_be_exact=may_be_exact)
        return total, own + between

    def joint_df(self, contrasts: Floats) -> float:
        m = len(contrasts)
        if m == 1:
            total, squares = self.moments(contrasts)
            return (total**2 / squares).item()
        contrasts = standardised(contrasts, self.total(contrasts))
        own = self.own_squares(contrasts)
        is_needed = m * (m + 1) < _PLENTY * own
        if (is_needed or self.clusters <= SAMPLED_CLUSTERS) and self._can_afford(self.effort(m)):
            between = self._between_all(contrasts[None]).item()
        else:
            # For z on the unit sphere, m (m + 2) E (z'Pz)^2 is the square of P plus tr(P P'): a little too much.
            z = np.random.default_rng(0).standard_normal((_RANDOM_CONTRASTS, m))
            mixed = z / np.linalg.norm(z, axis=1, keepdims=True) @ contrasts
            may_be_exact = is_needed and self._can_afford(_RANDOM_CONTRASTS**2 * self.effort(1))
            between = m * (m + 2) * self._own_and_between(mixed, may_be_exact=may_be_exact)[2].mean()
        return m * (m + 1) / (own + between)


class Quartic(NamedTuple):
    """A `Freedom` whose size does not depend on the number of clusters. P is that of the contrasts inv(root).

    Attributes:
        root: (p, p).
        total: (p, p) the sum of P_cc.
        products: (p, p, p, p) the sum of P_cd[i, j] P_cd[k, l].
    """

    root: Floats
    total: Floats
    products: Floats

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        a, p, squares = contrasts @ self.root, len(self.root), np.empty(len(contrasts))
        for run in chunks(len(a), p * p):
            outer = (a[run, :, None] * a[run, None]).reshape(-1, p * p)
            squares[run] = ((outer @ self.products.reshape(p * p, p * p)) * outer).sum(axis=1)
        return ((a @ self.total) * a).sum(axis=1), squares

    def joint_df(self, contrasts: Floats) -> float:
        a, m = contrasts @ self.root, len(contrasts)
        a = standardised(a, a @ self.total @ a.T)
        span = a.T @ a
        squares = sum(np.einsum(f"ijkl,{way}->", self.products, span, span) for way in ("ij,kl", "jk,li"))
        return float(m * (m + 1) / squares)

    def condensed(self) -> Freedom:
        return self


def df_in_planes(
    freedom: Freedom, covariance: Floats, firsts: Floats, second: Floats
) -> Callable[[Floats, Floats], Floats]:
    """The degrees of freedom of a firsts[j] + b second, as a function of a and b that no longer reads the clusters.

    Both moments are trigonometric polynomials in the angle within a plane, and five angles determine them. Angles are
    measured under `covariance`, which spreads those five well however alike the two vectors are.
    """
    length = math.sqrt(second @ covariance @ second)
    axis = second / length
    along = firsts @ (covariance @ axis)
    rest = firsts - along[:, None] * axis
    across = np.sqrt(((rest @ covariance) * rest).sum(axis=1))
    rest /= np.where(across > 0, across, 1.0)[:, None]
    angles = np.arange(5) * np.pi / 5
    turned = [math.cos(angle) * axis + math.sin(angle) * rest for angle in angles[1:]]
    both = np.array(freedom.moments(np.vstack([axis, *turned])))
    known = np.concatenate([both[:, :1].repeat(len(firsts), axis=1), both[:, 1:]], axis=1).reshape(2, 5, -1)

    def df(a: Floats, b: Floats) -> Floats:
        gaps = 2 * (np.arctan2(a * across, a * along + b * length)[..., None] - angles)
        total, squares = np.einsum("...mk,ikm->i...m", (1 + 2 * np.cos(gaps) + 2 * np.cos(2 * gaps)) / 5, known)
        return np.asarray(total**2 / squares)

    return df
