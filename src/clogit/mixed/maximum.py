"""Newton's method on the integrated likelihood, with more nodes until the error of integration is negligible."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, qr

from clogit.arrays import Floats, Ints
from clogit.errors import ConvergenceError
from clogit.groups.likelihoods import INFORMATION, SCORE
from clogit.mixed.quadrature import MOST_NODES, Integral, Modes, Moments, Quadrature

TOLERANCE = 0.05  # standard errors
LOGLIK_TOLERANCE = 0.1
_AIM = 0.8  # aim for this share of that tolerance, because the error is only an estimate
_FEWEST_NODES, _NODES_FOR_LIMITS = 16, 4096
# Start with up to 64 nodes while a group's rows x nodes is under 4,096: fixed costs dominate there.
_FREE_ROWS, _FREE_NODES = 4096, 64
# Start with up to 256 nodes while a whole pass takes under a millisecond: few groups estimate the error poorly.
_CHEAP_ROWS, _CHEAP_NODES = 2**17, 256
_MOST_COSTLY_STEPS = 12  # steps with at least `_NODES_FOR_LIMITS` nodes. By then the maximum should be close
_MOST_STEPS, _MOST_HALVINGS, _EM_STEPS = 100, 12, 6
FLAT = 1e-3  # a direction is flat if its curvature is under this share of the means' curvature
_SMALL_PIVOT = 0.3  # as a share of the largest remaining pivot. Smaller pivots cause false maxima
# Quadrature error makes the score differ from the gradient of the computed log-likelihood. So a step with an expected
# gain under `_NEAR` is accepted even if it loses that error plus `_LEAST_SLACK`. A gain under `_SLACK` is a stall.
_LEAST_SLACK, _SLACK, _NEAR = 0.02, 0.5, 2.0
# The information is reused if it came from at least 256 nodes, and an eighth of the nodes in use. A move of one
# standard error changes it by about 1 / sqrt(groups), so it is recomputed after `_STALE` sqrt(groups) standard errors.
_ENOUGH_FOR_INFORMATION, _SHARE_FOR_INFORMATION, _STALE = 256, 8, 0.015
_WIDEST, _WIDEST_LOG = 1000.0, 12.0  # the SD of a predictor, or of a logarithm, at which every choice is certain
_FURTHER = 3.0  # `require_finite` compares the likelihood at this multiple of an SD
_DECISIVE = 5.0  # a difference in log odds that all but decides a choice


class Structure(NamedTuple):
    """The random columns, which come first.

    Attributes:
        names: The columns' names.
        blocks: The positions of each set that may be correlated.
        signs: (q,) 0 for a normal coefficient, else the sign of the lognormal one.
        within: (q, q) the columns' covariance within strata.
        reach: (q,) each column's largest difference within a stratum.
        reml: Whether the likelihood is restricted.
    """

    names: tuple[str, ...]
    blocks: Sequence[Sequence[int]]
    signs: Floats
    within: Floats
    reach: Floats
    reml: bool

    @property
    def unit(self) -> Floats:
        return np.sqrt(self.within.diagonal())

    @property
    def scales(self) -> Floats:
        """Factors that make the rows of L comparable. A lognormal coefficient's row has no unit, so its factor is 1."""
        return np.where(self.signs == 0, self.unit, 1.0)


class Maximum(NamedTuple):
    """Where the fit ended.

    Attributes:
        loadings: (p, 1 + q) [beta | L].
        free: (parameters, 2) the entries of them that were estimated, beta first.
        covariance: (parameters, parameters).
        scores: (groups, parameters) in the last step.
        loglik: The maximum, as the last step's nodes found it. `accurate_loglik` takes more.
        nodes: The number of nodes for each group, in the last step.
        error: The estimates' error of integration, in standard errors.
        loglik_error: The error of integration in `loglik`.
        modes: The groups' posterior modes at the maximum.
        placement: The centre and scale of each group's nodes.
        posterior: Each group's posterior distribution.
    """

    loadings: Floats
    free: Ints
    covariance: Floats
    scores: Floats
    loglik: float
    nodes: int
    error: float
    loglik_error: float
    modes: Modes
    placement: Moments
    posterior: Moments

    @property
    def loglik_nodes(self) -> int:
        """The fewest nodes that could meet the log-likelihood's tolerance. The error falls at best as 1 / nodes."""
        excess = max(self.loglik_error / (_AIM * LOGLIK_TOLERANCE), 1.0)
        return min(MOST_NODES, self.nodes << math.ceil(math.log2(excess)))

    @property
    def parameters(self) -> Floats:
        return self.loadings[self.free[:, 0], self.free[:, 1]]


