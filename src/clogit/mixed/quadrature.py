"""The integral over each group's coefficients, and its derivatives, by Sobol nodes adapted to the posterior.

A group's coefficients are `loadings` @ (1, u), with u ~ N(0, I). The loadings are [beta | L], with the random columns
first. For a lognormal coefficient that product is the logarithm of its size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import qmc

from clogit.arrays import Floats, Ints
from clogit.engine.kernels.tiles import aligned_slabs
from clogit.groups.likelihoods import INFORMATION, VALUE, GroupLikelihoods, totals_width, triangle
from clogit.mixed.kernels import node_scores, place_nodes, weigh_nodes
from clogit.threads import map_in_order

Result = TypeVar("Result")
Placed = tuple[Floats, Floats, Floats]

MOST_NODES = 2**16  # a coordinate of a node is one of this many normal quantiles
_CACHED_NUMBERS = 100_000  # by node, for the groups that are worked on together
_PART_ROWS, _PART_NUMBERS, _PART_GROUPS = 20_000, 1_000_000, 192  # of the groups that a thread takes at once
_MODE_GAIN, _MODE_STEPS = 1e-4, 60  # the nodes need only lie about the posterior, not exactly at its mode
_LARGEST_LOG = 100.0  # of a lognormal coefficient, so that its square times a covariate's is finite
_MOST_SHIFT, _SHAPES = 2.0, (1.0, 9.0)  # how far a noisy pass may move the nodes from the normal at the mode


def transposed(matrices: NDArray[Any]) -> Floats:
    return matrices.swapaxes(-1, -2)


def times(matrices: NDArray[Any], vectors: Floats) -> Floats:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))


@cache
def normal_quantiles() -> NDArray[np.float32]:
    return np.asarray(ndtri((np.arange(MOST_NODES) + 0.5) / MOST_NODES), np.float32)


@lru_cache(maxsize=32)
def sobol_digits(q: int, nodes: int) -> NDArray[np.uint16]:
    """(q, nodes) Sobol's points, as positions among the quantiles."""
    return np.ascontiguousarray(qmc.Sobol(q, scramble=False).random(nodes).T * MOST_NODES, np.uint16)


def digital_shifts(count: int, q: int) -> NDArray[np.uint16]:
    """Fixed scrambles. One for all groups would let their errors add up unseen."""
    return (np.random.PCG64(0).random_raw((count, q)) % MOST_NODES).astype(np.uint16)


def coefficients_at(points: Floats, signs: Floats) -> Floats:
    """From the normal scale, along axis 1. `signs` is 0 for a normal coefficient, else the lognormal one's sign."""
    if signs.any():
        points = points.copy()
        for j in np.flatnonzero(signs):
            points[:, j] = signs[j] * np.exp(np.minimum(points[:, j], _LARGEST_LOG))
    return points


class Modes(NamedTuple):
    """By group, the posterior's mode and the likelihood's quadratic there.

    Attributes:
        u: (groups, q).
        point: (groups, p) the loadings times (1, u).
        score: (groups, p).
        information: (groups, p, p) without the curvature of a lognormal's exponential, so never indefinite.
        variance: (groups, q, q) the inverse of I + L'HL.
    """

    u: Floats
    point: Floats
    score: Floats
    information: Floats
    variance: Floats

    def of(self, groups: slice) -> Modes:
        return Modes(*(each[groups] for each in self))

    def mean_information(self, factor: Floats) -> Floats:
        """(groups, p, p) what each would tell of beta if its likelihood were that quadratic, and L were `factor`."""
        pull = self.information @ factor
        solved = np.linalg.solve(np.eye(factor.shape[1]) + factor.T @ pull, transposed(pull))
        return self.information - pull @ solved


class Moments(NamedTuple):
    """A mean (groups, q) and variance (groups, q, q) of u, in the units of the normal at the mode."""

    mean: Floats
    variance: Floats

    @classmethod
    def standard(cls, groups: int, q: int) -> Moments:
        return cls(np.zeros((groups, q)), np.tile(np.eye(q), (groups, 1, 1)))


