"""The kernels' quantities for a design with a large factor, by sparse matrices. Rows are as in `kernels.py`."""

from __future__ import annotations

from typing import Any

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.choice.sets import ChoiceSets
from clogit.engine.columns import as_sparse, chosen_rows, compressed_rows, prefers_sparse
from clogit.formula.slopes import Slopes


class SparseChances:
    """The chances of the rows that can be chosen, set by set, at one value of the coefficients."""

    def __init__(self, sets: ChoiceSets, weights: Floats) -> None:
        self._rows, self._count, self._weights = sets.order, sets.labels.count, weights / weights.sum()
        self._set, self._beta = sets.labels.codes[sets.order], np.append(sets.draws.coefficients.beta, 1.0)
        self._x = as_sparse(chosen_rows(sets.columns, sets.order))
        predictor, highest = self._x @ self._beta, np.full(self._count, -np.inf)
        np.maximum.at(highest, self._set, predictor)
        odds = np.exp(predictor - highest[self._set])
        totals = np.bincount(self._set, odds, self._count)
        self._chances = odds / totals[self._set]
        self._log_sums = np.where(totals > 0, highest + np.log(totals.clip(1)), 0.0)
        self._by_set = _summing(self._set, self._count, self._chances)
        self._means = self._by_set @ self._x

    def demand(self, alternative: Ints, count: int, slopes: Slopes | None) -> Floats:
        """The quantities of `add_demand`."""
        alternative, weighted = alternative[self._rows], self._weights[self._set] * self._chances
        in_sets = compressed_rows([self._set], [np.ones(len(self._set))], self._count)

        def totals(by_row: Floats) -> Floats:
            """By alternative, and their gradients if `by_row` is proportional to the chances."""
            summing = _summing(alternative, count, by_row)
            rows = (summing @ self._x).toarray() - _product(summing @ in_sets, self._means)
            rows[:, -1] = summing.sum(axis=1)
            return np.asarray(rows)

        if slopes is None:
            return totals(weighted)
        rows, dx = [totals(weighted)], slopes.matrix(self._rows, len(self._beta))
        changes, by_alternative = dx @ self._beta, _summing(alternative, count, weighted)
        shares = by_alternative @ in_sets
        for changed in range(count):
            is_it = alternative == changed
            pulls = self._by_set @ (changes * is_it)
            row = totals(weighted * (changes * is_it - pulls[self._set]))
            # The derivatives of the changes and the pulls themselves.
            of_set = _summing(self._set[is_it], self._count, self._chances[is_it])
            own_x, own_dx = self._x[is_it], dx[is_it]
            of_pulls = of_set @ (own_x * changes[is_it, None] + own_dx) - self._means * pulls[:, None]
            row[:, :-1] -= _product(shares, of_pulls.tocsr())[:, :-1]
            row[changed, :-1] += (weighted[is_it] @ own_dx)[:-1]
            rows.append(row)
        return np.concatenate(rows)

    def log_sums(self, price_slopes: Any) -> Floats:
        """The quantities of `add_surplus`."""
        money = -1 / np.where(self._weights > 0, price_slopes @ self._beta, -1.0)
        worth = self._weights * money
        rows = np.array(
            [worth @ self._means + (worth * money * self._log_sums) @ price_slopes, (worth * money) @ price_slopes]
        )
        rows[:, -1] = worth @ self._log_sums, worth.sum()
        return rows


def _summing(groups: Codes | Ints, count: int, weights: Floats) -> Any:
    """(count, rows) the matrix that adds up each group's rows, with these weights."""
    return compressed_rows([groups], [weights], count).T.tocsr()


def _product(left: Any, right: Any) -> Floats:
    """Written out. Where most alternatives are in most sets, the factors have too few zeros to spare."""
    if any(prefers_sparse(each.shape[0], each.shape[1], each.nnz) for each in (left, right)):
        return np.asarray((left @ right).toarray())
    return np.asarray(left.toarray() @ right.toarray())
