"""Products with the hat matrix of a Poisson regression that has an intercept for each stratum, cluster by cluster.

No block of that matrix is formed unless it is small, and no zero of a column is stored. A *cell* is the rows that one
stratum has in one cluster. Kernels take the `chosen` clusters, whose rows lie end to end in `values` (rows, vectors).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.jit import kernel, step, subroutine
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.tiles import Tiles

_USUAL_STEPS = 8  # of Lanczos's method


class Compressed(NamedTuple):
    """A matrix in compressed rows: row i has the entries from start[i] to start[i + 1]."""

    start: Ints
    column: Codes
    value: Floats


class CountRows(NamedTuple):
    """Rows in the order of their cells, and cells in that of their clusters. U has the rows root (x - mean).

    Attributes:
        first_cell: (clusters + 1,).
        first_row: (cells + 1,).
        stratum: (cells,).
        intercept: (cells,) one over the root of the stratum's expected total, or 0 if the cell is the whole stratum.
        root: (rows,) of each expected count.
        x: (rows, p).
        means: (strata, p) of x, weighted by the expected counts.
    """

    first_cell: Ints
    first_row: Ints
    stratum: Codes
    intercept: Floats
    root: Floats
    x: Compressed
    means: Compressed


@kernel
def list_places(tiles: Tiles, omits_anchor: bool) -> tuple[Ints, Ints]:
    """Each row's tile, and its place as in `Entries`, stratum by stratum. An anchor that has no slab comes last."""
    found, count = np.empty((2, LANES * (len(tiles.sign) + len(tiles.weight))), np.int64), 0
    lanes_in_stratum = LANES if tiles.spread else 1
    for tile in range(len(tiles.weight)):
        last = tiles.start[tile + 1]
        for lane in range(0, LANES, lanes_in_stratum):
            for slab in range(tiles.start[tile], last + omits_anchor if tiles.weight[tile, lane] > 0 else 0):
                for k in range(lane, lane + (lanes_in_stratum if slab < last else 1)):
                    if slab == last or tiles.sign[slab, k]:
                        found[0, count], found[1, count] = tile, LANES * (slab + tile) + k
                        count += 1
    return found[0, :count], found[1, :count]


@step
def _add_row(matrix: Compressed, row: int, multiple: float, sums: Floats) -> None:
    for e in range(matrix.start[row], matrix.start[row + 1]):
        sums[np.uint32(matrix.column[e])] += multiple * matrix.value[e]


@step
def _row_times(matrix: Compressed, row: int, vector: Floats) -> float:
    total = 0.0
    for e in range(matrix.start[row], matrix.start[row + 1]):
        total += matrix.value[e] * vector[np.uint32(matrix.column[e])]
    return total


@step
def _add_lines(matrix: Compressed, row: int, multiple: float, lines: Floats, sums: Floats) -> None:
    for e in range(matrix.start[row], matrix.start[row + 1]):
        value, line = multiple * matrix.value[e], lines[matrix.column[e]]
        for b in range(len(sums)):
            sums[b] += value * line[b]


@step
def _list_columns(rows: CountRows, cluster: int, seen_in: Ints, listed: Codes) -> int:
    """List the columns of the cluster's strata, and return their number."""
    count = 0
    for cell in range(rows.first_cell[cluster], rows.first_cell[cluster + 1]):
        stratum = rows.stratum[cell]
        for e in range(rows.means.start[stratum], rows.means.start[stratum + 1]):
            j = rows.means.column[e]
            if seen_in[j] != cluster:
                seen_in[j], listed[count] = cluster, j
                count += 1
    return count


@subroutine
def _sum_rows(rows: CountRows, cluster: int, vector: Floats, sums: Floats, by_cell: Floats) -> None:
    """Add U'vector to `sums`, and put in `by_cell` the same product with each intercept's column of unit length."""
    first_cell = rows.first_cell[cluster]
    first = rows.first_row[first_cell]
    for cell in range(first_cell, rows.first_cell[cluster + 1]):
        total = 0.0
        for row in range(rows.first_row[cell], rows.first_row[cell + 1]):
            multiple = rows.root[row] * vector[row - first]
            total += multiple
            _add_row(rows.x, row, multiple, sums)
        _add_row(rows.means, rows.stratum[cell], -total, sums)
        by_cell[cell - first_cell] = total * rows.intercept[cell]


