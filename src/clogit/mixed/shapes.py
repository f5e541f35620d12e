"""A posterior in few numbers: a polynomial of standard normals that has the posterior's moments.

It is Fleishman's power method in several dimensions. A normal with the right mean and variance would leave predicted
chances wrong by up to 0.02 in small groups, whose posteriors are skewed.
"""

from __future__ import annotations

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.mixed.quadrature import times, transposed

_REFINEMENTS = 4
_MOST_SKEW, _TAILS = 2.0, (-0.05, 0.1)  # wider than a half normal needs, which is the posterior of a separated group


@cache
def _triples(q: int) -> tuple[Ints, Ints]:
    """The distinct entries (3, entries) of a symmetric array, and (q, q, q) each entry's place among them."""
    triples = list(combinations_with_replacement(range(q), 3))
    place = {triple: k for k, triple in enumerate(triples)}
    return np.array(triples).T, np.reshape([place[tuple(sorted(each))] for each in np.ndindex(q, q, q)], (q, q, q))


def _standardised(nodes: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """The mean, the root of the variance, and the nodes (groups, q, nodes) in those units."""
    mean = times(nodes, weights)
    centred = nodes - mean[..., None]
    root = np.asarray(np.linalg.cholesky(centred * weights[:, None] @ transposed(centred)), np.float64)
    return mean, root, np.linalg.inv(root) @ centred


def _higher_moments(standard: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct third moments, and each coordinate's fourth."""
    q = standard.shape[1]
    third = np.stack([standard * (standard[:, i] * weights)[:, None] @ transposed(standard) for i in range(q)], axis=1)
    i, j, k = _triples(q)[0]
    return third[:, i, j, k], times((standard * standard) ** 2, weights)


class Shapes(NamedTuple):
    """By group, u = centre + root @ y, where y is z + skew[z, z] / 6 + tails (z^3 - 3 z) standardised, for normal z.

    Attributes:
        centre: (groups, q).
        root: (groups, q, q) lower triangular.
        skew: (groups, q (q + 1) (q + 2) / 6) the distinct entries of a symmetric array.
        tails: (groups, q).
    """

    centre: Floats
    root: Floats
    skew: Floats
    tails: Floats

    @classmethod
    def matching(cls, nodes: Floats, weights: Floats, normals: Floats) -> Shapes:
        """Those whose points at `normals` (q, count) have the moments of the weighted `nodes`."""
        centre, root, standard = _standardised(nodes, weights)
        third, fourth = _higher_moments(standard, weights)
        shapes = cls(centre, root, third.clip(-_MOST_SKEW, _MOST_SKEW), np.zeros_like(fourth))
        equal = np.full((len(nodes), normals.shape[1]), 1 / normals.shape[1])
        for _ in range(_REFINEMENTS):  # near the normal, the moments change by 1 for each unit of skew and 24 of tails
            found = _higher_moments(shapes._standard(normals), equal)
            shapes = shapes._replace(
                skew=(shapes.skew + third - found[0]).clip(-_MOST_SKEW, _MOST_SKEW),
                tails=(shapes.tails + (fourth - found[1]) / 24).clip(*_TAILS),
            )
        return shapes

    def _standard(self, normals: Floats) -> Floats:
        q, count = normals.shape
        squares = (normals[:, None] * normals).reshape(q * q, count)
        points = normals + self.skew[:, _triples(q)[1].reshape(q, -1)] @ squares / 6
        points += self.tails[..., None] * (normals**3 - 3 * normals)
        return _standardised(points, np.full((len(points), count), 1 / count))[2]

    def points(self, normals: Floats) -> Floats:
        """(groups, q, count) values of u, of equal weight."""
        return self.centre[..., None] + self.root @ self._standard(normals)
