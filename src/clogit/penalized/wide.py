"""The likelihood of very many columns. The kernels see only the predictor, or the few columns that are asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Floats, Ints
from clogit.engine.blocks import Block, Totals, each_block
from clogit.engine.kernels.lanes import LANES
from clogit.engine.packed import Packed
from clogit.engine.packing import pack
from clogit.engine.problem import Problem
from clogit.inference.held_out import stratum_copies
from clogit.solve.rank import ROUNDING
from clogit.solve.solution import check_scales
from clogit.threads import map_in_order

_COLUMNS_AT_ONCE = 64  # packed in batches, so that the design is copied only once
_SLABS_FOR_A_THREAD = 5_000


class Along(NamedTuple):
    """The log-likelihood for each individual, at one point of a line.

    Attributes:
        loglik: The value.
        slope: Its derivative along the line.
        curvature: Minus its second derivative.
        residuals: (slabs, 8) its derivative by each row's predictor.
    """

    loglik: float
    slope: float
    curvature: float
    residuals: Floats


@dataclass(frozen=True)
class StandardisedColumns:
    """A design in the packing's order of rows.

    Attributes:
        exact: (columns, slabs, 8) centred within strata.
        offset: (slabs, 8).
        blocks: The strata, without covariates or weights.
        spans: Each block's slabs.
    """

    exact: Floats
    offset: Floats
    blocks: Sequence[Block]
    spans: Sequence[slice]

    @cached_property
    def rough(self) -> NDArray[np.float32]:
        """Half the memory to read, for steps whose end is then checked with `exact`."""
        return self.exact.astype(np.float32)


class WideLikelihood:
    """The log-likelihood of `columns`, with each stratum multiplied by its entry of `weights`."""

    def __init__(self, columns: StandardisedColumns, weights: Floats, threads: int) -> None:
        self.columns, self.threads = columns, threads
        blocks = [block.with_tiles(weight=block.tiles.weight * weights[block.stratum]) for block in columns.blocks]
        self._pieces = list(zip(blocks, columns.spans, strict=True))
        self._by_row = np.concatenate([np.repeat(b.tiles.weight, np.diff(b.tiles.start), axis=0) for b in blocks])

    def along(self, predictor: Floats, direction: Floats, distance: float) -> Along:
        """At predictor + distance * direction."""
        beta, residuals = np.array([distance, 1.0]), np.empty(predictor.shape)

        def totals(piece: tuple[Block, slice]) -> Floats:
            block, span = piece
            x = np.empty((span.stop - span.start, 2, LANES))
            x[:, 0], x[:, 1] = direction[span], predictor[span]
            return block.with_tiles(x=x).run(beta, 0, residuals[span])

        threads = max(1, min(self.threads, len(predictor) // _SLABS_FOR_A_THREAD))
        loglik, score, diagonal, _ = Totals.of(np.add.reduce(map_in_order(totals, self._pieces, threads)), 2, 0)
        residuals *= self._by_row
        return Along(loglik, score.item(0), diagonal.item(0), residuals)

    def information(self, predictor: Floats, columns: Ints) -> Floats:
        """Minus the Hessian, for a few columns."""
        k = len(columns)
        beta = np.append(np.zeros(k), 1.0)

        def totals(piece: tuple[Block, slice]) -> Floats:
            block, span = piece
            x = np.empty((span.stop - span.start, k + 1, LANES))
            x[:, :k], x[:, k] = self.columns.exact[columns, span].transpose(1, 0, 2), predictor[span]
            return block.with_tiles(x=x).run(beta, k)

        total = np.zeros((k, k + 1))
        for first in range(0, len(self._pieces), 8 * self.threads):  # so that few blocks' matrices wait in memory
            for part in map_in_order(totals, self._pieces[first : first + 8 * self.threads], self.threads):
                total += Totals.of(part, k + 1, k).border
        return total[:, :k].copy()


def _batches(problem: Problem, threads: int) -> Iterator[tuple[slice, Packed]]:
    bare = replace(problem, offset=None, stratum_weights=None)
    for first in range(0, len(problem.columns), _COLUMNS_AT_ONCE):
        batch = slice(first, first + _COLUMNS_AT_ONCE)
        packed = pack(bare.with_columns(problem.columns[batch], problem.names[batch]), threads)
        check_scales(packed, problem.names[batch])
        yield batch, packed


def _copy_by_column(packed: Packed, target: Floats) -> list[Block]:
    blocks = each_block(packed.blocks, lambda block: block)
    np.concatenate([block.tiles.x.transpose(1, 0, 2) for block in blocks], axis=1, out=target)
    return blocks


def _within_variances(problem: Problem, packed: Packed) -> Floats:
    """At beta = 0 a stratum's information is its sum of squares times k (n - k) / (n (n - 1))."""
    strata, p = problem.strata, len(packed.max_abs_centred)
    copies, sizes = stratum_copies(problem), strata.members
    weights = copies * sizes * (sizes - 1) / np.maximum(strata.cases * strata.controls, 1) / (copies * sizes).sum()
    variances = packed.reweighted(weights).totals(np.zeros(p), 0).diagonal
    return np.where(packed.max_abs_centred > ROUNDING * packed.max_abs_centre, variances, 0.0)


def standardised_columns(problem: Problem, threads: int) -> tuple[StandardisedColumns, Floats]:
    """Each column over its standard deviation within strata, and those deviations. Constant columns become 0."""
    spreads = np.empty(len(problem.columns))
    for batch, packed in _batches(problem, threads):
        if batch.start == 0:
            layout = each_block(packed.blocks, lambda block: block.with_tiles(x=np.empty((0, 0, LANES))))
            bounds = [0, *accumulate(len(block.rows) for block in layout)]
            exact = np.empty((len(spreads), bounds[-1], LANES))
        spreads[batch] = np.sqrt(_within_variances(problem, packed))
        _copy_by_column(packed, exact[batch])
        exact[batch] /= np.where(spreads[batch] > 0, spreads[batch], np.inf)[:, None, None]
    offset = np.zeros((1, bounds[-1], LANES))
    if problem.offset is not None:
        _copy_by_column(pack(problem.only([]), threads), offset)
    return StandardisedColumns(exact, offset[0], layout, [slice(*ends) for ends in pairwise(bounds)]), spreads
