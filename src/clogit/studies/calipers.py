"""Risk sets whose members must be near their case, counted and sampled exactly without listing them.

The rows are put in a packed R-tree (Leutenegger, Lopez and Edgington's sort-tile order). One sweep through time keeps
the number at risk under each node, so a case looks at single rows only along the edges of its calipers.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from clogit.arrays import Bools, Floats, Ints
from clogit.engine.jit import kernel_repeating
from clogit.studies.risk_sets import RiskSets, Timeline

_LEAF = 16  # rows under a leaf, which are compared one by one


@dataclass(frozen=True)
class _Tree:
    """Node 1 is the root, node k has children 2k and 2k + 1, and the second half of the nodes are the leaves.

    Attributes:
        rows: The row at each place.
        points: (places, columns) their values.
        least: (nodes, columns) the least value under each node.
        most: The greatest.
        entered: By place, as in `Timeline`.
        left: Likewise.
    """

    rows: Ints
    points: Floats
    least: Floats
    most: Floats
    entered: Ints
    left: Ints


@dataclass(frozen=True)
class CaliperSets(RiskSets):
    """For each case, the rows at risk at its `moment` whose values all lie from `low` to `high` (cases, columns)."""

    moment: Ints
    low: Floats
    high: Floats
    tree: _Tree

    def only(self, chosen: Bools) -> Self:
        fields = ("cases", "size", "moment", "low", "high")
        return replace(self, **{name: getattr(self, name)[chosen] for name in fields})

    def members(self, sets: Ints, places: Ints) -> Ints:
        order = np.argsort(sets * len(self.tree.rows) + places, kind="stable")
        ends = np.bincount(sets, minlength=len(self.cases)).cumsum()
        members = np.empty_like(places)
        members[order] = self.tree.rows[_search(self.tree, self.moment, self.low, self.high, places[order], ends)[1]]
        return members


def caliper_sets(timeline: Timeline, groups: Ints, values: list[Floats], widths: list[Floats]) -> CaliperSets:
    """Index the risk sets within groups, in which each of `values` differs from the case's by its `widths` at most."""
    cases, rows = timeline.cases, _tiled(groups, values)
    columns = [groups.astype(np.float64), *values]
    points = np.column_stack([column[rows] for column in columns])
    tree = _Tree(rows, points, *_bounds(points), timeline.entered[rows], timeline.left[rows])
    centres = np.column_stack([column[cases] for column in columns])
    reach = np.column_stack([np.zeros(len(cases)), *(width[cases] for width in widths)])
    limits = timeline.left[cases], centres - reach, centres + reach
    sizes, _ = _search(tree, *limits, np.empty(0, np.int64), np.zeros(len(cases), np.int64))
    return CaliperSets(cases, sizes, *limits, tree)


def _tiled(groups: Ints, values: list[Floats]) -> Ints:
    """An order of the rows in which neighbours are alike: by group, in slabs of the first value, then the next."""
    tiles, count = groups, len(groups)
    for done, column in enumerate(values, 1):
        order = np.argsort(column, kind="stable")
        order = order[np.argsort(tiles[order].astype(np.min_scalar_type(tiles.max())), kind="stable")]
        if done < len(values):
            # A slab is a whole node. It is wider than square tiles need, as crossing one costs more than scanning it.
            slab = _LEAF << int(4 * (count / _LEAF) ** (1 - done / len(values))).bit_length()
            finer = np.empty_like(tiles)
            finer[order] = tiles[order] + np.arange(count) // slab
            tiles = finer
    return order


def _bounds(points: Floats) -> tuple[Floats, Floats]:
    starts = np.arange(0, len(points), _LEAF)
    leaves, bounds = 1 << (len(starts) - 1).bit_length(), []
    for extreme, empty in ((np.minimum, np.inf), (np.maximum, -np.inf)):
        nodes = np.full((2 * leaves, points.shape[1]), empty)
        nodes[leaves : leaves + len(starts)] = extreme.reduceat(points, starts)
        for depth in reversed(range(leaves.bit_length() - 1)):
            children = nodes[2 << depth : 4 << depth]
            nodes[1 << depth : 2 << depth] = extreme(children[::2], children[1::2])
        bounds.append(nodes)
    return bounds[0], bounds[1]


def _search(tree: _Tree, moment: Ints, low: Floats, high: Floats, wanted: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Each set's size, and where in the tree its `wanted` members are. Those rise within a set, and stop at `ends`."""
    sizes, found = np.empty_like(moment), np.empty_like(wanted)
    _sweep(tree.points, tree.least, tree.most, tree.entered, tree.left, moment, low, high, wanted, ends, sizes, found)
    return sizes, found


@kernel_repeating(lambda points, *_: len(points) / _LEAF)
def _sweep(
    points: Floats,
    least: Floats,
    most: Floats,
    entered: Ints,
    left: Ints,
    moment: Ints,
    low: Floats,
    high: Floats,
    wanted: Ints,
    ends: Ints,
    sizes: Ints,
    found: Ints,
) -> None:
    rows, columns = points.shape
    leaves, last = len(least) // 2, moment[-1]
    # The changes to the leaves, sorted by time by counting: a leaf for an entry, and its negative for an exit.
    stops = np.zeros(last + 2, np.int64)
    for row in range(rows):
        stops[min(entered[row], last) + 1] += 1
        stops[min(left[row], last) + 1] += 1
    for time in range(last + 1):
        stops[time + 1] += stops[time]
    changes = np.empty(2 * rows, np.int32)
    for row in range(rows):
        for time, sign in ((min(entered[row], last), 1), (min(left[row], last), -1)):
            changes[stops[time]] = sign * (leaves + row // _LEAF)
            stops[time] += 1

    at_risk, waiting = np.zeros(2 * leaves, np.int32), np.empty(64, np.int64)
    applied = draw = 0
    for case in range(len(moment)):
        now = moment[case]
        while applied < stops[now - 1]:
            node, sign = abs(changes[applied]), 1 if changes[applied] > 0 else -1
            while node:
                at_risk[node] += sign
                node >>= 1
            applied += 1
        seen, depth, waiting[0] = 0, 1, 1
        while depth:
            depth -= 1
            node = waiting[depth]
            overlaps, is_inside = at_risk[node] > 0, True
            for j in range(columns):
                overlaps &= (least[node, j] <= high[case, j]) & (most[node, j] >= low[case, j])
                is_inside &= (least[node, j] >= low[case, j]) & (most[node, j] <= high[case, j])
            if not overlaps:
                continue
            if is_inside and (draw == ends[case] or wanted[draw] >= seen + at_risk[node]):
                seen += at_risk[node]
            elif node < leaves:
                waiting[depth], waiting[depth + 1] = 2 * node + 1, 2 * node
                depth += 2
            else:
                for row in range((node - leaves) * _LEAF, min((node - leaves + 1) * _LEAF, rows)):
                    is_member = (entered[row] < now) & (now <= left[row])
                    for j in range(columns):
                        is_member &= (low[case, j] <= points[row, j]) & (points[row, j] <= high[case, j])
                    if draw < ends[case] and wanted[draw] == seen and is_member:
                        found[draw] = row
                        draw += 1
                    seen += is_member
        sizes[case] = seen
