"""The rows of a fit to counts, taken from its blocks and put in the order of their clusters."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.blocks import Block, each_block
from clogit.engine.kernels.cluster_terms import lay_out_runs
from clogit.engine.kernels.count_rows import Compressed, CountRows, average
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import Entries
from clogit.engine.packed import Packed

# With less of its stratum outside, a cell is taken to be all of it. Its intercept's leverage cannot be told from 1.
_WHOLE = 1 - 1e-7
_TOLERABLE_SHARE = 1 / 8  # a variance that is short by this share raises a test's size from 5% to 6.7%


class Rows(NamedTuple):
    """Rows in any order. Their counts are multiplied by their strata's weights.

    Attributes:
        row: Where each is in the input.
        stratum: Its stratum.
        observed: Its count.
        expected: Its fitted count.
        x: (rows, packed columns) as SciPy's compressed rows.
    """

    row: Codes
    stratum: Codes
    observed: Floats
    expected: Floats
    x: Any


def holds_counts(block: Block) -> bool:
    """Whether its rows' covariance is a multinomial's, with a place for every row."""
    return block.kernel.rank == 1 and not block.kernel.omits_anchor


def _rows_of(block: Block, beta: Floats, whole: Ints, width: int, entries: Entries | None) -> Rows:
    from scipy import sparse  # most fits never need it

    tiles = block.tiles
    assert holds_counts(block)
    tile_of_slab = np.arange(len(tiles.weight)).repeat(np.diff(tiles.start))
    slab, lane = np.nonzero((tiles.sign != 0) & (tiles.weight > 0)[tile_of_slab])
    tile = tile_of_slab[slab]
    weight, planes = tiles.weight[tile, lane], block.kernel.covariance(block, beta).values
    expected = planes[tiles.start[tile] + 4 * tile + slab, lane]  # each earlier tile has 2 planes of its depth + 2
    starts, columns = np.arange(len(slab) + 1) * len(whole), np.tile(whole, len(slab))
    x = sparse.csr_array((tiles.x[slab, :, lane].ravel(), columns, starts), shape=(len(slab), width))
    if entries is not None:
        row_of_place, used = np.full(LANES * (len(tiles.x) + len(tiles.weight)), -1), entries.first[-1, 0]
        row_of_place[LANES * (slab + tile) + lane] = np.arange(len(slab))
        row = row_of_place[entries.place[:used]]
        kept = np.flatnonzero(row >= 0)
        x += sparse.csr_array((entries.value[kept], (row[kept], entries.column[kept])), shape=x.shape)
    observed = tiles.counts[slab, lane]
    return Rows(block.rows[slab, lane], block.stratum[tile, lane], weight * observed, weight * expected, x)


def rows_at(packed: Packed, beta: Floats) -> Rows:
    """All the packed rows, with their fitted counts at `beta`."""
    from scipy import sparse

    width = len(beta)
    if (study := packed.sparse) is None:
        parts = each_block(packed.blocks, lambda block: _rows_of(block, beta, np.arange(width), width, None))
    else:
        whole = study.whole
        parts = [_rows_of(each.shifted(beta), beta[whole], whole, width, each.entries) for each in study.blocks]
    row, stratum, observed, expected, x = zip(*parts, strict=True)
    return Rows(
        np.concatenate(row), np.concatenate(stratum), np.concatenate(observed), np.concatenate(expected),
        sparse.vstack(x, format="csr"),
    )  # fmt: skip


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
    stratum, totals = (np.cumsum(totals > 0, dtype=np.int32) - 1)[rows.stratum], totals[totals > 0]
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
        x=Compressed(x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data),
        means=means,
    )
    average(result, _in_order(result.stratum, len(totals)), totals, len(columns))
    used = means.start[-1]
    means = Compressed(means.start, means.column[:used].copy(), means.value[:used].copy())
    return result._replace(means=means), _with_whole_shocks(result, (rows.observed[order] - expected) / result.root)
