"""From a row for each choice to a row for each alternative on offer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import call
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import single_columns
from clogit.arrays import Bools, Ints
from clogit.choice.layout import (
    ALTERNATIVE,
    CASE,
    Layout,
    columns_in,
    found_layout,
    named_layout,
    readings,
    with_unchosen,
)
from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, Table
from clogit.io.labels import STRATUM, label_texts
from clogit.io.outcome import read_outcome
from clogit.messages import WIDE_DATA, as_typed, at_row, listed, shown, some, unknown_column
from clogit.studies.builder import BuildLog, check_size, names_of, read_table, refuse_repeated_names, taken
from clogit.threads import THREADED_ROWS, map_in_order, thread_count

_CACHED_ROWS = 4096  # turned at a time, so that they stay in the processor's cache
_AVAILABILITY = ("av", "avail", "available", "availability")
_SPREAD_OUTCOME = (
    "If each alternative has an outcome of its own, such as a rank or 0/1, give alternatives= in place of choice=. "
    "That outcome then becomes one column, as an attribute does."
)
_OTHER_NAMES = "a dict from each value of the choice to the name in the columns"


def from_wide(
    data: Data,
    choice: str | None = None,
    *,
    alternatives: Sequence[Any] | Mapping[Any, str] | None = None,
    attributes: str | Sequence[str] | None = None,
    available: str | Sequence[str] | Mapping[Any, str] | None = None,
    fill: float | Mapping[str, float | str] | None = None,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Turn a table with a row for each choice into one with a row for each alternative, which is what `fit` takes.

    An attribute's columns join its name to each alternative's, in either order: `price.beach`, `price_A`, `price1` or
    `car_time`. Every other column is the chooser's, such as an id, and is repeated in the rows of the choice.

    Args:
        data: Any frame, a dict of columns or a file's path.
        choice: The column that names the chosen alternative. A row in which it is missing is left out, with a warning.
            A scenario needs none, if `alternatives` is given, and nor do ranks, which are read as an attribute.
        alternatives: All of them, with the base first. By default those that were chosen, sorted or in a categorical's
            order. Where `choice` holds codes, a dict from each code to the name in the columns.
        attributes: The attributes' names, such as `["price", "time"]`. By default every name that the columns join to
            two or more alternatives. It may be empty.
        available: The columns, 0/1 or true/false, that say what was on offer: their common name, such as "av" for
            `av_car`; a list of them; or a dict by alternative or code. An alternative with none is always on offer.
        fill: The value of an attribute for an alternative that has no column for it, such as 0 for a car's waiting
            time; or a dict by attribute, which may hold text. Without it such a gap is refused.
        file_options: How to read a file, as for `clogit.fit`.
        quiet: Do not print what was found.

    Returns:
        A new pandas frame: `stratum`, the number of the choice's row from 1; `alternative`, a categorical; `case`, 1
        for the chosen one; the attributes; and the chooser's columns. `attrs["report"]` says what was found.

    Examples:
        >>> wide = {"mode": ["car", "bus"], "cost_car": [4, 6], "cost_bus": [2, 3], "age": [30, 50]}
        >>> clogit.choice.from_wide(wide, choice="mode", quiet=True)
           stratum alternative  case  cost  age
        0        1         bus     0     2   30
        1        1         car     1     4   30
        2        2         bus     1     3   50
        3        2         car     0     6   50

    References:
        McFadden (1974). Conditional logit analysis of qualitative choice behavior. In Frontiers in Econometrics, 105.
    """
    single_columns(choice=choice)
    if choice is None and alternatives is None:
        raise DataError(
            "Give choice=, the column that names the chosen alternative, or for a scenario or ranks alternatives=."
        )
    for value in fill.values() if isinstance(fill, Mapping) else () if fill is None else [fill]:
        if not (isinstance(value, str) and isinstance(fill, Mapping)) and (
            not isinstance(value, Real) or np.isinf(value)
        ):
            raise DataError(f"fill= must be a number, such as 0, or a dict of numbers and text, not {fill!r}.")
    if isinstance(data, pd.DataFrame):  # an id is often the index
        data = data.reset_index([name for name in data.index.names if name is not None and name not in data.columns])
    wide, table = read_table(data, "data", [], [], True, file_options)
    if choice is not None and choice not in wide.columns:
        raise DataError(str(unknown_column(choice, wide.columns)).replace(WIDE_DATA, _SPREAD_OUTCOME))
    columns = [name for name in wide.columns if name != choice]
    picks, picked = (np.zeros(len(wide), np.int64), []) if choice is None else _choices(table, choice, alternatives)
    by_code = _listed(alternatives) if alternatives is not None else dict(zip(_texts(picked), picked, strict=True))
    labels = dict(zip(_texts(by_code.values()), by_code.values(), strict=True))
    log = BuildLog(np.ones(len(wide), np.int64), "choice")
    log.drop(picks < 0, f"{choice!r} is missing")
    log.require_cases("Fill it in, or for a scenario give alternatives= in place of choice=.")
    names = list(labels)
    if alternatives is None:
        names = with_unchosen(columns, names, _layout(columns, names, attributes, None))
        is_numbered = not any(isinstance(label, str) for label in picked)
        labels = {name: labels.get(name, int(name) if is_numbered and name.isdecimal() else name) for name in names}
        by_code = labels
    if len(names) < 2:
        raise DataError(f"There is only the alternative {names[0]!r}. List all that were on offer as alternatives=.")
    offers = _availability(available, columns, dict(zip(by_code, names, strict=True)))
    columns = [name for name in columns if name not in offers.values()]
    layout = _layout(columns, names, attributes, log)
    fills = _fills(layout, names, fill, choice, is_found=attributes is None)
    if available is None:
        _refuse_unused_availability(columns, names, () if attributes is None else layout)
    in_layout = columns_in(layout)
    own = [name for name in columns if name not in in_layout]
    added = [STRATUM, ALTERNATIVE, *[CASE] * (choice is not None)]
    sources = {"that is added": added, "that is an attribute": list(layout), "in the data": own}
    refuse_repeated_names(sources, "Rename or drop the data's.")
    check_size(len(wide) * len(names), "Take fewer choices at a time.")

    is_offered = np.repeat(log.kept[:, None], len(names), axis=1)
    for name, column in offers.items():
        is_offered[:, names.index(name)] &= _on_offer(table.columns[column], column, log.kept)
    cells = slice(None) if is_offered.all() else is_offered.ravel()
    places = np.tile(np.arange(len(names), dtype=np.min_scalar_type(-len(names))), len(wide))[cells]
    offered = is_offered.sum(axis=1) if offers or not log.kept.all() else len(names)
    makers: dict[str, Callable[[], Any]] = {
        STRATUM: lambda: np.arange(1, len(wide) + 1).repeat(offered),
        ALTERNATIVE: lambda: pd.Categorical.from_codes(places, pd.Index(list(labels.values()))),
    }
    if choice is not None:
        chosen = _places(picks, picked, list(by_code), choice)
        if (is_absent := log.kept & ~is_offered[np.arange(len(wide)), chosen]).any():
            row, name = is_absent.argmax(), names[chosen[is_absent.argmax()]]
            raise DataError(
                f"In {at_row(row)} the choice is {name!r}, but {offers[name]!r} says that it was not on offer. Correct "
                "one of them, or drop the row."
            )
        makers[CASE] = lambda: (chosen.repeat(offered) == places).astype(np.int64)

    def attribute(name: str) -> Any:
        return _row_by_row(wide, name, layout[name], names, fills.get(name))[cells]

    makers |= {name: partial(attribute, name) for name in layout}
    makers |= {name: partial(wide[name].array.repeat, offered) for name in own}
    threads = thread_count(None) if len(places) >= THREADED_ROWS else 1
    frame = pd.DataFrame(dict(zip(makers, map_in_order(call, list(makers.values()), threads), strict=True)), copy=False)
    log.note(f"Alternatives: {some(names, 12)}. Attributes: {some(list(layout), 12) or 'none'}.")
    # Numbers would come back from a text file as a covariate, not as a factor.
    log.publish(frame, [*layout, *[ALTERNATIVE] * (not names[0].isdecimal())], {}, quiet)
    return frame


