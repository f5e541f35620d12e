"""The least size of study, or of effect, that has the power asked for."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

from scipy import special

from clogit.errors import DataError
from clogit.planning.designs import Design

MOST_SETS, LARGEST_LOG_RATIO = 10**9, 12.0
_RESOLUTION = 0.004  # relative. It moves a power of 80% by less than the simulation's own error
_FIRST_STRIDE = 1.06  # the normal approximation is seldom further out


def _least(reaches: Callable[[float], bool], guess: float, most: float, rounded: Callable[[float], float]) -> float:
    """Where `reaches` turns true, or infinity if it does not by `most`. It must be false near 0."""
    reaches, stride = cache(reaches), _FIRST_STRIDE
    low = high = rounded(min(guess, most))
    while reaches(low):
        high, low, stride = low, rounded(low / stride), stride**2
    while not reaches(high):
        if high >= most:
            return math.inf
        low, high, stride = high, min(rounded(high * stride), most), stride**2
    while high - low > _RESOLUTION * high and low < (middle := rounded((low + high) / 2)) < high:
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high


def sets_needed(design: Design, log_ratio: float, power: float, critical: float) -> int:
    def reaches(sets: float) -> bool:
        return sets > 0 and design.power(int(sets), log_ratio, critical) >= power

    guess = ((critical + special.ndtri(power)) / log_ratio) ** 2 / design.information(log_ratio)
    if math.isinf(sets := _least(reaches, guess, MOST_SETS, round)):
        raise DataError(f"That power needs more than {MOST_SETS:,} sets. Plan for a larger effect.")
    return int(sets)


def detectable(design: Design, sets: int, power: float, critical: float, unit: float) -> float:
    """The log ratio, as a multiple of `unit`, whose sign says on which side of 0 to look."""
    size = 0.0
    for _ in range(3):  # the information depends on the ratio
        size = (critical + special.ndtri(power)) / math.sqrt(sets * design.information(size * unit)) / abs(unit)
        size = min(size, LARGEST_LOG_RATIO / 4)

    def reaches(size: float) -> bool:
        return size > guess * _RESOLUTION and design.power(sets, size * unit, critical) >= power

    if math.isinf(size := _least(reaches, guess := size, LARGEST_LOG_RATIO, float)):
        raise DataError(f"With {sets:,} sets, no effect has a power of {power:.0%}. Plan for more sets.")
    return size * unit
