"""The distinct values of a column, and each row's place among them, in order of first appearance."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from clogit.arrays import Codes
from clogit.threads import THREADED_ROWS, map_in_order

LONG_ROWS = 2 * THREADED_ROWS  # a shorter column is coded in a few milliseconds by any route
TRIAL_ROWS = 10_000  # looked at to see whether a column has many levels
FEW_LEVELS = 2_000  # among those rows


def distinct_texts(texts: Any, threads: int = 1) -> tuple[Codes, Any]:
    """The codes and the distinct values of Arrow text. A null or an empty text has the code -1."""
    texts = texts.cast(pa.large_string())
    codes, levels = _encoded(one_chunk(texts.fill_null("") if texts.null_count else texts), threads)
    offsets = bytes_of(levels)[1]
    for empty in np.flatnonzero(offsets[1:] == offsets[:-1]).tolist():
        places = np.insert(np.arange(len(levels) - 1, dtype=np.int32), empty, -1)
        return places.take(codes), pa.concat_arrays([levels[:empty], levels[empty + 1 :]])
    return codes, levels


def distinct_numbers(values: NDArray[Any]) -> tuple[Codes, int]:
    """The codes of numbers with none missing, and how many there are."""
    codes, distinct = pd.factorize(values)
    return codes.astype(np.int32), len(distinct)


def row_of_each(codes: NDArray[Any], count: int) -> NDArray[np.intp]:
    """A row that has each code, other than -1."""
    rows = np.empty(count + 1, dtype=np.intp)
    rows[codes] = np.arange(len(codes))
    return rows[:-1]


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def one_chunk(values: Any) -> Any:
    """An Arrow array in one piece, which is copied only if it was in several."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def bytes_of(texts: Any) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """The buffer of an Arrow array of text, and the offsets in it at which each text starts and the last one ends."""
    _, offsets, data = (buffer or b"" for buffer in texts.buffers())
    kind = np.int64 if texts.type == pa.large_string() else np.int32
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    return np.frombuffer(data, np.uint8), np.frombuffer(offsets, kind, texts.offset + len(texts) + 1)[texts.offset :]


def _encoded(texts: Any, threads: int) -> tuple[Codes, Any]:
    """Like Arrow's `dictionary_encode`."""
    # Threads take a part each, and their levels are then merged. With many levels, that would save nothing.
    count = min(threads, len(texts) // LONG_ROWS)
    if count < 2 or len(texts[:TRIAL_ROWS].unique()) > FEW_LEVELS:
        return _encoded_part(texts)
    size = -(-len(texts) // count)
    parts = map_in_order(_encoded_part, [texts[start : start + size] for start in range(0, len(texts), size)], count)
    found = [levels for _, levels in parts]
    merged, levels = _encoded_part(pa.concat_arrays(found))
    places = np.split(merged, np.cumsum(list(map(len, found))))
    return np.concatenate([parts[0][0], *(places[k].take(parts[k][0]) for k in range(1, len(parts)))]), levels


def _encoded_part(texts: Any) -> tuple[Codes, Any]:
    encoded = texts.dictionary_encode()
    return encoded.indices.to_numpy(zero_copy_only=False, writable=True), encoded.dictionary
