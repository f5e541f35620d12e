"""The third cumulant of a study with sparse columns, at about the cost of its information."""

from functools import partial, reduce

import numpy as np

from clogit.arrays import Floats, Ints
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.leverage import RowProducts, multinomial_row_skewness
from clogit.engine.kernels.sparse import add_score
from clogit.engine.kernels.tiles import aligned_slabs, scratch
from clogit.engine.sparse import SparseBlock, SparseStudy
from clogit.threads import map_in_order


def sparse_cumulant(study: SparseStudy, beta: Floats, matrix: Floats) -> Floats:
    """The sum over all strata that `Kernel.skewness` would give if the zeros were written out."""
    task = partial(_of_block, study.dense, beta, np.ascontiguousarray(matrix))
    return reduce(np.add, map_in_order(task, study.blocks, study.threads))


def _of_block(dense: Ints, beta: Floats, matrix: Floats, sparse: SparseBlock) -> Floats:
    block = sparse.shifted(beta)
    kernel, tiles, vectors = block.kernel, block.tiles, block.kernel.rank + 1  # the node on the axis counts twice
    sizes = (1 + vectors) * (tiles.depth + 2), 2 * vectors * len(dense), 2 * sparse.longest * (vectors // LANES + 1)
    of = RowProducts(sparse.entries, dense, matrix, *(aligned_slabs(size, 1) for size in sizes))
    by_row, cumulant = np.empty(tiles.sign.shape), np.zeros(len(beta))
    if kernel.rank == 1:
        multinomial_row_skewness(tiles, kernel.covariance(block, beta[dense]), kernel.omits_anchor, of, by_row)
    else:
        kernel.fill_row_skewness(tiles, beta[dense], scratch(tiles, 0), np.empty_like(of.planes), of, by_row)
    add_score(tiles, sparse.entries, by_row, sparse.by_place(), cumulant)
    cumulant[dense] += np.einsum("ijk,ik->j", tiles.x, by_row * tiles.weight.repeat(np.diff(tiles.start), axis=0))
    return cumulant