@subroutine
def _times_hat(
    rows: CountRows, cluster: int, covariance: Floats, listed: Codes, vector: Floats, memory: Floats, product: Floats
) -> None:
    """The cluster's block of the hat matrix, times `vector`."""
    sums, solved, by_cell, first_cell = memory[0], memory[1], memory[2], rows.first_cell[cluster]
    for j in listed:
        sums[j] = solved[j] = 0.0
    _sum_rows(rows, cluster, vector, sums, by_cell)
    for j in listed:
        line, multiple = covariance[j], sums[j]
        if 4 * len(listed) > len(line):  # whole lines are read with vector instructions
            for k in range(len(line)):
                solved[k] += multiple * line[k]
        else:
            for k in listed:
                solved[np.uint32(k)] += multiple * line[np.uint32(k)]
    first = rows.first_row[first_cell]
    for cell in range(first_cell, rows.first_cell[cluster + 1]):
        level = by_cell[cell - first_cell] * rows.intercept[cell] - _row_times(rows.means, rows.stratum[cell], solved)
        for row in range(rows.first_row[cell], rows.first_row[cell + 1]):
            product[row - first] = rows.root[row] * (_row_times(rows.x, row, solved) + level)


@step
def _length(vector: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += vector[i] * vector[i]
    return math.sqrt(total)


@subroutine
def _combine(lanczos: Floats, steps: int, n: int, fractions: Floats, pivots: Floats, result: Floats) -> None:
    """Sum the fractions of the tridiagonal matrix, times its first axis, and return to the rows' coordinates."""
    poles, shares = fractions.shape[1], pivots[steps]
    for k in range(steps - 1, -1, -1):
        diagonal, coupling = lanczos[k, n], lanczos[k, n + 1]
        for j in range(poles):
            below = coupling * coupling * pivots[k + 1, j] if k < steps - 1 else 0.0
            pivots[k, j] = 1 / (diagonal + fractions[0, j] - below)
    for i in range(n):
        result[i] = 0.0
    for k in range(steps):
        total = 0.0
        for j in range(poles):
            shares[j] = pivots[k, j] * (-lanczos[k - 1, n + 1] * shares[j] if k else fractions[1, j])
            total += shares[j]
        for i in range(n):
            result[i] += total * lanczos[k, i]


@kernel
def apply_fractions(
    rows: CountRows, covariance: Floats, chosen: Ints, fractions: Floats, tolerance: float, values: Floats
) -> None:
    """Multiply `values` by the sum of w / (s + 1 - hat), in each cluster, by Lanczos's method.

    `fractions` is (2, poles): the rising shifts s, then the weights w. `tolerance` bounds the relative residual.
    """
    p, most, poles = len(covariance), 0, fractions.shape[1]
    for c in chosen:
        most = max(most, rows.first_row[rows.first_cell[c + 1]] - rows.first_row[rows.first_cell[c]])
    seen_in, columns, memory = np.full(p, -1, np.int64), np.empty(p, np.int32), np.zeros((3, max(p, most)))
    # A line of `lanczos` is a vector of the basis, then its diagonal entry and the one that couples it to the next.
    lanczos, pivots = np.empty((2 * _USUAL_STEPS, most + 2)), np.empty((2 * _USUAL_STEPS, poles))
    product, first = np.empty(most), 0
    for c in chosen:
        begin, end = rows.first_row[rows.first_cell[c]], rows.first_row[rows.first_cell[c + 1]]
        n, listed = end - begin, columns[: _list_columns(rows, c, seen_in, columns)]
        effort = len(listed) * len(listed) + 4 * (rows.x.start[end] - rows.x.start[begin])
        is_formed = n * n < effort and n < min(n, _USUAL_STEPS) * values.shape[1]
        hat = np.empty((n, n) if is_formed else (0, 0))
        for row in range(len(hat)):
            for i in range(n):
                product[i] = 1.0 if i == row else 0.0
            _times_hat(rows, c, covariance, listed, product, memory, hat[row])
        for b in range(values.shape[1]):
            for i in range(n):
                product[i] = values[first + i, b]
            size = length = _length(product, n)
            steps, residual, pivot = 0, 1.0, 1.0
            # Without rounding, n steps would be the most.
            while length > 0 and abs(residual) > tolerance and steps < 20 * n + 100:
                if steps + 1 == len(lanczos):
                    lanczos, pivots = np.concatenate((lanczos, lanczos)), np.empty((2 * len(pivots), poles))
                vector, earlier = lanczos[steps], lanczos[max(steps - 1, 0)]
                coupling, diagonal = length if steps else 0.0, 0.0
                for i in range(n):
                    vector[i], product[i] = product[i] / length, 0.0
                for row in range(len(hat)):
                    for i in range(n):
                        product[i] += vector[row] * hat[row, i]
                if not is_formed:
                    _times_hat(rows, c, covariance, listed, vector, memory, product)
                for i in range(n):
                    product[i] = vector[i] - product[i] - coupling * earlier[i]
                    diagonal += vector[i] * product[i]
                for i in range(n):
                    product[i] -= diagonal * vector[i]
                length, pivot = _length(product, n), diagonal + fractions[0, 0] - coupling * coupling / pivot
                vector[n], vector[n + 1] = diagonal, length
                steps, residual = steps + 1, residual * length / pivot
            _combine(lanczos, steps, n, fractions, pivots, product)
            for i in range(n):
                values[first + i, b] = size * product[i]
        first += n


@step
def _row_size(matrix: Compressed, row: int, scales: Floats) -> float:
    total = 0.0
    for e in range(matrix.start[row], matrix.start[row + 1]):
        total += abs(matrix.value[e]) * scales[np.uint32(matrix.column[e])]
    return total


@kernel
def bound_leverages(rows: CountRows, scales: Floats, bounds: Floats) -> None:
    """The largest leverage of an intercept, plus a bound on the trace of U C U'. `scales` are the roots of diag(C)."""
    for c in range(len(bounds)):
        trace = largest = 0.0
        for cell in range(rows.first_cell[c], rows.first_cell[c + 1]):
            of_mean, total = _row_size(rows.means, rows.stratum[cell], scales), 0.0
            for row in range(rows.first_row[cell], rows.first_row[cell + 1]):
                expected, length = rows.root[row] * rows.root[row], _row_size(rows.x, row, scales) + of_mean
                trace, total = trace + expected * length * length, total + expected
            largest = max(largest, total * rows.intercept[cell] * rows.intercept[cell])
        bounds[c] = largest + trace


@kernel
def project(rows: CountRows, chosen: Ints, vectors: Floats, is_squared: bool, values: Floats) -> None:
    """Fill `values` with U @ `vectors`. If `is_squared`, add its squares to a line of `values` for each cluster."""
    width, place = vectors.shape[1], 0
    level, line = np.empty(width), np.empty(width)
    for position in range(len(chosen)):
        for cell in range(rows.first_cell[chosen[position]], rows.first_cell[chosen[position] + 1]):
            for b in range(width):
                level[b] = 0.0
            _add_lines(rows.means, rows.stratum[cell], -1.0, vectors, level)
            for row in range(rows.first_row[cell], rows.first_row[cell + 1]):
                root, result = rows.root[row], values[position if is_squared else place]
                for b in range(width):
                    line[b] = root * level[b]
                _add_lines(rows.x, row, root, vectors, line)
                for b in range(width):
                    result[b] = result[b] + line[b] * line[b] if is_squared else line[b]
                place += 1


@kernel
def sum_by_cluster(
    rows: CountRows, chosen: Ints, p: int, values: Floats, start: Ints, column: Codes, sums: Floats
) -> None:
    """Each cluster's U'values, then its products with the intercepts, which follow the p columns, as compressed rows.

    `sums` is (vectors, entries). It and `column` have room for each cell's means, and one more.
    """
    seen_in, listed, by_column = np.full(p, -1, np.int64), np.empty(p, np.int32), np.zeros(p)
    vector, by_cell, first, start[0] = np.empty(len(values)), np.empty(len(values)), 0, 0
    for position in range(len(chosen)):
        c = chosen[position]
        first_cell, last_cell = rows.first_cell[c], rows.first_cell[c + 1]
        n, count = rows.first_row[last_cell] - rows.first_row[first_cell], _list_columns(rows, c, seen_in, listed)
        for b in range(values.shape[1]):
            for i in range(n):
                vector[i] = values[first + i, b]
            _sum_rows(rows, c, vector, by_column, by_cell)
            e = start[position]
            for j in listed[:count]:
                column[e], sums[b, e], by_column[j] = j, by_column[j], 0.0
                e += 1
            for cell in range(first_cell, last_cell):
                if rows.intercept[cell]:
                    column[e], sums[b, e] = p + rows.stratum[cell], by_cell[cell - first_cell]
                    e += 1
            start[position + 1] = e
        first += n


@kernel
def average(rows: CountRows, cells: Ints, totals: Floats, p: int) -> None:
    """Fill `rows.means`, which has room for all of x. `cells` are in the order of their strata, which have `totals`."""
    x, means, position, end = rows.x, rows.means, np.full(p, -1, np.int64), 0
    for cell in cells:
        stratum = rows.stratum[cell]
        for row in range(rows.first_row[cell], rows.first_row[cell + 1]):
            share = rows.root[row] * rows.root[row] / totals[stratum]
            for e in range(x.start[row], x.start[row + 1]):
                j = x.column[e]
                if position[j] < means.start[stratum]:
                    position[j], means.column[end], means.value[end] = end, j, 0.0
                    end += 1
                means.value[position[j]] += share * x.value[e]
        means.start[stratum + 1] = end