def _texts(labels: Any) -> list[str]:
    return list(label_texts(pd.Index(list(labels), dtype=object)))


def _choices(table: Table, choice: str, alternatives: object) -> tuple[Ints, list[Any]]:
    """Each row's place among the values that were chosen, or -1, and those in order."""
    column = table.columns[choice]
    if isinstance(alternatives, Mapping) and not column.is_numeric:  # a file's value labels hide the codes
        column = table.other_readings.get(choice, column)
    codes, values = pd.factorize(pd.Series(column.to_pandas()), sort=True)
    return codes, [value.strip() if isinstance(value, str) else as_typed(value) for value in values.tolist()]


def _listed(alternatives: Any) -> dict[str, Any]:
    """Each alternative's label, by how the choice spells it."""
    if isinstance(alternatives, str | set) or not hasattr(alternatives, "__len__") or len(alternatives) < 2:
        raise DataError(f'alternatives= takes a list of two or more, such as ["car", "bus"], not {alternatives!r}.')
    labels = list(alternatives.values() if isinstance(alternatives, Mapping) else alternatives)
    if len(by_code := dict(zip(_texts(alternatives), labels, strict=True))) < len(labels) or (
        len(set(_texts(labels))) < len(labels)
    ):
        raise DataError(f"alternatives= has one of {listed(labels)} twice. List each once.")
    return by_code


