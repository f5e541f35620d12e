"""A study that is ready for the kernels, whichever way its columns are stored."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.blocks import Block, Blocks, DeferredBlocks, LocalBlocks, Totals, each_block
from clogit.engine.columns import has_room
from clogit.engine.sparse import SparseStudy


def _run(beta: Floats, border: int, block: Block) -> Floats:
    return block.run(beta, border)


def _reach(block: Block) -> Floats:
    return block.kernel.reach(block.tiles)


class Origins(NamedTuple):
    """Where the rows and strata of an expansion come from.

    Attributes:
        row: (copied rows,) the input row that each is a copy of.
        stratum: (copied strata,) the input stratum that each is made from.
    """

    row: Codes
    stratum: Codes


class Packed(NamedTuple):
    """A study, ready for the kernels. An offset is one more column, the last, whose coefficient is 1.

    Attributes:
        blocks: The informative strata.
        max_abs_centred: (covariates,) the largest size of each column once centred within strata.
        max_abs_centre: (covariates,) the largest value that it was centred on, which sets its rounding errors.
        has_offset: Whether there is an offset column.
        is_large: Whether the information is most of the cost of a pass.
        origins: Set if the response expands. The blocks' rows and strata are then the copies.
        sparse: The same strata in sparse form, if most values are 0. `blocks` are then made only if asked for.
    """

    blocks: Blocks
    max_abs_centred: Floats
    max_abs_centre: Floats
    has_offset: bool
    is_large: bool = False
    origins: Origins | None = None
    sparse: SparseStudy | None = None

    def by_packed_stratum(self, by_stratum: NDArray[Any]) -> NDArray[Any]:
        """A value for each of the input's strata, as one for each of the blocks'."""
        return by_stratum if self.origins is None else by_stratum[self.origins.stratum]

    @property
    def can_be_densified(self) -> bool:
        return self.sparse is None or has_room(*self.sparse.shape)

    def on_one_thread(self) -> Packed:
        """For a caller that shares out work of its own."""
        blocks = DeferredBlocks(lambda: LocalBlocks(each_block(self.blocks, lambda block: block), 1))
        return self._replace(blocks=blocks, sparse=self.sparse and self.sparse._replace(threads=1))

    def totals(self, beta: Floats, border: int) -> Totals:
        """One pass over all the blocks."""
        if self.sparse is not None:
            return self.sparse.totals(beta, border)
        return Totals.of(self.blocks.reduce(partial(_run, beta, border), operator.add), len(beta), border)

    def at(self, beta: Floats) -> tuple[Blocks, Floats]:
        """Blocks and coefficients that give the rows the predictors of `beta`, for work that needs no more of x."""
        return (self.blocks, beta) if self.sparse is None else self.sparse.at(beta)

    def changed(self, change: Callable[[Block], Block]) -> Packed:
        return self._replace(blocks=self.blocks.changed(change), sparse=None)

    def reweighted(self, multipliers: Floats) -> Packed:
        """The same strata, each with its weight multiplied by its entry of `multipliers` (strata,)."""
        multipliers = self.by_packed_stratum(multipliers)
        sparse = None if self.sparse is None else self.sparse.reweighted(multipliers)
        return self.changed(lambda block: block.reweighted(multipliers))._replace(sparse=sparse)

    def substituted(self, columns: Ints, triangle: Floats) -> Packed:
        """A copy whose covariates q solve q @ triangle = x[:, columns]. The offset stays."""
        covariates = len(columns)
        if self.has_offset:
            columns, triangle = np.append(columns, len(self.max_abs_centred)), block_diag(triangle, 1.0)
        blocks = self.blocks.changed(lambda block: block.substituted(columns, triangle))
        max_abs_centred: Floats = blocks.reduce(_reach, np.maximum)
        return Packed(
            blocks, max_abs_centred[:covariates], np.zeros(covariates), self.has_offset, self.is_large, self.origins
        )
