"""Where a wide table's names could be read in more than one way: what is settled, and what is refused."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from string import digits

from clogit.errors import DataError
from clogit.messages import NAME_PART, joined, listed
from clogit.studies.readings import Layout, Reading, columns_in, folded, readings

_WORDS_FOR_ALTERNATIVE = ("alt", "alternative", "concept", "opt", "option", "profile")


def refuse_inner_names(columns: Sequence[str], by_code: Mapping[str, str], layout: Layout) -> None:
    """Refuse names with an alternative in the middle, as the first 1 of alt1_x1, which `layout` has not seen."""
    names = list(by_code.values())
    spelt = {folded(name): name for name in names}
    by_pattern: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    # In x1_1 or car1_1 either number may be the alternative, if the attributes are numbered just as those are.
    are_numbered_alike = {attribute[len(attribute.rstrip(digits)) :] for attribute in layout} == set(names)
    for column in columns:
        for part in NAME_PART.finditer(column):
            before, after = column[: part.start()], column[part.end() :]
            # The inner number of x1_alt1 is the attribute's, but that of alt1_1 is not.
            is_rival = _ends_in_alternative(before) or (
                (are_numbered_alike or any(map(str.isalpha, after))) and not _ends_in_alternative(after.rstrip(digits))
            )
            if any(map(str.isalpha, before)) and after and is_rival:
                by_pattern[before, after][spelt.get(folded(part[0]), part[0])] = column
    inner = {pattern: found for pattern, found in by_pattern.items() if len(found.keys() & set(names)) > 1}
    if not inner:
        return
    beyond, taken = _other_alternatives(columns, names, layout), columns_in(layout)
    # Beside price1 and price2, child1_age and child2_age are the chooser's.
    most = max(len(found.keys() & set(names)) for found in inner.values())
    is_settled = any(len(layout[attribute]) >= most and not _runs_on(names, beyond[attribute]) for attribute in layout)
    if is_settled and not any(taken.intersection(found.values()) for found in inner.values()):
        return
    (before, _), found = next(iter(inner.items()))
    first, second = [name for name in names if name in found][:2]
    offered = sorted({*names, *filter(str.isdecimal, found)}, key=int) if all(map(str.isdecimal, names)) else names
    code_of = {name: code for code, name in by_code.items()}
    if len({start for start, _ in inner}) > 1:
        remedy = "rename the columns so that the alternative stands first or last"
    elif offered == names or (set(names) <= set(found) and all(code == name for code, name in by_code.items())):
        codes = {code_of.get(name, name): before + name for name in offered}
        named = {int(code) if code.isdecimal() else code: name for code, name in codes.items()}
        remedy = f"give alternatives={named!r}"
    else:
        remedy = f"give alternatives= as a dict from each value of the choice to a name such as {before + first!r}"
    raise DataError(
        f"The names {found[first]!r} and {found[second]!r} leave the alternative in doubt. If {before + first!r} and "
        f"{before + second!r} are alternatives, {remedy}."
        + (f" If not, give attributes={list(layout)!r}." if layout else "")
    )


def _ends_in_alternative(text: str) -> bool:
    return any(word.lower() in _WORDS_FOR_ALTERNATIVE for word in NAME_PART.findall(text)[-1:])


def questions_in(columns: Sequence[str], alternatives: Sequence[str], layout: Layout) -> list[str]:
    """The attributes whose columns run on past all the others', as Q1 to Q6 do beside price1 and price2."""
    beyond = _other_alternatives(columns, alternatives, layout)
    of_all = [name for name in next(iter(beyond.values()), ()) if all(name in each for each in beyond.values())]
    own = {attribute: frozenset(found).difference(of_all) for attribute, found in beyond.items()}
    questions = [attribute for attribute in layout if _runs_on([*alternatives, *of_all], own[attribute])]
    for others, count in Counter(own[attribute] for attribute in questions).items():
        if count > 1:  # two attributes of a further alternative would look the same
            alike = [attribute for attribute in questions if own[attribute] == others]
            raise DataError(
                f"The table has {listed(beyond[attribute][min(others)] for attribute in alike)}, but the other "
                f"attributes have no column for {min(others)!r}. If these are the chooser's, such as questions, give "
                f"attributes={[name for name in layout if name not in questions]!r}. If not, list what was on offer "
                "as alternatives=, and all the attributes as attributes=."
            )
    return questions


def _runs_on(alternatives: Sequence[str], others: Collection[str]) -> bool:
    """Whether one of the `others` is the next number or letter after an alternative's."""
    following = {str(int(name) + 1) for name in alternatives if name.isdecimal()}
    following |= {chr(ord(name) + 1).lower() for name in alternatives if len(name) == 1 and name.isalpha()}
    return any(name.lower() in following for name in others)


def _other_alternatives(columns: Sequence[str], alternatives: Sequence[str], layout: Layout) -> Layout:
    """For each attribute, the columns that are named like its own, but for none of the `alternatives`."""
    taken = columns_in(layout)
    name = r"(0|[1-9]\d*)" if all(name.isdecimal() for name in alternatives) else "(.+)"
    patterns = {
        (each.attribute, each.before, each.after)
        for each in readings(sorted(taken), alternatives)
        if layout.get(each.attribute, {}).get(each.alternative) == each.column
    }
    others: Layout = {attribute: {} for attribute in layout}
    for attribute, before, after in sorted(patterns):
        for column in columns:
            if column not in taken and (found := re.fullmatch(re.escape(before) + name + re.escape(after), column)):
                other = Reading(column, attribute, found[1], before, after)
                if not other.splits_number and (other.is_set_off or len(layout) > 1):
                    others[attribute][found[1]] = column
    return others


def with_unchosen(columns: Sequence[str], alternatives: list[str], layout: Layout) -> list[str]:
    """With the alternatives that nobody chose, where their columns leave no doubt. Any doubt is refused."""
    numbered = all(name.isdecimal() for name in alternatives)
    others: dict[str, dict[str, str]] = defaultdict(dict)
    for attribute, found in _other_alternatives(columns, alternatives, layout).items():
        for name, column in found.items():
            others[name][attribute] = column
    likely = {name: found for name, found in others.items() if len(found) >= min(len(layout), 2)}
    every = sorted([*alternatives, *likely], key=int if numbered else str)
    in_a_run = numbered and int(every[-1]) - int(every[0]) == len(every) - 1
    # Choices of 0, 1 and 2 beside price1 to price3 are more likely counted from another start than an opt-out.
    bare = [name for name in alternatives if not any(name in of_each for of_each in layout.values())]
    if likely and (bare or not in_a_run):
        codes = (
            f" No column is named for {bare[0]!r}. If the choice is counted from another start than the columns, give "
            "a dict from each code to the name in the columns."
            if bare and numbered
            else ""
        )
        named = [column for found in likely.values() for column in found.values()]
        raise DataError(
            f"Nobody chose {joined(list(map(repr, likely)))}, yet the table has {listed(named)}. Say what was on "
            f"offer: alternatives={every!r} or alternatives={alternatives!r}.{codes}"
        )
    return every if likely else alternatives
