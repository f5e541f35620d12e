"""The solver's input: a response, columns and strata, as numbers only."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clogit.arrays import Bools, Codes, Floats
from clogit.engine.blocks import Kernel
from clogit.engine.checksum import Checksum
from clogit.engine.columns import Columns, chosen_columns, chosen_rows, extended
from clogit.engine.moves import Moves
from clogit.engine.packed import Origins, Packed


@dataclass(frozen=True, slots=True)
class Strata:
    """Which rows go together.

    Attributes:
        of_row: (rows,) each row's stratum, or -1 for a row that is left out.
        sizes: (strata,) rows that each stratum keeps.
        members: (strata,) the individuals that those rows stand for.
        cases: (strata,) the total of their outcomes, on which the likelihood is conditional.
        controls: (strata,) the individuals that the cases are compared with.
        informative: (strata,) true for those that enter the likelihood.
    """

    of_row: Codes
    sizes: Codes
    members: Floats
    cases: Floats
    controls: Floats
    informative: Bools

    def informative_rows(self) -> Bools:
        """(rows,) true for the rows that enter the likelihood."""
        rows: Bools = np.append(self.informative, False)[self.of_row]
        return rows

    def with_anchors(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The informative rows and, beside each, one fixed row of its stratum to take differences from."""
        rows, anchors = np.flatnonzero(self.informative_rows()), np.zeros(len(self.sizes), dtype=np.intp)
        anchors[self.of_row[rows]] = rows
        return rows, anchors[self.of_row[rows]]


class Layout(NamedTuple):
    """How a response is packed.

    Attributes:
        kernel: What evaluates a stratum.
        is_case: (rows,) the rows that go first, and get the sign -1.
        counts: (rows,) the numbers for `Tiles.counts`, or the count of every row.
        lone_kernel: What evaluates a stratum with one case or one control instead, if anything does.
    """

    kernel: Kernel
    is_case: Bools
    counts: Floats | int
    lone_kernel: Kernel | None = None


# In place of a `Layout`, what packs tiles of a family's own kind. It gets the problem, any origins, and the threads.
Packer: TypeAlias = Callable[["Problem", Origins | None, int], Packed]


class Expansion(NamedTuple):
    """A likelihood that is a sum over several copies of each stratum, as a ranking's is over its choices.

    Attributes:
        response: The copies' outcomes and strata, which are what the kernels see. A copy has its row's count.
        origins: The input's row and stratum behind each.
    """

    response: Response
    origins: Origins


