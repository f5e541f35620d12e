"""The saddle point, and the nodes of the contour integral with their weights: equations (6) to (11).

Only nodes above the real axis are kept, with their weights doubled, so every sum over nodes takes its real part.
The node z = 1 is implicit: there D = 0.
"""

import math
from typing import NamedTuple

from clogit.arrays import Floats
from clogit.engine.jit import step
from clogit.engine.kernels.contours import FAR, tail_distance
from clogit.engine.kernels.elementary import clipped_exp, expit_pair, log, log1p, sine
from clogit.engine.kernels.lanes import (
    ComplexLanes,
    Lanes,
    absolute,
    any_lane,
    complex_lanes,
    evens,
    floor,
    imag,
    maximum,
    minimum,
    multiply_add,
    odds,
    real,
    splat,
    sqrt,
    where,
)
from clogit.engine.kernels.memory import prefetch
from clogit.engine.kernels.tiles import LEAD, MAX_NODES, Work, across, count_at, largest_across, predictor

# The contour is exact at any intercept, and well conditioned within half a standard deviation of the saddle point.
_NEAR = 0.5
# The unconditional likelihood needs the root itself. This error in it is passed on, once, to the information.
_EXACT = 1e-10

_ROUNDING = 2e-15  # of a difference between two sums, relative to their size
_NEWTON_ONLY = 6  # after this many steps every second one bisects, since Newton crawls where the odds are clipped
_MAX_STEPS = 2200  # enough to bisect from any bracket to neighbouring floats


class Saddle(NamedTuple):
    tau: Lanes
    variance: Lanes  # of the number of cases
    excess: Lanes  # expected cases minus observed cases
    cases: Lanes
    controls: Lanes


@step
def fill_predictor(work: Work, first: int, begin: int, end: int, beta: Floats) -> None:
    for i in range(begin, end):
        work.eta[i] = predictor(work, first + i, beta)


@step
def find_saddle(work: Work, first: int, depth: int, conditional: bool) -> Saddle:
    """Solve for tau, given `work.eta`, and leave `work.flip` and `work.stay` at the solution."""
    tolerance = _NEAR if conditional else _EXACT
    cases = controls = total = highest = lowest = splat(0.0)
    for i in range(depth):
        eta, count, is_case = work.eta[i], count_at(work, first + i), work.sign[first + i] < 0
        cases += where(is_case, count, 0.0)
        controls += where(is_case, 0.0, count)
        total = multiply_add(count, eta, total)
        highest, lowest = maximum(highest, eta), minimum(lowest, eta)
    cases, controls = across(cases, work.spread), across(controls, work.spread)
    log_odds = log(cases / controls)
    below, above = log_odds - largest_across(highest, work.spread), log_odds + largest_across(-lowest, work.spread)
    tau = log_odds - across(total, work.spread) / (cases + controls)

    steps = 0
    while True:
        gained, lost, gained_variance, lost_variance = _expected_flips(work, first, depth, tau)
        variance, excess = gained_variance + lost_variance, gained - lost
        allowed = minimum(tolerance * variance, _NEAR * sqrt(variance)) + _ROUNDING * gained
        below, above = where(excess < 0, tau, below), where(excess > 0, tau, above)
        middle = 0.5 * (below + above)
        unsolved = (absolute(excess) > allowed) & (middle > below) & (middle < above)
        steps += 1
        if not any_lane(unsolved) or steps > _MAX_STEPS:
            return Saddle(tau, variance, excess, cases, controls)
        proposal = middle
        if steps <= _NEWTON_ONLY or steps % 2:
            # On the log scale the equation is nearly linear, even in a stratum that is predicted perfectly.
            newton = tau - log(gained / lost) / (gained_variance / gained + lost_variance / lost)
            proposal = where((newton > below) & (newton < above), newton, middle)
        tau = where(unsolved, proposal, tau)