class Integral(NamedTuple):
    """One pass over the groups. What is by group has no weight applied.

    Attributes:
        loglik: (groups,).
        loglik_change: (groups,) what using half of the nodes would add.
        score: (groups, free).
        score_change: (groups, free) likewise.
        information: (free, free), if it was asked for.
        posterior: What the nodes found.
        placement: Where the next pass should put them.
    """

    loglik: Floats
    loglik_change: Floats
    score: Floats
    score_change: Floats
    information: Floats
    posterior: Moments
    placement: Moments


class Batch(NamedTuple):
    """Some groups' nodes u (groups, q, nodes), with their `totals` and posterior `weights` (groups, 1, nodes)."""

    groups: slice
    nodes: Floats
    totals: Floats
    weights: Floats
    loglik: Floats
    loglik_change: Floats
    first_share: Floats


class Bend(NamedTuple):
    """A lognormal coefficient curves the posterior's ridge, as the other coefficients make up for its exponential.

    So each node moves along the ridge. The move leaves the logarithms as they are, and so keeps volume.

    Attributes:
        factor: (p, q) L.
        logs: The rows of the lognormal coefficients.
        at_mode: (groups, logs, 1) their logarithms there.
        moves: (groups, q, logs) of u, for each unit by which a coefficient exceeds its tangent, over its value.
    """

    factor: Floats
    logs: Ints
    at_mode: Floats
    moves: Floats

    @classmethod
    def of(cls, loadings: Floats, modes: Modes, signs: Floats) -> Bend:
        factor, logs = loadings[:, 1:], np.flatnonzero(signs)
        along = modes.variance @ factor[logs].T
        given_logs = modes.variance - along @ np.linalg.pinv(factor[logs] @ along, hermitian=True) @ transposed(along)
        return cls(factor, logs, modes.point[:, logs, None], -given_logs @ factor.T @ modes.information[:, :, logs])

    def apply(self, groups: slice, u: Floats, points: Floats, log_weights: Floats) -> None:
        steps = np.minimum(points[:, self.logs] - self.at_mode[groups], _LARGEST_LOG)
        change = self.moves[groups] @ (np.expm1(steps) - steps)
        log_weights[:, 0] -= np.einsum("gqn,gqn->gn", change, u + change / 2)
        u += change
        points += self.factor @ change


