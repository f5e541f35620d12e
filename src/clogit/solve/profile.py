"""Refits under linear constraints, for likelihood-ratio tests and profile intervals. They reuse the packed data."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from clogit.arrays import Floats
from clogit.engine.objective import Evaluation, Plane, Restricted
from clogit.errors import ConvergenceError
from clogit.solve.firth import highest, is_steady
from clogit.solve.linalg import solve
from clogit.solve.newton import Optimum, maximise
from clogit.solve.solution import Solution

# At this decrement the height, once the last step's gain is added, is good to about 1e-9 even on a plateau.
ENOUGH = 2e-9
_ROOT_TOLERANCE = 1e-6  # in standard errors; the last Newton step then leaves about its square
ROUNDING = 1e-15  # of a log-likelihood, which huge counts make larger than that tolerance
_MAX_TRIALS = 200


class ConstrainedMaximum(NamedTuple):
    """A constrained maximum, in the coordinates of the whole model. `at` is the unconstrained objective there."""

    theta: Floats
    at: Evaluation


class Profile:
    """The maximum of a fit's objective where constraints @ beta takes given values."""

    def __init__(self, solution: Solution, constraints: Floats) -> None:
        """`constraints` (m, p) must be independent."""
        self._solution = solution
        self._null_information = solution.whole.null_information
        self._constraints = on_theta = solution.whole.on_theta(constraints)
        scaled = on_theta / np.sqrt(self._null_information.diagonal())
        order = qr(scaled / np.abs(scaled).max(axis=1, keepdims=True), mode="r", pivoting=True)[1]
        bound, free = order[: len(on_theta)], np.sort(order[len(on_theta) :])
        # theta = lift @ values + plane.expand(theta[free])
        self._lift = np.zeros(on_theta.shape[::-1])
        self._lift[bound] = np.linalg.inv(on_theta[:, bound])
        is_coupled = on_theta[:, free].any()
        self._plane = Plane(free, bound, -self._lift[bound] @ on_theta[:, free] if is_coupled else None)
        self._null_curvature = self._plane.curvature(self._null_information)
        # A separated fit lies far out on a plateau, which is a poor place to start from.
        top = solution.optimum if solution.perfect is None else None
        self._nearest = None if top is None else ConstrainedMaximum(top.theta, top.evaluation)
        self.has_peaks = not (
            top is None or solution.objective.has_exact_curvature or is_steady(solution.objective, top)
        )

    def _start(self, values: Floats) -> Floats:
        """The quadratic model's answer, from the nearest point known."""
        plane = self._plane
        if self._nearest is None:
            return np.zeros(len(plane.free))
        theta, at = self._nearest
        move = self._lift @ (values - self._constraints @ theta)
        response = solve(plane.curvature(at.information), plane.project(at.information @ move))
        start: Floats = theta[plane.free]
        return start if response is None else start - response

    def _climb(self, restricted: Restricted, start: Floats) -> Optimum:
        at = restricted(start)
        if self._nearest is not None and not at.loglik >= self._solution.null_loglik:
            at_zero = restricted(np.zeros_like(start))  # the quadratic model can point far astray
            start, at = (start, restricted(start)) if at.loglik > at_zero.loglik else (np.zeros_like(start), at_zero)
        return maximise(restricted, start, self._null_curvature, at, enough=ENOUGH)

    def deviance(self, values: Floats, *, search: bool = True) -> tuple[float, Floats]:
        """Twice the fall from the fit's maximum, and its gradient in `values`.

        Firth's objective can have several peaks. Without `search`, only that of the last call is followed.
        """
        restricted = Restricted(self._solution.objective, self._lift @ values, self._plane)
        top = self._climb(restricted, self._start(values)).checked("A refit with a term held fixed")
        if search and self.has_peaks:
            top, _ = highest(restricted, top, self._null_curvature)
            restricted(top.theta - top.step)
        latest = restricted.latest
        assert latest is not None
        if self._nearest is not None:
            self._nearest = ConstrainedMaximum(restricted.point(top.theta), latest)
        height = top.evaluation.loglik + 0.5 * float(top.evaluation.score @ top.step)
        score = latest.score - latest.information @ self._plane.expand(top.step)
        return max(2 * (self._solution.loglik - height), 0.0), -2 * score @ self._lift

    def follow(self, peak: Optimum) -> float:
        """Start the next refit from `peak`, and return the one constraint's value there."""
        self._nearest = ConstrainedMaximum(peak.theta, peak.evaluation)
        return float(self._constraints[0] @ peak.theta)

    def null_error(self) -> float:
        """The standard error that the one constraint would have at beta = 0: a natural length along it."""
        solution = solve(self._null_information, self._constraints[0])
        assert solution is not None
        return math.sqrt(self._constraints[0] @ solution)


