"""Sums over choice sets for each draw of the coefficients, with their gradients.

`x` is (columns, rows), with the offset as a last column whose coefficient is 1. Set s has the rows from `starts[s]` to
`starts[s + 1]`. `b` is (draws, columns). In `sums`, (draws, quantities, columns), the offset's place holds the
quantity itself, and the others its derivatives.
"""

import math

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel, step


@step
def _load(x: Floats, first: int, size: int, rows: Floats) -> None:
    for j in range(len(x)):
        for i in range(size):
            rows[i, j] = x[j, first + i]


@step
def _dot(rows: Floats, i: int, b: Floats, draw: int) -> float:
    total = 0.0
    for j in range(b.shape[1]):
        total += rows[i, j] * b[draw, j]
    return total


@step
def _softmax(rows: Floats, size: int, b: Floats, draw: int, chances: Floats, mean: Floats) -> tuple[float, float]:
    """Leaves each row's chance, and the mean row. Gives the highest predictor, and the sum of the odds against it."""
    highest, total = -math.inf, 0.0
    for i in range(size):
        chances[i] = _dot(rows, i, b, draw)
        highest = max(highest, chances[i])
    for i in range(size):
        chances[i] = math.exp(chances[i] - highest)
        total += chances[i]
    for j in range(len(mean)):
        mean[j] = 0.0
    for i in range(size):
        chances[i] = chance = chances[i] / total
        for j in range(len(mean)):
            mean[j] += chance * rows[i, j]
    return highest, total


@kernel
def add_demand(
    x: Floats,
    slopes: Floats,
    starts: Ints,
    weights: Floats,
    alternative: Ints,
    b: Floats,
    work: Floats,
    chances: Floats,
    mean: Floats,
    places: Ints,
    sums: Floats,
) -> None:
    """Quantity a is the share of alternative a, of J.

    If `slopes`, the derivatives of `x` in the logarithm of an attribute, has any rows, quantity J (1 + k) + a is the
    derivative of that share when the attribute changes in alternative k. `places` is (2, J), and starts at -1.
    """
    rows, row_slopes, share, pull = work[0], work[1], work[2], work[3]
    last, count = len(x) - 1, places.shape[1]
    for s in range(len(weights)):
        first, size, weight, offered = starts[s], starts[s + 1] - starts[s], weights[s], 0
        _load(x, first, size, rows)
        _load(slopes, first, size, row_slopes)
        for i in range(first, first + size):  # several rows may be one alternative
            if places[0, alternative[i]] < 0:
                places[0, alternative[i]], places[1, offered] = offered, alternative[i]
                offered += 1
        for draw in range(len(b)):
            _softmax(rows, size, b, draw, chances, mean)
            if not len(slopes):
                for i in range(size):
                    a, chance = alternative[first + i], weight * chances[i]
                    for j in range(last):
                        sums[draw, a, j] += chance * (rows[i, j] - mean[j])
                    sums[draw, a, last] += chance
                continue
            for k in range(offered):
                for j in range(last + 1):
                    share[k, j] = pull[k, j] = 0.0
            for i in range(size):
                k, chance, change = places[0, alternative[first + i]], chances[i], _dot(row_slopes, i, b, draw)
                for j in range(last):
                    share[k, j] += chance * (rows[i, j] - mean[j])
                    pull[k, j] += chance * (change * (rows[i, j] - mean[j]) + row_slopes[i, j])
                share[k, last] += chance
                pull[k, last] += chance * change
            for k in range(offered):
                changed, pulled = places[1, k], weight * pull[k, last]
                for j in range(last + 1):
                    sums[draw, changed, j] += weight * share[k, j]
                for a in range(offered):
                    pair, factor = count * (1 + changed) + places[1, a], weight * ((a == k) - share[a, last])
                    for j in range(last):
                        sums[draw, pair, j] += factor * pull[k, j] - pulled * share[a, j]
                    sums[draw, pair, last] += factor * pull[k, last]
        for k in range(offered):
            places[0, places[1, k]] = -1


@kernel
def add_surplus(
    x: Floats,
    price_slopes: Floats,
    starts: Ints,
    weights: Floats,
    b: Floats,
    rows: Floats,
    chances: Floats,
    mean: Floats,
    sums: Floats,
) -> None:
    """Quantity 0 is log sum exp(predictor) in money, and 1 the money that a unit of the predictor is worth.

    `price_slopes` is (sets, columns): the derivatives of `x` in the price.
    """
    last = len(x) - 1
    for s in range(len(weights)):
        size = starts[s + 1] - starts[s]
        _load(x, starts[s], size, rows)
        for draw in range(len(b)):
            highest, total = _softmax(rows, size, b, draw, chances, mean)
            log_sum, money = highest + math.log(total), -1 / _dot(price_slopes, s, b, draw)
            worth = weights[s] * money
            for j in range(last):
                sums[draw, 0, j] += worth * (mean[j] + log_sum * money * price_slopes[s, j])
                sums[draw, 1, j] += worth * money * price_slopes[s, j]
            sums[draw, 0, last] += worth * log_sum
            sums[draw, 1, last] += worth
