"""The tilt a, under which a stratum's expected counts are near the observed ones: equation (29).

The integral is exact at any tilt. It is well conditioned where the observed counts are likely.
"""

import math

from clogit.arrays import Floats
from clogit.engine.jit import step, subroutine
from clogit.engine.kernels.elementary import clipped_exp, log
from clogit.engine.kernels.lanes import Lanes, absolute, any_lane, maximum, minimum, multiply_add, splat, sqrt, where
from clogit.engine.kernels.tiles import Work, across, largest_across, predictor
from clogit.families.multinomial.kernels.room import Room, indicator

_RULED_OUT = -1e300  # as a move's predictor
# A start that is this many standard deviations off keeps a regular design from putting a zero of f on a node.
_NUDGE, _GOLDEN = 0.2, (math.sqrt(5) - 1) / 2
_DAMPING = 0.05  # with no variance at all, the expected counts must still come within its root of the observed ones
_LEAST_DAMPING = 1e-12  # well above the rounding of a variance, for each row that it sums over
_MAX_STEPS = 500  # for one scale of the predictors, which seldom takes 20
# Far larger predictors make the height a polyhedron, across whose edges Newton's steps zigzag. So they are first shrunk
# to this size, and then grow back by this factor at a time.
_MODERATE, _GROWTH = 32.0, 4.0
_LEAST_SCALE = 1e-100  # so that an infinite predictor cannot keep them shrunk for ever
_LOPSIDED = 1e4  # unequal flows cost a nearly certain row's residual the root of their ratio in relative accuracy
_ROWS_TO_A_LOG = 128  # each at most multiplies a product by the number of slots, and it must not overflow


@step
def _read_rows(work: Work, room: Room, first: int, rows: int, beta: Floats) -> Lanes:
    """Fill `own`, `eta` and `count`. Returns the first scale, for which it starts the tilt from the mean predictors."""
    slots, members, largest = room.slots, splat(0.0), splat(_MODERATE)
    for j in range(slots):
        room.count[j] = room.tilt[j] = splat(0.0)
    for i in range(rows):
        slab, own = first + i * (slots - 1), splat(0.0)
        for move in range(slots - 1):
            own = maximum(own, work.sign[slab + move])
        room.own[i] = own = own - 1
        below = splat(_RULED_OUT)
        for j in range(slots):
            above = splat(_RULED_OUT)
            if j < slots - 1:
                above = where(work.sign[slab + j] > 0, predictor(work, slab + j, beta), _RULED_OUT)
            room.eta[i, j] = eta = where(own > j, above, where(maximum(own, 0.0) < j, below, 0.0))
            room.count[j] += indicator(own, j)
            eta = where(eta > _RULED_OUT, eta, 0.0)
            room.tilt[j] -= eta
            below, largest = above, maximum(largest, absolute(eta))
    scale = maximum(_MODERATE / largest_across(largest, work.spread), _LEAST_SCALE)
    for j in range(slots):
        room.count[j] = across(room.count[j], work.spread)
        members += room.count[j]
    for j in range(slots):
        nudge = _NUDGE * (j * _GOLDEN % 1) / sqrt(room.count[j])
        room.tilt[j] = log(room.count[j]) + scale * across(room.tilt[j], work.spread) / members + nudge
    return scale


@subroutine
def _evaluate(room: Room, rows: int, scale: Lanes, spread: bool) -> Lanes:
    """Fill the chances, flows and couplings at the tilt. Returns the sum of log p over the observed outcomes."""
    slots, height, product = room.slots, splat(0.0), splat(1.0)
    for j in range(slots):
        room.gained[j] = room.lost[j] = splat(0.0)
        for other in range(j):
            room.coupling[j, other] = splat(0.0)
    for i in range(rows):
        own, top, own_tilt, total, moving = room.own[i], splat(_RULED_OUT), room.tilt[0], splat(0.0), splat(0.0)
        for j in range(slots):
            room.chance[i, j] = log_odds = multiply_add(scale, room.eta[i, j], room.tilt[j])
            top, own_tilt = maximum(top, log_odds), where(own < j, own_tilt, room.tilt[j])
        for j in range(slots):
            odds = where(room.eta[i, j] > _RULED_OUT, clipped_exp(room.chance[i, j] - top), 0.0)
            room.chance[i, j], total = odds, total + odds
        height, product, inverse = height + (own_tilt - top), product * total, 1 / total
        if i % _ROWS_TO_A_LOG == _ROWS_TO_A_LOG - 1:
            height, product = height - log(product), splat(1.0)
        for j in range(slots):
            room.chance[i, j] = chance = room.chance[i, j] * inverse
            arriving = chance * (1 - indicator(maximum(own, 0.0), j))
            room.gained[j] += arriving
            moving += arriving
            for other in range(j):
                room.coupling[j, other] = multiply_add(chance, room.chance[i, other], room.coupling[j, other])
        for j in range(slots):
            room.lost[j] = multiply_add(indicator(own, j), moving, room.lost[j])
    for j in range(slots):
        room.gained[j], room.lost[j] = across(room.gained[j], spread), across(room.lost[j], spread)
        for other in range(j):
            room.coupling[j, other] = room.coupling[other, j] = across(room.coupling[j, other], spread)
    return across(height - log(product), spread)


