"""Finding the nodes of the torus at which the characteristic function is not negligible.

Covariates on a lattice can put peaks anywhere on the torus, so nodes are ruled out by a bound, not by their distance
from the origin. The squared modulus of a factor is the characteristic function of a difference of two draws. A
geometric mean is at most the arithmetic one, so over n factors |phi|^(2/n) <= sum of share * cos(node . difference).
Fixing one coordinate after another, and bounding the rest by the triangle inequality, discards whole slabs at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.engine.jit import kernel_always_compiled
from clogit.exact_inference.product import Product, TooCostly, distinct_rows

MAX_PAIRS = 500_000  # factors past this are left out of the bound, which stays valid
ENTRY_COST = 25  # one entry of the bound's tables, in the terms that could be evaluated in that time
PILOT = 0.01  # the share of the allowed work after which a forecast is trusted
MAX_TABLE = 20_000_000
BATCH = 1_000_000  # entries held at a time

Complex = NDArray[np.complex128]


@dataclass(frozen=True)
class Nodes:
    """Nodes, as indices along each axis, stored by lines along the last axis.

    Attributes:
        lines: (lines, axes - 1) the other indices.
        line: (nodes,) each node's line.
        last: (nodes,) each node's last index.
    """

    lines: Ints
    line: NDArray[np.int32]
    last: NDArray[np.int32]

    def indices(self) -> Ints:
        return np.column_stack([self.lines[self.line], self.last])


def phases(indices: Ints, points: Ints, periods: Ints) -> Complex:
    """(nodes, points) exp(i node . point). Whole turns are removed in integers, so large points lose no digits."""
    result = np.ones((len(indices), len(points)), complex)
    for index, exponents, period in zip(indices.T, points.T, periods, strict=True):
        result *= np.exp(2j * np.pi * np.arange(period) / period)[np.outer(index, exponents % period) % period]
    return result


@dataclass(frozen=True)
class _Level:
    """How to sum the differences over one axis, leaving groups that agree on all later axes.

    Attributes:
        values: The distinct differences along this axis.
        value: Each incoming group's place among `values`.
        group: Each incoming group's outgoing group.
    """

    values: Ints
    value: Ints
    group: Ints


class Envelope:
    """The bound on the modulus of a product's characteristic function, at any tilt."""

    def __init__(self, product: Product) -> None:
        self._product = product
        self._is_open = product.points[:, : product.open_strata].any(axis=1)
        self._factor = np.repeat(np.arange(len(product.sizes)), product.sizes)
        blocks = _paired_terms(product)
        empty = np.zeros(0, np.int64)
        self._terms = np.concatenate([empty, *blocks])
        self._first = np.concatenate([empty, *(np.repeat(block, len(block)) for block in blocks)])
        self._second = np.concatenate([empty, *(np.tile(block, len(block)) for block in blocks)])
        points = product.points[:, product.open_strata :]
        differences = np.vstack([0 * points[:1], points[self._first] - points[self._second]])
        suffixes, self._difference = distinct_rows(differences)
        self.levels = []
        while suffixes.shape[1]:
            values, value = np.unique(suffixes[:, 0], return_inverse=True)
            suffixes, group = distinct_rows(suffixes[:, 1:])
            self.levels.append(_Level(values, value, group))

    def shares(self, probabilities: Floats) -> tuple[Floats, int]:
        """Return each distinct difference's share in the bound, and n."""
        product = self._product
        repeats = product.repeats[self._factor]
        # In an open stratum each person is a factor. Whatever the node's coordinate on the stratum's own axis, two
        # rows with variances v and v' then count for at least v v' / (the sum of the stratum's variances).
        variances = repeats * probabilities * (1 - probabilities)
        membership = product.points[:, : product.open_strata]
        stratum_variance = np.maximum(membership @ (variances @ membership), np.finfo(float).tiny)
        roots = np.where(self._is_open, variances / np.sqrt(stratum_variance), np.sqrt(repeats) * probabilities)
        count = max(1, int(product.repeats[np.unique(self._factor[self._terms])].sum()))
        weights = roots[self._first] * roots[self._second] / count
        return np.bincount(self._difference, np.append(max(0, 1 - weights.sum()), weights)).astype(np.float64), count


