"""The latent-class likelihood with its score and Louis's information, at many points at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from clogit.arrays import Floats
from clogit.engine.kernels.lanes import LANES
from clogit.groups.likelihoods import INFORMATION, VALUE, GroupLikelihoods, totals_width, triangle

_NUMBERS_AT_ONCE = 150_000  # of the groups' totals, so that they stay in the processor's cache


class Point(NamedTuple):
    """The likelihood at one value of the parameters.

    Attributes:
        theta: (parameters,).
        loglik: The log-likelihood.
        score: (parameters,).
        complete: The information that the data would have if each group's class were known.
        missing: The part of that information which is lost because the classes are not known.
    """

    theta: Floats
    loglik: float
    score: Floats
    complete: Floats
    missing: Floats

    @property
    def information(self) -> Floats:
        return self.complete - self.missing


class ByGroup(NamedTuple):
    """Some groups' parts of the likelihood, at several points.

    Attributes:
        groups: Which they are.
        loglik: (groups, points).
        prior: (groups, classes, points) the chances of the classes, given the traits.
        posterior: The same, given the outcomes too.
        totals: (groups, quantities, classes, points) as `GroupLikelihoods` gives them.
    """

    groups: slice
    loglik: Floats
    prior: Floats
    posterior: Floats
    totals: Floats


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """The softmax and the log of the sum of exp(logs), over the second axis."""
    top = logs.max(axis=1, keepdims=True)
    terms = np.exp(logs - top)
    total = terms.sum(axis=1, keepdims=True)
    return terms / total, (top + np.log(total))[:, 0]


class Units(NamedTuple):
    """The parameters' coordinates, in which an average group has an information of about 1 in every direction.

    They are each class's own coordinates, the shared ones, and the membership coefficients of all but the first class.

    Attributes:
        of_columns: (p, p) upper triangular, with the varying columns first. Coefficients are this times coordinates.
        varying: How many columns differ between classes.
        traits: The number r of the membership model's columns.
    """

    of_columns: Floats
    varying: int
    traits: int

    @classmethod
    def of(cls, information: Floats, varying: int, traits: int) -> Units:
        """`information` is an average group's."""
        return cls(solve_triangular(np.linalg.cholesky(information).T, np.eye(len(information))), varying, traits)

    def loadings(self, classes: int) -> Floats:
        """(classes, p + r, parameters) each class's coefficients and membership coefficients, from the parameters."""
        p, r, q = len(self.of_columns), self.traits, self.varying
        shared = slice(classes * q, classes * q + p - q)
        loadings = np.zeros((classes, p + r, shared.stop + (classes - 1) * r))
        loadings[:, :p, shared] = self.of_columns[:, q:]
        for k in range(classes):
            loadings[k, :p, k * q : (k + 1) * q] = self.of_columns[:, :q]
            if k:
                loadings[k, p:, shared.stop + (k - 1) * r : shared.stop + k * r] = np.eye(r)
        return loadings

    def parameters(self, values: Floats) -> Floats:
        """The reverse of `loadings`, for `values` (classes, p + r). Any class may be the membership's reference."""
        p, q = len(self.of_columns), self.varying
        columns = solve_triangular(self.of_columns, values[:, :p].T).T
        return np.concatenate([columns[:, :q].ravel(), columns[0, q:], (values[1:, p:] - values[0, p:]).ravel()])