def _places(picks: Ints, picked: list[Any], codes: list[str], choice: str) -> Ints:
    """Each row's chosen alternative, as a place among the `codes`."""
    places = pd.Index(codes).get_indexer(pd.Index(_texts(picked)))
    if (places < 0).any():
        raise DataError(
            f"{choice!r} is {shown(picked[places.argmin()])} in {at_row(np.argmax(picks == places.argmin()))}, which "
            f"is not among the alternatives: {listed(codes)}. Add it, correct it, or make it missing. "
            f"If it is a code, make alternatives= {_OTHER_NAMES}."
        )
    return places[picks]


def _layout(
    columns: list[str], names: list[str], attributes: str | Sequence[str] | None, log: BuildLog | None
) -> Layout:
    if attributes is not None:
        return named_layout(columns, names, names_of(attributes), "attributes=")
    layout, lone = found_layout(columns, names)
    if not layout:
        raise DataError(
            f"No attribute was found: no two columns join one name to the alternatives {listed(names)}, as "
            f"{f'price_{names[0]}'!r} does. The columns are: {listed(columns) or 'none'}. If they call the "
            f"alternatives otherwise, give alternatives= as {_OTHER_NAMES}. If some were never chosen, list them all "
            "there. If not, list attributes=."
        )
    if lone and log is not None:
        kept = listed(dict.fromkeys(each.column for each in lone))
        marks = [each.column for each in lone if each.attribute.lower() in _AVAILABILITY]
        log.warn(
            f"Kept as the chooser's, though named for an alternative: {kept}. "
            f"If {lone[0].attribute!r} is an attribute, list it with the others as attributes=, and give fill=."
            + "".join(f" If {name!r} says what was on offer, pass it as available=." for name in marks[:1])
        )
    return layout


def _refuse_unused_availability(columns: list[str], names: list[str], attributes: Collection[str]) -> None:
    """To give a row to what was not on offer would bias the fit. `attributes` are those that the user listed."""
    marks = Counter(each.attribute for each in readings(columns, names) if each.attribute.lower() in _AVAILABILITY)
    for name in (name for name, count in marks.items() if count > 1 and name not in attributes):
        raise DataError(
            f"The columns of {name!r} seem to say what was on offer. Pass available={name!r}, or if it is an "
            "attribute, list it with the others as attributes=."
        )


def _fills(layout: Layout, names: list[str], fill: Any, choice: str | None, is_found: bool) -> Mapping[str, Any]:
    """By attribute, its value where an alternative has no column. A gap without one is refused."""
    gaps = {attribute: [name for name in names if name not in columns] for attribute, columns in layout.items()}
    fills = fill if isinstance(fill, Mapping) else {} if fill is None else dict.fromkeys(layout, fill)
    if unknown := [name for name in fills if name not in layout]:
        raise DataError(f"fill= has {unknown[0]!r}, which is not among the attributes: {listed(layout) or 'none'}.")
    if not any(lacking for attribute, lacking in gaps.items() if attribute not in fills):
        return {attribute: value for attribute, value in fills.items() if gaps[attribute]}
    attribute, lacking = next(
        (attribute, lacking) for attribute, lacking in gaps.items() if lacking and attribute not in fills
    )
    bare = [name for name in lacking if all(name in each for each in gaps.values())]
    raise DataError(
        f"The table has {listed(layout[attribute].values())}, but no {attribute!r} for {listed(lacking)}. "
        "Add that column, or give the value as fill=, such as 0."
        + (f" If {bare[0]!r} is a slip in {choice!r}, correct it." if bare and choice else "")
        + " If these columns are the chooser's, list the attributes as attributes=." * is_found
    )


