"""The nodes of the integral in several variables, and their weights: equations (30) and (31).

The nodes form a grid, with an axis for each slot but the first. They are numbered along it, and placed a batch at a
time. The second half of the grid holds the conjugates of the first, so only the first is kept, with doubled weights.
"""

import math

from clogit.engine.jit import step, subroutine
from clogit.engine.kernels.contours import FAR, tail_distance
from clogit.engine.kernels.elementary import sine
from clogit.engine.kernels.lanes import (
    ComplexLanes,
    Lanes,
    absolute,
    any_lane,
    complex_lanes,
    evens,
    floor,
    imag,
    lane,
    maximum,
    minimum,
    multiply_add,
    odds,
    real,
    splat,
)
from clogit.engine.kernels.tiles import MAX_NODES, Work, largest_across
from clogit.families.multinomial.kernels.room import Room
from clogit.families.multinomial.kernels.tilt import count_variance

_SMALL_COUNT = 12  # up to here Bennett's bound seldom beats the exact period, and is not worth computing


@step
def lay_grid(room: Room) -> int:
    """Give each axis a period at which other counts are impossible or negligible in every lane. Returns the nodes."""
    size = 1
    for j in range(room.slots - 1, 0, -1):
        reach = maximum(room.count[j], room.count[0])
        if any_lane(reach > _SMALL_COUNT):
            distance = tail_distance(count_variance(room, j)) + absolute(room.gained[j] - room.lost[j])
            reach = minimum(reach, floor(distance) + 2)
        room.period[j], room.stride[j] = lane(largest_across(reach, True), 0) + 1, float(size)
        size *= int(room.period[j])
    room.point[0] = room.phase[0] = complex_lanes(1.0, 0.0)
    room.decay[0] = splat(0.0)
    return size


@step
def _on_circle(place: int, period: int) -> ComplexLanes:
    """The points of an axis are symmetric about 1, and so never reach -1."""
    half_angle = splat(math.pi * (place - 0.5 * (period - 1)) / period)
    half_sine = sine(half_angle)
    return complex_lanes(1 - 2 * half_sine * half_sine, 2 * half_sine * sine(math.pi / 2 - absolute(half_angle)))


@step
def _over_power(value: ComplexLanes, z: ComplexLanes, exponent: Lanes) -> ComplexLanes:
    """value z^-exponent, by repeated squaring."""
    z = complex_lanes(real(z), -imag(z))
    while any_lane(exponent > 0):
        half = floor(0.5 * exponent)
        is_odd = exponent - 2 * half
        value, z, exponent = value * (is_odd * z + (1 - is_odd)), z * z, half
    return value


@step
def _negligible_run(room: Room, number: int) -> int:
    """Move `point` to this node. Returns how many nodes from it on are negligible, by the bound (31)."""
    changed = room.slots - 1
    while changed > 1 and number % int(room.stride[changed - 1]) == 0:
        changed -= 1
    for j in range(changed, room.slots):
        stride, period = int(room.stride[j]), int(room.period[j])
        room.point[j] = z = _on_circle(number // stride % period, period)
        decay = room.decay[j - 1]
        for other in range(j):
            cosine = real(z) * real(room.point[other]) + imag(z) * imag(room.point[other])
            decay = multiply_add(room.coupling[j, other], 1 - cosine, decay)
        if not any_lane(decay < FAR):
            return stride
        room.decay[j], room.phase[j] = decay, _over_power(room.phase[j - 1], z, room.count[j])
    return 0


@step
def row_factor(room: Room, i: int, node: int) -> ComplexLanes:
    """f, the sum of p z."""
    f = complex_lanes(room.chance[i, 0], 0.0)
    for j in range(1, room.slots):
        f = multiply_add(room.chance[i, j], room.z[node, j], f)
    return f


@subroutine
def place_batch(work: Work, room: Room, rows: int, number: int, size: int) -> tuple[int, int]:
    """Fill `z` and the weights c, for the nodes from `number` on. Returns how many, and the next number."""
    nodes = 0
    while 2 * number < size and nodes < MAX_NODES:
        run = _negligible_run(room, number)
        if run > 0:
            number += run
            continue
        for j in range(room.slots):
            room.z[nodes, j] = room.point[j]
        work.node_weight[nodes] = complex_lanes(1.0, 0.0)
        work.factor[nodes] = room.phase[room.slots - 1] * (2.0 if 2 * number + 1 < size else 1.0)
        nodes, number = nodes + 1, number + 1
    for i in range(rows):
        for node in range(nodes):
            work.node_weight[node] *= row_factor(room, i, node)
    for node in range(nodes):
        product = work.node_weight[node]
        for _ in range(3 if work.spread else 0):
            re, im = real(product), imag(product)
            product = complex_lanes(evens(re, re), evens(im, im)) * complex_lanes(odds(re, re), odds(im, im))
        work.node_weight[node] = product * work.factor[node]
    return nodes, number
