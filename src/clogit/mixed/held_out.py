"""A fitted population's likelihood for groups that it has not seen."""

from __future__ import annotations

from clogit.arrays import Codes
from clogit.engine.problem import Problem
from clogit.groups.likelihoods import SCORE
from clogit.groups.study import new_groups
from clogit.mixed.maximum import integrated_loglik
from clogit.mixed.population import Population
from clogit.mixed.quadrature import Moments, Quadrature
from clogit.sample.options import Options
from clogit.threads import SERIAL_BLAS

_FIRST_NODES = 256  # enough to place the nodes, and to estimate the error by which they are then doubled


def new_groups_loglik(population: Population, problem: Problem, groups: Codes, options: Options) -> float:
    """Of informative strata in `groups` (strata,) that were not fitted, each integrated over the population."""
    if (new := new_groups(problem.only(population.columns), groups, options)) is None:
        return 0.0
    loadings = population.loadings(population.parameters)
    with SERIAL_BLAS:
        quadrature = Quadrature(new.likelihoods, len(loadings), population.signs, options.thread_count, new.weights)
        modes, start = quadrature.modes(loadings, None), Moments.standard(len(new.groups), quadrature.q)
        placement = quadrature.integrate(loadings, population.free, modes, start, _FIRST_NODES, SCORE).placement
        return integrated_loglik(quadrature, loadings, modes, placement, _FIRST_NODES)[0]
