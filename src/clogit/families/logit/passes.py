"""The logit's four likelihoods, as kernels that the engine can run."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.blocks import UNWANTED, Block, Kernel, each_block, empty_totals
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import MAX_RANK
from clogit.engine.kernels.tiles import MAX_NODES, Sink, scratch
from clogit.engine.packed import Packed
from clogit.families.logit.kernels.contour import (
    COVARIANCE,
    SHARED_VALUES,
    STAGES_BY_PIECE,
    TAU,
    contour_pass,
    contour_passes,
    split_stage,
)
from clogit.families.logit.kernels.covariance import contour_covariance, softmax_covariance
from clogit.families.logit.kernels.pairwise import pairwise_pass
from clogit.families.logit.kernels.row_skewness import contour_row_skewness
from clogit.families.logit.kernels.skewness import contour_skewness, softmax_skewness
from clogit.families.logit.kernels.softmax import softmax_pass, softmax_passes
from clogit.threads import map_in_order

_PAIRS_IN_BLOCK = 250_000  # about half a millisecond's work


def _totals_for_each(betas: Floats, border: int) -> Floats:
    return np.empty((len(betas), len(empty_totals(betas.shape[1], border))))


class SoftmaxKernel(Kernel):
    """Strata with one case or one control."""

    omits_anchor = True
    rank = 1
    block_work = 100_000
    fill_totals = staticmethod(softmax_pass)
    fill_skewness = staticmethod(softmax_skewness)
    fill_covariance = staticmethod(softmax_covariance)

    def run_each(self, block: Block, betas: Floats, border: int) -> Floats:
        totals = _totals_for_each(betas, border)
        softmax_passes(block.tiles, betas, border, scratch(block.tiles, border), totals, UNWANTED)
        return totals


@dataclass(frozen=True)
class ContourKernel(Kernel):
    """Strata with any number of cases. Without `is_conditional`, the saddle point alone: an intercept for each."""

    is_conditional: bool
    shares_strata = True
    fill_covariance = staticmethod(contour_covariance)
    fill_row_skewness = staticmethod(contour_row_skewness)

    @property
    def rank(self) -> int:  # type: ignore[override]
        return MAX_RANK * self.is_conditional

    def run(
        self, block: Block, beta: Floats, border: int, by_row: Floats, sink: Sink | None, intercepts: Floats = UNWANTED
    ) -> Floats:
        if block.pieces is not None and sink is None:
            return self._run_in_pieces(block, block.pieces, beta, border, by_row, intercepts)
        totals, memory = empty_totals(len(beta), border), scratch(block.tiles, border)
        contour_pass(block.tiles, beta, border, memory, totals, by_row, sink, self.is_conditional, intercepts)
        return totals

    def run_each(self, block: Block, betas: Floats, border: int) -> Floats:
        totals = _totals_for_each(betas, border)
        contour_passes(block.tiles, betas, border, scratch(block.tiles, border), totals, UNWANTED, self.is_conditional)
        return totals

    def _run_in_pieces(
        self, block: Block, bounds: Ints, beta: Floats, border: int, by_row: Floats, intercepts: Floats
    ) -> Floats:
        pieces, tiles = len(bounds) - 1, block.tiles
        memory, carried = scratch(tiles, border, pieces), np.zeros((SHARED_VALUES + pieces, LANES))
        parts = np.stack([empty_totals(len(beta), border)] * (pieces + 1))

        def run(stage: int, piece: int) -> None:
            split_stage(stage, piece, bounds, tiles, beta, border, memory, parts, by_row, self.is_conditional, carried)

        for stage in range(COVARIANCE + 1):
            map_in_order(partial(run, stage), range(pieces if stage in STAGES_BY_PIECE else 1), block.threads)
        intercepts[:] = carried[TAU]
        return np.asarray(parts.sum(axis=0))

    def skewness(self, block: Block, beta: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        tiles, cumulant, traces = block.tiles, np.empty(len(beta)), np.empty(block.stratum.shape)
        node_memory = np.empty((MAX_NODES, len(beta) + 1, 2, LANES))
        contour_skewness(tiles, beta, matrix, scratch(tiles, 0), cumulant, traces, self.is_conditional, node_memory)
        return cumulant, traces


class PairwiseKernel(Kernel):
    """The weighted sum over each stratum's pairs of a case and a control."""

    fill_totals = staticmethod(pairwise_pass)

    def effort(self, start: Ints, spread: bool, width: int) -> tuple[Ints, int]:
        pairs = np.diff(start) ** 2 * (LANES**2 if spread else LANES) // 4
        return np.concatenate([[0], np.cumsum(pairs + np.diff(start) * LANES)]), _PAIRS_IN_BLOCK


SOFTMAX, CONTOUR, UNCONDITIONAL, PAIRWISE = SoftmaxKernel(), ContourKernel(True), ContourKernel(False), PairwiseKernel()


def as_conditional(block: Block) -> Block:
    """The conditional likelihood of an unconditional block, whose packing keeps every row."""
    return block.with_kernel(CONTOUR)


def fitted_log_odds(packed: Packed, beta: Floats) -> tuple[Codes, Floats]:
    """One input row from each stratum of an unconditional packing, and its fitted log-odds, intercept included."""

    def first_rows(block: Block) -> tuple[Codes, Floats]:
        intercepts, first = np.empty((len(block.stratum), LANES)), block.tiles.start[:-1]
        UNCONDITIONAL.run(block, beta, 0, UNWANTED, None, intercepts)
        return block.by_stratum(block.rows[first]), block.by_stratum(intercepts + beta @ block.tiles.x[first])

    rows, log_odds = zip(*each_block(packed.blocks, first_rows), strict=True)
    return np.concatenate(rows), np.concatenate(log_odds)