def profile_limit(solution: Solution, weights: Floats, estimate: float, error: float, root: float) -> float:
    """Where the signed root of the deviance of weights @ beta reaches `root`: an upper limit if that is positive.

    `estimate` may be infinite, and then `error`, the standard error, is not used. Firth's deviance can reach `root`
    more than once, and the limit is then the outermost crossing.
    """
    side, goal = math.copysign(1.0, root), abs(root)
    if side * estimate == math.inf:
        return estimate
    profile = Profile(solution, weights[None])
    stride = 2 * goal * profile.null_error()
    tolerance = max(_ROOT_TOLERANCE, ROUNDING * abs(solution.loglik))
    # Distances are measured towards the limit.
    inside = side * estimate
    place = inside + min(goal * error, 10 * stride) if math.isfinite(estimate) else 0.0

    def fall(place: float, search: bool) -> tuple[float, float]:
        deviance, gradient = profile.deviance(np.array([side * place]), search=search)
        return math.sqrt(deviance), side * float(gradient[0])

    def crossing(inside: float, place: float, beaten: float = -math.inf) -> float | None:
        found = _crossing(partial(fall, search=False), goal, inside, place, stride, tolerance)
        if not profile.has_peaks or (found is not None and found <= beaten):
            return found
        # Searching Firth's peaks at every trial is slow, and needed only if the one followed is not the highest.
        if found is None or fall(found, True)[0] < goal - tolerance:
            found = _crossing(
                partial(fall, search=True), goal, inside, place if found is None else found, stride, tolerance
            )
        return found

    limit = crossing(inside, place)
    if limit is None:
        raise ConvergenceError("A profile limit could not be found. Use Wald's intervals or bootstrap().")
    # Each separate part of the confidence region holds a peak, so going outwards from every peak reaches them all.
    for peak in solution.lesser_peaks:
        if 2 * (solution.loglik - peak.evaluation.loglik) >= goal**2:
            continue
        start = side * profile.follow(peak)
        if (other := crossing(start, start, limit)) is not None:
            limit = max(limit, other)
    return side * limit


def _crossing(
    fall: Callable[[float], tuple[float, float]],
    goal: float,
    inside: float,
    place: float,
    stride: float,
    tolerance: float,
) -> float | None:
    """Where the root of the deviance reaches `goal`, by Newton's method within a bracket that starts at `inside`.

    `fall` gives that root and the deviance's slope.
    """
    outside = math.inf
    for _ in range(_MAX_TRIALS):
        try:
            reached, slope = fall(place)
        except ConvergenceError:  # a trial far beyond the limit, most likely: draw back
            reached, slope = math.inf, 0.0
        move = 2 * reached * (goal - reached) / slope if slope > 0 and reached > 0 else math.inf
        if abs(reached - goal) < tolerance and math.isfinite(move):
            return place + move
        inside, outside = (place, outside) if reached < goal else (inside, place)
        place += math.copysign(min(abs(move), stride), goal - reached)
        if not inside < place < outside:
            place = (inside + outside) / 2
        if not inside < place < outside:  # the bracket has closed on a jump
            break
        stride *= 2
    return None
