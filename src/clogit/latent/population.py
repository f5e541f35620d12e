"""The fitted classes: their coefficients, their shares and the membership model, with one variance."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.inference.clustered import ClusterVariance
from clogit.inference.delta import Quantity
from clogit.inference.group_sandwich import GroupSampling, group_sandwich
from clogit.inference.variance import Variance
from clogit.latent.boundary import Curvature, limits_of
from clogit.latent.likelihood import Mixture, Point, normalised
from clogit.solve.solution import Coefficients

_SAME_CHANCE = 1e-8  # chances that differ less between groups differ by rounding, or by what separation leaves


class Parts(NamedTuple):
    """Anything that has an entry for each parameter, in the three parts of the model.

    Attributes:
        coefficients: (classes, columns), with the shared ones repeated.
        membership: (classes - 1, traits) the log odds of each later class against the first.
        shares: (classes,).
    """

    coefficients: Floats
    membership: Floats
    shares: Floats


class Population(NamedTuple):
    """Its classes are in order of falling share.

    Attributes:
        columns: The design's columns that were estimated, starting with those that vary.
        varying: How many vary.
        is_aliased: (traits,) the membership's columns that the earlier ones explain. Their coefficients are 0.
        parameters: The flattened `Parts`. One that diverges has a value at which the likelihood has reached its limit.
        limits: For each, 0 if it is finite, else an infinity or NaN.
        variance: That of the `parameters`.
    """

    columns: Ints
    varying: int
    is_aliased: Bools
    parameters: Floats
    limits: Floats
    variance: Variance

    @property
    def classes(self) -> int:
        return (len(self.parameters) + len(self.is_aliased)) // (len(self.columns) + len(self.is_aliased) + 1)

    def parts(self, flat: Floats) -> Parts:
        """Views of the last axis of `flat`."""
        classes, p, lead = self.classes, len(self.columns), flat.shape[:-1]
        own, membership, shares = np.split(flat, [classes * p, flat.shape[-1] - classes], axis=-1)
        return Parts(
            own.reshape(*lead, classes, p), membership.reshape(*lead, classes - 1, len(self.is_aliased)), shares
        )

    @property
    def values(self) -> Parts:
        return self.parts(self.parameters)

    def chances(self, traits: Floats) -> Floats:
        """(rows, classes) for these rows of the membership's columns. A row of NaN gets the population's shares."""
        _, membership, shares = self.values
        logits = np.column_stack([np.zeros(len(traits)), np.nan_to_num(traits) @ membership.T])
        return np.where(np.isnan(traits[:, :1]), shares, normalised(logits)[0])

    def mean(
        self, values: Floats, gradients: Floats, classes: slice = slice(None), traits: Floats | None = None
    ) -> Quantity:
        """The sum of `values` (classes, m) times their classes' chances: the shares, unless `traits` are given.

        `gradients` (classes, m, columns) are those of the values in their own class's coefficients.
        """
        chances = self.values.shares if traits is None else self.chances(traits[None])[0]
        result, each = np.zeros((values.shape[1], len(self.parameters))), np.zeros((values.shape[1], self.classes))
        into, each[:, classes] = self.parts(result), values.T
        into.coefficients[:, classes] = (gradients * chances[classes, None, None]).swapaxes(0, 1)
        mean = each @ chances
        if traits is None:
            into.shares[:] = each
        else:
            into.membership[:] = ((each - mean[:, None]) * chances)[:, 1:, None] * traits
        return Quantity(mean, result)

    def in_design(self, values: Floats, width: int) -> Floats:
        """With the last axis spread over all the design's columns."""
        spread = np.zeros((*values.shape[:-1], width))
        spread[..., self.columns] = values
        return spread

    def coefficients(self, plain: Coefficients, beta: Floats, limits: Floats) -> Coefficients:
        """From values and limits in `columns`. The `plain` fit says which other columns are aliased or diverge."""
        width = len(plain.beta)
        found, limits = plain._replace(beta=self.in_design(beta, width)), self.in_design(limits, width)
        if not limits.any():
            return found
        directions = np.eye(width)[:, limits != 0]
        if plain.divergent is None or plain.limits is None:
            return found._replace(divergent=directions, limits=limits)
        return found._replace(divergent=np.hstack([plain.divergent, directions]), limits=limits + plain.limits)

    def variance_of(self, gradients: Floats) -> Variance:
        """That of the design's coefficients, from the `gradients` of those in `columns`."""
        variance = self.variance
        assert variance.basis is not None
        if isinstance(variance, ClusterVariance):
            return variance.in_terms_of(gradients @ variance.basis)
        df = np.nanmin(variance.degrees_of_freedom(gradients), initial=variance.df)
        part = Variance(variance.identified, gradients @ variance.basis, float(df))
        part.clusters = variance.clusters  # those of a saved sandwich
        return part

    def of_means(self, plain: Coefficients) -> tuple[Coefficients, Variance]:
        (own, _, shares), limits, p = self.values, self.parts(self.limits), len(self.columns)
        gradients = self.mean(own, np.broadcast_to(np.eye(p), (len(shares), p, p))).gradients
        with np.errstate(invalid="ignore"):  # classes that diverge in opposite directions leave the mean open
            far = limits.coefficients.sum(axis=0) + limits.shares.sum()
        far[self.varying :] = limits.coefficients[0, self.varying :]
        variance = self.variance_of(self.in_design(gradients.T, len(plain.beta)).T)
        return self.coefficients(plain, shares @ own, far), variance

    def of_class(self, plain: Coefficients, k: int) -> tuple[Coefficients, Variance]:
        chosen = self.parts(np.eye(len(self.parameters))).coefficients[:, k]
        found = self.coefficients(plain, self.values.coefficients[k], self.parts(self.limits).coefficients[k])
        return found, self.variance_of(self.in_design(chosen, len(plain.beta)).T)


