"""A stratum's information as a sum of terms u u', among the few columns that the stratum touches."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.count_rows import Compressed

_SPENT = 1e-12  # the share of a diagonal entry that the contour's error may leave, once its column is explained


class Planes(NamedTuple):
    """Where some strata's `Covariance` lies. The factor f_k of a row is at its place plus k strides, and d at k = 0.

    Attributes:
        values: `Covariance.values`, as a vector.
        place: (rows,) stratum by stratum.
        first_row: (strata + 1,).
        weights_place: (strata,) that of w_k, counted likewise.
        stride: (strata,).
        rank: (strata,).
    """

    values: Floats
    place: Ints
    first_row: Ints
    weights_place: Ints
    stride: Ints
    rank: Ints


@step
def _sum_stratum(x: Compressed, planes: Planes, s: int, position: Ints, n: int, matrix: Floats, line: Floats) -> None:
    """Fill `matrix` with the stratum's information, and `line` with the diagonal of its part x' diag(d) x."""
    rows = range(planes.first_row[s], planes.first_row[s + 1])
    for a in range(n):
        for b in range(n):
            matrix[a, b] = 0.0
    for k in range(1, planes.rank[s] + 1):
        for a in range(n):
            line[a] = 0.0
        for row in rows:
            factor = planes.values[planes.place[row] + k * planes.stride[s]]
            for e in range(x.start[row], x.start[row + 1]):
                line[position[x.column[e]]] += factor * x.value[e]
        for a in range(n):
            multiple, sums = planes.values[planes.weights_place[s] + k * planes.stride[s]] * line[a], matrix[a]
            for b in range(n):
                sums[b] += multiple * line[b]
    for a in range(n):
        line[a] = 0.0
    for row in rows:
        for e in range(x.start[row], x.start[row + 1]):
            a, multiple = position[x.column[e]], planes.values[planes.place[row]] * x.value[e]
            line[a] += abs(multiple * x.value[e])
            for other in range(x.start[row], x.start[row + 1]):
                matrix[a, position[x.column[other]]] += multiple * x.value[other]


@kernel
def factorise_strata(
    x: Compressed, residuals: Floats, planes: Planes, p: int, longest: int, terms: Compressed, pearson: Floats
) -> Codes:
    """Fill `terms` with each stratum's u, by pivoted Cholesky, and `pearson` with the e whose sum of e u is its score.

    Returns each stratum's number of terms, which is less than its rows. None touches more than `longest` columns.
    """
    position, listed, counts = (
        np.full(p, -1, np.int64),
        np.empty(longest, np.int32),
        np.zeros(len(planes.rank), np.int32),
    )
    matrix, memory, term, end = np.empty((longest, longest)), np.empty((3, longest)), 0, 0
    scale, score, u = memory[0], memory[1], memory[2]
    terms.start[0] = 0
    for s in range(len(counts)):
        n = 0
        for row in range(planes.first_row[s], planes.first_row[s + 1]):
            for e in range(x.start[row], x.start[row + 1]):
                if position[x.column[e]] < 0:
                    position[x.column[e]], listed[n], score[n] = n, x.column[e], 0.0
                    n += 1
                score[position[x.column[e]]] += residuals[row] * x.value[e]
        _sum_stratum(x, planes, s, position, n, matrix, scale)
        for _ in range(planes.first_row[s + 1] - planes.first_row[s] - 1):
            pivot, share = -1, _SPENT
            for a in range(n):
                if matrix[a, a] > share * scale[a] > 0:
                    pivot, share = a, matrix[a, a] / scale[a]
            if pivot < 0:
                break
            root = math.sqrt(matrix[pivot, pivot])
            for a in range(n):
                u[a] = matrix[pivot, a] / root if scale[a] else 0.0
            pearson[term], scale[pivot] = score[pivot] / root, 0.0
            for a in range(n):
                if u[a]:
                    terms.column[end], terms.value[end], multiple, sums = listed[a], u[a], u[a], matrix[a]
                    score[a] -= pearson[term] * multiple
                    for b in range(n):
                        sums[b] -= multiple * u[b]
                    end += 1
            term, counts[s] = term + 1, counts[s] + 1
            terms.start[term] = end
        for a in range(n):
            position[listed[a]] = -1
    return counts
