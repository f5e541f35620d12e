"""Reads Excel and OpenDocument workbooks."""

import datetime
import re
from collections.abc import Iterator
from functools import cache, partial, reduce
from io import BytesIO
from itertools import chain, islice
from types import ModuleType
from typing import Any
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile, is_zipfile

import numpy as np
import pandas as pd

from clogit.errors import DataError, import_extra
from clogit.io.columns import Column
from clogit.io.files import cells, layout, numbers
from clogit.io.files.request import FileColumn, FileTable, Readings, ReadRequest
from clogit.io.files.source import PASSWORD, OpenedFile, damaged

LARGEST_WHOLE_CELL = 1e15  # a spreadsheet keeps 15 digits
ENCRYPTED = "EncryptedPackage".encode("utf-16-le")  # the name of the stream that holds such a workbook
FORMULA_TAG = re.compile(rb"[<:]f[ >/]")

Grid = list[list[Any]]


def read_workbook(source: OpenedFile, request: ReadRequest) -> FileTable:
    """Read the sheet that is named, or else the only one that holds the wanted columns."""
    calamine = import_extra("python_calamine", "files", "Reading a workbook")

    def n_held(sheet: str) -> int:
        top_rows = load(sheet)[: layout.HEADER_ROWS]
        return max((layout.header_score(_texts(row), request)[0] for row in top_rows), default=-1)

    try:
        with source.open() as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(stream)
        load = cache(partial(_load_sheet, calamine, workbook))
        sheets = [entry.name for entry in workbook.sheets_metadata if entry.typ == calamine.SheetTypeEnum.WorkSheet]
        if not sheets:
            raise layout.no_rows(source.name)
        sheet = request.choose(sheets, n_held, source.name, "sheet")
        name, grid = f"Sheet {sheet!r} of {source.name}", load(sheet)
    except calamine.CalamineError as error:
        if isinstance(error, calamine.PasswordError) or source.view().find(ENCRYPTED) >= 0:
            raise DataError(f"{source.name} {PASSWORD}.") from error
        raise damaged(source, "a workbook", f"{error}; if it is a zip archive, unpack it") from error
    except OverflowError as error:
        raise DataError(
            f"{source.name} has a cell formatted as a time, but far too large for one. Format it as a number."
        ) from error
    if not grid:
        raise layout.no_rows(name)
    top = _header_position(grid, request)
    header = _texts(grid[top])
    columns = request.locate(header)
    wanted = {column.position: column.name for column in columns}
    for row_number, position in _uncalculated_cells(source, sheet):
        if row_number > top + 1 and position in wanted:
            raise DataError(
                f"{name} has a formula that was never calculated, in row {row_number} of column {wanted[position]!r}. "
                "Open the workbook in a spreadsheet program, recalculate it and save it."
            )
    rows = _data_rows(grid, top, name)
    sample = [_texts(row) for row in rows[: layout.SAMPLE_ROWS]]
    layout.refuse_shifted_header(header, sample, name)
    layout.refuse_units(sample, request.options.missing, name)
    written = (cell for cell in islice(chain.from_iterable(rows), layout.SAMPLE_CELLS) if isinstance(cell, str))
    notation = cells.Notation(request.options, layout.usual_mark(written))
    readings = []
    for column in columns:
        stored = [row[column.position] for row in rows]
        labels = cells.as_labels(column, cells.Cells.of(_texts(stored)), request.options) if column.is_label else None
        readings.append(Readings(labels, _values(column, stored, notation) if column.is_value else None))
    return FileTable.of(columns, readings, len(rows))


