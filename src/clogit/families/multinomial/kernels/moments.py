"""The log-likelihood, score and information of strata with several outcomes: equations (30) and (32)."""

import math

from clogit.arrays import Floats
from clogit.engine.jit import kernel_repeating, step, subroutine
from clogit.engine.kernels.contours import queue_mean, queue_node_totals
from clogit.engine.kernels.elementary import log
from clogit.engine.kernels.gram import add_products, end_tile, make_room, write_totals
from clogit.engine.kernels.lanes import Lanes, complex_lanes, imag, multiply_add, real, splat, where
from clogit.engine.kernels.memory import grid
from clogit.engine.kernels.tiles import (
    QUEUE_ROWS,
    SCORE_ONLY,
    SQUARE,
    Sink,
    Tiles,
    Work,
    across,
    clear_sums,
    open_work,
)
from clogit.families.multinomial.kernels.nodes import lay_grid, place_batch, row_factor
from clogit.families.multinomial.kernels.room import Room, open_room
from clogit.families.multinomial.kernels.tilt import find_tilt


@step
def _add_row(work: Work, room: Room, i: int, nodes: int, place: int) -> None:
    """Add the nodes to row i's averages of q and q q'. Its moves' q - p go in `work.deviation`, from `place` on."""
    moves, pair = room.slots - 1, 0
    for node in range(nodes):
        f = row_factor(room, i, node)
        room.inverse[node] = complex_lanes(real(f), -imag(f)) * (1 / multiply_add(real(f), real(f), imag(f) * imag(f)))
    for move in range(moves):
        # It leads to the slot with its own number, or past the row's own slot to the next.
        down = where(room.own[i] > move, room.chance[i, move], 0.0)
        up = where(room.own[i] > move, 0.0, room.chance[i, move + 1])
        total = splat(0.0)
        for node in range(nodes):
            q = multiply_add(down, room.z[node, move], up * room.z[node, move + 1]) * room.inverse[node]
            room.q[move, node], work.deviation[place + move, node] = q, q - (down + up)
            room.weighted[node] = weighted = work.node_weight[node] * q
            total += real(weighted)
        work.deviation[place + move, nodes] = complex_lanes(0.0, 0.0)
        room.moved[i * moves + move] += total
        for other in range(0 if work.border == SCORE_ONLY else move + 1):
            total = splat(0.0)
            for node in range(nodes):
                total += real(room.weighted[node] * room.q[other, node])
            room.both[i, pair] += total
            pair += 1


