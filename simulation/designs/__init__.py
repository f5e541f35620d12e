"""One module for each kind of study. Each lists its `DESIGNS`, and its docstring heads its part of the table."""

import pkgutil
from importlib import import_module
from types import ModuleType


def kinds() -> dict[str, ModuleType]:
    return {found.name: import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)}
