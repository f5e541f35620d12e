"""A group's likelihood at many coefficients, or nodes. Eight nodes share the lanes, and the data are broadcast.

Arrays are (groups, quantities, nodes). A lower triangle is packed row by row.
"""

from typing import NamedTuple

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel_repeating, step
from clogit.engine.kernels.elementary import clipped_exp, log
from clogit.engine.kernels.gram import Four, add_multiple
from clogit.engine.kernels.lanes import LANES, Lanes, any_lane, maximum, multiply_add, splat
from clogit.engine.kernels.memory import Grid, grid
from clogit.engine.kernels.tiles import by_node

PANEL = 4  # columns that are summed at once
# Odds below exp(80) need no shift, and a product below 1e200 can take another stratum's total of them.
_SAFE_EXPONENT, _SAFE_PRODUCT = 80.0, 1e200


class LoneStrata(NamedTuple):
    """Strata with one case or one control, by group, as differences from that row.

    Attributes:
        x: (rows, columns) with zero columns up to a multiple of four.
        offset: (rows,) including the logarithm of the row's count.
        first_row: (strata + 1,).
        weight: (strata,).
        first_stratum: (groups + 1,).
    """

    x: Floats
    offset: Floats
    first_row: Ints
    weight: Floats
    first_stratum: Ints


@step
def _panel(x: Floats, row: int, j: int) -> tuple[float, float, float, float]:
    return x[row, j], x[row, j + 1], x[row, j + 2], x[row, j + 3]


@step
def _four(values: Grid, row: int, j: int) -> Four:
    return values[row, j], values[row, j + 1], values[row, j + 2], values[row, j + 3]


@step
def _odds(data: LoneStrata, begin: int, end: int, p: int, b: Grid, odds: Grid, scale: Grid) -> Lanes:
    """The log-likelihood of these strata. Leaves each row's odds, and one over each stratum's total."""
    first, last = data.first_row[begin], data.first_row[end]
    highest = loglik = splat(0.0)
    for i in range(first, last):
        eta = splat(data.offset[i])
        for j in range(p):
            eta = multiply_add(data.x[i, j], b[j], eta)
        odds[i - first] = eta
        highest = maximum(highest, eta)
    is_extreme = any_lane(highest > _SAFE_EXPONENT)
    for s in range(begin, end if is_extreme else begin):
        top = splat(0.0)
        for i in range(data.first_row[s] - first, data.first_row[s + 1] - first):
            top = maximum(top, odds[i])
        for i in range(data.first_row[s] - first, data.first_row[s + 1] - first):
            odds[i] -= top
        scale[s - begin] = clipped_exp(-top)
        loglik -= data.weight[s] * top
    for i in range(last - first):
        odds[i] = clipped_exp(odds[i])
    product = splat(1.0)
    for s in range(begin, end):
        total = scale[s - begin] if is_extreme else splat(1.0)
        for i in range(data.first_row[s] - first, data.first_row[s + 1] - first):
            total += odds[i]
        scale[s - begin] = 1 / total
        if data.weight[s] != 1:
            loglik -= data.weight[s] * log(total)
            continue
        product *= total
        if any_lane(product > _SAFE_PRODUCT):
            loglik, product = loglik - log(product), splat(1.0)
    return loglik - log(product)


@kernel_repeating(lambda data, first_group, points, *_: points.shape[2])
def lone_likelihoods(data: LoneStrata, first_group: int, points: Floats, memory: Floats, totals: Floats) -> None:
    """Equations (4) and (5) at `points`. `totals` gets the value, score and information, as far as it has room."""
    p, width, zero = points.shape[1], data.x.shape[1], splat(0.0)
    for g in range(len(points)):
        begin, end = data.first_stratum[first_group + g], data.first_stratum[first_group + g + 1]
        first, last = data.first_row[begin], data.first_row[end]
        given, out = by_node(points, g), by_node(totals, g)
        b, odds, scale = grid(memory, 0, 1), grid(memory, width, 1), grid(memory, width + last - first, 1)
        mean = grid(memory, width + last - first + end - begin, width)
        for slab in range(points.shape[2] // LANES if end > begin else 0):
            for j in range(p):
                b[j] = given[j, slab]
            out[0, slab] = _odds(data, begin, end, p, b, odds, scale)
            for j in range(0, p if totals.shape[1] > 1 else 0, PANEL):
                score = (zero, zero, zero, zero)
                for s in range(begin, end):
                    sums, factor = (zero, zero, zero, zero), scale[s - begin]
                    for i in range(data.first_row[s], data.first_row[s + 1]):
                        sums = add_multiple(sums, odds[i - first] * factor, _panel(data.x, i, j))
                    mean[s - begin, j], mean[s - begin, j + 1], mean[s - begin, j + 2], mean[s - begin, j + 3] = sums
                    score = add_multiple(score, -data.weight[s], sums)
                for k in range(min(PANEL, p - j)):
                    out[1 + j + k, slab] = score[k]
            if totals.shape[1] <= 1 + p:
                continue
            for s in range(begin, end):
                for i in range(data.first_row[s] - first, data.first_row[s + 1] - first):
                    odds[i] *= data.weight[s] * scale[s - begin]
            for j in range(p):
                for other in range(0, j + 1, PANEL):
                    sums = (zero, zero, zero, zero)
                    for i in range(first, last):
                        sums = add_multiple(sums, odds[i - first] * data.x[i, j], _panel(data.x, i, other))
                    for s in range(end - begin):
                        sums = add_multiple(sums, -data.weight[begin + s] * mean[s, j], _four(mean, s, other))
                    for k in range(min(PANEL, j + 1 - other)):
                        out[1 + p + j * (j + 1) // 2 + other + k, slab] = sums[k]