def _availability(available: Any, columns: list[str], by_code: Mapping[str, str]) -> dict[str, str]:
    """By alternative, the column that says whether it was on offer."""
    names = list(by_code.values())
    if available is None:
        return {}
    if isinstance(available, str) and available not in columns:
        stems = {each.attribute for each in readings(columns, names) if each.attribute.lower() == available.lower()}
        stem = stems.pop() if len(stems) == 1 else available
        return named_layout(columns, names, [stem], "available=")[stem]
    given = list(map(str, available.values())) if isinstance(available, Mapping) else names_of(available)
    for column in given:
        if column not in columns:
            raise unknown_column(column, columns)
    if isinstance(available, Mapping):
        keys = _texts(available)
        is_coded = not set(keys) <= set(names) and set(keys) <= set(by_code)
        offers = dict(zip([by_code[key] for key in keys] if is_coded else keys, given, strict=True))
        if unknown := [name for name in offers if name not in names]:
            raise DataError(f"available= has {unknown[0]!r}, which is not among the alternatives: {listed(names)}.")
        return offers
    longest_last = sorted(readings(given, names), key=lambda each: (each.is_set_off, len(each.alternative)))
    of_column = {each.column: each.alternative for each in longest_last if not each.splits_number}
    if len(set(of_column.values())) < len(given):
        raise DataError(
            f"The names {listed(given)} in available= do not each say their own alternative. Give a dict, as in "
            f"{{{names[0]!r}: {given[0]!r}}}, or rename them, as in {f'av_{names[0]}'!r}."
        )
    return {alternative: column for column, alternative in of_column.items()}


def _on_offer(column: Column, name: str, kept: Bools) -> Bools:
    try:
        is_offered, gaps = read_outcome(column, name, formula=False)
    except DataError:
        seen = listed(pd.Series(column.to_pandas()).dropna().unique())
        raise DataError(f"{name!r} in available= must be 0/1, true/false or yes/no, but it holds {seen}.") from None
    if gaps is not None and (gaps & kept).any():
        raise DataError(f"{name!r} in available= is missing in {at_row((gaps & kept).argmax())}. Make it 1 or 0.")
    return is_offered


def _row_by_row(wide: pd.DataFrame, attribute: str, columns: Mapping[str, str], names: list[str], fill: Any) -> Any:
    """An attribute's values for every alternative of the first choice, then of the second, and so on."""
    parts = {name: wide[column] for name, column in columns.items()}
    is_number = {name: pd.api.types.is_numeric_dtype(part) for name, part in parts.items()}
    if not all(is_number.values()):  # an empty column is of either kind
        is_number = {name: kind for name, kind in is_number.items() if parts[name].notna().any()}
    if len(set(is_number.values())) > 1 or (isinstance(fill, Real) and not all(is_number.values())):
        text = min(is_number, key=is_number.__getitem__)
        strays = parts[text][pd.to_numeric(parts[text].astype(object), errors="coerce").isna()].dropna()
        example = f", such as {shown(strays.iloc[0])} in {at_row(strays.index[0])}" if len(strays) else ""
        other = repr(columns[max(is_number, key=is_number.__getitem__)]) if any(is_number.values()) else "fill="
        raise DataError(
            f"{columns[text]!r} holds text{example}, but {other} is numeric. Give the attribute a column of the same "
            "kind for every alternative"
            + f", or make fill= a dict by attribute, with text for {attribute!r}" * (other == "fill=")
            + "."
        )
    if isinstance(fill, str) and any(is_number.values()):
        raise DataError(f"{attribute!r} is numeric, but fill= has the text {fill!r} for it. Give a number.")
    if isinstance(fill, str):
        kind = next(iter(parts.values())).dtype
        if isinstance(kind, pd.CategoricalDtype) and all(part.dtype == kind for part in parts.values()):
            kind = pd.CategoricalDtype(pd.Index([*kind.categories, fill]).unique(), kind.ordered)
        else:
            kind = np.dtype(object)
        filled = pd.Series(fill, wide.index)
        parts, is_number = {name: parts.get(name, filled).astype(kind) for name in names}, dict.fromkeys(names, False)
    if not all(is_number.values()):
        texts: list[pd.Series] = [parts[name] if name in is_number else parts[name].astype(object) for name in names]
        return taken(pd.concat(texts), np.arange(len(wide) * len(names)).reshape(len(names), -1).T.ravel())
    numbers = {
        name: part.to_numpy() if _is_plain(part) else part.to_numpy(np.float64, na_value=np.nan)
        for name, part in parts.items()
    }
    each = [numbers[name] if name in numbers else np.full(len(wide), fill) for name in names]
    values = np.empty((len(wide), len(names)), np.result_type(*{part.dtype for part in each}))
    for first in range(0, len(wide), _CACHED_ROWS):
        block = slice(first, first + _CACHED_ROWS)
        values[block] = np.array([part[block] for part in each]).T
    return values.ravel()


def _is_plain(numbers: pd.Series) -> bool:
    """Whether NumPy holds them as they are."""
    return numbers.dtype == np.float64 or not numbers.hasnans
