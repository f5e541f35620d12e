"""The small-sample sandwich, CR2 (Bell and McCaffrey, 2002), and each contrast's degrees of freedom.

Equations (20) and (21), in the solver's coordinates. C is the inverse of the whole information.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.by_cluster import as_terms, each_run, matrices, run_of
from clogit.engine.kernels.cluster_terms import SERIES_LEVERAGE, Terms, adjust_by_series
from clogit.engine.kernels.lanes import LANES
from clogit.threads import SERIAL_BLAS

# A cluster with this share of a direction's information is alone there: the rest is rounding error.
_ALONE = 1 - 1e-8
_NO_SHARE = 1e-16  # of a column's information: the square of what rounding leaves of a constant, with room to spare
# Equation (21) gives a rare exposure one degree of freedom too many. That takes a test at 5% past 7.5% where the
# clusters that inform it outnumber its contrasts by this or less.
_SPARE_CLUSTERS = 2
_ALONG = 1e-6  # the cosine from which a contrast has a part along such a direction, well above that error


class Informing(NamedTuple):
    """Which clusters inform which columns.

    Attributes:
        counts: (p,) the clusters that inform each column.
        varies: (clusters, p) a row for each cluster that informs a column which at most p + 2 do.
    """

    counts: Ints
    varies: Bools

    @classmethod
    def of(cls, counts: Ints, varies: Bools) -> Informing:
        return cls(counts, varies[varies[:, counts <= len(counts) + _SPARE_CLUSTERS].any(axis=1)])

    @classmethod
    def joined(cls, parts: Sequence[Informing]) -> Informing:
        return cls.of(np.sum([part.counts for part in parts], axis=0), np.concatenate([part.varies for part in parts]))

    def most_df(self, columns: Bools, contrasts: int) -> Floats:
        """For each row of `columns`. Scores add up to 0, so the n clusters that inform them show n - 1 free values."""
        few = contrasts + _SPARE_CLUSTERS
        varies = self.varies[self.varies[:, self.counts <= few].any(axis=1)]
        clusters = np.count_nonzero(columns.astype(np.float32) @ varies.T.astype(np.float32), axis=1)
        return np.where((columns @ (self.counts > few)) | (clusters > few), np.inf, clusters - 1)


class Adjusted(NamedTuple):
    """Some clusters, each multiplied by its B.

    Attributes:
        meat: (p, p) the sum of t t', each times its design stratum's k / (k - 1).
        total: (p, p) the sum of `working`.
        lone: (directions, p) those that one cluster alone informs. Each has unit length under the information.
        heavy: For each cluster of high leverage, (p, rank) a root of its share of the information, less `lone`.
        informing: The clusters within whose strata each column varies.
        working: Each cluster's B V B', or those `condensed`.
        multipliers: Of the squares of `working`.
    """

    meat: Floats
    total: Floats
    lone: Floats
    heavy: Sequence[Floats]
    informing: Informing
    working: Terms
    multipliers: Floats


def adjust(
    scores: Floats, information: Terms, working: Terms | None, covariance: Floats, scales: Floats | None, threads: int
) -> Adjusted:
    """Overwrites the centred `scores`, and `working`: by default the information. `scales` are the k / (k - 1)."""
    p, changed = len(covariance), information if working is None else working
    root: Floats = cholesky(covariance, lower=True)
    negligible = _NO_SHARE / covariance.diagonal()

    def adjust_run(run: slice) -> tuple[Floats, Floats, list[tuple[Floats, Floats]], Informing]:
        z, h, v = scores[run], run_of(information, run), run_of(changed, run)
        depth = max(np.diff(h.start).max(), np.diff(v.start).max())
        varies = matrices(h, diagonal=True)[:, 0] > negligible
        informing = Informing.of(np.count_nonzero(varies, axis=0), varies)
        leverage, memory = np.empty(len(z)), np.empty((4, depth + 3, p + 1, LANES))
        adjust_by_series(h, None if working is None else v, z, covariance, memory, leverage)
        exact = [
            _adjust_exactly(z[c], run_of(h, slice(c, c + 1)), run_of(v, slice(c, c + 1)), root)
            for c in np.flatnonzero(~(leverage < SERIES_LEVERAGE)).tolist()
        ]
        return z.T @ (z if scales is None else z * scales[run, None]), (v.x.T * v.weight) @ v.x, exact, informing

    with SERIAL_BLAS:
        meats, totals, exacts, informing = zip(*each_run(information, adjust_run, threads), strict=True)
    lone = np.concatenate([np.empty((0, p)), *(axes for run in exacts for axes, _ in run)])
    heavy = [share for run in exacts for _, share in run]
    return Adjusted(
        np.sum(meats, axis=0), np.sum(totals, axis=0), lone, heavy, Informing.joined(informing), changed, np.ones(1)
    )


def _adjust_exactly(score: Floats, information: Terms, working: Terms, root: Floats) -> tuple[Floats, Floats]:
    """One cluster, by the eigenvalues of its share of the information. Returns its parts of `lone` and `heavy`."""
    whitened = information.x @ root
    span = np.linalg.qr(whitened.T)[0]
    within = whitened @ span
    leverage, axes = np.linalg.eigh((within.T * information.weight) @ within)
    axes, is_alone = span @ axes, leverage > _ALONE
    excess = np.where(is_alone, 0.0, np.where(is_alone, 1.0, 1 - leverage) ** -0.5) - 1
    for vectors in (score, working.x):
        white = vectors @ root
        vectors[:] = (white + (white @ axes * excess) @ axes.T) @ root.T
    return (root @ axes[:, is_alone]).T, (axes * np.sqrt(leverage.clip(0)))[:, ~is_alone]


def _informed_by_two(heavy: Sequence[Floats], covariance: Floats) -> Floats:
    """(directions, p) those that two clusters alone inform. Columns do not show them if they are a reference level."""
    found, largest = [np.empty((0, len(covariance)))], [np.square(share).sum(axis=0).max(initial=0) for share in heavy]
    for c, d in combinations(range(len(heavy)), 2):
        if largest[c] + largest[d] > _ALONE:
            axes, roots, _ = np.linalg.svd(np.hstack([heavy[c], heavy[d]]), full_matrices=False)
            found.append(axes[:, roots**2 > _ALONE].T)
    return np.asarray(np.concatenate(found) @ cholesky(covariance, lower=True).T)


def merged(parts: Sequence[Adjusted]) -> Adjusted:
    """The clusters of all the parts, condensed."""
    sizes = np.concatenate([np.diff(part.working.start) for part in parts])
    x, weight = (
        np.concatenate([part.working.x for part in parts]),
        np.concatenate([part.working.weight for part in parts]),
    )
    multipliers = np.concatenate([np.broadcast_to(part.multipliers, len(part.working.start) - 1) for part in parts])
    return Adjusted(
        np.sum([part.meat for part in parts], axis=0),
        np.sum([part.total for part in parts], axis=0),
        np.concatenate([part.lone for part in parts]),
        [share for part in parts for share in part.heavy],
        Informing.joined([part.informing for part in parts]),
        *condensed(Terms(np.append(0, sizes.cumsum()), x, weight), multipliers),
    )


class Sandwich:
    """The covariance, and all that the degrees of freedom of any contrast need.

    Attributes:
        covariance: (p, p).
        model_covariance: (p, p) C.
    """

    def __init__(self, adjusted: Adjusted, model_covariance: Floats, sizes: Ints, threads: int) -> None:
        """`sizes` are the design strata's numbers of clusters. The clusters are in their order."""
        clusters, self._threads, self.model_covariance = int(sizes.sum()), threads, model_covariance
        meat, self._total, self._lone, heavy, self._informing, working, multipliers = adjusted
        self._paired = _informed_by_two(heavy, model_covariance)
        self.covariance: Floats = (meat + meat.T) / 2 * ((clusters - 1) / clusters if len(sizes) > 1 else 1.0)
        # The denominator of (21) is a sum of squares: of clusters, and of design strata, each with a multiplier.
        k = sizes.astype(np.float64)
        of_cluster, of_stratum = k * (k - 2) / (k - 1) ** 2, 1 / (k - 1) ** 2
        if len(sizes) == 1:
            self._squared = [(working, multipliers * of_cluster), (as_terms(self._total), of_stratum)]
        else:
            by_stratum = working._replace(start=working.start[np.append(0, sizes.cumsum())])
            self._squared = [(working, of_cluster.repeat(sizes)), (by_stratum, of_stratum)]

    def rests_on_one_cluster(self, contrasts: Floats) -> Bools:
        """For each row, whether it has a part that only one cluster informs. No sandwich can tell its variance."""
        return self._has_part_along(self._lone, contrasts)

    def _has_part_along(self, directions: Floats, contrasts: Floats) -> Bools:
        if not len(directions):
            return np.zeros(len(contrasts), np.bool_)
        lengths = np.sqrt(((contrasts @ self.model_covariance) * contrasts).sum(axis=1))
        return np.asarray((np.abs(directions @ contrasts.T) > _ALONG * lengths).any(axis=0))

    def df(self, contrasts: Floats) -> Floats:
        """Satterthwaite's degrees of freedom for each row."""
        total = ((contrasts @ self._total) * contrasts).sum(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):  # a row of zeros has none
            df = total**2 / self._sum_of_squares(contrasts, jointly=False)
        df = np.where(self._has_part_along(self._paired, contrasts), np.minimum(df, 1), df)
        return np.where(
            self.rests_on_one_cluster(contrasts), np.nan, np.minimum(df, self._informing.most_df(contrasts != 0, 1))
        )

    def df_in_planes(self, firsts: Floats, second: Floats) -> Callable[[Floats, Floats], Floats]:
        """`df` of a firsts[j] + b second, as a function of a and b, neither 0, that no longer reads the clusters.

        Each cluster's matrix is reduced to its three values in a plane. The vectors should be of like variance.
        """
        m, contrasts = len(firsts), np.vstack([firsts, firsts + second, second])

        def in_planes(values: Floats) -> Floats:
            """From (..., contrasts) quadratic forms to (3, ..., m) the factors of a^2, ab and b^2."""
            first, both, last = values[..., :m], values[..., m:-1], values[..., -1:]
            return np.array(np.broadcast_arrays(first, both - first - last, last))

        def add_run(terms: Terms, multipliers: Floats, run: slice) -> Floats:
            part = run_of(terms, run)
            q = in_planes(matrices(part._replace(x=part.x @ contrasts.T), diagonal=True)[:, 0])
            return np.asarray(np.einsum("icm,jcm->ijm", q * multipliers[run, None], q))

        squares = self._over_runs(add_run, 4 * len(contrasts))
        total = in_planes(((contrasts @ self._total) * contrasts).sum(axis=1))
        most = self._informing.most_df((firsts != 0) | (second != 0), 1)
        is_paired = self._has_part_along(self._paired, firsts) | self._has_part_along(self._paired, second[None])
        most = np.where(is_paired, np.minimum(most, 1), most)

        def df(a: Floats, b: Floats) -> Floats:
            powers = np.array([a * a, a * b, b * b])
            variance = np.einsum("i...m,im->...m", powers, total)
            return np.asarray(
                np.minimum(variance**2 / np.einsum("i...m,ijm,j...m->...m", powers, squares, powers), most)
            )

        return df

    def joint_df(self, contrasts: Floats) -> float:
        """The degrees of freedom of Hotelling's test that all the rows are 0 (Tipton and Pustejovsky, 2015)."""
        if self.rests_on_one_cluster(contrasts).any():
            return math.nan
        root, m = np.linalg.cholesky(contrasts @ self._total @ contrasts.T), len(contrasts)
        standardised = solve_triangular(root, contrasts, lower=True)
        df = m * (m + 1) / 2 / self._sum_of_squares(standardised, jointly=True).item()
        df = min(df, 1) if self._has_part_along(self._paired, contrasts).any() else df
        return min(df, self._informing.most_df(np.atleast_2d(contrasts.any(axis=0)), m).item())

    def _sum_of_squares(self, contrasts: Floats, *, jointly: bool) -> Floats:
        is_identity = contrasts.shape[0] == contrasts.shape[1] and np.array_equal(contrasts, np.eye(len(contrasts)))

        def add_run(terms: Terms, multipliers: Floats, run: slice) -> Floats:
            part = run_of(terms, run)
            q = matrices(part if is_identity else part._replace(x=part.x @ contrasts.T), diagonal=not jointly)
            if jointly:
                diagonal = q.diagonal(axis1=1, axis2=2)
                twice = 2 * np.einsum("cjk,cjk->c", q, q) - np.einsum("cj,cj->c", diagonal, diagonal)
                squares = ((twice + diagonal.sum(axis=1) ** 2) / 2)[:, None]
            else:
                squares = np.square(q[:, 0], out=q[:, 0])
            return np.asarray(multipliers[run].copy() @ squares)

        return self._over_runs(add_run, len(contrasts) ** (1 + jointly))

    def _over_runs(self, task: Callable[[Terms, Floats, slice], Floats], values_each: int) -> Floats:
        """The sum of a task on runs of the matrices that are squared, given those and a multiplier for each."""
        sums = []
        with SERIAL_BLAS:
            for terms, multipliers in self._squared:
                of_each = np.broadcast_to(multipliers, len(terms.start) - 1)
                sums += each_run(terms, partial(task, terms, of_each), self._threads, values_each)
        return np.asarray(np.sum(sums, axis=0))

    def __getstate__(self) -> dict[str, object]:
        squared = [condensed(terms, multipliers) for terms, multipliers in self._squared]
        return {**self.__dict__, "_squared": squared}


