"""Refusals of variances that no outcomes could determine. They depend on the covariates and the groups alone."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import null_space

from clogit.arrays import Floats, Ints
from clogit.engine.kernels.lanes import LANES
from clogit.errors import DataError
from clogit.groups.labels import FEWEST_GROUPS
from clogit.groups.likelihoods import INFORMATION, GroupLikelihoods, totals_width, triangle
from clogit.messages import counted, joined

EXPLAINED = 1e-8  # the share of a column's information that rounding leaves, when others explain all of it
_ROUNDING = 1e-11  # of a moment of size 1, with room for the contour kernel's error of about 1e-13
_NUMBERS_AT_ONCE = 200_000


def require_groups_to_compare(information: Floats, names: tuple[str, ...]) -> None:
    """Each random column must vary in enough groups, and the fixed terms must leave differences between them."""
    q, total = len(names), information.sum(axis=0)
    scaled = information / np.sqrt(np.outer(total.diagonal(), total.diagonal()))
    explained = (scaled[:, :q] @ np.linalg.pinv(scaled.sum(axis=0), hermitian=True) * scaled[:, :q]).sum(axis=(0, 2))
    for j, name in enumerate(names):
        if (groups := int(np.count_nonzero(information[:, j, j]))) < FEWEST_GROUPS:
            raise DataError(
                f"The random term {name} varies within the strata of only {counted(groups, 'group')}, and its "
                f"variance needs at least {FEWEST_GROUPS}. Make it a fixed term."
            )
        if explained[j] > 1 - EXPLAINED:
            raise DataError(
                f"The fixed terms already give each group its own coefficient of {name}, so its variance cannot be "
                "told apart from the means. Drop its interactions with traits of the group, or make it a fixed term."
            )


def _expected_scores(likelihoods: GroupLikelihoods, points: Floats, unit: Floats, entries: Ints) -> Iterator[Floats]:
    """The scores of the means and of the covariance's `entries`, at zero variance and the first of `points` (p, 8).

    A row is one group's expectation of them under another of the points. Rows come a few groups at a time.
    """
    (p, _), (i, j), groups = points.shape, entries.T, len(likelihoods.rows)
    size = max(1, _NUMBERS_AT_ONCE // (LANES * totals_width(p, INFORMATION)))
    for first in range(0, groups, size):
        totals = likelihoods(first, np.tile(points, (min(size, groups - first), 1, 1)), INFORMATION)
        change = (totals[..., 1:] - totals[..., :1]).swapaxes(1, 2).reshape(-1, totals.shape[1])
        means = -change[:, 1 : 1 + p] / unit
        second = change[:, 1 + p + triangle(p)[2][i, j]] / (unit[i] * unit[j])
        rows = np.hstack([means, means[:, i] * means[:, j] + second])
        yield rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)


def require_identified(
    likelihoods: GroupLikelihoods,
    beta: Floats,
    unit: Floats,
    reach: Floats,
    names: tuple[str, ...],
    blocks: list[list[int]],
) -> None:
    """Refuse a covariance whose score, over all possible outcomes, is a combination of the other parameters' scores.

    At zero variance a group's score for the covariance is (ss' - H) / 2, where s and H are its score and information
    for the means. The likelihood is a complete exponential family, so a combination of scores is 0 for all outcomes
    exactly if its expectation is 0 under all coefficients. Those expectations need only s and H, at generic points.
    `unit` and `reach` are each column's typical and largest difference within strata.
    """
    entries = np.array([pair for block in blocks for pair in combinations_with_replacement(block, 2)])
    p, rng, tolerance = len(beta), np.random.default_rng(0), _ROUNDING * np.sqrt(LANES * len(likelihoods.rows))
    # Short steps suit a rare column, and long steps suit a column with an outlier.
    lengths = np.geomspace(1 / reach, 1 / unit, LANES, axis=1) / np.sqrt(p)
    centre = beta + lengths[:, 0] * rng.normal(size=p)  # not beta itself, as scores can vanish by symmetry at 0
    triangular, rank, before = np.zeros((0, p + len(entries))), 0, -1
    while rank > before:
        points, before = centre[:, None] + lengths * rng.normal(size=lengths.shape), rank
        points[:, 0] = centre
        for rows in _expected_scores(likelihoods, points, unit, entries):
            triangular = np.asarray(np.linalg.qr(np.vstack([triangular, rows]), mode="r"))
            rank = int(np.linalg.matrix_rank(triangular, tolerance))
            if rank - np.linalg.matrix_rank(triangular[:, :p], tolerance) == len(entries):
                return
    shares = np.linalg.norm(null_space(triangular, tolerance / np.linalg.norm(triangular, 2))[p:], axis=1)
    raise _not_identified(entries[shares**2 > EXPLAINED * shares.max() ** 2], names)


def _not_identified(entries: Ints, names: tuple[str, ...]) -> DataError:
    if variances := [names[i] for i, j in entries if i == j]:
        return DataError(
            f"The variance of {joined(variances)} is not identified: whatever the outcomes, the likelihood cannot tell "
            "it apart from the means or from the other variances. That happens with a binary term and one pair in "
            "each group. Make the term fixed, or use groups that hold several strata."
        )
    return DataError(
        f"The correlation of {names[entries[0, 0]]} and {names[entries[0, 1]]} is not identified, as when no group has "
        "both terms varying within its strata. Make the terms independent with ||."
    )
