"""The kernel of the multinomial logit, and its blocks of moves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from clogit.arrays import Codes, Floats, Ints
from clogit.engine.blocks import UNWANTED, Block, Kernel, LocalBlocks, empty_totals
from clogit.engine.columns import MAX_BUILT_VALUES, MAX_COLUMNS
from clogit.engine.kernels.lanes import LANES
from clogit.engine.kernels.sweeps import substitute
from clogit.engine.kernels.tiles import Sink, Tiles, aligned_slabs, scratch
from clogit.engine.packed import Origins, Packed
from clogit.engine.packing import address_table, pays_to_skip_information, readable
from clogit.engine.problem import Problem, Strata
from clogit.errors import DataError
from clogit.families.multinomial.kernels.arrange import (
    GROUP_KEY,
    Outline,
    copy_moves,
    level_moves,
    outline_strata,
    place_moves,
)
from clogit.families.multinomial.kernels.moments import multinomial_pass
from clogit.families.multinomial.kernels.room import room_for
from clogit.threads import map_in_order

MOST_POINTS = 1_000_000  # in one stratum's grid. A pass over such a stratum takes seconds
_WORK_PER_NODE = 20  # for each move, beside one for each column
_BLOCK_WORK = 2_000_000  # about a millisecond


@dataclass(frozen=True)
class MultinomialKernel(Kernel):
    """Strata that each have this many outcomes."""

    slots: int

    def run(self, block: Block, beta: Floats, border: int, by_row: Floats, sink: Sink | None) -> Floats:
        tiles, totals = block.tiles, empty_totals(len(beta), border)
        memory = room_for(tiles, self.slots)
        multinomial_pass(tiles, self.slots, beta, border, scratch(tiles, border), memory, totals, by_row, sink)
        return totals

    def substitute(self, tiles: Tiles, columns: Ints, triangle: Floats, result: Floats) -> None:
        tiles = tiles._replace(x=tiles.x.copy())
        self.level(tiles)
        substitute(tiles, False, columns, triangle, result)

    def level(self, tiles: Tiles) -> None:
        level_moves(tiles, np.empty((self.slots, tiles.x.shape[1])), np.empty(self.slots, np.bool_))

    def reach(self, tiles: Tiles) -> Floats:
        """Once x is levelled, any of a cycle's moves may add to a column."""
        return super().reach(tiles) * (self.slots / 2)


class _Span(NamedTuple):
    """A block's strata (tiles, 8), where its tiles start, and its work in full blocks."""

    slots: int
    spread: bool
    stratum: Codes
    start: Ints
    work: float


