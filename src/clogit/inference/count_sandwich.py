"""CR2 for counts, among the rows of the Poisson regression with an intercept for each stratum.

It serves where clusters cut across strata, and for any family whose columns are sparse.
 Each cluster's residuals are multiplied by
A = (1 - hat)^(-1/2). U is as in `CountRows`, and C is the inverse of the information.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np
from scipy import sparse, special

from clogit.arrays import Floats, Ints
from clogit.engine.kernels.count_rows import CountRows, apply_fractions, bound_leverages, project, sum_by_cluster
from clogit.inference.freedom import SAMPLED_CLUSTERS, ByCluster, Freedom, chunks, own_squares, square
from clogit.inference.sandwich import ALONE
from clogit.threads import map_in_order

_POLES = 24  # give the inverse root to 1e-10
_RESIDUAL = 1e-9
_SURELY_NOT_ALONE = 0.99  # a leverage that is below `ALONE` by far more than rounding
_FEW_CONTRASTS, _MOST_PRODUCTS = 16, 1e9  # what is always summed over clusters; some seconds' work
_NEARLY_ALONE = 1 - 1e-4  # such a share adds under 2e-4 to the sum over pairs, and its own square would cost the digits
_RUN_ROWS = 20_000  # some milliseconds' work for a thread
_FEW_CLUSTERS = 256  # up to here, taking them pair by pair costs no more than the alternative's overhead
_LOSES_DIGITS = 100.0  # a square this many times the whole variance's is too large to add in and take out again

# One such fraction keeps what a cluster alone informs, and shrinks all else. A random vector keeps more than
# `_SURVIVES` of such a direction, except once in a million.
_KEEP_LONE, _FILTERS, _SURVIVES = np.array([[1e-9], [1e-9]]), 3, 1e-6


@cache
def _inverse_root() -> Floats:
    """x^(-1/2) as a sum of w / (s + x), from 1 - `ALONE` to 1 (Hale, Higham and Trefethen, 2008)."""
    least, quarter = 1 - ALONE, special.ellipk(ALONE)
    sn, cn, dn, _ = special.ellipj((np.arange(_POLES) + 0.5) * quarter / _POLES, ALONE)
    return np.array([least * (sn / cn) ** 2, 2 * quarter * math.sqrt(least) / (np.pi * _POLES) * dn / cn**2])


class CountClusters(ByCluster):
    """Between two clusters, P_cd is minus the product of their sums of A U C a: under C, and over the intercepts."""

    def __init__(self, rows: CountRows, covariance: Floats, copies: Floats | None, threads: int) -> None:
        self._rows, self._covariance, self._threads = rows, np.ascontiguousarray(covariance), threads
        self._start = rows.first_row[rows.first_cell]
        self._sizes, self.clusters, self.rows = np.diff(self._start), len(self._start) - 1, len(rows.root)
        self.copies = np.ones(self.clusters) if copies is None else copies
        by_cell = np.diff(rows.means.start)[rows.stratum] + 1
        self._most_entries = np.diff(np.append(0, by_cell.cumsum())[rows.first_cell])

    def solved(self, contrasts: Floats) -> Floats:
        """(p, contrasts) C a. The contrasts of a wide fit are mostly zeros."""
        is_sparse = contrasts.size > 100 * np.count_nonzero(contrasts)
        return np.ascontiguousarray(((sparse.csr_array(contrasts) if is_sparse else contrasts) @ self._covariance).T)

    def _projected(self, chosen: Ints, vectors: Floats) -> Floats:
        values = np.empty((self._sizes[chosen].sum(), vectors.shape[1]))
        project(self._rows, chosen, vectors, False, values)
        return values

    def _multiply(self, chosen: Ints, fractions: Floats, tolerance: float, values: Floats) -> None:
        start = np.append(0, self._sizes[chosen].cumsum())
        cuts = np.unique(np.append(np.searchsorted(start, np.arange(0, start[-1], _RUN_ROWS)), len(chosen)))

        def multiply(run: tuple[int, int]) -> None:
            part = values[start[run[0]] : start[run[1]]]
            apply_fractions(self._rows, self._covariance, chosen[run[0] : run[1]], fractions, tolerance, part)

        map_in_order(multiply, list(pairwise(cuts.tolist())), self._threads)

    def _sums(self, chosen: Ints, values: Floats) -> list[Any]:
        """For each column of `values`, the (chosen, p + strata) sums of `sum_by_cluster`."""
        p, room = len(self._covariance), self._most_entries[chosen].sum()
        start, column = np.empty(len(chosen) + 1, np.int64), np.empty(room, np.int32)
        sums, shape = np.empty((values.shape[1], room)), (len(chosen), p + len(self._rows.means.start) - 1)
        sum_by_cluster(self._rows, chosen, p, values, start, column, sums)
        return [sparse.csr_array((each[: start[-1]], column[: start[-1]].copy(), start), shape=shape) for each in sums]

    def _by_cluster(self, chosen: Ints, values: Floats) -> Floats:
        """The sums of a vector over each cluster's rows."""
        return np.asarray(np.bincount(np.arange(len(chosen)).repeat(self._sizes[chosen]), values, len(chosen)), float)

    def adjusted_scores(self, residuals: Floats) -> Any:
        """(clusters, p) U'A e, as compressed rows."""
        chosen, values = np.arange(self.clusters), residuals[:, None].copy()
        self._multiply(chosen, _inverse_root(), _RESIDUAL, values)
        return self._sums(chosen, values)[0][:, : len(self._covariance)]

    def _leverage_bounds(self) -> Floats:
        """(clusters,) no less than the largest eigenvalue of each one's block of the hat matrix."""
        bounds = np.empty(self.clusters)
        bound_leverages(self._rows, np.sqrt(self._covariance.diagonal()), bounds)
        return bounds

    def lone_directions(self) -> Floats:
        """One for each cluster that alone informs any: a random mixture, so that it shows a part along any of them."""
        chosen = np.flatnonzero(self._leverage_bounds() > _SURELY_NOT_ALONE)
        values = np.random.default_rng(0).standard_normal((self._sizes[chosen].sum(), 1))
        for filtered in range(_FILTERS):
            self._multiply(chosen, _KEEP_LONE, _RESIDUAL if filtered else _SURVIVES / 10, values)
            survives = self._by_cluster(chosen, values[:, 0] ** 2) > _SURVIVES**2
            chosen, values = chosen[survives], values[survives.repeat(self._sizes[chosen])]
        sums = self._sums(chosen, values)[0][:, : len(self._covariance)]
        directions = sums @ self._covariance
        directions /= np.sqrt(sums.multiply(directions).sum(axis=1)).reshape(-1, 1)
        return np.asarray(directions)

    def own_variances(self, contrasts: Floats) -> Floats:
        return self._information_along(self.solved(contrasts))

    def _information_along(self, vectors: Floats) -> Floats:
        """(vectors, clusters) v'H v, for the columns v of `vectors`."""
        squares = np.zeros((self.clusters, vectors.shape[1]))
        project(self._rows, np.arange(self.clusters), np.ascontiguousarray(vectors), True, squares)
        return np.ascontiguousarray(squares.T)

    def moments(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Where each cluster touches much of a large factor, even a sample of them costs p^2 for each contrast."""
        columns = np.minimum(self._most_entries, len(self._covariance)).astype(np.float64)
        products = len(contrasts) * min(self.clusters, SAMPLED_CLUSTERS) * np.mean(columns**2)
        if len(contrasts) <= _FEW_CONTRASTS or products <= _MOST_PRODUCTS:
            return super().moments(contrasts)
        runs = chunks(len(contrasts), 4 * max(self.clusters, len(self._covariance)))
        totals, squares = zip(
            *map_in_order(self._moments_in_planes, [contrasts[run] for run in runs], self._threads), strict=True
        )
        return np.concatenate(totals), np.concatenate(squares)

    def _moments_in_planes(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """P_cc exactly, and P_cd as in the model of two directions: C a, and the contrast's own columns.

        For a level of a factor, that plane holds the level and its reference, whose shares decide most of P_cd.
        """
        first, second = self.solved(contrasts), contrasts.T * self._covariance.diagonal()[:, None]
        own, other, both = map(self._information_along, (first, second, first + second))
        crossed, total = (both - own - other) / 2, own @ self.copies
        slope = (crossed @ self.copies / total)[:, None]
        rest = other - 2 * slope * crossed + slope**2 * own
        whole = rest @ self.copies
        whole[whole <= (1 - ALONE) * (other @ self.copies)] = np.inf  # the two directions are one
        between = (crossed - slope * own) / np.sqrt(total * whole)[:, None]
        shares = np.stack([own / total[:, None], between, between, rest / whole[:, None]], axis=-1)
        values, axes = np.linalg.eigh(shares.reshape(*own.shape, 2, 2))
        values[values > _NEARLY_ALONE] = 0.0
        g = np.einsum("bcik,bck->bci", axes, values / np.sqrt(1 - values) * axes[:, :, 0])
        pairs = np.square((g * self.copies[:, None]).swapaxes(1, 2) @ g).sum(axis=(1, 2))
        pairs -= np.square(np.square(g).sum(axis=2)) @ self.copies
        return total, np.square(own) @ self.copies + total**2 * pairs

    def total(self, contrasts: Floats) -> Floats:
        return contrasts @ self.solved(contrasts)

    def own_squares(self, contrasts: Floats) -> float:
        vectors = self.solved(contrasts)
        weight = np.sqrt(self.copies).repeat(self._sizes)
        return own_squares(self._start, weight, lambda some: self._projected(some, vectors), len(contrasts))

    def effort(self, m: int) -> float:
        p, cells = len(self._covariance), np.bincount(self._rows.stratum).astype(np.float64)
        columns = np.minimum(self._most_entries, p).astype(np.float64)
        entries, products = self._most_entries.sum(), columns @ columns
        if self.clusters <= _FEW_CLUSTERS:
            pairs = columns.sum() * (p + self.clusters) + cells @ cells
        else:
            pairs = 10 * (products + entries + cells @ np.minimum(cells, math.sqrt(cells.sum()))) + p**3 / 15
        return float(m * (200 * self.rows + 10 * (products + len(self._rows.x.value))) + m * m * pairs)

    def squares_between(self, hypotheses: Floats, chosen: Ints, scales: Floats, twins: Floats) -> Floats:
        (count, m, p), sizes, totals = hypotheses.shape, self._sizes[chosen], []
        for run in chunks(count, m * (sizes.sum() + self._most_entries[chosen].sum())):
            contrasts = hypotheses[run].reshape(-1, p)
            vectors = self.solved(contrasts)
            plain = self._projected(chosen, vectors) * scales.repeat(sizes)[:, None]
            adjusted, variances = plain.copy(), np.einsum("bj,jb->b", contrasts, vectors)
            self._multiply(chosen, _inverse_root(), _RESIDUAL, adjusted)
            sums = self._sums(chosen, adjusted)
            for one in (slice(first, first + m) for first in range(0, len(sums), m)):
                if len(chosen) <= _FEW_CLUSTERS:
                    totals.append(self._pair_by_pair(sums[one], twins, np.arange(len(chosen))))
                else:
                    totals.append(
                        self._by_moments(chosen, sums[one], twins, plain[:, one], adjusted[:, one], variances[one][0])
                    )
        return np.array(totals)

    def _pair_by_pair(self, sums: Sequence[Any], twins: Floats, some: Ints) -> float:
        """The sum over the pairs that have one or both of their clusters among `some`."""
        p, m, count, total = len(self._covariance), len(sums), sums[0].shape[0], 0.0
        stacked = sums[0] if m == 1 else sparse.vstack(sums, format="csr")
        is_nested = stacked.indices.max(initial=0) < p
        x = (
            sparse.csr_array((stacked.data, stacked.indices, stacked.indptr), (m * count, p))
            if is_nested
            else stacked[:, :p]
        )
        for run in chunks(len(some), m * max(p, m * count)):
            places = (some[run] + count * np.arange(m)[:, None]).ravel()
            products = x @ ((x if len(places) == m * count else x[places]) @ self._covariance).T
            if not is_nested:
                products += (stacked[:, p:] @ stacked[places][:, p:].T).toarray()
            squares = square(products.reshape(m, count, m, -1).transpose(1, 3, 0, 2))
            squares[some[run], np.arange(squares.shape[1])] *= twins[some[run]]
            total += 2 * squares.sum() - squares[some].sum()
        return total

    def _by_moments(
        self, chosen: Ints, sums: Sequence[Any], twins: Floats, plain: Floats, adjusted: Floats, variance: float
    ) -> float:
        """The sum over all pairs, from the clusters' second moments, less each cluster's product with itself."""
        pairs, selves = (
            list(combinations_with_replacement(range(len(sums)), 2)),
            np.empty((len(chosen), *[len(sums)] * 2)),
        )
        for s, t in pairs:
            gains = adjusted[:, s] * adjusted[:, t] - plain[:, s] * plain[:, t]
            selves[:, s, t] = selves[:, t, s] = self._by_cluster(chosen, gains)
        squares = square(selves)
        is_light, total = squares <= _LOSES_DIGITS * variance**2, 0.0
        if not is_light.all():
            total, sums = self._pair_by_pair(sums, twins, np.flatnonzero(~is_light)), [each[is_light] for each in sums]
        for s, t in pairs:
            left, right = (
                [sums[s]] * 2
                if s == t
                else (sparse.vstack([sums[a], sums[b]], format="csr") for a, b in ((s, t), (t, s)))
            )
            total += (2 if s == t else 1) * self._squared_norm(left, right)
        return float(total - squares[is_light] @ (1 - twins[is_light]))

    def _squared_norm(self, left: Any, right: Any) -> float:
        """Frobenius's, of the symmetric left' right, under C.

        The strata that lie in few clusters are paired through their clusters, and the others with one another.
        """
        p, covariance = len(self._covariance), self._covariance
        x = left[:, :p].T.tocsr()
        solved = (x @ right[:, :p]).toarray() @ covariance
        total = np.einsum("ij,ji->", solved, solved)
        left, right = left[:, p:], right[:, p:]
        if left.nnz:
            mixed = x @ right
            total += 2 * (mixed @ mixed.T).multiply(covariance).sum()
            is_long = np.bincount(left.indices, minlength=left.shape[1]) > math.sqrt(left.nnz)
            total += (left[:, is_long].T @ right).power(2).sum(axis=0) @ np.where(is_long, 1.0, 2.0)
            left, right = left[:, ~is_long], right[:, ~is_long]
            total += (left @ left.T).multiply(right @ right.T).sum()
        return float(total)


class CountSandwich:
    """A `Sandwich` that computes only what is asked of it."""

    def __init__(
        self, rows: CountRows, residuals: Floats, model_covariance: Floats, copies: Floats | None, threads: int
    ) -> None:
        """`rows` and their Pearson `residuals` are those of all a cluster's copies together."""
        if copies is not None:
            rows = rows._replace(root=rows.root / np.sqrt(copies).repeat(np.diff(rows.first_row[rows.first_cell])))
        self._clusters = CountClusters(rows, model_covariance, copies, threads)
        self.freedom: Freedom = self._clusters
        self.model_covariance, self.lone = model_covariance, self._clusters.lone_directions()
        self._scores = self._clusters.adjusted_scores(residuals)

    @cached_property
    def covariance(self) -> Floats:
        scores, inverse = self._scores, self.model_covariance
        if scores.shape[0] <= 2 * len(inverse):
            influences = scores @ inverse
            return np.asarray(influences.T @ influences)
        product = inverse @ ((scores.T @ scores) @ inverse)
        return np.asarray((product + product.T) / 2)

    def variances(self, contrasts: Floats) -> tuple[Floats, Floats]:
        both = np.empty((2, len(contrasts)))
        for run in chunks(len(contrasts), max(self._scores.shape)):
            vectors = self._clusters.solved(contrasts[run])
            influences = self._scores @ vectors
            both[:, run] = np.einsum("cb,cb->b", influences, influences), np.einsum("bj,jb->b", contrasts[run], vectors)
        return both[0], both[1]
