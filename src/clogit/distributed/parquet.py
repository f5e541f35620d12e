"""A Parquet file or folder as a Dask frame, whose columns are those that a local fit would read."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from clogit.errors import DataError
from clogit.formula.parser import parse_formula
from clogit.io.file_options import FileOptions
from clogit.io.files.parquet import SIGNATURE, ParquetFile, header_of, parquet_files, to_series
from clogit.io.files.request import FileColumn, ReadRequest
from clogit.io.files.source import OpenedFile
from clogit.io.files.typed import present
from clogit.io.paths import local_path
from clogit.io.spellings import tidy
from clogit.sample.options import Options
from clogit.sample.source import open_model

_PARTITION_BYTES = 1 << 26  # a file's row groups are read in batches of about this size


def open_parquet(name: str, formula: str, options: Options) -> Any:
    """The columns that the formula and the options use.

    Other formats are refused: partitions of text would each guess their own types, and could differ.
    """
    source = OpenedFile(name, path := local_path(name))
    if name == "-" or not path.exists():
        raise DataError(f"There is no file or folder {name[:300]!r}. Workers read Parquet from a path they can see.")
    if not path.is_dir() and not (path.is_file() and source.read(len(SIGNATURE)) == SIGNATURE):
        raise DataError(
            f"{name} is not Parquet, the only format that workers read. Convert it, or leave out --workers and "
            "--scheduler to fit it in memory."
        )
    files = parquet_files(source)
    header = header_of(files)
    table = open_model(formula, {tidy(name): np.empty(0) for name in header if name}, options).table
    values = {*table.columns, *parse_formula(formula).named}
    wanted = ReadRequest(tuple(values), tuple(table.labels), (), FileOptions(), 1).locate(header)
    read = partial(_read_partition, {column: header[column.position] for column in wanted})
    partitions = [(file, groups) for file in files for groups in _batches(file.group_bytes)]
    with dask.config.set({"dataframe.convert-string": False}):  # which would make text of times
        return dd.from_map(read, partitions, meta=read((files[0], [])), enforce_metadata=False)


def _batches(sizes: list[int]) -> Iterator[list[int]]:
    batch: list[int] = []
    total = 0
    for group, size in enumerate(sizes):
        if batch and total + size > _PARTITION_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(group)
        total += size
    yield batch


def _read_partition(wanted: Mapping[FileColumn, str], partition: tuple[ParquetFile, list[int]]) -> pd.DataFrame:
    file, groups = partition
    table = file.read(list(dict.fromkeys(wanted.values())), groups)
    frame = {}
    for column, name in wanted.items():
        series = to_series(column, name, [file], [table])
        # The dtype "string" is what Dask makes of Python objects, and would be suspected of having been numbers.
        dtype = pd.ArrowDtype(pa.large_string()) if series.dtype == "string" else series.dtype
        frame[column.name] = present(series, FileOptions()).astype(dtype)
    return pd.DataFrame(frame, copy=False)
