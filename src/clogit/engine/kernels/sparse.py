"""Columns that are mostly 0, such as a large factor's: equation (27).

A stratum touches few of them, so each has a list of its own. Their part of the predictor goes to the family's kernel as
a shift, and the family gives back the residuals and the `Covariance` of the rows. No zero is stored or multiplied.

Rows are found by *place*. A tile has eight places for each slab, and eight more for the anchors that it may omit.
"""

from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.lanes import LANES, multiply_add, splat
from clogit.engine.kernels.memory import Grid, grid, number_grid
from clogit.engine.kernels.tiles import MAX_NODES, Tiles, across

MAX_RANK = 2 * MAX_NODES + 1
_SIDE = 32  # of the squares in which a matrix is mirrored, so that both ways of reading stay in the cache


class Entries(NamedTuple):
    """A block's non-zero values, stratum by stratum and row by row.

    Attributes:
        place: (entries,) the row of each.
        column: (entries,) its column.
        local: (entries,) where that column is in its stratum's list.
        value: (entries,).
        listed: The strata's lists of columns, end to end.
        first: (strata + 1, 2) where each stratum's entries and list start.
    """

    place: Codes
    column: Codes
    local: Codes
    value: Floats
    listed: Codes
    first: Ints


class Covariance(NamedTuple):
    """The covariance of each stratum's outcomes, as diag(d) + the sum over k of w_k f_k f_k'.

    Attributes:
        values: Tile after tile, the planes d, f_1, f_2, ... Each has the tile's slabs, its anchors, and then w_k.
        rank: (tiles,) the number of f.
    """

    values: Floats
    rank: Ints


@step
def planes_at(covariance: Covariance, used: int, depth: int) -> Grid:
    """(1 + rank, depth + 2) a tile's part of the covariance, after the `used` slabs of earlier tiles."""
    return grid(covariance.values, used, depth + 2)


@kernel
def list_entries(
    starts: Ints,
    indices: Codes,
    data: Floats,
    tiles: Tiles,
    rows: Codes,
    anchors: Codes,
    omits_anchor: bool,
    entries: Entries,
    extents: Floats,
) -> None:
    """Fill `entries` from compressed rows, and raise `extents` as `copy_columns` does.

    A column that has no zero in a stratum is centred there, so that one which is constant becomes exactly 0.
    """
    p, strata_in_tile, lanes_in_stratum = extents.shape[1], 1 if tiles.spread else LANES, LANES if tiles.spread else 1
    position, occurrences, centre = np.full(p, -1, np.int64), np.zeros(p, np.int64), np.zeros(p)
    end = listed = 0
    for stratum in range(len(anchors) * strata_in_tile):
        tile, own_lane = divmod(stratum, strata_in_tile)
        first, last = tiles.start[tile], tiles.start[tile + 1]
        begin, base, size = end, listed, 0
        entries.first[stratum, 0], entries.first[stratum, 1] = begin, base
        for slab in range(first, last + omits_anchor):
            for k in range(own_lane, own_lane + (lanes_in_stratum if slab < last else 1)):
                if slab < last and not tiles.sign[slab, k]:
                    continue
                row, size = rows[slab, k] if slab < last else anchors[tile, k], size + 1
                for e in range(starts[row], starts[row + 1]):
                    j = indices[e]
                    if data[e] != 0:
                        if position[j] < base:
                            position[j], entries.listed[listed], occurrences[j], centre[j] = listed, j, 0, data[e]
                            listed += 1
                        occurrences[j] += 1
                        entries.place[end], entries.column[end] = LANES * (slab + tile) + k, j
                        entries.local[end], entries.value[end] = position[j] - base, data[e]
                        end += 1
        for e in range(begin, end):
            j = entries.column[e]
            if occurrences[j] == size:
                entries.value[e] -= centre[j]
                extents[1, j] = max(extents[1, j], abs(centre[j]))
            extents[0, j] = max(extents[0, j], abs(entries.value[e]))
    entries.first[-1, 0], entries.first[-1, 1] = end, listed


@kernel
def shift_predictor(tiles: Tiles, entries: Entries, beta: Floats, by_place: Floats, shift: Floats) -> None:
    """Fill `shift` with z'beta, less that of an omitted anchor. `by_place` is zeros."""
    sums, places, result = number_grid(by_place, 0, 1), grid(by_place, 0, 1), grid(shift, 0, 1)
    coefficient, sign = number_grid(beta, 0, 1), grid(tiles.sign, 0, 1)
    for e in range(entries.first[-1, 0]):
        sums[entries.place[e]] += entries.value[e] * coefficient[entries.column[e]]
    for tile in range(len(tiles.weight)):
        anchor = across(places[tiles.start[tile + 1] + tile], tiles.spread)
        for slab in range(tiles.start[tile], tiles.start[tile + 1]):
            result[slab] = sign[slab] * sign[slab] * (places[slab + tile] - anchor)


