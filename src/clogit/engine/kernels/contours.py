"""What contour integrals in one variable and in several have in common."""

from clogit.engine.jit import step
from clogit.engine.kernels.elementary import log1p
from clogit.engine.kernels.gram import make_room
from clogit.engine.kernels.lanes import ComplexLanes, Lanes, imag, maximum, real, sqrt, where
from clogit.engine.kernels.tiles import Sink, Work

NEGLIGIBLE = 39.0  # exp(-39) is about 1e-17
FAR = NEGLIGIBLE + 5  # the margin covers the moments, which grow with distance along the contour
_TINY = 1e-100  # keeps the root of a zero weight defined


@step
def tail_distance(variance: Lanes) -> Lanes:
    """How far from its mean a count of independent events has a negligible chance to be.

    Bernstein's bound, then Newton's method on Bennett's, which is convex: every iterate is a valid bound.
    """
    distance = NEGLIGIBLE / 3 + sqrt(NEGLIGIBLE**2 / 9 + 2 * NEGLIGIBLE * variance)
    for _ in range(2):
        slope = log1p(distance / variance)
        distance -= ((variance + distance) * slope - distance - NEGLIGIBLE) / slope
    return distance


@step
def scaled_root(c: ComplexLanes) -> ComplexLanes:
    """An s with s^2 = 2 Re(s) c."""
    modulus = maximum(sqrt(real(c) * real(c) + imag(c) * imag(c)), _TINY)
    return c + where(real(c) < 0, -modulus, modulus)


@step
def queue_node_totals(work: Work, nodes: int, weight: Lanes, queued: int, sink: Sink | None) -> int:
    """Each Re(c U U') as real outer products: with s^2 = c, it is Re(sU) Re(sU)' - Im(sU) Im(sU)'."""
    for m in range(nodes):
        root = scaled_root(work.node_weight[m])
        queued = make_room(work, queued, 2, sink)
        work.queue_weight[queued] = weight / (2 * real(root))
        work.queue_weight[queued + 1] = -work.queue_weight[queued]
        for j in range(work.columns):
            rotated = root * work.total[j, m]
            work.queue[queued, j], work.queue[queued + 1, j] = real(rotated), imag(rotated)
        queued += 2
    return queued


@step
def queue_mean(work: Work, weight: Lanes, queued: int, sink: Sink | None) -> int:
    """Take away the outer product of `work.mean`, the average of U."""
    queued = make_room(work, queued, 1, sink)
    work.queue_weight[queued] = -weight
    for j in range(work.columns):
        work.queue[queued, j] = work.mean[j]
    return queued + 1
