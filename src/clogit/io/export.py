"""Writing results out: spreadsheet-safe tables and strict JSON."""

import gzip
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from clogit.errors import DataError
from clogit.io.distinct import bytes_of, one_chunk
from clogit.io.paths import PARQUET_SUFFIXES, drafted, replacing
from clogit.io.paths import PathLike as PathLike

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_BLOCK_CELLS = 1_000_000  # bounds the text held in memory
_DOUBLES = (np.dtype(np.float64), pd.Float64Dtype(), pd.ArrowDtype(pa.float64()))
_PLAIN_SIZES = (1e-4, 1e10)  # between these, neither Python nor Arrow writes an exponent
# Spreadsheets skip leading blanks, and East Asian ones take the full-width signs too. A sign alone is only text.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-]?((\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?|inf)\s*")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


class InertFrame(pd.DataFrame):
    """A DataFrame that holds users' text, which must stay text when a spreadsheet opens it."""

    def to_csv(self, path_or_buf: Any = None, **options: Any) -> Any:
        """As in pandas, at full precision. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        with drafted(path_or_buf, keeps_contents="w" not in options.get("mode", "w")) as destination:
            return self._inert().to_csv(destination, **options)

    def to_excel(self, excel_writer: Any, **options: Any) -> None:  # type: ignore[misc]
        """As in pandas. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        with drafted(excel_writer) as destination:
            self._inert().to_excel(destination, **options)

    def _inert(self) -> pd.DataFrame:
        table: pd.DataFrame = pd.DataFrame(self).apply(
            lambda column: column.map(inert) if column.dtype.kind in "OU" else column
        )
        return table.rename(index=inert, columns=inert).rename_axis(index=inert, columns=inert)


def write_table(frame: pd.DataFrame, path: PathLike) -> None:
    """Write `frame`, without its index, as CSV, TSV (either may end in .gz) or Parquet; "-" is standard output."""
    suffix, zipped = table_format(path)
    if suffix in PARQUET_SUFFIXES:
        with replacing(path) as stream:
            frame.to_parquet(stream, index=False)
        return
    blocks = _delimited_blocks(frame, _SEPARATORS[suffix])
    if os.fspath(path) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.writelines(blocks)
        sys.stdout.buffer.flush()
        return
    with replacing(path) as stream:
        for block in blocks:
            # Gzip members may be concatenated. Higher levels take several times as long to save a fifth.
            stream.write(gzip.compress(block, compresslevel=1, mtime=0) if zipped else block)


def strict_json(obj: Any) -> str:
    """Return `obj` as JSON text that any parser accepts: NaN is null, and infinities are "inf" and "-inf"."""
    return json.dumps(json_ready(obj), indent=2, allow_nan=False)


def json_ready(obj: Any) -> Any:
    """Return `obj` with NumPy, pandas and non-finite values replaced by the plain ones of `strict_json`."""
    if isinstance(obj, Mapping):
        return {json_ready(key): json_ready(value) for key, value in obj.items()}
    if isinstance(obj, np.datetime64):
        obj = pd.Timestamp(obj)
    if isinstance(obj, np.ndarray | np.generic | pd.Series | pd.Index):
        obj = obj.tolist()
    if isinstance(obj, list | tuple):
        return [json_ready(value) for value in obj]
    if obj is pd.NA or obj is pd.NaT:
        return None
    if isinstance(obj, float) and not math.isfinite(obj):
        return None if math.isnan(obj) else str(obj)
    return obj.isoformat() if isinstance(obj, date) else obj


def table_format(path: PathLike) -> tuple[str, bool]:
    """Return the suffix that names the format, and whether .gz follows it."""
    name = Path(path).name.lower()
    zipped = name.endswith(".gz")
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in _SEPARATORS and (zipped or suffix not in PARQUET_SUFFIXES):
        raise DataError(f"Cannot write a table to {path}. End the name in .csv, .tsv, .csv.gz, .tsv.gz or .parquet.")
    return suffix, zipped


def _delimited_blocks(frame: pd.DataFrame, separator: str) -> Iterator[Any]:
    """Yield the header and then blocks of lines, as bytes. Arrow's own writer would quote all text, and drop ".0"."""
    yield (separator.join(_text_cell(str(name)) for name in frame.columns) + "\n").encode()
    columns = [_as_arrow(column) for _, column in frame.items()]
    missing = '""' if len(columns) == 1 else ""  # readers skip a blank line
    block_rows = max(1, _BLOCK_CELLS // max(1, len(columns)))
    for start in range(0, len(frame) if columns else 0, block_rows):
        *cells, last = (_cells(column[start : start + block_rows]) for column in columns)
        last = _joined(last, _text("\n"), missing=missing)
        data, offsets = bytes_of(_joined(*cells, last, between=separator))
        yield data[offsets[0] : offsets[-1]].data


def _as_arrow(column: pd.Series) -> Any:
    """Integers and doubles as they are. Of anything else, each distinct value is spelt once."""
    if not isinstance(column.dtype, pd.SparseDtype) and (column.dtype.kind in "iu" or column.dtype in _DOUBLES):
        return one_chunk(pa.array(column))
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(str, na_action="ignore")  # 1, 1.0 and True are equal, but are written differently
    codes, distinct = pd.factorize(column)
    texts = one_chunk(pa.array(distinct.astype(str), pa.large_string()))
    needs_care = pc.match_substring_regex(texts, f"^[^0-9A-Za-z]|{_NEEDS_QUOTES.pattern}")
    texts = _respelt(texts, needs_care, map(_text_cell, texts.filter(needs_care).to_pylist()))
    return pa.DictionaryArray.from_arrays(codes, texts, mask=codes < 0)


def _cells(values: Any) -> Any:
    texts = values.cast(pa.large_string())
    if not pa.types.is_floating(values.type):
        return texts
    # As Python spells them, so that 1.0 is read back as a float, and 12345678900.0 not as an id that was rounded.
    numbers = values.to_numpy(zero_copy_only=False)
    sizes = np.abs(numbers)
    if (is_whole := numbers == np.floor(numbers)).any():
        texts = _joined(texts, pc.if_else(is_whole, _text(".0"), _text("")), missing=None)
    is_extreme = (sizes >= _PLAIN_SIZES[1]) | ((sizes < _PLAIN_SIZES[0]) & (sizes > 0))
    return _respelt(texts, pa.array(is_extreme), map(repr, numbers[is_extreme].tolist()))


def _respelt(texts: Any, where: Any, spellings: Iterable[str]) -> Any:
    return pc.replace_with_mask(texts, where, pa.array(list(spellings), texts.type)) if where.true_count else texts


def _joined(*texts: Any, between: str = "", missing: str | None = "") -> Any:
    """Each row's texts end to end. With `missing` as None, a row with a null is null."""
    nulls = {} if missing is None else {"null_handling": "replace", "null_replacement": missing}
    return pc.binary_join_element_wise(*texts, _text(between), **nulls)


def _text(text: str) -> Any:
    return pa.scalar(text, pa.large_string())


def inert(value: Any) -> Any:
    """Return `value`, with a leading apostrophe if it is text that a spreadsheet would run as a formula."""
    is_live = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return "'" + value if is_live else value


def _text_cell(text: str) -> str:
    text = str(inert(text))
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
