"""Reads Stata, SPSS and SAS files through pyreadstat."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from clogit.errors import DataError, import_extra
from clogit.io.files import cells
from clogit.io.files.request import FileTable, ReadRequest
from clogit.io.files.source import OpenedFile, damaged, wrong_encoding
from clogit.io.files.typed import DAY, as_times, typed_table
from clogit.io.labels import refuse_inexact

XPORT_RECORD_BYTES = 80
XPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)  HEADER RECORD")
# Each program's display formats for time: their pattern, the unit in seconds, and the origin, or None for a duration.
# pyreadstat's own conversion wraps durations at 24 hours.
TIME_FORMATS: dict[str, list[tuple[str, float, str | None]]] = {
    "Stata": [
        (r"%-?t[cC][Hh][Hh][:.MSsAaPm_]*", 1e-3, None),
        (r"%-?t[cC].*", 1e-3, "1960-01-01"),
        (r"%-?t?d.*", DAY, "1960-01-01"),
    ],
    "SPSS": [(r"[DM]?TIME", 1, None), (r"[AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR", 1, "1582-10-14")],
    "SAS": [
        (r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|NLTIM(E|AP)|(IS|E|B)8601(T[MXZ]|LZ)", 1, None),
        (r"DATETIME|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(DATE|MDY)AMPM|NLDATM[A-Z]*|[A-Z]{3}DFDT", 1, "1960-01-01"),
        (r"(IS|E|B)8601(D[NTXZ]|LX)", 1, "1960-01-01"),
        (r"DATE|(WEEK|WORD)DAT[EX]|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(IS|E|B)8601DA", DAY, "1960-01-01"),
        (r"DAY|DOWNAME|JULDAY|(PD)?JUL(IAN|G|I)|MON(NAME|TH|YY)|QTRR?|WEEKDAY|(YY)?WEEK[UVW]", DAY, "1960-01-01"),
        (r"YEAR|YYMON|NLDATE[A-Z]*|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|W[DK]X)|H(EB)?DATE|MINGUO|NENGO", DAY, "1960-01-01"),
    ],
}


def read_statistical(function: str, program: str, source: OpenedFile, request: ReadRequest) -> FileTable:
    """Read a file with one of pyreadstat's functions. Declared missing values are missing."""
    pyreadstat = import_extra("pyreadstat", "files", f"Reading {program} files")
    read, encoding = getattr(pyreadstat, function), request.options.encoding
    if function == "read_xport":
        _check_xport(source)
    # pyreadstat knows encodings by other names than Python does. Latin-1 hands the bytes over as they are.
    settings = {"disable_datetime_conversion": True} | ({"encoding": "ISO-8859-1"} if encoding else {})

    def decoded(value: Any) -> Any:
        return value.encode("latin-1").decode(encoding) if encoding and isinstance(value, str) else value

    stored, value_labels = {}, {}
    try:
        with _on_disk(source) as path:
            names = read(path, metadataonly=True, **settings)[1].column_names
            columns = {column: names[column.position] for column in request.locate(list(map(decoded, names)))}
            frame, metadata = read(path, usecols=list(columns.values()), **settings)
        for column, name in columns.items():
            series, kind = frame[name], metadata.readstat_variable_types[name]
            labels = metadata.variable_value_labels.get(name, {})
            value_labels[column] = {decoded(code): decoded(label) for code, label in labels.items()}
            if column.is_label and kind == "float":  # Stata's default type
                refuse_inexact(column.name, series.to_numpy(np.float32))
            if kind == "string":
                stored[column] = series.map(decoded) if encoding else series
                continue
            numbers = pd.to_numeric(series).astype(np.float32) if kind == "float" else pd.to_numeric(series)
            stored[column] = cells.without_missing_codes(numbers, request.options)
            for pattern, unit, origin in TIME_FORMATS[program]:
                if re.fullmatch(rf"({pattern})[\d.]*", metadata.original_variable_types[name] or ""):
                    stored[column] = as_times(column, stored[column], unit, origin)
                    break
    except (pyreadstat.ReadstatError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise wrong_encoding(source, encoding) from error
        raise damaged(source, program, error) from error
    return typed_table(source, stored, value_labels, request, len(frame))


def _check_xport(source: OpenedFile) -> None:
    """The format states no row count, so pyreadstat would read a second data set as more rows of the first."""
    content = source.view()
    if len(content) % XPORT_RECORD_BYTES:
        raise damaged(source, "SAS", "its last record is incomplete")
    if (n_members := len(XPORT_MEMBER.findall(content))) > 1:
        raise DataError(f"{source.name} holds {n_members} data sets. Export one of them to a file of its own.")


@contextmanager
def _on_disk(source: OpenedFile) -> Iterator[str]:
    if isinstance(source.content, Path):
        yield str(source.content)
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, "data")
        path.write_bytes(source.content)
        yield str(path)
