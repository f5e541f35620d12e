"""Reads CSV and its relatives. Arrow splits the rows and converts plain numbers; other columns are typed by `cells`."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.io.file_options import setting
from clogit.io.files import cells, layout
from clogit.io.files.dialect import Header, as_utf8, cut_at_lines, find_header, lines_of, not_text, split
from clogit.io.files.numbers import reads_as_number
from clogit.io.files.plain import TRIAL_ROWS, plain_numbers
from clogit.io.files.request import FileColumn, FileTable, Readings, ReadRequest
from clogit.io.files.source import OpenedFile, Text, damaged
from clogit.io.spellings import tidy
from clogit.messages import shown
from clogit.threads import map_in_order

PIECE_BYTES = 1 << 22  # given to a thread at a time
PIECE_BYTES_A_COLUMN = 1 << 12  # at least, since there is work to do for each column of each piece
MOST_BYTES = 1 << 30  # in a cell, and in a block that Arrow parses

Parsed = list[cells.Cells | Column]  # each wanted column, as text or as numbers


def read_delimited(source: OpenedFile, request: ReadRequest) -> FileTable:
    """Read a text file."""
    options = request.options
    text = as_utf8(source, options.encoding, request.threads)
    usual_limit = csv.field_size_limit(MOST_BYTES)  # which the whole process shares
    try:
        body = find_body(text, find_header(text, request, source.name), request, source.name)
        columns = request.locate(body.header.names)
        layout.refuse_shifted_header(body.header.names, body.sample, source.name)
        layout.refuse_units(body.sample, options.missing, source.name)
        usual = layout.usual_mark(islice(chain.from_iterable(body.sample), layout.SAMPLE_CELLS))
        notation = cells.Notation(options, usual, body.header.delimiter)
        columns = columns or [FileColumn("", 0, False, False, False)]  # the rows must still be counted
        parsed = _parse_if_regular(body, columns, notation, request.threads)
        parsed = parsed or _parse(cleaned(body), columns, notation, request.threads)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise damaged(source, "CSV", error) from error
    finally:
        csv.field_size_limit(usual_limit)
    return FileTable.of(columns, list(map(partial(_readings, notation), columns, parsed)), len(parsed[0]))


def _readings(notation: cells.Notation, column: FileColumn, parsed: cells.Cells | Column) -> Readings:
    if not isinstance(parsed, cells.Cells):
        return Readings(None, parsed if column.is_value else None)
    labels = cells.as_labels(column, parsed, notation.options) if column.is_label else None
    return Readings(labels, cells.as_values(column, parsed, notation) if column.is_value else None)


def _parse_if_regular(body: Body, columns: list[FileColumn], notation: cells.Notation, threads: int) -> Parsed | None:
    """The columns, unless some row needs a closer look."""
    if body.width > len(body.header.names) or body.header.delimiter == " ":
        return None
    try:
        parsed = _parse(body, columns, notation, threads)
    except pa.ArrowInvalid:
        return None
    names = set(map(tidy, body.header.names)) - {""}
    texts = [each for each in parsed if isinstance(each, cells.Cells)]
    may_repeat_header = len(texts) >= max(1, sum(not reads_as_number(column.name) for column in columns)) and all(
        each.holds_any(names) for each in texts
    )
    may_hide_quote = any(pc.starts_with(each.texts, '"').true_count for each in texts)  # if a space came before it
    may_have_blank_row = all(blank.any() for blank in accumulate(map(_blanks, parsed), np.logical_and))
    return None if may_repeat_header or may_hide_quote or may_have_blank_row else parsed


def _blanks(column: cells.Cells | Column) -> Any:
    if isinstance(column, cells.Cells):
        return column.codes < 0
    return np.isnan(column.values) if column.gaps is None else column.gaps


def _parse(body: Body, columns: list[FileColumn], notation: cells.Notation, threads: int) -> Parsed:
    """Raises `ArrowInvalid` at a ragged row, and at what only `cleaned` can judge."""
    size = min(max(PIECE_BYTES, PIECE_BYTES_A_COLUMN * body.width), MOST_BYTES)
    whole = slice(body.header.end, body.end)
    pieces = [whole] if body.is_rewritten else list(cut_at_lines(body.text, whole, size))
    block = min(max(piece.stop - piece.start for piece in pieces) + 1, MOST_BYTES)  # no row may outgrow a block
    types = {str(column.position): pa.string() for column in columns}
    settings = (
        pyarrow.csv.ReadOptions(use_threads=False, block_size=block, column_names=list(map(str, range(body.width)))),
        pyarrow.csv.ParseOptions(delimiter=body.header.delimiter, newlines_in_values=body.is_rewritten),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, include_columns=list(types)),
    )

    def split(piece: slice) -> Any:
        table = pyarrow.csv.read_csv(pa.py_buffer(body.text)[piece], *settings)
        if not body.is_rewritten and not _has_a_row_to_a_line(body, piece, len(table)):
            raise pa.ArrowInvalid("irregular rows")
        return table

    def convert(place: int) -> cells.Cells | Column:
        column, text = columns[place], table[str(columns[place].position)]
        numbers = None if column.is_label else plain_numbers(column, text, notation)
        return cells.Cells.of(text) if numbers is None else numbers

    table = pa.concat_tables(map_in_order(split, pieces, threads))
    return map_in_order(convert, range(len(columns)), threads if len(table) > TRIAL_ROWS else 1)


def _has_a_row_to_a_line(body: Body, piece: slice, n_rows: int) -> bool:
    """Whether the piece is text in which no quote runs on past its line. A stray one would swallow rows."""
    has_nul, has_quote = (body.text.find(mark, piece.start, piece.stop) >= 0 for mark in (b"\0", b'"'))
    if has_nul or not has_quote:
        return not has_nul
    characters = np.frombuffer(body.text, np.uint8)[piece]
    n_lines = 1 + np.count_nonzero(characters[:-1] == ord("\n"))
    return bool(n_lines == n_rows and np.count_nonzero(characters == ord('"')) % 2 == 0)


FOOT_BYTES = 1 << 20  # searched for notes and blank rows below the table


@dataclass(frozen=True)
class Body:
    """The rows of a text file, without the notes below them.

    Attributes:
        source_name: What messages call the file.
        text: UTF-8 that holds the rows, from `header.end` up to `end`.
        header: The header, with a nameless column added if each row starts with R's row name.
        end: The byte at which the rows end.
        width: The number of fields in a row.
        sample: The first rows of that width.
        is_rewritten: Whether the rows were checked one by one, after which a field may hold a line break.
    """

    source_name: str
    text: Text
    header: Header
    end: int
    width: int
    sample: list[list[str]]
    is_rewritten: bool = False


def find_body(text: Text, header: Header, request: ReadRequest, source_name: str) -> Body:
    """The extent and width of the table below the header."""
    end = _end_of_rows(text, header, source_name)
    rows = (row for row in split(lines_of(text, header.end), header.delimiter) if not layout.is_blank(row))
    sample = list(islice(rows, layout.SAMPLE_ROWS))
    if end <= header.end or not sample:
        raise layout.no_rows(source_name)
    request.locate(header.names)  # a wrong header is the first thing to mend
    width = Counter(map(len, sample)).most_common(1)[0][0]
    body = Body(source_name, text, header, end, width, [row for row in sample if len(row) == width])
    if width == len(header.names) + 1 and _has_row_names(body, request):
        return replace(body, header=replace(header, names=["", *header.names]))
    # Either the header or the rows may end with delimiters that the other lacks.
    if not all(layout.is_blank(row[min(width, len(header.names)) :]) for row in (header.names, body.sample[0])):
        width = len(header.names)
    return replace(body, width=width, sample=[row for row in body.sample if len(row) == width])


def _has_row_names(body: Body, request: ReadRequest) -> bool:
    """Whether rows with one field more than the header start with a row name, as from R's write.table.

    They might instead end with a delimiter, or hold a decimal comma. A wrong guess would shift every column.
    """
    names, sample = body.header.names, body.sample
    is_quoted = body.text[body.header.end] == ord('"')
    if is_quoted and all(row[0].isdigit() for row in sample) and any(row[-1].strip() for row in sample):
        return True
    firsts: dict[str, None] = {}
    is_last_filled = False
    rows = (row for _, row in _numbered_rows(body) if not layout.is_blank(row))
    for row in takewhile(lambda row: len(row) == body.width, rows):
        if row[0] in firsts or not row[0]:  # row names are all different
            return False
        firsts[row[0]] = None
        is_last_filled = is_last_filled or bool(row[-1].strip())
    if all("." in first for first in islice(firsts, 2)) and all(map(reads_as_number, firsts)):  # measurements
        return False
    if is_last_filled:
        return is_quoted or body.header.delimiter != "," or layout.usual_mark(chain.from_iterable(sample)) == "."
    if not names[-1].strip() or tidy(names[-1]) in request.required:  # no model wants an empty column
        return False
    if layout.are_row_numbers(firsts, names[0]):
        return True
    raise DataError(
        f"The rows of {body.source_name} have one field more than its header, and end with an empty one. If they start "
        f"with row names, as R writes them, add a name for those before {names[0]!r}. If they merely end with a "
        f"delimiter, add a name after {names[-1]!r}."
    )


def cleaned(body: Body) -> Body:
    """The body without blank rows and repeated headers, checked row by row. A ragged row is refused."""
    header = body.header
    if body.text.find(b"\0", header.end, body.end) >= 0:
        raise not_text(body.source_name, "holds a NUL byte, so it is damaged or is not text")
    names = set(map(str.strip, header.names)) - {""}
    n_named = max(position for position, name in enumerate(header.names, 1) if name.strip())
    width = n_named if header.delimiter == " " else body.width
    output = io.StringIO()
    writer = csv.writer(output, delimiter=header.delimiter)
    for line, row in _numbered_rows(body):
        if layout.is_blank(row):
            continue
        where = f"Line {line} of {body.source_name}"
        if (row[-1].strip() in names or row[0].strip() in names) and layout.repeats_header(row, header.names, where):
            continue
        if header.delimiter == " " and len(row) > n_named and layout.is_blank(row[n_named:]):
            row = row[:n_named]  # spaces at the end of a line are no field
        if len(row) != width or not layout.is_blank(row[len(header.names) :]):
            raise _ragged(row, where, replace(body, width=width))
        writer.writerow(row)
    text = output.getvalue().encode()
    if not text:
        raise layout.no_rows(body.source_name)
    header = replace(header, lines=0, end=0)
    return replace(body, text=text, header=header, end=len(text), width=width, is_rewritten=True)


def _numbered_rows(body: Body) -> Iterator[tuple[int, list[str]]]:
    """Each row with its first line's number. A stray quote, which would swallow rows, is refused."""
    delimiter = body.header.delimiter
    # Spaces that align columns make no field. R, whose row names come first, ends an empty one with a space.
    is_aligned = delimiter == " " and bool(body.header.names[0]) and body.width <= len(body.header.names)
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in lines_of(body.text, body.header.end, body.end):
            taken.append(line)
            yield line.strip(" \r\n") + "\n" if is_aligned else line
        taken.append("")  # only a row with an open quote asks for more

    number = body.header.lines + 1
    try:
        for row in split(lines(), delimiter):
            if len(taken) > 1 and (not taken[-1] or all(line.count(delimiter) >= body.width - 1 for line in taken)):
                raise csv.Error
            yield number, row
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise DataError(
            f"Line {number} of {body.source_name} opens a quote that runs on into the rows below: "
            f"{shown(taken[0].strip())}. Close or delete the quote."
        ) from error


