"""Which columns the strata identify, and coordinates in which Newton's method is accurate."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular

from clogit.arrays import Floats, Ints
from clogit.engine.blocks import Block, Totals
from clogit.engine.objective import Evaluation, PackedLikelihood
from clogit.engine.packed import Packed
from clogit.solve.linalg import in_beta, is_positive_definite, submatrix

# A column is collinear with those before it if they explain all but this share of its length.
RANK_TOLERANCE = 1e-10
# Differences below this share of the values themselves are what rounding leaves of equal numbers.
ROUNDING = 4 * float(np.finfo(float).eps)
# With a smaller least eigenvalue of the scaled information, standard errors would keep fewer than nine digits.
_WELL_CONDITIONED = 1e-6
# A column takes part in a dependence if it supplies this share of it: well above the rank tolerance's noise.
_TAKES_PART = 1e-8
# A sparse design that cannot be written out has no better coordinates. Its standard errors keep six digits or more.
_TOLERABLE = 1e-9
# With this shift Cholesky's factor exists, and leaves a collinear column less than that share of its information.
_SMALL_SHIFT, _SPENT = 1e-12, 1e-7
_MAGNIFIED = 1e6  # an alias is followed so far that the rank tolerance moves predictors by 1e-4: clear, and yet linear
# The shift outweighs the rounding error of any information matrix. Three factors then resolve 15 digits.
_SHIFT, _MOST_FACTORS = 1e-10, 3


class IdentifiedModel(NamedTuple):
    """A likelihood in identified coordinates theta.

    Attributes:
        likelihood: The objective.
        kept: (rank,) the identified columns. Of collinear columns, the later is dropped.
        whitening: (rank, rank) such that beta[kept] = whitening @ theta, or None where theta is beta[kept].
        null_space: (p, p - rank) directions in beta that change nothing. Each is 1 at one dropped column, in order,
            and otherwise non-zero only at the kept columns that it is collinear with.
        null_information: (rank, rank) the information at zero without the offset.
        at_zero: The objective at zero.
        null_fingerprint: The likelihood of all p columns at zero without the offset. It identifies the rows.
    """

    likelihood: PackedLikelihood
    kept: Ints
    whitening: Floats | None
    null_space: Floats
    null_information: Floats
    at_zero: Evaluation
    null_fingerprint: Evaluation

    @property
    def basis(self) -> Floats:
        """(p, rank) such that beta = basis @ theta."""
        basis = np.zeros((len(self.null_space), len(self.kept)))
        if self.whitening is None:
            basis[self.kept, np.arange(len(self.kept))] = 1.0
        else:
            basis[self.kept] = self.whitening
        return basis

    @property
    def dropped(self) -> Ints:
        return np.delete(np.arange(len(self.null_space)), self.kept)

    @property
    def is_plain(self) -> bool:
        """Whether theta is beta."""
        return self.whitening is None and len(self.kept) == len(self.null_space)

    def beta(self, theta: Floats) -> Floats:
        if self.is_plain:
            return theta
        beta = np.zeros(len(self.null_space))
        beta[self.kept] = theta if self.whitening is None else self.whitening @ theta
        return beta

    def on_theta(self, weights: Floats) -> Floats:
        """weights @ basis."""
        kept = weights.take(self.kept, axis=-1)
        return kept if self.whitening is None else kept @ self.whitening

    def beta_covariance(self, covariance: Floats) -> Floats:
        if self.is_plain:
            return covariance
        whole = np.zeros((len(self.null_space),) * 2)
        whole[np.ix_(self.kept, self.kept)] = in_beta(covariance, self.whitening)
        return whole

    def theta(self, beta: Floats) -> Floats:
        """The point that predicts as `beta` does."""
        if self.is_plain:
            return beta
        kept: Floats = (beta - self.null_space @ beta[self.dropped])[self.kept]
        return kept if self.whitening is None else solve_triangular(self.whitening, kept)


def rebased(model: IdentifiedModel, triangle: Floats) -> IdentifiedModel:
    """The same model in the coordinates theta = triangle @ beta[kept], for an upper triangle."""
    old, whitening = model.likelihood, solve_triangular(triangle, np.eye(len(triangle)))
    change = triangle if model.whitening is None else triangle @ model.whitening
    packed = old.packed.substituted(old.columns, change)
    likelihood, zero = PackedLikelihood(packed, None, old.on_pass), np.zeros(len(whitening))
    bare = likelihood(zero, offset=0.0)
    at_zero = likelihood(zero) if packed.has_offset else bare
    return model._replace(
        likelihood=likelihood, whitening=whitening, null_information=bare.information, at_zero=at_zero
    )


def identify(packed: Packed, on_pass: Callable[[], None] | None = None) -> IdentifiedModel:
    """Decide rank once, from left to right. The information at zero settles it for free, if well conditioned."""
    p = len(packed.max_abs_centred)
    likelihood = PackedLikelihood(packed, None, on_pass)
    bare = null_fingerprint = likelihood(np.zeros(p), offset=0.0)
    # A column can vary, yet only in strata of weight 0.
    varies = (packed.max_abs_centred > ROUNDING * packed.max_abs_centre) & (bare.information.diagonal() > 0)
    kept, triangle, null_space = varies.nonzero()[0], None, np.empty((p, 0))
    if len(kept) < p:
        bare, null_space = _among(null_fingerprint, kept), unit_columns(p, np.flatnonzero(~varies))
    least = _WELL_CONDITIONED if packed.can_be_densified else _TOLERABLE
    if not is_well_conditioned(bare.information, least):
        if packed.is_large and (found := _exact_aliases(likelihood, kept, null_fingerprint, least)) is not None:
            kept, null_space = found
        else:
            kept, triangle, null_space = _rank_by_qr(packed, kept, null_fingerprint)
        bare = _among(null_fingerprint, kept)
    if len(kept) < p:
        likelihood = PackedLikelihood(packed, kept, on_pass)
    model = IdentifiedModel(likelihood, kept, None, null_space, bare.information, bare, null_fingerprint)
    if triangle is not None and not is_well_conditioned(bare.information):
        return rebased(model, triangle)
    return model._replace(at_zero=likelihood(np.zeros(len(kept)))) if packed.has_offset else model


def _among(at: Evaluation, columns: Ints) -> Evaluation:
    return Evaluation(at.loglik, at.score[columns], submatrix(at.information, columns))


def unit_columns(p: int, columns: Ints) -> Floats:
    """These columns of the identity."""
    axes = np.zeros((p, len(columns)))
    axes[columns, np.arange(len(columns))] = 1.0
    return axes


def _with_diagonal_times(information: Floats, factor: float) -> Floats:
    changed = information.copy()
    changed.ravel()[:: len(changed) + 1] *= factor
    return changed


def is_well_conditioned(information: Floats, least: float = _WELL_CONDITIONED) -> bool:
    return is_positive_definite(_with_diagonal_times(information, 1 - least))


def _noise(packed: Packed, bare: Evaluation) -> Floats:
    """The length of each column's rounding errors. At zero, the log-likelihood is about the rows' total weight."""
    return np.asarray(ROUNDING * np.sqrt(-bare.loglik) * packed.max_abs_centre)


def _exact_aliases(
    likelihood: PackedLikelihood, varying: Ints, bare: Evaluation, least: float
) -> tuple[Ints, Floats] | None:
    """The kept columns and the null space, if those are well conditioned and the others exactly collinear with them.

    The information suggests each alias, to five digits, and the score far along it gives the rest. The likelihood's
    fall far out on both sides then measures what is left of it in the rows themselves. These passes store no zeros.
    """
    p, lengths, noise = len(bare.score), np.sqrt(bare.information.diagonal()), _noise(likelihood.packed, bare)
    shifted = _with_diagonal_times(submatrix(bare.information, varying), 1 + _SMALL_SHIFT)
    factor, failure = lapack.dpotrf(shifted.T, clean=False, overwrite_a=True)
    is_spent = factor.diagonal() ** 2 < _SPENT * lengths[varying] ** 2
    kept, dropped = varying[~is_spent], np.delete(np.arange(p), varying[~is_spent])
    if failure or not is_well_conditioned(information := submatrix(bare.information, kept), least):
        return None
    factor, null_space = lapack.dpotrf(information.T, clean=False, overwrite_a=True)[0], unit_columns(p, dropped)
    spent, places = varying[is_spent], np.searchsorted(dropped, varying[is_spent])
    null_space[np.ix_(kept, places)] = -lapack.dpotrs(factor, bare.information[np.ix_(kept, spent)])[0]
    aliases, distances = null_space[:, places], _MAGNIFIED * np.sqrt(-bare.loglik) / lengths[spent]
    scores = np.array([likelihood.slope(far, offset=0.0)[1] for far in (aliases * distances).T.copy()]).T
    products = (bare.score[:, None] - scores) / distances  # the information times each alias
    aliases[kept] -= lapack.dpotrs(factor, products[kept])[0]
    falls = [
        2 * bare.loglik - likelihood.slope(far, offset=0.0)[0] - likelihood.slope(-far, offset=0.0)[0]
        for far in (aliases * distances).T.copy()
    ]
    left = np.sqrt(np.abs(falls)) / distances
    rounding = noise @ np.abs(aliases)
    if not (left <= RANK_TOLERANCE * lengths[spent] + rounding).all():
        return None
    takes_part = np.abs(aliases) * lengths[:, None] > _TAKES_PART * lengths[spent] + rounding
    null_space[:, places] = np.where(takes_part & (np.arange(p)[:, None] < spent), aliases, 0.0)
    null_space[spent, places] = 1.0
    return kept, null_space


def _information_after(columns: Ints, factors: list[Floats], block: Block) -> Floats:
    for factor in factors:
        block, columns = block.substituted(columns, factor), np.arange(len(columns))
    p = len(columns)
    return Totals.of(block.run(np.zeros(p), p), p, p).border


def _accurate_factor(packed: Packed, columns: Ints, information: Floats) -> Floats:
    """R with R'R = `information`, as accurate as a QR of the rows would give it (shifted Cholesky QR).

    One Cholesky factor resolves only five digits of a near dependence. So the columns are divided by it and their
    information is taken again, which resolves five more.
    """
    factors: list[Floats] = []
    product, floor = np.eye(len(columns)), ROUNDING**2 * information.diagonal()
    while True:
        # The floor is rounding error in the original columns. It keeps one that has cancelled to 0 definite.
        shift = _SHIFT * np.abs(information.diagonal()) + floor / product.diagonal() ** 2
        factors.append(cholesky(information + np.diag(shift), check_finite=False))
        product = factors[-1] @ product
        if len(factors) == _MOST_FACTORS or is_well_conditioned(information):
            return product
        information = packed.blocks.reduce(partial(_information_after, columns, factors.copy()), operator.add)


def _rank_by_qr(packed: Packed, varying: Ints, bare: Evaluation) -> tuple[Ints, Floats, Floats]:
    """The kept columns, their triangular factor, and the null space."""
    compressed = _accurate_factor(packed, varying, submatrix(bare.information, varying))
    lengths, noise = np.linalg.norm(compressed, axis=0), _noise(packed, bare)[varying]
    orthonormal, triangle = np.empty(compressed.shape[::-1]), np.zeros((len(varying),) * 2)
    dependence = np.eye(len(packed.max_abs_centred))
    kept: list[int] = []
    for j, column in enumerate(compressed.T):
        rank, span = len(kept), orthonormal[: len(kept)]
        along = span @ column
        along += span @ (column - along @ span)  # Gram-Schmidt, twice
        rest = column - along @ span
        multiples = solve_triangular(triangle[:rank, :rank], along, check_finite=False) if rank else along
        rounding, left = noise[j] + np.abs(multiples) @ noise[kept], np.linalg.norm(rest)
        if left > RANK_TOLERANCE * lengths[j] + rounding:
            rest -= (span @ rest) @ span
            orthonormal[rank], triangle[:rank, rank], triangle[rank, rank] = rest / left, along, left
            kept.append(j)
        else:
            takes_part = np.abs(multiples) * lengths[kept] > _TAKES_PART * lengths[j] + rounding
            dependence[varying[kept], varying[j]] = np.where(takes_part, -multiples, 0.0)
    return varying[kept], triangle[: len(kept), : len(kept)], np.delete(dependence, varying[kept], axis=1)
