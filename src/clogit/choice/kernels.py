"""Sums over choice sets for each draw of the coefficients, with their gradients. The lanes hold eight columns.

`x` is (columns, rows), with the offset as a last column whose coefficient is 1. Set s has the rows from `starts[s]` to
`starts[s + 1]`. Other arrays have their columns last, padded with zeros to a multiple of eight. In `sums`, (draws,
quantities, columns), the offset's place holds the quantity itself, and the others its derivatives.
"""

import math
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel_repeating, step
from clogit.engine.kernels.lanes import LANES, multiply_add, splat, sum_of_lanes, where
from clogit.engine.kernels.memory import Grid, grid


class Work(NamedTuple):
    """Scratch memory for one set at a time.

    Attributes:
        rows: (size, columns) of `x`.
        slopes: (size, columns) of its derivatives.
        shares: (size, columns) each alternative's chance, laid out as a quantity in `sums`.
        pulls: (size, columns) likewise, of the chance times the predictor's derivative.
        chances: (size,) each row's.
        mean: (columns,) of the rows, under those.
        is_value: (columns,) 1 in the offset's place, else 0.
    """

    rows: Floats
    slopes: Floats
    shares: Floats
    pulls: Floats
    chances: Floats
    mean: Floats
    is_value: Floats


def padded(matrix: Floats) -> Floats:
    """With zero columns up to a multiple of eight."""
    result = np.zeros((*matrix.shape[:-1], matrix.shape[-1] + -matrix.shape[-1] % LANES))
    result[..., : matrix.shape[-1]] = matrix
    return result


def work_for(starts: Ints, columns: int) -> Work:
    size, is_value = np.diff(starts).max(), padded(np.append(np.zeros(columns - 1), 1.0))
    rows, slopes, shares, pulls = np.zeros((4, size, len(is_value)))
    return Work(rows, slopes, shares, pulls, np.zeros(size), np.zeros_like(is_value), is_value)


@step
def _load(x: Floats, first: int, size: int, rows: Floats) -> None:
    for j in range(len(x)):
        for i in range(size):
            rows[i, j] = x[j, first + i]


@step
def _dot(rows: Grid, i: int, b: Grid, draw: int, slabs: int) -> float:
    total = splat(0.0)
    for j in range(slabs):
        total = multiply_add(rows[i, j], b[draw, j], total)
    return float(sum_of_lanes(total))


@step
def _softmax(rows: Grid, size: int, b: Grid, draw: int, slabs: int, chances: Floats, mean: Grid) -> tuple[float, float]:
    """Leaves each row's chance, and the mean row. Gives the highest predictor, and the sum of the odds against it."""
    highest, total = -math.inf, 0.0
    for i in range(size):
        chances[i] = _dot(rows, i, b, draw, slabs)
        highest = max(highest, chances[i])
    for i in range(size):
        chances[i] = math.exp(chances[i] - highest)
        total += chances[i]
    for i in range(size):
        chances[i] /= total
    for j in range(slabs):
        average = splat(0.0)
        for i in range(size):
            average = multiply_add(chances[i], rows[i, j], average)
        mean[j] = average
    return highest, total


@kernel_repeating(lambda x, x_slopes, starts, weights, alternative, places, draws, *_: len(draws))
def add_demand(
    x: Floats,
    x_slopes: Floats,
    starts: Ints,
    weights: Floats,
    alternative: Ints,
    places: Ints,
    draws: Floats,
    work: Work,
    sums: Floats,
) -> None:
    """Quantity a is the share of alternative a, of J.

    If `x_slopes`, the derivatives of `x` in the logarithm of an attribute, has any columns, quantity J (1 + k) + a is
    the derivative of that share when the attribute changes in alternative k. `places` is (2, J), and starts at -1.
    """
    slabs, last, count, chances = len(work.mean) // LANES, len(x) - 1, places.shape[1], work.chances
    rows, slopes, b = grid(work.rows, 0, slabs), grid(work.slopes, 0, slabs), grid(draws, 0, slabs)
    shares, pulls = grid(work.shares, 0, slabs), grid(work.pulls, 0, slabs)
    mean, is_value = grid(work.mean, 0, 1), grid(work.is_value, 0, 1)
    for s in range(len(weights)):
        first, size, weight, offered = starts[s], starts[s + 1] - starts[s], weights[s], 0
        _load(x, first, size, work.rows)
        _load(x_slopes, first, size, work.slopes)
        for i in range(first, first + size):  # several rows may be one alternative
            if places[0, alternative[i]] < 0:
                places[0, alternative[i]], places[1, offered] = offered, alternative[i]
                offered += 1
        for draw in range(len(draws)):
            _softmax(rows, size, b, draw, slabs, chances, mean)
            out = grid(sums, draw * sums.shape[1] * slabs, slabs)
            for i in range(size):
                a = alternative[first + i]
                for j in range(slabs):
                    term = where(is_value[j] > 0, 1.0, rows[i, j] - mean[j])
                    out[a, j] = multiply_add(weight * chances[i], term, out[a, j])
            if not len(x_slopes):
                continue
            for k in range(offered):
                for j in range(slabs):
                    shares[k, j] = pulls[k, j] = splat(0.0)
            for i in range(size):
                k, change = places[0, alternative[first + i]], _dot(slopes, i, b, draw, slabs)
                for j in range(slabs):
                    centred = rows[i, j] - mean[j]
                    shares[k, j] += chances[i] * where(is_value[j] > 0, 1.0, centred)
                    pulls[k, j] += chances[i] * where(is_value[j] > 0, change, change * centred + slopes[i, j])
            for k in range(offered):
                changed = count * (1 + places[1, k])
                for j in range(slabs):
                    pull, pulled = weight * pulls[k, j], where(is_value[j] > 0, 0.0, weight * work.pulls[k, last])
                    for a in range(offered):
                        response, row = (a == k) - work.shares[a, last], changed + places[1, a]
                        out[row, j] = multiply_add(response, pull, multiply_add(-pulled, shares[a, j], out[row, j]))
        for k in range(offered):
            places[0, places[1, k]] = -1


@kernel_repeating(lambda x, price_slopes, starts, weights, draws, *_: len(draws))
def add_surplus(
    x: Floats, price_slopes: Floats, starts: Ints, weights: Floats, draws: Floats, work: Work, sums: Floats
) -> None:
    """Quantity 0 is log sum exp(predictor) in money, and 1 the money that a unit of the predictor is worth.

    `price_slopes` is (sets, columns): the derivatives of `x` in the price.
    """
    slabs = len(work.mean) // LANES
    rows, slopes, b = grid(work.rows, 0, slabs), grid(price_slopes, 0, slabs), grid(draws, 0, slabs)
    mean, is_value = grid(work.mean, 0, 1), grid(work.is_value, 0, 1)
    for s in range(len(weights)):
        size = starts[s + 1] - starts[s]
        _load(x, starts[s], size, work.rows)
        for draw in range(len(draws)):
            highest, total = _softmax(rows, size, b, draw, slabs, work.chances, mean)
            log_sum, money = highest + math.log(total), -1 / _dot(slopes, s, b, draw, slabs)
            worth, out = weights[s] * money, grid(sums, draw * 2 * slabs, slabs)
            for j in range(slabs):
                out[0, j] += worth * where(is_value[j] > 0, log_sum, mean[j] + log_sum * money * slopes[s, j])
                out[1, j] += worth * where(is_value[j] > 0, 1.0, money * slopes[s, j])
