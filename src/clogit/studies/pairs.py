"""From a row for each matched pair or set to a row for each person."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from clogit.errors import DataError
from clogit.io.columns import Column
from clogit.io.file_options import FileOptions
from clogit.io.frames import Data
from clogit.messages import NAME_PART, SEPARATORS, counted, listed, some
from clogit.studies.builder import CASE, BuildLog, Names, names_of, suggested_formula
from clogit.studies.long_table import WideTable, read_wide
from clogit.studies.readings import Layout, Reading, columns_in, folded, laid_out

_UNNAMED = "value"  # the variable of columns that are called just "case" and "control"
_SEPARATOR = f"[{re.escape(SEPARATORS)}]"


def from_pairs(
    data: Data,
    case: str = "case",
    control: Names = "control",
    *,
    file_options: FileOptions | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Turn a table with a row for each matched pair or set into one with a row for each person, which `fit` takes.

    A variable's columns join its name to the word for the case or the control, in either order: `case_smoker` and
    `control_smoker`, or `smoker_case`, `smoker_control1` and `smoker_control2`. A control whose columns are all blank
    gets no row, so sets may differ in size. Every other column is the whole set's, and is repeated in its rows.

    Args:
        data: Any frame, a dict of columns or a file's path.
        case: The word that marks the case's columns, in capitals or not.
        control: The word that marks the controls' columns, which may be numbered. Or a list, such as
            `["sibling", "spouse"]`.
        file_options: How to read a file, as for `clogit.fit`.
        quiet: Do not print what was found. Losses still warn.

    Returns:
        A new pandas frame: `stratum`, the number of the set's row from 1; `case`, 1 or 0; the variables; and the
        shared columns. Each set's case comes first. `attrs` hold the `report` and the suggested `call`.

    Warns:
        StudyWarning: If a set has no case or no control, or a control's column has no counterpart for the case.

    Examples:
        >>> pairs = {"case_dose": [4, 6], "control_dose": [2, 3], "sex": ["f", "m"]}
        >>> clogit.from_pairs(pairs, quiet=True)
           stratum  case  dose sex
        0        1     1     4   f
        1        1     0     2   f
        2        2     1     6   m
        3        2     0     3   m

    References:
        Breslow and Day (1980). Statistical Methods in Cancer Research, volume 1, chapters 5 and 7.
    """
    controls = names_of(control)
    words = [case, *controls]
    if not isinstance(case, str) or not controls or not all(words) or len(set(map(folded, words))) < len(words):
        raise DataError(
            'case= and control= take the two different words that mark the columns, as in case="patient" and '
            f'control="sibling", not {case!r} and {control!r}.'
        )
    wide, table = read_wide(data, file_options)
    columns = list(wide.columns)
    layout, cases, others, lone = _paired_layout(columns, case, controls)
    if not layout:
        raise DataError(
            f"No variable has a column for both the case and a control, as {f'{case}_smoker'!r} and "
            f"{f'{controls[0]}_smoker'!r} would. The columns are: {listed(columns)}. Give the words that mark them as "
            "case= and control=. If each person already has a row, fit the table as it is."
        )
    members = [*cases, *others]
    for variable, of_member in layout.items():
        if lacking := [name for name in members if name not in of_member]:
            raise DataError(
                f"The table has {listed(of_member.values())}, but no {variable!r} for {listed(lacking)}. Add that "
                f"column, blank where the value is unknown, or drop the other columns of {variable!r}."
            )
    is_present = np.zeros((len(wide), len(members)), np.bool_)
    for of_member in layout.values():
        for place, name in enumerate(members):
            gaps = table.columns[of_member[name]].missing()
            is_present[:, place] |= True if gaps is None else ~gaps
    log = BuildLog(np.ones(len(wide), np.int64), "set")
    log.drop(is_present[:, : len(cases)].sum(axis=1) == 0, "the case's columns are blank")
    log.drop(is_present[:, len(cases) :].sum(axis=1) == 0, "the controls' columns are blank")
    log.require_cases("Each row needs values for a case and for a control.")
    is_present &= log.kept[:, None]
    added = {CASE: lambda places, _: (places < len(cases)).astype(np.int64)}
    frame = WideTable(wide, members, layout, columns).to_long(is_present, added, {})

    log.note(f"Members: {some(members, 12)}. Variables: {some(list(layout), 12)}.")
    if smaller := int((log.kept & ~is_present.all(axis=1)).sum()):
        log.note(f"Fewer than {len(members)} people are in {counted(smaller, 'set')}, where a member is all blank.")
    if lone:
        say = log.note if all(each.alternative in cases for each in lone) else log.warn
        say(
            "Kept as the whole set's, as cases and controls do not both have them: "
            f"{listed(dict.fromkeys(each.column for each in lone))}."
        )
    terms = [name for name in layout if _is_covariate(name, table.columns[layout[name][cases[0]]])]
    log.publish(frame, suggested_formula(terms), {}, quiet)
    return frame


