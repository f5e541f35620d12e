"""Turns a column of text into labels, or into numbers, booleans or text. Each distinct cell is looked at once."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clogit.arrays import Codes
from clogit.errors import DataError
from clogit.io.columns import EXACT_INTEGERS, Column, if_any
from clogit.io.distinct import bytes_of, distinct_texts
from clogit.io.file_options import FileOptions, setting
from clogit.io.files import numbers
from clogit.io.files.request import FileColumn
from clogit.io.spellings import commonest_spellings, folded, meaning, respelled, text_counts, tidy
from clogit.messages import at_row, shown

MISSING = frozenset({"", "NA", ".", "#N/A"})
# Among numbers these cannot be a factor's level, as they can among words. "None" can: none, 1, 2.
MISSING_NUMBER = MISSING | {"NaN", "nan", "NAN", "N/A", "n/a", "na", "NULL", "null", "<NA>", "\\N", "#NULL!"}
MISSING_NUMBER |= {f".{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"}  # as Stata exports them
SPREADSHEET_ERRORS = frozenset({"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#SPILL!", "#CALC!"})
SPECIAL = MISSING_NUMBER | SPREADSHEET_ERRORS
BOOLEANS = {"true": True, "false": False}
MOST_LEVELS = 10  # more distinct amounts than this are a measurement, not a factor

ZERO_PADDED = re.compile(r"0\d[\d.,]*")  # a code, such as 007 or the diagnosis 011.9
INTEGER = re.compile(r"[-+]?\d{1,300}")
AMOUNT = re.compile(r"[-(]?[$€£¥]\s?-?\d[\d., ]*\)?|-?\d[\d., ]*\s?[-%$€£¥]|\(\d[\d.,]*\)")
SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?([eE])\+(\d\d)")
LONG_FLOAT, LONG_FLOAT_BYTES = re.compile(r"\d{16}[.,]0"), 18


@dataclass(frozen=True)
class Notation:
    """What is known of how a file writes its values.

    Attributes:
        options: What the user stated.
        usual_mark: The decimal mark that the file's first rows prove, if they prove just one.
        delimiter: The delimiter, in a text file.
    """

    options: FileOptions
    usual_mark: str | None = None
    delimiter: str | None = None

    def sure_mark(self) -> str | None:
        """The decimal mark, unless each column must show its own. Among semicolons, 1.234 may be a thousand."""
        mark = self.usual_mark or (None if self.delimiter == ";" else ".")
        return self.options.decimal or (None if mark == self.delimiter else mark)


@dataclass(frozen=True)
class Cells:
    """A column of text as its distinct `texts` in an Arrow array, and each row's place among them (-1 where missing).

    A column of ids has too many to look at one by one, so what is asked of every column is asked of the array.
    """

    codes: Codes
    texts: Any

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def levels(self) -> list[str]:
        return list(self.texts.to_numpy(zero_copy_only=False))

    @classmethod
    def of(cls, texts: Any, threads: int = 1) -> "Cells":
        """From a list or an Arrow array, with cells that look the same made the same. An empty one is missing."""
        cells = cls(*distinct_texts(pa.array(texts, pa.large_string()) if isinstance(texts, list) else texts, threads))
        data, offsets = bytes_of(cells.texts)
        ends = np.append(data[offsets[:-1]], data[offsets[1:] - 1])
        if data.max(initial=0) < 128 and ends.min(initial=127) > ord(" "):
            return cells
        tidied = list(map(tidy, cells.levels))
        return cells if tidied == cells.levels else cells.renamed(tidied)

    @classmethod
    def named(cls, codes: NDArray[Any], names: Sequence[str | None]) -> "Cells":
        """From codes and the name of each. Equal names merge, and None or an empty one is missing."""
        places, texts = distinct_texts(pa.array([*names, None], pa.large_string()))
        return cls(places.take(codes), texts)

    def renamed(self, names: Sequence[str | None]) -> "Cells":
        return self.named(self.codes, names)

    def holds_any(self, names: Collection[str]) -> bool:
        return bool(names and pc.is_in(self.texts, pa.array(list(names), self.texts.type)).true_count)

    def without(self, missing: Collection[str]) -> "Cells":
        if not self.holds_any(missing):
            return self
        return self.renamed([None if level in missing else level for level in self.levels])

    def where(self, level: str) -> str:
        return f"{shown(level)} in data {at_row(np.argmax(self.codes == self.levels.index(level)))}"

    def spread(self, by_level: Any) -> pd.Series:
        """One value for each row, from an array with one for each level."""
        values = pd.api.extensions.take(by_level, self.codes, allow_fill=True)
        return pd.Series(values, dtype=values.dtype, copy=False)

    def text(self) -> Column:
        """The column, whose levels must be in order of first appearance. With none, it is no more text than numbers."""
        return replace(self.labels(), ordered=False) if len(self.texts) else Column(np.full(len(self), np.nan))

    def labels(self) -> Column:
        """Like `text`, but the levels keep their order in a table that is built from them."""
        return Column(self.codes, if_any(self.codes < 0), self.texts, ordered=True, compact=True)

    def categorical(self) -> pd.Series:
        return pd.Series(pd.Categorical.from_codes(self.codes, pd.Index(self.levels, dtype=object)))


def as_labels(column: FileColumn, cells: Cells, options: FileOptions) -> Column:
    """The column as labels of groups."""
    _refuse_rounded_ids(column, cells)
    if not cells.holds_any(SPECIAL.union(options.missing)):
        return cells.labels()
    cells = _present(column, cells, MISSING - {"NA"}, options)
    if "NA" in cells.levels and "NA" not in options.not_missing:
        raise DataError(
            f"Column {column.name!r} holds the label {cells.where('NA')}, which may be a missing value or a name "
            f"(North America?). If it is missing, pass {setting('missing', 'NA')}. If it is a name, pass "
            f"{setting('not_missing', 'NA')}."
        )
    unusual = (MISSING_NUMBER - set(options.not_missing)).intersection(cells.levels)
    if unusual and all(level in unusual or numbers.reads_as_number(level) for level in cells.levels):
        cells = cells.without(unusual)
    return cells.labels()


def as_values(column: FileColumn, cells: Cells, notation: Notation) -> Column | pd.Series:
    """The column as booleans or numbers if all its cells are, and otherwise as text."""
    cells = _present(column, cells, MISSING, notation.options)
    filled = cells.without(MISSING_NUMBER)
    if not filled.levels and cells.levels:
        return cells.text()
    if filled.levels and all(level.lower() in BOOLEANS for level in filled.levels):
        truths = [BOOLEANS[level.lower()] for level in filled.levels]
        return filled.spread(pd.array(truths, dtype="boolean") if (filled.codes < 0).any() else np.array(truths))
    if column.may_be_id and any(map(ZERO_PADDED.fullmatch, filled.levels)):
        return cells.text()
    if (digits := "".join(filled.levels)).isascii() and digits.isdigit():  # ids can be many, so skip the patterns
        return _numbers(column, filled, notation, ".")
    numeric = list(filter(numbers.reads_as_number, filled.levels))
    _refuse_amounts(column, filled)
    if 2 * len(numeric) < len(filled.levels):
        return _factor(cells, notation.options)
    mark = _decimal_mark(column, numeric, notation)
    reads_as_number = numbers.NUMBER[mark].fullmatch
    if all(map(reads_as_number, filled.levels)):
        return _numbers(column, filled.renamed([numbers.plain(level, mark) for level in filled.levels]), notation, mark)
    # Numbers beside a stray "<5" get a decimal point, so that the formula's check sees them as numbers.
    pointed = cells.renamed([numbers.plain(cell, mark) if reads_as_number(cell) else cell for cell in cells.levels])
    return _factor(pointed, notation.options)


def without_missing_codes(values: pd.Series, options: FileOptions, mark: str = ".") -> pd.Series:
    """Numbers without those that the user calls missing, however they are written: -99 covers -99.0."""
    codes = [float(numbers.plain(code, mark)) for code in options.missing if numbers.NUMBER[mark].fullmatch(code)]
    if not codes or values.dtype.kind not in "iuf":
        return values
    is_missing = values.isin(np.array(codes, np.float32 if values.dtype == np.float32 else np.float64))
    if not is_missing.any():
        return values
    is_large = values.dtype.kind != "f" and values.abs().max() > EXACT_INTEGERS
    return (values.convert_dtypes() if is_large else values).mask(is_missing)


def _present(column: FileColumn, cells: Cells, usual: frozenset[str], options: FileOptions) -> Cells:
    cells = cells.without(usual.difference(options.not_missing).union(options.missing))
    if errors := SPREADSHEET_ERRORS.intersection(cells.levels).difference(options.not_missing):
        raise DataError(
            f"Column {column.name!r} holds the spreadsheet error {cells.where(min(errors))}. Correct the cell, or "
            f"to leave such rows out pass {setting('missing', min(errors))}."
        )
    return cells


def _factor(cells: Cells, options: FileOptions) -> Column:
    """Text with yes and Yes merged. Whether Male and male are one level is for the option or the formula to say."""
    text = cells.text()
    if options.letter_case == "keep" or len(set(map(str.casefold, cells.levels))) == len(cells.levels):
        return text
    return respelled(text, commonest_spellings(text_counts(text), folded if options.letter_case else meaning))


def _decimal_mark(column: FileColumn, numeric: list[str], notation: Notation) -> str:
    stated = notation.options.decimal
    if stated is None:
        return numbers.column_mark(column.name, numeric, notation.usual_mark, notation.delimiter)
    other = numbers.proven_marks(numeric).get("," if stated == "." else ".")
    if other is not None and stated == ",":  # with a stated point, "1,2" is text: a list of answers, say
        raise DataError(
            f"Column {column.name!r} holds {shown(other)}, which contradicts {setting('decimal', stated)}. "
            "Leave the option out, or write all numbers in one way."
        )
    return stated


def _numbers(column: FileColumn, cells: Cells, notation: Notation, mark: str) -> Column | pd.Series:
    """Integers where they fit in 64 bits, and otherwise floats. The levels are spelled as Python spells numbers."""
    by_level: Any = np.array(list(map(float, cells.levels)))
    if cells.levels and all(map(INTEGER.fullmatch, cells.levels)):
        integers = list(map(int, cells.levels))
        largest = max(map(abs, integers))
        if largest < 2**63:
            must_stay_whole = (column.may_be_id or largest > EXACT_INTEGERS) and (cells.codes < 0).any()
            by_level = pd.array(integers, dtype="Int64") if must_stay_whole else np.array(integers)
        elif column.may_be_id:
            return cells.text()
    return without_missing_codes(cells.spread(by_level), notation.options, mark)


def _refuse_amounts(column: FileColumn, cells: Cells) -> None:
    """Percentages and money would otherwise become one dummy for each value."""
    if column.may_be_id or len(cells.levels) <= MOST_LEVELS:
        return
    if all(AMOUNT.fullmatch(level) or numbers.reads_as_number(level) for level in cells.levels):
        for amount in filter(AMOUNT.fullmatch, cells.levels):
            raise DataError(
                f"Column {column.name!r} holds {cells.where(amount)}. Save the column as plain numbers, without "
                "currency signs, percent signs, brackets or a minus sign at the end."
            )


def _refuse_rounded_ids(column: FileColumn, cells: Cells) -> None:
    data, offsets = bytes_of(cells.texts)
    if ord("+") in data or LONG_FLOAT_BYTES in np.diff(offsets):
        for level in filter(_is_rounded, cells.levels):
            raise DataError(
                f"Column {column.name!r} holds the label {cells.where(level)}: a long id that a program or "
                "spreadsheet has rounded, so different ids may have merged. Export them again from the source, as text."
            )


def _is_rounded(label: str) -> bool:
    """Whether the label is a whole number that lost digits on its way through floating point."""
    if not (match := SCIENTIFIC.fullmatch(label)):
        return bool(LONG_FLOAT.fullmatch(label)) and int(label[:-2]) >= EXACT_INTEGERS
    decimals, exponent = len(match[1] or ""), int(match[3])
    if exponent >= 15 or decimals >= exponent:  # a double holds 15 digits
        return exponent >= 15
    # R writes 100000 as 1e+05, exactly, where that is shorter. A spreadsheet rounds from 12 digits on.
    return len(label) > exponent if match[2] == "e" else exponent >= 11
