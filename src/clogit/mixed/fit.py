"""From a sample with random terms to its model. The fit without them settles rank and separation first."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from clogit.arrays import Floats
from clogit.errors import ConvergenceError, DataError
from clogit.formula.design import Design
from clogit.groups.likelihoods import group_information
from clogit.groups.model import GroupRows
from clogit.groups.study import GroupStudy, bracket_columns, group_study
from clogit.inference.combinations import BIAS
from clogit.inference.estimates import Estimates, StudyFacts
from clogit.messages import listed, shown
from clogit.mixed.deferred import Deferred, DeferredLimits
from clogit.mixed.dispersion import SAME_DISPERSION, pearson_dispersion, quasi_maximum
from clogit.mixed.identification import require_groups_to_compare, require_identified
from clogit.mixed.maximum import Maximum, Structure, accurate_loglik, maximise
from clogit.mixed.model import Mixed
from clogit.mixed.population import Population, posteriors_at
from clogit.mixed.prediction import draws_needed
from clogit.mixed.profile import profile_limits
from clogit.mixed.quadrature import Quadrature
from clogit.mixed.random import Estimation, LogLikelihood, RandomCoefficients
from clogit.mixed.variance import variance_of_parameters, with_kenward_roger
from clogit.progress import Progress
from clogit.sample.sample import Sample
from clogit.threads import SERIAL_BLAS

MOST_RANDOM = 24
_FEW_GROUPS = 50  # with fewer, maximum likelihood underestimates the variances enough to spoil the tests
_NO_RESTRICTED_MAXIMUM = "The restricted likelihood (REML) has no maximum here, so the fit is by maximum likelihood."
_SIGNS = {"positive": 1.0, "negative": -1.0}


def fit_mixed(sample: Sample, lognormal: Mapping[str, str] | None, reml: bool | None) -> Mixed:
    design, options = sample.design, sample.options
    random, blocks = _random_columns(design)
    signs = _signs(design, random, {} if lognormal is None else lognormal)
    with Progress("Fitting", "passes") as progress, SERIAL_BLAS:
        study = group_study(sample, random, signs != 0)
        fits = _Fits(study, _structure(sample, study, blocks, signs), progress.advance)
        is_restricted = len(study.groups) < _FEW_GROUPS if reml is None else bool(reml)
        try:
            found = fits.found(is_restricted)
        except ConvergenceError:
            if reml is not None or not is_restricted:
                raise
            found, is_restricted = fits.found(False), False
            study.notes.append(_NO_RESTRICTED_MAXIMUM)
    maximum, plain, constant = found.maximum, study.plain, options.family.loglik_constant(study.problem)

    def unrestricted() -> LogLikelihood:
        with SERIAL_BLAS:
            top = fits.maximum(False) if is_restricted or options.family.is_quasi else maximum
            loglik, nodes, error = accurate_loglik(fits.quadrature(1.0), top)
        return LogLikelihood(loglik + constant, nodes, error)

    is_adjusted = is_restricted and len(study.groups) < _FEW_GROUPS and study.sampling.clusters is None
    adjusted = with_kenward_roger(maximum, blocks) if is_adjusted else maximum
    variance = variance_of_parameters(adjusted, study.sampling, len(blocks) < len(signs), options.thread_count)
    population = Population(study.columns, signs, maximum.free, maximum.parameters, variance)
    draws = draws_needed(population, fits.structure.within, int(study.likelihoods.rows.sum()))
    estimation = Estimation(
        is_restricted, maximum.nodes, maximum.error, Deferred(unrestricted), found.dispersion, draws
    )
    own_quadrature = fits.quadrature(found.dispersion if options.family.is_quasi else 1.0)
    posteriors = Deferred(partial(posteriors_at, maximum, own_quadrature, population))
    limits = DeferredLimits(partial(fits.limits, is_restricted, found))
    varying = RandomCoefficients(design.names, study.groups, blocks, population, posteriors, limits, estimation)
    estimates = _of_means(plain, plain.facts._replace(notes=study.notes), population, found.quasi)
    # A fold has fewer groups, so a default of REML stays so, and may still give way where REML has no maximum.
    refit = partial(fit_mixed, lognormal=lognormal, reml=None if is_restricted and reml is None else is_restricted)
    assert plain.peak is not None
    at_zero, rows = (
        (plain.peak.null_loglik, plain.peak.fingerprint),
        GroupRows(study.of_stratum, study.solution.recession, refit),
    )
    return Mixed(design, estimates, varying, at_zero, sample, rows)


class _Found(NamedTuple):
    """The maxima of a fit.

    Attributes:
        maximum: That of the estimates.
        dispersion: NaN unless the outcomes are counts.
        quasi: That of the likelihood over the dispersion, if the intervals are to allow for it.
    """

    maximum: Maximum
    dispersion: float = math.nan
    quasi: Maximum | None = None


class _Fits:
    """The likelihoods of one study: restricted or not, and divided by any dispersion."""

    def __init__(self, study: GroupStudy, structure: Structure, on_pass: Callable[[], None]) -> None:
        self.study, self.structure, self.on_pass, self.options = study, structure, on_pass, study.plain.options

    def quadrature(self, dispersion: float) -> Quadrature:
        study, threads = self.study, self.options.thread_count
        weights, signs = study.sampling.weights, self.structure.signs
        return Quadrature(study.likelihoods, len(study.columns), signs, threads, weights, dispersion)

    def maximum(self, reml: bool, dispersion: float = 1.0, on_pass: Callable[[], None] = lambda: None) -> Maximum:
        beta = self.study.solution.coefficients.beta[self.study.columns]
        return maximise(self.quadrature(dispersion), self.structure._replace(reml=reml), beta, on_pass)

    def found(self, reml: bool) -> _Found:
        study, signs, family = self.study, self.structure.signs, self.options.family
        under = partial(self.maximum, reml, on_pass=self.on_pass)
        if family.is_quasi:
            maximum, dispersion = quasi_maximum(study, signs, under, study.plain.likelihood_scale.scale)
            return _Found(maximum, dispersion, maximum)
        maximum = under(1.0)
        dispersion = pearson_dispersion(study, maximum, signs) if family.is_count else math.nan
        if study.sampling.clusters is None or not dispersion > SAME_DISPERSION:
            return _Found(maximum, dispersion)
        quasi, dispersion = quasi_maximum(study, signs, under, dispersion)
        return _Found(maximum, dispersion, quasi)

    def limits(self, reml: bool, found: _Found, alpha: float) -> Floats:
        # Default clusters are the groups, which the likelihood already takes to be independent.
        sampling = (
            None if self.options.clusters_on_groups or self.study.sampling.clusters is None else self.study.sampling
        )
        quadrature = self.quadrature(1.0 if found.quasi is None else found.dispersion)
        return profile_limits(
            quadrature, self.structure._replace(reml=reml), found.quasi or found.maximum, sampling, alpha
        )


def _structure(sample: Sample, study: GroupStudy, blocks: list[list[int]], signs: Floats) -> Structure:
    """Refuses variances that the study cannot tell."""
    columns, q = study.columns, len(signs)
    names, reach = tuple(sample.design.names[j] for j in columns[:q]), study.solution.packed.max_abs_centred[columns]
    beta = study.solution.coefficients.beta[columns]
    information = group_information(study.likelihoods, beta)
    require_groups_to_compare(information, names)
    within = information.sum(axis=0) / sample.account.cases
    require_identified(study.likelihoods, beta, np.sqrt(within.diagonal()), reach, names, blocks)
    return Structure(names, blocks, signs, within[:q, :q], reach[:q], reml=False)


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


def _of_means(plain: Estimates, facts: StudyFacts, population: Population, quasi: Maximum | None) -> Estimates:
    """The population's means. The `plain` fit, without random terms, says which columns are aliased or diverge."""
    means, shifts = np.zeros((2, len(plain.names)))
    means[population.columns] = population.means(population.parameters)
    if quasi is not None:  # overdispersion biases the means of small groups
        shifts[population.columns] = (
            population._replace(free=quasi.free).means(quasi.parameters) - means[population.columns]
        )
    variance, coefficients = population.variance_of_means(len(means)), plain.coefficients._replace(beta=means)
    return Estimates(plain.names, plain.options, facts, coefficients, variance, kept={BIAS: shifts.tolist()})
