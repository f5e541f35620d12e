"""Sweeps over packed rows that need no likelihood: sums by stratum and by cluster, and a change of basis."""

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel
from clogit.engine.kernels.lanes import LANES, lane, multiply_add, splat
from clogit.engine.kernels.memory import grid
from clogit.engine.kernels.tiles import Tiles, across


@kernel
def sum_by_stratum(tiles: Tiles, by_row: Floats, sums: Floats) -> None:
    """by_row @ x for each stratum. `sums` is (tiles, strata in a tile, columns)."""
    columns = tiles.x.shape[1]
    x, values = grid(tiles.x, 0, columns), grid(by_row, 0, 1)
    for tile in range(len(tiles.weight)):
        for j in range(columns):
            total = splat(0.0)
            for slab in range(tiles.start[tile], tiles.start[tile + 1]):
                total = multiply_add(values[slab], x[slab, j], total)
            total = across(total, tiles.spread)
            for k in range(1 if tiles.spread else LANES):
                sums[tile, k, j] = lane(total, k)


@kernel
def add_to_groups(groups: Codes, weights: Floats, values: Floats, sums: Floats) -> None:
    """sums[groups] += weights * values, where a group may repeat."""
    for i in range(len(groups)):
        for j in range(values.shape[1]):
            sums[groups[i], j] += weights[i] * values[i, j]


@kernel
def unpack_residuals(
    tiles: Tiles, rows: Codes, anchors: Codes, omits_anchor: bool, by_row: Floats, result: Floats
) -> None:
    """Put residuals in the input's order. An omitted row gets what makes its stratum's sum to 0."""
    for tile in range(len(tiles.weight)):
        total = splat(0.0)
        for slab in range(tiles.start[tile], tiles.start[tile + 1]):
            total += grid(by_row, 0, 1)[slab]
            for k in range(LANES):
                if tiles.sign[slab, k]:
                    result[rows[slab, k]] = by_row[slab, k]
        if omits_anchor:
            total = across(total, tiles.spread)
            for k in range(LANES):
                result[anchors[tile, k]] = -lane(total, k)


@kernel
def substitute(tiles: Tiles, recentre: bool, columns: Ints, triangle: Floats, result: Floats) -> None:
    """Solve result @ triangle = x[:, columns], for an upper triangle.

    Packing centres each column on a row of its own. `recentre` moves them all to the stratum's first row, so that
    columns which are dependent within strata cancel to zero, and not to a constant.
    """
    x, sign, solved = grid(tiles.x, 0, tiles.x.shape[1]), grid(tiles.sign, 0, 1), grid(result, 0, len(columns))
    for tile in range(len(tiles.weight)):
        first = tiles.start[tile]
        for slab in range(first, tiles.start[tile + 1]):
            shift = sign[slab] * sign[slab] * (1.0 if recentre else 0.0)
            for j in range(len(columns)):
                origin = splat(lane(x[first, columns[j]], 0)) if tiles.spread else x[first, columns[j]]
                solved[slab, j] = x[slab, columns[j]] - shift * origin
            for j in range(len(columns)):
                value = solved[slab, j] * (1 / triangle[j, j])
                solved[slab, j] = value
                for k in range(j + 1, len(columns)):
                    solved[slab, k] = multiply_add(-value, triangle[j, k], solved[slab, k])
