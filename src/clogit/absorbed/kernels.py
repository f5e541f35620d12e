"""Products with the levels' indicators Z and the rows' `Covariance` C. No matrix of the levels is formed.

Rows are found by *place*, as in `engine/kernels/sparse.py`. `levels` (places, factors) numbers all the factors' levels
together. One more level, the last, stands for none. A *table* (levels + 1, 8) holds eight vectors side by side.
"""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.lanes import LANES, multiply_add, splat, where
from clogit.engine.kernels.memory import Grid, grid, number_grid, prefetch
from clogit.engine.kernels.sparse import MAX_RANK, Covariance, planes_at
from clogit.engine.kernels.tiles import Tiles, across, aligned_slabs

PlacedLevels: TypeAlias = NDArray[np.uint32]

RESIDUAL, VARIANCE, PRODUCTS = range(3)  # a row's terms: r, its own entry of C, and then C x for each column
NESTED = 1 - 1e-7  # a cluster with this share of a level has all of it, apart from rounding
# The approximate leverages can pass 1, which the true ones cannot. This bound lets a residual grow about fourfold.
MOST_LEVERAGE = 0.95
# An error that a cluster's rows share, such as a slope of its own, shrinks by 1 - h, and CR2 restores only the root of
# that. Leverage beyond this is restored in full, as by the jackknife. Two rows have only one error, and need no more.
_TOLERABLE_LEVERAGE = 1 / 16
_CACHED_LEVELS = 16_000  # two tables of more fill a usual second-level cache


@step
def _level(levels: PlacedLevels, place: int, factor: int) -> Any:
    """An unsigned index spares the test for one that counts from the end."""
    return levels[np.uint64(place), np.uint64(factor)]


@step
def _root(parent: Codes, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def join_ties(stratum: Codes, level: Codes, is_tie: Bools, first_stratum: int, parent: Codes) -> None:
    """Join the level and the stratum of each row that `is_tie`. Leaves in `parent` each node's set."""
    for row in range(len(stratum)):
        if is_tie[row]:
            a, b = _root(parent, level[row]), _root(parent, first_stratum + stratum[row])
            parent[max(a, b)] = min(a, b)
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]


@step
def _places(tiles: Tiles, tile: int, omits_anchor: bool) -> tuple[int, int, int, int]:
    """The tile's first place and its strata, and the places that each stratum has and the stride between them."""
    depth, base = tiles.start[tile + 1] - tiles.start[tile], LANES * (tiles.start[tile] + tile)
    if tiles.spread:
        return base, 1, LANES * depth + omits_anchor, 1
    return base, LANES, depth + omits_anchor, LANES


@kernel
def place_levels(
    tiles: Tiles, rows: Codes, anchors: Codes, omits_anchor: bool, codes: Codes, row: Codes, levels: PlacedLevels
) -> None:
    """Fill in each place's input `row`, and its `levels` from `codes` (factors, rows).

    A factor that is constant in a stratum cancels there, so those places keep no level.
    """
    for tile in range(len(tiles.weight)):
        (base, strata, size, stride), last = _places(tiles, tile, omits_anchor), tiles.start[tile + 1]
        for own in range(strata):
            first, end = base + own, base + own + size * stride
            for place in range(first, end, stride):
                slab, k = place // LANES - tile, place % LANES
                if slab == last or tiles.sign[slab, k]:
                    row[place] = anchors[tile, k] if slab == last else rows[slab, k]
            for f in range(len(codes)):
                varies = False
                for place in range(first, end, stride):
                    varies |= row[place] >= 0 and codes[f, row[place]] != codes[f, anchors[tile, own]]
                for place in range(first, end, stride):
                    if varies and row[place] >= 0:
                        levels[place, f] = codes[f, row[place]]
            for place in range(first, end if tiles.weight[tile, own] == 0 else first, stride):
                row[place] = -1  # a lane that is left over repeats a stratum


