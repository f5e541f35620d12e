"""What a mixed fit adds to the summary, the tables and the report."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from clogit.groups.model import NOTABLE_DISPERSION
from clogit.inference.model import Description, Model
from clogit.messages import counted, joined, named
from clogit.mixed.dispersion import SAME_DISPERSION
from clogit.mixed.random import RandomCoefficients


def describe(model: Model, random: RandomCoefficients, label: Callable[[str], str]) -> Description:
    words, study, group, how = model.options.family.words, model.study, model.design.model.group, random.estimation
    estimator = f"{'restricted ' if random.reml else ''}conditional likelihood integrated over random coefficients"
    logs, groups = list(map(label, _lognormal_terms(random))), counted(len(random.groups), *study.group)
    caveat = (
        f"Estimates, tests and contrasts are of the means over {study.group[1]} ({group}) of the log {words.ratio}s."
    )
    variances = "by restricted maximum likelihood (REML); the log-likelihood is from a refit by maximum likelihood"
    count = f"{len(random.groups):,}" if study.control else groups
    variance, profiles = model.estimates.variance, "profile-likelihood intervals"
    if model.options.family.is_quasi:
        estimator = estimator.replace("likelihood", "quasi-likelihood")
    if model.options.family.is_quasi or (variance.clusters and model.dispersion > SAME_DISPERSION):
        profiles = f"profile intervals from the likelihood divided by Pearson's dispersion, {model.dispersion:.2f}"
    if variance.clusters and not model.options.clusters_on_groups:
        profiles += ", widened by Rao and Scott's correction"
    dispersion = {} if math.isnan(model.dispersion) else {"Dispersion": f"{model.dispersion:.3f}, within groups"}
    return Description(
        title=f"Mixed conditional {words.model}",
        estimator=estimator,
        facts={
            "Groups": f"{count} with an informative {study.stratum[0]} ({group})",
            "Variances": variances if random.reml else "by maximum likelihood",
            "Integral": f"{how.nodes:,} nodes a group; error about {how.error:.3f} standard errors",
            **dispersion,
        },
        reference="" if variance.clusters else f"t with {variance.df:,.0f} df for effects that vary between groups",
        caveat=caveat + (f" The coefficient of {joined(logs)} is lognormal." if logs else ""),
        tested="each term's mean",
        methods=[
            f"The coefficients of {joined(list(map(label, random.terms)))} varied normally"
            f"{f' (lognormally for {joined(logs)})' if logs else ''} between {groups} ({group}), "
            f"{'with correlations' if random.pairs else 'independently'}.",
            f"The {estimator} was maximised by adaptive quasi-Monte Carlo quadrature, with {how.nodes:,} nodes for "
            "each group.",
            f"The SDs and correlations of random coefficients have {profiles}.",
        ],
        counts={study.group[1]: len(random.groups)},
    )


def _lognormal_terms(random: RandomCoefficients) -> list[str]:
    return [term for term, sign in zip(random.terms, random.population.signs, strict=True) if sign]


def notes(model: Model, random: RandomCoefficients) -> list[str]:
    found, sd, population = [], random.sd, random.population
    if zero := list(sd.index[sd == 0]):
        found.append(
            f"{named(zero)}: the variance is estimated as 0, at the boundary, so it has no standard error. The "
            "groups differ no more than chance would make them, which does not show that they are alike."
        )
    rank = np.count_nonzero(population.loadings(population.parameters)[:, 1:].any(axis=0))
    if rank < np.count_nonzero(sd):
        found.append(
            f"The random coefficients vary in only {rank} of {np.count_nonzero(sd)} directions, so their "
            f"correlations{' on the log scale' if population.signs.any() else ''} are at the boundary. "
            "The groups may be too few to estimate them: consider ||."
        )
    if model.dispersion > NOTABLE_DISPERSION and not model.options.family.is_quasi:
        found.append(
            f"The counts are overdispersed (Pearson's dispersion is {model.dispersion:.2f}), which makes the estimates "
            f"of the SDs too large. {'The' if model.estimates.variance.clusters else 'With cluster=False none of the'} "
            'intervals allow for that. For better estimates use family="quasipoisson".'
        )
    if logs := _lognormal_terms(random):
        found.append(f"{named(logs)}: a lognormal coefficient cannot be 0, so its test does not bear on its sign.")
    return found
