"""From the names that users give for variables, terms and coefficients to the design's columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from clogit.errors import DataError
from clogit.formula.design import Design
from clogit.formula.lags import unlagged
from clogit.messages import listed


def column_of(design: Design, name: str) -> int:
    """The place of a coefficient, named itself or by a term or variable that has only one."""
    if len(columns := design.coefficients_named(name) or design.select(name)) != 1:
        names = listed(design.coefficient_names[column] for column in columns)
        raise DataError(f"One coefficient is needed here, but {name!r} has several. Name one of: {names}.")
    return columns[0]


def terms_named(design: Design, name: str) -> list[str]:
    """A term itself and, for a variable, every term that uses it and no other variable."""
    own = design.spelt(name)
    alone = {term: unlagged(each.expression).variables for term, each in design.covariates.items()}
    return [term for term in design.terms if own == term or alone.get(term) == (own,)]


def columns_shown(design: Design, names: str | Sequence[str] | None) -> list[int]:
    """The columns that the argument `terms` chooses, in order. A variable brings all the terms of `terms_named`."""
    if names is None:
        return list(range(len(design.names)))
    found = (
        [j for term in terms_named(design, name) for j in design.terms[term]] or design.select(name)
        for name in listed_names(names)
    )
    return list(dict.fromkeys(j for columns in found for j in columns))


def listed_names(names: Any) -> list[str]:
    if not (wanted := list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]):
        raise DataError("terms= is empty. Name the variables to show, or leave it out to show all.")
    return wanted


def short_name(design: Design, term: str) -> str:
    """`smoking` for `C(smoking, ...)`. Any other term keeps its name."""
    if term in design.covariates and (found := re.fullmatch(r"C\(`?([^,`]+)`?(,.*)?\)", term)):
        return found[1] if design.covariates[term].expression.variables == (found[1],) else term
    return term