@kernel
def add_score(tiles: Tiles, entries: Entries, residuals: Floats, by_place: Floats, score: Floats) -> None:
    """score += z' residuals, with the strata's weights. An omitted anchor's residual makes its stratum's sum to 0."""
    given, places, weight = grid(residuals, 0, 1), grid(by_place, 0, 1), grid(tiles.weight, 0, 1)
    for tile in range(len(tiles.weight)):
        total = splat(0.0)
        for slab in range(tiles.start[tile], tiles.start[tile + 1]):
            places[slab + tile] = weight[tile] * given[slab]
            total += places[slab + tile]
        places[tiles.start[tile + 1] + tile] = -across(total, tiles.spread)
    residual, sums = number_grid(by_place, 0, 1), number_grid(score, 0, 1)
    for e in range(entries.first[-1, 0]):
        sums[entries.column[e]] += entries.value[e] * residual[entries.place[e]]


@step
def _times_whole_columns(tiles: Tiles, tile: int, planes: Grid, rank: int, columns: int, product: Grid) -> None:
    """(columns, depth + 1) the covariance times each column that is stored whole."""
    x, first = grid(tiles.x, 0, tiles.x.shape[1]), tiles.start[tile]
    depth = tiles.start[tile + 1] - first
    for j in range(columns):
        for i in range(depth):
            product[j, i] = planes[0, i] * x[first + i, j]
        product[j, depth] = splat(0.0)
        for k in range(1, 1 + rank):
            total = splat(0.0)
            for i in range(depth):
                total = multiply_add(planes[k, i], x[first + i, j], total)
            total = across(total, tiles.spread) * planes[k, depth + 1]
            for i in range(depth + 1):
                product[j, i] = multiply_add(planes[k, i], total, product[j, i])


@kernel
def add_information(
    tiles: Tiles, entries: Entries, covariance: Covariance, whole: Ints, longest: int, memory: Floats, half: Floats
) -> None:
    """Add to `half` a matrix that, with its transpose, is z' Cov z and z' Cov x.

    `whole` are the positions of x's columns, and `longest` is the longest list of a stratum.
    """
    strata_in_tile, vectors = 1 if tiles.spread else LANES, longest // LANES + 1
    result, position = number_grid(half, 0, len(half)), MAX_RANK * vectors
    totals, total = grid(memory, 0, vectors), number_grid(memory, 0, LANES * vectors)  # f_k'z, by k and local column
    sums, used = grid(memory, position, 1), 0
    for tile in range(len(tiles.weight)):
        depth, rank = tiles.start[tile + 1] - tiles.start[tile], covariance.rank[tile]
        base, plane = LANES * (tiles.start[tile] + tile), number_grid(covariance.values, used, LANES * (depth + 2))
        product = grid(memory, position + vectors, depth + 1)
        _times_whole_columns(tiles, tile, planes_at(covariance, used, depth), rank, len(whole), product)
        crossed = number_grid(memory, position + vectors, LANES * (depth + 1))
        used += (1 + rank) * (depth + 2)
        for own_lane in range(strata_in_tile):
            stratum, weight = tile * strata_in_tile + own_lane, tiles.weight[tile, own_lane]
            begin, end, first = entries.first[stratum, 0], entries.first[stratum + 1, 0], entries.first[stratum, 1]
            size = entries.first[stratum + 1, 1] - first
            for k in range(rank):
                for b in range(size // LANES + 1):
                    totals[k, b] = splat(0.0)
                for e in range(begin, end):
                    total[k, entries.local[e]] += entries.value[e] * plane[1 + k, entries.place[e] - base]
            for e in range(begin, end):
                place, j, value = entries.place[e], entries.column[e], weight * entries.value[e]
                for other in range(len(whole)):
                    result[j, whole[other]] += value * crossed[other, place - base]
                value *= plane[0, place - base]
                result[j, j] += 0.5 * value * entries.value[e]
                earlier = e - 1
                while earlier >= begin and entries.place[earlier] == place:
                    result[j, entries.column[earlier]] += value * entries.value[earlier]
                    earlier -= 1
            for a in range(size):
                for b in range(a // LANES + 1):
                    products = splat(0.0)
                    for k in range(rank):
                        w = weight * plane[1 + k, LANES * (depth + 1) + own_lane]
                        products = multiply_add(w * total[k, a], totals[k, b], products)
                    sums[b] = products
                j, found = entries.listed[first + a], number_grid(memory, position, 1)
                for b in range(a):
                    result[j, entries.listed[first + b]] += found[b]
                result[j, j] += 0.5 * found[a]


@kernel
def add_transpose(half: Floats) -> None:
    """half += half', in place."""
    p, matrix = len(half), number_grid(half, 0, len(half))
    for top in range(0, p, _SIDE):
        for left in range(0, top + 1, _SIDE):
            for j in range(top, min(top + _SIDE, p)):
                for k in range(left, min(left + _SIDE, j + 1)):
                    matrix[j, k] = matrix[k, j] = matrix[j, k] + matrix[k, j]
