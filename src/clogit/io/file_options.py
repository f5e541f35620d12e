"""The settings that settle what a file leaves ambiguous."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from clogit.errors import DataError


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read a file. Most files need none of these, and the error names the one that a file does need.

    Attributes:
        decimal: The decimal mark, `"."` or `","`. The other is then read as a thousands separator.
        missing: More spellings of a missing value, such as `["-99", "unknown"]`. They apply to every column read.
        not_missing: Spellings that are ordinary text although they usually mean missing, such as `["NA"]`.
        letter_case: Whether to `"merge"` or `"keep"` levels of a factor that differ only in letter case.
        delimiter: The character between the fields of a text file, or `"tab"`.
        encoding: The encoding of a text, R, Stata, SPSS or SAS file, such as `"cp1250"`.
        sheet: The name of a workbook's sheet or of a data frame in an R file, or its position counted from 1.
        value_labels: Whether a Stata or SPSS column with value labels is read as its numeric `"codes"`, or as a
            factor of the labels' `"text"`. By default it is a factor as a term, and its codes in a calculation.
        time_zone: The zone of those times in an R file that name none, such as `"Europe/Berlin"`.
    """

    decimal: Literal[".", ","] | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    letter_case: Literal["merge", "keep"] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    value_labels: Literal["codes", "text"] | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for name in ("missing", "not_missing"):
            given = getattr(self, name)
            spellings = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
            object.__setattr__(self, name, tuple(str(spelling).strip() for spelling in spellings))
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        for name, is_valid, expected in (
            ("decimal", self.decimal in (".", ","), "'.' or ','"),
            ("not_missing", not {"", *self.missing} & {*self.not_missing}, "neither empty nor also listed as missing"),
            ("letter_case", self.letter_case in ("merge", "keep"), "'merge' or 'keep'"),
            ("delimiter", _is_delimiter(self.delimiter), "one punctuation mark, a space or 'tab'"),
            ("encoding", _is_encoding(self.encoding), "the name of a text encoding, such as 'cp1250'"),
            ("sheet", type(self.sheet) in (str, int), "a sheet's name or its position"),
            ("value_labels", self.value_labels in ("codes", "text"), "'codes' or 'text'"),
            ("time_zone", isinstance(self.time_zone, str), "the name of a time zone, such as 'Europe/Berlin'"),
        ):
            if getattr(self, name) is not None and not is_valid:
                raise DataError(f"{_named(name)} must be {expected}, not {getattr(self, name)!r}.")


def setting(name: str, value: str) -> str:
    """An option with a value, as a message spells it for both the command and Python."""
    argument = [value] if name.endswith("missing") else value
    return f"--{name.replace('_', '-')} {value!r} (in Python, file_options=FileOptions({name}={argument!r}))"


def refuse_inapplicable(options: FileOptions, applicable: Collection[str], format_name: str) -> None:
    """Refuse an option that the format would ignore."""
    for field in fields(options):
        if field.name not in applicable and getattr(options, field.name) != field.default:
            raise DataError(f"{_named(field.name)} does not apply to {format_name} files. Leave it out.")


def _named(name: str) -> str:
    return f"--{name.replace('_', '-')} (in Python, FileOptions({name}=...))"


def _is_delimiter(mark: object) -> bool:
    return isinstance(mark, str) and len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in '"\r\n\0'


def _is_encoding(name: object) -> bool:
    try:
        "a".encode(str(name))
    except (LookupError, ValueError):
        return False
    return True
