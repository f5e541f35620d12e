"""Symmetric matrices of many clusters, each held as a sum of at most 2p terms w x x', and power series in them.

Clusters with few rows then cost no more than those rows, however wide the model is.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel, step
from clogit.engine.kernels.gram import add_products
from clogit.engine.kernels.lanes import LANES, multiply_add, splat
from clogit.engine.kernels.memory import Grid, grid, number_grid
from clogit.engine.kernels.tiles import SQUARE

_SERIES_ERROR = 1e-9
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
def write_out(start: Ints, x: Floats, weight: Floats, sums: Floats) -> None:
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
def _multiply(product: Grid, left: Grid, right: Grid, height: int, width: int, rows: int) -> None:
    """product = left' right in each lane."""
    for i in range(height + SQUARE - 1):
        for j in range(width + SQUARE - 1):
            product[i, j] = splat(0.0)
    add_products(product, left, right, height, width, 0, rows)


def series_memory(depth: int, p: int, vectors: int) -> Floats:
    """For `multiply_by_series`, on matrices of up to `depth` terms."""
    return np.zeros((6, (max(depth, p) + SQUARE + 1) * (max(depth, vectors) + SQUARE + 1), LANES))


@kernel
def multiply_by_series(
    terms: Terms, chosen: Ints, ratios: Floats, coefficients: Floats, vectors: Floats, memory: Floats, products: Floats
) -> None:
    """Fill `products` (vectors, p, tiles, 8) with (c_0 H + c_1 H^2 + ...) v, for the `chosen` H, eight to a tile.

    `vectors` has that shape, or one tile for all. `ratios` bound the matrices' eigenvalues, and so tell where the
    series may stop. With a ratio of 0 it stops at c_0 H. The powers are taken among the terms, which are often few.
    """
    (count, p, tiles, _), depth = products.shape, 0
    for c in chosen:
        depth = max(depth, terms.start[c + 1] - terms.start[c])
    by_term, by_column, by_vector, room = (depth + SQUARE) | 1, (p + SQUARE) | 1, (count + SQUARE) | 1, memory.shape[1]
    x, x_numbers = grid(memory, 0, by_column), number_grid(memory, 0, LANES * by_column)  # weights follow the columns
    turned, inner = grid(memory, room, by_term), grid(memory, 2 * room, by_term)
    v, total = grid(memory, 3 * room, by_vector), grid(memory, 4 * room, by_vector)
    given, result = grid(vectors, 0, vectors.shape[2]), grid(products, 0, tiles)
    for tile in range(tiles):
        lanes, n, ratio = min(LANES, len(chosen) - LANES * tile), 0, 0.0
        for c in chosen[LANES * tile : LANES * tile + lanes]:
            n, ratio = max(n, terms.start[c + 1] - terms.start[c]), max(ratio, ratios[c])
        for r in range(n):
            for j in range(p + 2):
                x[r, j] = splat(0.0)
        for k in range(lanes):
            c = chosen[LANES * tile + k]
            for r in range(terms.start[c + 1] - terms.start[c]):
                term, weight = terms.x[terms.start[c] + r], terms.weight[terms.start[c] + r]
                for j in range(p):
                    x_numbers[r, LANES * j + k] = term[j]
                x_numbers[r, LANES * p + k], x_numbers[r, LANES * (p + 1) + k] = weight, weight if ratios[c] else 0.0
        for j in range(p):
            for r in range(n):
                turned[j, r] = x[r, j]
            for b in range(count):
                v[j, b] = given[b * p + j, min(tile, vectors.shape[2] - 1)]
        power, spare, order, size = grid(memory, 5 * room, by_vector), v, 1, ratio
        _multiply(power, turned, v, n, count, p)
        for r in range(n):
            for b in range(count):
                power[r, b] *= x[r, p]
                total[r, b] = coefficients[0] * power[r, b]
        _multiply(inner, turned, turned, n if size > _SERIES_ERROR else 0, n, p)
        while size > _SERIES_ERROR:
            _multiply(spare, inner, power, n, count, n)
            power, spare = spare, power
            for r in range(n):
                for b in range(count):
                    power[r, b] *= x[r, p + 1]
                    total[r, b] = multiply_add(coefficients[order], power[r, b], total[r, b])
            order, size = order + 1, size * ratio
        _multiply(v, x, total, p, count, n)
        for b in range(count):
            for j in range(p):
                result[b * p + j, tile] = v[j, b]
