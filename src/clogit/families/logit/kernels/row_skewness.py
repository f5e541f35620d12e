"""The third cumulant of strata with several cases, row by row, for columns that are stored without their zeros."""

from clogit.arrays import Floats
from clogit.engine.jit import kernel
from clogit.engine.kernels.lanes import complex_lanes, imag, real, splat
from clogit.engine.kernels.leverage import RowProducts, fill_row_products
from clogit.engine.kernels.memory import grid
from clogit.engine.kernels.tiles import Tiles, across, count_at, open_work
from clogit.families.logit.kernels.nodes import deviation, lay_contour


@kernel
def contour_row_skewness(
    tiles: Tiles, beta: Floats, memory: Floats, plane_memory: Floats, of: RowProducts, by_row: Floats
) -> None:
    """Equation (16) with G for X A X'. The f are the real and imaginary parts of r D less its average, at each node."""
    work, gradient = open_work(tiles, memory, 0, 0), grid(by_row, 0, 1)
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        contour = lay_contour(work, first, depth, beta, True)
        nodes, planes, products = contour.nodes + 1, grid(plane_memory, 0, depth + 2), grid(of.planes, 0, depth + 2)
        work.node[contour.nodes] = complex_lanes(0.0, 0.0)
        work.node_weight[contour.nodes] = complex_lanes(contour.axis_weight, 0.0)
        for i in range(depth):
            variance, lean = work.flip[i] * work.stay[i], work.sign[first + i] * (work.stay[i] - work.flip[i])
            average, gradient[first + i] = splat(0.0), splat(0.0)
            for m in range(nodes):
                d = count_at(work, first + i) * deviation(variance, lean, work.node[m])
                planes[1 + 2 * m, i], planes[2 + 2 * m, i] = real(d), imag(d)
                average += real(work.node_weight[m] * d)
            for m in range(nodes):
                planes[1 + 2 * m, i] -= average
        fill_row_products(tiles, tile, plane_memory, 0, 2 * nodes, of)
        for m in range(nodes):
            trace = complex_lanes(0.0, 0.0)
            for i in range(depth):
                variance, lean = work.flip[i] * work.stay[i], work.sign[first + i] * (work.stay[i] - work.flip[i])
                d, leverage = deviation(variance, lean, work.node[m]), products[0, i]
                second = count_at(work, first + i) * (variance + d * (lean - d))
                along = complex_lanes(products[1 + 2 * m, i], products[2 + 2 * m, i])
                gradient[first + i] += real(work.node_weight[m] * second * (leverage * (lean - 2 * d) + 2 * along))
                trace += leverage * second + along * complex_lanes(planes[1 + 2 * m, i], planes[2 + 2 * m, i])
            trace = work.node_weight[m] * complex_lanes(
                across(real(trace), work.spread), across(imag(trace), work.spread)
            )
            for i in range(depth):
                gradient[first + i] += real(trace * complex_lanes(planes[1 + 2 * m, i], planes[2 + 2 * m, i]))
