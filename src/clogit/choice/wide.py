"""From a row for each choice to a row for each alternative on offer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from clogit.arguments import single_columns
from clogit.arrays import Bools, Ints
from clogit.choice.layout import questions_in, refuse_inner_names, with_unchosen
from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data, Table
from clogit.io.labels import ALTERNATIVE, label_texts
from clogit.io.outcome import read_outcome
from clogit.messages import WIDE_DATA, as_typed, at_row, listed, shown, some, unknown_column
from clogit.studies.builder import CASE, BuildLog, Fill, fills_by_name, names_of, suggested_formula
from clogit.studies.long_table import WideTable, read_wide
from clogit.studies.pairs import looks_paired
from clogit.studies.readings import Layout, bare_columns, found_layout, named_layout, readings

RANK = "rank"
_PAIRS = (
    "The columns are named for a case and its controls, so each row seems to be a matched set, not a choice. Use "
    "clogit.from_pairs(data), or the command clogit from-pairs."
)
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
    fill: Fill | None = None,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Turn a table with a row for each choice into one with a row for each alternative, which is what `fit` takes.

    An attribute's columns join its name to each alternative's, in either order: `price.beach`, `price_A`, `price1` or
    `car_time`. Every other column is the chooser's, such as an id, and is repeated in the rows of the choice.

    Args:
        data: Any frame, a dict of columns or a file's path.
        choice: The column that names the chosen alternative. A row in which it is missing is left out, with a warning.
            A scenario needs none, if `alternatives` is given, and nor do ranks. Columns such as `rank_tea`, or a
            column for each alternative with just its name, become the column `rank`.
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
        for the chosen one; the attributes; and the chooser's columns. `attrs["report"]` says what was found, and
        `attrs["call"]` suggests a fit if the table has a choice or ranks.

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
    wide, table = read_wide(data, file_options)
    try:
        frame, log, formula = _long_table(wide, table, choice, alternatives, attributes, available, fill)
    except DataError as error:
        if looks_paired(list(wide.columns)) and _PAIRS not in str(error):
            raise DataError(f"{_PAIRS} If it is a choice: {error}") from None
        raise
    log.publish(frame, formula, {"family": "ranked"} if choice is None else {}, quiet)
    return frame


def _long_table(
    wide: pd.DataFrame,
    table: Table,
    choice: str | None,
    alternatives: Any,
    attributes: str | Sequence[str] | None,
    available: Any,
    fill: Fill | None,
) -> tuple[pd.DataFrame, BuildLog, str | None]:
    """The table, its account and the formula to suggest."""
    if choice is None and alternatives is None:
        raise DataError(
            "Give choice=, the column that names the chosen alternative, or for a scenario or ranks alternatives=."
        )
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
    if looks_paired(names) and looks_paired(columns):  # a constant for each alternative would be the outcome itself
        raise DataError(_PAIRS)
    if alternatives is None:
        names = with_unchosen(columns, names, _layout(columns, {name: name for name in names}, attributes, None))
        is_numbered = not any(isinstance(label, str) for label in picked)
        labels = {name: labels.get(name, int(name) if is_numbered and name.isdecimal() else name) for name in names}
        by_code = labels
    if len(names) < 2:
        raise DataError(f"There is only the alternative {names[0]!r}. List all that were on offer as alternatives=.")
    name_of = dict(zip(by_code, names, strict=True))
    offers = _availability(available, columns, name_of)
    columns = [name for name in columns if name not in offers.values()]
    layout = _layout(columns, name_of, attributes, log, may_be_ranks=choice is None)
    fills = _fills(layout, names, fill, choice, is_found=attributes is None)
    if available is None:
        _refuse_unused_availability(columns, names, () if attributes is None else layout)

    is_offered = np.repeat(log.kept[:, None], len(names), axis=1)
    for name, column in offers.items():
        is_offered[:, names.index(name)] &= _on_offer(table.columns[column], column, log.kept)
    added: dict[str, Callable[..., Any]] = {
        ALTERNATIVE: lambda places, _: pd.Categorical.from_codes(places, pd.Index(list(labels.values())))
    }
    if choice is not None:
        chosen = _places(picks, picked, list(by_code), choice)
        if (is_absent := log.kept & ~is_offered[np.arange(len(wide)), chosen]).any():
            row, name = is_absent.argmax(), names[chosen[is_absent.argmax()]]
            raise DataError(
                f"In {at_row(row)} the choice is {name!r}, but {offers[name]!r} says that it was not on offer. Correct "
                "one of them, or drop the row."
            )
        added[CASE] = lambda places, sizes: (chosen.repeat(sizes) == places).astype(np.int64)
    frame = WideTable(wide, names, layout, columns).to_long(is_offered, added, fills)
    log.note(f"Alternatives: {some(names, 12)}. Attributes: {some(list(layout), 12) or 'none'}.")
    outcome = CASE if choice is not None else next((name for name in layout if name.lower() == RANK), None)
    if outcome is None:
        log.note(
            "There is no outcome, as choice= was left out. A scenario needs none. If an attribute holds the outcome, "
            "put that attribute left of the ~ in the formula."
        )
    if len(picked) == 1:
        log.note(
            f"Every choice is {picked[0]!r}, so the alternatives' constants have no estimate. If the rows are matched "
            "sets, use clogit.from_pairs."
        )
    return frame, log, outcome and _formula(outcome, layout, names, has_constants=len(picked) != 1)


def _formula(outcome: str, layout: Layout, names: list[str], has_constants: bool) -> str:
    terms = [name for name in layout if name != outcome]
    # Numbers would come back from a text file as a covariate, not as a factor.
    if has_constants and not names[0].isdecimal():
        return suggested_formula([*terms, ALTERNATIVE], outcome)
    if has_constants and not terms:
        return suggested_formula([], outcome).replace("~", f"~ C({ALTERNATIVE}) +")
    return suggested_formula(terms, outcome)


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
    columns: list[str],
    name_of: Mapping[str, str],
    attributes: str | Sequence[str] | None,
    log: BuildLog | None,
    *,
    may_be_ranks: bool = False,
) -> Layout:
    """`name_of` has each alternative's name in the columns, by its code in the choice."""
    names = list(name_of.values())
    bare = bare_columns(columns, names) if may_be_ranks else {}
    is_named = any(each.attribute.lower() == RANK for each in readings(columns, names)) or RANK in columns
    ranks = {RANK: bare} if len(bare) == len(names) and not is_named else {}
    columns = [name for name in columns if not ranks or name not in bare.values()]
    if attributes is not None:
        others = [name for name in names_of(attributes) if name not in ranks]
        return ranks | named_layout(columns, names, others, "attributes=")
    layout, lone = found_layout(columns, names)
    refuse_inner_names(columns, name_of, layout)
    questions = {name: layout.pop(name) for name in questions_in(columns, names, layout)}
    if not layout and not ranks:
        lacking = listed(name for name in names if name not in bare)
        unranked = f" If each item has a column of ranks, there is none for {lacking}."
        raise DataError(
            f"No attribute was found: no two columns join one name to the alternatives {listed(names)}, as "
            f"{f'price_{names[0]}'!r} does. The columns are: {listed(columns) or 'none'}. If they call the "
            f"alternatives otherwise, give alternatives= as {_OTHER_NAMES}. If some were never chosen, list them all "
            f"there. If not, list attributes=.{unranked if 0 < len(bare) < len(names) else ''}"
        )
    if log is not None:
        for name, found in questions.items():
            log.warn(
                f"Kept as the chooser's: {listed(found.values())}, as the columns of {name!r} run on past the "
                f"alternatives. If it is an attribute, give attributes={[*layout, name]!r}."
            )
    if lone and log is not None:
        kept = listed(dict.fromkeys(each.column for each in lone))
        marks = [each.column for each in lone if each.attribute.lower() in _AVAILABILITY]
        log.warn(
            f"Kept as the chooser's, though named for an alternative: {kept}. "
            f"If {lone[0].attribute!r} is an attribute, give attributes={[*layout, lone[0].attribute]!r} and fill=."
            + "".join(f" If {name!r} says what was on offer, pass it as available=." for name in marks[:1])
        )
    return ranks | layout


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
    fills = fills_by_name(fill, list(layout), "attributes")
    if not any(lacking for attribute, lacking in gaps.items() if attribute not in fills):
        return {attribute: value for attribute, value in fills.items() if gaps[attribute]}
    attribute, lacking = next(
        (attribute, lacking) for attribute, lacking in gaps.items() if lacking and attribute not in fills
    )
    bare = [name for name in lacking if all(name in each for each in gaps.values())]
    whole = [name for name, gap in gaps.items() if set(gap) <= set(bare)]
    remedy = "list the attributes as attributes=" if attribute in whole else f"give attributes={whole!r}"
    raise DataError(
        f"The table has {listed(layout[attribute].values())}, but no {attribute!r} for {listed(lacking)}."
        + (f" If these columns are the chooser's, {remedy}." if is_found else "")
        + f" If {attribute!r} is an attribute, add that column, or give its value there as fill=, such as 0."
        + (f" If {bare[0]!r} is a slip in {choice!r}, correct it." if bare and choice else "")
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
