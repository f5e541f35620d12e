"""The covariance of a stratum's outcomes, for columns that are stored without their zeros."""

from clogit.arrays import Floats
from clogit.engine.jit import kernel
from clogit.engine.kernels.contours import scaled_root
from clogit.engine.kernels.lanes import imag, real, splat
from clogit.engine.kernels.sparse import Covariance, planes_at
from clogit.engine.kernels.tiles import Tiles, count_at, open_work
from clogit.families.logit.kernels.contour import is_at_zero, row_moments
from clogit.families.logit.kernels.nodes import lay_contour
from clogit.families.logit.kernels.softmax import softmax


@kernel
def softmax_covariance(tiles: Tiles, beta: Floats, memory: Floats, covariance: Covariance) -> None:
    """diag(pi) - pi pi', equation (5)."""
    work, used = open_work(tiles, memory, 0, 0), 0
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        planes = planes_at(covariance, used, depth)
        planes[0, depth] = planes[1, depth] = softmax(work, first, depth, beta)[0]
        for i in range(depth):
            planes[0, i] = planes[1, i] = work.flip[i]
        planes[1, depth + 1], covariance.rank[tile] = splat(-1.0), 1
        used += 2 * (depth + 2)


@kernel
def contour_covariance(tiles: Tiles, beta: Floats, memory: Floats, covariance: Covariance) -> None:
    """Equation (13), with the nodes' terms made real as in `add_node_covariance`, and their average last."""
    work, used = open_work(tiles, memory, 0, 0), 0
    is_null = is_at_zero(work, beta)
    for tile in range(len(tiles.weight)):
        first, depth = tiles.start[tile], tiles.start[tile + 1] - tiles.start[tile]
        planes, contour = planes_at(covariance, used, depth), lay_contour(work, first, depth, beta, True)
        nodes = 0 if is_null else contour.nodes
        covariance.rank[tile] = rank = 2 * nodes + 1
        for m in range(nodes):
            work.factor[m] = scaled_root(work.node_weight[m])
            planes[1 + 2 * m, depth + 1] = 1 / (2 * real(work.factor[m]))
            planes[2 + 2 * m, depth + 1] = -planes[1 + 2 * m, depth + 1]
        planes[rank, depth + 1] = splat(-1.0)
        for i in range(depth):
            planes[0, i], average = row_moments(work, first, i, nodes, 0)[1], splat(0.0)
            for m in range(nodes):
                rotated = work.factor[m] * work.deviation[0, m]
                planes[1 + 2 * m, i], planes[2 + 2 * m, i] = real(rotated), imag(rotated)
                average += real(work.node_weight[m] * work.deviation[0, m])
            planes[rank, i] = average
            if is_null:  # (n diag(r) - r r') v / (n - 1)
                share = work.flip[0] * work.stay[0] / (contour.members - 1)
                planes[0, i] = contour.members * share * count_at(work, first + i)
                planes[1, i], planes[1, depth + 1] = count_at(work, first + i), -share
        for k in range(1 + rank):
            planes[k, depth] = splat(0.0)
        used += (1 + rank) * (depth + 2)
