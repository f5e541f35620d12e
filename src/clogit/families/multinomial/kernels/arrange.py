"""From the input's rows to tiles of moves."""

import math
from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.lanes import LANES, absolute, lane, maximum, minimum, splat
from clogit.engine.kernels.memory import gather, grid
from clogit.engine.kernels.tiles import Tiles, largest_across
from clogit.families.multinomial.kernels.room import indicator

# Above this many rows a stratum is spread over the lanes, and so has a grid of its own.
SIDE_BY_SIDE_ROWS = 64
_USEFUL_POINTS = 40  # of an axis. The integrand is negligible at the others, however large the stratum is
_KEYED_COUNTS, _KEY_BASE = 6, 128  # the sort key has a digit for the rows, and for each of so many counts
GROUP_KEY = _KEY_BASE ** (_KEYED_COUNTS + 1)


class Outline(NamedTuple):
    """The strata, counting only the rows that have a move.

    Attributes:
        first: (strata + 1,) where each stratum's rows start in `order`.
        order: The rows by stratum.
        outcome: (strata, outcomes) the outcome in each slot.
        points: (strata,) about how many nodes each needs, or more.
        key: (strata,) sorts strata that can share a grid together. Over `GROUP_KEY` it is twice the slots, plus 1 for a
            stratum that is spread. It is 0 for a stratum that does not inform.
    """

    first: Codes
    order: Codes
    outcome: Codes
    points: Floats
    key: Ints


@step
def _grid_size(counts: Codes, outcomes: Codes, slots: int, rows: int, most: float) -> float:
    """At beta = 0, with at most `most` points on an axis."""
    size = 1.0
    for slot in range(1, slots):
        count = int(counts[outcomes[slot]])
        enough = 9 * math.sqrt(count * (rows - count) / rows) + 15  # near `tail_distance`
        size *= min(max(count, int(counts[outcomes[0]])) + 1.0, enough, most)
    return size


@step
def _choose_slots(counts: Codes, outcomes: Codes, rows: int) -> int:
    """Slots go from the rarest outcome up, unless the grid is smaller with the commonest first. Returns how many."""
    slots = 0
    for outcome in range(len(counts)):
        if counts[outcome]:
            place, slots = slots, slots + 1
            while place and counts[outcomes[place - 1]] > counts[outcome]:
                outcomes[place], place = outcomes[place - 1], place - 1
            outcomes[place] = outcome
    if rows > SIDE_BY_SIDE_ROWS:
        size = _grid_size(counts, outcomes, slots, rows, math.inf)
        outcomes[0], outcomes[slots - 1] = outcomes[slots - 1], outcomes[0]
        if _grid_size(counts, outcomes, slots, rows, math.inf) >= size:
            outcomes[0], outcomes[slots - 1] = outcomes[slots - 1], outcomes[0]
    return slots


@kernel
def outline_strata(own: Codes, of_move: Codes, informative: Bools) -> Outline:
    """`of_move` (rows, outcomes) is each move's stratum, or -1 where there is no such move."""
    strata, outcomes = len(informative), of_move.shape[1]
    counts, first = np.zeros((strata, outcomes), np.int32), np.zeros(strata + 2, np.int32)
    of_row = np.empty(len(own), np.int32)
    for row in range(len(own)):
        s = -1
        for outcome in range(outcomes):
            s = max(s, of_move[row, outcome])
        of_row[row] = s
        if s >= 0:
            counts[s, own[row]] += 1
            first[s + 2] += 1
    result = Outline(
        first[:-1],
        np.zeros(len(own), np.int32),
        np.zeros((strata, outcomes), np.int32),
        np.zeros(strata),
        np.zeros(strata, np.int64),
    )
    for s in range(strata):
        rows = int(first[s + 2])
        first[s + 2] += first[s + 1]
        if informative[s]:
            slots = _choose_slots(counts[s], result.outcome[s], rows)
            key = (2 * slots + int(rows > SIDE_BY_SIDE_ROWS)) * _KEY_BASE + min(rows, _KEY_BASE - 1)
            for slot in range(slots - 1, slots - 1 - _KEYED_COUNTS, -1):
                key = key * _KEY_BASE + min(int(counts[s, result.outcome[s, max(slot, 0)]]), _KEY_BASE - 1)
            result.key[s], result.points[s] = key, _grid_size(counts[s], result.outcome[s], slots, rows, _USEFUL_POINTS)
    for row in range(len(own)):
        if of_row[row] >= 0:
            result.order[first[of_row[row] + 1]] = row
            first[of_row[row] + 1] += 1
    return result


