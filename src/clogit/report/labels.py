"""The argument `labels`: what readers should see for variables, terms and levels."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.messages import as_typed, listed, shown

LabelTexts: TypeAlias = Mapping[str, str | Mapping[Any, str] | tuple[str, Mapping[Any, str]]]


class Label(NamedTuple):
    """One entry.

    Attributes:
        name: A variable or term, as the user spelt it.
        level: Its level as text, or None if the label is the name's own.
        text: What to show.
    """

    name: str
    level: str | None
    text: str


def level_key(level: Any) -> str:
    """The same for 1, 1.0 and "1", since a command's labels are all text."""
    return str(as_typed(level.item() if hasattr(level, "item") else level))


def split_key(key: Any, is_known: Callable[[str], Any]) -> tuple[Any, str | None]:
    """("est", "Yes") for "est[Yes]" or "est[T.Yes]", if that name is known. Any other key has no level."""
    if isinstance(key, str) and key.endswith("]"):
        for bracket in re.finditer(r"\[(?:T\.)?", key):
            if is_known(key[: bracket.start()]):
                return key[: bracket.start()], key[bracket.end() : -1]
    return key, None


def read_labels(given: LabelTexts | None, is_known: Callable[[str], Any]) -> list[Label]:
    if not isinstance(given, Mapping | None):
        raise DataError(f'labels must be a dict such as {{"est": "Oestrogen"}}, not {given!r}.')
    found = []
    for key, value in (given or {}).items():
        name, level = split_key(key, is_known)
        entries: list[tuple[str | None, Any]] = [(level, value)]
        if level is None and isinstance(value, Mapping):
            entries = [(level_key(each), text) for each, text in value.items()]
        elif level is None and isinstance(value, tuple | list) and len(value) == 2 and isinstance(value[1], Mapping):
            entries = [(None, value[0]), *((level_key(each), text) for each, text in value[1].items())]
        for level, text in entries:
            if not isinstance(text, str) or not text.strip():
                raise DataError(
                    f"The label of {name}{'' if level is None else f'[{level}]'} must be text, not {text!r}."
                )
            found.append(Label(name, level, text))
    return found


def labels_within(given: LabelTexts | None, design: Design) -> LabelTexts:
    """Those whose names this design knows, where several designs share the labels."""
    read_labels(given, design.spelt)
    return {key: value for key, value in (given or {}).items() if design.spelt(split_key(key, design.spelt)[0])}


def level_texts(name: str, labels: Iterable[Label], levels: Mapping[str, str]) -> dict[str, str]:
    """What to show for each labelled level. `levels` takes each spelling of a level to its `level_key`."""
    texts = {}
    for _, level, text in labels:
        if level is None or level not in levels:
            raise DataError(
                f"{name} has no level {shown(level)} to label. It has {listed(dict.fromkeys(levels.values()))}."
            )
        texts[levels[level]] = text
    owners: dict[str, str] = {}
    for level in levels.values():
        if (owner := owners.setdefault(text := texts.get(level, level), level)) != level:
            raise DataError(f"The levels {owner} and {level} of {name} would both be shown as {text!r}. Label each.")
    return texts
