"""Weights and the CR2 sandwich for a likelihood that is a sum over groups, as with random terms or latent classes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from clogit.arrays import Codes, Floats
from clogit.engine.kernels.cluster_terms import Terms, factorise
from clogit.errors import DataError
from clogit.inference.clustered import ClusterVariance
from clogit.inference.sandwich import sandwich_of
from clogit.io.labels import code_values
from clogit.sample.sample import Sample
from clogit.sample.weights import SAME_WEIGHT, Clusters
from clogit.threads import SERIAL_BLAS

_UNINFORMED = 1e-8  # of the observed information: a working information below it is 0, as at a variance of 0


class GroupSampling(NamedTuple):
    """How the groups were drawn.

    Attributes:
        weights: (groups,) the multipliers of their log-likelihoods, near 1 on average. All are 1 without `survey=`.
        clusters: Its `of_stratum` is each group's cluster. None if the variance is the model's own.
    """

    weights: Floats
    clusters: Clusters | None


def group_sampling(sample: Sample, group_of_stratum: Codes, groups: int) -> GroupSampling:
    """Refuses a group that straddles clusters, or has several weights. An unfitted stratum has the group -1."""
    options, clusters, weights = sample.options, sample.clusters, np.ones(groups)
    if options.clusters_on_groups:
        return GroupSampling(weights, Clusters(np.arange(groups, dtype=np.int32), np.zeros(groups, np.int32)))
    if clusters is None:
        return GroupSampling(weights, None)
    stratum, labels = sample.problem.strata.of_row, sample.screened.labels
    rows = np.flatnonzero(sample.problem.strata.informative_rows() & (group_of_stratum[stratum] >= 0))
    group = group_of_stratum[stratum[rows]]

    def of_groups(by_row: Floats | Codes, fault: str, remedy: str) -> Floats:
        values = np.zeros(groups)
        values[group] = by_row
        if (differs := np.abs(by_row - values[group]) > SAME_WEIGHT * by_row).any():
            where = labels.describe(rows[differs.argmax()])
            raise DataError(f"{fault} the group of {options.group} that has the stratum with {where}. {remedy}")
        return values

    option = "cluster" if options.survey is None else "psu" if "psu" in options.weighting else "design_strata"
    cluster = of_groups(
        clusters.of_stratum[stratum[rows]] if clusters.of_row is None else clusters.of_row[rows],
        f"{options.title(option)} splits",
        f"A group's strata share its coefficients, so give a column that holds whole groups, such as {options.group}.",
    ).astype(np.int32)
    if options.survey is None:
        cluster, count = code_values(cluster)
        if count < 2:
            raise DataError(f"{options.title('cluster')} has only one cluster that holds a fitted group. It needs 2.")
        return GroupSampling(weights, Clusters(cluster, np.zeros(count, np.int32)))
    assert sample.problem.stratum_weights is not None
    weights = of_groups(
        sample.problem.stratum_weights[stratum[rows]],
        f"{options.title('survey_weights')} varies within",
        "With random terms a weight belongs to a whole group, so give all its rows the same weight.",
    )
    return GroupSampling(weights, Clusters(cluster, clusters.design_stratum, is_sampled=True))


def group_sandwich(
    sampling: GroupSampling, scores: Floats, information: Floats, covariance: Floats, threads: int
) -> ClusterVariance:
    """The variance of all the parameters. Its `in_terms_of` gives that of functions of them.

    Args:
        sampling: It must have clusters.
        scores: (groups, k) the derivatives of each group's integrated log-likelihood, without its weight.
        information: (groups, k, k) a working model of each score's variance, likewise. It must be positive
            semi-definite, which a group's observed information is not. It sets only CR2's adjustment and the degrees
            of freedom, so a rough one serves, and its scale does not matter.
        covariance: (k, k) the inverse of the observed information of the weighted log-likelihood.
        threads: As in `clogit.fit`.
    """
    weights, clusters = sampling
    assert clusters is not None
    count = len(clusters.design_stratum)

    def by_cluster(values: Floats, power: int) -> Floats:
        sums = np.zeros((count, *values.shape[1:]))
        np.add.at(sums, clusters.of_stratum, (values.T * weights**power).T)
        return sums

    with SERIAL_BLAS:
        root = cholesky(covariance, lower=True)
        values, axes = np.linalg.eigh(root.T @ np.tensordot(weights, information, 1) @ root)
        uninformed = solve_triangular(root, axes[:, values < _UNINFORMED], trans="T", lower=True)
        information = information + uninformed @ uninformed.T / len(weights)
        shares = by_cluster(information, 1)
        total = shares.sum(axis=0)
        inverse = root @ np.linalg.inv(root.T @ total @ root) @ root.T
        # CR2 works on scores that have the true influences under the working information. Those are centred, since
        # REML and the search's last step leave them a sum that is not 0.
        influences = by_cluster(scores, 1) @ covariance
        working_scores = influences @ total - shares @ influences.sum(axis=0)
    working = _as_terms(by_cluster(information, 2)) if clusters.is_sampled else None
    sizes = np.bincount(clusters.design_stratum)
    return ClusterVariance(
        sandwich_of(working_scores, _as_terms(shares), working, sizes, inverse, threads), None, sizes
    )


def _as_terms(matrices: Floats) -> Terms:
    """Overwrites the `matrices`."""
    count, k, _ = matrices.shape
    terms = Terms(np.arange(count + 1) * k, matrices.reshape(-1, k), np.empty(count * k))
    factorise(terms.start[:-1], terms.x, terms.weight, np.empty((k + 1, k)))
    return terms
