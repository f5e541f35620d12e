"""Reading a name as a user types it, such as `f[T.b]:I(o3/10)`, into the covariates that it is made of."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from clogit.errors import DataError
from clogit.formula.covariates import Covariate
from clogit.formula.parser import parse_covariate


def usual_spelling(text: str) -> str:
    """`I(o3 / 10)` for `I(o3/10)`, as the formula would name it. Text that is not code stays as it is."""
    try:
        return parse_covariate(text).name
    except DataError:
        return text


def readings(text: str, covariates: Mapping[str, Covariate]) -> Iterator[dict[str, str]]:
    """Each way to read the text as covariates joined by colons, with the suffix, such as `[T.b]`, that follows each.

    Names and levels may hold colons and brackets themselves, so the text cannot simply be split.
    """
    for end in re.finditer(r"[\[:]|\Z", text):
        typed, rest = text[: end.start()].strip(), text[end.start() :]
        if (name := typed if typed in covariates else usual_spelling(typed)) not in covariates:
            continue
        columns = (*covariates[name].names(reduced=True), *covariates[name].names(reduced=False), name)
        for suffix in filter(rest.startswith, dict.fromkeys(column.removeprefix(name) for column in columns)):
            following = rest.removeprefix(suffix).strip()
            if not following:
                yield {name: suffix}
            elif following.startswith(":"):
                yield from ({name: suffix, **more} for more in readings(following[1:], covariates) if name not in more)
