"""Given their total N, a stratum's counts y are multinomial, with chances p = softmax(x'beta): equations (22) to (24).

`Tiles.counts` holds y.
"""

import math

from clogit.arrays import Codes, Floats
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.elementary import clipped_exp, log
from clogit.engine.kernels.gram import add_to_cumulant, end_tile, make_room, quadratic_form, write_totals
from clogit.engine.kernels.lanes import Lanes, maximum, multiply_add, splat, sum_of_lanes, where
from clogit.engine.kernels.memory import grid, prefetch
from clogit.engine.kernels.sparse import Covariance, planes_at
from clogit.engine.kernels.tiles import (
    Sink,
    Tiles,
    Work,
    across,
    clear_sums,
    largest_across,
    open_work,
    predictor,
    slabs_ahead,
)


@step
def _is_row(work: Work, slab: int) -> Lanes:
    return work.sign[slab] * work.sign[slab] > 0


@step
def _multinomial(work: Work, first: int, depth: int, beta: Floats) -> tuple[Lanes, Lanes]:
    """N, and each lane's part of the sum of y log p. Leaves p in `work.stay`."""
    top = splat(-math.inf)
    for i in range(depth):
        work.eta[i] = predictor(work, first + i, beta)
        top = maximum(top, where(_is_row(work, first + i), work.eta[i], -math.inf))
    top = largest_across(top, work.spread)
    rates = events = observed = splat(0.0)
    for i in range(depth):
        y, eta = work.given_count[first + i], where(_is_row(work, first + i), work.eta[i] - top, 0.0)
        work.stay[i] = where(_is_row(work, first + i), clipped_exp(eta), 0.0)
        rates, events, observed = rates + work.stay[i], events + y, multiply_add(y, eta, observed)
    rates = across(rates, work.spread)
    scale = 1 / rates
    for i in range(depth):
        work.stay[i] *= scale
    return across(events, work.spread), observed - events * log(rates)


@step
def _average(work: Work, first: int, depth: int) -> None:
    """Put the sum of p x in `work.mean`."""
    for j in range(work.columns):
        mean = splat(0.0)
        for i in range(depth):
            mean = multiply_add(work.stay[i], work.x[first + i, j], mean)
        work.mean[j] = across(mean, work.spread)


@kernel
def multinomial_pass(
    tiles: Tiles, beta: Floats, border: int, memory: Floats, totals: Floats, by_row: Floats, sink: Sink | None
) -> None:
    """Fill `totals` as `write_totals` describes, and `by_row`, unless it is empty, with the residuals."""
    work, residuals = open_work(tiles, memory, border, 0), grid(by_row, 0, 1)
    clear_sums(work)
    loglik, queued = splat(0.0), 0
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        total, log_chance = _multinomial(work, first, depth, beta)
        loglik += weight * log_chance
        _average(work, first, depth)
        ahead = slabs_ahead(work, depth)
        for i in range(depth):
            expected = total * work.stay[i]
            residual = work.given_count[first + i] - expected
            queued = make_room(work, queued, 1, sink)
            work.queue_weight[queued] = weight * expected
            for j in range(work.columns):
                prefetch(work.x, (first + i + ahead, j))
                work.queue[queued, j] = deviation = work.x[first + i, j] - work.mean[j]
                work.score[j] = multiply_add(weight * residual, deviation, work.score[j])
            queued += 1
            if len(by_row):
                residuals[first + i] = residual
        queued = end_tile(work, queued, sink)
    write_totals(work, queued, loglik, totals)


@kernel
def multinomial_skewness(
    tiles: Tiles, beta: Floats, a: Floats, memory: Floats, cumulant: Floats, traces: Floats
) -> None:
    """The cumulants of N independent events are N times those of one."""
    work = open_work(tiles, memory, 0, 0)
    clear_sums(work)
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        total, _ = _multinomial(work, first, depth, beta)
        _average(work, first, depth)
        trace = splat(0.0)
        for i in range(depth):
            for j in range(work.columns):
                work.queue[0, j] = work.x[first + i, j] - work.mean[j]
            term = total * work.stay[i] * quadratic_form(work, a)
            trace += term
            add_to_cumulant(work, work.weight[tile] * term)
        grid(traces, 0, 1)[tile] = across(trace, work.spread)
    for j in range(work.columns):
        cumulant[j] = sum_of_lanes(work.score[j])


@kernel
def multinomial_covariance(tiles: Tiles, beta: Floats, memory: Floats, covariance: Covariance) -> None:
    """N diag(p) - N p p'."""
    work, used = open_work(tiles, memory, 0, 0), 0
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        planes, total = planes_at(covariance, used, depth), _multinomial(work, first, depth, beta)[0]
        for i in range(depth):
            planes[0, i], planes[1, i] = total * work.stay[i], work.stay[i]
        planes[1, depth], planes[1, depth + 1], covariance.rank[tile] = splat(0.0), -total, 1
        used += 2 * (depth + 2)


@kernel
def pearson(tiles: Tiles, beta: Floats, memory: Floats) -> tuple[float, float]:
    """The sum of (y - Np)^2 / (Np), and the rows less the strata."""
    work = open_work(tiles, memory, 0, 0)
    squares = free = splat(0.0)
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        total, _ = _multinomial(work, first, depth, beta)
        rows = splat(0.0)
        for i in range(depth):
            expected = total * work.stay[i]
            residual = work.given_count[first + i] - expected
            inverse = where(_is_row(work, first + i), weight / expected, 0.0)
            squares += inverse * residual * residual
            rows += where(_is_row(work, first + i), 1.0, 0.0)
        rows = across(rows, work.spread)
        free += weight * work.share * (rows - 1)
    return sum_of_lanes(squares), sum_of_lanes(free)


@kernel
def count_events(y: Floats, of_row: Codes, sizes: Codes, totals: Floats) -> None:
    """Add each stratum's rows to `sizes`, and their events to `totals`."""
    for i in range(len(y)):
        if of_row[i] >= 0:
            sizes[of_row[i]] += 1
            totals[of_row[i]] += y[i]


@step
def _log_factorial(count: float, small: Floats) -> float:
    """Past the table, by Stirling's series. `math.lgamma` gives other bits in Python than when compiled."""
    if count < len(small):
        return small[int(count)]  # type: ignore[no-any-return]
    correction = (1 / 12 - 1 / (360 * count * count)) / count  # the next term is 1e-18 at a count of 1,000
    return count * (math.log(count) - 1) + (0.5 * math.log(2 * math.pi * count) + correction)


@kernel
def log_coefficients(y: Floats, of_row: Codes, totals: Floats, small: Floats, result: Floats) -> None:
    """Each stratum's log(N! / prod y!). `small` is a table of the first log factorials, 1,000 or more."""
    for s in range(len(totals)):
        result[s] = _log_factorial(totals[s], small)
    for i in range(len(y)):
        if of_row[i] >= 0:
            result[of_row[i]] -= _log_factorial(y[i], small)