class Quadrature:
    """Parts depend on the data alone, and are joined in order, so the number of threads changes no sum.

    Attributes:
        weights: (groups,) which multiply the logarithms of the integrals.
        dispersion: What divides the groups' log-likelihoods, within the integrals.
    """

    def __init__(
        self,
        likelihoods: GroupLikelihoods,
        p: int,
        signs: Floats,
        threads: int,
        weights: Floats,
        dispersion: float = 1.0,
    ) -> None:
        self.likelihoods, self.signs, self.threads = likelihoods, signs, threads
        self.weights, self.dispersion = weights, dispersion
        self.groups, self.p, self.q = len(likelihoods.rows), p, len(signs)
        self.shifts = digital_shifts(self.groups, self.q)
        share = np.maximum(
            likelihoods.rows / _PART_ROWS, max((p * (self.q + 1)) ** 2 / _PART_NUMBERS, 1 / _PART_GROUPS)
        )
        filled = np.append(0, share.cumsum())
        cuts = np.searchsorted(filled, np.linspace(0, filled[-1], int(np.ceil(filled[-1])) + 1)[1:-1])
        self._parts = [slice(*pair) for pair in pairwise(np.unique([0, *cuts, self.groups]).tolist())]

    def total(self, by_group: Floats) -> Floats:
        """The weighted sum over the first axis."""
        return np.tensordot(self.weights, by_group, 1)

    def _each_part(self, task: Callable[[slice], Result]) -> list[Result]:
        def quietly(part: slice) -> Result:
            with np.errstate(all="ignore"):  # a trial step may overflow, and is then halved
                return task(part)

        return map_in_order(quietly, self._parts, self.threads)

    def _totals(self, first: int, points: Floats, order: int, *, is_exact: bool = True) -> Floats:
        """The likelihoods, through the chain rule for lognormal coefficients."""
        b, p = coefficients_at(points, self.signs), self.p
        totals, places = self.likelihoods(first, b, order), 1 + p + triangle(p)[2]
        if self.dispersion != 1:
            totals /= self.dispersion
        lognormal = np.flatnonzero(self.signs) if order > VALUE else ()
        for j in lognormal:
            totals[:, 1 + j] *= b[:, j]
            for place in (*places[j], places[j, j]) if order == INFORMATION else ():
                totals[:, place] *= b[:, j]
        for j in lognormal if is_exact and order == INFORMATION else ():
            totals[:, places[j, j]] -= totals[:, 1 + j]
        return totals

    def modes(self, loadings: Floats, near: Modes | None) -> Modes:
        """By Newton's method with halving, from the maximum of the quadratics `near`."""
        return Modes(*map(np.concatenate, zip(*self._each_part(partial(self._modes, loadings, near)), strict=True)))

    def _modes(self, loadings: Floats, near: Modes | None, part: slice) -> Modes:
        beta, factor, p, identity = loadings[:, 0], loadings[:, 1:], self.p, np.eye(self.q)
        u = np.zeros((part.stop - part.start, self.q))
        step, best = np.zeros_like(u), np.full(len(u), -np.inf)
        if near is not None:
            slope = near.score[part] + times(near.information[part], near.point[part] - beta)
            precision = identity + factor.T @ near.information[part] @ factor
            step = np.linalg.solve(precision, (slope @ factor)[..., None])[..., 0]
        kept = np.zeros((len(u), totals_width(p, INFORMATION)))
        for _ in range(_MODE_STEPS):
            trial = u + step
            totals = self._totals(part.start, (beta + trial @ factor.T)[..., None], INFORMATION, is_exact=False)[..., 0]
            value = totals[:, 0] - (trial * trial).sum(axis=1) / 2
            rose = value >= best - _MODE_GAIN
            u[rose], best[rose], kept[rose] = trial[rose], value[rose], totals[rose]
            score, information = kept[:, 1 : 1 + p], kept[:, 1 + p + triangle(p)[2]]
            variance, slope = np.linalg.inv(identity + factor.T @ information @ factor), score @ factor - u
            step = np.where(rose[:, None], times(variance, slope), step / 2)
            if np.isfinite(best).all() and (step * slope).sum(axis=1).max() < _MODE_GAIN:
                break
        return Modes(u, beta + u @ factor.T, score, information, (variance + transposed(variance)) / 2)

    def _batches(
        self, loadings: Floats, modes: Modes, placed: Placed, nodes: int, order: int, part: slice, skipped: int = 0
    ) -> Iterator[Batch]:
        """`placed` is that of the part's nodes. The batches' groups count from its start."""
        _, centre, scale = placed
        bend = Bend.of(loadings, modes.of(part), self.signs) if self.signs.any() else None
        p, q, count = self.p, self.q, len(centre)
        size = max(1, _CACHED_NUMBERS // (nodes * (totals_width(p, order) + p + q)))
        digits = np.ascontiguousarray(sobol_digits(q, skipped + nodes)[:, skipped:])
        rule, memory = (normal_quantiles(), digits), aligned_slabs(q, 2)
        log_volume = np.log(np.diagonal(scale, axis1=1, axis2=2)).sum(axis=1)
        for start in range(0, count, size):
            own, n = slice(start, start + size), min(size, count - start)
            u, points, weights = np.empty((n, q, nodes)), np.empty((n, p, nodes)), np.empty((n, 1, nodes))
            normal, halves, top = np.empty((n, 2)), np.empty((n, 2)), np.empty(n)
            shifts = self.shifts[part][own]
            place_nodes(*rule, shifts, centre[own], scale[own], loadings, memory, u, points, weights, normal)
            if bend is not None:
                bend.apply(own, u, points, weights)
            totals = self._totals(part.start + start, points, order)
            weigh_nodes(totals, weights, top, halves)
            mass = halves.sum(axis=1)
            whole = np.log(mass / normal.sum(axis=1))
            change = np.log(halves[:, 0] / normal[:, 0]) - whole
            yield Batch(own, u, totals, weights, top + whole + log_volume[own], change, halves[:, 0] / mass)

    def _placed(self, modes: Modes, placement: Moments, part: slice) -> Placed:
        """The root of the variance at the mode, and the centre and scale of the nodes."""
        root = np.asarray(np.linalg.cholesky(modes.variance[part]), np.float64)
        centre = modes.u[part] + times(root, placement.mean[part])
        return root, centre, root @ np.linalg.cholesky(placement.variance[part])

    def values(
        self, loadings: Floats, modes: Modes, placement: Moments, nodes: int, skipped: int = 0
    ) -> tuple[Floats, Floats]:
        """The `loglik` and `loglik_change` of an `Integral`, alone, from the nodes after the first `skipped`."""

        def of_part(part: slice) -> Floats:
            batches = self._batches(loadings, modes, self._placed(modes, placement, part), nodes, VALUE, part, skipped)
            return np.hstack([(batch.loglik, batch.loglik_change) for batch in batches])

        loglik, change = np.hstack(self._each_part(of_part))
        return loglik, change

    def posterior_nodes(self, loadings: Floats, modes: Modes, placement: Moments, nodes: int) -> tuple[Floats, Floats]:
        """Nodes u (groups, q, nodes), and their weights (groups, nodes)."""

        def of_part(part: slice) -> list[Batch]:
            return list(self._batches(loadings, modes, self._placed(modes, placement, part), nodes, VALUE, part))

        batches = [batch for part in self._each_part(of_part) for batch in part]
        return np.concatenate([each.nodes for each in batches]), np.concatenate(
            [each.weights[:, 0] for each in batches]
        )

    def integrate(
        self, loadings: Floats, free: Ints, modes: Modes, placement: Moments, nodes: int, order: int = INFORMATION
    ) -> Integral:
        """The derivatives are in the entries `free` (free, 2) of the loadings."""
        parts = self._each_part(partial(self._integrate, loadings, free, modes, placement, nodes, order))
        *by_group, information, posteriors, placements = zip(*parts, strict=True)
        loglik, loglik_change, score, score_change = map(np.concatenate, by_group)
        found, placed = (Moments(*map(np.concatenate, zip(*each, strict=True))) for each in (posteriors, placements))
        return Integral(loglik, loglik_change, score, score_change, np.sum(information, axis=0), found, placed)

    def _integrate(
        self, loadings: Floats, free: Ints, every: Modes, placement: Moments, nodes: int, order: int, part: slice
    ) -> Integral:
        p, q, factor, modes = self.p, self.q, loadings[:, 1:], every.of(part)
        placed = self._placed(every, placement, part)
        root = placed[0]
        count, pull, (rows, columns, places) = len(root), modes.information @ factor, triangle(q + 1)
        moments, halves = np.empty((count, totals_width(p, order), len(rows))), np.empty((count, 2, len(free)))
        by_group, squares = np.empty((4, count)), np.zeros((len(free), len(free)))
        memory, weights = aligned_slabs(len(free) + 1, 8), self.weights[part]
        for batch in self._batches(loadings, every, placed, nodes, order, part):
            own, n = batch.groups, len(batch.nodes)
            products, scores = np.empty((n, len(rows), nodes)), np.empty((n, len(free), nodes))
            at_mode = modes.u[own], modes.score[own], pull[own], modes.variance[own]
            node_scores(
                batch.totals,
                batch.nodes,
                batch.weights,
                *at_mode,
                loadings,
                free,
                memory,
                products,
                scores,
                halves[own],
            )
            batch.totals[:, 0] = 1.0
            np.matmul(batch.totals, transposed(products), out=moments[own])
            by_group[:, own] = batch.loglik, batch.loglik_change, batch.first_share, (batch.weights**2).sum(axis=(1, 2))
            if order == INFORMATION:
                squares += np.tensordot(weights[own], scores @ transposed(scores), 1)
        loglik, loglik_change, first_share, concentration = by_group
        score = halves.sum(axis=1)
        score_change, spread = halves[:, 0] / first_share[:, None] - score, squares - score.T * weights @ score
        score -= np.pad(pull @ modes.variance, ((0, 0), (0, 0), (1, 0)))[:, free[:, 0], free[:, 1]]  # tr B

        # Stein's identity measures the rule's error in the moments of d, exactly so if the likelihood is Gaussian.
        second, with_score = moments[:, 0, places], moments[:, 1 : 1 + p, places[0]]
        stein = modes.variance @ (factor.T @ with_score - modes.u[..., None] * second[:, :1] - second[:, 1:])
        error = np.zeros_like(second)
        error[:, 1:, 0] = error[:, 0, 1:] = stein[..., 0]
        error[:, 1:, 1:] = modes.variance + (stein[..., 1:] + transposed(stein[..., 1:])) / 2
        second += error
        information = squares
        if order == INFORMATION:
            with_score += np.concatenate([modes.score[..., None], -pull], axis=2) @ error
            lower = modes.information[:, triangle(p)[0], triangle(p)[1]]
            with_information = moments[:, 1 + p :] + lower[..., None] * error[:, None, rows, columns]
            information, size = -spread, max(1, _CACHED_NUMBERS // (2 * (p * (q + 1)) ** 2))
            for own in (slice(start, start + size) for start in range(0, count, size)):
                sums = (each[own] * weights[own, None, None] for each in (second, with_score, with_information))
                information += _expected_information(factor, free, modes.of(own), weights[own], *sums)

        inverse, mean = np.linalg.inv(root), second[:, 1:, 0]
        variance = inverse @ (second[:, 1:, 1:] - mean[..., None] * mean[:, None]) @ transposed(inverse)
        posterior, old = Moments(times(inverse, mean), variance), Moments(*(each[part] for each in placement))
        moved = _towards(old, posterior, 1 / (1 + 2 * q * concentration))
        return Integral(loglik, loglik_change, score, score_change, information, posterior, moved)


def _towards(old: Moments, found: Moments, trust: Floats) -> Moments:
    """Move the nodes towards the posterior's moments, the further the more nodes shared the weight."""
    values, vectors = np.linalg.eigh(found.variance)
    shape = (vectors * values.clip(*_SHAPES)[:, None]) @ transposed(vectors)
    return Moments(
        old.mean + trust[:, None] * (found.mean.clip(-_MOST_SHIFT, _MOST_SHIFT) - old.mean),
        old.variance + trust[:, None, None] * (shape - old.variance),
    )


@lru_cache(maxsize=8)
def _square_places(p: int, q: int) -> Ints:
    """From the packed moments of H against (1, d)(1, d)' to a square matrix."""
    of_information, of_nodes = triangle(p)[2], triangle(q + 1)[2]
    places = of_information[:, None, :, None] * len(triangle(q + 1)[0]) + of_nodes[None, :, None, :]
    return places.reshape(p * (q + 1), -1)


def _expected_information(
    factor: Floats,
    free: Ints,
    modes: Modes,
    weights: Floats,
    second: Floats,
    with_score: Floats,
    with_information: Floats,
) -> Floats:
    """The first term of Louis's identity, from the weighted moments of 1, s and H against (1, d).

    As an entry of the loadings moves, the nodes move by `flow` (1, d), as they would if the likelihood were Gaussian,
    and the coefficients by `jacobian` (1, d).
    """
    (p, q), (r, c), count, n = factor.shape, free.T, len(second), len(free)
    pull = (modes.information @ factor)[:, r]
    steered, column = pull @ modes.variance, np.pad(modes.variance, ((0, 0), (1, 0), (0, 0)))[:, c]
    at_mode, varying = np.pad(modes.u, ((0, 0), (1, 0)), constant_values=1)[:, c], np.flatnonzero(c)
    flow = np.zeros((count, n, q, q + 1))
    flow[..., 0] = modes.score[:, r, None] * column - steered * at_mode[..., None]
    flow[:, varying, :, 1:] = column[:, varying, :, None] * (-0.5 * pull[:, varying, None, :])
    flow[:, varying, :, c[varying]] -= 0.5 * steered[:, varying].swapaxes(0, 1)
    jacobian = factor @ flow
    jacobian[:, np.arange(n), r, 0] += at_mode
    jacobian[:, varying, r[varying], c[varying]] += 1
    jacobian = jacobian.reshape(count, n, -1)
    curvature = with_information.reshape(count, -1).take(_square_places(p, q), axis=1)
    stacked = flow.reshape(count, n * q, q + 1)
    partner = (stacked @ second).reshape(flow.shape)
    partner[..., 1:] += transposed(flow[..., 1:]) * weights[:, None, None, None]
    total = jacobian @ curvature @ transposed(jacobian)
    total += partner.reshape(count, n, -1) @ transposed(flow.reshape(count, n, -1))
    cross = np.pad((stacked @ transposed(with_score)).sum(axis=0).reshape(n, q, p), ((0, 0), (1, 0), (0, 0)))[:, c, r]
    return np.asarray(total.sum(axis=0) - cross - cross.T)
