"""Counts that vary more than the Poisson model allows, even once each group has its own coefficients.

The Poisson likelihood takes that noise for differences between groups. Dividing it by the dispersion does not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clogit.arrays import Floats
from clogit.groups.study import GroupStudy, pearson_statistic
from clogit.mixed.maximum import Maximum
from clogit.mixed.quadrature import coefficients_at

SAME_DISPERSION = 1.03  # a factor that changes a standard error by no more than the error of integration does
_MOST_ROUNDS = 8  # each at least halves the gap to the fixed point, except in groups of a few events


def pearson_dispersion(study: GroupStudy, maximum: Maximum, signs: Floats) -> float:
    """At the posterior modes. Each stratum is weighted by its total, as it is in the variance of the score."""
    problem, options, modes = study.problem, study.plain.options, maximum.modes
    strata, own = problem.strata, coefficients_at(modes.point, signs)
    rows, is_used = strata.informative_rows(), strata.informative
    stratum = strata.of_row[rows]
    offset = np.zeros(problem.rows) if problem.offset is None else problem.offset.copy()
    for j, by_group in zip(study.columns, own.T, strict=True):
        offset[rows] += problem.columns[j][rows] * by_group[study.of_stratum[stratum]]
    no_terms = np.zeros(len(problem.columns))
    expected = options.family.expected(replace(problem, offset=offset), no_terms, options.thread_count)
    weight = strata.cases * is_used * (1.0 if problem.stratum_weights is None else problem.stratum_weights)
    # A group's coefficients use q - tr(V) degrees of freedom, as a ridge regression's do, and the means use the rest
    # of p. A stratum bears those in proportion to its total.
    shrunk, group = np.trace(modes.variance, axis1=1, axis2=2), study.of_stratum[is_used]
    of_means = (shrunk.mean() + len(study.columns) - len(signs)) / weight.sum()
    used = strata.cases[is_used] * (((len(signs) - shrunk) / np.bincount(group, weight[is_used]))[group] + of_means)
    df = weight[is_used] @ (strata.sizes[is_used] - 1 - used)
    return pearson_statistic(problem, expected, weight) / float(df) if df > 0 else math.nan


def quasi_maximum(
    study: GroupStudy, signs: Floats, maximum_under: Callable[[float], Maximum], dispersion: float
) -> tuple[Maximum, float]:
    """The maximum of the likelihood over its own dispersion, and that dispersion, from a first guess of it."""
    maximum = maximum_under(dispersion)
    for _ in range(_MOST_ROUNDS):
        found = pearson_dispersion(study, maximum, signs)
        if not found > 0 or 1 / SAME_DISPERSION < found / dispersion < SAME_DISPERSION:
            break
        maximum, dispersion = maximum_under(found), found
    return maximum, dispersion
