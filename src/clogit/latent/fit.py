"""From a formula and its data to a latent-class model."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from clogit.errors import ConvergenceError, DataError, SeparationWarning, StudyWarning
from clogit.groups.likelihoods import group_information
from clogit.groups.model import GroupRows
from clogit.groups.study import bracket_columns, group_study
from clogit.inference.estimates import Estimates
from clogit.latent import wording
from clogit.latent.boundary import without_surplus
from clogit.latent.classes import LatentClasses, relative_entropy
from clogit.latent.likelihood import Mixture, Units
from clogit.latent.membership import Traits, read_membership, with_traits
from clogit.latent.model import Latent
from clogit.latent.population import population_at
from clogit.latent.search import highest
from clogit.progress import Progress
from clogit.sample.options import Options
from clogit.sample.sample import Sample, prepare
from clogit.sample.source import open_model
from clogit.threads import SERIAL_BLAS

MOST_CLASSES = 20
MOST_COEFFICIENTS = 600  # over all classes, with the membership's. Each step of each start factorises so many
_NO_INDEPENDENCE = "With classes=, || means the same as |: a class has its own value of every term in a bracket."


def fit_classes(formula: str, data: Any, options: Options, classes: int, membership: str | None) -> Latent:
    if isinstance(classes, bool) or not isinstance(classes, Integral) or not 1 <= int(classes) <= MOST_CLASSES:
        raise DataError(f"classes= must be a whole number from 1 to {MOST_CLASSES}, not {classes!r}.")
    of_traits = read_membership(membership)
    also = () if of_traits is None else of_traits.variables
    source = open_model(formula, data, replace(options, purpose=("classes",)), also=also, takes_random=True).source()
    sample, traits = with_traits(prepare(source), of_traits)
    model = _fit(sample, int(classes), traits)
    if len(model.classes) < classes:
        warnings.warn(model.estimates.facts.notes[-1], StudyWarning, stacklevel=3)
    for note in wording.search_notes(model.classes):
        warnings.warn(note, StudyWarning, stacklevel=3)
    if model.estimates.coefficients.limits is None and model.classes.population.limits.any():
        warnings.warn(model.notes()[0], SeparationWarning, stacklevel=3)  # as `fit` does if a mean diverges
    return model


def _fit(sample: Sample, classes: int, traits: Traits) -> Latent:
    design, options, threads = sample.design, sample.options, sample.options.thread_count
    varying = [j for columns in bracket_columns(design) for j in columns]
    _check_size(classes, len(varying), len(design.names), traits)
    with SERIAL_BLAS:
        study = group_study(sample, varying, np.zeros(len(varying), np.bool_), is_free=True)
        varying = [j for j in varying if j in study.columns]
        plain, own = study.plain, traits.of(study.groups)
        beta, standardising = plain.coefficients.beta[study.columns], own.standardising()
        information = group_information(study.likelihoods, beta).mean(axis=0)
        units = Units.of(information, len(varying), standardising.shape[1])
        mixture = Mixture(study.likelihoods, own.values @ standardising, study.sampling.weights, units, classes)
        with Progress("Searching", "starts") as progress:
            end, search = highest(mixture, beta, threads, progress.advance)
        mixture, end, surplus = without_surplus(mixture, end)
        if not end.is_converged:
            raise ConvergenceError(
                f"The likelihood of {classes} classes is too flat for its maximum to be found. Use fewer classes."
            )
        population, posteriors = population_at(mixture, end.at, study.columns, standardising, study.sampling, threads)
    notes = [*study.notes, *[_NO_INDEPENDENCE] * any(not each.is_correlated for each in design.model.random)]
    notes += [wording.surplus_note(classes, surplus)] if surplus else []
    means, variance = population.of_means(plain.coefficients)
    estimates = Estimates(plain.names, plain.options, plain.facts._replace(notes=notes), means, variance)
    shared, entropy = plain.coefficients._replace(beta=means.beta), relative_entropy(posteriors, mixture.weights)
    found = LatentClasses(design, shared, population, study.groups, posteriors, entropy, search)
    assert plain.peak is not None
    loglik = end.at.loglik + options.family.loglik_constant(study.problem)
    rows = GroupRows(study.of_stratum, study.solution.recession, partial(_fit, classes=mixture.classes, traits=own))
    at_zero = plain.peak.null_loglik, plain.peak.fingerprint
    return Latent(design, estimates, found, loglik, at_zero, sample, rows, traits.values)


def _check_size(classes: int, varying: int, columns: int, traits: Traits) -> None:
    groups, own = traits.values.shape
    if not varying:
        raise DataError("The bracket has no column left to differ between classes. Name a term that varies.")
    if classes >= groups:
        raise DataError(
            f"classes={classes} needs more groups than the {groups} with an informative stratum. Use fewer."
        )
    if (count := classes * (columns + own)) > MOST_COEFFICIENTS:
        raise DataError(
            f"{classes} classes of {columns + own:,} columns, with the membership's, make {count:,} coefficients, and "
            f"the limit is {MOST_COEFFICIENTS}. Use fewer classes or fewer terms."
        )