@kernel
def add_effects(
    tiles: Tiles, levels: PlacedLevels, omits_anchor: bool, effects: Floats, memory: Floats, sums: Floats
) -> None:
    """sums (slabs, any, 8) += Z @ effects (levels + 1, columns), less that of the stratum's anchor or first row."""
    columns = effects.shape[1]
    effect, result = number_grid(effects, 0, columns), grid(sums, 0, sums.shape[1])
    sign, found, gathered = grid(tiles.sign, 0, 1), number_grid(memory, 0, LANES), grid(memory, 0, 1)
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        for f in range(levels.shape[1]):
            for j in range(columns):
                for i in range(depth + omits_anchor):
                    for k in range(LANES):
                        found[i, k] = effect[_level(levels, LANES * (first + tile + i) + k, f), j]
                anchor = depth if omits_anchor else 0
                origin = splat(found[anchor, 0]) if tiles.spread else gathered[anchor]
                for i in range(depth):
                    result[first + i, j] += sign[first + i] * sign[first + i] * (gathered[i] - origin)


@kernel
def row_terms(tiles: Tiles, covariance: Covariance, omits_anchor: bool, residuals: Floats, terms: Floats) -> None:
    """Fill `terms` (places / 8, `PRODUCTS` + columns, 8), with the strata's weights."""
    x, given, result = grid(tiles.x, 0, tiles.x.shape[1]), grid(residuals, 0, 1), grid(terms, 0, terms.shape[1])
    used = 0
    for tile in range(len(tiles.weight)):
        first, depth, rank = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], covariance.rank[tile]
        planes, weight, top = planes_at(covariance, used, depth), grid(tiles.weight, 0, 1)[tile], first + tile
        used += (1 + rank) * (depth + 2)
        for j in range(terms.shape[1]):
            result[top + depth, j] = splat(0.0)
        total = splat(0.0)
        for i in range(depth):
            result[top + i, RESIDUAL] = weight * given[first + i]
            total += result[top + i, RESIDUAL]
        if omits_anchor:
            result[top + depth, RESIDUAL] = -across(total, tiles.spread)
        for i in range(depth + omits_anchor):
            variance = planes[0, i]
            for k in range(1, 1 + rank):
                variance = multiply_add(planes[k, depth + 1] * planes[k, i], planes[k, i], variance)
            result[top + i, VARIANCE] = weight * variance
        for j in range(PRODUCTS, terms.shape[1]):
            for i in range(depth):
                result[top + i, j] = weight * planes[0, i] * x[first + i, j - PRODUCTS]
            for k in range(1, 1 + rank):
                total = splat(0.0)
                for i in range(depth):
                    total = multiply_add(planes[k, i], x[first + i, j - PRODUCTS], total)
                total = across(total, tiles.spread) * planes[k, depth + 1] * weight
                for i in range(depth + omits_anchor):
                    result[top + i, j] = multiply_add(planes[k, i], total, result[top + i, j])


@kernel
def add_by_level(levels: PlacedLevels, terms: Floats, sums: Floats) -> None:
    """sums (levels + 1, terms) += Z' terms."""
    width = terms.shape[1]
    term, result = number_grid(terms, 0, LANES * width), number_grid(sums, 0, width)
    for f in range(levels.shape[1]):
        for slab in range(len(terms)):
            for j in range(width):
                for k in range(LANES):
                    result[_level(levels, LANES * slab + k, f), j] += term[slab, LANES * j + k]


