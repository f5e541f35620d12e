"""From columns in any row order to tiles: which stratum goes where, then the copy."""

from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.jit import kernel, step, subroutine
from clogit.engine.kernels.lanes import LANES, Lanes, absolute, lane, maximum, minimum, splat, where
from clogit.engine.kernels.memory import Grid, gather, grid, prefetch
from clogit.engine.kernels.tiles import Tiles, largest_across

# Above this many rows a stratum is spread over the lanes. Its padding is then under 3%, and the work done once for
# each stratum, which a spread tile repeats in every lane, is small beside the work on its rows.
SIDE_BY_SIDE_ROWS = 256
_RUN = 32  # slabs of one column that are copied before the next: a matrix laid out by rows then stays in the cache
_CLASSES = SIDE_BY_SIDE_ROWS + 2


class Plan(NamedTuple):
    """Where each stratum and row goes.

    Attributes:
        stratum: (tiles, 8) the stratum in each lane.
        start: (tiles + 1,) each tile's first slab.
        groups: (5,) the first tile of: strata with a lone row side by side, those spread, and the rest likewise.
        first: (strata + 1,) where each stratum's rows start in `order`.
        order: The rows by stratum. Empty if they are in that order already.
    """

    stratum: Codes
    start: Ints
    groups: Ints
    first: Codes
    order: Codes


@step
def _size_class(size: int, cases: float, controls: float, use_lone: bool) -> int:
    is_lone = use_lone and min(cases, controls) == 1
    return min(size - 1, _CLASSES - 1) if is_lone else _CLASSES + min(size, _CLASSES - 1)