@step
def count_variance(room: Room, j: int) -> Lanes:
    variance = splat(0.0)
    for other in range(room.slots):
        if other != j:
            variance += room.coupling[j, other]
    return variance


@step
def _damped_step(room: Room, damping: Lanes) -> Lanes:
    """Solve (covariance of the counts + damping) `newton` = observed - expected counts. Returns the decrement."""
    factor, decrement = room.factor, splat(0.0)
    for j in range(room.slots):
        pivot, rest = count_variance(room, j) + damping, room.lost[j] - room.gained[j]
        for other in range(j):
            entry = -room.coupling[j, other]
            for k in range(other):
                entry -= factor[j, k] * factor[other, k] * factor[k, k]
            factor[j, other] = entry / factor[other, other]
            pivot, rest = pivot - entry * factor[j, other], rest - factor[j, other] * room.newton[other]
        factor[j, j], room.newton[j] = pivot, rest
        decrement += rest * rest / pivot
    for j in range(room.slots - 1, -1, -1):
        room.newton[j] /= factor[j, j]
        for other in range(j + 1, room.slots):
            room.newton[j] -= factor[other, j] * room.newton[other]
    return decrement


@subroutine
def _climb(room: Room, rows: int, scale: Lanes, spread: bool) -> Lanes:
    """Levenberg and Marquardt's method, to within a standard deviation. The height is NaN if it fails."""
    height, damping = _evaluate(room, rows, scale, spread), splat(_DAMPING)
    for _ in range(_MAX_STEPS):
        decrement = _damped_step(room, damping)
        unsolved = decrement * maximum(damping / _DAMPING, 1.0) > 1
        if not any_lane(unsolved):
            return height
        for j in range(room.slots):
            room.last_tilt[j] = room.tilt[j]
            room.tilt[j] += where(unsolved, room.newton[j], 0.0)
        trial = _evaluate(room, rows, scale, spread)
        failed = unsolved & (trial - height < 0.25 * decrement)
        if any_lane(failed):
            for j in range(room.slots):
                room.tilt[j] = where(failed, room.last_tilt[j], room.tilt[j])
            trial = _evaluate(room, rows, scale, spread)
        relaxed = where(unsolved, maximum(damping / 4, _LEAST_DAMPING * rows), damping)
        height, damping = trial, where(failed, 8 * damping, relaxed)
    return splat(math.nan)


@subroutine
def find_tilt(work: Work, room: Room, first: int, rows: int, beta: Floats) -> Lanes:
    """Leaves and returns what `_evaluate` does."""
    scale = _read_rows(work, room, first, rows, beta)
    height = _climb(room, rows, scale, work.spread)
    while any_lane(scale < 1):
        grown = minimum(_GROWTH * scale, 1.0)
        for j in range(room.slots):
            room.tilt[j] *= grown / scale
        scale, height = grown, _climb(room, rows, grown, work.spread)
    # Where the outcomes are nearly certain, any small flows pass that test. Equalising them only raises the height.
    for j in range(room.slots):
        gained, lost = room.gained[j], room.lost[j]
        lopsided = maximum(gained, lost) > _LOPSIDED * minimum(gained, lost)
        if any_lane(lopsided):
            room.tilt[j] += where(lopsided, 0.5 * log(lost / gained), 0.0)
            height = where(height < 1, _evaluate(room, rows, scale, work.spread), math.nan)
    return height
