"""Quantities for each row or stratum, put back in the input's order. `beta` is as for a `Kernel`.

Where the response expands, the rows and strata are the copies, and `summed` gives the input's.
"""

import numpy as np

from clogit.arrays import Codes, Floats
from clogit.engine.blocks import Block, each_block
from clogit.engine.kernels.sweeps import unpack_residuals
from clogit.engine.kernels.tiles import SCORE_ONLY
from clogit.engine.packed import Packed
from clogit.engine.packing import refilled


def summed(by_copy: Floats, origin: Codes, size: int) -> Floats:
    """(size, ...) the sums over the copies of each input row or stratum."""
    sums = np.zeros((size, *by_copy.shape[1:]))
    np.add.at(sums, origin, by_copy)
    return sums


def residuals(packed: Packed, beta: Floats, rows: int) -> Floats:
    """(rows,) observed less expected outcomes, without stratum weights. Rows that were not packed get 0."""
    result, (blocks, beta) = np.zeros(rows), packed.at(beta)
    each_block(blocks, lambda block: _fill_residuals(block, beta, result))
    return result


def loglik_and_residuals(packed: Packed, predictor: Floats) -> tuple[float, Floats]:
    """At each input row's own predictor, for a packing of one column."""
    result = np.zeros(len(predictor))
    parts = each_block(packed.blocks, lambda block: _fill_residuals(refilled(block, predictor), np.ones(1), result))
    return sum(parts), result


def _fill_residuals(block: Block, beta: Floats, result: Floats) -> float:
    """Returns the block's log-likelihood."""
    by_row = np.empty(block.tiles.sign.shape)
    loglik: float = block.run(beta, SCORE_ONLY, by_row).item(0)
    unpack_residuals(block.tiles, block.rows, block.anchors, block.kernel.omits_anchor, by_row, result)
    return loglik


def stratum_scores(packed: Packed, beta: Floats, strata: int) -> Floats:
    """(strata, packed columns) without stratum weights. Strata that were not packed get 0."""
    result = np.zeros((strata, len(beta)))

    def fill(block: Block) -> None:
        result[block.by_stratum(block.stratum)] = block.stratum_scores(beta)

    each_block(packed.blocks, fill)
    return result


def stratum_traces(packed: Packed, beta: Floats, matrix: Floats, strata: int) -> Floats:
    """(strata,) tr(matrix @ I_s), without stratum weights."""
    result = np.zeros(strata)

    def fill(block: Block) -> None:
        result[block.by_stratum(block.stratum)] = block.by_stratum(block.kernel.skewness(block, beta, matrix)[1])

    each_block(packed.blocks, fill)
    return result
