"""A fitted population's likelihood for groups that it has not seen."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from clogit.arrays import Codes
from clogit.engine.problem import Problem
from clogit.groups.likelihoods import SCORE, GroupLikelihoods
from clogit.io.labels import code_values
from clogit.mixed.maximum import integrated_loglik
from clogit.mixed.population import Population
from clogit.mixed.quadrature import Moments, Quadrature
from clogit.sample.options import Options
from clogit.threads import SERIAL_BLAS

_FIRST_NODES = 256  # enough to place the nodes, and to estimate the error by which they are then doubled


def new_groups_loglik(population: Population, problem: Problem, groups: Codes, options: Options) -> float:
    """Of informative strata in `groups` (strata,) that were not fitted, each integrated over the population."""
    if not (informative := problem.strata.informative).any():
        return 0.0
    place = np.full(len(groups), -1, np.int32)
    place[informative], count = code_values(groups[informative])
    weights, threads = np.ones(count), options.thread_count
    if options.survey is not None and problem.stratum_weights is not None:
        weights[place[informative]] = problem.stratum_weights[informative]
        problem = replace(problem, stratum_weights=None)
    loadings = population.loadings(population.parameters)
    with SERIAL_BLAS:
        likelihoods = GroupLikelihoods(problem.only(population.columns), place, count, threads)
        quadrature = Quadrature(likelihoods, len(loadings), population.signs, threads, weights)
        modes, start = quadrature.modes(loadings, None), Moments.standard(count, quadrature.q)
        placement = quadrature.integrate(loadings, population.free, modes, start, _FIRST_NODES, SCORE).placement
        return integrated_loglik(quadrature, loadings, modes, placement, _FIRST_NODES)[0]
