"""Strata with one case, or one control: equations (4) and (5).

The lone row is not stored. The others are stored as differences from it, so it sits at x = 0 with odds 1.
"""

from clogit.arrays import Floats
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.elementary import clipped_exp, log1p
from clogit.engine.kernels.gram import end_tile, make_room, write_totals
from clogit.engine.kernels.lanes import Lanes, absolute, any_lane, maximum, multiply_add, splat
from clogit.engine.kernels.memory import grid, prefetch
from clogit.engine.kernels.tiles import (
    SCORE_ONLY,
    Sink,
    Tiles,
    Work,
    across,
    clear_sums,
    count_at,
    largest_across,
    open_work,
    predictor,
    slabs_ahead,
)

_NEEDS_NO_SHIFT = 30.0  # smaller log odds are far from overflow, and spare an exponential for the lone row
_LARGE_PRODUCT = 1e200  # which can still take any stratum's factor


@step
def softmax(work: Work, first: int, depth: int, beta: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """The lone row's chance, which is exp(-top) / (1 + rest), then `top` and `rest`.

    Leaves in `work.flip` each other row's chance of taking its place.
    """
    top, lone = splat(0.0), splat(1.0)
    for i in range(depth):
        work.eta[i] = work.sign[first + i] * predictor(work, first + i, beta)
        top = maximum(top, work.eta[i])
    if any_lane(top > _NEEDS_NO_SHIFT):
        top = largest_across(top, work.spread)
        lone = clipped_exp(-top)
    else:
        top = splat(0.0)
    others, ahead = splat(0.0), slabs_ahead(work, depth)
    for i in range(depth):
        work.flip[i] = count_at(work, first + i) * clipped_exp(work.eta[i] - top)
        others += work.flip[i]
        for j in range(work.columns):  # the exponential leaves memory idle
            prefetch(work.x, (first + i + ahead, j))
    others = across(others, work.spread)
    scale = 1 / (lone + others)
    for i in range(depth):
        work.flip[i] *= scale
    return lone * scale, top, (lone - 1) + others


@step
def _add_moments(work: Work, first: int, depth: int, lone: Lanes, weight: Lanes, queued: int, sink: Sink | None) -> int:
    """Add U to the score, and queue the terms of I. Returns the queue's length.

    The mean and covariance are updated row by row, which has no cancellation and needs no row for the lone one.
    """
    seen = work.share * lone
    for j in range(work.columns):
        work.mean[j] = splat(0.0)
    for i in range(depth):
        scale = 1 / (seen + work.flip[i])
        old, new = seen * scale, work.flip[i] * scale
        queued = make_room(work, queued, 1, sink)
        work.queue_weight[queued] = weight * seen * new
        for j in range(work.columns):
            x, mean = work.x[first + i, j], work.mean[j]
            work.queue[queued, j] = x - mean
            work.mean[j] = multiply_add(old, mean, new * x)
        queued += 1
        seen += work.flip[i]
    pull = -weight * work.sign[first] * seen
    for j in range(work.columns):
        work.score[j] = multiply_add(pull, work.mean[j], work.score[j])
    if work.spread:  # the covariance between the lanes' means
        queued = make_room(work, queued, 1, sink)
        work.queue_weight[queued] = weight * seen
        for j in range(work.columns):
            work.queue[queued, j] = work.mean[j] - across(seen * work.mean[j], True)
        queued += 1
    return queued


@kernel
def softmax_pass(
    tiles: Tiles, beta: Floats, border: int, memory: Floats, totals: Floats, by_row: Floats, sink: Sink | None
) -> None:
    """Fill `totals` as `write_totals` describes, and `by_row`, unless it is empty, with the residuals."""
    work, residual = open_work(tiles, memory, border, 0), grid(by_row, 0, 1)
    clear_sums(work)
    loglik, product, queued = splat(0.0), splat(0.0), 0
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        lone, top, rest = softmax(work, first, depth, beta)
        loglik = multiply_add(-weight * work.share, top, loglik)
        if any_lane(absolute(weight - 1) > 0) or any_lane(product > _LARGE_PRODUCT):
            loglik -= work.share * (weight * log1p(rest) + log1p(product))
            product = splat(0.0)
        else:  # one logarithm serves many strata
            product = multiply_add(product, rest, product + rest)
        for i in range(depth if len(by_row) else 0):
            residual[first + i] = -work.sign[first + i] * work.flip[i]
        if border == SCORE_ONLY:
            for i in range(depth):
                pull = -weight * work.sign[first] * work.flip[i]
                for j in range(work.columns):
                    work.score[j] = multiply_add(pull, work.x[first + i, j], work.score[j])
        else:
            queued = _add_moments(work, first, depth, lone, weight, queued, sink)
        queued = end_tile(work, queued, sink)
    write_totals(work, queued, loglik - work.share * log1p(product), totals)


@kernel
def softmax_passes(tiles: Tiles, betas: Floats, border: int, memory: Floats, totals: Floats, unwanted: Floats) -> None:
    for k in range(len(betas)):
        softmax_pass(tiles, betas[k], border, memory, totals[k], unwanted, None)