@kernel
def add_diagonal(
    tiles: Tiles, levels: PlacedLevels, covariance: Covariance, omits_anchor: bool, memory: Floats, diagonal: Floats
) -> None:
    """Add that of Z'C Z. `memory` is a zero for each level, and is left so."""
    totals, result, used = number_grid(memory, 0, 1), number_grid(diagonal, 0, 1), 0
    for tile in range(len(tiles.weight)):
        depth, rank = tiles.start[tile + 1] - tiles.start[tile], covariance.rank[tile]
        base, strata, size, stride = _places(tiles, tile, omits_anchor)
        plane = number_grid(covariance.values, used, LANES * (depth + 2))
        used += (1 + rank) * (depth + 2)
        for own in range(strata):
            weight = tiles.weight[tile, own]
            for f in range(levels.shape[1]):
                for k in range(1, 1 + rank):
                    for i in range(size):
                        totals[_level(levels, base + own + i * stride, f)] += plane[k, own + i * stride]
                    for i in range(size):
                        level = _level(levels, base + own + i * stride, f)
                        own_part = plane[0, own + i * stride] if k == 1 else 0.0
                        shared = plane[k, LANES * (depth + 1) + own] * totals[level] * totals[level]
                        result[level] += weight * (own_part + shared)
                        totals[level] = 0.0


def product_memory(tiles: Tiles) -> Floats:
    return aligned_slabs(MAX_RANK + 1 + (tiles.depth + 1) * (LANES if tiles.spread else 1), 1)


@step
def _add_tile_product(
    tiles: Tiles,
    tile: int,
    levels: PlacedLevels,
    omits_anchor: bool,
    plane: Grid,
    rank: int,
    factors: int,
    grids: tuple[Grid, Grid, Grid, Grid],
) -> None:
    (given, result, totals, moved), (base, strata, size, stride) = grids, _places(tiles, tile, omits_anchor)
    weights = LANES * (tiles.start[tile + 1] - tiles.start[tile] + 1)
    for own in range(strata):
        first, weight = splat(0.0), tiles.weight[tile, own]
        for i in range(size):
            place = own + i * stride
            value = given[_level(levels, base + place, 0)]
            for f in range(1, factors):
                value += given[_level(levels, base + place, f)]
            moved[i], first = value, multiply_add(plane[1, place], value, first)
        first *= plane[1, weights + own]
        for k in range(2, 1 + rank):
            total = splat(0.0)
            for i in range(size):
                total = multiply_add(plane[k, own + i * stride], moved[i], total)
            totals[k] = total * plane[k, weights + own]
        for i in range(size):
            place = own + i * stride
            value = multiply_add(plane[0, place], moved[i], plane[1, place] * first)
            for k in range(2, 1 + rank):
                value = multiply_add(plane[k, place], totals[k], value)
            for f in range(factors):
                level = _level(levels, base + place, f)
                result[level] = multiply_add(weight, value, result[level])


@kernel
def add_product(
    tiles: Tiles,
    levels: PlacedLevels,
    covariance: Covariance,
    omits_anchor: bool,
    table: Floats,
    memory: Floats,
    product: Floats,
) -> None:
    """product += Z'C Z @ table."""
    grids = grid(table, 0, 1), grid(product, 0, 1), grid(memory, 0, 1), grid(memory, MAX_RANK + 1, 1)
    factors, used = levels.shape[1], 0
    for tile in range(len(tiles.weight)):
        depth, rank = tiles.start[tile + 1] - tiles.start[tile], covariance.rank[tile]
        plane = number_grid(covariance.values, used, LANES * (depth + 2))
        used += (1 + rank) * (depth + 2)
        if len(table) > _CACHED_LEVELS and not tiles.spread:  # start to fetch the next tile's levels
            first = LANES * (tiles.start[tile + 1] + tile + 1)
            for place in range(first, min(first + LANES * depth, len(levels))):
                for f in range(factors):
                    prefetch(grids[0], _level(levels, place, f))
                    prefetch(grids[1], _level(levels, place, f))
        if rank == 1 and factors == 1:  # with constants the compiler drops the inner loops
            _add_tile_product(tiles, tile, levels, omits_anchor, plane, 1, 1, grids)
        else:
            _add_tile_product(tiles, tile, levels, omits_anchor, plane, rank, factors, grids)


