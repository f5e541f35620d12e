"""Finds the table among a file's rows: titles above it, notes below it, blank rows and repeated headers within."""

import re
from collections.abc import Collection, Iterable, Sequence

from clogit.errors import DataError
from clogit.io.file_options import setting
from clogit.io.files.cells import MISSING_NUMBER
from clogit.io.files.numbers import proven_marks, reads_as_number
from clogit.io.files.request import ReadRequest
from clogit.io.spellings import tidy
from clogit.messages import listed, shown

HEADER_ROWS = 100  # how far down the header may stand
SAMPLE_ROWS = 50  # rows looked at for the table's shape
SAMPLE_CELLS = 2000  # cells looked at for the file's decimal mark
PROSE = re.compile(r"^#|[^\W\d][:.,]?\s+\S|\s\(?[^\W\d]")  # a comment, or a word beside a space
IMPORT_ID = re.compile(r"""\s*\{["']ImportId["']:""")
TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)
# A first column with such a name may itself be what counts the rows.
ID_NAME = re.compile(
    r"(.*[\W_])?(n[or]?|num(ber)?|obs|row|index|(?-i:X))?|.*(id|subj|patient|person|participant|record|sample|seq)s?\d*",
    re.I,
)

Row = Sequence[str]


def header_score(row: Row, request: ReadRequest) -> tuple[int, int]:
    """Highest for the header, which holds the wanted names. Failing those, it has the most words."""
    names = set(map(tidy, set(row))) - {""}
    return len(request.required & names), sum(not reads_as_number(name) for name in names)


def holds_all_names(row: Row, request: ReadRequest) -> bool:
    """Whether the row is surely the header. One name alone could be a title."""
    return len(request.required) > 1 and request.required <= set(map(tidy, row))


def is_import_ids(row: Row) -> bool:
    """Whether it is the last of Qualtrics' three header rows, which follows the names and the questions' wording."""
    return not is_blank(row) and all(IMPORT_ID.match(cell) for cell in row if cell.strip())


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def is_note(row: Row, n_columns: int) -> bool:
    """Whether the row is one cell of prose, and so neither a row cut short nor one with another delimiter."""
    if n_columns < 2 or not row or not is_blank(row[1:]):
        return False
    return bool(PROSE.search(row[0].strip())) and all(row[0].count(mark) < n_columns - 1 for mark in "\t;,|")


def repeats_header(row: Row, header: Row, where: str) -> bool:
    """Whether the row is the header again, as in files joined end to end. The columns' order must not change."""
    names, expected = ([name for name in map(tidy, cells) if name] for cells in (row, header))
    if names != expected and sorted(names) == sorted(expected):
        raise DataError(f"{where} repeats the header with the columns in another order. Put them in one order.")
    return names == expected


def refuse_totals(rows: Sequence[Row], source_name: str) -> None:
    """Refuse a last row that sums up the others: it has a word such as "Total" below a number."""
    if len(rows) < 2:
        return
    for above, cell in zip(rows[-2], rows[-1], strict=False):
        if TOTAL.fullmatch(cell.strip()) and reads_as_number(above.strip()):
            raise DataError(f"{source_name} ends with a row marked {shown(cell)}, which is not data. Delete that row.")


def refuse_units(rows: Sequence[Row], missing: Collection[str], source_name: str) -> None:
    """Refuse a second header row, of units or descriptions: it has no number, and words above the numbers."""
    if len(rows) < 2 or any(reads_as_number(cell.strip()) for cell in rows[0]):
        return
    absent = MISSING_NUMBER.union(missing)
    pairs = [(cell.strip(), below.strip()) for cell, below in zip(rows[0], rows[1], strict=False)]
    above_numbers = [cell for cell, below in pairs if cell not in absent and reads_as_number(below)]
    n_filled = sum(cell not in absent for cell, _ in pairs)
    if above_numbers and len(above_numbers) >= min(2, n_filled) and len(pairs) > 1:
        raise DataError(
            f"The row below the header of {source_name} holds {listed(above_numbers)} where the next row has numbers. "
            "If these are units or descriptions, delete the row. If they mean missing, pass "
            f"{setting('missing', above_numbers[0])}."
        )


def are_row_numbers(cells: Iterable[str], first_name: str) -> bool:
    """Whether a first column counts 1, 2, 3, ... although the header starts with the name of something else."""
    return all(cell == str(row) for row, cell in enumerate(cells, 1)) and not ID_NAME.fullmatch(tidy(first_name))


def refuse_shifted_header(header: Row, rows: Sequence[Row], source_name: str) -> None:
    """Refuse R's row names below the first name. A spreadsheet that opened such a file leaves the last one nameless."""
    width = len(header)
    is_unnamed = width > 1 and header[0].strip() and header[-2].strip() and not header[-1].strip()
    is_filled = len(rows) > 1 and all(not is_blank(row[width - 1 : width]) for row in rows)
    if is_unnamed and is_filled and are_row_numbers((row[0] for row in rows), header[0]):
        raise DataError(
            f"In {source_name}, {header[0]!r} stands above the numbers 1, 2, 3, ... and the last column has no name. "
            "If those are R's row names, move the header one column to the right. Otherwise name the last column."
        )


def usual_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that these cells prove, if they prove just one."""
    marks = proven_marks(map(str.strip, cells))
    return next(iter(marks)) if len(marks) == 1 else None


def no_rows(source_name: str) -> DataError:
    return DataError(f"{source_name} has no rows of data. It needs a header row and at least one row below it.")
