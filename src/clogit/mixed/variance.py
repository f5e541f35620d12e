"""The variance of a mixed fit's parameters and of its means, with their reference distributions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.inference.clustered import ClusterVariance
from clogit.inference.group_sandwich import GroupSampling, group_sandwich
from clogit.inference.variance import Test, Variance, f_test
from clogit.mixed.identification import EXPLAINED
from clogit.mixed.maximum import Maximum
from clogit.solve.linalg import in_beta


class MixedVariance(Variance):
    """What is learnt by comparing groups has t with `df`, the groups less one. The rest is normal.

    Attributes:
        is_between: For each of the solver's coordinates, whether it is learnt so.
        is_correlated: Whether covariances were estimated, which costs a joint test degrees of freedom.
    """

    def __init__(self, identified: Floats, basis: Floats | None, groups: int, is_between: Bools, is_correlated: bool):
        super().__init__(identified, basis, groups - 1)
        self.is_between, self.is_correlated = is_between, is_correlated

    def degrees_of_freedom(self, weights: Floats) -> Floats:
        return np.where(self._on_theta(weights)[:, self.is_between].any(axis=1), self.df, np.inf)

    def refer(self, statistic: float, rows: Floats) -> Test:
        """Hotelling's T-squared, in as many dimensions as the hypothesis has among correlated means."""
        m, scaled = len(rows), rows * np.sqrt(self.identified.diagonal())
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True)
        between = int((np.linalg.svd(scaled[:, self.is_between], compute_uv=False) > 1e-8).sum())  # above rounding
        if not between:
            return f_test(statistic, m, statistic / m, math.inf)
        df = self.df - (between - 1) * self.is_correlated
        return f_test(statistic, m, statistic * df / (self.df * m), df) if df > 0 else self.no_test(m)


def variance_of_parameters(maximum: Maximum, sampling: GroupSampling, is_correlated: bool, threads: int) -> Variance:
    if sampling.clusters is not None:
        return group_sandwich(sampling, maximum.scores, _expected_information(maximum), maximum.covariance, threads)
    is_between = np.ones(len(maximum.free), np.bool_)
    (groups, p), q = maximum.modes.score.shape, maximum.modes.u.shape[1]
    is_between[q:p] = _is_between_groups(maximum.modes.information, q)
    return MixedVariance(maximum.covariance, None, groups, is_between, is_correlated)


def with_kenward_roger(maximum: Maximum, blocks: Sequence[Sequence[int]]) -> Maximum:
    """Add to the means' covariance what comes from estimating the groups' weights (Kenward and Roger, 1997).

    Each group's likelihood is taken as its quadratic at the mode. The addition is 0 if all groups inform alike.
    """
    each = maximum.modes.mean_information(maximum.loadings[:, 1:])
    (groups, p, _), q = each.shape, maximum.modes.u.shape[1]
    pulls = np.linalg.solve(each.sum(axis=0), each[:, :, :q])  # of each group's random effects on the means
    residual = -np.einsum("gki,hkj->ghij", each[:, :, :q], pulls)  # the blocks of REML's projection
    residual[range(groups), range(groups)] += each[:, :q, :q]
    pairs = [(i, j) for block in blocks for i in block for j in block if i >= j]
    slopes = np.zeros((len(pairs), q, q))  # of the groups' covariance, in each of its free entries
    for slope, (i, j) in zip(slopes, pairs, strict=True):
        slope[i, j] = slope[j, i] = 1 / math.sqrt(each[:, i, i].sum() * each[:, j, j].sum())
    information = (
        np.einsum("aij,jkil,bkl->ab", slopes, np.tensordot(residual, residual, ((0, 1), (0, 1))), slopes, optimize=True)
        / 2
    )
    spread = np.einsum("ab,aij,bkl->ijkl", np.linalg.pinv(information, hermitian=True), slopes, slopes, optimize=True)
    middle = np.tensordot(residual, spread, ((2, 3), (1, 2)))
    covariance = maximum.covariance.copy()
    covariance[:p, :p] += 2 * np.einsum("gmi,ghil,hnl->mn", pulls, middle, pulls, optimize=True)
    return maximum._replace(covariance=covariance)


def variance_of_means(of_parameters: Variance, gradients: Floats, columns: Ints, width: int) -> Variance:
    """`gradients` are those of the means of the design's `columns`, of which it has `width` in all."""
    basis = np.eye(width)[:, columns]
    if isinstance(of_parameters, ClusterVariance):
        return of_parameters.in_terms_of(basis @ gradients)
    assert isinstance(of_parameters, MixedVariance)
    covariance, groups = in_beta(of_parameters.identified, gradients), int(of_parameters.df) + 1
    is_between = of_parameters.is_between[: len(columns)]
    return MixedVariance(covariance, basis, groups, is_between, of_parameters.is_correlated)


def _is_between_groups(information: Floats, q: int) -> Bools:
    """For each fixed column, whether it is a combination of the random ones within each group, as `dose:sex` is."""
    total = information.sum(axis=0).diagonal()
    scaled = information / np.sqrt(np.outer(total, total))
    with_random = scaled[:, :q, q:]
    explained = with_random * (np.linalg.pinv(scaled[:, :q, :q], hermitian=True) @ with_random)
    return np.asarray(explained.sum(axis=(0, 1)) > 1 - EXPLAINED)


def _expected_information(maximum: Maximum) -> Floats:
    """(groups, parameters, parameters) if each group's likelihood were its quadratic at the mode.

    With W its information on the means, that on the covariance S is tr(W dS W dS) / 2, and there is none between them.
    """
    factor, (r, c) = maximum.loadings[:, 1:], maximum.free[len(maximum.loadings) :].T
    of_means = maximum.modes.mean_information(factor)
    (groups, p, _), pull = of_means.shape, of_means @ factor
    crossed, information = pull[:, r[:, None], c - 1], np.zeros((groups, len(maximum.free), len(maximum.free)))
    information[:, :p, :p] = of_means
    information[:, p:, p:] = of_means[:, r[:, None], r] * (factor.T @ pull)[:, c[:, None] - 1, c - 1]
    information[:, p:, p:] += crossed * crossed.swapaxes(1, 2)
    return information
