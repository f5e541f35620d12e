"""Packed strata, and the one seam through which they are reached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sparse import Covariance
from clogit.engine.kernels.sweeps import substitute, sum_by_stratum
from clogit.engine.kernels.tiles import SCORE_ONLY, Sink, Tiles, aligned_slabs, scratch
from clogit.threads import map_in_order

Result = TypeVar("Result")


UNWANTED = np.empty((0, LANES))
# A block takes a kernel about half a millisecond: long beside the cost of handing it to a thread, short enough to
# share out evenly. Work per slab is about the number of columns plus a constant.
_WORK_PER_SLAB = 6


class Kernel:
    """A family's compiled passes over a block. `beta` has an entry for every packed column, the offset's included.

    Attributes:
        omits_anchor: Whether each stratum's anchor row has no place, the others being differences from it.
        shares_strata: Whether threads can share one stratum, in `Block.pieces`.
        rank: The most factors in its `covariance`, or 0 if it has none and so takes no sparse columns.
        block_work: The values that a pass covers in about half a millisecond.
        fill_totals: The compiled function behind `run`. So are the next two behind their methods.
        fill_row_skewness: The third cumulant by row, which sparse columns need of a kernel whose `rank` is over 1.
    """

    omits_anchor = False
    shares_strata = False
    rank = 0
    block_work = 50_000
    fill_totals: Callable[..., None]
    fill_skewness: Callable[..., None]
    fill_covariance: Callable[..., None]
    fill_row_skewness: Callable[..., None]

    def run(self, block: Block, beta: Floats, border: int, by_row: Floats, sink: Sink | None) -> Floats:
        """The vector of `write_totals`. Fills `by_row`, unless it is `UNWANTED`, with the residuals."""
        totals = empty_totals(len(beta), border)
        self.fill_totals(block.tiles, beta, border, scratch(block.tiles, border), totals, by_row, sink)
        return totals

    def run_each(self, block: Block, betas: Floats, border: int) -> Floats:
        """The vector of `run` for each row of `betas`. A kernel may do it without returning to Python."""
        return np.array([self.run(block, beta, border, UNWANTED, None) for beta in betas])

    def skewness(self, block: Block, beta: Floats, matrix: Floats) -> tuple[Floats, Floats]:
        """With A = `matrix` and e = T - E T: the weighted sum of E[(e'Ae) e], and each lane's tr(A I_s)."""
        cumulant, traces = np.empty(len(beta)), np.empty(block.stratum.shape)
        self.fill_skewness(block.tiles, beta, matrix, scratch(block.tiles, 0), cumulant, traces)
        return cumulant, traces

    def covariance(self, block: Block, beta: Floats) -> Covariance:
        """Of the rows' outcomes, given their strata's totals."""
        tiles = block.tiles
        values = np.empty(((1 + self.rank) * (len(tiles.x) + 2 * len(tiles.weight)), LANES))
        result = Covariance(values, np.empty(len(tiles.weight), np.int64))
        self.fill_covariance(tiles, beta, scratch(tiles, 0), result)
        return result

    def substitute(self, tiles: Tiles, columns: Ints, triangle: Floats, result: Floats) -> None:
        """As `Block.substituted`. Columns that are dependent within strata must cancel to 0."""
        substitute(tiles, not self.omits_anchor, columns, triangle, result)

    def reach(self, tiles: Tiles) -> Floats:
        """(columns,) half the most that each adds to an exchange of outcomes, as `Packed.max_abs_centred`."""
        return np.asarray(np.abs(tiles.x).max(axis=0).max(axis=1))

    def effort(self, start: Ints, spread: bool, width: int) -> tuple[Ints, int]:
        """The work up to each of the tiles that `start` at these slabs, and the work that makes a block."""
        # Each block returns a p x p matrix, which must stay small beside the block itself.
        return start, max(self.block_work // (width + _WORK_PER_SLAB), min(2 * width, 512))


class Totals(NamedTuple):
    """The sums of a pass.

    Attributes:
        loglik: The log-likelihood.
        score: (p,).
        diagonal: (p,) of the information.
        border: (rows, p) its first rows. The cost is proportional to their number.
    """

    loglik: float
    score: Floats
    diagonal: Floats
    border: Floats

    @classmethod
    def of(cls, vector: Floats, p: int, border: int) -> Totals:
        return cls(
            vector.item(0), vector[1 : 1 + p], vector[1 + p : 1 + 2 * p], vector[1 + 2 * p :].reshape(max(border, 0), p)
        )


def empty_totals(p: int, border: int) -> Floats:
    """Room for `write_totals`."""
    return np.empty(1 + (2 + border) * p)


class Block(NamedTuple):
    """Whole strata that share a kernel: one piece of work for a thread.

    Attributes:
        kernel: The kernel that evaluates them.
        tiles: What it reads.
        rows: (slabs, 8) the input row in each place where `tiles.sign` is not 0.
        anchors: (tiles, 8) an input row of each stratum. Where the kernel omits it, it is the lone row.
        stratum: (tiles, 8) the stratum in each lane.
        pieces: The slabs that bound the pieces, if the block is one stratum that threads share.
        threads: How many share it.
    """

    kernel: Kernel
    tiles: Tiles
    rows: Codes
    anchors: Codes
    stratum: Codes
    pieces: Ints | None = None
    threads: int = 1

    def by_stratum(self, by_lane: NDArray[Any]) -> NDArray[Any]:
        """A (tiles, 8) array as a vector. A stratum appears once, apart from its copies of weight 0."""
        return by_lane[:, 0] if self.tiles.spread else by_lane.reshape(-1)

    def with_tiles(self, **changes: Any) -> Block:
        return self._replace(tiles=self.tiles._replace(**changes))

    def with_kernel(self, kernel: Kernel) -> Block:
        """For another kernel that reads the same layout."""
        return self._replace(kernel=kernel)

    def run(self, beta: Floats, border: int, by_row: Floats = UNWANTED, sink: Sink | None = None) -> Floats:
        """`Totals` as one vector, which adds over blocks. With a `sink`, the information goes there instead."""
        return self.kernel.run(self, beta, border, by_row, sink)

    def residuals(self, beta: Floats, sink: Sink | None = None) -> Floats:
        """(slabs, 8) observed less expected outcomes in each place, without the stratum's weight."""
        by_row = np.empty(self.tiles.sign.shape)
        self.run(beta, SCORE_ONLY if sink is None else 0, by_row, sink)
        return by_row

    def stratum_scores(self, beta: Floats, sink: Sink | None = None) -> Floats:
        """(strata, columns) in the order of `by_stratum`, without the strata's weights."""
        sums = np.empty((len(self.stratum), 1 if self.tiles.spread else LANES, len(beta)))
        sum_by_stratum(self.tiles, self.residuals(beta, sink), sums)
        return sums.reshape(sums.shape[0] * sums.shape[1], len(beta))

    def reweighted(self, multipliers: Floats) -> Block:
        return self.with_tiles(weight=self.tiles.weight * multipliers[self.stratum])

    def with_squared_weights(self) -> Block:
        """Under sampling weights, the block whose information is the variance of this one's score."""
        tiles = self.tiles
        return self.with_tiles(weight=tiles.weight**2, counts=tiles.counts**2)

    def substituted(self, columns: Ints, triangle: Floats) -> Block:
        """A copy whose columns q solve q @ triangle = x[:, columns]."""
        solved = aligned_slabs(len(self.tiles.x), len(columns))
        self.kernel.substitute(self.tiles, columns, np.ascontiguousarray(triangle), solved)
        return self.with_tiles(x=solved)


class Blocks(Protocol):
    """Blocks, wherever they are. Tasks must pickle, so that they can go to another machine."""

    def reduce(self, task: Callable[[Block], Result], combine: Callable[[Result, Result], Result]) -> Result:
        """Run `task` on each block, and combine the results in a fixed order."""

    def changed(self, change: Callable[[Block], Block]) -> Blocks:
        """New blocks, made from these."""


class LocalBlocks:
    """Blocks in this process. Their bounds depend on the data alone, so the number of threads changes no sum."""

    def __init__(self, blocks: Sequence[Block], threads: int) -> None:
        self.blocks, self.threads = blocks, threads

    def reduce(self, task: Callable[[Block], Result], combine: Callable[[Result, Result], Result]) -> Result:
        if len(self.blocks) == 1:
            return task(self.blocks[0])
        return reduce(combine, map_in_order(task, self.blocks, self.threads))

    def changed(self, change: Callable[[Block], Block]) -> LocalBlocks:
        return LocalBlocks(map_in_order(change, self.blocks, self.threads), self.threads)


class DeferredBlocks:
    """Blocks that are made when first needed."""

    def __init__(self, make: Callable[[], Blocks]) -> None:
        self._made = cache(make)

    def reduce(self, task: Callable[[Block], Result], combine: Callable[[Result, Result], Result]) -> Result:
        return self._made().reduce(task, combine)

    def changed(self, change: Callable[[Block], Block]) -> Blocks:
        return DeferredBlocks(lambda: self._made().changed(change))


def each_block(blocks: Blocks, task: Callable[[Block], Result]) -> list[Result]:
    """The results of `task`, in order, for callers that hold the study's rows."""
    return blocks.reduce(lambda block: [task(block)], list.__iadd__)
