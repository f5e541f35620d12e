"""The information as a sum of weighted outer products, w x x'.

Every kernel puts its rows in a queue, which is multiplied out when full. Doing this ourselves, and not by BLAS, keeps
the rows in cache and the order of additions fixed.
"""

from typing import Any

from clogit.arrays import Floats
from clogit.engine.jit import step, subroutine
from clogit.engine.kernels.lanes import LANES, PARTS, Lanes, Part, lane, multiply_add, splat, splat_part, sum_of_lanes
from clogit.engine.kernels.memory import Grid, in_parts, number_grid
from clogit.engine.kernels.tiles import QUEUE_ROWS, SCORE_ONLY, SQUARE, Sink, Work

Three = tuple[Part, Part, Part]
Square = tuple[Three, Three, Three]
Four = tuple[Lanes, Lanes, Lanes, Lanes]


@step
def add_multiple(sums: Four, factor: Any, row: Any) -> Four:
    return (
        multiply_add(factor, row[0], sums[0]),
        multiply_add(factor, row[1], sums[1]),
        multiply_add(factor, row[2], sums[2]),
        multiply_add(factor, row[3], sums[3]),
    )


@step
def _three(parts: Grid, row: int, part: int) -> Three:
    return parts[row, part], parts[row, PARTS + part], parts[row, 2 * PARTS + part]


@step
def _add_to_three(sums: Three, factor: Part, row: Three) -> Three:
    return (
        multiply_add(factor, row[0], sums[0]),
        multiply_add(factor, row[1], sums[1]),
        multiply_add(factor, row[2], sums[2]),
    )


@step
def _add_to_square(sums: Square, left: Grid, right: Grid, begin: int, end: int, part: int) -> Square:
    """sums += left' right, over these rows and in one part of the lanes."""
    first, second, third = sums
    for row in range(begin, end):
        factors, values = _three(left, row, part), _three(right, row, part)
        first = _add_to_three(first, factors[0], values)
        second = _add_to_three(second, factors[1], values)
        third = _add_to_three(third, factors[2], values)
    return first, second, third


@subroutine
def add_products(total: Grid, left: Grid, right: Grid, height: int, width: int, begin: int, end: int) -> None:
    """total += left' right in each lane, over these rows. The last squares run past `height` and `width`."""
    for k in range(0, width, SQUARE):
        out = in_parts(total, k)
        for j in range(0, height, SQUARE):
            for part in range(PARTS):
                sums = (_three(out, j, part), _three(out, j + 1, part), _three(out, j + 2, part))
                sums = _add_to_square(sums, in_parts(left, j), in_parts(right, k), begin, end, part)
                for i in range(SQUARE):
                    out[j + i, part], out[j + i, PARTS + part], out[j + i, 2 * PARTS + part] = sums[i]


@subroutine
def _multiply_out(queue: Grid, weight: Grid, weighted: Grid, rows: int, columns: int, border: int, gram: Grid) -> None:
    """Add the queue to the information's first `border` rows, and to the rest of its diagonal."""
    zero = splat_part(0.0)
    for k in range(0, border, SQUARE):
        for row in range(rows):
            for i in range(SQUARE):
                weighted[row, i] = weight[row] * queue[row, k + i]
        for j in range(k, columns, SQUARE):
            sums = ((zero, zero, zero), (zero, zero, zero), (zero, zero, zero))
            for part in range(PARTS):
                sums = _add_to_square(sums, in_parts(weighted, 0), in_parts(queue, j), 0, rows, part)
            for i in range(SQUARE):
                for other in range(SQUARE):
                    gram[1 + k + i, j + other] += sum_of_lanes(sums[i][other])
    for j in range(border, columns):
        squares = splat(0.0)
        for row in range(rows):
            squares = multiply_add(weight[row] * queue[row, j], queue[row, j], squares)
        gram[0, j] += sum_of_lanes(squares)


@step
def _sum_rows(sink: Sink) -> tuple[int, ...]:
    """For each lane, the first row of the sum that it adds to, or -1. A tuple stays in registers."""

    def of(k: int) -> Any:
        unit = sink.unit[sink.tile[0], k]
        return sink.cursor[unit] if sink.is_summed[unit] else -1

    return of(0), of(1), of(2), of(3), of(4), of(5), of(6), of(7)