@kernel
def plan_tiles(
    of_row: Codes, sizes: Codes, informative: Bools, cases: Floats, controls: Floats, use_lone: bool
) -> Plan:
    """Sort the informative strata by kernel and size, so that the eight in a tile need little padding."""
    first = np.empty(len(sizes) + 1, np.int32)
    first[0] = 0
    places = np.zeros(2 * _CLASSES, np.int64)
    for s in range(len(sizes)):
        first[s + 1] = first[s] + sizes[s]
        if informative[s]:
            places[_size_class(sizes[s], cases[s], controls[s], use_lone)] += 1

    groups, ends, place = np.zeros(5, np.int64), np.zeros(2, np.int64), 0
    for size_class in range(2 * _CLASSES):
        kind, members = size_class // _CLASSES, places[size_class]
        if size_class % _CLASSES == _CLASSES - 1:
            ends[kind] = place
            groups[2 * kind + 1] = (place + LANES - 1) // LANES
            groups[2 * kind + 2] = groups[2 * kind + 1] + members
            place, members = LANES * groups[2 * kind + 1], LANES * members
        places[size_class] = place
        place += members

    stratum = np.empty(place, np.int32)
    for s in range(len(sizes)):
        if informative[s]:
            size_class = _size_class(sizes[s], cases[s], controls[s], use_lone)
            for _ in range(LANES if size_class % _CLASSES == _CLASSES - 1 else 1):
                stratum[places[size_class]] = s
                places[size_class] += 1
    for kind in range(2):
        for left_over in range(ends[kind], LANES * groups[2 * kind + 1]):
            stratum[left_over] = stratum[left_over - 1]

    start = np.zeros(groups[4] + 1, np.int64)
    for group in range(4):
        for tile in range(groups[group], groups[group + 1]):
            rows = sizes[stratum[LANES * tile + LANES - 1]] - (group < 2)
            start[tile + 1] = start[tile] + ((rows + LANES - 1) // LANES if group % 2 else rows)

    disorder = of_row[0] < 0
    for i in range(1, len(of_row)):
        disorder |= of_row[i] < of_row[i - 1]
    order = np.empty(first[-1] if disorder else 0, np.int32)
    if disorder:
        _sort_rows(of_row, first, order)
    return Plan(stratum.reshape(-1, LANES), start, groups, first, order)


@step
def _sort_rows(of_row: Codes, first: Codes, order: Codes) -> None:
    """A counting sort that uses `first` as its cursors, then puts it back."""
    for i in range(len(of_row)):
        if of_row[i] >= 0:
            order[first[of_row[i]]] = i
            first[of_row[i]] += 1
    for s in range(len(first) - 1, 0, -1):
        first[s] = first[s - 1]
    first[0] = 0


@step
def _row_at(plan: Plan, position: int) -> int:
    return np.int64(plan.order[position]) if len(plan.order) else np.int64(position)  # type: ignore[return-value]


@kernel
def place_rows(
    plan: Plan, y: Bools, cases: Floats, omits_anchor: bool, stratum: Codes, tiles: Tiles, rows: Codes, anchors: Codes
) -> int:
    """Fill `tiles.sign`, `tiles.weight` and `rows`, the input row in each place, cases first. Returns the depth.

    `anchors` (tiles, 8) gets a row of each stratum: with `omits_anchor` the lone row, which is left out. Padding points
    at it too, so that every place can be read.
    """
    flat_rows, flat_sign = rows.reshape(-1), tiles.sign.reshape(-1)
    stride, depth = 1 if tiles.spread else LANES, 0
    for tile in range(len(stratum)):
        depth = max(depth, tiles.start[tile + 1] - tiles.start[tile])
        end = LANES * tiles.start[tile + 1]
        for k in range(stride):
            s = stratum[tile, k]
            begin, size = plan.first[s], plan.first[s + 1] - plan.first[s]
            front = LANES * tiles.start[tile] + k
            anchor = _row_at(plan, begin + size // 2)
            if omits_anchor:
                lone_is_case, lone = cases[s] == 1, 0
                for i in range(size):
                    lone += i * (y[_row_at(plan, begin + i)] == lone_is_case)
                anchor = _row_at(plan, begin + lone)
                for i in range(size - 1):
                    flat_rows[front] = _row_at(plan, begin + i + (i >= lone))
                    flat_sign[front] = 1 if lone_is_case else -1
                    front += stride
            else:
                filled = front + stride * size
                back = filled - stride
                for i in range(size):  # without branches, which the outcomes would defeat
                    row = _row_at(plan, begin + i)
                    is_case = np.int64(y[row])
                    place = back + is_case * (front - back)
                    flat_rows[place], flat_sign[place] = row, 1 - 2 * is_case
                    front, back = front + stride * is_case, back - stride * (1 - is_case)
                front = filled
            while front < end:
                flat_rows[front], flat_sign[front] = anchor, 0
                front += stride
            anchors[tile, k] = anchor
            tiles.weight[tile, k] = k == 0 or s != stratum[tile, k - 1]
        for k in range(stride, LANES):
            anchors[tile, k], tiles.weight[tile, k] = anchors[tile, 0], 1.0
    return depth


@subroutine
def _read(source: Ints, j: int, rows: Grid, slab: int) -> Lanes:
    return gather(source[j, 0], source[j, 1], source[j, 2], rows, slab)


@step
def _centre(source: Ints, j: int, omits_anchor: bool, row: Grid, anchor: Grid, tiles: Tiles, tile: int) -> Lanes:
    """An observed value of each stratum, so that a column which is constant in it becomes exactly 0.

    It is the lone row's, or the median of three rows', which no single outlier can be.
    """
    if omits_anchor:
        middle = gather(source[j, 0], source[j, 1], source[j, 2], anchor, tile)
    else:
        first, end = tiles.start[tile], tiles.start[tile + 1]
        a, b = _read(source, j, row, first), _read(source, j, row, first + 1)
        middle = maximum(minimum(a, b), minimum(maximum(a, b), _read(source, j, row, min(first + 2, end - 1))))
    return splat(lane(middle, 0)) if tiles.spread else middle


@kernel
def copy_columns(
    source: Ints,
    columns: tuple[int, int],
    slabs: tuple[int, int],
    omits_anchor: bool,
    rows: Codes,
    anchors: Codes,
    tiles: Tiles,
    extents: Floats,
) -> None:
    """Fill a range of the columns of `tiles.x`, centred within strata, in a range of its slabs.

    Each row of `source` is a column's address, stride and kind. One past those of x fills `tiles.counts`.
    `extents` (2, columns) is raised to the largest centred value and the largest centre.
    """
    p = tiles.x.shape[1]
    x, sign, row, anchor = grid(tiles.x, 0, p), grid(tiles.sign, 0, 1), grid(rows, 0, 1), grid(anchors, 0, 1)
    first_tile = 0
    for begin in range(slabs[0], slabs[1], _RUN):
        end = min(begin + _RUN, slabs[1])
        while tiles.start[first_tile + 1] <= begin:
            first_tile += 1
        for j in range(columns[0], min(columns[1], p)):
            address, stride, kind = source[j, 0], source[j, 1], source[j, 2]
            reach = level = splat(0.0)
            tile = first_tile
            while tiles.start[tile] < end:
                centre = _centre(source, j, omits_anchor, row, anchor, tiles, tile)
                level = maximum(level, absolute(centre))
                for slab in range(max(begin, tiles.start[tile]), min(end, tiles.start[tile + 1])):
                    prefetch(address, stride * rows[min(slab + _RUN, len(rows) - 1), slab % LANES])  # lanes take turns
                    value = gather(address, stride, kind, row, slab) - centre
                    x[slab, j] = value = where(sign[slab] * sign[slab] > 0, value, 0.0)
                    reach = maximum(reach, absolute(value))
                tile += 1
            extents[0, j] = max(extents[0, j], lane(largest_across(reach, True), 0))
            extents[1, j] = max(extents[1, j], lane(largest_across(level, True), 0))
        for slab in range(begin, end if columns[1] > p else begin):
            grid(tiles.counts, 0, 1)[slab] = where(sign[slab] * sign[slab] > 0, _read(source, p, row, slab), 0.0)