def _paired_terms(product: Product) -> list[Ints]:
    """The terms of each open stratum and of each other factor, smallest first, for as long as their pairs are few."""
    is_closed = ~product.most[:, : product.open_strata].any(axis=1)
    blocks = [np.flatnonzero(column) for column in product.points[:, : product.open_strata].T]
    blocks += [product.starts[factor] + np.arange(product.sizes[factor]) for factor in np.flatnonzero(is_closed)]
    blocks.sort(key=len)
    return blocks[: np.searchsorted(np.cumsum([len(block) ** 2 for block in blocks]), MAX_PAIRS, "right")]


class Search:
    """One pass over the torus. Conjugate nodes have conjugate values, so it covers half of the first axis.

    Attributes:
        neglected: A bound on the sum of |phi| over the nodes of the whole torus that were ruled out.
    """

    def __init__(self, envelope: Envelope, probabilities: Floats, periods: Ints, cutoff: float) -> None:
        self._levels, self._periods, self._cutoff = envelope.levels, periods, cutoff
        self._shares, self._count = envelope.shares(probabilities)
        self._entries = 0
        self.neglected = 0.0

    def batches(self, node_cost: float, max_work: float, max_neglected: float) -> Iterator[Nodes]:
        """Yield the nodes whose bound passes the cutoff.

        The part searched so far forecasts the whole. Too much work raises `TooCostly`. Too much neglected ends the
        search early, with the forecast in `neglected`.
        """
        nodes, covered = 0, 0.0
        for found, part in self._descend(np.zeros((1, 0), np.int64), self._shares[None].astype(complex), 1.0):
            nodes, covered = nodes + len(found.line), covered + part
            if nodes * node_cost + self._entries * ENTRY_COST > max_work * max(covered, PILOT):
                raise TooCostly
            if self.neglected > max_neglected * covered:
                self.neglected /= covered
                return
            if len(found.line):
                yield found

    def _descend(self, lines: Ints, sums: Complex, part: float) -> Iterator[tuple[Nodes, float]]:
        """Yield batches of the nodes that begin with these indices, each with the part of the search it completes."""
        axis = lines.shape[1]
        level, period = self._levels[axis], int(self._periods[axis])
        indices = np.arange(period if axis else period // 2 + 1)
        entries = len(level.group) * len(indices)
        if entries > MAX_TABLE:
            raise TooCostly
        turns = phases(level.values[:, None], indices[:, None], self._periods[[axis]])
        slab = prod(map(float, self._periods[axis + 1 :]))
        batches = min(len(lines), len(lines) * entries // BATCH + 1)
        for batch in range(batches):
            chosen = slice(batch, None, batches)  # strided, so that each batch is a fair sample for the forecast
            self._entries += len(lines[chosen]) * entries
            line, last, children, neglected = _survivors(
                sums[chosen].copy(), level.group, level.value, turns, self._count, self._cutoff / slab
            )
            self.neglected += 2 * slab * neglected
            nodes = Nodes(lines[chosen], line.astype(np.int32), last.astype(np.int32))
            if axis + 1 < len(self._levels) and len(line):
                yield from self._descend(nodes.indices(), children, part / batches)
            else:
                yield nodes, part / batches


@kernel_always_compiled
def _survivors(
    sums: Complex, group: Ints, value: Ints, turns: Complex, count: int, cutoff: float
) -> tuple[Ints, Ints, Complex, float]:
    """Give each line each index on the next axis, and keep those whose bound passes the cutoff.

    Returns:
        The survivors' lines, indices and sums by outgoing group, and the total of the others' bounds.
    """
    groups, indices = group.max() + 1, turns.shape[1]
    line, index = np.empty(len(sums) * indices, np.int64), np.empty(len(sums) * indices, np.int64)
    children = np.empty((len(line), groups), np.complex128)
    table, mean_square = np.empty((groups, indices), np.complex128), np.empty(indices)
    kept, neglected = 0, 0.0
    for parent in range(len(sums)):
        table[:], mean_square[:] = 0, 0
        for incoming in range(len(group)):
            part, row, turn = sums[parent, incoming], group[incoming], value[incoming]
            for node in range(indices):
                table[row, node] += part * turns[turn, node]
        for row in range(groups):
            for node in range(indices):
                mean_square[node] += np.sqrt(table[row, node].real ** 2 + table[row, node].imag ** 2)
        for node in range(indices):
            bound = np.sqrt(mean_square[node]) ** count
            if bound <= cutoff:
                neglected += bound
                continue
            line[kept], index[kept] = parent, node
            for row in range(groups):
                children[kept, row] = table[row, node]
            kept += 1
    return line[:kept], index[:kept], children[:kept], neglected