@subroutine
def _hand_over(queue: Grid, weight: Grid, weighted: Grid, rows: int, sink: Sink) -> None:
    """Give each lane's rows to its unit."""
    p, tile, is_counting = len(sink.columns), sink.tile[0], len(sink.x) == 0
    x, is_any_summed = number_grid(sink.x, 0, p), False
    for k in range(LANES):
        unit = sink.unit[tile, k]
        is_any_summed |= sink.is_summed[unit]
        for row in range(0 if sink.is_summed[unit] else rows):
            value = lane(weight[row], k)
            if value != 0:
                term = sink.cursor[unit]
                sink.cursor[unit] = term + 1
                if not is_counting:
                    sink.weight[term] = value
                    for j in range(p):
                        x[term, j] = lane(queue[row, sink.columns[j]], k)
    if is_counting or not is_any_summed:
        return
    firsts = _sum_rows(sink)
    for j in range(p):
        for row in range(rows):
            weighted[row] = weight[row] * queue[row, sink.columns[j]]
        for i in range(j + 1):
            total, column = splat(0.0), sink.columns[i]
            for row in range(rows):
                total = multiply_add(weighted[row], queue[row, column], total)
            for k in range(LANES):
                if firsts[k] >= 0:
                    x[firsts[k] + j, i] += lane(total, k)


@step
def end_tile(work: Work, queued: int, sink: Sink | None) -> int:
    """A sink takes each tile's rows apart from the next tile's. Returns the queue's length."""
    if sink is not None:
        _hand_over(work.queue, work.queue_weight, work.weighted, queued, sink)
        sink.tile[0] += 1
        return 0
    return queued


@step
def make_room(work: Work, queued: int, wanted: int, sink: Sink | None) -> int:
    """Empty the queue unless `wanted` more rows fit. Returns the first free row."""
    if queued + wanted <= QUEUE_ROWS:
        return queued
    if sink is None:  # decided at compilation
        if work.border > SCORE_ONLY:
            _multiply_out(work.queue, work.queue_weight, work.weighted, queued, work.columns, work.border, work.gram)
    else:
        _hand_over(work.queue, work.queue_weight, work.weighted, queued, sink)
    return 0


@step
def write_totals(work: Work, queued: int, loglik: Lanes, totals: Floats) -> None:
    """Lay out the log-likelihood, the score, the information's diagonal, then its first `border` rows."""
    make_room(work, queued, QUEUE_ROWS, None)
    p = work.columns
    totals[0] = sum_of_lanes(loglik)
    for j in range(p):
        totals[1 + j] = sum_of_lanes(work.score[j])
    for j in range(p if work.border > SCORE_ONLY else 0):
        totals[1 + p + j] = work.gram[1 + j if j < work.border else 0, j]
    for k in range(work.border):
        for j in range(p):
            totals[1 + (2 + k) * p + j] = work.gram[1 + min(j, k), max(j, k)]


@step
def quadratic_form(work: Work, a: Floats) -> Lanes:
    """e'Ae for the vector e in the queue's first row, as Firth's penalty and the leverages need.

    It takes four rows of A at once, so that no sum waits for the last. The queue's columns past the end are 0.
    """
    e, total, zero, last = work.queue, splat(0.0), splat(0.0), work.columns - 1
    matrix = number_grid(a, 0, work.columns)
    for j in range(0, work.columns, 4):
        rows = (j, min(j + 1, last), min(j + 2, last), min(j + 3, last))
        sums = (zero, zero, zero, zero)
        for k in range(min(j + 4, work.columns)):
            entries = (matrix[rows[0], k], matrix[rows[1], k], matrix[rows[2], k], matrix[rows[3], k])
            sums = add_multiple(sums, e[0, k] * (2.0 if k < j else 1.0), entries)
        for i in range(4):
            total = multiply_add(sums[i], e[0, j + i], total)
    return total


@step
def add_to_cumulant(work: Work, factor: Lanes) -> None:
    """Add `factor` times the queue's first row to the third cumulant, which is kept in the score's place."""
    for j in range(work.columns):
        work.score[j] = multiply_add(factor, work.queue[0, j], work.score[j])
