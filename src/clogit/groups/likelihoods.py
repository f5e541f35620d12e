"""Each group's exact log-likelihood, at many coefficients at once. Nothing else in such a fit sees the rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.blocks import Block, each_block
from clogit.engine.columns import chosen_rows
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.tiles import aligned_slabs
from clogit.engine.packing import pack
from clogit.engine.problem import Layout, Problem, Strata
from clogit.families.logit.passes import SOFTMAX
from clogit.families.poisson.family import CountResponse
from clogit.groups.kernels import PANEL, LoneStrata, lone_likelihoods
from clogit.threads import map_in_order

VALUE, SCORE, INFORMATION = range(3)
_SMALL_GROUP = 1024  # rows. A larger group fills the engine's lanes with its strata, even at a single point


@cache
def triangle(size: int) -> tuple[Ints, Ints, Ints]:
    """The rows and columns of a packed lower triangle, and (size, size) each entry's place in it."""
    rows, columns = np.tril_indices(size)
    places = np.empty((size, size), np.int64)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return rows, columns, places


def totals_width(p: int, order: int) -> int:
    return (1, 1 + p, 1 + p + p * (p + 1) // 2)[order]


class GroupLikelihoods:
    """Any family's strata go through its `Kernel`. Small groups of counts, or of strata with a lone row, go faster.

    Attributes:
        rows: (groups,) the informative rows of each.
    """

    def __init__(self, problem: Problem, group_of_stratum: Codes, groups: int, threads: int) -> None:
        strata = problem.strata
        order = np.flatnonzero(strata.informative)
        order = order[np.argsort(group_of_stratum[order], kind="stable")]
        group = group_of_stratum[order]
        self.rows = np.bincount(group, strata.sizes[order], groups).astype(np.int64)
        is_count, layout = isinstance(problem.response, CountResponse), problem.response.layout()
        is_lone = np.minimum(strata.cases, strata.controls)[order] == 1
        is_lone &= isinstance(layout, Layout) and layout.lone_kernel is SOFTMAX
        is_lone = (is_lone | is_count) & (self.rows <= _SMALL_GROUP)[group]
        is_lone &= (np.bincount(group, ~is_lone, groups) == 0)[group]
        self._has_offset = problem.offset is not None
        first_stratum = np.searchsorted(group[is_lone], np.arange(groups + 1))
        self._lone, self._linear = _lone_strata(problem, order[is_lone], first_stratum, is_count)
        self._blocks = _blocks_by_group(problem, order[~is_lone], group[~is_lone], threads)
        bounds, width = self._lone.first_stratum, self._lone.x.shape[1]
        self._vectors = width + int((np.diff(self._lone.first_row[bounds]) + np.diff(bounds) * (1 + width)).max())

    def __call__(self, first: int, points: Floats, order: int) -> Floats:
        """For `points` (groups, p, nodes) of the groups from `first` on: the value, score and packed information.

        The nodes are one, or a multiple of eight.
        """
        count, p, nodes = points.shape
        lone, lanes = self._lone, points.repeat(LANES, axis=2) if nodes == 1 else points
        totals = np.zeros((count, totals_width(p, order), lanes.shape[2]))
        if lone.first_stratum[first] < lone.first_stratum[first + count]:
            lone_likelihoods(lone, first, lanes, aligned_slabs(self._vectors, 1), totals)
        totals = totals[..., :nodes]
        if self._linear is not None:
            linear = self._linear[first : first + count]
            totals[:, 0] += linear[:, p:] + (linear[:, None, :p] @ points)[:, 0]
            totals[:, 1 : 1 + p] += linear[:, : p * (order > VALUE), None]
        for g in range(count if self._blocks else 0):
            for block in self._blocks.get(first + g, ()):
                betas = np.ones((nodes, p + self._has_offset))
                betas[:, :p] = points[g].T
                found = block.kernel.run_each(block, betas, p * (order == INFORMATION))
                totals[g] += found[:, _wanted(p, betas.shape[1], order)].T
        return totals


def group_information(likelihoods: GroupLikelihoods, beta: Floats) -> Floats:
    """(groups, p, p) at the pooled fit, where an outlying row has no weight."""
    totals = likelihoods(0, np.tile(beta[:, None], (len(likelihoods.rows), 1, 1)), INFORMATION)
    return totals[:, 1 + len(beta) + triangle(len(beta))[2], 0]


@cache
def _wanted(p: int, packed: int, order: int) -> Ints:
    """Where our totals lie among the engine's."""
    rows, columns, _ = triangle(p)
    return np.concatenate([np.arange(1 + p), 1 + (2 + rows) * packed + columns])[: totals_width(p, order)]


def rows_of(strata: Strata, chosen: Ints) -> tuple[Ints, Codes]:
    """The rows of these strata in their order, and beside each its stratum's place among them."""
    place = np.full(len(strata.sizes) + 1, -1, np.int32)
    place[chosen] = np.arange(len(chosen))
    of_row = place[strata.of_row] if len(chosen) else place[:0]
    rows = np.flatnonzero(of_row >= 0)
    rows = rows[np.argsort(of_row[rows], kind="stable")]
    return rows, of_row[rows]


def _lone_strata(
    problem: Problem, chosen: Ints, first_stratum: Ints, is_count: bool
) -> tuple[LoneStrata, Floats | None]:
    """With them, for counts, (groups, p + 1) the coefficients and the constant of a linear term.

    Counts have the log-likelihood that they would have with all events in the first row, plus that term.
    """
    response, p = problem.response, len(problem.columns)
    rows, stratum = rows_of(problem.strata, chosen)
    has_one_case: Bools = (problem.strata.cases[chosen] == 1) | is_count
    is_lone = np.diff(stratum, prepend=-1) > 0 if is_count else response.is_case[rows] == has_one_case[stratum]
    stratum = stratum[~is_lone]
    others, lone, sign = rows[~is_lone], rows[is_lone][stratum], np.where(has_one_case, 1.0, -1.0)[stratum]
    x = np.zeros((len(others), -(-p // PANEL) * PANEL))
    for j, column in enumerate(problem.columns):
        x[:, j] = sign * np.subtract(column[others], column[lone], dtype=np.float64)
    offset = np.log(np.broadcast_to(response.counts, problem.rows)[others], dtype=np.float64)
    if problem.offset is not None:
        offset += sign * (problem.offset[others] - problem.offset[lone])
    weight = np.ones(len(chosen)) if problem.stratum_weights is None else problem.stratum_weights[chosen]
    lone_strata = LoneStrata(x, offset, np.searchsorted(stratum, np.arange(len(chosen) + 1)), weight, first_stratum)
    if not is_count:
        return lone_strata, None
    groups, events = len(first_stratum) - 1, weight[stratum] * response.y[others]
    group = np.arange(groups).repeat(np.diff(first_stratum))[stratum]
    linear = np.column_stack([np.bincount(group, events * column, groups) for column in (*x.T[:p], offset)]).astype(
        np.float64
    )
    return lone_strata._replace(weight=weight * problem.strata.cases[chosen]), linear


def _blocks_by_group(problem: Problem, chosen: Ints, group: Codes, threads: int) -> dict[int, Sequence[Block]]:
    """Pack each group's strata as a study of their own."""
    response, strata = problem.response, problem.strata
    all_rows, stratum = rows_of(strata, chosen)
    groups, starts = np.unique(group, return_index=True)
    bounds = np.append(starts, len(chosen))
    row_bounds = np.searchsorted(stratum, bounds.astype(np.int32))

    def blocks(k: int) -> list[Block]:
        span, own = slice(row_bounds[k], row_bounds[k + 1]), chosen[bounds[k] : bounds[k + 1]]
        rows = all_rows[span]
        tallies = (strata.sizes, strata.members, strata.cases, strata.controls, strata.informative)
        part = replace(
            response,
            y=response.y[rows],
            counts=response.counts[rows] if isinstance(response.counts, np.ndarray) else response.counts,
            strata=Strata(stratum[span] - np.int32(bounds[k]), *(each[own] for each in tallies)),  # type: ignore[arg-type]
        )
        offset = None if problem.offset is None else problem.offset[rows]
        weights = None if problem.stratum_weights is None else problem.stratum_weights[own]
        columns = list(chosen_rows(problem.columns, rows))  # written out, as the blocks themselves are read
        packed = pack(Problem(part, columns, problem.names, offset, weights), 1)
        return each_block(packed.blocks, lambda block: block)

    return dict(zip(groups.tolist(), map_in_order(blocks, range(len(groups)), threads), strict=True))
