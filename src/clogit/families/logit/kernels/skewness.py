"""What Firth's penalty and the leverages need, for a symmetric matrix A and e = T - E T: equations (15) and (16).

Each kernel adds the third cumulant E[(e'Ae) e] over strata, and gives each stratum's E[e'Ae] = tr(A I_s).
"""

from clogit.arrays import Floats
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.gram import add_to_cumulant, quadratic_form
from clogit.engine.kernels.lanes import complex_lanes, multiply_add, real, splat, sum_of_lanes
from clogit.engine.kernels.memory import Grid, complex_grid, grid
from clogit.engine.kernels.tiles import QUEUE_ROWS, Tiles, Work, across, clear_sums, count_at, open_work
from clogit.families.logit.kernels.contour import add_node_totals, clear_node_totals, finish_node_totals, row_moments
from clogit.families.logit.kernels.nodes import deviation, lay_contour
from clogit.families.logit.kernels.softmax import softmax


@kernel
def softmax_skewness(tiles: Tiles, beta: Floats, a: Floats, memory: Floats, cumulant: Floats, traces: Floats) -> None:
    work = open_work(tiles, memory, 0, 0)
    clear_sums(work)
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        lone = softmax(work, first, depth, beta)[0]
        for j in range(work.columns):
            mean = splat(0.0)
            for i in range(depth):
                mean = multiply_add(work.flip[i], work.x[first + i, j], mean)
            work.mean[j] = across(mean, work.spread)
        trace = splat(0.0)
        for i in range(-1, depth):  # -1 is the lone row
            for j in range(work.columns):
                work.queue[0, j] = (work.x[first + i, j] if i >= 0 else splat(0.0)) - work.mean[j]
            term = (work.flip[i] if i >= 0 else lone * work.share) * quadratic_form(work, a)
            trace += term
            add_to_cumulant(work, work.weight[tile] * work.sign[first] * term)
        grid(traces, 0, 1)[tile] = across(trace, work.spread)
    for j in range(work.columns):
        cumulant[j] = sum_of_lanes(work.score[j])


@step
def _centre_node_totals(work: Work, first: int, depth: int, nodes: int, a: Floats, a_total: Grid) -> None:
    """U less its average at each node, the one on the axis last, and A times that."""
    for begin in range(0, depth, QUEUE_ROWS):
        rows = min(QUEUE_ROWS, depth - begin)
        for k in range(rows):
            row_moments(work, first, begin + k, nodes, k)
        add_node_totals(work, nodes, 0, rows)
    finish_node_totals(work, nodes)
    for m in range(nodes + 1):
        for j in range(work.columns):
            work.total[j, m] -= work.mean[j]
        for j in range(work.columns):
            product = complex_lanes(0.0, 0.0)
            for k in range(work.columns):
                product = multiply_add(a[j, k], work.total[k, m], product)
            a_total[m, j] = product


@kernel
def contour_skewness(
    tiles: Tiles,
    beta: Floats,
    a: Floats,
    memory: Floats,
    cumulant: Floats,
    traces: Floats,
    conditional: bool,
    node_memory: Floats,
) -> None:
    """`node_memory` has room for one complex number for each node and each column, and one more for each node."""
    work = open_work(tiles, memory, 0, 0)
    clear_sums(work)
    node_trace, a_total = complex_grid(node_memory, 0, work.columns + 1), complex_grid(node_memory, 2, work.columns + 1)
    for tile in range(len(tiles.weight)):
        first, depth, weight = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile], work.weight[tile]
        contour = lay_contour(work, first, depth, beta, conditional)
        nodes = contour.nodes + 1
        work.node[contour.nodes] = complex_lanes(0.0, 0.0)
        work.node_weight[contour.nodes] = complex_lanes(contour.axis_weight, 0.0)
        clear_node_totals(work, contour.nodes)
        _centre_node_totals(work, first, depth, contour.nodes, a, a_total)

        for m in range(nodes):
            node_trace[m] = complex_lanes(0.0, 0.0)
            for j in range(work.columns):
                node_trace[m] = multiply_add(work.share * work.total[j, m], a_total[m, j], node_trace[m])
        for i in range(depth):
            for j in range(work.columns):
                work.queue[0, j] = work.x[first + i, j] - work.centre[j]
            leverage, count = quadratic_form(work, a), count_at(work, first + i)
            variance, lean = work.flip[i] * work.stay[i], work.sign[first + i] * (work.stay[i] - work.flip[i])
            factor = splat(0.0)
            for m in range(nodes):
                d = deviation(variance, lean, work.node[m])
                second = count * (variance + d * (lean - d))
                along_total = complex_lanes(0.0, 0.0)
                for j in range(work.columns):
                    along_total = multiply_add(work.queue[0, j], a_total[m, j], along_total)
                factor += real(work.node_weight[m] * second * (leverage * (lean - 2 * d) + 2 * along_total))
                node_trace[m] = multiply_add(leverage, second, node_trace[m])
            add_to_cumulant(work, weight * factor)

        trace = splat(0.0)
        for m in range(nodes):
            weighted = work.node_weight[m] * node_trace[m]
            trace += real(weighted)
            for j in range(work.columns):
                work.score[j] += weight * real(weighted * work.total[j, m])
        grid(traces, 0, 1)[tile] = across(trace, work.spread)
    for j in range(work.columns):
        cumulant[j] = sum_of_lanes(work.score[j])
