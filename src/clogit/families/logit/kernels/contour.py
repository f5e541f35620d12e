"""Strata of any size and any number of cases, on one thread or shared by several: equations (8) to (13).

The unconditional likelihood, equation (14), is the same computation with the saddle point alone and no nodes.

Its rows are cut into pieces. The stages that run over rows are called for each piece, in parallel. Between them come
stages that join the pieces, in a fixed order.
"""

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.contours import queue_mean, queue_node_totals
from clogit.engine.kernels.elementary import log
from clogit.engine.kernels.gram import add_products, end_tile, make_room, write_totals
from clogit.engine.kernels.lanes import (
    Lanes,
    complex_lanes,
    imag,
    multiply_add,
    real,
    splat,
)
from clogit.engine.kernels.memory import grid, prefetch
from clogit.engine.kernels.tiles import (
    QUEUE_ROWS,
    SCORE_ONLY,
    SQUARE,
    Sink,
    Tiles,
    Work,
    across,
    clear_sums,
    count_at,
    open_work,
    slabs_ahead,
)
from clogit.families.logit.kernels.nodes import (
    add_rows,
    choose_period,
    deviation,
    fill_predictor,
    find_saddle,
    lay_contour,
    place_nodes,
    times,
    weigh_nodes,
)


@step
def clear_node_totals(work: Work, nodes: int) -> None:
    for j in range(work.columns + SQUARE):
        for m in range(nodes + 1):
            work.total[j, m] = complex_lanes(0.0, 0.0)


@step
def row_residual(work: Work, first: int, i: int, nodes: int) -> Lanes:
    """Row i's residual, (12)."""
    sign = work.sign[first + i]
    variance, lean, shift = work.flip[i] * work.stay[i], sign * (work.stay[i] - work.flip[i]), splat(0.0)
    for m in range(nodes):
        shift += real(work.node_weight[m] * deviation(variance, lean, work.node[m]))
    return -count_at(work, first + i) * multiply_add(sign, work.flip[i], shift)


@step
def row_moments(work: Work, first: int, i: int, nodes: int, row: int) -> tuple[Lanes, Lanes]:
    """Row i's residual and its weight in the information, (12) and (13). Puts centred x and r D at queue row `row`."""
    sign, count = work.sign[first + i], count_at(work, first + i)
    variance, lean = work.flip[i] * work.stay[i], sign * (work.stay[i] - work.flip[i])
    shift = square = splat(0.0)
    for m in range(nodes):
        d = deviation(variance, lean, work.node[m])
        weighted = work.node_weight[m] * d
        shift += real(weighted)
        square += real(weighted * d)
        work.deviation[row, m] = count * d
    work.deviation[row, nodes] = complex_lanes(0.0, 0.0)
    for j in range(work.columns):
        work.queue[row, j] = work.x[first + i, j] - work.centre[j]
    return -count * multiply_add(sign, work.flip[i], shift), count * (multiply_add(lean, shift, variance) - square)


@step
def add_node_totals(work: Work, nodes: int, begin: int, end: int) -> None:
    """U += r D x over a run of queue rows."""
    add_products(work.total, work.queue, work.deviation, work.columns, 2 * nodes, begin, end)


@step
def add_moments(
    work: Work,
    first: int,
    begin: int,
    end: int,
    nodes: int,
    weight: Lanes,
    information_weight: Lanes,
    queued: int,
    by_row: Floats,
    sink: Sink | None,
) -> int:
    """Add the rows to the score and the queue, and start U with them. Returns the queue's length."""
    ahead = slabs_ahead(work, end - begin)
    if work.border == SCORE_ONLY:
        for i in range(begin, end):
            residual = row_residual(work, first, i, nodes)
            for j in range(work.columns):
                prefetch(work.x, (first + i + ahead, j))
                work.score[j] = multiply_add(weight * residual, work.x[first + i, j] - work.centre[j], work.score[j])
            if len(by_row):
                grid(by_row, 0, 1)[first + i] = residual
        return queued
    clear_node_totals(work, nodes)
    for run in range(begin, end, QUEUE_ROWS):
        rows = min(QUEUE_ROWS, end - run)
        queued = make_room(work, queued, rows, sink)
        for k in range(rows):
            residual, curvature = row_moments(work, first, run + k, nodes, queued + k)
            work.queue_weight[queued + k] = information_weight * curvature
            for j in range(work.columns):
                prefetch(work.x, (first + run + k + ahead, j))
                work.score[j] = multiply_add(weight * residual, work.queue[queued + k, j], work.score[j])
            if len(by_row):
                grid(by_row, 0, 1)[first + run + k] = residual
        add_node_totals(work, nodes, queued, queued + rows)
        queued += rows
    return queued


@step
def finish_node_totals(work: Work, nodes: int) -> None:
    """Complete each U over the lanes, and put their average in `work.mean`."""
    for j in range(work.columns):
        mean = splat(0.0)
        for m in range(nodes):
            if work.spread:
                part = work.total[j, m]
                work.total[j, m] = complex_lanes(across(real(part), True), across(imag(part), True))
            mean += real(work.node_weight[m] * work.total[j, m])
        work.mean[j] = mean