@dataclass(frozen=True, slots=True)
class Response(ABC):
    """A family's outcomes, in their strata.

    Attributes:
        y: (rows,) the outcomes. Rows that are left out may hold any finite value.
        counts: (rows,) individuals that each row stands for, or one number for all rows.
        strata: What `tally` gives.
        outcomes: The names of several outcomes in no order, the reference first. Each of the others has its own
            coefficient for every column. Empty where each column has one coefficient.
    """

    y: NDArray[Any]
    counts: Floats | int
    strata: Strata
    outcomes: tuple[str, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def tally(
        self, y: NDArray[Any], counts: Floats | int, of_row: Codes, strata: int, runs: Codes | None = None
    ) -> Strata:
        """Count the strata, and say which inform. `runs` gives their sizes if they follow in order, with no gap."""

    @property
    def is_case(self) -> Bools:
        """(rows,) the rows whose predictor the likelihood would raise above all the controls' of their stratum."""
        return np.asarray(self.y, dtype=np.bool_)

    @property
    def cases(self) -> NDArray[Any]:
        """(rows,) what each of a row's individuals adds to `strata.cases`."""
        return self.y

    @property
    @abstractmethod
    def is_control(self) -> Bools:
        """(rows,) the rows that the cases are compared with. A row may be both."""

    @property
    @abstractmethod
    def most_cases(self) -> Floats:
        """(strata,) the greatest total that each could have."""

    @abstractmethod
    def layout(self) -> Layout | Packer: ...

    def moves(self, rows: NDArray[np.intp]) -> Moves:
        """What these rows are, in the expansion of a response that has `outcomes`."""
        raise NotImplementedError

    def expansion(self) -> Expansion | None:
        """The copies to pack in place of the rows, if any. `Problem.reweighted` must not change their numbering."""
        return None

    @abstractmethod
    def given(self, totals: Floats) -> Response:
        """A stand-in with these totals (strata,), whatever was observed. It serves for `Family.expected`."""

    def expected(self, residuals: Floats) -> Floats:
        """(rows,) each individual's expected outcome. Overwrites `residuals`."""
        with np.errstate(invalid="ignore"):
            if isinstance(self.counts, np.ndarray) or self.counts > 1:
                residuals /= self.counts
            np.subtract(self.y, residuals, out=residuals)
        residuals[self.strata.of_row < 0] = np.nan
        return np.clip(residuals, 0.0, 1.0 if self.y.dtype.kind == "b" else np.inf, out=residuals)


def coefficient_names(columns: tuple[str, ...], outcomes: Sequence[str]) -> tuple[str, ...]:
    """All the columns for the second outcome, then for the third, and so on. Without `outcomes`, the columns' own."""
    return tuple(f"{outcome}:{name}" for outcome in outcomes[1:] for name in columns) if outcomes else columns


@dataclass(frozen=True, slots=True)
class Problem:
    """A study's arrays, aligned with the input's rows. Rows that are left out may hold anything, NaN included.

    Attributes:
        response: The outcomes and strata.
        columns: One (rows,) array for each name, of any real dtype and stride. Often views of the user's input.
        names: For messages.
        offset: (rows,) or None.
        stratum_weights: (strata,) multipliers of the strata's log-likelihoods. None means 1.
        checksums: Of the input that `columns` view.
    """

    response: Response
    columns: Columns
    names: tuple[str, ...]
    offset: Floats | None = None
    stratum_weights: Floats | None = None
    checksums: Sequence[Checksum] = ()

    @property
    def strata(self) -> Strata:
        return self.response.strata

    @property
    def rows(self) -> int:
        return len(self.response.y)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return coefficient_names(self.names, self.response.outcomes)

    def with_columns(self, columns: Columns, names: Sequence[str]) -> Problem:
        return replace(self, columns=columns, names=tuple(names))

    def with_more(self, columns: Columns, names: Sequence[str]) -> Problem:
        return self.with_columns(extended(self.columns, columns), (*self.names, *names))

    def only(self, columns: Iterable[int]) -> Problem:
        """With the columns at these positions alone."""
        chosen = list(columns)
        return self.with_columns(chosen_columns(self.columns, chosen), [self.names[j] for j in chosen])

    def without_rows(self, rows: Bools) -> Problem:
        """Without these rows, and those of strata that were not informative. No informative stratum need be left."""
        response, strata = self.response, self.strata
        of_row = np.where(strata.informative_rows() & ~rows, strata.of_row, np.int32(-1))
        return self._with_strata(response.tally(response.y, response.counts, of_row, len(strata.sizes)))

    def reweighted(self, multipliers: Floats) -> Problem:
        """With each stratum's weight multiplied. One of weight 0 is no longer informative."""
        weights = multipliers if self.stratum_weights is None else multipliers * self.stratum_weights
        strata = replace(self.strata, informative=self.strata.informative & (multipliers > 0))
        return replace(self._with_strata(strata), stratum_weights=weights)

    def expanded(self) -> tuple[Problem, Origins | None]:
        """With the response's expansion written out, if it has one. `pack` needs no such copy of the columns."""
        if (expansion := self.response.expansion()) is None:
            return self, None
        response, (row, stratum) = expansion
        offset = None if self.offset is None else self.offset[row]
        weights = None if self.stratum_weights is None else self.stratum_weights[stratum]
        return Problem(response, chosen_rows(self.columns, row), self.names, offset, weights), expansion.origins

    def _with_strata(self, strata: Strata) -> Problem:
        return replace(self, response=replace(self.response, strata=strata))

    def verify_unchanged(self) -> None:
        """Raise `DataError` if the input's numbers, which `columns` may view, were changed since this was made."""
        for checksum in self.checksums:
            checksum.verify()
