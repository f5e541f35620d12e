"""The small-sample sandwich, CR2 (Bell and McCaffrey, 2002), from each cluster's score and information H.

Equations (20) and (21). Clusters are stored in whitened (*white*) coordinates, in which the total information is the
identity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy import special
from scipy.linalg import cholesky

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.by_cluster import each_run, matrices, run_of
from clogit.engine.kernels.cluster_terms import Terms, multiply_by_series, series_memory
from clogit.engine.kernels.lanes import LANES
from clogit.inference.freedom import ByCluster, Freedom, Quartic, chunks, own_squares, square
from clogit.threads import SERIAL_BLAS, map_in_order

# A cluster with this share of a direction's information is its only source, up to rounding error.
ALONE = 1 - 1e-8
_SERIES_LEVERAGE = 0.25  # below this leverage a series needs at most 15 terms. At most 4 p clusters exceed it
_ROOT_SERIES = np.abs(special.binom(-0.5, np.arange(17)))  # the binomial series of (1 - H)^(-1/2)
_LOSES_DIGITS = 0.9  # above this eigenvalue, adding and then subtracting a cluster's own term would lose digits
_SHARES = 4  # a sum over clusters is split into this many parts for the threads, each with its own moments
_MOST_MOMENTS = 2**24
_QUARTIC_COLUMNS = 32  # a `Quartic` then takes 8 MB, and each cluster a million operations
_MOST_KEPT = 2**23  # numbers that a fit without rows stores, which take 64 MB
_LEAST_RATE = 32  # a cluster's chance of being stored is at least this multiple of its leverage

# For some clusters, (hypotheses, m, r, clusters) the x and y such that P_cd = x_c y_d'.
Factors: TypeAlias = Callable[[Ints], tuple[Floats, Floats]]


class Sandwich(Protocol):
    """A cluster-robust covariance, in the solver's coordinates.

    Attributes:
        model_covariance: (p, p) the inverse of the information.
        lone: (directions, p) the directions with all their information in one cluster, scaled to unit information.
        freedom: The sums from which any contrast's degrees of freedom are computed.
    """

    model_covariance: Floats
    lone: Floats
    freedom: Freedom

    @property
    def covariance(self) -> Floats: ...

    def variances(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """The sandwich variance and the model-based variance of each contrast."""


@dataclass
class DenseSandwich:
    """A `Sandwich` whose covariance is stored as a dense matrix."""

    covariance: Floats
    model_covariance: Floats
    lone: Floats
    freedom: Freedom

    def variances(self, contrasts: Floats) -> tuple[Floats, Floats]:
        own, model = (((contrasts @ each) * contrasts).sum(axis=1) for each in (self.covariance, self.model_covariance))
        return own, model


def _times(terms: Terms, ratios: Floats, coefficients: Floats, chosen: Ints, vectors: Floats) -> Floats:
    """(vectors, p, chosen) as `multiply_by_series` gives. `vectors` has that shape, or is (vectors, p) for all."""
    (count, p), tiles = vectors.shape[:2], -(-len(chosen) // LANES)
    lanes = np.zeros((count, p, LANES if vectors.ndim == 2 else tiles * LANES))
    lanes[:, :, : None if vectors.ndim == 2 else len(chosen)] = vectors.reshape(count, p, -1)
    depth, products = (terms.start[chosen + 1] - terms.start[chosen]).max(), np.empty((count, p, tiles, LANES))
    memory = series_memory(depth, p, count)
    multiply_by_series(terms, chosen, ratios, coefficients, lanes.reshape(count, p, -1, LANES), memory, products)
    return products.reshape(count, p, -1)[:, :, : len(chosen)]


def _diagonalise(terms: Terms) -> float:
    """Turn one cluster's terms into its eigenvectors and eigenvalues. Returns the largest."""
    span = np.linalg.qr(terms.x.T)[0]
    within = terms.x @ span
    values, axes = np.linalg.eigh((within.T * terms.weight) @ within)
    terms.x[: len(values)], terms.x[len(values) :] = (span @ axes).T, 0.0
    terms.weight[: len(values)], terms.weight[len(values) :] = values, 0.0
    return float(values[-1])


def _own_squares(terms: Terms, white: Floats) -> float:
    def rows_of(alike: Ints) -> Floats:
        firsts = terms.start[alike, None]
        return np.asarray(terms.x[(firsts + np.arange(terms.start[alike[0] + 1] - firsts[0, 0])).ravel()] @ white.T)

    with SERIAL_BLAS:
        return own_squares(terms.start, terms.weight, rows_of, len(white))


