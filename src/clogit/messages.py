"""Wording that several checks share."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

import numpy as np

from clogit.errors import DataError

MOST_NAMED = 12  # terms named in a note before "and 9 more"
LISTED = 8  # values quoted in a message before "..."
LONGEST_VALUE = 60
CROSSED = "Columns in strata() are crossed: each combination is a stratum, and their effects are not added"
IN_STRATA = f"it belongs in strata(). {CROSSED}"
ACROSS_STRATA = (
    "It would reach across strata, and depend on the order of the rows. Make a lagged or cumulative covariate in the "
    "data, within each stratum. Never use a lagged outcome as a covariate: its estimate is badly biased."
)
SEPARATORS = "._-: "  # between an attribute and an alternative in a column's name
WIDE_DATA = (
    "If a row holds a whole choice, first give each alternative a row with clogit.choice.from_wide, or the command "
    "clogit from-wide. If a row holds a case and its matched controls, use clogit.from_pairs, or clogit from-pairs."
)
NAME_PART = re.compile(rf"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\dA-Z{re.escape(SEPARATORS)}]+")  # a word or number in a name
NOT_COLUMNS = {
    "pi": "For the number, write np.pi.",
    "T": "For true, write TRUE.",
    "F": "For false, write FALSE.",
    **dict.fromkeys(("NA", "NaN"), "Test for a missing value with is.na(x), and make values missing in the data."),
}
STATA_PREFIX = re.compile(r"(?:(?P<factor>i|i?b(?P<base>\d+)|ibn)|(?P<lag>[LFDlfd]\d*)|c)\.(?P<column>.+)")


class TermError(ValueError):
    """Why a term cannot be calculated, in words that follow "Cannot calculate log(x):"."""


def shown(value: object) -> str:
    """A value as the user would type it, cut short if it is long."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    text = repr(value) if isinstance(value, str | tuple) else str(value)
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def listed(values: Iterable[object]) -> str:
    """The first few values, separated by commas."""
    parts: list[str] = []
    for value in values:
        if len(parts) == LISTED:
            return ", ".join([*parts, "..."])
        parts.append(shown(value))
    return ", ".join(parts)


_POSITIONS: ContextVar[Any] = ContextVar("positions", default=None)


@contextmanager
def rows_at(positions: Any) -> Iterator[None]:
    """While a part of the data is checked, make messages name the rows' `positions` in the whole."""
    outer = _POSITIONS.set(positions)
    try:
        yield
    finally:
        _POSITIONS.reset(outer)


def at_row(position: int | np.integer) -> str:
    """Where a value stands. Rows count from 1, whatever a frame's index says."""
    positions = _POSITIONS.get()
    return f"row {int(position if positions is None else positions[position]) + 1}"


def in_formula(name: str) -> str:
    """A column's name as a formula spells it."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def unknown_column(name: str, available: Iterable[object]) -> DataError:
    """The error for a column that the data lacks, with the nearest name that it has."""
    by_folded = {str(column).strip().casefold(): str(column) for column in available}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    if name in NOT_COLUMNS and name.casefold() not in by_folded:
        return DataError(f"The data has no column {name!r}. {NOT_COLUMNS[name]}")
    if (stata := STATA_PREFIX.fullmatch(name)) and stata["column"] in by_folded.values():
        return DataError(f"The data has no column {name!r}, which is Stata's notation. {_for_stata(stata)}")
    if (lag := re.fullmatch(r"(.+)_lag\d+", name)) and lag[1] in by_folded.values():
        return DataError(f"The data has no column {name!r}. Add the lags of {lag[1]} with add_lags or case_crossover.")
    columns = list(by_folded.values())
    is_wide = sum(_is_joined(name, column) for column in columns) > 1
    is_wide |= name in ("case", "stratum", "alternative") and name not in by_folded and _looks_wide(columns)
    wide = f" {WIDE_DATA}" if is_wide else ""
    if not nearest:
        return DataError(f"The data has no column {name!r}. Its columns are: {listed(columns) or 'none'}.{wide}")
    column = by_folded[nearest[0]]
    quoting = "" if in_formula(column) == column else f" In a formula, write it in backticks: `{column}`."
    return DataError(f"The data has no column {name!r}. Did you mean {column!r}?{quoting}{wide}")


def _is_joined(name: str, column: str) -> bool:
    """Whether the column is named like one alternative's value of an attribute: price.beach, price1 or car_price."""
    name, separator = re.escape(name), f"[{re.escape(SEPARATORS)}]"
    return bool(re.fullmatch(rf"{name}(?:{separator}.+|\d+|[A-Z].*)|.+{separator}{name}", column))


def _looks_wide(columns: Iterable[str]) -> bool:
    """Whether two of the names differ only in their last part, or only in their first."""
    parts = [NAME_PART.findall(each) for each in columns]
    rests = [(side, each[side]) for each in parts if len(each) > 1 for side in (0, -1)]
    return len(set(rests)) < len(rests)


def _for_stata(prefixed: re.Match[str]) -> str:
    column = in_formula(prefixed["column"])
    if prefixed["lag"]:
        return ACROSS_STRATA
    if prefixed["base"]:
        return f"Write C({column}, Treatment({prefixed['base']}))."
    return f"Write C({column}) for a factor." if prefixed["factor"] else f"Write {column} alone."


def too_many_columns(columns: int, limit: int, remedy: str) -> DataError:
    return DataError(f"The model would have {columns:,} columns, and the limit is {limit:,}. {remedy}")


def too_wide_to_densify(rows: int, columns: int, most_columns: int, most_values: int) -> DataError:
    return DataError(
        f"This needs the design written out with all its zeros. It has {columns:,} columns of {rows:,} rows, and the "
        f"limit for that is {most_columns:,} columns and {most_values:,} values. Merge the rare levels of its largest "
        "factor. If this stops the fit itself, look for a miscoded value, or for nearly collinear columns to centre or "
        "leave out."
    )


def empty_column(name: str, rows: int) -> DataError:
    return DataError(
        f"{name!r} is missing in all {rows:,} rows, so no informative stratum is left. Fill it in, or take it out of "
        "the model."
    )


def one_line(label: object) -> str:
    """A user's label, with line breaks and control characters spelt out so that it cannot disturb a layout."""
    text = str(label)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: float, singular: str, plural: str | None = None) -> str:
    return f"{count:,.0f} " + (singular if count == 1 else plural or f"{singular}s")


def joined(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def some(items: list[str], most: int = 4) -> str:
    """Such as "a, b, c and 9 more"."""
    return joined([*items[: most - 1], f"{len(items) - most + 1:,} more"] if len(items) > most else items)


def named(terms: list[str]) -> str:
    """For a note, which has room for more than an error has."""
    return ", ".join(terms) if len(terms) <= MOST_NAMED else some(terms, MOST_NAMED)


def not_in_model(name: object, kind: str, choices: Iterable[str]) -> DataError:
    choices = list(dict.fromkeys(choices))
    if nearest := get_close_matches(str(name), choices, n=1):
        return DataError(f"The model has no {kind} {name!r}. Did you mean {nearest[0]!r}?")
    return DataError(f"The model has no {kind} {name!r}. It has {some(choices, 20) or 'none'}.")


def as_typed(value: Any) -> Any:
    """7 for 7.0, which is what a column of whole numbers with a gap is read as. Anything else stays."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