def condensed(terms: Terms, multipliers: Floats) -> tuple[Terms, Floats]:
    """At most p (p + 1) / 2 matrices whose sums of squares, for any contrasts, are those of all that were given.

    They are the principal components of the matrices, taken as vectors. This bounds the size of a fit without rows.
    """
    p = terms.x.shape[1]
    rows, columns = np.tril_indices(p)
    if len(terms.x) <= len(rows) * p:
        return terms, multipliers
    products, multipliers = np.zeros((len(rows), len(rows))), np.broadcast_to(multipliers, len(terms.start) - 1)
    # In units of each column's own spread, so that a column on a small scale keeps its digits.
    scales = np.sqrt(np.abs(np.einsum("r,rj,rj->j", terms.weight, terms.x, terms.x))).clip(np.finfo(float).tiny)

    def add_run(run: slice) -> None:
        part = run_of(terms, run)
        vectors = matrices(part._replace(x=part.x / scales))[:, rows, columns] * np.sqrt(multipliers[run, None])
        products[:] += vectors.T @ vectors

    each_run(terms, add_run, 1, p * p)
    values, components = np.linalg.eigh(products)
    lower = np.zeros((len(values), p, p))
    lower[:, rows, columns] = components.T
    weights, axes = np.linalg.eigh(lower)
    x = np.ascontiguousarray(axes.swapaxes(1, 2) * scales).reshape(-1, p)
    return Terms(np.arange(len(values) + 1) * p, x, weights.ravel()), values.clip(0)
