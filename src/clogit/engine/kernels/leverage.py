"""The third cumulant where columns are sparse, from each stratum's G = X A X' for a symmetric matrix A.

The cumulant is X'g, where g is the gradient of tr(G Cov) in the rows' predictors. G is never formed: g needs only its
diagonal and its products with the few vectors that make up the covariance. Those read A only in a stratum's columns.
"""

from typing import NamedTuple

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel, step, subroutine
from clogit.engine.kernels.lanes import LANES, multiply_add, splat
from clogit.engine.kernels.memory import grid, number_grid
from clogit.engine.kernels.sparse import Covariance, Entries, planes_at
from clogit.engine.kernels.tiles import Tiles, across


class RowProducts(NamedTuple):
    """What G is made of, and room for one tile's work with it.

    Attributes:
        entries: The block's sparse columns.
        whole: The positions in A of the tiles' own columns.
        matrix: A.
        planes: The result: the diagonal of G, then G f_1, G f_2, ... They are laid out as the f are.
        by_whole: Room for X'f and A X'f, in the whole columns.
        by_local: The same in one stratum's sparse columns.
    """

    entries: Entries
    whole: Ints
    matrix: Floats
    planes: Floats
    by_whole: Floats
    by_local: Floats


@step
def _add_sparse_part(
    tiles: Tiles, tile: int, own_lane: int, values: Floats, used: int, rank: int, of: RowProducts
) -> None:
    """One stratum's terms that involve a sparse column."""
    entries, whole, columns = of.entries, of.whole, len(of.whole)
    depth, base = tiles.start[tile + 1] - tiles.start[tile], LANES * (tiles.start[tile] + tile)
    stratum = tile if tiles.spread else LANES * tile + own_lane
    begin, end, first = entries.first[stratum, 0], entries.first[stratum + 1, 0], entries.first[stratum, 1]
    size, vectors = entries.first[stratum + 1, 1] - first, (rank - 1) // LANES + 1
    matrix, x = number_grid(of.matrix, 0, len(of.matrix)), number_grid(tiles.x, 0, LANES * columns)
    given, result = number_grid(values, used, LANES * (depth + 2)), number_grid(of.planes, 0, LANES * (depth + 2))
    by_whole = number_grid(of.by_whole, 0, LANES * columns)
    # By local column and k: X'f_k in the first `size` rows, and A X'f_k in the next.
    sums, local = grid(of.by_local, 0, vectors), number_grid(of.by_local, 0, LANES * vectors)
    for a in range(2 * size):
        for k in range(vectors):
            sums[a, k] = splat(0.0)
    for e in range(begin, end):
        for k in range(rank):
            local[entries.local[e], k] += entries.value[e] * given[1 + k, entries.place[e] - base]
    for a in range(size):
        j = entries.listed[first + a]
        for k in range(vectors):
            total = splat(0.0)
            for b in range(size):
                total = multiply_add(matrix[j, entries.listed[first + b]], sums[b, k], total)
            sums[size + a, k] = total
        for other in range(columns):
            for k in range(rank):
                local[size + a, k] += matrix[j, whole[other]] * by_whole[k, LANES * other + own_lane]
                by_whole[rank + k, LANES * other + own_lane] += matrix[j, whole[other]] * local[a, k]
    for e in range(begin, end):
        place, j, value = entries.place[e] - base, entries.column[e], entries.value[e]
        for k in range(rank):
            result[1 + k, place] += value * local[size + entries.local[e], k]
        crossed, earlier = 0.0, e - 1
        while earlier >= begin and entries.place[earlier] == entries.place[e]:
            crossed += matrix[j, entries.column[earlier]] * entries.value[earlier]
            earlier -= 1
        for other in range(columns if place < LANES * depth else 0):  # an omitted anchor's x is 0
            crossed += matrix[j, whole[other]] * x[tiles.start[tile] + place // LANES, LANES * other + place % LANES]
        result[0, place] += value * (value * matrix[j, j] + 2 * crossed)


@subroutine
def fill_row_products(tiles: Tiles, tile: int, values: Floats, used: int, rank: int, of: RowProducts) -> None:
    """Fill `of.planes` for the f_k that follow the `used` slabs of `values`, which are laid out as a `Covariance`."""
    first, depth, columns = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], len(of.whole)
    x, matrix = grid(tiles.x, 0, columns), number_grid(of.matrix, 0, len(of.matrix))
    given, result, by_whole = (
        grid(values, used, depth + 2),
        grid(of.planes, 0, depth + 2),
        grid(of.by_whole, 0, columns),
    )
    for k in range(1 + rank):
        for i in range(depth + 1):
            result[k, i] = splat(0.0)
    for k in range(rank):
        for j in range(columns):
            total = splat(0.0)
            for i in range(depth):
                total = multiply_add(given[1 + k, i], x[first + i, j], total)
            by_whole[k, j], by_whole[rank + k, j] = across(total, tiles.spread), splat(0.0)
    for own_lane in range(1 if tiles.spread else LANES):
        _add_sparse_part(tiles, tile, own_lane, values, used, rank, of)
    for j in range(columns):
        for k in range(rank):
            total = across(by_whole[rank + k, j], tiles.spread)
            for other in range(columns):
                total = multiply_add(matrix[of.whole[j], of.whole[other]], by_whole[k, other], total)
            for i in range(depth):
                result[1 + k, i] = multiply_add(total, x[first + i, j], result[1 + k, i])
        for other in range(j + 1):
            element = matrix[of.whole[j], of.whole[other]] * (1 + (other < j))
            for i in range(depth):
                result[0, i] = multiply_add(element * x[first + i, j], x[first + i, other], result[0, i])


@kernel
def multinomial_row_skewness(
    tiles: Tiles, covariance: Covariance, omits_anchor: bool, of: RowProducts, by_row: Floats
) -> None:
    """Where the covariance is N diag(p) - N p p', g is N p times the rows' squared distances from the mean, centred."""
    gradient, sign, used = grid(by_row, 0, 1), grid(tiles.sign, 0, 1), 0
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        fill_row_products(tiles, tile, covariance.values, used, 1, of)
        planes, products, mean = planes_at(covariance, used, depth), grid(of.planes, 0, depth + 2), splat(0.0)
        for i in range(depth + 1):
            products[0, i] -= 2 * products[1, i]
            mean = multiply_add(planes[1, i], products[0, i], mean)
        mean = across(mean, tiles.spread)
        direction = sign[first] if omits_anchor else splat(1.0)  # a lone control's p falls as its predictor rises
        for i in range(depth):
            gradient[first + i] = direction * planes[0, i] * (products[0, i] - mean)
        used += 2 * (depth + 2)
