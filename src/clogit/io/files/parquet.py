"""Reads a Parquet file, or a folder of them as pyarrow does. A local fit and Dask's workers both read through here."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from clogit.errors import DataError
from clogit.io.columns import Column, arrow_column, has_chosen_order, joined_categories
from clogit.io.distinct import is_text
from clogit.io.file_options import FileOptions
from clogit.io.files import cells
from clogit.io.files.layout import no_rows
from clogit.io.files.request import FileColumn, FileTable, Readings, ReadRequest
from clogit.io.files.source import OpenedFile, damaged
from clogit.io.files.typed import typed_readings
from clogit.io.paths import PARQUET_SUFFIXES
from clogit.threads import THREADED_ROWS, map_in_order

SIGNATURE = b"PAR1"
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# These keep deleted and superseded rows in their files, and only their own log says which.
LOGGED_TABLES = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


@dataclass(frozen=True)
class ParquetFile:
    """One file of the data.

    Attributes:
        source: Its bytes.
        names: The columns that it stores.
        factors: Those that were saved as categories, and for each whether someone chose their order.
        ordinal: Those of them that are declared to run from low to high.
        group_bytes: The size of each row group.
        partition: The Arrow scalars that its folders' names give, as in `year=2020/`.
    """

    source: OpenedFile
    names: list[str]
    factors: Mapping[str, bool]
    ordinal: frozenset[str]
    group_bytes: list[int]
    partition: dict[str, Any]

    def read(self, names: Sequence[str], row_groups: Sequence[int] | None = None, threads: int = 1) -> Any:
        """An Arrow table of some columns."""
        for name in set(names).difference(self.names, self.partition):
            raise DataError(f"{self.source.name} has no column {name!r}, which other files have. Give all the same.")
        with _opened(self.source) as file:
            groups = range(file.num_row_groups) if row_groups is None else row_groups
            stored = [name for name in names if name in self.names]
            if groups:
                table = file.read_row_groups(groups, columns=stored, use_threads=threads > 1)
            else:  # which pyarrow 18 cannot read
                table = file.schema_arrow.empty_table().select(stored)
            n_rows = sum(file.metadata.row_group(group).num_rows for group in groups)
        columns = [
            arrow_column(table, name) if name in stored else pa.repeat(self.partition[name], n_rows) for name in names
        ]
        return pa.table([*columns, pa.nulls(n_rows)], [*names, ""])  # a table of no columns would have no rows


def read_parquet(source: OpenedFile, request: ReadRequest) -> FileTable:
    """Read the wanted columns of a Parquet file or folder."""
    files = parquet_files(source)
    header = header_of(files)
    columns = {column: header[column.position] for column in request.locate(header)}
    tables = [file.read(list(dict.fromkeys(columns.values())), threads=request.threads) for file in files]
    if not (rows := sum(map(len, tables))):
        raise no_rows(source.name)

    def convert(column: FileColumn) -> Readings:
        return typed_readings(column, to_series(column, columns[column], files, tables), {}, request)

    readings = map_in_order(convert, list(columns), request.threads if rows >= THREADED_ROWS else 1)
    return FileTable.of(list(columns), readings, rows)


def parquet_files(source: OpenedFile) -> list[ParquetFile]:
    """The file, or a folder's files in the order of their names. Names that start with `_` or `.` are not data."""
    if not isinstance(folder := source.content, Path) or not folder.is_dir():
        return [_inspect(source)]
    import pyarrow.dataset

    listed = sorted(pyarrow.dataset.dataset(str(folder), schema=pa.schema([]), format="parquet").files)
    paths = [path for path in map(Path, listed) if _is_data(path)]
    for place in {folder, *folder.resolve().parents, *(parent for path in paths for parent in path.parents)}:
        for marker, kind in LOGGED_TABLES.items():
            if any(place.glob(marker)):
                raise DataError(
                    f"{place} is {kind} table, whose files may hold deleted and superseded rows. Export its current "
                    "rows to plain Parquet."
                )
    if not paths:
        raise DataError(f"{source.name} is a folder with no Parquet data. Give the path of one data file.")
    relative = [path.relative_to(folder) for path in paths]
    pairs = [[part.split("=", 1) for part in path.parent.parts if "=" in part] for path in relative]
    keys = [{unquote(name): unquote(value) for name, value in each} for each in pairs]
    names = list(dict.fromkeys(name for each in keys for name in each))
    files = [_inspect(OpenedFile(str(source.name / path), folder / path)) for path in relative]
    with _opened(files[0].source) as first:
        saved_as_text = _pandas_columns(first.schema_arrow, "unicode", "object")
    for name in names:
        texts = pa.array([None if each.get(name) == NULL_PARTITION else each.get(name) for each in keys], pa.string())
        for file, value in zip(files, texts if name in saved_as_text else _typed_partition(texts), strict=True):
            file.partition[name] = value
    return files


def header_of(files: Sequence[ParquetFile]) -> list[str]:
    """The names of all the files' columns. An index that pandas or Dask saved is nameless."""
    others = dict.fromkeys(name for file in files for name in (*file.names, *file.partition))
    first = set(files[0].names)  # kept apart, so that a repeated name is seen
    names = [*files[0].names, *(name for name in others if name not in first)]
    return ["" if name.startswith(("__index_level_", "__null_dask_index__")) else name for name in names]