@subroutine
def _add_batch(work: Work, room: Room, first: int, rows: int, nodes: int) -> None:
    """Add a batch of nodes to every row's averages. For the information, also fill their U and add to its mean."""
    moves, columns = room.slots - 1, 0 if work.border == SCORE_ONLY else work.columns
    for j in range(columns + SQUARE):
        for node in range(nodes + 1):
            work.total[j, node] = complex_lanes(0.0, 0.0)
    for begin in range(0, rows, QUEUE_ROWS // moves):
        run = min(QUEUE_ROWS // moves, rows - begin)
        for i in range(run):
            _add_row(work, room, begin + i, nodes, i * moves)
        for place in range(run * moves):
            for j in range(columns):
                room.x[place, j] = work.x[first + begin * moves + place, j]
        add_products(work.total, room.x, work.deviation, columns, 2 * nodes, 0, run * moves)
    for j in range(columns):
        for node in range(nodes):
            if work.spread:
                part = work.total[j, node]
                work.total[j, node] = complex_lanes(across(real(part), True), across(imag(part), True))
            work.mean[j] += real(work.node_weight[node] * work.total[j, node])


@step
def _queue_row(work: Work, room: Room, slab: int, i: int, weight: Lanes, queued: int, sink: Sink | None) -> int:
    """The covariance within row i, as a sum over the pairs of its outcomes."""
    moves = room.slots - 1
    for move in range(moves):
        queued = make_room(work, queued, move + 1, sink)
        with_own = room.moved[i * moves + move]
        for other in range(moves):
            later = max(move, other)
            with_own -= room.both[i, later * (later + 1) // 2 + min(move, other)]
        for other in range(move):
            work.queue_weight[queued + other] = weight * room.both[i, move * (move + 1) // 2 + other]
            for j in range(work.columns):
                work.queue[queued + other, j] = work.x[slab + move, j] - work.x[slab + other, j]
        work.queue_weight[queued + move] = weight * with_own
        for j in range(work.columns):
            work.queue[queued + move, j] = work.x[slab + move, j]
        queued += move + 1
    return queued


@step
def _total_weight(work: Work, room: Room, rows: int, size: int) -> tuple[Lanes, int]:
    """The sum of the c. Also returns the number of nodes if one batch holds them all, and else 0."""
    total, number, batches, nodes = splat(0.0), 0, 0, 0
    while 2 * number < size:
        nodes, number = place_batch(work, room, rows, number, size)
        batches += 1
        for node in range(nodes):
            total += real(work.node_weight[node])
    return total, nodes if batches == 1 else 0


@step
def _clear_averages(work: Work, room: Room, rows: int) -> None:
    moves = room.slots - 1
    for i in range(rows):
        for move in range(moves):
            room.moved[i * moves + move] = splat(0.0)
        for pair in range(moves * room.slots // 2):
            room.both[i, pair] = splat(0.0)
    for j in range(work.columns):
        work.mean[j] = splat(0.0)


def _typical_nodes(tiles: Tiles, slots: int, *_: object) -> float:
    """Beyond the few that any contour has."""
    return float((tiles.depth / (slots * (slots - 1)) + 1) ** (slots - 2))


@kernel_repeating(_typical_nodes)
def multinomial_pass(
    tiles: Tiles,
    slots: int,
    beta: Floats,
    border: int,
    memory: Floats,
    room_memory: Floats,
    totals: Floats,
    by_move: Floats,
    sink: Sink | None,
) -> None:
    """As `softmax_pass`. A move's residual is minus its chance, given the stratum's counts."""
    work, room = open_work(tiles, memory, border, 0), open_room(tiles, room_memory, slots)
    clear_sums(work)
    for place in range(QUEUE_ROWS):
        for j in range(work.columns, work.columns + SQUARE):
            room.x[place, j] = splat(0.0)
    loglik, queued, moves = splat(0.0), 0, room.slots - 1
    for tile in range(len(tiles.weight)):
        first, weight = tiles.start[tile], work.weight[tile]
        rows, shared = (tiles.start[tile + 1] - first) // moves, weight * work.share
        height = find_tilt(work, room, first, rows, beta)
        size = lay_grid(room)
        total, placed = _total_weight(work, room, rows, size)
        is_sound = (height < 1) & (total > 0)  # or else the predictors are too large to have any digits left
        loglik += shared * where(is_sound, height - log(total / size), math.nan)
        _clear_averages(work, room, rows)
        number, scale = 0, where(is_sound, 1 / total, math.nan)
        while 2 * number < size:
            nodes, number = (placed, size) if placed else place_batch(work, room, rows, number, size)
            for node in range(nodes):
                work.node_weight[node] *= scale
            _add_batch(work, room, first, rows, nodes)
            if border != SCORE_ONLY:
                queued = queue_node_totals(work, nodes, shared, queued, sink)
        for move in range(rows * moves):
            residual = -room.moved[move]
            for j in range(work.columns):
                work.score[j] = multiply_add(weight * residual, work.x[first + move, j], work.score[j])
            if len(by_move):
                grid(by_move, 0, 1)[first + move] = residual
        if border != SCORE_ONLY:
            for i in range(rows):
                queued = _queue_row(work, room, first + i * moves, i, weight, queued, sink)
            queued = queue_mean(work, shared, queued, sink)
        queued = end_tile(work, queued, sink)
    write_totals(work, queued, loglik, totals)
