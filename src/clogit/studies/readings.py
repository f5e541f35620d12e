"""Which columns of a wide table hold which attribute of which alternative, as far as their names say."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from clogit.errors import DataError
from clogit.messages import SEPARATORS, listed

_ONE_SEPARATOR = str.maketrans(dict.fromkeys(SEPARATORS, "_"))
Layout: TypeAlias = dict[str, dict[str, str]]  # by attribute, then by alternative, the column


class Reading(NamedTuple):
    """One way to take a column's name apart.

    Attributes:
        column: The name.
        attribute: What is left of it without the alternative and the separators.
        alternative: As the alternative is spelt elsewhere.
        before: All that stands before the alternative in the name.
        after: All that stands after it.
    """

    column: str
    attribute: str
    alternative: str
    before: str
    after: str

    @property
    def splits_number(self) -> bool:
        """As price1 and 0 would split price10."""
        joint = self.before[-1:] + self.alternative[:1] if self.before else self.alternative[-1:] + self.after[:1]
        return joint.isdigit()

    @property
    def is_set_off(self) -> bool:
        """Whether a separator, a capital or a digit shows where the alternative's name begins or ends."""
        place = len(self.before) or len(self.column) - len(self.after)
        left, right = self.column[place - 1], self.column[place]
        return not (left + right).isalpha() or (left.islower() and right.isupper())


def folded(name: str) -> str:
    """A column's name often has red_bus or red.bus for "Red bus". A leading sign stays, as that of -1."""
    return name[:1].lower() + name[1:].lower().translate(_ONE_SEPARATOR)


def _spelling(alternatives: Sequence[str]) -> Callable[[str], str]:
    """Case and the kind of separator matter only if they tell two alternatives apart."""
    return folded if len(set(map(folded, alternatives))) == len(alternatives) else str


def bare_columns(columns: Sequence[str], alternatives: Sequence[str]) -> dict[str, str]:
    """By alternative, the column that has its name and no more."""
    by_spelling = {folded(name): name for name in columns} | {name: name for name in columns}
    spell = _spelling(alternatives)
    return {name: found for name in alternatives if (found := by_spelling.get(name) or by_spelling.get(spell(name)))}


def readings(columns: Sequence[str], alternatives: Sequence[str]) -> Iterator[Reading]:
    """With the alternative's name first or last."""
    spell = _spelling(alternatives)
    by_spelling = {spell(name): name for name in alternatives}
    lengths = set(map(len, alternatives))
    for column in columns:
        for place in (k for k in range(1, len(column)) if k in lengths or len(column) - k in lengths):
            start, end = column[:place], column[place:]
            for spelling, before, after in ((end, start, ""), (start, "", end)):
                alternative = by_spelling.get(spell(spelling))
                if alternative is not None and (attribute := before.rstrip(SEPARATORS) + after.lstrip(SEPARATORS)):
                    yield Reading(column, attribute, alternative, before, after)


def named_layout(columns: Sequence[str], alternatives: Sequence[str], attributes: Sequence[str], what: str) -> Layout:
    """Of attributes that the user names in the argument `what`."""
    layout = laid_out([each for each in readings(columns, alternatives) if each.attribute in attributes])
    for name in attributes:
        if name not in layout:
            raise DataError(
                f"{what} names {name!r}, but no column joins it to an alternative, as {f'{name}_{alternatives[0]}'!r} "
                f"would. The columns are: {listed(columns)}."
            )
    return {name: layout[name] for name in attributes}


def found_layout(columns: Sequence[str], alternatives: Sequence[str]) -> tuple[Layout, list[Reading]]:
    """The attributes that at least two alternatives have, and the other columns that are named for an alternative."""
    possible = [each for each in readings(columns, alternatives) if not each.splits_number]
    support = Counter(attribute for attribute, _ in {(each.attribute, each.alternative) for each in possible})
    layout = laid_out([each for each in possible if support[each.attribute] > 1])
    taken = columns_in(layout)
    return layout, [each for each in possible if each.column not in taken and each.is_set_off]


def columns_in(layout: Layout) -> set[str]:
    return {column for columns in layout.values() for column in columns.values()}


def laid_out(possible: Sequence[Reading], remedy: str = "List the attributes as attributes=, or rename it.") -> Layout:
    """A column with several readings takes the one that most alternatives share: price_red_bus is no price_red."""
    support, by_column = Counter(each.attribute for each in possible), defaultdict(list)
    for each in possible:
        by_column[each.column].append(each)
    layout: Layout = {}
    for column, several in by_column.items():
        best, *others = sorted(several, key=lambda each: (-support[each.attribute], -len(each.alternative)))
        for other in others:
            is_as_good = support[other.attribute] == support[best.attribute] and other[1:3] != best[1:3]
            if is_as_good and bool(other.before) != bool(best.before):
                raise DataError(
                    f"The column {column!r} could be {best.attribute!r} of the alternative {best.alternative!r}, or "
                    f"{other.attribute!r} of {other.alternative!r}. {remedy}"
                )
        if (first := layout.setdefault(best.attribute, {}).setdefault(best.alternative, column)) != column:
            raise DataError(
                f"Both {first!r} and {column!r} could be {best.attribute!r} of the alternative {best.alternative!r}. "
                "Rename or drop one."
            )
    return layout
