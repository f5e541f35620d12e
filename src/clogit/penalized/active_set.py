"""The exact minimum of a quadratic plus a lasso penalty: Newton's step for a working set of moderate size.

Columns join and leave one at a time, and a Cholesky factor follows them. Unlike coordinate descent, this is no slower
for columns that are almost collinear.
"""

import math

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel_repeating, subroutine

_LEAST_PIVOT = 1e-12  # of a column's curvature: above rounding error, so that collinear columns still factorise
_CHANGES_PER_COLUMN = 10  # a guard against cycling. An unfinished step still descends.


@subroutine
def _subtract_multiple(target: Floats, multiple: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] -= multiple * source[i]


@subroutine
def _solve_transposed(factor: Floats, size: int, values: Floats) -> None:
    """values = R'^-1 values."""
    for i in range(size):
        values[i] /= factor[i, i]
        _subtract_multiple(values[i + 1 : size], values[i], factor[i, i + 1 : size])


@subroutine
def _solve(factor: Floats, size: int, values: Floats) -> None:
    """values = (R'R)^-1 values."""
    _solve_transposed(factor, size, values)
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            values[i] -= factor[i, k] * values[k]
        values[i] /= factor[i, i]


@subroutine
def _join(hessian: Floats, factor: Floats, members: Ints, size: int, column: int, scratch: Floats) -> None:
    for i in range(size):
        scratch[i] = hessian[column, members[i]]
    _solve_transposed(factor, size, scratch)
    pivot = hessian[column, column]
    for i in range(size):
        factor[i, size] = scratch[i]
        pivot -= scratch[i] * scratch[i]
    factor[size, size] = math.sqrt(max(pivot, _LEAST_PIVOT * hessian[column, column]))
    members[size] = column


@subroutine
def _leave(factor: Floats, members: Ints, size: int, place: int) -> None:
    """Delete a column of R, and make it triangular again by rotations."""
    for i in range(size):
        for k in range(max(place, i - 1), size - 1):
            factor[i, k] = factor[i, k + 1]
    for i in range(place, size - 1):
        members[i] = members[i + 1]
        length = np.hypot(factor[i, i], factor[i + 1, i])  # Python's own rounds differently from compiled code
        cosine, sine = factor[i, i] / length, factor[i + 1, i] / length
        for k in range(i, size - 1):
            upper, lower = factor[i, k], factor[i + 1, k]
            factor[i, k], factor[i + 1, k] = cosine * upper + sine * lower, cosine * lower - sine * upper


@kernel_repeating(lambda hessian, *_: len(hessian) / 4)
def minimise_quadratic(hessian: Floats, gradient: Floats, lasso: Floats, tolerance: Floats, theta: Floats) -> None:
    """Move `theta`, where the quadratic has `gradient`, to the minimum with sum(lasso * |theta|). Overwrites both."""
    p, size = len(theta), 0
    factor, members, step, sign = np.empty((p, p)), np.empty(p, np.int64), np.empty(p), np.empty(p)
    for j in range(p):
        sign[j] = -1.0 if theta[j] < 0 else 1.0 if theta[j] > 0 or lasso[j] == 0 else 0.0
        if sign[j]:
            _join(hessian, factor, members, size, j, step)
            size += 1

    for _ in range(_CHANGES_PER_COLUMN * p):
        for i in range(size):
            step[i] = -gradient[members[i]] - lasso[members[i]] * sign[members[i]]
        _solve(factor, size, step)
        fraction, leaving = 1.0, -1
        for i in range(size):
            j = members[i]
            if lasso[j] > 0 and sign[j] * (theta[j] + fraction * step[i]) < 0:
                fraction, leaving = -theta[j] / step[i], i
        for i in range(size):
            theta[members[i]] += fraction * step[i]
            _subtract_multiple(gradient, -fraction * step[i], hessian[members[i]])
        if leaving >= 0:
            theta[members[leaving]] = sign[members[leaving]] = 0.0
            _leave(factor, members, size, leaving)
            size -= 1
            continue

        joining, worst = -1, 0.0
        for j in range(p):
            excess = abs(gradient[j]) - lasso[j] - tolerance[j]
            if not sign[j] and excess > worst:
                joining, worst = j, excess
        if joining < 0:
            return
        sign[joining] = -1.0 if gradient[joining] > 0 else 1.0
        _join(hessian, factor, members, size, joining, step)
        size += 1
