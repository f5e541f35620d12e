"""Which spellings of a text are one level of a factor. Files and frames share the rule."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from clogit.io.columns import Column, if_any

LOOKALIKES = str.maketrans(
    dict.fromkeys("\u00a0\u2009\u202f", " ")  # unbreakable and thin spaces
    | dict.fromkeys("\ufeff\u200b\u200e\u200f")  # marks of no width
    | {chr(ord(character) + 0xFEE0): character for character in "0123456789.+-"}  # as East Asian keyboards type them
)
ANSWERS = frozenset({"yes", "no", "true", "false", "case", "control"})  # these mean the same in any letter case


def tidy(text: str) -> str:
    """Text as a keyboard types it, without surrounding space or invisible characters."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text.translate(LOOKALIKES).strip())


def folded(text: str) -> str:
    """Equal for spellings that differ only in letter case or surrounding space."""
    return tidy(text).casefold()


def meaning(text: str) -> str:
    """Equal for spellings that surely mean one level. `Male` and `male` may not, since `Aa` and `aa` do not."""
    return key if (key := folded(text)) in ANSWERS else tidy(text)


def grouped(texts: Collection[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in texts:
        groups[key(text)].append(text)
    return dict(groups)


def commonest_spellings(counts: Mapping[str, int], key: Callable[[str], str] = meaning) -> dict[str, str]:
    """For texts that share a `key`, their commonest tidy spelling. A text of spaces becomes empty, and so missing."""
    names: dict[str, str] = {}
    for shared, texts in grouped(counts, key).items():
        if len(texts) > 1 or not shared:
            rows: Counter[str] = Counter()
            for text in texts:
                rows[tidy(text)] += counts[text]
            names |= dict.fromkeys(texts, max(sorted(rows), key=rows.__getitem__))
    return names


def text_counts(column: Column) -> dict[str, int]:
    """The number of rows with each text that occurs in a column that has levels."""
    counts = np.bincount(column.values + 1, minlength=len(column.levels) + 1)[1:].tolist()
    pairs = zip(column.level_values(), counts, strict=True)
    return {level: count for level, count in pairs if count and level and isinstance(level, str)}


def respelled(column: Column, names: Mapping[Any, str]) -> Column:
    """The column with some levels renamed. Equal names merge, in the place of the first."""
    if not names:
        return column
    renamed = [(names[level] or None) if level in names else level for level in column.level_values()]
    places, levels = pd.factorize(pd.Index(renamed, dtype=object, tupleize_cols=False))
    codes = np.append(places, -1).astype(np.int32).take(column.values)
    return replace(column, values=codes, gaps=if_any(codes < 0), levels=levels)