class Point(NamedTuple):
    """A pass, with the restricted likelihood's adjustment applied to its sums."""

    loadings: Floats
    modes: Modes
    integral: Integral
    loglik: float
    score: Floats
    information: Floats
    mean_information: Floats


class _Step(NamedTuple):
    """Newton's step and its expected gain. Its length and the error of integration are in standard errors."""

    change: Floats
    covariance: Floats
    gain: float
    length: float
    error: float
    is_saddle: bool


def _claimed_error(changes: Floats, weights: Floats) -> Floats:
    """The error of integration, from the `changes` with half the nodes: twice their SD, or their sum if larger."""
    changes = (changes.T * weights).T
    return np.asarray(np.maximum(2 * np.linalg.norm(changes, axis=0), np.abs(changes.sum(axis=0))))


def _restriction(quadrature: Quadrature, modes: Modes, loadings: Floats) -> float:
    """Laplace's approximation to integrating beta out, under a flat prior."""
    return -float(np.linalg.slogdet(quadrature.total(modes.mean_information(loadings[:, 1:])) / (2 * math.pi))[1]) / 2


def _restriction_score(quadrature: Quadrature, modes: Modes, loadings: Floats, free: Ints) -> Floats:
    """The gradient of `_restriction`, with each group's information held fixed."""
    each = modes.mean_information(loadings[:, 1:])
    slope = quadrature.total(each @ np.linalg.inv(quadrature.total(each)) @ each) @ loadings
    return np.where(free[:, 1] > 0, slope[free[:, 0], free[:, 1]], 0.0)


def _moved(loadings: Floats, free: Ints, change: Floats) -> Floats:
    moved = loadings.copy()
    moved[free[:, 0], free[:, 1]] += change
    return moved