@kernel
def place_moves(
    outline: Outline, own: Codes, of_move: Codes, slots: int, stratum: Codes, tiles: Tiles, moves: Codes, rows: Codes
) -> None:
    """Fill `tiles.sign` and `tiles.weight`, the number of the move in each place, and (slabs / (slots - 1), 8) its row.

    Padding points at the stratum's first row, so that every place can be read.
    """
    for tile in range(len(stratum)):
        begin, end = tiles.start[tile] // (slots - 1), tiles.start[tile + 1] // (slots - 1)
        for k in range(LANES):
            s = stratum[tile, k]
            first, size = outline.first[s], outline.first[s + 1] - outline.first[s]
            tiles.weight[tile, k] = tiles.spread or k == 0 or s != stratum[tile, k - 1]
            for i in range(begin, end):
                position = LANES * (i - begin) + k if tiles.spread else i - begin
                rows[i, k] = row = outline.order[first + (position if position < size else 0)]
                own_slot = 0
                for slot in range(slots):
                    own_slot += slot * (outline.outcome[s, slot] == own[row])
                for move in range(slots - 1):
                    slab, outcome = i * (slots - 1) + move, outline.outcome[s, move + (move >= own_slot)]
                    moves[slab, k] = row * of_move.shape[1] + outcome
                    tiles.sign[slab, k] = (own_slot + 1) * (position < size and of_move[row, outcome] >= 0)


@kernel
def copy_moves(
    source: Ints, outcomes: int, tiles: Tiles, moves: Codes, rows: Codes, memory: Floats, extents: Floats
) -> None:
    """Fill `tiles.x`: a move has its row's centred columns under the outcome that it leads to, less under its own.

    `source` is as for `copy_columns`, and its last column holds the rows' own outcomes. `extents` (2, columns of x)
    gets the largest centred values and the largest centres. `memory` is 3 + outcomes vectors for each column.
    """
    p, each = len(source) - 1, len(moves) // len(rows)
    x, sign, move, row = grid(tiles.x, 0, tiles.x.shape[1]), grid(tiles.sign, 0, 1), grid(moves, 0, 1), grid(rows, 0, 1)
    centre, value, level, reach = grid(memory, 0, 1), grid(memory, p, 1), grid(memory, 2 * p, 1), grid(memory, 3 * p, 1)
    for tile in range(len(tiles.weight)):
        begin, end = tiles.start[tile] // each, tiles.start[tile + 1] // each
        for j in range(p):  # the median of three rows, which no single outlier can be
            address, stride, kind = source[j, 0], source[j, 1], source[j, 2]
            a, b = gather(address, stride, kind, row, begin), gather(address, stride, kind, row, begin + 1)
            c = gather(address, stride, kind, row, min(begin + 2, end - 1))
            middle = maximum(minimum(a, b), minimum(maximum(a, b), c))
            centre[j] = splat(lane(middle, 0)) if tiles.spread else middle
            level[j] = maximum(level[j], absolute(centre[j]))
        for i in range(begin, end):
            own = gather(source[p, 0], source[p, 1], source[p, 2], row, i)
            for j in range(p):
                value[j] = gather(source[j, 0], source[j, 1], source[j, 2], row, i) - centre[j]
            for slab in range(i * each, (i + 1) * each):
                target, is_allowed = move[slab] - row[i] * outcomes, minimum(sign[slab], 1.0)
                for outcome in range(1, outcomes):
                    change = is_allowed * (indicator(target, outcome) - indicator(own, outcome))
                    for j in range(p):
                        column = (outcome - 1) * p + j
                        x[slab, column] = entry = change * value[j]
                        reach[column] = maximum(reach[column], absolute(entry))
    for column in range(tiles.x.shape[1]):
        extents[0, column] = lane(largest_across(reach[column], True), 0)
        extents[1, column] = lane(largest_across(level[column % p], True), 0)


@step
def _target(tiles: Tiles, tile: int, slots: int, slab: int, own: int) -> int:
    move = (slab - tiles.start[tile]) % (slots - 1)
    return int(move + (move >= own))


@kernel
def level_moves(tiles: Tiles, potentials: Floats, is_reached: Bools) -> None:
    """Centre x on a spanning tree of each stratum's moves, which become 0. The sum around every cycle stays.

    A column, or a combination of columns, that no cycle changes then cancels to 0. `potentials` is (slots, columns).
    """
    slots, columns = potentials.shape
    for unit in range(len(tiles.weight) * (1 if tiles.spread else LANES)):
        tile, first_lane = (unit, 0) if tiles.spread else divmod(unit, LANES)
        slabs = range(tiles.start[tile], tiles.start[tile + 1])
        lanes = range(first_lane, LANES if tiles.spread else first_lane + 1)
        is_reached[:] = False
        potentials[:] = 0.0
        for root in range(slots):
            grows, is_reached[root] = not is_reached[root], True
            while grows:
                grows = False
                for slab in slabs:
                    for k in lanes:
                        own = int(tiles.sign[slab, k]) - 1
                        target = _target(tiles, tile, slots, slab, own)
                        if own >= 0 and is_reached[own] and not is_reached[target]:
                            grows = is_reached[target] = True
                            for j in range(columns):
                                potentials[target, j] = potentials[own, j] + tiles.x[slab, j, k]
        for slab in slabs:
            for k in lanes:
                own = int(tiles.sign[slab, k]) - 1
                target = _target(tiles, tile, slots, slab, own)
                for j in range(columns if own >= 0 else 0):
                    tiles.x[slab, j, k] -= potentials[target, j] - potentials[own, j]
