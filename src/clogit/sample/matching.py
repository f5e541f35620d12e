"""Finding the labels of one table among those of another, which may spell them differently."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from clogit.arrays import Ints
from clogit.errors import DataError
from clogit.io.labels import label_texts
from clogit.messages import shown


def label_keys(labels: pd.Index[Any], *, as_numbers: bool = False) -> pd.Index[Any]:
    """One text for each label, which is the same from a frame and from a file. With `as_numbers`, 001 is 1."""
    levels = [label_texts(labels.get_level_values(level)) for level in range(labels.nlevels)]
    levels = [level.map(_as_number) for level in levels] if as_numbers else levels
    return levels[0] if len(levels) == 1 else pd.Index(list(map(repr, zip(*levels, strict=True))), dtype=object)


def _as_number(text: str) -> str:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    sign, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):  # NaN or infinity
        return text
    stripped = "".join(map(str, digits)).rstrip("0")
    return f"{'-' if sign else ''}{stripped}e{exponent + len(digits) - len(stripped)}" if stripped else "0"


def places_among(labels: pd.Index[Any], known: pd.Index[Any]) -> Ints:
    """Where each of `labels` stands among the `known` ones, or -1.

    A label that is not there as it is spelt may be there as a number: a file's 001 comes back from pandas as 1.
    """
    if labels.equals(known):
        return np.arange(len(labels))
    if not (keys := label_keys(known)).is_unique:
        raise DataError(f"Labels such as {shown(keys[keys.duplicated()][0])} differ only by spaces. Correct them.")
    places = keys.get_indexer(label_keys(labels))
    if not len(unknown := np.flatnonzero(places < 0)) or not any(map(_has_numbers, (labels, known))):
        return places
    numbers, wanted = label_keys(known, as_numbers=True), label_keys(labels[unknown], as_numbers=True)
    if (is_ambiguous := wanted.isin(numbers[numbers.duplicated()])).any():
        raise DataError(
            f"The label {shown(labels[unknown][is_ambiguous][0])} could be any of several that differ only by zeros. "
            "Read the labels as text in both tables."
        )
    is_single = ~numbers.duplicated()
    places[unknown] = np.append(np.flatnonzero(is_single), -1)[numbers[is_single].get_indexer(wanted)]
    return places


def _has_numbers(labels: pd.Index[Any]) -> bool:
    return any(labels.get_level_values(level).dtype.kind in "iuf" for level in range(labels.nlevels))
