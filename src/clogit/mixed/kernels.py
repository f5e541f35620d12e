"""The work that is done at every node. Eight nodes share the lanes, and a group's data are broadcast.

Arrays are (groups, quantities, nodes). A lower triangle is packed row by row.
"""

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel, kernel_repeating
from clogit.engine.kernels.elementary import clipped_exp, log
from clogit.engine.kernels.lanes import LANES, lane, maximum, multiply_add, splat, sqrt, sum_of_lanes
from clogit.engine.kernels.memory import grid
from clogit.engine.kernels.tiles import by_node, largest_across

# A normal node z moves out to z (1.1 + 0.02 z^2), as posteriors have longer tails than their curvature suggests.
_WIDER, _TAILS = 1.1, 0.02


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
        node, point, log_weight = by_node(nodes, g), by_node(points, g), by_node(log_weights, g)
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
        value, weight, highest = by_node(totals, g), by_node(weights, g), splat(-np.inf)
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
        given, node, weight = by_node(totals, g), by_node(nodes, g), by_node(weights, g)
        product, score = by_node(products, g), by_node(scores, g)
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


@kernel_repeating(lambda x, predictor, counts, first_row, group, points, *_: points.shape[2])
def mean_chances(
    x: Floats,
    predictor: Floats,
    counts: Floats,
    first_row: Ints,
    group: Ints,
    points: Floats,
    memory: Floats,
    chances: Floats,
) -> None:
    """Each individual's chance of being its stratum's one case, averaged over the `points` of the stratum's `group`.

    A point adds x @ point to the `predictor`.
    """
    q, slabs, odds, sums = x.shape[1], points.shape[2] // LANES, grid(memory, 0, 2), grid(memory, 1, 2)
    for s in range(len(first_row) - 1):
        first, size, point = first_row[s], first_row[s + 1] - first_row[s], by_node(points, group[s])
        for i in range(size):
            sums[i] = splat(0.0)
        for slab in range(slabs):
            highest, total = splat(-np.inf), splat(0.0)
            for i in range(size):
                eta = splat(predictor[first + i])
                for j in range(q):
                    eta = multiply_add(x[first + i, j], point[j, slab], eta)
                odds[i], highest = eta, maximum(highest, eta)
            for i in range(size):
                odds[i] = clipped_exp(odds[i] - highest)
                total = multiply_add(counts[first + i], odds[i], total)
            share = 1 / total
            for i in range(size):
                sums[i] = multiply_add(odds[i], share, sums[i])
        for i in range(size):
            chances[first + i] = sum_of_lanes(sums[i]) / points.shape[2]