@kernel
def conjugate_step(
    inverse: Floats, products: Floats, solution: Floats, residual: Floats, direction: Floats, norms: Floats
) -> None:
    """One step of conjugate gradients, preconditioned by `inverse`, in each lane.

    `products` (shares, levels + 1, 8) add up to the matrix times `direction`, and are cleared. `norms` (2, 8) has the
    residual's squared norm, which becomes 0 in a lane that can go no further, and the goal at which a lane rests.
    """
    parts, count = grid(products, 0, len(inverse)), len(inverse)
    x, r, d, norm = grid(solution, 0, 1), grid(residual, 0, 1), grid(direction, 0, 1), grid(norms, 0, 1)
    curvature = new = splat(0.0)
    for level in range(count):
        for share in range(1, len(products)):
            parts[0, level] += parts[share, level]
            parts[share, level] = splat(0.0)
        curvature = multiply_add(d[level], parts[0, level], curvature)
    length = where(norm[0] > norm[1], where(curvature > 0, norm[0] / curvature, 0.0), 0.0)
    for level in range(count):
        x[level] = multiply_add(length, d[level], x[level])
        r[level] = multiply_add(-length, parts[0, level], r[level])
        new, parts[0, level] = multiply_add(inverse[level] * r[level], r[level], new), splat(0.0)
    kept = where(length > 0, new / norm[0], 0.0)
    for level in range(count):
        d[level] = multiply_add(kept, d[level], inverse[level] * r[level])
    norm[0] = where(length > 0, new, 0.0)


@kernel
def adjust_for_levels(
    start: Ints,
    order: Ints,
    levels: PlacedLevels,
    terms: Floats,
    by_level: Floats,
    traces: Floats,
    slot_memory: Ints,
    cell_memory: Floats,
    result: Floats,
) -> None:
    """What the levels' leverage does to each cluster, whose places are those of `order` from its `start`.

    `terms` are white. `by_level` (2, levels + 1) has the stand-in for the inverse information, and the sums of
    `VARIANCE`. `traces` are the clusters' own leverages. A *cell* is the rows that a level has in a cluster.
    Fills `result` (clusters, 2 + columns) with rho, with a bound for the search for lone clusters, and then with what
    to add to the score. `slot_memory` (2, levels + 1) starts at -1.
    """
    width = terms.shape[1]
    term, cell = number_grid(terms, 0, LANES * width), number_grid(cell_memory, 0, width)
    slot_of, listed = slot_memory[0], slot_memory[1]
    for c in range(len(start) - 1):
        cells = 0
        for item in range(start[c], start[c + 1]):
            place = order[item]
            for f in range(levels.shape[1]):
                level = _level(levels, place, f)
                if slot_of[level] < 0:
                    slot_of[level], listed[cells] = cells, level
                    for j in range(width):
                        cell[cells, j] = 0.0
                    cells += 1
                for j in range(width):
                    cell[slot_of[level], j] += term[place // LANES, LANES * j + place % LANES]
        lost = bound = 0.0
        for slot in range(cells):
            level, square = listed[slot], 0.0
            slot_of[level], share = -1, cell[slot, VARIANCE] / by_level[1, level]
            if not share < NESTED:
                cell[slot, RESIDUAL] = share = 0.0
            else:
                for j in range(PRODUCTS, width):
                    square += cell[slot, j] * cell[slot, j] * by_level[0, level]
            cell[slot, VARIANCE], lost, bound = share, lost + square, bound + square / (1 - share)
        rho = min(lost / traces[c], MOST_LEVERAGE) if traces[c] > 0 else 0.0
        result[c, 0], result[c, 1] = rho, bound
        for slot in range(cells):
            leverage = max(rho, min(cell[slot, VARIANCE], MOST_LEVERAGE))
            root = math.sqrt(1 - leverage)
            gain = 1 / (root * (1 + root))  # (1 / root - 1) / leverage
            if leverage > _TOLERABLE_LEVERAGE and start[c + 1] - start[c] > 2:
                gain = (math.sqrt(1 - _TOLERABLE_LEVERAGE) / (1 - leverage) - 1) / leverage
            multiple = cell[slot, RESIDUAL] * by_level[0, listed[slot]] * gain
            for j in range(PRODUCTS, width):
                result[c, j] += multiple * cell[slot, j]
