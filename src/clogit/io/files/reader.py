"""Tells a file's format from its first bytes, and hands it to that format's reader."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from clogit.errors import DataError
from clogit.io.file_options import FileOptions, refuse_inapplicable
from clogit.io.files.delimited import read_delimited
from clogit.io.files.excel import read_workbook
from clogit.io.files.layout import no_rows
from clogit.io.files.parquet import read_parquet
from clogit.io.files.r_data import read_r
from clogit.io.files.request import FileTable, ReadRequest
from clogit.io.files.source import HEAD_BYTES, PASSWORD, FileSource, OpenedFile, open_source
from clogit.io.files.statistical import read_statistical


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
        name: What messages call it.
        signature: A pattern for its first bytes. Names are no guide: many an ".xls" is text, and a pipe has none.
        options: The fields of `FileOptions` that apply to it.
        read: Its reader.
    """

    name: str
    signature: bytes
    options: tuple[str, ...]
    read: Callable[[OpenedFile, ReadRequest], FileTable]


def _statistical(name: str, signature: bytes, function: str, *options: str) -> Format:
    return Format(name, signature, ("missing", "encoding", *options), partial(read_statistical, function, name))


WRITTEN = ("decimal", "missing", "not_missing", "letter_case")
PARQUET = Format("Parquet", rb"PAR1[\x00-\x08\x15]", ("missing",), read_parquet)
R_SIGNATURE = rb"RD[XAB][23]\r?\n[XAB]\r?\n|X\n\x00\x00|B\n[\x02\x03]\x00|A\r?\n[23]\r?\n\d{6}\r?\n\d{6}\r?\n"
FORMATS = (
    PARQUET,
    Format("R", R_SIGNATURE, ("missing", "encoding", "sheet", "value_labels", "time_zone"), read_r),
    Format("workbook", rb"PK\x03\x04|\xd0\xcf\x11\xe0", (*WRITTEN, "sheet"), read_workbook),
    _statistical("Stata", rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "read_dta", "value_labels"),
    _statistical("SPSS", rb"\$FL[23]", "read_sav", "value_labels"),
    _statistical("SPSS", rb".{40}ASCII SPSS PORT FILE", "read_por", "value_labels"),
    _statistical("SAS", rb"\x00{12}\xc2\xea\x81\x60", "read_sas7bdat"),
    _statistical("SAS", rb"HEADER RECORD\*{7}LIB", "read_xport"),
    Format("text", rb"", (*WRITTEN, "delimiter", "encoding"), read_delimited),
)
UNREAD = {
    rb"\x28\xb5\x2f\xfd|7z\xbc\xaf": "is compressed, but not with gzip, bzip2 or xz. Unpack it first",
    rb"(?s).{8}ENCRYPTEDSAV|PARE[^\n]*[\x00-\x08]|PK\x03\x04..[\x01\x09]": PASSWORD,
    rb"ARROW1\x00": "is an Arrow file. Save it as Parquet",
}


def read_file(
    source: FileSource,
    *,
    columns: Collection[str] | None,
    labels: Collection[str] = (),
    optional: Collection[str] = (),
    options: FileOptions | None = None,
    threads: int = 1,
) -> FileTable:
    """Read some columns of a data file. They come back in the file's order.

    Args:
        source: A local file or folder of Parquet files, `"-"` for standard input, or an open file.
        columns: The columns to read as values, or None for all that have a name. A column that comes only as one of
            all stays text if its numbers are ids, such as `007`.
        labels: The columns to read as text. A column may be a value too.
        optional: More columns to read as values, if the file has them.
        options: What settles an ambiguous file.
        threads: Threads with which to parse a large text file.

    Raises:
        DataError: The file is absent, damaged or ambiguous, or lacks a column.
    """
    if not isinstance(options, FileOptions | None):
        raise DataError(f"file_options must be a clogit.FileOptions, not {type(options).__name__}.")
    request = ReadRequest(
        None if columns is None else tuple(columns), tuple(labels), tuple(optional), options or FileOptions(), threads
    )
    opened = open_source(source)
    file_format = _format_of(opened)
    refuse_inapplicable(request.options, file_format.options, file_format.name)
    return file_format.read(opened, request)


def _format_of(source: OpenedFile) -> Format:
    if source.is_folder:
        return PARQUET
    head = source.read(HEAD_BYTES)
    if not head:
        raise no_rows(source.name)
    for signature, fault in UNREAD.items():
        if re.match(signature, head):
            raise DataError(f"{source.name} {fault}.")
    return next(candidate for candidate in FORMATS if re.match(candidate.signature, head, re.DOTALL))