def _end_of_rows(text: Text, header: Header, source_name: str) -> int:
    """Where the blank rows and notes at the foot of the file begin."""
    tail_start = text.rfind(b"\n", header.end, max(header.end, len(text) - FOOT_BYTES)) + 1 or header.end
    lines = text[tail_start:].splitlines(keepends=True)
    end = len(text)
    last_rows: list[list[str]] = []
    while lines and len(last_rows) < 2:
        line = lines.pop()
        row = next(split([line.decode().strip("\x1a")], header.delimiter), [])  # DOS ends a file with Ctrl-Z
        ends_a_cell = line.count(b'"') % 2 == 1  # one that spans several lines
        if not last_rows and not ends_a_cell and (layout.is_blank(row) or layout.is_note(row, len(header.names))):
            end -= len(line)
        elif ends_a_cell or not layout.is_blank(row):
            last_rows.insert(0, row)
    layout.refuse_totals(last_rows, source_name)
    return end


def _ragged(row: list[str], where: str, body: Body) -> DataError:
    expected = body.width if len(row) != body.width else len(body.header.names)
    delimiter = body.header.delimiter
    if len(row) < expected:
        remedy = "Complete the row, with an empty field for each missing value, or delete it."
    else:
        remedy = f"Put quotes around any value that holds {delimiter!r}, or name the extra column (row names too)."
    return DataError(
        f"{where} is a ragged row, with {len(row)} field{'s' * (len(row) != 1)} where {expected} are expected: "
        f"{shown(delimiter.join(row))}. {remedy} If the delimiter is not {delimiter!r}, name it, as in "
        f"{setting('delimiter', ';' if delimiter == ',' else ',')}."
    )