def pack_moves(own: Codes, strata: Strata, problem: Problem, origins: Origins | None, threads: int) -> Packed:
    """`own` are the rows' outcomes, and `strata` those of their moves.

    With `origins`, the problem's columns are by row. Otherwise they are written out for each move.
    """
    of_move, p = strata.of_row.reshape(len(own), -1), len(problem.columns)
    outcomes = of_move.shape[1]
    width, outline = p * (outcomes - 1), outline_strata(own, of_move, strata.informative)
    _require_room(outline, int(strata.sizes.sum()), p, outcomes)
    sources = readable([*(column[:: outcomes if origins is None else 1] for column in problem.columns), own])
    sizes = outline.first[1:] - outline.first[:-1]
    table, spans = address_table(sources), list(_spans(outline, sizes, width))
    ends = np.cumsum([span.start[-1] for span in spans]).tolist()
    x, weights = aligned_slabs(ends[-1], width), problem.stratum_weights

    def fill(job: tuple[_Span, int]) -> tuple[Block, Floats]:
        (slots, spread, stratum, start, _), end = job
        slabs, kernel = start.item(-1), MultinomialKernel(slots)
        sign, depth = np.empty((slabs, LANES), np.int8), int((start[1:] - start[:-1]).max())
        tiles = Tiles(
            x[end - slabs : end], sign, UNWANTED, UNWANTED, start, np.empty(stratum.shape), 1.0, depth, spread
        )
        moves, rows = np.empty(sign.shape, np.int32), np.empty((slabs // (slots - 1), LANES), np.int32)
        place_moves(outline, own, of_move, slots, stratum, tiles, moves, rows)
        extents = np.empty((2, width))
        copy_moves(table, outcomes, tiles, moves, rows, np.zeros(((2 + outcomes) * p, LANES)), extents)
        if np.count_nonzero(sign) < (slots - 1) * sizes[stratum[:, :1] if spread else stratum].sum():
            # With moves ruled out, a column can vary and yet change no cycle.
            kernel.level(tiles)
            extents = np.array([kernel.reach(tiles), slots * extents.max(axis=0)])
        if weights is not None:
            tiles.weight[:] *= weights[stratum]
        return Block(kernel, tiles, moves, moves[start[:-1]], stratum), extents

    threads = threads if sum(span.work for span in spans) > 1 else 1
    blocks, extents = zip(*map_in_order(fill, list(zip(spans, ends, strict=True)), threads), strict=True)
    centred, centre = reduce(np.maximum, extents)
    return Packed(
        LocalBlocks(blocks, threads), centred, centre, False, pays_to_skip_information(width, x.size), origins
    )


def _require_room(outline: Outline, moves: int, p: int, outcomes: int) -> None:
    if outline.points[worst := outline.points.argmax()] > MOST_POINTS:
        raise DataError(
            f"A stratum has {outline.key[worst] // GROUP_KEY // 2} different outcomes in "
            f"{outline.first[worst + 1] - outline.first[worst]:,} rows. Its exact likelihood needs a grid of about "
            f"{outline.points[worst]:.2g} points, and the limit is {MOST_POINTS:,}. That allows 4 outcomes in a "
            "stratum of any size, 5 in 150 rows, 6 in 85 and 10 in 35. Merge some outcomes, or divide the strata."
        )
    if (width := p * (outcomes - 1)) > MAX_COLUMNS or width * moves > MAX_BUILT_VALUES:
        raise DataError(
            f"With {outcomes} outcomes and {p:,} columns the model has {width:,} coefficients, and {width * moves:,} "
            f"values to store. The limits are {MAX_COLUMNS:,} and {MAX_BUILT_VALUES:,}. Merge some outcomes, or use "
            "fewer terms."
        )


def _spans(outline: Outline, sizes: Codes, width: int) -> Iterator[_Span]:
    """The blocks, those with the most outcomes first."""
    order = np.argsort(-outline.key, kind="stable")[: np.count_nonzero(outline.key)].astype(np.int32)
    groups = outline.key[order] // GROUP_KEY
    for begin, end in pairwise([0, *(np.flatnonzero(groups[1:] != groups[:-1]) + 1).tolist(), len(order)]):
        slots, spread = divmod(groups.item(begin), 2)
        # A lane that is left over repeats the last stratum.
        places = np.arange(begin, end).repeat(LANES) if spread else np.arange(begin, end + (begin - end) % LANES)
        stratum = order[np.minimum(places, end - 1)].reshape(-1, LANES)
        rows = sizes[stratum[:, 0]].astype(np.int64)
        slabs = (slots - 1) * (-(-rows // LANES) if spread else rows)
        work = np.cumsum(slabs * (outline.points[stratum[:, 0]] + width) * (width + _WORK_PER_NODE)) / _BLOCK_WORK
        cuts = [] if work[-1] < 2 else (np.flatnonzero(np.diff(np.floor(work))) + 1).tolist()
        for low, high in pairwise([0, *cuts, len(stratum)]):
            start = np.concatenate([[0], slabs[low:high].cumsum()])
            yield _Span(slots, bool(spread), stratum[low:high], start, work[high - 1] - (work[low - 1] if low else 0))