class Search:
    """REML takes the groups' information from the modes `restricted_at`, or by default from those of each pass."""

    def __init__(
        self,
        quadrature: Quadrature,
        structure: Structure,
        on_pass: Callable[[], None],
        restricted_at: Modes | None = None,
    ) -> None:
        self.restricted_at = restricted_at
        self.quadrature, self.structure, self.on_pass, self.q = quadrature, structure, on_pass, quadrature.q
        rows = quadrature.likelihoods.rows
        affordable = max(min(_FREE_ROWS / rows.mean(), _FREE_NODES), min(_CHEAP_ROWS / rows.sum(), _CHEAP_NODES))
        self.nodes: int = 2 ** int(math.log2(max(_FEWEST_NODES, 4 * self.q, affordable)))
        self.arrange([list(block) for block in structure.blocks])

    def arrange(self, pivots: list[list[int]]) -> None:
        """Make each block of L triangular with its rows in this order, and forget where the nodes were."""
        self.pivots, self.placement = pivots, Moments.standard(self.quadrature.groups, self.q)
        entries = [(row, 0) for row in range(self.quadrature.p)]
        for rows, block in zip(pivots, self.structure.blocks, strict=True):
            entries += [(row, 1 + column) for i, row in enumerate(rows) for column in block[: i + 1]]
        self.free = np.array(entries, np.int64)

    def start(self, pooled: Floats) -> tuple[Floats, Modes]:
        """A few steps of EM on the modes, from the pooled fit and a modest spread."""
        q, structure = self.q, self.structure
        loadings, together = np.zeros((len(pooled), 1 + q)), np.zeros((q, q))
        loadings[:, 0] = pooled
        for j in np.flatnonzero(structure.signs):
            loadings[j, 0] = math.log(max(structure.signs[j] * pooled[j], 0.1 / structure.unit[j]))
        for block in structure.blocks:
            together[np.ix_(block, block)] = 1.0
        overlap = structure.within / np.outer(structure.unit, structure.unit) * together
        overlap = np.where(np.outer(structure.signs == 0, structure.signs == 0), overlap, np.eye(q))
        loadings[:q, 1:] = 0.5 * np.linalg.cholesky(np.linalg.inv(overlap)) / structure.scales[:, None]
        modes = None
        for _ in range(_EM_STEPS):
            modes = self.quadrature.modes(loadings, modes)
            centred = modes.u - modes.u.mean(axis=0)
            spread = centred.T @ centred / len(centred) + modes.variance.mean(axis=0)
            loadings[:, 0] += loadings[:, 1:] @ modes.u.mean(axis=0)
            loadings[:, 1:] = loadings[:, 1:] @ np.linalg.cholesky(spread * together)
        assert modes is not None
        return loadings, modes

    def evaluate(self, loadings: Floats, near: Modes, information: Floats | None = None) -> Point:
        """Evaluate the likelihood and score. If given, the `information` of a nearby point is reused."""
        modes, free, total = self.quadrature.modes(loadings, near), self.free, self.quadrature.total
        order = INFORMATION if information is None else SCORE
        integral = self.quadrature.integrate(loadings, free, modes, self.placement, self.nodes, order)
        self.on_pass()
        loglik, score = float(total(integral.loglik)), total(integral.score)
        of_means, curvature = total(modes.mean_information(loadings[:, 1:])), integral.information
        if self.structure.reml:
            held = modes if self.restricted_at is None else self.restricted_at
            slope = _restriction_score(self.quadrature, held, loadings, free)
            loglik, score = loglik + _restriction(self.quadrature, held, loadings), score + slope
            for j in np.flatnonzero(free[:, 1]) if information is None else ():
                nudge = 1e-5 / math.sqrt(of_means[free[j, 0], free[j, 0]])  # about 1e-5 standard errors
                nudged = _moved(loadings, free[[j]], np.array([nudge]))
                curvature[j] -= (_restriction_score(self.quadrature, held, nudged, free) - slope) / nudge
        information = (curvature + curvature.T) / 2 if information is None else information
        return Point(loadings, modes, integral, loglik, score, information, of_means)

    def repivoted(self, loadings: Floats) -> Floats | None:
        """The same covariance with its small pivots last, unless they are already last."""
        scales, pivots, loadings = self.structure.scales, [], loadings.copy()
        for rows, block in zip(self.pivots, self.structure.blocks, strict=True):
            columns = 1 + np.array(block)
            factor = scales[rows, None] * loadings[np.ix_(rows, columns)]
            remaining = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1]).max(axis=0)
            if ((np.abs(factor.diagonal()) < _SMALL_PIVOT * remaining) & (remaining > 1e-6)).any():  # not rounding
                upper, order = qr(factor.T, mode="r", pivoting=True)
                pivots.append([rows[k] for k in order])
                loadings[np.ix_(pivots[-1], columns)] = upper.T / scales[pivots[-1], None]
            else:
                pivots.append(rows)
        if pivots == self.pivots:
            return None
        self.arrange(pivots)
        return loadings

    def metric(self, point: Point) -> Floats:
        """The means' curvature, as a scale for other curvatures that ignores the columns' units and correlations."""
        rows, columns = self.free.T
        return np.asarray(point.mean_information[np.ix_(rows, rows)] * (columns[:, None] == columns))

    def newton(self, point: Point) -> _Step:
        values, vectors = eigh(point.information, self.metric(point))
        covariance = (vectors / np.maximum(np.abs(values), FLAT)) @ vectors.T
        change, errors = covariance @ point.score, np.sqrt(covariance.diagonal())
        gain, length = float(change @ point.score) / 2, float(np.abs(change / errors).max())
        error = float(
            (_claimed_error(point.integral.score_change @ covariance, self.quadrature.weights) / errors).max()
        )
        is_saddle = bool(values[0] < -FLAT)
        if is_saddle and gain < _SLACK:  # such as a variance of 0 that is not the maximum
            change += vectors[:, 0] * math.copysign(1, vectors[:, 0] @ point.score)
        return _Step(change, covariance, gain, length, error, is_saddle)

    def loglik_error(self, point: Point) -> float:
        return float(_claimed_error(point.integral.loglik_change, self.quadrature.weights))

    def advance(self, point: Point, change: Floats, lowest: float, information: Floats | None) -> Point:
        """Halve the step until the log-likelihood is above `lowest`."""
        for _ in range(_MOST_HALVINGS):
            try:
                trial = self.evaluate(_moved(point.loadings, self.free, change), point.modes, information)
            except np.linalg.LinAlgError:
                pass
            else:
                height = float(self.quadrature.total(trial.integral.loglik))
                if self.structure.reml:  # with the groups' information held fixed, as it is in the score
                    height += _restriction(self.quadrature, point.modes, trial.loadings)
                if height > lowest and np.isfinite(trial.information).all() and np.isfinite(trial.score).all():
                    return trial
            change = change / 2
        self.nodes = min(2 * self.nodes, MOST_NODES)  # the value and the score disagree, so there are too few nodes
        return self.evaluate(point.loadings, point.modes)

    def climb(self, pooled: Floats) -> tuple[Point, _Step]:
        point = self.evaluate(*self.start(pooled))
        informed_by, drift, costly = self.nodes, 0.0, 0
        for _ in range(_MOST_STEPS):
            self.require_bounded(point.loadings)
            self.placement = point.integral.placement
            if (loadings := self.repivoted(point.loadings)) is not None:
                point, informed_by, drift = self.evaluate(loadings, point.modes), self.nodes, 0.0
                self.placement = point.integral.placement
            step = self.newton(point)
            if not step.is_saddle and max(step.length, step.error) < TOLERANCE:
                return point, step
            if (costly := costly + (self.nodes >= _NODES_FOR_LIMITS)) > _MOST_COSTLY_STEPS:
                break
            noise = 2 * self.loglik_error(point)
            lowest = point.loglik - (_LEAST_SLACK + noise) * (step.gain < _NEAR + noise)
            # Newton's step is as good as exact if the information hardly changes along it.
            is_last = step.length < max(3 * step.error, _STALE * math.sqrt(self.quadrature.groups))
            if step.error > TOLERANCE and is_last and not (step.is_saddle and step.gain > _NEAR):
                if self.nodes == MOST_NODES:
                    break
                # Values from different numbers of nodes differ by their errors.
                lowest = point.loglik - _SLACK - 2 * noise
                self.nodes = min(MOST_NODES, self.nodes * (4 if step.error > 2 * TOLERANCE else 2))
            if self.nodes > _NODES_FOR_LIMITS and (self.spreads(point.loadings) > 2 * _DECISIVE).any():
                self.require_finite(point.loadings, point.modes, step.covariance)  # check before passes become costly
            drift += step.length
            is_fresh = informed_by >= max(_ENOUGH_FOR_INFORMATION, self.nodes // _SHARE_FOR_INFORMATION)
            is_fresh &= drift < _STALE * math.sqrt(self.quadrature.groups) and not step.is_saddle
            information = point.information if is_fresh else None
            point = self.advance(point, step.change, lowest, information)
            if information is None:
                informed_by, drift = self.nodes, 0.0
        self.require_bounded(point.loadings, 2 * _DECISIVE)  # a very large SD would explain the failure
        self.require_finite(point.loadings, point.modes, self.newton(point).covariance)
        raise ConvergenceError(
            f"The fit with random terms did not reach its maximum to within {TOLERANCE} standard errors, with "
            f"{self.nodes:,} nodes for each group. A variance may diverge, or the groups may say too little of it. "
            "Use fewer random terms, or make them independent with ||."
        )

    def spreads(self, loadings: Floats) -> Floats:
        """The SD that each random term gives a predictor, or that of a lognormal's logarithm."""
        return np.asarray(np.linalg.norm(loadings[: self.q, 1:], axis=1) * self.structure.scales)

    def require_bounded(self, loadings: Floats, widest: float = _WIDEST) -> None:
        structure, spread = self.structure, self.spreads(loadings)
        if (is_wide := spread > np.where(structure.signs == 0, widest, _WIDEST_LOG)).any():
            j = int(is_wide.argmax())
            is_vanishing = structure.signs[j] and loadings[j, 0] + math.log(structure.unit[j]) < 0
            raise _vanishes(structure, j) if is_vanishing else _diverges(structure.names[j])
        for j in np.flatnonzero(structure.signs).tolist():
            if loadings[j, 0] + spread[j] ** 2 / 2 + math.log(structure.unit[j]) < -math.log(_WIDEST):
                raise _vanishes(structure, int(j))

    def require_finite(self, loadings: Floats, modes: Modes, covariance: Floats) -> None:
        """Towards an infinite variance the likelihood levels off, which Newton's method can take for a maximum.

        So if an SD is uncertain and large enough to decide choices, the likelihood must be lower at a larger SD.
        """
        structure, q = self.structure, self.q
        spread = np.linalg.norm(loadings[:q, 1:], axis=1)
        errors = np.sqrt(np.bincount(self.free[:, 0], covariance.diagonal() * (self.free[:, 1] > 0))[:q])
        for j in np.flatnonzero(structure.signs):
            if covariance[j, j] > _DECISIVE**2:  # the median is not known to within a factor of 100
                raise _vanishes(structure, int(j))
        is_normal = structure.signs == 0
        doubtful = np.flatnonzero(is_normal & (spread * structure.reach > _DECISIVE) & (4 * errors > spread))
        for j in doubtful:  # too wide for that comparison to be accurate, and with no curvature to show a maximum
            if spread[j] * structure.unit[j] > 2 * _DECISIVE and errors[j] > spread[j]:
                raise _diverges(structure.names[j])
        if not len(doubtful):
            return

        def height(rows: Ints) -> float:
            further = loadings.copy()
            further[rows] *= _FURTHER
            there = self.quadrature.modes(further, modes)
            return float(self.quadrature.total(self.quadrature.values(further, there, self.placement, nodes)[0]))

        nodes = min(4 * self.nodes, _NODES_FOR_LIMITS)
        here, every = height(doubtful[:0]), np.delete(np.arange(len(loadings)), np.flatnonzero(~is_normal))
        for rows in (*doubtful[:, None], *[doubtful] * (len(doubtful) > 1), *[every] * (len(every) > len(doubtful))):
            if height(rows) > here - LOGLIK_TOLERANCE:
                raise _diverges(structure.names[rows[0] if len(rows) == 1 else doubtful[0]])

    def on_boundary(self, loadings: Floats, covariance: Floats) -> Floats:
        """Set to exactly 0 each row and column of L that is within the tolerance of 0."""
        errors = _moved(np.zeros_like(loadings), self.free, np.sqrt(covariance.diagonal()))[:, 1:]
        loadings, is_small = loadings.copy(), np.abs(loadings[:, 1:]) <= TOLERANCE * errors
        loadings[:, 1:][is_small.all(axis=0) | is_small.all(axis=1, keepdims=True)] = 0.0
        return loadings


def accurate_loglik(quadrature: Quadrature, maximum: Maximum) -> tuple[float, int, float]:
    """The log-likelihood at an unrestricted `maximum`, its nodes and its error.

    Unlike the estimates' error, this error adds up over the groups. With many groups it takes longer than the fit.
    """
    if maximum.loglik_nodes == maximum.nodes and maximum.loglik_error <= _AIM * LOGLIK_TOLERANCE:
        return maximum.loglik, maximum.nodes, maximum.loglik_error
    return integrated_loglik(quadrature, maximum.loadings, maximum.modes, maximum.placement, maximum.loglik_nodes)


def integrated_loglik(
    quadrature: Quadrature, loadings: Floats, modes: Modes, placement: Moments, nodes: int
) -> tuple[float, int, float]:
    """The log-likelihood, its nodes and its error. The `nodes` are doubled until that is within the tolerance."""
    values, changes = quadrature.values(loadings, modes, placement, nodes)
    while not (error := float(_claimed_error(changes, quadrature.weights))) <= _AIM * LOGLIK_TOLERANCE:
        if nodes == MOST_NODES:
            raise ConvergenceError(
                f"With {nodes:,} nodes for each group, the log-likelihood may still be wrong by {error:.2f}. Use "
                "fewer random terms."
            )
        more = quadrature.values(loadings, modes, placement, nodes, skipped=nodes)[0]
        both = np.logaddexp(values, more) - math.log(2)
        values, changes, nodes = both, values - both, 2 * nodes
    return float(quadrature.total(values)), nodes, error


def _diverges(name: str) -> ConvergenceError:
    return ConvergenceError(
        f"The variance of {name} diverges: within groups it predicts the outcome almost perfectly, in some one way "
        "and in others the opposite way. Make the term fixed, or use groups with more strata."
    )


def _vanishes(structure: Structure, j: int) -> ConvergenceError:
    return ConvergenceError(
        f"The lognormal coefficient of {structure.names[j]} tends to 0: the data do not show it to be "
        f"{'positive' if structure.signs[j] > 0 else 'negative'}. Check its sign, or leave it out of lognormal=."
    )


def maximise(
    quadrature: Quadrature, structure: Structure, pooled: Floats, on_pass: Callable[[], None] = lambda: None
) -> Maximum:
    """Maximise the integrated likelihood, starting from the coefficients of the `pooled` fit."""
    search = Search(quadrature, structure, on_pass)
    try:
        point, step = search.climb(pooled)
    except np.linalg.LinAlgError as failure:
        raise ConvergenceError(
            "The information of the fit with random terms is singular. Centre the covariates, or use fewer of them."
        ) from failure
    loadings = search.on_boundary(_moved(point.loadings, search.free, step.change), step.covariance)
    modes = quadrature.modes(loadings, point.modes)
    search.require_finite(loadings, modes, step.covariance)
    accuracy = search.nodes, step.error, search.loglik_error(point)
    found = modes, search.placement, point.integral.posterior
    return Maximum(
        loadings, search.free, step.covariance, point.integral.score, point.loglik + step.gain, *accuracy, *found
    )
