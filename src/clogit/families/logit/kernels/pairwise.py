"""The weighted pairwise likelihood, equation (17). Pairs are formed eight at a time and never stored."""

import numpy as np

from clogit.arrays import Floats
from clogit.engine.jit import kernel_repeating, step
from clogit.engine.kernels.elementary import expit_pair, log_stay
from clogit.engine.kernels.gram import end_tile, make_room, write_totals
from clogit.engine.kernels.lanes import LANES, Lanes, any_lane, lane, multiply_add, splat, sum_of_lanes, where
from clogit.engine.kernels.memory import grid
from clogit.engine.kernels.tiles import Sink, Tiles, Work, clear_sums, open_work, predictor

_ONLY_LANE = np.eye(LANES)


@step
def _pick(values: Lanes, k: int, spread: bool) -> Lanes:
    """In a spread stratum each lane's case meets the controls of all lanes, one lane at a time."""
    return splat(lane(values, k)) if spread else values


@step
def _pair_with_controls(
    work: Work, first: int, depth: int, i: int, k: int, weight: Lanes, queued: int, sink: Sink | None
) -> tuple[Lanes, Lanes, int]:
    """Queue the pairs of one case. Returns their log-likelihood, the case's residual, and the queue's length.

    The controls' residuals are added to `work.flip`.
    """
    is_case = _pick(work.sign[first + i], k, work.spread) < 0
    case_weight, case_eta = _pick(work.given_count[first + i], k, work.spread), _pick(work.eta[i], k, work.spread)
    for j in range(work.columns):
        work.centre[j] = _pick(work.x[first + i, j], k, work.spread)
    loglik = residual = splat(0.0)
    for other in range(i, depth):  # cases are packed before controls
        is_pair = is_case & (work.sign[first + other] > 0)
        if not any_lane(is_pair):
            continue
        pair_weight = where(is_pair, case_weight * work.given_count[first + other], 0.0)
        swap, stay = expit_pair(work.eta[other] - case_eta)
        loglik = multiply_add(pair_weight, log_stay(work.eta[other] - case_eta, swap, stay), loglik)
        residual += pair_weight * swap
        work.flip[other] -= pair_weight * swap
        queued = make_room(work, queued, 1, sink)
        work.queue_weight[queued] = weight * pair_weight * swap * stay
        for j in range(work.columns):
            work.queue[queued, j] = work.centre[j] - work.x[first + other, j]
        queued += 1
    return loglik, residual, queued


@kernel_repeating(lambda tiles, *_: 1 + tiles.depth * (LANES if tiles.spread else 1) / 4)
def pairwise_pass(
    tiles: Tiles, beta: Floats, border: int, memory: Floats, totals: Floats, by_row: Floats, sink: Sink | None
) -> None:
    """As `softmax_pass`, with the product of two rows' counts as their pair's weight."""
    work, residuals = open_work(tiles, memory, border, 0), grid(by_row, 0, 1)
    clear_sums(work)
    loglik, queued = splat(0.0), 0
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        for i in range(depth):
            work.eta[i], work.flip[i] = predictor(work, first + i, beta), splat(0.0)
        for i in range(depth):
            if not any_lane(work.sign[first + i] < 0):
                break
            for k in range(LANES if work.spread else 1):
                part, residual, queued = _pair_with_controls(work, first, depth, i, k, weight, queued, sink)
                loglik += weight * part
                if work.spread:
                    residual = grid(_ONLY_LANE, 0, 1)[k] * sum_of_lanes(residual)
                work.flip[i] += residual
        for i in range(depth):
            for j in range(work.columns):
                work.score[j] = multiply_add(weight * work.flip[i], work.x[first + i, j], work.score[j])
            if len(by_row):
                residuals[first + i] = work.flip[i]
        queued = end_tile(work, queued, sink)
    write_totals(work, queued, loglik, totals)