def by_group(likelihoods: GroupLikelihoods, traits: Floats, values: Floats, order: int) -> Iterator[ByGroup]:
    """For `values` (points, classes, p + r), a few groups at a time."""
    (points, classes, width), (groups, r) = values.shape, traits.shape
    p, used = width - r, classes * points
    nodes = values[..., :p].transpose(2, 1, 0).reshape(p, used)
    nodes = np.pad(nodes, ((0, 0), (0, -used % LANES)), "edge")
    size = min(max(1, _NUMBERS_AT_ONCE // (nodes.shape[1] * totals_width(p, order))), groups)
    nodes, membership = np.tile(nodes, (size, 1, 1)), values[..., p:].transpose(2, 1, 0).reshape(r, used)
    for first in range(0, groups, size):
        own = traits[first : first + size]
        totals = likelihoods(first, nodes[: len(own)], order)[..., :used].reshape(len(own), -1, classes, points)
        logits = (own @ membership).reshape(-1, classes, points)
        (prior, scale), (posterior, joint) = normalised(logits), normalised(logits + totals[:, 0])
        yield ByGroup(slice(first, first + len(own)), joint - scale, prior, posterior, totals)


class Mixture:
    """The likelihood of a given number of classes.

    Attributes:
        likelihoods: The groups' own.
        traits: (groups, r) the membership model's columns: 1, and then others that are uncorrelated, with an SD of 1.
        weights: (groups,) multipliers of the groups' log-likelihoods.
        units: The parameters' coordinates.
        loadings: As `Units.loadings`.
    """

    def __init__(self, likelihoods: GroupLikelihoods, traits: Floats, weights: Floats, units: Units, classes: int):
        self.likelihoods, self.traits, self.weights, self.units = likelihoods, traits, weights, units
        self.classes, self.loadings = classes, units.loadings(classes)

    def with_classes(self, classes: int) -> Mixture:
        return Mixture(self.likelihoods, self.traits, self.weights, self.units, classes)

    def logliks(self, thetas: Floats) -> Floats:
        return np.asarray(sum(self.weights[part.groups] @ part.loglik for part in self.by_group(thetas, VALUE)))

    def chances(self, theta: Floats) -> tuple[Floats, Floats]:
        """(groups, classes) the prior and the posterior chances of the classes."""
        parts = [(part.prior[..., 0], part.posterior[..., 0]) for part in self.by_group(theta[None], VALUE)]
        prior, posterior = map(np.concatenate, zip(*parts, strict=True))
        return prior, posterior

    def by_group(self, thetas: Floats, order: int) -> Iterator[ByGroup]:
        return by_group(self.likelihoods, self.traits, np.einsum("kjt,nt->nkj", self.loadings, thetas), order)

    def __call__(self, thetas: Floats) -> list[Point]:
        """At each row of `thetas`. A class's score is that of its coefficients, followed by the group's traits."""
        (classes, width, _), r, points = self.loadings.shape, self.traits.shape[1], len(thetas)
        p, loglik = width - r, np.zeros(points)
        within = np.zeros((totals_width(p, INFORMATION) - 1 - p, classes, points))
        posterior, prior = _Moments(points, classes, width), _Moments(points, classes, r)
        for part in self.by_group(thetas, INFORMATION):
            weights, traits = self.weights[part.groups], self.traits[part.groups].T
            loglik += weights @ part.loglik
            within += np.einsum("gtkn,gkn->tkn", part.totals[:, 1 + p :], part.posterior * weights[:, None, None])
            scores = np.empty((points, classes, width, len(weights)))
            scores[:, :, :p], scores[:, :, p:] = part.totals[:, 1 : 1 + p].T, traits
            posterior.add(scores, part.posterior, weights)
            prior.add(scores[:, :, p:], part.prior, weights)
        of_columns, of_traits = self.loadings[:, :p], self.loadings[:, p:]
        score, missing = posterior.in_parameters(self.loadings)
        expected, complete = prior.in_parameters(of_traits)
        complete += _sum_over_classes(within.T[..., triangle(p)[2]], of_columns)
        return list(map(Point, thetas, loglik.tolist(), score - expected, complete, missing))

    def group_terms(self, theta: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """Each group's score and complete information along the columns of `axes`, without the group's weight."""
        p, loadings = len(self.units.of_columns), self.loadings @ axes
        scores = np.empty((len(self.traits), axes.shape[1]))
        information = np.empty((*scores.shape, axes.shape[1]))
        for part in self.by_group(theta[None], INFORMATION):
            posterior, prior = part.posterior[..., 0], part.prior[..., 0]
            totals = part.totals[..., 0].swapaxes(1, 2) * posterior[..., None]
            of_logits = np.einsum("gr,krt->gkt", self.traits[part.groups], loadings[:, p:])
            of_logits -= prior[:, None] @ of_logits
            scores[part.groups] = np.tensordot(totals[..., 1 : 1 + p], loadings[:, :p])
            scores[part.groups] += (posterior[:, None] @ of_logits)[:, 0]
            information[part.groups] = _sum_over_classes(totals[..., 1 + p + triangle(p)[2]], loadings[:, :p])
            information[part.groups] += of_logits.swapaxes(1, 2) @ (prior[..., None] * of_logits)
        return scores, information


class _Moments:
    """The mean and covariance of a vector that is 0 outside the block of the group's class, summed over groups."""

    def __init__(self, points: int, classes: int, width: int) -> None:
        self._mean, self._squares = np.zeros((points, classes * width)), np.zeros((points, classes, width, width))
        self._products = np.zeros((points, classes * width, classes * width))

    def add(self, values: Floats, chances: Floats, weights: Floats) -> None:
        """`values` are (points, classes, width, groups), and `chances` (groups, classes, points)."""
        root = np.sqrt(weights)
        means = values * np.ascontiguousarray(chances.T * root)[:, :, None]
        self._squares += (means * root) @ values.swapaxes(2, 3)
        means = means.reshape(len(means), -1, len(root))
        self._mean += means @ root
        self._products += means @ means.swapaxes(1, 2)

    def in_parameters(self, loadings: Floats) -> tuple[Floats, Floats]:
        flat = loadings.reshape(self._mean.shape[1], -1)
        return self._mean @ flat, _sum_over_classes(self._squares, loadings) - flat.T @ self._products @ flat


def _sum_over_classes(blocks: Floats, loadings: Floats) -> Floats:
    """(points, parameters, parameters) from each class's matrix, (points, classes, width, width)."""
    flat = loadings.reshape(-1, loadings.shape[2])
    return flat.T @ (blocks @ loadings).reshape(len(blocks), *flat.shape)
