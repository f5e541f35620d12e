"""The highest of the likelihood's many maxima, by climbing from random starts."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from clogit.arrays import Floats
from clogit.latent.likelihood import Mixture, Point
from clogit.solve.linalg import solve
from clogit.threads import map_in_order

# A maximum that a tenth of starts reach is missed by 64 of them about once in a thousand searches. So is one that is
# as easy to reach as the best so far, once that has been reached 7 times.
_STARTS_IN_ROUND, ENOUGH_HITS, _MOST_STARTS = 64, 7, 1024
SAME_HEIGHT = 1e-3  # of log-likelihood: far above what a rough climb leaves, and far below any that matters
_ROUGH, _FINE = 1e-5, 1e-12  # twice the gain that a step must promise
_SIDE_BY_SIDE = 16  # starts that share the passes of one thread
_MOST_PASSES = 500
_NEAR_NEWTON = 0.01  # the caution below which a step's promised gain can be believed
_RIDGE = 1e-9  # in groups' worth of information. It bounds the steps along directions that are flat
_FREE_STEP = 4.0  # a longer step may at most double the parameters
_ROUNDING = 1e-13  # of a log-likelihood, relative to it: the contour kernel's error


class End(NamedTuple):
    """Where a climb stopped."""

    at: Point
    is_converged: bool


Climb: TypeAlias = Generator[Floats, Point, End]  # it yields parameters, and is sent the likelihood there


class Search(NamedTuple):
    """How the maximum was found.

    Attributes:
        starts: The number of random starts.
        hits: How many of them reached the highest maximum.
    """

    starts: int
    hits: int


def _climb(theta: Floats, tolerance: float, caution: float) -> Climb:
    """Steps with the curvature `information + caution * missing`: EM's at a caution of 1, and Newton's at 0.

    The caution falls after a step that gains. It rises after one that loses, and until the curvature is definite.
    """
    at, ridge, identity = (yield theta), _RIDGE, np.eye(len(theta))
    step: Floats | None = None
    for _ in range(_MOST_PASSES):
        if step is None:
            while (step := solve(at.information + caution * at.missing + ridge * identity, at.score)) is None:
                caution, ridge = min(2 * caution + _RIDGE, 1.0), ridge * (10 if caution == 1 else 1)
            if at.score @ step < tolerance and caution < _NEAR_NEWTON:
                return End(at, True)
            step /= max(1.0, np.abs(step).max() / (_FREE_STEP + np.abs(at.theta).max()))
        trial = yield at.theta + step
        if trial.loglik >= at.loglik - _ROUNDING * (1 + abs(at.loglik)):
            at, step, caution = trial, None, caution / 3
        else:
            step, caution = step / 3, min(3 * caution, 1.0)
    return End(at, False)


def _side_by_side(mixture: Mixture, climbs: Sequence[Climb]) -> list[End]:
    """Run the climbs to their ends, with one pass over the data for a step of each."""
    ends: dict[int, End] = {}
    wanted = {place: next(each) for place, each in enumerate(climbs)}
    while wanted:
        for place, point in zip(list(wanted), mixture(np.array(list(wanted.values()))), strict=True):
            try:
                wanted[place] = climbs[place].send(point)
            except StopIteration as end:
                ends[place] = end.value
                del wanted[place]
    return [ends[place] for place in range(len(climbs))]


def polished(mixture: Mixture, theta: Floats) -> End:
    """The maximum near `theta`, to full accuracy."""
    return _side_by_side(mixture, [_climb(theta, _FINE, _NEAR_NEWTON / 2)])[0]


def _scattered(mixture: Mixture, pooled: Floats, rng: np.random.Generator) -> Floats:
    """Classes of equal shares around the pooled fit, about as far apart as one group's data can tell."""
    theta, spread = pooled.copy(), mixture.classes * mixture.units.varying
    theta[:spread] += rng.normal(size=spread) * rng.uniform(0.3, 1.5)
    return theta


def highest(mixture: Mixture, beta: Floats, threads: int, on_starts: Callable[[int], None]) -> tuple[End, Search]:
    """`beta` is the fit without classes. The starts are seeded, and their batches do not depend on the threads."""
    values = np.append(beta, np.zeros(mixture.units.traits))
    pooled, rng = mixture.units.parameters(np.tile(values, (mixture.classes, 1))), np.random.default_rng(0)
    if mixture.classes == 1:
        return polished(mixture, pooled), Search(1, 1)

    def maxima(starts: Floats) -> list[tuple[float, Floats]]:
        ends = _side_by_side(mixture, [_climb(each, _ROUGH, 1.0) for each in starts])
        return [(end.at.loglik, end.at.theta) for end in ends]

    found: list[tuple[float, Floats]] = []
    hits = 0
    while hits < ENOUGH_HITS and len(found) < _MOST_STARTS:
        starts = np.array([_scattered(mixture, pooled, rng) for _ in range(_STARTS_IN_ROUND)])
        for batch in map_in_order(maxima, np.split(starts, _STARTS_IN_ROUND // _SIDE_BY_SIDE), threads):
            found += batch
        best, theta = max(found, key=lambda each: each[0])
        hits = sum(loglik > best - SAME_HEIGHT for loglik, _ in found)
        on_starts(_STARTS_IN_ROUND)
    return polished(mixture, theta), Search(len(found), hits)
