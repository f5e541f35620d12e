"""Mean semi-elasticities, which a panel identifies without its intercepts (Kitazawa, 2012).

In a logit, d log P(y = 1) / dx is (1 - P) times the predictor's slope in x. Each row's 1 - y has the mean 1 - P, so it
can take its place in an average. For counts, d log E y / dx is the slope itself.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from clogit.arguments import check_alpha
from clogit.arrays import Floats
from clogit.errors import DataError, StudyWarning
from clogit.inference.combinations import IntervalMethod, along
from clogit.inference.delta import as_frame
from clogit.inference.means import MeanErrors, row_weights
from clogit.inference.model import Model
from clogit.inference.row_slopes import UNIDENTIFIED, Piece, row_slopes
from clogit.io.labels import COHORT_ROW, SITE_MONTH
from clogit.messages import counted, named
from clogit.sample.sample import Sample
from clogit.solve.solution import Solution

_AT_ONCE = 2**22  # values in the influences or the gradients of the quantities that are taken together


def semi_elasticities(model: Model, alpha: float, method: IntervalMethod) -> pd.DataFrame:
    check_alpha(alpha)
    sample, solution = model.solved("semi_elasticities")
    _require_a_panel(sample)
    means, design = _Means(model, sample, solution), sample.design
    order, table, refused = [], {}, defaultdict(list)
    plain: list[int] = []

    def add(names: list[str], pieces: list[Piece]) -> None:
        for name, row in zip(names, means.rows(pieces, alpha, method), strict=True):
            if row is None:
                refused[UNIDENTIFIED].append(name)
            else:
                table[name] = row

    for names, slope in row_slopes(sample):
        order += names
        if isinstance(slope, str):
            refused[slope] += names
        elif isinstance(slope, tuple):
            plain += slope
        else:
            add(names, slope)
    if plain:
        ones = np.ones(sample.problem.rows)
        add([design.names[j] for j in plain], [Piece(np.eye(len(plain), dtype=bool), [ones], np.c_[plain])])
    for reason, names in refused.items():
        warnings.warn(f"There is no semi-elasticity for {named(names)}. {reason}", StudyWarning, stacklevel=3)
    values = np.reshape([table.get(name, np.full(4, np.nan)) for name in order], (-1, 4))
    return as_frame(values, order)


class _Means:
    """Of 1 - y, or for counts of 1, times slopes of the predictor, over all the rows kept."""

    def __init__(self, model: Model, sample: Sample, solution: Solution) -> None:
        problem, self._model, self._errors = sample.problem, model, MeanErrors(sample, solution)
        self._kept, y = np.flatnonzero(problem.strata.of_row >= 0), problem.response.y
        shares = row_weights(sample)[self._kept]
        shares /= shares.sum()
        self._weighted = shares * ~y[self._kept] if sample.options.family.has_controls else shares
        self._unit_shares = self._errors.by_unit([np.ones(problem.rows)], self._kept, shares)

    def rows(self, pieces: list[Piece], alpha: float, method: IntervalMethod) -> Iterator[Floats | None]:
        """Each quantity's estimate, error and limits, or None if it is not identified."""
        coefficients = self._model.estimates.coefficients
        beta = np.append(coefficients.beta, 1.0)
        sums = [self._errors.by_unit(each.partners, self._kept, self._weighted) for each in pieces]
        count, at_once = len(pieces[0].steps), max(_AT_ONCE // max(len(beta), len(self._unit_shares)), 1)
        for first in range(0, count, at_once):
            size = min(at_once, count - first)
            weights, own = np.zeros((size, len(beta))), np.zeros((len(self._unit_shares), size))
            for (steps, _, positions), by_unit in zip(pieces, sums, strict=True):
                weights[:, positions] = steps[first : first + size, :, None] * by_unit.sum(axis=0)
                own += by_unit @ (steps[first : first + size] @ beta[positions]).T
            own -= self._unit_shares * (weights @ beta)
            is_known = np.count_nonzero(along(weights[:, :-1], coefficients.aliases), axis=1) == 0
            found = np.empty((size, 4))
            if is_known.any():
                found[is_known] = self._table(weights[is_known], own[:, is_known], alpha, method)
            yield from (row if is_row else None for row, is_row in zip(found, is_known, strict=True))

    def _table(self, weights: Floats, own: Floats, alpha: float, method: IntervalMethod) -> Floats:
        """(quantities, 4) for weights @ (coefficients, 1), on which the units have this influence of their `own`."""
        inference, offset = self._model.inference, weights[:, -1:]
        wanted = inference.combine(weights[:, :-1])
        errors, limits = self._errors.table(own, wanted, inference, alpha, method)
        return np.column_stack([wanted.estimates[:, None] + offset, errors, limits + offset])


def _require_a_panel(sample: Sample) -> None:
    """Refuse rows that were chosen by their outcome, whose share of cases is the design's and not the population's."""
    source, strata, screened = sample.screened.source, sample.problem.strata, sample.screened
    is_whole = strata.sizes > 0
    if screened.missing is not None:
        codes = screened.labels.codes[screened.missing]
        is_whole[codes[codes >= 0]] = False
    most, account = strata.cases.max(), sample.account
    if SITE_MONTH in source.options.built or (source.table is not None and COHORT_ROW in source.table.columns):
        sign = "these strata were built around their cases"
    elif not sample.options.family.has_controls:
        return
    elif most <= 1:
        sign = "no stratum has more than one case, as in matched sets or choices"
    elif np.count_nonzero(is_whole) > 1 and strata.cases[is_whole].min() == most:
        sign = f"every complete stratum has {counted(most, 'case')}, as in matched sets"
    else:
        if account.informative_strata + account.strata_lost_to_missing == account.strata:
            warnings.warn(
                "Every stratum has both outcomes. The semi-elasticities are wrong if the rows were sampled by "
                "their outcome, or if units whose outcome never changes were dropped.",
                StudyWarning,
                stacklevel=4,
            )
        return
    raise DataError(
        f"Semi-elasticities need the population's share of cases, but {sign}. Report the coefficients, which are near "
        "the semi-elasticities if the outcome is rare. For choices, use clogit.choice.elasticities. In a panel, keep "
        "the units whose outcome never changes."
    )
