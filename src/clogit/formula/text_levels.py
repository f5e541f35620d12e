"""Untidy text, such as "Yes", "yes" and "Yes ". How the formula uses a column says which spellings to merge."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from clogit.errors import DataError
from clogit.formula.expressions import Node
from clogit.formula.functions import FACTOR_MAKERS
from clogit.formula.parser import Model, labels_of
from clogit.io.columns import Column
from clogit.io.spellings import commonest_spellings, folded, grouped, meaning, respelled, text_counts, tidy
from clogit.messages import in_formula, listed

_EQUALITIES = {"==", "!=", "%in%"}


@dataclass(frozen=True)
class TextUse:
    """How a formula uses a column, should it hold text.

    Attributes:
        name: The column's name.
        is_term: Whether it is a covariate as it stands.
        named: The texts with which it is compared, as in `smoker == "Yes"`.
    """

    name: str
    is_term: bool
    named: frozenset[str]

    def counts(self, column: Column) -> dict[str, int]:
        """The number of rows with each of the texts that matter to the model."""
        keys = set(map(folded, self.named))
        return {text: rows for text, rows in text_counts(column).items() if self.is_term or folded(text) in keys}

    def respellings(self, counts: Mapping[str, int], *, keeps_case: bool = False) -> dict[str, str]:
        """The new name of each text that needs one. A formula that names two spellings means them to differ."""
        names, named = commonest_spellings(counts), grouped(self.named, meaning)
        for text in counts:
            if spellings := named.get(meaning(text)):
                names[text] = spellings[0] if len(spellings) == 1 else text
        if not keeps_case:
            self._refuse_letter_case([names.get(text, text) for text in counts])
        return {text: name for text, name in names.items() if name != text}

    def tidied(self, column: Column, *, keeps_case: bool) -> Column:
        """The column with one spelling for each level. If it had no more than that, it is the same object."""
        texts = {"", *self.named, *(level for level in column.level_values() if isinstance(level, str))}
        if len(set(map(folded, texts))) == len(texts):  # the usual case, which needs no pass over the rows
            return column
        return respelled(column, self.respellings(self.counts(column), keeps_case=keeps_case))

    def _refuse_letter_case(self, levels: list[str]) -> None:
        named, variable = grouped(self.named, folded), in_formula(self.name)
        for key, spellings in grouped(sorted(set(levels)), folded).items():
            if len(set(map(tidy, spellings))) > 1 and len(named.get(key, ())) < 2:
                remedy = f"C({variable})" if self.is_term else f"the comparison as {variable}.isin({named[key]!r})"
                raise DataError(
                    f"Column {self.name!r} has levels that differ only in letter case: {listed(spellings)}. If they "
                    f"differ, write {remedy}. If they are the same, give them one spelling, or for a text file or "
                    "workbook pass --letter-case merge (in Python, file_options=FileOptions(letter_case='merge'))."
                )


def text_uses(model: Model) -> list[TextUse]:
    """The columns that are terms or are compared with text, except those of which `C()` says the levels are meant."""
    expressions = (*model.covariates.values(), *model.offsets, model.outcome, *labels_of(model))
    meant: set[str] = set()
    named: dict[str, set[str]] = defaultdict(set)
    for node in (node for each in expressions if each.code is not None for node in each.code.walk()):
        if node.function in FACTOR_MAKERS:
            meant.update(_columns(node.parts[1:2]))
        elif node.kind == "infix" and _EQUALITIES.issuperset(node.value):
            for name in _columns(node.parts):
                named[name].update(text for part in node.parts for text in _texts(part))
    terms = dict.fromkeys(each.name for each in model.covariates.values() if each.code is None)
    names = [name for name in terms | named if name not in meant and (name in terms or named[name])]
    return [TextUse(name, name in terms, frozenset(named[name])) for name in names]


def _columns(nodes: tuple[Node, ...]) -> list[str]:
    return [node.value for node in nodes if node.kind == "column"]


def _texts(node: Node) -> Iterator[str]:
    """A text, or those of a list such as `c("a", "b")`."""
    items = node.parts if node.kind == "collection" or node.function == "c" else (node,)
    return (item.value for item in items if item.kind == "constant" and isinstance(item.value, str))
