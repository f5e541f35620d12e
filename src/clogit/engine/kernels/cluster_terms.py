"""Symmetric matrices of many clusters, each held as a sum of at most 2p terms w x x', and equation (20) on them.

Clusters with few rows then cost no more than those rows, however wide the model is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.lanes import LANES, Lanes, any_lane, multiply_add, splat, where
from clogit.engine.kernels.memory import Grid, grid

SERIES_LEVERAGE = 0.25  # up to here the series takes at most 11 terms, and at most 4 p clusters lie beyond
_SERIES_ERROR = 1e-7
_SPENT = 1e-14  # the share of a diagonal entry that is left, as rounding error, once its column is explained


class Terms(NamedTuple):
    """Matrix c is the sum of weight[r] x[r] x[r]' over r from start[c] to start[c + 1]."""

    start: Ints
    x: Floats
    weight: Floats


@kernel
def lay_out_runs(group: Codes, sizes: Ints, groups: int) -> tuple[Ints, Ints]:
    """Where each group's run of rows starts, and where each item's `sizes` rows do, within its group's run."""
    start, place = np.zeros(groups + 1, np.int64), np.empty(len(group), np.int64)
    for item in range(len(group)):
        place[item] = start[group[item] + 1]
        start[group[item] + 1] += sizes[item]
    for g in range(groups):
        start[g + 1] += start[g]
    for item in range(len(group)):
        place[item] += start[group[item]]
    return start, place


@kernel
def add_products(start: Ints, x: Floats, weight: Floats, sums: Floats) -> None:
    """Add each matrix's lower triangle to `sums` (matrices, p, p), or its diagonal to `sums` (matrices, 1, p)."""
    p = x.shape[1]
    for c in range(len(start) - 1):
        for r in range(start[c], start[c + 1]):
            term = x[r]
            if sums.shape[1] == 1:
                for j in range(p):
                    sums[c, 0, j] += weight[r] * term[j] * term[j]
            else:
                for j in range(p):
                    row, multiple = sums[c, j], weight[r] * term[j]
                    for k in range(j + 1):
                        row[k] += multiple * term[k]


@kernel
def factorise(firsts: Ints, x: Floats, weight: Floats, memory: Floats) -> None:
    """Turn the lower triangle in the p rows from each of `firsts` into p terms, by pivoted Cholesky.

    `memory` is (p + 1, p).
    """
    p = x.shape[1]
    matrix, left = memory[:p], memory[p]
    for first in firsts:
        for j in range(p):
            left[j] = x[first + j, j]
            for k in range(j + 1):
                matrix[j, k] = matrix[k, j] = x[first + j, k]
        for r in range(first, first + p):
            pivot, share, term = -1, _SPENT, x[r]
            for j in range(p):
                if left[j] > share * matrix[j, j] > 0:
                    pivot, share = j, left[j] / matrix[j, j]
            for j in range(p):
                term[j] = matrix[pivot, j] if pivot >= 0 else 0.0
            for earlier in range(first, r if pivot >= 0 else first):
                other, multiple = x[earlier], weight[earlier] * x[earlier, pivot]
                for j in range(p):
                    term[j] -= multiple * other[j]
            weight[r] = 1 / left[pivot] if pivot >= 0 else 0.0
            for j in range(p):
                left[j] = 0.0 if j == pivot else left[j] - weight[r] * term[j] * term[j]


@step
def _load(terms: Terms, first: int, clusters: int, side_by_side: Floats) -> int:
    """Put clusters' terms in the lanes of (depth, p + 1, 8), with the weights last. Returns the most terms."""
    p, depth = terms.x.shape[1], 0
    for k in range(clusters):
        depth = max(depth, terms.start[first + k + 1] - terms.start[first + k])
    lanes = grid(side_by_side, 0, 1)
    for place in range(depth * (p + 1)):
        lanes[place] = splat(0.0)
    for k in range(clusters):
        begin = terms.start[first + k]
        for r in range(terms.start[first + k + 1] - begin):
            for j in range(p):
                side_by_side[r, j, k] = terms.x[begin + r, j]
            side_by_side[r, p, k] = terms.weight[begin + r]
    return depth


@step
def _multiply(covariance: Floats, x: Grid, product: Grid, row: int) -> None:
    for j in range(len(covariance)):
        total = splat(0.0)
        for k in range(len(covariance)):
            total = multiply_add(covariance[j, k], x[row, k], total)
        product[row, j] = total


@step
def _dot(a: Grid, row: int, b: Grid, other: int, p: int) -> Lanes:
    total = splat(0.0)
    for j in range(p):
        total = multiply_add(a[row, j], b[other, j], total)
    return total


@step
def _add_series(v: Grid, row: int, x: Grid, y: Grid, depth: int, leverage: Lanes, power: Grid, p: int) -> None:
    """v becomes (1 - C H)^(-1/2) v by the binomial series, where C H v is the sum of w y x'v and y = C x.

    Each lane stops by its own leverage, so that a cluster's result does not depend on its neighbours.
    """
    for j in range(p):
        power[0, j] = v[row, j]
    k, size = 1, leverage
    while any_lane(size > _SERIES_ERROR):
        old, new, coefficient = (k - 1) % 2, k % 2, where(size > _SERIES_ERROR, 1 - 0.5 / k, 0.0)
        for j in range(p):
            power[new, j] = splat(0.0)
        for r in range(depth):
            multiple = coefficient * x[r, p] * _dot(x, r, power, old, p)
            for j in range(p):
                power[new, j] = multiply_add(multiple, y[r, j], power[new, j])
        for j in range(p):
            v[row, j] += power[new, j]
        k, size = k + 1, size * leverage


@kernel
def adjust_by_series(
    information: Terms, working: Terms | None, scores: Floats, covariance: Floats, memory: Floats, leverage: Floats
) -> None:
    """Multiply each cluster's score and working terms by its B, in place, if its `leverage` is small enough.

    Without `working`, those are the terms of `information`. `memory` is (4, most terms + 3, p + 1, 8).
    """
    p, by_lane, given, adjusted = len(covariance), memory[0], memory[2], memory[3]
    x, y = grid(by_lane, 0, p + 1), grid(memory[1], 0, p + 1)
    u, v = grid(given, 0, p + 1), grid(adjusted, 0, p + 1)
    power, changed = grid(given[-2:], 0, p + 1), information if working is None else working
    for first in range(0, len(scores), LANES):
        clusters = min(LANES, len(scores) - first)
        rows = depth = _load(information, first, clusters, by_lane)
        trace = splat(0.0)
        for r in range(depth):
            _multiply(covariance, x, y, r)
            trace += x[r, p] * _dot(x, r, y, r, p)
        if working is None:
            for r in range(depth):
                for j in range(p):
                    v[r, j] = y[r, j]
        else:
            rows = _load(working, first, clusters, given)
            for r in range(rows):
                _multiply(covariance, u, v, r)
        for k in range(LANES):
            for j in range(p):
                given[rows, j, k] = scores[first + min(k, clusters - 1), j]
        _multiply(covariance, u, v, rows)
        v[rows, p] = trace
        for r in range(rows + 1):
            _add_series(v, r, x, y, depth, where(trace < SERIES_LEVERAGE, trace, 0.0), power, p)
        for k in range(clusters):
            leverage[first + k], begin = adjusted[rows, p, k], changed.start[first + k]
            if leverage[first + k] < SERIES_LEVERAGE:
                for j in range(p):
                    scores[first + k, j] = adjusted[rows, j, k]
                for r in range(changed.start[first + k + 1] - begin):
                    for j in range(p):
                        changed.x[begin + r, j] = adjusted[r, j, k]
