"""How much more counts vary than the Poisson model allows, once each group has its own coefficients."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from clogit.arrays import Floats
from clogit.groups.study import GroupStudy
from clogit.mixed.maximum import Maximum
from clogit.mixed.quadrature import coefficients_at


def pearson_dispersion(study: GroupStudy, maximum: Maximum, signs: Floats) -> float:
    """At the posterior modes. A group's coefficients use q - tr(V) degrees of freedom, as a ridge regression's do."""
    problem, options, modes = study.problem, study.plain.options, maximum.modes
    strata, own = problem.strata, coefficients_at(modes.point, signs)
    rows = strata.informative_rows()
    stratum = strata.of_row[rows]
    offset = np.zeros(problem.rows) if problem.offset is None else problem.offset.copy()
    for j, by_group in zip(study.columns, own.T, strict=True):
        offset[rows] += problem.columns[j][rows] * by_group[study.of_stratum[stratum]]
    no_terms = np.zeros(len(problem.columns))
    expected = options.family.expected(replace(problem, offset=offset), no_terms, options.thread_count)[rows]
    copies = np.ones(len(strata.sizes)) if problem.stratum_weights is None else problem.stratum_weights
    squares = (problem.response.y[rows] - expected) ** 2 / np.maximum(expected, np.finfo(float).tiny)
    # A random term's mean uses as much of its one degree of freedom as the groups' coefficients shrink towards it.
    shrunk = np.trace(modes.variance, axis1=1, axis2=2)
    used = (len(signs) - shrunk).sum() + shrunk.mean() + len(study.columns) - len(signs)
    df = copies @ ((strata.sizes - 1) * strata.informative) - used
    return float(copies[stratum] @ squares / df) if df >= 1 else math.nan