def looks_paired(columns: Sequence[str]) -> bool:
    """Whether some variable has a column for the case and one for a control, by the default words."""
    cases, controls = ({folded(each.attribute) for each in _readings(columns, word)} for word in ("case", "control"))
    return bool(cases & controls)


def _is_covariate(name: str, column: Column) -> bool:
    """Ids, people's names and dates stay out of the suggested formula."""
    if {"id", "name"} & {part.lower() for part in NAME_PART.findall(name)}:
        return False
    return column.is_numeric or (column.levels is not None and len(column.levels) <= max(2, len(column) // 2))


class _Paired(NamedTuple):
    """What the names of the columns say.

    Attributes:
        layout: The variables that both cases and controls have.
        cases: The members that are cases.
        controls: The other members.
        lone: The other columns that are named for a member.
    """

    layout: Layout
    cases: list[str]
    controls: list[str]
    lone: list[Reading]


def _paired_layout(columns: Sequence[str], case: str, controls: Sequence[str]) -> _Paired:
    of_cases = list(_readings(columns, case))
    spelt = {folded(each.attribute): each.attribute for each in reversed(of_cases)}
    of_controls = [_renumbered(each, word, spelt) for word in controls for each in _readings(columns, word)]
    shared = spelt.keys() & {folded(each.attribute) for each in of_controls}
    possible = [
        each._replace(attribute=spelt[folded(each.attribute)])
        for each in (*of_cases, *of_controls)
        if folded(each.attribute) in shared
    ]
    layout = laid_out(possible, "Rename it.")
    used, taken = {name for of_member in layout.values() for name in of_member}, columns_in(layout)
    cases, others = (
        sorted(used & {each.alternative for each in found}, key=lambda name: (len(name), name))
        for found in (of_cases, of_controls)
    )
    unused = [each for each in (*of_cases, *of_controls) if each.column not in taken]
    lone = [each for each in unused if (each.before or each.after) and each.is_set_off]
    return _Paired(layout, cases, others, lone)


def _renumbered(reading: Reading, word: str, of_case: Collection[str]) -> Reading:
    """The 2 of control_smoker2 numbers the control, if the case has a smoker and no smoker2."""
    variable = reading.attribute
    for end in range(len(variable) - 1, 0, -1):
        if reading.alternative != word or folded(variable) in of_case or not variable[end:].isdecimal():
            break
        if folded(stem := variable[:end].rstrip(SEPARATORS)) in of_case:
            return reading._replace(attribute=stem, alternative=word + variable[end:])
    return reading


def _readings(columns: Sequence[str], word: str) -> Iterator[Reading]:
    """The columns that start or end with the `word`, its plural or its number. The 25 of case_25ohd is not one."""
    spelling = _SEPARATOR.join(map(re.escape, re.split(_SEPARATOR, word)))
    number = "" if word[-1].isdigit() else rf"(?:{_SEPARATOR}(?=\d+(?:{_SEPARATOR}|$)))?\d*"
    member = rf"{spelling}(?:s(?={_SEPARATOR}|$))?(?P<number>{number})"
    for column in columns:
        for pattern in (rf"(?P<before>){member}(?P<after>.*)", rf"(?P<before>.+?){member}(?P<after>)"):
            if found := re.fullmatch(pattern, column.strip(), re.IGNORECASE):
                variable = found["before"].rstrip(SEPARATORS) + found["after"].lstrip(SEPARATORS)
                name = word + found["number"].lstrip(SEPARATORS)
                yield Reading(column, variable or _UNNAMED, name, found["before"], found["after"])
