"""The models. Each is a folder that owns its response, its kernels, its predictions and its words."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Literal, TypeAlias

from clogit.errors import DataError

if TYPE_CHECKING:
    from clogit.sample.family import Family

FamilyName: TypeAlias = Literal["logit", "poisson", "quasipoisson", "ranked", "ordered", "multinomial"]
FOLDERS = {
    "logit": "logit",
    "poisson": "poisson",
    "quasipoisson": "poisson",
    "ranked": "ranked",
    "ordered": "ordered",
    "multinomial": "multinomial",
}


def family_named(name: str) -> Family:
    """A family is imported on first use, so that the command's help loads none."""
    if not isinstance(name, str) or name not in FOLDERS:
        raise DataError(f"family must be one of {', '.join(FOLDERS)}, not {name!r}.")
    family: Family = getattr(import_module(f"clogit.families.{FOLDERS[name]}.family"), name.upper())
    return family