class Pairs(NamedTuple):
    """Sums over the pairs in a set of clusters. To join two sets, add their sums and their `_crossed` moments.

    Attributes:
        squares: (hypotheses,) the sum of the squares of P_cd, or (1, m, m, m, m) the sum of its outer products.
        moments: (hypotheses, m r, m r) the sum of x y', or 0 if it is not wanted.
    """

    squares: Floats
    moments: Floats


def _squares(matrices: Floats, weights: Floats, *, as_products: bool) -> Floats:
    """The weighted sum over the middle axis of (hypotheses, any, m, m), as in `Pairs.squares`."""
    if not as_products:
        return square(matrices) @ weights
    flat = matrices.reshape(len(weights), -1)
    return ((flat.T * weights) @ flat).reshape(1, *matrices.shape[2:] * 2)


def _crossed(first: Floats, second: Floats, m: int, *, as_products: bool) -> Floats:
    """`Pairs.squares` over each cluster of one set with each of another, from their moments."""
    shape = (len(first), m, first.shape[1] // m, m, first.shape[1] // m)
    first, second = first.reshape(shape), second.reshape(shape)
    if as_products:
        return np.asarray(np.einsum("bsiuj,bvjti->bstuv", first, second, optimize=True))
    return np.asarray(np.einsum("bsiuj,bujsi->b", first, second) + np.einsum("bsitj,bsjti->b", first, second))


def sum_over_pairs(
    factors: Factors,
    chosen: Ints,
    twins: Floats,
    is_direct: Bools,
    shape: tuple[int, int, int],
    threads: int,
    *,
    as_products: bool,
) -> Pairs:
    """Sum over the pairs of different `chosen` clusters. `shape` is (hypotheses, m, r). `twins` is by cluster.

    Clusters marked `is_direct` are summed pair by pair. The others are summed through their second moments, and each
    cluster's product with itself is then subtracted.
    """
    (count, m, r), direct, rest = shape, chosen[is_direct], chosen[~is_direct]
    nothing = np.zeros((1, m, m, m, m) if as_products else count)
    squares = partial(_squares, as_products=as_products)

    def by_cluster(values: Floats) -> Floats:
        return values.transpose(0, 3, 1, 2)

    def moments_of(x: Floats, y: Floats) -> Floats:
        flat = x.reshape(count, m * r, -1)
        return flat @ (flat if y is x else y.reshape(count, m * r, -1)).swapaxes(1, 2)

    of_direct = factors(direct) if len(direct) else (np.empty((count, m, r, 0)),) * 2
    partners = by_cluster(of_direct[1]).reshape(count, -1, r).swapaxes(1, 2)

    def with_direct(x: Floats, weights: Floats) -> Floats:
        products = by_cluster(x).reshape(count, -1, r) @ partners
        products = products.reshape(count, x.shape[3], m, len(direct), m).swapaxes(2, 3)
        return squares(products.reshape(count, -1, m, m), weights.ravel())

    def add_up(runs: Sequence[slice]) -> Pairs:
        total, moments = nothing.copy(), np.zeros((count, m * r, m * r))
        for run in runs:
            x, y = factors(rest[run])
            moments += moments_of(x, y)
            if m == 1:
                selves = np.einsum("bsic,btic->bcst", x, y)
            else:
                selves = np.ascontiguousarray(by_cluster(x)) @ np.ascontiguousarray(y.transpose(0, 3, 2, 1))
            total -= squares(selves, 1 - twins[rest[run]])
            if len(direct):
                total += with_direct(x, np.full((x.shape[3], len(direct)), 2.0))
        return Pairs(total, moments)

    total, moments = nothing.copy(), np.zeros(1)
    for run in chunks(len(direct), count * m * m * len(direct)):
        total += with_direct(of_direct[0][..., run], np.where(direct[run, None] == direct, twins[direct], 1.0))
    if runs := list(
        chunks(len(rest), min(16 * count * m * r, max(count * m * r, 2**15)) + count * m * m * len(direct))
    ):
        shares = map_in_order(add_up, [runs[first::_SHARES] for first in range(min(_SHARES, len(runs)))], threads)
        moments = reduce(np.add, (share.moments for share in shares))
        total += sum(share.squares for share in shares) + _crossed(moments, moments, m, as_products=as_products)
    return Pairs(total, moments + moments_of(*of_direct) if as_products else np.zeros(1))


class Shares(ByCluster):
    """The clusters' shares H of the information. With u = (1 - H)^(-1/2) a, P_cc = a'H a and P_cd = -(H u)_c'(H u)_d.

    Attributes:
        root: (p, p) the matrix that whitens a row.
        terms: Each H as a sum of rank-one terms. For a cluster of high leverage these are its eigendecomposition.
        ratios: (clusters,) the leverage tr(H), or 0 for a cluster of high leverage.
        is_heavy: (clusters,) whether an eigenvalue is near 1.
    """

    def __init__(
        self, root: Floats, terms: Terms, ratios: Floats, is_heavy: Bools, copies: Floats, threads: int
    ) -> None:
        self.root, self.terms, self.ratios, self.is_heavy, self.threads = root, terms, ratios, is_heavy, threads
        self.clusters, self.rows, self._width = len(ratios), len(terms.x), len(root)
        self.copies = copies
        # For a decomposed cluster the series has one term, so transform the eigenvalues to make that term exact.
        exact = np.flatnonzero((ratios == 0).repeat(np.diff(terms.start)))
        values, is_lone = terms.weight[exact], terms.weight[exact] > ALONE
        inverse_root = np.where(is_lone, 0.0, np.where(is_lone, 1.0, 1 - values) ** -0.5)
        self._excess, self._adjusted = (terms._replace(weight=terms.weight.copy()) for _ in range(2))
        self._excess.weight[exact], self._adjusted.weight[exact] = 2 * (inverse_root - 1), values * inverse_root
        self.lone: Floats = terms.x[exact[is_lone]] @ root.T

    @classmethod
    def of(cls, information: Terms, covariance: Floats, copies: Floats | None, threads: int) -> Shares:
        """Overwrites `information`, which is summed over each cluster's copies."""
        root, clusters = cholesky(covariance, lower=True), len(information.start) - 1
        ratios, is_heavy = np.empty(clusters), np.zeros(clusters, np.bool_)
        if copies is not None:
            information.weight[:] /= copies.repeat(np.diff(information.start))

        def whiten(run: slice) -> None:
            part = run_of(information, run)
            part.x[:] = part.x @ root
            ratios[run] = matrices(part, diagonal=True).sum(axis=(1, 2)).clip(np.finfo(float).tiny)
            for c in (run.start + np.flatnonzero(~(ratios[run] < _SERIES_LEVERAGE))).tolist():
                ratios[c], is_heavy[c] = 0.0, _diagonalise(run_of(information, slice(c, c + 1))) > _LOSES_DIGITS

        with SERIAL_BLAS:
            each_run(information, whiten, threads)
        return cls(root, information, ratios, is_heavy, np.ones(clusters) if copies is None else copies, threads)

    def __reduce__(self) -> tuple[object, ...]:
        return Shares, (self.root, self.terms, self.ratios, self.is_heavy, self.copies, self.threads)

    def adjusted(self, chosen: Ints, vectors: Floats) -> Floats:
        """(1 - H)^(-1/2) times white vectors, which are as for `_times`."""
        excess = _times(self._excess, self.ratios, _ROOT_SERIES[1:], chosen, vectors)
        return excess + vectors.reshape(*excess.shape[:2], -1)

    def meat(self, scores: Floats, scales: Floats) -> Floats:
        """(p, p) the sum of t t' of equation (20), with each t multiplied by its entry of `scales`.

        `scores` are the totals of each cluster's copies.
        """
        scales = scales / np.sqrt(self.copies)

        def add_run(run: slice) -> Floats:
            white = (scores[run] @ self.root * scales[run, None]).T
            influences = self.root @ self.adjusted(np.arange(run.start, run.stop), white[None])[0]
            return np.asarray(influences @ influences.T)

        with SERIAL_BLAS:
            runs = list(chunks(self.clusters, min(64 * len(self.root), 4096)))
            return reduce(np.add, map_in_order(add_run, runs, self.threads))

    def own_variances(self, contrasts: Floats) -> Floats:
        white, variances = (contrasts @ self.root).T, np.empty((len(contrasts), self.clusters))

        def fill(run: slice) -> None:
            part = run_of(self.terms, run)
            variances[:, run] = matrices(part._replace(x=part.x @ white), diagonal=True)[:, 0].T

        with SERIAL_BLAS:
            each_run(self.terms, fill, self.threads, len(contrasts) * (1 + self.rows // self.clusters))
        return variances

    def total(self, contrasts: Floats) -> Floats:
        white = contrasts @ self.root
        return white @ white.T

    def own_squares(self, contrasts: Floats) -> float:
        weight = self.terms.weight * np.sqrt(self.copies).repeat(np.diff(self.terms.start))
        return _own_squares(self.terms._replace(weight=weight), contrasts @ self.root)

    def _by_pairs(self, clusters: int, m: int) -> bool:
        """Whether to sum pair by pair, because second moments would be slower or too large."""
        return clusters <= self._width or (m * self._width) ** 2 > _MOST_MOMENTS

    def effort(self, m: int) -> float:
        clusters, r = self.clusters, self._width
        if self._by_pairs(clusters, m) and clusters * m * r > _MOST_MOMENTS:
            return math.inf
        products = clusters * (r / 15 + 5) if self._by_pairs(clusters, m) else r * (r / 30 + 0.2)
        return m * r * (self.rows / 3 + 5 * clusters) + m * m * clusters * products

    def _factors(self, white: Floats, scales: Floats, chosen: Ints) -> tuple[Floats, Floats]:
        x = _times(self._adjusted, self.ratios, _ROOT_SERIES, chosen, white.reshape(-1, white.shape[2]))
        x *= scales[chosen]
        x = x.reshape(*white.shape, len(chosen))
        return x, x

    def _pairs(
        self, factors: Factors, chosen: Ints, twins: Floats, shape: tuple[int, int, int], *, as_products: bool
    ) -> Pairs:
        is_direct = self.is_heavy[chosen] | self._by_pairs(len(chosen), shape[1])
        return sum_over_pairs(factors, chosen, twins, is_direct, shape, self.threads, as_products=as_products)

    def _between(self, white: Floats, chosen: Ints, scales: Floats, twins: Floats, *, as_products: bool) -> Pairs:
        """`scales` and `twins` have an entry for every cluster."""
        return self._pairs(partial(self._factors, white, scales), chosen, twins, white.shape, as_products=as_products)

    def squares_between(self, hypotheses: Floats, chosen: Ints, scales: Floats, twins: Floats) -> Floats:
        white, of_all, m, r = hypotheses @ self.root, np.zeros((2, self.clusters)), hypotheses.shape[1], self._width
        of_all[:, chosen] = scales, twins
        with SERIAL_BLAS:
            runs = chunks(len(white), max(16 * m * m * r * min(r, len(chosen)), 2**11 * m * r))
            return np.concatenate(
                [self._between(white[run], chosen, of_all[0], of_all[1], as_products=False).squares for run in runs]
            )

    def _own_matrices(self, white: Floats, run: slice) -> Floats:
        """(clusters, m, m) P_cc."""
        part = run_of(self.terms, run)
        lower = matrices(part._replace(x=part.x @ white.T))
        return lower + np.tril(lower, -1).swapaxes(1, 2)

    @property
    def is_worth_a_quartic(self) -> bool:
        return len(self.root) <= _QUARTIC_COLUMNS and self.terms.x.size > len(self.root) ** 2 * self._width**2

    def products(self) -> Pairs:
        """The sums over all pairs of clusters, including each cluster with itself, for the whitened coordinate axes."""
        axes = np.eye(len(self.root))
        with SERIAL_BLAS:
            total, moments = self._between(
                axes[None], np.arange(self.clusters), np.sqrt(self.copies), 1 - 1 / self.copies, as_products=True
            )
            for run in chunks(self.clusters, 4 * self._width**2):
                total += _squares(self._own_matrices(axes, run)[None], self.copies[run], as_products=True)
        return Pairs(total, moments)

    def condensed(self) -> Freedom:
        if self.is_worth_a_quartic:
            return Quartic(self.root, np.eye(len(self.root)), self.products().squares[0])
        return kept([self])


class SampledShares(Shares):
    """A survey's PSUs, which have working variances V and lie in design strata. P_cd is as equation (21) writes it."""

    def __init__(self, shares: Shares, working: Terms, sizes: Ints) -> None:
        """`working` is whitened. The clusters are sorted by design stratum, and `sizes` counts the clusters in each."""
        super().__init__(shares.root, shares.terms, shares.ratios, shares.is_heavy, shares.copies, shares.threads)
        self._working, self._sizes, self._width = working, sizes, 4 * len(self.root)
        self._design_stratum, self._no_series = np.arange(len(sizes)).repeat(sizes), np.zeros(self.clusters)
        self.scales = np.sqrt((1 - 1 / self.clusters) * sizes / (sizes - 1)).repeat(sizes)
        self._mean_share, self._mean_working = self._means(self.terms), self._means(working)
        self._whole_working = np.tensordot(sizes, self._mean_working, 1)

    def __reduce__(self) -> tuple[object, ...]:
        shares = Shares(self.root, self.terms, self.ratios, self.is_heavy, self.copies, self.threads)
        return SampledShares, (shares, self._working, self._sizes)

    def _means(self, terms: Terms) -> Floats:
        lower = matrices(terms._replace(start=terms.start[np.append(0, self._sizes.cumsum())]))
        return np.asarray((lower + np.tril(lower, -1).swapaxes(1, 2)) / self._sizes[:, None, None])

    def _parts(self, white: Floats, scales: Floats, chosen: Ints) -> tuple[Floats, Floats]:
        """The factors of P_cd within a design stratum. Between design strata, only their first halves apply."""
        u = self.adjusted(chosen, white.reshape(-1, white.shape[2])) * (self.scales[chosen] * scales[chosen])
        h = self._design_stratum[chosen]

        def times_mean(means: Floats) -> Floats:
            if h[0] == h[-1]:
                return np.asarray(means[h[0]] @ u)
            runs = chunks(len(h), means[0].size)
            return np.concatenate([(means[h[run]] @ np.ascontiguousarray(u[..., run].T)).T for run in runs], axis=2)

        hu, vu = (_times(terms, self._no_series, _ROOT_SERIES, chosen, u) for terms in (self.terms, self._working))
        du, eu, k = hu - times_mean(self._mean_share), vu - times_mean(self._mean_working), self._sizes[h]
        x = np.concatenate([du, eu, u, vu], axis=1)
        y = np.concatenate([self._whole_working @ du - eu, -du, -eu / k, -u / k], axis=1)
        return x.reshape(*white.shape[:2], -1, len(h)), y.reshape(*white.shape[:2], -1, len(h))

    def _between(self, white: Floats, chosen: Ints, scales: Floats, twins: Floats, *, as_products: bool) -> Pairs:
        (count, m, p), within = white.shape, partial(self._parts, white, scales)

        def across(some: Ints) -> tuple[Floats, Floats]:
            x, y = within(some)
            return x[:, :, : 2 * p], y[:, :, : 2 * p]

        def summed(factors: Factors, r: int, some: Ints) -> Floats:
            return self._pairs(factors, some, twins, (count, m, r), as_products=as_products).squares

        groups = np.split(chosen, np.flatnonzero(np.diff(self._design_stratum[chosen])) + 1)
        if len(groups) == 1:
            return Pairs(summed(within, 4 * p, chosen), np.zeros(1))
        changes = (summed(within, 4 * p, some) - summed(across, 2 * p, some) for some in groups if len(some) > 1)
        return Pairs(sum(changes, summed(across, 2 * p, chosen)), np.zeros(1))

    def _own(self, white: Floats, run: slice) -> Floats:
        """(hypotheses, clusters, m, m) P_cc."""
        (x, y), p = self._parts(white, np.ones(self.clusters), np.arange(run.start, run.stop)), len(self.root)
        y[:, :, 2 * p : 3 * p] += x[:, :, 3 * p :]
        return np.ascontiguousarray(x.transpose(0, 3, 1, 2)) @ np.ascontiguousarray(y.transpose(0, 3, 2, 1))

    def _own_matrices(self, white: Floats, run: slice) -> Floats:
        return np.asarray(self._own(white[None], run)[0])

    def _over_runs(self, white: Floats, summary: Callable[[Floats], Floats]) -> list[Floats]:
        runs = list(chunks(self.clusters, 64 * white.size))
        with SERIAL_BLAS:
            return map_in_order(lambda run: summary(self._own(white, run)), runs, self.threads)

    def own_variances(self, contrasts: Floats) -> Floats:
        return np.concatenate(self._over_runs((contrasts @ self.root)[:, None], lambda own: own[:, :, 0, 0]), axis=1)

    def condensed(self) -> Freedom:
        if not self.is_worth_a_quartic:
            return self
        return Quartic(self.root, self._white_total(np.eye(len(self.root))), self.products().squares[0])

    def _white_total(self, white: Floats) -> Floats:
        return reduce(np.add, self._over_runs(white[None], lambda own: own[0].sum(axis=0)))

    def total(self, contrasts: Floats) -> Floats:
        return self._white_total(contrasts @ self.root)

    def own_squares(self, contrasts: Floats) -> float:
        return float(np.sum(self._over_runs((contrasts @ self.root)[None], lambda own: square(own).sum())))


def kept(parts: Sequence[Shares]) -> Shares:
    """The clusters that a fit without rows stores. If they are too large, a sample is drawn by leverage.

    A sampled cluster is weighted by one over its chance. A cluster with 1/32 of any contrast's variance is always
    stored, so small degrees of freedom stay nearly exact. Large degrees of freedom need not be exact.
    """
    sizes = np.concatenate([np.diff(part.terms.start) for part in parts])
    fields = ((*part.terms[1:], part.ratios, part.is_heavy, part.copies) for part in parts)
    x, weight, ratios, is_heavy, copies = map(np.concatenate, zip(*fields, strict=True))
    if x.shape[1] > _QUARTIC_COLUMNS and x.size > _MOST_KEPT:
        rate = max(_LEAST_RATE, _MOST_KEPT / (x.shape[1] ** 2 * sizes.mean()))  # all leverages add up to p
        chances = np.where(ratios > 0, np.minimum(1.0, rate * ratios * copies), 1.0)
        is_kept = np.diff(np.floor(np.append(0.5, 0.5 + np.cumsum(chances)))) > 0
        x, weight = x[is_kept.repeat(sizes)], weight[is_kept.repeat(sizes)]
        sizes, ratios, is_heavy, copies = (each[is_kept] for each in (sizes, ratios, is_heavy, copies / chances))
    return Shares(parts[0].root, Terms(np.append(0, sizes.cumsum()), x, weight), ratios, is_heavy, copies, 1)


class Summed(NamedTuple):
    """The sums over one part of the clusters of a distributed fit.

    Attributes:
        meat: As `Shares.meat` gives.
        lone: As in `Sandwich`.
        root: As in `Shares`.
        clusters: The clusters themselves while they are few, and then their `Shares.products`.
    """

    meat: Floats
    lone: Floats
    root: Floats
    clusters: Shares | Pairs

    @classmethod
    def of(cls, scores: Floats, information: Terms, covariance: Floats, copies: Floats | None = None) -> Summed:
        """Overwrites `information`."""
        shares = Shares.of(information, covariance, copies, 1)
        return cls.joined([cls(shares.meat(scores, np.ones(len(scores))), shares.lone, shares.root, shares)])

    @classmethod
    def joined(cls, parts: Sequence[Summed]) -> Summed:
        root, sums = parts[0].root, [part.clusters for part in parts if isinstance(part.clusters, Pairs)]
        meat, lone = reduce(np.add, (part.meat for part in parts)), np.concatenate([part.lone for part in parts])
        if few := [part.clusters for part in parts if isinstance(part.clusters, Shares)]:
            shares = kept(few)
            if not (sums or shares.is_worth_a_quartic):
                return cls(meat, lone, root, shares)
            sums.append(shares.products())

        def added(a: Pairs, b: Pairs) -> Pairs:
            crossed = _crossed(a.moments, b.moments, len(root), as_products=True)
            return Pairs(a.squares + b.squares + 2 * crossed, a.moments + b.moments)

        return cls(meat, lone, root, reduce(added, sums))

    def sandwich(self, covariance: Floats) -> Sandwich:
        held, total = self.clusters, np.eye(len(covariance))
        freedom = held if isinstance(held, Shares) else Quartic(self.root, total, held.squares[0])
        return DenseSandwich(self.meat, covariance, self.lone, freedom)


def sandwich_of(
    scores: Floats,
    information: Terms,
    working: Terms | None,
    sizes: Ints,
    covariance: Floats,
    threads: int,
    copies: Floats | None = None,
) -> Sandwich:
    """Overwrites its inputs. A survey has `working` variances, and design strata of these `sizes`."""
    shares, scales = Shares.of(information, covariance, copies, threads), np.ones(len(scores))
    if working is not None:
        shares = SampledShares(shares, working._replace(x=working.x @ shares.root), sizes)
        scores -= (np.add.reduceat(scores, sizes.cumsum() - sizes) / sizes[:, None]).repeat(sizes, axis=0)
        scales = shares.scales
    return DenseSandwich(shares.meat(scores, scales), covariance, shares.lone, shares)
