"""Which columns are wanted, and where a file keeps them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from clogit.errors import DataError
from clogit.io.columns import Column, as_column
from clogit.io.file_options import FileOptions, setting
from clogit.io.files.numbers import reads_as_number
from clogit.io.spellings import tidy
from clogit.messages import listed, unknown_column


@dataclass(frozen=True)
class FileTable:
    """The columns read from a file.

    Attributes:
        values: Columns typed as numbers, booleans or text, or as the format's own dates and factors.
        labels: Columns that identify groups, as text.
        rows: Their length.
        other_readings: For a column with value labels, its codes if `values` has the factor, and the reverse.
    """

    values: dict[str, Column]
    labels: dict[str, Column]
    rows: int
    other_readings: dict[str, Column]

    @classmethod
    def of(cls, columns: Sequence["FileColumn"], readings: Sequence["Readings"], rows: int) -> "FileTable":
        table = cls({}, {}, rows, {})
        for column, each in zip(columns, readings, strict=True):
            for held, reading in zip((table.labels, table.values, table.other_readings), each, strict=True):
                if reading is not None:
                    held[column.name] = as_column(reading, column.name)
        return table


class Readings(NamedTuple):
    """One column in each way that it is wanted, as in `FileTable`."""

    labels: Column | None
    values: Column | pd.Series | None
    other: pd.Series | None = None


@dataclass(frozen=True)
class FileColumn:
    """A wanted column.

    Attributes:
        name: Its name, as the caller spelled it.
        position: Its place in the file's header.
        is_value: Whether it is wanted typed.
        is_label: Whether it is wanted as text.
        may_be_id: Whether it comes only as one of all the columns, so that `007` must not become 7.
    """

    name: str
    position: int
    is_value: bool
    is_label: bool
    may_be_id: bool


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `read_file`."""

    columns: tuple[str, ...] | None
    labels: tuple[str, ...]
    optional: tuple[str, ...]
    options: FileOptions
    threads: int

    @cached_property
    def required(self) -> frozenset[str]:
        """The names that the header must hold."""
        return frozenset(map(tidy, (*(self.columns or ()), *self.labels)))

    def locate(self, header: Sequence[str]) -> list[FileColumn]:
        """The wanted columns in the file's order. Nameless columns, such as R's row names, are never wanted."""
        positions = defaultdict(list)
        for position, name in enumerate(map(tidy, header)):
            if name:
                positions[name].append(position)
        if self.required and self.required.isdisjoint(positions) and any(map(reads_as_number, positions)):
            raise DataError(
                f"The file seems to have no header: no row names the model's columns, and its table has "
                f"{listed(header)} in their place. Add a first row of column names."
            )
        for name in (*(self.columns or ()), *self.labels):
            if tidy(name) not in positions:
                raise unknown_column(name, positions)
        named = {*(self.columns or ()), *(name for name in self.optional if tidy(name) in positions)}
        values = named | set(positions) if self.columns is None else named
        columns = []
        for name in sorted(values | set(self.labels), key=lambda name: (positions[tidy(name)], name)):
            first, *others = positions[tidy(name)]
            if others:
                raise DataError(
                    f"The column name {name!r} is repeated, in columns {first + 1} and {others[0] + 1} of the file. "
                    "Rename or delete one of them."
                )
            columns.append(FileColumn(name, first, name in values, name in self.labels, name not in named))
        return columns

    def choose(self, names: Sequence[str], n_held: Callable[[str], int], source_name: str, kind: str) -> str:
        """The table that `sheet` names, or else the only one that holds the wanted columns. `n_held` counts those."""
        if (wanted := self.options.sheet) is not None:
            by_position = {str(position): name for position, name in enumerate(names, 1)}
            name = str(wanted) if wanted in names else by_position.get(str(wanted))
            if name is None:
                raise DataError(f"{source_name} has no {kind} {wanted!r}. Its {kind}s are: {listed(names)}.")
            return name
        held = {name: n_held(name) for name in names}
        best = [name for name in names if held[name] == max(held.values())]
        if len(best) > 1 and held[best[0]] == len(self.required):
            raise DataError(
                f"{source_name} has several {kind}s that could be the data: {listed(best)}. "
                f"Choose one, as in {setting('sheet', best[0])}."
            )
        return best[0]
