"""Reads a data frame from R's .rds and .rda files. rdata parses them, and runs none of the code that they may hold.

Only the wanted columns are converted. But rdata must parse the whole file, and cannot skip an object that it does not
know, such as the compiled functions of a fitted glm.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError, import_extra
from clogit.io.file_options import FileOptions, setting
from clogit.io.files import cells
from clogit.io.files.request import FileColumn, FileTable, ReadRequest
from clogit.io.files.source import OpenedFile, wrong_encoding
from clogit.io.files.typed import DAY, as_times, typed_table
from clogit.io.spellings import tidy

Values = Callable[[Any], Any]  # an R vector's values; none for an absent one


def read_r(source: OpenedFile, request: ReadRequest) -> FileTable:
    """Read the data frame that is named, or else the only one that holds the wanted columns."""
    rdata = import_extra("rdata", "files", "Reading R's files")
    lazy_vectors = dict(rdata.parser.DEFAULT_ALTREP_MAP)
    for kind, corrected in ((b"deferred_string", _deferred_text), (b"compact_intseq", _integer_sequence)):
        lazy_vectors[kind] = partial(corrected, lazy_vectors[kind])
    try:
        with warnings.catch_warnings(action="ignore"):  # about the file's name, which it is not told
            parsed = rdata.parser.parse_data(source.read(), altrep_constructor_dict=lazy_vectors)
    except Exception as error:  # it has no error of its own, and raises whatever a bad byte leads to
        raise DataError(
            f"{source.name} cannot be read as R data. It may be damaged or cut short, or hold a kind of object that "
            "only R reads, such as a fitted model. Save the data frame alone, with saveRDS(data, file, version = 2)."
        ) from error
    values = partial(_values, rdata, request.options.encoding or parsed.extra.encoding or "utf-8")
    try:
        frames = dict(_data_frames(parsed.object, "", values))
        if not frames:
            raise DataError(f"{source.name} holds no data frame. Save as.data.frame() of the data.")
        headers = {name: [each or "" for each in values(_attributes(frames[name]).get("names"))] for name in frames}
        chosen = request.choose(
            list(frames), lambda name: len(request.required & set(map(tidy, headers[name]))), source.name, "data frame"
        )
        vectors = frames[chosen].value
        n_rows = _height(values(_attributes(frames[chosen])["row.names"]))
        stored, value_labels = {}, {}
        for column in request.locate(headers[chosen]):
            vector = vectors[column.position]
            if vector.info.type.name not in ("LGL", "INT", "REAL", "STR") or len(vector.value) != n_rows:
                raise DataError(f"Column {column.name!r} is a list or matrix, not one value a row. Flatten it first.")
            stored[column] = _series(column, vector, values, request.options)
            if labels := _attributes(vector).get("labels"):  # as haven keeps them
                codes = np.ma.asarray(values(labels)).tolist()  # with None for NA, whose rows stay missing
                pairs = zip(codes, values(_attributes(labels).get("names")), strict=False)
                value_labels[column] = {code: name for code, name in pairs if code is not None}
    except UnicodeError as error:
        raise wrong_encoding(source, request.options.encoding) from error
    return typed_table(source, stored, value_labels, request, n_rows)


def _integer_sequence(expand: Callable[[Any], Any], state: Any) -> Any:
    """A sequence such as 4:1, which R saves as its length, start and step. rdata would cut a falling one short."""
    length, start, step = map(int, state.value)
    return expand(state)[0], start + step * np.arange(length, dtype=np.int32)


def _deferred_text(expand: Callable[[Any], Any], state: Any) -> Any:
    """as.character(numbers), which R saves as the numbers.

    rdata would make NA "nan", 100000L "1e+05", and 3 * 0.1 "0.30000000000000004" where R keeps 15 digits.
    """
    numbers = state.value[0].value.tolist()
    if state.value[0].value.dtype.kind == "f":  # longer whole numbers keep all their digits, and -0 loses its sign
        state.value[0].value = [float(f"{number:.15g}") + 0.0 if abs(number) < 1e15 else number for number in numbers]
    info, texts = expand(state)
    for text, number in zip(texts, numbers, strict=True):
        if pd.isna(number):
            text.value = None
        else:
            text.value = b"%d" % number if isinstance(number, int) else text.value.replace(b"inf", b"Inf")
    return info, texts


def _values(rdata: Any, encoding: str, vector: Any) -> Any:
    if vector is None or vector.info.type.name != "STR":
        return () if vector is None or vector.value is None else vector.value
    marked = {rdata.parser.CharFlags.UTF8: "utf-8", rdata.parser.CharFlags.LATIN1: "cp1252"}  # as R reads Latin-1
    flags = rdata.parser.CharFlags.UTF8 | rdata.parser.CharFlags.LATIN1
    return [
        None if text.value is None else text.value.decode(marked.get(text.info.gp & flags, encoding))
        for text in vector.value
    ]


def _pairs(node: Any) -> Iterator[tuple[str, Any]]:
    """The names and objects of a pairlist, which is how R stores both attributes and a workspace."""
    while node is not None and node.info.type.name == "LIST" and node.tag is not None:
        yield (node.tag.referenced_object or node.tag).value.value.decode(errors="replace"), node.value[0]
        node = node.value[1]


def _attributes(node: Any) -> dict[str, Any]:
    return dict(_pairs(node.attributes))


def _data_frames(node: Any, name: str, values: Values) -> Iterator[tuple[str, Any]]:
    """Each data frame in a workspace or a list, under the name that R would reach it by."""
    members = list(_pairs(node))
    if node.info.type.name == "VEC":
        attributes = _attributes(node)
        if "data.frame" in values(attributes.get("class")):
            yield name or "1", node
        elif "class" not in attributes:
            names = values(attributes.get("names")) or [""] * len(node.value)
            members = [(each or str(place + 1), node.value[place]) for place, each in enumerate(names)]
    for key, member in members:
        yield from _data_frames(member, f"{name}${key}" if name else key, values)


def _height(row_names: Any) -> int:
    """R stores the row names 1 to n as NA and n, or -n."""
    return abs(int(row_names[1])) if len(row_names) == 2 and row_names[0] is np.ma.masked else len(row_names)


def _series(column: FileColumn, vector: Any, values: Values, options: FileOptions) -> pd.Series:
    attributes, data = _attributes(vector), values(vector)
    classes = values(attributes.get("class"))
    if "factor" in classes:
        levels = ["NA" if level is None else level for level in values(attributes["levels"])]  # as addNA() means
        factor = cells.Cells.named(np.ma.filled(data, 0).astype(np.intp) - 1, levels).categorical()
        return factor.cat.as_ordered() if "ordered" in classes else factor
    if "integer64" in classes:  # bit64 keeps its integers in the bits of doubles
        data = np.ma.masked_equal(np.asarray(data, np.float64).view(np.int64), np.iinfo(np.int64).min)
    series: pd.Series = pd.Series(data if isinstance(data, list) else np.ma.getdata(data))
    if series.dtype.kind == "f":  # R's NA is a signalling NaN, at which NumPy would warn
        series = series.mask(series.isna())
    if np.ma.is_masked(data):
        series = series.convert_dtypes().mask(data.mask)
    if "haven_labelled_spss" in classes:  # with SPSS's declared missing values
        series = series.mask(series.isin(list(values(attributes.get("na_values")))))
        if len(span := values(attributes.get("na_range"))):
            series = series.mask(series.between(*span))
    if {"Date", "POSIXct"}.isdisjoint(classes):
        return series
    unit = DAY if "Date" in classes else 1
    series = as_times(column, cells.without_missing_codes(series, options), unit, "1970-01-01")
    if series.dtype.kind != "M" or "Date" in classes:
        return series
    return _in_zone(column, series, next(iter(values(attributes.get("tzone"))), "") or options.time_zone)


def _in_zone(column: FileColumn, times: pd.Series, zone: str | None) -> pd.Series:
    """R stores times in UTC, and shows those that name no zone in the computer's zone, which is not saved."""
    if not zone:
        if column.is_value and (times.dropna() != times.dropna().dt.normalize()).any():  # midnights in UTC are dates
            raise DataError(
                f"Column {column.name!r} holds times that name no time zone, so their days and hours are unknown. "
                f"Pass the zone that Sys.timezone() gives where the file was made, as in "
                f"{setting('time_zone', 'Europe/Berlin')}."
            )
        return times
    try:
        return pd.Series(pd.DatetimeIndex(times, tz="UTC").tz_convert(zone))
    except (KeyError, ValueError) as error:
        raise DataError(f"Column {column.name!r} has the unknown time zone {zone!r}. See OlsonNames().") from error
