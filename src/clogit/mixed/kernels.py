"""The work that is done at every node. Eight nodes share the lanes, and a group's data are broadcast.

Arrays are (groups, quantities, nodes). A lower triangle is packed row by row.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel, kernel_repeating, step
from clogit.engine.kernels.elementary import clipped_exp, log
from clogit.engine.kernels.gram import Four, add_multiple
from clogit.engine.kernels.lanes import LANES, Lanes, any_lane, lane, maximum, multiply_add, splat, sqrt, sum_of_lanes
from clogit.engine.kernels.memory import Grid, grid
from clogit.engine.kernels.tiles import largest_across

PANEL = 4  # columns that are summed at once
# Odds below exp(80) need no shift, and a product below 1e200 can take another stratum's total of them.
_SAFE_EXPONENT, _SAFE_PRODUCT = 80.0, 1e200
# A normal node z moves out to z (1.1 + 0.02 z^2), as posteriors have longer tails than their curvature suggests.
_WIDER, _TAILS = 1.1, 0.02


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
def _by_node(array: Any, group: int) -> Grid:
    """One group's quantities by slabs of eight nodes."""
    slabs = array.shape[2] // LANES
    return grid(array, group * array.shape[1] * slabs, slabs)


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
        given, out = _by_node(points, g), _by_node(totals, g)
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


@kernel
def place_nodes(
    quantiles: NDArray[np.float32],
    sobol: NDArray[np.uint16],
    shifts: NDArray[np.uint16],
    centre: Floats,
    scale: Floats,
    loadings: Floats,
    memory: Floats,
    nodes: Floats,
    points: Floats,
    log_weights: Floats,
    normal: Floats,
) -> None:
    """Fill `nodes` with u = centre + scale x, `points` with loadings (1, u), and `log_weights` with the prior's.

    `scale` is lower triangular. `normal` (groups, 2) gets what each half of the rule makes of the density of N(0, I).
    """
    q, slabs, x = len(sobol), sobol.shape[1] // LANES, grid(memory, 0, 2)
    u = grid(memory, 1, 2)
    for g in range(len(nodes)):
        for j in range(q):
            row, digits, shift = nodes[g, j], sobol[j], shifts[g, j]
            for n in range(len(digits)):
                row[n] = quantiles[digits[n] ^ shift]
        node, point, log_weight = _by_node(nodes, g), _by_node(points, g), _by_node(log_weights, g)
        for half in range(2):
            total = splat(0.0)
            for slab in range(half * slabs // 2, (half + 1) * slabs // 2):
                stretch, zz, xx, uu = splat(1.0), splat(0.0), splat(0.0), splat(0.0)
                for j in range(q):
                    z = node[j, slab]
                    x[j] = z * multiply_add(_TAILS, z * z, _WIDER)
                    stretch *= multiply_add(3 * _TAILS, z * z, _WIDER)
                    value = splat(centre[g, j])
                    for k in range(j + 1):
                        value = multiply_add(scale[g, j, k], x[k], value)
                    node[j, slab] = u[j] = value
                    zz, xx, uu = zz + z * z, multiply_add(x[j], x[j], xx), multiply_add(value, value, uu)
                total += stretch * clipped_exp(0.5 * (zz - xx))
                log_weight[0, slab] = log(stretch) + 0.5 * (zz - uu)
                for j in range(len(loadings)):
                    value = splat(loadings[j, 0])
                    for k in range(q if j < q else 0):
                        value = multiply_add(loadings[j, 1 + k], u[k], value)
                    point[j, slab] = value
            normal[g, half] = sum_of_lanes(total)


@kernel
def weigh_nodes(totals: Floats, weights: Floats, top: Floats, halves: Floats) -> None:
    """Turn the prior's log `weights` into the posterior's weights. Each half's sum was exp(top) `halves`."""
    slabs = weights.shape[2] // LANES
    for g in range(len(weights)):
        value, weight, highest = _by_node(totals, g), _by_node(weights, g), splat(-np.inf)
        for slab in range(slabs):
            weight[0, slab] += value[0, slab]
            highest = maximum(highest, weight[0, slab])
        top[g] = lane(largest_across(highest, True), 0)
        for half in range(2):
            total = splat(0.0)
            for slab in range(half * slabs // 2, (half + 1) * slabs // 2):
                weight[0, slab] = clipped_exp(weight[0, slab] - top[g])
                total += weight[0, slab]
            halves[g, half] = sum_of_lanes(total)
        for slab in range(slabs):
            weight[0, slab] *= 1 / (halves[g, 0] + halves[g, 1])


@kernel
def node_scores(
    totals: Floats,
    nodes: Floats,
    weights: Floats,
    mode: Floats,
    mode_score: Floats,
    pull: Floats,
    variance: Floats,
    loadings: Floats,
    free: Ints,
    memory: Floats,
    products: Floats,
    scores: Floats,
    halves: Floats,
) -> None:
    """Each node's score t for the `free` entries of the loadings, less its constant. `pull` is H L at the mode.

    `scores` gets sqrt(w) t, `halves` (groups, 2, free) each half's sum of w t, and `products` the triangle of
    w (1, d)(1, d)', where d = u - mode.
    """
    p, q, slabs, zero = len(loadings), nodes.shape[1], nodes.shape[2] // LANES, splat(0.0)
    s, d, u, slope, h = (
        grid(memory, 0, 8),
        grid(memory, 1, 8),
        grid(memory, 2, 8),
        grid(memory, 3, 8),
        grid(memory, 4, 8),
    )
    pulled, moved, sums = grid(memory, 5, 8), grid(memory, 6, 8), grid(memory, 7, 8)
    d[0], u[0], h[0] = splat(1.0), splat(1.0), zero
    for g in range(len(nodes)):
        given, node, weight = _by_node(totals, g), _by_node(nodes, g), _by_node(weights, g)
        product, score = _by_node(products, g), _by_node(scores, g)
        for half in range(2):
            for i in range(len(free)):
                sums[i] = zero
            for slab in range(half * slabs // 2, (half + 1) * slabs // 2):
                w = weight[0, slab]
                for j in range(p):
                    s[j] = given[1 + j, slab]
                for k in range(q):
                    u[1 + k], d[1 + k], value = node[k, slab], node[k, slab] - mode[g, k], -node[k, slab]
                    for j in range(q):
                        value = multiply_add(loadings[j, 1 + k], s[j], value)
                    slope[k] = value
                for k in range(q):
                    value = zero
                    for j in range(q):
                        value = multiply_add(variance[g, k, j], slope[j], value)
                    h[1 + k] = value
                for j in range(p):
                    along_h = along_d = zero
                    for k in range(q):
                        along_h = multiply_add(pull[g, j, k], h[1 + k], along_h)
                        along_d = multiply_add(pull[g, j, k], d[1 + k], along_d)
                    pulled[j], moved[j] = along_h, mode_score[g, j] - 0.5 * along_d
                root = sqrt(w)
                for i in range(len(free)):
                    r, c = free[i, 0], free[i, 1]
                    midway = multiply_add(-0.5, d[c], u[c]) if c else u[0]
                    t = multiply_add(-pulled[r], midway, multiply_add(h[c], moved[r], s[r] * u[c]))
                    score[i, slab] = root * t
                    sums[i] = multiply_add(w, t, sums[i])
                for j in range(q + 1):
                    for k in range(j + 1):
                        product[j * (j + 1) // 2 + k, slab] = w * d[j] * d[k]
            for i in range(len(free)):
                halves[g, half, i] = sum_of_lanes(sums[i])
