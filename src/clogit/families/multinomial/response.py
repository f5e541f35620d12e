"""Outcomes in several categories, and the moves between those that the likelihood compares them with."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.engine.moves import Moves, edges_of, edges_on_cycles
from clogit.engine.packed import Origins
from clogit.engine.problem import Expansion, Packer, Response, Strata
from clogit.errors import DataError
from clogit.families.multinomial.packing import pack_moves

_MOST_MOVES = 2**31 - 1  # they are numbered in 32 bits


@dataclass(frozen=True, slots=True)
class CategoricalResponse(Response):
    """`y` is a place in `outcomes`. The reference outcome, which is the first, counts as a control."""

    @staticmethod
    def tally(y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None) -> Strata:
        bins, one_outcome = np.add(of_row, 1, dtype=np.intp), np.zeros(strata + 1, y.dtype)
        sizes = np.bincount(bins, minlength=strata + 1)[1:].astype(np.int32) if runs is None else runs
        one_outcome[bins] = y
        cases, others = (np.bincount(bins, each, strata + 1)[1:] for each in (y > 0, y != one_outcome[bins]))
        members = sizes.astype(np.float64)
        return Strata(of_row, sizes, members, cases.astype(np.float64), members - cases, others > 0)

    @property
    def cases(self) -> Bools:
        return self.is_case

    @property
    def is_control(self) -> Bools:
        return ~self.is_case

    @property
    def most_cases(self) -> Floats:
        return self.strata.members

    def layout(self) -> Packer:
        raise NotImplementedError("Only the expansion is packed.")

    def given(self, totals: Floats) -> Response:
        raise NotImplementedError("One total does not give the counts of several outcomes.")

    def expansion(self) -> Expansion | None:
        """A copy of each row for each outcome. Those for the other outcomes of its stratum are its moves."""
        strata, rows, outcomes = self.strata, len(self.y), len(self.outcomes)
        if rows * outcomes > _MOST_MOVES:
            raise DataError(
                f"The limit on rows times outcomes is {_MOST_MOVES:,}, and there are {rows:,} rows and {outcomes} "
                "outcomes. Merge some outcomes, or fit a Dask frame."
            )
        of_outcome = np.full((len(strata.sizes) + 1, outcomes), -1, np.int32)  # the last is for the rows left out
        of_outcome[strata.of_row, self.y] = strata.of_row
        of_move, numbers = of_outcome.take(strata.of_row, axis=0).reshape(-1), np.arange(rows, dtype=np.int32)
        of_move[numbers * outcomes + self.y] = -1
        sizes = strata.sizes * (np.count_nonzero(of_outcome[:-1] >= 0, axis=1).astype(np.int32) - 1)
        moves = MoveResponse(
            self.y.repeat(outcomes), 1, replace(strata, of_row=of_move, sizes=sizes), outcomes=self.outcomes
        )
        return Expansion(moves, Origins(numbers.repeat(outcomes), np.arange(len(sizes), dtype=np.int32)))


@dataclass(frozen=True, slots=True)
class MoveResponse(CategoricalResponse):
    """Copy j of a row is its move to outcome j, and `y` is the row's own outcome. Leaving a move out rules it out."""

    def tally(  # type: ignore[override]
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None
    ) -> Strata:
        """The counts are fixed, so a move is possible only if others can lead back to the outcome that it leaves."""
        kept, of_row = np.flatnonzero(of_row >= 0), of_row.copy()
        of_row[kept[~edges_on_cycles(*edges_of(of_row[kept], self.moves(kept)))]] = -1
        sizes = np.bincount(of_row[of_row >= 0], minlength=strata).astype(np.int32)
        return replace(self.strata, of_row=of_row, sizes=sizes, informative=sizes > 0)

    def moves(self, rows: NDArray[np.intp]) -> Moves:
        return Moves(self.y[rows].astype(np.intp), rows % len(self.outcomes), len(self.outcomes))

    def layout(self) -> Packer:
        return partial(pack_moves, np.ascontiguousarray(self.y[:: len(self.outcomes)]), self.strata)

    def expansion(self) -> None:
        return None