@step
def _expected_flips(work: Work, first: int, depth: int, tau: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """How many controls would turn into cases and cases into controls, and the variances of those numbers."""
    gained = lost = gained_variance = lost_variance = splat(0.0)
    for i in range(depth):
        sign = work.sign[first + i]
        flip, stay = expit_pair(sign * (work.eta[i] + tau))
        work.flip[i], work.stay[i] = flip, stay
        flips = count_at(work, first + i) * flip
        of_controls, of_cases = where(sign > 0, flips, 0.0), where(sign > 0, 0.0, flips)
        gained += of_controls
        lost += of_cases
        gained_variance = multiply_add(of_controls, stay, gained_variance)
        lost_variance = multiply_add(of_cases, stay, lost_variance)
    spread = work.spread
    return across(gained, spread), across(lost, spread), across(gained_variance, spread), across(lost_variance, spread)


_ROWS_TO_A_LOG = 512  # rows with equal counts share one. Each at most halves a product, which must not underflow
_SMALL_STRATUM = 12  # up to here Bennett's bound seldom beats the exact period, and is not worth computing


class Contour(NamedTuple):
    nodes: int
    tau: Lanes
    loglik: Lanes  # each lane's part of (6)
    axis_weight: Lanes  # of the node z = 1
    members: Lanes


@step
def choose_period(saddle: Saddle, conditional: bool) -> Lanes:
    """An odd M at which P(|K - k| >= M - 2) is zero or negligible, equation (9). Odd keeps the nodes off z = -1.

    M = 1 leaves only the node on the axis, and gives the unconditional likelihood.
    """
    if not conditional:
        return splat(1.0)
    reach, variance = maximum(saddle.cases, saddle.controls), saddle.variance
    if any_lane(reach > _SMALL_STRATUM):
        reach = minimum(reach, floor(tail_distance(variance) + absolute(saddle.excess)) + 2)
    return 2 * floor(0.5 * (reach + 1)) + 1


@step
def times(a: ComplexLanes, b: ComplexLanes) -> ComplexLanes:
    """(1 + a)(1 + b) - 1. Factors are held less one, or a large count would magnify their rounding."""
    return multiply_add(a, b, a + b)


@step
def _multiply_by_powers(work: Work, nodes: int, exponent: Lanes) -> None:
    """Multiply each c by a whole power of the factor in `work.factor[m]`, by repeated squaring."""
    while any_lane(exponent > 0):
        half = floor(0.5 * exponent)
        for m in range(nodes):
            factor = work.factor[m]
            work.node_weight[m] = times(work.node_weight[m], factor * (exponent - 2 * half))
            work.factor[m] = times(factor, factor)
        exponent = half


@step
def _product_across(factor: ComplexLanes) -> ComplexLanes:
    for _ in range(3):
        re, im = real(factor), imag(factor)
        factor = times(complex_lanes(evens(re, re), evens(im, im)), complex_lanes(odds(re, re), odds(im, im)))
    return factor


@step
def place_nodes(work: Work, period: Lanes, saddle: Saddle) -> int:
    """Fill `work.node` with z - 1, which is 0 in a lane that does not need the node. Returns their number."""
    spacing, members = math.pi / period, saddle.cases + saddle.controls
    # (10), with two rows left out for the second moments. Past a million rows it no longer changes, but for rounding.
    rows = minimum(members, 1e6)
    furthest = rows * (1 - clipped_exp(-2 * FAR / maximum(rows - 2, 1.0))) / (2 * saddle.variance)
    nodes = 0
    while nodes < MAX_NODES - 1:  # one place is kept for the node on the axis
        half_angle = minimum((nodes + 1) * spacing, math.pi / 2)
        half_sine = sine(half_angle)
        versine = 2 * half_sine * half_sine  # 1 - cos, without cancellation
        needed = (period > 2 * (nodes + 1)) & (versine < furthest)
        if not any_lane(needed):
            break
        height = 2 * half_sine * sine(math.pi / 2 - half_angle)
        work.node[nodes] = complex_lanes(where(needed, -versine, 0.0), where(needed, height, 0.0))
        work.node_weight[nodes] = complex_lanes(0.0, 0.0)
        nodes += 1
    return nodes


@step
def _multiply_in(work: Work, slab: int, flip: Lanes, nodes: int) -> None:
    """Give each c its factor for one row. A case's, 1 + q (conj(z) - 1), takes up one power of z^-k."""
    sign = work.sign[slab]
    for m in range(nodes):
        factor = complex_lanes(sign * sign * flip * real(work.node[m]), sign * flip * imag(work.node[m]))
        if work.has_counts:
            work.factor[m] = factor
        else:
            work.node_weight[m] = times(work.node_weight[m], factor)
    if work.has_counts:
        _multiply_by_powers(work, nodes, work.given_count[slab])


@step
def weigh_nodes(work: Work, nodes: int) -> Lanes:
    """Turn the products into weights whose real parts, with the axis's, sum to 1. Returns the sum of the c.

    Also completes `work.centre` over the lanes.
    """
    for j in range(work.columns):
        work.centre[j] = across(work.centre[j], work.spread)
    for m in range(nodes):
        if work.spread:
            work.node_weight[m] = _product_across(work.node_weight[m])
        work.factor[m] = work.node_weight[m]
    _multiply_by_powers(work, nodes, splat(work.replication - 1))
    total = splat(1.0)
    for m in range(nodes):
        work.node_weight[m] = (1 + work.node_weight[m]) * where(real(work.node[m]) < 0, 2.0, 0.0)
        total += real(work.node_weight[m])
    for m in range(nodes):
        work.node_weight[m] *= 1 / total
    return total


@step
def add_rows(work: Work, first: int, begin: int, end: int, tau: Lanes, variance: Lanes, nodes: int) -> Lanes:
    """Multiply the rows into each c, and return each lane's part of the sum in (6).

    Also leaves in `work.centre` its part of the mean of x with weights r v: centring on that keeps the moments from
    cancelling. It is one loop, so that a large stratum's x arrives from memory while the products are formed.
    """
    loglik, scale = splat(0.0), 1 / variance
    for j in range(work.columns):
        work.centre[j] = splat(0.0)
    run = 1 if work.has_counts else _ROWS_TO_A_LOG
    for start in range(begin, end, run):
        usual, unusual, against = splat(1.0), splat(0.0), splat(0.0)
        for i in range(start, min(start + run, end)):
            sign, flip, stay = work.sign[first + i], work.flip[i], work.stay[i]
            # The chances that all rows so far take their likelier outcome, and that not all do. Neither cancels.
            lost = usual * (sign * sign * minimum(flip, stay))
            usual, unusual = usual - lost, unusual + lost
            against += maximum(sign * (work.eta[i] + tau), 0.0)
            share = count_at(work, first + i) * flip * stay * scale
            for j in range(work.columns):
                prefetch(work.x, (first + i + LEAD, j))
                work.centre[j] = multiply_add(share, work.x[first + i, j], work.centre[j])
            _multiply_in(work, first + i, flip, nodes)
        count = work.given_count[first + start] if work.has_counts else splat(work.replication)
        loglik -= count * (against + log1p(unusual / usual))
    return loglik


@step
def lay_contour(work: Work, first: int, depth: int, beta: Floats, conditional: bool) -> Contour:
    """Everything that comes before the moments."""
    fill_predictor(work, first, 0, depth, beta)
    saddle = find_saddle(work, first, depth, conditional)
    period = choose_period(saddle, conditional)
    nodes = place_nodes(work, period, saddle)
    loglik = add_rows(work, first, 0, depth, saddle.tau, saddle.variance, nodes)
    total = weigh_nodes(work, nodes)
    return Contour(
        nodes, saddle.tau, loglik - work.share * log(total / period), 1 / total, saddle.cases + saddle.controls
    )


@step
def deviation(variance: Lanes, lean: Lanes, node: ComplexLanes) -> ComplexLanes:
    """D = v (z - 1) / (1 + p (z - 1)), equation (11), from v = p q, lean = q - p and node = z - 1."""
    return complex_lanes(lean * real(node), imag(node)) * (variance / multiply_add(2 * variance, real(node), 1.0))
