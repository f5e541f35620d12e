"""Passes over a study whose packed blocks hold only the dense columns, with the sparse entries beside them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.blocks import Block, Blocks, LocalBlocks, Totals
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import (
    MAX_RANK,
    Entries,
    add_information,
    add_score,
    add_transpose,
    list_entries,
    shift_predictor,
)
from clogit.engine.kernels.tiles import SCORE_ONLY, aligned_slabs
from clogit.threads import map_in_order

_CELLS_PER_ENTRY = 8  # clearing and adding this many cells of the information costs about as much as one entry


class SparseBlock(NamedTuple):
    """A block of the dense columns, the sparse entries, and the most sparse columns that one stratum touches."""

    block: Block
    entries: Entries
    longest: int

    def by_place(self) -> Floats:
        tiles = self.block.tiles
        return np.zeros((len(tiles.x) + len(tiles.weight), LANES))

    def shifted(self, beta: Floats) -> Block:
        """The block, with the sparse columns' part of the predictor built in."""
        if not beta.any():
            return self.block
        shift = np.empty(self.block.tiles.sign.shape)
        shift_predictor(self.block.tiles, self.entries, beta, self.by_place(), shift)
        return self.block.with_tiles(shift=shift)


def with_entries(matrix: Any, block: Block, read: Block) -> tuple[SparseBlock, Floats]:
    """Take a block's entries from SciPy's compressed rows, at the rows of `read`. Also returns their extents."""
    starts, strata = matrix.indptr, block.by_stratum(block.stratum).size
    most = sum(int((starts[1:].take(rows) - starts.take(rows)).sum()) for rows in (read.rows, read.anchors))
    place, column, local, listed = np.empty((4, most), np.int32)
    entries = Entries(place, column, local, np.empty(most), listed, np.empty((strata + 1, 2), np.int64))
    extents, layout = np.zeros((2, matrix.shape[1])), (read.rows, read.anchors, block.kernel.omits_anchor)
    list_entries(starts, matrix.indices, matrix.data, block.tiles, *layout, entries, extents)
    return SparseBlock(block, entries, int(np.diff(entries.first[:, 1]).max())), extents


class SparseStudy(NamedTuple):
    """The blocks of a study with sparse columns. A pass's `beta` has every column, and the offset last.

    Attributes:
        blocks: The informative strata.
        dense: The positions in `beta` of the dense columns.
        shape: The rows and columns of the design.
        threads: How many share a pass.
    """

    blocks: Sequence[SparseBlock]
    dense: Ints
    shape: tuple[int, int]
    threads: int

    def at(self, beta: Floats) -> tuple[Blocks, Floats]:
        """As `Packed.at`."""
        shifted = map_in_order(lambda block: block.shifted(beta), self.blocks, self.threads)
        return LocalBlocks(shifted, self.threads), beta[self.dense]

    def reweighted(self, multipliers: Floats) -> SparseStudy:
        return self._replace(blocks=[each._replace(block=each.block.reweighted(multipliers)) for each in self.blocks])

    def totals(self, beta: Floats, border: int) -> Totals:
        """Blocks share a matrix, until they have enough entries to be worth one. That depends on the data alone."""
        order = 0 if border == SCORE_ONLY else len(beta)
        entries = sum(len(each.entries.value) for each in self.blocks)
        shares = min(len(self.blocks), 2 * (entries * _CELLS_PER_ENTRY // (2 * order**2 + 1)) or 1)
        bounds = pairwise((np.arange(shares + 1) * len(self.blocks) // shares).tolist())
        parts = map_in_order(partial(self._add_up, beta, order), [self.blocks[a:b] for a, b in bounds], self.threads)
        logliks, scores, halves = zip(*parts, strict=True)
        add_transpose(information := reduce(np.ndarray.__iadd__, halves))
        return Totals(sum(logliks), reduce(np.add, scores), information.diagonal(), information[: max(border, 0)])

    def _add_up(self, beta: Floats, order: int, blocks: Sequence[SparseBlock]) -> tuple[float, Floats, Floats]:
        loglik, score, half = 0.0, np.zeros(len(beta)), np.zeros((order, order))
        dense, own = self.dense, beta[self.dense]
        border = len(dense) if order else SCORE_ONLY
        for each in blocks:
            block = each.shifted(beta)
            tiles, residuals = block.tiles, np.empty(block.tiles.sign.shape)
            totals = Totals.of(block.run(own, border, residuals), len(dense), border)
            loglik += totals.loglik
            score[dense] += totals.score
            add_score(tiles, each.entries, residuals, each.by_place(), score)
            if order:
                half[np.ix_(dense, dense)] += totals.border / 2
                memory = aligned_slabs((1 + MAX_RANK) * (each.longest // LANES + 1) + len(dense) * (tiles.depth + 1), 1)
                covariance = block.kernel.covariance(block, own)
                add_information(tiles, each.entries, covariance, dense, each.longest, memory, half)
        return loglik, score, half
