"""exp, log and sine of `Lanes`, to about one unit in the last place. Numba's own take one number at a time."""

import math

from clogit.engine.jit import step
from clogit.engine.kernels.lanes import (
    Lanes,
    binary_exponent,
    floor,
    maximum,
    minimum,
    multiply_add,
    polynomial,
    two_to_the,
    where,
)

# Odds are never let below exp(-300): that is nothing beside 1, yet a product of two does not underflow.
LOWEST_EXPONENT = -300.0

# log 2 in two parts, the first short enough that its product with any exponent is exact.
_LOG2_HIGH, _LOG2_LOW = 0.693145751953125, 1.4286068203094173e-06
_LOG2_E, _ROOT_TWO = 1 / math.log(2), math.sqrt(2)

# Taylor series, each cut where the next term is below 1e-17 over the range that it is used on.
_exp_series = polynomial([1 / math.factorial(k) for k in range(14)])
_atanh_series = polynomial([1 / (2 * k + 1) for k in range(11)])
_sine_series = polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(11)])


@step
def clipped_exp(x: Lanes) -> Lanes:
    """exp(max(x, LOWEST_EXPONENT)), for x below 700."""
    x = maximum(x, LOWEST_EXPONENT)
    doublings = floor(multiply_add(x, _LOG2_E, 0.5))
    rest = multiply_add(doublings, -_LOG2_LOW, multiply_add(doublings, -_LOG2_HIGH, x))
    return _exp_series(rest) * two_to_the(doublings)


@step
def log1p(x: Lanes) -> Lanes:
    """log(1 + x), for x >= -1/2."""
    doublings = binary_exponent((1 + x) * _ROOT_TWO)
    reduced = where(doublings * doublings > 0, (1 + x) * two_to_the(-doublings) - 1, x)
    return _log_near_one(reduced, doublings)


@step
def log(x: Lanes) -> Lanes:
    """The logarithm of a positive, finite number."""
    doublings = binary_exponent(x * _ROOT_TWO)
    return _log_near_one(x * two_to_the(-doublings) - 1, doublings)


@step
def _log_near_one(excess: Lanes, doublings: Lanes) -> Lanes:
    """log((1 + excess) 2^doublings), where 1 + excess is within a factor of sqrt(2) of 1."""
    ratio = excess / (2 + excess)
    small_part = multiply_add(2 * ratio, _atanh_series(ratio * ratio), doublings * _LOG2_LOW)
    return multiply_add(doublings, _LOG2_HIGH, small_part)


@step
def sine(x: Lanes) -> Lanes:
    """sin(x), for |x| <= pi/2."""
    return x * _sine_series(x * x)


@step
def expit_pair(x: Lanes) -> tuple[Lanes, Lanes]:
    """expit(x) and expit(-x), each to full relative accuracy."""
    odds = clipped_exp(where(x > 0, -x, x))
    likely = 1 / (1 + odds)
    return where(x > 0, likely, odds * likely), where(x > 0, odds * likely, likely)


@step
def log_stay(log_odds_of_flip: Lanes, flip: Lanes, stay: Lanes) -> Lanes:
    """log(stay), given flip, stay = expit_pair(log_odds_of_flip): free of their clipping, and of rounding near 1."""
    return log1p(-minimum(flip, stay)) - maximum(log_odds_of_flip, 0.0)