def to_series(column: FileColumn, name: str, files: Sequence[ParquetFile], tables: Sequence[Any]) -> pd.Series:
    """A column as it was before it was saved, from the Arrow table read from each file."""
    arrays = [table[name] for table in tables]
    is_coded = [pa.types.is_dictionary(array.type) for array in arrays]
    is_ordinal = all(name in file.ordinal for file in files)
    if all(is_coded) and all(file.factors.get(name) for file in files):
        orders = [pd.Index(chunk.dictionary.to_pandas()) for array in arrays for chunk in array.chunks]
        factor = _joined(column, arrays).to_pandas()
        if not orders:
            return pd.Series(factor)
        levels = joined_categories(orders)
        # Where no part has all the levels, or two disagree, their order is a guess.
        is_ordinal &= len(levels) == max(map(len, orders)) and all(levels[levels.isin(x)].equals(x) for x in orders)
        return pd.Series(factor.cat.set_categories(levels, ordered=is_ordinal))
    plain = [each.cast(each.type.value_type) if coded else each for each, coded in zip(arrays, is_coded, strict=True)]
    array = _joined(column, plain)
    if isinstance(array.type, pa.BaseExtensionType):
        return pd.Series(array.to_pandas())
    if pa.types.is_nested(array.type):
        raise DataError(f"Column {column.name!r} holds {array.type}, not one value a row. Flatten it or leave it out.")
    if pa.types.is_decimal(array.type):  # through text, which keeps a long id whole and rounds correctly
        array = array.cast(pa.string())
        if column.is_value:
            values = cells.as_values(column, cells.Cells.of(array), cells.Notation(FileOptions(decimal=".")))
            return pd.Series(values.to_pandas()) if isinstance(values, Column) else values
    if is_text(array.type):  # left in Arrow's memory, which pandas 2 would not do
        return pd.Series(pd.arrays.ArrowStringArray(array.cast(pa.large_string())))
    # Without a nullable type, integers with gaps would pass through floats.
    is_gappy = array.null_count and (pa.types.is_integer(array.type) or pa.types.is_boolean(array.type))
    nullable = "boolean" if pa.types.is_boolean(array.type) else "UInt64" if array.type == "uint64" else "Int64"
    series: pd.Series = array.to_pandas(
        date_as_object=False, types_mapper=lambda _: pd.api.types.pandas_dtype(nullable) if is_gappy else None
    )
    # Parquet stores categories that are numbers as plain numbers, which would enter a model as a trend.
    is_factor = column.is_value and any(name in file.factors for file in files)
    if is_factor and not pd.api.types.is_string_dtype(series.dtype):
        series = series.astype(pd.CategoricalDtype(ordered=is_ordinal))
    return series


def _joined(column: FileColumn, arrays: Sequence[Any]) -> Any:
    try:
        return pa.concat_tables([pa.table([array], ["x"]) for array in arrays], promote_options="permissive")["x"]
    except pa.ArrowException as error:
        kinds = " and as ".join(dict.fromkeys(str(array.type) for array in arrays))
        raise DataError(f"The files store column {column.name!r} as {kinds}. Give it one type in all.") from error


@contextmanager
def _opened(source: OpenedFile) -> Iterator[Any]:
    import pyarrow.parquet

    content = source.content
    with pa.OSFile(str(content)) if isinstance(content, Path) else pa.BufferReader(content) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream)
        except pa.ArrowNotImplementedError as error:
            raise DataError(
                f"{source.name} uses a feature of Parquet that pyarrow lacks ({error}). Save it with plainer types, "
                "such as Int64 or text for Polars' Int128, or read it with the library that wrote it."
            ) from error
        except (pa.ArrowException, OSError) as error:
            raise damaged(source, "Parquet", error) from error


def _inspect(source: OpenedFile) -> ParquetFile:
    with _opened(source) as file:
        schema, footer = file.schema_arrow, file.metadata
        saved = (footer.metadata or {}).get(b"ARROW:schema")
        fields = schema if saved is None else pa.ipc.read_schema(pa.py_buffer(b64decode(saved)))
    coded = [field for field in fields if pa.types.is_dictionary(field.type)]
    factors = {field.name: _is_ordinal(field) or has_chosen_order(field.type) for field in coded}
    factors |= dict.fromkeys(_pandas_columns(schema, "categorical"), True)
    sizes = [footer.row_group(group).total_byte_size for group in range(footer.num_row_groups)]
    ordinal = frozenset(field.name for field in coded if _is_ordinal(field))
    return ParquetFile(source, schema.names, factors, ordinal, sizes, {})


def _is_ordinal(field: Any) -> bool:
    return bool(field.type.ordered or any(key.startswith(b"_PL_ENUM") for key in field.metadata or ()))


def _pandas_columns(schema: Any, *kinds: str) -> set[str]:
    described = (schema.pandas_metadata or {}).get("columns", ())
    return {each.get("field_name", each["name"]) for each in described if each["pandas_type"] in kinds}


def _is_data(path: Path) -> bool:
    """Hive and Spark may give a file no suffix. A copy such as `a.parquet.bak` is not data."""
    if set(path.suffixes).isdisjoint(PARQUET_SUFFIXES):
        return OpenedFile("", path).read(len(SIGNATURE)) == SIGNATURE
    return path.suffix in PARQUET_SUFFIXES


def _typed_partition(texts: Any) -> Any:
    """Folders' values as numbers or booleans, unless that would merge some, such as `01` and `1`."""
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            values = texts.cast(kind)
            return values if len(values.unique()) == len(texts.unique()) else texts
    return texts
