"""A fit's rows, taken from its blocks and put in the order of their clusters, as those of a Poisson regression.

A stratum with one case is one count, shared among its rows. Any other logit stratum gives the terms of its information.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.blocks import Block, each_block
from clogit.engine.columns import MAX_BUILT_VALUES, MAX_COLUMNS, has_room
from clogit.engine.kernels.cluster_terms import lay_out_runs
from clogit.engine.kernels.count_rows import Compressed, CountRows, average, list_places
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import Entries
from clogit.engine.kernels.stratum_terms import Planes, factorise_strata
from clogit.engine.packed import Packed
from clogit.messages import too_wide_to_densify
from clogit.threads import map_in_order

# With less of its stratum outside, a cell is taken to be all of it. Its intercept's leverage cannot be told from 1.
_WHOLE = 1 - 1e-7
_TOLERABLE_SHARE = 1 / 8  # a variance that is short by this share raises a test's size from 5% to 6.7%


class Rows(NamedTuple):
    """Rows in any order. Their counts are multiplied by their strata's weights.

    Attributes:
        row: Where each is in the input.
        stratum: Its stratum.
        residual: Its count, less the fitted one.
        expected: Its fitted count.
        is_term: Whether it is a term of the information. Its stratum then has no intercept, and it has no place.
        x: (rows, packed columns) as SciPy's compressed rows.
    """

    row: Codes
    stratum: Codes
    residual: Floats
    expected: Floats
    is_term: Bools
    x: Any


def _compressed(x: Any) -> Compressed:
    return Compressed(x.indptr.astype(np.int64), x.indices.astype(np.int32, copy=False), x.data)


def _rows_of(block: Block, beta: Floats, dense: Ints, width: int, entries: Entries | None) -> Rows:
    from scipy import sparse  # most fits never need it

    tiles, covariance, depths = block.tiles, block.kernel.covariance(block, beta), np.diff(block.tiles.start)
    strides = LANES * (depths + 2)
    tile, place = list_places(tiles, block.kernel.omits_anchor)
    slab, lane = place // LANES - tile, place % LANES
    is_anchor, own = slab == tiles.start[tile + 1], slab.clip(max=len(tiles.x) - 1)
    first_place = np.cumsum((1 + covariance.rank) * strides) - (1 + covariance.rank) * strides
    in_planes, values = (first_place - LANES * tiles.start[:-1])[tile] + LANES * slab + lane, covariance.values.ravel()
    by_place, x_dense = block.residuals(beta), tiles.x[own, :, lane]
    residual, row = by_place[own, lane], block.rows[own, lane]
    if is_anchor.any():  # it is the last row of its stratum, and the others are differences from it
        anchors = np.flatnonzero(is_anchor)
        x_dense[anchors], residual[anchors], row[anchors] = 0.0, 0.0, block.anchors[tile[anchors], lane[anchors]]
        residual[anchors] = -np.add.reduceat(residual, np.append(0, anchors[:-1] + 1))
    starts, columns = np.arange(len(slab) + 1) * len(dense), np.tile(dense, len(slab))
    x = sparse.csr_array((x_dense.ravel(), columns, starts), shape=(len(slab), width))
    if entries is not None:
        row_of_place, used = np.full(LANES * (len(tiles.x) + len(tiles.weight)), -1), entries.first[-1, 0]
        row_of_place[place] = np.arange(len(slab))
        of_entry = row_of_place[entries.place[:used]]
        kept = np.flatnonzero(of_entry >= 0)
        x += sparse.csr_array((entries.value[kept], (of_entry[kept], entries.column[kept])), shape=x.shape)
    stratum, weight = block.stratum[tile, lane], tiles.weight[tile, lane]
    if block.kernel.rank == 1:  # a multinomial's
        return Rows(row, stratum, weight * residual, weight * values[in_planes], np.zeros(len(row), np.bool_), x)
    firsts = np.flatnonzero(np.diff(stratum, prepend=-1))
    tile, lane, first_row = tile[firsts], lane[firsts], np.append(firsts, len(row))
    weights_place = (first_place + strides - LANES)[tile] + lane
    planes = Planes(values, in_planes, first_row, weights_place, strides[tile], covariance.rank[tile])
    assert entries is not None
    longest = len(dense) + int(np.diff(entries.first[:, 1]).max())
    return _as_terms(x, residual, planes, longest, stratum[firsts], weight[firsts])


def _as_terms(x: Any, residuals: Floats, planes: Planes, longest: int, stratum: Codes, weight: Floats) -> Rows:
    """`longest` is the most columns that a stratum touches. `stratum` and `weight` are by stratum."""
    room = int(np.minimum(np.diff(planes.first_row), longest).sum())
    terms = Compressed(np.empty(room + 1, np.int64), np.empty(room * longest, np.int32), np.empty(room * longest))
    counts = factorise_strata(_compressed(x), residuals, planes, x.shape[1], longest, terms, pearson := np.empty(room))
    count, weight = int(counts.sum()), weight.repeat(counts)
    end = terms.start[count]
    x = type(x)((terms.value[:end].copy(), terms.column[:end].copy(), terms.start[: count + 1]), (count, x.shape[1]))
    no_place, is_term = np.zeros(count, np.int32), np.ones(count, np.bool_)
    return Rows(no_place, stratum.repeat(counts), weight * pearson[:count], weight, is_term, x)


def rows_at(packed: Packed, beta: Floats) -> Rows:
    """All the packed rows, with their fitted counts at `beta`. Only those of counts may have no sparse columns."""
    from scipy import sparse

    width = len(beta)
    if (study := packed.sparse) is None:
        parts = each_block(packed.blocks, lambda block: _rows_of(block, beta, np.arange(width), width, None))
    else:
        dense, (rows, columns) = study.dense, study.shape
        if not has_room(rows, max(each.longest * (each.block.kernel.rank > 1) for each in study.blocks)):
            raise too_wide_to_densify(rows, columns, MAX_COLUMNS, MAX_BUILT_VALUES)
        parts = map_in_order(
            lambda each: _rows_of(each.shifted(beta), beta[dense], dense, width, each.entries),
            study.blocks,
            study.threads,
        )
    *by_row, x = zip(*parts, strict=True)
    return Rows._make([*map(np.concatenate, by_row), sparse.vstack(x, format="csr")])


def _in_order(codes: Codes, count: int) -> Ints:
    """A stable sort, by counting."""
    order = np.empty(len(codes), np.int64)
    order[lay_out_runs(codes, np.ones(len(codes), np.int64), count)[1]] = np.arange(len(codes))
    return order


def _with_whole_shocks(rows: CountRows, residuals: Floats) -> Floats:
    """Pearson's residuals, with the part of a cluster's shock restored that small strata absorb and CR2 does not.

    A cell with the share h of its stratum keeps 1 - h of its mean error, and CR2 divides by the root of that. What the
    cells of one cluster have in common is then short by the share h however many the clusters, so divide once more,
    as the jackknife does.
    """
    if not (is_cut := rows.intercept > 0).any():
        return residuals
    firsts, cluster = rows.first_row[:-1], np.arange(len(rows.first_cell) - 1).repeat(np.diff(rows.first_cell))
    shares = rows.intercept**2 * np.add.reduceat(rows.root**2, firsts)
    is_short = (shares > _TOLERABLE_SHARE) & (np.bincount(cluster, is_cut)[cluster] > 1)
    rest = np.sqrt(1 - shares)
    gains = is_short * rows.intercept**2 * np.add.reduceat(rows.root * residuals, firsts) / (rest * (1 + rest))
    return np.asarray(residuals + rows.root * gains.repeat(np.diff(rows.first_row)))


def by_cell(rows: Rows, columns: Ints, cluster: Codes, clusters: int) -> tuple[CountRows, Floats]:
    """The rows, with these of their columns, and their residuals for CR2. `cluster` is each row's."""
    totals = np.asarray(np.bincount(rows.stratum, rows.expected), float)
    totals[rows.stratum[rows.is_term]] = np.inf  # which makes their means and intercepts 0
    stratum, totals = (np.cumsum(totals > 0, dtype=np.int32) - 1)[rows.stratum], totals[totals > 0]
    order = _in_order(cluster, clusters)
    if np.count_nonzero(stratum[1:] != stratum[:-1]) >= len(totals):  # some stratum's rows are apart
        order = _in_order(stratum, len(totals))
        order = order[_in_order(cluster[order], clusters)]
    stratum, cluster, expected, x = stratum[order], cluster[order], rows.expected[order], rows.x[order]
    x = x if len(columns) == x.shape[1] else x[:, columns]
    firsts = np.flatnonzero(np.append(True, (stratum[1:] != stratum[:-1]) | (cluster[1:] != cluster[:-1])))
    total = totals[stratum[firsts]]
    means = Compressed(np.zeros(len(totals) + 1, np.int64), np.empty(x.nnz, np.int32), np.empty(x.nnz))
    result = CountRows(
        first_cell=np.append(0, np.bincount(cluster[firsts], minlength=clusters).cumsum()),
        first_row=np.append(firsts, len(order)),
        stratum=stratum[firsts],
        intercept=np.where(np.add.reduceat(expected, firsts) > _WHOLE * total, 0.0, total**-0.5),
        root=np.sqrt(expected),
        x=_compressed(x),
        means=means,
    )
    average(result, _in_order(result.stratum, len(totals)), totals, len(columns))
    used = means.start[-1]
    means = Compressed(means.start, means.column[:used].copy(), means.value[:used].copy())
    return result._replace(means=means), _with_whole_shocks(result, rows.residual[order] / result.root)