def _uncalculated_cells(source: OpenedFile, sheet: str) -> Iterator[tuple[int, int]]:
    """The row number and column position of each formula of an .xlsx sheet that was saved without its value.

    calamine gives these as empty. Some programs store 0 instead, and ask for a calculation when the file is opened.
    """
    with source.open() as stream:
        if not is_zipfile(stream) or "xl/workbook.xml" not in (archive := ZipFile(stream)).namelist():
            return
        book, links = (fromstring(archive.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels"))
        entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(each.get("Target", "") for each in links if each.get("Id") == link).removeprefix("/")
        content = archive.read(target if target.startswith("xl/") else f"xl/{target}")
    if not FORMULA_TAG.search(content):
        return
    is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    row_number = 0
    for _, row in iterparse(BytesIO(content)):
        if row.tag.endswith("}row"):
            row_number, position = int(row.get("r", row_number + 1)), -1
            for cell in row:
                letters = cell.get("r", "").rstrip("0123456789")  # a cell without its place follows the last
                position = _column_position(letters) if letters else position + 1
                value = cell.findtext("{*}v", cell.findtext("{*}is/{*}t"))
                is_absent = value is None or (value == "" and cell.get("t") != "str") or (value == "0" and is_stale)
                if is_absent and cell.find("{*}f") is not None:
                    yield row_number, position
            row.clear()


def _column_position(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters, 0) - 1


def _load_sheet(calamine: ModuleType, workbook: Any, name: str) -> Grid:
    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # OpenDocument
        sheet, merged = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    grid: Grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # A cell merged down a column, as a stratum's label often is, counts for each of its rows.
    for (top, left), (bottom, right) in merged:
        for row in grid[top + 1 : bottom + 1]:
            if left == right < len(row):
                row[left] = grid[top][left]
    return grid


def _header_position(grid: Grid, request: ReadRequest) -> int:
    top_rows = [_texts(row) for row in grid[: layout.HEADER_ROWS]]
    complete = (position for position, row in enumerate(top_rows) if layout.holds_all_names(row, request))
    return next(complete, max(range(len(top_rows)), key=lambda at: layout.header_score(top_rows[at], request)))


def _data_rows(grid: Grid, top: int, name: str) -> Grid:
    header = _texts(grid[top])
    first = top + (3 if top + 2 < len(grid) and layout.is_import_ids(_texts(grid[top + 2])) else 1)
    rows = []
    for number, row in enumerate(grid[first:], first + 1):
        if all(isinstance(cell, str) for cell in row) and (
            layout.is_blank(row) or layout.repeats_header(row, header, f"{name}, row {number},")
        ):
            continue
        rows.append(row)
    left = next((position for position, cell in enumerate(header) if cell.strip()), 0)
    while rows and layout.is_note(_texts(rows[-1])[left:], len(header) - left):
        rows.pop()
    if not rows:
        raise layout.no_rows(name)
    layout.refuse_totals([_texts(row) for row in rows[-2:]], name)
    return rows


def _values(column: FileColumn, stored: list[Any], notation: cells.Notation) -> Column | pd.Series:
    """A column's values. Numbers stored as text are read as in a text file."""
    if not notation.options.missing and (plain := _plain_numbers(column, stored)) is not None:
        return plain
    absent = cells.MISSING.union(notation.options.missing)
    if any(isinstance(cell, datetime.date) for cell in stored):
        dates = [
            cell if isinstance(cell, datetime.date) or _text(cell).strip() not in absent else None for cell in stored
        ]
        if all(isinstance(cell, datetime.date | None) for cell in dates):
            return pd.Series(np.array(dates, dtype="datetime64[us]"))
    if not any(type(cell) in (int, float) for cell in stored):
        return cells.as_values(column, cells.Cells.of(_texts(stored)), notation)
    # Stored numbers have no decimal mark of their own, so they take that of the column's text.
    written = [cell.strip() for cell in stored if isinstance(cell, str) and numbers.reads_as_number(cell.strip())]
    mark = notation.options.decimal or numbers.column_mark(column.name, written, notation.usual_mark, None)
    texts = [_text(cell).replace(".", mark) if isinstance(cell, float) else _text(cell) for cell in stored]
    return cells.as_values(column, cells.Cells.of(texts), cells.Notation(notation.options, mark))


def _plain_numbers(column: FileColumn, stored: list[Any]) -> pd.Series | None:
    """A short cut for a column of stored numbers and empty cells, which need not pass through text."""
    filled = [np.nan if cell == "" else cell for cell in stored]
    if not set(map(type, filled)) <= {int, float}:
        return None
    values = np.array(filled, np.float64)
    if (abs(values) >= LARGEST_WHOLE_CELL).any():
        return None
    if (np.floor(values) == values).all():
        return pd.Series(values.astype(np.int64))
    return None if column.may_be_id and not (np.floor(values) < values).any() else pd.Series(values)


def _texts(stored: list[Any]) -> list[str]:
    return list(map(_text, stored))


def _text(cell: Any) -> str:
    if type(cell) in (int, float) and abs(cell) >= LARGEST_WHOLE_CELL:
        short = f"{cell:.14E}"
        return short if float(short) == cell else f"{cell:.16E}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(getattr(cell, "value", cell))  # an error cell has its spelling as `value`
