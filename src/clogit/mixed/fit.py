"""From a sample with random terms to its model. The fit without them settles rank and separation first."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from clogit.arrays import Floats
from clogit.errors import ConvergenceError, DataError
from clogit.formula.design import Design
from clogit.groups.model import GroupRows
from clogit.groups.study import bracket_columns, group_study
from clogit.inference.estimates import Estimates, StudyFacts
from clogit.messages import listed, shown
from clogit.mixed.deferred import Deferred, DeferredLimits
from clogit.mixed.dispersion import pearson_dispersion
from clogit.mixed.identification import group_information, require_groups_to_compare, require_identified
from clogit.mixed.maximum import Structure, maximise
from clogit.mixed.model import Mixed
from clogit.mixed.population import Population, posteriors_at
from clogit.mixed.profile import profile_limits
from clogit.mixed.quadrature import Quadrature
from clogit.mixed.random import Estimation, LogLikelihood, RandomCoefficients
from clogit.mixed.variance import variance_of_parameters
from clogit.progress import Progress
from clogit.sample.sample import Sample
from clogit.threads import SERIAL_BLAS

MOST_RANDOM = 24
_FEW_GROUPS = 50  # with fewer, maximum likelihood underestimates the variances enough to spoil the tests
_NO_RESTRICTED_MAXIMUM = "The restricted likelihood (REML) has no maximum here, so the fit is by maximum likelihood."
_SIGNS = {"positive": 1.0, "negative": -1.0}


def fit_mixed(sample: Sample, lognormal: Mapping[str, str] | None, reml: bool | None) -> Mixed:
    design, options, threads = sample.design, sample.options, sample.options.thread_count
    random, blocks = _random_columns(design)
    signs = _signs(design, random, {} if lognormal is None else lognormal)
    with Progress("Fitting", "passes") as progress, SERIAL_BLAS:
        study = group_study(sample, random, signs != 0)
        plain, solution, problem, columns, groups, of_stratum, likelihoods, notes, sampling = study
        quadrature = Quadrature(likelihoods, len(columns), signs, threads, sampling.weights)
        names, reach = tuple(design.names[j] for j in random), solution.packed.max_abs_centred[columns]
        beta = solution.coefficients.beta[columns]
        information, q = group_information(likelihoods, beta), len(random)
        require_groups_to_compare(information, names)
        within = information.sum(axis=0) / sample.account.cases
        require_identified(likelihoods, beta, np.sqrt(within.diagonal()), reach, names, blocks)
        is_restricted = len(groups) < _FEW_GROUPS if reml is None else bool(reml)
        structure = Structure(names, blocks, signs, within[:q, :q], reach[:q], is_restricted)
        try:
            maximum = maximise(quadrature, structure, beta, progress.advance)
        except ConvergenceError:
            if reml is not None or not is_restricted:
                raise
            structure = structure._replace(reml=False)
            maximum = maximise(quadrature, structure, beta, progress.advance)
            notes.append(_NO_RESTRICTED_MAXIMUM)
    constant = options.family.loglik_constant(problem)
    dispersion = pearson_dispersion(study, maximum, signs) if options.family.is_count else math.nan

    def unrestricted() -> LogLikelihood:
        with SERIAL_BLAS:
            found = maximise(quadrature, structure._replace(reml=False), beta) if structure.reml else maximum
        return LogLikelihood(found.loglik + constant, found.loglik_nodes, found.loglik_error)

    def profiled(alpha: float) -> Floats:
        # Default clusters are the groups, which the likelihood already takes to be independent.
        drawn = None if options.clusters_on_groups or sampling.clusters is None else sampling
        if sampling.clusters is None or not dispersion > 1:
            return profile_limits(quadrature, structure, maximum, drawn, alpha)
        quasi = Quadrature(likelihoods, len(columns), signs, threads, sampling.weights, dispersion)
        with SERIAL_BLAS:
            return profile_limits(quasi, structure, maximise(quasi, structure, beta), drawn, alpha)

    parameters = maximum.loadings[maximum.free[:, 0], maximum.free[:, 1]]
    variance = variance_of_parameters(maximum, sampling, len(blocks) < q, threads)
    population = Population(columns, signs, maximum.free, parameters, variance)
    estimation = Estimation(structure.reml, maximum.nodes, maximum.error, Deferred(unrestricted), dispersion)
    posteriors = Deferred(partial(posteriors_at, maximum, quadrature, population))
    limits = DeferredLimits(profiled)
    varying = RandomCoefficients(design.names, groups, blocks, population, posteriors, limits, estimation)
    estimates = _of_means(plain, plain.facts._replace(notes=notes), population)
    # A fold has fewer groups, so a default of REML stays so, and may still give way where REML has no maximum.
    refit = partial(fit_mixed, lognormal=lognormal, reml=None if structure.reml and reml is None else structure.reml)
    assert plain.peak is not None
    at_zero = plain.peak.null_loglik, plain.peak.fingerprint
    return Mixed(design, estimates, varying, at_zero, sample, GroupRows(of_stratum, solution.recession, refit))


def _random_columns(design: Design) -> tuple[list[int], list[list[int]]]:
    """The design's random columns, and the sets of positions among them that may be correlated."""
    random: list[int] = []
    blocks: list[list[int]] = []
    for bracket, columns in zip(design.model.random, bracket_columns(design), strict=True):
        places = list(range(len(random), len(random) + len(columns)))
        blocks += [places] if bracket.is_correlated else [[place] for place in places]
        random += columns
    if not 0 < len(random) <= MOST_RANDOM:
        raise DataError(
            f"The random terms have {len(random):,} columns, and there must be from 1 to {MOST_RANDOM}. Keep those "
            "whose variation matters, and leave the others fixed."
        )
    return random, [block for block in blocks if block]


def _signs(design: Design, random: list[int], lognormal: Mapping[str, str]) -> Floats:
    if not isinstance(lognormal, Mapping):
        raise DataError(f'lognormal= takes a dict such as {{"price": "negative"}}, not {lognormal!r}.')
    signs = np.zeros(len(random))
    for name, sign in lognormal.items():
        if not design.spelt(name) or not set(columns := design.select(name)) <= set(random):
            raise DataError(
                f"lognormal= names {shown(name)}, which is not a random term. Those are: "
                f"{listed(design.names[j] for j in random)}."
            )
        if not isinstance(sign, str) or sign not in _SIGNS:
            raise DataError(f'In lognormal=, the sign of {name} must be "positive" or "negative", not {sign!r}.')
        signs[[random.index(j) for j in columns]] = _SIGNS[sign]
    return signs


def _of_means(plain: Estimates, facts: StudyFacts, population: Population) -> Estimates:
    """The population's means. The `plain` fit, without random terms, says which columns are aliased or diverge."""
    means = np.zeros(len(plain.names))
    means[population.columns] = population.means(population.parameters)
    variance = population.variance_of_means(len(means))
    return Estimates(plain.names, plain.options, facts, plain.coefficients._replace(beta=means), variance)