def population_at(
    mixture: Mixture, at: Point, columns: Ints, standardising: Floats, sampling: GroupSampling, threads: int
) -> tuple[Population, Floats]:
    """The population at a maximum, and (groups, classes) the posterior chances.

    A share is the mean of the groups' prior chances, so its variance includes that of sampling their traits.
    """
    p, curvature, weights = len(columns), Curvature.at(at), mixture.weights / mixture.weights.sum()
    prior, posterior = mixture.chances(at.theta)
    order = np.argsort(-(weights @ prior), kind="stable")
    prior, posterior, loadings = prior[:, order], posterior[:, order], mixture.loadings[order]
    membership = standardising @ (loadings[1:, p:] - loadings[0, p:])
    linear = np.vstack([loadings[:, :p].reshape(-1, len(at.theta)), membership.reshape(-1, len(at.theta))])
    spread = prior[:, :, None] * (np.eye(len(order)) - prior[:, None])
    of_shares = np.tensordot(np.einsum("g,gkl,gr->klr", weights, spread, mixture.traits), loadings[:, p:])
    limits = np.append(
        limits_of(mixture, at, curvature, linear), np.where(curvature.is_free(of_shares, 1.0), np.nan, 0)
    )
    # The groups' deviations from the shares, as uncorrelated scores with a mean square of 1.
    deviations, sizes, directions = np.linalg.svd(prior - weights @ prior, full_matrices=False)
    groups, is_kept = len(prior), sizes > _SAME_CHANCE * np.sqrt(len(prior))
    of_traits = np.zeros((len(limits), is_kept.sum()))
    of_traits[len(linear) :] = directions[is_kept].T * sizes[is_kept] / mixture.weights.sum()
    basis = np.hstack([np.vstack([linear, of_shares]) @ curvature.axes, of_traits])
    identity, rank = np.eye(basis.shape[1]), curvature.axes.shape[1]
    if sampling.clusters is None:
        variance = Variance(identity, basis, groups - 1)
    else:
        scores, information = mixture.group_terms(at.theta, np.pad(curvature.axes, ((0, 0), (0, is_kept.sum()))))
        scores[:, rank:] = deviations[:, is_kept]
        information[:, rank:, rank:] = identity[rank:, rank:] / groups
        variance = group_sandwich(sampling, scores, information, identity, threads).in_terms_of(basis)
    parameters = np.append(linear @ at.theta, np.average(prior, axis=0, weights=mixture.weights))
    is_aliased = np.count_nonzero(standardising, axis=1) == 0
    population = Population(columns, mixture.units.varying, is_aliased, parameters, limits, variance)
    return population, posterior
