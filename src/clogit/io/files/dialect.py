"""A text file's encoding, delimiter and header."""

import csv
import io
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from clogit.errors import DataError
from clogit.io.file_options import setting
from clogit.io.files import layout
from clogit.io.files.request import ReadRequest
from clogit.io.files.source import OpenedFile, Text, wrong_encoding
from clogit.threads import map_in_order

DELIMITERS = "\t;,| "  # in order of preference: a name may hold a comma or a space, but hardly a tab
ENCODINGS = ["utf-8", "windows-1252"]  # tried in turn where there is no byte-order mark
BLOCK_BYTES = 1 << 18  # decoded at a time
CHECKED_BYTES = 1 << 23  # given to a thread at a time
TITLE_BYTES = 50_000  # no title is longer, so a very wide file is not searched far
SNIFFED_CHARACTERS = 1000  # of a line; the sniffer's time grows faster than the length


@dataclass(frozen=True)
class Header:
    """The header of a text file.

    Attributes:
        names: Its cells.
        delimiter: The character between them.
        lines: The number of lines up to the end of the header.
        end: The number of bytes up to there.
    """

    names: list[str]
    delimiter: str
    lines: int
    end: int


def as_utf8(source: OpenedFile, encoding: str | None, threads: int) -> Text:
    """The file's text in UTF-8."""
    content = source.view()
    if encoding is not None:
        if source.is_decoded:
            raise DataError(f"{source.name} is already open as text. To set its encoding, open it with mode 'rb'.")
        try:
            return str(content, encoding).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            raise wrong_encoding(source, encoding) from error
    parts = [pa.py_buffer(content)[part] for part in cut_at_lines(content, slice(0, len(content)), CHECKED_BYTES)]
    if all(map_in_order(_is_utf8, parts, threads)):  # with nothing to decode
        return content
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(bytes(content), user_encodings=ENCODINGS)
    is_known = decoded.original_encoding in (*ENCODINGS, decoded.detector.sniffed_encoding)
    if decoded.unicode_markup is None or decoded.contains_replacement_characters or not is_known:
        raise not_text(source.name)
    return decoded.unicode_markup.encode()


def _is_utf8(part: Any) -> bool:
    offsets = pa.py_buffer(np.array([0, part.size], np.int64))
    try:
        pa.LargeStringArray.from_buffers(1, offsets, part).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def not_text(source_name: str, fault: str = "is not text in UTF-8, Windows-1252 or marked UTF-16") -> DataError:
    return DataError(
        f"{source_name} {fault}. Save it as CSV in UTF-8, or name its encoding, as in "
        f"{setting('encoding', 'utf-16-le')}."
    )


def cut_at_lines(text: Text, span: slice, size: int) -> Iterator[slice]:
    """A span of the text as runs of whole lines, of about `size` bytes each."""
    start = span.start
    while start < span.stop:
        stop = text.find(b"\n", start + size, span.stop) + 1 or span.stop
        yield slice(start, stop)
        start = stop


def lines_of(text: Text, start: int = 0, stop: int | None = None) -> Iterator[str]:
    """The lines between two bytes, with their endings."""
    for run in cut_at_lines(text, slice(start, len(text) if stop is None else stop), BLOCK_BYTES):
        yield from io.TextIOWrapper(io.BytesIO(text[run]), encoding="utf-8", newline="")


def split(lines: Iterator[str] | list[str], delimiter: str) -> Iterator[list[str]]:
    """The rows that the lines hold."""
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_header(text: Text, request: ReadRequest, source_name: str) -> Header:
    """The first row that holds the wanted columns, or else the row that comes nearest."""
    candidates = []
    start = len(BOM_UTF8) if text[: len(BOM_UTF8)] == BOM_UTF8 else 0
    for number, line in enumerate(islice(lines_of(text, start), layout.HEADER_ROWS)):
        if "\0" in line:
            raise not_text(source_name)
        header = _row_at(text, start, number, request.options.delimiter or _sniff(line))
        wording = _row_at(text, header.end, header.lines, header.delimiter)
        if layout.is_import_ids((last := _row_at(text, wording.end, wording.lines, header.delimiter)).names):
            return replace(last, names=header.names)
        if header.delimiter != " " and layout.holds_all_names(header.names, request):
            return header
        candidates.append(header)
        start += len(line.encode())
        if start > TITLE_BYTES:
            break

    def rank(header: Header) -> tuple[int, bool, int]:
        held, words = layout.header_score(header.names, request)
        return held, header.delimiter != " " and words > 1, words  # any title splits at its spaces

    best = max(candidates, key=rank, default=None)
    if best is None or layout.is_blank(best.names):
        raise layout.no_rows(source_name)
    return best


def _sniff(line: str) -> str:
    """The delimiter of one line. A header has no decimal commas to mislead, as the rows below it have."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    without_apostrophes = line[:SNIFFED_CHARACTERS].replace("'", "")  # which it would take for quotes
    try:
        return sniffer.sniff(without_apostrophes, DELIMITERS).delimiter
    except csv.Error:
        return ","  # a single column


def _row_at(text: Text, start: int, lines_above: int, delimiter: str) -> Header:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(lines_of(text, start), layout.HEADER_ROWS):  # a quoted name may span lines
            taken.append(line)
            yield line

    try:
        names = next(split(lines(), delimiter), [])
    except csv.Error:  # a title with an open quote ran on into the data
        names = []
    return Header(names, delimiter, lines_above + len(taken), start + len("".join(taken).encode()))
