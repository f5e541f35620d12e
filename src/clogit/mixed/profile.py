"""Profile-likelihood limits for the SDs and correlations of random coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, qr

from clogit.arrays import Floats
from clogit.inference.group_sandwich import GroupSampling, group_sandwich
from clogit.inference.variance import critical_values
from clogit.mixed.charts import Chart, CorrelationChart, SdChart
from clogit.mixed.maximum import FLAT, Maximum, Point, Search, Structure
from clogit.mixed.quadrature import Moments, Quadrature, times, transposed
from clogit.progress import Progress
from clogit.threads import SERIAL_BLAS

# What is left to Newton's last step, which is taken without a pass: a gain in log-likelihood, and a distance in
# standard errors. Its error is of second order, so about a tenth of each.
_LAST_GAIN, _LAST_DISTANCE = 0.03, 0.15
_NARROW = 0.02  # standard errors, at which a bracket is as accurate as that
_MOST_TRIALS, _MOST_STEPS, _MOST_HALVINGS = 30, 30, 6
_SHARE_OF_NODES = 8  # differences of log-likelihood need fewer nodes than the fit for the same accuracy
_MOST_GROWTH = 3.0  # of the distance from the estimate, in one trial


class _Trial(NamedTuple):
    """A pass in a chart's coordinates, and what Newton's method makes of it with the profiled coordinate fixed.

    Attributes:
        coordinates: Of all the parameters.
        point: The pass.
        change: Newton's step.
        gain: What that step should add to the log-likelihood.
        tangent: How the maximum moves with the profiled coordinate.
        slope: Of the profile.
        curvature: Minus the profile's second derivative.
        metric: The information of the means, by which steps are measured.
        group_slopes: (groups,) each one's part in `slope`, without its weight: its efficient score.
    """

    coordinates: Floats
    point: Point
    change: Floats
    gain: float
    tangent: Floats
    slope: float
    curvature: float
    metric: Floats
    group_slopes: Floats


class _Profile:
    """The likelihood's maximum over the other parameters, along a chart's first coordinate.

    Every pass uses the same nodes, so most of the error of integration cancels from differences.
    """

    def __init__(self, search: Search, top: Point, chart: Chart) -> None:
        self.search, self.chart, self.groups = search, chart, search.quadrature.groups
        free = search.free.tolist()
        self.places = np.array([free.index(list(entry)) for entry in chart.entries])
        self.own, self.others = self.places[0], np.delete(np.arange(len(free)), self.places[0])
        # Near a variance of 0 the likelihood is quartic in L, and falls by about 1 over this many standard errors.
        self.longest = self.groups**0.25
        coordinates = top.loadings[search.free[:, 0], search.free[:, 1]]
        coordinates[self.places] = chart.estimate
        self.top = self._newton(coordinates, top)

    def _newton(self, coordinates: Floats, point: Point) -> _Trial:
        chosen, own, others = np.ix_(self.places, self.places), self.own, self.others
        jacobian = np.eye(len(coordinates))
        jacobian[chosen], second = self.chart.derivatives(coordinates[self.places])
        score, information = point.score @ jacobian, jacobian.T @ point.information @ jacobian
        information[chosen] -= np.tensordot(point.score[self.places], second, 1)
        metric = jacobian.T @ self.search.metric(point) @ jacobian
        values, vectors = eigh(information[np.ix_(others, others)], metric[np.ix_(others, others)])
        slopes, coupling = score[others] @ vectors, information[own, others] @ vectors
        sizes = np.maximum(np.abs(values), FLAT)
        escape = np.sqrt(np.maximum(-values, 0) * self.groups)  # from a saddle, to the maximum of that quartic
        step = np.copysign(np.maximum(np.abs(slopes) / sizes, escape).clip(max=self.longest), slopes)
        change, tangent = np.zeros((2, len(coordinates)))
        change[others], tangent[others] = vectors @ step, -vectors @ (coupling / sizes)
        gain, slope = step @ (slopes - values * step / 2), score[own] - coupling @ step
        curvature = information[own, own] - coupling @ (coupling / sizes)
        group_slopes = point.integral.score @ (jacobian[:, own] + jacobian @ tangent)
        return _Trial(coordinates, point, change, gain, tangent, slope, curvature, metric, group_slopes)

    def _pass(self, coordinates: Floats, near: _Trial) -> _Trial | None:
        """None where the integrals overflow."""
        entries, loadings, free = coordinates.copy(), np.zeros_like(near.point.loadings), self.search.free
        entries[self.places] = self.chart.loadings(coordinates[self.places])
        loadings[free[:, 0], free[:, 1]] = entries
        try:
            point = self.search.evaluate(loadings, near.point.modes)
            is_finite = math.isfinite(point.loglik + point.information.sum() + point.score.sum())
            return self._newton(coordinates, point) if is_finite else None
        except np.linalg.LinAlgError:
            return None

    def _maximum_at(self, coordinate: float, near: _Trial, level: float) -> _Trial | None:
        """Far from the log-likelihood `level`, it is found only roughly."""
        move = near.tangent * (coordinate - near.coordinates[self.own])
        start = near.coordinates + near.change + move / max(1, math.sqrt(move @ near.metric @ move) / self.longest)
        start[self.own] = coordinate
        if (trial := self._pass(start, near)) is None:
            return None
        for _ in range(_MOST_STEPS):
            if trial.gain < max(_LAST_GAIN, (trial.point.loglik - level) / 2, (level - trial.point.loglik) / 10):
                break
            for halvings in range(_MOST_HALVINGS):
                moved = self._pass(trial.coordinates + trial.change / 2**halvings, trial)
                if moved is not None and moved.point.loglik > trial.point.loglik:
                    trial = moved
                    break
            else:  # what seemed a gain was the error of integration
                return trial._replace(change=np.zeros_like(start), gain=0.0)
        return trial

    def critical_for_design(self, sampling: GroupSampling | None, alpha: float) -> float:
        """Rao and Scott's correction: t, times the root of the design effect of the groups' efficient scores.

        Those all vanish at the chart's edges, so they are taken a standard error from the estimate, towards the middle.
        """
        if sampling is None:
            return 0.0
        chart, estimate = self.chart, self.chart.estimate[0]
        side = 1 if chart.edges[1] - estimate > estimate - chart.edges[0] else -1
        linked = chart.link(estimate) + side * chart.least_error / math.sqrt(self.groups)
        lowest, highest = (chart.link(edge / 2) for edge in chart.edges)
        inside = chart.inverse_link(min(max(linked, lowest), highest))
        trial = self._maximum_at(inside, self.top, self.top.point.loglik) or self.top
        scores = trial.group_slopes - np.average(trial.group_slopes, weights=sampling.weights)
        if not (information := sampling.weights @ scores**2) > 0:
            return 0.0
        unit, alike = np.ones((1, 1)), np.ones((self.groups, 1, 1))
        variance = group_sandwich(sampling, scores[:, None] / math.sqrt(information), alike, unit, 1)
        return float(
            np.nan_to_num(variance.errors(unit) * critical_values(alpha, variance.degrees_of_freedom(unit))).item()
        )

    def limit(self, side: int, critical: float) -> float:
        """Where the root of twice the fall in log-likelihood reaches `critical`, below (-1) or above (1) the estimate.

        Newton's method on the scale of the chart's link, within a bracket.
        """
        chart, near, height = self.chart, self.top, self.top.point.loglik
        estimate, edge = chart.estimate[0], chart.edges[side > 0]
        centre = chart.link(estimate)
        furthest, error = abs(chart.link(edge) - centre), chart.least_error / math.sqrt(self.groups)
        wald = chart.link_slope(estimate) / math.sqrt(near.curvature) if near.curvature > 0 else 0.0
        distance, inside, outside = critical * np.clip(wald, error, _MOST_GROWTH * error), 0.0, math.inf

        def at(distance: float) -> float:
            return chart.inverse_link(centre + side * distance) if distance < furthest else edge

        for _ in range(_MOST_TRIALS if furthest else 0):
            distance = min(distance, furthest)
            trial = self._maximum_at(at(distance), near, height - critical**2 / 2)
            if trial is None:
                distance = (inside + distance) / 2
                continue
            root = math.sqrt(max(2 * (height - trial.point.loglik - trial.gain), 0))
            if root < critical and distance == furthest:
                break
            inside, outside = (distance, outside) if root < critical else (inside, distance)
            has_slope = distance < furthest and root > 0 and side * trial.slope < 0
            rate = -side * trial.slope / chart.link_slope(at(distance)) / root if has_slope else root / distance
            distance += (critical - root) / rate if rate else math.inf
            if not inside <= distance <= outside:
                distance = (inside + outside) / 2
            elif has_slope and abs(root - critical) < _LAST_DISTANCE and trial.gain < _LAST_GAIN:
                return chart.value(at(distance))
            if outside - inside < _NARROW * outside / critical:
                return chart.value(at(distance))
            distance = min(distance, _MOST_GROWTH * inside) if outside == math.inf else distance
            near = trial if has_slope else near
        return chart.value(at(outside))


def _pivoted(factor: Floats, first: list[int]) -> tuple[list[int], Floats]:
    """An order of the rows that starts with `first`, and the rotation that makes `factor` triangular in that order."""
    others = [row for row in range(len(factor)) if row not in first]
    if len(others) > 1:
        remainder = qr(factor[first + others].T)[1][len(first) :, len(first) :]
        others = [others[k] for k in qr(remainder, mode="r", pivoting=True)[1]]
    rotation, upper = qr(factor[first + others].T)
    return first + others, rotation * np.where(upper.diagonal() < 0, -1, 1)


class _Profiles:
    """The profiles of one fit. Those that need the same pivots share their pass at the maximum."""

    def __init__(self, quadrature: Quadrature, structure: Structure, maximum: Maximum, on_pass: Callable[[], None]):
        self.quadrature, self.structure, self.maximum, self.on_pass = quadrature, structure, maximum, on_pass
        total = maximum.modes.information.sum(axis=0).diagonal()[: quadrature.q]
        self.noise = np.sqrt(quadrature.groups / total)
        self._last: tuple[Search, Point] | None = None

    def _top(self, first: list[int]) -> tuple[Search, Point]:
        """The maximum, with L rotated so that these rows lead their block. The nodes' placement turns with it."""
        maximum, rotation, pivots = self.maximum, np.eye(self.quadrature.q), []
        factor = self.structure.scales[:, None] * maximum.loadings[: len(rotation), 1:]
        for block in self.structure.blocks:
            own = np.ix_(block, block)
            order, rotation[own] = _pivoted(factor[own], [block.index(row) for row in first if row in block])
            pivots.append([block[k] for k in order])
        if self._last is None or self._last[0].pivots != pivots:
            search = Search(self.quadrature, self.structure, self.on_pass, restricted_at=maximum.modes)
            search.arrange(pivots)
            variance, (mean, shape) = maximum.modes.variance, maximum.placement
            root = np.linalg.cholesky(rotation.T @ variance @ rotation)
            turn = np.linalg.solve(root, rotation.T @ np.linalg.cholesky(variance))
            search.placement = Moments(times(turn, mean), turn @ shape @ transposed(turn))
            search.nodes = max(search.nodes, maximum.nodes // _SHARE_OF_NODES)
            loadings = np.column_stack([maximum.loadings[:, 0], maximum.loadings[:, 1:] @ rotation])
            self._last = search, search.evaluate(loadings, maximum.modes)
        return self._last

    def of(self, rows: list[int]) -> _Profile:
        """Of one row's SD, or two rows' correlation."""
        (search, top), signs, row = self._top(rows), self.structure.signs, rows[0]
        columns = next([1 + k for k in block] for block in self.structure.blocks if row in block)
        if len(rows) == 1:
            return _Profile(search, top, SdChart(top.loadings, row, columns[0], self.noise[row], bool(signs[row])))
        return _Profile(search, top, CorrelationChart(top.loadings, rows, columns, self.noise[rows], signs[rows]))


def _critical_for_sds(alpha: float, groups: int, reml: bool) -> float:
    """The normal quantile, and for REML Bartlett's correction, without which three large groups would cover 93%."""
    return float(critical_values(alpha, np.array(np.inf))) * math.sqrt(1 + 1 / (3 * (groups - 1)) if reml else 1)


def _critical_for_correlations(alpha: float, groups: int, reml: bool) -> float:
    """The root of the likelihood-ratio statistic at which Pearson's exact t test of the groups' coefficients rejects.

    The normal quantile, to which it tends, would cover 90% with six large groups.
    """
    t = float(critical_values(alpha, np.array(groups - 2.0)))
    return math.sqrt((groups - reml) * math.log1p(t**2 / (groups - 2)))


def profile_limits(
    quadrature: Quadrature, structure: Structure, maximum: Maximum, sampling: GroupSampling | None, alpha: float
) -> Floats:
    """(SDs and then correlations, 2) the lower and upper limits. A `sampling` of the groups can only widen them."""
    for_sds = _critical_for_sds(alpha, quadrature.groups, structure.reml)
    for_correlations = _critical_for_correlations(alpha, quadrature.groups, structure.reml)
    pairs = [list(pair) for block in structure.blocks for pair in combinations(block, 2)]
    limits, varying = [], set()
    with Progress("Profiling", "passes") as progress, SERIAL_BLAS, np.errstate(all="ignore"):
        profiles = _Profiles(quadrature, structure, maximum, progress.advance)
        for row in range(quadrature.q):
            profile = profiles.of([row])
            critical = max(for_sds, profile.critical_for_design(sampling, alpha))
            limits.append([profile.limit(side, critical) for side in (-1, 1)])
            if any(row in pair for pair in pairs) and limits[-1][0] and profile.limit(-1, for_correlations):
                varying.add(row)
        for pair in pairs:
            if varying.issuperset(pair):
                profile = profiles.of(pair)
                critical = max(for_correlations, profile.critical_for_design(sampling, alpha))
                limits.append([profile.limit(side, critical) for side in (-1, 1)])
            else:  # beside an SD of 0, every correlation has the same likelihood
                limits.append([-1.0, 1.0])
    return np.array(limits)