@step
def add_node_covariance(work: Work, nodes: int, weight: Lanes, queued: int, sink: Sink | None) -> int:
    """The low-rank term of (13)."""
    if nodes == 0 or work.border == SCORE_ONLY:
        return queued
    finish_node_totals(work, nodes)
    weight *= work.share
    return queue_mean(work, weight, queue_node_totals(work, nodes, weight, queued, sink), sink)


@step
def is_at_zero(work: Work, beta: Floats) -> bool:
    """Whether a stratum's rows all have one chance. Its cases are then a simple random sample, and W = 0."""
    is_null = not work.has_shift
    for j in range(work.columns):
        is_null &= beta[j] == 0
    return is_null


@kernel
def contour_pass(
    tiles: Tiles,
    beta: Floats,
    border: int,
    memory: Floats,
    totals: Floats,
    by_row: Floats,
    sink: Sink | None,
    conditional: bool,
    intercepts: Floats,
) -> None:
    """As `softmax_pass`. Also fills `intercepts`, unless it is empty, with the saddle points."""
    work = open_work(tiles, memory, border, 0)
    clear_sums(work)
    loglik, queued, is_null = splat(0.0), 0, is_at_zero(work, beta)
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        contour = lay_contour(work, first, depth, beta, conditional)
        nodes, inflated = contour.nodes, weight
        if conditional and is_null:
            nodes, inflated = 0, weight * contour.members / (contour.members - 1)
        loglik += weight * contour.loglik
        if len(intercepts):
            grid(intercepts, 0, 1)[tile] = contour.tau
        queued = add_moments(work, first, 0, depth, nodes, weight, inflated, queued, by_row, sink)
        queued = add_node_covariance(work, nodes, weight, queued, sink)
        queued = end_tile(work, queued, sink)
    write_totals(work, queued, loglik, totals)


@kernel
def contour_passes(
    tiles: Tiles, betas: Floats, border: int, memory: Floats, totals: Floats, unwanted: Floats, conditional: bool
) -> None:
    for k in range(len(betas)):
        contour_pass(tiles, betas[k], border, memory, totals[k], unwanted, None, conditional, unwanted)


PREDICTOR, SADDLE, PRODUCTS, WEIGHTS, MOMENTS, COVARIANCE = range(6)
STAGES_BY_PIECE = (PREDICTOR, PRODUCTS, MOMENTS)
# What passes from stage to stage. Each piece's log-likelihood follows these.
TAU, _VARIANCE, _PERIOD, _NODES, SHARED_VALUES = range(5)


@kernel
def split_stage(
    stage: int,
    piece: int,
    bounds: Ints,
    tiles: Tiles,
    beta: Floats,
    border: int,
    memory: Floats,
    totals: Floats,
    by_row: Floats,
    conditional: bool,
    carried: Floats,
) -> None:
    """Run one stage; a joining stage runs as piece 0. The rows of `totals`, (pieces + 1, ...), sum to the result."""
    work, state, pieces = open_work(tiles, memory, border, piece), grid(carried, 0, 1), len(bounds) - 1
    begin, end, weight, nodes = bounds[piece], bounds[piece + 1], work.weight[0], int(carried[_NODES, 0])
    if stage == PREDICTOR:
        fill_predictor(work, 0, begin, end, beta)
    elif stage == SADDLE:
        saddle = find_saddle(work, 0, tiles.depth, conditional)
        state[TAU], state[_VARIANCE], state[_PERIOD] = saddle.tau, saddle.variance, choose_period(saddle, conditional)
        for other in range(pieces):
            carried[_NODES, 0] = place_nodes(open_work(tiles, memory, border, other), state[_PERIOD], saddle)
    elif stage == PRODUCTS:
        state[SHARED_VALUES + piece] = add_rows(work, 0, begin, end, state[TAU], state[_VARIANCE], nodes)
    elif stage == WEIGHTS:
        for other in range(1, pieces):
            part = open_work(tiles, memory, border, other)
            for j in range(work.columns):
                work.centre[j] += part.centre[j]
            for m in range(nodes):
                work.node_weight[m] = times(work.node_weight[m], part.node_weight[m])
        state[SHARED_VALUES] -= work.share * log(weigh_nodes(work, nodes) / state[_PERIOD])
    elif stage == MOMENTS:
        joined = open_work(tiles, memory, border, 0)
        for j in range(work.columns if piece else 0):
            work.centre[j] = joined.centre[j]
        for m in range(nodes if piece else 0):
            work.node_weight[m] = joined.node_weight[m]
        clear_sums(work)
        queued = add_moments(work, 0, begin, end, nodes, weight, weight, 0, by_row, None)
        write_totals(work, queued, weight * state[SHARED_VALUES + piece], totals[piece])
    else:
        for other in range(1, pieces):
            part = open_work(tiles, memory, border, other)
            for m in range(nodes):
                for j in range(work.columns):
                    work.total[j, m] += part.total[j, m]
        clear_sums(work)
        write_totals(work, add_node_covariance(work, nodes, weight, 0, None), splat(0.0), totals[pieces])
